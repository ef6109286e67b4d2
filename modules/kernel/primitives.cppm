// Atomics and memory instructions, with a portable form of each.
module;
#include <weft/attributes.hpp>
export module weft.kernel:primitives;
import weft.prelude.standard;
import weft.runtime;

export namespace weft::detail {

template <std::integral T>
WEFT_INLINE T atomic_min(T* target, std::type_identity_t<T> value) {
  return __scoped_atomic_fetch_min(target, value, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
}

template <std::integral T>
WEFT_INLINE T atomic_max(T* target, std::type_identity_t<T> value) {
  return __scoped_atomic_fetch_max(target, value, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
}

/// Many threads may do it at one place, since it looks first.
template <std::integral T>
WEFT_INLINE void raise_atomically(T& known, std::type_identity_t<T> value) {
  if (value > __atomic_load_n(&known, __ATOMIC_RELAXED))
    atomic_max(&known, value);
}

template <std::integral T>
WEFT_INLINE T atomic_or(T* target, std::type_identity_t<T> value) {
  return __scoped_atomic_fetch_or(target, value, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
}

/// Returns four of the eight bytes of two words. Each digit of `choice` numbers one, from 0 to 7, the lowest first.
WEFT_INLINE std::uint32_t pick_bytes(std::uint32_t low, std::uint32_t high, std::uint32_t choice) {
#ifdef __CUDA_ARCH__
  return __nvvm_prmt(low, high, choice);
#else
  const auto pick = [=](std::uint32_t place) WEFT_INLINED {
    const std::uint32_t byte = choice >> 4 * place & 7;
    return ((byte < 4 ? low : high) >> byte % 4 * 8 & 0xff) << 8 * place;
  };
  return pick(0) | pick(1) | pick(2) | pick(3);
#endif
}

/// Clamps a number, in one instruction where there is one.
WEFT_INLINE std::uint32_t from_zero_to(std::int32_t value, std::int32_t most) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  asm("min.relu.s32 %0, %0, %1;" : "+r"(value) : "r"(most));
  return value;
#else
  return std::clamp(value, 0, most);
#endif
}

/// Starts copying 16 aligned bytes from global to shared memory. They are there after `wait_for_shared_copies`.
/// `with_neighbours` says that the memory around them will be wanted soon too.
WEFT_INLINE void start_shared_copy(const std::byte* global, std::byte* shared, [[maybe_unused]] bool with_neighbours) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  const auto to =
      static_cast<std::uint32_t>(reinterpret_cast<std::uintptr_t>((__attribute__((address_space(3))) void*)shared));
  if (with_neighbours)
    asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16;" : : "r"(to), "l"(global) : "memory");
  else
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" : : "r"(to), "l"(global) : "memory");
#else
  __builtin_memcpy(__builtin_assume_aligned(shared, 16), __builtin_assume_aligned(global, 16), 16);
#endif
}

WEFT_INLINE void wait_for_shared_copies() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  __nvvm_cp_async_wait_all();
#endif
}

/// Starts bringing the memory at `address` into the L2 cache, where the platform has a way to.
WEFT_INLINE void prefetch([[maybe_unused]] const void* address) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
#endif
}

/// Brings into the L2 cache the memory sectors, at either end of a range, that a write of the range covers in part.
WEFT_INLINE void prefetch_partial_sectors(const void* begin, std::size_t bytes) {
  for (const std::size_t end : {std::size_t{0}, bytes})
    if (const auto address = reinterpret_cast<std::uintptr_t>(begin) + end; address % 32 != 0)
      prefetch(reinterpret_cast<const void*>(address / 32 * 32));
}

/// Makes the compiler step an address as written, instead of holding all of a loop's offsets in registers.
WEFT_INLINE void make_opaque([[maybe_unused]] Index& address) {
#ifdef __CUDA_ARCH__
  asm volatile("" : "+l"(address));
#endif
}

/// Likewise keeps what is computed from a word below this point.
WEFT_INLINE void make_opaque([[maybe_unused]] std::uint32_t& word) {
#ifdef __CUDA_ARCH__
  asm volatile("" : "+r"(word));
#endif
}

/// Stores a word or a packet where another block may store the same value. On the host, only atomics may do that.
template <class T>
WEFT_INLINE void store_repeatable(const T& value, void* address) {
#ifndef WEFT_DEVICE_PASS
  using Word = std::conditional_t<std::integral<T>, T, std::uint64_t>;
  std::size_t at = 0;
  for (const Word word : std::bit_cast<std::array<Word, sizeof value / sizeof(Word)>>(value))
    __atomic_store_n(static_cast<Word*>(address) + at++, word, __ATOMIC_RELAXED);
#else
  if constexpr (std::integral<T>)
    *static_cast<T*>(address) = value;
  else
    value.store(address);
#endif
}

} // namespace weft::detail
