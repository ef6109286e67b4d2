// clang-tidy reads a source that has both kernels and imports as plain C++, to suit its BMIs. This is what those use.
#pragma once
#pragma clang system_header
#include <cuda_runtime.h>
#include <weft/hip_as_cuda.h>

extern const uint3 threadIdx, blockIdx, blockDim, gridDim;

void __syncthreads();
void __syncwarp();
void __trap();
int atomicCAS(int* address, int expected, int value);
extern "C" void __assert_fail(const char*, const char*, unsigned, const char*) noexcept;
template <class T>
T atomicAdd(T* address, __typeof__(*address) value);

#undef __launch_bounds__
#define __launch_bounds__(...)
