module weft.algorithm;
import weft.prelude.ranges;
import weft.prelude.standard;
import weft.kernel;
import :reduce_tuning;

namespace weft {
namespace {

using namespace reduce_tuning;

/// The axes of one kind, with their strides in the input and in a second operand.
struct AxisGroup {
  std::vector<Index> shape;
  std::vector<Index> input_strides;
  std::vector<Index> other_strides;

  [[nodiscard]] detail::Loop loop(detail::Operand input, detail::Operand other) const {
    input.strides = input_strides.data();
    other.strides = other_strides.data();
    return detail::make_loop(shape, std::array{input, other});
  }
};

std::uint64_t fastest_stride(const detail::Loop& loop) {
  // One less, so that no axis at all and a repeated one are both slowest.
  return static_cast<std::uint64_t>((loop.axes.empty() ? 0 : loop.axes.back().strides[0]) - 1);
}

/// If not, threads read single elements, so that a warp's loads are still neighbours. The tensor's
/// own address is left out of this, because the order of combining must not depend on it.
bool has_aligned_rows(const detail::Loop& outputs, const detail::Loop& inputs, bool along_rows, Index width) {
  const detail::Loop& rows = along_rows ? inputs : outputs;
  const Index element = rows.element_bytes[0];
  const auto keeps_alignment = [&](const detail::LoopAxis& axis) {
    return &axis == &rows.axes.back() ? axis.strides[0] == element : axis.strides[0] % (width * element) == 0;
  };
  // A long row that stands alone finds its own packet boundary.
  const bool realigns = along_rows && rows.axes.size() == 1 && rows.axes[0].length >= least_packets_to_realign * width;
  return !rows.axes.empty() && ranges::all_of(inputs.axes, keeps_alignment) &&
         (realigns || ranges::all_of(outputs.axes, keeps_alignment));
}

std::uint32_t power_of_two_covering(Index count) {
  return std::bit_ceil(static_cast<std::uint32_t>(std::clamp<Index>(count, 1, detail::block_threads)));
}

Index threads_sharing_a_row(const detail::PacketMap<2>& row, Index width) {
  if (!row.flat)
    return std::min(row.packets / 2, width == 1 ? most_lanes_for_elements : most_lanes_for_packets);
  if (width == 1 || row.packets < packets_for_two_lanes)
    return 1;
  return row.packets < packets_for_four_lanes ? 2 : 4;
}

/// The packets of outputs for each block, where these lie along the fastest axis.
std::uint32_t packets_side_by_side(const detail::PacketMap<2>& kept, Index useful_lanes) {
  constexpr Index threads = detail::block_threads;
  const Index row = ceil_div(kept.x.length, Index{kept.width});
  const Index lanes_to_fill_the_gpu = std::min(ceil_div(wanted_blocks * threads, kept.packets), useful_lanes);

  // After a short row, the neighbouring memory lies along the reduced axes. A block that takes whole rows reads all of
  // it, which is worth some idle threads.
  const Index whole_rows = row * std::max<Index>(threads / std::max(lanes_to_fill_the_gpu, useful_lanes / 2) / row, 1);
  if (row < (kept.width == 1 ? whole_row_elements : whole_row_packets) &&
      threads % whole_rows <= threads / idle_thread_divisor)
    return static_cast<std::uint32_t>(whole_rows);

  const std::uint32_t unaligned =
      std::clamp(power_of_two_covering(row / unaligned_row_parts), least_side_by_side, most_unaligned_side_by_side);
  const std::uint32_t least = kept.width == 1 ? unaligned : least_side_by_side;
  return std::max(least, detail::block_threads / power_of_two_covering(lanes_to_fill_the_gpu));
}

/// Whether a thread should reduce a packet of outputs alone.
bool suits_cross_rows(const detail::Loop& outputs, Index count, Index width) {
  const detail::PacketMap<2> kept = detail::map_packets<2>(outputs, {width});
  const bool fills_the_gpu = kept.packets >= wanted_blocks * detail::block_threads / 2;
  return count > 0 && count <= (fills_the_gpu ? cross_row_elements_if_full : cross_row_elements) &&
         kept.x.length >= std::min(2 * count, cross_row_packets_side_by_side * width);
}

/// Whether the rows, each along one axis, fill a range of memory.
bool has_gapless_rows(const detail::Loop& outputs, const detail::Loop& inputs) {
  if (inputs.axes.size() != 1 || inputs.axes[0].strides[0] != inputs.element_bytes[0])
    return false;
  Index reach = inputs.element_bytes[0] * inputs.axes[0].length;
  for (const detail::LoopAxis& axis : outputs.axes | ranges::views::reverse) {
    if (axis.strides[0] != reach)
      return false;
    reach *= axis.length;
  }
  return true;
}

/// Returns 0 for rows that are better read where they lie.
std::uint32_t rows_to_stage(Index length, Index element_bytes) {
  constexpr Index packet_bytes = 16;
  const Index row_bytes = length * element_bytes;
  if (length % staged_multiple == 0 || length > staged_row_elements || row_bytes > staged_row_bytes ||
      element_bytes > packet_bytes)
    return 0;
  const Index block_bytes =
      row_bytes * least_staged_rows <= staged_block_bytes ? staged_block_bytes : 2 * staged_block_bytes;
  return static_cast<std::uint32_t>(block_bytes / row_bytes / staged_multiple * staged_multiple);
}

/// Moves short rows from the reduced axes to the kept one, where the rows of all outputs lie side by side, as those of
/// NCHW do for each channel. Whole packets can then be read across their ends.
void fold_short_rows(ReducePlan& plan, detail::Loop& outputs, detail::Loop& inputs) {
  if (inputs.axes.size() < 2 || outputs.axes.size() != 1)
    return;
  const detail::LoopAxis row = inputs.axes.back();
  detail::LoopAxis& kept = outputs.axes.back();
  if (row.strides[0] != inputs.element_bytes[0] || kept.strides[0] != row.length * row.strides[0] ||
      row.length > most_folded_elements || inputs.count() / row.length < least_folded_rows)
    return;
  plan.folded = static_cast<std::uint32_t>(row.length);
  plan.folded_stride = kept.strides[1];
  kept = {kept.length * row.length, {row.strides[0], 0}};
  inputs.axes.pop_back();
}

} // namespace

ReducePlan plan_reduction(const ReduceRequest& request) {
  AxisGroup kept;
  AxisGroup reduced;
  for (const auto [axis, length] : ranges::views::enumerate(request.shape)) {
    AxisGroup& group = (request.reduced_axes >> axis & 1) != 0 ? reduced : kept;
    group.shape.push_back(length);
    group.input_strides.push_back(request.input.strides[axis]);
    group.other_strides.push_back(&group == &kept ? request.output.strides[kept.other_strides.size()] : 0);
  }
  Index count = 1;
  for (const std::size_t axis : ranges::views::indices(reduced.shape.size()) | ranges::views::reverse) {
    reduced.other_strides[axis] = request.needs_positions ? count : 0;
    count *= reduced.shape[axis];
  }

  if (count == 0)
    reduced = {}; // a loop needs elements, and no axis is to be read

  detail::Loop outputs = kept.loop(request.input, request.output);
  detail::Loop inputs = reduced.loop({.element_bytes = request.input.element_bytes}, {});
  ReducePlan plan;
  if (!request.needs_positions)
    fold_short_rows(plan, outputs, inputs);
  plan.along_rows = fastest_stride(inputs) <= fastest_stride(outputs);
  const bool aligned = has_aligned_rows(outputs, inputs, plan.along_rows, request.width);
  const bool has_plain_rows = inputs.axes.size() <= 1 && plan.folded == 1;
  plan.short_rows = has_plain_rows && count > 0 && count < short_row_bytes / inputs.element_bytes[0] &&
                    (plan.along_rows || !aligned || count <= short_row_elements_if_aligned);
  plan.staged_rows =
      has_plain_rows && has_gapless_rows(outputs, inputs) ? rows_to_stage(count, inputs.element_bytes[0]) : 0;
  plan.cross_rows = !plan.along_rows && has_plain_rows && suits_cross_rows(outputs, count, request.width);
  const Index width = plan.cross_rows || (aligned && !plan.short_rows) ? request.width : 1;
  detail::PacketShape kept_shape{plan.along_rows ? 1 : width};
  if ((plan.cross_rows || plan.short_rows) && plan.staged_rows == 0 && count <= tiled_row_elements)
    kept_shape = {kept_shape.width, tile_packets, tile_rows};
  plan.kept = detail::map_packets<2>(outputs, kept_shape);
  plan.reduced = detail::map_packets<2>(inputs, {plan.along_rows ? width : 1});
  if (count == 0)
    plan.reduced.packets = 0;

  const Index least_per_thread = width == 1 ? least_elements_per_thread : least_packets_per_thread;
  const Index useful_lanes = std::max<Index>(ceil_div(plan.reduced.packets, least_per_thread), 1);
  if (plan.along_rows) {
    const Index filling_lanes =
        std::max(ceil_div(wanted_blocks * detail::block_threads, plan.kept.packets), least_lanes_for_long_rows);
    plan.lanes = power_of_two_covering(
        std::max(std::min(useful_lanes, filling_lanes), threads_sharing_a_row(plan.reduced, width)));
    plan.block_packets = detail::block_threads / plan.lanes;
  } else {
    plan.block_packets = packets_side_by_side(plan.kept, useful_lanes);
    plan.lanes = detail::block_threads / plan.block_packets;
    plan.spacing = FastDivisor{plan.block_packets};
  }
  plan.tree_lanes = std::bit_ceil(plan.lanes);
  plan.groups = ceil_div(plan.kept.packets, plan.block_packets);
  plan.splits =
      static_cast<std::uint32_t>(std::max<Index>(std::min(wanted_blocks / plan.groups, useful_lanes / plan.lanes), 1));
  return plan;
}

} // namespace weft
