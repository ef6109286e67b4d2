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
  struct InFlight {
    LaneMask lanes;
    Site site;
    std::optional<std::uint32_t> later_groups;
  };

  void add(LaneMask lanes, const Recorded& records);
  void commit(LaneMask lanes);
  /// Gives an author to the lanes' work in all but their latest `kept` groups. With none, uncommitted work is included.
  void complete(LaneMask lanes, std::optional<std::uint32_t> kept, const Author& author);
  /// Returns how many groups were committed after that of a record, if it is committed itself.
  [[nodiscard]] std::optional<std::uint32_t> later_groups(std::uint32_t record) const;
  [[nodiscard]] std::optional<InFlight> oldest() const;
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

inline constexpr int warpgroup_waves = 4;

/// A wave's part in its warpgroup's products.
struct Products {
  using Group = std::pair<std::uint32_t, Knowledge>; ///< Its number, and what a wait for it learns from this wave.

  std::uint32_t committed = 0, completed = 0;
  std::uint32_t waits = 0;         ///< Those that ended some work.
  std::uint32_t fenced_before = 0; ///< What was computed after fewer waits has had its `wgmma.fence`.
  std::uint32_t fences = 0, fences_met = 0;
  std::array<Knowledge, 2> known_at_fences; ///< The latest two.
  bool has_uncommitted = false;
  std::vector<Group> issued; ///< Those with work, until all four waves have waited for them.
};

struct Mbarrier {
  Agent agent = first_mbarrier_agent;
  std::int32_t expected = 0, pending = 0, pending_bytes = 0;
  std::uint32_t phase = 0;
  std::uint8_t phases_with_copies = 0; ///< As bits, from the present one back.
  Knowledge gathered = {}, released = {};
};

} // namespace weft::machine
