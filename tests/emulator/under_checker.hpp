// Makes a __global__ function of each of weft's own kernels in this source, with a thread for each pass of a phase.
#pragma once
#include <hip/hip_runtime.h>

#include <cstddef>

extern "C" {
[[gnu::used]] inline int weft_only_thread_on_device() { return static_cast<int>(threadIdx.x); }
[[gnu::used]] inline void weft_block_barrier_on_device() { __syncthreads(); }
}

namespace weft::detail {

inline int launches_under_checker = 0;

/// Stands for a `Block`, which only a module can name.
struct ThisBlock {
  template <class Block>
  operator Block() const {
    extern __shared__ std::byte block_memory[];
    return {blockIdx.x, gridDim.x, block_memory};
  }
};

template <class Kernel>
__global__ void checked_entry(const Kernel kernel) {
  kernel(ThisBlock{});
}

/// `launch` finds this by its arguments.
template <class Kernel>
void launch_under_checker(const auto& stream, const auto& grid, const Kernel& kernel) {
  ++launches_under_checker;
  if (grid.blocks > 0)
    hipLaunchKernelGGL(checked_entry<Kernel>, grid.blocks, 256, grid.shared_bytes, stream.native_handle(), kernel);
}

} // namespace weft::detail
