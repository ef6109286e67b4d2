// Where HIP is not installed: CUDA's kernel language, and HIP's usual names mapped onto CUDA's.
#pragma once
#include <weft/hip.hpp>

#include <cuda_runtime.h>
#include <weft/hip_as_cuda.h>

#undef hipHostMalloc
#define hipHostMalloc cudaMallocHost // which takes any pointer, and has flags or none
#define hipLaunchKernelGGL(kernel, grid, block, shared_bytes, stream, ...)                                             \
  kernel<<<grid, block, shared_bytes, stream>>>(__VA_ARGS__)
#define HIP_KERNEL_NAME(...) __VA_ARGS__
#define HIP_SYMBOL(variable) variable
