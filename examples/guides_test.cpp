// The code of docs/guides. Each kernel is a few plain lines, in place of the fast one that you would test.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <hip/hip_runtime.h>

#include <bit>
#include <cmath>
import weft.catch2;

using weft::BFloat16;
using weft::Extent;
using weft::Index;
using weft::Tensor;

namespace {

/// Causal attention within a window. Two heads of `q` share each head of `k` and `v`.
void my_attention(const Tensor<BFloat16, 4>& q, const Tensor<BFloat16, 4>& k, const Tensor<BFloat16, 4>& v,
                  Tensor<BFloat16, 4>& output, Index window) {
  weft::fill_tensor(output, [queries = q.view(), keys = k.view(), values = v.view(), window](const Extent<4>& at) {
    const auto [sequence, head, query, feature] = at;
    float total = 0;
    float sum = 0;
    for (Index key = query > window ? query - window : 0; key <= query; ++key) {
      float score = 0;
      for (Index step = 0; step < 16; ++step)
        score += queries[{sequence, head, query, step}] * keys[{sequence, head / 2, key, step}];
      total += std::exp(score / 4);
      sum += std::exp(score / 4) * values[{sequence, head / 2, key, feature}];
    }
    return sum / total;
  });
}

/// Multiplies the rows of two matrices in MXFP8.
void my_gemm(const auto& a, const auto& b, Tensor<BFloat16, 2>& c) {
  weft::fill_tensor(c, [left = a.codes().view(), left_scales = a.scales().view(), right = b.codes().view(),
                        right_scales = b.scales().view()](const Extent<2>& at) {
    const auto value = [](const auto& codes, const auto& scales, Index row, Index step) {
      return weft::convert<float>(std::bit_cast<weft::Float8E4M3>(codes[{row, step}])) *
             weft::convert<float>(scales[{row, step / 32}]);
    };
    float sum = 0;
    for (Index step = 0; step < left.shape()[1]; ++step)
      sum += value(left, left_scales, at[0], step) * value(right, right_scales, at[1], step);
    return sum;
  });
}

} // namespace

__global__ void reverse(int* values) {
  __shared__ int tile[64];
  tile[threadIdx.x] = values[threadIdx.x];
  values[threadIdx.x] = tile[63 - threadIdx.x];
}

TEST_CASE("guide: attention") {
  Tensor<BFloat16, 4> q{Extent{1, 4, 33, 16}}; // sequence, head, position, feature
  Tensor<BFloat16, 4> k{Extent{1, 2, 33, 16}};
  Tensor<BFloat16, 4> v{k.shape()};
  weft::fill_random(q, weft::Normal{}, weft::test_seed(0));
  weft::fill_random(k, weft::Normal{}, weft::test_seed(1));
  weft::fill_random(v, weft::Normal{}, weft::test_seed(2));
  const auto expected = weft::reference_attention(q, k, v, {.causal = weft::Causal::from_end, .window_left = 15});

  Tensor<BFloat16, 4> output{q.shape()};
  my_attention(q, k, v, output, 15);
  REQUIRE_THAT(output, weft::IsCloseTo(expected, weft::AxisNames{"sequence", "head", "query", "feature"}));

  my_attention(q, k, v, output, 16);
  CHECK(weft::compare(output, expected).bounding_box().value().first[2] >= 16);
}

TEST_CASE("guide: a quantized GEMM") {
  Tensor<float, 2> x{Extent{20, 96}};
  Tensor<float, 2> w{Extent{12, 96}};
  weft::fill_random(x, weft::Normal{}, weft::test_seed(0));
  weft::fill_random(w, weft::Normal{}, weft::test_seed(1));
  const auto a = weft::quantize(x, weft::mxfp8);
  const auto b = weft::quantize(w, weft::mxfp8);

  Tensor<BFloat16, 2> c{Extent{20, 12}};
  my_gemm(a, b, c);
  REQUIRE_THAT(c, weft::IsCloseTo(weft::reference_gemm(a, weft::transpose(b))));
}

TEST_CASE("guide: a race") {
  if (!weft::Gpu::is_emulated)
    SKIP("a real GPU has no checker");
  Tensor<int, 1> values{Extent{64}};
  weft::fill_tensor(values, 1);
  reverse<<<1, 64>>>(values.data());
  CHECK_THROWS_WITH(weft::synchronize(), Catch::Matchers::ContainsSubstring("race in shared memory: tile["));
}
