module weft.io;
import weft.prelude.ranges;
import weft.prelude.standard;

namespace weft {
namespace {

/// NumPy's letter for the kind of a type, or `V`, raw bytes, for one that it lacks.
char kind_letter(DataType type) {
  char letter = 'V';
  detail::visit_data_type(type, [&]<class T>(T) {
    if constexpr (std::integral<T>)
      letter = std::same_as<T, bool> ? 'b' : std::is_signed_v<T> ? 'i' : 'u';
    else if constexpr (ComplexNumber<T>)
      letter = 'c';
    else if constexpr (std::floating_point<T> || std::same_as<T, Half>)
      letter = 'f';
  });
  return letter;
}

auto all_types() {
  return ranges::views::indices(detail::data_type_count) |
         ranges::views::transform([](std::size_t number) { return static_cast<DataType>(number); });
}

/// Reads the few Python literals that a header holds.
class HeaderParser {
public:
  explicit HeaderParser(std::string_view text) : rest_{text} {}

  NpyInfo parse() {
    std::set<std::string_view> keys;
    expect("{");
    while (!accept("}")) {
      const std::string_view key = quoted();
      require(keys.insert(key).second, "a key that is not repeated");
      expect(":");
      if (key == "descr")
        read_type();
      else if (key == "fortran_order")
        read_order();
      else if (key == "shape")
        read_shape();
      else
        detail::fail(ErrorCode::file, "the header has the unknown key \"{}\"", key.substr(0, 40));
      require(accept(",") || rest_.starts_with('}'), "a comma");
    }
    skip_space();
    require(rest_.empty(), "nothing more");
    for (const char* key : {"descr", "fortran_order", "shape"})
      if (!keys.contains(key))
        detail::fail(ErrorCode::file, "the header lacks the key \"{}\"", key);
    return info_;
  }

private:
  void require(bool condition, std::string_view wanted) const {
    if (!condition)
      detail::fail(ErrorCode::file, "the header is damaged: expected {} at \"{}\"", wanted, rest_.substr(0, 20));
  }

  void skip_space() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n\f"), rest_.size())); }

  bool accept(std::string_view token) {
    skip_space();
    const bool found = rest_.starts_with(token);
    rest_.remove_prefix(found ? token.size() : 0);
    return found;
  }

  void expect(std::string_view token) { require(accept(token), token); }

  std::string_view quoted() {
    const char quote = accept("'") ? '\'' : '"';
    if (quote == '"')
      require(accept("\""), "a quoted text");
    const std::size_t end = rest_.find(quote);
    require(end != std::string_view::npos, "a closing quote");
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  /// A structured type of one field is how weft names the types that NumPy lacks.
  void read_type() {
    if (!accept("["))
      return set_type(quoted());
    expect("(");
    const std::string_view field = quoted();
    const auto types = all_types();
    const auto named =
        ranges::find_if(types, [&](DataType type) { return kind_letter(type) == 'V' && to_string(type) == field; });
    if (named == types.end())
      detail::fail(ErrorCode::file, "structured arrays are not supported");
    expect(",");
    set_type(quoted());
    require(size_of(info_.type) == size_of(*named), "a field of the size of its type");
    expect(")");
    accept(",");
    expect("]");
    info_.type = *named;
    info_.untyped = false;
  }

  void set_type(std::string_view description) {
    std::string code{description.substr(description.find_first_of("<>|=") == 0 ? 1 : 0)};
    if (code.starts_with('O'))
      detail::fail(ErrorCode::file, "it is an array of Python objects, which only Python can read");
    info_.big_endian = description.starts_with('>');
    // This is how NumPy saves the types of ml_dtypes: E5M2 as a float of one byte, and the others as raw bytes.
    if (code == "f1") {
      info_.type = DataType::float8_e5m2;
      return;
    }
    info_.untyped = code == "V1" || code == "V2";
    if (info_.untyped)
      code[0] = 'u';
    const auto types = all_types();
    const auto found = ranges::find_if(types, [&](DataType type) {
      return code ==
             (type == DataType::boolean && code == "?" ? "?" : kind_letter(type) + std::to_string(size_of(type)));
    });
    if (found == types.end())
      detail::fail(ErrorCode::file, "the element type \"{}\" is not supported", description.substr(0, 40));
    info_.type = *found;
  }

  void read_order() {
    info_.fortran_order = accept("True");
    require(info_.fortran_order || accept("False"), "True or False");
  }

  void read_shape() {
    constexpr std::size_t numpys_largest_rank = 64;
    expect("(");
    while (!accept(")")) {
      Index length = -1;
      const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), length);
      require(error == std::errc{} && length >= 0, "a length from 0 to 2^63 - 1");
      require(info_.shape.size() < numpys_largest_rank, "at most 64 axes");
      rest_ = {end, rest_.end()};
      info_.shape.push_back(length);
      accept("L"); // as Python 2 wrote it
      require(accept(",") || rest_.starts_with(')'), "a comma");
    }
  }

  std::string_view rest_;
  NpyInfo info_;
};

} // namespace

NpyInfo detail::parse_npy_header(std::string_view header) { return HeaderParser{header}.parse(); }

std::string detail::make_npy_header(DataType type, std::span<const Index> shape) {
  const char order = size_of(type) == 1 ? '|' : '<';
  const std::string description = kind_letter(type) == 'V'
                                      ? detail::format("[('{}', '{}u{}')]", to_string(type), order, size_of(type))
                                      : detail::format("'{}{}{}'", order, kind_letter(type), size_of(type));
  std::string lengths;
  for (const Index length : shape)
    lengths += detail::format("{}{}", lengths.empty() ? "" : ", ", length);
  std::string header = detail::format("{{'descr': {}, 'fortran_order': False, 'shape': ({}{}), }}", description,
                                      lengths, shape.size() == 1 ? "," : "");

  // Version 1.0: the magic, the version and a 2-byte length, padded so that the data is aligned to 64 bytes.
  constexpr std::size_t preamble = 10;
  header.resize(round_up(preamble + header.size() + 1, 64) - preamble, ' ');
  header.back() = '\n';
  return std::string{"\x93NUMPY\x01"} + '\0' + static_cast<char>(header.size() % 256) +
         static_cast<char>(header.size() / 256) + header;
}

} // namespace weft
