_weft_add_module(numeric
  INTERFACES numeric.cppm data_type.cppm element.cppm philox.cppm small_float.cppm ulp.cppm
  IMPORTS core)
