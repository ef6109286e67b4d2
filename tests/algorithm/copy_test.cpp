#include "catch.hpp"

#include <array>
#include <cstdint>
#include <functional>
#include <numeric>
#include <vector>
import tests.support;
import weft;

using weft::DeviceSpace;
using weft::Extent;
using weft::HostSpace;
using weft::Index;
using weft::Layout;
using weft::Strides;

namespace {

template <std::size_t Bytes>
using Opaque = std::array<std::uint8_t, Bytes>;

template <class T>
std::vector<T> noise(tests::Random& random, std::size_t count) {
  std::vector<T> values(count);
  for (T& value : values)
    if constexpr (weft::Number<T>)
      value = static_cast<T>(random.between(0, 250));
    else
      for (std::uint8_t& byte : value)
        byte = static_cast<std::uint8_t>(random.bits());
  return values;
}

/// Returns how many of the copies were tiled.
template <class From, class To, class FromSpace, class ToSpace>
int check_random_copies(int cases) {
  int tiled = 0;
  for (int seed = 0; seed < cases; ++seed) {
    tests::Random random{seed * 100 + sizeof(From)};
    const tests::ScopedLimits limits{random};
    const auto shape = random.shape<5>(random.one_in(10) ? 100'000 : 6'000);
    const Layout to = random.layout(shape);
    Layout from = random.layout(shape);
    if (const Index axis = random.between(0, 4); random.one_in(8))
      from = weft::broadcast_to(weft::slice(from, axis, 0, 1), shape);
    CAPTURE(seed, from, to, sizeof(From));

    const auto input = noise<From>(random, tests::storage_for(from));
    auto expected = noise<To>(random, tests::storage_for(to));
    tests::Storage<From, FromSpace> source{input};
    tests::Storage<To, ToSpace> destination{expected};
    weft::copy_tensor(source.view(from), destination.view(to));
    if constexpr (std::same_as<From, To>)
      tiled += weft::describe_copy_plan(source.view(from), destination.view(to)).find("with runs") != std::string::npos;

    for (const auto& index : weft::NdIter{shape})
      expected[to(index)] = static_cast<To>(input[from(index)]);
    REQUIRE((destination.values() == expected));
  }
  return tiled;
}

std::vector<int> counting(std::size_t count) {
  std::vector<int> values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

} // namespace

TEMPLATE_TEST_CASE("copy_tensor equals a naive loop on random layouts", "[algorithm]", DeviceSpace, HostSpace) {
  CHECK(check_random_copies<std::uint8_t, std::uint8_t, TestType, TestType>(400) > 150);
  CHECK(check_random_copies<std::uint16_t, std::uint16_t, TestType, TestType>(300) > 100);
  CHECK(check_random_copies<float, float, TestType, TestType>(300) > 100);
  CHECK(check_random_copies<double, double, TestType, TestType>(150) > 50);
  check_random_copies<Opaque<3>, Opaque<3>, TestType, TestType>(60);
  check_random_copies<Opaque<16>, Opaque<16>, TestType, TestType>(60);
  check_random_copies<Opaque<20>, Opaque<20>, TestType, TestType>(40);
  check_random_copies<std::uint8_t, float, TestType, TestType>(100);
}

TEST_CASE("copy_tensor crosses between spaces with any layouts and types", "[algorithm]") {
  check_random_copies<float, float, HostSpace, DeviceSpace>(60);
  check_random_copies<float, float, DeviceSpace, HostSpace>(60);
  check_random_copies<std::uint8_t, float, HostSpace, DeviceSpace>(30);
  check_random_copies<std::uint8_t, float, DeviceSpace, HostSpace>(30);
  check_random_copies<float, float, weft::PinnedSpace, DeviceSpace>(20);
  check_random_copies<float, float, weft::ManagedSpace, HostSpace>(20);
}

TEST_CASE("copy_tensor goes from packed right to packed left, up to rank 12", "[algorithm]") {
  const auto check_shape = []<std::size_t Rank>(const Extent<Rank>& shape) {
    const auto values = counting(weft::numel(shape));
    const auto right = weft::to_device(weft::host_view(values.data(), Layout{shape}));
    weft::Tensor<int, Rank> left{Layout{shape, weft::PackedLeftLayout{}}};
    weft::copy_tensor(right, left);

    std::vector<int> stored(values.size());
    weft::copy(left.buffer(), stored);
    std::vector<int> expected(values.size());
    for (const auto& index : weft::indices(left))
      expected[left.layout()(index)] = values[right.layout()(index)];
    CHECK((stored == expected));
  };
  check_shape(Extent{10, 3, 45, 23, 6});
  check_shape(Extent{5, 3, 2, 3, 2, 3, 2, 2, 3, 4, 3, 2});
  check_shape(Extent<0>{});
}

TEMPLATE_TEST_CASE("an overlapping copy reads everything first", "[algorithm]", DeviceSpace, HostSpace) {
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    tests::Random random{seed};
    const auto shape = random.shape<3>(3000);
    const Layout from = random.layout(shape);
    const Layout to = random.one_in(5) ? from : random.layout(shape);
    const auto before = counting(std::max(tests::storage_for(from), tests::storage_for(to)));
    tests::Storage<int, TestType> storage{before};
    weft::copy_tensor(storage.view(from), storage.view(to));

    auto expected = before;
    for (const auto& index : weft::NdIter{shape})
      expected[to(index)] = before[from(index)];
    CAPTURE(seed);
    REQUIRE((storage.values() == expected));
  }
}

TEST_CASE("a refused copy writes nothing", "[algorithm]") {
  tests::Storage<int, DeviceSpace> source{{1, 2, 3, 4}};
  tests::Storage<int, DeviceSpace> slots{std::vector(6, -1)};
  const Layout four{Extent{4}};
  CHECK_REFUSED("repeats an element", weft::copy_tensor(source.view(four), slots.view(Layout{Extent{4}, Strides{0}})));
  CHECK_REFUSED("(4) and the destination (5)", weft::copy_tensor(source.view(four), slots.view(Layout{Extent{5}})));
  const Layout empty{Extent{0, 5}, Strides{1, 4}};
  weft::copy_tensor(source.view(empty), slots.view(empty));
  CHECK(slots.values() == std::vector(6, -1));

  weft::copy_tensor(source.view(Layout{Extent{2, 2}}), slots.view(Layout{Extent{2, 2}, Strides{3, 1}}));
  CHECK(slots.values() == std::vector{1, 2, -1, 3, 4, -1});
}

TEST_CASE("the middle of a device tensor goes to the host and back", "[algorithm]") {
  tests::Storage<int, DeviceSpace> square{counting(16)};
  const auto middle = weft::slice(weft::slice(square.view(Layout{Extent{4, 4}}), 0, 1, 3), 1, 1, 3);
  auto host = weft::to_host(middle);
  CHECK(tests::to_vector(host) == std::vector{5, 6, 9, 10});

  weft::transform_tensor(host, host, std::negate{});
  weft::copy_tensor(host, middle);
  CHECK(square.values() == std::vector{0, 1, 2, 3, 4, -5, -6, 7, 8, -9, -10, 11, 12, 13, 14, 15});
}

TEMPLATE_TEST_CASE("a nested or swizzled layout is one copy away", "[algorithm]", DeviceSpace, HostSpace) {
  const weft::NestedLayout shuffled{{{4, 8}, {2, 16}}, {{256, 16}, {128, 1}}};
  const auto values = counting(1024);
  const Layout plain{Extent{32, 32}};
  for (const weft::Swizzle swizzle : {weft::Swizzle{}, weft::Swizzle{2, 2, 3}}) {
    std::vector<int> expected(1024);
    for (const auto& index : weft::NdIter{plain.shape()})
      expected[swizzle(shuffled(index))] = values[plain(index)];

    weft::Tensor<int, 1, TestType> storage{Extent{1024}};
    const auto nested = weft::nested_view<2>(storage, shuffled, swizzle);
    weft::copy_tensor(weft::host_view(values.data(), plain), nested);
    CHECK((tests::to_vector(storage) == expected));

    weft::clear_tensor_buffer(storage);
    weft::fill_tensor(nested, [plain](const auto& index) { return plain(index); });
    CHECK((tests::to_vector(storage) == expected));

    weft::Tensor<int, 2, TestType> back{plain};
    weft::copy_tensor(nested, back);
    CHECK((tests::to_vector(back) == values));
  }
}

TEMPLATE_TEST_CASE("transform_tensor broadcasts, and mixes layouts and types", "[algorithm]", DeviceSpace, HostSpace) {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    tests::Random random{seed};
    const tests::ScopedLimits limits{random};
    const auto shape = random.shape<3>(8000);
    const Layout first = random.layout(shape);
    const Layout second = random.layout(Extent{random.one_in(3) ? 1 : shape[1], random.one_in(3) ? 1 : shape[2]});
    const Layout out = random.layout(shape);
    const auto a = noise<float>(random, tests::storage_for(first));
    const auto b = noise<std::uint8_t>(random, tests::storage_for(second));
    auto expected = noise<int>(random, tests::storage_for(out));

    tests::Storage<float, TestType> stored_a{a};
    tests::Storage<std::uint8_t, TestType> stored_b{b};
    tests::Storage<int, TestType> result{expected};
    weft::transform_tensor(stored_a.view(first), stored_b.view(second), result.view(out),
                           [](float x, int y) { return 1000 * x + static_cast<float>(y); });
    const Layout repeated = weft::broadcast_to(second, shape);
    for (const auto& index : weft::NdIter{shape})
      expected[out(index)] = 1000 * static_cast<int>(a[first(index)]) + b[repeated(index)];
    CAPTURE(seed, first, second, out);
    REQUIRE((result.values() == expected));
  }
}

TEST_CASE("transform_tensor may write over its inputs", "[algorithm]") {
  tests::Storage<int, DeviceSpace> storage{counting(4)};
  const auto square = storage.view(Layout{Extent{2, 2}});
  weft::transform_tensor(square, weft::transpose(square), square, std::plus{});
  CHECK(storage.values() == std::vector{0, 3, 3, 6});
  CHECK_REFUSED("cannot broadcast the shape (4) to (2,2)",
                weft::transform_tensor(square, storage.view(Layout{Extent{4}}), square, std::plus{}));
}

TEST_CASE("batch_pointers gives the start of each slice", "[algorithm]") {
  weft::Tensor<float, 3> batch{Extent{2, 3, 5}};
  CHECK(tests::to_vector(weft::batch_pointers(batch, 1)) ==
        std::vector{batch.data(), batch.data() + 5, batch.data() + 10});
}
