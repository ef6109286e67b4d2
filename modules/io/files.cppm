// Reading and replacing files, with errors that name the file.
module;
#include <cstdio>
module weft.io:files;
import weft.prelude.standard;
import weft.core;

namespace weft {

static_assert(std::endian::native == std::endian::little, "the data is written as it lies in memory");

struct CloseFile {
  void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

/// Runs `action`, and puts the operation and the path before the message of any failure.
void on_file(const char* operation, const std::filesystem::path& path, const std::function<void()>& action);

class InputFile {
public:
  explicit InputFile(const std::filesystem::path& path);

  /// Returns the bytes not yet read.
  [[nodiscard]] std::size_t left() const { return left_; }

  void read(void* destination, std::size_t bytes);
  void skip(std::size_t bytes);

private:
  File file_;
  std::size_t left_ = 0;
};

/// Any byte but 0 and 1 is not a valid `bool`.
inline void mend_booleans(std::span<std::uint8_t> bytes) {
  for (std::uint8_t& byte : bytes)
    byte = byte != 0 ? 1 : 0;
}

using Append = std::function<void(std::span<const std::byte>)>;

/// Makes a file of what `write` appends. An older one is replaced only once its successor is whole.
void replace_file(const std::filesystem::path& path, const std::function<void(const Append&)>& write);

} // namespace weft
