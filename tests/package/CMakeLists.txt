# A user's project. tests/package/run builds it against the installed package, or against a git URL.
cmake_minimum_required(VERSION 4.0)
project(consumer LANGUAGES CXX)
add_compile_options(-Wall -Wextra -Wpedantic -Werror)

if(WEFT_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(weft GIT_REPOSITORY ${WEFT_GIT_URL} GIT_TAG ${WEFT_GIT_TAG})
  FetchContent_MakeAvailable(weft)
else()
  find_package(weft 0.1 REQUIRED)
endif()
if(TARGET core_test)
  message(FATAL_ERROR "weft's own tests are part of a user's build")
endif()

# The smallest part of weft that still needs the platform, to try one more route or platform quickly.
if(RUNTIME_ONLY)
  add_executable(my_test runtime_consumer.cpp)
  target_link_libraries(my_test PRIVATE weft::runtime)
  weft_enable_kernels(my_test)
  return()
endif()

add_executable(my_test consumer.cpp)
target_link_libraries(my_test PRIVATE weft::weft)
weft_enable_kernels(my_test)
# Flags under which a seed must still give the same bits.
set_property(SOURCE consumer.cpp PROPERTY COMPILE_OPTIONS -O2 -march=native -ffp-contract=fast)
target_sources(my_test PRIVATE debugged.cpp)
set_property(SOURCE debugged.cpp PROPERTY COMPILE_OPTIONS -O0 -g -D_GLIBCXX_ASSERTIONS)

if(NOT WEFT_GIT_URL)
  enable_testing()
  add_subdirectory("${weft_DIR}/../examples/project" example)
endif()
