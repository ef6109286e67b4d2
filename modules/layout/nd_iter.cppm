export module weft.layout:nd_iter;
import weft.prelude.standard;
import weft.core;
import :extent;
import :position_iterator;

export namespace weft {

namespace detail {

/// Takes a flat position apart by dividing, fastest axis first.
class PositionSplitter {
public:
  constexpr explicit PositionSplitter(Index position) : rest_{position} {}

  /// Returns the index along the next axis. One that holds all the rest, as the slowest does, costs no division.
  constexpr Index next(Index length) {
    const Index whole = rest_;
    rest_ = whole < length ? 0 : whole / length;
    return whole - rest_ * length;
  }

private:
  Index rest_;
};

/// Sets `index` to the one at a flat position of a shape, with the last axis fastest.
constexpr void split_position(Index position, const Index* shape, std::size_t rank, Index* index) {
  PositionSplitter splitter{position};
  for (std::size_t axis = rank; axis-- > 0;)
    index[axis] = splitter.next(shape[axis]);
}

} // namespace detail

/// The indices of a shape as a random-access range. The last axis is fastest.
template <std::size_t Rank>
class NdIter : public detail::PositionRange<NdIter<Rank>> {
public:
  constexpr NdIter() : NdIter{Extent<Rank>{}} {}
  constexpr explicit NdIter(const Extent<Rank>& shape) : shape_{shape}, size_{weft::numel(shape)} {}

  [[nodiscard]] constexpr const Extent<Rank>& shape() const { return shape_; }
  [[nodiscard]] constexpr Index size() const { return size_; }
  [[nodiscard]] constexpr Index numel() const { return size_; }

  /// Returns the index at `position`, which must be in `[0, size())`.
  [[nodiscard]] constexpr Extent<Rank> operator()(Index position) const {
    check(position >= 0 && position < size_, "NdIter: the shape {} has no position {}", shape_, position);
    Extent<Rank> index;
    detail::split_position(position, shape_.data(), Rank, index.begin());
    return index;
  }

private:
  Extent<Rank> shape_;
  Index size_;
};

} // namespace weft
