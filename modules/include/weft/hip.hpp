// The HIP runtime on AMD, and HIP's names, mapped onto CUDA, on NVIDIA. Nothing on `host`.
// weft_enable_kernels includes this in every source; a module unit that needs these names includes it first.
#pragma once

#ifdef WEFT_PLATFORM_AMD

#include <weft/hip_language.hpp>

#elif defined(WEFT_PLATFORM_NVIDIA)

#ifdef __CUDA__
#include <__clang_cuda_runtime_wrapper.h>
#endif
#include <cuda_runtime_api.h>

#include <weft/hip_as_cuda.h>

#define hipHostMallocCoherent 0

#else

// Only the compiler's own declarations. ROCm's differ between the processors for which one BMI serves.
#ifdef __HIP__
#include <__clang_hip_runtime_wrapper.h>
#elif defined(__CUDA__)
#include <__clang_cuda_runtime_wrapper.h>
#endif

// The emulation's handles have CUDA's types. So have HIP's on this platform, which renames them.
struct CUstream_st;
struct CUevent_st;

#endif

// A module interface that includes this header says this in its purview. Otherwise its BMI
// drops the function behind `<<<>>>`, and that stops compiling in every importer.
#if defined(__HIP__) && !defined(WEFT_PLATFORM_HOST)
#define WEFT_KEEP_LAUNCH_SYNTAX using ::__hipPushCallConfiguration
#elif defined(__CUDA__)
#define WEFT_KEEP_LAUNCH_SYNTAX using ::__cudaPushCallConfiguration
#else
#define WEFT_KEEP_LAUNCH_SYNTAX static_assert(true)
#endif
