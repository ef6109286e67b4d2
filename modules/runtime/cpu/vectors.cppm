// The host's vector instructions.
module;
#include <weft/attributes.hpp>
export module weft.runtime:vectors;
import weft.prelude.standard;
import weft.core;

namespace weft {

#if defined(__x86_64__) && !defined(WEFT_DEVICE_PASS)
// Without FMA, so that a user's arithmetic rounds as it does in the baseline build.
template <class Function>
[[gnu::target("avx2"), gnu::flatten]] void run_with_avx2(const Function& function) {
  function();
}

template <class Function>
[[clang::minsize, gnu::noinline]] void run_compactly(const Function& function) {
  function();
}
#endif

} // namespace weft

export namespace weft::detail {

/// Calls `function`, which must be always-inline, compiled for the widest vectors that this processor has. An x86
/// without AVX2 is rare, and calls `fallback`, which may be simpler so as to compile sooner.
template <std::invocable Function, std::invocable Fallback>
void with_widest_vectors(const Function& function, [[maybe_unused]] const Fallback& fallback) {
#if defined(__x86_64__) && !defined(WEFT_DEVICE_PASS)
  if (__builtin_cpu_supports("avx2"))
    run_with_avx2(function);
  else
    run_compactly(fallback);
#else
  function();
#endif
}

template <std::invocable Function>
void with_widest_vectors(const Function& function) {
  with_widest_vectors(function, function);
}

/// Copies bytes with stores that bypass the cache. Call `fence_streaming_stores` before another thread reads them.
void stream_bytes(const void* source, void* destination, std::size_t bytes) noexcept;
void fence_streaming_stores() noexcept;

/// A result of this size would only flush the cache, so it is better streamed past it.
inline constexpr Index smallest_streamed_bytes = Index{16} << 20;

} // namespace weft::detail
