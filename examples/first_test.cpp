#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers.hpp>
#include <hip/hip_runtime.h> // or <cuda_runtime.h>
import weft.catch2;

__global__ void times_transpose(const float* a, float* c, int depth) { // the kernel under test
  extern __shared__ float row[];
  if (const int step = threadIdx.x; step < depth)
    row[step] = a[blockIdx.x * depth + step];
  __syncthreads(); // without a GPU, weft reports the race if this is missing
  float sum = 0;
  for (int step = 0; step < depth; ++step)
    sum += row[step] * a[threadIdx.x * depth + step];
  c[blockIdx.x * blockDim.x + threadIdx.x] = sum;
}

TEST_CASE("my matrix product") {
  weft::Tensor<float, 2> a{weft::Extent{67, 3}};
  weft::GuardedTensor<float, 2> c{"c", weft::Extent{67, 67}};
  weft::fill_random(a, weft::Uniform{-1.0, 1.0}, weft::test_seed());

  times_transpose<<<67, 67, 3 * sizeof(float)>>>(a.data(), c.data(), 3);

  REQUIRE_THAT(c, weft::HasIntactGuards());
  REQUIRE_THAT(c, weft::IsCloseTo(weft::reference_gemm(a, weft::transpose(a))));
}
