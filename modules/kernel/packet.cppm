// Packets: the few neighbouring elements that a GPU thread loads, holds in registers and stores together.
module;
#include <weft/attributes.hpp>
export module weft.kernel:packet;
import weft.prelude.standard;
import weft.core;

export namespace weft::detail {

/// The elements in a GPU thread's packet: 16 bytes of the widest type.
template <class... Types>
inline constexpr std::size_t packet_width = std::bit_floor(std::max<std::size_t>(16 / std::max({sizeof(Types)...}), 1));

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

/// Calls `function(lane)` for each element of a packet of `count`, unrolled so that packets stay in registers.
template <std::size_t Width, std::invocable<std::uint32_t> Function>
WEFT_INLINE void each_lane(std::uint32_t count, const Function& function) {
#pragma unroll
  for (std::uint32_t lane = 0; lane < Width; ++lane)
    if (lane < count)
      function(lane);
}

/// Uninitialised room for a `T`, which need have no default constructor.
template <class T>
union Slot {
  WEFT_INLINE Slot() {} // NOLINT(modernize-use-equals-default): that would be deleted for such a T
  T value;
};

template <class T, std::size_t Width>
using PacketOf = Packet<Slot<T>, Width>;

template <class T, std::size_t Width>
[[nodiscard]] WEFT_INLINE auto words_of(const Packet<T, Width>& packet) {
  std::array<std::uint32_t, sizeof packet / 4> words;
  __builtin_memcpy(&words, &packet, sizeof words);
  return words;
}

/// Makes the compiler forget where a word came from.
WEFT_INLINE void keep_whole([[maybe_unused]] std::uint32_t& word) {
#ifdef __CUDA_ARCH__
  asm("" : "+r"(word));
#endif
}

template <class T, std::size_t Width>
[[nodiscard]] WEFT_INLINE PacketOf<T, Width> gather_packet(Index address, Index stride, std::uint32_t count) {
  PacketOf<T, Width> packet;
  // Left undefined, the lanes past the count would keep their registers from one packet to the next.
  __builtin_memset(static_cast<void*>(&packet), 0, sizeof packet);
  each_lane<Width>(
      count, [&](std::uint32_t lane) { packet[lane] = *reinterpret_cast<const Slot<T>*>(address + lane * stride); });
  return packet;
}

#ifdef __CUDA_ARCH__
/// Loads words from an address that is only even, and no byte beside them. The cache is slow to serve narrower loads.
template <std::size_t Count>
[[nodiscard]] WEFT_INLINE std::array<std::uint32_t, Count> load_even_words(Index address) {
  using Word [[gnu::may_alias]] = std::uint32_t;
  using HalfWord [[gnu::may_alias]] = std::uint16_t;
  const auto lead = static_cast<std::uint32_t>(address) & 2;
  const auto* const whole = reinterpret_cast<const Word*>(address + lead);
  std::uint32_t loaded[Count + 1];
  loaded[0] = std::uint32_t{*reinterpret_cast<const HalfWord*>(address)} << 16;
  each_lane<Count - 1>(Count - 1, [&](std::uint32_t at) { loaded[at + 1] = whole[at]; });
  loaded[Count] = lead != 0 ? *reinterpret_cast<const HalfWord*>(whole + Count - 1) : whole[Count - 1];
  std::array<std::uint32_t, Count> words;
  each_lane<Count>(Count, [&](std::uint32_t at) {
    words[at] = __nvvm_prmt(loaded[at], loaded[at + 1], lead != 0 ? 0x5432 : 0x7654);
  });
  return words;
}
#endif

template <class T, std::size_t Width>
[[nodiscard]] WEFT_INLINE PacketOf<T, Width> load_packet(Index address, Index stride, std::uint32_t count) {
  using Result = PacketOf<T, Width>;
  const auto* const memory = reinterpret_cast<const void*>(address);
  const bool is_whole = count == Width && stride == sizeof(T) && Result::is_aligned(memory);
#ifdef __CUDA_ARCH__
  // The ways meet in words. Else each narrow element would get a register, and an instruction to move it there.
  if constexpr (sizeof(T) < 4 && sizeof(Result) % 4 == 0) {
    decltype(words_of(Result{})) words;
    const auto gather = [&](std::uint32_t lanes) WEFT_INLINED {
      words = words_of(gather_packet<T, Width>(address, stride, lanes));
      for (std::uint32_t& word : words)
        keep_whole(word);
    };
    if (is_whole) [[likely]]
      words = words_of(Result::load(memory));
    else if (Width >= 8 && count == Width && stride == sizeof(T) && address % 2 == 0)
      words = load_even_words<sizeof(Result) / 4>(address);
    else if (Width >= 8 && count == Width) // without conditions, its loads are all in flight at once
      gather(Width);
    else
      gather(count);
    Result packet;
    for (std::uint32_t& word : words)
      keep_whole(word);
    __builtin_memcpy(static_cast<void*>(&packet), &words, sizeof packet);
    return packet;
  }
#endif
  if (is_whole) [[likely]]
    return Result::load(memory);
  return gather_packet<T, Width>(address, stride, count);
}

template <class T, std::size_t Width>
WEFT_INLINE void store_packet(const PacketOf<T, Width>& packet, Index address, Index stride, std::uint32_t count) {
  if (count == Width && stride == sizeof(T) && packet.is_aligned(reinterpret_cast<const void*>(address))) [[likely]]
    packet.store(reinterpret_cast<void*>(address));
  else
    each_lane<Width>(count,
                     [&](std::uint32_t lane) { *reinterpret_cast<Slot<T>*>(address + lane * stride) = packet[lane]; });
}

} // namespace weft::detail
