export module weft.layout:queries;
import weft.prelude.standard;
import weft.core;
import :coalesce;
import :extent;
import :flat;
import :subset_sum;

export namespace weft {

/// Returns whether the elements lie one after another in index order. Exact.
template <Strided X>
[[nodiscard]] constexpr bool is_packed(X&& x) {
  if (numel(x.shape()) == 0)
    return true;
  Index expected = 1;
  for (std::size_t axis = detail::rank_of<X>; axis-- > 0; expected *= x.shape()[axis])
    if (x.shape()[axis] > 1 && x.strides()[axis] != expected)
      return false;
  return true;
}

/// Returns whether the elements fill their element space, once each, in some order and direction of the axes. Exact.
template <Strided X>
[[nodiscard]] constexpr bool is_contiguous(X&& x) {
  constexpr std::size_t rank = detail::rank_of<X>;
  return numel(x.shape()) == 0 || detail::offsets_are_contiguous<rank + 1>(x.shape().data(), x.strides().data(), rank);
}

/// Returns whether every index has an element of its own. Cautious: "yes" is certain, and so is
/// "no" unless the strides interleave so intricately that the search gives up.
template <Strided X>
[[nodiscard]] constexpr bool is_injective(X&& x) {
  constexpr std::size_t rank = detail::rank_of<X>;
  return numel(x.shape()) == 0 || detail::offsets_are_distinct<rank + 1>(x.shape().data(), x.strides().data(), rank);
}

/// Returns whether the two share an offset. Cautious: "no" is certain, and so is "yes" unless the search gives up.
template <std::size_t RankA, std::size_t RankB>
[[nodiscard]] constexpr bool overlaps(const Layout<RankA>& a, const Layout<RankB>& b) {
  return a.numel() > 0 && b.numel() > 0 &&
         detail::footprints_meet<RankA + RankB + 1>({a.offset(), 1, a.shape().data(), a.strides().data(), RankA},
                                                    {b.offset(), 1, b.shape().data(), b.strides().data(), RankB});
}

/// Returns an index that lies at `offset`, or none if that is padding or out of range. Exact.
template <std::size_t Rank>
[[nodiscard]] constexpr std::optional<Extent<Rank>> index_at(const Layout<Rank>& layout, Index offset) {
  if (offset < layout.lowest_offset() || offset >= layout.lowest_offset() + layout.element_space_size())
    return std::nullopt;
  Extent<Rank> index;
  if (!detail::find_index<Rank + 1>(layout.shape().data(), layout.strides().data(), Rank,
                                    offset - layout.lowest_offset(), index.begin()))
    return std::nullopt;
  return index;
}

} // namespace weft
