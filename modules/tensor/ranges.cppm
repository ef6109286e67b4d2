// Random-access views that satisfy both the standard's and range-v3's concepts, on the host and in kernels.
export module weft.tensor:ranges;
import weft.prelude.standard;
import weft.layout;
import :view;

namespace weft {

/// The range of a view's elements, in row-major order.
template <class View>
class Elements : public detail::PositionRange<Elements<View>> {
public:
  constexpr Elements() = default;

  // Coalesced, so that a packed tensor needs no division.
  constexpr explicit Elements(const View& view) : size_{view.numel()} {
    const auto merged = coalesce(view.layout());
    view_ = view.as_strided(merged.shape(), merged.strides());
  }

  [[nodiscard]] constexpr Index size() const { return size_; }

  constexpr View::element_type& operator()(Index position) const {
    Extent<View::rank> index;
    detail::split_position(position, view_.shape().data(), View::rank, index.begin());
    return view_[index];
  }

private:
  View view_;
  Index size_ = 0;
};

template <class View>
class Rows : public detail::PositionRange<Rows<View>> {
  static constexpr std::size_t last = View::rank - 1;

public:
  constexpr Rows() = default;
  constexpr explicit Rows(const View& view) : view_{view}, starts_{detail::without_axis(view.shape(), last)} {}

  [[nodiscard]] constexpr Index size() const { return starts_.size(); }

  constexpr auto operator()(Index position) const {
    return view_.as_strided(Extent{view_.shape()[last]}, Strides{view_.strides()[last]},
                            calculate_offset(starts_(position), detail::without_axis(view_.strides(), last)));
  }

private:
  View view_;
  NdIter<last> starts_;
};

template <class View>
class Tiles : public detail::PositionRange<Tiles<View>> {
public:
  constexpr Tiles() = default;

  constexpr Tiles(const View& view, const Extent<View::rank>& tile) : view_{view}, tile_{tile} {
    Extent<View::rank> counts;
    for (std::size_t axis = 0; axis < View::rank; ++axis) {
      check(tile[axis] > 0, "tiles: the tile {} has a length below 1", tile);
      counts[axis] = ceil_div(view.shape()[axis], tile[axis]);
    }
    grid_ = NdIter{counts};
  }

  [[nodiscard]] constexpr Index size() const { return grid_.size(); }

  constexpr View operator()(Index position) const {
    Extent<View::rank> corner = grid_(position);
    Extent<View::rank> shape;
    for (std::size_t axis = 0; axis < View::rank; ++axis) {
      corner[axis] *= tile_[axis];
      shape[axis] = std::min(tile_[axis], view_.shape()[axis] - corner[axis]);
    }
    return view_.as_strided(shape, view_.strides(), view_.layout()(corner));
  }

private:
  View view_;
  Extent<View::rank> tile_;
  NdIter<View::rank> grid_;
};

} // namespace weft

export namespace weft {

/// Returns the indices, with the last axis fastest.
template <TensorLike X>
[[nodiscard]] constexpr auto indices(const X& tensor) {
  return NdIter{tensor.view().shape()};
}

/// Returns references to the elements, in index order.
template <detail::Viewable X>
[[nodiscard]] constexpr auto elements(X&& tensor) {
  return Elements<detail::ViewOf<X>>{tensor.view()};
}

/// The iterator of `elements`. It holds its view, so it can be sent to a kernel.
template <class T, std::size_t Rank, class Space>
using FlatTensorIterator = detail::PositionIterator<Elements<TensorView<T, Rank, Space>>>;

/// Returns a view of rank 1 for each line along the last axis.
template <detail::Viewable X>
  requires(detail::tensor_rank<X> > 0)
[[nodiscard]] constexpr auto rows(X&& tensor) {
  return Rows<detail::ViewOf<X>>{tensor.view()};
}

/// Returns a view for each tile. Those at the far edges are smaller if `tile` does not divide the shape.
template <detail::Viewable X>
[[nodiscard]] constexpr auto tiles(X&& tensor, const Extent<detail::tensor_rank<X>>& tile) {
  return Tiles<detail::ViewOf<X>>{tensor.view(), tile};
}

} // namespace weft
