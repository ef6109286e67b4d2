// What waves wait on, besides each other: groups of asynchronous work, and mbarriers.
//
// Asynchronous work moves its data at once. Delaying it would show a missing wait only when the values happen to
// differ. Its accesses are instead recorded as made at no time yet, which no barrier orders. A wait for its group makes
// them accesses of the waiting lane, made then. Those that an mbarrier awaits are made by that, in the phase of their
// bytes.
#pragma once
#include "check/races.hpp"

namespace weft::machine {

inline constexpr Time not_yet = ~Time{0};

/// Some consecutive records of a history.
struct Recorded {
  History* history = nullptr;
  std::uint32_t first = 0, end = 0;
};

/// The work of one kind that a wave's lanes have started. Each lane counts its own groups.
class Groups {
public:
  void add(LaneMask lanes, const Recorded& records);
  void commit(LaneMask lanes);
  /// Gives an author to the lanes' work in all but their latest `kept` groups. With none, uncommitted work is included.
  void complete(LaneMask lanes, std::optional<std::uint32_t> kept, const Author& author);
  [[nodiscard]] bool is_empty() const { return started_.empty(); }
  void clear() { *this = {}; }

private:
  struct Started {
    LaneMask lanes;
    std::uint32_t group; ///< By the count of its first lane.
    Recorded records;
  };

  std::vector<Started> started_;
  PerLane<std::uint32_t> committed_{};
};

struct Mbarrier {
  Agent agent = first_asynchronous_agent;
  std::int32_t expected = 0, pending = 0, pending_bytes = 0;
  std::uint32_t phase = 0;
  Knowledge gathered = {}, released = {};
};

} // namespace weft::machine
