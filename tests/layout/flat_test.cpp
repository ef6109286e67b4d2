#include "catch.hpp"

#include <algorithm>
#include <cstdint>
#include <format>
#include <optional>
#include <set>
#include <sstream>
#include <vector>
import tests.support;
import weft;

using weft::Extent;
using weft::Index;
using weft::Layout;
using weft::NdIter;
using weft::Strides;

namespace {

template <std::size_t Rank>
std::vector<Index> offsets_of(const Layout<Rank>& layout) {
  std::vector<Index> offsets;
  for (const auto& index : NdIter{layout.shape()})
    offsets.push_back(layout(index));
  return offsets;
}

/// Returns whether `result(index) == source(to_source(index))` at every index of the result.
bool reads_as(const auto& result, const auto& source, const auto& to_source) {
  return std::ranges::all_of(NdIter{result.shape()},
                             [&](const auto& index) { return result(index) == source(to_source(index)); });
}

/// What Python's `range(length)[begin:end:step]` holds.
std::vector<Index> python_slice(Index length, std::optional<Index> begin, std::optional<Index> end, Index step) {
  const auto from_start = [&](Index position) { return position < 0 ? position + length : position; };
  std::vector<Index> passed;
  for (Index count = 0; count < length; ++count)
    if (const Index at = step > 0 ? count : length - 1 - count;
        (!begin || (at - from_start(*begin)) * step >= 0) && (!end || (at - from_start(*end)) * step < 0))
      passed.push_back(at);
  std::vector<Index> taken;
  for (Index at = 0; at < std::ssize(passed); at += std::abs(step))
    taken.push_back(passed[at]);
  return taken;
}

} // namespace

TEST_CASE("extents compare, print and iterate", "[layout]") {
  constexpr NdIter indices{Extent{523, 345, 123, 601}};
  STATIC_CHECK(indices.size() == 13'338'296'505);
  STATIC_CHECK(indices(601) == Extent{0, 0, 1, 0});
  STATIC_CHECK(indices(((Index{34} * 345 + 63) * 123 + 70) * 601 + 5) == Extent{34, 63, 70, 5});
  STATIC_CHECK(NdIter{Extent{}}.size() == 1);
  STATIC_CHECK(Extent{1, 9} < Extent{2U, 0L});
  CHECK(std::format("{:>8} {}", Extent{4, 23}, Layout{Extent{4, 8}}) == "  (4,23) (4,8):(8,1)");
  CHECK((std::ostringstream{} << weft::flip(Layout{Extent{3}}, 0)).str() == "(3):(-1)+2");
  CHECK_REFUSED("negative length", weft::numel(Extent{2, -1}));
  CHECK_REFUSED("does not fit", Extent{~std::size_t{0}});
}

TEST_CASE("offsets and element spaces are exact", "[layout]") {
  STATIC_CHECK(weft::calculate_offset(Extent{1, 2, 3}, Strides{100, 10, 1}) == 123);
  STATIC_CHECK(weft::calculate_offset(Extent{523, 266, 263}, Strides{1, 545, 10532}) == 2'915'409);
  STATIC_CHECK(weft::calculate_offset(Extent{}, Strides{}) == 0);
  STATIC_CHECK(Layout{Extent{4, 23, 35}, weft::PackedRightLayout{}(Extent{12, 53, 100})}.element_space_size() ==
               18'135);
  STATIC_CHECK(Layout{Extent{65537, 65537}}.element_space_size() == 4'295'098'369);
  STATIC_CHECK(Layout{Extent{65537, 65537}}(Extent{65536, 65536}) == 4'295'098'368);
  STATIC_CHECK(Layout{Extent{0, 5}, Strides{1, 4}}.element_space_size() == 0);
  STATIC_CHECK(Layout{Extent{}, Strides{}}.element_space_size() == 1);
  constexpr Index huge = Index{1} << 62;
  CHECK_REFUSED("overflows", Layout{Extent{huge, 4}});
  CHECK_REFUSED("overflows", Layout{Extent{3, 3}, Strides{huge, -huge}});

  constexpr Layout turned = weft::transpose(weft::flip(Layout{Extent{3, 4}}, 1));
  STATIC_CHECK(turned.strides() == Strides{-1, 4});
  CHECK(offsets_of(turned) == std::vector<Index>{3, 7, 11, 2, 6, 10, 1, 5, 9, 0, 4, 8});
}

TEST_CASE("layout makers order, pad and name axes", "[layout]") {
  constexpr Extent shape{2, 3, 4, 5};
  STATIC_CHECK(weft::PackedLeftLayout{}(shape) == Strides{1, 2, 6, 24});
  STATIC_CHECK(weft::PaddedRowsLayout{8}(shape) == Strides{96, 32, 8, 1});
  STATIC_CHECK(weft::OrderedLayout{Extent{0, 2, 3, 1}}(shape) == Strides{60, 1, 15, 3});
  STATIC_CHECK(weft::NamedLayout{"NCHW", "NHWC", 4}(shape) == Strides{80, 1, 20, 4});
  STATIC_CHECK(Layout{Extent{3}, [](const Extent<1>&) { return Strides{2}; }}.element_space_size() == 5);
  CHECK_REFUSED("same letters", weft::NamedLayout{"NCHW", "NHWW"}(shape));
  CHECK_REFUSED("not a permutation", weft::OrderedLayout{Extent{0, 0, 1, 2}}(shape));
}

TEST_CASE("each view reads what NumPy's would", "[layout]") {
  for (std::uint64_t seed = 0; seed < 3000; ++seed) {
    tests::Random random{seed};
    const Layout a = random.wild_layout<3>();
    const Index n0 = a.shape()[0];
    const Index n1 = a.shape()[1];
    const Index n2 = a.shape()[2];
    using I = const Extent<3>&;
    CAPTURE(seed, a);

    const auto end_point = [&] { return random.one_in(3) ? std::nullopt : std::optional{random.between(-7, 7)}; };
    const auto begin = end_point();
    const auto end = end_point();
    const auto step = random.pick<Index>({1, 2, 3, -1, -2});
    const auto kept = python_slice(n1, begin, end, step);
    const auto sliced = weft::slice(a, -2, begin, end, step);
    REQUIRE(sliced.shape() == Extent{n0, kept.size(), n2});
    REQUIRE(reads_as(sliced, a, [&](I i) { return Extent{i[0], kept[i[1]], i[2]}; }));

    REQUIRE(reads_as(weft::permute(a, {2, 0, 1}), a, [](I i) { return Extent{i[1], i[2], i[0]}; }));
    REQUIRE(reads_as(weft::transpose(a, 0, 1), a, [](I i) { return Extent{i[1], i[0], i[2]}; }));
    REQUIRE(reads_as(weft::flip(a, 2), a, [&](I i) { return Extent{i[0], i[1], n2 - 1 - i[2]}; }));
    REQUIRE(offsets_of(weft::squeeze(weft::unsqueeze(a, 1), 1)) == offsets_of(a));

    const Index above = random.between(-3, 3);
    const auto diagonal = weft::diagonal(a, above, 0, 2);
    REQUIRE(diagonal.shape() ==
            Extent{n1, std::max<Index>(above >= 0 ? std::min(n0, n2 - above) : std::min(n0 + above, n2), 0)});
    REQUIRE(reads_as(diagonal, a, [&](const auto& i) {
      return Extent{i[1] + std::max<Index>(-above, 0), i[0], i[1] + std::max<Index>(above, 0)};
    }));
    if (n1 == 0)
      continue;

    const Index size = random.between(1, n1);
    const auto windows = weft::sliding_windows(a, 1, size, 2);
    REQUIRE(windows.shape() == Extent{n0, (n1 - size) / 2 + 1, n2, size});
    REQUIRE(reads_as(windows, a, [](const auto& i) { return Extent{i[0], 2 * i[1] + i[3], i[2]}; }));
    REQUIRE(reads_as(weft::select(a, 1, -1), a, [&](const auto& i) { return Extent{i[0], n1 - 1, i[1]}; }));
    REQUIRE(reads_as(weft::broadcast_to(weft::slice(a, 1, 0, 1), Extent{2, n0, 3, n2}), a,
                     [](const auto& i) { return Extent{i[1], 0, i[3]}; }));
    if (n1 % size == 0)
      REQUIRE(reads_as(weft::tiled(a, {1, size, 1}), a,
                       [&](const auto& i) { return Extent{i[0], i[1] * size + i[4], i[2]}; }));
    else
      REQUIRE_THROWS_AS(weft::tiled(a, {1, size, 1}), weft::Error);
  }
}

TEST_CASE("reshape keeps the order, and is refused only when no strides would do", "[layout]") {
  int refused = 0;
  constexpr int cases = 4000;
  for (std::uint64_t seed = 0; seed < cases; ++seed) {
    tests::Random random{seed};
    const Layout a = random.wild_layout<3>();
    Extent shape{1, 1, a.numel()};
    for (const std::size_t axis : {0, 1})
      if (const Index factor = random.between(1, 6); shape[2] % factor == 0)
        shape[2] /= (shape[axis] = factor);

    // The only candidate takes each stride from the first step along its axis.
    const auto offsets = offsets_of(a);
    Strides<3> strides;
    for (std::size_t axis = 0; axis < 3 && !offsets.empty(); ++axis)
      strides[axis] = shape[axis] > 1 ? offsets[Layout{shape}.strides()[axis]] - offsets[0] : 0;
    const auto reshaped = weft::try_call([&] { return weft::reshape(a, shape); });
    CAPTURE(seed, a, shape);
    REQUIRE(reshaped.has_value() == (offsets_of(a.as_strided(shape, strides)) == offsets));
    if (reshaped)
      REQUIRE(offsets_of(reshaped.value()) == offsets);
    refused += !reshaped;
  }
  WARN("reshape refused " << refused << " of " << cases);
  CHECK(refused < cases * 3 / 4);
}

TEST_CASE("coalesce and the questions agree with brute force", "[layout]") {
  for (std::uint64_t seed = 0; seed < 4000; ++seed) {
    tests::Random random{seed};
    const Layout a = random.wild_layout<3>();
    const Layout b = random.wild_layout<2>();
    const auto offsets = offsets_of(a);
    const std::set distinct(offsets.begin(), offsets.end());
    CAPTURE(seed, a, b);

    const Layout twin = random.layout(a.shape());
    const auto [first, second] = weft::coalesce(a, twin);
    REQUIRE(offsets_of(weft::coalesce(a)) == offsets);
    REQUIRE(offsets_of(first) == offsets);
    REQUIRE(offsets_of(second) == offsets_of(twin));
    REQUIRE(weft::is_injective(a) == (distinct.size() == offsets.size()));
    REQUIRE(weft::is_contiguous(a) == (distinct.size() == offsets.size() && a.element_space_size() == a.numel()));
    REQUIRE(weft::is_packed(a) == (offsets == offsets_of(a.as_strided(a.shape(), Layout{a.shape()}.strides()))));
    REQUIRE(weft::overlaps(a, b) ==
            std::ranges::any_of(offsets_of(b), [&](Index offset) { return distinct.contains(offset); }));
    const Index offset = a.lowest_offset() + random.between(-1, a.element_space_size());
    const auto index = weft::index_at(a, offset);
    REQUIRE(index.has_value() == distinct.contains(offset));
    if (index) {
      REQUIRE(a(*index) == offset);
      REQUIRE(*index < a.shape());
    }
  }
  STATIC_CHECK(weft::coalesce(Layout{Extent{2, 3, 4}}) == Layout{Extent{1, 1, 24}, Strides{0, 0, 1}});

  constexpr Layout large{Extent{1 << 20, 1 << 20}};
  STATIC_CHECK(!weft::overlaps(weft::slice(large, 1, 0, {}, 2), weft::slice(large, 1, 1, {}, 2)));
  STATIC_CHECK(!weft::overlaps(weft::slice(large, 1, 0, 1000), weft::slice(large, 1, 1000, {})));
}

static_assert(weft::NdIter{Extent{2, 3}}.numel() == 6, "as a Layout of that shape has");
