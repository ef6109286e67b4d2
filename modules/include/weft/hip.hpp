// The HIP runtime on AMD, and the HIP names that weft uses, mapped onto CUDA, on NVIDIA. Nothing on `host`.
// weft_enable_kernels includes this in every source; a module unit that needs these names includes it first.
#pragma once

#ifdef WEFT_PLATFORM_AMD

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
#include <hip/hip_runtime.h>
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

#elif defined(WEFT_PLATFORM_NVIDIA)

#ifdef __CUDA__
#include <__clang_cuda_runtime_wrapper.h>
#endif
#include <cuda_runtime_api.h>

#define hipDeviceAttributeClockRate cudaDevAttrClockRate
#define hipDeviceAttributeMemoryBusWidth cudaDevAttrGlobalMemoryBusWidth
#define hipDeviceAttributeMemoryClockRate cudaDevAttrMemoryClockRate
#define hipDeviceCanAccessPeer cudaDeviceCanAccessPeer
#define hipDeviceEnablePeerAccess cudaDeviceEnablePeerAccess
#define hipDeviceGetAttribute cudaDeviceGetAttribute
#define hipDeviceProp_t cudaDeviceProp
#define hipDeviceSynchronize cudaDeviceSynchronize
#define hipErrorAssert cudaErrorAssert
#define hipErrorIllegalAddress cudaErrorIllegalAddress
#define hipErrorInsufficientDriver cudaErrorInsufficientDriver
#define hipErrorInvalidDeviceFunction cudaErrorInvalidDeviceFunction
#define hipErrorInvalidValue cudaErrorInvalidValue
#define hipErrorLaunchFailure cudaErrorLaunchFailure
#define hipErrorNoBinaryForGpu cudaErrorNoKernelImageForDevice
#define hipErrorNoDevice cudaErrorNoDevice
#define hipErrorNotReady cudaErrorNotReady
#define hipErrorOutOfMemory cudaErrorMemoryAllocation
#define hipErrorPeerAccessAlreadyEnabled cudaErrorPeerAccessAlreadyEnabled
#define hipErrorStreamCaptureImplicit cudaErrorStreamCaptureImplicit
#define hipError_t cudaError_t
#define hipEventCreateWithFlags cudaEventCreateWithFlags
#define hipEventDefault cudaEventDefault
#define hipEventDestroy cudaEventDestroy
#define hipEventDisableTiming cudaEventDisableTiming
#define hipEventElapsedTime cudaEventElapsedTime
#define hipEventQuery cudaEventQuery
#define hipEventRecord cudaEventRecord
#define hipEventSynchronize cudaEventSynchronize
#define hipEvent_t cudaEvent_t
#define hipFree cudaFree
#define hipFreeAsync cudaFreeAsync
#define hipFuncAttributeMaxDynamicSharedMemorySize cudaFuncAttributeMaxDynamicSharedMemorySize
#define hipFuncSetAttribute cudaFuncSetAttribute
#define hipGetDevice cudaGetDevice
#define hipGetDeviceCount cudaGetDeviceCount
#define hipGetDeviceProperties cudaGetDeviceProperties
#define hipGetErrorName cudaGetErrorName
#define hipGetErrorString cudaGetErrorString
#define hipGetLastError cudaGetLastError
#define hipGraphDestroy cudaGraphDestroy
#define hipGraphExecDestroy cudaGraphExecDestroy
#define hipGraphExec_t cudaGraphExec_t
#define hipGraphGetNodes cudaGraphGetNodes
#define hipGraphInstantiateWithFlags cudaGraphInstantiateWithFlags
#define hipGraphLaunch cudaGraphLaunch
#define hipGraph_t cudaGraph_t
#define hipHostFree cudaFreeHost
#define hipHostGetDevicePointer cudaHostGetDevicePointer
#define hipHostMalloc cudaHostAlloc
#define hipHostMallocCoherent 0
#define hipHostMallocMapped cudaHostAllocMapped
#define hipHostMallocPortable cudaHostAllocPortable
#define hipHostRegister cudaHostRegister
#define hipHostRegisterMapped cudaHostRegisterMapped
#define hipHostRegisterPortable cudaHostRegisterPortable
#define hipHostRegisterReadOnly cudaHostRegisterReadOnly
#define hipHostUnregister cudaHostUnregister
#define hipLaunchKernel cudaLaunchKernel
#define hipMalloc cudaMalloc
#define hipMallocAsync cudaMallocAsync
#define hipMallocManaged cudaMallocManaged
#define hipMemAttachGlobal cudaMemAttachGlobal
#define hipMemGetInfo cudaMemGetInfo
#define hipMemcpy cudaMemcpy
#define hipMemcpyAsync cudaMemcpyAsync
#define hipMemcpyDefault cudaMemcpyDefault
#define hipMemsetAsync cudaMemsetAsync
#define hipSetDevice cudaSetDevice
#define hipStreamAddCallback cudaStreamAddCallback
#define hipStreamBeginCapture cudaStreamBeginCapture
#define hipStreamCaptureMode cudaStreamCaptureMode
#define hipStreamCaptureModeRelaxed cudaStreamCaptureModeRelaxed
#define hipStreamCaptureStatus cudaStreamCaptureStatus
#define hipStreamCaptureStatusNone cudaStreamCaptureStatusNone
#define hipStreamCreateWithPriority cudaStreamCreateWithPriority
#define hipStreamDestroy cudaStreamDestroy
#define hipStreamEndCapture cudaStreamEndCapture
#define hipStreamGetPriority cudaStreamGetPriority
#define hipStreamIsCapturing cudaStreamIsCapturing
#define hipStreamNonBlocking cudaStreamNonBlocking
#define hipStreamQuery cudaStreamQuery
#define hipStreamSynchronize cudaStreamSynchronize
#define hipStreamWaitEvent cudaStreamWaitEvent
#define hipStream_t cudaStream_t
#define hipSuccess cudaSuccess
#define hipThreadExchangeStreamCaptureMode cudaThreadExchangeStreamCaptureMode

#else

// The emulation's handles belong to no module, so that the emulator's headers can name them too.
namespace weft {
struct EmulatedStream;
struct EmulatedEvent;
} // namespace weft

#endif

// A module interface that includes this header says this in its purview. Otherwise its BMI
// drops the function behind `<<<>>>`, and that stops compiling in every importer.
#ifdef __HIP__
#define WEFT_KEEP_LAUNCH_SYNTAX using ::__hipPushCallConfiguration
#elif defined(__CUDA__)
#define WEFT_KEEP_LAUNCH_SYNTAX using ::__cudaPushCallConfiguration
#else
#define WEFT_KEEP_LAUNCH_SYNTAX static_assert(true)
#endif
