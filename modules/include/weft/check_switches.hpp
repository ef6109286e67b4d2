// Reads the switches of the kernel checker, for the emulation and for `weft run`.
#pragma once
#include <cctype>
#include <cstdlib>
#include <sstream>
#include <string>
#include <string_view>

namespace weft::detail {

/// Applies a list such as `-races,strict`, or `none`, from the environment. Returns what is wrong with it, if anything.
template <class Checks>
std::string read_check_switches(Checks& checks) {
  const std::pair<std::string_view, bool*> switches[] = {
      {"races", &checks.races},   {"barriers", &checks.barriers},
      {"masks", &checks.masks},   {"uninitialised", &checks.uninitialised},
      {"bounds", &checks.bounds}, {"alignment", &checks.alignment},
      {"strict", &checks.strict}};
  const char* const value = std::getenv("WEFT_EMULATED_CHECKS");
  std::string list = value != nullptr ? value : "";
  for (char& letter : list)
    letter = letter == ',' || letter == ':' ? ' ' : static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  std::istringstream words{list};
  for (std::string word; words >> word;) {
    bool is_known = false;
    for (const auto& [name, is_on] : switches)
      if (word == "none" || word == name || word == "-" + std::string{name}) {
        *is_on = word == name;
        is_known = true;
      }
    if (!is_known)
      return "WEFT_EMULATED_CHECKS has \"" + word +
             "\"; it takes none, strict, races, barriers, masks, uninitialised, bounds and alignment, each perhaps "
             "after a minus";
  }
  return "";
}

} // namespace weft::detail
