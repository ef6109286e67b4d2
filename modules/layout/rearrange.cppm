// NumPy's views. Each takes a layout, a view or a tensor, and moves no data.
// A negative axis counts from the end, except in the order of `permute`.
export module weft.layout:rearrange;
import weft.prelude.standard;
import weft.core;
import :coalesce;
import :extent;
import :flat;
import :makers;

export namespace weft {

/// Axis `i` of the result is axis `order[i]`.
template <Strided X>
[[nodiscard]] constexpr auto permute(X&& x, const Extent<detail::rank_of<X>>& order) {
  detail::check_permutation("permute", order);
  auto shape = x.shape();
  auto strides = x.strides();
  for (std::size_t axis = 0; axis < order.size(); ++axis) {
    shape[axis] = x.shape()[order[axis]];
    strides[axis] = x.strides()[order[axis]];
  }
  return x.as_strided(shape, strides);
}

/// Reverses the order of the axes.
template <Strided X>
[[nodiscard]] constexpr auto transpose(X&& x) {
  return permute(x, axes_from<detail::rank_of<X>>(Index{detail::rank_of<X>} - 1, -1));
}

/// Swaps two axes.
template <Strided X>
[[nodiscard]] constexpr auto transpose(X&& x, Index first_axis, Index second_axis) {
  auto order = axes_from<detail::rank_of<X>>(0, 1);
  std::swap(order[detail::axis_position("transpose", first_axis, order.size())],
            order[detail::axis_position("transpose", second_axis, order.size())]);
  return permute(x, order);
}

/// Python's `begin:end:step` along one axis: `{}` leaves an end open, a negative
/// position counts from the end, and one out of range is clamped.
template <Strided X>
[[nodiscard]] constexpr auto slice(X&& x, Index axis, std::optional<Index> begin, std::optional<Index> end,
                                   Index step = 1) {
  const std::size_t at = detail::axis_position("slice", axis, detail::rank_of<X>);
  check(step != 0, "slice: the step is 0");
  auto shape = x.shape();
  auto strides = x.strides();
  const Index lowest = step > 0 ? 0 : -1;
  const Index highest = lowest + shape[at];
  const auto resolve = [&](Index position) {
    return std::max(lowest, std::min(position < 0 ? position + shape[at] : position, highest));
  };
  const Index first = begin ? resolve(*begin) : (step > 0 ? lowest : highest);
  const Index stop = end ? resolve(*end) : (step > 0 ? highest : lowest);

  shape[at] = ceil_div(std::max<Index>(step > 0 ? stop - first : first - stop, 0), detail::magnitude(step));
  const Index distance = numel(shape) == 0 ? 0 : first * strides[at];
  if (shape[at] > 1)
    strides[at] = checked_multiply(strides[at], step);
  return x.as_strided(shape, strides, distance);
}

/// Fixes one axis at `position`, which counts from the end if negative, and drops that axis.
template <Strided X>
  requires(detail::rank_of<X> > 0)
[[nodiscard]] constexpr auto select(X&& x, Index axis, Index position) {
  const std::size_t at = detail::axis_position("select", axis, detail::rank_of<X>);
  const Index length = x.shape()[at];
  check(-length <= position && position < length, "select: axis {} of the shape {} has no position {}", axis, x.shape(),
        position);
  const Index distance = numel(x.shape()) == 0 ? 0 : (position < 0 ? position + length : position) * x.strides()[at];
  return x.as_strided(detail::without_axis(x.shape(), at), detail::without_axis(x.strides(), at), distance);
}

/// Reverses one axis.
template <Strided X>
[[nodiscard]] constexpr auto flip(X&& x, Index axis) {
  return slice(x, static_cast<Index>(detail::axis_position("flip", axis, detail::rank_of<X>)), {}, {}, -1);
}

/// Drops an axis of length 1.
template <Strided X>
  requires(detail::rank_of<X> > 0)
[[nodiscard]] constexpr auto squeeze(X&& x, Index axis) {
  check(x.shape()[detail::axis_position("squeeze", axis, detail::rank_of<X>)] == 1,
        "squeeze: axis {} of the shape {} is not of length 1", axis, x.shape());
  return select(x, axis, 0);
}

/// Inserts an axis of length 1, which becomes `axis` of the result.
template <Strided X>
[[nodiscard]] constexpr auto unsqueeze(X&& x, Index axis) {
  const std::size_t at = detail::axis_position("unsqueeze", axis, detail::rank_of<X> + 1);
  return x.as_strided(detail::with_axis(x.shape(), at, 1), detail::with_axis(x.strides(), at, 0));
}

/// Repeats axes of length 1, and adds leading axes, by NumPy's rules.
template <Strided X, std::size_t NewRank>
  requires(NewRank >= detail::rank_of<X>)
[[nodiscard]] constexpr auto broadcast_to(X&& x, const Extent<NewRank>& shape) {
  Strides<NewRank> strides;
  for (std::size_t axis = 0; axis < detail::rank_of<X>; ++axis) {
    const std::size_t target = axis + NewRank - detail::rank_of<X>;
    const bool kept = x.shape()[axis] == shape[target];
    check(kept || x.shape()[axis] == 1, "cannot broadcast the shape {} to {}", x.shape(), shape);
    strides[target] = kept ? x.strides()[axis] : 0;
  }
  return x.as_strided(shape, strides);
}

/// Replaces two axes with their diagonal, which comes last. A positive `offset` lies above the main diagonal.
template <Strided X>
  requires(detail::rank_of<X> >= 2)
[[nodiscard]] constexpr auto diagonal(X&& x, Index offset = 0, Index first_axis = 0, Index second_axis = 1) {
  constexpr std::size_t rank = detail::rank_of<X>;
  const std::size_t rows = detail::axis_position("diagonal", first_axis, rank);
  const std::size_t columns = detail::axis_position("diagonal", second_axis, rank);
  check(rows != columns, "diagonal: both axes are axis {}", rows);

  const auto corner = slice(x, offset < 0 ? first_axis : second_axis, detail::magnitude(offset), {});
  const Index length = std::min(corner.shape()[rows], corner.shape()[columns]);
  const Index stride = length > 1 ? checked_add(corner.strides()[rows], corner.strides()[columns]) : 0;
  const auto replaced = [&](const auto& values, Index last) {
    const auto rest = detail::without_axis(values, std::max(rows, columns));
    return detail::with_axis(detail::without_axis(rest, std::min(rows, columns)), rank - 2, last);
  };
  return corner.as_strided(replaced(corner.shape(), length), replaced(corner.strides(), stride));
}

/// The same elements in the same index order under another shape. Throws if that would need a copy.
template <Strided X, std::size_t NewRank>
[[nodiscard]] constexpr auto reshape(X&& x, const Extent<NewRank>& shape) {
  check(numel(shape) == numel(x.shape()), "reshape: {} and {} differ in size", x.shape(), shape);
  Strides<NewRank> strides;
  if (numel(shape) == 0)
    return x.as_strided(shape, strides);

  const auto merged = coalesce(Layout{x.shape(), x.strides()});
  std::size_t source = merged.rank;
  Index taken = 1; // of the merged axis `source`
  Index left = 1;
  for (std::size_t axis = NewRank; axis-- > 0;) {
    if (shape[axis] == 1)
      continue;
    if (left == 1) {
      left = merged.shape()[--source];
      taken = 1;
    }
    check(left % shape[axis] == 0, "reshape: {}:{} cannot become {} without a copy", x.shape(), x.strides(), shape);
    strides[axis] = merged.strides()[source] * taken;
    taken *= shape[axis];
    left /= shape[axis];
  }
  return x.as_strided(shape, strides);
}

/// Makes `axis` count windows of `size` elements that start `step` apart, and adds a last axis within the window.
template <Strided X>
  requires(detail::rank_of<X> > 0)
[[nodiscard]] constexpr auto sliding_windows(X&& x, Index axis, Index size, Index step = 1) {
  constexpr std::size_t rank = detail::rank_of<X>;
  const std::size_t at = detail::axis_position("sliding_windows", axis, rank);
  check(size > 0 && size <= x.shape()[at] && step > 0,
        "sliding_windows: axis {} of the shape {} has no windows of size {} and step {}", axis, x.shape(), size, step);
  const auto starts = slice(x, axis, 0, x.shape()[at] - size + 1, step);
  return starts.as_strided(detail::with_axis(starts.shape(), rank, size),
                           detail::with_axis(starts.strides(), rank, x.strides()[at]));
}

/// Doubles the rank: the first half of an index picks a tile, and the second an element in it.
/// Throws unless `tile` divides the shape.
template <Strided X>
[[nodiscard]] constexpr auto tiled(X&& x, const Extent<detail::rank_of<X>>& tile) {
  constexpr std::size_t rank = detail::rank_of<X>;
  Extent<2 * rank> shape;
  Strides<2 * rank> strides;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    check(tile[axis] > 0 && x.shape()[axis] % tile[axis] == 0, "tiled: tiles of {} do not cover {} exactly", tile,
          x.shape());
    shape[axis] = x.shape()[axis] / tile[axis];
    strides[axis] = shape[axis] > 1 ? checked_multiply(x.strides()[axis], tile[axis]) : 0;
    shape[rank + axis] = tile[axis];
    strides[rank + axis] = x.strides()[axis];
  }
  return x.as_strided(shape, strides);
}

} // namespace weft
