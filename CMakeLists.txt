cmake_minimum_required(VERSION 3.25...4.3)

# Left alone, CMake would pick GCC, which cannot build kernels in modules.
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR AND NOT DEFINED ENV{CXX})
  find_program(CMAKE_CXX_COMPILER NAMES clang++)
endif()
project(weft VERSION 0.1.0 DESCRIPTION "C++20 modules for writing and testing GPU kernels" LANGUAGES CXX)

option(WEFT_BUILD_TESTS "Build weft's tests and examples" ${PROJECT_IS_TOP_LEVEL})
option(WEFT_BUILD_BENCHMARKS "Build weft's benchmarks" ${PROJECT_IS_TOP_LEVEL})

if(PROJECT_IS_TOP_LEVEL)
  if(NOT DEFINED CMAKE_CXX_STANDARD)
    set(CMAKE_CXX_STANDARD 20)
  endif()
  set(CMAKE_CXX_EXTENSIONS OFF)
  add_compile_options(-Wall -Wextra -Wshadow -Wimplicit-fallthrough)
endif()

add_subdirectory(modules)

if(WEFT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
endif()
if(WEFT_BUILD_BENCHMARKS)
  add_subdirectory(benchmarks)
endif()
