// Fences, scopes, schedules and waits within one launch.
#include "cases.hpp"

#include <cooperative_groups.h>
#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda_pipeline.h>

namespace {

constexpr const char* global_race = "race in global memory";
constexpr const char* shared_race = "race in shared memory";

template <bool Bug>
__global__ void acquire_needs_a_fence(int* lock, int* total) {
  while (atomicExch(lock, 1) != 0) {
  }
  if (!Bug)
    __threadfence();
  *total += 2;
  __threadfence();
  atomicExch(lock, 0);
}
KERNEL(acquire_needs_a_fence, global_race, 5, 1, zeros(1), zeros(1));

template <bool Bug>
__global__ void flag_waits_for_its_lanes(volatile int* flag, int* data) {
  if (blockIdx.x == 1) {
    data[threadIdx.x] = 1;
    __threadfence();
    if (!Bug)
      __syncwarp();
    if (threadIdx.x == 0)
      *flag = 1;
    return;
  }
  while (*flag == 0) {
  }
  __threadfence();
  data[32 + threadIdx.x] = data[threadIdx.x];
}
KERNEL(flag_waits_for_its_lanes, global_race, 2, 32, zeros(1), zeros(64));

/// The last byte's word reaches past the end.
template <bool Bug>
__global__ void atomic_on_a_byte(unsigned char* bytes) {
  cuda::atomic_ref<unsigned char, cuda::thread_scope_device> counter{bytes[threadIdx.x % 2 * 3 + 1]};
  if (blockIdx.x != 0)
    counter.fetch_add(counter.load() % 2 + 1);
  else if (threadIdx.x == 0)
    bytes[0] = bytes[Bug ? 1 : 2] = 7;
}
KERNEL(atomic_on_a_byte, global_race, 3, 4, zeros<unsigned char>(5));

/// As frameworks write their atomics on 16 bits.
template <bool Bug>
__global__ void swap_of_half_a_word(unsigned short* values) {
  if (blockIdx.x == 0) {
    values[Bug ? 1 : 0] = 7;
    return;
  }
  unsigned short* const own = values + gridDim.x / 2;
  const std::size_t offset = reinterpret_cast<std::size_t>(own) & 2;
  auto* const word = reinterpret_cast<unsigned*>(reinterpret_cast<char*>(own) - offset);
  for (unsigned old = *word, assumed = ~old; old != assumed;)
    assumed = old, old = atomicCAS(word, assumed, assumed + (1 << 8 * offset));
}
KERNEL(swap_of_half_a_word, global_race, 3, 1, zeros<unsigned short>(2));

template <bool Bug>
__global__ void one_reader_among_many(int* value, int* out) {
  out[threadIdx.x] = *value;
  Bug ? __syncwarp() : __syncthreads();
  if (threadIdx.x == blockDim.x - 1)
    *value = out[threadIdx.x] + 1;
}
KERNEL(one_reader_among_many, global_race, 1, 256, zeros(1), zeros(256));

template <bool Bug>
__global__ void ticket_is_not_the_block(int* next, int* slots, int* out) {
  const int ticket = atomicAdd(next, 1);
  slots[ticket] = ticket;
  __syncthreads();
  out[ticket] = slots[Bug ? blockIdx.x : ticket];
}
KERNEL(ticket_is_not_the_block, global_race, 200, 1, zeros(1), zeros(200), zeros(200));

template <bool Bug>
__global__ void highest_block_is_not_the_last(unsigned* arrived, int* parts, unsigned* turns) {
  parts[blockIdx.x] = 1;
  __threadfence();
  const unsigned turn = turns[blockIdx.x] = atomicAdd(arrived, 1);
  __threadfence();
  if ((Bug ? blockIdx.x : turn) + 1 == gridDim.x)
    parts[gridDim.x] = parts[0] + parts[gridDim.x - 2];
}
KERNEL(highest_block_is_not_the_last, global_race, 65, 1, zeros<unsigned>(1), zeros(66), zeros<unsigned>(65));

/// The bug brings a line of the parts into a cache, where the last block may find it stale.
template <bool Bug>
__global__ void last_ticket_without_a_fence(unsigned* arrived, int* parts, int* total) {
  parts[blockIdx.x] = 1 + (Bug ? parts[blockIdx.x] : 0);
  __threadfence();
  if (atomicInc(arrived, gridDim.x) + 1 == gridDim.x)
    *total = parts[0] + parts[3];
}
KERNEL(last_ticket_without_a_fence, global_race, 8, 1, zeros<unsigned>(1), zeros(8), zeros(1));

template <bool Bug>
__global__ void flag_by_store_and_exchange(int* flag) {
  if (blockIdx.x == 0)
    *flag = Bug ? 2 : 1;
  else
    atomicExch(flag, 1);
}
KERNEL(flag_by_store_and_exchange, global_race, 2, 1, zeros(1));

template <bool Bug>
__global__ void test_and_set_must_be_atomic(int* lock, int* total) {
  volatile int* const seen = lock;
  while (Bug ? *seen != 0 : atomicCAS(lock, 0, 1) != 0) {
  }
  *seen = 1;
  __threadfence();
  ++*total;
  __threadfence();
  *seen = 0;
}
KERNEL(test_and_set_must_be_atomic, global_race, 6, 1, zeros(1), zeros(1));

template <bool Bug>
__global__ void volatile_update_needs_a_release(int* lock, volatile int* total) {
  while (atomicCAS(lock, 0, 1) != 0) {
  }
  *total = *total + 3;
  if (!Bug)
    __threadfence();
  atomicExch(lock, 0);
}
KERNEL(volatile_update_needs_a_release, global_race, 3, 1, zeros(1), zeros(1));

template <bool Bug>
__global__ void narrow_scope_is_remembered(int* counters) {
  atomicAdd_block(&counters[blockIdx.x + (Bug ? 0 : 1)], 1);
  atomicAdd(counters, 1);
}
KERNEL(narrow_scope_is_remembered, global_race, 3, 1, zeros(5));

template <bool Bug>
__global__ void equal_by_luck(const int* in, int* out) {
  out[0] = Bug ? in[blockIdx.x] : in[0];
  const unsigned clamped = min(threadIdx.x, 40U);
  out[1 + blockIdx.x * 64 + clamped] = in[clamped];
}
KERNEL(equal_by_luck, global_race, 4, 64, zeros(64), zeros(257));

/// CUTLASS's stream-K takes a count so, with no fence. That holds unless the block has the line in its cache.
template <bool Bug>
__global__ void count_is_taken_by_a_swap(int* parts, int* count, int* out) {
  if (blockIdx.x != 0) {
    parts[blockIdx.x] = 1;
    __threadfence();
    atomicAdd(count, 1);
    return;
  }
  out[1] = Bug ? parts[0] : 0;
  for (const int others = static_cast<int>(gridDim.x) - 1; atomicCAS(count, others, 0) != others;) {
  }
  out[0] = parts[1] + parts[2];
}
KERNEL(count_is_taken_by_a_swap, global_race, 3, 1, zeros(3), zeros(1), zeros(2));

/// Blocks copy a row of zeros in parts that overlap, and store the edges apart.
template <bool Bug>
__global__ void tiles_of_zeros_overlap(const int* in, int* out) {
  const unsigned first = Bug ? 0 : 31 * blockIdx.x;
  if (threadIdx.x < 31)
    out[first + threadIdx.x] = in[31 * blockIdx.x + threadIdx.x];
  __syncthreads();
  if (threadIdx.x == 0)
    out[first + 31] = in[31 * blockIdx.x + 31];
}
KERNEL(tiles_of_zeros_overlap, global_race, 2, 32, zeros(64), zeros(64));

/// The last tile is moved back to fit, so two blocks store its first elements.
template <bool Bug>
__global__ void tiles_overlap(int* out, unsigned count) {
  const unsigned at = min(blockIdx.x * 32, count - 32) + threadIdx.x;
  if (blockIdx.x == 0)
    out[at] = static_cast<int>(at * at);
  else
    asm volatile("st.global.cs.u32 [%0], %1;" ::"l"(&out[at]), "r"(at * (Bug ? threadIdx.x + 7 : at)));
}
KERNEL(tiles_overlap, global_race, 2, 32, zeros(50), 50);

template <bool Bug>
__global__ void peek_before_an_atomic(int* best, int* out) {
  const int own = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (own > *best)
    atomicMax(best, own);
  __syncthreads();
  out[own] = Bug ? *best : own;
}
KERNEL(peek_before_an_atomic, global_race, 3, 64, zeros(1), zeros(192));

template <bool Bug>
__global__ void polls_in_turn(int* boxes) {
  if (blockIdx.x > 0)
    atomicExch(&boxes[blockIdx.x], 1);
  for (unsigned box = 0, letters = Bug ? 0 : 1; blockIdx.x == 0 && letters < gridDim.x; box = (box + 1) % gridDim.x)
    letters += atomicExch(&boxes[box], 0);
}
KERNEL(polls_in_turn, "deadlock", 9, 1, zeros(9));

template <bool Bug>
__global__ void more_blocks_than_the_card_holds(unsigned* arrived) {
  if (threadIdx.x == 0 && (Bug || blockIdx.x < 264)) {
    atomicAdd(arrived, 1);
    while (atomicAdd(arrived, 0) < (Bug ? gridDim.x : 264)) {
    }
  }
  __syncthreads();
}
KERNEL(more_blocks_than_the_card_holds, "deadlock", 265, 1024, zeros<unsigned>(1));

template <bool Bug>
__global__ void active_lanes_are_not_the_wave(int* counts, int* out) {
  int value = threadIdx.x % 2 == 0 ? atomicAdd(&counts[threadIdx.x], 1) : 1;
  value += __shfl_xor_sync(Bug ? __activemask() : ~0U, value, 1);
  out[threadIdx.x] = value;
}
KERNEL(active_lanes_are_not_the_wave, "shuffle from an inactive lane", 1, 32, zeros(32), zeros(32));

template <bool Bug>
__global__ void read_only_cache_is_stale(int* values, int* out) {
  values[threadIdx.x] = 5;
  __syncthreads();
  out[threadIdx.x] = Bug ? __ldg(&values[threadIdx.x ^ 1]) : values[threadIdx.x ^ 1];
}
KERNEL(read_only_cache_is_stale, "stale read", 1, 32, zeros(32), zeros(32));

template <bool Bug>
__global__ void named_barrier_is_for_its_waves(int* out) {
  __shared__ int staged[96];
  staged[threadIdx.x] = static_cast<int>(threadIdx.x);
  if (threadIdx.x < 64) {
    asm volatile("bar.sync 1, 64;" ::: "memory");
    out[threadIdx.x] = staged[Bug ? 95 - threadIdx.x : 63 - threadIdx.x];
  }
}
KERNEL(named_barrier_is_for_its_waves, shared_race, 1, 96, zeros(64));

template <bool Bug>
__global__ void tile_of_two_waves(int* out) {
  __shared__ int staged[128];
  const auto tile = cooperative_groups::tiled_partition<64>(cooperative_groups::this_thread_block());
  staged[threadIdx.x] = out[blockIdx.x * 128 + threadIdx.x];
  tile.sync();
  out[blockIdx.x * 128 + threadIdx.x] = staged[threadIdx.x ^ (Bug ? 64 : 32)];
}
KERNEL(tile_of_two_waves, shared_race, 2, 128, zeros(256));

template <bool Bug>
__global__ void waves_at_different_barriers(int* out) {
  if (threadIdx.x < 32 || !Bug) {
    __syncthreads();
    out[threadIdx.x] = 1;
  } else {
    out[threadIdx.x + 64] = __syncthreads_count(1);
  }
}
KERNEL(waves_at_different_barriers, "divergent barrier", 1, 64, zeros(128));

template <bool Bug>
__global__ void copy_is_one_group_behind(const int* in, int* out) {
  __shared__ int stages[2][32];
  for (int stage = 0; stage < 2; ++stage) {
    __pipeline_memcpy_async(&stages[stage][threadIdx.x], &in[32 * stage + threadIdx.x], sizeof(int));
    __pipeline_commit();
  }
  __pipeline_wait_prior(1);
  __syncthreads();
  out[threadIdx.x] = stages[Bug ? 1 : 0][31 - threadIdx.x];
  __pipeline_wait_prior(0);
}
KERNEL(copy_is_one_group_behind, shared_race, 1, 32, zeros(64), zeros(32));

template <bool Bug>
__global__ void bulk_copy_needs_its_wait(const int4* in, int* out) {
  using Barrier = cuda::barrier<cuda::thread_scope_block>;
  __shared__ int4 staged[64];
  __shared__ alignas(Barrier) char room[sizeof(Barrier)];
  Barrier& barrier = *reinterpret_cast<Barrier*>(room);
  if (threadIdx.x == 0) {
    init(&barrier, blockDim.x);
    cuda::memcpy_async(staged, in, cuda::aligned_size_t<16>{sizeof staged}, barrier);
  }
  __syncthreads();
  const int early = Bug ? staged[threadIdx.x].x : 0;
  barrier.arrive_and_wait();
  out[threadIdx.x] = early + staged[threadIdx.x].y;
}
KERNEL(bulk_copy_needs_its_wait, shared_race, 1, 64, zeros<int4>(64), zeros(64));

template <bool Bug>
__global__ void __cluster_dims__(2) neighbour_in_a_cluster(int* out) {
  __shared__ int own;
  const cooperative_groups::cluster_group cluster = cooperative_groups::this_cluster();
  own = static_cast<int>(blockIdx.x);
  Bug ? __syncthreads() : cluster.sync();
  out[blockIdx.x] = *cluster.map_shared_rank(&own, cluster.block_rank() ^ 1);
  cluster.sync();
}
KERNEL(neighbour_in_a_cluster, shared_race, 4, 1, zeros(4));

} // namespace
