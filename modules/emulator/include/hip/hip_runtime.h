// HIP's kernel language and runtime, on weft's emulation.
#pragma once
#ifndef __global__
#define WEFT_EMULATOR_HIP
#endif
#include "../weft/emulator/amd_builtins.hpp"
#include "../weft/emulator/kernel_language.hpp"

#define HIP_VERSION_MAJOR 6
#define HIP_VERSION_MINOR 3
#define HIP_VERSION 60300000

#define WEFT_API(name) hip##name
#define WEFT_PICK(cuda, hip) hip
#include "../weft/emulator/runtime_api.hpp"

inline constexpr int hipHostMallocDefault = 0, hipHostMallocPortable = 1, hipHostMallocMapped = 2,
                     hipHostMallocCoherent = 0x4000'0000;

template <class T>
hipError_t hipHostMalloc(T** pointer, size_t bytes, unsigned flags = 0,
                         std::source_location where = std::source_location::current()) {
  return hipHostAlloc(pointer, bytes, flags, where);
}
inline hipError_t hipHostFree(void* pointer) { return hipFreeHost(pointer); }
inline hipError_t hipMemcpyHtoD(void* to, const void* from, size_t bytes) {
  return hipMemcpy(to, from, bytes, hipMemcpyHostToDevice);
}
inline hipError_t hipMemcpyDtoH(void* to, const void* from, size_t bytes) {
  return hipMemcpy(to, from, bytes, hipMemcpyDeviceToHost);
}
inline hipError_t hipMemcpyDtoD(void* to, const void* from, size_t bytes) {
  return hipMemcpy(to, from, bytes, hipMemcpyDeviceToDevice);
}

using hipDeviceptr_t = void*;

#define hipLaunchKernelGGL(kernel, grid, block, shared_bytes, stream, ...)                                             \
  (::weft::emulator::configure(grid, block, shared_bytes, stream), kernel(__VA_ARGS__))
#define HIP_KERNEL_NAME(...) __VA_ARGS__
#define HIP_SYMBOL(variable) variable
#define HIP_DYNAMIC_SHARED(T, name) extern __shared__ T name[];

#define hipThreadIdx_x threadIdx.x
#define hipThreadIdx_y threadIdx.y
#define hipThreadIdx_z threadIdx.z
#define hipBlockIdx_x blockIdx.x
#define hipBlockIdx_y blockIdx.y
#define hipBlockIdx_z blockIdx.z
#define hipBlockDim_x blockDim.x
#define hipBlockDim_y blockDim.y
#define hipBlockDim_z blockDim.z
#define hipGridDim_x gridDim.x
#define hipGridDim_y gridDim.y
#define hipGridDim_z gridDim.z

#if defined(WEFT_EMULATOR_KERNEL_SOURCE) && defined(WEFT_EMULATOR_HIP)
#define __HIPCC__ 1
#endif
