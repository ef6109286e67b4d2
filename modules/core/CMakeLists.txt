_weft_add_module(core
  INTERFACES
    core.cppm arithmetic.cppm check.cppm error.cppm expected.cppm fast_divisor.cppm inline_vector.cppm text.cppm
    version.cppm
  SOURCES error.cpp text.cpp
  IMPORTS prelude)
