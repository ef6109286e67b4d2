// transform_tensor beside memcpy, sum beside CUB's, and fill_random beside memset, on 1 GiB.
#include "support/arguments.hpp"
#include "support/cub_peers.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <format>
#include <functional>
#include <iostream>
#include <random>
import weft;

namespace {

template <std::size_t Rank>
void time_transforms(const weft::Extent<Rank>& shape, weft::TimingTable& table) {
  weft::Tensor<float, Rank> a{shape};
  weft::Tensor<float, Rank> b{shape};
  weft::Tensor<float, Rank> transposed{weft::Layout{shape, weft::PackedLeftLayout{}}};
  weft::Tensor<float, Rank> out{shape};
  weft::fill_random(a, weft::UniformInteger{-9, 9}, weft::Seed{1});
  weft::transform_tensor(a, b, std::negate{});
  weft::copy_tensor(b, transposed);

  const weft::TimerOptions options{.bytes = 3 * a.buffer().size_bytes()};
  const weft::Timing ceiling = weft::measure_ceiling(options.bytes);
  for (const auto* second : {&b, &transposed}) {
    weft::copy_tensor(a, out);
    table.add(std::format("a + b {}{}", shape, second == &b ? "" : ", b transposed"),
              weft::measure(options, [&] { weft::transform_tensor(a, *second, out, std::plus{}); }), ceiling);
    weft::check(weft::norm(out, weft::Norm::max) == 0, "transform_tensor gave wrong values");
  }
}

void time_sums(const weft::Extent<3>& shape, weft::TimingTable& table) {
  weft::Tensor<float, 3> values{shape};
  weft::fill_random(values, weft::UniformInteger{-3, 3}, weft::Seed{2}); // so that every order of adding is exact
  const weft::TimerOptions options{.bytes = values.buffer().size_bytes()};
#ifdef WEFT_PLATFORM_NVIDIA
  const auto peer = [&] { return benchmarks::cub_sum(values.data(), static_cast<int>(values.numel())); };
  const weft::Timing ceiling = weft::measure(options, peer);
  const float total = peer();
#else
  const weft::Timing ceiling = weft::measure_ceiling(options.bytes);
  const float total = weft::sum(weft::Cpu{}, weft::to_host(values));
#endif

  table.add(std::format("sum {}", shape), weft::measure(options, [&] { return weft::sum(values); }), ceiling);
  weft::check(weft::sum(values) == total, "sum gave a wrong value");
  for (const int axis : {0, 1, 2}) {
    const auto along_axis = [&] { return weft::sum(values, weft::Extent{axis}); };
    table.add(std::format("sum {} along axis {}", shape, axis), weft::measure(options, along_axis), ceiling);
    weft::check(weft::sum(along_axis()) == total, "sum along axis {} gave wrong values", axis);
  }
}

void time_short_axes(weft::TimingTable& table) {
  for (weft::Index length = 2; length <= 40; ++length) {
    const auto side = static_cast<weft::Index>(std::sqrt(0x1p28 / static_cast<double>(length)));
    time_sums(weft::Extent{side, side, length}, table);
  }
}

/// Two lengths are log-uniform from 2 to 8192. The third makes up the size, and takes each place in turn.
void time_random_shapes(std::uint64_t count, std::uint64_t seed, weft::TimingTable& table) {
  std::mt19937_64 engine{seed};
  const auto draw = [&] { return std::lround(std::exp2(1 + 12 * (static_cast<double>(engine()) * 0x1p-64))); };
  for (std::uint64_t drawn = 0; drawn < count; ++drawn) {
    weft::Index lengths[3] = {draw(), draw(), 0};
    lengths[2] = (1 << 28) / (lengths[0] * lengths[1]);
    std::ranges::rotate(lengths, lengths + drawn % 3);
    time_sums(weft::Extent{lengths[0], lengths[1], lengths[2]}, table);
  }
}

/// The ceiling is a memcpy, for all three.
template <class T>
void time_narrow_type(weft::TimingTable& table) {
  const weft::Extent shape{16384, 65536 / sizeof(T)};
  weft::Tensor<T, 2> a{shape};
  weft::Tensor<T, 2> b{shape};
  weft::Tensor<T, 2> out{shape};
  const std::size_t bytes = a.buffer().size_bytes();
  const weft::Timing ceiling = weft::measure_ceiling(2 * bytes);
  const auto add = [&](const char* name, std::size_t moved, const auto& work) {
    table.add(std::format("{}, {}", name, to_string(weft::data_type_of<T>)), weft::measure({.bytes = moved}, work),
              ceiling);
  };
  add("fill_random, normal", bytes, [&] { weft::fill_random(a, weft::Normal{}, weft::Seed{4}); });
  add("sum", bytes, [&] { return weft::sum(a); });
  weft::transform_tensor(a, b, std::negate{});
  add("a + b", 3 * bytes, [&] { weft::transform_tensor(a, b, out, std::plus{}); });
  weft::check(weft::norm(out, weft::Norm::max) == 0, "transform_tensor gave wrong values");
}

void time_random_fills(weft::TimingTable& table) {
  weft::Tensor<float, 1> values{weft::Extent{1 << 28}};
  const weft::TimerOptions options{.bytes = values.buffer().size_bytes()};
  const weft::Timing memset = weft::measure(options, [&] { weft::clear_tensor_buffer(values); });
  table.add("fill_random, uniform",
            weft::measure(options, [&] { weft::fill_random(values, weft::Uniform{}, weft::Seed{3}); }), memset);
  table.add("fill_random, normal",
            weft::measure(options, [&] { weft::fill_random(values, weft::Normal{}, weft::Seed{3}); }), memset);
}

void time_all(weft::TimingTable& table) {
  time_transforms(weft::Extent{16384, 16384}, table);
  time_transforms(weft::Extent{16383, 16385}, table);
  time_transforms(weft::Extent{620, 541, 803}, table);
  time_sums(weft::Extent{512, 1024, 512}, table);
  time_sums(weft::Extent{620, 541, 803}, table);
  time_sums(weft::Extent{64, 65536, 64}, table);
  time_sums(weft::Extent{2590, 2590, 40}, table);
  time_sums(weft::Extent{6192, 6192, 7}, table);
  time_sums(weft::Extent{9459, 9459, 3}, table);
  time_random_fills(table);
  time_narrow_type<weft::Half>(table);
  time_narrow_type<weft::BFloat16>(table);
  time_narrow_type<weft::Float8E4M3>(table);
}

} // namespace

int main(int argc, char** argv) {
  bool short_axes = false;
  std::uint64_t random = 0;
  std::uint64_t seed = 1;
  bool json = false;
  return benchmarks::run(argc, argv, "Transforms, sums and random fills.",
                         {{"--short-axes", &short_axes, "Time only sums, with a last axis of each length from 2 to 40"},
                          {"--random", &random, "Time only sums, on this many drawn shapes"},
                          {"--seed", &seed, "The seed of those"},
                          {"--json", &json, "Print JSON"}},
                         [&] {
                           weft::TimingTable table;
                           if (short_axes)
                             time_short_axes(table);
                           time_random_shapes(random, seed, table);
                           if (!short_axes && random == 0)
                             time_all(table);
                           std::cout << (json ? table.json() : table.text());
                         });
}
