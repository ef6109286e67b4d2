// What the launcher embeds in an object file, in place of a fat binary, and the machine's library reads.
#pragma once
#include <optional>
#include <string>
#include <string_view>

namespace weft::machine {

/// A source's device code for waves of 32 and of 64. Each is PTX, or says why there is none, or is empty.
struct CodeBundle {
  static constexpr std::string_view heading = "weft's device code", failure_mark = "failed: ";

  std::string_view narrow, wide;

  /// The parts follow the heading, and each ends in a zero.
  [[nodiscard]] std::string packed() const {
    std::string bytes;
    for (const std::string_view part : {heading, narrow, wide})
      bytes.append(part).push_back('\0');
    return bytes;
  }

  [[nodiscard]] static std::optional<CodeBundle> at(const char* image) {
    if (image != heading)
      return std::nullopt;
    const std::string_view first = image + heading.size() + 1;
    return CodeBundle{first, first.end() + 1};
  }
};

} // namespace weft::machine
