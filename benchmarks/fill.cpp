// fill_tensor and tensor_foreach on about 1 GiB of float, beside memset and CUB.
#include "support/arguments.hpp"
#include "support/calls.hpp"
#include "support/cub_peers.hpp"

#include <chrono>
#include <cstdint>
#include <format>
#include <iostream>
#include <random>
#include <utility>
import weft;

namespace {

template <class Integer>
constexpr auto index_sum = []<std::size_t Rank>(const weft::Extent<Rank>& index) {
  Integer sum = 0;
  for (std::size_t axis = 0; axis < Rank; ++axis)
    sum += static_cast<Integer>(index[axis]) * static_cast<Integer>(axis + 1);
  return static_cast<float>(sum);
};

template <class Executor, class Space>
class FillBenchmark {
public:
  explicit FillBenchmark(Executor executor) : executor_{std::move(executor)} {}

  /// `padded` has rows of 256 elements or more.
  template <std::size_t Rank>
  void run(const weft::Extent<Rank>& shape, const weft::Extent<Rank>& padded) {
    weft::Tensor<float, Rank, Space> packed{shape};
    const weft::TimerOptions options{.bytes = packed.buffer().size_bytes(), .time_limit = std::chrono::seconds{1}};
    memset_ = weft::measure(executor_, options, [&] { weft::clear_tensor_buffer(executor_, packed); });
    if constexpr (std::same_as<Executor, weft::Cpu>) {
      // Some processors write zeros several times as fast as any other bytes, so those are no ceiling for a fill.
      const auto set_bytes = [&] { weft::detail::fill_bytes(executor_, packed.data(), options.bytes, 0x55); };
      const weft::Timing zeros = std::exchange(memset_, weft::measure(executor_, options, set_bytes));
      table_.add(std::format("rank {:2} memset of zeros", Rank), zeros, memset_);
    }

    fill<std::uint32_t>("fill_tensor", packed.layout());
    fill<std::int64_t>("fill_tensor, 64-bit sum", packed.layout());
    fill<std::uint32_t>("fill_tensor, packed left", weft::Layout{shape, weft::PackedLeftLayout{}});
    fill<std::uint32_t>("fill_tensor, padded odd rows", weft::Layout{padded, weft::PaddedRowsLayout{32}});
    weft::Extent<Rank> wider = padded;
    wider[Rank - 1] += 3;
    fill<std::uint32_t>("fill_tensor, rows padded by 3", weft::Layout{padded, weft::Layout{wider}.strides()});
    weft::Extent<Rank> even = padded;
    even[Rank - 1] = weft::round_up(padded[Rank - 1], 8);
    fill<std::uint32_t>("fill_tensor, padded rows of 8n", weft::Layout{even, weft::PaddedRowsLayout{128}});

    // Like CUB's, the function finds its element by the flat position.
    const auto store = [out = packed.data(), strides = packed.strides()](const weft::Extent<Rank>& index) {
      std::uint32_t position = 0;
      for (std::size_t axis = 0; axis < Rank; ++axis)
        position += static_cast<std::uint32_t>(index[axis]) * static_cast<std::uint32_t>(strides[axis]);
      out[position] = index_sum<std::uint32_t>(index);
    };
    add("tensor_foreach", packed, [&] { weft::tensor_foreach(executor_, shape, store); });
    const auto store_in_view = [view = packed.view()](const auto& index) {
      view[index] = index_sum<std::uint32_t>(index);
    };
    add("tensor_foreach, view[index]", packed, [&] { weft::tensor_foreach(executor_, shape, store_in_view); });
#ifdef WEFT_PLATFORM_NVIDIA
    if constexpr (!std::same_as<Executor, weft::Cpu>)
      add("CUB Bulk", packed, [&] { benchmarks::cub_fill<Rank>(shape.data(), packed.data()); });
#endif
  }

  /// Draws shapes whose axes are all under 25 long. Call it after `run`.
  template <std::size_t Rank>
  void run_short_axes(int count, std::uint64_t seed = Rank) {
    std::mt19937_64 engine{seed};
    while (count > 0) {
      weft::Extent<Rank> shape;
      for (weft::Index& length : shape)
        length = 2 + static_cast<weft::Index>(engine() % 23);
      if (numel(shape) < 150'000'000 || numel(shape) > 400'000'000)
        continue;
      fill<std::uint32_t>(std::format("fill_tensor, {}", shape).c_str(), weft::Layout{shape});
      --count;
    }
  }

  [[nodiscard]] const weft::TimingTable& table() const { return table_; }

private:
  template <class Integer, std::size_t Rank>
  void fill(const char* name, const weft::Layout<Rank>& layout) {
    weft::Tensor<float, Rank, Space> tensor{layout};
    add(name, tensor, [&] { weft::fill_tensor(executor_, tensor, index_sum<Integer>); });
  }

  template <std::size_t Rank>
  void add(const char* name, weft::Tensor<float, Rank, Space>& tensor, const auto& call) {
    weft::clear_tensor_buffer(executor_, tensor);
    const weft::TimerOptions options{.bytes = tensor.numel() * sizeof(float), .time_limit = std::chrono::seconds{1}};
    table_.add(std::format("rank {:2} {}", Rank, name), weft::measure(executor_, options, call), memset_);
    verify(name, tensor);
  }

  template <std::size_t Rank>
  void verify(const char* name, const weft::Tensor<float, Rank, Space>& tensor) {
    weft::Tensor<unsigned, 0, Space> wrong{weft::Extent<0>{}};
    weft::clear_tensor_buffer(executor_, wrong);
    weft::tensor_foreach(executor_, tensor.shape(), [view = tensor.view(), count = wrong.data()](const auto& index) {
      if (view[index] != index_sum<std::uint32_t>(index))
        weft::atomic_add(count, 1U);
    });
    weft::check(*weft::to_host(wrong).data() == 0, "{} gave wrong values at rank {}", name, Rank);
  }

  Executor executor_;
  weft::Timing memset_;
  weft::TimingTable table_;
};

template <class Space, class Executor>
weft::TimingTable run_all(const Executor& executor) {
  FillBenchmark<Executor, Space> benchmark{executor};
  benchmark.run(weft::Extent{16380, 16381}, weft::Extent{1044481, 257});
  benchmark.run(weft::Extent{620, 541, 803}, weft::Extent{620, 541, 803});
  benchmark.run(weft::Extent{52, 45, 47, 49, 51}, weft::Extent{32, 29, 31, 33, 283});
  if constexpr (!std::same_as<Executor, weft::Cpu>) {
    benchmark.run(weft::Extent{16, 15, 17, 14, 19, 18, 13}, weft::Extent{10, 9, 11, 10, 9, 11, 270});
    benchmark.run(weft::Extent{8, 7, 6, 7, 9, 5, 7, 6, 11, 7}, weft::Extent{8, 3, 4, 5, 4, 5, 3, 5, 6, 300});
    benchmark.template run_short_axes<7>(8);
    benchmark.template run_short_axes<10>(8);
  }
  return benchmark.table();
}

void time_tiny_calls() {
#ifndef WEFT_PLATFORM_HOST
  weft::Tensor<float, 3> a{weft::Extent{2, 3, 4}};
  weft::Tensor<float, 3> b{weft::Layout{a.shape(), weft::PackedLeftLayout{}}};
  const auto [empty, foreach, fill, copy] = benchmarks::nanoseconds_per_call(
      500, weft::synchronize, benchmarks::launch_empty_kernel,
      [&] { weft::tensor_foreach(a.shape(), [view = a.view()](const auto& index) { view[index] = 1; }); },
      [&] { weft::fill_tensor(a, index_sum<std::uint32_t>); }, [&] { weft::copy_tensor(a, b); });
  std::cout << std::format("empty launch {:.0f} ns; on 24 elements, as multiples of that: tensor_foreach {:.2f}, "
                           "fill_tensor {:.2f}, transposing copy_tensor {:.2f}\n",
                           empty, foreach / empty, fill / empty, copy / empty);
#endif
}

} // namespace

int main(int argc, char** argv) {
  bool cpu = false;
  bool json = false;
  return benchmarks::run(argc, argv, "Fills tensors, as a share of memset.",
                         {{"--cpu", &cpu, "Run on the Cpu platform"}, {"--json", &json, "Print JSON"}}, [&] {
                           const auto table = cpu ? run_all<weft::HostSpace>(weft::Cpu{})
                                                  : run_all<weft::DeviceSpace>(weft::current_stream());
                           std::cout << (json ? table.json() : table.text());
                           if (!cpu && !json)
                             time_tiny_calls();
                         });
}
