module weft.kernel;
import weft.prelude.ranges;
import weft.prelude.standard;

namespace weft::detail {
namespace {

/// Returns the axis along which some operand is faster than along the loop's fastest, if there is one.
const LoopAxis* transposed_axis(const Loop& loop) {
  for (const std::size_t operand : ranges::views::indices(std::size_t{1}, std::max<std::size_t>(loop.operands, 1))) {
    const auto pace = [&](const LoopAxis& axis) {
      return static_cast<std::uint64_t>(magnitude(axis.strides[operand]) - 1); // a repeated axis is slowest
    };
    const LoopAxis* const fastest = ranges::min_element(loop.axes, {}, pace);
    if (loop.axes.size() > 1 && loop.axes.back().strides[operand] != 0 && pace(*fastest) < pace(loop.axes.back()))
      return fastest;
  }
  return nullptr;
}

/// Covers `steps` with tiles of at most `most`, as evenly as it can.
void cover(PacketMap<max_operands>::TiledAxis& tiled, const LoopAxis& axis, Index steps, Index most) {
  tiled.length = axis.length;
  tiled.tiles = ceil_div(steps, most);
  tiled.tile = steps >= 4 * most ? most : ceil_div(steps, tiled.tiles);
  ranges::copy(axis.strides, tiled.strides);
}

/// Gives long rows that are misaligned a short first packet, so that the others write whole sectors.
/// Returns the most elements that this adds to a row.
Index align_rows(PacketMap<max_operands>& plan, const Loop& loop, PacketShape shape) {
  const auto element = static_cast<std::uint64_t>(loop.element_bytes[0]);
  const LoopAxis& row = loop.axes.back();
  Index starts = loop.addresses[0];
  for (const LoopAxis& axis : loop.axes | ranges::views::take(loop.axes.size() - 1))
    starts |= axis.strides[0];
  if (shape.alignment == 0 || starts % shape.alignment == 0 || !std::has_single_bit(element) ||
      row.strides[0] != loop.element_bytes[0] || row.length * row.strides[0] < 4 * shape.alignment)
    return 0;
  plan.lead_mask = static_cast<std::uint16_t>(shape.alignment - 1);
  plan.lead_shift = static_cast<std::uint16_t>(std::countr_zero(element));
  return plan.lead_mask >> plan.lead_shift;
}

} // namespace

PacketShape gpu_packet_shape(Index width) {
  return {.width = width, .tile_packets = 4, .tile_rows = 64, .alignment = sector_bytes};
}

PacketMap<max_operands> plan_packets(const Loop& loop, PacketShape shape) {
  PacketMap<max_operands> plan;
  plan.width = static_cast<std::uint32_t>(shape.width);
  ranges::copy(loop.addresses, plan.addresses);
  if (loop.axes.empty())
    return plan;

  const LoopAxis* const transposed = shape.tile_rows > 1 ? transposed_axis(loop) : nullptr;
  const Index lead = align_rows(plan, loop, shape);
  const Index row_packets = ceil_div(loop.axes.back().length + lead, shape.width);
  // Rows that start at different alignments give a tile ragged edges, which a wider one makes up for.
  const Index tile_packets = lead > 0 && shape.tile_packets > 1 ? 4 * shape.tile_packets : shape.tile_packets;
  cover(plan.x, loop.axes.back(), row_packets, transposed != nullptr ? tile_packets : row_packets);
  if (transposed != nullptr)
    cover(plan.y, *transposed, transposed->length, shape.tile_rows);

  plan.packets = plan.x.tiles * plan.x.tile * plan.y.tiles * plan.y.tile;
  for (const LoopAxis& axis : loop.axes)
    if (&axis != transposed && &axis != &loop.axes.back()) {
      plan.outer.push_back(axis);
      plan.packets *= axis.length;
    }
  plan.flat = loop.axes.size() == 1;
  plan.narrow = plan.packets <= plan_limits().narrow_count;
  plan.radix = Radix{plan.packets};
  return plan;
}

std::string to_string(const PacketMap<max_operands>& map) {
  return message("{} packets of {}, rows of {}, {}{}-bit positions",
                 {map.packets, map.width, map.x.length,
                  map.y.length > 1 ? message("tiles of {} by {}, ", {map.y.tile, map.x.tile * map.width}) : "",
                  map.narrow ? 32 : 64});
}

void for_each_row(const Loop& loop, void (*action)(const void*, const PacketPlace<max_operands>&, const Index*),
                  const void* context) {
  const auto map = plan_packets(loop, transposed_axis(loop) != nullptr ? PacketShape{64, 1, 64} : PacketShape{4096});
  constexpr Index elements_worth_a_thread = 1 << 15;
  const Index least = ceil_div(map.packets, ceil_div(loop.count(), elements_worth_a_thread));
  for_each_piece(map.packets, {.least = least}, [&](Index begin, Index end) {
    for (Index packet = begin; packet < end; ++packet)
      action(context, map(packet), map.x.strides);
  });
}

} // namespace weft::detail
