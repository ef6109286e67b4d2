#include "cub_peers.hpp"

#include <cub/device/device_for.cuh>
#include <cub/device/device_reduce.cuh>

#include <bit>
#include <stdexcept>

namespace benchmarks {
namespace {

void require(cudaError_t result) {
  if (result != cudaSuccess)
    throw std::runtime_error{cudaGetErrorString(result)};
}

/// Exact for dividends below 2^31.
struct Divisor {
  unsigned length;
  unsigned shift = std::bit_width(length - 1);
  unsigned multiplier = static_cast<unsigned>((((1ULL << shift) - length) << 32) / length + 1);
};

template <std::size_t Rank>
struct StoreIndexSum {
  Divisor divisors[Rank];
  float* out;

  __device__ void operator()(unsigned position) const {
    unsigned rest = position;
    unsigned sum = 0;
#pragma unroll
    for (unsigned axis = Rank - 1; axis > 0; --axis) {
      const unsigned quotient = (__umulhi(rest, divisors[axis].multiplier) + rest) >> divisors[axis].shift;
      sum += (rest - quotient * divisors[axis].length) * (axis + 1);
      rest = quotient;
    }
    out[position] = static_cast<float>(sum + rest);
  }
};

} // namespace

template <std::size_t Rank>
void cub_fill(const std::int64_t* shape, float* out) {
  [&]<std::size_t... Axis>(std::index_sequence<Axis...>) {
    require(cub::DeviceFor::Bulk(static_cast<unsigned>((shape[Axis] * ...)),
                                 StoreIndexSum<Rank>{{Divisor{static_cast<unsigned>(shape[Axis])}...}, out}));
  }(std::make_index_sequence<Rank>{});
}

template void cub_fill<2>(const std::int64_t*, float*);
template void cub_fill<3>(const std::int64_t*, float*);
template void cub_fill<5>(const std::int64_t*, float*);
template void cub_fill<7>(const std::int64_t*, float*);
template void cub_fill<10>(const std::int64_t*, float*);

float cub_sum(const float* values, int count) {
  constexpr std::size_t scratch_bytes = 1 << 20;
  static void* scratch = nullptr;
  static float* total = nullptr;
  if (scratch == nullptr) {
    require(cudaMalloc(&scratch, scratch_bytes));
    require(cudaMallocHost(&total, sizeof *total));
  }
  std::size_t bytes = scratch_bytes;
  require(cub::DeviceReduce::Sum(scratch, bytes, values, total, count));
  require(cudaStreamSynchronize(nullptr));
  return *total;
}

} // namespace benchmarks
