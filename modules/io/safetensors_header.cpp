#include "safetensors_header.hpp"

#include <nlohmann/json.hpp>
#include <stdexcept>

namespace weft::detail {

namespace {

using Json = nlohmann::json;
constexpr const char* metadata_key = "__metadata__";

void require(bool condition, const std::string& name, const char* problem) {
  if (!condition)
    throw std::runtime_error{"the header is damaged: \"" + name.substr(0, 200) + "\" " + problem};
}

std::vector<std::int64_t> lengths_in(const Json& entry, const char* field, const std::string& name) {
  const auto found = entry.find(field);
  require(found != entry.end() && found->is_array(), name, "lacks a list for its shape or its data_offsets");
  std::vector<std::int64_t> lengths;
  for (const Json& length : *found) {
    require(length.is_number_unsigned() && length.get<std::uint64_t>() <= INT64_MAX, name,
            "has a length or an offset that is not a whole number from 0 to 2^63 - 1");
    lengths.push_back(length.get<std::int64_t>());
  }
  return lengths;
}

SafetensorEntry entry_of(const std::string& name, const Json& entry) {
  require(entry.contains("dtype") && entry["dtype"].is_string(), name, "has no dtype");
  const std::vector<std::int64_t> offsets = lengths_in(entry, "data_offsets", name);
  require(offsets.size() == 2 && offsets[0] <= offsets[1], name, "needs two data_offsets, in order");
  return {name, entry["dtype"].get<std::string>(), lengths_in(entry, "shape", name), offsets[0], offsets[1]};
}

} // namespace

SafetensorsHeader parse_safetensors_header(std::string_view text) {
  constexpr int most_values = 1000; // of one tensor's entry
  SafetensorsHeader header;
  std::string name;
  int values = 0;
  std::size_t fields = 0;
  // Each entry is dropped once it is read, so that no header costs more memory than its entries.
  const auto take = [&](int depth, Json::parse_event_t event, Json& parsed) {
    using enum Json::parse_event_t;
    const bool is_metadata = name == metadata_key;
    if (depth == 0) {
      if ((event != object_start && event != object_end) || text.find('\0') != std::string_view::npos)
        throw std::runtime_error{"the header is damaged: it is not one JSON object"};
    } else if (depth > 1) {
      fields += depth == 2 && event == key ? 1 : 0;
      require(is_metadata ? event == key || parsed.is_string() : ++values <= most_values, name,
              is_metadata ? "holds something other than text" : "is too long an entry");
    } else if (event == key) {
      name = parsed.get<std::string>();
      values = 0;
      fields = 0;
    } else if (event == object_end && is_metadata) {
      parsed.get_to(header.metadata);
    } else if (event == object_end) {
      require(fields == parsed.size(), name, "has a field twice");
      header.entries.push_back(entry_of(name, parsed));
    } else {
      require(event == object_start || (is_metadata && parsed.is_null()), name, "is not an object");
    }
    return depth != 1 || event != object_end;
  };
  try {
    const Json rest = Json::parse(text, take);
  } catch (const Json::exception& error) {
    throw std::runtime_error{"the header is not JSON: " + std::string{error.what()}.substr(0, 300)};
  }
  return header;
}

std::string write_safetensors_header(const SafetensorsHeader& header) {
  Json all = Json::object();
  for (const SafetensorEntry& entry : header.entries) {
    if (entry.name == metadata_key || all.contains(entry.name))
      throw std::runtime_error{"the name \"" + entry.name + "\" is taken"};
    all[entry.name] = {{"dtype", entry.type}, {"shape", entry.shape}, {"data_offsets", {entry.begin, entry.end}}};
  }
  if (!header.metadata.empty())
    all[metadata_key] = header.metadata;
  return all.dump();
}

} // namespace weft::detail
