#include "commands.hpp"

#include <CLI/CLI.hpp>

#include <iostream>

int main(int argc, char** argv) {
  constexpr int usage_status = 2;
  CLI::App app{"Tools for testing GPU kernels."};
  app.require_subcommand(1);

  std::filesystem::path program;
  CLI::App* const run =
      app.add_subcommand("run", "Run a CUDA or HIP program on the CPU, under the checker. It fails on a finding.");
  run->add_option("program", program,
                  "A program from nvcc -cudart shared, or a .cu or .hip file, which is built with CXXFLAGS. Its "
                  "arguments follow")
      ->required();

  std::filesystem::path old_path;
  std::filesystem::path new_path;
  weft::command::CompareLimits limits;
  CLI::App* const compare =
      app.add_subcommand("compare", "Compare two runs of timings in JSON. It fails if a row is slower, is missing, "
                                    "beats the hardware, or is too noisy to tell.");
  compare->add_option("old", old_path)->required();
  compare->add_option("new", new_path)->required();
  compare->add_option("--percent", limits.percent, "A smaller change is noise")->capture_default_str();
  compare->add_option("--microseconds", limits.microseconds, "And so is a shorter one")->capture_default_str();
  compare->add_option("--hidden-percent", limits.hidden_percent, "Fail if the noise could hide a larger slowdown")
      ->capture_default_str();

  // What follows a program is its own, whatever it looks like.
  const int own_count = argc > 3 && argv[1] == run->get_name() ? 3 : argc;
  try {
    app.parse(own_count, argv);
    return *run ? weft::command::run(program, {argv + own_count, argv + argc})
                : weft::command::compare(old_path, new_path, limits);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : usage_status;
  } catch (const std::exception& error) {
    std::cerr << "weft: " << error.what() << '\n';
    return usage_status;
  }
}
