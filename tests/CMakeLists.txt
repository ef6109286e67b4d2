find_package(Catch2 3 REQUIRED)
find_package(mdspan REQUIRED)
find_package(Python3 REQUIRED COMPONENTS Interpreter)

add_library(test_support OBJECT) # so that its initialiser is always linked
target_sources(test_support PUBLIC FILE_SET CXX_MODULES FILES support/support.cppm)
target_include_directories(test_support PUBLIC support)
target_link_libraries(test_support PUBLIC weft::algorithm)
weft_enable_kernels(test_support)

if(WEFT_PLATFORM STREQUAL "host")
  add_library(precompiled OBJECT support/precompiled.cpp)
  target_link_libraries(precompiled PRIVATE weft_platform Catch2::Catch2)
  target_precompile_headers(precompiled PRIVATE support/precompiled.hpp)
  target_compile_options(precompiled PRIVATE $<$<CONFIG:Sanitize>:-O0>)
  set_property(TARGET precompiled PROPERTY CXX_SCAN_FOR_MODULES OFF)
endif()

function(add_test_program name)
  weft_add_test(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE test_support)
  if(TARGET precompiled)
    target_precompile_headers(${name} REUSE_FROM precompiled)
  endif()
endfunction()

# ThreadSanitizer gets the sources in which threads share data: streams, pools, the CPU's workers and the harness.
if(WEFT_THREADED_TESTS_ONLY)
  file(GLOB sources CONFIGURE_DEPENDS runtime/*_test.cpp memory/*_test.cpp */*threads_test.cpp algorithm/cpu_paths_test.cpp)
  add_test_program(threaded_test ${sources})
  weft_add_program(process_life runtime/process_life.cpp)
  weft_add_program_test("static objects with work pending exit cleanly" process_life)
  return()
endif()

foreach(module core numeric layout runtime memory tensor algorithm quantize io guards reference compare timer cases testing)
  file(GLOB sources CONFIGURE_DEPENDS ${module}/*_test.cpp)
  add_test_program(${module}_test ${sources})
endforeach()
# A program of its own, so that no other test links its copy of an inline function.
weft_add_test(fast_math_test compare/fast_math.cpp)
target_link_libraries(fast_math_test PRIVATE test_support)
set_property(SOURCE compare/fast_math.cpp APPEND PROPERTY COMPILE_OPTIONS
             -ffinite-math-only -funsafe-math-optimizations -Wno-nan-infinity-disabled)
if(WEFT_PLATFORM STREQUAL "nvidia")
  find_package(CUDAToolkit REQUIRED)
  target_link_libraries(reference_test PRIVATE CUDA::cublas)
  target_link_libraries(quantize_test PRIVATE CUDA::cublasLt)
endif()

add_subdirectory(emulator)
add_subdirectory(machine)

weft_add_program(process_life runtime/process_life.cpp)
weft_add_program_test("static objects with work pending exit cleanly" process_life)
weft_add_program_test("a kernel fault is named, and destructors survive it" process_life fault)

weft_add_program(misbehaving catch2/misbehaving.cpp)
target_link_libraries(misbehaving PRIVATE weft::catch2_main)
weft_add_program_test("the runner isolates, selects and reports cases"
  Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/catch2/test_runner.py $<TARGET_FILE:misbehaving> ${WEFT_PLATFORM})

if(WEFT_BUILD_BENCHMARKS)
  weft_add_program_test("a trace reads alike in every form"
    Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/benchmarks/test_replay.py $<TARGET_FILE:replay_benchmark>)
endif()

if(CMAKE_BUILD_TYPE STREQUAL "Sanitize")
  if(CMAKE_CXX_FLAGS_SANITIZE MATCHES "address")
    set_property(SOURCE ../modules/io/npy_header.cpp TARGET_DIRECTORY weft_io
                 APPEND PROPERTY COMPILE_OPTIONS -fsanitize=fuzzer-no-link)
    weft_add_program(fuzz_npy_header exchange/fuzz_npy_header.cpp)
    target_link_options(fuzz_npy_header PRIVATE -fsanitize=fuzzer)
    file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/corpus/plain "{'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }")
    file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/corpus/named "{'shape': (), 'descr': [('bfloat16', '>u2')], 'fortran_order': True}")
    weft_add_program_test("the .npy header parser survives fuzzing" fuzz_npy_header -seed=1 -runs=100000 corpus)
  endif()
  return() # what follows looks at the compiler and at other programs, not at weft's use of memory
endif()

weft_add_program(every_kernel kernels/every_kernel.cpp package/debugged.cpp)
target_link_libraries(every_kernel PRIVATE test_support)
set_property(SOURCE package/debugged.cpp PROPERTY COMPILE_OPTIONS -O0 -g -D_GLIBCXX_ASSERTIONS)
weft_add_program_test("every kernel runs once" every_kernel)

weft_add_program(convert exchange/convert.cpp)
weft_add_program_test("NumPy and weft read each other's files"
  Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/exchange/test_numpy.py $<TARGET_FILE:convert>)
weft_add_program_test("a .npy file past 4 GiB is read and written whole"
  Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/exchange/test_large_file.py $<TARGET_FILE:convert>)
weft_add_program(narrow_types exchange/narrow_types.cpp)
set_property(SOURCE exchange/narrow_types.cpp PROPERTY COMPILE_OPTIONS -O0) # it only calls the library
weft_add_program_test("the narrow types equal ml_dtypes', and safetensors reads weft's files"
  Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/exchange/test_narrow_types.py $<TARGET_FILE:narrow_types>)
if(WEFT_PLATFORM STREQUAL "nvidia")
  add_library(dlpack_library MODULE exchange/dlpack_library.cpp)
  target_link_libraries(dlpack_library PRIVATE weft::weft)
  weft_enable_kernels(dlpack_library)
  set(dlpack_library $<TARGET_FILE:dlpack_library>)
endif()
set(verdicts ${PROJECT_SOURCE_DIR}/benchmarks/verdicts)
weft_add_program(references ${verdicts}/references.cpp)
weft_add_program_test("the references equal NumPy's"
  Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/exchange/test_references.py $<TARGET_FILE:references>)
weft_add_program_test("the references equal PyTorch's" Python3::Interpreter
  ${CMAKE_CURRENT_SOURCE_DIR}/exchange/test_pytorch.py $<TARGET_FILE:references> $<TARGET_FILE:residual_network> ${dlpack_library})
set_tests_properties("the references equal NumPy's" "the references equal PyTorch's"
                     PROPERTIES ENVIRONMENT PYTHONPATH=${verdicts})
weft_add_program_test("the bounds pass simulated kernels, and fail planted bugs"
  Python3::Interpreter ${verdicts}/verdicts.py $<TARGET_FILE:references> --small)

if(CMAKE_BUILD_TYPE STREQUAL "Release")
  find_program(WEFT_OBJDUMP objdump REQUIRED)
  add_library(tiled_index OBJECT codegen/tiled_index.cpp)
  target_link_libraries(tiled_index PRIVATE weft::layout)
  add_test(NAME "a tiled index costs what it does by hand" COMMAND ${CMAKE_COMMAND} -DOBJDUMP=${WEFT_OBJDUMP}
    -DOBJECT=$<TARGET_OBJECTS:tiled_index> -P ${CMAKE_CURRENT_SOURCE_DIR}/codegen/count_instructions.cmake)
endif()

weft_add_program_test("two runs of timings are compared with their noise"
  Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/benchmarks/test_compare_timings.py $<TARGET_FILE:weft_command>)
weft_add_program_test("two first runs share one toolchain" Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/toolchain/test_provisioning.py)
weft_add_program_test("the manual quotes compiled code" Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/docs/test_manual.py)

weft_add_program_test("the manual has every export" Python3::Interpreter ${PROJECT_SOURCE_DIR}/tools/api_reference --check)
weft_add_program_test("the reference follows the sources" Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/docs/test_api_reference.py)

add_subdirectory(compile_fail)
add_subdirectory(toolchain)
