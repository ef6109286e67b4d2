// Runs: the few neighbouring elements of one block that a thread takes, and how their codes lie in memory.
module;
#include <weft/attributes.hpp>
module weft.quantize:code_runs;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :block_grid;
import :code_packer;
import :dynamic;
import :format;
import :rows;

namespace weft {

struct RunPlace {
  Index values = 0; ///< Addresses.
  Index codes = 0;
  Index scale = 0;         ///< An offset.
  std::uint32_t count = 0; ///< 0 outside the tensor.
  bool is_first = false;   ///< Of its block.
};

/// Numbers the runs of a tensor, row by row. Each block of a row has as many, of which the last may be short or empty.
template <class T, std::size_t Width>
class RunMap {
public:
  /// The runs of each block are made a multiple of `group`.
  RunMap(const detail::BlockGrid& grid, RowMemory values, RowMemory codes, std::uint32_t code_bits, Index group = 1)
      : grid_{grid}, values_{values}, codes_{codes}, code_bits_{code_bits},
        block_runs_(round_up(ceil_div(grid.block_length, Index{Width}), group)),
        row_runs_(block_runs_.divisor() * grid.row_blocks),
        runs_{checked_multiply<Index>(grid.rows, row_runs_.divisor())} {
    const bool has_whole_runs =
        row_runs_.divisor() * Width == static_cast<std::uint64_t>(grid.length) && grid.block_length % Width == 0;
    const bool has_no_gaps = grid.rows == 1 || (values.stride == grid.length * Index{sizeof(T)} &&
                                                (codes.address == 0 || 8 * codes.stride == grid.length * code_bits));
    is_flat_ = has_whole_runs && has_no_gaps && !is_across() && (values.address | codes.address) % 16 == 0;
    if (grid.has_a_scale_row_for_each_row() && std::has_single_bit(block_runs_.divisor()))
      block_shift_ = std::countr_zero(block_runs_.divisor());
  }

  [[nodiscard]] constexpr Index runs() const { return runs_; }

  /// Returns whether all the runs are whole and aligned, and follow one another without a gap.
  [[nodiscard]] constexpr bool is_flat() const { return is_flat_; }

  [[nodiscard]] constexpr Index value_step() const { return values_.step; }

  /// Returns the blocks of a kernel with a thread for each run. Their slots take neighbouring runs, unless the values
  /// lie across the rows. A block then takes a square, with neighbouring threads on neighbouring rows.
  [[nodiscard]] Index blocks() const {
    return is_across() ? static_cast<Index>(row_tiles_.divisor()) * ceil_div<Index>(row_runs_.divisor(), tile_side)
                       : ceil_div<Index>(runs_, detail::block_threads);
  }
  [[nodiscard]] WEFT_INLINE std::uint32_t slot_of(std::uint32_t thread) const {
    return is_across() ? thread % tile_side * tile_side + thread / tile_side : thread;
  }
  /// It may not exist.
  [[nodiscard]] WEFT_INLINE Index run_in(Index block, std::uint32_t slot) const {
    if (!is_across())
      return block * detail::block_threads + slot;
    const std::uint64_t along = block / row_tiles_;
    const std::uint64_t row = (block - along * row_tiles_.divisor()) * tile_side + slot / tile_side;
    const std::uint64_t in_row = along * tile_side + slot % tile_side;
    return in_row < row_runs_.divisor() ? static_cast<Index>(row * row_runs_.divisor() + in_row) : runs_;
  }

  /// The run must exist. `FlatBits` is 0, or for a flat map the bits of a code.
  template <std::size_t FlatBits>
  [[nodiscard]] WEFT_INLINE RunPlace at(Index run) const {
    RunPlace place{values_.address + run * Index{Width * sizeof(T)}, codes_.address + run * Index{FlatBits * Width / 8},
                   0, Width};
    if (FlatBits > 0 && block_shift_ >= 0) {
      place.scale = run >> block_shift_;
      place.is_first = place.scale << block_shift_ == run;
      return place;
    }
    const std::uint64_t row = run / row_runs_;
    const std::uint64_t in_row = run - row * row_runs_.divisor();
    const auto block = static_cast<Index>(in_row / block_runs_);
    const auto in_block = static_cast<Index>((in_row - block * block_runs_.divisor()) * Width);
    place.scale = grid_.scale_offset(row, block);
    place.is_first = in_block == 0 && grid_.is_first_in_block(row);
    if constexpr (FlatBits == 0) {
      const Index column = block * grid_.block_length + in_block;
      place.values = values_.address + static_cast<Index>(row) * values_.stride + column * values_.step;
      place.codes = codes_.address + static_cast<Index>(row) * codes_.stride + (column * code_bits_ >> 3);
      place.count = std::clamp<Index>(std::min(grid_.block_length - in_block, grid_.length - column), 0, Width);
    }
    return place;
  }

private:
  static constexpr std::uint32_t tile_side = 16;

  [[nodiscard]] constexpr bool is_across() const { return values_.step != sizeof(T); }

  detail::BlockGrid grid_;
  RowMemory values_;
  RowMemory codes_;
  std::uint32_t code_bits_;
  bool is_flat_ = false;
  int block_shift_ = -1; ///< From a run to the offset of its scale, if a shift will do.
  FastDivisor<std::uint64_t> block_runs_;
  FastDivisor<std::uint64_t> row_runs_;
  Index runs_;
  FastDivisor<std::uint64_t> row_tiles_{ceil_div<std::uint64_t>(std::max<Index>(grid_.rows, 1), tile_side)};
};

/// Stands for an element type that a kernel learns at run time.
struct AnyElement {};

/// The bits of an element that has kernels of its own. Else 0.
template <class Element>
inline constexpr std::size_t flat_bits = std::same_as<Element, AnyElement> ? 0 : detail::value_bits<Element>;

/// Calls `function(Element{})` with one of the common elements if the other conditions for its kernels hold.
void visit_element(DataType type, const CodePacker& packer, bool is_plain, const auto& function) {
  if (is_plain && type == DataType::float8_e4m3)
    function(Float8E4M3{});
  else if (is_plain && type == DataType::float4_e2m1 && packer.packing == Packing::low_first)
    function(Float4E2M1{});
  else
    function(AnyElement{});
}

/// The codes of a tensor as rows of runs. If blocks share bytes, or words lie across rows, they are unpacked.
class CodeRows {
public:
  CodeRows(detail::DynamicExecutor executor, const detail::DynamicQuantized& quantized, const detail::BlockGrid& grid)
      : executor_{executor}, quantized_{quantized}, packer_{quantized.format.element, quantized.format.packing} {
    detail::DynamicView bytes = quantized.codes;
    if (packer_.packing >= Packing::gptq || (grid.row_blocks > 1 && grid.block_length * packer_.stored_bits % 8 != 0)) {
      bytes = unpacked_.emplace(quantized, detail::scratch_space(executor)).view();
      packer_ = {quantized.format.element, Packing::bytes};
    }
    rows_.emplace(executor, detail::with_axis_last(bytes, quantized.axis), bytes.type.value());
  }

  [[nodiscard]] const CodePacker& packer() const { return packer_; }
  [[nodiscard]] const RowMemory& memory() const { return rows_->memory(); }

  [[nodiscard]] const RowMemory& read() const {
    if (unpacked_)
      detail::unpack_view(executor_, quantized_.codes, unpacked_->view(), quantized_.format.packing, quantized_.axis);
    return rows_->read();
  }

  void write_back() const {
    rows_->write_back();
    if (unpacked_)
      detail::pack_view(executor_, unpacked_->view(), quantized_.codes, quantized_.format.packing, quantized_.axis);
  }

private:
  detail::DynamicExecutor executor_;
  const detail::DynamicQuantized& quantized_;
  CodePacker packer_;
  std::optional<detail::UnpackedCodes> unpacked_;
  std::optional<Rows> rows_;
};

/// For the scales or the zero points of a tensor.
inline Rows scale_rows(detail::DynamicExecutor executor, const detail::DynamicView& part, std::size_t axis) {
  return {executor, detail::with_axis_last(part, axis), part.type.value(), Rows::Spacing::gapless};
}

/// Only the rule `min_max` has any.
inline std::optional<Rows> zero_point_rows(detail::DynamicExecutor executor,
                                           const detail::DynamicQuantized& quantized) {
  if (quantized.format.rule != ScaleRule::min_max)
    return std::nullopt;
  return scale_rows(executor, quantized.zero_points, quantized.axis);
}

} // namespace weft
