_weft_add_module(tensor
  INTERFACES tensor.cppm dynamic_view.cppm nested_view.cppm owner.cppm owner_base.cppm ranges.cppm view.cppm
  SOURCES dynamic_view.cpp
  IMPORTS numeric layout memory)
