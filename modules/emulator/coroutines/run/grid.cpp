// Runs the blocks of a launch. A checked one runs them in order on one core, so its findings are the same on every run.
module;
#include <weft/emulator/host.hpp>
module weft.emulator;
import weft.prelude.ranges;
import weft.prelude.standard;
import weft.runtime;
import :block_run;
import :checker;
import :launch;

namespace weft::emulator {
namespace {

using Clock = std::chrono::steady_clock;

/// About as many as a large GPU runs at once. A block that waits for one beyond them would wait for ever there too.
constexpr Index most_running_threads = Index{1} << 18;
constexpr Index most_running_blocks = 4096;

// In passes over the running blocks without progress: when more blocks start, and when nothing more can be hoped of
// that.
constexpr int passes_before_more_blocks = 2;
constexpr int passes_before_despair = 8;
/// More blocks also start after so many passes, since a thread may do work while it spins.
constexpr int passes_between_starts = 64;

/// What the workers of one launch share.
struct Grid {
  Launch& launch;
  Index blocks = volume(launch.configuration.grid);
  std::atomic<Index> next_block = 0;
  std::atomic<int> busy_workers = 0; ///< Those whose blocks are not all stalled.
};

/// Usually it has one block at a time. It starts more only while those that it has are waiting.
class Worker {
public:
  Worker(Grid& grid, Checker* checker) : grid_{grid}, launch_{grid.launch}, checker_{checker} { ++grid_.busy_workers; }
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() { set_busy(false); }

  void run() {
    for (int pass = 1; !launch_.is_stopped; ++pass) {
      const bool wants_more = idle_passes_ >= passes_before_more_blocks || pass % passes_between_starts == 0;
      if (launch_.configuration.is_cooperative)
        start_blocks(grid_.blocks);
      else if (running_.empty() || wants_more)
        start_blocks(std::clamp<Index>(2 * std::ssize(running_), 1, capacity()));
      if (running_.empty())
        break;
      run_each_block();
      if (running_.empty())
        pass = 0;
      else if (!launch_.is_stopped)
        watch_waiting_blocks();
    }
    if (checker_ != nullptr)
      checker_->judge_stores();
  }

private:
  [[nodiscard]] Index capacity() const {
    return std::min(most_running_blocks, most_running_threads / volume(launch_.configuration.block));
  }

  void start_blocks(Index wanted) {
    while (std::ssize(running_) < wanted && grid_.next_block < grid_.blocks) {
      const Index number = grid_.next_block++;
      if (number >= grid_.blocks)
        return;
      if (spare_.empty())
        spare_.push_back(&all_.emplace_back(launch_, checker_));
      running_.push_back(spare_.back());
      spare_.pop_back();
      running_.back()->assign(number);
      idle_passes_ = 0;
    }
  }

  void run_each_block() {
    bool has_progressed = false;
    for (BlockRun* const block : running_) {
      if (launch_.is_stopped)
        return;
      has_progressed |= block->run(idle_passes_ < passes_before_despair);
      if (block->state() == BlockRun::State::ended)
        spare_.push_back(block);
    }
    std::erase_if(running_, [](const BlockRun* block) { return block->state() == BlockRun::State::ended; });
    idle_passes_ = has_progressed ? 0 : std::min(idle_passes_ + 1, 2 * passes_before_despair);
    set_busy(idle_passes_ < 2 * passes_before_despair);
    if (running_.empty() && checker_ != nullptr)
      checker_->pause();
  }

  void watch_waiting_blocks() {
    const auto is_stalled = [](const BlockRun* block) { return block->state() == BlockRun::State::stalled; };
    const auto stalled = ranges::find_if(running_, is_stalled);
    if (const auto waiting = ranges::find_if(running_, [&](auto* block) { return !is_stalled(block); });
        waiting != running_.end() && !launch_.configuration.is_cooperative)
      return stop(**waiting, "divergent barrier", "only a cooperative launch can wait for its whole grid");
    if (stalled == running_.end())
      return pass_grid_barrier();

    if (grid_.busy_workers > 0)
      last_hope_ = Clock::now();
    else if (std::chrono::duration<double>{Clock::now() - last_hope_}.count() > launch_.options.deadlock_seconds)
      return stop(**stalled, "deadlock", "every running thread waits, and the memory that they watch does not change");
    if (!is_busy_)
      std::this_thread::sleep_for(std::chrono::microseconds{100});
  }

  void pass_grid_barrier() {
    if (std::ssize(running_) < grid_.blocks)
      return stop(*running_.front(), "divergent barrier", "a block has ended while the others wait for the whole grid");
    if (checker_ != nullptr)
      checker_->ordering.pass_grid_barrier();
    for (BlockRun* const block : running_)
      block->open_grid_barrier();
    idle_passes_ = 0;
  }

  void stop(const BlockRun& block, std::string_view kind, const char* subject) {
    const auto [first, second] = block.waiters();
    launch_.report(kind, first, second, [&] { return std::string{subject}; });
    launch_.is_stopped = true;
  }

  void set_busy(bool is_busy) {
    if (is_busy != is_busy_)
      grid_.busy_workers += is_busy ? 1 : -1;
    is_busy_ = is_busy;
  }

  Grid& grid_;
  Launch& launch_;
  Checker* checker_;
  std::deque<BlockRun> all_;
  std::vector<BlockRun*> running_;
  std::vector<BlockRun*> spare_;
  int idle_passes_ = 0;
  bool is_busy_ = true;
  Clock::time_point last_hope_ = Clock::now();
};

} // namespace

void run_grid(Launch& launch) {
  Grid grid{launch};
  const auto work = [&](Checker* checker) { detail::emulation::run_as_kernel([&] { Worker{grid, checker}.run(); }); };
  if (launch.is_checked()) {
    Checker checker{launch};
    work(&checker);
    return launch.drop_consequences();
  }
  launch.regions->mark_all_written();
  const Index workers =
      launch.configuration.is_cooperative ? 1 : std::min<Index>(detail::cpu_thread_count(), grid.blocks);
  detail::parallel_for(workers, [&](Index) { work(nullptr); });
}

} // namespace weft::emulator
