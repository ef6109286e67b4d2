// Stands between Ninja and Clang on the host platform: `weft_emulate COMPILER COMMAND...` (docs/emulator.md).
// A source that includes the kernel language is preprocessed, rewritten, compiled to bitcode, lowered, and then
// optimised. Any other is compiled by its command, as it is.
#include "device_code.hpp"

#include <llvm-c/Analysis.h>
#include <llvm-c/BitReader.h>
#include <llvm-c/BitWriter.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <stdexcept>

namespace weft::emulator {
namespace {

using Words = std::vector<std::string>;

constexpr const char* language_header = "weft/emulator/language.hpp";

/// A step has failed, and has said why.
struct Failed {};

Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::string text_of(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream{path}.rdbuf();
  return std::move(text).str();
}

void run(Words command) {
  std::vector<char*> arguments;
  for (std::string& word : command)
    arguments.push_back(word.data());
  arguments.push_back(nullptr);
  pid_t child = 0;
  int status = 0;
  if (posix_spawnp(&child, arguments[0], nullptr, nullptr, arguments.data(), environ) != 0)
    throw std::runtime_error{"cannot run " + command[0]};
  if (waitpid(child, &status, 0) != child || status != 0)
    throw Failed{};
}

/// CMake's command for one source, taken apart.
struct Command {
  Command(const std::string& compiler, const Words& whole) : source{whole.back()} {
    const auto take = [](Words& into, auto& word, int count) {
      into.insert(into.end(), word, word + count);
      word += count - 1;
    };
    for (auto word = std::ranges::find(whole, compiler); word < whole.end() - 1; ++word) {
      const bool is_passed_on = *word == "-Xclang" && whole.end() - word > 4;
      if (*word == "-o")
        object = *++word;
      else if (*word == "-MF")
        dependency_file = *++word;
      else if (*word == "-MD" || *word == "-MT")
        take(dependency_flags, word, *word == "-MD" ? 1 : 2);
      else if (*word == "-include" || (is_passed_on && word[1] == "-include"))
        take(forced_includes, word, is_passed_on ? 4 : 2);
      else if (*word == "-x" || (is_passed_on && word[1] == "-include-pch"))
        word += is_passed_on ? 3 : 1;
      else if (word->starts_with('@') && word->ends_with(".modmap"))
        module_map = {*word};
      else if (*word != "-c")
        take(flags, word, 1);
    }
    flags.emplace_back("-Wno-unused-command-line-argument");
    is_interface = !module_map.empty() && text_of(module_map[0].substr(1)).find("-fmodule-output") != std::string::npos;
  }

  std::string source;
  std::string object;
  std::string dependency_file;
  Words flags; ///< With the compiler first.
  Words dependency_flags;
  Words forced_includes;
  Words module_map;
  bool is_interface = false;
};

class Compile {
public:
  explicit Compile(Command command) : command_{std::move(command)} {}
  Compile(const Compile&) = delete;
  Compile& operator=(const Compile&) = delete;
  ~Compile() {
    for (const std::string& path : {text_path_, bitcode_path_})
      static_cast<void>(std::remove(path.c_str()));
  }

  /// Returns false, having made nothing, unless the source includes the kernel language.
  bool run_if_needed() {
    // The scan for modules has usually listed the headers already.
    const std::string scanned = text_of(command_.object + ".ddi.d");
    if (!scanned.empty() && scanned.find(language_header) == std::string::npos)
      return false;
    const Pass host_pass = preprocess({}, command_.dependency_flags + dependency_file_flags());
    const SourceFacts& facts = host_pass.rewritten.facts;
    if (!facts.includes(language_header))
      return false;

    // The device's pass goes first, so that the host's writes the BMI that stays.
    const Words macros = device_macros(facts);
    const std::optional<Pass> device_pass = macros.empty() ? std::nullopt : std::optional{preprocess(macros, {})};
    Module device = device_pass ? compile(*device_pass, macros + Words{"-w"}) : nullptr;
    Module host = compile(host_pass, {});
    lower(host, device != nullptr ? device : LLVMCloneModule(host), device_pass ? device_pass->rewritten.facts : facts);

    if (LLVMVerifyModule(host, LLVMPrintMessageAction, nullptr) != 0 ||
        LLVMWriteBitcodeToFile(host, bitcode_path_.c_str()) != 0)
      throw std::runtime_error{"cannot write the lowered code of " + command_.source};
    run(command_.flags + Words{"-Wno-pass-failed", "-c", "-x", "ir", bitcode_path_, "-o", command_.object});
    depend_on_this_program();
    return true;
  }

private:
  struct Pass {
    Rewritten rewritten;
    bool has_changed;
  };

  [[nodiscard]] Words dependency_file_flags() const {
    return command_.dependency_file.empty() ? Words{} : Words{"-MF", command_.dependency_file};
  }

  [[nodiscard]] Words original_source() const {
    return command_.forced_includes + Words{"-x", command_.is_interface ? "c++-module" : "c++", command_.source};
  }

  [[nodiscard]] Pass preprocess(const Words& macros, const Words& more) const {
    run(command_.flags + macros + more + Words{"-E", "-o", text_path_} + original_source());
    const std::string text = text_of(text_path_);
    Rewritten rewritten = rewrite(text);
    const bool has_changed = rewritten.text != text;
    return {std::move(rewritten), has_changed};
  }

  /// Returns what a second pass defines. Only a source that asks about the device's pass needs one.
  [[nodiscard]] Words device_macros(const SourceFacts& facts) const {
    Words macros;
    const auto is_mentioned = [&](const char* name) {
      return std::ranges::any_of(
          facts.files, [&](const std::string& file) { return text_of(file).find(name) != std::string::npos; });
    };
    const auto is_architecture = [](const std::string& flag) { return flag.starts_with("-DWEFT_EMULATED_CUDA_ARCH="); };
    if (facts.includes("include/hip/hip_runtime.h") && is_mentioned("__HIP_DEVICE_COMPILE__"))
      macros.emplace_back("-D__HIP_DEVICE_COMPILE__=1");
    else if (facts.includes("include/cuda_runtime.h") && is_mentioned("__CUDA_ARCH__"))
      macros.emplace_back(std::ranges::any_of(command_.flags, is_architecture)
                              ? "-D__CUDA_ARCH__=WEFT_EMULATED_CUDA_ARCH"
                              : "-D__CUDA_ARCH__=800");
    if (!macros.empty() && command_.is_interface)
      static_cast<void>(std::fprintf(stderr,
                                     "%s: warning: a kernel in a source that imports this module takes the host's "
                                     "branch of its tests for the device's pass\n",
                                     command_.source.c_str()));
    return macros;
  }

  [[nodiscard]] Module compile(const Pass& pass, const Words& more) const {
    // Findings need lines, names for local arrays, and the notes on types, which only an optimised compile makes.
    Words flags = command_.flags + command_.module_map + more +
                  Words{"-c",
                        "-emit-llvm",
                        "-Xclang",
                        "-disable-llvm-passes",
                        "-fno-discard-value-names",
                        "-fstrict-aliasing",
                        "-Xclang",
                        "-new-struct-path-tbaa",
                        "-Wno-unknown-pragmas",
                        "-Wno-undefined-internal",
                        "-o",
                        bitcode_path_};
    const auto level =
        std::find_if(flags.rbegin(), flags.rend(), [](const std::string& flag) { return flag.starts_with("-O"); });
    if (level == flags.rend() || *level == "-O0")
      flags = flags + Words{"-O1", "-U__OPTIMIZE__", "-D__NO_INLINE__", "-Xclang", "-disable-lifetime-markers"};
    const auto asks_for_lines = [](const std::string& flag) { return flag.starts_with("-g") && flag != "-g0"; };
    if (std::ranges::none_of(command_.flags, asks_for_lines))
      flags.emplace_back("-gline-tables-only");
    if (pass.has_changed) {
      std::ofstream{text_path_} << pass.rewritten.text;
      // These spare what comes from a macro, which can no longer be told.
      run(flags + Words{"-Wno-gnu-line-marker", "-Wno-c11-extensions", "-Wno-parentheses-equality", "-Wno-self-assign",
                        "-Wno-unused-value", "-Wno-tautological-compare", "-Wno-constant-logical-operand",
                        "-Wno-reserved-identifier", "-Wno-misleading-indentation", "-x",
                        command_.is_interface ? "c++-module-cpp-output" : "c++-cpp-output", text_path_});
    } else {
      run(flags + original_source());
    }
    LLVMMemoryBufferRef bitcode = nullptr;
    Module module = nullptr;
    char* error = nullptr;
    if (LLVMCreateMemoryBufferWithContentsOfFile(bitcode_path_.c_str(), &bitcode, &error) != 0 ||
        LLVMParseBitcodeInContext2(context(), bitcode, &module) != 0)
      throw std::runtime_error{"cannot read the bitcode of " + command_.source};
    return module;
  }

  static void lower(Module host, Module copy, const SourceFacts& facts) {
    DeviceCode code{copy, facts};
    make_threads(code, host);
    replace_builtins(code);
    add_suspensions(code);
    if (!code.errors.empty())
      throw Failed{};
    Module unchecked = LLVMCloneModule(code.module);
    track_undefined_values(code);
    hook_accesses(code);
    if (!code.errors.empty())
      throw Failed{};
    link_into_host(host, code, unchecked);
  }

  void depend_on_this_program() const {
    if (command_.dependency_file.empty())
      return;
    std::string rule = text_of(command_.dependency_file);
    rule.erase(rule.find_last_not_of('\n') + 1);
    rule += ' ';
    for (const char letter : std::filesystem::read_symlink("/proc/self/exe").string())
      rule += letter == ' ' || letter == '#' ? std::string{'\\', letter} : std::string(letter == '$' ? 2 : 1, letter);
    std::ofstream{command_.dependency_file} << rule << '\n';
  }

  Command command_;
  std::string text_path_ = command_.object + ".ii";
  std::string bitcode_path_ = command_.object + ".bc";
};

int run_launcher(char** arguments, int count) try {
  if (count < 3)
    throw std::runtime_error{"usage: weft_emulate COMPILER COMMAND..."};
  const Words whole(arguments + 2, arguments + count);
  if (std::ranges::find(whole, "-emit-pch") == whole.end() && Compile{{arguments[1], whole}}.run_if_needed())
    return 0;
  execvp(arguments[2], arguments + 2);
  throw std::runtime_error{"cannot run " + whole[0]};
} catch (const Failed&) {
  return 1;
} catch (const std::exception& error) {
  static_cast<void>(std::fprintf(stderr, "weft: error: %s\n", error.what()));
  return 1;
}

} // namespace
} // namespace weft::emulator

int main(int argc, char** argv) { return weft::emulator::run_launcher(argv, argc); }
