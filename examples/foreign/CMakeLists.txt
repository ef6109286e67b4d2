set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
set(CMAKE_CUDA_ARCHITECTURES 90)
enable_language(CUDA)
find_package(GTest REQUIRED)

add_library(add_bias STATIC add_bias.cu)
set_target_properties(add_bias PROPERTIES COMPILE_OPTIONS "" POSITION_INDEPENDENT_CODE ON)

weft_add_program(dense_layer_test dense_layer_test.cpp)
target_link_libraries(dense_layer_test PRIVATE add_bias CUDA::cublas GTest::gtest_main)
weft_add_program_test("example: GoogleTest, cuBLAS and a kernel built by nvcc" dense_layer_test)
