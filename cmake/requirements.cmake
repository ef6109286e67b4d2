# Refuses a toolchain that cannot build kernels in modules, and says what to do.

function(_weft_refuse problem)
  message(FATAL_ERROR "weft: ${problem}\n`cmake/workflow exec COMMAND...` runs a command in a toolchain that works.")
endfunction()

if(CMAKE_VERSION VERSION_LESS 4.0)
  _weft_refuse("CMake ${CMAKE_VERSION} is too old. Install CMake 4.0 or later.")
endif()
# Clang 22.1.0 gives two lambdas of one function in a module the same symbol, and silently calls the wrong one.
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang" OR (CMAKE_CXX_COMPILER_VERSION VERSION_LESS 23 AND NOT WEFT_LINT_ONLY))
  _weft_refuse("${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION} cannot build weft's modules correctly. \
Configure a fresh build folder with CXX set to Clang 23 or later.")
endif()
if(NOT CMAKE_GENERATOR MATCHES "^Ninja")
  _weft_refuse("The generator \"${CMAKE_GENERATOR}\" cannot build modules. Configure a fresh build folder with -G Ninja.")
endif()
if(NOT CMAKE_CXX_COMPILER_CLANG_SCAN_DEPS)
  _weft_refuse("clang-scan-deps was not found beside ${CMAKE_CXX_COMPILER}. Install Clang's tools.")
endif()
