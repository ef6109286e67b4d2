module;
#include <cctype>
module weft.core;
import weft.prelude.standard;

namespace weft {

std::string format_arguments(std::string_view pattern, std::format_args arguments) {
  return std::vformat(pattern, arguments);
}

std::string detail::lower_case(std::string_view text) {
  std::string lower{text};
  for (char& letter : lower)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lower;
}

std::vector<std::string> detail::words_of(std::string_view list) {
  constexpr std::string_view separators = ":, \t\n\r\f\v";
  std::vector<std::string> words;
  for (std::size_t begin = 0; (begin = list.find_first_not_of(separators, begin)) != std::string_view::npos;) {
    words.push_back(lower_case(list.substr(begin, list.find_first_of(separators, begin) - begin)));
    begin += words.back().size();
  }
  return words;
}

bool detail::environment_switch(const char* name, bool otherwise) {
  const char* const value = std::getenv(name);
  if (value == nullptr || *value == '\0')
    return otherwise;
  const std::string word = lower_case(value);
  const bool is_on = word == "1" || word == "true" || word == "on" || word == "yes";
  const bool is_off = word == "0" || word == "false" || word == "off" || word == "no";
  check(is_on || is_off, "{} is \"{}\"; it takes 1 or 0, true or false, on or off, or yes or no", name, value);
  return is_on;
}

} // namespace weft
