#include "catch.hpp"

#include <catch2/matchers/catch_matchers_string.hpp>

#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <cstdint>
#include <format>
#include <limits>
#include <numeric>
#include <vector>
import tests.support;
import weft;

using Catch::Matchers::ContainsSubstring;
using weft::Extent;
using weft::Index;
using weft::Layout;
using weft::Tolerance;

namespace {

using tests::on_device;

/// Returns the report of a tensor of ones in which `is_wrong` picks the elements that are `value`.
std::string report_for(const Extent<2>& shape, float value, const auto& is_wrong) {
  weft::Tensor<float, 2, weft::HostSpace> actual{shape};
  weft::Tensor<float, 2> expected{shape};
  for (const auto& index : weft::indices(actual))
    actual[index] = is_wrong(index[0], index[1]) ? value : 1;
  weft::fill_tensor(expected, [](const auto&) { return 1; });
  return weft::compare(actual, expected).report();
}

} // namespace

TEMPLATE_TEST_CASE("compare equals a naive loop, and shards merge", "[compare]", weft::DeviceSpace, weft::HostSpace) {
  for (std::uint64_t seed = 0; seed < 80; ++seed) {
    tests::Random random{seed};
    const tests::ScopedLimits limits{random};
    const auto shape = random.shape<3>(20'000);
    const Layout first = random.layout(shape);
    const Layout second = random.layout(shape);
    std::vector<float> a(tests::storage_for(first), -1);
    std::vector<double> e(tests::storage_for(second), -2);
    std::vector<Extent<3>> wrong;
    weft::BoundingBox<3> box{shape, {}};
    Extent<3> worst;
    double largest = 0;
    double squares = 0;
    double largest_relative = 0;
    double largest_expected = 0;
    for (const auto rarity = random.pick<Index>({1, 7, 3000}); const auto& index : weft::NdIter{shape}) {
      const auto error = static_cast<double>(random.one_in(rarity) ? random.between(1, 50) : 0);
      e[second(index)] = static_cast<double>(random.between(1, 99));
      a[first(index)] = static_cast<float>(e[second(index)] + error);
      squares += error * error;
      worst = error > largest ? index : worst;
      largest = std::max(largest, error);
      largest_relative = std::max(largest_relative, error / e[second(index)]);
      largest_expected = std::max(largest_expected, e[second(index)]);
      if (error == 0)
        continue;
      wrong.push_back(index);
      for (std::size_t axis = 0; axis < 3; ++axis) {
        box.first[axis] = std::min(box.first[axis], index[axis]);
        box.last[axis] = std::max(box.last[axis], index[axis]);
      }
    }

    tests::Storage<float, TestType> actual{a};
    tests::Storage<double, TestType> expected{e};
    const auto result = weft::compare(actual.view(first), expected.view(second));
    const weft::ErrorStatistics& all = result.statistics();
    CAPTURE(seed, first, second);
    REQUIRE(result.compared() == first.numel());
    REQUIRE(result.mismatches() == std::ssize(wrong));
    REQUIRE(all.largest_absolute_error == largest);
    REQUIRE(all.error_squares == squares);
    REQUIRE(all.largest_relative_error == largest_relative);
    REQUIRE(all.largest_expected == largest_expected);
    REQUIRE(all.ulp_histogram[0] == first.numel() - std::ssize(wrong));
    wrong.resize(std::min<std::size_t>(wrong.size(), 8));
    REQUIRE(std::ranges::equal(result.first_mismatches(), wrong, {}, &weft::Mismatch<3>::index));
    if (!wrong.empty()) {
      const auto found = result.worst_mismatch().value_or(weft::Mismatch<3>{});
      REQUIRE(found.index == worst);
      REQUIRE(found.actual == a[first(worst)]);
      REQUIRE(found.expected == e[second(worst)]);
      const auto bounds = result.bounding_box().value_or(weft::BoundingBox<3>{});
      REQUIRE(bounds.first == box.first);
      REQUIRE(bounds.last == box.last);
    }

    const Index cut = random.between(0, shape[2]);
    const auto part = [&](Index begin, Index end) {
      return weft::compare(weft::slice(actual.view(first), 2, begin, end),
                           weft::slice(expected.view(second), 2, begin, end), weft::Shard{shape, Extent{0, 0, begin}});
    };
    auto merged = part(cut, shape[2]);
    merged.merge(part(0, cut));
    REQUIRE(merged.report() == result.report());
    REQUIRE(merged.picture() == result.picture());
  }
}

TEST_CASE("a report does not depend on the layout, even where rows merge or run backward", "[compare]") {
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    tests::Random random{seed};
    const tests::ScopedLimits limits{random};
    const Index columns = random.pick<Index>({2, 3, 64, 601, 20'001});
    const Extent shape{random.pick<Index>({1, 3, 4}), random.pick<Index>({2, 7, columns < 1000 ? 300 : 1}), columns};
    std::vector<float> values(weft::numel(shape));
    std::ranges::generate(values, [&, run = random.pick<Index>({1, 3, 40, 500}), value = 1.0F]() mutable {
      return value = random.one_in(run) ? random.pick({0.0F, 1.0F, 1.0F, 2.0F, 3.0F}) : value;
    });
    const auto report = [&](const Layout<3>& layout) {
      tests::Storage<float, weft::DeviceSpace> actual{std::vector<float>(tests::storage_for(layout))};
      tests::Storage<float, weft::DeviceSpace> expected{std::vector<float>(tests::storage_for(layout), 1)};
      weft::copy_tensor(weft::host_view(values.data(), Layout{shape}), actual.view(layout));
      const auto result = weft::compare(actual.view(layout), expected.view(layout));
      return result.report() + result.picture();
    };
    CAPTURE(seed);
    const Layout packed{shape};
    const std::string usual = report(packed);
    for (const auto& other :
         {Layout{shape, weft::PackedLeftLayout{}}, weft::flip(weft::flip(packed, 2), 1), random.layout(shape)})
      REQUIRE(report(other) == usual);
  }
}

TEST_CASE("a long row is read to its last element and no further, whatever its strides", "[compare]") {
  constexpr Index length = 20'003;
  std::vector<float> ramp(6 * length);
  std::iota(ramp.begin(), ramp.end(), 0.0F);
  const auto values = on_device<float>(ramp);
  const auto row = [&](Index stride) { return values.view().as_strided(Extent{length}, {stride}, 2 * length); };
  for (const Index actual : {-2, 0, 1, 3})
    for (const Index expected : {-1, 0, 1}) {
      CAPTURE(actual, expected);
      const auto result = weft::compare(row(actual), row(expected), Tolerance{});
      CHECK(result.compared() == length);
      CHECK(result.mismatches() == (actual == expected ? 0 : length - 1));
      if (const auto box = result.bounding_box())
        CHECK(box->last == Extent{length - 1});
    }
}

TEST_CASE("a shard of the largest whole is located, and a larger whole is refused", "[compare]") {
  const auto values = on_device<float>({1, 2, 3, 4});
  const auto column = [&](Index first) { return values.view().as_strided(Extent{2, 1}, {1, 1}, first); };
  constexpr Index columns = Index{1} << 51;
  const auto result = weft::compare(column(0), column(2), weft::Shard{Extent{2, columns}, Extent{0, columns - 1}});
  const auto box = result.bounding_box().value_or(weft::BoundingBox<2>{});
  CHECK(box.first == Extent{0, columns - 1});
  CHECK(box.last == Extent{1, columns - 1});
  CHECK_REFUSED("more than 2^52 elements", weft::compare(column(0), column(2), weft::Shard{Extent{3, columns}}));
}

TEMPLATE_TEST_CASE("the short cut for finite values changes no result", "[compare]", float, weft::Half) {
  using Bits = weft::detail::UnsignedOfSize<sizeof(TestType)>;
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    tests::Random random{seed};
    std::vector<TestType> a(2000);
    std::vector<TestType> e(a.size());
    for (std::size_t at = 0; at < a.size(); ++at) {
      const auto bits = static_cast<Bits>(random.one_in(50) ? 0 : random.bits());
      e[at] = std::bit_cast<TestType>(bits);
      a[at] = std::bit_cast<TestType>(static_cast<Bits>(bits + random.between(-5, 5) * random.pick({0, 1, 1})));
    }
    const Tolerance tolerance{random.pick({0.0, 1e-5}),
                              random.pick({0.0, 1.0, 2.5, 4.0}) * std::numeric_limits<TestType>::epsilon()};
    CAPTURE(seed);
    // A mask turns the short cut off.
    REQUIRE(weft::compare(on_device(a), on_device(e), tolerance).report() ==
            weft::compare(on_device(a), on_device(e), tolerance, weft::Mask{on_device<std::uint8_t>({1})}).report());
  }
}

TEST_CASE("NaN, infinity, ULPs and bits follow their rules", "[compare]") {
  const auto plain = on_device<float>({1, 2, 3});
  const auto with_nan = on_device<float>({1, NAN, 3});
  const Tolerance anything{.absolute = INFINITY, .ulps = UINT64_MAX, .matching_nans = true};
  for (const auto& result : {weft::compare(plain, with_nan, anything), weft::compare(with_nan, plain, anything),
                             weft::compare(with_nan, with_nan)}) {
    CHECK(result.mismatches() == 1);
    CHECK(result.first_mismatch() == Extent{1});
  }
  CHECK(weft::compare(with_nan, with_nan, Tolerance{.matching_nans = true}).statistics().actual_nans == 1);
  CHECK(weft::compare(with_nan, with_nan, Tolerance{.matching_nans = true}).passed());
  CHECK(weft::compare(on_device<float>({INFINITY, -INFINITY, 1}), on_device<float>({INFINITY, INFINITY, INFINITY}),
                      anything)
            .mismatches() == 2);

  const auto near = on_device<float>({1 + 0x1p-22F, 2 + 0x1p-22F, 3});
  CHECK(weft::compare(near, plain, Tolerance{.ulps = 1}).first_mismatch() == Extent{0});
  CHECK(weft::compare(near, plain, Tolerance{.ulps = 2}).passed());
  CHECK(weft::compare(near, plain, Tolerance{.relative = 0x1p-23}).mismatches() == 1);
  CHECK(weft::compare(on_device<float>({-0.0F}), on_device<float>({0.0F}), Tolerance{}).passed());
  CHECK(!weft::compare(on_device<float>({-0.0F}), on_device<float>({0.0F}), weft::Bitwise{}).passed());
  CHECK(weft::compare(weft::select(near, 0, 0), weft::select(plain, 0, 0), Tolerance{}).first_mismatch() ==
        Extent<0>{});
  CHECK_REFUSED("(3) and the expected one (1)", weft::compare(plain, on_device<float>({0})));
}

TEST_CASE("wide integers are exact, and bounds and masks apply by element", "[compare]") {
  CHECK_THAT(weft::compare(on_device<Index>({INT64_MAX}), on_device<Index>({INT64_MAX - 1})).report(),
             ContainsSubstring("got 9223372036854775807, expected 9223372036854775806, off by 1"));
  using Complex = std::complex<float>;
  CHECK_THAT(weft::compare(on_device<Complex>({{3, -4}}), on_device<Complex>({{0, 0}})).report(),
             ContainsSubstring("got 3-4j, expected 0+0j, off by 5") && ContainsSubstring("all zeros"));

  const auto result =
      weft::compare(on_device<weft::Half>({2, 2, 2, 2}), on_device<float>({1, 1, 1, 1}),
                    weft::Mask{on_device<std::uint8_t>({1, 0, 1, 1})}, weft::Bounds{on_device<float>({1, 0, 0.5, 2})});
  CHECK(result.compared() == 3);
  CHECK(result.mismatches() == 1);
  CHECK(result.first_mismatch() == Extent{2});
}

TEST_CASE("the report names the pattern of a planted bug", "[compare]") {
  CHECK_THAT(report_for({40, 67}, 0, [](Index, Index column) { return column >= 64; }),
             ContainsSubstring("pattern: only columns 64 to 66; the wrong values are all zero\n") &&
                 ContainsSubstring("bounding box: (0,64) to (39,66)") &&
                 ContainsSubstring("axis 1: 64 to 66: 40 each") &&
                 ContainsSubstring("       0 " + std::string(32, '.') + "##\n"));
  CHECK_THAT(report_for({1000, 9}, 2, [](Index row, Index) { return row % 32 == 5; }),
             ContainsSubstring("pattern: every 32nd row, from 5 to 997\n"));
  CHECK_THAT(report_for({4, 100}, 2, [](Index, Index column) { return column % 12 >= 10; }),
             ContainsSubstring("pattern: only columns that are 10 to 11 modulo 12\n"));
  CHECK_THAT(report_for({70, 70}, NAN, [](Index row, Index column) { return row == 69 && column == 0; }),
             ContainsSubstring("only row 69; only column 0; the wrong values are all NaN"));
  CHECK_THAT(report_for({30, 30}, 2, [](Index row, Index column) { return row != column; }),
             ContainsSubstring("pattern: all but the diagonal, as if transposed"));
  CHECK_THAT(report_for({30, 30}, 2, [](Index, Index) { return true; }), ContainsSubstring("every element is wrong"));
}

TEST_CASE("a band of wrong columns is counted exactly, wherever it starts and ends", "[compare]") {
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    tests::Random random{seed};
    const tests::ScopedLimits limits{random};
    const Index bin = random.pick<Index>({4, 16, 128});
    const Extent shape{random.between(1, 3), random.between(200 * bin, 256 * bin)};
    CAPTURE(seed, shape);

    const Index first = random.between(1, 9) * bin + random.between(1, bin - 1);
    const Index last = random.between(150, 190) * bin + random.between(0, bin - 2);
    const Index whole_first = weft::round_up(first, bin);
    const Index whole_end = last / bin * bin;
    const auto part = [&](Index from, Index to) {
      return std::format("{}: {}", from == to ? std::format("{}", from) : std::format("{} to {}", from, to),
                         shape[0] * (to - from + 1));
    };
    CHECK_THAT(report_for(shape, 2, [&](Index, Index column) { return column >= first && column <= last; }),
               ContainsSubstring(std::format("axis 1: {}, {} to {}: {} per {}, {}\n", part(first, whole_first - 1),
                                             whole_first, whole_end - 1, shape[0] * bin, bin, part(whole_end, last))));

    // This band passes through residue 0.
    const Index before = random.between(2, 60);
    const Index after = random.between(2, 60);
    CHECK_THAT(report_for(shape, 2, [&](Index, Index column) { return (column + before) % 256 < before + after; }),
               ContainsSubstring(std::format("that are 0 to {}, {} to 255 modulo 256", after - 1, 256 - before)));
  }
}

TEST_CASE("the report gives the allowed error, and names a factor or a shift", "[compare]") {
  const auto expected = on_device<float>({3, 1, 4, 10, 5, 9, 2, 6});
  const auto report = [&](const std::vector<float>& actual, const auto&... options) {
    return weft::compare(on_device(actual), expected, options...).report();
  };
  const std::vector<float> doubled{6, 2, 8, 20, 10, 18, 4, 12};
  CHECK_THAT(report(doubled, Tolerance{.absolute = 0.5, .relative = 0.1}),
             ContainsSubstring("expected 10, off by 10 (allowed: 1.5)") && ContainsSubstring("2 times the expected"));
  CHECK_THAT(report(doubled, weft::Bounds{on_device<float>({0.25})}), ContainsSubstring("off by 10 (allowed: 0.25)"));
  CHECK_THAT(report({1, 4, 10, 5, 9, 2, 6, 0}), ContainsSubstring("those expected 1 later"));
  CHECK_THAT(report({0, 0, 3, 1, 4, 10, 5, 9}), ContainsSubstring("those expected 2 earlier"));
  CHECK_THAT(report({7, 7, 8, 2, 8, 1, 8, 3}), ContainsSubstring("pattern: every element is wrong\n"));
}

TEST_CASE("each statement of a report is exactly true", "[compare]") {
  CHECK_THAT(report_for({2048, 3}, 2, [](Index row, Index) { return row == 642 || row == 770; }),
             ContainsSubstring("pattern: only rows 642 to 770\n"));
  CHECK_THAT(report_for({200, 3}, 2, [](Index row, Index) { return row % 8 == 1 && row != 81; }),
             ContainsSubstring("pattern: only rows that are 1 modulo 8\n"));
  CHECK_THAT(report_for({2048, 3}, 2, [](Index row, Index) { return row % 2 == 1 && row != 81; }),
             ContainsSubstring("pattern: only rows that are 1 modulo 2\n"));
  CHECK_THAT(report_for({2048, 3}, 2, [](Index row, Index) { return row % 2 == 1; }),
             ContainsSubstring("every 2nd row"));
  // As many are right as the diagonal has, in each row and column.
  CHECK_THAT(report_for({30, 30}, 2, [](Index row, Index column) { return column != (30 - row) % 30; }),
             !ContainsSubstring("diagonal"));
  CHECK_THAT(report_for({100, 100}, 2, [](Index row, Index column) { return row + column > 0; }),
             ContainsSubstring("(99.9%)"));
  CHECK_THAT(report_for({4, 4}, NAN, [](Index, Index) { return true; }), !ContainsSubstring("all zeros"));
}

TEST_CASE("a report leads with the mismatch that is furthest past its allowance", "[compare]") {
  const auto result =
      weft::compare(on_device<float>({1011, 6}), on_device<float>({1000, 1}), Tolerance{.relative = 0.01});
  CHECK_THAT(result.report(), ContainsSubstring("worst: (1): got 6") && ContainsSubstring("largest: (0): got 1011") &&
                                  ContainsSubstring("allowance: up to 500 times used"));
  CHECK(result.share_of_allowance() == 500);
}

TEST_CASE("the largest share of the allowance is found where no other record is", "[compare]") {
  constexpr weft::Index count = 20'001;
  const weft::Layout row{weft::Extent{count}};
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    tests::Random random{seed};
    const std::vector<float> expected(count, 1);
    const std::vector<float> actual(count, 1.25F);
    std::vector<double> bounds(count, 1);
    bounds[random.between(0, count - 1)] = 0.5;
    const auto allowed = weft::host_view(bounds.data(), row);
    const auto share_on = [&](const auto& executor) {
      return weft::compare(executor, weft::host_view(actual.data(), row), weft::host_view(expected.data(), row),
                           weft::Bounds{allowed})
          .share_of_allowance();
    };
    CAPTURE(seed);
    CHECK(share_on(weft::Cpu{}) == 0.5);
    CHECK(share_on(weft::current_stream()) == 0.5);
  }
}
