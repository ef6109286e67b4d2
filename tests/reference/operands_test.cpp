// Every reference takes a `Computed`, a quantized tensor and an epilogue.
#include "catch.hpp"

#include <cstdint>
#include <functional>
#include <tuple>
#include <utility>
#include <vector>
import tests.support;
import weft;

using tests::normal;
using weft::Extent;
using weft::Tensor;

namespace {

struct Doubled {
  constexpr double operator()(double value, const auto& /*index*/) const { return 2 * value; }
};

template <std::size_t Rank>
weft::Reference<Rank> first_of(weft::Reference<Rank> result) {
  return result;
}

auto first_of(auto results) { return std::get<0>(std::move(results)); }

/// One set of values as each kind of operand.
template <std::size_t Rank>
class Operands {
public:
  explicit Operands(const Extent<Rank>& shape) : quantized_{weft::quantize(normal(shape, 1), weft::mxfp8)} {
    weft::copy_tensor(quantized_, plain_);
  }

  /// `reference(x, epilogue...)` may return several results, of which the first is checked.
  void check(const char* name, const auto& reference) const {
    INFO(name);
    const auto expected = first_of(reference(plain_));
    const auto doubled = first_of(reference(quantized_, Doubled{}));
    const auto computed = first_of(reference(weft::Computed{plain_.shape(), ElementOf{plain_.view()}}, Doubled{}));
    auto twice = weft::to_device(expected.values);
    weft::transform_tensor(twice, twice, twice, std::plus{});
    CHECK(weft::norm(twice) > 0);
    CHECK(weft::compare(doubled.values, twice, weft::Bitwise{}).passed());
    CHECK(weft::compare(computed.values, twice, weft::Bitwise{}).passed());
    CHECK(weft::norm(computed.bounds) > 1.9 * weft::norm(expected.bounds));
  }

private:
  struct ElementOf {
    weft::TensorView<const float, Rank, weft::DeviceSpace> view;
    constexpr float operator()(const Extent<Rank>& at) const { return view[at]; }
  };

  weft::QuantizedTensor<weft::Float8E8M0, Rank> quantized_;
  Tensor<float, Rank> plain_{quantized_.shape()};
};

} // namespace

TEST_CASE("the norms take every kind of operand, and an epilogue", "[reference]") {
  const Operands all{Extent{2, 6, 32}};
  const auto y = normal(Extent{2, 6, 32}, 2);
  const auto weight = normal(Extent{32}, 3);
  const auto channels = normal(Extent{6}, 4);
  all.check("layer",
            [&](const auto& x, auto... last) { return weft::reference_layer_norm(x, weight, weight, {}, last...); });
  all.check("group", [&](const auto& x, auto... last) {
    return weft::reference_group_norm(x, channels, channels, {.groups = 2}, last...);
  });
  all.check("RMS", [&](const auto& x, auto... last) { return weft::reference_rms_norm(x, weight, {}, last...); });
  all.check("residual",
            [&](const auto& x, auto... last) { return weft::reference_rms_norm(y, x, weight, {}, last...); });
  all.check("layer's gradients", [&](const auto& x, auto... last) {
    return weft::reference_layer_norm_gradients(y, x, weight, {}, last...);
  });
  all.check("RMS's gradients",
            [&](const auto& x, auto... last) { return weft::reference_rms_norm_gradients(x, y, weight, {}, last...); });
}

TEST_CASE("softmax and its kin take every kind of operand, and an epilogue", "[reference]") {
  const Operands all{Extent{2, 6, 32}};
  const auto y = normal(Extent{2, 6, 32}, 2);
  const auto per_row = normal(Extent{2, 6}, 3);
  Tensor<int, 2> classes{per_row.shape()};
  weft::fill_random(classes, weft::UniformInteger{0, 31}, weft::Seed{4});
  all.check("softmax", [&](const auto& x, auto... last) { return weft::reference_softmax(x, {}, last...); });
  all.check("logarithm", [&](const auto& x, auto... last) { return weft::reference_log_softmax(x, {}, last...); });
  all.check("gradient",
            [&](const auto& x, auto... last) { return weft::reference_softmax_gradient(x, y, {}, last...); });
  all.check("logarithm's gradient",
            [&](const auto& x, auto... last) { return weft::reference_log_softmax_gradient(y, x, {}, last...); });
  all.check("loss",
            [&](const auto& x, auto... last) { return weft::reference_cross_entropy(x, classes, {}, last...); });
  all.check("loss's gradient", [&](const auto& x, auto... last) {
    return weft::reference_cross_entropy_gradient(per_row, x, classes, {}, last...);
  });
}

TEST_CASE("activations, RoPE and the sums take every kind of operand, and an epilogue", "[reference]") {
  const Operands all{Extent{2, 6, 32}};
  const auto y = normal(Extent{2, 6, 32}, 2);
  const auto positions = normal(Extent{6}, 3);
  const auto destinations = tests::on_device<int>({1, 1});
  const auto rows = normal(Extent{5, 6}, 4);
  all.check("activation", [&](const auto& x, auto... last) { return weft::reference_activation(x, {}, last...); });
  all.check("gated", [&](const auto& x, auto... last) { return weft::reference_gated_activation(y, x, {}, last...); });
  all.check("gradient",
            [&](const auto& x, auto... last) { return weft::reference_activation_gradient(y, x, {}, last...); });
  all.check("gated gradients", [&](const auto& x, auto... last) {
    return weft::reference_gated_activation_gradients(y, x, y, {}, last...);
  });
  all.check("RoPE", [&](const auto& x, auto... last) { return weft::reference_rope(x, positions, {}, last...); });
  all.check("RoPE from tables",
            [&](const auto& x, auto... last) { return weft::reference_rope(y, x, x, {}, last...); });
  all.check("prefix sum", [&](const auto& x, auto... last) { return weft::reference_prefix_sum(x, {}, last...); });
  all.check("scatter-add", [&](const auto& x, auto... last) {
    return weft::reference_scatter_add(x, destinations, {.rows = 2}, last...);
  });
  all.check("grouped GEMM", [&](const auto& x, auto... last) {
    return weft::reference_grouped_gemm(rows, x, {.row_starts = {0, 2, 5}}, last...);
  });
}

TEST_CASE("attention and its gradients take every kind of operand, and an epilogue", "[reference]") {
  const Operands all{Extent{1, 2, 6, 32}};
  const auto y = normal(Extent{1, 2, 6, 32}, 2);
  all.check("attention", [&](const auto& x, auto... last) { return weft::reference_attention(y, x, x, {}, last...); });
  all.check("gradients",
            [&](const auto& x, auto... last) { return weft::reference_attention_gradients(y, y, x, x, {}, last...); });
}

TEST_CASE("axes that are missing in front repeat", "[reference]") {
  const auto a = normal(Extent{2, 5, 7}, 1);
  const auto b = normal(Extent{1, 7, 3}, 2);
  CHECK(weft::compare(weft::reference_gemm(a, weft::select(b, 0, 0)).values, weft::reference_gemm(a, b).values,
                      weft::Bitwise{})
            .passed());
  const auto q = normal(Extent{2, 2, 6, 8}, 3);
  const auto bias = normal(Extent{1, 1, 6, 6}, 4);
  CHECK(weft::compare(weft::reference_attention(q, q, q, weft::select(weft::select(bias, 0, 0), 0, 0)).values,
                      weft::reference_attention(q, q, q, bias).values, weft::Bitwise{})
            .passed());
}

TEST_CASE("lengths and page tables may be tensors", "[reference]") {
  const auto lengths = tests::on_device<int>({9, 4});
  const auto pages = tests::on_device<int>({1, 0, 0, -1});
  const weft::AttentionOptions options{.key_lengths = lengths, .pages = weft::reshape(pages, Extent{2, 2})};
  CHECK(options.key_lengths == std::vector<weft::Index>{9, 4});
  CHECK(options.pages == std::vector<std::vector<weft::Index>>{{1, 0}, {0, -1}});
  CHECK_THROWS_AS(weft::List<weft::Index>{normal(Extent{3}, 1)}, weft::Error);
}
