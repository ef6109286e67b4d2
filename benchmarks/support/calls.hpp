// Times calls that are too short for events, by the host's clock.
#pragma once
#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>

namespace benchmarks {

/// Returns the median nanoseconds of each call. The calls take turns, so that a drift of the machine hits all alike.
/// `settle` runs between the batches, untimed.
template <class... Calls>
std::array<double, sizeof...(Calls)> nanoseconds_per_call(int batch, const auto& settle, Calls... calls) {
  constexpr std::size_t rounds = 21;
  std::array<std::array<double, rounds>, sizeof...(Calls)> samples{};
  for (std::size_t round = 0; round < rounds; ++round) {
    std::size_t which = 0;
    const auto time = [&](auto& call) {
      const auto start = std::chrono::steady_clock::now();
      for (int repeat = 0; repeat < batch; ++repeat)
        call();
      const std::chrono::duration<double, std::nano> spent = std::chrono::steady_clock::now() - start;
      samples[which++][round] = spent.count() / batch;
      settle();
    };
    (time(calls), ...);
  }
  std::array<double, sizeof...(Calls)> medians{};
  std::ranges::transform(samples, medians.begin(), [](auto& times) {
    std::ranges::sort(times);
    return times[rounds / 2];
  });
  return medians;
}

#ifndef WEFT_PLATFORM_HOST
template <int = 0>
__attribute__((global)) void empty_kernel() {}

inline void launch_empty_kernel() { empty_kernel<<<1, 32>>>(); }
#endif

} // namespace benchmarks
