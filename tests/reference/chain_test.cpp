// References as the operands of others, and the rules of the references for language models.
#include "catch.hpp"

#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <vector>
import tests.support;
import weft;
import weft.kernel;

using Catch::Matchers::ContainsSubstring;
using tests::normal;
using weft::BFloat16;
using weft::DataType;
using weft::Extent;
using weft::Index;
using weft::Tensor;

namespace {

template <class T, std::size_t Rank>
using HostTensor = Tensor<T, Rank, weft::HostSpace>;

constexpr double infinity = std::numeric_limits<double>::infinity();

template <class T, std::size_t Rank>
Tensor<T, Rank> stored_as(const weft::Reference<Rank>& reference) {
  Tensor<T, Rank> values{reference.values.shape()};
  weft::copy_tensor(reference.values, values);
  return values;
}

template <class T>
Tensor<T, 1> row_of(const std::vector<T>& values) {
  return weft::to_device(weft::host_view(values.data(), weft::Layout{Extent{std::ssize(values)}}));
}

bool are_same(const auto& a, const auto& b) {
  return weft::compare(a.values, b.values, weft::Bitwise{}).passed() &&
         weft::compare(a.bounds, b.bounds, weft::Bitwise{}).passed();
}

enum class NormBug : unsigned char { none, n_minus_one, narrow_sum, truncates, rounds_before_weight };

HostTensor<BFloat16, 2> rms_norm(const HostTensor<BFloat16, 2>& x, const HostTensor<BFloat16, 1>& weight, NormBug bug) {
  HostTensor<BFloat16, 2> y{x.shape()};
  const auto [rows, columns] = x.shape();
  for (Index row = 0; row < rows; ++row) {
    float lanes[32]{};
    const auto add = [&](float a, float b) { return bug == NormBug::narrow_sum ? float{BFloat16{a + b}} : a + b; };
    for (Index column = 0; column < columns; ++column)
      lanes[column % 32] = add(lanes[column % 32], x[{row, column}] * x[{row, column}]);
    for (int width = 16; width > 0; width /= 2)
      for (int lane = 0; lane < width; ++lane)
        lanes[lane] = add(lanes[lane], lanes[lane + width]);
    const float factor = 1 / std::sqrt(lanes[0] / static_cast<float>(columns - (bug == NormBug::n_minus_one)) + 1e-5F);
    for (Index column = 0; column < columns; ++column) {
      const float normalised = x[{row, column}] * factor;
      const float result =
          (bug == NormBug::rounds_before_weight ? float{BFloat16{normalised}} : normalised) * weight[column];
      y[{row, column}] =
          bug == NormBug::truncates ? std::bit_cast<float>(std::bit_cast<std::uint32_t>(result) & 0xffff'0000) : result;
    }
  }
  return y;
}

} // namespace

TEST_CASE("an RMS norm in bfloat fails for N - 1, for a bfloat sum, and for a truncated result", "[reference]") {
  const auto x = weft::to_host(normal<BFloat16>(Extent{8, 1024}, 1));
  const auto weight = weft::to_host(normal<BFloat16>(Extent{1024}, 2));
  const auto expected = weft::reference_rms_norm(x, weight);
  CHECK(weft::compare(rms_norm(x, weight, NormBug::none), expected).passed());
  for (const NormBug bug : {NormBug::n_minus_one, NormBug::narrow_sum, NormBug::truncates})
    CHECK_FALSE(weft::compare(rms_norm(x, weight, bug), expected).passed());
  CHECK(weft::compare(rms_norm(x, weight, NormBug::rounds_before_weight), expected).passed());
  CHECK_FALSE(weft::compare(rms_norm(x, weight, NormBug::rounds_before_weight),
                            weft::reference_rms_norm(x, weight, {.rounds_before_weight = false}))
                  .passed());

  const auto rounded = weft::reference_rms_norm(x, weight, {.rounds_before_weight = true});
  CHECK(weft::compare(rms_norm(x, weight, NormBug::rounds_before_weight), rounded).passed());
  CHECK_FALSE(weft::compare(rms_norm(x, weight, NormBug::n_minus_one), rounded).passed());
}

TEST_CASE("the gradient of an RMS norm's weight may round its terms, but not be 0.6% off", "[reference]") {
  const auto x = normal<BFloat16>(Extent{48, 2048}, 1);
  const auto dy = normal<BFloat16>(Extent{48, 2048}, 2);
  Tensor<BFloat16, 1> ones{Extent{2048}};
  weft::fill_tensor(ones, 1);
  const auto expected = std::get<1>(weft::reference_rms_norm_gradients(dy, x, ones));
  const auto normalised = stored_as<BFloat16>(weft::reference_rms_norm(x, ones));
  const auto terms = stored_as<BFloat16>(weft::reference_transform(std::multiplies{}, dy, normalised));
  const auto sums = weft::reference_sum(terms, Extent{0});
  CHECK(weft::compare(stored_as<BFloat16>(sums), expected).passed());
  const auto scaled = weft::reference_transform([](double sum) { return 0.994 * sum; }, sums.values);
  CHECK_FALSE(weft::compare(stored_as<BFloat16>(scaled), expected).passed());
}

TEST_CASE("each reference carries the bounds of an operand that is one", "[reference]") {
  const auto source = normal<float>(Extent{2, 4, 12, 16}, 1);
  const auto other = normal<float>(Extent{2, 4, 12, 16}, 2);
  const auto weight = normal<float>(Extent{16}, 3);
  const auto channels = normal<float>(Extent{4}, 4);
  const auto filters = normal<float>(Extent{5, 4, 3, 3}, 5);
  // The kernel keeps the first step's result in bfloat, and is exact from there on.
  const auto first = weft::reference_activation(source, {weft::Activation::gelu, {.output = DataType::bfloat16}});
  const auto kept = stored_as<BFloat16>(first);
  const auto check_step = [&](const char* name, const auto& step) {
    INFO(name);
    const auto actual = stored_as<float>(step(kept));
    const auto result = weft::compare(actual, step(first));
    CHECK(result.passed());
    CHECK(result.share_of_allowance() > 0.03);
    CHECK_FALSE(weft::compare(actual, step(first.values)).passed());
  };
  const weft::Precision in_float{.input = DataType::float32};
  check_step("left of a GEMM", [&](const auto& x) { return weft::reference_gemm(x, weft::transpose(other, 2, 3)); });
  check_step("added to a GEMM",
             [&](const auto& x) { return weft::reference_gemm(weft::slice(other, 3, 0, 12), other, x, {.beta = 2}); });
  check_step("convolution",
             [&](const auto& x) { return weft::reference_convolution(x, filters, {.left_padding = {1, 1}}); });
  check_step("largest", [&](const auto& x) { return weft::reference_pooling(x, {}); });
  check_step("average", [&](const auto& x) { return weft::reference_pooling(x, {weft::Pooling::average}); });
  check_step("softmax", [&](const auto& x) { return weft::reference_softmax(x); });
  check_step("log-softmax", [&](const auto& x) { return weft::reference_log_softmax(x); });
  check_step("layer norm", [&](const auto& x) { return weft::reference_layer_norm(x, weight, weight); });
  check_step("group norm", [&](const auto& x) { return weft::reference_group_norm(x, channels, channels); });
  check_step("RMS norm", [&](const auto& x) { return weft::reference_rms_norm(x, weight); });
  check_step("its gradient",
             [&](const auto& x) { return std::get<0>(weft::reference_rms_norm_gradients(x, other, weight)); });
  check_step("gated",
             [&](const auto& x) { return weft::reference_gated_activation(x, other, {.precision = in_float}); });
  check_step("RoPE", [&](const auto& x) {
    return weft::reference_rope(x, weft::slice(weight, 0, 0, 12), {.precision = in_float});
  });
  check_step("prefix sum", [&](const auto& x) { return weft::reference_prefix_sum(x); });
  check_step("queries", [&](const auto& x) { return weft::reference_attention(x, other, source); });
  check_step("values", [&](const auto& x) { return weft::reference_attention(other, source, x); });
  check_step("attention's gradient",
             [&](const auto& x) { return std::get<1>(weft::reference_attention_gradients(x, other, source, other)); });
  check_step("a function", [&](const auto& x) {
    return weft::reference_transform([](double a, double b) { return a * a - b; }, x, weight);
  });
}

TEMPLATE_TEST_CASE("a step that names no output may be kept in its operands' type", "[reference]", BFloat16,
                   weft::Half) {
  const auto x = normal<TestType>(Extent{48, 32}, 1);
  const auto w = normal<TestType>(Extent{32, 64}, 2);
  const auto bent = [](const auto& from) {
    return weft::reference_transform([](double value) { return value * value - 30; }, from);
  };
  const auto product = stored_as<TestType>(weft::reference_gemm(x, w));
  const auto kept = stored_as<TestType>(bent(product));
  const auto actual = stored_as<TestType>(weft::reference_prefix_sum(kept));
  CHECK(weft::compare(actual, weft::reference_prefix_sum(bent(weft::reference_gemm(x, w)))).passed());
  const auto in_float = weft::reference_gemm(x, w, {.precision = {.output = DataType::float32}});
  CHECK_FALSE(weft::compare(actual, weft::reference_prefix_sum(bent(in_float))).passed());

  // The second score is the larger by less than that type shows.
  const auto scores = row_of<TestType>({1, 1, 0.9F});
  const auto nudges = row_of<TestType>({0, 0x1p-12F, 0});
  const auto chooses = [&](int index, const weft::Precision& precision) {
    const auto sums = weft::reference_transform({.precision = precision}, std::plus{}, scores, nudges);
    return weft::compare_top_k(row_of<int>({index}), sums).passed();
  };
  CHECK(chooses(0, {}));
  CHECK_FALSE(chooses(2, {}));
  CHECK_FALSE(chooses(0, {.output = DataType::float32}));
}

TEST_CASE("a sum or a loss stays in float for the next step", "[reference]") {
  const auto logits = normal<BFloat16>(Extent{3, 2048}, 1);
  const auto check_step = [](const auto& first) {
    const auto expected = weft::reference_transform([](double sum) { return sum / 3; }, first);
    const auto scaled = weft::reference_transform([](double value) { return 1.002 * value; }, expected.values);
    CHECK(weft::compare(stored_as<float>(expected), expected).passed());
    CHECK_FALSE(weft::compare(stored_as<float>(scaled), expected).passed());
  };
  check_step(weft::reference_sum(logits, Extent{1}));
  check_step(weft::reference_cross_entropy(logits, row_of<int>({0, 1, 2})));
}

TEMPLATE_TEST_CASE("a GELU may take the hardware's tanh, but not be the other GELU", "[reference]", BFloat16,
                   weft::Half) {
  const auto x = normal<TestType>(Extent{20'000}, 1);
  const auto expected = weft::reference_activation(x, {weft::Activation::gelu_tanh});
  const auto with_tangent_times = [&](double factor) {
    auto y = weft::to_host(x);
    for (Index at = 0; at < y.numel(); ++at) {
      const double value = y[at];
      const double tangent = std::tanh(0.7978845608028654 * (value + 0.044715 * value * value * value));
      y[at] = weft::convert<TestType>(0.5 * value * (1 + factor * tangent));
    }
    return y;
  };
  CHECK(weft::compare(with_tangent_times(1 - 0x1p-16), expected).passed());
  CHECK_FALSE(weft::compare(with_tangent_times(1 - 0x1p-12), expected).passed());
  CHECK_FALSE(
      weft::compare(stored_as<TestType>(weft::reference_activation(x, {weft::Activation::gelu})), expected).passed());
}

TEST_CASE("a function of the user's broadcasts its operands, and a rearranged reference keeps its bounds",
          "[reference]") {
  const auto a = normal<float>(Extent{3, 1}, 1);
  const auto b = normal<float>(Extent{4}, 2);
  const auto outer = weft::reference_transform([](double left, double right) { return left * right; }, a, b);
  const auto product = weft::reference_gemm(a, weft::reshape(b, Extent{1, 4}));
  CHECK(weft::compare(outer.values, product.values, weft::Bitwise{}).passed());
  CHECK_THROWS_WITH(
      weft::reference_transform([](double left, double right) { return left + right; }, b, weft::select(a, 1, 0)),
      ContainsSubstring("does not broadcast"));

  const auto turned = weft::reference_rearranged(outer, [](const auto& tensor) { return weft::transpose(tensor); });
  CHECK(weft::compare(turned.bounds, weft::transpose(outer.bounds), weft::Bitwise{}).passed());
  CHECK(are_same(turned, weft::reference_rearranged(outer, Extent{4, 3},
                                                    [](const Extent<2>& at) { return Extent{at[1], at[0]}; })));
  const auto outside =
      weft::reference_rearranged(outer, Extent{2}, [](const Extent<1>& at) { return Extent{at[0] - 1, 0}; });
  CHECK(weft::compare(row_of<float>({0, 0}), outside).statistics().expected_nans == 1);
}

TEST_CASE("a reference has the same bits for any layout and kind of operand, and on the Cpu", "[reference]") {
  const auto x = normal<weft::Half>(Extent{1, 2, 70, 600}, 1);
  Tensor<weft::Half, 4> turned{weft::Layout{x.shape(), weft::PackedLeftLayout{}}};
  weft::copy_tensor(x, turned);
  const auto on_host = weft::to_host(x);
  const weft::Computed computed{x.shape(), [view = x.view()](const Extent<4>& at) { return view[at]; }};
  const auto check_all = [&](const auto& reference) {
    const auto expected = reference(x);
    CHECK(are_same(reference(turned), expected));
    CHECK(are_same(reference(computed), expected));
    const auto by_cpu = reference(on_host); // which sums a product's squares with more digits
    CHECK(weft::compare(by_cpu.values, expected.values, weft::Bitwise{}).passed());
    CHECK(weft::compare(by_cpu.bounds, expected.bounds, weft::Tolerance{.relative = 0.005}).passed());
  };
  check_all([](const auto& a) { return weft::reference_attention(a, a, a, {.causal = weft::Causal::from_end}); });
  check_all([](const auto& a) { return weft::reference_convolution(a, a); });
  check_all([](const auto& a) { return weft::reference_log_softmax(a); });
  check_all([](const auto& a) { return weft::reference_prefix_sum(a); });
  check_all([](const auto& a) { return weft::reference_activation(a, {weft::Activation::gelu}); });
}

TEST_CASE("a NaN reaches only the results that depend on it", "[reference]") {
  const auto nans_in = [](const auto& reference) {
    return weft::compare(reference.values, reference.values).statistics().actual_nans;
  };
  auto v = weft::to_host(normal<float>(Extent{1, 1, 40, 8}, 1));
  const auto q = weft::to_host(normal<float>(Extent{1, 1, 40, 8}, 2));
  v[{0, 0, 30, 3}] = std::numeric_limits<float>::quiet_NaN();
  CHECK(nans_in(weft::reference_attention(q, q, v, {.causal = weft::Causal::from_start})) == 10);
  CHECK(nans_in(weft::reference_attention(q, v, q, {.causal = weft::Causal::from_start, .window_left = 2})) == 3 * 8);

  // Padding is not multiplied by a weight, so only the windows that have this tap inside the image give NaN.
  auto filters = weft::to_host(normal<float>(Extent{4, 1, 3, 3}, 3));
  filters[{0, 0, 0, 0}] = std::numeric_limits<float>::quiet_NaN();
  CHECK(nans_in(weft::reference_convolution(q, filters, {.left_padding = {1, 1}, .right_padding = {1, 1}})) == 39 * 7);
}

TEST_CASE("a query's bounds follow the values that it sees, whatever the hidden ones are", "[reference]") {
  constexpr Index seen = 37;
  const auto q = normal<weft::Half>(Extent{1, 2, 70, 16}, 1);
  const auto first_rows = [&](const auto& tensor) { return weft::slice(tensor, 2, 0, seen); };
  const auto attend = [&](const auto& queries, const auto& v) {
    return weft::reference_attention(
        queries, queries, v, {.scale = 2, .causal = weft::Causal::from_start, .precision = {DataType::float16}});
  };
  auto v = normal<float>(Extent{1, 2, 70, 20}, 2);
  const auto plain = attend(q, v);
  for (const double later : {0.0, 0x1p40, 0x1p100, infinity, std::nan("")}) {
    CAPTURE(later);
    weft::fill_tensor(weft::slice(v, 2, seen, 70), static_cast<float>(later));
    const auto check_rows = [&](const auto& own) {
      CHECK(weft::compare(first_rows(own.values), first_rows(plain.values), weft::Tolerance{1e-14}).passed());
      CHECK(
          weft::compare(first_rows(own.bounds), first_rows(plain.bounds), weft::Tolerance{.relative = 0.01}).passed());
    };
    check_rows(attend(q, v));
    check_rows(attend(weft::to_host(q), weft::to_host(v)));
  }
}

TEST_CASE("a sink that takes nearly all the weight scales the bounds as it does the values", "[reference]") {
  const auto q = normal<float>(Extent{1, 1, 4, 8}, 1);
  const auto k = normal<float>(Extent{1, 1, 2000, 8}, 2);
  const weft::Computed v{k.shape(), [](const Extent<4>& at) { return at[2] % 2 == 0 ? 1e-3F : -1e-3F; }};
  const auto bound_under = [&](double sink) {
    const weft::Precision wide{DataType::float32, DataType::float32, DataType::float64};
    return weft::max_value(weft::reference_attention(q, k, v, {.sinks = {sink}, .precision = wide}).bounds) *
           std::exp(sink);
  };
  const double ratio = bound_under(60) / bound_under(30);
  CHECK((ratio > 1 && ratio < 2));
}

TEST_CASE("minus infinity is a logit like any other", "[reference]") {
  const auto logits = row_of<double>({0, -infinity, 0});
  const auto expected = weft::reference_log_softmax(logits);
  CHECK(weft::compare(row_of<double>({-std::log(2), -infinity, -std::log(2)}), expected).passed());
  const weft::Computed first{Extent<0>{}, [](const Extent<0>&) { return 0; }};
  const weft::Computed one{Extent<0>{}, [](const Extent<0>&) { return 1.0; }};
  CHECK(weft::compare(row_of<float>({-0.5, 0, 0.5}), weft::reference_cross_entropy_gradient(one, logits, first))
            .passed());
  CHECK_FALSE(
      weft::compare(row_of<float>({-0.5, 1e-6, 0.5}), weft::reference_cross_entropy_gradient(one, logits, first))
          .passed());
}

TEST_CASE("no bound lets a wild value pass, or refuses an exact one", "[reference]") {
  const auto x = row_of<float>({1.5, 2.5, 3.5});
  const auto masked = weft::reference_transform([](double value, double position) { return position <= 1 ? value : 0; },
                                                x, row_of<int>({0, 1, 2}));
  CHECK(weft::compare(row_of<float>({1.5, 2.5, 0}), masked).passed());
  CHECK_FALSE(weft::compare(row_of<float>({1.5, 0, 0}), masked).passed());

  const auto q = normal<float>(Extent{1, 1, 8, 16}, 1);
  const weft::Computed hiding{Extent{1, 1, 1, 1},
                              [](const Extent<4>&) { return std::numeric_limits<float>::lowest(); }};
  CHECK(weft::max_value(weft::reference_attention(q, q, q, hiding).bounds) < 30);
  CHECK(weft::max_value(weft::reference_softmax(row_of<float>({-1e9, -1e9})).bounds) < 1.01);

  const auto overflowed = weft::reference_rms_norm(row_of<double>({1, 1, infinity}), x);
  CHECK(
      weft::compare(row_of<float>({0, 0, std::nanf("")}), overflowed, weft::Tolerance{.matching_nans = true}).passed());
}

TEST_CASE("sums of integers are exact", "[reference]") {
  const auto counts = row_of<int>({1 << 30, 1, 2, 3});
  CHECK(weft::compare(row_of<int>({0, 1 << 30, (1 << 30) + 1, (1 << 30) + 3}),
                      weft::reference_prefix_sum(counts, {.exclusive = true}))
            .passed());
  CHECK(weft::compare(row_of<int>({(1 << 30) + 3, 0, 1}),
                      weft::reference_scatter_add(counts, row_of<int>({0, 2, -1, 0}), {.rows = 3}))
            .passed());
  CHECK_FALSE(weft::compare(row_of<int>({(1 << 30) + 2, 0, 1}),
                            weft::reference_scatter_add(counts, row_of<int>({0, 2, -1, 0}), {.rows = 3}))
                  .passed());
}

TEST_CASE("a prefix sum is right along any axis, over many chunks and blocks", "[reference]") {
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    tests::Random random{seed};
    HostTensor<int, 3> x{seed < 2 ? Extent<3>{2, 5000, 1 + seed} : random.shape<3>(20'000)};
    weft::fill_random(x, weft::UniformInteger{-99, 99}, weft::Seed{seed});
    const weft::PrefixSumOptions options{seed < 2 ? 1 : random.between(0, 2), random.one_in(2)};
    HostTensor<int, 3> sums{x.shape()};
    for (const auto& at : weft::NdIter{x.shape()}) {
      Extent<3> before = at;
      sums[at] = options.exclusive ? 0 : x[at];
      if (before[options.axis]-- > 0)
        sums[at] += sums[before] + (options.exclusive ? x[before] : 0);
    }
    CAPTURE(seed);
    CHECK(weft::compare(sums, weft::reference_prefix_sum(weft::to_device(x), options).values, weft::Tolerance{})
              .passed());
  }
}

TEST_CASE("attention's memory stays linear in the length", "[reference]") {
  const auto peak_at = [](Index length) {
    const auto x = normal<float>(Extent{1, 1, length, 4}, 1);
    weft::TrackingResource counted{weft::DeviceResource{}};
    const auto previous = weft::set_default_resource<weft::DeviceSpace>(counted);
    weft::detail::plan_limits().reference_cells = 1 << 16;
    static_cast<void>(weft::reference_attention(x, x, x));
    weft::detail::plan_limits() = {};
    weft::set_default_resource<weft::DeviceSpace>(previous);
    return counted.statistics().peak_live_bytes;
  };
  CHECK(peak_at(1024) < 2 * peak_at(256));
}

TEST_CASE("the references name what is wrong with a call", "[reference]") {
  const auto x = normal<float>(Extent{2, 2, 6, 8}, 1);
  const auto matrix = normal<float>(Extent{3, 8}, 2);
  const auto row = normal<float>(Extent{7}, 3);
  const auto refuses = [&](const weft::AttentionOptions& options, const char* cause) {
    CHECK_THROWS_WITH(weft::reference_attention(x, x, x, options), ContainsSubstring(cause));
  };
  refuses({.window_left = -1}, "leave it out for no limit");
  refuses({.softcap = -1}, "the softcap -1");
  refuses({.sinks = {1, 2, 3}}, "3 sinks for 2 heads");
  refuses({.query_starts = {0, 3, 6}}, "must have length 1");
  refuses({.pages = {{0}, {2}}}, "sequence 1 has the page 2");
  refuses({.pages = {{0}}}, "2 sequences of queries and 1 of keys");
  refuses({.key_lengths = {7, 1}, .pages = {{0}, {1}}}, "from 0 to 6");
  CHECK_THROWS_WITH(weft::reference_rms_norm(x, row), ContainsSubstring("not the last axes"));
  CHECK_THROWS_WITH(weft::reference_rope(x, row), ContainsSubstring("does not broadcast"));
  CHECK_THROWS_WITH(weft::reference_rope(row, row), ContainsSubstring("in pairs"));
  CHECK_THROWS_WITH(weft::reference_cross_entropy(matrix, row_of<int>({0, 8, 1})),
                    ContainsSubstring("target 8 is none of the 8 classes"));
  CHECK_THROWS_WITH(weft::reference_scatter_add(row, row, {.rows = 2}), ContainsSubstring("is no index"));
  CHECK_THROWS_WITH(
      weft::reference_grouped_gemm(matrix, weft::transpose(weft::select(x, 0, 0), 1, 2), {.row_starts = {0, 3, 2}}),
      ContainsSubstring("entry 2 is 2"));
}
