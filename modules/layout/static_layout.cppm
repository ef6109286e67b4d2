export module weft.layout:static_layout;
import weft.prelude.standard;
import weft.core;
import :extent;
import :nested;

export namespace weft {

/// A `static constexpr NestedLayout` as an empty type. Its lengths and strides become
/// immediates, so an offset costs what the same arithmetic costs by hand.
template <const NestedLayout& Constant>
class StaticLayout {
public:
  /// Returns the offset of the element at a flat position.
  [[nodiscard]] constexpr Index operator()(Index position) const { return offset_in<0, leaf_count>(position); }

  /// Returns the offset of the element with one flat position in each mode.
  [[nodiscard]] constexpr Index operator()(const Extent<Constant.rank()>& index) const {
    return [&]<std::size_t... Mode>(std::index_sequence<Mode...>) {
      return (offset_in<first_leaf(Mode), first_leaf(Mode + 1)>(index[Mode]) + ...);
    }(std::make_index_sequence<Constant.rank()>{});
  }

private:
  static constexpr std::size_t leaf_count = NestedAccess::leaves(Constant).size();

  static consteval std::size_t first_leaf(std::size_t mode) {
    std::size_t leaf = 0;
    while (leaf < leaf_count && NestedAccess::mode_of(Constant, leaf) < mode)
      ++leaf;
    return leaf;
  }

  template <std::size_t Begin, std::size_t End>
  static constexpr Index offset_in(Index position) {
    constexpr Index stride = NestedAccess::leaves(Constant)[End - 1].stride;
    if constexpr (Begin + 1 == End) {
      return position * stride;
    } else {
      // Unsigned, so that a power of two divides by a shift.
      constexpr auto length = static_cast<std::uint64_t>(NestedAccess::leaves(Constant)[End - 1].length);
      const auto whole = static_cast<std::uint64_t>(position);
      return offset_in<Begin, End - 1>(static_cast<Index>(whole / length)) +
             static_cast<Index>(whole % length) * stride;
    }
  }
};

} // namespace weft
