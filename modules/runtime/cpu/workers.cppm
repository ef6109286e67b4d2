module;
#include <weft/attributes.hpp>
export module weft.runtime:workers;
import weft.prelude.standard;
import weft.core;

namespace weft {
void run_tasks(Index count, void (*run)(const void* context, Index task), const void* context);

#if defined(__x86_64__) && !defined(WEFT_DEVICE_PASS)
// Without FMA, so that a user's arithmetic rounds as it does in the baseline build.
template <class Function>
[[gnu::target("avx2"), gnu::flatten]] void run_with_avx2(const Function& function) {
  function();
}
#endif
} // namespace weft

export namespace weft {

/// Returns the number of threads that `Cpu` and the emulated `Gpu` use: one per core that the process may run on.
[[nodiscard]] int cpu_thread_count() noexcept;

namespace detail {

/// Calls `function(task)` for each task in `[0, count)`, on the caller and the idle workers, and returns
/// when all have finished. Calls may nest and run at once. The first exception stops the rest and is rethrown.
template <std::invocable<Index> Function>
void parallel_for(Index count, const Function& function) {
  run_tasks(count, [](const void* erased, Index task) { (*static_cast<const Function*>(erased))(task); }, &function);
}

/// Calls `function`, which must be always-inline, compiled for the widest vectors that this processor has.
template <std::invocable Function>
void with_widest_vectors(const Function& function) {
#if defined(__x86_64__) && !defined(WEFT_DEVICE_PASS)
  if (__builtin_cpu_supports("avx2"))
    return run_with_avx2(function);
#endif
  function();
}

/// Copies bytes with stores that bypass the cache. Call `finish_streaming` before another thread reads them.
void stream_bytes(const void* source, void* destination, std::size_t bytes) noexcept;
void finish_streaming() noexcept;

/// A result of this size would only flush the cache, so it is better streamed past it.
inline constexpr Index smallest_streamed_bytes = Index{16} << 20;

} // namespace detail
} // namespace weft
