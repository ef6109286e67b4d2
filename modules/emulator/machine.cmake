# The PTX machine (docs/machine.md), and the library that stands in for CUDA's with it.

find_program(WEFT_NVCC NAMES "$ENV{WEFT_NVCC}" nvcc DOC "The nvcc that `weft run` builds with, and whose headers it is built with")
cmake_path(GET WEFT_NVCC PARENT_PATH nvcc_folder)
find_path(WEFT_CUDA_INCLUDE_DIR cublasLt.h NO_DEFAULT_PATH
          PATHS "${nvcc_folder}/../targets/${CMAKE_SYSTEM_PROCESSOR}-linux/include" "${nvcc_folder}/../targets/sbsa-linux/include" "${nvcc_folder}/../include")
# A wheel must not need the toolchain's libraries.
find_library(WEFT_ZSTD NAMES libzstd.a zstd)
find_library(WEFT_LZ4 NAMES liblz4.a lz4)
find_path(WEFT_LZ4_INCLUDE_DIR lz4.h)
find_package(magic_enum QUIET)
if(NOT WEFT_ZSTD OR NOT WEFT_LZ4 OR NOT WEFT_LZ4_INCLUDE_DIR OR NOT magic_enum_FOUND)
  message(STATUS "weft: zstd, LZ4 or magic_enum was not found, so there is no PTX machine")
  return()
endif()

set(here "${CMAKE_CURRENT_LIST_DIR}")
file(GLOB machine_sources CONFIGURE_DEPENDS ${here}/ptx/*.cpp ${here}/isa/*.cpp ${here}/machine/*.cpp ${here}/check/*.cpp
     ${here}/amd/*.cpp ${here}/direct/*.cpp)
add_library(weft_machine OBJECT ${machine_sources})
target_include_directories(weft_machine PUBLIC ${here} ${here}/../include)
target_include_directories(weft_machine SYSTEM PUBLIC ${WEFT_LZ4_INCLUDE_DIR})
target_link_libraries(weft_machine PUBLIC magic_enum::magic_enum ${WEFT_ZSTD} ${WEFT_LZ4})
# Registers are read as several types, integers wrap as on the card, and no multiply and add may be fused unasked.
target_compile_options(weft_machine PUBLIC -fno-strict-aliasing -fwrapv -ffp-contract=off -fno-math-errno)
target_compile_options(weft_machine PUBLIC -Wno-psabi) # wide vectors pass only between its own functions
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  target_compile_options(weft_machine PUBLIC -march=x86-64-v3)
endif()
if(NOT CMAKE_BUILD_TYPE STREQUAL "Sanitize")
  target_compile_options(weft_machine PUBLIC -O3)
endif()

set(object_properties EXCLUDE_FROM_ALL ON CXX_SCAN_FOR_MODULES OFF POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden
                      VISIBILITY_INLINES_HIDDEN ON)
set_target_properties(weft_machine PROPERTIES ${object_properties})
if(NOT WEFT_LINT_ONLY)
  target_precompile_headers(weft_machine PRIVATE <algorithm> <chrono> <deque> <format> <functional> <list> <map> <mutex> <ranges>
                            <set> <thread> <unordered_map> <unordered_set> <magic_enum/magic_enum.hpp>)
endif()
if(NOT WEFT_CUDA_INCLUDE_DIR)
  message(STATUS "weft: CUDA's headers were not found, so there is no `weft run`")
  return()
endif()

set(with_streams copies graphs launches memory streams)
list(TRANSFORM with_streams REPLACE .+ "${here}/host/cudart/\\0.cpp")
file(GLOB_RECURSE host_sources CONFIGURE_DEPENDS ${here}/host/*.cpp)
list(FILTER host_sources EXCLUDE REGEX unknown_calls)
add_library(weft_cuda_calls OBJECT EXCLUDE_FROM_ALL ${host_sources})
add_library(weft_cuda_calls_per_thread OBJECT EXCLUDE_FROM_ALL ${with_streams})
target_compile_definitions(weft_cuda_calls_per_thread PRIVATE CUDA_API_PER_THREAD_DEFAULT_STREAM)
foreach(target weft_cuda_calls weft_cuda_calls_per_thread)
  target_link_libraries(${target} PRIVATE weft_machine)
  target_include_directories(${target} SYSTEM PRIVATE ${WEFT_CUDA_INCLUDE_DIR} ${WEFT_CUDA_INCLUDE_DIR}/cccl)
  target_compile_options(${target} PRIVATE -Wno-reserved-identifier -Wno-deprecated-declarations) # they are CUDA's names
endforeach()

# Every call that the headers declare, under each name that their macros can give it.
set(calls "")
foreach(header cuda_runtime_api.h cuda.h cublas_api.h cublasLt.h)
  file(READ ${WEFT_CUDA_INCLUDE_DIR}/${header} text)
  string(REGEX MATCHALL "API[ \n]+cu[A-Za-z0-9_]+\\(|[ (]cu[A-Za-z0-9]+_v[0-9]" names "${text}")
  list(TRANSFORM names REPLACE "^(API)?[ (\n]+|\\($" "")
  list(APPEND calls ${names})
  string(REGEX MATCHALL "API_PT(SZ|DS)\\(cu[A-Za-z0-9_]+" names "${text}")
  list(TRANSFORM names REPLACE "API_PTSZ\\((.*)" "\\1_ptsz")
  list(TRANSFORM names REPLACE "API_PTDS\\((.*)" "\\1_ptds")
  list(APPEND calls ${names})
endforeach()
list(REMOVE_DUPLICATES calls)
list(TRANSFORM calls REPLACE .+ "WEFT_CALL(\\0)\n")
list(JOIN calls "" calls)
file(CONFIGURE OUTPUT generated/calls.inc CONTENT "${calls}")
add_library(weft_unknown_calls OBJECT EXCLUDE_FROM_ALL ${here}/host/unknown_calls.cpp)
target_link_libraries(weft_unknown_calls PRIVATE weft_machine)
target_include_directories(weft_unknown_calls PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)

# One library has all four names, so that they share one machine. Its C++ library must not meet the program's.
add_library(weft_cuda SHARED $<TARGET_OBJECTS:weft_cuda_calls> $<TARGET_OBJECTS:weft_cuda_calls_per_thread>
            $<TARGET_OBJECTS:weft_unknown_calls>)
target_link_libraries(weft_cuda PRIVATE weft_machine)
target_link_options(weft_cuda PRIVATE -static-libstdc++ -static-libgcc "LINKER:--version-script=${here}/host/versions.map" LINKER:-z,nodelete LINKER:-z,defs)
set_target_properties(weft_cuda PROPERTIES OUTPUT_NAME cudart SOVERSION 13 LINKER_LANGUAGE CXX LINK_DEPENDS ${here}/host/versions.map
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/weft INSTALL_RPATH_USE_LINK_PATH ON)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/lib/weft)
foreach(name libcuda.so libcuda.so.1 libcublas.so libcublas.so.13 libcublasLt.so libcublasLt.so.13)
  file(CREATE_LINK libcudart.so.13 ${PROJECT_BINARY_DIR}/lib/weft/${name} SYMBOLIC)
endforeach()

set_target_properties(weft_cuda_calls weft_cuda_calls_per_thread weft_unknown_calls PROPERTIES ${object_properties})
if(NOT WEFT_LINT_ONLY)
  target_precompile_headers(weft_cuda_calls REUSE_FROM weft_machine)
  target_precompile_headers(weft_cuda_calls_per_thread REUSE_FROM weft_machine)
endif()
