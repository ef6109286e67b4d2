_weft_add_module(numeric
  INTERFACES numeric.cppm data_type.cppm element.cppm number_format.cppm philox.cppm power_of_two.cppm small_float.cppm
             small_integer.cppm ulp.cppm vendor_types.cppm
  IMPORTS core)
