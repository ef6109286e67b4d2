find_package(CLI11 REQUIRED)

add_library(benchmark_support STATIC support/arguments.cpp support/cases.cpp support/text.cpp)
target_link_libraries(benchmark_support PRIVATE CLI11::CLI11)
set_property(TARGET benchmark_support PROPERTY CXX_SCAN_FOR_MODULES OFF)

function(add_benchmark name)
  add_executable(${name}_benchmark ${name}.cpp ${ARGN})
  set_property(TARGET ${name}_benchmark PROPERTY OUTPUT_NAME ${name})
  target_link_libraries(${name}_benchmark PRIVATE weft::weft benchmark_support)
  weft_enable_kernels(${name}_benchmark)
endfunction()

if(WEFT_PLATFORM STREQUAL "nvidia")
  add_library(cub_peers STATIC support/cub_peers.cpp)
  target_link_libraries(cub_peers PUBLIC weft_platform)
  weft_enable_kernels(cub_peers)
  link_libraries(cub_peers)
endif()

add_benchmark(fill)
add_benchmark(transpose)
add_benchmark(reduce)
