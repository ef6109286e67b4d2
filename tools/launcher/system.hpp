// Files and child processes, for the launcher and the weft command.
#pragma once
#include <filesystem>
#include <string>
#include <vector>

namespace weft::launcher {

using Words = std::vector<std::string>;

Words operator+(Words first, const Words& second);

/// Splits as a shell does, but runs no command.
[[nodiscard]] Words split_words(const std::string& text);

/// Returns nothing for a file that is not there.
[[nodiscard]] std::string read_file(const std::filesystem::path& path);
/// No reader sees a part of it.
void write_file(const std::filesystem::path& path, std::string_view text);

/// Starts a program. If `log` is given, its output goes there.
[[nodiscard]] int start(Words command, const std::filesystem::path& log = {});
/// Returns the status as a shell gives it, and tells of a signal that has ended the program.
int wait_for(int child, const std::filesystem::path& program);
inline int run(const Words& command, const std::filesystem::path& log = {}) {
  return wait_for(start(command, log), command[0]);
}

/// Keeps other processes out of a folder until the scope ends.
class FolderLock {
public:
  explicit FolderLock(const std::filesystem::path& folder);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock();

private:
  int file_;
};

class TemporaryFolder {
public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  std::filesystem::path path;
};

} // namespace weft::launcher
