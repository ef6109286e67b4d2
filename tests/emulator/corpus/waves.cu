// Shuffles, votes and masks.
#include "corpus.hpp"

#include <cooperative_groups.h>
#include <cuda_fp16.h>
#ifndef __HIP__
#include <mma.h>
#endif

namespace {

namespace groups = cooperative_groups;
using corpus::all_lanes;

template <bool Bug>
__global__ void literal_32(const int* in, int* out) {
  int sum = in[threadIdx.x];
  for (int distance = (Bug ? 32 : warpSize) / 2; distance > 0; distance /= 2)
    sum += __shfl_xor_sync(Bug ? 0xffffffff : all_lanes, sum, distance);
  if (threadIdx.x % warpSize == 0)
    atomicAdd(out, sum);
}
KERNEL_AT(64, literal_32, "bad mask", 1, 128);

template <bool Bug>
__global__ void one_slot_for_each_32(const int* in, int* out) {
  __shared__ int staged[64];
  const int width = Bug ? 64 : warpSize; // written for a GPU whose waves are wider
  staged[threadIdx.x] = in[threadIdx.x];
  __syncwarp();
  out[threadIdx.x] = staged[threadIdx.x ^ (width - 1)];
}
KERNEL_AT(32, one_slot_for_each_32, "race in shared memory", 1, 64);

template <bool Bug>
__global__ void lanes_outside_the_mask(const int* in, int* out) {
  const bool has_work = threadIdx.x < 20;
  const auto mask = __ballot_sync(all_lanes, has_work);
  if (Bug || has_work)
    out[threadIdx.x] = __shfl_sync(mask, in[threadIdx.x], 3);
}
KERNEL(lanes_outside_the_mask, "bad mask", 1, 32);

template <bool Bug>
__global__ void shuffle_in_a_branch(const int* in, int* out) {
  int value = in[threadIdx.x];
  if (threadIdx.x < 16)
    value = __shfl_xor_sync(Bug ? all_lanes : 0xffff, value, 1);
  __syncthreads();
  out[threadIdx.x] = value;
}
KERNEL(shuffle_in_a_branch, "divergent wave operation", 1, 32);

template <bool Bug>
__global__ void sum_of_a_short_wave(const int* in, int* out) {
  const int lane = threadIdx.x;
  if (lane >= 20)
    return;
  int sum = in[lane];
  for (int distance = 16; distance > 0; distance /= 2) {
    const int other = __shfl_down_sync(0xfffff, sum, distance);
    if (Bug || lane + distance < 20)
      sum += other;
  }
  out[lane] = sum;
}
KERNEL(sum_of_a_short_wave, "shuffle from an inactive lane", 1, 32);

template <bool Bug>
__global__ void largest_of_a_few_lanes(const int* in, int* out) {
  constexpr int lanes = Bug ? 6 : 8; // with 8, no undefined value reaches lane 0
  if (threadIdx.x < lanes) {
    int largest = in[threadIdx.x];
    for (int distance = 4; distance > 0; distance /= 2) {
      const int other = __shfl_down_sync((1U << lanes) - 1, largest, distance);
      if (other > largest)
        largest = other;
    }
    if (threadIdx.x == 0)
      out[0] = largest;
  }
}
KERNEL(largest_of_a_few_lanes, "shuffle from an inactive lane", 1, 32);

template <bool Bug>
__global__ void two_masks_for_one_call(const int* in, int* out) {
  const unsigned own_half = threadIdx.x < 16 ? 0xffff : 0xffff0000;
  out[threadIdx.x] = __any_sync(Bug && threadIdx.x == 5 ? 0xffffffff : own_half, in[threadIdx.x] > 90);
  __syncthreads();
}
KERNEL(two_masks_for_one_call, "divergent wave operation", 1, 32);

template <bool Bug>
__global__ void halves_sync_apart(const int* in, int* out) {
  __shared__ int staged[32];
  staged[threadIdx.x] = in[threadIdx.x];
  __syncwarp(threadIdx.x < 16 ? 0xffff : 0xffff0000);
  out[threadIdx.x] = staged[threadIdx.x ^ (Bug ? 16 : 8)];
}
KERNEL(halves_sync_apart, "race in shared memory", 1, 32);

template <bool Bug>
__global__ void shuffle_is_no_barrier(const int* in, int* out) {
  __shared__ int staged[32];
  staged[threadIdx.x] = in[threadIdx.x];
  const int partner = __shfl_xor_sync(all_lanes, static_cast<int>(threadIdx.x), 1);
  if (!Bug)
    __syncwarp();
  out[threadIdx.x] = staged[partner];
}
KERNEL(shuffle_is_no_barrier, "race in shared memory", 1, 32);

template <bool Bug>
__global__ void leader_counts_its_peers(const int* in, int* out) {
  const int key = in[threadIdx.x] % 8;
  const auto peers = __match_any_sync(all_lanes, key);
  if (static_cast<int>(threadIdx.x % warpSize) == __ffsll(peers) - 1) {
    if (Bug)
      out[key] += __popcll(peers);
    else
      atomicAdd(&out[key], __popcll(peers));
  }
}
KERNEL(leader_counts_its_peers, "race in global memory", 1, 128);

template <bool Bug>
__global__ void tiles_of_a_block(const int* in, int* out) {
  __shared__ int sums[16];
  const groups::thread_block block = groups::this_thread_block();
  const auto tile = groups::tiled_partition<8>(block);
  int sum = in[block.thread_rank()];
  for (int distance = 4; distance > 0; distance /= 2)
    sum += tile.shfl_xor(sum, distance);
  if (tile.thread_rank() == 0)
    sums[tile.meta_group_rank()] = sum;
  Bug ? tile.sync() : block.sync();
  out[block.thread_rank()] = sums[(tile.meta_group_rank() + 1) % tile.meta_group_size()];
}
KERNEL(tiles_of_a_block, "race in shared memory", 1, 128);

#ifndef __HIP__
template <bool Bug>
__global__ void staged_matrices(const int* in, int* out) {
  namespace wmma = nvcuda::wmma;
  __shared__ alignas(32) __half operands[2][16 * 16];
  __shared__ alignas(32) float product[16 * 16];
  for (int at = threadIdx.x; at < 512; at += blockDim.x)
    operands[at / 256][at % 256] = __int2half_rn(in[at] - 50);
  if (!Bug)
    __syncthreads();
  if (threadIdx.x >= 32)
    return;
  wmma::fragment<wmma::matrix_a, 16, 16, 16, __half, wmma::row_major> a;
  wmma::fragment<wmma::matrix_b, 16, 16, 16, __half, wmma::col_major> b;
  wmma::fragment<wmma::accumulator, 16, 16, 16, float> sums;
  wmma::fill_fragment(sums, 1);
  wmma::load_matrix_sync(a, operands[0], 16);
  wmma::load_matrix_sync(b, operands[1], 16);
  wmma::mma_sync(sums, a, b, sums);
  wmma::store_matrix_sync(product, sums, 16, wmma::mem_row_major);
  __syncwarp(0xffffffff);
  for (int at = threadIdx.x; at < 256; at += 32)
    out[at] = static_cast<int>(product[at]);
}
KERNEL(staged_matrices, "race in shared memory", 1, 128);
#endif

template <bool Bug>
__global__ void full_mask_for_the_tail(const int* in, int* out) {
  const bool has_work = threadIdx.x < 20;
  const auto mask = __ballot_sync(all_lanes, has_work);
  if (has_work)
    out[threadIdx.x] = __popcll(__ballot_sync(Bug ? all_lanes : mask, in[threadIdx.x] > 50));
}
KERNEL(full_mask_for_the_tail, "divergent wave operation", 1, 32);

} // namespace
