// The race checker.
//
// The model is that of the PTX manual's chapter "Memory Consistency Model". Two accesses of a byte race if one writes,
// neither happens before the other, and they are not both strong, each with the other's thread in its scope. Lanes are
// threads, and only a sync orders them. A volatile access is a relaxed one. Happens-before comes from program order,
// barriers, and a release that an acquire reads from: a fence and then a strong write, seen by a strong read and then a
// fence. A strong write also precedes whatever follows a read that has seen it.
//
// Where people rely on more than the model promises, and the card gives it, these are quiet:
//   - Stores of equal values, unless that may be luck: the value depends on which of the threads stores it, and is the
//     same wherever those two instructions meet.
//   - A plain look at a word, before an atomic that settles the matter.
//   - A write over what another block read before a barrier, after seeing a strong store that it made later.
//   - Threads that fence and then synchronise with the one that raises the flag.
//   - A strong or uncached access after a relaxed read of the flag, with no fence. It cannot hit a stale line.
// Where the model finds no race, but the result depends on timing, these are reported:
//   - A volatile read of shared memory that is not polled, or one that starts an update, beside a volatile write.
//   - A volatile write beside atomics that only accumulate.
//
// Each cell has a list of accesses for each kind. The invariant: if an access that has left a list races with a later
// one, then so does one that is still there. One leaves when a later one of its kind, or a plain write, happens after
// it. A new one is left out if its thread is there already, with no sync since; if one there is by a block that ended
// without a release, which nothing can follow; or if two waves are there, and only the block's barrier orders waves.
//
// The limits: a race is found whichever access comes first, but not on a path that none of the schedules takes. A
// compare-and-swap that fails releases as if it had written. `fence.sc` orders no more than `fence.acq_rel`. The scope
// of a cluster is taken for the device's.
#include "check/races.hpp"

#include "machine/core.hpp"

#include <algorithm>
#include <cstring>
#include <format>
#include <numeric>

namespace weft::machine {
namespace {

constexpr std::uint32_t most_records = std::numeric_limits<Stamp>::max() / wave_lanes;
constexpr int longest_search = 1024;

template <class... Kinds>
constexpr unsigned set_of(Kinds... kinds) {
  return ((1U << static_cast<int>(kinds)) | ...);
}

constexpr bool contains(unsigned kinds, AccessKind kind) { return (kinds & set_of(kind)) != 0; }

using enum AccessKind;
constexpr unsigned strong_writes = set_of(strong_write, accumulation, volatile_write, block_write);
constexpr unsigned writes = strong_writes | set_of(write);
constexpr unsigned block_scoped = set_of(block_read, block_write);
constexpr unsigned observers = set_of(strong_read, block_read);

/// The kinds with which this one races, even within a block.
constexpr unsigned conflicts_of(AccessKind kind) {
  switch (kind) {
  case write: return (1U << access_kinds) - 1;
  case read: return writes;
  case volatile_read: return set_of(write, volatile_write);
  case volatile_write: return set_of(write, read, volatile_read, accumulation);
  case accumulation: return set_of(write, read, volatile_write);
  default: return contains(writes, kind) ? set_of(write, read) : set_of(write);
  }
}

/// Those with which it races only from another block, since one of the two has too narrow a scope.
constexpr unsigned distant_conflicts_of(AccessKind kind) {
  const unsigned others = contains(block_scoped, kind) ? ~0U : block_scoped;
  return others & (contains(writes, kind) ? ~0U : writes) & ~conflicts_of(kind);
}

std::string_view verb_of(const Instruction& instruction, AccessKind kind) {
  if (instruction.effect == Effect::atomic)
    return contains(block_scoped, kind) ? "updates it, atomically for its block alone," : "updates it atomically";
  return contains(writes, kind) ? "writes it" : "reads it";
}

/// Two stamps with equal results are one record, seen from lanes equally far from theirs.
constexpr Stamp seen_from(int lane, Stamp stamp) { return stamp - stamp % wave_lanes + (stamp - lane) % wave_lanes; }

template <class Visit>
void for_each_cell(const Shadow& shadow, const Access& access, int lane, Visit visit) {
  const int shift = shadow.cell_shift();
  const std::uint32_t first = access.offsets[lane] >> shift;
  for (std::uint32_t index = 0; index < access.bytes >> shift; ++index)
    if (access.unused_bytes == 0 || (access.unused_bytes >> (index << shift) & 1) == 0)
      visit(first + index);
}

/// The cells of an access whose lanes are consecutive, and each touch the next cell. Most are so.
struct DenseCells {
  std::uint32_t first = 0, count = 0;
  int lane = 0; ///< That of the first.

  DenseCells(const Shadow& shadow, const Access& access) : lane{first_lane(access.lanes)} {
    const std::uint32_t* const offsets = access.offsets;
    const std::uint32_t bytes = access.bytes;
    const std::uint32_t start = offsets[lane] - lane * bytes;
    if (bytes == 1U << shadow.cell_shift() && access.only_lane < 0 &&
        ((access.lanes + lane_bit(lane)) & access.lanes) == 0 &&
        (access.lanes & lanes_where([=](int other) { return offsets[other] != start + other * bytes; })) == 0) {
      first = offsets[lane] >> shadow.cell_shift();
      count = std::popcount(access.lanes);
    }
  }

  /// Whether all their lists are empty, or all are alike, each seen from its own lane.
  [[nodiscard]] bool are_alike(const Stamp* plane, Stamp first_live) const {
    const Stamp* const stamps = plane + first;
    Stamp latest = 0;
    Stamp differences = 0;
    for (std::uint32_t index = 0; index < count; ++index) {
      latest = std::max(latest, stamps[index]);
      differences |= seen_from(static_cast<int>(index), stamps[index]) ^ stamps[0];
    }
    return count != 0 && (latest < first_live || differences == 0);
  }
};

void fit_cells(Shadow& shadow, const Access& access) {
  const std::uint32_t edges = access.unused_bytes ^ access.unused_bytes << 1;
  std::uint32_t multiples = access.bytes;
  for (const int edge : LanesOf{edges})
    multiples |= edge;
  shadow.narrow_cells_to(multiples & -multiples);
}

} // namespace

Stamp* Shadow::plane(AccessKind kind) const { return planes_[std::popcount(kinds_ & (set_of(kind) - 1))].get(); }

Stamp* Shadow::make_plane(AccessKind kind) {
  if (!contains(kinds_, kind)) {
    planes_.insert(planes_.begin() + std::popcount(kinds_ & (set_of(kind) - 1)), std::make_unique<Stamp[]>(cells()));
    kinds_ |= set_of(kind);
  }
  return plane(kind);
}

void Shadow::narrow_cells_to(std::uint32_t bytes) {
  const int halvings = cell_shift_ - std::countr_zero(bytes);
  if (halvings <= 0)
    return;
  cell_shift_ -= halvings;
  for (std::unique_ptr<Stamp[]>& plane : planes_) {
    auto finer = std::make_unique_for_overwrite<Stamp[]>(cells());
    for (std::uint32_t cell = 0; cell < cells(); ++cell)
      finer[cell] = plane[cell >> halvings];
    plane = std::move(finer);
  }
}

Stamp History::older_than(Stamp stamp) const {
  return seen_from(-static_cast<int>(stamp % wave_lanes), record_of(stamp).older);
}

class History::Checking {
public:
  Checking(const History& history, Wave& wave, const Shadow& shadow, const Access& access)
      : history_{history}, wave_{wave}, shadow_{shadow}, access_{access}, memory_{access.instruction->memory},
        dense_{shadow, access} {}

  void against(AccessKind kind) {
    const Stamp* const plane = shadow_.plane(kind);
    if (dense_.are_alike(plane, history_.first_number_ * wave_lanes) &&
        (!history_.is_live(plane[dense_.first]) || is_fine_for_all(kind, dense_.first, dense_.lane)))
      return;
    Stamp known_fine = 0;
    for (const int index : LanesOf{access_.lanes})
      for_each_cell(shadow_, access_, index, [&, lane = access_.lane_of(index)](std::uint32_t cell) {
        if (history_.is_live(plane[cell]) && seen_from(lane, plane[cell]) != known_fine &&
            is_fine_for_all(kind, cell, lane))
          known_fine = seen_from(lane, plane[cell]);
      });
  }

  /// The lanes of one store race with each other too.
  void among_lanes() {
    if (dense_.count != 0)
      return;
    const std::uint32_t* const offsets = access_.offsets;
    std::uint32_t next = 0;
    bool ascends = true;
    for (const int lane : LanesOf{access_.lanes}) {
      ascends &= offsets[lane] >= next;
      next = offsets[lane] + 1;
    }
    for (LaneMask rest = ascends ? 0 : access_.lanes; rest != 0;) {
      const int first = first_lane(rest);
      const LaneMask same = rest & lanes_where([&](int lane) { return offsets[lane] == offsets[first]; });
      rest &= ~same;
      for (const int lane : LanesOf{same & (same - 1)})
        if (wave_.checks().strict || std::memcmp(value_of(lane), value_of(first), access_.bytes) != 0)
          report(race_name(), offsets[lane], lane, {write, {wave_.block->number, 0, wave_.agent()}, first, site()});
    }
  }

private:
  struct Earlier {
    AccessKind kind;
    Author author;
    int lane;
    Site site;
  };

  [[nodiscard]] Earlier earlier(AccessKind kind, Stamp stamp) const {
    return {kind, history_.record_of(stamp).author(), static_cast<int>(stamp % wave_lanes),
            history_.record_of(stamp).site};
  }
  [[nodiscard]] std::string_view race_name() const {
    return access_.address < shared_window ? "race in global memory" : "race in shared memory";
  }
  [[nodiscard]] Site site() const { return access_.site != 0 ? access_.site : wave_.site(*access_.instruction); }
  [[nodiscard]] const std::byte* value_of(int lane) const { return access_.values + std::size_t{access_.bytes} * lane; }

  /// Judges one list. Returns whether it is fine, and would be for any other lane that saw it alike.
  bool is_fine_for_all(AccessKind kind, std::uint32_t cell, int lane) {
    Viewpoint view{wave_, lane, memory_.order != MemoryOrder::weak || memory_.skips_first_cache, kind == read};
    const bool is_distant_only = !contains(conflicts_of(access_.kind), kind);
    // Plain writes are in one list only if their values are equal, so any of them serves a read.
    const bool one_suffices = kind == write && !contains(writes, access_.kind);
    const Stamp head = shadow_.plane(kind)[cell];
    Stamp racing = 0;
    int steps = 0;
    for (Stamp stamp = head; history_.is_live(stamp); stamp = history_.older_than(stamp)) {
      const Author author = history_.record_of(stamp).author();
      const LaneMask lanes = history_.lanes_of(stamp);
      const LaneMask unordered =
          is_distant_only && author.block == wave_.block->number ? 0 : view.unordered(author, lanes);
      if (one_suffices && unordered != lanes) {
        racing = 0;
        break;
      }
      if (unordered == 0)
        continue;
      if (contains(strong_writes, kind) && !is_distant_only && is_observed(stamp, cell, lane))
        return false;
      if (kind != access_.kind && stores_same_constant(stamp))
        continue;
      if (racing == 0)
        racing = stamp - stamp % wave_lanes + first_lane(unordered);
      if (!one_suffices || ++steps == longest_search)
        break;
    }

    const std::uint32_t offset = cell << shadow_.cell_shift();
    if (racing != 0 && kind == write && leaves_value(offset, lane))
      judge_equal_stores(racing, offset, lane);
    else if (racing != 0)
      report(race_name(), offset, lane, earlier(kind, racing));
    else if (memory_.is_non_coherent && access_.kind == read && access_.address < shared_window)
      report("stale read through the read-only cache", offset, lane, earlier(kind, head));
    return racing == 0 && !view.is_particular;
  }

  /// Whether a strong read that came after this write, and so after the older ones, happens before the lane's access.
  bool is_observed(Stamp written, std::uint32_t cell, int lane) {
    Viewpoint view{wave_, lane};
    for (const int kind : LanesOf{shadow_.kinds() & observers})
      for (Stamp stamp = shadow_.plane(AccessKind(kind))[cell]; stamp > written; stamp = history_.older_than(stamp))
        if (const LaneMask lanes = history_.lanes_of(stamp);
            view.unordered(history_.record_of(stamp).author(), lanes) != lanes)
          return true;
    return false;
  }

  /// One thread raises a flag with a plain store, and another with an exchange.
  [[nodiscard]] bool stores_same_constant(Stamp stamp) const {
    return memory_.stored_constant && !wave_.checks().strict &&
           instruction_at(history_.record_of(stamp).site).memory.stored_constant == memory_.stored_constant;
  }

  [[nodiscard]] std::string_view stored_bytes(std::uint32_t offset, int lane) const {
    return {reinterpret_cast<const char*>(value_of(lane)) + (offset - access_.offsets[lane]),
            std::size_t{1} << shadow_.cell_shift()};
  }

  [[nodiscard]] bool leaves_value(std::uint32_t offset, int lane) const {
    return access_.values != nullptr && !wave_.checks().strict &&
           stored_bytes(offset, lane) == std::string_view{reinterpret_cast<const char*>(access_.memory) + offset,
                                                          std::size_t{1} << shadow_.cell_shift()};
  }

  void judge_equal_stores(Stamp stamp, std::uint32_t offset, int lane) {
    const Earlier other = earlier(write, stamp);
    const MemoryAccess& other_memory = instruction_at(other.site).memory;
    const Variation differences = (other.author.block != wave_.block->number ? by_block : 0) |
                                  (other.author.agent != wave_.agent() ? by_wave : 0) |
                                  (other.lane != lane ? by_lane : 0);
    // If one instruction's address varies as its value does, both come from one index, which two threads share.
    const Variation explained = &other_memory == &memory_ ? memory_.address_varies : 0;
    if (((memory_.value_varies | other_memory.value_varies) & differences & ~explained) == 0)
      return;
    // Tiles that overlap at an edge agree on many values, which luck does not explain.
    const auto [entry, is_first] = wave_.launch().equal_stores.try_emplace(
        {race_name(), std::min(site(), other.site), std::max(site(), other.site)});
    if (is_first)
      entry->second = {
          std::string{stored_bytes(offset, lane)},
          std::format("{}\n  their values are equal, but this input cannot show that they must be\n  in the kernel {}",
                      describe_pair(offset, lane, other), wave_.launch().name())};
    else if (entry->second.value != stored_bytes(offset, lane))
      entry->second.finding.clear();
  }

  [[nodiscard]] std::string describe_pair(std::uint32_t offset, int lane, const Earlier& other) const {
    const bool is_in_flight = other.author.time == not_yet || other.author.agent >= first_asynchronous_agent;
    return std::format(": {}\n  {} {}{} at {}\n  {} {} at {}", describe_address(wave_, access_.address + offset),
                       wave_.launch().name_author(other.author, other.lane),
                       verb_of(instruction_at(other.site), other.kind),
                       is_in_flight ? ", with no wait for that to end," : "", describe(other.site), wave_.name(lane),
                       verb_of(*access_.instruction, access_.kind), describe(site()));
  }

  void report(std::string_view kind, std::uint32_t offset, int lane, const Earlier& other) {
    wave_.report(kind, site(), other.site, [&] { return describe_pair(offset, lane, other); });
  }

  const History& history_;
  Wave& wave_;
  const Shadow& shadow_;
  const Access& access_;
  const MemoryAccess& memory_;
  DenseCells dense_;
};

class History::Inserting {
public:
  Inserting(History& history, Wave& wave, const Access& access)
      : history_{history}, wave_{wave}, access_{access},
        author_{access.author.value_or(Author{wave.block->number, wave.block->order.now, wave.agent()})} {
    const Traits& traits = wave.launch().kernel->traits;
    // A later read may have seen a strong write, or a strong read may have seen one: they are not interchangeable.
    may_stand_in_ = access.kind == read || (access.kind != write && !traits.observes);
    only_barriers_order_ = !traits.releases;
  }

  /// Returns the cell's new stamp, for an access by `lanes`, of which `lane` is one.
  Stamp stamp_over(Stamp old, int lane, LaneMask lanes) {
    const Key key{history_.is_live(old) ? seen_from(lane, old) : 0, std::rotr(lanes, lane)};
    if (key != last_key_) {
      Viewpoint view{wave_, lane};
      last_number_ =
          history_.is_live(old) && is_covered(old, lanes) ? 0 : number_of({without_ordered(old, view), key.second});
      last_key_ = view.is_particular ? Key{} : key;
    }
    return last_number_ != 0 ? last_number_ * wave_lanes + lane : old;
  }

  /// Stamps cells whose lists are alike. Returns false if each lane must be asked after all.
  bool stamp_alike(Stamp* plane, const DenseCells cells) {
    const Stamp first = stamp_over(plane[cells.first], cells.lane, lane_bit(cells.lane));
    if (last_key_ == Key{})
      return false;
    if (last_number_ != 0)
      std::iota(plane + cells.first, plane + cells.first + cells.count, first);
    return true;
  }

private:
  using Key = std::pair<Stamp, LaneMask>;

  [[nodiscard]] bool is_covered(Stamp head, LaneMask lanes) const {
    const Record& newest = history_.record_of(head);
    const BlockOrder& order = wave_.block->order;
    if (newest.block != author_.block)
      return may_stand_in_ && wave_.core().has_ended_unreleased(newest.block);
    if (!may_stand_in_ || author_.time > order.now || author_.agent != wave_.agent())
      return false;
    if (only_barriers_order_ && newest.has_two_waves && newest.time >= order.last_barrier && newest.time <= order.now)
      return true;
    const Time since = std::max(order.last_barrier, wave_.order.last_tick);
    for (Stamp stamp = head; lanes != 0 && history_.is_live(stamp); stamp = history_.older_than(stamp)) {
      const Record& record = history_.record_of(stamp);
      if (record.block != author_.block || record.agent != author_.agent || record.time < since ||
          record.time > order.now)
        break;
      lanes &= ~history_.lanes_of(stamp);
    }
    return lanes == 0;
  }

  Stamp without_ordered(Stamp stamp, Viewpoint& view) const {
    for (; history_.is_live(stamp); stamp = history_.older_than(stamp)) {
      const Record& record = history_.record_of(stamp);
      // A read that was put aside is older than what its wave has learnt since, so only its own thread's give way.
      const bool precedes = access_.site != 0
                                ? record.block == author_.block && record.agent == author_.agent &&
                                      record.time <= author_.time && history_.lanes_of(stamp) == lane_bit(view.lane)
                                : view.unordered(record.author(), history_.lanes_of(stamp)) == 0;
      if (!precedes)
        return seen_from(view.lane, stamp);
    }
    return 0;
  }

  std::uint32_t number_of(Key key) {
    for (const auto& [made_for, number] : std::span{made_}.first(std::min(made_count_, made_.size())))
      if (made_for == key)
        return number;
    if (history_.next_number() == most_records)
      wave_.fail(Fault::launch_failure, "too large a launch", *access_.instruction, first_lane(access_.lanes),
                 "makes one access more than the 2^27 of whole waves that the checker can remember");
    if (site_ == 0)
      site_ = access_.site != 0 ? access_.site : wave_.site(*access_.instruction);
    const Record* const older = key.first != 0 ? &history_.record_of(key.first) : nullptr;
    const bool has_two_waves = older != nullptr && older->block == author_.block &&
                               older->time >= wave_.block->order.last_barrier &&
                               (older->agent != author_.agent || older->has_two_waves);
    made_[made_count_++ % made_.size()] = {key, history_.next_number()};
    history_.records_.push_back(
        {site_, author_.block, author_.time, key.second, key.first, author_.agent, has_two_waves});
    return history_.next_number() - 1;
  }

  History& history_;
  Wave& wave_;
  const Access& access_;
  Author author_;
  bool may_stand_in_, only_barriers_order_;
  Site site_ = 0;
  Key last_key_;
  std::uint32_t last_number_ = 0; ///< 0 if the cell stays as it is.
  std::array<std::pair<Key, std::uint32_t>, 8> made_;
  std::size_t made_count_ = 0;
};

void History::check(Wave& wave, Shadow& shadow, const Access& access) {
  const unsigned kinds = shadow.kinds() & (conflicts_of(access.kind) | distant_conflicts_of(access.kind));
  if (kinds == 0 && access.kind != write)
    return;
  fit_cells(shadow, access);
  Checking checking{*this, wave, shadow, access};
  for (const int kind : LanesOf{kinds})
    checking.against(AccessKind(kind));
  if (access.kind == write && access.values != nullptr)
    checking.among_lanes();
}

void History::insert(Wave& wave, Shadow& shadow, const Access& access) {
  fit_cells(shadow, access);
  Stamp* const plane = shadow.make_plane(access.kind);

  // A plain write comes after all the others, or has been reported. An update that is used has seen the strong writes.
  const bool sees_writes = access.instruction->effect == Effect::atomic && access.instruction->memory.is_result_used;
  const unsigned superseded = access.kind == write                         ? ~set_of(write)
                              : sees_writes && access.kind == strong_write ? strong_writes & ~block_scoped
                                                                           : 0;
  const DenseCells dense{shadow, access};
  for (const int kind : LanesOf{shadow.kinds() & superseded}) {
    Stamp* const other = shadow.plane(AccessKind(kind));
    std::fill_n(other + dense.first, dense.count, 0);
    for (const int lane : LanesOf{dense.count == 0 ? access.lanes : 0})
      for_each_cell(shadow, access, lane, [&](std::uint32_t cell) { other[cell] = 0; });
  }

  Inserting inserting{*this, wave, access};
  const bool is_done = dense.are_alike(plane, first_number_ * wave_lanes) && inserting.stamp_alike(plane, dense);
  for (LaneMask rest = is_done ? 0 : access.lanes; rest != 0;) {
    const int lane = first_lane(rest);
    LaneMask neighbours = 0; // of one address
    do
      neighbours |= rest & -rest;
    while ((rest &= rest - 1) != 0 && access.offsets[first_lane(rest)] == access.offsets[lane]);
    for_each_cell(shadow, access, lane, [&](std::uint32_t cell) {
      plane[cell] = inserting.stamp_over(plane[cell], access.lane_of(lane),
                                         access.only_lane >= 0 ? lane_bit(access.only_lane) : neighbours);
    });
  }

  if (sees_writes && access.kind == block_write) {
    Access as_read = access;
    as_read.kind = block_read;
    insert(wave, shadow, as_read);
  }
}

bool History::forget() {
  const bool has_room = next_number() < most_records / 2;
  first_number_ = has_room ? next_number() : 1;
  records_.clear();
  return has_room;
}

void History::set_author(std::uint32_t first, std::uint32_t end, const Author& author) {
  for (std::uint32_t number = std::max(first, first_number_); number < end; ++number)
    if (Record& record = records_[number - first_number_];
        record.time == not_yet) // reads that were put aside lie between
      std::tie(record.block, record.time, record.agent) = std::tie(author.block, author.time, author.agent);
}

void History::add_touches(const Shadow& shadow, std::uint64_t address, std::uint32_t bytes,
                          std::vector<Touch>& touches) const {
  const int shift = shadow.cell_shift();
  for (const int kind : LanesOf{shadow.kinds()}) {
    const Stamp* const plane = shadow.plane(AccessKind(kind));
    const std::size_t first_touch = touches.size();
    for (std::uint32_t cell = 0, end = 0; cell < shadow.cells(); cell = end) {
      end = std::find_if(plane + cell, plane + shadow.cells(),
                         [own = plane[cell]](Stamp other) { return (own ^ other) >= wave_lanes; }) -
            plane;
      if (!is_live(plane[cell]))
        continue;
      const Touch touch{address + (cell << shift), std::min(end << shift, bytes) - (cell << shift),
                        contains(writes, AccessKind(kind)),
                        !contains(set_of(read, write) | block_scoped, AccessKind(kind)), record_of(plane[cell]).site};
      if (touches.size() > first_touch && touches.back().site == touch.site &&
          touches.back().address + touches.back().bytes == touch.address)
        touches.back().bytes += touch.bytes;
      else
        touches.push_back(touch);
    }
  }
}

} // namespace weft::machine
