_weft_add_module(layout
  INTERFACES
    layout.cppm algebra.cppm coalesce.cppm extent.cppm flat.cppm makers.cppm nd_iter.cppm nested.cppm
    position_iterator.cppm queries.cppm rearrange.cppm shard.cppm static_layout.cppm subset_sum.cppm swizzle.cppm
  IMPORTS core)
