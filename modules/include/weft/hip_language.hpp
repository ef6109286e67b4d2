// ROCm's headers, with what they need of a Clang that is newer than they are.
#pragma once
#pragma clang system_header

#ifdef __HIP__
#include <__clang_hip_runtime_wrapper.h>
// The headers of HIP 5 and 6 need this macro, which Clang has dropped.
#if defined(__GFX10__) || defined(__GFX11__) || defined(__GFX12__)
#define __AMDGCN_WAVEFRONT_SIZE 32
#else
#define __AMDGCN_WAVEFRONT_SIZE 64
#endif
// They also count on Clang to declare the device library's functions, which it no longer does.
extern "C" __device__ __attribute__((const)) double __ocml_ceil_f64(double), __ocml_floor_f64(double),
    __ocml_rint_f64(double);
extern "C" __device__ float __ocml_ceil_f32(float), __ocml_exp_f32(float), __ocml_exp10_f32(float),
    __ocml_exp2_f32(float), __ocml_floor_f32(float), __ocml_fma_f32(float, float, float), __ocml_log_f32(float),
    __ocml_log10_f32(float), __ocml_log2_f32(float), __ocml_rint_f32(float), __ocml_sqrt_f32(float),
    __ocml_trunc_f32(float);
extern "C" __device__ float __ockl_fdot2(_Float16 __attribute__((ext_vector_type(2))),
                                         _Float16 __attribute__((ext_vector_type(2))), float, bool);
#pragma push_macro("__CLANG_HIP_RUNTIME_WRAPPER_INCLUDED__")
#undef __CLANG_HIP_RUNTIME_WRAPPER_INCLUDED__
#if __has_include(<hip/amd_detail/hip_fp16_math_fwd.h>)
#include <hip/amd_detail/hip_fp16_math_fwd.h>
#endif
#pragma pop_macro("__CLANG_HIP_RUNTIME_WRAPPER_INCLUDED__")
#pragma push_macro("NDEBUG")
#ifdef WEFT_ON_MACHINE
#undef NDEBUG // it would hide HIP's checks of the masks of wave operations
#endif
#include <hip/hip_runtime.h>
#pragma pop_macro("NDEBUG")
#include <assert.h> // NOLINT(modernize-deprecated-headers): this one is read again, and follows NDEBUG
#if HIP_VERSION_MAJOR == 6
#include <weft/hip_matrix_operands.hpp>
#endif
#if HIP_VERSION_MAJOR == 5
// Its barriers and fences call this, which newer device libraries lack. The strongest order serves for every one.
__device__ inline void weft_work_item_fence(unsigned flags, unsigned order,
                                            unsigned scope) asm("__atomic_work_item_fence");
__device__ inline __attribute__((used)) void weft_work_item_fence(unsigned /*flags*/, unsigned /*order*/,
                                                                  unsigned scope) {
  if (scope == __OPENCL_MEMORY_SCOPE_WORK_GROUP)
    __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup");
  else
    __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "");
}
#endif
#else
#include <hip/hip_runtime_api.h>
#endif
// HIP 5's macro breaks libstdc++'s <format>, and Clang has the keyword.
#undef __noinline__
