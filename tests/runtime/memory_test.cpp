#include "catch.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <new>
#include <numeric>
#include <optional>
#include <stdexcept>
#include <vector>
import tests.support;
import weft;

using weft::Array;
using weft::PinnedSpace;

namespace {

template <class Span>
concept Dereferenceable = requires(Span span) { span[0]; } || requires(Span span) { span.begin(); };
template <class From, class To>
concept Copyable = requires(From from, To to) { weft::copy(from, to); };
template <class From, class To>
concept CopyableAsync = requires(weft::Stream stream, From from, To to) { weft::copy_async(stream, from, to); };

struct Counted {
  static inline int alive = 0;
  static inline int limit = 0;
  Counted() {
    if (alive == limit)
      throw std::length_error{"no more"};
    ++alive;
  }
  Counted(const Counted&) = delete;
  ~Counted() { --alive; }
};

} // namespace

TEST_CASE("a span knows its place in the allocation", "[runtime]") {
  const Array<int> ints{10};
  const weft::Span<const int> all = ints.span();
  CHECK(all.size() == 10);
  CHECK(all.size_bytes() == 40);
  CHECK(!all.empty());
  CHECK(all.last(2).offset() == 8);
  CHECK(all.subspan(3).first(4).last(1).byte_offset() == 24);
  CHECK(all.subspan(10, 0).empty());
  CHECK_REFUSED("do not lie within 10", all.subspan(11, 0));
  CHECK_REFUSED("do not lie within 10", all.subspan(2, SIZE_MAX));
  CHECK_REFUSED("do not lie within 10", all.last(11));
  STATIC_CHECK(!Dereferenceable<weft::Span<int>> && Dereferenceable<weft::Span<int, PinnedSpace>>);
}

TEST_CASE("copies go every way, and refuse what does not fit", "[runtime]") {
  const int source[] = {1, 2, 3, 4};
  std::array<int, 4> back{};
  Array<int> first{4};
  const weft::ScopedDevice other{weft::device_count() - 1};
  Array<int> second{4};
  weft::fill_bytes(second, 0x12);
  weft::copy(source, first);
  weft::copy(first.span().first(3), second.span().last(3));
  weft::copy(second, back);
  CHECK(back == std::array{0x1212'1212, 1, 2, 3});

  CHECK_REFUSED("the source has 4 elements and the destination 3", weft::copy(source, first.span().first(3)));
  CHECK_REFUSED("overlap", weft::copy(first.span().first(3), first.span().last(3)));
  STATIC_CHECK(!Copyable<std::vector<float>, weft::Span<int>> && !Copyable<std::vector<int>, weft::Span<const int>>);
  STATIC_CHECK(!CopyableAsync<std::vector<int>, weft::Span<int>> &&
               CopyableAsync<std::vector<int, weft::PinnedHostMemoryAllocator<int>>, weft::Span<int>>);
}

TEST_CASE("a large copy of ordinary memory arrives whole through the staging ring", "[runtime]") {
  std::vector<std::uint32_t> source((21 << 20) / 4 + 13);
  std::iota(source.begin(), source.end(), 0);
  std::vector<std::uint32_t> back(source.size());
  Array<std::uint32_t> device{source.size()};
  weft::copy(source, device);
  weft::copy(device, back);
  CHECK((back == source));
}

TEST_CASE("two arrays on one page register together and release in either order", "[runtime]") {
  const weft::Stream stream;
  Array<int> device{3};
  for (const bool first_goes_first : {true, false}) {
    struct alignas(32) {
      const int input[3] = {7, 8, 9};
      int output[3] = {};
    } page;
    std::optional<weft::RegisteredMemory<const int>> input{page.input};
    std::optional<weft::RegisteredMemory<int>> output{page.output};
    CHECK(input->data() == page.input);
    CHECK(input->size() == 3);
    CHECK_REFUSED("overlap", weft::RegisteredMemory{page.output});

    weft::copy_async(stream, *input, device);
    if (first_goes_first)
      input.reset();
    weft::copy_async(stream, device, *output);
    output.reset(); // waits for the copy
    CHECK(std::ranges::equal(page.output, page.input));
  }

  static constexpr int read_only[] = {4, 5, 6};
  const weft::RegisteredMemory constant{read_only};
  std::vector<int> back(3);
  weft::copy(constant, device);
  weft::copy(device, back);
  CHECK(back == std::vector{4, 5, 6});
}

TEST_CASE("a pinned array constructs and destroys its elements", "[runtime]") {
  Counted::limit = 5;
  {
    const Array<Counted, PinnedSpace> five{5};
    CHECK(Counted::alive == 5);
  }
  CHECK_REFUSED("no more", Array<Counted, PinnedSpace>{6});
  CHECK(Counted::alive == 0);
  CHECK(Array<std::unique_ptr<int>, PinnedSpace>{2}[1] == nullptr);

  Array<int, weft::ManagedSpace> managed{3, 20};
  weft::tensor_foreach(weft::Extent{3}, [values = managed.data()](const auto& index) { ++values[index[0]]; });
  weft::synchronize();
  CHECK(std::ranges::count(managed, 21) == 3);
}

TEST_CASE("after a failed allocation, everything still works", "[runtime]") {
  CHECK_THROWS_AS(Array<char>{weft::device_memory().total_bytes + 1}, std::bad_alloc);
  CHECK_THROWS_AS(Array<double>{SIZE_MAX / 4}, std::bad_alloc);
#ifndef WEFT_PLATFORM_HOST
  CHECK(hipGetLastError() == hipSuccess);
#endif
  Array<char> small{1};
  CHECK_NOTHROW(weft::fill_bytes(small, 0));
}
