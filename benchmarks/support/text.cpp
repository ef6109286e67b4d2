#include "text.hpp"

#include <boost/algorithm/string/trim.hpp>

#include <charconv>
#include <filesystem>
#include <fstream>
#include <stdexcept>

namespace benchmarks {

void for_each_line(const std::string& path, const std::function<void(const std::string&)>& visit) {
  std::ifstream file{path};
  if (!file || std::filesystem::is_directory(path))
    throw std::runtime_error{"cannot read \"" + path + "\""};

  std::size_t number = 0;
  const auto visit_line = [&](std::string line) {
    constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
    if (++number == 1 && line.starts_with(byte_order_mark))
      line.erase(0, byte_order_mark.size());
    if (line.find('\0') != std::string::npos)
      throw std::runtime_error{"this is UTF-16 or binary data; save it as UTF-8"};
    boost::trim(line);
    if (!line.empty())
      visit(line);
  };
  try {
    for (std::string text; std::getline(file, text);) {
      std::size_t begin = 0;
      do { // a lone carriage return ends a line too
        const std::size_t end = std::min(text.find('\r', begin), text.size());
        visit_line(text.substr(begin, end - begin));
        begin = end + 1;
      } while (begin < text.size());
    }
  } catch (const std::exception& error) {
    throw std::runtime_error{path + ", line " + std::to_string(number) + ": " + error.what()};
  }
}

std::optional<std::int64_t> parse_count(std::string_view text) {
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc{} && end == text.end() && value >= 0 ? std::optional{value} : std::nullopt;
}

} // namespace benchmarks
