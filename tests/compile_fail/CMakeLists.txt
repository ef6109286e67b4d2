function(add_mistake target)
  add_library(${target} OBJECT ${ARGN} mistakes.cpp)
  target_link_libraries(${target} PRIVATE weft::catch2)
  set_target_properties(${target} PROPERTIES CXX_SCAN_FOR_MODULES ON)
endfunction()

function(expect_error target message)
  set_property(TARGET ${target} PROPERTY EXPORT_COMPILE_COMMANDS OFF)
  add_test(NAME "a compile error says: ${message}" COMMAND ${CMAKE_COMMAND} --build ${CMAKE_BINARY_DIR} --target ${target})
  set_tests_properties("a compile error says: ${message}" PROPERTIES
    PASS_REGULAR_EXPRESSION "error: .*${message}" RESOURCE_LOCK build_folder)
endfunction()

add_mistake(no_mistake)
weft_enable_kernels(no_mistake)

# Each mistake's line in the source names what its error must hold.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS mistakes.cpp)
file(STRINGS mistakes.cpp mistakes REGEX "MISTAKE == ")
foreach(line IN LISTS mistakes)
  string(REGEX MATCH "== ([0-9]+) +// (.*)" matched "${line}")
  add_mistake(mistake_${CMAKE_MATCH_1} EXCLUDE_FROM_ALL)
  target_compile_definitions(mistake_${CMAKE_MATCH_1} PRIVATE MISTAKE=${CMAKE_MATCH_1})
  weft_enable_kernels(mistake_${CMAKE_MATCH_1})
  expect_error(mistake_${CMAKE_MATCH_1} "${CMAKE_MATCH_2}")
endforeach()

if(NOT WEFT_PLATFORM STREQUAL "host")
  add_mistake(kernels_not_enabled EXCLUDE_FROM_ALL)
  expect_error(kernels_not_enabled "call weft_enable_kernels")
endif()
