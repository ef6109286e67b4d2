// Shared memory and barriers.
#include "corpus.hpp"

#include <cooperative_groups.h>
#include <cuda_fp16.h>

namespace {

template <bool Bug>
__global__ void tile_loop(const int* in, int* out) {
  __shared__ int left[16][16];
  __shared__ int right[16][16];
  const int x = threadIdx.x;
  const int y = threadIdx.y;
  int sum = 0;
  for (int first = 0; first < 32; first += 16) {
    left[y][x] = in[(blockIdx.y * 16 + y) * 32 + first + x];
    right[y][x] = in[1024 + (first + y) * 32 + blockIdx.x * 16 + x];
    __syncthreads();
    for (int step = 0; step < 16; ++step)
      sum += left[y][step] * right[step][x];
    if (!Bug)
      __syncthreads();
  }
  out[(blockIdx.y * 16 + y) * 32 + blockIdx.x * 16 + x] = sum;
}
KERNEL(tile_loop, "race in shared memory", dim3(2, 2), dim3(16, 16));

template <bool Bug>
__global__ void transpose_tile(const int* in, int* out) {
  __shared__ int tile[16][17];
  tile[threadIdx.y][threadIdx.x] = in[threadIdx.y * 16 + threadIdx.x];
  if (!Bug)
    __syncthreads();
  out[threadIdx.y * 16 + threadIdx.x] = tile[threadIdx.x][threadIdx.y];
}
KERNEL(transpose_tile, "race in shared memory", 1, dim3(16, 16));

template <bool Bug>
__global__ void last_wave_of_a_sum(const int* in, int* out) {
  __shared__ int partial[64];
  volatile int* const s = partial;
  const int t = threadIdx.x;
  s[t] = in[t];
  s[t + 32] = 0;
  __syncthreads();
  for (int d = 16; d > 0; d /= 2) {
    if (Bug) {
      s[t] = s[t] + s[t + d];
    } else {
      const int sum = s[t] + s[t + d];
      __syncwarp();
      s[t] = sum;
      __syncwarp();
    }
  }
  if (t == 0)
    out[0] = s[0];
}
KERNEL(last_wave_of_a_sum, "race in shared memory", 1, 32);

template <bool Bug>
__global__ void tree_sum(const int* in, int* out) {
  extern __shared__ int dynamic[];
  dynamic[threadIdx.x] = in[blockIdx.x * blockDim.x + threadIdx.x];
  __syncthreads();
  for (unsigned half = blockDim.x / 2; half > 0; half /= 2) {
    if (threadIdx.x < half)
      dynamic[threadIdx.x] += dynamic[threadIdx.x + half];
    Bug ? __syncwarp() : __syncthreads();
  }
  if (threadIdx.x == 0)
    out[blockIdx.x] = dynamic[0];
}
KERNEL(tree_sum, "race in shared memory", 4, 256, 256 * sizeof(int));

template <bool Bug>
__global__ void scan_in_place(const int* in, int* out) {
  __shared__ int sums[128];
  const int t = threadIdx.x;
  sums[t] = in[t];
  for (int distance = 1; distance < 128; distance *= 2) {
    __syncthreads();
    const int earlier = t >= distance ? sums[t - distance] : 0;
    if (!Bug)
      __syncthreads();
    sums[t] += earlier;
  }
  out[t] = sums[t];
}
KERNEL(scan_in_place, "race in shared memory", 1, 128);

template <bool Bug>
__global__ void histogram_without_atomics(const int* in, int* out) {
  __shared__ int bins[16];
  if (threadIdx.x < 16)
    bins[threadIdx.x] = 0;
  __syncthreads();
  if (Bug)
    ++bins[in[threadIdx.x] % 16];
  else
    atomicAdd(&bins[in[threadIdx.x] % 16], 1);
  __syncthreads();
  if (threadIdx.x < 16)
    out[threadIdx.x] = bins[threadIdx.x];
}
KERNEL(histogram_without_atomics, "race in shared memory", 1, 128);

template <bool Bug>
__global__ void histogram_never_zeroed(const int* in, int* out) {
  __shared__ int bins[16];
  if (!Bug && threadIdx.x < 16)
    bins[threadIdx.x] = 0;
  __syncthreads();
  atomicAdd(&bins[in[threadIdx.x] % 16], 1);
  __syncthreads();
  if (threadIdx.x < 16)
    out[threadIdx.x] = bins[threadIdx.x];
}
KERNEL(histogram_never_zeroed, "uninitialised read", 1, 128);

template <bool Bug>
__global__ void counter_read_too_soon(const int* in, int* out) {
  __shared__ int count;
  if (threadIdx.x == 0)
    count = 0;
  __syncthreads();
  atomicAdd(&count, in[threadIdx.x]);
  if (!Bug)
    __syncthreads();
  if (threadIdx.x == blockDim.x - 1)
    out[0] = count;
}
KERNEL(counter_read_too_soon, "race in shared memory", 1, 128);

template <bool Bug>
__global__ void halo(const int* in, int* out) {
  constexpr int inputs = 15;
  constexpr int taps = 4;
  __shared__ int window[8 + taps - 1];
  const int t = threadIdx.x;
  const int at = blockIdx.x * 8 + t;
  window[t] = at < inputs ? in[at] : 0;
  if (t < taps - 1 && (!Bug || at + 8 < inputs))
    window[8 + t] = at + 8 < inputs ? in[at + 8] : 0;
  __syncthreads();
  int sum = 0;
  for (int tap = 0; tap < taps; ++tap)
    sum += window[t + tap];
  if (at < inputs)
    out[at] = sum;
}
KERNEL(halo, "uninitialised read", 2, 8);

template <bool Bug>
__global__ void too_few_slots(const int* in, int* out) {
  __shared__ int slots[16];
  if (Bug || threadIdx.x < 16)
    slots[threadIdx.x] = in[threadIdx.x];
  __syncthreads();
  out[threadIdx.x] = slots[threadIdx.x % 16];
}
KERNEL(too_few_slots, "out of bounds", 1, 32);

template <bool Bug>
__global__ void two_lanes_to_a_slot(const int* in, int* out) {
  __shared__ int slots[16];
  slots[threadIdx.x % 16] = in[Bug ? threadIdx.x : threadIdx.x % 16]; // equal values are no race
  __syncthreads();
  out[threadIdx.x] = slots[threadIdx.x / 2];
}
KERNEL(two_lanes_to_a_slot, "race in shared memory", 1, 32);

__global__ void reverse(const int* in, int* out) {
  extern __shared__ int dynamic[];
  dynamic[threadIdx.x] = in[threadIdx.x];
  __syncthreads();
  out[threadIdx.x] = dynamic[63 - threadIdx.x];
}

template <bool Bug>
void dynamic_size_in_elements(const int* in, int* out) {
  reverse<<<1, 64, Bug ? 64 : 64 * sizeof(int)>>>(in, out);
}
PROGRAM(dynamic_size_in_elements, "out of bounds");

template <bool Bug>
__global__ void neighbouring_halves(const int* in, int* out) {
  __shared__ __half halves[64];
  const int t = threadIdx.x;
  halves[t] = __int2half_rn(in[t]); // two threads share each word
  if (!Bug)
    __syncthreads();
  out[t] = __half2int_rn(halves[t ^ 1]);
}
KERNEL(neighbouring_halves, "race in shared memory", 1, 64);

template <bool Bug>
__global__ void double_buffer(const int* in, int* out) {
  __shared__ int buffers[2][128];
  int* now = buffers[0];
  int* next = buffers[Bug ? 0 : 1];
  now[threadIdx.x] = in[threadIdx.x];
  for (int round = 0; round < 4; ++round) {
    __syncthreads();
    next[threadIdx.x] = now[(threadIdx.x + 70) % 128] + round;
    int* const used = now;
    now = next;
    next = used;
  }
  out[threadIdx.x] = now[threadIdx.x];
}
KERNEL(double_buffer, "race in shared memory", 1, 128);

__device__ int block_sum(int value, bool protects_scratch) {
  __shared__ int total;
  if (threadIdx.x == 0)
    total = 0;
  __syncthreads();
  atomicAdd(&total, value);
  __syncthreads();
  const int sum = total;
  if (protects_scratch)
    __syncthreads();
  return sum;
}

template <bool Bug>
__global__ void scratch_used_twice(const int* in, int* out) {
  const int mean = block_sum(in[threadIdx.x], !Bug) / 128;
  out[threadIdx.x] = block_sum(abs(in[threadIdx.x] - mean), true);
}
KERNEL(scratch_used_twice, "race in shared memory", 1, 128);

template <bool Bug>
__global__ void tail_skips_a_barrier(const int* in, int* out) {
  __shared__ int staged[128];
  const int t = threadIdx.x;
  if (!Bug && t >= 100)
    return;
  if (t < 100) {
    staged[t] = in[t];
    __syncthreads();
    out[t] = staged[99 - t];
  }
}
KERNEL(tail_skips_a_barrier, "divergent barrier", 1, 128);

template <bool Bug>
__global__ void uneven_trip_count(const int* in, int* out) {
  __shared__ int staged[64];
  const int t = threadIdx.x;
  int sum = 0;
  for (int at = t; at < (Bug ? 100 : 128); at += 64) {
    staged[t] = at < 100 ? in[at] : 0;
    __syncthreads();
    sum += staged[0];
    __syncthreads();
  }
  __syncthreads();
  out[t] = sum;
}
KERNEL(uneven_trip_count, "divergent barrier", 1, 64);

__device__ void exchange(int* staged, int value) {
  staged[threadIdx.x] = value;
  cooperative_groups::this_thread_block().sync();
}

template <bool Bug>
__global__ void barrier_on_both_sides(const int* in, int* out) {
  __shared__ int staged[128];
  if (Bug ? threadIdx.x < 64 : blockIdx.x == 0)
    exchange(staged, in[threadIdx.x]);
  else
    exchange(staged, -in[threadIdx.x]);
  out[blockIdx.x * 128 + threadIdx.x] = staged[127 - threadIdx.x];
}
KERNEL(barrier_on_both_sides, "divergent barrier", 2, 128);

template <bool Bug>
__global__ void converge_by_vote(const int* in, int* out) {
  __shared__ int is_unfinished;
  int value = in[threadIdx.x];
  for (bool goes_on = true; goes_on;) {
    value /= 2;
    if (Bug) {
      is_unfinished = 0;
      __syncthreads();
      if (value > 0)
        is_unfinished = 1;
      __syncthreads();
      goes_on = is_unfinished != 0; // the next round's reset may come first
    } else {
      goes_on = __syncthreads_or(value > 0) != 0;
    }
    out[threadIdx.x] += 1;
  }
}
KERNEL(converge_by_vote, "race in shared memory", 1, 128);

template <bool Bug>
__global__ void producer_wave(const int* in, int* out) {
  __shared__ int message;
  __shared__ volatile int is_ready;
  if (threadIdx.x == 0)
    is_ready = 0;
  __syncthreads();
  if (threadIdx.x == 64) {
    message = in[7];
    if (!Bug)
      __threadfence_block();
    is_ready = 1;
  } else if (threadIdx.x == 0) {
    while (is_ready == 0) {
    }
    __threadfence_block();
    out[0] = message;
  }
}
KERNEL(producer_wave, "race in shared memory", 1, 128);

template <bool Bug>
__global__ void count_of_a_compaction(const int* in, int* out) {
  __shared__ int count;
  __shared__ int kept[128];
  if (threadIdx.x == 0)
    count = 0;
  __syncthreads();
  kept[atomicAdd(&count, 1)] = in[threadIdx.x];
  if (!Bug)
    __syncthreads();
  if (threadIdx.x == blockDim.x - 1)
    out[0] = count + (Bug ? 0 : kept[0] / 100);
}
KERNEL(count_of_a_compaction, "race in shared memory", 1, 128);

template <bool Bug>
__global__ void volatile_reset(const int* in, int* out) {
  __shared__ int total;
  if (threadIdx.x == 0)
    *static_cast<volatile int*>(&total) = 0;
  if (!Bug)
    __syncthreads();
  atomicAdd(&total, in[threadIdx.x]);
  __syncthreads();
  out[threadIdx.x] = total;
}
KERNEL(volatile_reset, "race in shared memory", 1, 64);

} // namespace
