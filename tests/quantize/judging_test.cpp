// Quantized tensors as the sides of a comparison, and as the operands of a reference.
#include "catch.hpp"

#include <bit>
#include <cstdint>
#include <vector>
import tests.support;
import weft.catch2;

using Catch::Matchers::ContainsSubstring;
using weft::Extent;
using weft::Tensor;

namespace {

template <std::size_t Rank>
Tensor<float, Rank, weft::HostSpace> normal(const Extent<Rank>& shape, std::uint64_t seed = 1) {
  Tensor<float, Rank, weft::HostSpace> values{shape};
  weft::fill_random(values, weft::Normal{}, weft::Seed{seed});
  return values;
}

template <class X>
Tensor<float, X::rank> restored(const X& quantized) {
  Tensor<float, X::rank> values{quantized.shape()};
  weft::copy_tensor(quantized, values);
  return values;
}

} // namespace

TEST_CASE("two quantized tensors differ in scales or in codes, in named blocks", "[quantize]") {
  const auto values = normal(Extent{70, 5});
  const auto expected = weft::quantize(weft::to_device(values), weft::mxfp4, {.axis = 0});
  auto format = weft::mxfp4;
  format.packing = weft::Packing::high_first;
  auto actual = weft::quantize(values, format, {.axis = 0});
  CHECK_THAT(actual, weft::IsEqualTo(expected));

  actual.scales()[{1, 4}] = 2 * actual.scales()[{1, 4}];
  actual.codes()[{16, 4}] ^= 0x11;
  actual.codes()[{34, 2}] ^= 0x01;
  const auto result = weft::compare(actual, expected);
  CHECK(!result.passed());
  CHECK(result.scale_mismatches() == 1);
  CHECK(result.code_mismatches() == 1);
  CHECK(result.first_blocks() == std::vector{Extent{2, 2}, Extent{1, 4}});
  CHECK_THAT(result.report(), ContainsSubstring("of 15 blocks, 1 have other scales, and 1 more have 1 other codes"));
  CHECK_THAT(result.report(), ContainsSubstring("block (2,2): 1 codes, the first at (69,2)"));
  CHECK_THAT(result.report(), ContainsSubstring("half or twice"));
  CHECK_THAT(actual, !weft::IsCloseTo(expected));
  CHECK_REFUSED("give a Tolerance", weft::compare(actual, weft::quantize(values, weft::mxfp4)));
}

TEST_CASE("zero points, global scales and padding count in a comparison", "[quantize]") {
  const auto values = normal(Extent{5, 64});
  auto integers = weft::quantize(values, weft::int4_asymmetric);
  ++integers.zero_points()[{3, 0}];
  CHECK(weft::compare(integers, weft::quantize(values, weft::int4_asymmetric)).first_blocks() ==
        std::vector{Extent{3, 0}});

  auto format = weft::nvfp4;
  format.scale_layout = weft::ScaleLayout::cublas;
  const auto plain = weft::quantize(values, weft::nvfp4);
  auto swizzled = weft::quantize(values, format);
  CHECK(weft::compare(swizzled, plain).passed());
  const auto rescaled =
      weft::quantized_view(weft::nvfp4, values.shape(), plain.codes(), plain.scales(), {.global_scale = 2});
  CHECK(!weft::compare(rescaled, plain).passed());
  swizzled.scales()[{127, 3}] = 1;
  CHECK(!weft::compare(swizzled, plain).passed());
  CHECK_THAT(weft::compare(swizzled, plain).report(), ContainsSubstring("1 bytes in the padding of the actual scales"));
  CHECK(!weft::compare(plain, swizzled).passed());
  CHECK(!weft::compare(swizzled, swizzled, weft::Bitwise{}).passed());

  auto ragged = weft::quantize(normal(Extent{3}), weft::mxfp4);
  ragged.codes()[1] |= 0x10;
  CHECK_THAT(ragged, !weft::IsEqualTo(weft::quantize(normal(Extent{3}), weft::mxfp4)));
}

TEST_CASE("a comparison counts every byte in the padding of the scales, and no other", "[quantize]") {
  auto format = weft::mxfp8;
  for (const auto layout : {weft::ScaleLayout::cublas, weft::ScaleLayout::amd}) {
    format.scale_layout = layout;
    const auto values = normal(Extent{2, 37, 5 * 32});
    auto dirty = weft::quantize(values, format);
    weft::fill_tensor(dirty.scales(), 1);
    const weft::Index padding = dirty.scales().numel() - 2 * 37 * 5;
    CHECK_THAT(weft::compare(dirty, dirty).report(),
               ContainsSubstring("\n" + std::to_string(padding) + " bytes in the padding"));
    CHECK(weft::compare(weft::quantize(values, format), weft::quantize(values, format)).passed());
  }
}

TEST_CASE("values come back to a transposed matrix as they do to a packed one", "[quantize]") {
  const auto quantized = weft::quantize(normal(Extent{21, 301}), weft::mxfp4);
  weft::Tensor<weft::BFloat16, 2> packed{quantized.shape()};
  weft::Tensor<weft::BFloat16, 2> turned{weft::Layout{quantized.shape(), weft::PackedLeftLayout{}}};
  weft::copy_tensor(quantized, packed);
  weft::copy_tensor(quantized, turned);
  CHECK(weft::compare(turned, packed, weft::Bitwise{}).passed());
}

TEST_CASE("an output that nothing wrote does not pass on an earlier result", "[quantize]") {
  const auto values = weft::to_device(normal(Extent{4, 64}));
  const auto expected = weft::quantize(values, weft::mxfp8);
  static_cast<void>(weft::quantize(values, weft::mxfp8));
  CHECK(weft::compare(weft::QuantizedTensor{weft::mxfp8, values.shape()}, expected).scale_mismatches() == 8);
  CHECK_REFUSED("needs the global scale", weft::QuantizedTensor{weft::nvfp4, values.shape()});
  STATIC_CHECK(!weft::detail::Viewable<decltype(weft::quantize(values, weft::mxfp8).codes())>);
}

TEST_CASE("a transposed view, and packed copies of the parts, keep the values", "[quantize]") {
  const auto values = normal(Extent{2, 72, 8});
  const auto check_format = [&](const auto& format) {
    const auto quantized = weft::quantize(values, format, {.axis = 1});
    CHECK_THAT(weft::transpose(quantized, -2, -1),
               weft::IsEqualTo(weft::quantize(weft::transpose(values, 1, 2), format)));
    const auto codes = weft::to_device(quantized.codes());
    const auto scales = weft::to_device(quantized.scales());
    CHECK_THAT(weft::quantized_view(format, values.shape(), codes, scales, {.axis = 1}), weft::IsEqualTo(quantized));
  };
  auto swizzled = weft::mxfp4;
  swizzled.scale_layout = weft::ScaleLayout::cublas;
  auto in_words = weft::int4_symmetric;
  in_words.packing = weft::Packing::gptq;
  check_format(swizzled);
  check_format(in_words);
  check_format(weft::fp8_128x128);
}

TEST_CASE("naming the codes' own type as a kernel's input allows no more error", "[quantize]") {
  const auto values = weft::to_device(normal(Extent{1, 1, 64, 64}));
  const auto widest_bound = [](const auto& q, weft::NumberFormat input) {
    return weft::max_value(weft::reference_gemm(q, q, {.precision = {.input = input}}).bounds);
  };
  const auto mx = weft::quantize(values, weft::mxfp4);
  CHECK(widest_bound(mx, weft::DataType::float4_e2m1) == widest_bound(mx, {}));
  CHECK(widest_bound(mx, weft::DataType::bfloat16) == widest_bound(mx, {}));
  const auto scaled = weft::quantize(values, weft::nvfp4);
  CHECK(widest_bound(scaled, weft::DataType::float4_e2m1) <= widest_bound(scaled, {}));
  CHECK(widest_bound(scaled, weft::DataType::bfloat16) > 100 * widest_bound(scaled, {}));
}

TEST_CASE("EitherTie accepts the other side of a tie, and nothing else", "[quantize]") {
  const auto values = tests::on_device<float>({6, 0.75, -1.75, 2.5, 0.8, 3.5});
  auto format = weft::mxfp4;
  format.ties = weft::Ties::toward_zero;
  const auto expected = weft::quantize(values, weft::mxfp4);
  const auto actual = weft::quantize(values, format);
  CHECK(weft::compare(actual, expected).code_mismatches() == 3);
  CHECK(weft::compare(actual, expected, weft::EitherTie{values}).accepted_ties() == 3);
  CHECK_THAT(actual, weft::IsCloseTo(expected, weft::EitherTie{values}));
  const auto wrong = weft::quantize(tests::on_device<float>({6, 1.5, -1.75, 3, 0.5, 3.5}), format);
  CHECK(weft::compare(wrong, expected, weft::EitherTie{values}).code_mismatches() == 2);
}

TEST_CASE("against a tensor or under a tolerance, a quantized one counts by its values", "[quantize]") {
  const auto values = weft::to_device(normal(Extent{9, 100}));
  const auto quantized = weft::quantize(values, weft::mxfp8);
  CHECK_THAT(restored(quantized), weft::IsEqualTo(quantized));
  CHECK(!weft::compare(quantized, values).passed());
  CHECK(weft::compare(quantized, values, weft::Tolerance{.absolute = 1e-4, .relative = 0.13}).passed());
  CHECK(weft::compare(quantized, weft::quantize(values, weft::fp8_1x128), weft::Tolerance{1e-4, 0.2}).passed());
}

TEST_CASE("every reference reads a quantized operand as its values", "[quantize]") {
  const auto q = weft::quantize(weft::to_device(normal(Extent{2, 2, 4, 4})), weft::mxfp4);
  const auto x = restored(q);
  const auto same = [](const auto& a, const auto& b) {
    return weft::compare(a.values, b.values, weft::Bitwise{}).passed();
  };
  CHECK(same(weft::reference_gemm(q, q), weft::reference_gemm(x, x)));
  CHECK(same(weft::reference_convolution(q, q), weft::reference_convolution(x, x)));
  CHECK(same(weft::reference_pooling(q, {}), weft::reference_pooling(x, {})));
  CHECK(same(weft::reference_softmax(q), weft::reference_softmax(x)));
  CHECK(same(weft::reference_attention(x, q, q), weft::reference_attention(x, x, x)));
}
