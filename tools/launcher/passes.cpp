#include "passes.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>
#include <regex>
#include <thread>

namespace weft::launcher {
namespace {

/// Throws its output if it fails.
void run_quietly(const Words& command, const fs::path& log, const std::string& purpose) {
  if (run(command, log) != 0)
    throw std::runtime_error{purpose + " cannot be built:\n" + read_file(log)};
}

std::string jobs() { return std::to_string(std::max(std::thread::hardware_concurrency(), 1U)); }

std::string ninja_path(const std::string& path) {
  static const std::regex special{"[$ :]"};
  return std::regex_replace(path, special, "$$$&");
}

std::string ninja_command(const Words& words) {
  std::string line;
  for (const std::string& word : words) {
    line += " '";
    for (const char letter : word)
      line += letter == '\'' ? "'\\''" : letter == '$' ? "$$" : std::string{letter};
    line += "'";
  }
  return line;
}

/// Returns CMake's command for each BMI of the build.
std::map<std::string, Command> commands_of_interfaces(const Settings& settings, const fs::path& folder) {
  run_quietly({settings.ninja, "-f", settings.ninja_file, "-t", "compdb"}, folder / "commands.json",
              "the list of commands");
  std::map<std::string, Command> commands;
  for (const nlohmann::json& entry : nlohmann::json::parse(read_file(folder / "commands.json"))) {
    const auto& text = entry.at("command").get_ref<const std::string&>();
    const auto& output = entry.at("output").get_ref<const std::string&>();
    if (text.find(".modmap") == std::string::npos || output.ends_with(".modmap") ||
        (text.find(" --precompile") == std::string::npos &&
         read_file(output + ".modmap").find("-fmodule-output=") == std::string::npos))
      continue;
    const Command command{split_words(text), settings.compiler};
    commands.emplace(command.interface, command);
  }
  return commands;
}

fs::path own_program() { return fs::read_symlink("/proc/self/exe"); }

/// Returns Ninja's statement for the BMI of one pass.
std::string rule_for(const Settings& settings, const Command& command, const Pass& pass) {
  const std::string output = interface_of(command.interface, pass.name());
  std::string inputs = ninja_path(command.interface) + " " + ninja_path(own_program());
  for (const auto& [module, path] : command.imports)
    inputs += " " + ninja_path(interface_of(path, pass.for_module(module).name()));
  const Words only_interface{
      "-nogpuinc", "-w", "-S", "-emit-llvm", "-Xclang", "-emit-reduced-module-interface", "-o", output, command.source};
  return "build " + ninja_path(output) + ": interface " + inputs +
         "\n  line =" + ninja_command(pass.words(settings, command) + pass.imports_of(command) + only_interface) + "\n";
}

} // namespace

Words Pass::imports_of(const Command& command) const {
  return command.imports_of([&](std::string_view module) { return for_module(module).name(); });
}

Words Pass::words(const Settings& settings, const Command& command) const {
  const bool is_hip = language == "hip";
  Words words{settings.compiler, "-x", language, "--no-offload-new-driver",
              "--offload-arch=" + (!processor.empty() ? processor
                                   : is_hip           ? "gfx942"
                                                      : "sm_90a")};
  if (is_hip)
    words = words + Words{"--rocm-path=" + settings.rocm.string(),
                          "--rocm-device-lib-path=" + settings.device_libraries.string(),
                          "-isystem",
                          settings.headers / "amd",
                          "-DHIP_ENABLE_WARP_SYNC_BUILTINS",
                          "-DWEFT_ON_MACHINE"};
  else
    words = words + Words{"--cuda-path=" + settings.cuda.string(), "-Wno-unknown-cuda-version"};

  // weft_to_ptx tells the user's functions by their true paths.
  static const std::regex for_host{"-(f(no-)?sanitize|fprofile|fcoverage|-coverage|fstack-protector|flto|march|mtune|f("
                                   "file|debug)-(prefix-map|compilation-dir)).*"};
  // Both vendors' headers are on the path, and have names in common.
  const std::string cudas_headers = "-idirafter" + settings.cuda.string();
  std::ranges::remove_copy_if(command.flags, std::back_inserter(words), [&](const std::string& flag) {
    return (is_hip && flag.starts_with(cudas_headers)) || (!processor.empty() && std::regex_match(flag, for_host));
  });
  if (processor.empty())
    return words + Words{"--cuda-host-only"} + (command.hides_fast_math() ? Words{"-O1"} : Words{});
  // The front end writes what suits -O3, and weft_to_ptx decides what to optimise. libstdc++'s assertions call abort.
  return words + Words{"--cuda-device-only",
                       "--no-gpu-bundle-output",
                       "-O3",
                       "-Xclang",
                       "-disable-llvm-passes",
                       "-gline-tables-only",
                       "-Xclang",
                       "-new-struct-path-tbaa",
                       "-w",
                       "-U_GLIBCXX_ASSERTIONS",
                       "-D_GLIBCXX_NO_ASSERTIONS"};
}

void build_interfaces(const Settings& settings, const Command& command, const std::vector<Pass>& passes) {
  if (command.imports.empty())
    return;
  const fs::path folder = "weft-passes";
  const FolderLock lock{folder};
  std::map<std::string, std::pair<std::string, Pass>> needed; // by BMI: CMake's own, and the pass
  bool are_current = true;
  const auto launcher_time = fs::last_write_time(own_program());
  for (const Pass& pass : passes)
    for (const auto& [module, path] : command.imports) {
      const std::string interface = interface_of(path, pass.for_module(module).name());
      needed[interface] = {path, pass.for_module(module)};
      std::error_code missing;
      are_current &= fs::last_write_time(interface, missing) >= std::max(fs::last_write_time(path), launcher_time);
    }
  if (are_current)
    return;

  const std::map<std::string, Command> commands = commands_of_interfaces(settings, folder);
  std::string rules = "builddir = " + folder.string() + "\nrule interface\n  command = $line\n";
  for (const auto& [interface, source] : needed) {
    if (!commands.contains(source.first))
      throw std::runtime_error{"no command of this build makes " + source.first};
    rules += rule_for(settings, commands.at(source.first), source.second);
  }
  write_file(folder / "build.ninja", rules);
  run_quietly({settings.ninja, "-f", folder / "build.ninja", "-j", jobs(), "--quiet"}, folder / "log",
              "the imports of " + command.source);
}

Words provide_machine(const Settings& settings) {
  Words files{fs::proximate(settings.tool("weft_to_ptx"))}; // as Ninja knows it, if it is of this build
  if (!settings.machine_source.empty()) {
    const FolderLock lock{settings.machine};
    const fs::path log = settings.machine / "log";
    // The project's flags, such as a sanitizer's, are not for the machine.
    if (!fs::exists(settings.machine / "build.ninja"))
      run_quietly({settings.cmake, "-GNinja", "-S", settings.machine_source / "tools/weft", "-B", settings.machine,
                   "-DCMAKE_CXX_COMPILER=" + settings.compiler,
                   "-DCMAKE_CXX_FLAGS=", "-DCMAKE_BUILD_TYPE=", "-DCMAKE_MAKE_PROGRAM=" + settings.ninja,
                   "-DCMAKE_PREFIX_PATH=" + std::regex_replace(settings.prefix_path, std::regex{":"}, ";"),
                   "-DWEFT_NVCC=" + settings.nvcc, "-DWEFT_ROCM=" + settings.rocm.string()},
                  log, "the PTX machine");
    run_quietly({settings.ninja, "-C", settings.machine, "-j", jobs(), "--quiet", "weft_machine_tools"}, log,
                "the PTX machine");
    for (const char* const folder : {"modules/emulator", "tools/to_ptx"})
      for (const fs::directory_entry& entry : fs::recursive_directory_iterator{settings.machine_source / folder})
        if (entry.is_regular_file())
          files.push_back(entry.path());
  }
  const std::string script = "INPUT(AS_NEEDED(\"" + settings.tool("libcudart.so.13").string() + "\"))\n";
  if (!settings.link_script.empty() && read_file(settings.link_script) != script)
    write_file(settings.link_script, script);
  return files;
}

} // namespace weft::launcher
