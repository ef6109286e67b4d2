// Times calls that are too short for events, by the host's clock.
#pragma once
#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>

namespace benchmarks {

/// Returns the median nanoseconds of each call. The calls take turns, and turns at going first, so that a drift of the
/// machine hits all alike. `settle` runs between the batches, untimed.
template <std::size_t Rounds = 21, class... Calls>
std::array<double, sizeof...(Calls)> nanoseconds_per_call(int batch, const auto& settle, Calls... calls) {
  std::array<std::array<double, Rounds>, sizeof...(Calls)> samples{};
  for (std::size_t round = 0; round < Rounds; ++round) {
    const auto time = [&](std::size_t which, auto& call) {
      call(); // so that it does not pay for what the call before it left in the caches
      settle();
      const auto start = std::chrono::steady_clock::now();
      for (int repeat = 0; repeat < batch; ++repeat)
        call();
      const std::chrono::duration<double, std::nano> spent = std::chrono::steady_clock::now() - start;
      samples[which][round] = spent.count() / batch;
      settle();
    };
    for (std::size_t turn = 0; turn < sizeof...(Calls); ++turn) {
      const std::size_t due = (round + turn) % sizeof...(Calls);
      std::size_t which = 0;
      ((which++ == due ? time(due, calls) : void()), ...);
    }
  }
  std::array<double, sizeof...(Calls)> medians{};
  std::ranges::transform(samples, medians.begin(), [](auto& times) {
    std::ranges::sort(times);
    return times[Rounds / 2];
  });
  return medians;
}

#ifndef WEFT_PLATFORM_HOST
template <int = 0>
__attribute__((global)) void empty_kernel() {}

inline void launch_empty_kernel() { empty_kernel<<<1, 32>>>(); }
#endif

} // namespace benchmarks
