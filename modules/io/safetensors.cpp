module;
#include "safetensors_header.hpp"
module weft.io;
import weft.prelude.ranges;
import weft.prelude.standard;
import :files;

namespace weft {
namespace {

using detail::DynamicView;
using detail::SafetensorEntry;

constexpr std::uint64_t max_header_bytes = 100'000'000;

/// In the order of `DataType`. The format has no name for some.
constexpr std::string_view type_names[detail::data_type_count] = {
    "BOOL",        "I8",      "I16",     "I32",     "I64", "U8", "U16",     "U32",     "U64",
    "F16",         "BF16",    "F32",     "F64",     "C64", "",   "F8_E4M3", "F8_E5M2", "F8_E4M3FNUZ",
    "F8_E5M2FNUZ", "F8_E8M0", "F6_E2M3", "F6_E3M2", "F4",  "",   ""};

std::optional<DataType> type_called(std::string_view name) {
  const auto position = static_cast<std::size_t>(ranges::find(type_names, name) - type_names);
  return name.empty() || position == detail::data_type_count ? std::nullopt
                                                             : std::optional{static_cast<DataType>(position)};
}

/// The elements of a whole tensor are one stream of bits.
Index stored_bytes(std::string_view name, DataType type, std::span<const Index> shape) {
  const Index bits = checked_multiply(detail::element_count(shape), detail::packed_bits(type));
  check(bits % 8 == 0, "\"{}\" does not end on a byte, with the shape {} of {}", name, shape, to_string(type));
  return bits / 8;
}

/// Leaves the file at the start of the data. The entries are in its order, and cover it exactly.
detail::SafetensorsHeader read_header(InputFile& file) {
  std::uint64_t length = 0;
  file.read(&length, sizeof length);
  check(length <= max_header_bytes, "it is not a safetensors file, or its header of {} bytes is past the limit of {}",
        length, max_header_bytes);
  check(length <= file.left(), "the file is truncated inside its header");
  std::string text(length, '\0');
  file.read(text.data(), length);
  detail::SafetensorsHeader header = detail::parse_safetensors_header(text);

  std::ranges::stable_sort(header.entries, {},
                           [](const SafetensorEntry& entry) { return std::pair{entry.begin, entry.end}; });
  std::set<std::string_view> names;
  Index end = 0;
  for (const SafetensorEntry& entry : header.entries) {
    check(names.insert(entry.name).second, "it has two tensors called \"{}\"", entry.name);
    check(entry.begin == end, "the data of \"{}\" {}", entry.name,
          entry.begin < end ? "overlaps another's" : "comes after a gap");
    end = entry.end;
    if (const auto type = type_called(entry.type))
      check(stored_bytes(entry.name, *type, entry.shape) == end - entry.begin,
            "\"{}\" has {} bytes, which do not fit the shape {} of {}", entry.name, end - entry.begin, entry.shape,
            to_string(*type));
  }
  check(std::cmp_equal(end, file.left()), "the file {}: its tensors take {} bytes, and it has {}",
        std::cmp_greater(end, file.left()) ? "is truncated" : "has data that belongs to nothing", end, file.left());
  return header;
}

DynamicView as_one_row(const DynamicView& packed) { return packed.as_strided({packed.numel()}, {1}); }

void append_data(const DynamicView& view, Index bytes, const Append& append) {
  const StreamRef stream = current_stream();
  const detail::DynamicTensor copy{view, detail::SpaceKind::host};
  detail::copy_view(detail::executor_to_read(view, stream), view, copy.view());
  std::optional<detail::DynamicTensor> packed;
  if (detail::packed_bits(view.type.value()) < 8)
    detail::pack_view(Cpu{}, as_one_row(copy.view()), packed.emplace(bytes, detail::SpaceKind::host).view(),
                      Packing::low_first, 0);
  append({(packed ? *packed : copy).view().data<std::byte>(), static_cast<std::size_t>(bytes)});
}

} // namespace

SafetensorsInfo inspect_safetensors(const std::filesystem::path& path) {
  SafetensorsInfo info;
  on_file("load", path, [&] {
    InputFile file{path};
    detail::SafetensorsHeader header = read_header(file);
    info.metadata = std::move(header.metadata);
    for (SafetensorEntry& entry : header.entries)
      info.tensors.push_back({std::move(entry.name), type_called(entry.type), std::move(entry.shape)});
  });
  return info;
}

void read_safetensor(const std::filesystem::path& path, std::string_view name, DataType type, std::size_t rank,
                     const std::function<DynamicView(std::span<const Index>)>& allocate) {
  on_file("load", path, [&] {
    InputFile file{path};
    const std::vector<SafetensorEntry> entries = read_header(file).entries;
    const auto entry = ranges::find(entries, name, &SafetensorEntry::name);
    check(entry != entries.end(), "none of its {} tensors is called \"{}\"", entries.size(), name);
    const std::optional<DataType> stored = type_called(entry->type);
    const int bits = stored ? detail::packed_bits(*stored) : 8;
    const bool wants_bytes = bits < 8 && type == DataType::uint8;
    check(stored == type || wants_bytes, "\"{}\" holds {}, not {}", name, stored ? to_string(*stored) : entry->type,
          to_string(type));
    std::vector<Index> shape = entry->shape;
    check(shape.size() == rank, "\"{}\" has the shape {}, which is not of rank {}", name, shape, rank);
    if (wants_bytes) {
      check(shape.back() % 8 * bits % 8 == 0, "the rows of \"{}\" do not end on a byte, so load it as {}", name,
            to_string(*stored));
      shape.back() = shape.back() / 8 * bits + shape.back() % 8 * bits / 8;
    }

    const DynamicView destination = allocate(shape);
    const auto bytes = static_cast<std::size_t>(entry->end - entry->begin);
    file.skip(entry->begin);
    if (bits < 8 && !wants_bytes) {
      const detail::DynamicTensor packed{bytes, detail::SpaceKind::host};
      file.read(packed.view().data(), bytes);
      return detail::unpack_view(Cpu{}, packed.view(), as_one_row(destination), Packing::low_first, 0);
    }
    file.read(destination.data(), bytes);
    if (type == DataType::boolean)
      mend_booleans({destination.data<std::uint8_t>(), bytes});
  });
}

void save_safetensors(const std::filesystem::path& path, const std::vector<NamedTensor>& tensors,
                      const std::map<std::string, std::string>& metadata) {
  on_file("save", path, [&] {
    // The widest come first, so that each is aligned for a reader that maps the file.
    std::vector<NamedTensor> ordered = tensors;
    std::ranges::stable_sort(ordered, std::greater{},
                             [](const NamedTensor& tensor) { return tensor.view.element_bytes; });
    detail::SafetensorsHeader header{{}, metadata};
    for (Index end = 0; const auto& [name, view] : ordered) {
      const DataType type = view.type.value();
      const std::string type_name{type_names[static_cast<std::size_t>(type)]};
      check(!type_name.empty(), "\"{}\" is of {}, which the format lacks{}", name, to_string(type),
            detail::is_integer(type) ? ". Save the bytes that pack returns" : "");
      const Index begin = std::exchange(end, end + stored_bytes(name, type, view.shape));
      header.entries.push_back({name, type_name, view.shape, begin, end});
    }
    std::string text = detail::write_safetensors_header(header);
    const std::uint64_t length = round_up(text.size(), 8);
    check(length <= max_header_bytes, "its header of {} bytes would be past the limit of {}", length, max_header_bytes);
    text.resize(length, ' ');

    replace_file(path, [&](const Append& append) {
      append(std::as_bytes(std::span{&length, 1}));
      append(std::as_bytes(std::span{text}));
      for (const auto [tensor, entry] : ranges::views::zip(ordered, header.entries))
        append_data(tensor.view, entry.end - entry.begin, append);
    });
  });
}

} // namespace weft
