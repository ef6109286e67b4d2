// The kernel that looks at the padding of a tensor's scales.
module;
#include <weft/kernel_stubs.hpp>
module weft.quantize;
import weft.prelude.standard;
import weft.kernel;
import :code_runs;
import :rows;

namespace weft {

Index detail::dirty_scale_bytes(DynamicExecutor executor, const DynamicQuantized& quantized) {
  const BlockGrid grid{quantized};
  const Index padding = quantized.scales.numel() - element_count(grid.block_counts(quantized));
  if (padding == 0)
    return 0;
  const Rows scales = scale_rows(executor, quantized.scales, quantized.scale_axis());
  const Index matrix_scales = grid.scale_rows * grid.scale_columns;
  const auto used_rows = static_cast<Index>(ceil_div(grid.matrix_rows.divisor(), grid.block_rows.divisor()));
  const Index spare_columns = grid.scale_columns - grid.row_blocks;
  const DynamicTensor count{sizeof(Index), scratch_space(executor)};
  set_bytes(executor, count.view().address, count.view().space, sizeof(Index), 0);
  // The padding of a matrix is the ends of its used rows, and then whole rows.
  each_number(
      executor, padding,
      [=, bytes = reinterpret_cast<const std::uint8_t*>(scales.read().address), size = quantized.scales.element_bytes,
       dirty = count.view().data<Index>(), by_matrix = Divider{matrix_scales - used_rows * grid.row_blocks},
       by_spare = Divider{spare_columns}, by_columns = Divider{grid.scale_columns}](Index number) {
        const auto [matrix, cell] = by_matrix(number);
        const bool is_used_row = cell < used_rows * spare_columns;
        const auto [row, column] = is_used_row ? by_spare(cell) : by_columns(cell + used_rows * grid.row_blocks);
        const auto offset =
            static_cast<Index>(grid.offset_in_matrix(row, column + (is_used_row ? grid.row_blocks : 0)));
        for (Index byte = 0; byte < size; ++byte)
          if (bytes[(matrix * matrix_scales + offset) * size + byte] != 0)
            atomic_add(dirty, 1);
      });
  const DynamicTensor found{sizeof(Index), result_space(executor)};
  copy_view(executor, count.view(), found.view());
  wait_for(executor);
  return *found.view().data<Index>();
}

} // namespace weft
