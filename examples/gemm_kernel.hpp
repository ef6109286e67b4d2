// A user's tiled GEMM, with bugs that can be switched on. Include it after <hip/hip_runtime.h> and weft.
#pragma once

inline constexpr int tile = 16;

enum class Bug : unsigned char { none, tail_overrun, unwritten_edge, wrong_stride, missing_barrier };

struct Gemm {
  const float* a;
  const float* b;
  float* c;
  int m, n, k;
  int b_stride;
  Bug bug;

  [[nodiscard]] constexpr float left(int row, int step) const { return row < m && step < k ? a[row * k + step] : 0; }
  [[nodiscard]] constexpr float right(int step, int column) const {
    return step < k && column < n ? b[step * (bug == Bug::wrong_stride ? n : b_stride) + column] : 0;
  }
  constexpr void store(int row, int column, float sum) const {
    if ((row < m || bug == Bug::tail_overrun) && column < n)
      c[row * n + column] = sum;
  }
  [[nodiscard]] constexpr int row_tiles() const { return (m + tile - 1) / tile; }
  [[nodiscard]] constexpr int column_tiles() const { return (bug == Bug::unwritten_edge ? n : n + tile - 1) / tile; }
};

static __global__ void tiled_gemm(Gemm gemm) {
  __shared__ float left[tile][tile];
  __shared__ float right[tile][tile];
  const int x = threadIdx.x;
  const int y = threadIdx.y;
  const int row = blockIdx.y * tile + y;
  const int column = blockIdx.x * tile + x;
  float sum = 0;
  for (int first = 0; first < gemm.k; first += tile) {
    left[y][x] = gemm.left(row, first + x);
    right[y][x] = gemm.right(first + y, column);
    __syncthreads();
    for (int step = 0; step < tile; ++step)
      sum += left[y][step] * right[step][x];
    if (gemm.bug != Bug::missing_barrier)
      __syncthreads();
  }
  gemm.store(row, column, sum);
}

inline void launch(const weft::StreamRef& stream, const Gemm& gemm) {
  if (gemm.row_tiles() * gemm.column_tiles() > 0)
    tiled_gemm<<<dim3(gemm.column_tiles(), gemm.row_tiles()), dim3(tile, tile), 0, stream.native_handle()>>>(gemm);
  weft::check_hip(hipGetLastError());
}
