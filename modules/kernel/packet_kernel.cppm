// The kernel that applies an action to each packet of a loop.
module;
#include <weft/attributes.hpp>
export module weft.kernel:packet_kernel;
import weft.prelude.standard;
import weft.runtime;
import :packet_map;
import :tuning;

export namespace weft::detail {

/// Gives each thread `Action::packets_per_thread` packets: `action(place, strides along x)`.
template <std::size_t Operands, class Action>
struct PacketKernel {
  static constexpr std::uint32_t block_packets = Action::packets_per_thread * block_threads;
  Index first_block;
  Action action;
  PacketMap<Operands> map;

  WEFT_INLINE void operator()(const Block& block) const {
    Block::each_thread([&](std::uint32_t thread) {
      const Index first = (first_block + block.index()) * block_packets;
      if (first + thread >= map.packets)
        return;
      PacketPlace<Operands> place = map(first + thread);
      if constexpr (Action::packets_per_thread == 1)
        return action(place, map.x.strides);

      // Inside a single row, the next packet needs no decoding.
      const bool evenly_apart = map.flat && map.lead_mask == 0 && first + block_packets < map.packets;
#pragma nounroll
      for (std::uint32_t at = thread + block_threads;; at += block_threads) {
        action(place, map.x.strides);
        if (at >= block_packets)
          break;
        if (evenly_apart)
          for (std::size_t operand = 0; operand < Operands; ++operand)
            place.addresses[operand] += block_threads * map.width * map.x.strides[operand];
        else if (first + at < map.packets)
          place = map(first + at);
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
void for_each_packet(const auto& executor, const PacketMap<Operands>& map, const Action& action) {
  PacketKernel<Operands, Action> kernel{0, action, map};
  launch_in_parts(executor, ceil_div(map.packets, kernel.block_packets), 0, kernel);
}

} // namespace weft::detail
