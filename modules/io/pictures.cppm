export module weft.io:pictures;
import weft.prelude.standard;
import weft.algorithm;

namespace weft {

struct OffsetGrid {
  Index rows;
  Index columns;
  std::vector<Index> offsets;
  std::string title;
};

std::string grid_text(const OffsetGrid& grid);
std::string grid_svg(const OffsetGrid& grid, const Extent<2>& tile);

template <class L>
OffsetGrid grid_of(const L& layout) {
  const auto shape_of = [](const auto& unswizzled) {
    if constexpr (requires { unswizzled.template shape<2>(); })
      return unswizzled.template shape<2>();
    else
      return unswizzled.shape();
  };
  Extent<2> shape;
  std::string title;
  if constexpr (requires { layout.swizzle; }) {
    shape = shape_of(layout.layout);
    title = to_string(layout.layout) + ", swizzled";
  } else {
    shape = shape_of(layout);
    title = to_string(layout);
  }
  check(numel(shape) <= 1 << 16, "the shape {} is too large to draw: the limit is 65536 elements", shape);
  OffsetGrid grid{shape[0], shape[1], {}, std::move(title)};
  for (const Extent<2>& index : NdIter{shape})
    grid.offsets.push_back(layout(index));
  return grid;
}

/// A flat, nested or swizzled layout of two axes or modes.
template <class L>
concept PlaneLayout = requires(const L& layout) {
  { layout(Extent<2>{}) } -> std::same_as<Index>;
};

} // namespace weft

export namespace weft {

/// Returns the offset of each element, in aligned rows and columns.
[[nodiscard]] std::string offset_table(const PlaneLayout auto& layout) { return grid_text(grid_of(layout)); }

/// Returns an SVG of the offsets, in which each tile of the indices has a colour.
[[nodiscard]] std::string layout_svg(const PlaneLayout auto& layout, const Extent<2>& tile) {
  return grid_svg(grid_of(layout), tile);
}

namespace detail {
[[nodiscard]] std::string svg_document(double width, double height, std::string_view body);
}

} // namespace weft
