#include "machine/launch.hpp"

#include "machine/core.hpp"
#include "machine/variables.hpp"

#include <sched.h>

#include <algorithm>
#include <format>
#include <future>

namespace weft::machine {
namespace {

/// A trial whose threads keep waiting for this many rounds needs the host or another stream, and is given up.
constexpr std::size_t most_idle_rounds_of_a_trial = 32;
constexpr std::uint64_t least_threads_for_a_core = 2048, reversed_window = 64;

std::atomic<int> unfinished_launches = 0;

std::uint64_t usable_cores() {
  cpu_set_t set;
  return sched_getaffinity(0, sizeof set, &set) == 0 ? CPU_COUNT(&set) : 1;
}

std::string name_position(const Triple& index, const Triple& lengths) {
  if (lengths[2] > 1)
    return std::format("({}, {}, {})", index[0], index[1], index[2]);
  return lengths[1] > 1 ? std::format("({}, {})", index[0], index[1]) : std::to_string(index[0]);
}

} // namespace

int Card::resident_blocks(std::uint32_t threads, std::uint64_t shared_bytes, int shared_room) {
  const std::uint64_t by_threads = threads_per_multiprocessor / round_up(threads, wave_lanes);
  const std::uint64_t by_shared = shared_room / round_up(shared_bytes + first_shared_address, 128);
  return static_cast<int>(std::min<std::uint64_t>({blocks_per_multiprocessor, by_threads, by_shared}));
}

int Card::most_threads(const Kernel& kernel) {
  const FunctionText& text = *kernel.entry->text;
  const Triple most = text.required_threads.value_or(text.most_threads.value_or(Triple{threads_per_block, 1, 1}));
  return static_cast<int>(std::min<std::uint64_t>(volume(most), threads_per_block));
}

std::string LaunchRequest::shape_flaw() const {
  const bool is_for_amd = kernel->entry->module->text().is_for_amd;
  Triple most_blocks_along{(1U << 31) - 1, 65535, 65535};
  for (std::size_t axis = 0; is_for_amd && axis < block.size(); ++axis) // AMD counts threads
    most_blocks_along[axis] = ~0U / std::max(block[axis], 1U);
  if (volume(grid) == 0 || !std::ranges::equal(grid, most_blocks_along, std::less_equal{}))
    return std::format("the grid {} is empty, or past {}", name_position(grid, grid),
                       name_position(most_blocks_along, most_blocks_along));
  if (const int most = Card::most_threads(*kernel);
      volume(block) == 0 || std::cmp_greater(volume(block), most) || std::ranges::max(block) > Card::threads_per_block)
    return std::format("the block {} is empty, or has more than {} threads", name_position(block, block), most);
  if (block[2] > 64 && !is_for_amd)
    return std::format("the block {} has more than 64 threads on its third axis", name_position(block, block));
  if (const Triple required = kernel->entry->text->required_threads.value_or(block); block != required)
    return std::format("the block is {}, and the kernel needs {}", name_position(block, block),
                       name_position(required, required));
  return "";
}

std::string LaunchRequest::cluster_flaw(bool allows_large_clusters) const {
  const std::uint64_t most = allows_large_clusters ? 16 : 8;
  if (volume(cluster) == 0 || volume(cluster) > most ||
      cluster != kernel->entry->text->required_cluster.value_or(cluster))
    return std::format("the cluster {} is empty, has more than {} blocks, or is not the kernel's",
                       name_position(cluster, cluster), most);
  if (grid[0] % cluster[0] != 0 || grid[1] % cluster[1] != 0 || grid[2] % cluster[2] != 0)
    return std::format("the cluster {} does not divide the grid", name_position(cluster, cluster));
  return "";
}

bool LaunchRequest::fits_card_at_once() const {
  return std::cmp_less_equal(
      volume(grid), capacity.resident_blocks(volume(block), kernel->static_shared_bytes + dynamic_shared_bytes));
}

Launch::Launch(LaunchRequest request) : LaunchRequest{std::move(request)} {
  ++unfinished_launches;
  for (int variable = -1; variable < std::ssize(kernel->entry->variables); ++variable)
    shared_ranges_.push_back(find_shared_range(*kernel->entry, variable));
}

Launch::~Launch() { --unfinished_launches; }

Range Launch::find_shared_range(const Function& function, int variable) const {
  if (variable < 0 || function.variables[variable].space != Space::shared)
    return {kernel->traits.uses_reserved_shared_memory ? 0 : first_shared_address, shared_end()};
  const Variable& own = *function.variables[variable].variable;
  const std::uint32_t first = kernel->shared_addresses.at(&own);
  return {first, own.is_external ? shared_end() : first + static_cast<std::uint32_t>(own.bytes)};
}

std::uint64_t Launch::resident_clusters() const {
  return capacity.resident_blocks(threads(), shared_end() - first_shared_address) / volume(cluster);
}

std::optional<std::uint32_t> Launch::take_cluster(Schedule schedule) {
  const std::uint64_t count = volume(grid) / volume(cluster);
  const std::uint64_t turn = clusters_taken_++;
  if (turn >= count)
    return std::nullopt;
  if (schedule != Schedule::reversed)
    return turn;
  // The card starts blocks in order, and programs rely on it. So only those that it would hold together change places.
  const std::uint64_t window = std::clamp<std::uint64_t>(resident_clusters() / 2, 1, reversed_window);
  const std::uint64_t last_window = std::max<std::uint64_t>(count / window, 1) - 1;
  const std::uint64_t first = std::min(turn / window, last_window) * window;
  const std::uint64_t end = turn / window >= last_window ? count : first + window;
  return end - 1 - (turn - first);
}

Triple Launch::block_index(std::uint32_t block_number) const {
  const Triple outer = position_of(block_number / volume(cluster), quotient(grid, cluster));
  const Triple inner = position_of(block_number % volume(cluster), cluster);
  return {outer[0] * cluster[0] + inner[0], outer[1] * cluster[1] + inner[1], outer[2] * cluster[2] + inner[2]};
}

std::string Launch::name_block(std::uint32_t block_number) const {
  if (dialect == Dialect::cuda)
    return "block " + name_position(block_index(block_number), grid);
  return "program " + name_position(quotient(block_index(block_number), cluster), quotient(grid, cluster));
}

std::string Launch::name_author(const Author& author, int lane) const {
  const std::string block_name = name_block(author.block);
  if (author.agent >= first_mbarrier_agent)
    return std::format("a copy into {}", block_name);
  if (author.agent >= first_warpgroup_agent)
    return std::format("warpgroup {} of {}", author.agent - first_warpgroup_agent, block_name);
  const Triple thread = position_of((author.agent - first_wave_agent) * wave_lanes + lane, block);
  return std::format("thread {} of {}", name_position(thread, block), block_name);
}

std::string Launch::name() const {
  const bool names_width = is_for_amd && dialect == Dialect::cuda;
  return source_name(kernel->entry->text->name) + (!names_width     ? ""
                                                   : has_wide_waves ? ", with waves of 64"
                                                                    : ", with waves of 32");
}

void Launch::note_fault(Fault fault) {
  if (!has_stopped())
    fault_ = fault;
}

bool Launch::tries_schedules() const {
  return checks.races && (kernel->traits.observes || kernel->traits.sees_divergence) && volume(grid) * threads() > 1;
}

double Launch::share_done() const {
  const double of_run =
      std::min(1.0, static_cast<double>(clusters_taken_ * volume(cluster)) / static_cast<double>(volume(grid)));
  return std::max(runs_started_ - 1 + of_run, 0.0) / (tries_schedules() ? 3 : 1);
}

void Launch::start(Schedule schedule) {
  const std::uint64_t worthwhile =
      std::min(volume(grid) * threads() / least_threads_for_a_core, volume(grid) / volume(cluster));
  const std::uint64_t count = checks.any() || !keeps_results || worthwhile < 2
                                  ? 1
                                  : std::min({worthwhile, usable_cores(), resident_clusters()});
  cores_.clear();
  for (std::uint64_t index = 0; index < count; ++index)
    cores_.push_back(std::make_unique<Core>(*this, schedule, (resident_clusters() + index) / count));
  clusters_taken_ = 0;
  ++runs_started_;
  changes_seen_ = ~std::uint64_t{0};
}

/// Returns whether the kernel has ended. If not, it notes for how long nothing has changed.
bool Launch::run_cores() {
  std::vector<std::future<bool>> others;
  for (const std::unique_ptr<Core>& core : std::span{cores_}.subspan(1))
    others.push_back(std::async(std::launch::async, &Core::run, core.get()));
  bool has_ended = cores_[0]->run();
  for (std::future<bool>& other : others)
    has_ended &= other.get();
  if (has_ended || has_stopped() || cores_[0]->has_failed())
    return true;

  std::uint64_t changes = 0;
  std::uint64_t state = 0;
  for (const std::unique_ptr<Core>& core : cores_) {
    changes += core->changes;
    state += core->hash_of_state();
  }
  if (std::exchange(changes_seen_, changes) != changes) {
    states_seen_.clear();
    waiting_since_ = std::chrono::steady_clock::now();
  }
  is_stationary_ = !states_seen_.insert(state).second;
  return false;
}

void Launch::try_schedule(Schedule schedule) {
  start(schedule);
  while (!run_cores())
    if (is_stationary_ || states_seen_.size() > most_idle_rounds_of_a_trial) {
      if (is_stationary_ && !cores_[0]->polls_host())
        cores_[0]->report_deadlock();
      break;
    }
}

void Launch::try_twin(const Twin& other) {
  LaunchRequest request = *this;
  request.kernel = other.kernel;
  VariableAddresses own_variables =
      place_variables(other.kernel->entry->module->text(), *memory, device, other.variables);
  request.variables = &own_variables;
  request.checks = {.races = false, .barriers = false, .masks = false, .uninitialised = false, .alignment = false};
  request.keeps_results = false;
  request.is_twin = true;
  {
    Launch trial{std::move(request)};
    trial.try_schedule(Schedule::natural);
    for (const auto& [key, text] : trial.trial_findings)
      if (std::get<1>(key) != 0 && instruction_at(std::get<1>(key)).name == "weft.subscript")
        trial_findings.try_emplace(key, text);
  }
  for (const auto& [variable, address] : own_variables) // such as its strings
    if (!other.variables.contains(variable))
      memory->free(*memory->find(address));
}

bool Launch::advance() {
  if (cores_.empty()) {
    if (twin)
      try_twin(*twin);
    if (tries_schedules())
      for (const Schedule schedule : {Schedule::reversed, Schedule::interleaved})
        try_schedule(schedule);
    start(Schedule::natural);
  }
  if (!run_cores()) {
    if (is_stationary_) // it waits for something outside, in any order
      std::erase_if(trial_findings, [](const auto& finding) { return std::get<0>(finding.first) == "deadlock"; });
    return false;
  }
  finish();
  return true;
}

bool Launch::has_waited_too_long() const {
  // A loop that counts its turns may be a long search, and the host may be slow to raise a flag.
  const bool is_surely_stuck = is_stationary_ && std::ranges::none_of(cores_, &Core::polls_host);
  return std::chrono::steady_clock::now() - waiting_since_ > (is_surely_stuck ? 1 : 30) * deadlock_time;
}

void Launch::end_as_deadlock() {
  for (const std::unique_ptr<Core>& core : cores_)
    core->report_deadlock();
  note_fault(Fault::launch_failure);
  finish();
}

void Launch::withdraw(const Allocation& allocation) {
  for (const std::unique_ptr<Core>& core : cores_)
    core->pages.shut(allocation);
}

void Launch::finish() {
  for (const auto& [key, stores] : equal_stores)
    if (!stores.finding.empty())
      trial_findings.try_emplace(key, stores.finding);
  for (const auto& [key, text] : trial_findings)
    findings->tell(std::get<0>(key), std::get<1>(key), std::get<2>(key), [&] { return text; });
  for (const std::unique_ptr<Core>& core : cores_)
    core->pages.close(core->history, touches_, unfinished_launches == 1);
  cores_.clear();
  for (Allocation* const allocation : freed_by_kernel)
    memory->free(*allocation);
}

} // namespace weft::machine
