export module weft.io:npy;
import weft.prelude.standard;
import weft.algorithm;
import :npy_header;

namespace weft {

/// A .npy file whose header has been read, and found to fit the file's size.
class NpyReader {
public:
  explicit NpyReader(const std::filesystem::path& path);
  ~NpyReader();

  [[nodiscard]] const NpyInfo& info() const;
  void require(DataType type, std::size_t rank) const;

  /// Reads all elements in the file's order, and in the host's byte order.
  void read(void* destination, DataType type);

private:
  struct State;
  std::unique_ptr<State> state_;
};

} // namespace weft

export namespace weft {

namespace detail {
void write_npy(const std::filesystem::path& path, DataType type, std::span<const Index> shape,
               std::span<const std::byte> data);
}

/// Saves a tensor from any space and layout, in C order. If that fails, an older file at the path stays whole.
template <TensorLike X>
  requires detail::NamedNumber<detail::ElementOf<const X>>
void save_npy(const std::filesystem::path& path, const X& tensor) {
  const auto save = [&](const auto& packed) {
    detail::write_npy(path, data_type_of<detail::ElementOf<const X>>, {packed.shape().data(), packed.rank},
                      std::as_bytes(std::span{packed.data(), static_cast<std::size_t>(packed.numel())}));
  };
  if constexpr (std::same_as<detail::SpaceOf<const X>, HostSpace>)
    if (is_packed(tensor.view()))
      return save(tensor.view());
  save(to_host(tensor));
}

/// Returns the type and shape of a file's array without loading it.
[[nodiscard]] inline NpyInfo inspect_npy(const std::filesystem::path& path) { return NpyReader{path}.info(); }

/// Returns a packed host tensor, which is column-major if the file is in Fortran order.
/// Another type or rank, or a damaged file, throws before the tensor is allocated.
template <detail::NamedNumber T, std::size_t Rank>
[[nodiscard]] Tensor<T, Rank, HostSpace> load_npy(const std::filesystem::path& path,
                                                  std::source_location where = std::source_location::current()) {
  NpyReader reader{path};
  reader.require(data_type_of<T>, Rank);
  const Extent<Rank> shape = detail::extent_of<Rank>(reader.info().shape);
  Tensor<T, Rank, HostSpace> tensor{reader.info().fortran_order ? Layout{shape, PackedLeftLayout{}} : Layout{shape},
                                    default_resource<HostSpace>(), where};
  reader.read(tensor.data(), data_type_of<T>);
  return tensor;
}

} // namespace weft
