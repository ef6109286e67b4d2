#include "ptx/fat_binary.hpp"

#include "ptx/syntax.hpp"

#include <lz4.h>
#include <zstd.h>

#include <cstring>
#include <format>
#include <utility>

namespace weft::machine {
namespace {

constexpr std::uint32_t fat_binary_magic = 0xba55ed50;
constexpr std::uint32_t newest_architecture = 90;

struct FileHeader {
  std::uint32_t magic;
  std::uint16_t version, header_bytes;
  std::uint64_t body_bytes;
};

struct ImageHeader {
  static constexpr std::uint16_t ptx = 1;
  static constexpr std::uint64_t lz4 = 0x2000, zstd = 0x8000;

  std::uint16_t kind, version;
  std::uint32_t header_bytes;
  std::uint64_t padded_bytes;
  std::uint32_t compressed_bytes, options_offset, isa_version, architecture, name_offset, name_bytes;
  std::uint64_t flags, reserved, plain_bytes;
};

[[noreturn]] void damaged(std::string_view how) { throw CodeError{std::format("the fat binary is damaged: {}", how)}; }

std::span<const std::byte> take(std::span<const std::byte>& rest, std::uint64_t bytes) {
  if (bytes > rest.size())
    damaged("a part of it ends past its end");
  return std::exchange(rest, rest.subspan(bytes)).first(bytes);
}

template <class Header>
Header take_header(std::span<const std::byte>& rest) {
  Header header;
  std::span<const std::byte> ahead = rest;
  std::memcpy(&header, take(ahead, sizeof header).data(), sizeof header);
  if (header.header_bytes < sizeof header)
    damaged("a header is too short");
  take(rest, header.header_bytes);
  return header;
}

std::string decompress(const ImageHeader& header, std::span<const std::byte> image) {
  const auto* const first = reinterpret_cast<const char*>(image.data());
  if ((header.flags & (ImageHeader::lz4 | ImageHeader::zstd)) == 0)
    return {first, image.size()};
  if (header.plain_bytes > most_ptx_bytes)
    damaged("it claims over 1 GiB of PTX");
  const std::size_t bytes = take(image, header.compressed_bytes).size();
  const auto unpacked = std::make_unique_for_overwrite<char[]>(header.plain_bytes); // a false claim touches no memory
  const std::size_t length =
      (header.flags & ImageHeader::zstd) != 0
          ? ZSTD_decompress(unpacked.get(), header.plain_bytes, first, bytes)
          : LZ4_decompress_safe(first, unpacked.get(), static_cast<int>(bytes), static_cast<int>(header.plain_bytes));
  if (length != header.plain_bytes)
    damaged("its PTX does not decompress");
  return {unpacked.get(), length};
}

/// The newest that the machine has comes first. Later PTX serves last, and its new instructions then fail by name.
int preference_for(std::uint32_t architecture) {
  return architecture == 0 ? 0 : architecture > newest_architecture ? 1 : 1 + static_cast<int>(architecture);
}

} // namespace

std::span<const std::byte> fat_binary_at(const void* first) {
  FileHeader header{};
  std::memcpy(&header.magic, first, sizeof header.magic);
  if (header.magic != fat_binary_magic)
    return {};
  std::memcpy(&header, first, sizeof header);
  return {static_cast<const std::byte*>(first), header.header_bytes + header.body_bytes};
}

std::string ptx_of(std::span<const std::byte> fat_binary) {
  const auto file = take_header<FileHeader>(fat_binary);
  if (file.magic != fat_binary_magic)
    damaged("it does not start as one does");

  ImageHeader best{};
  std::span<const std::byte> best_image;
  for (std::span<const std::byte> rest = take(fat_binary, file.body_bytes); !rest.empty();) {
    const auto header = take_header<ImageHeader>(rest);
    const std::span<const std::byte> image = take(rest, header.padded_bytes);
    if (header.kind == ImageHeader::ptx && preference_for(header.architecture) > preference_for(best.architecture)) {
      best = header;
      best_image = image;
    }
  }
  if (best.architecture == 0)
    throw CodeError{"the program has no PTX. Add -gencode arch=compute_90a,code=compute_90a to "
                    "nvcc's flags, or --cuda-include-ptx=all to Clang's. Separate compilation (-rdc) and dynamic "
                    "parallelism are not supported"};
  std::string text = decompress(best, best_image);
  text.resize(std::strlen(text.c_str())); // it is padded with zeros
  return text;
}

} // namespace weft::machine
