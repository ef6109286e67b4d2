// Copies and fills, as tasks.
#pragma once
#include "host/runtime.hpp"

namespace weft::machine {

/// One side of a copy: rows, in slices.
struct Strided {
  std::uint64_t address;
  std::uint64_t pitch = 0, slice_pitch = 0;
};

struct Copy {
  Strided to, from;
  cudaExtent extent; ///< Its width is in bytes.
  cudaMemcpyKind kind = cudaMemcpyDefault;
};

[[nodiscard]] inline Copy linear_copy(const void* to, const void* from, std::size_t bytes,
                                      cudaMemcpyKind kind = cudaMemcpyDefault) {
  return {{address_of(to), bytes}, {address_of(from), bytes}, {bytes, 1, 1}, kind};
}
[[nodiscard]] Copy copy_of(Runtime& runtime, const cudaMemcpy3DParms& parameters);

/// For work that has waited: whether its memory has gone since it was queued.
bool reports_freed(Runtime& runtime, std::uint64_t address, const std::string& name);

/// These check their arguments. `name` is the call's, for findings.
[[nodiscard]] Task copy_task(Runtime& runtime, const Copy& copy, const std::string& name);
[[nodiscard]] Task fill_task(Runtime& runtime, const Strided& to, const cudaExtent& extent, std::uint32_t value,
                             std::uint32_t element_bytes, const std::string& name);

/// Queues a copy, and waits as far as CUDA promises to: for a call that is not asynchronous, or with pageable memory.
void submit_copy(Runtime& runtime, cudaStream_t stream, const Copy& copy, const std::string& name);

} // namespace weft::machine
