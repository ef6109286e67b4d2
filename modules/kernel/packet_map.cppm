// Cuts a loop into packets: short runs along its fastest axis, one for each GPU thread or step of a CPU thread.
module;
#include <weft/attributes.hpp>
export module weft.algorithm:traversal;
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
struct Traversal {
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
        inside = locate(place, column, [rest = packet, faster = packets](Index length) mutable {
          faster /= length;
          return std::exchange(rest, rest % faster) / faster;
        });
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

struct TraversalShape {
  Index width;
  Index tile_packets = 1;
  Index tile_rows = 1; ///< 1 turns tiling off.
  Index alignment = 0; ///< If not 0, packets are placed to meet addresses of operand 0 with this alignment.
};

[[nodiscard]] Traversal<max_operands> plan_traversal(const Loop& loop, TraversalShape shape);
[[nodiscard]] std::string to_string(const Traversal<max_operands>& traversal);

/// Returns the plan without its unused operands, so that it makes a small kernel argument.
template <std::size_t Operands>
[[nodiscard]] Traversal<Operands> traverse(const Loop& loop, TraversalShape shape) {
  const Traversal<max_operands> plan = plan_traversal(loop, shape);
  const auto keep = [](const Index* from, Index* to) { __builtin_memcpy(to, from, Operands * sizeof(Index)); };
  Traversal<Operands> result{plan.packets,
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

/// The elements in a GPU thread's packet: 16 bytes of the widest type.
template <class... Types>
inline constexpr std::size_t packet_width = std::bit_floor(std::max<std::size_t>(16 / std::max({sizeof(Types)...}), 1));

/// A warp then reads whole sectors of a transposed input as well as of the others.
[[nodiscard]] TraversalShape gpu_traversal_shape(Index width);

/// Calls `function(lane)` for each element of a packet of `count`, unrolled so that packets stay in registers.
template <std::size_t Width, std::invocable<std::uint32_t> Function>
WEFT_INLINE void each_lane(std::uint32_t count, const Function& function) {
#pragma unroll
  for (std::uint32_t lane = 0; lane < Width; ++lane)
    if (lane < count)
      function(lane);
}

/// Uninitialised room for a `T`, which need have no default constructor.
template <class T>
union Slot {
  WEFT_INLINE Slot() {} // NOLINT(modernize-use-equals-default): that would be deleted for such a T
  T value;
};

template <class T, std::size_t Width>
using PacketOf = Packet<Slot<T>, Width>;

template <class T, std::size_t Width>
[[nodiscard]] WEFT_INLINE PacketOf<T, Width> gather_packet(Index address, Index stride, std::uint32_t count) {
  PacketOf<T, Width> packet;
  // Left undefined, the lanes past the count would keep their registers from one packet to the next.
  __builtin_memset(static_cast<void*>(&packet), 0, sizeof packet);
  each_lane<Width>(
      count, [&](std::uint32_t lane) { packet[lane] = *reinterpret_cast<const Slot<T>*>(address + lane * stride); });
  return packet;
}

template <class T, std::size_t Width>
[[nodiscard]] WEFT_INLINE PacketOf<T, Width> load_packet(Index address, Index stride, std::uint32_t count) {
  using Result = PacketOf<T, Width>;
  if (count == Width && stride == sizeof(T) && Result::is_aligned(reinterpret_cast<const void*>(address))) [[likely]]
    return Result::load(reinterpret_cast<const void*>(address));
  return gather_packet<T, Width>(address, stride, count);
}

template <class T, std::size_t Width>
WEFT_INLINE void store_packet(const PacketOf<T, Width>& packet, Index address, Index stride, std::uint32_t count) {
  if (count == Width && stride == sizeof(T) && packet.is_aligned(reinterpret_cast<const void*>(address))) [[likely]]
    packet.store(reinterpret_cast<void*>(address));
  else
    each_lane<Width>(count,
                     [&](std::uint32_t lane) { *reinterpret_cast<Slot<T>*>(address + lane * stride) = packet[lane]; });
}

/// Gives each thread `Action::packets_per_thread` packets: `action(place, strides along x)`.
template <std::size_t Operands, class Action>
struct PacketKernel {
  static constexpr std::uint32_t block_packets = Action::packets_per_thread * block_threads;
  Index first_block;
  Action action;
  Traversal<Operands> traversal;

  WEFT_INLINE void operator()(const Block& block) const {
    Block::each_thread([&](std::uint32_t thread) {
      const Index first = (first_block + block.index()) * block_packets;
      if (first + thread >= traversal.packets)
        return;
      PacketPlace<Operands> place = traversal(first + thread);
      if constexpr (Action::packets_per_thread == 1)
        return action(place, traversal.x.strides);

      // Inside a single row, the next packet needs no decoding.
      const bool evenly_apart = traversal.flat && traversal.lead_mask == 0 && first + block_packets < traversal.packets;
#pragma nounroll
      for (std::uint32_t at = thread + block_threads;; at += block_threads) {
        action(place, traversal.x.strides);
        if (at >= block_packets)
          break;
        if (evenly_apart)
          for (std::size_t operand = 0; operand < Operands; ++operand)
            place.addresses[operand] += block_threads * traversal.width * traversal.x.strides[operand];
        else if (first + at < traversal.packets)
          place = traversal(first + at);
        else
          break;
      }
    });
  }
};

/// Runs more blocks than one launch may have. The kernel adds its `first_block`, which starts at 0, to a block's index.
void launch_in_parts(const auto& executor, Index blocks, std::size_t shared_bytes, auto& kernel) {
  for (const Index most = plan_limits().launch_blocks; kernel.first_block < blocks; kernel.first_block += most)
    launch(executor, {std::min(most, blocks - kernel.first_block), shared_bytes}, kernel);
}

template <std::size_t Operands, class Action>
void for_each_packet(const auto& executor, const Traversal<Operands>& traversal, const Action& action) {
  PacketKernel<Operands, Action> kernel{0, action, traversal};
  launch_in_parts(executor, ceil_div(traversal.packets, kernel.block_packets), 0, kernel);
}

/// Calls `action(place, strides along x)` for rows of up to a few thousand elements, on the CPU workers.
void for_each_row(const Loop& loop, void (*action)(const void* context, const PacketPlace<max_operands>&, const Index*),
                  const void* context);

} // namespace weft::detail
