// On NVIDIA, where HIP is not installed: CUDA's kernel language, and HIP's usual calls mapped onto CUDA.
#pragma once
#include <weft/hip.hpp>

#include <cuda_runtime.h>

#define hipErrorInvalidConfiguration cudaErrorInvalidConfiguration
#define hipEventCreate cudaEventCreate
#define hipGetSymbolAddress cudaGetSymbolAddress
#define hipLaunchCooperativeKernel cudaLaunchCooperativeKernel
#define hipMemcpy2D cudaMemcpy2D
#define hipMemcpyDeviceToDevice cudaMemcpyDeviceToDevice
#define hipMemcpyDeviceToHost cudaMemcpyDeviceToHost
#define hipMemcpyFromSymbol cudaMemcpyFromSymbol
#define hipMemcpyHostToDevice cudaMemcpyHostToDevice
#define hipMemcpyToSymbol cudaMemcpyToSymbol
#define hipMemset cudaMemset
#define hipOccupancyMaxActiveBlocksPerMultiprocessor cudaOccupancyMaxActiveBlocksPerMultiprocessor
#define hipPeekAtLastError cudaPeekAtLastError
#define hipStreamCreate cudaStreamCreate
#define hipStreamCreateWithFlags cudaStreamCreateWithFlags

#define hipLaunchKernelGGL(kernel, grid, block, shared_bytes, stream, ...)                                             \
  kernel<<<grid, block, shared_bytes, stream>>>(__VA_ARGS__)
#define HIP_KERNEL_NAME(...) __VA_ARGS__
#define HIP_SYMBOL(variable) variable
