export module weft.io:npy_header;
import weft.prelude.standard;
import weft.algorithm;

export namespace weft {

/// What a .npy file holds.
struct NpyInfo {
  DataType type = DataType::float32;
  std::vector<Index> shape;
  bool fortran_order = false;
  bool big_endian = false;
  bool untyped =
      false; ///< The file gives only the size of an element. `type` is then the unsigned integer of that size.
};

namespace detail {

/// Parses the Python dictionary of a header. Throws, naming the first thing that is wrong.
[[nodiscard]] NpyInfo parse_npy_header(std::string_view header);

/// Returns everything that precedes the data of a little-endian array in C order.
[[nodiscard]] std::string make_npy_header(DataType type, std::span<const Index> shape);

} // namespace detail
} // namespace weft
