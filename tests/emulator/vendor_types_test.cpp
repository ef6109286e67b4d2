// The vendors' narrow floats as elements of tensors, with no traits from the user.
#include "catch.hpp"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <cuda_runtime.h>
import tests.support;
import weft;

TEST_CASE("the vendors' narrow floats are numbers", "[emulator]") {
  STATIC_CHECK(weft::data_type_of<__half> == weft::DataType::float16);
  STATIC_CHECK(weft::data_type_of<const __nv_bfloat16> == weft::DataType::bfloat16);
  STATIC_CHECK(weft::data_type_of<__nv_fp8_e5m2> == weft::DataType::float8_e5m2);
  STATIC_CHECK(!weft::Number<__nv_fp8x2_e4m3>);
  STATIC_CHECK(!weft::Number<__half2>);

  weft::Tensor<__nv_bfloat16, 1> wide{weft::Extent{3}};
  weft::fill_tensor(wide, 1000);
  weft::Tensor<__nv_fp8_e4m3, 1> narrow{wide.shape()};
  weft::copy_tensor(wide, narrow);
  CHECK(weft::to_string(narrow) == "[450. 450. 450.]"); // it saturates, as its own constructor does
}
