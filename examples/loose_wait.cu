// A pipeline with a race, for `weft run`: docs/guides/pipelines.md.
#include <cuda_pipeline.h>

__global__ void add_rows(const float* rows, int count, float* sums) {
  __shared__ float stages[2][64];
  const int lane = threadIdx.x;
  __pipeline_memcpy_async(&stages[0][lane], &rows[lane], sizeof(float));
  __pipeline_commit();
  float sum = 0;
  for (int row = 0; row < count; ++row) {
    if (row + 1 < count)
      __pipeline_memcpy_async(&stages[(row + 1) % 2][lane], &rows[64 * (row + 1) + lane], sizeof(float));
    __pipeline_commit();
    __pipeline_wait_prior(2);
    sum += stages[row % 2][lane];
  }
  sums[lane] = sum;
}

int main() {
  constexpr int count = 8;
  float* rows = nullptr;
  float* sums = nullptr;
  cudaMalloc(&rows, sizeof(float) * 64 * count);
  cudaMalloc(&sums, sizeof(float) * 64);
  cudaMemset(rows, 0, sizeof(float) * 64 * count);
  add_rows<<<1, 64>>>(rows, count, sums);
  return cudaDeviceSynchronize();
}
