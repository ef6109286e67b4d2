// Compiles a source with kernels for the PTX machine: the device's passes to PTX, and the host's with that embedded.
#include "host/code_bundle.hpp"
#include "passes.hpp"
#include "routes.hpp"

#include <algorithm>
#include <future>
#include <iostream>
#include <regex>

namespace weft::launcher {
namespace {

using machine::CodeBundle;

constexpr std::size_t longest_failure = 2000;
constexpr const char* rocm_is_missing =
    "waves of 64 need the headers of ROCm 6 or later. Install libamdhip64-dev or hip-dev, or name their prefix in "
    "WEFT_ROCM, and build in a fresh folder";

struct Needs {
  bool machine = false, kernels = false, hip = false;
};

/// CMake's scan for modules has listed what the source includes.
Needs needs_of(const Command& command) {
  const Words headers = read_dependencies(command.output + ".ddi.d");
  const auto includes = [&](std::string_view name) {
    return std::ranges::any_of(headers, [&](const std::string& header) { return header.ends_with(name); });
  };
  Needs needs;
  needs.hip = command.source.ends_with(".hip") || includes("/hip/hip_runtime.h");
  needs.kernels =
      command.interface.empty() && (needs.hip || command.source.ends_with(".cu") || includes("/cuda_runtime.h"));
  needs.machine =
      needs.kernels || includes("/cuda_runtime_api.h") || includes("/hip/hip_runtime_api.h") || includes("/cuda.h");
  return needs;
}

/// These are optimised even if no system folder holds them: their templates are too slow without.
bool is_library(const Settings& settings, const std::string& file) {
  static const std::regex known{".*/include/(ck|ck_tile|cub|cute|cutlass|hipcub|rocprim|rocwmma|thrust)/.*"};
  return std::regex_match(file, known) || fs::weakly_canonical(file).string().starts_with(
                                              fs::weakly_canonical(settings.headers).parent_path().string() + "/");
}

class Compilation {
public:
  Compilation(const Settings& settings, const Command& command, bool is_hip_source)
      : settings_{settings}, command_{command}, is_hip_source_{is_hip_source} {}

  int compile(const Words& machine_files) {
    const bool has_rocm = !settings_.rocm.empty();
    const Pass host{is_hip_source_ && has_rocm ? "hip" : "cuda", ""};
    const Pass narrow{host.language, host.language == "hip" ? "gfx1100" : "sm_90a"};
    const Pass wide{"hip", "gfx942"};
    const bool has_narrow = settings_.waves != "64";
    const bool has_wide = settings_.waves != "32" && has_rocm;
    if (!has_narrow && !has_wide)
      throw std::runtime_error{rocm_is_missing};
    if (settings_.route == "host")
      build_interfaces(settings_, command_, {host, has_narrow ? narrow : wide, has_wide ? wide : narrow});

    const int plain = command_.interface.empty() ? 0 : start_plain_interface(settings_, command_);
    std::future<Code> narrow_job = std::async([&] { return has_narrow ? device_code(narrow) : Code{}; });
    const Code wide_code = has_wide ? device_code(wide) : has_rocm ? Code{} : Code{failure(rocm_is_missing)};
    const Code narrow_code = narrow_job.get();
    // Code may be for one of AMD's processors alone, and CUDA's need not be HIP. The other width then fails at a
    // launch.
    const bool has_failed = !narrow_code.is_built && (!wide_code.is_built || (has_narrow && !is_hip_source_));
    if (has_failed)
      std::cerr << (has_wide && (is_hip_source_ || !has_narrow) ? wide_code : narrow_code).errors;

    const fs::path bundle = work_.path / "bundle";
    write_file(bundle, CodeBundle{narrow_code.text, wide_code.text}.packed());
    const int status =
        has_failed
            ? 1
            : run(words_of(host) + Words{"-Xclang", "-fcuda-include-gpubinary", "-Xclang", bundle} + command_.files());
    if (status == 0 && !command_.dependency_file.empty())
      add_dependencies(command_.dependency_file, machine_files + narrow_code.files + wide_code.files);
    return std::max(status, plain != 0 ? wait_for(plain, settings_.compiler) : 0);
  }

  [[nodiscard]] int write_twins() const {
    const Code code = device_code({"cuda", settings_.architectures});
    if (code.is_built)
      write_file(command_.output, code.text);
    else
      std::cerr << code.errors;
    return code.is_built ? 0 : 1;
  }

private:
  struct Code {
    std::string text = {}, errors = {};
    Words files = {};
    bool is_built = false;
  };

  static std::string failure(const std::string& reason) { return std::string{CodeBundle::failure_mark} + reason; }

  [[nodiscard]] Words words_of(const Pass& pass) const {
    Words words = pass.words(settings_, command_) + pass.imports_of(command_);
    if (!command_.interface.empty())
      words = words + Words{"-Wp,-fmodule-output=" + interface_of(command_.interface, pass.name()), "-Xclang",
                            "-fmodules-reduced-bmi"};
    // Nothing may precede `module;`, so only ordinary sources get the vendor's headers forced on them.
    if (command_.is_module_unit())
      return words + Words{"-nogpuinc"};
    if (pass.language == "hip")
      words = words + Words{"-include", "weft/hip_language.hpp"};
    if (is_hip_source_ && !command_.source.ends_with(".cu"))
      return words + Words{"-include", "hip/hip_runtime.h"};
    words = words + Words{"-include", "cuda_runtime.h"};
    return command_.source.ends_with(".cu") ? words + Words{"-include", "weft/cuda_language.hpp"} : words;
  }

  [[nodiscard]] Code device_code(const Pass& pass) const {
    const std::string stem = work_.path / pass.processor;
    Code code;
    // The front end is asked for the files that are not the system's, since the driver drops -MMD from HIP's passes.
    code.is_built = run(words_of(pass) + Words{"-emit-llvm", "-Wp,-dependency-file," + stem + ".d,-MT,code", "-o",
                                               stem + ".bc", "-c", command_.source},
                        stem + ".log") == 0;
    if (code.is_built) {
      Words users = code.files = read_dependencies(stem + ".d");
      std::erase_if(users, [&](const std::string& file) { return is_library(settings_, file); });
      code.is_built = run(Words{settings_.tool("weft_to_ptx"), settings_.route == "twins" ? "twins" : "kernels",
                                pass.processor, stem + ".bc", stem + ".ptx"} +
                              users,
                          stem + ".log") == 0;
    }
    code.errors = read_file(stem + ".log");
    code.text = code.is_built ? read_file(stem + ".ptx")
                              : failure(command_.source + " does not compile for " + pass.processor +
                                        ", which stands for waves of " + (pass.processor == "gfx942" ? "64" : "32") +
                                        ":\n" + code.errors.substr(0, longest_failure));
    return code;
  }

  const Settings& settings_;
  const Command& command_;
  bool is_hip_source_;
  TemporaryFolder work_;
};

} // namespace

std::optional<int> compile_for_machine(const Settings& settings, const Command& command) {
  const Needs needs = settings.route == "host" ? needs_of(command) : Needs{true, true, true};
  if (!needs.machine)
    return std::nullopt;
  if (!fs::exists(settings.cuda))
    throw std::runtime_error{
        command.source +
        " has kernels, and the machine that runs them needs CUDA 13's headers. Build inside "
        "`cmake/workflow exec`, which installs them, or install the toolkit and name its nvcc in WEFT_NVCC. "
        "Then configure a fresh folder"};
  const Words machine_files = provide_machine(settings);
  if (!needs.kernels)
    return std::nullopt;
  return Compilation{settings, command, needs.hip}.compile(machine_files);
}

int compile_twins(const Settings& settings, const Command& command) {
  return Compilation{settings, command, false}.write_twins();
}

} // namespace weft::launcher
