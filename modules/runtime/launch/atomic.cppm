module;
#include <weft/attributes.hpp>
export module weft.runtime:atomic;
import weft.prelude.standard;

namespace weft {

/// The types that every platform can add atomically.
template <class T>
concept AtomicNumber = (std::integral<T> || std::floating_point<T>) && (sizeof(T) == 4 || sizeof(T) == 8);

} // namespace weft

export namespace weft {

/// Adds `value` to `*target` atomically, on the `Gpu` or the `Cpu`, and returns the old value.
template <AtomicNumber T>
WEFT_INLINE T atomic_add(T* target, std::type_identity_t<T> value) {
  // Without this, AMD would use an instruction for floats that can lose updates in pinned and managed memory.
  [[clang::atomic(fine_grained_memory, remote_memory)]] {
    return __scoped_atomic_fetch_add(target, value, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
  }
}

} // namespace weft
