export module weft.layout:makers;
import weft.prelude.standard;
import weft.core;
import :extent;

namespace weft {

/// Packs the axes in `order`, slowest first, and pads the fastest to a multiple of `row_multiple`.
template <std::size_t Rank>
constexpr Strides<Rank> pack(const Extent<Rank>& shape, const Extent<Rank>& order, Index row_multiple = 1) {
  static_cast<void>(numel(shape)); // refuses a bad shape by name
  Strides<Rank> strides;
  Index stride = 1;
  for (std::size_t place = Rank; place-- > 0;) {
    strides[order[place]] = stride;
    if (place > 0)
      stride = round_up(checked_multiply(stride, std::max<Index>(shape[order[place]], 1)), row_multiple);
  }
  return strides;
}

template <std::size_t Rank>
constexpr Extent<Rank> axes_from(Index first, Index step) {
  Extent<Rank> order;
  for (Index place = 0; place < Index{Rank}; ++place)
    order[place] = first + place * step;
  return order;
}

} // namespace weft

export namespace weft {

/// Chooses strides for a shape.
template <class Maker, std::size_t Rank>
concept LayoutMaker = requires(const Maker& maker, const Extent<Rank>& shape) {
  { maker(shape) } -> std::same_as<Strides<Rank>>;
};

/// Row-major: the last axis has stride 1.
struct PackedRightLayout {
  template <std::size_t Rank>
  constexpr Strides<Rank> operator()(const Extent<Rank>& shape) const {
    return pack(shape, axes_from<Rank>(0, 1));
  }
};

/// Column-major: the first axis has stride 1.
struct PackedLeftLayout {
  template <std::size_t Rank>
  constexpr Strides<Rank> operator()(const Extent<Rank>& shape) const {
    return pack(shape, axes_from<Rank>(Index{Rank} - 1, -1));
  }
};

/// Row-major, with the start of each row at a multiple of `row_multiple` elements.
struct PaddedRowsLayout {
  Index row_multiple = 1;

  template <std::size_t Rank>
  constexpr Strides<Rank> operator()(const Extent<Rank>& shape) const {
    check(row_multiple > 0, "PaddedRowsLayout: cannot pad rows to a multiple of {}", row_multiple);
    return pack(shape, axes_from<Rank>(0, 1), row_multiple);
  }
};

/// Axes stored in a given order, slowest first, with the fastest padded to a multiple of `row_multiple`.
template <std::size_t Rank>
struct OrderedLayout {
  Extent<Rank> order;
  Index row_multiple = 1;

  constexpr Strides<Rank> operator()(const Extent<Rank>& shape) const {
    detail::check_permutation("OrderedLayout", order);
    check(row_multiple > 0, "OrderedLayout: cannot pad rows to a multiple of {}", row_multiple);
    return pack(shape, order, row_multiple);
  }
};

/// `OrderedLayout` by letters: `NamedLayout{"NCHW", "NHWC"}` indexes as NCHW and stores as NHWC.
struct NamedLayout {
  std::string_view axes;
  std::string_view stored_as;
  Index row_multiple = 1;

  template <std::size_t Rank>
  constexpr Strides<Rank> operator()(const Extent<Rank>& shape) const {
    check(axes.size() == Rank && stored_as.size() == Rank, "NamedLayout: {} and {} must each name {} axes", axes,
          stored_as, Rank);
    Extent<Rank> order;
    for (std::size_t axis = 0; axis < Rank; ++axis) {
      int places = 0;
      int namesakes = 0;
      for (std::size_t place = 0; place < Rank; ++place) {
        namesakes += axes[place] == axes[axis] ? 1 : 0;
        if (stored_as[place] == axes[axis]) {
          order[place] = static_cast<Index>(axis);
          ++places;
        }
      }
      check(places == 1 && namesakes == 1, "NamedLayout: {} and {} must hold the same letters, each once", axes,
            stored_as);
    }
    return OrderedLayout<Rank>{order, row_multiple}(shape);
  }
};

} // namespace weft
