module weft.io;
import weft.prelude.ranges;
import weft.prelude.standard;

namespace weft {
namespace {

constexpr std::size_t line_width = 75;

/// Pads the texts to one width, with their decimal points in one column.
void align(std::vector<std::string>& texts) {
  const auto point_of = [](const std::string& text) {
    return text.ends_with('j') ? text.size() : std::min(text.find_first_of(".e"), text.size());
  };
  const auto is_word = [](const std::string& text) {
    return text.back() == 'n' || text.back() == 'f' || text.back() == 'e';
  };
  std::size_t before = 0;
  std::size_t after = 0;
  std::size_t width = 0;
  for (const std::string& text : texts) {
    if (!is_word(text)) {
      before = std::max(before, point_of(text));
      after = std::max(after, text.size() - point_of(text));
    }
    width = std::max({width, text.size(), before + after});
  }
  for (std::string& text : texts) {
    if (!is_word(text))
      text.append(after - (text.size() - point_of(text)), ' ');
    text.insert(0, width - text.size(), ' ');
  }
}

class Arranger {
public:
  std::span<const Index> shape;
  std::span<const Index> shown;
  const std::string* next;
  std::string text = {};

  void nest(std::size_t axis) {
    text += '[';
    for (const Index at : ranges::views::indices(shown[axis])) {
      if (at == 3 && shown[axis] < shape[axis]) {
        separate(axis, 3);
        text += "...";
      }
      if (at > 0)
        separate(axis, next->size());
      if (axis + 1 < shape.size())
        nest(axis + 1);
      else
        text += *next++;
    }
    text += ']';
  }

private:
  void separate(std::size_t axis, std::size_t coming) {
    const std::size_t column = text.size() - (text.rfind('\n') + 1);
    std::size_t breaks = shape.size() - 1 - axis;
    if (breaks == 0 && column + 1 + coming + shape.size() > line_width)
      breaks = 1;
    if (breaks == 0) {
      text += ' ';
      return;
    }
    text.erase(text.find_last_not_of(' ') + 1).append(breaks, '\n').append(axis + 1, ' ');
  }
};

} // namespace

std::string real_text(double value, DataType type, bool exact) {
  if (detail::is_nan(value))
    return "nan";
  std::string text;
  bool reads_back = false;
  for (int digits = 1; !reads_back && digits <= (exact ? 17 : 8); ++digits) {
    text = detail::format("{:.{}g}", value, digits);
    double read = 0;
    std::from_chars(text.data(), text.data() + text.size(), read);
    detail::visit_data_type(type, [&]<class T>(T) {
      if constexpr (FloatNumber<T>)
        reads_back = convert<double>(convert<T>(read)) == value;
    });
    // Spelt out, as 500 rather than 5e+02, unless that is long.
    text = detail::format("{}", read);
    if (text.find("e+") != std::string::npos && __builtin_fabs(read) < 1e9)
      text = detail::format("{:.0f}", read);
  }
  return exact || text.find_first_of(".en") != std::string::npos ? text : text + ".";
}

std::string detail::number_text(DataType type, const void* element) {
  std::string text;
  visit_data_type(type, [&]<class T>(T) { text = number_text(*static_cast<const T*>(element)); });
  return text;
}

std::string arrange_texts(std::span<const Index> shape, std::span<const Index> shown, std::vector<std::string> texts) {
  if (texts.empty())
    return "[]";
  if (shape.empty())
    return texts.front();
  align(texts);
  Arranger arranger{shape, shown, texts.data()};
  arranger.nest(0);
  return arranger.text;
}

} // namespace weft
