// cuBLAS's products on small integers, whose sums are exact in any order. It passes on a card too.
#include "expect.hpp"

#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda_bf16.h>

#include <algorithm>

namespace {

constexpr int m = 16, n = 32, k = 48, batches = 2;

template <class T>
T* drawn(int count, int seed) {
  T* values = nullptr;
  cudaMallocManaged(&values, count * sizeof(T));
  for (int at = 0; at < count; ++at)
    values[at] = static_cast<T>(static_cast<float>((at + seed) * 2654435761U % 997 % 3) - 1);
  return values;
}

/// Of the transpose of `a`, which has k rows, with `b`. Both lie by columns.
template <class T>
float product_at(const T* a, const T* b, int row, int column) {
  float sum = 0;
  for (int term = 0; term < k; ++term)
    sum += static_cast<float>(a[row * k + term]) * static_cast<float>(b[column * k + term]);
  return sum;
}

template <class T, class Expected>
void expect_elements(const T* result, Expected expected) {
  EXPECT(cudaDeviceSynchronize() == cudaSuccess);
  for (int column = 0; column < n; ++column)
    for (int row = 0; row < m; ++row)
      EXPECT(static_cast<float>(result[column * m + row]) == expected(row, column));
}

void test_classic() {
  cublasHandle_t handle = nullptr;
  cublasCreate(&handle);
  const float* const a = drawn<float>(batches * k * m, 1);
  const float* const b = drawn<float>(batches * k * n, 2);
  const float* const before = drawn<float>(batches * m * n, 3);
  float* const c = drawn<float>(batches * m * n, 3);
  const float two = 2;
  const float zero = 0;
  EXPECT(cublasSgemm(handle, CUBLAS_OP_T, CUBLAS_OP_N, m, n, k, &two, a, k - 1, b, k, &two, c, m) ==
         CUBLAS_STATUS_INVALID_VALUE);
  cublasSgemmStridedBatched(handle, CUBLAS_OP_T, CUBLAS_OP_N, m, n, k, &two, a, k, k * m, b, k, k * n, &two, c, m,
                            m * n, batches);
  expect_elements(c + m * n, [&](int row, int column) {
    return 2 * product_at(a + k * m, b + k * n, row, column) + 2 * before[m * n + column * m + row];
  });

  const float** pointers = nullptr;
  cudaMallocManaged(&pointers, 3 * sizeof(float*));
  std::ranges::copy(std::initializer_list<const float*>{a, b + k * n, c}, pointers);
  cublasSgemmBatched(handle, CUBLAS_OP_T, CUBLAS_OP_N, m, n, k, &two, pointers, k, pointers + 1, k, &zero,
                     const_cast<float**>(pointers + 2), m, 1);
  expect_elements(c, [&](int row, int column) { return 2 * product_at(a, b + k * n, row, column); });

  const auto* const narrow_a = drawn<signed char>(k * m, 4);
  const auto* const narrow_b = drawn<signed char>(k * n, 5);
  const int factors[] = {1, 0};
  cublasGemmEx(handle, CUBLAS_OP_T, CUBLAS_OP_N, m, n, k, &factors[0], narrow_a, CUDA_R_8I, k, narrow_b, CUDA_R_8I, k,
               &factors[1], c, CUDA_R_32I, m, CUBLAS_COMPUTE_32I, CUBLAS_GEMM_DEFAULT);
  expect_elements(reinterpret_cast<int*>(c),
                  [&](int row, int column) { return product_at(narrow_a, narrow_b, row, column); });
  cublasDestroy(handle);
}

void test_lt() {
  using Bfloat = __nv_bfloat16;
  const Bfloat* const a = drawn<Bfloat>(k * m, 6);
  const Bfloat* const b = drawn<Bfloat>(k * n, 7);
  const Bfloat* const bias = drawn<Bfloat>(m, 8);
  Bfloat* const d = drawn<Bfloat>(m * n, 9);
  cublasLtHandle_t handle = nullptr;
  cublasLtMatmulDesc_t product = nullptr;
  cublasLtMatrixLayoutOpaque_t layouts[3];
  cublasLtCreate(&handle);
  cublasLtMatmulDescCreate(&product, CUBLAS_COMPUTE_32F, CUDA_R_32F);
  cublasLtMatrixLayoutInit(&layouts[0], CUDA_R_16BF, k, m, k);
  cublasLtMatrixLayoutInit(&layouts[1], CUDA_R_16BF, k, n, k);
  cublasLtMatrixLayoutInit(&layouts[2], CUDA_R_16BF, m, n, m);
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
    EXPECT(cublasLtMatmulDescSetAttribute(product, attribute, static_cast<const void*>(&value),
                                          sizeof(decltype(value))) == CUBLAS_STATUS_SUCCESS);
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
  set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_RELU_BIAS);
  set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
  const float factors[] = {1, 0};
  EXPECT(cublasLtMatmul(handle, product, &factors[0], a, &layouts[0], b, &layouts[1], &factors[1], d, &layouts[2], d,
                        &layouts[2], nullptr, nullptr, 0, nullptr) == CUBLAS_STATUS_SUCCESS);
  expect_elements(d, [&](int row, int column) {
    return std::max(product_at(a, b, row, column) + static_cast<float>(bias[row]), 0.0F);
  });
}

} // namespace

int main() {
  test_classic();
  test_lt();
}
