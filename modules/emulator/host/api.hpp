// What every function of the vendor's interface shares: one lock, and errors that are thrown and then returned.
#pragma once
#include <cuda_runtime_api.h>

#include <functional>
#include <string>
#include <string_view>

/// Weak, since the sources with streams are compiled a second time, under which the headers give some of their
/// functions other names. The functions that fail by name are weak too, and are linked last.
#define WEFT_API extern "C" __attribute__((weak, visibility("default")))

namespace weft::machine {

class Runtime;

struct ApiError {
  cudaError_t code;
  std::string reason = {}; ///< For `weft::check_hip`, since the vendors' calls have no room for it.
};

inline void require(bool holds, cudaError_t code = cudaErrorInvalidValue, std::string_view reason = {}) {
  if (!holds)
    throw ApiError{code, std::string{reason}};
}

/// Returns what an output argument points to.
template <class T>
T& output(T* pointer) {
  require(pointer != nullptr);
  return *pointer;
}

/// Reports a call, or a use of one, that weft does not have, and throws.
[[noreturn]] void refuse(std::string_view what);

/// Runs the body of a call under the lock. `api` first fails if a kernel has spoilt the current device.
cudaError_t api(const std::function<void(Runtime&)>& body);
cudaError_t api_on_any_device(const std::function<void(Runtime&)>& body);

namespace {

/// Returns the stream that null stands for in this compilation, or the stream itself.
[[maybe_unused]] inline cudaStream_t named(cudaStream_t stream = nullptr) {
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
  return stream != nullptr ? stream : cudaStreamPerThread;
#else
  return stream;
#endif
}

} // namespace
} // namespace weft::machine
