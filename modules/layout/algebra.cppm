// The algebra of nested layouts. Each operation states its law, and throws rather than break it.
export module weft.layout:algebra;
import weft.prelude.standard;
import weft.core;
import :coalesce;
import :extent;
import :nested;

namespace weft {

/// Merges leaves, given slowest first, into one leaf or one flat tuple.
constexpr Leaves merged(const Leaves& leaves) {
  detail::InlineVector<detail::JointAxis<1>, max_leaves> axes;
  for (const Leaf& leaf : leaves)
    detail::append_merging(axes, {leaf.length, {leaf.stride}});
  Leaves result;
  for (const auto& axis : axes)
    result.push_back({.length = axis.length, .stride = axis.strides[0]});
  if (result.empty())
    result.push_back({});
  if (result.size() > 1)
    parenthesise(result);
  return result;
}

constexpr Leaves merged_from_fastest(const Leaves& fastest_first) {
  Leaves leaves;
  for (std::size_t at = fastest_first.size(); at-- > 0;)
    leaves.push_back(fastest_first[at]);
  return merged(leaves);
}

/// A leaf, and how far one step along it moves the flat position.
struct WeightedLeaf {
  Index length;
  Index stride;
  Index weight;
};

/// Returns the leaves longer than 1, by rising stride.
constexpr auto by_stride(const NestedLayout& layout) {
  const Leaves& leaves = NestedAccess::leaves(layout);
  detail::InlineVector<WeightedLeaf, max_leaves> sorted;
  Index weight = 1;
  for (std::size_t at = leaves.size(); at-- > 0; weight *= leaves[at].length)
    if (leaves[at].length > 1)
      sorted.push_back({leaves[at].length, leaves[at].stride, weight});
  detail::sort_small(sorted, [](const WeightedLeaf& a, const WeightedLeaf& b) { return a.stride < b.stride; });
  return sorted;
}

/// Follows arithmetic progressions of positions through a layout. A position is a number with a digit per leaf,
/// and the layout is linear on it for as long as no digit carries, so the walker rations each digit's range.
class DigitWalker {
public:
  constexpr explicit DigitWalker(const NestedLayout& layout) : radices_{merged(NestedAccess::leaves(layout))} {}

  /// Appends, fastest first, the leaves that visit `count` positions `step` apart. Fails if there are none.
  constexpr bool follow(Index count, Index step, Leaves& fastest_first) {
    while (count > 1) {
      Index digits[max_leaves]{};
      Index run = count;
      Index stride = 0;
      for (Index rest = step, at = static_cast<Index>(radices_.size()); at-- > 0; rest /= radices_[at].length) {
        digits[at] = rest % radices_[at].length;
        stride += digits[at] * radices_[at].stride;
        if (digits[at] > 0)
          run = std::min(run, (radices_[at].length - 1) / digits[at] + 1);
      }
      if (count % run != 0)
        return false;
      for (std::size_t at = 0; at < radices_.size(); ++at) {
        used_[at] += (run - 1) * digits[at];
        if (used_[at] >= radices_[at].length)
          return false;
      }
      fastest_first.push_back({.length = run, .stride = stride});
      count /= run;
      step *= count > 1 ? run : 1;
    }
    return true;
  }

private:
  Leaves radices_;
  Index used_[max_leaves]{};
};

/// The shifts within one period at which copies of a layout fit between its own elements.
struct Gaps {
  Leaves fastest_first;
  Index count = 1;
  Index period = 1;
  bool fit = true;  ///< Whether each stride clears the leaves of the smaller ones.
  bool tile = true; ///< Whether the copies also leave no offset over.

  [[nodiscard]] constexpr NestedLayout repeated(Index periods) const {
    Leaves all = fastest_first;
    all.push_back({.length = periods, .stride = period});
    return NestedAccess::from(merged_from_fastest(all));
  }
};

/// Leaves of stride 0 are ignored.
constexpr Gaps gaps_in(const NestedLayout& layout) {
  Gaps gaps;
  for (const WeightedLeaf& leaf : by_stride(layout)) {
    if (leaf.stride == 0)
      continue;
    if (leaf.stride < gaps.period)
      return {.fastest_first = {}, .fit = false, .tile = false};
    gaps.tile = gaps.tile && leaf.stride % gaps.period == 0;
    gaps.fastest_first.push_back({.length = leaf.stride / gaps.period, .stride = gaps.period});
    gaps.count *= leaf.stride / gaps.period;
    gaps.period = checked_multiply(leaf.stride, leaf.length);
  }
  return gaps;
}

} // namespace weft

export namespace weft {

/// Returns the flat layout with the fewest leaves for which `result(i) == layout(i)`.
[[nodiscard]] constexpr NestedLayout coalesce(const NestedLayout& layout) {
  return layout.numel() == 0 ? NestedLayout{0, 0} : NestedAccess::from(merged(NestedAccess::leaves(layout)));
}

/// `result(i) == a(b(i))`, and each mode of the result has the size of that mode of `b`.
/// Throws if `b` leaves `[0, a.numel())`, or steps through `a` in a way that no layout describes.
[[nodiscard]] constexpr NestedLayout compose(const NestedLayout& a, const NestedLayout& b) {
  if (b.numel() == 0)
    return b;
  check(b.lowest_offset() >= 0 && b.element_space_size() <= a.numel(), "compose: {} reaches outside {}", b, a);

  DigitWalker walker{a};
  Leaves result;
  for (const Leaf& leaf : NestedAccess::leaves(b)) {
    Leaves pieces;
    check(walker.follow(leaf.length, leaf.stride, pieces), "compose: the steps of {} do not divide the shape of {}", b,
          a);
    pieces = merged_from_fastest(pieces);
    // A leaf that is the whole of `b` stays one mode, however many pieces it falls into.
    if (leaf.opens == 0 && NestedAccess::leaves(b).size() == 1 && pieces.size() > 1)
      parenthesise(pieces);
    pieces[0].opens += leaf.opens;
    pieces.back().closes += leaf.closes;
    append(result, pieces);
  }
  return NestedAccess::from(result);
}

/// Returns the rising layout of the shifts at which copies of `layout` tile `[0, n)`, for the least such `n >= size`.
/// Leaves of stride 0 are ignored. Throws if the copies cannot tile.
[[nodiscard]] constexpr NestedLayout complement(const NestedLayout& layout, Index size) {
  check(size >= 0, "complement: the size {} is negative", size);
  check(layout.numel() > 0, "complement: {} is empty", layout);
  const Gaps gaps = gaps_in(layout);
  check(gaps.tile, "complement: copies of {} cannot tile a range", layout);
  return gaps.repeated(ceil_div(size, gaps.period));
}

/// `layout(result(i)) == i`, for as long a run of offsets from 0 as whole leaves cover.
[[nodiscard]] constexpr NestedLayout right_inverse(const NestedLayout& layout) {
  if (layout.numel() == 0)
    return {0, 0};
  Leaves inverse;
  Index covered = 1;
  for (const WeightedLeaf& leaf : by_stride(layout))
    if (leaf.stride == covered) {
      inverse.push_back({.length = leaf.length, .stride = leaf.weight});
      covered *= leaf.length;
    }
  return NestedAccess::from(merged_from_fastest(inverse));
}

/// `result(layout(i)) == i`. Throws unless each stride is a multiple of the next smaller, and clears its leaf.
[[nodiscard]] constexpr NestedLayout left_inverse(const NestedLayout& layout) {
  if (layout.numel() == 0)
    return {0, 0};
  Leaves inverse;
  WeightedLeaf previous{.length = 1, .stride = 1, .weight = 0};
  for (const WeightedLeaf& leaf : by_stride(coalesce(layout))) {
    check(leaf.stride % previous.stride == 0 && leaf.stride / previous.stride >= previous.length,
          "left_inverse: each stride of {} must be a positive multiple of the next smaller, and clear its leaf",
          layout);
    inverse.push_back({.length = leaf.stride / previous.stride, .stride = previous.weight});
    previous = leaf;
  }
  inverse.push_back({.length = previous.length, .stride = previous.weight});
  return NestedAccess::from(merged_from_fastest(inverse));
}

/// Returns `(which tile, where in it)`: tile 0 is `compose(layout, tile)`, and the tiles cover `layout` once.
/// Throws if they cannot.
[[nodiscard]] constexpr NestedLayout logical_divide(const NestedLayout& layout, const NestedLayout& tile) {
  const NestedLayout tiling = nest(complement(tile, layout.numel()), tile);
  check(tiling.numel() == layout.numel(), "logical_divide: tiles of {} do not cover {} exactly", tile, layout);
  return compose(layout, tiling);
}

/// One tile for each mode of a layout.
class Tiler {
public:
  /// Tiles of neighbouring positions.
  template <std::size_t Rank>
  constexpr Tiler(const Extent<Rank>& tile)
      : tiles_{tuple_of(Rank, [&](Index axis) { return NestedLayout{tile[axis], 1}; })} {}

  /// Mode `i` of `tiles` divides mode `i` of the layout.
  constexpr explicit Tiler(const NestedLayout& tiles) : tiles_{tiles} {}

  [[nodiscard]] constexpr const NestedLayout& tiles() const { return tiles_; }

private:
  NestedLayout tiles_;
};

/// Divides mode by mode: `((which tile, where in it), (which tile, where in it), ...)`.
[[nodiscard]] constexpr NestedLayout logical_divide(const NestedLayout& layout, const Tiler& tiler) {
  check(layout.rank() == tiler.tiles().rank(), "logical_divide: {} and its tiles {} differ in rank", layout,
        tiler.tiles());
  return tuple_of(layout.rank(),
                  [&](Index axis) { return logical_divide(layout.mode(axis), tiler.tiles().mode(axis)); });
}

/// Divides mode by mode: `((which tile, ...), (where in it, ...))`.
[[nodiscard]] constexpr NestedLayout zipped_divide(const NestedLayout& layout, const Tiler& tiler) {
  const NestedLayout divided = logical_divide(layout, tiler);
  return tuple_of(2, [&](Index half) {
    return tuple_of(layout.rank(), [&](Index axis) { return divided.mode(axis).mode(half); });
  });
}

/// Divides mode by mode: `(which tile, ..., (where in it, ...))`.
[[nodiscard]] constexpr NestedLayout tiled_divide(const NestedLayout& layout, const Tiler& tiler) {
  const NestedLayout zipped = zipped_divide(layout, tiler);
  return tuple_of(layout.rank() + 1, [&](Index axis) {
    return std::cmp_less(axis, layout.rank()) ? zipped.mode(0).mode(axis) : zipped.mode(1);
  });
}

/// Returns `(which copy, where in it)`: copies of `block`, placed in the order and with the gaps of `grid`.
/// Padding in the block that is too small for another copy stays unused.
[[nodiscard]] constexpr NestedLayout logical_product(const NestedLayout& block, const NestedLayout& grid) {
  check(block.numel() > 0, "product: the block {} is empty", block);
  const Gaps gaps = gaps_in(block);
  check(gaps.fit, "product: copies of {} cannot tile a range, since its strides interleave or run backward", block);
  const NestedLayout places = gaps.repeated(ceil_div(grid.element_space_size(), gaps.count));
  return nest(compose(places, grid), block);
}

/// The logical product with mode `i` as `(which copy, where in it)`: each copy stays together.
[[nodiscard]] constexpr NestedLayout blocked_product(const NestedLayout& block, const NestedLayout& grid) {
  check(block.rank() == grid.rank(), "product: the block {} and the grid {} differ in rank", block, grid);
  const NestedLayout copies = logical_product(block, grid).mode(0);
  return tuple_of(block.rank(), [&](Index axis) { return nest(copies.mode(axis), block.mode(axis)); });
}

/// The logical product with mode `i` as `(where in a copy, which copy)`: the copies interleave.
[[nodiscard]] constexpr NestedLayout raked_product(const NestedLayout& block, const NestedLayout& grid) {
  const NestedLayout blocked = blocked_product(block, grid);
  return tuple_of(block.rank(),
                  [&](Index axis) { return nest(blocked.mode(axis).mode(1), blocked.mode(axis).mode(0)); });
}

} // namespace weft
