// Makes a compile for a real GPU of CMake's C++ compile (docs/kernels-in-modules.md).
#include "routes.hpp"

#include <algorithm>
#include <regex>
#include <sstream>

namespace weft::launcher {
namespace {

std::string options_of(const Command& command) {
  static const std::regex harmless{"-([DIW]|i[sd]|fPI[CE]).*|[^-].*"};
  std::string lines;
  for (const std::string& flag : command.flags)
    if (!std::regex_match(flag, harmless))
      lines += flag + "\n";
  return lines;
}

/// For a target with options of its own, CMake builds weft's interfaces again, and does so without the launcher.
void check_options(const Settings& settings, const Command& command) {
  const fs::path record = settings.gpu_flags.string() + ".own";
  if (command.source.ends_with("/modules/prelude/standard.cppm"))
    write_file(record, options_of(command));
  if (std::ranges::none_of(command.imports, [](const auto& entry) {
        return entry.first.starts_with("weft") && entry.second.find("@synth") != std::string::npos;
      }))
    return;
  const std::string own = "\n" + read_file(record);
  std::string extra;
  std::istringstream lines{options_of(command)};
  for (std::string flag; std::getline(lines, flag);)
    if (own.find("\n" + flag + "\n") == std::string::npos)
      extra += " " + flag;
  throw std::runtime_error{"the target of " + command.source + " has options that weft's targets lack:" + extra +
                           "\nSo CMake built weft's interfaces again, without the GPU's passes. Set them before adding "
                           "weft, or set COMPILE_OPTIONS on the sources."};
}

} // namespace

int start_plain_interface(const Settings& settings, const Command& command) {
  return start(Words{settings.compiler, "-x", "c++-module", "-fmodule-output=" + command.interface} +
               command.imports_of("") + command.flags +
               Words{"-S", "-emit-llvm", "-Xclang", "-disable-llvm-passes", "-Wno-unused-command-line-argument", "-o",
                     command.interface + ".ll", "-c", command.source});
}

int compile_for_gpu(const Settings& settings, const Command& command) {
  check_options(settings, command);
  Words words{settings.compiler, "-x", settings.route, "@" + settings.gpu_flags.string()};
  Words passes{"host"};
  std::istringstream architectures{settings.architectures};
  for (std::string name; std::getline(architectures, name, ',');)
    words.push_back("--offload-arch=" + passes.emplace_back(name));
  // Nothing may precede `module;`, so only ordinary sources get the vendor's headers forced on them.
  words = words + (command.is_module_unit() ? Words{"-nogpuinc"} : Words{"-include", "weft/hip.hpp"});

  for (const std::string& pass : passes) {
    for (const std::string& import : command.imports_of(pass))
      words = std::move(words) + Words{"-Xarch_" + pass, import};
    // The driver refuses this flag for several passes, so -Wp hands it straight to each front end.
    if (!command.interface.empty())
      words = words + Words{"-Xarch_" + pass, "-Wp,-fmodule-output=" + interface_of(command.interface, pass)};
  }
  words = words + command.flags;
  if (command.hides_fast_math())
    words = words + Words{"-Xarch_host", "-O1"};
  if (command.interface.empty())
    return run(words + command.files());
  const int plain = start_plain_interface(settings, command);
  const int status = run(words + Words{"-Xclang", "-fmodules-reduced-bmi"} + command.files());
  return std::max(status, wait_for(plain, settings.compiler));
}

} // namespace weft::launcher
