// Holds the timer to a profiler's durations, and times a sweep of 50 short kernels. benchmarks/timer.py runs it.
#include "support/arguments.hpp"
#include "support/cupti_peer.hpp"

#include <chrono>
#include <cstdint>
#include <fstream>
#include <iostream>
#include <string>
import weft;

namespace {

template <class T>
struct Scaling {
  weft::Tensor<T, 1> in;
  weft::Tensor<T, 1> out{in.shape()};
  int rounds;

  Scaling(weft::Index count, int round_count) : in{weft::Extent{count}}, rounds{round_count} {
    weft::fill_random(in, weft::Uniform{}, weft::Seed{1});
  }

  void operator()() {
    weft::transform_tensor(in, out, [count = rounds](T element) {
      float value = element;
      for (int round = 0; round < count; ++round)
        value = value * 0.999F + 0.001F;
      return value;
    });
  }

  [[nodiscard]] weft::Timing time(weft::TimerOptions options) {
    options.bytes = 2 * sizeof(T) * in.numel();
    options.flops = 2.0 * rounds * static_cast<double>(in.numel());
    return weft::measure(options, std::ref(*this));
  }

  void launch_for_profiler() {
    for (int launch = 0; launch < 25; ++launch)
      (*this)();
    weft::synchronize();
  }
};

weft::TimingTable each_mode(Scaling<float>& kernel) {
  weft::TimingTable table;
  table.add("stream", kernel.time({}));
  table.add("graph", kernel.time({.graph = true}));
  table.add("cold", kernel.time({.cold_cache = true}));
#ifdef HAS_CUPTI
  // Last, since it makes launches slower.
  weft::Timing profiled{.samples = benchmarks::cupti_durations([&] { kernel.launch_for_profiler(); })};
  profiled.median = profiled.quantile(0.5);
  table.add("cupti", profiled);
#endif
  return table;
}

} // namespace

int main(int argc, char** argv) {
  std::uint64_t count = 0;
  std::uint64_t rounds = 1;
  bool is_profiled = false;
  std::string stem = "sweep";
  return benchmarks::run(
      argc, argv, "Times one kernel in each mode, or else a sweep, which it saves as JSON, CSV and SVG.",
      {{"--elements", &count, "Of the one kernel"},
       {"--rounds", &rounds, "Of multiply-adds for each element"},
       {"--profiled", &is_profiled, "Only launch it, for a profiler to time"},
       {"--save", &stem, "The sweep's files, without their ending"}},
      [&] {
        if (count > 0) {
          Scaling<float> kernel{static_cast<weft::Index>(count), static_cast<int>(rounds)};
          if (is_profiled)
            kernel.launch_for_profiler();
          else
            std::cout << each_mode(kernel).json();
          return;
        }
        const auto start = std::chrono::steady_clock::now();
        const weft::TimingTable table = weft::sweep(
            weft::SweepTypes<float, weft::Half>{},
            {{"rounds", {1, 4, 16, 64, 256}}, {"elements", {1 << 14, 1 << 16, 1 << 18, 1 << 20, 1 << 22}}},
            []<class T>(const weft::SweepPoint& point) {
              return Scaling<T>{point.integer("elements"), static_cast<int>(point.integer("rounds"))}.time({});
            });
        const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
        std::ofstream{stem + ".json"} << table.json();
        std::ofstream{stem + ".csv"} << table.csv();
        std::ofstream{stem + ".svg"} << table.picture();
        std::cout << table.text() << "The sweep took " << seconds.count() << " s\n";
      });
}
