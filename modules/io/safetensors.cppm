export module weft.io:safetensors;
import weft.prelude.standard;
import weft.kernel;
import weft.quantize;

export namespace weft {

/// One tensor of a safetensors file.
struct SafetensorInfo {
  std::string name;
  std::optional<DataType> type; ///< None for one that weft lacks.
  std::vector<Index> shape;
};

/// What a safetensors file holds.
struct SafetensorsInfo {
  std::vector<SafetensorInfo> tensors; ///< In the order of their data.
  std::map<std::string, std::string> metadata;
};

/// A tensor to save, of any space and layout. It refers to the tensor.
struct NamedTensor {
  template <TensorLike X>
    requires detail::NamedNumber<detail::ElementOf<const X>>
  NamedTensor(std::string tensor_name, const X& tensor)
      : name{std::move(tensor_name)}, view{detail::dynamic_view(tensor.view())} {
    detail::declare(detail::executor_between<detail::SpaceOf<const X>, HostSpace>(), tensor);
  }

  std::string name;
  detail::DynamicView view;
};

} // namespace weft

namespace weft {

/// Checks the file, and then reads into the packed view that `allocate(shape)` returns.
void read_safetensor(const std::filesystem::path& path, std::string_view name, DataType type, std::size_t rank,
                     const std::function<detail::DynamicView(std::span<const Index>)>& allocate);

} // namespace weft

export namespace weft {

/// Lists a file's tensors without reading their data. A damaged file throws.
[[nodiscard]] SafetensorsInfo inspect_safetensors(const std::filesystem::path& path);

/// Returns one tensor of a file, packed on the host, and reads no other. Another type or rank, or a damaged file,
/// throws before the tensor is allocated. As `std::uint8_t`, fp4 and fp6 come as the bytes of each row.
template <detail::NamedNumber T, std::size_t Rank>
[[nodiscard]] Tensor<T, Rank, HostSpace> load_safetensor(const std::filesystem::path& path, std::string_view name,
                                                         std::source_location where = std::source_location::current()) {
  std::optional<Tensor<T, Rank, HostSpace>> tensor;
  read_safetensor(path, name, data_type_of<T>, Rank, [&](std::span<const Index> lengths) {
    const Extent<Rank> shape = detail::extent_of<Rank>(lengths);
    return detail::dynamic_view(tensor.emplace(shape, default_resource<HostSpace>(), where).view());
  });
  return std::move(*tensor);
}

/// `save_safetensors(path, {{"weight", w}, {"bias", b}})`. If that fails, an older file at the path stays whole.
void save_safetensors(const std::filesystem::path& path, const std::vector<NamedTensor>& tensors,
                      const std::map<std::string, std::string>& metadata = {});

} // namespace weft
