#pragma once

/// Queues `x[row * row_stride + column] += bias[column]` on a `cudaStream_t`, and returns a `cudaError_t`.
int add_bias(float* x, const float* bias, int rows, int columns, int row_stride, void* stream);
