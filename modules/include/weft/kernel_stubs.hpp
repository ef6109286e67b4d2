// For weft's own sources with kernels. Clang makes a kernel's stub from the vendor's launch function, which the prelude
// keeps, so that each source need not parse the vendor's headers.
#pragma once

// With a per-thread default stream, CUDA makes that function static, and no importer of the prelude can find it.
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
#include <weft/hip.hpp>
#endif
