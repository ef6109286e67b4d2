export module weft.layout:nd_iter;
import weft.prelude.standard;
import weft.core;
import :extent;
import :position_iterator;

export namespace weft {

/// The indices of a shape as a random-access range. The last axis is fastest.
template <std::size_t Rank>
class NdIter : public detail::PositionRange<NdIter<Rank>> {
public:
  constexpr NdIter() : NdIter{Extent<Rank>{}} {}
  constexpr explicit NdIter(const Extent<Rank>& shape) : shape_{shape}, size_{weft::numel(shape)} {}

  [[nodiscard]] constexpr const Extent<Rank>& shape() const { return shape_; }
  [[nodiscard]] constexpr Index size() const { return size_; }

  /// Returns the index at `position`, which must be in `[0, size())`.
  [[nodiscard]] constexpr Extent<Rank> operator()(Index position) const {
    check(position >= 0 && position < size_, "NdIter: the shape {} has no position {}", shape_, position);
    Extent<Rank> index;
    for (std::size_t axis = Rank; axis-- > 1; position /= shape_[axis])
      index[axis] = position % shape_[axis];
    if constexpr (Rank > 0)
      index[0] = position;
    return index;
  }

private:
  Extent<Rank> shape_;
  Index size_;
};

} // namespace weft
