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
//   - An atomic on the word around a narrower value, beside plain accesses of its neighbours.
//   - A write over what another block read before a barrier, after seeing a strong store that it made later.
//   - The block that draws the last ticket, after a fence by each of the others, needs no fence of its own, unless a
//     line that it reads may be in a cache, since some block read from it before it drew.
//   - Threads that fence and then synchronise with the one that raises the flag.
//   - A strong or uncached access after a relaxed read of the flag, with no fence. It cannot hit a stale line.
// Where the model finds no race, but the result depends on timing, these are reported:
//   - A volatile read of shared memory that is not polled, or one that starts an update, beside a volatile write.
//   - A volatile write beside atomics that only accumulate.
//
// Triton's code has no lanes that part, so a wave's accesses are in order. And where a tensor has fewer elements than
// its block has threads, several waves load each, and only the first stores. So a load that races with a store of its
// own block only makes the value undefined, which is a finding where it is used. That needs the storing wave to run
// first, as it does in the natural schedule alone: in the others, such a store after a load is let pass.
//
// history.cpp says which accesses are remembered: none that still matters is forgotten. machine/asynchronous.hpp and
// proxies.hpp have the rules for asynchronous work.
//
// The limits: a race is found whichever access comes first, but not on a path that none of the schedules takes. A
// compare-and-swap that fails releases as if it had written. `fence.sc` orders no more than `fence.acq_rel`. The scope
// of a cluster is taken for the device's.
#include "check/races.hpp"

#include "check/advice.hpp"
#include "check/cells.hpp"
#include "check/proxies.hpp"
#include "machine/core.hpp"

#include <bitset>
#include <cstring>
#include <format>

namespace weft::machine {
namespace {

using namespace cells;

constexpr int longest_search = 1024;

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
  if (instruction.engine == Engine::mbarrier)
    return "uses it";
  if (instruction.effect == Effect::atomic)
    return contains(block_scoped, kind) ? "updates it, atomically for its block alone," : "updates it atomically";
  return contains(writes, kind) ? "writes it" : "reads it";
}

} // namespace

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
    fine_records_ = {};
    for_each_cell(shadow_, access_, [&, plane](std::uint32_t cell, int index) {
      if (const std::uint32_t record = plane[cell] / wave_lanes; fine_records_[record % fine_records_.size()] == record)
        return;
      const int lane = access_.lane_of(index);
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
    for (LaneMask rest = ascends || are_all_apart() ? 0 : access_.lanes; rest != 0;) {
      const int first = first_lane(rest);
      const LaneMask same = rest & lanes_where([&](int lane) { return offsets[lane] == offsets[first]; });
      rest &= ~same;
      for (const int lane : LanesOf{same & (same - 1)})
        if (wave_.checks().strict || loses_updates() ||
            std::memcmp(value_of(lane), value_of(first), access_.bytes) != 0)
          report(race_name(), offsets[lane], lane, {write, {wave_.block->number, 0, wave_.agent()}, first, site()});
    }
  }

private:
  struct Earlier {
    AccessKind kind;
    Author author;
    int lane;
    Site site;
    std::uint32_t record = 0;
  };

  /// It may fail to see that they are. A swizzle only permutes the places within some rows.
  [[nodiscard]] bool are_all_apart() const {
    std::bitset<2048> is_taken;
    for (const int shift = std::countr_zero(access_.bytes); const int lane : LanesOf{access_.lanes})
      is_taken[(access_.offsets[lane] >> shift) % is_taken.size()] = true;
    return std::cmp_equal(is_taken.count(), std::popcount(access_.lanes));
  }

  [[nodiscard]] Earlier earlier(AccessKind kind, Stamp stamp) const {
    return {kind, history_.record_of(stamp).author(), static_cast<int>(stamp % wave_lanes),
            history_.record_of(stamp).site, stamp / wave_lanes};
  }
  [[nodiscard]] std::string_view race_name() const {
    return access_.address < shared_window ? "race in global memory" : "race in shared memory";
  }
  [[nodiscard]] Site site() const { return access_.site != 0 ? access_.site : wave_.site(*access_.instruction); }
  [[nodiscard]] const std::byte* value_of(int lane) const { return access_.values + std::size_t{access_.bytes} * lane; }

  /// Judges one list. Returns whether it is fine, and would be for any other lane that saw it alike.
  [[gnu::noinline]] bool is_fine_for_all(AccessKind kind, std::uint32_t cell, int lane) {
    Viewpoint view{wave_, lane, memory_.order != MemoryOrder::weak || memory_.skips_first_cache, kind == read,
                   !access_.may_be_cached};
    const bool is_distant_only = !contains(conflicts_of(access_.kind), kind);
    // Plain writes are in one list only if their values are equal, so any of them serves a read.
    const bool one_suffices = kind == write && !contains(writes, access_.kind);
    const Stamp head = shadow_.plane(kind)[cell];
    Stamp racing = 0;
    int steps = 0;
    for (Stamp stamp = head; history_.is_live(stamp); stamp = history_.older_than(stamp)) {
      const Author author = history_.record_of(stamp).author();
      if (author == ended_work_)
        continue;
      const LaneMask lanes = history_.lanes_of(stamp);
      const LaneMask unordered =
          is_distant_only && author.block == wave_.block->number ? 0 : view.unordered(author, lanes);
      if (unordered != lanes && is_by_async_proxy())
        check_proxy(view, kind, stamp, cell);
      view.rests_on_lanes |= unordered != 0;
      if (unordered == 0 && author.agent >= first_asynchronous_agent && !one_suffices && !is_distant_only &&
          access_.only_lane >= 0)
        ended_work_ = author;
      if (one_suffices && unordered != lanes) {
        racing = 0;
        break;
      }
      if (unordered == 0)
        continue;
      if (contains(strong_writes, kind) && !is_distant_only && is_observed(stamp, cell, lane))
        return false;
      if (kind != access_.kind && raises_same_flag(stamp, cell << shadow_.cell_shift(), lane))
        return false;
      if (may_be_peek(kind, stamp) || may_be_spare_copy(kind, author))
        continue;
      if (racing == 0)
        racing = stamp - stamp % wave_lanes + first_lane(unordered);
      if (!one_suffices || ++steps == longest_search)
        break;
    }

    const std::uint32_t offset = cell << shadow_.cell_shift();
    if (racing != 0 && kind == write && leaves_value(offset, lane))
      judge_equal_stores(racing, offset, lane);
    else if (racing != 0 && access_.raced != nullptr && is_by_threads_of_block(history_.record_of(racing).author()))
      defer(offset, lane, earlier(kind, racing));
    else if (racing != 0)
      report(race_name(), offset, lane, earlier(kind, racing));
    else if (memory_.is_non_coherent && access_.kind == read && access_.address < shared_window)
      report("stale read through the read-only cache", offset, lane, earlier(kind, head));
    const bool serves_other_lanes = racing == 0 && (!view.is_particular || access_.only_lane >= 0);
    if (serves_other_lanes && !view.rests_on_lanes)
      fine_records_[head / wave_lanes % fine_records_.size()] = head / wave_lanes;
    return serves_other_lanes;
  }

  [[nodiscard]] bool is_by_async_proxy() const {
    return access_.author && access_.instruction->engine >= Engine::bulk_copy;
  }

  void check_proxy(Viewpoint& view, AccessKind kind, Stamp stamp, std::uint32_t cell) {
    Earlier other = earlier(kind, stamp);
    const bool is_global = access_.address < shared_window;
    const LaneMask unfenced =
        other.author.agent >= first_asynchronous_agent
            ? 0
            : without_proxy_fence(view, other.site, other.author, history_.lanes_of(stamp),
                                  is_global ? Space::global : Space::shared, access_.kind == write);
    if (unfenced == 0)
      return;
    other.lane = first_lane(unfenced);
    wave_.report(race_name(), site(), other.site, [&] {
      return std::format("{}\n  missing: a fence.proxy.async{} after the first, and before the barrier or the second",
                         describe_pair(cell << shadow_.cell_shift(), view.lane, other), is_global ? ".global" : "");
    });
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

  /// Where each atomic is a call, only the calls that led to one show whether a read is a look before it.
  [[nodiscard]] bool may_be_peek(AccessKind kind, Stamp stamp) const {
    if (!wave_.frame->function->module->text().is_for_debugging || (kind != read && access_.kind != read))
      return false;
    const Site other = history_.record_of(stamp).site;
    const auto [look, update] = kind == read ? std::pair{other, site()} : std::pair{site(), other};
    if (instruction_at(update).effect != Effect::atomic ||
        instruction_at(update).memory.operation < AtomicOperation::min)
      return false;
    const auto [first, last] = where_they_part(look, update);
    return first < last &&
           std::none_of(first, last, [](const Instruction& between) { return between.flow == Flow::barrier; });
  }

  [[nodiscard]] bool is_by_threads_of_block(const Author& author) const {
    return author.block == wave_.block->number && author.agent < first_asynchronous_agent;
  }

  [[nodiscard]] bool may_be_spare_copy(AccessKind kind, const Author& author) const {
    return kind == read && wave_.launch().dialect == Dialect::triton && wave_.core().is_trial() &&
           access_.address < shared_window && is_by_threads_of_block(author);
  }

  void defer(std::uint32_t offset, int lane, const Earlier& other) {
    std::vector<DeferredRace>& races = wave_.launch().deferred_races;
    const auto found = std::ranges::find_if(
        races, [&](const DeferredRace& race) { return race.read == site() && race.write == other.site; });
    *access_.raced = {access_.raced->lanes | lane_bit(lane), static_cast<std::uint32_t>(found - races.begin())};
    if (found == races.end())
      races.push_back({site(), other.site, describe_pair(offset, lane, other)});
  }

  /// One thread raises a flag with a plain store, and another with an exchange.
  [[nodiscard]] bool raises_same_flag(Stamp stamp, std::uint32_t offset, int lane) const {
    if (memory_.value_varies != 0 || !leaves_value(offset, lane))
      return false;
    const Instruction& other = instruction_at(history_.record_of(stamp).site);
    return other.memory.value_varies == 0 &&
           (other.effect == Effect::store || other.memory.operation == AtomicOperation::exch);
  }

  [[nodiscard]] std::string_view stored_bytes(std::uint32_t offset, int lane) const {
    return {reinterpret_cast<const char*>(value_of(lane)) + (offset - access_.offsets[lane]),
            std::size_t{1} << shadow_.cell_shift()};
  }

  /// In lock step, all the loads of `*total += 1` come before its stores, which are then equal.
  [[nodiscard]] bool loses_updates() const {
    const Launch& launch = wave_.launch();
    return memory_.ends_update && launch.is_for_amd && launch.dialect == Dialect::cuda && !is_within_algorithms(site());
  }

  [[nodiscard]] bool leaves_value(std::uint32_t offset, int lane) const {
    return access_.values != nullptr && !wave_.checks().strict && !loses_updates() &&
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
    // So it is with two instructions whose addresses both follow the block, as those of a tile and of its edge do.
    const Variation of_addresses = memory_.address_varies & other_memory.address_varies;
    const Variation explained = (&other_memory == &memory_ && !memory_.only_address_follows_loop) ||
                                        (of_addresses & differences & by_block) != 0
                                    ? of_addresses
                                    : 0;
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

  [[nodiscard]] bool involves_engine(const Earlier& other) const {
    return access_.instruction->engine != Engine::thread || instruction_at(other.site).engine != Engine::thread;
  }

  [[nodiscard]] std::string describe_pair(std::uint32_t offset, int lane, const Earlier& other) const {
    const auto deed = [&](const Instruction& instruction, AccessKind kind) {
      return involves_engine(other) ? std::format("{} by {}", verb_of(instruction, kind),
                                                  !wave_.launch().is_for_amd           ? instruction.name
                                                  : instruction.engine == Engine::copy ? "a load to LDS"
                                                                                       : "a plain access")
                                    : std::string{verb_of(instruction, kind)};
    };
    return std::format(": {}\n  {} {} at {}\n  {} {} at {}", describe_address(wave_, access_.address + offset),
                       wave_.launch().name_author(other.author, other.lane),
                       deed(instruction_at(other.site), other.kind), describe(other.site), wave_.name(lane),
                       deed(*access_.instruction, access_.kind), describe(site()));
  }

  void report(std::string_view kind, std::uint32_t offset, int lane, const Earlier& other) {
    wave_.report(kind, site(), other.site, [&] {
      return describe_pair(offset, lane, other) +
             (involves_engine(other) && other.record != 0
                  ? "\n  missing: " + missing_between(wave_, instruction_at(other.site), other.author, history_,
                                                      other.record, access_.author)
                  : "");
    });
  }

  const History& history_;
  Wave& wave_;
  const Shadow& shadow_;
  const Access& access_;
  const MemoryAccess& memory_;
  DenseCells dense_;
  std::optional<Author> ended_work_;           ///< Asynchronous work that is known to come before this access.
  std::array<std::uint32_t, 16> fine_records_; ///< Their lists are fine for all lanes of this access.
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

} // namespace weft::machine
