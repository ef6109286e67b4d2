// HIP's interface beside CUDA's. Most of its calls are CUDA's under another name (cmake/vendor_names.cmake), and its
// errors have the same numbers. This folder has those whose arguments differ.
#pragma once
#include "host/runtime.hpp"

#include <array>
#include <climits>
#include <cstring>
#include <iosfwd>
#include <type_traits>

// Both vendors define dim3 and the vector types.
namespace amd {}
using namespace amd; // for the templates that call `::hipMemcpyToSymbol` and the like
namespace amd {
#include <hip/hip_runtime_api.h>

inline hipError_t as_hip(cudaError_t error) { return static_cast<hipError_t>(error); }
} // namespace amd

#define WEFT_HIP_API extern "C" __attribute__((visibility("default")))
