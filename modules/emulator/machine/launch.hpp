// One launch of a kernel, as the host's side sees it.
#pragma once
#include "check/computations.hpp"
#include "check/shared_races.hpp"
#include "machine/memory.hpp"
#include "machine/texture.hpp"
#include "ptx/module.hpp"

#include <atomic>
#include <chrono>
#include <mutex>
#include <unordered_set>

namespace weft::machine {

class Core;

/// The machine is an H100 SXM.
struct Card {
  static constexpr int multiprocessors = 132, kilohertz = 1'980'000;
  static constexpr int blocks_per_multiprocessor = 32, threads_per_multiprocessor = 2048, threads_per_block = 1024;
  static constexpr int shared_per_multiprocessor = 228 << 10, shared_per_block = 48 << 10,
                       most_shared_per_block = 227 << 10, amd_shared_per_block = 64 << 10;

  /// PTX does not say how many registers a kernel takes, so this is the most that any assembler could reach.
  [[nodiscard]] static int resident_blocks(std::uint32_t threads, std::uint64_t shared_bytes,
                                           int shared_room = shared_per_multiprocessor);
  [[nodiscard]] static int most_threads(const Kernel& kernel);
};

/// What decides how many blocks may wait for each other.
struct Capacity {
  int multiprocessors = Card::multiprocessors, shared_per_multiprocessor = Card::shared_per_multiprocessor;

  /// An MI300X, or a Radeon RX 7900 XTX. AMD reserves no shared memory, so the room has the machine's own on top.
  [[nodiscard]] static Capacity of_amd(bool has_wide_waves) {
    return {has_wide_waves ? 304 : 48, Card::amd_shared_per_block + static_cast<int>(first_shared_address)};
  }
  [[nodiscard]] int resident_blocks(std::uint32_t threads, std::uint64_t shared_bytes) const {
    return multiprocessors * Card::resident_blocks(threads, shared_bytes, shared_per_multiprocessor);
  }
};

/// How a launch ended. After a fault the card fails all later calls. Any other finding leaves the program to go on.
enum class Fault : std::uint8_t {
  none,
  launch_failure,
  illegal_address,
  misaligned_address,
  illegal_instruction,
  assertion
};

[[nodiscard]] constexpr std::uint64_t volume(const Triple& lengths) {
  return std::uint64_t{lengths[0]} * lengths[1] * lengths[2];
}

/// Whose conventions the code keeps. check/races.cpp says what Triton's change.
enum class Dialect : std::uint8_t { cuda, triton };

using VariableAddresses = std::unordered_map<const Variable*, std::uint64_t>;

/// Returns room for a kernel's parameters. A load may be wider than what it uses.
[[nodiscard]] inline std::vector<std::byte> blank_parameters(const Function& entry) {
  return std::vector<std::byte>(round_up(entry.parameter_bytes, 16) + 48);
}

/// The same kernel from another compiler. See host/twins.hpp.
struct Twin {
  const Kernel* kernel;
  VariableAddresses variables = {};
};

struct LaunchRequest {
  static constexpr std::uint64_t most_blocks = (1ULL << 32) - 1, grid_barrier_bytes = 64;

  [[nodiscard]] bool fits_card_at_once() const;
  /// These return the rule that it breaks, if any.
  [[nodiscard]] std::string shape_flaw() const;
  [[nodiscard]] std::string cluster_flaw(bool allows_large_clusters) const;

  const Kernel* kernel = nullptr;
  Triple grid{1, 1, 1}, block{1, 1, 1}, cluster{1, 1, 1};
  bool has_explicit_cluster = false;
  bool may_start_early = false; ///< While the kernel before it in its stream still runs.
  std::uint32_t dynamic_shared_bytes = 0;
  std::vector<std::byte> parameters;

  GlobalMemory* memory = nullptr;
  const VariableAddresses* variables = nullptr; ///< On this device.
  const Textures* textures = nullptr;
  int device = 0;
  std::uint32_t peers = 0; ///< As bits: the devices whose memory it may touch.
  std::uint64_t heap_bytes = 0, grid_barrier = 0, number = 0;
  std::uint64_t start_nanoseconds = 0;
  Capacity capacity;
  Checks checks;
  std::chrono::duration<double> deadlock_time{2}; ///< For which a state must repeat.
  Dialect dialect = Dialect::cuda;
  Findings* findings = &findings_of_process();

  std::optional<Twin> twin;
  bool is_twin = false;
  bool is_direct = false;    ///< It is in no stream, and runs on borrowed memory.
  bool keeps_results = true; ///< If not, it is only checked.
  /// Is asked about an address of the host's that `memory` does not know. It may return null.
  std::function<Allocation*(std::uint64_t)> adopt_around;
};

/// The order in which threads run. A checked kernel whose result may depend on it is tried in the first two, on copies
/// of what it writes. Only the last counts.
enum class Schedule : std::uint8_t {
  reversed,    ///< Later blocks, waves and lanes go first.
  interleaved, ///< A few blocks take turns at each atomic, and lanes that have parted stay apart.
  natural
};

using FindingKey = std::tuple<std::string_view, Site, Site>;

/// Two instructions have stored one value in one place. It is a finding unless they agree on another too.
struct EqualStores {
  std::string value, finding;
};

/// A read has raced with a write of its own block. It is a finding if the value is used.
struct DeferredRace {
  Site read, write;
  std::string text;
};

class Launch : public LaunchRequest {
public:
  explicit Launch(LaunchRequest request);
  Launch(const Launch&) = delete;
  Launch& operator=(const Launch&) = delete;
  ~Launch();

  /// Runs until the kernel ends, which it returns, or all its threads wait for something that they cannot bring about.
  bool advance();
  /// For a launch that waits: whether its state repeats, and whether it has waited for longer than a right one would.
  [[nodiscard]] bool is_stationary() const { return is_stationary_; }
  [[nodiscard]] bool has_waited_too_long() const;
  void end_as_deadlock();
  void withdraw(const Allocation& allocation);

  /// These two may be called from any thread.
  void stop() { note_fault(Fault::launch_failure); }
  [[nodiscard]] double share_done() const;

  /// For a launch that has ended.
  [[nodiscard]] Fault fault() const { return fault_; }
  [[nodiscard]] std::vector<Touch> take_touches() { return std::move(touches_); }

  // The rest is for its cores.
  const bool is_for_amd = kernel->entry->module->text().is_for_amd;
  const bool has_wide_waves = kernel->entry->module->text().has_wide_waves;
  [[nodiscard]] std::uint32_t threads() const { return static_cast<std::uint32_t>(volume(block)); }
  [[nodiscard]] std::uint32_t shared_end() const { return kernel->dynamic_shared_address + dynamic_shared_bytes; }
  /// Returns the addresses of one of a function's variables, or all of shared memory for anything else.
  [[nodiscard]] Range shared_range(const Function& function, int variable) const {
    return &function == kernel->entry ? shared_ranges_[variable + 1] : find_shared_range(function, variable);
  }
  [[nodiscard]] std::uint64_t resident_clusters() const;
  /// Returns the number of the next cluster to start, if any is left.
  std::optional<std::uint32_t> take_cluster(Schedule schedule);
  [[nodiscard]] Triple block_index(std::uint32_t block_number) const;
  [[nodiscard]] std::string name_block(std::uint32_t block_number) const;
  [[nodiscard]] std::string name_author(const Author& author, int lane) const;
  [[nodiscard]] std::string name() const;
  void note_fault(Fault fault);
  [[nodiscard]] bool has_stopped() const { return fault_ != Fault::none; }

  /// Held for whatever the cores share, such as the memory's tables.
  std::mutex mutex;
  /// They are told last, so that only what needs another schedule is said to.
  std::map<FindingKey, std::string> trial_findings;
  std::map<FindingKey, EqualStores> equal_stores;
  std::vector<DeferredRace> deferred_races;
  std::unordered_map<const Instruction*, std::optional<Computation>> computations;
  /// For a launch that may start early: what it touches before its wait, and the blocks that free the next kernel then.
  std::vector<Touch> early_touches;
  std::uint64_t early_freeing_blocks = 0;
  std::unordered_set<Allocation*> freed_by_kernel; ///< They go when it ends, since its pages point to them.

private:
  [[nodiscard]] Range find_shared_range(const Function& function, int variable) const;
  [[nodiscard]] bool tries_schedules() const;
  void start(Schedule schedule);
  bool run_cores();
  void try_schedule(Schedule schedule);
  void try_twin(const Twin& other);
  void finish();

  std::vector<Range> shared_ranges_;
  std::vector<std::unique_ptr<Core>> cores_;
  std::atomic<std::uint64_t> clusters_taken_ = 0;
  std::atomic<int> runs_started_ = 0;
  std::atomic<Fault> fault_ = Fault::none;
  std::vector<Touch> touches_;

  std::uint64_t changes_seen_ = 0;
  std::unordered_set<std::uint64_t> states_seen_; ///< Since the last change of memory.
  bool is_stationary_ = false;
  std::chrono::steady_clock::time_point waiting_since_;
};

} // namespace weft::machine
