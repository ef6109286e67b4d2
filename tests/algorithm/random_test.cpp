#include "catch.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <cstdint>
#include <map>
#include <span>
#include <vector>
import tests.support;
import weft;
import weft.kernel;

using weft::Extent;
using weft::Seed;

namespace {

template <class T>
std::vector<T> draw(const auto& distribution, weft::Index count = 1 << 18) {
  weft::Tensor<T, 1> values{Extent{count}};
  weft::fill_random(values, distribution, Seed{42, 7});
  return tests::to_vector(values);
}

/// FNV-1a.
std::uint64_t hash_of(std::span<const std::byte> bytes) {
  std::uint64_t hash = 0xcbf2'9ce4'8422'2325;
  for (const std::byte byte : bytes)
    hash = (hash ^ static_cast<std::uint64_t>(byte)) * 0x100'0000'01b3;
  return hash;
}

template <class T>
std::uint64_t fingerprint(const auto& distribution) {
  weft::Tensor<T, 1> values{Extent{50'001}};
  weft::fill_random(values, distribution, Seed{42, 7});
  return hash_of(std::as_bytes(std::span{weft::to_host(values).buffer()}));
}

/// Kolmogorov and Smirnov's statistic, which a true sample takes above 1.95 once in a thousand.
double distance_from(auto values, const auto& cumulative) {
  std::ranges::sort(values);
  const auto count = static_cast<double>(values.size());
  double largest = 0;
  for (double below = 0; const double value : values)
    largest = std::max(largest, std::abs(cumulative(value) - below++ / count));
  return largest * std::sqrt(count);
}

} // namespace

// Users' seeds depend on these numbers. If one changes, the code is wrong, not the test.
TEST_CASE("a seed gives the same values for good", "[algorithm]") {
  weft::Tensor<float, 1> first{Extent{2}};
  weft::fill_random(first, weft::Uniform{}, Seed{0});
  CHECK(tests::to_vector(first) == std::vector{0x6627e8p-24F, 0xe169c5p-24F});

  CHECK(fingerprint<float>(weft::Uniform{-3, 7}) == 0x5a72'435b'898b'63bbU);
  CHECK(fingerprint<double>(weft::Uniform{-3, 7}) == 0xee48'e7d3'b302'e5a9U);
  CHECK(fingerprint<weft::Half>(weft::Uniform{0, 1}) == 0xe660'27db'b72b'26abU);
  CHECK(fingerprint<float>(weft::Normal{1, 2}) == 0x840e'd6b8'fd50'902dU);
  CHECK(fingerprint<double>(weft::Normal{1, 2}) == 0x4c20'd5b7'eb94'7c0aU);
  CHECK(fingerprint<std::complex<float>>(weft::Normal{}) == 0x9c49'4eca'6c02'027eU);
  CHECK(fingerprint<std::int64_t>(weft::UniformInteger{INT64_MIN / 3, INT64_MAX}) == 0x8861'643b'95ff'6243U);
  CHECK(fingerprint<std::uint8_t>(weft::Bernoulli{0.3}) == 0x52a5'59ba'b9f6'0297U);
  CHECK(fingerprint<float>(weft::EdgeValues{}) == 0xd799'1d46'd232'c69dU);
}

TEST_CASE("a seed gives the same values for good in every type", "[algorithm]") {
  std::vector<std::uint64_t> fingerprints;
  for (const weft::DataType type : tests::data_types())
    weft::detail::visit_data_type(type, [&]<class T>(T) {
      constexpr bool is_bool = std::same_as<T, bool>;
      if constexpr (weft::data_type_of<T> >= weft::DataType::float8_e8m0)
        fingerprints.push_back(fingerprint<T>(weft::Uniform{0, 6}) ^ fingerprint<T>(weft::Normal{1, 3}) ^
                               fingerprint<T>(weft::UniformInteger{1, 2}) ^ fingerprint<T>(weft::EdgeValues{}));
      else
        fingerprints.push_back(fingerprint<T>(weft::Uniform{0, is_bool ? 2 : 100}) ^
                               fingerprint<T>(weft::Normal{1, 50}) ^
                               fingerprint<T>(weft::UniformInteger{0, is_bool ? 1 : 7}) ^
                               fingerprint<T>(weft::Bernoulli{0.3}) ^ fingerprint<T>(weft::EdgeValues{}));
    });
  CHECK(fingerprints ==
        std::vector<std::uint64_t>{
            0xb2289f23cea1738f, 0x1dbeee92364ecc56, 0xaf25844e1e366081, 0x1a09205454194e36, 0xcc5fae9caaa81fbb,
            0x3bc9152c276b5082, 0x2936a3012ac50b9f, 0xf0d25714cbd1e3bc, 0x932de63b6dd664fa, 0xb602684030d1e822,
            0x9fd082e3525595fd, 0x0765caee6e3c585b, 0x2751db0a34ed58fe, 0x14655538f9d88576, 0x08822d619c90c1f1,
            0x4878f5c41b7c6bf9, 0x9f05ea1f71af76c8, 0x2746cd70ae1525ad, 0x34c3f2ac306b47ea, 0x6b91deca74a7260a,
            0xeee353d3968fc5af, 0xabd296cbe6d3d430, 0xd9d6d536ec0b16ea, 0xf1fc34a7a5540e57, 0x6cdaba1e47741f8f});
}

TEST_CASE("narrow values do not depend on the layout either", "[algorithm]") {
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    tests::Random random{seed};
    const auto shape = random.shape<3>(3000);
    const auto check_type = [&]<class T>(T, const auto& distribution) {
      weft::Tensor<T, 3> packed{shape};
      weft::Tensor<T, 3> any{random.layout(shape)};
      weft::fill_random(packed, distribution, Seed{seed});
      weft::fill_random(any, distribution, Seed{seed});
      CAPTURE(seed, weft::data_type_of<T>);
      REQUIRE(weft::compare(any, packed, weft::Bitwise{}).passed());
    };
    check_type(weft::Half{}, weft::Normal{});
    check_type(weft::Int4{}, weft::UniformInteger{-8, 7});
    check_type(std::complex<float>{}, weft::Uniform{});
  }
}

TEST_CASE("a value depends on its position alone, not on the layout, the platform or the launch", "[algorithm]") {
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    tests::Random random{seed};
    const auto shape = random.shape<3>(5000);
    weft::Tensor<float, 3, weft::HostSpace> whole{shape};
    weft::fill_random(whole, weft::Normal{}, Seed{seed});

    const tests::ScopedLimits limits{random};
    const weft::Index begin = random.between(0, shape[1] - 1);
    const auto part = weft::slice(whole, 1, begin, {});
    weft::Tensor<float, 3> shard{random.layout(part.shape())};
    weft::fill_random(shard, weft::Normal{}, Seed{seed}, {.whole = shape, .origin = {0, begin, 0}});
    CAPTURE(seed);
    REQUIRE((tests::to_vector(shard) == tests::to_vector(part)));
  }
}

TEST_CASE("uniform and normal values follow their distributions", "[algorithm]") {
  const auto uniform = [](double value) { return (value + 3) / 10; };
  const auto normal = [](double value) { return std::erfc((1 - value) / std::sqrt(8.0)) / 2; };
  CHECK(distance_from(draw<float>(weft::Uniform{-3, 7}), uniform) < 1.95);
  CHECK(distance_from(draw<double>(weft::Uniform{-3, 7}), uniform) < 1.95);
  CHECK(distance_from(draw<float>(weft::Normal{1, 2}), normal) < 1.95);
  CHECK(distance_from(draw<double>(weft::Normal{1, 2}), normal) < 1.95);

  // The two values of a pair are independent, so their squares add up to an exponential.
  std::vector<double> squares;
  for (const std::complex<float> pair : draw<std::complex<float>>(weft::Normal{}))
    squares.push_back(std::norm(pair));
  CHECK(distance_from(squares, [](double value) { return 1 - std::exp(-value / 2); }) < 1.95);
}

TEST_CASE("the portable functions are accurate", "[algorithm]") {
  double worst = 0;
  for (int step = 1; step < 2000; ++step) {
    const double x = step / 2000.0;
    worst = std::max({worst, std::abs(weft::detail::portable_log(x * x * x) / std::log(x * x * x) - 1),
                      std::abs(weft::detail::portable_exp(-700 * x * x) / std::exp(-700 * x * x) - 1),
                      std::abs(weft::detail::portable_sine_and_cosine(0.785 * x).sine - std::sin(0.785 * x)),
                      std::abs(weft::detail::portable_sine_and_cosine(0.785 * x).cosine - std::cos(0.785 * x))});
  }
  CHECK(worst < 1e-15);
}

TEST_CASE("the short cuts for dividing and for roots round exactly", "[algorithm]") {
  if (weft::Gpu::name != "nvidia")
    SKIP("only an NVIDIA GPU takes them");
  constexpr auto least = std::bit_cast<std::uint32_t>(0x1p-24F);
  weft::Tensor<unsigned, 0> wrong{Extent<0>{}};
  weft::clear_tensor_buffer(wrong);
  weft::tensor_foreach(Extent{30U << 23}, [count = wrong.data()](const Extent<1>& index) {
    const auto differ = [](float a, float b) { return std::bit_cast<int>(a) != std::bit_cast<int>(b); };
    const float x = index[0] == 0 ? -0.0F : std::bit_cast<float>(static_cast<std::uint32_t>(least + index[0]));
    if (differ(weft::detail::moderate_root(x), __builtin_sqrtf(x)) ||
        (x <= 2 && differ(weft::detail::moderate_quotient(x - 1, x + 1), (x - 1) / (x + 1))))
      weft::atomic_add(count, 1U);
  });
  CHECK(*weft::to_host(wrong).data() == 0);
}

TEST_CASE("a uniform range stays half-open after rounding", "[algorithm]") {
  const auto [least, most] = std::ranges::minmax(draw<weft::Half>(weft::Uniform{0.1, 1}));
  CHECK(least >= 0.1);
  CHECK(least < 0.1001);
  CHECK(most < 1);
  CHECK(most > 0.999);
  CHECK_REFUSED("no value in", draw<weft::Half>(weft::Uniform{1.0001, 1.0002}));
  CHECK_REFUSED("largest value", draw<weft::Half>(weft::Uniform{0, 1e6}));
}

TEST_CASE("integers have no bias, and Bernoulli and edge values come at their rates", "[algorithm]") {
  std::map<float, int> counts;
  for (const float value : draw<float>(weft::UniformInteger{-2, 2}, 250'000))
    ++counts[value];
  CHECK(counts.size() == 5);
  CHECK(counts.begin()->first == -2);
  CHECK(std::ranges::all_of(counts, [](const auto& entry) { return std::abs(entry.second - 50'000) < 800; }));
  CHECK_REFUSED("does not hold every integer", draw<float>(weft::UniformInteger{0, 1 << 25}));

  // Without rejection, every third value of this range would come twice as often.
  const auto wide = draw<std::int64_t>(weft::UniformInteger{INT64_MIN, (INT64_C(1) << 62) - 1}, 300'000);
  CHECK(std::abs(std::ranges::count_if(wide,
                                       [](std::int64_t value) {
                                         return (static_cast<std::uint64_t>(value) ^ UINT64_C(1) << 63) % 3 == 0;
                                       }) -
                 100'000) < 1100);

  CHECK(std::abs(std::ranges::count(draw<float>(weft::Bernoulli{0.3}, 100'000), 1) - 30'000) < 600);
  const auto edges = draw<float>(weft::EdgeValues{.share = 0.11}, 100'000);
  const auto in_class = [&](int kind) {
    return std::ranges::count_if(edges, [&](float value) { return std::fpclassify(value) == kind; });
  };
  CHECK(std::abs(in_class(FP_NAN) - 1000) < 150);
  for (const int kind : {FP_ZERO, FP_SUBNORMAL, FP_INFINITE})
    CHECK(std::abs(in_class(kind) - 2000) < 200);
}

TEST_CASE("a uniform range of integers is drawn whole, or refused", "[algorithm]") {
  const auto with_top_bit = [](const weft::Uniform& range) {
    return std::ranges::count_if(draw<std::uint64_t>(range, 10'000),
                                 [](std::uint64_t value) { return value >> 63 != 0; });
  };
  CHECK(std::abs(with_top_bit({0, 0x1p64}) - 5000) < 250);
  CHECK(std::abs(with_top_bit({0x1p62, 0x1p63 + 0x1p62}) - 5000) < 250);
  CHECK(with_top_bit({0x1p63, 0x1p64}) == 10'000);
  CHECK_REFUSED("does not hold every integer", draw<std::uint64_t>(weft::Uniform{0, 0x1p65}));
  CHECK_REFUSED("does not hold every integer", draw<std::int64_t>(weft::Uniform{0, 0x1p64}));
  CHECK_REFUSED("does not hold every integer", draw<std::int64_t>(weft::Uniform{-0x1p64, 0}));
  CHECK_REFUSED("is empty", draw<std::int64_t>(weft::Uniform{NAN, 5}));
}

TEST_CASE("a seed keeps the values that it had in version 0.1", "[algorithm]") {
  const auto drawn = [](const auto& distribution) {
    weft::Tensor<float, 1, weft::HostSpace> values{Extent{2}};
    weft::fill_random(values, distribution, Seed{.value = 1, .sequence = 2},
                      weft::Shard<1>{.whole = {9}, .origin = {3}});
    return tests::to_vector(values);
  };
  CHECK(drawn(weft::Uniform{.low = -1, .high = 1}) == std::vector{-0.92153966F, 0.43520367F});
  CHECK(drawn(weft::Normal{.mean = 1, .deviation = 2}) == std::vector{4.3422F, -0.58756375F});
  CHECK(drawn(weft::UniformInteger{.min = 0, .max = 999}) == std::vector{54.F, 353.F});
  CHECK(drawn(weft::Bernoulli{.probability = 0.5}) == std::vector{1.F, 0.F});
  CHECK(drawn(weft::EdgeValues{.share = 0.5, .non_finite = false}) == std::vector{0.48309007F, -0.9234312F});
}
