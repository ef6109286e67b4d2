// A whole mixture-of-experts layer in bfloat, judged by a chain of references.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers.hpp>

#include <cmath>
#include <vector>
import weft.catch2;

using weft::BFloat16;
using weft::Extent;
using weft::Index;
using weft::Tensor;

namespace {

constexpr Index tokens = 24;
constexpr Index features = 64;
constexpr Index hidden = 48;
constexpr Index experts = 4;
constexpr Index chosen = 2;

template <std::size_t Rank>
Tensor<BFloat16, Rank> normal(const Extent<Rank>& shape, double deviation, int draw) {
  Tensor<BFloat16, Rank> values{shape};
  weft::fill_random(values, weft::Normal{0, deviation}, weft::test_seed(draw));
  return values;
}

struct Layer {
  Tensor<BFloat16, 2> x = normal(Extent{tokens, features}, 1, 0);
  Tensor<BFloat16, 2> router = normal(Extent{features, experts}, 0.125, 1);
  Tensor<BFloat16, 3> gate = normal(Extent{experts, features, hidden}, 0.125, 2);
  Tensor<BFloat16, 3> up = normal(Extent{experts, features, hidden}, 0.125, 3);
  Tensor<BFloat16, 3> down = normal(Extent{experts, hidden, features}, 0.125, 4);
};

struct LayerResult {
  Tensor<int, 2> choices{Extent{tokens, chosen}};
  Tensor<BFloat16, 2> y{Extent{tokens, features}};
};

/// The kernel under test. A thread takes a token.
LayerResult run(const Layer& layer, float temperature) {
  LayerResult result;
  weft::tensor_foreach(Extent{tokens}, [x = layer.x.view(), router = layer.router.view(), gate = layer.gate.view(),
                                        up = layer.up.view(), down = layer.down.view(), choices = result.choices.view(),
                                        y = result.y.view(), temperature](const Extent<1>& at) {
    const Index token = at[0];
    const auto times_token = [&](const auto& weight_of) {
      float sum = 0;
      for (Index k = 0; k < features; ++k)
        sum += x[{token, k}] * weight_of(k);
      return sum;
    };
    int best[chosen]{};
    float logits[chosen]{-INFINITY, -INFINITY};
    for (int expert = 0; expert < experts; ++expert) {
      const float logit = times_token([&](Index k) { return router[{k, expert}]; });
      for (int place = chosen - 1; place >= 0 && logit > logits[place]; --place) {
        best[1] = best[place];
        logits[1] = logits[place];
        best[place] = expert;
        logits[place] = logit;
      }
    }
    float sums[features]{};
    for (int place = 0; place < chosen; ++place) {
      const int expert = choices[{token, place}] = best[place];
      const float share = 1 / (1 + std::exp((logits[1 - place] - logits[place]) / temperature));
      for (Index unit = 0; unit < hidden; ++unit) {
        const float gated = times_token([&](Index k) { return gate[{expert, k, unit}]; });
        const BFloat16 inner =
            gated / (1 + std::exp(-gated)) * times_token([&](Index k) { return up[{expert, k, unit}]; });
        for (Index k = 0; k < features; ++k)
          sums[k] += share * inner * down[{expert, unit, k}];
      }
    }
    for (Index k = 0; k < features; ++k)
      y[{token, k}] = sums[k];
  });
  return result;
}

/// It follows the kernel's own choices, since a near tie may go either way.
weft::Reference<2> expected_output(const Layer& layer, const weft::Reference<2>& logits,
                                   const Tensor<int, 2>& choices) {
  // Sort the pairs of a token and a place by their expert.
  const auto on_host = weft::to_host(choices);
  weft::GroupedGemmOptions by_expert{.row_starts = {0}};
  Tensor<Index, 2, weft::HostSpace> sorted{Extent{tokens * chosen, 2}};
  for (int expert = 0; expert < experts; ++expert) {
    for (const auto [token, place] : weft::indices(on_host))
      if (on_host[{token, place}] == expert) {
        sorted[{std::ssize(by_expert.rows), 0}] = token;
        sorted[{std::ssize(by_expert.rows), 1}] = place;
        by_expert.rows.push_back(token);
      }
    by_expert.row_starts.push_back(std::ssize(by_expert.rows));
  }
  const auto pairs = weft::to_device(sorted);

  const auto shares = weft::reference_softmax(weft::reference_rearranged(
      logits, choices.shape(), [expert = choices.view()](const Extent<2>& at) { return Extent{at[0], expert[at]}; }));
  const auto weights =
      weft::reference_rearranged(shares, Extent{tokens * chosen}, [pair = pairs.view()](const Extent<1>& at) {
        return Extent{pair[{at[0], 0}], pair[{at[0], 1}]};
      });
  // Each step's precision says how the kernel keeps that step's result.
  const auto inner = weft::reference_gated_activation(weft::reference_grouped_gemm(layer.x, layer.gate, by_expert),
                                                      weft::reference_grouped_gemm(layer.x, layer.up, by_expert),
                                                      {weft::Activation::silu, {.output = weft::DataType::bfloat16}});
  const auto outputs = weft::reference_grouped_gemm(inner, layer.down, {.row_starts = by_expert.row_starts});
  return weft::reference_scatter_add(outputs, weft::select(pairs, 1, 0), weights, {.rows = tokens});
}

} // namespace

TEST_CASE("a mixture-of-experts layer") {
  const Layer layer;
  const LayerResult result = run(layer, 1);
  const auto logits = weft::reference_gemm(layer.x, layer.router);
  REQUIRE_THAT(result.choices, weft::IsTopKOf(logits, {.sorted = true}));
  const auto expected = expected_output(layer, logits, result.choices);
  CHECK_THAT(result.y, weft::IsCloseTo(expected, weft::AxisNames{"token", "feature"}));

  // After six steps, the bounds still tell a router whose temperature is a little off.
  CHECK_FALSE(weft::compare(run(layer, 1.1F).y, expected).passed());
}
