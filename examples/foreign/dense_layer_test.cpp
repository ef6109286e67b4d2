// Tests a dense layer with GoogleTest: cuBLAS multiplies, and a kernel that nvcc built adds the bias.
#include "add_bias.hpp"

#include <cublas_v2.h>
#include <gtest/gtest.h>

#include <memory>
import weft;

TEST(DenseLayer, EqualsTheReference) {
  if (weft::device_count() == 0)
    GTEST_SKIP() << "no usable GPU: this test runs cuBLAS";

  constexpr int rows = 67;
  constexpr int columns = 131;
  constexpr int depth = 45;
  weft::Tensor<float, 2> x{weft::Extent{rows, depth}};
  weft::Tensor<float, 2> weights{weft::Extent{depth, columns}};
  weft::Tensor<float, 2> bias{weft::Extent{1, columns}};
  weft::GuardedTensor<float, 2> y{"y", weft::Layout{weft::Extent{rows, columns}, weft::PaddedRowsLayout{32}}};
  weft::fill_random(x, weft::Normal{}, weft::Seed{1, 0});
  weft::fill_random(weights, weft::Normal{}, weft::Seed{1, 1});
  weft::fill_random(bias, weft::Normal{}, weft::Seed{1, 2});

  cublasHandle_t handle = nullptr;
  ASSERT_EQ(cublasCreate(&handle), CUBLAS_STATUS_SUCCESS);
  const std::shared_ptr<cublasContext> owner{handle, cublasDestroy};
  const float one = 1;
  const float zero = 0;
  const auto y_stride = weft::checked_cast<int>(y.strides()[0]);
  // cuBLAS is column-major, so it is asked for the transposed product. It and weft both start on the default stream.
  ASSERT_EQ(cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, columns, rows, depth, &one, weights.data(), columns, x.data(),
                        depth, &zero, y.data(), y_stride),
            CUBLAS_STATUS_SUCCESS);
  weft::check_hip(add_bias(y.data(), bias.data(), rows, columns, y_stride, weft::current_stream().native_handle()));

  const auto guards = y.check_guards();
  EXPECT_TRUE(guards.passed()) << guards.report();
  const auto values = weft::compare(y, weft::reference_gemm(x, weights, bias, {.beta = 1}));
  EXPECT_TRUE(values.passed()) << values.report();
}
