#include "catch.hpp"

#include <algorithm>
#include <cstdint>
#include <vector>
import tests.support;
import weft;
import weft.kernel;

using weft::Extent;
using weft::Index;

namespace {

template <class On, std::size_t Rank>
void check_each_index_is_visited_once(const Extent<Rank>& shape) {
  // The last counter is for indices outside the shape.
  const weft::Layout layout{shape};
  tests::Storage<int, tests::SpaceFor<On>> counters{std::vector<int>(layout.numel() + 1)};
  int* const counts = counters.view(layout).data();
  weft::tensor_foreach(tests::executor_for<On>(), shape, [=](const auto& index) {
    bool inside = true;
    for (std::size_t axis = 0; axis < Rank; ++axis)
      inside = inside && index[axis] >= 0 && index[axis] < layout.shape()[axis];
    weft::atomic_add(counts + (inside ? layout(index) : layout.numel()), 1);
  });

  std::vector<int> expected(layout.numel(), 1);
  expected.push_back(0);
  REQUIRE((counters.values() == expected));
}

template <std::size_t Rank>
weft::Layout<Rank> sector_aligned_rows(Extent<Rank> shape, bool left) {
  if (!left)
    return weft::Layout{shape, weft::PaddedRowsLayout{32}};
  std::ranges::reverse(shape);
  return weft::transpose(weft::Layout{shape, weft::PaddedRowsLayout{32}});
}

template <class On, class T, std::size_t Rank>
void check_random_fills() {
  for (std::uint64_t seed = 0; seed < 150; ++seed) {
    tests::Random random{seed};
    const tests::ScopedLimits limits{random};
    auto shape = random.shape<Rank>(20'000);
    if (random.one_in(5)) { // a few long rows
      shape = random.shape<Rank>(6);
      shape[Rank - 1] = 2048 + random.between(0, 40) * (random.one_in(2) ? 16 : 1);
    }
    const auto layout = random.one_in(4)   ? weft::Layout{shape}
                        : random.one_in(3) ? weft::Layout{shape, weft::PackedLeftLayout{}}
                        : random.one_in(3) ? sector_aligned_rows(shape, random.one_in(2))
                                           : random.layout(shape);
    const auto value_at = [packed = weft::Layout{shape}](const auto& index) { return packed(index) % 101; };
    CAPTURE(seed, layout);

    std::vector<T> expected(tests::storage_for(layout), T(111));
    tests::Storage<T, tests::SpaceFor<On>> storage{expected};
    weft::fill_tensor(storage.view(layout), value_at);
    for (const auto& index : weft::NdIter{shape})
      expected[layout(index)] = static_cast<T>(value_at(index));
    REQUIRE((storage.values() == expected));
  }
}

} // namespace

TEMPLATE_TEST_CASE("tensor_foreach visits each index once and no other", "[algorithm]", weft::Gpu, weft::Cpu) {
  check_each_index_is_visited_once<TestType>(Extent{5, 6, 7, 8, 9, 10, 11});
  check_each_index_is_visited_once<TestType>(Extent<0>{});
  check_each_index_is_visited_once<TestType>(Extent{4, 0, 3});
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    tests::Random random{seed};
    const tests::ScopedLimits limits{random};
    const auto shape = random.shape<3>(20'000);
    CAPTURE(seed, shape);
    check_each_index_is_visited_once<TestType>(shape);
  }
}

TEST_CASE("positions decode exactly up to the largest count", "[algorithm]") {
  tests::Random random{1};
  for (int round = 0; round < 20'000; ++round) {
    const Index rows = random.between(1, Index{1} << random.between(0, 31));
    const Index columns = weft::detail::Radix::max_count / rows >> (random.one_in(2) ? 0 : random.between(0, 8));
    if (columns == 0)
      continue;
    const weft::detail::Radix radix{rows * columns};
    for (const Index position : {Index{0}, rows * columns - 1, random.between(0, rows - 1) * columns}) {
      auto digits = radix(static_cast<std::uint32_t>(position));
      const Index row = digits.next(static_cast<std::uint32_t>(rows));
      if (row * columns + digits.next(static_cast<std::uint32_t>(columns)) != position || row != position / columns)
        FAIL("position " << position << " of " << rows << " by " << columns);
    }
  }
  SUCCEED();
}

TEST_CASE("more than 2^32 elements are each visited and filled once", "[algorithm]") {
  if (weft::Gpu::is_emulated)
    SKIP("needs a real GPU");
  const auto count_other_than = [](const auto& tensor, int value) {
    return weft::count_if(tensor, [value](std::uint8_t element) { return element != value; });
  };
  for (const Extent<2>& shape : {Extent{65537, 65539}, Extent{1, (Index{1} << 32) + 1024}, Extent{Index{1} << 32, 1}}) {
    weft::Tensor<std::uint8_t, 2> counters{shape};
    weft::fill_bytes(counters.buffer(), 3);
    CHECK(count_other_than(counters, 3) == 0);
    weft::tensor_foreach(shape, [view = counters.view()](const auto& index) { ++view[index]; });
    CHECK(count_other_than(counters, 4) == 0);
    weft::fill_tensor(counters, [](const auto&) { return 7; });
    CHECK(weft::sum(counters) == 7U * static_cast<std::uint64_t>(counters.numel()));
  }

  weft::Tensor<std::uint8_t, 1> ones{Extent{(Index{1} << 31) - 1}};
  weft::fill_tensor(ones, [last = ones.numel() - 1](const auto& index) { return index[0] == last ? 2 : 1; });
  CHECK(weft::max_value(ones) == 2);
  CHECK(weft::max_index(ones)[0] == ones.numel() - 1);
}

#ifndef WEFT_PLATFORM_HOST
TEST_CASE("an unannotated lambda may call a HIP intrinsic", "[algorithm]") {
  weft::Tensor<int, 1> total{Extent{1}};
  weft::clear_tensor_buffer(total);
  weft::tensor_foreach(Extent{10, 100}, [sum = total.data()](const auto& index) { atomicAdd(sum, int(index[0])); });
  CHECK(tests::to_vector(total)[0] == 4500);
}
#endif

TEMPLATE_TEST_CASE("fill_tensor writes the elements of any layout and no padding", "[algorithm]", weft::Gpu,
                   weft::Cpu) {
  check_random_fills<TestType, float, 5>();
  check_random_fills<TestType, std::uint8_t, 2>();
  check_random_fills<TestType, double, 1>();
}

TEMPLATE_TEST_CASE("the buffer fills write the whole element space", "[algorithm]", weft::Gpu, weft::Cpu) {
  weft::Tensor<int, 3, tests::SpaceFor<TestType>> tensor{
      weft::Layout{Extent{4, 23, 35}, weft::PackedRightLayout{}(Extent{12, 53, 100})}};
  std::vector<int> buffer(18'135);

  weft::fill_tensor_buffer(tensor, [](Index offset) { return offset + 1; });
  weft::copy(tensor.buffer(), buffer);
  CHECK(std::ranges::all_of(buffer, [&](const int& value) { return value == &value - buffer.data() + 1; }));

  weft::clear_tensor_buffer(tensor);
  weft::copy(tensor.buffer(), buffer);
  CHECK(std::ranges::count(buffer, 0) == 18'135);
}

TEST_CASE("a fill that would write an element twice is refused", "[algorithm]") {
  weft::Tensor<int, 1> row{Extent{4}};
  CHECK_REFUSED("repeats an element",
                weft::fill_tensor(weft::broadcast_to(row, Extent{2, 4}), [](const auto&) { return 1; }));
}

TEST_CASE("a capture by reference is caught before the launch", "[algorithm]") {
  if (__has_feature(address_sanitizer))
    SKIP("AddressSanitizer moves local variables off the stack");
  int local = 0;
  CHECK_REFUSED("capture by value", weft::tensor_foreach(Extent{1}, [&](const auto&) { ++local; }));
  weft::tensor_foreach(weft::Cpu{}, Extent{1}, [&](const auto&) { ++local; });
  CHECK(local == 1);
}

TEST_CASE("fill_tensor takes a value in place of a function", "[algorithm]") {
  weft::Tensor<weft::Half, 2> halves{Extent{3, 5}};
  weft::fill_tensor(halves, 2);
  weft::fill_tensor(weft::select(halves, 1, 0), 0.5);
  CHECK(weft::sum(halves) == 25.5);
  weft::fill_tensor(weft::nested_view<2>(halves, weft::NestedLayout{{3, 5}, {1, 3}}), 1);
  CHECK(weft::sum(halves) == 15);
  weft::Tensor<bool, 1, weft::HostSpace> flags{Extent{4}};
  weft::fill_tensor(flags, [](const Extent<1>& at) { return at[0] == 1; });
  CHECK(weft::sum(flags) == 1);
}

TEMPLATE_TEST_CASE("a streamed fill is right for any row length and alignment", "[algorithm]", std::uint8_t, float,
                   double) {
  for (std::uint64_t seed = 0; seed < 150; ++seed) {
    tests::Random random{seed};
    const tests::ScopedLimits limits{random};
    weft::detail::plan_limits().streamed_bytes = 0;
    const Extent shape{random.between(1, 200), random.between(1, 200)};
    const weft::Layout packed{shape,
                              random.one_in(2) ? weft::PackedRightLayout{}(shape) : weft::PackedLeftLayout{}(shape),
                              random.between(0, 64)};
    const auto value_at = [](const auto& index) { return (7 * index[0] + index[1]) % 100; };
    std::vector<TestType> expected(packed.numel() + 128, 111);
    std::vector<TestType> actual = expected;
    weft::fill_tensor(weft::host_view(actual.data(), packed), value_at);
    for (const auto& index : weft::NdIter{shape})
      expected[packed(index)] = static_cast<TestType>(value_at(index));
    CAPTURE(seed, packed);
    REQUIRE((actual == expected));
  }
}
