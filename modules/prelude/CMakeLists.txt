_weft_add_module(prelude INTERFACES standard.cppm HOST_INTERFACES ranges.cppm)
target_link_libraries(weft_prelude PUBLIC range-v3::range-v3)
