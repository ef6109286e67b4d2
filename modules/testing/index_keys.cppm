// Packs an index into the bit fields of one number. Keys sort as indices do, and unpack without dividing.
export module weft.testing:index_keys;
import weft.prelude.standard;
import weft.algorithm;
import :comparison;

namespace weft {

/// Some bits of a key, as a small number.
struct KeyPart {
  std::uint32_t shift = 0;
  std::uint32_t mask = 0;

  constexpr std::uint32_t operator()(Index key) const { return static_cast<std::uint32_t>(key >> shift) & mask; }
  [[nodiscard]] constexpr Index bits() const { return Index{mask} << shift; }
};

struct AxisField {
  Index bits = 0;
  KeyPart residue; ///< Its shift is the field's.
  KeyPart bin;
};

template <std::size_t Rank>
struct IndexKeys {
  Strides<Rank> strides;
  AxisField fields[Rank + 1];
  KeyPart map_column;
  KeyPart map_row;
  std::size_t row_axis = 0; ///< The only axis that changes within a packet.
  Index coarse_bits = 0;    ///< Keys that agree in these lie in one bin of that axis, and in one cell of the map.

  explicit IndexKeys(const Extent<Rank>& shape) {
    std::uint32_t shift = 0;
    for (std::size_t axis = Rank; axis-- > 0;) {
      const std::uint32_t width = std::bit_width(static_cast<std::uint64_t>(shape[axis] - 1));
      check(shift + width < 63, "compare: the shape {} is too large to locate mismatches in", shape);
      const Index mask = (Index{1} << width) - 1;
      const auto binned = [&](std::uint32_t bins) {
        const std::uint32_t dropped = bin_shift(shape[axis], bins);
        return KeyPart{shift + dropped, static_cast<std::uint32_t>(mask >> dropped)};
      };
      strides[axis] = Index{1} << shift;
      fields[axis] = {mask << shift, {shift, static_cast<std::uint32_t>(mask % axis_bins)}, binned(axis_bins)};
      if (axis + 1 == Rank)
        map_column = binned(map_columns);
      if (axis + 2 == Rank)
        map_row = binned(map_rows);
      shift += width;
    }
  }

  /// Takes the axis that has this stride, or its negative, as the one along which packets lie.
  void set_row_stride(Index stride) {
    for (std::size_t axis = 0; axis < Rank; ++axis)
      if (fields[axis].bits != 0 && strides[axis] == detail::magnitude(stride))
        row_axis = axis;
    coarse_bits = fields[row_axis].bin.bits() | map_column.bits() | map_row.bits();
  }

  [[nodiscard]] constexpr Index along(std::size_t axis, Index key) const {
    return (key & fields[axis].bits) >> fields[axis].residue.shift;
  }

  [[nodiscard]] constexpr std::uint32_t cell(Index key) const { return map_row(key) * map_columns + map_column(key); }
};

} // namespace weft
