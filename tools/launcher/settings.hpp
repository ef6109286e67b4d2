// What CMake, or `weft run`, tells the launcher, each as NAME=VALUE before the `--`.
#pragma once
#include <filesystem>
#include <span>
#include <string>

namespace weft::launcher {

namespace fs = std::filesystem;

struct Settings {
  static Settings parse(std::span<char* const> words);

  /// `host` builds sources with kernels for the machine, and `hip-on-machine` all of them. `cuda` and `hip` are for a
  /// GPU, and `twins` for `weft run`.
  std::string route = "host";
  std::string compiler; ///< What precedes it in a command is the project's own launcher.
  std::string waves = "32,64";
  std::string architectures; ///< For a GPU, with commas between them, or one for twins.
  fs::path gpu_flags;        ///< A response file.

  fs::path cuda, rocm, device_libraries; ///< Those of ROCm may be empty.
  fs::path headers;                      ///< weft's own.
  fs::path machine;                      ///< The build folder or the prefix that has its lib/weft.
  fs::path machine_source;               ///< If set, the machine is built from this when it is first needed.
  fs::path link_script;                  ///< Programs link it, and it is empty until a source needs the machine.
  std::string cmake, ninja, ninja_file, prefix_path, nvcc;
  std::string revision; ///< Only changes the command, so that Ninja builds again.

  [[nodiscard]] fs::path tool(std::string_view name) const { return machine / "lib/weft" / name; }
};

} // namespace weft::launcher
