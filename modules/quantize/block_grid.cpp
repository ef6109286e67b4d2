module weft.quantize;
import weft.prelude.standard;
import :rows;

namespace weft::detail {

BlockGrid::BlockGrid(const DynamicQuantized& quantized)
    : length{quantized.shape[quantized.axis]}, layout{quantized.format.scale_layout} {
  const BlockShape block = quantized.format.block;
  std::vector<Index> others = quantized.shape;
  others.erase(others.begin() + static_cast<Index>(quantized.axis));
  rows = element_count(others);
  const Index in_matrix = block.rows == BlockShape::whole || others.empty() ? rows : others.back();
  const auto within = [](Index wanted, Index all) {
    return std::max<Index>(wanted == BlockShape::whole ? all : std::min(wanted, all), 1);
  };
  block_length = within(block.length, length);
  row_blocks = ceil_div(length, block_length);
  matrix_rows = FastDivisor<std::uint64_t>(std::max<Index>(in_matrix, 1));
  block_rows = FastDivisor<std::uint64_t>(within(block.rows, in_matrix));

  const bool is_amd = layout == ScaleLayout::amd;
  const bool is_plain = layout == ScaleLayout::plain;
  scale_rows = round_up(ceil_div(in_matrix, within(block.rows, in_matrix)), is_plain ? 1 : is_amd ? 256 : 128);
  scale_columns = round_up(row_blocks, is_plain ? 1 : is_amd ? 8 : 4);
}

std::vector<Index> BlockGrid::block_counts(const DynamicQuantized& quantized) const {
  std::vector<Index> counts = quantized.shape;
  if (quantized.format.block.rows == BlockShape::whole)
    for (Index& count : counts)
      count = std::min<Index>(count, 1);
  else if (counts.size() > 1) {
    Index& count = counts[row_axis_beside(quantized.axis, counts.size())];
    count = ceil_div(count, static_cast<Index>(block_rows.divisor()));
  }
  counts[quantized.axis] = row_blocks;
  return counts;
}

} // namespace weft::detail
