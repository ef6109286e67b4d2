// Cuts a loop into packets: short runs along its fastest axis, one for each GPU thread or step of a CPU thread.
module;
#include <weft/attributes.hpp>
export module weft.kernel:packet_map;
import weft.prelude.standard;
import weft.tensor;
import :digits;
import :loop;

export namespace weft::detail {

/// Where a packet starts in each operand.
template <std::size_t Operands>
struct PacketPlace {
  Index addresses[Operands];
  std::uint32_t count; ///< Of its elements: fewer at the end of a row, and 0 outside the tensor.
};

/// The packets in order. `x` is the loop's fastest axis. If an input is fastest along
/// another axis, that is `y`, and neighbouring packets form tiles that are compact in both.
template <std::size_t Operands>
struct PacketMap {
  struct TiledAxis {
    Index length = 1;
    Index tiles = 1;
    Index tile = 1; ///< In packets for `x`.
    Index strides[Operands]{};
  };

  Index packets = 1;
  Radix radix;
  bool narrow = true; ///< Whether the radix serves.
  bool flat = true;   ///< Whether `x` is the only axis.
  std::uint32_t width = 1;
  std::uint16_t lead_mask = 0; ///< Packets are counted from the aligned address below each row of operand 0.
  std::uint16_t lead_shift = 0;
  Index addresses[Operands]{};
  TiledAxis x;
  TiledAxis y;
  InlineVector<JointAxis<Operands>, max_axes - 1> outer;

  [[nodiscard]] WEFT_INLINE PacketPlace<Operands> operator()(Index packet) const {
    PacketPlace<Operands> place{};
    for (std::size_t operand = 0; operand < Operands; ++operand)
      place.addresses[operand] = addresses[operand];
    Index column = packet;
    bool inside = true;
    if (!flat) {
      if (narrow) [[likely]] {
        Digits digits = radix(static_cast<std::uint32_t>(packet));
        inside = locate(place, column, [&](Index length) { return digits.next(static_cast<std::uint32_t>(length)); });
      } else {
        WideDigits digits{packet, packets};
        inside = locate(place, column, [&](Index length) { return digits.next(length); });
      }
    }
    column *= width;
    column -= (static_cast<std::uint32_t>(place.addresses[0]) & lead_mask) >> lead_shift;
    const Index begin = std::max<Index>(column, 0);
    const Index end = std::min(column + width, x.length);
    advance(place, begin, x.strides);
    place.count = inside && begin < end ? static_cast<std::uint32_t>(end - begin) : 0;
    return place;
  }

private:
  WEFT_INLINE static void advance(PacketPlace<Operands>& place, auto steps, const Index* strides) {
    for (std::size_t operand = 0; operand < Operands; ++operand)
      place.addresses[operand] += Index{steps} * strides[operand];
  }

  WEFT_INLINE bool locate(PacketPlace<Operands>& place, Index& column, auto next_digit) const {
    using Digit = decltype(next_digit(Index{}));
#pragma nounroll
    for (std::uint32_t axis = 0; axis < outer.size(); ++axis)
      advance(place, next_digit(outer[axis].length), outer[axis].strides);
    const Digit tile_row = next_digit(y.tiles);
    const Digit tile_column = next_digit(x.tiles);
    const Digit row = tile_row * static_cast<Digit>(y.tile) + next_digit(y.tile);
    column = tile_column * static_cast<Digit>(x.tile) + next_digit(x.tile);
    advance(place, row, y.strides);
    return row < y.length;
  }
};

struct PacketShape {
  Index width;
  Index tile_packets = 1;
  Index tile_rows = 1; ///< 1 turns tiling off.
  Index alignment = 0; ///< If not 0, packets are placed to meet addresses of operand 0 with this alignment.
};

[[nodiscard]] PacketMap<max_operands> plan_packets(const Loop& loop, PacketShape shape);
[[nodiscard]] std::string to_string(const PacketMap<max_operands>& map);

/// Returns the plan without its unused operands, so that it makes a small kernel argument.
template <std::size_t Operands>
[[nodiscard]] PacketMap<Operands> map_packets(const Loop& loop, PacketShape shape) {
  const PacketMap<max_operands> plan = plan_packets(loop, shape);
  const auto keep = [](const Index* from, Index* to) { __builtin_memcpy(to, from, Operands * sizeof(Index)); };
  PacketMap<Operands> result{plan.packets,
                             plan.radix,
                             plan.narrow,
                             plan.flat,
                             plan.width,
                             plan.lead_mask,
                             plan.lead_shift,
                             {},
                             {plan.x.length, plan.x.tiles, plan.x.tile},
                             {plan.y.length, plan.y.tiles, plan.y.tile},
                             {}};
  keep(plan.addresses, result.addresses);
  keep(plan.x.strides, result.x.strides);
  keep(plan.y.strides, result.y.strides);
#pragma nounroll // unrolling it would only lengthen users' builds
  for (const LoopAxis& axis : plan.outer) {
    result.outer.push_back({.length = axis.length});
    keep(axis.strides, result.outer.back().strides);
  }
  return result;
}

/// A warp then reads whole sectors of a transposed input as well as of the others.
[[nodiscard]] PacketShape gpu_packet_shape(Index width);

/// Calls `action(place, strides along x)` for rows of up to a few thousand elements, on the CPU workers.
void for_each_row(const Loop& loop, void (*action)(const void* context, const PacketPlace<max_operands>&, const Index*),
                  const void* context);

} // namespace weft::detail
