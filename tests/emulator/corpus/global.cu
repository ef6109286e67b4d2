// Races between waves and blocks, and the fences and atomics that prevent them.
#include "corpus.hpp"

#include <cooperative_groups.h>
#ifndef __HIP__
#include <cuda/atomic>
#endif

namespace {

template <bool Bug>
__global__ void total_without_atomics(const int* in, int* out) {
  if (threadIdx.x != 0)
    return;
  if (Bug)
    *out += in[blockIdx.x];
  else
    atomicAdd(out, in[blockIdx.x]);
}
KERNEL(total_without_atomics, "race in global memory", 8, 32);

template <bool Bug>
__global__ void index_without_the_block(const int* in, int* out) {
  const int at = blockIdx.x * blockDim.x + threadIdx.x;
  out[Bug ? threadIdx.x : at] = in[at];
}
KERNEL(index_without_the_block, "race in global memory", 4, 64);

template <bool Bug>
__global__ void stencil_in_place(const int* in, int* out) {
  const int at = blockIdx.x * blockDim.x + threadIdx.x + 1;
  const int* const source = Bug ? out : in;
  out[at] = source[at - 1] + source[at + 1] + 1;
}
KERNEL(stencil_in_place, "race in global memory", 4, 64);

template <bool Bug>
__global__ void barrier_is_for_one_block(const int* in, int* out) {
  const int at = blockIdx.x * 64 + threadIdx.x;
  out[at] = in[at];
  __syncthreads();
  out[1024 + at] = out[at ^ (Bug ? 64 : 32)];
}
KERNEL(barrier_is_for_one_block, "race in global memory", 4, 64);

template <bool Bug>
__global__ void zeroed_by_the_first_block(const int* in, int* out) {
  if (Bug && blockIdx.x == 0 && threadIdx.x == 0)
    *out = 0;
  __syncthreads();
  atomicAdd(out, in[blockIdx.x * blockDim.x + threadIdx.x]);
}
KERNEL(zeroed_by_the_first_block, "race in global memory", 4, 64);

template <bool Bug>
__global__ void neighbouring_bytes(const int* in, int* out) {
  auto* const bytes = reinterpret_cast<unsigned char*>(out);
  if (threadIdx.x == 0)
    bytes[Bug ? blockIdx.x / 2 : blockIdx.x] = static_cast<unsigned char>(in[blockIdx.x]);
}
KERNEL(neighbouring_bytes, "race in global memory", 16, 32);

template <bool Bug>
__global__ void atomic_of_too_narrow_a_scope(const int* in, int* out) {
  atomicAdd_block(&out[Bug ? 0 : blockIdx.x], in[threadIdx.x]);
}
KERNEL(atomic_of_too_narrow_a_scope, "race in global memory", 4, 64);

__device__ unsigned finished_blocks = 0;

template <bool Bug>
__global__ void last_block_adds_up(const int* in, int* out) {
  __shared__ bool is_last;
  if (threadIdx.x == 0) {
    out[1 + blockIdx.x] = in[blockIdx.x];
    if (!Bug)
      __threadfence();
    is_last = atomicAdd(&finished_blocks, 1) == gridDim.x - 1;
  }
  __syncthreads();
  if (is_last) {
    atomicAdd(out, static_cast<volatile int*>(out)[1 + threadIdx.x]);
    if (threadIdx.x == 0)
      finished_blocks = 0;
  }
}
KERNEL(last_block_adds_up, "race in global memory", 64, 64);

template <bool Bug>
__global__ void fence_of_too_narrow_a_scope(const int* in, int* out) {
  if (blockIdx.x == 0) {
    out[64 + threadIdx.x] = in[threadIdx.x];
    Bug ? __threadfence_block() : __threadfence();
    __syncthreads();
    if (threadIdx.x == 0)
      atomicExch(out, 1);
  } else {
    while (threadIdx.x == 0 && atomicAdd(out, 0) == 0) {
    }
    __threadfence();
    __syncthreads();
    out[128 + threadIdx.x] = out[127 - threadIdx.x];
  }
}
KERNEL(fence_of_too_narrow_a_scope, "race in global memory", 2, 64);

template <bool Bug>
__global__ void write_after_the_fence(const int* in, int* out) {
  volatile int* const flag = out;
  if (blockIdx.x == 1) { // the first block waits for a later one
    out[1] = in[1];
    __threadfence();
    if (Bug)
      out[1] = in[2];
    *flag = 1;
  } else {
    while (*flag == 0) {
    }
    __threadfence();
    out[2] = out[1];
  }
}
KERNEL(write_after_the_fence, "race in global memory", 2, 1);

template <bool Bug>
__global__ void chain_of_blocks(const int* in, int* out) {
#ifdef __HIP__
  const auto acquire = [](int& flag) { return __hip_atomic_load(&flag, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_AGENT); };
  const auto raise = [](int& flag) {
    __hip_atomic_store(&flag, 1, Bug ? __ATOMIC_RELAXED : __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_AGENT);
  };
#else
  using Flag = cuda::atomic_ref<int, cuda::thread_scope_device>;
  const auto acquire = [](int& flag) { return Flag{flag}.load(cuda::memory_order_acquire); };
  const auto raise = [](int& flag) {
    Flag{flag}.store(1, Bug ? cuda::memory_order_relaxed : cuda::memory_order_release);
  };
#endif
  const int own = gridDim.x - 1 - blockIdx.x;
  while (own > 0 && acquire(out[own - 1]) == 0) {
  }
  out[64 + own] = in[own] + (own > 1 ? out[64 + own - 2] : 0); // known only through the block between
  raise(out[own]);
}
KERNEL(chain_of_blocks, "race in global memory", 20, 1);

template <bool Bug>
__global__ void lock_for_every_thread(const int* in, int* out) {
  while (atomicCAS(out, 0, 1) != 0) {
  }
  __threadfence();
  if (!Bug)
    out[1] += in[threadIdx.x];
  __threadfence();
  atomicExch(out, 0);
  if (Bug)
    out[1] += in[threadIdx.x];
}
KERNEL(lock_for_every_thread, "race in global memory", 3, 96);

template <bool Bug>
__global__ void two_locks_for_one_sum(const int* in, int* out) {
  int* const lock = &out[Bug ? blockIdx.x % 2 : 0];
  while (atomicExch(lock, 1) != 0) {
  }
  __threadfence();
  out[2] += in[blockIdx.x];
  __threadfence();
  *static_cast<volatile int*>(lock) = 0;
}
KERNEL(two_locks_for_one_sum, "race in global memory", 8, 1);

template <bool Bug>
__global__ void largest_by_compare_and_swap(const int* in, int* out) {
  const int value = in[blockIdx.x * blockDim.x + threadIdx.x];
  int seen = *out;
  if (Bug && value > seen)
    *out = value;
  for (int assumed = -1; !Bug && seen != assumed && value > seen;) {
    assumed = seen;
    seen = atomicCAS(out, assumed, value);
  }
}
KERNEL(largest_by_compare_and_swap, "race in global memory", 4, 64);

template <bool Bug>
__global__ void flag_of_a_search(const int* in, int* out) {
  const int at = blockIdx.x * blockDim.x + threadIdx.x;
  if (in[at] > 90)
    *out = Bug ? at : 1;
}
KERNEL(flag_of_a_search, "race in global memory", 4, 64);

template <bool Bug>
__global__ void flag_that_nobody_raises(const int* /*in*/, int* out) {
  if (threadIdx.x == 0 && blockIdx.x == gridDim.x - 1)
    atomicExch(&out[Bug ? 1 : 0], 1);
  while (threadIdx.x == 0 && atomicAdd(out, 0) == 0) {
  }
  __syncthreads();
}
KERNEL(flag_that_nobody_raises, "deadlock", 4, 64);

template <bool Bug>
__global__ void lock_that_is_kept(const int* in, int* out) {
  while (atomicCAS(out, 0, 1) != 0) {
  }
  __threadfence();
  if (Bug && threadIdx.x == 3)
    return;
  out[1] += in[threadIdx.x];
  __threadfence();
  atomicExch(out, 0);
}
KERNEL(lock_that_is_kept, "deadlock", 1, 32);

template <bool Bug>
__global__ void two_phases(const int* in, int* out) {
  const cooperative_groups::grid_group grid = cooperative_groups::this_grid();
  out[grid.thread_rank()] = in[grid.thread_rank()];
  Bug ? __syncthreads() : grid.sync();
  out[1024 + grid.thread_rank()] = out[grid.size() - 1 - grid.thread_rank()];
}

template <bool Bug>
void grid_barrier_left_out(const int* in, int* out) {
  void* arguments[] = {static_cast<void*>(&in), static_cast<void*>(&out)};
  cudaLaunchCooperativeKernel(reinterpret_cast<const void*>(two_phases<Bug>), 8, 64, arguments);
}
PROGRAM(grid_barrier_left_out, "race in global memory");

template <bool Bug>
__global__ void hand_made_grid_barrier(const int* in, int* out) {
  volatile int* const arrived = out;
  out[8 + blockIdx.x] = in[blockIdx.x];
  __threadfence();
  arrived[blockIdx.x] = 1;
  for (bool have_all = false; !have_all;) {
    have_all = true;
    for (unsigned block = 0; block < gridDim.x + (Bug ? 1 : 0); ++block)
      if (arrived[block] == 0)
        have_all = false;
  }
  __threadfence();
  out[16 + blockIdx.x] = out[8 + (blockIdx.x + 1) % gridDim.x];
}
KERNEL(hand_made_grid_barrier, "deadlock", 4, 1);

} // namespace
