// For weft's own arithmetic on the host, which asks for each fused multiply-add that it wants.
module;
#include <weft/attributes.hpp>
export module weft.kernel:fused_vectors;
import weft.prelude.standard;
import weft.tensor;

// A loop may ask for vectors whatever its body is. Without debug information, Clang would warn of that here.
#pragma clang diagnostic ignored "-Wpass-failed"

namespace weft {

#if defined(__x86_64__) && !defined(WEFT_DEVICE_PASS)
// Under the name x86-64-v4, Clang would keep to half of each vector.
template <class Function>
[[gnu::target("arch=x86-64-v3,avx512f,avx512bw,avx512dq,avx512vl"), clang::min_vector_width(512), gnu::flatten]] void
run_with_avx512(const Function& function) {
  function.template operator()<64>();
}

template <class Function>
[[gnu::target("arch=x86-64-v3"), gnu::flatten]] void run_with_fma(const Function& function) {
  function.template operator()<32>();
}

template <class Function>
[[clang::minsize, gnu::noinline]] void run_without_fma(const Function& function) {
  function.template operator()<16>();
}
#endif

} // namespace weft

export namespace weft::detail {

/// Calls `function<Bytes>()`, which must be always-inline, compiled for this processor's widest vectors of at most
/// `MostBytes`. Each width more takes time to compile.
template <int MostBytes = 64, class Function>
void with_fused_vectors(const Function& function) {
#if defined(__x86_64__) && !defined(WEFT_DEVICE_PASS)
  if constexpr (MostBytes >= 64)
    if (__builtin_cpu_supports("x86-64-v4"))
      return run_with_avx512(function);
  __builtin_cpu_supports("x86-64-v3") ? run_with_fma(function) : run_without_fma(function);
#else
  function.template operator()<16>();
#endif
}

/// Calls `use(number)` for the numbers below `count`, which must not depend on each other, within `with_fused_vectors`.
/// A long body waits for its own results, so the widest vectors go two at a time. Their masks then serve for the rest.
template <int Bytes>
WEFT_INLINE void each_in_vectors(Index count, const auto& use) {
  if constexpr (Bytes == 64) {
#pragma clang loop vectorize(assume_safety) vectorize_width(16) vectorize_predicate(enable) interleave_count(1)        \
    unroll(disable)
    for (Index number = 0; number < count; ++number)
      use(number);
  } else {
    WEFT_VECTORISE_ON_HOST
    for (Index number = 0; number < count; ++number)
      use(number);
  }
}

/// The same for a count that is a power of two. However wide the vectors are, no loop is left.
template <int Count>
WEFT_INLINE void each_in_one_vector(const auto& use) {
#pragma clang loop vectorize(assume_safety) vectorize_width(Count) interleave_count(1) unroll(disable)
  for (Index number = 0; number < Count; ++number)
    use(number);
}

} // namespace weft::detail
