# The weft command. It builds alone too, without the library's modules, and `cmake/workflow` builds it so.
cmake_minimum_required(VERSION 3.25...4.3)
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  project(weft LANGUAGES CXX)
  set(CMAKE_CXX_STANDARD 20)
  set(CMAKE_CXX_EXTENSIONS OFF)
endif()

find_package(CLI11 QUIET)
find_package(nlohmann_json 3.9 REQUIRED)
if(NOT CLI11_FOUND)
  message(STATUS "weft: CLI11 was not found, so there is no weft command")
  return()
endif()
include(../../modules/emulator/machine.cmake)

add_executable(weft_command compare.cpp main.cpp program.cpp run.cpp)
target_link_libraries(weft_command PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)
target_include_directories(weft_command PRIVATE ../../modules/emulator)
# The C library's iconv, although the toolchain's header is that of another.
target_compile_definitions(weft_command PRIVATE libiconv=iconv libiconv_open=iconv_open libiconv_close=iconv_close)
# A wheel goes to other machines.
target_compile_definitions(weft_command PRIVATE WEFT_DEFAULT_NVCC="$<IF:$<AND:$<BOOL:${WEFT_NVCC}>,$<NOT:$<BOOL:${SKBUILD}>>>,${WEFT_NVCC},nvcc>")
set_target_properties(weft_command PROPERTIES OUTPUT_NAME weft RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin CXX_SCAN_FOR_MODULES OFF)
target_compile_options(weft_command PRIVATE -O0) # it only starts programs
target_link_options(weft_command PRIVATE -static-libstdc++ -static-libgcc)
if(SKBUILD) # a wheel holds no links, so the command makes those that it needs
  install(TARGETS weft_command DESTINATION weft/bin)
  if(TARGET weft_cuda)
    install(TARGETS weft_cuda LIBRARY DESTINATION weft/lib/weft NAMELINK_SKIP)
  endif()
else()
  install(TARGETS weft_command OPTIONAL)
  if(TARGET weft_cuda)
    install(DIRECTORY ${PROJECT_BINARY_DIR}/lib/weft DESTINATION lib USE_SOURCE_PERMISSIONS)
  endif()
endif()

# A sanitizer's runtime cannot be put into a program that was built without it.
if(CMAKE_BUILD_TYPE STREQUAL "Sanitize")
  set_property(DIRECTORY PROPERTY EXCLUDE_FROM_ALL ON)
endif()

# Builds `program` from the sources that follow, as `weft run` would. Any that starts with a minus is a flag.
function(weft_add_nvcc_program program)
  cmake_path(GET WEFT_NVCC PARENT_PATH nvcc_folder)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/${program})
  file(GLOB headers ${CMAKE_CURRENT_SOURCE_DIR}/*.hpp)
  set(sources ${ARGN})
  list(FILTER sources EXCLUDE REGEX "^-")
  add_custom_command(OUTPUT ${output} DEPENDS ${sources} ${headers} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} VERBATIM
    COMMAND ${CMAKE_COMMAND} -E env --modify PATH=path_list_prepend:${nvcc_folder} -- ${WEFT_NVCC} ${ARGN} -o ${output} -std=c++20 -O2
            -gencode=arch=compute_90a,code=compute_90a -lineinfo -cudart shared -L$<TARGET_FILE_DIR:weft_cuda> -Xlinker --allow-shlib-undefined)
  add_custom_target(${program}_program ALL DEPENDS ${output})
  add_dependencies(${program}_program weft_cuda)
endfunction()
