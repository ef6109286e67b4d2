if(NOT WEFT_PLATFORM STREQUAL "host")
  return() # corpus/on_gpu.py runs the same kernels there
endif()
if(NOT TARGET weft_emulate)
  weft_add_program_test("the emulator" sh -c "exit 4") # skipped
  return()
endif()

file(GLOB corpus CONFIGURE_DEPENDS corpus/*.cu)
list(FILTER corpus EXCLUDE REGEX "main.cu$")
file(GLOB sources CONFIGURE_DEPENDS *_test.cpp *.hip)
list(FILTER sources EXCLUDE REGEX "own_kernels")
add_test_program(emulator_test ${sources} ${corpus})
set_property(SOURCE ${corpus} hip_kernels.hip PROPERTY SKIP_PRECOMPILE_HEADERS ON)
# UBSan would stop at some of the planted bugs before the checker has seen them.
set_property(SOURCE ${corpus} checker_test.cpp APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=undefined)
set_property(SOURCE corpus_test.cpp APPEND PROPERTY COMPILE_DEFINITIONS DIGESTS="${CMAKE_CURRENT_SOURCE_DIR}/corpus/digests.txt")

# Kernels with barriers that the library does not have as templates are compiled again, and take their place.
set(checked_sources own_kernels_test.cpp)
foreach(path algorithm/copy/gpu_copy.cpp quantize/encode.cpp guards/find_elements.cpp
             reference/core/prefix_sum.cpp)
  set(original ${PROJECT_SOURCE_DIR}/modules/${path})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${original})
  file(READ ${original} text)
  string(REPLACE "#include <weft/kernel_stubs.hpp>" "#include \"under_checker.hpp\"" text "${text}")
  file(CONFIGURE OUTPUT ${path} CONTENT "@text@" @ONLY)
  list(APPEND checked_sources ${CMAKE_CURRENT_BINARY_DIR}/${path})
endforeach()
add_test_program(own_kernels_test ${checked_sources})
target_include_directories(own_kernels_test PRIVATE .)
set_property(SOURCE ${checked_sources} PROPERTY SKIP_PRECOMPILE_HEADERS ON)
set_property(SOURCE ${checked_sources} APPEND PROPERTY COMPILE_OPTIONS -O0 -fno-sanitize=undefined)

if(CMAKE_BUILD_TYPE STREQUAL "Sanitize")
  set_property(SOURCE ${sources} ${corpus} APPEND PROPERTY COMPILE_OPTIONS -O0)
  return()
endif()
weft_add_program_test("stand-alone programs run, and what cannot be emulated does not compile"
  Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/test_programs.py)
