# Runs users' __global__ functions on the host platform: a step in their compile, and a library (docs/emulator.md).

cmake_path(GET CMAKE_CXX_COMPILER PARENT_PATH compiler_folder)
string(REGEX MATCH "^[0-9]+" clang_major "${CMAKE_CXX_COMPILER_VERSION}")
find_path(WEFT_LLVM_INCLUDE_DIR llvm-c/Core.h HINTS "${compiler_folder}/../include" /usr/lib/llvm-${clang_major}/include
          DOC "The folder that holds LLVM's C headers, of version 22 or later")
find_library(WEFT_LLVM_LIBRARY LLVM-${clang_major} HINTS "${compiler_folder}/../lib" DOC "The libLLVM of the compiler's version")

# As an option it comes after every include folder, so a source that finds a vendor's own header there keeps that one.
target_compile_options(weft_platform INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:-isystem${CMAKE_CURRENT_SOURCE_DIR}/include>")
if(NOT WEFT_LLVM_INCLUDE_DIR OR NOT WEFT_LLVM_LIBRARY)
  message(STATUS "weft: LLVM's C headers or its library were not found, so __global__ functions cannot be emulated")
  target_compile_definitions(weft_platform INTERFACE WEFT_EMULATOR_MISSING)
  return()
endif()

# Its sources share their headers, which would take longer to parse for each than all of them take to compile.
add_executable(weft_emulate EXCLUDE_FROM_ALL
  coroutines/compile/accesses.cpp coroutines/compile/alignments.cpp coroutines/compile/builtins.cpp coroutines/compile/control_flow.cpp coroutines/compile/device_code.cpp coroutines/compile/host_code.cpp
  coroutines/compile/ir.cpp coroutines/compile/main.cpp coroutines/compile/source_text.cpp coroutines/compile/suspensions.cpp coroutines/compile/threads.cpp
  coroutines/compile/undefined_values.cpp)
set_target_properties(weft_emulate PROPERTIES CXX_SCAN_FOR_MODULES OFF UNITY_BUILD_BATCH_SIZE 0)
if(NOT WEFT_LINT_ONLY)
  set_property(TARGET weft_emulate PROPERTY UNITY_BUILD ON)
endif()
target_include_directories(weft_emulate SYSTEM PRIVATE include "${WEFT_LLVM_INCLUDE_DIR}")
target_link_libraries(weft_emulate PRIVATE "${WEFT_LLVM_LIBRARY}" ${CMAKE_DL_LIBS})
target_compile_features(weft_emulate PRIVATE cxx_std_20)
target_compile_options(weft_emulate PRIVATE -O1 -fno-sanitize=all $<$<NOT:$<BOOL:${weft_IS_TOP_LEVEL}>>:-w>)
target_link_options(weft_emulate PRIVATE -fno-sanitize=all)

_weft_add_module(emulator
  INTERFACES
    coroutines/emulator.cppm
    coroutines/check/checker.cppm coroutines/check/hand_overs.cppm coroutines/check/ordering.cppm coroutines/check/quarantine.cppm coroutines/check/races.cppm coroutines/check/regions.cppm coroutines/check/shadow.cppm
    coroutines/host/errors.cppm coroutines/host/kernels.cppm
    coroutines/run/block_run.cppm coroutines/run/launch.cppm coroutines/run/waves.cppm
  SOURCES
    coroutines/host/calls.cpp coroutines/host/launches.cpp coroutines/host/memory.cpp coroutines/host/observer.cpp
    coroutines/run/block_run.cpp coroutines/run/device_library.cpp coroutines/run/grid.cpp
  IMPORTS numeric runtime)
