// NVIDIA's CUB on the default stream. It is compiled apart, because its headers are slow to parse.
#pragma once
#include <cstddef>
#include <cstdint>

namespace benchmarks {

/// Stores the sum of `index[d] * (d + 1)` at each index of a packed shape, by `DeviceFor::Bulk` with fast division.
template <std::size_t Rank>
void cub_fill(const std::int64_t* shape, float* out);

/// `DeviceReduce::Sum`, with the result copied to the host.
float cub_sum(const float* values, int count);

} // namespace benchmarks
