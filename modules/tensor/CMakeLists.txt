_weft_add_module(tensor
  INTERFACES tensor.cppm nested_view.cppm owner.cppm owner_base.cppm ranges.cppm view.cppm
  IMPORTS numeric layout memory)
