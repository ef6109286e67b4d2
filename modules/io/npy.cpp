module;
#include <cerrno>
#include <cstdio>
#include <unistd.h>
module weft.io;
import weft.prelude.ranges;
import weft.prelude.standard;

namespace weft {
namespace {

static_assert(std::endian::native == std::endian::little, "the data is written as it lies in memory");

constexpr std::size_t max_header_bytes = 1 << 20;

struct CloseFile {
  void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

void require_system(bool succeeded) {
  if (!succeeded)
    detail::fail(ErrorCode::file, "{}", std::generic_category().message(errno));
}

/// Runs `action`, and puts the operation and the path before the message of any failure.
void on_file(const char* operation, const std::filesystem::path& path, const std::invocable auto& action) {
  if (const auto result = try_call(action); !result)
    detail::fail(ErrorCode::file, "cannot {} {}: {}", operation, path.string(), result.status().message());
}

} // namespace

struct NpyReader::State {
  std::filesystem::path path;
  File file = nullptr;
  std::size_t left = 0; ///< The bytes not yet read.
  std::size_t data_bytes = 0;
  NpyInfo info = {};

  void read(void* destination, std::size_t bytes) {
    check(bytes <= left && (bytes == 0 || std::fread(destination, 1, bytes, file.get()) == bytes),
          "the file is truncated");
    left -= bytes;
  }

  void read_header() {
    file.reset(std::fopen(path.c_str(), "rb"));
    require_system(file != nullptr);
    left = std::filesystem::file_size(path);

    std::array<char, 8> start{};
    read(start.data(), std::min(start.size(), left));
    const std::string_view magic{start.data(), 6};
    check(!magic.starts_with("PK"), "it is a .npz archive; unzip it, and load one of its arrays");
    check(magic == "\x93NUMPY", "it is not a .npy file");
    check(start[6] >= 1 && start[6] <= 3 && start[7] == 0, "version {}.{} of the format is not supported", +start[6],
          +start[7]);
    std::uint32_t length = 0;
    read(&length, start[6] == 1 ? 2 : 4);
    check(length <= max_header_bytes, "its header has {} bytes, and the limit is {}", length, max_header_bytes);
    std::string header(length, '\0');
    read(header.data(), length);
    info = detail::parse_npy_header(header);

    data_bytes = ranges::find(info.shape, 0) == info.shape.end() ? size_of(info.type) : 0;
    bool overflows = false;
    for (const Index axis_length : info.shape)
      overflows |= __builtin_mul_overflow(data_bytes, axis_length, &data_bytes);
    check(!overflows && data_bytes <= left,
          "the file is truncated: the shape {} of {} needs more than its {} bytes of data", info.shape,
          to_string(info.type), left);
  }
};

NpyReader::NpyReader(const std::filesystem::path& path) : state_{std::make_unique<State>(path)} {
  on_file("load", path, [&] { state_->read_header(); });
}

NpyReader::~NpyReader() = default;

const NpyInfo& NpyReader::info() const { return state_->info; }

void NpyReader::require(DataType type, std::size_t rank) const {
  const NpyInfo& found = info();
  on_file("load", state_->path, [&] {
    const bool fits_raw = found.untyped && size_of(type) == size_of(found.type) && type != DataType::boolean;
    const bool wants_codes = found.type == DataType::float8_e5m2 && (type == DataType::uint8 || type == DataType::int8);
    check(type == found.type || fits_raw || wants_codes, "it holds {}, not {}", to_string(found.type), to_string(type));
    check(rank == found.shape.size(), "it has the shape {}, which is not of rank {}", found.shape, rank);
  });
}

void NpyReader::read(void* destination, DataType type) {
  on_file("load", state_->path, [&] { state_->read(destination, state_->data_bytes); });
  const std::span bytes{static_cast<std::uint8_t*>(destination), state_->data_bytes};
  if (type == DataType::boolean) // any other byte is not a valid bool
    for (std::uint8_t& byte : bytes)
      byte = byte != 0 ? 1 : 0;
  const std::size_t word = size_of(type) / (type == DataType::complex64 || type == DataType::complex128 ? 2 : 1);
  if (info().big_endian)
    for (std::size_t at = 0; at < bytes.size(); at += word)
      ranges::reverse(bytes.data() + at, bytes.data() + at + word);
}

void write_npy(const std::filesystem::path& path, DataType type, std::span<const Index> shape,
               std::span<const std::byte> data) {
  on_file("save", path, [&] {
    // A link keeps pointing at its file, which is replaced only once its successor is whole.
    const std::filesystem::path target = std::filesystem::weakly_canonical(path);
    const bool replaces = std::filesystem::exists(target);
    check(!replaces || std::filesystem::is_regular_file(target), "it is not a regular file");
    require_system(!replaces || access(target.c_str(), W_OK) == 0);
    static std::atomic<unsigned> saves = 0;
    const std::filesystem::path draft = target.parent_path() / detail::format(".weft-{}-{}.tmp", getpid(), saves++);
    const File file{std::fopen(draft.c_str(), "wbx")};
    require_system(file != nullptr);
    try {
      const std::string header = detail::make_npy_header(type, shape);
      for (const auto part : {std::as_bytes(std::span{header}), data})
        require_system(part.empty() || std::fwrite(part.data(), 1, part.size(), file.get()) == part.size());
      require_system(std::fflush(file.get()) == 0 && fsync(fileno(file.get())) == 0);
      if (replaces)
        std::filesystem::permissions(draft, std::filesystem::status(target).permissions());
      std::filesystem::rename(draft, target);
    } catch (...) {
      static_cast<void>(std::remove(draft.c_str()));
      throw;
    }
  });
}

} // namespace weft
