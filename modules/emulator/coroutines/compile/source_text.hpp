// Reads a preprocessed source, and rewrites what is not C++.
#pragma once
#include <set>
#include <string>
#include <string_view>
#include <utility>

namespace weft::emulator {

struct SourceFacts {
  std::set<std::string> files;
  std::set<std::string> system_files;
  std::set<std::pair<std::string, unsigned>> return_lines; ///< Of `return;`.

  [[nodiscard]] bool includes(std::string_view ending) const;
  [[nodiscard]] bool is_system_file(const std::string& path) const;
};

struct Rewritten {
  SourceFacts facts;
  std::string text; ///< With every line where it was.
};

/// Makes `(configure(c), f(a))` of `f<<<c>>>(a)`. That is still a call, so deduction and conversions work.
Rewritten rewrite(std::string_view preprocessed);

/// The one spelling of a path by which `SourceFacts` knows it.
std::string normal_path(std::string_view directory, std::string_view file);

} // namespace weft::emulator
