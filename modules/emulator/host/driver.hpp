// What the driver's calls share. Their errors have the same numbers as the runtime's.
#pragma once
#include "host/runtime.hpp"

#include <cuda.h>

namespace weft::machine {

/// A driver's call leaves the runtime's last error alone.
template <class Call>
CUresult as_driver(Call call) {
  const cudaError_t last_error = Runtime::last_error;
  cudaError_t error = cudaSuccess;
  findings_of_process().has_seen_cuda = true;
  if constexpr (std::is_invocable_v<Call, Runtime&>)
    error = api(call);
  else
    error = call();
  Runtime::last_error = last_error;
  return static_cast<CUresult>(error);
}

} // namespace weft::machine
