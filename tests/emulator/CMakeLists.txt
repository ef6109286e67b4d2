if(NOT WEFT_PLATFORM STREQUAL "host")
  return() # corpus/on_gpu.py runs the same kernels there
endif()
if(NOT WEFT_ROCM)
  weft_add_program_test("the host platform's kernels, at both widths" sh -c "exit 4") # skipped
  return()
endif()

file(GLOB corpus CONFIGURE_DEPENDS corpus/*.cu)
list(FILTER corpus EXCLUDE REGEX "main.cu$")
file(GLOB sources CONFIGURE_DEPENDS *_test.cpp *.cu *.hip)
add_test_program(emulator_test ${sources} ${corpus})
set_property(SOURCE ${corpus} cub_kernels.cu hip_kernels.hip PROPERTY SKIP_PRECOMPILE_HEADERS ON)
set_property(SOURCE corpus_test.cpp APPEND PROPERTY COMPILE_DEFINITIONS DIGESTS="${CMAKE_CURRENT_SOURCE_DIR}/corpus/digests.txt")

if(CMAKE_BUILD_TYPE STREQUAL "Sanitize")
  set_property(SOURCE ${sources} ${corpus} APPEND PROPERTY COMPILE_OPTIONS -O0)
  return()
endif()
weft_add_program_test("the launcher adds a GPU's passes, and says which headers are missing"
  Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/test_launcher.py $<TARGET_FILE:weft_launcher> ${PROJECT_BINARY_DIR})
weft_add_program_test("a stand-alone program is built afresh" ${CMAKE_COMMAND} -E env WEFT_MACHINE_DIR=${PROJECT_BINARY_DIR}
  ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/test_programs.py)
