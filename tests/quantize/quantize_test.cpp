#include "catch.hpp"
#include <catch2/generators/catch_generators.hpp>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <map>
#include <vector>
import tests.support;
import weft;

#include "model.hpp"

using weft::DataType;
using weft::Extent;
using weft::Index;
using weft::Packing;
using weft::ScaleLayout;
using weft::ScaleRule;
using Bytes = std::vector<std::uint8_t>;

namespace {

template <class Scale>
weft::QuantFormat<Scale> varied(tests::Random& random, weft::QuantFormat<Scale> format, const Extent<3>& shape,
                                Index axis) {
  const int bits = weft::detail::packed_bits(format.element);
  if (random.one_in(2))
    format.block = {random.pick<Index>({1, 1, 0, 3, 128}), random.pick<Index>({0, 1, 5, 16, 48, 64, 300})};
  if (format.rule <= ScaleRule::even)
    format.rule = random.pick({ScaleRule::floor, ScaleRule::round_up, ScaleRule::ceil, ScaleRule::even});
  format.packing =
      random.pick({Packing::bytes, Packing::low_first, bits == 4 ? Packing::high_first : Packing::low_first});
  if (bits == 4 && shape[axis] % 8 == 0 && random.one_in(3))
    format.packing = Packing::gptq;
  if (bits == 4 && shape[axis == 2 ? 1 : 2] % 8 == 0 && random.one_in(3))
    format.packing = Packing::awq;
  if (format.rule != ScaleRule::min_max)
    format.scale_layout = random.pick({ScaleLayout::plain, ScaleLayout::plain, ScaleLayout::cublas, ScaleLayout::amd});
  format.ties = random.pick({weft::Ties::to_even, weft::Ties::toward_zero, weft::Ties::away_from_zero});
  return format;
}

/// Few digits, so that ties are common, and sizes that vary from row to row.
template <class T>
weft::Tensor<T, 3, weft::HostSpace> random_values(tests::Random& random, const Extent<3>& shape) {
  weft::Tensor<T, 3, weft::HostSpace> values{shape};
  double size = 1;
  const Index most = random.pick({4, 48, 1 << 20});
  for (T& value : weft::elements(values)) {
    if (random.one_in(100))
      size = random.one_in(4) ? 0 : std::exp2(random.between(-12, 10));
    value = size * static_cast<double>(random.between(-most, most)) /
            static_cast<double>(std::bit_ceil<std::uint64_t>(most));
  }
  return values;
}

template <class Scale>
std::vector<float> modelled(const weft::QuantFormat<Scale>& format, const auto& values, Index axis,
                            float global_scale) {
  const auto block_of = [&](Extent<3> index) {
    const Index along = format.block.length == 0 ? 0 : index[axis] / format.block.length;
    if (format.block.rows == 0)
      index = {};
    else
      index[axis == 2 ? 1 : 2] /= format.block.rows;
    index[axis] = along;
    return weft::Layout{values.shape()}(index);
  };
  std::map<Index, std::vector<float>> members;
  for (const auto index : weft::indices(values))
    members[block_of(index)].push_back(values[index]);
  std::map<Index, model::Block<Scale>> blocks;
  for (const auto& [number, own] : members)
    blocks.try_emplace(number, format, own, global_scale);
  std::vector<float> restored;
  for (const auto index : weft::indices(values))
    restored.push_back(blocks.at(block_of(index)).restored(values[index]));
  return restored;
}

template <class T, class Scale>
void check_against_the_model(std::uint64_t seed, const weft::QuantFormat<Scale>& base) {
  tests::Random random{seed};
  const tests::ScopedLimits limits{random};
  const Extent<3> shape = random.shape<3>(3000);
  const Index axis = random.one_in(2) ? 2 : random.between(0, 2);
  const auto format = varied(random, base, shape, axis);
  const auto values = random_values<T>(random, shape);
  CAPTURE(seed, shape, axis, format.element, format.rule, format.packing, format.scale_layout, format.block.rows,
          format.block.length);
  weft::Tensor<T, 3> source{random.one_in(2) ? weft::Layout{shape} : random.layout(shape)};
  weft::copy_tensor(values, source);

  const auto quantized = weft::quantize(source, format, {.axis = axis});
  weft::Tensor<float, 3> restored{random.one_in(2) ? weft::Layout{shape} : random.layout(shape)};
  weft::copy_tensor(quantized, restored);
  const std::vector<float> expected = modelled(format, values, axis, quantized.global_scale());
  const auto result = weft::compare(restored, weft::host_view(expected.data(), weft::Layout{shape}), weft::Tolerance{});
  CAPTURE(result.report());
  REQUIRE(result.passed());

  const auto on_cpu = weft::quantize(values, format, {.axis = axis});
  REQUIRE(weft::compare(quantized.codes(), on_cpu.codes(), weft::Bitwise{}).passed());
  REQUIRE(weft::compare(quantized.scales(), on_cpu.scales(), weft::Bitwise{}).passed());
  weft::Tensor<T, 3> narrow{shape};
  weft::Tensor<T, 3, weft::HostSpace> rounded{shape};
  weft::copy_tensor(on_cpu, narrow);
  weft::copy_tensor(restored, rounded);
  REQUIRE(weft::compare(narrow, rounded, weft::Bitwise{}).passed());
}

template <class Scale>
void check_against_the_model(std::initializer_list<weft::QuantFormat<Scale>> formats) {
  for (std::uint64_t seed = 0; const auto& format : formats)
    for (int round = 0; round < 8; ++round) {
      check_against_the_model<float>(++seed, format);
      check_against_the_model<weft::BFloat16>(++seed, format);
      check_against_the_model<weft::Half>(++seed, format);
    }
}

template <class Scale>
weft::QuantFormat<Scale> with_element(weft::QuantFormat<Scale> format, DataType element) {
  format.element = element;
  return format;
}

template <class X>
Bytes bytes_of(const X& tensor) {
  Bytes bytes;
  for (const auto element : tests::to_vector(tensor))
    bytes.push_back(std::bit_cast<std::uint8_t>(element));
  return bytes;
}

std::vector<float> values_of(const auto& quantized) {
  weft::Tensor<float, 1> values{quantized.shape()};
  weft::copy_tensor(quantized, values);
  return tests::to_vector(values);
}

} // namespace

TEST_CASE("the MX formats follow their formulas", "[quantize]") {
  check_against_the_model({weft::mxfp8, weft::mxfp8_e5m2, weft::mxfp6, weft::mxfp6_e3m2, weft::mxfp4, weft::mxfp4,
                           weft::mxint8, with_element(weft::mxfp8, DataType::float8_e4m3_fnuz),
                           with_element(weft::mxfp8, DataType::float8_e5m2_fnuz)});
  check_against_the_model({weft::mxfp8.with_scales<float>()});
}

TEST_CASE("NVFP4 follows its formulas", "[quantize]") {
  auto clamped = weft::nvfp4;
  clamped.least_scale = 0x1p-6F;
  check_against_the_model({weft::nvfp4, weft::nvfp4, clamped});
  CHECK(weft::quantize(tests::on_device<float>({1, -3}), weft::nvfp4).global_scale() == 896);
  for (const float amax : {0.0F, INFINITY, NAN})
    CHECK(weft::quantize(tests::on_device<float>({0, amax}), weft::nvfp4).global_scale() == 1);
  CHECK(bytes_of(weft::quantize(tests::on_device<float>({1, -3}), weft::nvfp4, {.global_scale = 2}).scales()) ==
        Bytes{0x38});
}

TEST_CASE("fp8 and integers with float scales follow their formulas", "[quantize]") {
  check_against_the_model(
      {weft::fp8_per_tensor, weft::fp8_per_row, weft::fp8_1x128, weft::fp8_128x128, weft::int4_asymmetric,
       weft::int4_symmetric, with_element(weft::int4_symmetric, DataType::int4),
       with_element(weft::fp8_per_row, DataType::int8), with_element(weft::int4_asymmetric, DataType::uint8)});
  check_against_the_model({weft::int4_asymmetric.with_scales<weft::Half>()});
  check_against_the_model({weft::fp8_1x128.with_scales<weft::BFloat16>()});
}

TEST_CASE("blocks that other libraries have got wrong", "[quantize]") {
  auto rounding_up = weft::mxfp8;
  rounding_up.rule = ScaleRule::round_up;
  const auto large = weft::quantize(tests::on_device<float>({600}), rounding_up);
  CHECK(bytes_of(large.scales()) == Bytes{128});
  CHECK(values_of(large) == std::vector<float>{576});
  CHECK(values_of(weft::quantize(tests::on_device<float>({600}), weft::mxfp8)) == std::vector<float>{576});

  const auto zeros = tests::on_device(std::vector<float>(40));
  CHECK(bytes_of(weft::quantize(zeros, weft::mxfp4).scales()) == Bytes{0, 0});
  CHECK(values_of(weft::quantize(zeros, weft::mxfp4)) == std::vector<float>(40));
  CHECK(values_of(weft::quantize(zeros, weft::nvfp4)) == std::vector<float>(40));
  CHECK(values_of(weft::quantize(zeros, weft::fp8_1x128)) == std::vector<float>(40));
  CHECK(values_of(weft::quantize(zeros, weft::int4_asymmetric)) == std::vector<float>(40));
  CHECK(bytes_of(weft::quantize(tests::on_device<float>({1, 6}), weft::mxfp4).codes()) == Bytes{0x72});
}

TEST_CASE("NaN and infinity spoil their own block alone, alike on every platform", "[quantize]") {
  auto format = weft::mxfp4;
  format.block.length = 2;
  const auto values = tests::on_device<float>({-NAN, -1, -INFINITY, -1, 0x1p-149F, 0, 3e38F, 1});
  CHECK(bytes_of(weft::quantize(values, format).scales()) == Bytes{255, 255, 0, 252});
  CHECK(bytes_of(weft::quantize(values, format).codes()) == Bytes{0x77, 0x77, 0, 7});
  format.infinity_saturates = true;
  CHECK(bytes_of(weft::quantize(values, format).scales()) == Bytes{255, 254, 0, 252});
  CHECK(bytes_of(weft::quantize(values, format).codes()) == Bytes{0x77, 0x8f, 0, 7});

  weft::Tensor<float, 2> edges{Extent{200, 64}};
  weft::fill_random(edges, weft::EdgeValues{.share = 0.1, .non_finite = true}, weft::Seed{1});
  const auto check_both_platforms = [&](auto own) {
    own.block = {1, 8};
    const auto on_gpu = weft::quantize(edges, own);
    const auto on_cpu = weft::quantize(weft::to_host(edges), own);
    CAPTURE(own.element, own.rule);
    CHECK(weft::compare(on_gpu.codes(), on_cpu.codes(), weft::Bitwise{}).passed());
    CHECK(weft::compare(on_gpu.scales(), on_cpu.scales(), weft::Bitwise{}).passed());
    CHECK(weft::compare(weft::detail::restored(weft::current_stream(), on_gpu),
                        weft::detail::restored(weft::Cpu{}, on_cpu), weft::Bitwise{})
              .passed());
  };
  for (const auto& own : {weft::mxfp8, weft::mxfp8_e5m2, weft::mxfp6, weft::mxint8})
    check_both_platforms(own);
  for (const auto& own : {weft::fp8_1x128, weft::int4_asymmetric, weft::int4_symmetric})
    check_both_platforms(own);
  check_both_platforms(weft::nvfp4);
}

TEST_CASE("swizzled scales lie where the vendors read them, and their padding is zero", "[quantize]") {
  const auto layout = GENERATE(ScaleLayout::cublas, ScaleLayout::amd);
  const Index rows = GENERATE(5, 300);
  weft::Tensor<float, 2> values{Extent{rows, 9 * 32}};
  weft::fill_tensor(values, [](const auto& index) { return Index{1} << (index[0] * 7 + index[1] / 32) % 60; });
  const auto plain = weft::to_host(weft::quantize(values, weft::mxfp4).scales());
  {
    weft::Tensor<std::uint8_t, 1> dirt{Extent{1 << 16}};
    weft::fill_tensor(dirt, 0xee);
  }
  auto format = weft::mxfp4;
  format.scale_layout = layout;
  const auto swizzled = weft::quantize(values, format);

  const bool is_amd = layout == ScaleLayout::amd;
  const Extent padded{weft::round_up(rows, is_amd ? 256 : 128), is_amd ? 16 : 12};
  weft::Tensor<weft::Float8E8M0, 2, weft::HostSpace> whole{padded};
  weft::clear_tensor_buffer(whole);
  weft::copy_tensor(plain, weft::slice(weft::slice(whole, 0, 0, rows), 1, 0, 9));
  CHECK(swizzled.scales().shape() == padded);
  const Bytes expected =
      is_amd
          ? bytes_of(
                weft::permute(weft::reshape(whole, Extent{padded[0] / 32, 2, 16, 2, 2, 4}), Extent{0, 3, 5, 2, 4, 1}))
          : bytes_of(weft::permute(weft::reshape(whole, Extent{padded[0] / 128, 4, 32, 3, 4}), Extent{0, 3, 2, 1, 4}));
  CHECK((bytes_of(swizzled.scales()) == expected));
}

TEST_CASE("a view reads a user's own codes and scales", "[quantize]") {
  const auto codes = tests::on_device<std::uint32_t>({0x0000'9f72});
  const auto scales = tests::on_device<std::uint8_t>({134});
  CHECK(values_of(weft::quantized_view(weft::mxfp4, Extent{8}, codes, scales)) ==
        std::vector<float>{128, 768, -768, -64, 0, 0, 0, 0});
  const auto half = tests::on_device<float>({0.5});
  const auto two = tests::on_device<std::uint8_t>({2});
  CHECK(values_of(weft::quantized_view(weft::int4_asymmetric, Extent{7}, codes, half, two)) ==
        std::vector<float>{0, 2.5, 6.5, 3.5, -1, -1, -1});

  CHECK_REFUSED("shape (8) in bytes, not (4)", weft::quantized_view(weft::mxfp4, Extent{16}, codes, scales));
  CHECK_REFUSED("must be of float8_e8m0fnu, not float32", weft::quantized_view(weft::mxfp4, Extent{8}, codes, half));
  CHECK_REFUSED("needs zero points", weft::quantized_view(weft::int4_asymmetric, Extent{8}, codes, half));
  CHECK_REFUSED("needs the global scale", weft::quantized_view(weft::nvfp4, Extent{8}, codes, scales));
  const auto unpacked = tests::on_device<weft::Float4E2M1>({1});
  CHECK_REFUSED("needs Packing::bytes", weft::quantized_view(weft::mxfp4, Extent{2}, unpacked, scales));
  const auto other = tests::on_device<weft::Float8E5M2>({1});
  CHECK_REFUSED("codes are of float8_e5m2", weft::quantized_view(weft::mxfp8, Extent{1}, other, scales));
}

TEST_CASE("a format that makes no sense is refused", "[quantize]") {
  const weft::Tensor<float, 2> empty{Extent{0, 12}};
  const auto changed = [&](auto format, const auto& change) {
    change(format);
    return weft::quantize(empty, format);
  };
  CHECK(weft::quantize(empty, weft::nvfp4).codes().shape() == Extent{0, 6});
  CHECK_REFUSED("not float16", changed(weft::mxfp8, [](auto& f) { f.element = DataType::float16; }));
  CHECK_REFUSED("no blocks of 1 x -1", changed(weft::mxfp8, [](auto& f) { f.block.length = -1; }));
  CHECK_REFUSED("do not suit a rule", changed(weft::mxfp8, [](auto& f) { f.rule = ScaleRule::amax; }));
  CHECK_REFUSED("has 6 bits", changed(weft::mxfp6, [](auto& f) { f.packing = Packing::high_first; }));
  CHECK_REFUSED("words of eight", changed(weft::int4_symmetric, [](auto& f) { f.packing = Packing::gptq; }));
  CHECK_REFUSED("is for integers", changed(weft::fp8_1x128, [](auto& f) { f.rule = ScaleRule::symmetric; }));
  CHECK_REFUSED("no axis 2", weft::quantize(empty, weft::mxfp8, {.axis = 2}));
  CHECK_REFUSED("only the rule two_level", weft::quantize(empty, weft::mxfp8, {.global_scale = 2}));
  CHECK_REFUSED("not a positive number", weft::quantize(empty, weft::nvfp4, {.global_scale = 0}));
}
