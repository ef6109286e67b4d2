export module weft.layout:coalesce;
import weft.prelude.standard;
import weft.core;
import :extent;
import :flat;

export namespace weft {
namespace detail {

/// One axis of a loop that `Operands` tensors share.
template <std::size_t Operands>
struct JointAxis {
  Index length = 1;
  Index strides[Operands]{};
};

/// Appends `axis` as the fastest of `axes`. It is dropped if its length is 1, and merged into
/// its predecessor if every operand steps through the two as through one.
template <std::size_t Operands, std::size_t Capacity>
constexpr void append_merging(InlineVector<JointAxis<Operands>, Capacity>& axes, const JointAxis<Operands>& axis) {
  if (axis.length == 1)
    return;
  bool merges = !axes.empty();
  for (std::size_t operand = 0; merges && operand < Operands; ++operand)
    merges = axes.back().strides[operand] == __int128_t{axis.strides[operand]} * axis.length;
  if (merges) {
    const Index length = axes.back().length * axis.length;
    axes.back() = axis;
    axes.back().length = length;
  } else {
    axes.push_back(axis);
  }
}

/// A stable insertion sort: the ranges are tiny, and `std::sort` cannot run in a kernel.
template <class Range, class Before>
constexpr void sort_small(Range& items, Before before) {
  for (std::size_t next = 1; next < items.size(); ++next) {
    const auto item = items[next];
    std::size_t place = next;
    for (; place > 0 && before(item, items[place - 1]); --place)
      items[place] = items[place - 1];
    items[place] = item;
  }
}

} // namespace detail

/// Merges neighbouring axes wherever all the layouts allow it, keeping each one's offsets in index order.
/// The rank stays: the merged axes come last, after axes of length 1 and stride 0.
/// Returns a layout for one argument, and an array of them for several. Unequal shapes throw.
template <std::size_t Rank, std::same_as<Layout<Rank>>... Others>
[[nodiscard]] constexpr auto coalesce(const Layout<Rank>& first, const Others&... others) {
  constexpr std::size_t count = 1 + sizeof...(Others);
  (check(others.shape() == first.shape(), "coalesce: the shapes {} and {} differ", first.shape(), others.shape()), ...);

  detail::InlineVector<detail::JointAxis<count>, Rank + 1> axes;
  if (first.numel() == 0)
    axes.push_back({.length = 0});
  else
    for (std::size_t axis = 0; axis < Rank; ++axis)
      detail::append_merging(axes, {first.shape()[axis], {first.strides()[axis], others.strides()[axis]...}});

  std::array<Layout<Rank>, count> layouts{first, others...};
  for (std::size_t operand = 0; operand < count; ++operand) {
    Extent<Rank> shape;
    Strides<Rank> strides;
    for (std::size_t axis = 0, unused = Rank - axes.size(); axis < Rank; ++axis) {
      shape[axis] = axis < unused ? 1 : axes[axis - unused].length;
      strides[axis] = axis < unused ? 0 : axes[axis - unused].strides[operand];
    }
    layouts[operand] = layouts[operand].as_strided(shape, strides);
  }
  if constexpr (count == 1)
    return layouts[0];
  else
    return layouts;
}

} // namespace weft
