module weft.io;
import weft.prelude.ranges;
import weft.prelude.standard;

namespace weft {
namespace {

std::size_t widest_number(const OffsetGrid& grid) {
  std::size_t width = std::to_string(std::max(grid.rows, grid.columns) - 1).size();
  for (const Index offset : grid.offsets)
    width = std::max(width, std::to_string(offset).size());
  return width;
}

} // namespace

std::string grid_text(const OffsetGrid& grid) {
  if (grid.offsets.empty())
    return grid.title + "\n";
  const std::size_t width = widest_number(grid);
  std::string text = grid.title + "\n" + std::string(width + 2, ' ');
  for (const Index column : ranges::views::indices(grid.columns))
    text += detail::format(" {:{}}", column, width);
  for (const auto [at, offset] : ranges::views::enumerate(grid.offsets)) {
    if (at % grid.columns == 0)
      text += detail::format("\n{:{}} |", at / grid.columns, width);
    text += detail::format(" {:{}}", offset, width);
  }
  return text + "\n";
}

std::string grid_svg(const OffsetGrid& grid, const Extent<2>& tile) {
  check(tile[0] > 0 && tile[1] > 0, "layout_svg: the tile {} has a length below 1", tile);
  constexpr std::array colours{"#a6cee3", "#fdbf6f", "#b2df8a", "#fb9a99", "#cab2d6", "#ffff99", "#8dd3c7", "#d9d9d9"};
  constexpr Index height = 26;
  constexpr Index left = 10;
  constexpr Index top = 30;
  const auto width = static_cast<Index>(14 + 8 * widest_number(grid));

  std::string body = detail::format("<text x='{}' y='20'>{}</text>\n", left, grid.title);
  for (Index at = 0; const Index offset : grid.offsets) {
    const auto [row, column] = NdIter{Extent{grid.rows, grid.columns}}(at++);
    body += detail::format("<rect x='{}' y='{}' width='{}' height='{}' fill='{}' stroke='white'/>"
                           "<text x='{}' y='{}' text-anchor='middle'>{}</text>\n",
                           left + column * width, top + row * height, width, height,
                           colours[(3 * (row / tile[0]) + column / tile[1]) % colours.size()],
                           left + column * width + width / 2, top + row * height + 18, offset);
  }
  const Index across = std::max(grid.columns * width, 8 * std::ssize(grid.title));
  return detail::svg_document(static_cast<double>(across + 2 * left),
                              static_cast<double>(top + grid.rows * height + left), body);
}

std::string detail::svg_document(double width, double height, std::string_view body) {
  return detail::format(
      "<svg xmlns='http://www.w3.org/2000/svg' width='{}' height='{}' font-family='monospace' font-size='13'>\n"
      "<rect width='100%' height='100%' fill='white'/>\n{}</svg>\n",
      width, height, body);
}

} // namespace weft
