// Quantization, and the work on narrow types and awkward layouts that instructions limit, beside a memcpy.
// narrow.py times the same in PyTorch.
#include "support/arguments.hpp"

#include <bit>
#include <chrono>
#include <concepts>
#include <cstdint>
#include <functional>
#include <iostream>
#include <string>
import weft;

namespace {

using weft::BFloat16;
using weft::Extent;
using weft::Float8E4M3;
using weft::Half;
using weft::Index;
using weft::Layout;
using weft::Tensor;

/// Of the largest tensor of each case.
constexpr Index bytes = Index{1} << (weft::Gpu::is_emulated ? 24 : 30);

weft::TimingTable table;
std::uint64_t columns = 16384; ///< Of each matrix.

void add(const std::string& name, std::size_t moved, const auto& call) {
  table.add(name, weft::measure({.bytes = moved, .time_limit = std::chrono::milliseconds{200}}, call));
}

template <class T, std::size_t Rank>
Tensor<T, Rank> normal(const Layout<Rank>& layout) {
  Tensor<T, Rank> values{layout};
  if constexpr (std::same_as<T, bool>)
    weft::fill_random(values, weft::Bernoulli{0.5}, weft::Seed{1});
  else
    weft::fill_random(values, weft::Normal{0, weft::IntegerNumber<T> ? 30 : 1}, weft::Seed{1});
  return values;
}

template <class T>
Tensor<T, 2> normal_matrix() {
  const auto length = static_cast<Index>(columns);
  return normal<T>(Layout{Extent{bytes / Index{sizeof(T)} / length, length}});
}

template <class Scale>
void time_format(const std::string& name, const weft::QuantFormat<Scale>& format,
                 const weft::QuantOptions& options = {}) {
  auto values = normal_matrix<BFloat16>();
  const auto quantized = weft::quantize(values, format, options);
  const std::size_t moved = bytes + quantized.codes().numel() + quantized.scales().buffer().size_bytes();
  add("bfloat16 to " + name, moved, [&] { return weft::quantize(values, format, options); });
  add("transposed bfloat16 to " + name, moved,
      [&] { return weft::quantize(weft::transpose(values), format, options); });
  const auto again = weft::quantize(values, format, options);
  add("compare " + name, 2 * (moved - bytes), [&] { return weft::compare(quantized, again); });
  add(name + " to bfloat16", moved, [&] { weft::copy_tensor(quantized, values); });
}

void time_formats() {
  time_format("MXFP8", weft::mxfp8);
  time_format("fp8 in 1 x 128", weft::fp8_1x128);
  time_format("MXFP4", weft::mxfp4);
  time_format("NVFP4", weft::nvfp4, {.global_scale = 448});
  auto swizzled = weft::nvfp4;
  swizzled.scale_layout = weft::ScaleLayout::cublas;
  time_format("NVFP4 for cuBLAS", swizzled, {.global_scale = 448});
  time_format("MXFP6", weft::mxfp6);
  time_format("MXINT8", weft::mxint8);
  time_format("int4 with zero points", weft::int4_asymmetric);
  time_format("fp8 in 128 x 128", weft::fp8_128x128);
  time_format("fp8 per row", weft::fp8_per_row);
  time_format("fp8 per tensor", weft::fp8_per_tensor);
  time_format("MXFP8 along axis 0", weft::mxfp8, {.axis = 0});
}

template <class T>
void time_compare() {
  using Bits = weft::detail::UnsignedOfSize<sizeof(T)>;
  const auto expected = normal_matrix<T>();
  auto actual = normal_matrix<T>();
  const weft::Tolerance tolerance =
      weft::IntegerNumber<T> ? weft::Tolerance{.absolute = 1} : weft::default_tolerance<T>;
  const auto compare = [&] {
    weft::check(weft::compare(actual, expected, tolerance).passed(), "the comparison failed");
  };
  const std::string name = "compare " + to_string(weft::data_type_of<T>);
  add(name + ", equal", 2 * bytes, compare);
  Tensor<bool, 2> moves{actual.shape()};
  weft::fill_random(moves, weft::Bernoulli{1.0 / 3}, weft::Seed{2});
  weft::transform_tensor(expected, moves, actual, [](T value, bool step) {
    return std::bit_cast<T>(static_cast<Bits>(std::bit_cast<Bits>(value) ^ (step ? 1 : 0)));
  });
  add(name + ", a third an ULP apart", 2 * bytes, compare);
}

/// As kernels give them: both sides are rounded, from values that differ by a scale, or by noise.
void time_rounded_values() {
  const auto expected = normal_matrix<BFloat16>();
  Tensor<float, 2> exact{expected.shape()};
  Tensor<float, 2> noise{expected.shape()};
  weft::fill_random(exact, weft::Normal{}, weft::Seed{1});
  weft::fill_random(noise, weft::Normal{}, weft::Seed{2});
  Tensor<BFloat16, 2> rounded{expected.shape()};
  Tensor<BFloat16, 2> actual{expected.shape()};
  weft::copy_tensor(exact, rounded);
  const auto time = [&](const std::string& name, float scale, float relative, float absolute, const auto& criterion) {
    weft::transform_tensor(exact, noise, actual,
                           [=](float value, float own) { return value * (scale + relative * own) + absolute * own; });
    add("compare bfloat16, " + name, 2 * bytes, [&] { return weft::compare(actual, rounded, criterion); });
  };
  const weft::Tolerance usual = weft::default_tolerance<BFloat16>;
  time("0.2% larger", 1.002F, 0, 0, usual);
  time("0.2% smaller", 0.998F, 0, 0, usual);
  time("with 0.2% of noise", 1, 0.002F, 0, usual);
  time("with noise of 0.001", 1, 0, 0.001F, weft::Tolerance{0.01, 0.01});
  time("by its norm", 1, 0.002F, 0, weft::WholeTensor{.relative_norm_error = 0.01});
  time("by its cosine", 1, 0.002F, 0, weft::WholeTensor{.cosine = 0.99});
}

template <class T>
void time_equal_values() {
  const auto expected = normal_matrix<T>();
  const auto actual = normal_matrix<T>();
  add("compare " + to_string(weft::data_type_of<T>) + ", equal", 2 * bytes,
      [&] { return weft::compare(actual, expected); });
}

template <class T>
Layout<4> images(Index side, bool has_channels_last) {
  const Index channels = columns % 2 == 0 ? 256 : 96;
  side += static_cast<Index>(columns % 2);
  const Extent shape{bytes / Index{sizeof(T)} / channels / side / side, channels, side, side};
  return has_channels_last ? Layout{shape, weft::Strides{side * side * channels, 1, side * channels, channels}}
                           : Layout{shape};
}

template <class T>
void time_layouts() {
  const std::string type = to_string(weft::data_type_of<T>);
  const auto nchw = normal<T>(images<T>(56, false));
  auto nhwc = normal<T>(images<T>(56, true));
  const std::size_t size = nchw.buffer().size_bytes();
  add("compare " + type + ", NCHW with NHWC", 2 * size, [&] { return weft::compare(nchw, nhwc); });
  add("normal " + type + " into NHWC", size, [&] { weft::fill_random(nhwc, weft::Normal{}, weft::Seed{1}); });
  for (const Index length : {16384, 16383}) {
    Tensor<T, 2> packed_left{Layout{Extent{bytes / Index{sizeof(T)} / 16384, length}, weft::PackedLeftLayout{}}};
    add("normal " + type + " into " + std::to_string(length) + " columns", packed_left.buffer().size_bytes(),
        [&] { weft::fill_random(packed_left, weft::Normal{}, weft::Seed{1}); });
  }
}

template <class T>
void time_guards() {
  const auto values = normal_matrix<T>();
  weft::GuardedTensor<T, 2> guarded{"guarded", values.shape()};
  const std::string name = "check_guards " + to_string(weft::data_type_of<T>);
  add(name + ", nothing written", bytes, [&] { return guarded.check_guards(); });
  weft::copy_tensor(values, guarded);
  add(name + ", intact", bytes, [&] { return guarded.check_guards(); });
}

void time_references() {
  Tensor<BFloat16, 2> x = normal<BFloat16>(Layout{Extent{bytes / 32 / 4096, 4096}});
  constexpr Index result_bytes = 20;
  add("reference_transform of bfloat16", x.numel() * (sizeof(BFloat16) + result_bytes),
      [&] { return weft::reference_transform([](double value) { return value > 0 ? value * value : 0; }, x); });
}

void time_arithmetic() {
  const auto a = normal_matrix<Float8E4M3>();
  const auto b = normal_matrix<Float8E4M3>();
  Tensor<Float8E4M3, 2> c{a.shape()};
  add("sum of E4M3", bytes, [&] { return weft::sum(a); });
  add("a + b of E4M3", 3 * bytes, [&] { weft::transform_tensor(a, b, c, std::plus{}); });
  const auto logits = normal_matrix<BFloat16>();
  add("max_index of bfloat16", bytes, [&] { return weft::max_index(logits); });
  add("max_index of bfloat16 rows", bytes, [&] { return weft::max_index(logits, Extent{1}); });
  add("sum of E4M3 rows", bytes, [&] { return weft::sum(a, Extent{1}); });
  Tensor<float, 7> odd{Extent<7>{weft::Gpu::is_emulated ? 1 : 19, 13, 17, 15, 21, 14, 15}};
  add("fill_tensor of rank 7", odd.buffer().size_bytes(), [&] {
    weft::fill_tensor(odd, [](const Extent<7>& index) {
      int sum = 0;
      for (int axis = 0; axis < 7; ++axis)
        sum += static_cast<int>(index[axis]) * (axis + 1);
      return sum;
    });
  });
  const auto small = normal<Half>(images<Half>(7, false));
  add("sum of float16 over N, H and W of 7 x 7", small.buffer().size_bytes(),
      [&] { return weft::sum(small, Extent{0, 2, 3}); });
}

} // namespace

int main(int argc, char** argv) {
  bool json = false;
  return benchmarks::run(argc, argv, "Times quantization and other work on narrow types, as a share of a memcpy.",
                         {{"--json", &json, "Print JSON"},
                          {"--columns", &columns, "Of each matrix. An odd count also makes the images odd"}},
                         [&] {
                           time_formats();
                           time_compare<BFloat16>();
                           time_compare<Half>();
                           time_compare<Float8E4M3>();
                           time_compare<std::int8_t>();
                           time_compare<std::int16_t>();
                           time_equal_values<bool>();
                           time_equal_values<float>();
                           time_rounded_values();
                           time_layouts<float>();
                           time_layouts<Half>();
                           time_guards<float>();
                           time_guards<BFloat16>();
                           time_guards<Float8E4M3>();
                           time_arithmetic();
                           time_references();
                           std::cout << (json ? table.json() : table.text());
                         });
}
