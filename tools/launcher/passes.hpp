// Clang's passes over a source for the machine: one for the host, and one for each width of a wave.
#pragma once
#include "command.hpp"

namespace weft::launcher {

struct Pass {
  std::string language;  ///< `cuda` or `hip`.
  std::string processor; ///< Empty for the host's pass.

  /// Returns the pass whose BMI of a module serves this one. weft's hold nothing that tells AMD's processors apart.
  [[nodiscard]] Pass for_module(std::string_view module) const {
    return {language,
            processor == "gfx1100" && (module == "weft" || module.starts_with("weft.")) ? "gfx942" : processor};
  }
  /// Ends the names of its BMIs.
  [[nodiscard]] std::string name() const { return processor.empty() ? language + "-host" : processor; }
  [[nodiscard]] Words imports_of(const Command& command) const;
  /// Returns the compiler and its flags, without any file.
  [[nodiscard]] Words words(const Settings& settings, const Command& command) const;
};

/// Builds the BMIs of these passes that a source imports, where they are older than CMake's own.
void build_interfaces(const Settings& settings, const Command& command, const std::vector<Pass>& passes);

/// Builds the machine if that is the launcher's job, and lets programs link it. Returns the files that it is made of.
Words provide_machine(const Settings& settings);

} // namespace weft::launcher
