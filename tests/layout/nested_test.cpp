#include "catch.hpp"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <set>
#include <vector>
import tests.support;
import weft;

using weft::Extent;
using weft::Index;
using weft::NestedLayout;

namespace {

std::vector<Index> offsets_of(const NestedLayout& layout) {
  std::vector<Index> offsets(layout.numel());
  std::ranges::generate(offsets, [&, at = Index{0}]() mutable { return layout(at++); });
  return offsets;
}

std::vector<Index> sorted_offsets_of(const NestedLayout& layout) {
  auto offsets = offsets_of(layout);
  std::ranges::sort(offsets);
  return offsets;
}

std::vector<Index> counting(Index count) { return offsets_of({count, 1}); }

/// Two modes of up to two leaves. Most are what tiling gives; the rest have any strides, and lengths of 0.
NestedLayout random_nested(tests::Random& random, Index longest) {
  const bool wild = random.one_in(5);
  NestedLayout leaves[4];
  Index stride = 1;
  for (const Index leaf : random.permutation<4>()) {
    const Index length = wild && random.one_in(12) ? 0 : std::min(random.pick<Index>({1, 1, 2, 2, 3, 4}), longest);
    stride *= random.one_in(6) ? 2 : 1;
    leaves[leaf] = {length, wild ? random.between(-2, 9) : stride};
    stride *= std::max<Index>(length, 1);
  }
  return weft::nest(random.one_in(3) ? leaves[0] : weft::nest(leaves[0], leaves[1]), weft::nest(leaves[2], leaves[3]));
}

/// Checks `law(result, a, b)` wherever `operation(a, b)` is not refused, and that enough are not.
void check_law(const char* name, int least_accepted, const auto& operation, const auto& law) {
  constexpr int cases = 3000;
  int refused = 0;
  for (std::uint64_t seed = 0; seed < cases; ++seed) {
    tests::Random random{seed};
    const NestedLayout a = random_nested(random, 4);
    const NestedLayout b = random_nested(random, 2);
    const auto result = weft::try_call(operation, a, b);
    refused += !result;
    if (result ? !law(result.value(), a, b) : result.status().code() != weft::ErrorCode::invalid_argument)
      FAIL(name << " breaks its law for " << a << " and " << b);
  }
  WARN(name << " refused " << refused << " of " << cases);
  CHECK(cases - refused >= least_accepted);
}

bool holds_below(Index count, const auto& holds) { return std::ranges::all_of(counting(count), holds); }

constexpr NestedLayout tiled_matrix{{{4, 8}, {2, 16}}, {{256, 16}, {128, 1}}};

} // namespace

TEST_CASE("a nested layout prints, splits into modes and takes either kind of index", "[layout]") {
  CHECK(to_string(tiled_matrix) == "((4,8),(2,16)):((256,16),(128,1))");
  STATIC_CHECK(tiled_matrix.shape<2>() == Extent{32, 32});
  STATIC_CHECK(tiled_matrix.mode(1).mode(0) == NestedLayout{2, 128});
  STATIC_CHECK(tiled_matrix(Extent{9, 17}) == 256 + 16 + 128 + 1);
  constexpr weft::StaticLayout<tiled_matrix> folded;
  CHECK(holds_below(1024, [&](Index at) {
    const Extent index{at / 32, at % 32};
    return tiled_matrix(at) == tiled_matrix(index) && folded(at) == tiled_matrix(at) && folded(index) == folded(at);
  }));
  CHECK_REFUSED("nested differently", NestedLayout{{{2, 2}, 2}, {1, {2, 4}}});
  CHECK_REFUSED("too many axes", tiled_matrix(Extent{1, 1, 1}));
}

TEST_CASE("compose and coalesce keep their laws", "[layout]") {
  check_law("compose", 500, weft::compose, [](const NestedLayout& both, const NestedLayout& a, const NestedLayout& b) {
    return both.shape<2>() == b.shape<2>() && holds_below(b.numel(), [&](Index at) { return both(at) == a(b(at)); });
  });
  check_law(
      "coalesce", 3000, [](const NestedLayout& a, const auto&) { return weft::coalesce(a); },
      [](const auto& merged, const auto& a, const auto&) { return offsets_of(merged) == offsets_of(a); });
  // CuTe's (4,6,8):(2,3,5) after 6:3, with each tuple reversed. No layout of whole steps gives 0,6,7,8,9,15.
  CHECK_REFUSED("do not divide", weft::compose({{8, 6, 4}, {5, 3, 2}}, {6, 3}));
  STATIC_CHECK(weft::compose({{2, 6}, {2, 8}}, {{3, 4}, {1, 3}}) == NestedLayout{{3, {2, 2}}, {8, {2, 24}}});
}

TEST_CASE("a complement tiles a range with copies", "[layout]") {
  check_law(
      "complement", 2000, [](const auto& a, const auto& b) { return weft::complement(a, 7 * b.numel() + 1); },
      [](const NestedLayout& rest, const NestedLayout& a, const NestedLayout& b) {
        const auto all = offsets_of(weft::nest(rest, a));
        const auto own = offsets_of(a);
        const std::set covered(all.begin(), all.end());
        const auto count = std::ssize(covered);
        return count == rest.numel() * std::ssize(std::set(own.begin(), own.end())) && *covered.begin() == 0 &&
               *covered.rbegin() == count - 1 && count > 7 * b.numel() && std::ranges::is_sorted(offsets_of(rest));
      });
}

TEST_CASE("inverses undo their layouts", "[layout]") {
  check_law(
      "right_inverse", 3000, [](const auto& a, const auto&) { return weft::right_inverse(a); },
      [](const NestedLayout& inverse, const NestedLayout& a, const auto&) {
        return holds_below(inverse.numel(), [&](Index at) { return a(inverse(at)) == at; }) &&
               (sorted_offsets_of(a) != counting(a.numel()) || inverse.numel() == a.numel());
      });
  check_law(
      "left_inverse", 2000, [](const auto& a, const auto&) { return weft::left_inverse(a); },
      [](const NestedLayout& inverse, const NestedLayout& a, const auto&) {
        return holds_below(a.numel(), [&](Index at) { return a(at) < inverse.numel() && inverse(a(at)) == at; });
      });
}

TEST_CASE("a division covers its layout once, starting with the tile", "[layout]") {
  check_law(
      "logical_divide", 400, [](const NestedLayout& a, const NestedLayout& b) { return weft::logical_divide(a, b); },
      [](const NestedLayout& divided, const NestedLayout& a, const NestedLayout& b) {
        return sorted_offsets_of(divided) == sorted_offsets_of(a) &&
               (a.numel() == 0 || holds_below(b.numel(), [&](Index at) { return divided(Extent{0, at}) == a(b(at)); }));
      });
  check_law(
      "zipped_divide and tiled_divide", 400,
      [](const NestedLayout& a, const NestedLayout& b) { return weft::tiled_divide(a, b.shape<2>()); },
      [](const NestedLayout& tiled, const NestedLayout& a, const NestedLayout& b) {
        const Extent tile = b.shape<2>();
        return offsets_of(weft::zipped_divide(a, tile)) == offsets_of(tiled) && tiled.numel() == a.numel() &&
               std::ranges::all_of(weft::NdIter{tiled.shape<3>()}, [&](const Extent<3>& i) {
                 return tiled(i) == a(Extent{i[0] * tile[0] + i[2] / tile[1], i[1] * tile[1] + i[2] % tile[1]});
               });
      });
}

TEST_CASE("a product places a copy of the block at each place of the grid", "[layout]") {
  check_law("logical_product", 1500, weft::logical_product,
            [](const NestedLayout& all, const NestedLayout& a, const NestedLayout& b) {
              // Copies share no offset, and where they can tile a range, they do.
              const auto distinct = [](const NestedLayout& layout) {
                const auto offsets = offsets_of(layout);
                return std::set(offsets.begin(), offsets.end()).size();
              };
              const auto places = weft::try_call(weft::complement, a, a.numel() * b.element_space_size());
              return all.shape<2>() == Extent{b.numel(), a.numel()} && distinct(all) == distinct(a) * distinct(b) &&
                     holds_below(all.numel(), [&](Index at) {
                       const Index copy = at / a.numel();
                       return all(at) == (places ? places.value()(b(copy)) : all(copy * a.numel())) + a(at % a.numel());
                     });
            });
  CHECK(to_string(weft::logical_product({{6, 4}, {6, 1}}, {3, 1})) == "(3,(6,4)):(36,(6,1))");
  check_law("blocked_product and raked_product", 1500, weft::blocked_product,
            [](const NestedLayout& blocked, const NestedLayout& a, const NestedLayout& b) {
              const NestedLayout logical = weft::logical_product(a, b);
              const NestedLayout raked = weft::raked_product(a, b);
              const Extent block = a.shape<2>();
              const Extent grid = b.shape<2>();
              return std::ranges::all_of(
                  weft::NdIter{Extent{grid[0], grid[1], block[0], block[1]}}, [&](const Extent<4>& i) {
                    const Index offset = logical(Extent{i[0] * grid[1] + i[1], i[2] * block[1] + i[3]});
                    return blocked(Extent{i[0] * block[0] + i[2], i[1] * block[1] + i[3]}) == offset &&
                           raked(Extent{i[2] * grid[0] + i[0], i[3] * grid[1] + i[1]}) == offset;
                  });
            });
}

TEST_CASE("a swizzle permutes each of its blocks, and undoes itself", "[layout]") {
  STATIC_CHECK(weft::Swizzle{3, 0, 3}(0b101'011) == 0b101'110);
  for (const weft::Swizzle swizzle : {weft::Swizzle{3, 3, 3}, weft::Swizzle{2, 0, -3}, weft::Swizzle{}})
    CHECK(holds_below(2048, [&](Index at) {
      return swizzle(swizzle(at)) == at && swizzle(at) / swizzle.block_size() == at / swizzle.block_size();
    }));
  CHECK_REFUSED("overlap", weft::Swizzle{3, 0, 2});
}

TEST_CASE("the algebra runs in a kernel", "[layout]") {
  const auto offset = [](const Extent<1>& index) {
    const auto flat =
        weft::reshape(weft::flip(weft::Layout{Extent{4, 8 + 2 * index[0]}}, 0), Extent{2, 2, 8 + 2 * index[0]});
    const NestedLayout matrix = weft::Layout{Extent{4, 8 + 2 * index[0]}};
    return flat(Extent{0, 1, 3}) + weft::zipped_divide(matrix, Extent{2, 2})(7) + weft::is_injective(flat) +
           weft::StaticLayout<tiled_matrix>{}(index[0]);
  };
  weft::Tensor<Index, 1> results{Extent{5}};
  weft::fill_tensor(results, offset);
  const auto values = tests::to_vector(results);
  CHECK(holds_below(5, [&](Index at) { return values[at] == offset(at); }));
}
