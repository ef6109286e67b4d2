// Clang's passes over a source for the machine: one for the host, and one for each width of a wave.
#pragma once
#include "command.hpp"

namespace weft::launcher {

struct Pass {
  std::string language;  ///< `cuda` or `hip`.
  std::string processor; ///< Empty for the host's pass.

  /// Ends the names of its BMIs. weft's modules hold nothing that tells one of AMD's processors from another.
  [[nodiscard]] std::string name() const { return language + (processor.empty() ? "-host" : "-device"); }
  /// Returns the compiler and its flags, without any file.
  [[nodiscard]] Words words(const Settings& settings, const Command& command) const;
};

/// Builds the BMIs of these passes that a source imports, where they are older than CMake's own.
void build_interfaces(const Settings& settings, const Command& command, const std::vector<Pass>& passes);

/// Builds the machine if that is the launcher's job, and lets programs link it. Returns the files that it is made of.
Words provide_machine(const Settings& settings);

} // namespace weft::launcher
