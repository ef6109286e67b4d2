// The last error, and the names of errors.
#include "host/runtime.hpp"

#include <magic_enum/magic_enum.hpp>

using namespace weft::machine;

template <>
struct magic_enum::customize::enum_range<cudaError_t> {
  static constexpr int min = 0, max = cudaErrorUnknown;
};

WEFT_API cudaError_t cudaPeekAtLastError() {
  api_on_any_device([](Runtime& runtime) {
    delete std::exchange(Runtime::unnoticed_launch, nullptr);
    require(runtime.device().sticky_error == cudaSuccess, runtime.device().sticky_error);
  });
  return Runtime::last_error;
}

WEFT_API cudaError_t cudaGetLastError() {
  cudaPeekAtLastError();
  return std::exchange(Runtime::last_error, cudaSuccess);
}

WEFT_API const char* cudaGetErrorName(cudaError_t error) {
  const std::string_view name = magic_enum::enum_name(error);
  return name.empty() ? "unrecognized error code"
                      : name.data(); // NOLINT(bugprone-suspicious-stringview-data-usage): it ends in a zero
}

/// Programs search these for words, so the common ones are CUDA's.
WEFT_API const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
  case cudaSuccess: return "no error";
  case cudaErrorInvalidValue: return "invalid argument";
  case cudaErrorMemoryAllocation: return "out of memory";
  case cudaErrorInvalidConfiguration: return "invalid configuration argument";
  case cudaErrorInvalidSymbol: return "invalid device symbol";
  case cudaErrorInvalidDevice: return "invalid device ordinal";
  case cudaErrorInvalidResourceHandle: return "invalid resource handle";
  case cudaErrorNoKernelImageForDevice: return "no kernel image is available for execution on the device";
  case cudaErrorNotReady: return "device not ready";
  case cudaErrorIllegalAddress: return "an illegal memory access was encountered";
  case cudaErrorAssert: return "device-side assert triggered";
  case cudaErrorMisalignedAddress: return "misaligned address";
  case cudaErrorLaunchFailure: return "unspecified launch failure";
  case cudaErrorNotSupported: return "operation not supported";
  default: return cudaGetErrorName(error);
  }
}
