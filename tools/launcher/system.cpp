#include "system.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>
#include <wordexp.h>

#include <cstring>
#include <fstream>
#include <iostream>
#include <sstream>

namespace weft::launcher {

namespace fs = std::filesystem;

Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Words split_words(const std::string& text) {
  wordexp_t words;
  if (wordexp(text.c_str(), &words, WRDE_NOCMD) != 0)
    throw std::runtime_error{"this cannot be split into words: " + text};
  Words split(words.we_wordv, words.we_wordv + words.we_wordc);
  wordfree(&words);
  return split;
}

std::string read_file(const fs::path& path) { return (std::ostringstream{} << std::ifstream{path}.rdbuf()).str(); }

void write_file(const fs::path& path, std::string_view text) {
  const fs::path draft = path.string() + "." + std::to_string(getpid());
  if (!(std::ofstream{draft} << text << std::flush))
    throw std::runtime_error{path.string() + " cannot be written"};
  fs::rename(draft, path);
}

int start(Words command, const fs::path& log) {
  std::vector<char*> pointers;
  pointers.reserve(command.size() + 1);
  for (std::string& word : command)
    pointers.push_back(word.data());
  pointers.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  if (!log.empty()) {
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0666);
    posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  }
  pid_t child = 0;
  const int error = posix_spawnp(&child, pointers[0], &actions, nullptr, pointers.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0)
    throw std::system_error{error, std::generic_category(), command[0] + " cannot be started"};
  return child;
}

int wait_for(int child, const fs::path& program) {
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  if (!WIFSIGNALED(status))
    return WEXITSTATUS(status);
  std::cerr << "weft: " << program.filename().string() << " was ended by a signal: " << strsignal(WTERMSIG(status))
            << '\n';
  return 128 + WTERMSIG(status);
}

FolderLock::FolderLock(const fs::path& folder) {
  fs::create_directories(folder);
  file_ = open((folder / "lock").c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
  if (file_ < 0 || flock(file_, LOCK_EX) != 0)
    throw std::system_error{errno, std::generic_category(), folder.string() + " cannot be locked"};
}

FolderLock::~FolderLock() { close(file_); }

TemporaryFolder::TemporaryFolder() {
  std::string name = fs::temp_directory_path() / "weft-XXXXXX";
  if (mkdtemp(name.data()) == nullptr)
    throw std::system_error{errno, std::generic_category(), "no temporary folder can be made"};
  path = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path, ignored);
}

} // namespace weft::launcher
