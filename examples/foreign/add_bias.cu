// An existing library's kernel. nvcc builds it, and it knows nothing of weft.
#include "add_bias.hpp"

static __global__ void add_bias_kernel(float* x, const float* bias, int columns, int row_stride) {
  for (int column = threadIdx.x; column < columns; column += blockDim.x)
    x[blockIdx.x * row_stride + column] += bias[column];
}

int add_bias(float* x, const float* bias, int rows, int columns, int row_stride, void* stream) {
  add_bias_kernel<<<rows, 128, 0, static_cast<cudaStream_t>(stream)>>>(x, bias, columns, row_stride);
  return cudaGetLastError();
}
