// Wrong kernels that a loose bound would pass, right ones that a tight one would fail, and what a report says about
// precision. benchmarks/verdicts measures the same on many more inputs.
#include "catch.hpp"

#include <catch2/matchers/catch_matchers_string.hpp>

#include <chrono>
#include <cmath>
#include <cstdint>
#include <thread>
#include <vector>
import tests.support;
import weft;

using Catch::Matchers::ContainsSubstring;
using tests::on_device;
using weft::BFloat16;
using weft::DataType;
using weft::Extent;
using weft::Half;
using weft::Index;
using weft::Rounding;
using weft::Tensor;
using weft::Tolerance;

namespace {

template <class T, std::size_t Rank>
Tensor<T, Rank> drawn(const Extent<Rank>& shape, const auto& distribution, std::uint64_t sequence = 0) {
  Tensor<T, Rank> tensor{shape};
  weft::fill_random(tensor, distribution, weft::Seed{9, sequence});
  return tensor;
}

template <class T, std::size_t Rank>
Tensor<T, Rank> constant(const Extent<Rank>& shape, double value) {
  return drawn<T>(shape, weft::Normal{value, 0});
}

template <class T, class X>
Tensor<T, X::rank> as(const X& tensor) {
  Tensor<T, X::rank> converted{tensor.shape()};
  weft::copy_tensor(tensor, converted);
  return converted;
}

template <class T>
Tensor<T, 4> of_shape(const Extent<4>& shape, const std::vector<T>& values) {
  return weft::to_device(weft::host_view(values.data(), weft::Layout{shape}));
}

/// Multiplies in turn, passing each partial sum through `round`.
Tensor<float, 2> product(const Tensor<float, 2>& a, const Tensor<float, 2>& b, float (*round)(double)) {
  const auto left = weft::to_host(a);
  const auto right = weft::to_host(b);
  Tensor<float, 2, weft::HostSpace> c{Extent{a.shape()[0], b.shape()[1]}};
  for (const auto [row, column] : weft::indices(c)) {
    float sum = 0;
    for (Index k = 0; k < a.shape()[1]; ++k)
      sum = round(sum + double{left[{row, k}]} * right[{k, column}]);
    c[{row, column}] = sum;
  }
  return weft::to_device(c);
}

template <class T>
float to_nearest(double value) {
  return static_cast<T>(value);
}

float toward_zero_in_14_digits(double value) {
  int exponent = 0;
  const double mantissa = std::frexp(value, &exponent);
  return static_cast<float>(std::ldexp(std::trunc(std::ldexp(mantissa, 14)), exponent - 14));
}

} // namespace

TEST_CASE("a pass is not conclusive if zeros would have passed a named absolute tolerance", "[compare]") {
  const Extent shape{1000};
  const auto zeros = constant<float>(shape, 0);
  const auto tiny = constant<float>(shape, 0x1p-18);
  const Tolerance wide{.absolute = 1e-5};
  const auto result = weft::compare(tiny, tiny, wide);
  CHECK((result.passed() && !result.conclusive()));
  CHECK_THAT(result.report(), ContainsSubstring("not conclusive"));
  CHECK(weft::compare(tiny, tiny).conclusive());
  CHECK(weft::compare(zeros, zeros, wide).conclusive());
  for (const Tolerance& loose : {wide, Tolerance{.relative = 1}, Tolerance{.ulps = 1 << 30}})
    CHECK_FALSE(weft::compare(zeros, tiny, loose).passed());
  CHECK_THAT(weft::compare(zeros, tiny).report(),
             ContainsSubstring("all zeros") && ContainsSubstring("allowance: at most 38.1% used"));

  const auto one_large = on_device<float>({0x1p-18F, 1});
  CHECK(weft::compare(one_large, one_large, wide).conclusive());
  CHECK(!weft::compare(one_large, one_large, wide, weft::Mask{on_device<int>({1, 0})}).conclusive());
  const auto part = [&](Index at) {
    const auto value = weft::slice(one_large, 0, at, at + 1);
    return weft::compare(value, value, wide, weft::Shard{Extent{2}, Extent{at}});
  };
  auto merged = part(0);
  CHECK(!merged.conclusive());
  merged.merge(part(1));
  CHECK(merged.conclusive());
}

TEST_CASE("a layer norm's bound does not grow with the square of the mean", "[compare]") {
  const auto norm_of = [](const Tensor<float, 1>& x) {
    return weft::reference_layer_norm(x, constant<float>(x.shape(), 1), constant<float>(x.shape(), 0));
  };
  const auto four = norm_of(on_device<float>({2000, 2000.5, 2001, 2001.5}));
  CHECK(std::abs(tests::to_vector(four.values)[0] + 1.3416) < 1e-4);
  CHECK(!weft::compare(constant<float>(Extent{4}, 0), four).passed());
  for (const double mean : {100, 200, 3000}) {
    const auto reference = norm_of(drawn<float>(Extent{4096}, weft::Normal{mean, 1}));
    auto result = as<float>(reference.values);
    CHECK(weft::compare(result, reference).conclusive());
    weft::transform_tensor(result, result, [](float value) { return value * 0.7071F; }); // a doubled variance
    CHECK(!weft::compare(result, reference).passed());
  }
}

TEST_CASE("the operands' own types set the precision, unless it is named", "[compare]") {
  for (const Index depth : {64, 4096}) {
    const auto lowest = constant<std::int8_t>(Extent{2, depth}, -128);
    const auto reference = weft::reference_gemm(lowest, weft::transpose(lowest));
    const auto exact = static_cast<double>(16384 * depth);
    CHECK(weft::compare(as<int>(constant<double>(Extent{2, 2}, exact)), reference).passed());
    CHECK(!weft::compare(as<int>(constant<double>(Extent{2, 2}, exact + 1)), reference).passed());
    CHECK(weft::compare(constant<float>(Extent{2, 2}, exact * (1 + 0x1p-22)), reference).passed());
  }

  const auto doubles = drawn<double>(Extent{8, 100}, weft::Normal{});
  const auto reference = weft::reference_gemm(doubles, weft::transpose(doubles));
  const auto in_float = as<float>(reference.values);
  CHECK(weft::compare(in_float, reference).passed());
  CHECK(weft::compare(reference.values, reference).passed());
  CHECK(!weft::compare(as<double>(in_float), reference).passed());
  CHECK(weft::compare(as<double>(in_float), weft::reference_gemm(doubles, weft::transpose(doubles),
                                                                 {.precision = {.accumulator = DataType::float32}}))
            .passed());

  // A sink, beside which the other weights underflow in Half.
  std::vector<Half> keys(4096, 0);
  std::vector<Half> values(4096, 1);
  keys[0] = 18;
  values[0] = 0;
  const auto attend = [&](const weft::Precision& precision) {
    return weft::compare(of_shape<Half>({1, 1, 1, 1}, {0}),
                         weft::reference_attention(of_shape<Half>({1, 1, 1, 1}, {1}), of_shape({1, 1, 4096, 1}, keys),
                                                   of_shape({1, 1, 4096, 1}, values), {.precision = precision}));
  };
  CHECK(attend({}).mismatches() == 0);
  CHECK(attend({.input = DataType::float32}).mismatches() == 1);
}

TEST_CASE("a long sum fails for a few dropped terms, once its order or rounding is known", "[compare]") {
  const auto a = drawn<float>(Extent{2, 65'536}, weft::Uniform{}, 1);
  const auto b = drawn<float>(Extent{65'536, 2}, weft::Uniform{}, 2);
  const auto short_of_16 = as<float>(weft::reference_gemm(weft::slice(a, 1, 0, -16), weft::slice(b, 0, 0, -16)).values);
  const weft::Precision nearest{.accumulator = {DataType::float32, Rounding::nearest}};
  for (const weft::Precision& precision : {nearest, weft::Precision{.block = 256}})
    CHECK(!weft::compare(short_of_16, weft::reference_gemm(a, b, {.precision = precision})).passed());
  CHECK(weft::compare(product(a, b, to_nearest<float>), weft::reference_gemm(a, b, {.precision = nearest})).passed());

  const auto softmax = weft::reference_softmax(drawn<float>(Extent{131'072}, weft::Normal{}));
  auto too_large = as<float>(softmax.values);
  weft::transform_tensor(too_large, too_large, [](float value) { return value * (1 + 256.0F / 131'072); });
  CHECK(!weft::compare(too_large, softmax).passed());
}

TEST_CASE("equal terms round alike, and terms that are zero add no error", "[compare]") {
  const weft::Precision nearest{.accumulator = {DataType::float32, Rounding::nearest}};
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    tests::Random random{seed};
    const Index depth = random.between(1, 20'000);
    const auto a = constant<float>(Extent{1, depth}, static_cast<double>(random.between(1, 999)) / 1000);
    const auto b = constant<float>(Extent{depth, 1}, 0.1);
    CAPTURE(seed);
    for (const weft::Precision& precision : {weft::Precision{}, nearest})
      CHECK(weft::compare(product(a, b, to_nearest<float>), weft::reference_gemm(a, b, {.precision = precision}))
                .passed());
    const auto in_tf32 = product(as<float>(as<Half>(a)), as<float>(as<Half>(b)), to_nearest<float>);
    for (const weft::NumberFormat input : {weft::tf32, weft::NumberFormat{DataType::float16}})
      CHECK(weft::compare(in_tf32, weft::reference_gemm(a, b, {.precision = {.input = input}})).passed());
  }

  auto padded = constant<float>(Extent{1, 4096}, 0);
  const auto dense = drawn<float>(Extent{1, 8}, weft::Normal{});
  weft::copy_tensor(dense, weft::slice(padded, 1, 0, 8));
  const auto bound_of = [](const Tensor<float, 2>& row) {
    return tests::to_vector(weft::reference_gemm(row, as<float>(weft::transpose(row))).bounds);
  };
  CHECK(bound_of(padded) == bound_of(dense));
}

TEST_CASE("a report names the precision that explains small errors, and the side that they lean to", "[compare]") {
  const auto a = drawn<float>(Extent{16, 256}, weft::Normal{}, 1);
  const auto b = drawn<float>(Extent{256, 16}, weft::Normal{}, 2);
  const auto reference = weft::reference_gemm(a, b);
  const auto report = [&](const Tensor<float, 2>& c) { return weft::compare(c, reference).report(); };
  CHECK_THAT(report(product(a, b, to_nearest<Half>)),
             ContainsSubstring("{.precision = {.accumulator = weft::DataType::float16}}") &&
                 !ContainsSubstring("lean") && !ContainsSubstring("TF32"));
  CHECK_THAT(report(product(as<float>(as<Half>(a)), as<float>(as<Half>(b)), to_nearest<float>)),
             ContainsSubstring("{.input = weft::DataType::float16}") && ContainsSubstring("{.input = weft::tf32}"));
  CHECK_THAT(weft::compare(as<float>(as<BFloat16>(a)), a).report(),
             ContainsSubstring("the values were rounded to bfloat16"));
  CHECK_THAT(report(drawn<float>(Extent{16, 16}, weft::Normal{})), !ContainsSubstring("precision"));

  const auto positive = drawn<float>(Extent{16, 16}, weft::Uniform{}, 3);
  const auto truncated = product(positive, positive, toward_zero_in_14_digits);
  CHECK_THAT(weft::compare(truncated, weft::reference_gemm(positive, positive)).report(),
             ContainsSubstring("256 of the wrong values are nearer to zero than expected"));
  const weft::Precision named{.accumulator = {DataType::float32, 14, Rounding::toward_zero}};
  CHECK(weft::compare(truncated, weft::reference_gemm(positive, positive, {.precision = named})).passed());
  CHECK_REFUSED("float16 cannot be cut to 14 digits",
                weft::reference_gemm(a, b, {.precision = {.accumulator = {DataType::float16, 14, Rounding::nearest}}}));
}

TEST_CASE("a tolerance adds to a reference's bounds, and can allow NaN", "[compare]") {
  const auto reference = weft::reference_softmax(on_device<float>({0, 0}));
  const auto off = on_device<float>({0.5, 0.51F});
  CHECK(!weft::compare(off, reference, Tolerance{.absolute = 0.009}).passed());
  CHECK(weft::compare(off, reference, Tolerance{.absolute = 0.011}).passed());
  const auto nans = on_device<float>({NAN, NAN});
  CHECK(!weft::compare(nans, weft::reference_softmax(nans)).passed());
  CHECK(weft::compare(nans, weft::reference_softmax(nans), Tolerance{.matching_nans = true}).passed());
}

TEST_CASE("a narrow float passes against its source, and fails against what it cannot hold", "[compare]") {
  const auto source = drawn<float>(Extent{5000}, weft::Normal{0, 0.01});
  CHECK(weft::compare(as<weft::Float8E4M3>(source), source).passed());
  CHECK(weft::compare(source, as<weft::Float8E4M3Fnuz>(source)).passed());
  CHECK(weft::compare(as<weft::Float8E5M2>(source), source).passed());
  CHECK(!weft::compare(on_device<Half>({65504}), on_device<float>({1e30F}), Tolerance{.ulps = 1}).passed());
  CHECK(!weft::compare(on_device<Half>({65504}), on_device<double>({1e30}), Tolerance{.ulps = 1}).passed());
  CHECK(!weft::compare(on_device<float>({0x1.fffffep127F}), on_device<double>({1e300}), Tolerance{.ulps = 1}).passed());
}

TEST_CASE("a mask of bool, or a bias of minus infinity, hides a key that is then never read", "[compare]") {
  const auto q = of_shape<float>({1, 1, 1, 1}, {0});
  const auto k = of_shape<float>({1, 1, 2, 1}, {1, NAN});
  const auto v = of_shape<float>({1, 1, 2, 1}, {10, NAN});
  const auto bias = of_shape<float>({1, 1, 1, 2}, {0, -INFINITY});
  CHECK(tests::to_vector(weft::reference_attention(q, k, v, bias).values) == std::vector<double>{10});
  CHECK(tests::to_vector(weft::reference_attention(q, k, v, as<bool>(of_shape<float>({1, 1, 1, 2}, {1, 0}))).values) ==
        std::vector<double>{10});
}

TEST_CASE("pooling in ceil mode counts the padding, and nothing beyond it", "[compare]") {
  const auto x = on_device<float>({2, 4, 6, 8});
  const weft::PoolingOptions<1> options{.kind = weft::Pooling::average_with_padding,
                                        .window = {3},
                                        .stride = {2},
                                        .left_padding = {1},
                                        .right_padding = {1},
                                        .ceil_mode = true};
  CHECK(tests::to_vector(weft::reference_pooling(weft::reshape(x, Extent{1, 1, 4}), options).values) ==
        std::vector<double>{2, 6, 4});
}

TEST_CASE("the Cpu waits for the stream before it reads memory that both can touch", "[compare]") {
  Tensor<float, 2, weft::ManagedSpace> shared{Extent{1, 1}};
  const auto host = weft::to_host(constant<float>(Extent{1, 1}, 2));
  const auto other = weft::to_host(constant<float>(Extent{1, 1}, 3));
  const auto five = constant<float>(Extent{1, 1}, 5);
  const auto becomes_five_late = [&]() -> const auto& {
    weft::synchronize();
    shared[{0, 0}] = 0;
    weft::current_stream().add_callback(
        [](const weft::Status&) { std::this_thread::sleep_for(std::chrono::milliseconds{50}); });
    weft::copy_tensor(five, shared);
    return shared;
  };
  CHECK(weft::reference_gemm(becomes_five_late(), host).values[{0, 0}] == 10);
  CHECK(weft::reference_layer_norm(host, host, becomes_five_late()).values[{0, 0}] == 5);
  CHECK(weft::compare(host, other, weft::Bounds{becomes_five_late()}).passed());
  CHECK(!weft::compare(host, other, weft::Mask{becomes_five_late()}).passed());
}
