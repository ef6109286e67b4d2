// Runs the threads of one block in a fixed order, until they end or must wait for another block.
module;
#include <csetjmp>
#include <weft/emulator/abi.hpp>
module weft.emulator:block_run;
import weft.prelude.standard;
import weft.runtime;
import :checker;
import :launch;
import :ordering;
import :waves;

namespace weft::emulator {

class BlockRun;

/// The block that this thread of the host is running, if any.
inline thread_local constinit BlockRun* running_block = nullptr;

/// It serves one block after another.
class BlockRun {
public:
  enum class State : std::uint8_t { fresh, stalled, at_grid_barrier, ended };

  /// Without a checker, it runs the kernel's code that has no hooks.
  BlockRun(Launch& launch, Checker* checker);
  BlockRun(const BlockRun&) = delete;
  BlockRun& operator=(const BlockRun&) = delete;

  void assign(Index number);

  /// Returns whether a thread has ended or has polled a new value.
  bool run(bool waits_for_stalled);

  void open_grid_barrier() { is_grid_barrier_open_ = true; }
  [[nodiscard]] State state() const { return state_; }

  /// Returns a thread that keeps the block from ending, and one that waits for it if there is one.
  [[nodiscard]] std::pair<Deed, std::optional<Deed>> waiters() const;

  // For the thread that is running.
  [[nodiscard]] Thread& thread() const { return *current_; }
  [[nodiscard]] const BlockValues& values() const { return values_; }
  void* allocate_frame(std::size_t bytes);
  void free_after_launch(void* pointer, std::size_t bytes) { launch_.free_at_end(pointer, bytes); }
  void report_fault(std::string_view kind, const std::string& subject);
  [[noreturn]] void stop();

private:
  [[nodiscard]] Actor actor_of(const Thread& thread) const { return {thread.site, thread.number, number_}; }
  [[nodiscard]] bool is_private(std::uintptr_t address) const;

  State advance(bool waits_for_stalled);
  void resume(Wave& wave, Lanes group);
  void run_group(Wave& wave, Lanes group);
  void check_mask(const Wave& wave, Lanes group);
  void release_stuck_lanes(Wave& wave);
  void check_barrier(const Thread& lead);
  void pass_barrier();

  Launch& launch_;
  BlockValues values_;
  std::vector<Thread> threads_;
  std::vector<Wave> waves_;
  std::vector<std::vector<CacheLine>> shared_memory_;
  std::vector<std::byte*> shared_slots_;
  std::vector<CacheLine> frames_;
  CheckedBlock checked_;

  Index number_ = 0;
  State state_ = State::ended;
  Thread* current_ = nullptr;
  bool has_progressed_ = false;
  bool is_grid_barrier_open_ = false;
  std::uintptr_t stack_top_ = 0;
  std::jmp_buf stopped_; ///< Kernels are full of functions that no exception may pass.
};

} // namespace weft::emulator
