// A quantized tensor as matrices of rows along its axis, and where the scale of each block lies.
module;
#include <weft/attributes.hpp>
export module weft.quantize:block_grid;
import weft.prelude.standard;
import weft.tensor;
import :dynamic;
import :format;

export namespace weft::detail {

struct BlockGrid {
  Index rows = 0; ///< Of all the matrices.
  Index length = 0;
  Index block_length = 1;
  Index row_blocks = 0;
  FastDivisor<std::uint64_t> matrix_rows;
  FastDivisor<std::uint64_t> block_rows;
  Index scale_rows = 0; ///< Of each matrix, with any padding.
  Index scale_columns = 0;
  ScaleLayout layout = ScaleLayout::plain;

  explicit BlockGrid(const DynamicQuantized& quantized);

  /// Returns the blocks along each axis of the tensor.
  [[nodiscard]] std::vector<Index> block_counts(const DynamicQuantized& quantized) const;

  [[nodiscard]] constexpr bool has_a_scale_row_for_each_row() const {
    return layout == ScaleLayout::plain && block_rows.divisor() == 1;
  }

  [[nodiscard]] WEFT_INLINE bool is_first_in_block(std::uint64_t row) const {
    return block_rows.divisor() == 1 || row % matrix_rows % block_rows == 0;
  }

  /// For a row of the tensor and a block along it.
  [[nodiscard]] WEFT_INLINE Index scale_offset(std::uint64_t row, Index column) const {
    if (has_a_scale_row_for_each_row())
      return static_cast<Index>(row) * scale_columns + column;
    std::uint64_t earlier = 0;
    if (row >= matrix_rows.divisor()) {
      earlier = row / matrix_rows * scale_rows * scale_columns;
      row = row % matrix_rows;
    }
    return static_cast<Index>(earlier + offset_in_matrix(block_rows.divisor() == 1 ? row : row / block_rows, column));
  }

  /// For a row and a column of the scales, which may be padding.
  [[nodiscard]] WEFT_INLINE std::uint64_t offset_in_matrix(std::uint64_t row, std::uint64_t column) const {
    const auto columns = static_cast<std::uint64_t>(scale_columns);
    if (layout == ScaleLayout::cublas)
      return (row / 128 * (columns / 4) + column / 4) * 512 + row % 32 * 16 + row % 128 / 32 * 4 + column % 4;
    if (layout == ScaleLayout::amd)
      return (row / 32 * (columns / 8) + column / 8) * 256 + column % 4 * 64 + row % 16 * 4 + column / 4 % 2 * 2 +
             row / 16 % 2;
    return row * columns + column;
  }
};

} // namespace weft::detail
