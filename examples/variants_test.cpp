// Real kernels are variants of the references. An operand that is a shape and a lambda says how they differ.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers.hpp>
import weft.catch2;

using weft::Extent;
using weft::Tensor;

TEST_CASE("attention through a page table on the device") {
  Tensor<weft::Half, 4> q{Extent{2, 4, 3, 8}};
  Tensor<weft::Half, 4> cache{Extent{6, 2, 16, 8}}; // page, head, slot, feature
  Tensor<int, 2> pages{Extent{2, 3}};
  weft::fill_random(q, weft::Normal{}, weft::test_seed(0));
  weft::fill_random(cache, weft::Normal{}, weft::test_seed(1));
  weft::fill_tensor(pages, [](const auto& at) { return 5 - at[0] - 2 * at[1]; });

  const weft::Computed paged{Extent{2, 2, 48, 8}, [table = pages.view(), pool = cache.view()](const auto& at) {
                               return pool[{table[{at[0], at[2] / 16}], at[1], at[2] % 16, at[3]}];
                             }};
  const auto expected =
      weft::reference_attention(q, paged, paged, {.causal = weft::Causal::from_end, .key_lengths = {48, 1}});

  // The second sequence has one key, in slot 0 of page 4, so its last query returns that value.
  const auto line = [](const auto& tensor, weft::Index a, weft::Index b, weft::Index c) {
    return weft::select(weft::select(weft::select(tensor, 0, a), 0, b), 0, c);
  };
  REQUIRE_THAT(line(expected.values, 1, 3, 2), weft::IsEqualTo(line(cache, 4, 1, 0)));
}

TEST_CASE("a block-scaled fp8 GEMM") {
  Tensor<weft::Float8E4M3, 2> a{Extent{8, 256}};
  Tensor<float, 2> scales{Extent{8, 2}}; // one for each 128 elements of a row
  weft::fill_random(a, weft::Normal{}, weft::test_seed(0));
  weft::fill_tensor(scales, [](const auto& at) { return 1 - at[1]; });

  const weft::Computed scaled{a.shape(), [values = a.view(), scale = scales.view()](const auto& at) {
                                return values[at] * scale[{at[0], at[1] / 128}];
                              }};
  const auto relu = [](double value, const auto&) { return value < 0 ? 0 : value; };
  const auto expected =
      weft::reference_gemm(scaled, weft::transpose(a), {.precision = {.output = weft::DataType::bfloat16}}, relu);

  // These scales leave the first block alone and drop the second.
  const auto block = weft::slice(a, 1, 0, 128);
  const auto plain = weft::reference_gemm(block, weft::transpose(block), {}, relu);
  REQUIRE_THAT(plain.values, weft::IsCloseTo(expected));
}
