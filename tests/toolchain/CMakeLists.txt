# Each test replaces one fact about the working toolchain, and the refusal must say what to do.
function(expect_refusal variable value advice)
  add_test(NAME "an unsupported toolchain is refused: ${variable} ${value}"
           COMMAND ${CMAKE_COMMAND} -DVARIABLE=${variable} -DVALUE=${value} -P ${CMAKE_CURRENT_SOURCE_DIR}/pretend.cmake)
  string(REPLACE " " "[ \n]+" advice "${advice}")
  set_tests_properties("an unsupported toolchain is refused: ${variable} ${value}"
                       PROPERTIES PASS_REGULAR_EXPRESSION "${advice}")
endfunction()

expect_refusal(CMAKE_VERSION 3.28.1 "Install CMake 4.0")
expect_refusal(CMAKE_CXX_COMPILER_ID GNU "CXX set to Clang 23")
expect_refusal(CMAKE_CXX_COMPILER_VERSION 22.1.0 "CXX set to Clang 23")
expect_refusal(CMAKE_GENERATOR "Unix Makefiles" "with -G Ninja")
expect_refusal(CMAKE_CXX_COMPILER_CLANG_SCAN_DEPS NOTFOUND "Install Clang's tools")
