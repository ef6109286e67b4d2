#include "machine/core.hpp"

#include "check/deadlocks.hpp"

#include <algorithm>
#include <format>
#include <ranges>

namespace weft::machine {
namespace {

constexpr std::uint64_t interleaved_clusters = 4, most_turns_without_a_start = 1 << 14;
constexpr std::uint32_t yields_in_a_turn = 64, most_patience = 256;

} // namespace

Core::Core(Launch& own_launch, Schedule own_schedule, std::uint64_t most_clusters)
    : launch{own_launch}, schedule{own_schedule}, pages{own_launch, !keeps_results()}, most_clusters_{most_clusters} {}

Core::~Core() {
  for (Allocation* const allocation : trial_allocations)
    launch.memory->free(*allocation);
}

void Core::report(std::string_view kind, Site site, Site other, const std::function<std::string()>& text) const {
  const auto whole = [&] { return std::format("{}\n  in the kernel {}", text(), launch.name()); };
  if (!is_trial()) {
    launch.findings->tell(kind, site, other, whole);
  } else if (const auto [finding, is_new] = launch.trial_findings.try_emplace({kind, site, other}); is_new) {
    finding->second = whole() + (schedule == Schedule::reversed      ? ", when later threads run first"
                                 : schedule == Schedule::interleaved ? ", when threads take turns"
                                                                     : "");
  }
}

void Core::watch(Cluster& cluster, std::uint64_t address, bool is_host_visible) {
  polls_host_ |= is_host_visible;
  if (std::vector<Cluster*>& watchers = watchers_[address]; watchers.empty() || watchers.back() != &cluster)
    watchers.push_back(&cluster);
}

void Core::note_change(std::uint64_t address) {
  ++changes;
  if (!watchers_.empty())
    if (const auto watchers = watchers_.extract(address))
      for (Cluster* const cluster : watchers.mapped())
        wake(*cluster);
}

void Core::wake(Cluster& cluster) {
  if (std::exchange(cluster.is_asleep, false))
    ready_.push_back(&cluster);
}

Cluster* Core::start_new_cluster() {
  const std::optional<std::uint32_t> number =
      live_clusters_ < most_clusters_ ? launch.take_cluster(schedule) : std::nullopt;
  if (!number)
    return nullptr;
  if (idle_.empty())
    idle_.push_back(&clusters_.emplace_back(*this));
  Cluster* const cluster = idle_.back();
  idle_.pop_back();
  ++live_clusters_;
  turns_since_start_ = 0;
  start_cluster(*cluster, *number);
  return cluster;
}

Cluster* Core::choose_cluster() {
  is_new_ones_turn_ = !is_new_ones_turn_;
  // Those that take turns may all be busy with a wait that counts its own turns in memory.
  const bool is_overdue = ++turns_since_start_ > most_turns_without_a_start;
  const bool prefers_new =
      schedule == Schedule::interleaved ? live_clusters_ < interleaved_clusters || is_overdue : is_new_ones_turn_;
  if (Cluster* const cluster = ready_.empty() || prefers_new ? start_new_cluster() : nullptr)
    return cluster;
  if (ready_.empty())
    return nullptr;
  Cluster* const cluster = ready_.front();
  ready_.pop_front();
  return cluster;
}

/// Gives each wave a turn, and returns how those ended, as bits.
unsigned Core::run_round(Cluster& cluster) const {
  unsigned outcomes = 0;
  const auto run_all = [&](auto order) {
    for (Block& block : cluster.blocks | order)
      for (Wave& wave : block.waves | order)
        outcomes |= 1U << static_cast<int>(run_wave(wave));
  };
  schedule == Schedule::reversed ? run_all(std::views::reverse) : run_all(std::views::all);
  return outcomes;
}

Core::Turn Core::take_turn(Cluster& cluster) {
  for (cluster.far_yields = 0;;) {
    stop_if_told();
    const std::uint64_t changes_before = changes;
    const std::uint64_t events_before = cluster.events;
    const unsigned outcomes = run_round(cluster);
    const auto some = [&](WaveTurn outcome) { return (outcomes >> static_cast<int>(outcome) & 1) != 0; };
    const bool has_yielded = some(WaveTurn::spinning) || some(WaveTurn::interrupted);
    if (!has_yielded && !some(WaveTurn::blocked))
      return Turn::ended;

    if (changes == changes_before && cluster.events == events_before && !some(WaveTurn::interrupted)) {
      if (!has_yielded)
        stop_at_barriers(cluster);
      return Turn::waiting;
    }
    // A loop that waits may pass barriers, or poll many addresses in turn.
    cluster.idle_rounds = changes != changes_before ? 0 : cluster.idle_rounds + (has_yielded ? 1 : 0);
    if (cluster.idle_rounds == yields_in_a_turn) {
      cluster.idle_rounds = 0;
      return Turn::waiting;
    }
    if (cluster.far_yields >= (schedule == Schedule::interleaved ? 1 : yields_in_a_turn))
      return Turn::interrupted;
  }
}

void Core::retire(Cluster& cluster) {
  for (const Block& block : cluster.blocks)
    if (launch.checks.races && !block.order.has_released_to_device && cluster.blocks.size() == 1) {
      if (block.number >= ended_unreleased_.size())
        ended_unreleased_.resize(2 * std::size_t{block.number} + 1);
      ended_unreleased_[block.number] = true;
    }
  idle_.push_back(&cluster);
  --live_clusters_;
  ++changes;
}

bool Core::run() try {
  for (std::optional<std::uint64_t> changes_at_last_round; !launch.has_stopped();) {
    if (Cluster* const cluster = choose_cluster()) {
      const Turn turn = take_turn(*cluster);
      if (turn == Turn::ended)
        retire(*cluster);
      else if (turn == Turn::interrupted)
        ready_.push_back(cluster);
      else
        cluster->is_asleep = true;
      continue;
    }
    if (live_clusters_ == 0)
      break;
    if (std::exchange(changes_at_last_round, changes) == changes)
      return false;
    watchers_.clear();
    for (Cluster& cluster : clusters_) {
      for (Block& block : cluster.blocks)
        for (Wave& wave : block.waves)
          wave.polling.patience = std::min(2 * wave.polling.patience, most_patience);
      wake(cluster);
    }
  }
  return true;
} catch (const Stopped&) {
  return has_failed_ = true;
}

void Core::stop_at_barriers(Cluster& cluster) {
  Waiters waiters;
  waiters.add(cluster);
  waiters.report(*this, "no barrier at which threads wait can be completed");
  if (!is_trial())
    launch.note_fault(Fault::launch_failure);
  throw Stopped{};
}

std::uint64_t Core::hash_of_state() const {
  std::uint64_t hash = 0;
  for (const Cluster& cluster : clusters_)
    for (const Block& block : cluster.blocks)
      for (const Wave& wave : block.waves)
        for (const Path& path : wave.paths) {
          const auto& registers = path.frame->registers;
          const std::string_view bytes{reinterpret_cast<const char*>(registers.data()), registers.size() * slot_bytes};
          hash = hash * 31 + std::hash<std::string_view>{}(bytes) + path.pc + wave.polling.patience;
        }
  return hash;
}

void Core::report_deadlock() {
  Waiters waiters;
  for (Cluster& cluster : clusters_)
    waiters.add(cluster);
  const std::uint64_t resident = launch.resident_clusters() * volume(launch.cluster);
  const bool is_card_full = live_clusters_ == most_clusters_ && volume(launch.grid) > resident;
  waiters.report(*this, is_card_full ? std::format("the card holds {} of the {} blocks at once, and all of those wait",
                                                   resident, volume(launch.grid))
                                     : "all threads wait for memory that does not change");
}

} // namespace weft::machine
