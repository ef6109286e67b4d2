// What the weft command can do. Each returns its exit status, and throws what the user must mend first.
#pragma once
#include <filesystem>
#include <string>
#include <vector>

namespace weft::command {

int run(const std::filesystem::path& program, const std::vector<std::string>& arguments);

/// Builds with `CXXFLAGS`. `libraries` has weft's library under the vendors' names, and `machine` its tools.
int build(const std::filesystem::path& source, const std::filesystem::path& program,
          const std::filesystem::path& libraries, const std::filesystem::path& machine);

/// Puts an entry first in a list of the environment's, such as `PATH`.
void prepend_to(const char* variable, const std::filesystem::path& entry);

struct CompareLimits {
  double percent = 3, microseconds = 0.3, hidden_percent = 33;
};

int compare(const std::filesystem::path& old_path, const std::filesystem::path& new_path, const CompareLimits& limits);

/// Throws, with the flag to add, if a program would not reach weft's runtime.
void check_linking(const std::filesystem::path& program);

} // namespace weft::command
