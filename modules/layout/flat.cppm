export module weft.layout:flat;
import weft.prelude.standard;
import weft.core;
import :extent;
import :makers;

export namespace weft {

/// Maps each index of a shape to `offset() + calculate_offset(index, strides())`.
template <std::size_t Rank>
class Layout {
public:
  static constexpr std::size_t rank = Rank;

  /// All lengths zero.
  constexpr Layout() = default;

  /// Throws on a negative length, or if the count or an offset overflows 64 bits.
  constexpr Layout(const Extent<Rank>& shape, const Strides<Rank>& strides, Index offset = 0)
      : shape_{shape}, strides_{strides}, offset_{offset} {
    if (weft::numel(shape) == 0)
      return;
    // A 128-bit sum cannot overflow here, because the lengths add up to little more than their product.
    __int128_t reach = 1 + absolute(offset);
    for (std::size_t axis = 0; axis < Rank; ++axis)
      reach += (shape[axis] - 1) * absolute(strides[axis]);
    if (reach > std::numeric_limits<Index>::max())
      detail::fail(ErrorCode::overflow, "the element space of the layout {}:{} overflows 64 bits", shape, strides);
  }

  template <LayoutMaker<Rank> Maker = PackedRightLayout>
  constexpr explicit Layout(const Extent<Rank>& shape, const Maker& maker = {}) : Layout{shape, maker(shape)} {}

  [[nodiscard]] constexpr const Extent<Rank>& shape() const { return shape_; }
  [[nodiscard]] constexpr const Strides<Rank>& strides() const { return strides_; }
  [[nodiscard]] constexpr Index offset() const { return offset_; }
  [[nodiscard]] constexpr Index numel() const { return weft::numel(shape_); }

  /// Returns the number of elements from the lowest offset to the highest, or 0 if there are none.
  [[nodiscard]] constexpr Index element_space_size() const { return numel() == 0 ? 0 : 1 + reach(1) - reach(-1); }

  /// Returns the lowest offset of any index, which is below `offset()` if a stride is negative.
  [[nodiscard]] constexpr Index lowest_offset() const { return numel() == 0 ? offset_ : offset_ + reach(-1); }

  [[nodiscard]] constexpr Index operator()(const Extent<Rank>& index) const {
    return offset_ + calculate_offset(index, strides_);
  }

  /// Returns any other layout whose index zero lies `distance` elements from this one's.
  template <std::size_t NewRank>
  [[nodiscard]] constexpr Layout<NewRank> as_strided(const Extent<NewRank>& shape, const Strides<NewRank>& strides,
                                                     Index distance = 0) const {
    return {shape, strides, checked_add(offset_, distance)};
  }

  friend constexpr bool operator==(const Layout&, const Layout&) = default;

private:
  static constexpr __int128_t absolute(__int128_t value) { return value < 0 ? -value : value; }

  /// How far the axes whose strides have the given sign lead from index zero.
  [[nodiscard]] constexpr Index reach(int sign) const {
    Index distance = 0;
    for (std::size_t axis = 0; axis < Rank; ++axis)
      if ((strides_[axis] < 0) == (sign < 0))
        distance += (shape_[axis] - 1) * strides_[axis];
    return distance;
  }

  Extent<Rank> shape_;
  Strides<Rank> strides_;
  Index offset_ = 0;
};

/// A layout, a view or a named tensor: anything that can be rearranged without moving data.
template <class T>
concept Strided = requires(T&& x) {
  std::remove_cvref_t<T>::rank;
  std::forward<T>(x).as_strided(x.shape(), x.strides(), Index{});
};

/// Returns `(4,8):(8,1)`, followed by the offset, as in `+3`, unless that is zero.
template <std::size_t Rank>
[[nodiscard]] std::string to_string(const Layout<Rank>& layout) {
  if (layout.offset() == 0)
    return detail::message("{}:{}", {layout.shape(), layout.strides()});
  return detail::message(layout.offset() > 0 ? "{}:{}+{}" : "{}:{}{}",
                         {layout.shape(), layout.strides(), layout.offset()});
}

namespace detail {
template <class T>
inline constexpr std::size_t rank_of = std::remove_cvref_t<T>::rank;
}

} // namespace weft

template <std::size_t Rank>
inline constexpr bool weft::detail::prints_as_string<weft::Layout<Rank>> = true;
template <std::size_t Rank>
struct std::formatter<weft::Layout<Rank>> : weft::detail::StringFormatter {};
