// Builds a source for `weft run`: CUDA with nvcc and its twins with Clang, and HIP with Clang, through the launcher.
#include "commands.hpp"
#include "host/variables.hpp"
#include "launcher/system.hpp"

#include <algorithm>
#include <format>
#include <fstream>
#include <iostream>
#include <regex>

namespace weft::command {
namespace {

namespace fs = std::filesystem;
using namespace launcher; // for its words, and their +

constexpr const char* settings_file = "launcher-settings.txt";

std::string variable(const char* name, const char* otherwise = "") {
  const char* const value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

/// Returns `flag`, unless one of the user's starts in one of those ways.
Words unless_given(const Words& flags, std::initializer_list<std::string_view> starts, const char* flag) {
  const auto starts_with = [](const std::string& own, std::string_view start) { return own.starts_with(start); };
  return std::ranges::find_first_of(flags, starts, starts_with) == flags.end() ? Words{flag} : Words{};
}

Words with_defaults(const Words& flags) {
  return unless_given(flags, {"-O", "--optimize"}, "-O2") + unless_given(flags, {"-std", "--std"}, "-std=c++17") +
         flags;
}

/// Returns the launcher's settings, as this weft was configured.
Words launcher_settings(const fs::path& machine) {
  std::ifstream file{machine / settings_file};
  if (!file)
    throw std::runtime_error{
        "this weft was built without Clang's libLLVM, so it builds only CUDA, and only for waves of 32. "
        "`cmake/workflow run` builds HIP too."};
  Words settings{"machine=" + machine.parent_path().parent_path().string(),
                 "headers=" + (machine / "include").string()};
  for (std::string line; std::getline(file, line);)
    settings.push_back(line);
  return settings;
}

std::string setting(const Words& settings, const std::string& name) {
  const auto found =
      std::ranges::find_if(settings, [&](const std::string& line) { return line.starts_with(name + "="); });
  return found != settings.end() ? found->substr(name.size() + 1) : "";
}

/// Returns the source with those that are among the flags, which lose them.
Words take_sources(const fs::path& source, Words& flags) {
  static const std::regex is_source{R"([^-].*\.(hip|cu|cpp|cc|cxx))"};
  const auto more =
      std::ranges::stable_partition(flags, [](const std::string& flag) { return !std::regex_match(flag, is_source); });
  const Words sources = Words{source} + Words(more.begin(), more.end());
  flags.erase(more.begin(), more.end());
  return sources;
}

/// The vendors' compilers accept the first two in older programs. The third is for each call of HIP's whose result is
/// dropped.
Words lenient_flags(const fs::path& machine) {
  return {"-Wno-register", "-Wno-c++11-narrowing", "-Wno-unused-value", "-Wno-unused-command-line-argument",
          "-isystem",      machine / "include"};
}

/// Returns those of nvcc's flags that decide what a source says.
Words preprocessor_flags(const Words& flags) {
  static const std::regex takes_next{"-([IDU]|isystem|include)"};
  static const std::regex stands_alone{"-[IDU].+|--?std=.+"};
  Words kept;
  for (auto flag = flags.begin(); flag != flags.end(); ++flag)
    if (std::regex_match(*flag, takes_next) && flag + 1 != flags.end())
      kept = kept + Words{*flag, *++flag};
    else if (std::regex_match(*flag, stands_alone))
      kept.push_back(*flag);
  return kept;
}

/// That of the last flag that names one.
std::string architecture_in(const Words& flags) {
  static const std::regex names_one{R"((?:-.*=|arch=.*|)(?:sm|compute)_(\d+a?)\W*)"};
  std::string architecture = "sm_90a";
  for (const std::string& flag : flags)
    if (std::smatch match; std::regex_match(flag, match, names_one))
      architecture = "sm_" + match.str(1);
  return architecture;
}

/// Has Clang build the twins of the kernels (see host/twins.hpp). Returns a line for each source that has none.
std::string build_twins(const fs::path& source, Words flags, const fs::path& machine, const fs::path& folder) {
  const auto note = [](const std::string& file, const std::string& reason) {
    return std::format("note: weft cannot check subscripts within the arrays of {}, since {}\n", file, reason);
  };
  if (!fs::exists(machine / settings_file))
    return note(source, "it was built without Clang's libLLVM");
  const Words settings = launcher_settings(machine);
  const fs::path log = folder.parent_path() / "twins.log";
  std::string notes;
  for (int number = 0; const std::string& each : take_sources(source, flags))
    if (each.ends_with(".cu") &&
        launcher::run(Words{machine / "weft_launcher", "route=twins", "architectures=" + architecture_in(flags)} +
                          settings + Words{"--", setting(settings, "compiler")} + lenient_flags(machine) +
                          Words{"-idirafter" + setting(settings, "cuda") + "/include/cccl"} +
                          with_defaults(preprocessor_flags(flags)) +
                          Words{"-o", folder / std::to_string(number++), "-c", fs::absolute(each)},
                      log) != 0) {
      static const std::regex error_line{".*error: .*"};
      const std::string errors = read_file(log);
      std::smatch first;
      std::regex_search(errors, first, error_line);
      notes += note(each, "Clang does not compile it: " + first.str());
    }
  return notes;
}

int build_with_nvcc(const fs::path& source, const Words& flags, const Words& link_flags, const fs::path& machine,
                    const fs::path& folder) {
  const fs::path nvcc = variable("WEFT_NVCC", WEFT_DEFAULT_NVCC);
  if (nvcc.has_parent_path())
    prepend_to("PATH", nvcc.parent_path()); // its own GCC lies there
  const fs::path twins = folder / "weft.twins";
  fs::create_directory(twins);
  setenv(machine::twins_folder_variable, twins.c_str(), 1);
  const int child =
      launcher::start(Words{nvcc, source, "-cudart", "shared", "-lcuda", "-lcublas", "-lcublasLt"} + link_flags +
                      unless_given(flags, {"-arch", "-gencode", "--gpu-architecture", "--generate-code"},
                                   "-gencode=arch=compute_90a,code=compute_90a") +
                      unless_given(flags, {"-G", "--device-debug", "-lineinfo", "--generate-line-info"}, "-lineinfo") +
                      with_defaults(flags));
  const std::string notes = build_twins(source, flags, machine, twins);
  const int status = wait_for(child, nvcc);
  std::cerr << (status == 0 ? notes : "");
  return status;
}

int build_with_clang(const fs::path& source, Words flags, const Words& link_flags, const fs::path& machine,
                     const fs::path& folder) {
  const Words settings = launcher_settings(machine);
  const bool has_rocm = !setting(settings, "rocm").empty();
  const std::string wave = variable("WEFT_EMULATED_WAVE", has_rocm ? "64" : "32");
  setenv("WEFT_EMULATED_WAVE", wave.c_str(), 1);

  const Words sources = take_sources(source, flags);
  flags = lenient_flags(machine) +
          Words{"-idirafter" +
                (has_rocm ? setting(settings, "rocm") + "/include" : (machine / "include/nvidia").string())} +
          with_defaults(flags);

  Words link{setting(settings, "compiler")};
  for (const std::string& each : sources) {
    const std::string object = link.emplace_back(folder / (std::to_string(link.size()) + ".o"));
    if (launcher::run(Words{machine / "weft_launcher", "route=hip-on-machine", "waves=" + wave} + settings +
                      Words{"--", link[0]} + flags + Words{"-o", object, "-c", each}) != 0)
      return 1;
  }
  return launcher::run(link + link_flags + flags + Words{"-lamdhip64"});
}

} // namespace

int build(const fs::path& source, const fs::path& program, const fs::path& libraries, const fs::path& machine) {
  const Words flags = split_words(variable("CXXFLAGS"));
  // What weft's library needs is not the program's concern.
  const Words link_flags{"-o", program, "-L", libraries, "-Xlinker", "--allow-shlib-undefined"};
  static const std::regex includes_hip{R"(#\s*include\s*[<"]hip/)"};
  const bool is_for_nvcc = source.extension() == ".cu" && variable("WEFT_EMULATED_WAVE") != "64" &&
                           !std::regex_search(read_file(source), includes_hip);
  return is_for_nvcc ? build_with_nvcc(source, flags, link_flags, machine, program.parent_path())
                     : build_with_clang(source, flags, link_flags, machine, program.parent_path());
}

} // namespace weft::command
