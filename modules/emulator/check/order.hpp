// Happens-before within a launch. check/races.cpp states the model.
//
// A thread knows an access if it is its own, if it came before its block's last barrier or its wave's last sync, or if
// a clock says so. The first three are comparisons, and most kernels need no more. What a whole block or wave has
// acquired is kept once, for it.
#pragma once
#include "check/clock.hpp"
#include "ptx/code.hpp"

namespace weft::machine {

struct Block;

struct Knowledge {
  Clock acquired;
  /// What relaxed reads have seen released, by other blocks and by this one. A fence of that scope acquires it.
  Clock observed, observed_in_block;
  /// What other threads had fenced before they synchronised with this one. Its own strong writes release that too.
  Clock fenced = {}, fenced_for_block = {};
  /// The reads that blocks had finished, by a barrier, before a strong store that has been seen. No fence is needed for
  /// that.
  Clock finished_reads = {};
  Clock by_ticket = {}; ///< The part of `observed` that an update which counts has seen.

  void join(const Knowledge& other);
};

/// What a thread knew at a fence, which each of its later strong writes releases. Most fences are followed by none.
struct Fenced {
  Clock acquired;
  Time time = 0, last_barrier = 0, last_wave_sync = 0;
};

struct LaneOrder {
  Knowledge known;
  Fenced for_block, for_device;
};

struct WaveOrder {
  Knowledge known;
  Time last_sync = 0; ///< Of all its lanes together.
  Time last_tick = 0; ///< Of any kind, by any lane.
  Time last_hand_over = 0;
  std::unique_ptr<PerLane<LaneOrder>> lanes;
  LaneMask newly_fenced = 0; ///< Their fences are not yet in what they know.
  bool lanes_differ = false; ///< Whether one knows more than the wave.
};

/// What a read of the value at an address may acquire.
struct Released {
  Clock all, finished_reads;
};
using Releases = std::unordered_map<std::uint64_t, Released>;

struct BlockOrder {
  Knowledge known;
  Time now = 1, last_barrier = 0;
  Releases releases;
  bool has_released_to_device = false, has_drawn_ticket = false;
};

/// Who made an access, and when.
struct Author {
  std::uint32_t block;
  Time time;
  Agent agent; ///< A wave, or an asynchronous one.

  bool operator==(const Author&) const = default;
};

/// A launch that may start early knows this once it has waited for the kernel before it.
inline constexpr Author earlier_kernel{0, 0, earlier_kernel_agent};

/// Judges earlier accesses for one lane.
struct Viewpoint {
  const Wave& wave;
  int lane;
  bool trusts_observation = false; ///< The access cannot hit a stale line of the cache.
  bool judges_reads = false, trusts_tickets = false;
  bool is_particular = false;  ///< Set when an answer might differ if all lanes were shifted alike.
  bool rests_on_lanes = false; ///< Set when it might differ if the author's lanes were others.

  /// Returns those of the author's lanes whose access does not happen before this lane's next.
  [[nodiscard]] LaneMask unordered(const Author& author, LaneMask lanes);
  /// Whether anything that a block has done happens before that.
  [[nodiscard]] bool knows_of(std::uint32_t block);

  /// Calls `visit` with each thing that the lane knows of a block, for as long as it returns true.
  void for_each_times(std::uint32_t block, const std::function<bool(const BlockTimes&)>& visit);
  /// Returns those of the author's lanes that the times do not cover. Their agents are counted from `first_agent`.
  [[nodiscard]] LaneMask unknown_in(const BlockTimes& times, const Author& author, LaneMask lanes,
                                    Agent first_agent = 0);
};

/// Returns all that the lanes know and have done, for others to `acquire`.
[[nodiscard]] Knowledge release(Wave& wave, LaneMask lanes);
void acquire(Wave& wave, LaneMask lanes, const Knowledge& knowledge);
/// The same as a relaxed read does: it counts after a fence.
void observe(Wave& wave, LaneMask lanes, const Clock& clock);

/// Returns what the wave's lanes would release by relaxed writes.
[[nodiscard]] Clock released_by_fences(Wave& wave, LaneMask lanes = all_lanes);

/// Advances the block's time, and returns it.
Time tick(Wave& wave);

void order_lanes(Wave& wave, LaneMask lanes);
void order_block(Block& block);
void fence(Wave& wave, LaneMask lanes, MemoryScope scope, MemoryOrder order);

/// One lane's atomic or volatile access. Only the block's own table serves for shared memory, so `of_device` is null.
void order_by_access(Wave& wave, int lane, const Instruction& instruction, std::uint64_t address, Releases& of_block,
                     Releases* of_device);

} // namespace weft::machine
