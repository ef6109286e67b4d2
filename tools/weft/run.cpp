// `weft run`: builds a source if it is given one, and starts the program with weft's library in place of CUDA's.
#include "commands.hpp"
#include "host/variables.hpp"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>
#include <wordexp.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <format>
#include <fstream>
#include <iostream>

namespace weft::command {
namespace {

namespace fs = std::filesystem;

volatile std::sig_atomic_t running_child = 0;

class TemporaryFolder {
public:
  TemporaryFolder() {
    std::string name = fs::temp_directory_path() / "weft-XXXXXX";
    if (mkdtemp(name.data()) == nullptr)
      throw std::system_error{errno, std::generic_category(), "no temporary folder can be made"};
    path = name;
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  }

  fs::path path;
};

/// Returns the status as a shell gives it. A signal that would end this process goes to the child.
int spawn_and_wait(std::vector<std::string> command) {
  std::vector<char*> pointers;
  pointers.reserve(command.size() + 1);
  for (std::string& word : command)
    pointers.push_back(word.data());
  pointers.push_back(nullptr);
  pid_t child = 0;
  if (const int error = posix_spawnp(&child, pointers[0], nullptr, nullptr, pointers.data(), environ); error != 0)
    throw std::system_error{error, std::generic_category(), command[0] + " cannot be started"};
  running_child = child;
  for (const int signal : {SIGINT, SIGTERM, SIGHUP})
    std::signal(signal, [](int received) { kill(running_child, received); });
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  if (!WIFSIGNALED(status))
    return WEXITSTATUS(status);
  std::cerr << std::format("weft: {} was ended by a signal: {}\n", fs::path{command[0]}.filename().string(),
                           strsignal(WTERMSIG(status)));
  return 128 + WTERMSIG(status);
}

void prepend_to(const char* variable, const fs::path& entry) {
  const char* const old = std::getenv(variable);
  setenv(variable, (old != nullptr && *old != '\0' ? entry.string() + ":" + old : entry.string()).c_str(), 1);
}

std::vector<std::string> user_flags() {
  const char* const text = std::getenv("CXXFLAGS");
  wordexp_t words;
  if (wordexp(text != nullptr ? text : "", &words, WRDE_NOCMD) != 0)
    throw std::runtime_error{std::format("CXXFLAGS cannot be split into words: {}", text)};
  std::vector<std::string> flags(words.we_wordv, words.we_wordv + words.we_wordc);
  wordfree(&words);
  return flags;
}

int build(const fs::path& source, const fs::path& program, const fs::path& libraries) {
  const char* const chosen = std::getenv("WEFT_NVCC");
  const fs::path nvcc = chosen != nullptr && *chosen != '\0' ? chosen : WEFT_DEFAULT_NVCC;
  if (nvcc.has_parent_path())
    prepend_to("PATH", nvcc.parent_path()); // its own GCC lies there

  std::vector<std::string> command{nvcc,
                                   source,
                                   "-o",
                                   program,
                                   "-cudart",
                                   "shared",
                                   "-L",
                                   libraries,
                                   "-lcuda",
                                   "-lcublas",
                                   "-lcublasLt",
                                   "-Xlinker",
                                   "--allow-shlib-undefined"}; // what that library needs is not its concern
  const std::vector<std::string> flags = user_flags();
  const auto add_unless_given = [&](std::initializer_list<std::string_view> starts, const char* flag) {
    if (std::ranges::find_first_of(flags, starts, [](const std::string& own, std::string_view start) {
          return own.starts_with(start);
        }) == flags.end())
      command.emplace_back(flag);
  };
  add_unless_given({"-arch", "-gencode", "--gpu-architecture", "--generate-code"},
                   "-gencode=arch=compute_90a,code=compute_90a");
  add_unless_given({"-G", "--device-debug", "-lineinfo", "--generate-line-info"}, "-lineinfo");
  add_unless_given({"-O", "--optimize"}, "-O2");
  add_unless_given({"-std", "--std"}, "-std=c++17");
  command.insert(command.end(), flags.begin(), flags.end());
  return spawn_and_wait(command);
}

} // namespace

int run(const fs::path& given, const std::vector<std::string>& arguments) {
  const fs::path library = fs::read_symlink("/proc/self/exe").parent_path().parent_path() / "lib/weft/libcudart.so.13";
  if (!fs::exists(library))
    throw std::runtime_error{
        "this weft was built without CUDA's headers, so it cannot run programs. `cmake/workflow run` installs them."};
#ifdef __x86_64__
  if (!__builtin_cpu_supports("x86-64-v3"))
    throw std::runtime_error{"the machine needs a processor with AVX2 and FMA"};
#endif
  if (given.extension() == ".hip")
    throw std::runtime_error{"`weft run` takes CUDA. `cmake/workflow run` takes HIP too."};
  const bool is_source = given.extension() == ".cu";
  if ((is_source || given.has_parent_path()) && !fs::is_regular_file(given))
    throw std::runtime_error{std::format("there is no file {}", given.string())};

  const TemporaryFolder folder;
  // LD_PRELOAD can hold no path with a space, and a wheel no link.
  const fs::path libraries = folder.path / "weft.lib";
  fs::create_directory(libraries);
  for (const char* const name : {"libcudart.so", "libcudart.so.13", "libcuda.so", "libcuda.so.1", "libcublas.so",
                                 "libcublas.so.13", "libcublasLt.so", "libcublasLt.so.13"})
    fs::create_symlink(library, libraries / name);
  fs::path program = given;
  if (is_source) {
    program = folder.path / given.stem();
    if (build(given, program, libraries) != 0)
      return 1;
  } else if (fs::is_regular_file(given)) {
    check_linking(program = "." / given);
  }

  const fs::path findings = folder.path / "findings.txt";
  setenv(machine::findings_file_variable, findings.c_str(), 1);
  prepend_to("LD_LIBRARY_PATH", libraries);
  prepend_to("LD_PRELOAD", libraries / "libcudart.so.13"); // a path that is built into the program would come first
  std::vector<std::string> command{program};
  command.insert(command.end(), arguments.begin(), arguments.end());
  const int status = spawn_and_wait(command);
  if (status != 0 || !fs::exists(findings))
    return status;
  if (!fs::is_regular_file(program)) // a runner of tests hides what those that pass have printed
    std::cerr << std::format("weft: {} passed, but its programs had these findings:\n", given.string())
              << std::ifstream{findings}.rdbuf();
  return 1;
}

} // namespace weft::command
