export module weft.core:text;
import weft.prelude.standard;

namespace weft {
std::string format_arguments(std::string_view pattern, std::format_args arguments);
} // namespace weft

export namespace weft::detail {

/// `std::format`, but compiled once. Each source that calls the standard's own takes seconds longer to build.
template <class... Values>
[[nodiscard]] std::string format(std::format_string<const Values&...> pattern, const Values&... values) {
  return format_arguments(pattern.get(), std::make_format_args(values...));
}

} // namespace weft::detail
