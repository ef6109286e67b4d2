// One of CMake's commands that compile C++, taken apart.
#pragma once
#include "settings.hpp"
#include "system.hpp"

#include <functional>

namespace weft::launcher {

struct Command {
  /// Reads the module map that it names, if any.
  Command(const Words& words, const std::string& compiler);

  [[nodiscard]] bool has(std::string_view flag) const;
  [[nodiscard]] bool is_module_unit() const;
  /// weft asks the host's code whether a source keeps NaN, and unoptimised code always does. Its kernels would not.
  [[nodiscard]] bool hides_fast_math() const;
  /// Returns flags that import the BMIs of one pass. A BMI is valid only for the pass that wrote it.
  [[nodiscard]] Words imports_of(const std::function<std::string(std::string_view module)>& pass_of) const;
  [[nodiscard]] Words imports_of(const std::string& pass) const {
    return imports_of([&](std::string_view) { return pass; });
  }
  /// Returns the flags that name its object, its source and its file of dependencies.
  [[nodiscard]] Words files() const;

  Words flags; ///< Without its files, its modules, its language and a precompiled header, which suits only plain C++.
  Words dependency_flags;
  std::string source, output, dependency_file;
  std::string interface;                                    ///< The BMI that it writes, if any.
  std::vector<std::pair<std::string, std::string>> imports; ///< Each module with its BMI.
};

/// Returns where the BMI of a pass lies, beside CMake's own.
[[nodiscard]] std::string interface_of(const std::string& path, const std::string& pass);

/// Returns the files that a Makefile's rule depends on.
[[nodiscard]] Words read_dependencies(const fs::path& file);
void add_dependencies(const fs::path& file, const Words& more);

} // namespace weft::launcher
