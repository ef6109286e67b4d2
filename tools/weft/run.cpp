// `weft run`: builds a source if it is given one, and starts the program with weft's library in place of the vendor's.
#include "commands.hpp"
#include "host/variables.hpp"
#include "launcher/system.hpp"

#include <csignal>
#include <format>
#include <fstream>
#include <iostream>

namespace weft::command {
namespace {

namespace fs = std::filesystem;

volatile std::sig_atomic_t running_child = 0;

/// Returns the status as a shell gives it. A signal that would end this process goes to the child.
int run_program(const launcher::Words& command) {
  running_child = launcher::start(command);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP})
    std::signal(signal, [](int received) { kill(running_child, received); });
  return launcher::wait_for(running_child, command[0]);
}

} // namespace

void prepend_to(const char* variable, const fs::path& entry) {
  const char* const old = std::getenv(variable);
  setenv(variable, (old != nullptr && *old != '\0' ? entry.string() + ":" + old : entry.string()).c_str(), 1);
}

int run(const fs::path& given, const std::vector<std::string>& arguments) {
  const fs::path library = fs::read_symlink("/proc/self/exe").parent_path().parent_path() / "lib/weft/libcudart.so.13";
  if (!fs::exists(library))
    throw std::runtime_error{
        "this weft was built without CUDA's headers, so it cannot run programs. `cmake/workflow run` installs them."};
#ifdef __x86_64__
  if (!__builtin_cpu_supports("x86-64-v3"))
    throw std::runtime_error{"the machine needs a processor with AVX2 and FMA"};
#endif
  const bool is_source = given.extension() == ".cu" || given.extension() == ".hip";
  if ((is_source || given.has_parent_path()) && !fs::is_regular_file(given))
    throw std::runtime_error{std::format("there is no file {}", given.string())};

  const launcher::TemporaryFolder folder;
  // LD_PRELOAD can hold no path with a space, and a wheel no link.
  const fs::path libraries = folder.path / "weft.lib";
  fs::create_directory(libraries);
  for (const char* const name : {"libcudart.so", "libcudart.so.13", "libcuda.so", "libcuda.so.1", "libcublas.so",
                                 "libcublas.so.13", "libcublasLt.so", "libcublasLt.so.13", "libamdhip64.so"})
    fs::create_symlink(library, libraries / name);
  fs::path program = given;
  if (is_source) {
    program = folder.path / given.stem();
    if (build(given, program, libraries, library.parent_path()) != 0)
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
  const int status = run_program(command);
  if (status != 0 || !fs::exists(findings))
    return status;
  if (!fs::is_regular_file(program)) // a runner of tests hides what those that pass have printed
    std::cerr << std::format("weft: {} passed, but its programs had these findings:\n", given.string())
              << std::ifstream{findings}.rdbuf();
  return 1;
}

} // namespace weft::command
