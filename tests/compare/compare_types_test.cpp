// compare's one kernel for any two of weft's types, against the rules and against kernels made for the pair.
#include "catch.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <complex>
#include <cstdint>
#include <limits>
#include <utility>
#include <vector>
import tests.support;
import weft;

using weft::DataType;
using weft::Extent;
using weft::Half;
using weft::Index;
using weft::Layout;
using weft::Tolerance;

namespace {

constexpr Index count = 1001;

/// Random elements, and nearly the same values in another type.
struct Pair {
  std::vector<std::byte> expected;
  std::vector<std::byte> actual;

  Pair(tests::Random& random, DataType actual_type, DataType expected_type)
      : expected{tests::random_elements(random, expected_type, count)},
        actual{tests::random_elements(random, actual_type, count)} {
    if (weft::detail::is_complex(expected_type) && !weft::detail::is_complex(actual_type))
      return;
    constexpr auto host = weft::detail::SpaceKind::host;
    weft::detail::copy_view(weft::Cpu{}, tests::row_of(expected.data(), host, expected_type, count / 2),
                            tests::row_of(actual.data(), host, actual_type, count / 2));
    for (Index at = 0; at < count / 4; ++at)
      actual[at * weft::size_of(actual_type)] ^=
          static_cast<std::byte>(random.between(0, actual_type == DataType::boolean ? 1 : 3));
  }
};

template <class T>
auto view_as(const std::vector<std::byte>& bytes) {
  return weft::host_view(reinterpret_cast<const T*>(bytes.data()), Layout{Extent{count}});
}

/// The steps between two finite values, as the manual defines them.
template <class A, class E>
std::uint64_t ulps_between(A a, E e) {
  const auto between = [](auto x, auto y) {
    return weft::detail::is_infinite(x) || weft::detail::is_infinite(y) ? UINT64_MAX : weft::ulp_distance(x, y);
  };
  if constexpr (weft::FloatNumber<A> && weft::detail::value_bits<A> < 8 && !std::same_as<A, E>) {
    const double largest = std::numeric_limits<A>::max();
    if (std::abs(e) >= (largest + std::exp2(std::ceil(std::log2(largest)))) / 2) // it would saturate
      return UINT64_MAX;
  }
  if constexpr (weft::ComplexNumber<E> && !weft::ComplexNumber<A>)
    return between(weft::convert<E>(a), e);
  else if constexpr (weft::IntegerNumber<A> && weft::IntegerNumber<E>)
    return weft::convert<std::uint64_t>(static_cast<double>(a > __int128_t{e} ? a - __int128_t{e} : __int128_t{e} - a));
  else if constexpr (weft::IntegerNumber<A>)
    return weft::convert<std::uint64_t>(std::ceil(std::abs(static_cast<double>(a - static_cast<long double>(e)))));
  else
    return between(a, weft::convert<A>(e));
}

template <class A, class E>
void check_against_the_rules(tests::Random& random) {
  const Pair pair{random, weft::data_type_of<A>, weft::data_type_of<E>};
  const auto actual = view_as<A>(pair.actual);
  const auto expected = view_as<E>(pair.expected);
  constexpr std::size_t buckets = weft::ErrorStatistics::ulp_buckets;
  std::array<Index, buckets> histogram{};
  Index wrong = 0;
  for (Index at = 0; at < count; ++at) {
    const auto a = weft::convert<std::complex<double>>(actual[at]);
    const auto e = weft::convert<std::complex<double>>(expected[at]);
    if (!std::isfinite(a.real()) || !std::isfinite(a.imag()) || !std::isfinite(e.real()) || !std::isfinite(e.imag())) {
      wrong += a == e ? 0 : 1;
      continue;
    }
    const std::uint64_t ulps = ulps_between(actual[at], expected[at]);
    ++histogram[std::min<std::size_t>(std::bit_width(ulps), buckets - 1)];
    wrong += ulps > 2 ? 1 : 0;
  }

  CAPTURE(to_string(weft::data_type_of<A>), to_string(weft::data_type_of<E>));
  const auto result = weft::compare(weft::current_stream(), actual, expected, Tolerance{.ulps = 2});
  CHECK(result.mismatches() == wrong);
  CHECK(result.statistics().ulp_histogram == histogram);
}

template <class A, class... E>
void check_against_the_rules_with(tests::Random& random) {
  (check_against_the_rules<A, E>(random), ...);
}

} // namespace

TEST_CASE("compare counts steps and mismatches rightly in every type", "[compare]") {
  tests::Random random{1};
  for (const DataType type : tests::data_types())
    weft::detail::visit_data_type(type, [&]<class T>(T) { check_against_the_rules_with<T, T, double>(random); });
  check_against_the_rules_with<Half, float, weft::Float8E4M3, std::int64_t, std::complex<float>>(random);
  check_against_the_rules_with<weft::BFloat16, float>(random);
  check_against_the_rules_with<std::int64_t, std::uint64_t, std::int8_t, std::complex<double>>(random);
}

TEST_CASE("a bool whose byte is neither 0 nor 1 is a mismatch", "[compare]") {
  std::vector<std::byte> bytes(count, std::byte{1});
  const std::vector expected = bytes;
  bytes[500] = std::byte{2};
  CHECK(weft::compare(weft::current_stream(), view_as<bool>(bytes), view_as<bool>(expected)).mismatches() == 1);
}

TEST_CASE("Bitwise sees every bit of every type", "[compare]") {
  tests::Random random{2};
  for (const DataType type : tests::data_types()) {
    const std::size_t size = weft::size_of(type);
    const auto expected = tests::random_elements(random, type, count);
    auto actual = expected;
    const std::size_t bits = type == DataType::boolean ? 1 : 8 * size;
    for (std::size_t bit = 0; bit < bits; ++bit)
      actual[7 * bit * size + bit / 8] ^= static_cast<std::byte>(1 << bit % 8);
    Index mismatches = 0;
    weft::detail::visit_data_type(type, [&]<class T>(T) {
      mismatches =
          weft::compare(weft::current_stream(), view_as<T>(actual), view_as<T>(expected), weft::Bitwise{}).mismatches();
    });
    CAPTURE(to_string(type));
    CHECK(mismatches == static_cast<Index>(bits));
  }
}

TEST_CASE("an element type of the user's own gets the report of its value's type", "[compare]") {
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    tests::Random random{seed};
    const Pair pair{random, DataType::float16, DataType::float32};
    const Pair options{random, DataType::boolean, DataType::uint8};
    const auto report = [&](const auto& actual) {
      const auto result = weft::compare(weft::current_stream(), actual, view_as<float>(pair.expected),
                                        weft::Bounds{view_as<std::uint8_t>(options.expected)},
                                        weft::Mask{view_as<bool>(options.actual)});
      return result.report() + result.picture();
    };
    CAPTURE(seed);
    REQUIRE(report(view_as<tests::Own<Half>>(pair.actual)) == report(view_as<Half>(pair.actual)));
  }
}

TEMPLATE_TEST_CASE("a narrow type's own kernel measures what the general one does", "[compare]", Half, weft::BFloat16,
                   weft::Float8E4M3, weft::Float8E5M2, std::int8_t, std::uint8_t) {
  const auto everywhere = tests::on_device<std::int16_t>({1});
  for (std::uint64_t seed = 0; seed < 90; ++seed) {
    tests::Random random{seed};
    Pair pair{random, weft::data_type_of<TestType>, weft::data_type_of<TestType>};
    if (seed % 3 > 0) { // finite, so that whole packets take the short way
      for (auto* const bytes : {&pair.actual, &pair.expected})
        for (std::size_t top = sizeof(TestType) - 1; top < bytes->size(); top += sizeof(TestType))
          (*bytes)[top] &= std::byte{0xbf};
    }
    if (seed % 3 == 2) { // at most a step apart, and often powers of two, which soon set every record
      for (std::size_t low = 0; low < pair.expected.size(); low += sizeof(TestType))
        pair.expected[low] &= std::byte{static_cast<std::uint8_t>(random.one_in(2)        ? 0xff
                                                                  : sizeof(TestType) == 2 ? 0
                                                                                          : 0xf8)};
      pair.actual = pair.expected;
      for (std::size_t low = 0; low < pair.actual.size(); low += sizeof(TestType))
        pair.actual[low] ^= static_cast<std::byte>(random.one_in(3));
    }
    const Index begin = random.between(0, count - 1);
    const Index end = random.between(begin, count);
    const auto actual = weft::slice(view_as<TestType>(pair.actual), 0, begin, end);
    const auto expected = weft::slice(view_as<TestType>(pair.expected), 0, begin, end);
    const auto check_rule = [&](const auto& rule) {
      const auto own = weft::compare(weft::current_stream(), actual, expected, rule);
      const auto general = weft::compare(weft::current_stream(), actual, expected, rule, weft::Mask{everywhere});
      CAPTURE(seed);
      REQUIRE(own.report() == general.report());
      REQUIRE(own.share_of_allowance() == general.share_of_allowance());
      REQUIRE(own.statistics().ulp_histogram == general.statistics().ulp_histogram);
      REQUIRE(own.statistics().largest_relative_error == general.statistics().largest_relative_error);
    };
    check_rule(Tolerance{random.pick({0.0, 0.01, 1e3}), random.pick({0.0, 0.1, 2.0}),
                         random.pick<std::uint64_t>({0, 0, 1, 2})});
    check_rule(Tolerance{});
    check_rule(weft::Bitwise{});
  }
}

TEMPLATE_TEST_CASE("floats beside doubles measure alike in their own kernel, on the Cpu and in the general one",
                   "[compare]", Half, weft::BFloat16, float, double) {
  const auto everywhere = tests::on_device<std::int16_t>({1});
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    tests::Random random{seed};
    std::vector<TestType> actual;
    std::vector<double> expected;
    std::vector<double> bounds;
    for (Index at = 0; at < count; ++at) {
      // Some are past the range of Half, or below its normal one.
      const double value =
          std::ldexp(static_cast<double>(random.between(-9999, 9999)), static_cast<int>(random.between(-34, 3)));
      const double off = std::ldexp(value, -static_cast<int>(random.between(1, 40)));
      expected.push_back(seed % 4 == 0 && random.one_in(400) ? std::numeric_limits<double>::quiet_NaN() : value);
      actual.push_back(weft::convert<TestType>(std::clamp(value + off, -65504.0, 65504.0)));
      bounds.push_back(std::abs(off) * random.pick({0.5, 2.0, 2.0}));
    }
    const Index begin = random.pick<Index>({0, 0, 4, 3});
    const Index step = random.pick<Index>({1, 1, 1, 2});
    const auto part = [&](const auto& values) {
      return weft::slice(weft::host_view(values.data(), Layout{Extent{count}}), 0, begin, count, step);
    };
    const Tolerance rule{random.pick({0.0, 1e-3}), random.pick({0.0, 0.01})};
    const auto check_with = [&](const auto&... options) {
      const auto general =
          weft::compare(weft::current_stream(), part(actual), part(expected), options..., weft::Mask{everywhere});
      for (const auto& own : {weft::compare(weft::current_stream(), part(actual), part(expected), options...),
                              weft::compare(weft::Cpu{}, part(actual), part(expected), options...)}) {
        CAPTURE(seed);
        REQUIRE(own.report() == general.report());
        REQUIRE(own.share_of_allowance() == general.share_of_allowance());
        REQUIRE(own.statistics().ulp_histogram == general.statistics().ulp_histogram);
        REQUIRE(own.statistics().largest_relative_error == general.statistics().largest_relative_error);
      }
    };
    check_with(rule);
    check_with(rule, weft::Bounds{part(bounds)});
  }
}

TEMPLATE_TEST_CASE("one odd pair among many close ones is measured, in any layout", "[compare]", Half, weft::BFloat16,
                   weft::Float8E4M3, weft::Float8E5M2, std::int8_t, std::uint8_t) {
  using Bits = weft::detail::UnsignedOfSize<sizeof(TestType)>;
  const auto everywhere = tests::on_device<std::int16_t>({1});
  for (std::uint64_t seed = 0; seed < 24; ++seed) {
    tests::Random random{seed};
    const tests::ScopedLimits limits{random};
    const Extent shape{random.pick<Index>({1, 3, 70}), 300};
    const Layout own_layout{shape};
    const Layout other_layout = random.one_in(2) ? own_layout : random.layout(shape);
    // A few values repeat, so that records soon stand. Then one pair has any bits, and is a step apart or more.
    std::vector<TestType> actual(tests::storage_for(own_layout));
    std::vector<TestType> expected(tests::storage_for(other_layout));
    const auto set = [&](const Extent<2>& at, Bits bits, Index step) {
      expected[other_layout(at)] = std::bit_cast<TestType>(bits);
      actual[own_layout(at)] = std::bit_cast<TestType>(static_cast<Bits>(bits + step));
    };
    for (const auto& at : weft::NdIter{shape})
      set(at, std::bit_cast<Bits>(TestType(random.pick({1, 2, 3, 4}))), random.between(-1, 1));
    set({shape[0] - 1, random.between(250, 299)}, static_cast<Bits>(random.one_in(3) ? 1 : random.bits()),
        random.pick({0, 1, 1, -1, 2}));

    const Tolerance rule{random.pick({0.0, 1.0}), random.pick({0.01, 0.3}), random.pick<std::uint64_t>({0, 0, 1})};
    tests::Storage<TestType, weft::DeviceSpace> stored_actual{actual};
    tests::Storage<TestType, weft::DeviceSpace> stored_expected{expected};
    const auto compare = [&](const auto&... mask) {
      return weft::compare(stored_actual.view(own_layout), stored_expected.view(other_layout), rule, mask...);
    };
    const auto own = compare();
    const auto general = compare(weft::Mask{everywhere});
    CAPTURE(seed);
    REQUIRE(own.report() == general.report());
    REQUIRE(own.share_of_allowance() == general.share_of_allowance());
    REQUIRE(own.statistics().ulp_histogram == general.statistics().ulp_histogram);
    REQUIRE(own.statistics().largest_expected == general.statistics().largest_expected);
    REQUIRE(own.statistics().largest_absolute_error == general.statistics().largest_absolute_error);
    REQUIRE(own.statistics().largest_relative_error == general.statistics().largest_relative_error);
    REQUIRE(std::abs(own.statistics().relative_norm_error() / general.statistics().relative_norm_error() - 1) < 1e-12);
  }
}

TEMPLATE_TEST_CASE("a NaN or infinity is no neighbour of the number whose bits come next", "[compare]", Half,
                   weft::BFloat16, weft::Float8E4M3, weft::Float8E5M2) {
  using Bits = weft::detail::UnsignedOfSize<sizeof(TestType)>;
  using Limits = std::numeric_limits<TestType>;
  const Layout layout{Extent{1 << 19}};
  for (const auto& [number, step] : {std::pair{TestType{-0.0F}, -1}, {Limits::max(), 1}, {Limits::lowest(), 1}}) {
    // Larger errors come first, so that one step sets no record.
    std::vector<TestType> expected(layout.numel(), Limits::max());
    std::vector<TestType> actual(layout.numel(), Limits::lowest());
    std::fill_n(expected.rbegin(), 16, number);
    std::fill_n(actual.rbegin(), 16, number);
    actual.back() = std::bit_cast<TestType>(static_cast<Bits>(std::bit_cast<Bits>(number) + step));
    const auto result = weft::compare(weft::current_stream(), weft::host_view(actual.data(), layout),
                                      weft::host_view(expected.data(), layout), Tolerance{.absolute = 1e40});
    CHECK(result.mismatches() == 1);
  }
}

TEMPLATE_TEST_CASE("any byte that is not zero keeps an element under a mask", "[compare]", float, Half,
                   weft::BFloat16) {
  tests::Random random{3};
  const Pair pair{random, weft::data_type_of<TestType>, weft::data_type_of<TestType>};
  std::vector<std::byte> bytes(count);
  std::vector<std::byte> words(count * sizeof(std::int16_t));
  for (Index at = 0; at < count; ++at)
    words[2 * at] = bytes[at] = static_cast<std::byte>(random.pick({0, 0, 1, 2, 128}));
  const auto report = [&](const auto& mask) {
    return weft::compare(weft::current_stream(), view_as<TestType>(pair.actual), view_as<TestType>(pair.expected),
                         weft::Mask{mask})
        .report();
  };
  CHECK(report(view_as<std::int8_t>(bytes)) == report(view_as<std::int16_t>(words)));
}

TEST_CASE("a mismatch is located at the highest rank", "[compare]") {
  Extent<22> shape;
  std::ranges::fill(shape, 1);
  shape[0] = shape[10] = shape[21] = 3;
  Extent<22> wrong;
  wrong[0] = wrong[21] = 2;
  weft::Tensor<float, 22, weft::HostSpace> actual{shape};
  weft::Tensor<float, 22> expected{shape};
  weft::clear_tensor_buffer(actual);
  weft::clear_tensor_buffer(expected);
  actual[wrong] = 1;
  const auto result = weft::compare(actual, expected);
  CHECK(result.first_mismatch() == wrong);
  CHECK(result.bounding_box().value().last == wrong);
}
