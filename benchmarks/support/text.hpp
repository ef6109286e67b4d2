#pragma once
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace benchmarks {

/// Calls `visit` with each line of a UTF-8 file that is not blank, trimmed.
/// An exception from it is rethrown with the file's name and the line's number.
void for_each_line(const std::string& path, const std::function<void(const std::string& line)>& visit);

/// Returns none unless the whole text is a number from 0 to 2^63 - 1.
std::optional<std::int64_t> parse_count(std::string_view text);

} // namespace benchmarks
