// Undefined values: carried quietly, and reported where they are used.
#include "cases.hpp"

#include <cuda_fp16.h>

#include <vector>

namespace {

constexpr const char* uninitialised = "uninitialised read";

template <bool Bug>
__global__ void discarded_by_a_select(int* out, unsigned count) {
  __shared__ int values[32];
  if (threadIdx.x < count)
    values[threadIdx.x] = 2;
  __syncthreads();
  const int loaded = static_cast<volatile int*>(values)[threadIdx.x];
  out[threadIdx.x] = __reduce_add_sync(~0U, threadIdx.x < count + (Bug ? 1 : 0) ? loaded : 0);
}
KERNEL(discarded_by_a_select, uninitialised, 1, 32, zeros(32), 5);

template <bool Bug>
__global__ void half_of_a_pair(__half* out, int first) {
  __shared__ __half2 pairs[32];
  reinterpret_cast<__half*>(pairs)[2 * threadIdx.x + first] = 1;
  __syncthreads();
  const __half2 doubled = pairs[31 - threadIdx.x] + pairs[31 - threadIdx.x];
  out[threadIdx.x] = Bug ? doubled.y : doubled.x;
}
KERNEL(half_of_a_pair, uninitialised, 1, 32, zeros<__half>(32), 0);

template <bool Bug>
__global__ void maths_on_a_masked_tail(float* out, unsigned count) {
  __shared__ float values[32];
  if (threadIdx.x < count)
    values[threadIdx.x] = 2;
  __syncthreads();
  const float result = sinf(values[31 - threadIdx.x]) + powf(values[31 - threadIdx.x], 1.5F);
  out[threadIdx.x] = __shfl_sync(~0U, result, Bug ? 0 : 31);
}
KERNEL(maths_on_a_masked_tail, uninitialised, 1, 32, zeros<float>(32), 5);

/// Neither way computes with the value, yet the result depends on it.
template <bool Bug>
__global__ void constant_chosen_by_a_branch(const int* in, int* out) {
  int chosen = 0;
  asm("{ .reg .pred p; setp.ne.s32 p, %1, 0; mov.s32 %0, 1; @p bra done; mov.s32 %0, 2; done: }"
      : "=&r"(chosen)
      : "r"(Bug ? *in : *out));
  out[1] = chosen;
}
KERNEL(constant_chosen_by_a_branch, uninitialised, 1, 1, unwritten(1), zeros(2));

__device__ __noinline__ int choose(int first, int second, bool takes_first) { return takes_first ? first : second; }

template <bool Bug>
__global__ void through_a_call(const int* in, int* out) {
  if (choose(in[0], out[0], Bug) == 3)
    out[1] = 1;
}
KERNEL(through_a_call, uninitialised, 1, 1, unwritten(1), zeros(2));

template <bool Bug>
__global__ void divisor_of_zero(const int* counts, int* out) {
  out[threadIdx.x] = 100 / (counts[threadIdx.x] + (Bug ? 0 : 1));
}
KERNEL(divisor_of_zero, "division by zero", 1, 4, zeros(4), zeros(4));

__global__ void count(int* bins) { atomicAdd(&bins[threadIdx.x % 4], 1); }

template <bool Bug>
void managed_bins() {
  int* bins = nullptr;
  cudaMallocManaged(&bins, 4 * sizeof(int));
  for (int bin = 0; bin < (Bug ? 3 : 4); ++bin)
    bins[bin] = 0;
  count<<<1, 32>>>(bins);
}
PROGRAM(managed_bins, uninitialised);

template <bool Bug>
void carried_by_copies() {
  int* const first = unwritten(4);
  int* const second = unwritten(4);
  cudaMemset(first, 0, Bug ? 4 : 4 * sizeof(int));
  cudaMemcpy(second, first, 4 * sizeof(int), cudaMemcpyDeviceToDevice);
  count<<<1, 32>>>(second);
}
PROGRAM(carried_by_copies, uninitialised);

struct Padded {
  int tag;
  double value;
};

__global__ void make_records(Padded* records) {
  records[threadIdx.x].tag = 1;
  records[threadIdx.x].value = 2;
}

__global__ void copy_records(const int4* in, int4* out) { out[threadIdx.x] = in[threadIdx.x]; }

template <bool Bug>
void padding_reaches_the_host() {
  std::vector<Padded> records(32);
  auto* const made = unwritten<Padded>(32);
  auto* const copied = unwritten<int4>(32);
  make_records<<<1, Bug ? 31 : 32>>>(made);
  copy_records<<<1, 32>>>(reinterpret_cast<const int4*>(made), copied);
  cudaMemcpy(records.data(), copied, 32 * sizeof(Padded), cudaMemcpyDeviceToHost);
}
PROGRAM(padding_reaches_the_host, uninitialised);

__constant__ int table[4];

__global__ void overwrite(int* where) { *where = 1; }

template <bool Bug>
void constant_is_written() {
  int* where = zeros(1);
  if (Bug)
    cudaGetSymbolAddress(reinterpret_cast<void**>(&where), table);
  overwrite<<<1, 1>>>(where);
}
PROGRAM(constant_is_written, "write to constant memory");

/// Each thread puts 4 bits into a word that nothing has written. A sum would use what is there.
template <bool Bug>
__global__ void fills_a_word_by_parts(unsigned* words) {
  unsigned* const word = words + threadIdx.x / 8;
  const unsigned shift = threadIdx.x % 8 * 4;
  const auto filled = [&](unsigned old) { return (old & ~(15U << shift)) | 5U << shift; };
  for (bool is_done = false; !is_done;) {
    const unsigned old = *word;
    const unsigned seen = atomicCAS(word, old, Bug ? old + (5U << shift) : filled(old));
    is_done = Bug || seen == filled(seen);
  }
}
KERNEL(fills_a_word_by_parts, "uninitialised read", 1, 32, unwritten<unsigned>(4));

} // namespace
