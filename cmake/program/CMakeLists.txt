# What `cmake/workflow run` builds: the one SOURCE, with FLAGS, for the host platform.
cmake_minimum_required(VERSION 4.0)
project(program LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 20)
add_subdirectory(../../modules weft)

add_executable(program "${SOURCE}")
weft_enable_kernels(program)
separate_arguments(FLAGS UNIX_COMMAND "${FLAGS}")
# The vendors' compilers accept these two in older programs.
set_source_files_properties("${SOURCE}" PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "-O2;-Wno-register;-Wno-c++11-narrowing;${FLAGS}")

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${SOURCE}")
file(STRINGS "${SOURCE}" imports REGEX "^[ \t]*import[ \t]+weft")
if(imports MATCHES "weft.catch2")
  target_link_libraries(program PRIVATE weft::catch2_main)
elseif(imports)
  target_link_libraries(program PRIVATE weft::weft)
endif()
