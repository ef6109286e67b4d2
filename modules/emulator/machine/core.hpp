// Runs clusters of a launch on one thread of the host. A checked launch has one core.
//
// A cluster runs to its end, unless it waits for another. It then sleeps until an address that it polled changes, and
// others start, as many as the card would hold. When none can run, all sleepers get a turn, since a loop may poll more
// than was seen.
#pragma once
#include "machine/pages.hpp"
#include "machine/wave.hpp"

#include <list>

namespace weft::machine {

class Core {
public:
  Core(Launch& own_launch, Schedule own_schedule, std::uint64_t most_clusters);
  Core(const Core&) = delete;
  Core& operator=(const Core&) = delete;
  ~Core();

  /// Returns true when its work has ended, or false after a round in which all waited and nothing changed.
  bool run();

  [[nodiscard]] bool is_trial() const { return schedule != Schedule::natural || launch.is_twin; }
  [[nodiscard]] bool keeps_results() const { return !is_trial() && launch.keeps_results; }
  void stop_if_told() const {
    if (launch.has_stopped())
      throw Stopped{};
  }
  [[nodiscard]] bool has_failed() const { return has_failed_; }
  [[nodiscard]] bool polls_host() const { return polls_host_; }
  void report(std::string_view kind, Site site, Site other, const std::function<std::string()>& text) const;
  [[nodiscard]] std::uint64_t hash_of_state() const;
  void report_deadlock();

  [[nodiscard]] bool has_ended_unreleased(std::uint32_t block) const {
    return block < ended_unreleased_.size() && ended_unreleased_[block];
  }

  /// The cluster is to be woken when the value at this global address changes.
  void watch(Cluster& cluster, std::uint64_t address, bool is_host_visible);
  void note_change(std::uint64_t address);

  Launch& launch;
  const Schedule schedule;
  Pages pages;
  History history;
  Releases releases;
  std::uint64_t changes = 0;
  std::vector<Allocation*> trial_allocations;
  std::uint64_t freed_heap_bytes = 0;

private:
  enum class Turn : std::uint8_t { ended, interrupted, waiting };

  Cluster* choose_cluster();
  Cluster* start_new_cluster();
  unsigned run_round(Cluster& cluster) const;
  Turn take_turn(Cluster& cluster);
  void retire(Cluster& cluster);
  void wake(Cluster& cluster);
  [[noreturn]] void stop_at_barriers(Cluster& cluster);

  std::uint64_t most_clusters_, live_clusters_ = 0, turns_since_start_ = 0;
  std::list<Cluster> clusters_;
  std::vector<Cluster*> idle_;
  std::deque<Cluster*> ready_;
  std::unordered_map<std::uint64_t, std::vector<Cluster*>> watchers_;
  std::vector<bool> ended_unreleased_;
  bool is_new_ones_turn_ = false, has_failed_ = false, polls_host_ = false;
};

/// How a wave's turn ended.
enum class WaveTurn : std::uint8_t { ended, blocked, spinning, interrupted };

/// Returns those of the lanes at an instruction that its guard lets run it.
[[gnu::always_inline]] inline LaneMask guarded_lanes(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  if (UndefinedRegisters& undefined = wave.frame->undefined; undefined.any()) [[unlikely]] {
    undefined.spoil_what_is_due(instruction, lanes);
    if (instruction.is_guarded)
      judge_guard(wave, instruction, lanes);
  }
  return instruction.is_guarded ? lanes & (wave.predicate(instruction.guard.slot) ^ instruction.guard_flip) : lanes;
}

[[gnu::always_inline]] inline void carry_out(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  if (wave.frame->undefined.any()) [[unlikely]]
    execute_with_undefined(wave, instruction, lanes);
  else
    instruction.execute(wave, instruction, lanes);
}

WaveTurn run_wave(Wave& wave);
/// Runs both halves of one of AMD's waves, if this is the first.
WaveTurn run_in_lock_step(Wave& wave);

inline constexpr std::uint32_t loops_in_a_turn = 1 << 22, loops_between_stops = 1 << 10;

/// The wave's lanes have all gathered at barrier instructions.
void arrive_at_barrier(Wave& wave);
/// A wave has exited, and barriers no longer wait for it.
void leave_barriers(Wave& wave);

/// The `operation` of a barrier instruction. Its inputs are the barrier, the count of threads or 0, and a predicate.
enum class BarrierOperation : std::uint8_t { sync, arrive, popc, and_, or_ };
inline constexpr std::uint32_t aligned_barrier = 1; ///< Its `immediate`, if all threads must be at one instruction.

void arrive_at_cluster_barrier(Wave& wave, const Instruction& instruction, LaneMask lanes);
void wait_at_cluster_barrier(Wave& wave, const Instruction& instruction, LaneMask lanes);

} // namespace weft::machine
