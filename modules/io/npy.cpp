module weft.io;
import weft.prelude.ranges;
import weft.prelude.standard;
import :files;

namespace weft {

struct NpyReader::State {
  static constexpr std::size_t max_header_bytes = 1 << 20;
  std::filesystem::path path;
  InputFile file{path};
  std::size_t data_bytes = 0;
  NpyInfo info = {};

  void read_header() {
    std::array<char, 8> start{};
    file.read(start.data(), std::min(start.size(), file.left()));
    const std::string_view magic{start.data(), 6};
    check(!magic.starts_with("PK"), "it is a .npz archive; unzip it, and load one of its arrays");
    check(magic == "\x93NUMPY", "it is not a .npy file");
    check(start[6] >= 1 && start[6] <= 3 && start[7] == 0, "version {}.{} of the format is not supported", +start[6],
          +start[7]);
    std::uint32_t length = 0;
    file.read(&length, start[6] == 1 ? 2 : 4);
    check(length <= max_header_bytes, "its header has {} bytes, and the limit is {}", length, max_header_bytes);
    std::string header(length, '\0');
    file.read(header.data(), length);
    info = detail::parse_npy_header(header);

    data_bytes = ranges::find(info.shape, 0) == info.shape.end() ? size_of(info.type) : 0;
    bool overflows = false;
    for (const Index axis_length : info.shape)
      overflows |= __builtin_mul_overflow(data_bytes, axis_length, &data_bytes);
    check(!overflows && data_bytes <= file.left(),
          "the file is truncated: the shape {} of {} needs more than its {} bytes of data", info.shape,
          to_string(info.type), file.left());
  }
};

NpyReader::NpyReader(const std::filesystem::path& path) {
  on_file("load", path, [&] {
    state_ = std::make_unique<State>(path);
    state_->read_header();
  });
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
  on_file("load", state_->path, [&] { state_->file.read(destination, state_->data_bytes); });
  const std::span bytes{static_cast<std::uint8_t*>(destination), state_->data_bytes};
  if (type == DataType::boolean)
    mend_booleans(bytes);
  const std::size_t word = size_of(type) / (type == DataType::complex64 || type == DataType::complex128 ? 2 : 1);
  if (info().big_endian)
    for (std::size_t at = 0; at < bytes.size(); at += word)
      ranges::reverse(bytes.data() + at, bytes.data() + at + word);
}

void detail::write_npy(const std::filesystem::path& path, DataType type, std::span<const Index> shape,
                       std::span<const std::byte> data) {
  on_file("save", path, [&] {
    const std::string header = detail::make_npy_header(type, shape);
    replace_file(path, [&](const Append& append) {
      append(std::as_bytes(std::span{header}));
      append(data);
    });
  });
}

} // namespace weft
