// What the weft command can do. Each returns its exit status, and throws what the user must mend first.
#pragma once
#include <filesystem>
#include <string>
#include <vector>

namespace weft::command {

int run(const std::filesystem::path& program, const std::vector<std::string>& arguments);

struct CompareLimits {
  double percent = 3, microseconds = 0.3, hidden_percent = 33;
};

int compare(const std::filesystem::path& old_path, const std::filesystem::path& new_path, const CompareLimits& limits);

/// Throws, with the flag to add, if a program would not reach weft's runtime.
void check_linking(const std::filesystem::path& program);

} // namespace weft::command
