// Compares an access with those that its cells remember, and records it.
module;
#include <weft/emulator/abi.hpp>
module weft.emulator:races;
import weft.prelude.standard;
import weft.core;
import :launch;
import :ordering;
import :regions;
import :shadow;

namespace weft::emulator {

/// An access that lies inside its region.
struct Touch {
  Stamp stamp;
  const BlockClock& block;
  const Region& region;
  std::uintptr_t address;
  std::size_t bytes;
  bool is_shared;
};

constexpr std::string_view verb_of(Access kind) {
  return kind == Access::read          ? "reads it"
         : kind == Access::atomic_read ? "reads it atomically"
         : is_atomic(kind)             ? "writes it atomically"
                                       : "writes it";
}

class RaceFinder {
public:
  RaceFinder(Launch& launch, Ordering& ordering) : launch_{launch}, ordering_{ordering} {}

  /// Returns which of the bytes the block has written before.
  inline Need note(const Touch& touch, SharedShadow& shadow) {
    const std::size_t offset = touch.address - shadow.region.begin;
    if (const int shift = shift_for(offset, touch.bytes); shift < shadow.shift)
      shadow.refine(shift);
    bool are_some_written = false;
    bool are_all_written = true;
    for (std::size_t at = offset; at < offset + touch.bytes; at += std::size_t{1} << shadow.shift) {
      Cell& cell = shadow.cell_at(at);
      are_some_written |= cell[0].time >= touch.block.start;
      are_all_written &= cell[0].time >= touch.block.start;
      // Only a write may replace the first stamp, which tells that there was one.
      for (Stamp& stamp : std::span{cell}.subspan(writes(touch.stamp.kind) ? 0 : 1))
        if (stamp.time < touch.block.barrier)
          stamp.time = 0;
      note_in_cell(touch, {shadow.region.begin + at, shadow.shift},
                   [&](int which, bool /*needed*/) { return &cell[which]; });
    }
    return are_all_written ? Need::all : are_some_written ? Need::some : Need::none;
  }

  inline void note(const Touch& touch, GlobalShadow& shadow) {
    const std::size_t offset = touch.address - touch.region.begin;
    const int shift = shift_for(offset, touch.bytes);
    for (std::size_t at = offset; at < offset + touch.bytes;) {
      GlobalShadow::Page& page = shadow.page_at(at, shift);
      const std::size_t cell = at % GlobalShadow::page_bytes >> page.shift();
      if (const Stamp before = shadow.first_stamp(page, cell); !adds_nothing(touch.stamp, before)) {
        page.has_atomics |= touch.stamp.kind > Access::write;
        Stamp first = before;
        note_in_cell(touch, {touch.region.begin + at, page.shift()}, [&](int which, bool needed) {
          Stamp* const stamp = which == 0 ? &first : page.later_stamp(which, cell);
          return stamp == nullptr && needed ? shadow.add_later_stamp(page, which, cell) : stamp;
        });
        if (std::bit_cast<std::uint64_t>(first) != std::bit_cast<std::uint64_t>(before))
          shadow.set_first_stamp(page, cell, first);
      }
      at += std::size_t{1} << page.shift();
    }
  }

  /// Notes a plain access to one cell of global memory that cannot race. Returns false for any other.
  inline bool note_quickly(Stamp stamp, GlobalShadow& shadow, std::size_t offset, std::size_t bytes) {
    if (bytes > 4 || std::size_t{1} << shift_for(offset, bytes) != bytes)
      return false;
    GlobalShadow::Page& page = shadow.page_at(offset, std::countr_zero(bytes));
    if (std::size_t{1} << page.shift() != bytes)
      return false;
    const std::size_t cell = offset % GlobalShadow::page_bytes >> page.shift();
    if (const Stamp first = shadow.first_stamp(page, cell); first.time != 0)
      return adds_nothing(stamp, first);
    shadow.set_first_stamp(page, cell, stamp);
    return true;
  }

  /// Reports the stores that raced and have changed their cells. Call it before memory is written again.
  inline void judge_stores() {
    if (racing_stores_.empty()) [[likely]]
      return;
    for (const RacingStore& store : racing_stores_)
      if (__builtin_memcmp(reinterpret_cast<const void*>(store.race.address), &store.old_bits, store.bytes) != 0)
        report(store.race);
    racing_stores_.clear();
  }

private:
  struct CellPlace {
    std::uintptr_t address;
    int shift;
  };

  struct Race {
    Stamp earlier;
    Stamp later;
    const Region* region;
    std::uintptr_t address;
    std::size_t access_bytes;
    bool is_shared;
  };

  /// The hook comes before the store, so only later does memory tell whether the two values were equal.
  struct RacingStore {
    Race race;
    std::size_t bytes;
    std::uint32_t old_bits = 0;
  };

  /// Whether any write that races with a read also races with the cell's first stamp.
  [[nodiscard]] inline bool adds_nothing(Stamp stamp, Stamp first) const {
    return stamp.kind == Access::read && first.kind == Access::read && first.time != 0 &&
           first.time < ordering_.isolated_until();
  }

  [[nodiscard]] inline bool conflict(Stamp earlier, const Touch& touch) const {
    const Stamp later = touch.stamp;
    if (earlier.kind == Access::observed_write || (!writes(earlier.kind) && !writes(later.kind)))
      return false;
    if (earlier.kind == Access::repeated_write)
      return writes(later.kind);
    // A volatile store may raise a flag or free a lock, for an atomic that waits for that.
    const auto goes_with = [&](Stamp one, Stamp other) {
      return is_atomic(one.kind) &&
             (is_atomic(other.kind) || (other.kind == Access::volatile_write && launch_.site(one.site).is_tested != 0));
    };
    if (!goes_with(earlier, later) && !goes_with(later, earlier))
      return true;
    return (earlier.is_block_scoped || later.is_block_scoped) && !ordering_.is_of_block(earlier.time, touch.block);
  }

  /// Returns whether all that conflicts with the earlier kind also does with the later one.
  static constexpr bool covers(Access later, Access earlier) {
    return is_store(later) || later == earlier || earlier == Access::atomic_read ||
           (writes(later) && (is_atomic(earlier) || earlier == Access::observed_write));
  }

  /// `stamp_at(which, needed)` gives a stamp of the cell, or null if it has no room for one and none is needed.
  inline void note_in_cell(const Touch& touch, CellPlace place, const auto& stamp_at) {
    Stamp own = touch.stamp;
    const bool observes = is_atomic(own.kind) && launch_.site(own.site).is_tested != 0;
    for (int which = 0; which < cell_stamps; ++which) {
      Stamp* const earlier = stamp_at(which, false);
      if (earlier == nullptr || earlier->time == 0)
        continue;
      const bool conflicts = conflict(*earlier, touch);
      const bool is_covered = covers(own.kind, earlier->kind);
      if (observes && !conflicts && writes(earlier->kind))
        earlier->kind = Access::observed_write;
      if (!conflicts && !is_covered)
        continue;
      if (!ordering_.is_ordered(earlier->time, earlier->thread, touch.block, own.thread) &&
          !(touch.is_shared && earlier->time < touch.block.barrier)) {
        if (conflicts)
          found(touch, place, *earlier);
      } else if (is_covered) {
        earlier->time = 0;
      }
    }

    Stamp& first = *stamp_at(0, true);
    if (own.kind == Access::read && first.kind == Access::write && first.time == own.time && first.thread == own.thread)
      return; // what races with this read does with the thread's write
    if (writes(own.kind) || (first.time == 0 && !touch.is_shared))
      std::swap(own, first);
    if (own.time == 0 || own.kind == Access::observed_write)
      return;
    Stamp& second = *stamp_at(1, true);
    if (second.time == 0)
      second = own;
    else if (Stamp& third = *stamp_at(2, true); third.time == 0 || third.kind != Access::write)
      third = own;
  }

  [[gnu::noinline]] void found(const Touch& touch, CellPlace place, Stamp& earlier) {
    const Race race{earlier, touch.stamp, &touch.region, place.address, touch.bytes, touch.is_shared};
    const bool are_stores =
        is_store(touch.stamp.kind) && (is_store(earlier.kind) || earlier.kind == Access::repeated_write);
    if (!are_stores || launch_.options.checks.strict)
      return report(race);
    RacingStore& store = racing_stores_.emplace_back(RacingStore{race, std::size_t{1} << place.shift});
    __builtin_memcpy(&store.old_bits, reinterpret_cast<const void*>(place.address), store.bytes);
    earlier.kind = Access::repeated_write;
  }

  void report(const Race& race) {
    if (!launch_.options.checks.races)
      return;
    const auto deed_of = [&](Stamp stamp) {
      return Deed{verb_of(stamp.kind), {stamp.site, stamp.thread, ordering_.block_at(stamp.time)}};
    };
    launch_.report(race.is_shared ? "race in shared memory" : "race in global memory", deed_of(race.earlier),
                   deed_of(race.later), [&] {
                     const bool are_atomic = is_atomic(race.earlier.kind) && is_atomic(race.later.kind);
                     return race.region->describe(race.address, race.access_bytes) +
                            (are_atomic ? ", since an atomic's scope is only its block" : "");
                   });
  }

  Launch& launch_;
  Ordering& ordering_;
  std::vector<RacingStore> racing_stores_;
};

} // namespace weft::emulator
