// Bounds, alignment, lifetime, and memory that nothing wrote.
#include "corpus.hpp"

namespace {

using corpus::length;

template <bool Bug>
__global__ void one_past_the_end(const int* in, int* out) {
  const int at = blockIdx.x * blockDim.x + threadIdx.x;
  if (Bug ? at <= length : at < length)
    out[at] = in[at % length];
}
KERNEL(one_past_the_end, "out of bounds", length / 96 + 1, 96);

template <bool Bug>
__global__ void one_before_the_start(const int* in, int* out) {
  const int at = threadIdx.x;
  out[at] = in[at] - (Bug || at > 0 ? in[at - 1] : 0);
}
KERNEL(one_before_the_start, "out of bounds", 1, 64);

template <bool Bug>
__global__ void into_the_next_allocation(const int* in, int* out) {
  out[threadIdx.x] = in[threadIdx.x + (Bug ? length + 256 : 0)];
}
KERNEL(into_the_next_allocation, "out of bounds", 1, 64);

template <bool Bug>
__global__ void offset_that_wraps(const int* in, int* out) {
  // Stands for a tensor of 2^32 elements, of which only the row that is read exists.
  const int row = 65536 + in[0];
  const int stride = 32768 + in[0];
  const long long first = (65536LL + in[0]) * stride;
  out[threadIdx.x] = in[(Bug ? row * stride : static_cast<long long>(row) * stride) - first + threadIdx.x];
}
KERNEL(offset_that_wraps, "out of bounds", 1, 32);

template <bool Bug>
__global__ void local_array(const int* in, int* out) {
  int counts[8] = {};
  for (int at = 0; at < 32; ++at)
    ++counts[in[threadIdx.x * 32 + at] % (Bug ? 9 : 8)];
  __syncthreads();
  out[threadIdx.x] = counts[threadIdx.x % 8];
}
KERNEL(local_array, "out of bounds", 1, 32);

__constant__ int weights[4];

template <bool Bug>
__global__ void weigh(const int* in, int* out) {
  out[threadIdx.x] = in[threadIdx.x] * weights[threadIdx.x % (Bug ? 5 : 4)];
}

template <bool Bug>
void constant_table(const int* in, int* out) {
  const int values[] = {3, 1, 4, 1};
  cudaMemcpyToSymbol(weights, values, sizeof values);
  weigh<Bug><<<1, 32>>>(in, out);
}
PROGRAM(constant_table, "out of bounds");

template <bool Bug>
__global__ void vector_at_an_odd_place(const int* in, int* out) {
  const int4 four = reinterpret_cast<const int4*>(in + (Bug ? 1 : 4))[threadIdx.x];
  out[threadIdx.x] = four.x + four.y + four.z + four.w;
}
KERNEL(vector_at_an_odd_place, "misaligned access", 1, 32);

template <bool Bug>
__global__ void doubles_after_an_odd_count(const int* in, int* out) {
  extern __shared__ int dynamic[];
  auto* const wide = reinterpret_cast<long long*>(dynamic + (Bug ? 3 : 4));
  wide[threadIdx.x] = in[threadIdx.x];
  __syncthreads();
  out[threadIdx.x] = static_cast<int>(wide[31 - threadIdx.x]);
}
KERNEL(doubles_after_an_odd_count, "misaligned access", 1, 32, 512);

__global__ void add_to(const int* in, int* sums, int count) {
  if (static_cast<int>(threadIdx.x) < count)
    sums[threadIdx.x] += in[threadIdx.x];
}

template <bool Bug>
void sums_never_zeroed(const int* in, int* out) {
  int* sums = nullptr;
  cudaMalloc(&sums, 64 * sizeof(int));
  cudaMemset(sums, 0, Bug ? 64 : 64 * sizeof(int));
  add_to<<<1, 64>>>(in, sums, 64);
  add_to<<<1, 64>>>(sums, out, 64);
  corpus::free_later(sums);
}
PROGRAM(sums_never_zeroed, "uninitialised read");

__global__ void copy_some(const int* in, int* out, int count) {
  if (static_cast<int>(threadIdx.x) < count)
    out[threadIdx.x] = in[threadIdx.x];
}

template <bool Bug>
void tail_never_written(const int* in, int* out) {
  int* between = nullptr;
  cudaMalloc(&between, 64 * sizeof(int));
  copy_some<<<1, 64>>>(in, between, Bug ? 63 : 64);
  copy_some<<<1, 64>>>(between, out, 64);
  corpus::free_later(between);
}
PROGRAM(tail_never_written, "uninitialised read");

__global__ void read_all(const int* in, int* out) { out[threadIdx.x] = in[threadIdx.x]; }

template <bool Bug>
void freed_too_soon(const int* in, int* out) {
  int* copy = nullptr;
  cudaMalloc(&copy, 64 * sizeof(int));
  cudaMemcpy(copy, in, 64 * sizeof(int), cudaMemcpyDeviceToDevice);
  Bug ? static_cast<void>(cudaFree(copy)) : corpus::free_later(copy);
  read_all<<<1, 64>>>(copy, out);
}
PROGRAM(freed_too_soon, "use after free");

__global__ void read_one(const int* in, int* out) { *out = *in; }

template <bool Bug>
void pointer_to_the_host(const int* in, int* out) {
  static const std::vector<int> on_host(1);
  read_one<<<1, 1>>>(Bug ? on_host.data() : in + 1, out);
}
PROGRAM(pointer_to_the_host, "out of bounds");

struct Padded {
  char tag;
  int value;
  short count;
};

template <bool Bug>
__global__ void field_never_written(const int* in, int* out) {
  __shared__ Padded records[32];
  records[threadIdx.x].tag = 1;
  records[threadIdx.x].value = in[threadIdx.x];
  if (!Bug)
    records[threadIdx.x].count = 2;
  __syncthreads();
  const Padded other = records[31 - threadIdx.x]; // its padding is never written
  out[threadIdx.x] = other.tag + other.value * other.count;
}
KERNEL(field_never_written, "uninitialised read", 1, 32);

__device__ int sum_of_tree(const int* nodes, int node, int count) {
  return node >= count
             ? 0
             : nodes[node] + sum_of_tree(nodes, 2 * node + 1, count) + sum_of_tree(nodes, 2 * node + 2, count);
}

template <bool Bug>
__global__ void recursion(const int* in, int* out) {
  out[threadIdx.x] = sum_of_tree(in, 7 + threadIdx.x, Bug ? length + 1 : length);
}
KERNEL(recursion, "out of bounds", 1, 8);

template <bool Bug>
__global__ void heap_of_a_kernel(const int* in, int* out) {
  int* const own = static_cast<int*>(malloc(Bug ? 4 : 4 * sizeof(int)));
  for (int at = 0; at < 4; ++at)
    own[at] = in[threadIdx.x + at];
  out[threadIdx.x] = own[in[threadIdx.x] % 4];
  free(own);
}
KERNEL(heap_of_a_kernel, "out of bounds", 1, 8);

template <bool Bug>
__global__ void vector_in_a_padded_row(const int* in, int* out) {
  __shared__ alignas(16) int rows[32][Bug ? 33 : 36];
  reinterpret_cast<int4&>(rows[threadIdx.x][0]) = reinterpret_cast<const int4*>(in)[threadIdx.x];
  __syncthreads();
  out[threadIdx.x] = rows[31 - threadIdx.x][2];
}
KERNEL(vector_in_a_padded_row, "misaligned access", 1, 32);

struct QuantisedBlock {
  short scale;
  signed char codes[32];
};

template <bool Bug>
__global__ void word_in_a_packed_block(const int* in, int* out) {
  const auto* const blocks = reinterpret_cast<const QuantisedBlock*>(in);
  if (Bug)
    out[threadIdx.x] = reinterpret_cast<const int*>(blocks[threadIdx.x].codes)[1];
  else
    memcpy(&out[threadIdx.x], blocks[threadIdx.x].codes + 4, sizeof(int));
}
KERNEL(word_in_a_packed_block, "misaligned access", 1, 32);

template <bool Bug>
__global__ void three_of_four_components(const int* in, int* out) {
  __shared__ int4 points[32];
  points[threadIdx.x].x = points[threadIdx.x].y = points[threadIdx.x].z = in[threadIdx.x];
  __syncthreads();
  const int4 point = points[31 - threadIdx.x];
  out[threadIdx.x] = point.x + point.y + (Bug ? point.w : point.z);
}
KERNEL(three_of_four_components, "uninitialised read", 1, 32);

__device__ int primes[] = {2, 3, 5, 7};
__device__ int* table = primes;

template <bool Bug>
__global__ void pointer_from_the_start(const int* /*in*/, int* out) {
  out[threadIdx.x] = table[threadIdx.x + (Bug ? 1 : 0)];
}
KERNEL(pointer_from_the_start, "out of bounds", 1, 4);

} // namespace
