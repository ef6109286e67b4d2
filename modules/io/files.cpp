module;
#include <cerrno>
#include <cstdio>
#include <unistd.h>
module weft.io;
import weft.prelude.standard;
import :files;

namespace weft {
namespace {

void require_system(bool succeeded) {
  if (!succeeded)
    detail::fail(ErrorCode::file, "{}", std::generic_category().message(errno));
}

} // namespace

void on_file(const char* operation, const std::filesystem::path& path, const std::function<void()>& action) {
  const std::string& name = path.native();
  check(name.find('\0') == std::string::npos, "cannot {} a file whose path has a NUL after {}", operation,
        name.c_str());
  if (const auto result = try_call(action); !result)
    detail::fail(ErrorCode::file, "cannot {} {}: {}", operation, path.string(), result.status().message());
}

InputFile::InputFile(const std::filesystem::path& path) : file_{std::fopen(path.c_str(), "rb")} {
  require_system(file_ != nullptr);
  left_ = std::filesystem::file_size(path);
}

void InputFile::read(void* destination, std::size_t bytes) {
  check(bytes <= left_ && (bytes == 0 || std::fread(destination, 1, bytes, file_.get()) == bytes),
        "the file is truncated");
  left_ -= bytes;
}

void InputFile::skip(std::size_t bytes) {
  check(bytes <= left_, "the file is truncated");
  require_system(std::fseek(file_.get(), static_cast<long>(bytes), SEEK_CUR) == 0);
  left_ -= bytes;
}

void replace_file(const std::filesystem::path& path, const std::function<void(const Append&)>& write) {
  // A link keeps pointing at its file.
  const std::filesystem::path target = std::filesystem::weakly_canonical(path);
  const bool replaces = std::filesystem::exists(target);
  check(!replaces || std::filesystem::is_regular_file(target), "it is not a regular file");
  require_system(!replaces || access(target.c_str(), W_OK) == 0);
  static std::atomic<unsigned> saves = 0;
  const std::filesystem::path draft = target.parent_path() / detail::format(".weft-{}-{}.tmp", getpid(), saves++);
  const File file{std::fopen(draft.c_str(), "wbx")};
  require_system(file != nullptr);
  try {
    write([&](std::span<const std::byte> part) {
      require_system(part.empty() || std::fwrite(part.data(), 1, part.size(), file.get()) == part.size());
    });
    require_system(std::fflush(file.get()) == 0 && fsync(fileno(file.get())) == 0);
    if (replaces)
      std::filesystem::permissions(draft, std::filesystem::status(target).permissions());
    std::filesystem::rename(draft, target);
  } catch (...) {
    static_cast<void>(std::remove(draft.c_str()));
    throw;
  }
}

} // namespace weft
