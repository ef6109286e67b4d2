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

[[nodiscard]] std::string lower_case(std::string_view text);

/// Splits a list at commas, colons and spaces, into words in lower case.
[[nodiscard]] std::vector<std::string> words_of(std::string_view list);

/// Reads an environment variable that is 1 or 0, true or false, on or off, or yes or no, in any letter case.
/// Returns `otherwise` if it is unset or empty. Any other value throws.
[[nodiscard]] bool environment_switch(const char* name, bool otherwise);

} // namespace weft::detail
