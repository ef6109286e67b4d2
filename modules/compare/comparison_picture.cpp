module weft.compare;
import weft.prelude.ranges;
import weft.prelude.standard;

namespace weft {

// The map of the last two axes, over a bar chart of the mismatches along each axis.
std::string comparison_picture(const ComparisonCore& core, std::span<const AxisCounts> axes) {
  const ComparisonParts parts{core, axes};
  constexpr double left = 60;
  constexpr double width = 768;
  constexpr double map_height = 256;
  constexpr double chart_height = 48;
  const std::size_t rank = parts.shape.size();
  const auto share = [](Index part, Index whole) {
    return static_cast<double>(part) / static_cast<double>(std::max<Index>(whole, 1));
  };
  std::string body;
  const auto box = [&](double x, double y, double across, double down, std::string_view colour) {
    body += detail::format("<rect x='{:.1f}' y='{:.1f}' width='{:.1f}' height='{:.1f}' fill='{}'/>\n", left + x, y,
                           across, down, colour);
  };
  const auto label = [&](double y, const std::string& text) {
    body += detail::format("<text x='{}' y='{}'>{}</text>\n", left, y, text);
  };
  /// Returns where a cell starts along an axis drawn `size` long, and how far it reaches.
  const auto cell = [&](Index number, Index length, std::uint32_t bins, double size) {
    const Index begin = number << bin_shift(length, bins);
    const Index end = std::min(length, (number + 1) << bin_shift(length, bins));
    return std::pair{size * share(begin, length), std::max(size * share(end - begin, length), 1.0)};
  };

  label(20, detail::message("{} of {} compared elements of {} are wrong",
                            {parts.core.statistics.mismatches, parts.core.statistics.compared, parts.shape}));
  box(0, 32, width, map_height, "#e8eef2");
  for (const Index row : ranges::views::indices(Index{map_rows}))
    for (const Index column : ranges::views::indices(Index{map_columns}))
      if ((parts.core.map[row] >> column & 1) != 0) {
        const auto [y, down] = cell(row, rank > 1 ? parts.shape[rank - 2] : 1, map_rows, map_height);
        const auto [x, across] = cell(column, rank > 0 ? parts.shape[rank - 1] : 1, map_columns, width);
        box(x, 32 + y, across, down, "#c8362b");
      }

  double top = 32 + map_height;
  for (const auto [axis, counts] : ranges::views::enumerate(parts.axes)) {
    const Index tallest = *ranges::max_element(counts.bins);
    label(top + 24,
          detail::message("axis {}, from 0 to {}: the tallest bar is {}", {axis, parts.shape[axis] - 1, tallest}));
    top += 30 + chart_height;
    box(0, top - chart_height, width, chart_height, "#e8eef2");
    for (const Index bin : ranges::views::indices(Index{axis_bins}))
      if (counts.bins[bin] > 0) {
        const auto [x, across] = cell(bin, parts.shape[axis], axis_bins, width);
        const double height = std::max(chart_height * share(counts.bins[bin], tallest), 1.0);
        box(x, top - height, across, height, "#c8362b");
      }
  }
  return detail::svg_document(width + 2 * left, top + 20, body);
}

} // namespace weft
