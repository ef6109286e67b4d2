// Everything that differs inside a kernel between AMD, NVIDIA and the host.
module;
#include <weft/attributes.hpp>
export module weft.runtime:primitives;
import weft.prelude.standard;
import weft.core;

namespace weft {
/// Whether this thread is running an emulated kernel. Constant for the length of any call that asks.
[[gnu::const]] bool inside_emulated_kernel() noexcept;

/// The types that every platform can add atomically.
template <class T>
concept AtomicNumber = (std::integral<T> || std::floating_point<T>) && (sizeof(T) == 4 || sizeof(T) == 8);

} // namespace weft

export namespace weft {

/// Adds `value` to `*target` atomically, on the `Gpu` or the `Cpu`, and returns the old value.
template <AtomicNumber T>
WEFT_INLINE T atomic_add(T* target, std::type_identity_t<T> value) {
  return __scoped_atomic_fetch_add(target, value, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
}

namespace detail {

template <std::integral T>
WEFT_INLINE T atomic_min(T* target, std::type_identity_t<T> value) {
  return __scoped_atomic_fetch_min(target, value, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
}

template <std::integral T>
WEFT_INLINE T atomic_max(T* target, std::type_identity_t<T> value) {
  return __scoped_atomic_fetch_max(target, value, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
}

template <std::integral T>
WEFT_INLINE T atomic_or(T* target, std::type_identity_t<T> value) {
  return __scoped_atomic_fetch_or(target, value, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
}

/// Throws if the host is about to touch device memory, which no compile-time check can rule out.
constexpr void check_device_access() {
#ifndef WEFT_DEVICE_PASS
  check(std::is_constant_evaluated() || inside_emulated_kernel(),
        "the host touched an element of a device view; use it in a kernel, or call to_host");
#endif
}

/// Throws if an emulated kernel is about to touch ordinary host memory, where a real one would fault.
constexpr void check_host_access() {
#ifdef WEFT_PLATFORM_HOST
  check(std::is_constant_evaluated() || !inside_emulated_kernel(),
        "a kernel touched an element of a host view; call to_device, or run the function on the Cpu");
#endif
}

[[nodiscard]] constexpr std::uint32_t multiply_high(std::uint32_t a, std::uint32_t b) {
#if defined(WEFT_DEVICE_PASS) && defined(WEFT_PLATFORM_NVIDIA)
  if (!std::is_constant_evaluated())
    return __nvvm_mulhi_ui(a, b);
#endif
  return static_cast<std::uint32_t>((std::uint64_t{a} * b) >> 32);
}

/// The threads of every block that weft launches.
inline constexpr std::uint32_t block_threads = 256;

/// One block of a kernel. A kernel is written as phases, each a call of `each_thread`, so that the host can run
/// the same code with a loop for the threads. No kernel knows the width of a wavefront.
class Block {
public:
  constexpr Block(std::uint32_t index, std::uint32_t count, std::byte* shared)
      : index_{index}, count_{count}, shared_{shared} {}

  [[nodiscard]] constexpr std::uint32_t index() const { return index_; }
  [[nodiscard]] constexpr std::uint32_t count() const { return count_; }

  /// Returns the block's shared memory, which is aligned to 16 bytes.
  template <class T = std::byte>
  [[nodiscard]] WEFT_INLINE T* shared() const {
    return reinterpret_cast<T*>(shared_);
  }

  /// A GPU inlines the phase however long it is, because a call would move all that it captures out of the registers.
  template <std::invocable<std::uint32_t> Phase>
  WEFT_INLINE static void each_thread(const Phase& phase) {
#ifndef WEFT_DEVICE_PASS
    for (std::uint32_t thread = 0; thread < block_threads; ++thread)
      phase(thread);
#elif defined(WEFT_PLATFORM_NVIDIA)
    [[clang::always_inline]] phase(static_cast<std::uint32_t>(__nvvm_read_ptx_sreg_tid_x()));
#else
    [[clang::always_inline]] phase(__builtin_amdgcn_workitem_id_x());
#endif
  }

  /// Separates a phase that writes shared memory from one that reads it, or the reverse.
  WEFT_INLINE static void barrier() {
#if defined(WEFT_DEVICE_PASS) && defined(WEFT_PLATFORM_NVIDIA)
    __syncthreads();
#elif defined(WEFT_DEVICE_PASS)
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
#endif
  }

#ifdef WEFT_COMPILES_KERNELS
  /// The block that the calling GPU thread belongs to.
  WEFT_INLINE static Block current([[maybe_unused]] std::uint32_t count, [[maybe_unused]] std::byte* shared) {
#ifndef WEFT_DEVICE_PASS
    __builtin_unreachable();
#elif defined(WEFT_PLATFORM_NVIDIA)
    return {static_cast<std::uint32_t>(__nvvm_read_ptx_sreg_ctaid_x()), count, shared};
#else
    return {__builtin_amdgcn_workgroup_id_x(), count, shared};
#endif
  }
#endif

private:
  std::uint32_t index_;
  std::uint32_t count_;
  std::byte* shared_;
};

/// A value that each thread keeps from one phase to the next.
template <class T>
class PerThread {
public:
  [[nodiscard]] constexpr T& operator[](std::uint32_t thread) { return values_[thread % copies]; }

private:
#ifdef WEFT_DEVICE_PASS
  static constexpr std::uint32_t copies = 1;
#else
  static constexpr std::uint32_t copies = block_threads;
#endif
  T values_[copies]{};
};

/// Starts copying 16 aligned bytes from global to shared memory. They are there after `finish_shared_copies`.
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

WEFT_INLINE void finish_shared_copies() {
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

/// `Count` neighbouring elements, which move in as few instructions as their size allows.
template <class T, std::size_t Count>
struct alignas(std::has_single_bit(sizeof(T) * Count)
                   ? std::max(std::min<std::size_t>(sizeof(T) * Count, 16), alignof(T))
                   : alignof(T)) Packet {
  T elements[Count];

  [[nodiscard]] constexpr T& operator[](std::size_t lane) { return elements[lane]; }
  [[nodiscard]] constexpr const T& operator[](std::size_t lane) const { return elements[lane]; }

  [[nodiscard]] WEFT_INLINE static bool is_aligned(const void* address) {
    return reinterpret_cast<std::uintptr_t>(address) % alignof(Packet) == 0;
  }

  /// The address must be aligned.
  [[nodiscard]] WEFT_INLINE static Packet load(const void* address) {
    Packet packet;
    move(address, &packet);
    return packet;
  }

  WEFT_INLINE void store(void* address) const { move(this, address); }

  /// Keeps the compiler from moving the load down into a condition that uses it, where it would overlap no other.
  WEFT_INLINE void keep_load_early() const {
#ifdef __CUDA_ARCH__
    if constexpr (sizeof(Packet) % 4 == 0)
      for (std::size_t at = 0; at < sizeof(Packet); at += 4) {
        std::uint32_t word = 0;
        __builtin_memcpy(&word, reinterpret_cast<const std::byte*>(this) + at, 4);
        asm volatile("" : : "r"(word));
      }
#endif
  }

private:
  // Through vectors of words, which the compiler will not split into narrow accesses as it does a struct.
  WEFT_INLINE static void move(const void* from, void* to) {
    constexpr std::size_t width = std::min<std::size_t>(alignof(Packet), 16);
    if constexpr (width >= 4) {
      using Words [[gnu::vector_size(width), gnu::may_alias]] = std::uint32_t;
      for (std::size_t at = 0; at < sizeof(Packet) / width; ++at)
        static_cast<Words*>(to)[at] = static_cast<const Words*>(from)[at];
    } else {
      __builtin_memcpy(__builtin_assume_aligned(to, width), __builtin_assume_aligned(from, width), sizeof(Packet));
    }
  }
};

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

} // namespace detail
} // namespace weft
