# For weft's own tests and examples that are not Catch2 programs.

function(weft_add_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE weft::weft)
  weft_enable_kernels(${name})
endfunction()

function(weft_add_program_test name)
  add_test(NAME "${name}" COMMAND ${ARGN})
  set_tests_properties("${name}" PROPERTIES LABELS quick SKIP_RETURN_CODE 4 SKIP_REGULAR_EXPRESSION "no usable GPU: this")
endfunction()
