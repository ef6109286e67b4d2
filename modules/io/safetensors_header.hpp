// The JSON at the start of a safetensors file. It is no module, so that nothing else waits for the JSON library.
#pragma once
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail {

struct SafetensorEntry {
  std::string name;
  std::string type;
  std::vector<std::int64_t> shape;
  std::int64_t begin = 0; ///< In the bytes after the header.
  std::int64_t end = 0;
};

struct SafetensorsHeader {
  std::vector<SafetensorEntry> entries;
  std::map<std::string, std::string> metadata;
};

/// Both throw a `std::exception` that names the cause.
SafetensorsHeader parse_safetensors_header(std::string_view text);
std::string write_safetensors_header(const SafetensorsHeader& header);

} // namespace weft::detail
