// Races between the work of streams and graphs, and between that and the host.
//
// Each piece of work has a vector clock over the streams, and leaves the ranges that it touched. Those are kept, by
// page, until the host has waited for the work, since all that it queues later comes after. The host's threads count as
// one.
#pragma once
#include "check/races.hpp"

namespace weft::machine {

/// A stream's work, or a chain of a graph's nodes, is numbered from 1.
struct Timeline {
  std::string name;
  std::uint64_t queued = 0, done = 0;
  std::uint64_t forgotten = 0;          ///< Nothing up to here can race any more.
  std::uint64_t before_early_start = 0; ///< What is done when the next kernel starts, if that may start early.
};

class StreamClock {
public:
  using Entry = std::pair<std::shared_ptr<Timeline>, std::uint64_t>;

  void join(const StreamClock& other);
  void include(const Entry& entry);
  /// Forgets a timeline's work after that number.
  void lower(const Entry& entry);
  [[nodiscard]] bool covers(const Timeline& timeline, std::uint64_t number) const;
  [[nodiscard]] bool is_done() const;
  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }

private:
  std::vector<Entry> entries_;
};

struct Work {
  std::string name;
  std::shared_ptr<Timeline> timeline;
  std::uint64_t number;

  [[nodiscard]] bool precedes(const StreamClock& clock) const { return clock.covers(*timeline, number); }
};

class GlobalMemory;

class StreamRaces {
public:
  explicit StreamRaces(GlobalMemory& memory) : memory_{memory} {}

  /// Compares work that has run with all that its clock does not cover.
  void add(const std::shared_ptr<const Work>& work, const StreamClock& clock, std::span<const Touch> touches,
           bool has_releases);

  /// The host has waited for this much. With `is_idle`, no work is queued, so that can be forgotten.
  void settle(const StreamClock& waited, bool is_idle);
  void forget_all();
  void forget(std::uint64_t address, std::uint64_t bytes);

  /// A thread of the host has faulted on a page that was protected. The page is open until `guard_again`. If the
  /// host reads a kernel's flag, this returns what that kernel came after, with the kernel itself.
  StreamClock note_host_access(std::uint64_t address, bool writes, const StreamClock& waited);
  /// A page on which the host keeps faulting is left open, since each fault takes microseconds.
  void guard_again(const StreamClock& waited);
  [[nodiscard]] bool guards_any() const { return !protection_.empty(); }
  [[nodiscard]] bool guards(std::uint64_t address) const;

private:
  struct Run {
    std::uint16_t first, end;
    Site site;

    bool operator==(const Run&) const = default;
  };
  struct Mark {
    std::shared_ptr<const Work> work;
    bool writes, is_strong, has_releases;
    std::vector<Run> runs; ///< In order.
  };
  struct Conflict {
    std::uint64_t address;
    Mark earlier, later; ///< Each with the one run that matters.
  };

  void report(const Conflict& conflict) const;
  void protect(std::uint64_t page, const StreamClock& waited);
  void apply_protection();

  GlobalMemory& memory_;
  std::unordered_map<std::uint64_t, std::vector<Mark>> marks_;  ///< By page.
  std::map<std::uint64_t, int> protection_, wanted_protection_; ///< Of the pages that the host may not freely use.
  std::unordered_map<std::uint64_t, int> faults_;               ///< By page.
  std::vector<std::uint64_t> opened_;
  std::unordered_map<const Work*, StreamClock> flag_clocks_;
};

} // namespace weft::machine
