// The one way from an instruction's addresses to memory. Bounds, alignment and races are checked on it.
#pragma once
#include "machine/core.hpp"

namespace weft::machine {

using Addresses = PerLane<std::uint64_t>;

/// No instruction moves more for one lane at a time.
inline constexpr std::uint32_t widest_access = 32;

struct Request {
  const Instruction& instruction;
  Space space;
  std::uint32_t bytes; ///< For each lane. The addresses must be multiples of it.
  Effect effect;
  const std::byte* values = nullptr; ///< What a store is about to write, lane after lane.
  std::uint32_t unused_bytes = 0;    ///< As bits.
  bool has_undefined_values = false;
  std::optional<Author> author = {}; ///< Of asynchronous work.
  int only_lane = -1;                ///< If one lane makes all the accesses.
  bool takes_deferred_races = false; ///< The caller sees to `Targets::raced`.
};

struct Targets {
  PerLane<std::byte*> data;      ///< Lanes that make no access get zeros, which they may read.
  PerLane<std::byte*> undefined; ///< For the lanes of `tracked`.
  Addresses generic;             ///< For the lanes of `lanes`.
  LaneMask lanes = 0;            ///< Those that make their access.
  LaneMask tracked = 0;
  bool is_host_visible = false; ///< For any lane.
  RacedLanes raced;
};

/// Returns the instruction's first input, with its offset.
[[nodiscard]] inline Addresses addresses_of(const Wave& wave, const Instruction& instruction, std::size_t input = 0) {
  Addresses addresses;
  const auto offset = static_cast<std::uint64_t>(instruction.memory.offset);
  const Slot slot = instruction.in[input];
  for (int lane = 0; lane < wave_lanes; ++lane)
    addresses[lane] = instruction.memory.has_wide_address
                          ? wave.values<std::uint64_t>(slot)[lane] + offset
                          : static_cast<std::uint32_t>(wave.values<std::uint32_t>(slot)[lane] + offset);
  return addresses;
}

/// Finds where each lane's access goes, and tells the checker of it. An access that is out of bounds is left out.
void locate(Wave& wave, const Request& request, const Addresses& addresses, LaneMask lanes, Targets& targets);

/// Returns where the undefined bits that a lane has just loaded came from.
[[nodiscard]] Origin origin_at(Wave& wave, const Instruction& instruction, std::uint64_t generic_address);

/// Stores one lane's bytes, whose bits are all defined.
inline void store_defined(Wave& wave, const Targets& targets, int lane, const void* value, std::uint32_t bytes) {
  if (wave.launch().kernel->traits.observes && std::memcmp(targets.data[lane], value, bytes) != 0)
    wave.core().note_change(targets.generic[lane]);
  std::memcpy(targets.data[lane], value, bytes);
  if (has_lane(targets.tracked, lane))
    std::memset(targets.undefined[lane], 0, bytes);
}

/// Reads for one lane, at any alignment, and reports what is undefined as used. Returns false if it is out of bounds.
bool read_for_use(Wave& wave, const Instruction& instruction, int lane, std::uint64_t generic_address,
                  std::span<std::byte> bytes);

/// Calls `visit` with the lanes in the order in which their atomics take effect.
template <class Visit>
void in_atomic_order(const Wave& wave, LaneMask lanes, Visit visit) {
  const bool is_reversed = wave.core().schedule == Schedule::reversed;
  for (const int turn : LanesOf{is_reversed ? __builtin_bitreverse32(lanes) : lanes})
    visit(is_reversed ? wave_lanes - 1 - turn : turn);
}

/// Notes a poll whose addresses and values have this hash. Returns whether it repeats a recent one.
bool note_poll(Wave& wave, std::uint64_t hash, bool is_global);

} // namespace weft::machine
