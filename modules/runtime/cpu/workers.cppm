export module weft.runtime:workers;
import weft.prelude.standard;
import weft.core;

namespace weft {
void run_tasks(Index count, void (*run)(const void* context, Index task), const void* context);
} // namespace weft

export namespace weft::detail {

/// Returns the number of threads that `Cpu` and the emulated `Gpu` use: one per core that the process may run on.
[[nodiscard]] int cpu_thread_count() noexcept;

/// Sets what the calling thread does before each of its tasks, and returns what it did. That may throw, to stop the
/// rest.
using InterruptCheck = void (*)();
InterruptCheck set_interrupt_check(InterruptCheck check) noexcept;

/// Calls `function(task)` for each task in `[0, count)`, on the caller and the idle workers, and returns
/// when all have finished. Calls may nest and run at once. The first exception stops the rest and is rethrown.
template <std::invocable<Index> Function>
void parallel_for(Index count, const Function& function) {
  run_tasks(count, [](const void* erased, Index task) { (*static_cast<const Function*>(erased))(task); }, &function);
}

/// What to heed when cutting work up for the workers.
struct PieceRule {
  Index least = 1;       ///< A smaller piece is not worth waking a thread.
  Index multiple = 1;    ///< Of every piece but the last.
  Index per_thread = 16; ///< Several pieces for each thread even out their speeds.
};

/// Returns the size of the pieces of `count` items.
[[nodiscard]] Index piece_size(Index count, const PieceRule& rule);

/// Calls `piece(begin, end)` for pieces that cover `[0, count)`, as `parallel_for` calls its function.
template <std::invocable<Index, Index> Piece>
void for_each_piece(Index count, const PieceRule& rule, const Piece& piece) {
  const Index size = piece_size(count, rule);
  parallel_for(ceil_div(count, size), [&](Index task) { piece(task * size, std::min(count, (task + 1) * size)); });
}

} // namespace weft::detail
