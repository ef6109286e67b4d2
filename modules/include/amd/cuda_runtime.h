// On AMD: HIP's kernel language, and CUDA's usual names mapped onto HIP's.
#pragma once
#pragma clang system_header
#include <weft/hip_language.hpp>

#include <weft/cuda_as_hip.h>

#define cudaMallocHost hipHostMalloc

#if defined(__HIP__) && HIP_VERSION_MAJOR < 7
// HIP has these from version 7 on. A wave runs in lock step, so its barrier only keeps the compiler from moving
// accesses.
__device__ inline void __syncwarp(unsigned long long /*mask*/ = ~0ULL) {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}
#endif

#ifdef __HIP__
__device__ inline void __trap() { __builtin_trap(); }

template <class T>
__device__ T atomicAdd_block(T* address, __typeof__(*address) value) {
  return __hip_atomic_fetch_add(address, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_WORKGROUP);
}

template <class Kernel>
hipError_t weft_launch_cooperative(Kernel* kernel, dim3 grid, dim3 block, void** arguments, size_t shared_bytes = 0,
                                   hipStream_t stream = nullptr) {
  return hipLaunchCooperativeKernel(reinterpret_cast<const void*>(kernel), grid, block, arguments, shared_bytes,
                                    stream);
}
template <class Kernel>
hipError_t weft_launch(Kernel* kernel, dim3 grid, dim3 block, void** arguments, size_t shared_bytes = 0,
                       hipStream_t stream = nullptr) {
  return hipLaunchKernel(reinterpret_cast<const void*>(kernel), grid, block, arguments, shared_bytes, stream);
}
template <class Kernel>
hipError_t weft_set_attribute(Kernel* kernel, hipFuncAttribute attribute, int value) {
  return hipFuncSetAttribute(reinterpret_cast<const void*>(kernel), attribute, value);
}
// CUDA's take a kernel of any type, and have more defaults.
#undef cudaLaunchCooperativeKernel
#undef cudaLaunchKernel
#undef cudaFuncSetAttribute
#define cudaLaunchCooperativeKernel weft_launch_cooperative
#define cudaLaunchKernel weft_launch
#define cudaFuncSetAttribute weft_set_attribute
#endif

#if defined(__HIP__) && (HIP_VERSION_MAJOR * 100 + HIP_VERSION_MINOR >= 602)
// HIP's masks have 64 bits, and must not name a lane that has exited or does not exist. CUDA's may.
#define WEFT_ACTIVE(mask) (static_cast<unsigned long long>(mask) & __ballot(true))
#define __shfl_sync(mask, ...) __shfl_sync(WEFT_ACTIVE(mask), __VA_ARGS__)
#define __shfl_up_sync(mask, ...) __shfl_up_sync(WEFT_ACTIVE(mask), __VA_ARGS__)
#define __shfl_down_sync(mask, ...) __shfl_down_sync(WEFT_ACTIVE(mask), __VA_ARGS__)
#define __shfl_xor_sync(mask, ...) __shfl_xor_sync(WEFT_ACTIVE(mask), __VA_ARGS__)
#define __ballot_sync(mask, ...) __ballot_sync(WEFT_ACTIVE(mask), __VA_ARGS__)
#define __all_sync(mask, ...) __all_sync(WEFT_ACTIVE(mask), __VA_ARGS__)
#define __any_sync(mask, ...) __any_sync(WEFT_ACTIVE(mask), __VA_ARGS__)
#define __match_any_sync(mask, ...) __match_any_sync(WEFT_ACTIVE(mask), __VA_ARGS__)
#define __match_all_sync(mask, ...) __match_all_sync(WEFT_ACTIVE(mask), __VA_ARGS__)
#endif
