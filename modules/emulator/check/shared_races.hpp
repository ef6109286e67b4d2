// The race checker's short cuts for shared memory, where most accesses are.
//
// Between two barriers, a part of shared memory is mostly either read or written. So a read is only put aside, and
// reaches the shadow if a write to its range comes before the next barrier. And a read outside the range that has been
// written since the last barrier needs no check.
#pragma once
#include "check/races.hpp"

#include <cstring>

namespace weft::machine {

/// Some offsets in shared memory.
struct Range {
  std::uint32_t first = ~0U, end = 0;

  /// Returns the least range that holds each lane's access.
  [[nodiscard]] static Range of(const std::uint32_t* offsets, std::uint32_t bytes) {
    using Words = std::uint32_t __attribute__((ext_vector_type(wave_lanes)));
    Words all;
    std::memcpy(&all, offsets, sizeof all);
    return {__builtin_reduce_min(all), __builtin_reduce_max(all) + bytes};
  }
  [[nodiscard]] bool overlaps(const Range& other) const { return first < other.end && other.first < end; }
  void include(const Range& other) { *this = {std::min(first, other.first), std::max(end, other.end)}; }
};

class SharedRaces {
public:
  explicit SharedRaces(std::uint32_t bytes) : bytes_{bytes}, shadow_{bytes} {}

  /// The offsets of idle lanes must repeat those of active ones. The wave may be of another block of the cluster.
  void note(Wave& wave, History& history, const Access& access);
  void note_read(Wave& wave, History& history, const Access& access, const Range& range);
  /// All accesses so far happen before all later ones.
  void forget();
  void forget_reads_put_aside();
  void empty_shadow() { shadow_ = Shadow{bytes_}; }

private:
  struct PutAside {
    PerLane<std::uint32_t> offsets;
    Range range;
    Wave* wave;
    const Instruction* instruction;
    Site site;
    Time time;
    LaneMask lanes;
    std::uint32_t bytes, unused_bytes;
  };

  void insert_reads(History& history, const Range& range);

  std::uint32_t bytes_;
  Shadow shadow_;
  std::vector<PutAside> reads_;
  Range read_, written_;
};

} // namespace weft::machine
