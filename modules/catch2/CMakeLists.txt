_weft_add_module(catch2
  INTERFACES catch2.cppm generators.cppm matchers.cppm runner.cppm
  HOST_INTERFACES
    case_output.cppm case_tags.cppm child_process.cppm events.cppm failure_files.cppm memory_watch.cppm
    process_tree.cppm relay.cppm report.cppm reporters.cppm
  SOURCES
    case_output.cpp case_tags.cpp child_process.cpp failure_files.cpp matchers.cpp memory_watch.cpp process_tree.cpp relay.cpp
    report.cpp reporters.cpp runner.cpp
  IMPORTS weft)
target_link_libraries(weft_catch2 PUBLIC Catch2::Catch2)

add_library(weft_catch2_main STATIC EXCLUDE_FROM_ALL main.cpp)
add_library(weft::catch2_main ALIAS weft_catch2_main)
target_link_libraries(weft_catch2_main PUBLIC weft_catch2)
set_property(TARGET weft_catch2_main PROPERTY CXX_SCAN_FOR_MODULES ON)

# Adds a Catch2 program with kernels, and each of its cases to CTest, labelled with its category.
function(weft_add_test name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE weft::catch2_main)
  weft_enable_kernels(${name})

  # The cases are listed when CTest starts, because a category can depend on the GPU that is present.
  set(script "${CMAKE_CURRENT_BINARY_DIR}/${name}_cases")
  file(GENERATE OUTPUT "${script}-$<CONFIG>.cmake" CONTENT "
if(EXISTS [==[$<TARGET_FILE:${name}>]==])
  execute_process(COMMAND [==[$<TARGET_FILE:${name}>]==] --list-for-ctest OUTPUT_VARIABLE cases COMMAND_ERROR_IS_FATAL ANY)
  cmake_language(EVAL CODE \"\${cases}\")
else()
  add_test(${name}_NOT_BUILT ${name}_NOT_BUILT)
endif()\n")
  get_property(several_configurations GLOBAL PROPERTY GENERATOR_IS_MULTI_CONFIG)
  if(several_configurations)
    file(WRITE "${script}.cmake" "include(\"${script}-\${CTEST_CONFIGURATION_TYPE}.cmake\")\n")
  else()
    file(WRITE "${script}.cmake" "include([==[${script}-${CMAKE_BUILD_TYPE}.cmake]==])\n")
  endif()
  set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES "${script}.cmake")
endfunction()
