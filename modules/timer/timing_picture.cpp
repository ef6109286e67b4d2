// A table of timings as an SVG, with logarithmic axes.
module weft.timer;
import weft.prelude.ranges;
import weft.prelude.standard;

namespace weft {
namespace {

constexpr double left = 70;
constexpr double top = 20;
constexpr double width = 520;
constexpr double height = 300;
constexpr double legend_step = 18;
constexpr const char* colours[] = {"#1f78b4", "#e66101", "#33a02c", "#6a3d9a", "#b15928", "#e31a1c", "#555555"};

/// XML has no way to write most control characters.
std::string xml_text(std::string_view text) {
  std::string escaped;
  for (const char letter : text)
    escaped += letter == '&'                              ? "&amp;"
               : letter == '<'                            ? "&lt;"
               : letter == '>'                            ? "&gt;"
               : static_cast<unsigned char>(letter) < ' ' ? " "
                                                          : std::string{letter};
  return escaped;
}

/// Maps the values that it has seen onto 0 to 1, by their logarithms if all are positive.
struct Scale {
  std::set<double> values;

  [[nodiscard]] double operator()(double value) const {
    const auto placed = [&](double one) { return *values.begin() > 0 ? __builtin_log(one) : one; };
    const double range = placed(*values.rbegin()) - placed(*values.begin());
    return range > 0 ? (placed(value) - placed(*values.begin())) / range : 0.5;
  }
};

std::string label(double x, double y, std::string_view anchor, std::string_view text,
                  std::string_view colour = "black") {
  return detail::format(R"(<text x="{:.0f}" y="{:.0f}" text-anchor="{}" fill="{}">{}</text>)", x, y, anchor, colour,
                        xml_text(text));
}

} // namespace

std::string TimingTable::picture() const {
  std::map<std::string, std::map<double, double>> lines;
  std::string along = "row";
  Scale across;
  Scale up;
  for (const Row& row : rows_) {
    SweepPoint others = row.point;
    auto x = static_cast<double>(&row - rows_.data());
    for (std::size_t axis = others.values.size(); axis-- > 0;)
      if (const auto [name, value] = others.values[axis]; value.number()) {
        x = *value.number();
        along = name;
        others.values.erase(others.values.begin() + static_cast<Index>(axis));
        break;
      }
    const double microseconds = std::max(1e6 * row.timing.median.count(), 1e-3);
    lines[others.values.size() == row.point.values.size() ? row.name : name_of(others)][x] = microseconds;
    across.values.insert(x);
    up.values.insert(__builtin_exp10(__builtin_floor(__builtin_log10(microseconds))));
    up.values.insert(__builtin_exp10(__builtin_floor(__builtin_log10(microseconds)) + 1));
  }

  std::string svg = detail::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="900" height="{}" font-family="sans-serif" font-size="12">)"
      R"(<rect width="100%" height="100%" fill="white"/>)",
      top + std::max(height + 50, legend_step * static_cast<double>(lines.size() + 1)));
  const auto x_of = [&](double value) { return left + width * across(value); };
  const auto y_of = [&](double value) { return top + height * (1 - up(value)); };
  for (const double decade : up.values)
    svg += detail::format(R"(<path d="M{} {:.0f}h{}" stroke="#ccc"/>)", left, y_of(decade), width) +
           label(left - 6, y_of(decade) + 4, "end", detail::format("{:g} us", decade));
  for (double free_from = 0; const double value : across.values)
    if (x_of(value) >= free_from) {
      svg += label(x_of(value), top + height + 18, "middle", detail::format("{:.8g}", value));
      free_from = x_of(value) + 60;
    }
  svg += label(left + width / 2, top + height + 40, "middle", along);

  for (std::size_t number = 0; const auto& [name, points] : lines) {
    const char* const colour = colours[number % std::size(colours)];
    std::string corners;
    for (const auto [x, y] : points) {
      corners += detail::format("{:.1f},{:.1f} ", x_of(x), y_of(y));
      svg += detail::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3" fill="{}"/>)", x_of(x), y_of(y), colour);
    }
    ++number;
    svg += detail::format(R"(<polyline points="{}" fill="none" stroke="{}" stroke-width="2"/>)", corners, colour) +
           label(left + width + 30, top + legend_step * static_cast<double>(number), "start", name, colour);
  }
  return svg + "</svg>\n";
}

} // namespace weft
