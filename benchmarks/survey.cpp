// Times random operations on random types, layouts and shapes, to find what the other benchmarks miss.
#include "support/arguments.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <format>
#include <functional>
#include <iostream>
#include <map>
#include <numeric>
#include <random>
#include <string>
#include <utility>
#include <vector>
import weft;

namespace {

using weft::Extent;
using weft::Index;
using weft::Layout;
using weft::Tensor;

constexpr std::size_t rank = 4; // lower ranks are drawn as axes of length 1
constexpr Index sector_bytes = 32;
constexpr Index reference_bytes = 20; // for each element

/// Returns the bytes of the whole sectors that hold a tensor's elements. Its gaps are all at the ends of its rows.
template <class T, std::size_t Rank>
std::size_t bytes_of(const Tensor<T, Rank>& tensor) {
  const std::size_t span = tensor.buffer().size_bytes();
  if (std::cmp_equal(span, tensor.numel() * sizeof(T)))
    return span;
  Index row = 1;
  for (std::size_t axis = 0; axis < Rank; ++axis)
    row *= tensor.strides()[axis] == 1 ? tensor.shape()[axis] : 1;
  return std::min<std::size_t>(span, tensor.numel() / row * weft::round_up<Index>(row * sizeof(T), sector_bytes));
}

class Survey {
public:
  struct Case {
    double share;
    std::string name;
    std::string group;
  };
  std::vector<Case> cases;

  Survey(std::uint64_t seed, Index least_bytes) : engine_{seed}, least_bytes_{least_bytes} {}

  void add_case() {
    constexpr std::array by_type{&Survey::run<float>,          &Survey::run<weft::Half>,
                                 &Survey::run<weft::BFloat16>, &Survey::run<weft::Float8E4M3>,
                                 &Survey::run<std::int8_t>,    &Survey::run<std::int16_t>,
                                 &Survey::run_on_blocks};
    (this->*by_type[below(by_type.size())])();
  }

private:
  Index below(Index count) { return static_cast<Index>(engine_() % count); }

  Extent<rank> order() {
    Extent<rank> axes{0, 1, 2, 3};
    for (std::size_t at = 1; at < rank; ++at)
      std::swap(axes[at], axes[below(at + 1)]);
    return axes;
  }

  /// Half of the lengths are round, as in a network.
  Index draw_length(Index power) { return below(2) == 0 ? power : power + below(power); }

  Extent<rank> draw_shape(Index count) {
    Extent<rank> shape;
    const Extent<rank> axes = order();
    for (const Index axis : {axes[0], axes[1], axes[2]}) {
      const Index power = Index{1} << below(std::min(12, std::max(std::ilogb(count) - 2, 1)));
      shape[axis] = below(4) == 0 ? 1 : draw_length(power);
      count = weft::ceil_div(count, shape[axis]);
    }
    shape[axes[3]] = below(2) == 0 ? weft::round_up(count, 8) : count;
    return shape;
  }

  /// Half are packed in index order, a quarter in any order, and a quarter have padded rows.
  Layout<rank> draw_layout(const Extent<rank>& shape) {
    const Index kind = below(4);
    if (kind == 0 && shape[rank - 1] >= 32)
      return Layout{shape, weft::PaddedRowsLayout{32}};
    const Extent<rank> axes = kind == 1 ? order() : Extent<rank>{3, 2, 1, 0};
    weft::Strides<rank> strides;
    for (Index stride = 1; const Index axis : axes)
      strides[axis] = std::exchange(stride, stride * shape[axis]);
    return {shape, strides};
  }

  template <class T>
  Tensor<T, rank> draw_tensor(const Extent<rank>& shape) {
    Tensor<T, rank> tensor{draw_layout(shape)};
    weft::fill_random(tensor, weft::UniformInteger{-8, 8}, weft::Seed{1});
    layouts_ += std::format(" {} {}", to_string(weft::data_type_of<T>), tensor.strides());
    return tensor;
  }

  void time(const std::string& operation, const Extent<rank>& shape, std::size_t bytes, const auto& call) {
    const weft::Timing timing = weft::measure(
        {.bytes = bytes, .warm_up = 1, .min_repeats = 3, .time_limit = std::chrono::milliseconds{20}}, call);
    cases.push_back({timing.share_of(weft::measure_ceiling(bytes)), std::format("{} {}:{}", operation, shape, layouts_),
                     operation.substr(0, operation.find(','))});
  }

  /// The two sides are normal values, rounded before and after a small noise, as a right kernel's are.
  template <class T>
  void time_comparison(Tensor<T, rank>& a) {
    auto b = draw_tensor<T>(a.shape());
    Tensor<float, rank> exact{a.shape()};
    Tensor<float, rank> noise{a.shape()};
    weft::fill_random(exact, weft::Normal{0, weft::IntegerNumber<T> ? 20 : 1}, weft::Seed{3});
    weft::fill_random(noise, weft::Uniform{0.998, 1.002}, weft::Seed{4});
    weft::copy_tensor(exact, b);
    weft::transform_tensor(exact, noise, noise, std::multiplies{});
    weft::copy_tensor(noise, a);
    const auto time_under = [&](const char* name, const auto& criterion) {
      time(name, a.shape(), bytes_of(a) + bytes_of(b),
           [&] { weft::check(weft::compare(a, b, criterion).passed(), "the comparison failed"); });
    };
    if (below(3) == 0)
      return time_under("compare, by the norm", weft::WholeTensor{.relative_norm_error = 0.05});
    const weft::Tolerance usual = weft::default_tolerance<T>;
    time_under("compare", weft::IntegerNumber<T> ? weft::Tolerance{.absolute = 1}
                                                 : weft::Tolerance{usual.absolute, std::max(usual.relative, 0.003)});
  }

  /// The chosen scores lie at the end of each line.
  template <class T>
  void time_top_k(Index count) {
    const Index length = draw_length(Index{64} << below(12));
    const Index chosen = Index{1} << below(5);
    const Extent<rank> shape{1, 1, count / length, length};
    Tensor<T, rank> scores{shape};
    weft::fill_random(scores, weft::Uniform{-1, 1}, weft::Seed{3});
    weft::fill_tensor(weft::slice(scores, 3, length - chosen, length), [](const auto&) { return 2; });
    Tensor<std::int32_t, rank> indices{Extent{1, 1, shape[2], chosen}};
    weft::fill_tensor(indices, [length](const auto& index) { return length - 1 - index[3]; });
    layouts_ = " " + to_string(weft::data_type_of<T>);
    time(std::format("compare_top_k, {}", chosen), shape, bytes_of(scores) + bytes_of(indices),
         [&] { weft::check(weft::compare_top_k(indices, scores).passed(), "the top-k failed"); });
  }

  void time_format(const std::string& name, const auto& format) {
    const Index count = (least_bytes_ + below(least_bytes_)) / Index{sizeof(weft::BFloat16)};
    const Index length = draw_length(Index{128} << below(8));
    const Extent<rank> shape{1, 1, count / length, length};
    layouts_.clear();
    auto values = draw_tensor<weft::BFloat16>(shape);
    weft::fill_random(values, weft::Normal{}, weft::Seed{3});
    const auto packed = weft::quantize(values, format);
    const auto again = weft::quantize(values, format);
    const std::size_t bytes = packed.codes().numel() + packed.scales().buffer().size_bytes();
    switch (below(3)) {
    case 0:
      return time("quantize, " + name, shape, bytes_of(values) + bytes, [&] { return weft::quantize(values, format); });
    case 1:
      return time("restore, " + name, shape, bytes_of(values) + bytes, [&] { weft::copy_tensor(packed, values); });
    default: return time("compare quantized, " + name, shape, 2 * bytes, [&] { return weft::compare(packed, again); });
    }
  }

  void run_on_blocks() {
    switch (below(10)) {
    case 0: return time_format("mxfp8", weft::mxfp8);
    case 1: return time_format("mxfp6", weft::mxfp6);
    case 2: return time_format("mxfp4", weft::mxfp4);
    case 3: return time_format("mxint8", weft::mxint8);
    case 4: return time_format("nvfp4", weft::nvfp4);
    case 5: return time_format("fp8_per_tensor", weft::fp8_per_tensor);
    case 6: return time_format("fp8_per_row", weft::fp8_per_row);
    case 7: return time_format("fp8_1x128", weft::fp8_1x128);
    case 8: return time_format("fp8_128x128", weft::fp8_128x128);
    default: return time_format("int4_asymmetric", weft::int4_asymmetric);
    }
  }

  template <class T>
  void run() {
    layouts_.clear();
    const Extent<rank> shape = draw_shape((least_bytes_ + below(least_bytes_)) / Index{sizeof(T)});
    auto a = draw_tensor<T>(shape);
    const Index axis = below(rank);
    const auto reduce = [&](const char* name, const auto& call) {
      time(std::format("{}, along {}", name, axis), shape, bytes_of(a) + bytes_of(call()), call);
    };
    const auto with_another = [&]<class Other>(const char* name, Other, const auto& call) {
      auto b = draw_tensor<Other>(shape);
      time(name, shape, bytes_of(a) + bytes_of(b), [&] { return call(b); });
    };
    const auto copy = [&](auto& b) { weft::copy_tensor(a, b); };
    switch (below(weft::FloatNumber<T> ? 13 : 11)) {
    case 0: return with_another("copy", T{}, copy);
    case 1:
      return std::same_as<T, float> ? with_another("convert", weft::BFloat16{}, copy)
                                    : with_another("convert", float{}, copy);
    case 2: return time_comparison(a);
    case 3: return reduce("sum", [&] { return weft::sum(a, Extent{axis}); });
    case 4: return reduce("max_value", [&] { return weft::max_value(a, Extent{axis}); });
    case 5: return time("sum", shape, bytes_of(a), [&] { return weft::sum(a); });
    case 6:
      return time("fill", shape, bytes_of(a), [&] {
        weft::fill_tensor(a, [](const auto& index) { return static_cast<int>(index[0] + index[3]) % 8; });
      });
    case 7:
      return time("uniform", shape, bytes_of(a), [&] { weft::fill_random(a, weft::Uniform{-8, 8}, weft::Seed{2}); });
    case 8: return reduce("max_index", [&] { return weft::max_index(a, Extent{axis}); });
    case 9: {
      weft::GuardedTensor<T, rank> guarded{"a", a.layout()};
      weft::copy_tensor(a, guarded);
      // An output of small integers is hardly read, since its poison is a value like any other. An input is, beside its
      // copy.
      if constexpr (weft::IntegerNumber<T>)
        guarded.seal();
      return time("check_guards", shape, a.buffer().size_bytes() + (weft::IntegerNumber<T> ? a.numel() * sizeof(T) : 0),
                  [&] { return guarded.check_guards(); });
    }
    case 11:
      return time("reference_transform", shape, bytes_of(a) + reference_bytes * a.numel(),
                  [&] { return weft::reference_transform([](double x) { return x * x + 1; }, a); });
    case 12: return time_top_k<T>(a.numel());
    default:
      const auto b = draw_tensor<T>(shape);
      auto c = draw_tensor<T>(shape);
      time("a + b", shape, bytes_of(a) + bytes_of(b) + bytes_of(c),
           [&] { weft::transform_tensor(a, b, c, std::plus{}); });
    }
  }

  std::mt19937_64 engine_;
  Index least_bytes_;
  std::string layouts_; ///< Of the current case's tensors.
};

} // namespace

int main(int argc, char** argv) {
  std::uint64_t count = 200;
  std::uint64_t seed = 1;
  std::uint64_t listed = 10;
  return benchmarks::run(
      argc, argv, "Times random cases of 256 MiB or more, as shares of a memcpy, and prints the slowest.",
      {{"--cases", &count, "How many"}, {"--seed", &seed, "Draws them"}, {"--list", &listed, "How many to print"}},
      [&] {
        weft::check(count > 0, "--cases must be at least 1");
        Survey survey{seed, Index{1} << (weft::Gpu::is_emulated ? 20 : 28)};
        while (survey.cases.size() < count)
          survey.add_case();
        std::ranges::sort(survey.cases, {}, &Survey::Case::share);
        std::map<std::string, std::vector<double>> groups;
        for (std::uint64_t place = 0; const auto& [share, name, group] : survey.cases) {
          groups[group].push_back(share);
          if (group == "uniform") // the generator limits those
            continue;
          groups["all but uniform"].push_back(share);
          if (place++ < listed)
            std::cout << std::format("{:.3f}  {}\n", share, name);
        }
        for (const auto& [group, shares] : groups) {
          const double logarithms = std::transform_reduce(shares.begin(), shares.end(), 0.0, std::plus{},
                                                          [](double share) { return std::log(share); });
          std::cout << std::format("{}: {} cases, geometric mean {:.3f}, worst {:.3f}, {} under 0.3\n", group,
                                   shares.size(), std::exp(logarithms / static_cast<double>(shares.size())),
                                   shares.front(),
                                   std::ranges::count_if(shares, [](double share) { return share < 0.3; }));
        }
      });
}
