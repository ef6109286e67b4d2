#include "catch.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <cstdint>
#include <functional>
#include <limits>
#include <numeric>
#include <vector>
import tests.support;
import weft;

using weft::DeviceSpace;
using weft::Extent;
using weft::HostSpace;
using weft::Index;
using weft::Layout;

namespace {

using tests::on_device;

template <class Space>
void check_last_axis(const Layout<3>& layout, tests::Random& random) {
  std::vector<std::int16_t> values(tests::storage_for(layout));
  std::ranges::generate(values, [&] { return static_cast<std::int16_t>(random.between(-50, 50)); });
  tests::Storage<std::int16_t, Space> storage{values};

  std::vector<Index> sums;
  std::vector<Index> places;
  for (const auto& index : weft::NdIter{Extent{layout.shape()[0], layout.shape()[1]}}) {
    std::vector<Index> row(layout.shape()[2]);
    for (Index at = 0; at < std::ssize(row); ++at)
      row[at] = values[layout(Extent{index[0], index[1], at})];
    sums.push_back(std::reduce(row.begin(), row.end()));
    places.push_back(std::ranges::max_element(row) - row.begin());
  }

  CAPTURE(layout);
  REQUIRE((tests::to_vector(weft::sum(storage.view(layout), Extent{2})) == sums));
  REQUIRE((tests::to_vector(weft::max_index(storage.view(layout), Extent{2})) == places));
}

} // namespace

TEMPLATE_TEST_CASE("reductions equal a naive loop on random layouts", "[algorithm]", DeviceSpace, HostSpace) {
  for (std::uint64_t seed = 0; seed < 120; ++seed) {
    tests::Random random{seed};
    const tests::ScopedLimits limits{random};
    const auto shape = random.shape<4>(random.one_in(5) ? 100'000 : 3000);
    const Layout layout = random.layout(shape);
    std::vector<int> values(tests::storage_for(layout));
    std::ranges::generate(values, [&] { return static_cast<int>(random.between(-50, 50)); });
    tests::Storage<int, TestType> storage{values};

    auto order = random.permutation<4>();
    std::sort(order.begin(), order.begin() + 2);
    std::sort(order.begin() + 2, order.end());
    const Layout kept_first = weft::permute(layout, order);
    const Index group = shape[order[2]] * shape[order[3]];
    std::vector<Index> sums(layout.numel() / group);
    std::vector<Index> places(sums.size());
    std::vector<int> largest(sums.size(), -99);
    for (Index at = 0; const auto& index : weft::NdIter{kept_first.shape()}) {
      const int value = values[kept_first(index)];
      sums[at / group] += value;
      if (value > largest[at / group]) {
        largest[at / group] = value;
        places[at / group] = at % group;
      }
      ++at;
    }

    CAPTURE(seed, layout, order);
    const Extent axes{order[3], order[2]};
    REQUIRE((tests::to_vector(weft::sum(storage.view(layout), axes)) == sums));
    REQUIRE((tests::to_vector(weft::max_index(storage.view(layout), axes)) == places));
    REQUIRE(weft::sum(storage.view(layout)) == std::reduce(sums.begin(), sums.end()));
    REQUIRE(values[layout(weft::max_index(storage.view(layout)))] == std::ranges::max(largest));
  }
}

TEST_CASE("small images reduce over all axes but their channels", "[algorithm]") {
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    tests::Random random{seed};
    const tests::ScopedLimits limits{random};
    const Extent shape{random.between(60, 300), random.pick<Index>({2, 3, 8, 40}), random.between(1, 7),
                       random.between(1, 7)};
    weft::Tensor<std::int16_t, 4, HostSpace> values{shape};
    weft::fill_random(values, weft::UniformInteger{-99, 99}, weft::Seed{seed});
    std::vector<Index> sums(shape[1]);
    for (const auto index : weft::indices(values))
      sums[index[1]] += values[index];
    CAPTURE(shape);
    REQUIRE(tests::to_vector(weft::sum(weft::to_device(values), Extent{0, 2, 3})) == sums);
  }
}

TEST_CASE("the first of the best elements of a narrow type wins, from either end", "[algorithm]") {
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    tests::Random random{seed};
    std::vector<weft::BFloat16> values(random.between(1, 400), -1);
    const float best = random.pick({0.0F, 3.0F, NAN});
    const Index count = std::ssize(values);
    const Index first = random.between(0, count - 1);
    const Index last = std::min(first + random.between(0, 9), count - 1);
    values[first] = best == 0 ? -best : best;
    values[last] = best;
    const auto tensor = on_device(values);
    CAPTURE(seed);
    REQUIRE(weft::max_index(tensor) == Extent{first});
    REQUIRE(weft::max_index(weft::flip(tensor, 0)) == Extent{count - 1 - last});
  }
}

TEST_CASE("rows of any length and alignment reduce whole, in an order that ignores the address", "[algorithm]") {
  tests::Random random{1};
  for (const Index row : {31, 33, 34, 35, 127, 803, 70'001}) {
    const Layout layout{Extent{Index{8}, row}};
    std::vector<double> values(layout.numel());
    std::ranges::generate(values, [&] { return 1 / static_cast<double>(random.between(2, 1000)); });
    // At each end of a row of each alignment.
    const std::vector<Index> peaks{0, 0, 0, 0, row - 1, row - 1, row - 1, row - 1};
    for (Index at = 0; at < 8; ++at)
      values[at * row + peaks[at]] = 1;

    CAPTURE(row);
    tests::Storage<float, DeviceSpace> narrow{{values.begin(), values.end()}};
    CHECK(tests::to_vector(weft::max_index(narrow.view(layout), Extent{1})) == peaks);
    const auto sums_from = [&](Index offset) {
      tests::Storage<double, DeviceSpace> storage{values};
      return tests::to_vector(weft::sum(storage.view(Layout{layout.shape(), layout.strides(), offset}), Extent{1}));
    };
    const auto sums = sums_from(0);
    for (Index at = 0; at < 8; ++at)
      CHECK(std::abs(sums[at] - std::reduce(&values[at * row], &values[at * row] + row)) < 1e-9);
    values.insert(values.begin(), 0);
    CHECK(sums_from(1) == sums);
  }
}

TEMPLATE_TEST_CASE("a short axis reduces like a long one", "[algorithm]", DeviceSpace, HostSpace) {
  for (Index length = 1; length <= 34; ++length) {
    tests::Random random{static_cast<std::uint64_t>(length)};
    const tests::ScopedLimits limits{random};
    const Layout layout = random.layout(Extent{random.between(1, 2), random.between(2000, 5000), length});
    check_last_axis<TestType>(layout, random);
  }
}

TEMPLATE_TEST_CASE("rows without gaps reduce whole, in any order and at any address", "[algorithm]", DeviceSpace,
                   HostSpace) {
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    tests::Random random{seed};
    const tests::ScopedLimits limits{random};
    const Index length = random.between(2, random.pick<Index>({9, 70, 520}));
    const Extent shape{random.between(1, 3), random.between(1, 30'000 / length), length};
    const Index rows_apart = shape[1] * length;
    const Index offset = random.pick<Index>({0, 0, 1, 8});
    Layout layout = Layout{shape}.as_strided(shape,
                                             random.one_in(2) ? weft::Strides<3>{rows_apart, length, 1}
                                                              : weft::Strides<3>{length, shape[0] * length, 1},
                                             offset);
    for (const int axis : {0, 1, 2})
      layout = random.one_in(3) ? weft::flip(layout, axis) : layout;
    check_last_axis<TestType>(layout, random);
  }
}

TEMPLATE_TEST_CASE("a middle axis reduces whole, whatever the length of the last", "[algorithm]", DeviceSpace,
                   HostSpace) {
  for (std::uint64_t seed = 0; seed < 90; ++seed) {
    tests::Random random{seed};
    const tests::ScopedLimits limits{random};
    const Index last = random.between(2, random.pick<Index>({9, 140, 1100})) * random.pick<Index>({1, 1, 8});
    const Index middle = random.between(1, random.one_in(3) ? 8 : 9 + 60'000 / last);
    const Layout packed{Extent{random.between(1, 3), middle, last}};
    check_last_axis<TestType>(weft::permute(packed, Extent{0, 2, 1}), random);
  }
}

TEST_CASE("narrow types accumulate wide", "[algorithm]") {
  CHECK(weft::sum(on_device(std::vector<weft::Half>(100'000, 1))) == 100'000.0F);
  CHECK(weft::sum(on_device(std::vector<std::uint8_t>(100'000, 255))) == 25'500'000U);
  CHECK(weft::sum(on_device<float>({1e8F, 1, 1, 1, -1e8F})) == 3);
  CHECK(weft::sum(on_device<std::complex<float>>({{1, 2}, {3, -5}})) == std::complex<float>{4, -3});
}

TEST_CASE("NaN propagates, and the first of equals wins", "[algorithm]") {
  std::vector<float> values(5000, 2);
  values[70] = values[4000] = 1;
  CHECK(weft::min_index(on_device(values)) == Extent{70});
  CHECK(weft::min_value(on_device(values)) == 1);

  values[3001] = values[4999] = std::numeric_limits<float>::quiet_NaN();
  const auto tensor = on_device(values);
  CHECK(std::isnan(weft::min_value(tensor)));
  CHECK(std::isnan(weft::max_value(tensor)));
  CHECK(std::isnan(weft::sum(tensor)));
  CHECK(std::isnan(weft::norm(tensor, weft::Norm::max)));
  CHECK(std::isnan(weft::norm(tensor)));
  CHECK(weft::min_index(tensor) == Extent{3001});
}

TEST_CASE("a sum has the same bits on every run and platform", "[algorithm]") {
  weft::Tensor<double, 1> values{Extent{300'001}};
  weft::fill_random(values, weft::Normal{0, 1e6}, weft::Seed{1});
  const double on_cpu = weft::sum(weft::to_host(values));
  for (int run = 0; run < 5; ++run)
    CHECK(std::bit_cast<std::uint64_t>(weft::sum(values)) == std::bit_cast<std::uint64_t>(on_cpu));
}

TEST_CASE("reducing nothing gives the identity, or throws if there is none", "[algorithm]") {
  const weft::Tensor<float, 2> empty{Extent{0, 2}};
  CHECK(weft::sum(empty) == 0);
  CHECK(tests::to_vector(weft::sum(empty, Extent{0})) == std::vector<float>{0, 0});
  CHECK(weft::reduce_tensor(empty, 1.0F, std::multiplies{}) == 1);
  CHECK(weft::min_value(empty, Extent{1}).shape() == Extent{0});
  CHECK_REFUSED("min_value: axis 0 of the shape (0,2) has no elements", weft::min_value(empty, Extent{0}));
  CHECK_REFUSED("name one twice", weft::sum(empty, Extent{1, -1}));
}

TEST_CASE("a user's operation, counts and norms", "[algorithm]") {
  const auto values = on_device<float>({3, -4, 1, 2, -2, 6});
  const auto matrix = weft::reshape(values, Extent{3, 2});
  CHECK(tests::to_vector(weft::reduce_tensor(matrix, Extent{1}, 1.0F, std::multiplies{})) ==
        std::vector<float>{-12, 2, -12});
  const auto positive = [](float value) { return value > 0; };
  CHECK(weft::count_if(values, positive) == 4);
  CHECK(tests::to_vector(weft::count_if(matrix, Extent{0}, positive)) == std::vector<Index>{2, 2});
  CHECK(tests::to_vector(weft::norm(matrix, Extent{1}))[0] == 5);
  CHECK(weft::norm(values, weft::Norm::l1) == 18);
  CHECK(weft::norm(values, weft::Norm::max) == 6);
  CHECK(weft::norm(on_device<double>({0x3p900, -0x4p900})) == 0x5p900);
  CHECK(weft::norm(on_device<double>({0x3p-900, 0x4p-900})) == 0x5p-900);
}

TEMPLATE_TEST_CASE("a sum over no elements is zero, and reads nothing", "[algorithm]", DeviceSpace, HostSpace) {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    tests::Random random{seed};
    const Layout whole = random.layout(seed == 0 ? Extent{2, 3, 33, 1} : random.shape<4>(3000));
    const auto order = seed == 0 ? Extent{0, 3, 1, 2} : random.permutation<4>();
    const Layout empty = weft::slice(whole, order[seed == 0 ? 2 : random.between(0, 3)], 0, 0);
    tests::Storage<int, TestType> ones{std::vector(tests::storage_for(whole), 1)};
    CAPTURE(seed, empty, order);
    const std::vector<Index> zeros(empty.shape()[order[0]] * empty.shape()[order[1]]);
    for (const auto& view : {ones.view(empty), weft::TensorView<int, 4, TestType>{nullptr, Layout{empty.shape()}}}) {
      REQUIRE(tests::to_vector(weft::sum(view, Extent{order[2], order[3]})) == zeros);
      REQUIRE(weft::sum(view) == 0);
    }
  }
}
