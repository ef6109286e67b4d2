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
  compile/accesses.cpp compile/alignments.cpp compile/builtins.cpp compile/control_flow.cpp compile/device_code.cpp compile/host_code.cpp
  compile/ir.cpp compile/main.cpp compile/source_text.cpp compile/suspensions.cpp compile/threads.cpp
  compile/undefined_values.cpp)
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
    emulator.cppm
    check/checker.cppm check/hand_overs.cppm check/ordering.cppm check/quarantine.cppm check/races.cppm check/regions.cppm check/shadow.cppm
    host/errors.cppm host/kernels.cppm
    run/block_run.cppm run/launch.cppm run/waves.cppm
  SOURCES
    host/calls.cpp host/launches.cpp host/memory.cpp host/observer.cpp
    run/block_run.cpp run/device_library.cpp run/grid.cpp
  IMPORTS numeric runtime)
