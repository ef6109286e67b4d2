// Work on several narrow numbers at once. An NVIDIA GPU has instructions for pairs, which give the same bits.
module;
#include <weft/attributes.hpp>
export module weft.kernel:narrow_packets;
import weft.prelude.standard;
import weft.numeric;
import :packet;

export namespace weft::detail {

/// Returns the largest magnitude, or NaN if there is one. For a float whose top bit is its sign, even at zero.
template <class T, std::size_t Width>
[[nodiscard]] WEFT_INLINE float largest_magnitude(const PacketOf<T, Width>& packet) {
  using Pair [[gnu::vector_size(4)]] = std::uint16_t;
  using Lanes = std::conditional_t<sizeof(T) == 4, std::uint32_t, Pair>;
  constexpr std::uint32_t unsigned_bits = sizeof(T) == 4 ? 0x7fff'ffff : sizeof(T) == 2 ? 0x7fff'7fff : 0x7f7f'7f7f;
  Lanes most{};
  for (const std::uint32_t word : words_of(packet)) {
    most = __builtin_elementwise_max(most, __builtin_bit_cast(Lanes, word & unsigned_bits));
    if constexpr (sizeof(T) == 1) // only the higher byte of each half counts
      most = __builtin_elementwise_max(most, __builtin_bit_cast(Lanes, (word & unsigned_bits) << 8));
  }
  if constexpr (sizeof(T) == 4)
    return std::bit_cast<T>(most);
  else
    return std::bit_cast<T>(static_cast<UnsignedOfSize<sizeof(T)>>(__builtin_reduce_max(most) >> (16 - 8 * sizeof(T))));
}

/// The same for integers of 8 or 16 bits.
template <std::integral T, std::size_t Width>
[[nodiscard]] WEFT_INLINE float largest_magnitude(const PacketOf<T, Width>& packet) {
  int most = 0;
  each_lane<Width>(Width, [&](std::uint32_t lane) { most = std::max(most, __builtin_abs(int{packet[lane].value})); });
  return static_cast<float>(most);
}

/// For integers of 8 or 16 bits.
template <std::integral T, std::size_t Width>
[[nodiscard]] WEFT_INLINE std::int32_t sum_of_lanes(const PacketOf<T, Width>& packet) {
  std::int32_t sum = 0;
#ifdef __CUDA_ARCH__
  if constexpr (std::same_as<T, std::int8_t> || std::same_as<T, std::uint8_t>) {
    for (const std::uint32_t word : words_of(packet))
      if constexpr (std::same_as<T, std::int8_t>)
        asm("dp4a.s32.s32 %0, %1, 0x01010101, %0;" : "+r"(sum) : "r"(word));
      else
        asm("dp4a.u32.u32 %0, %1, 0x01010101, %0;" : "+r"(sum) : "r"(word));
    return sum;
  }
#endif
  each_lane<Width>(Width, [&](std::uint32_t lane) { sum += packet[lane].value; });
  return sum;
}

/// Returns how far apart the unsigned lanes of two words are, in the same lanes.
template <std::size_t LaneBytes>
[[nodiscard]] WEFT_INLINE std::uint32_t lane_distances(std::uint32_t a, std::uint32_t b) {
#ifdef __CUDA_ARCH__
  if constexpr (LaneBytes == 1) {
    std::uint32_t distances = 0;
    asm("vabsdiff4.u32.u32.u32 %0, %1, %2, %3;" : "=r"(distances) : "r"(a), "r"(b), "r"(0));
    return distances;
  }
#endif
  using Lanes [[gnu::vector_size(4)]] = UnsignedOfSize<LaneBytes>;
  const Lanes lesser = __builtin_elementwise_min(__builtin_bit_cast(Lanes, a), __builtin_bit_cast(Lanes, b));
  return a + b - 2 * __builtin_bit_cast(std::uint32_t, lesser);
}

/// Returns the lanes `2 * pair` and `2 * pair + 1` of a packet of narrow floats. A NaN may get any payload.
template <class T, std::size_t Width>
[[nodiscard]] WEFT_INLINE std::array<float, 2> widened_pair(const PacketOf<T, Width>& packet, std::uint32_t pair) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  std::uint32_t bits = words_of(packet)[pair * sizeof(T) / 2];
  if constexpr (std::same_as<T, BFloat16>)
    return {std::bit_cast<float>(bits << 16), std::bit_cast<float>(bits & 0xffff'0000)};
  if constexpr (std::same_as<T, Float8E4M3>)
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(bits) : "h"(static_cast<std::uint16_t>(bits >> pair % 2 * 16)));
  if constexpr (std::same_as<T, Float8E5M2>)
    bits = __nvvm_prmt(bits, 0, pair % 2 == 0 ? 0x1404 : 0x3424);
  if constexpr (std::same_as<T, Half> || std::same_as<T, Float8E4M3> || std::same_as<T, Float8E5M2>) {
    using Halves [[gnu::vector_size(4)]] = _Float16;
    const auto halves = __builtin_bit_cast(Halves, bits);
    return {halves[0], halves[1]};
  }
#endif
  return {packet[std::size_t{2} * pair].value, packet[std::size_t{2} * pair + 1].value};
}

/// Returns the bits of two floats as `T`, the first in the low bits. An 8-bit float saturates.
template <class T>
[[nodiscard]] WEFT_INLINE std::uint32_t narrowed_pair(float first, float second) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  if constexpr (std::same_as<T, Float8E4M3>) {
    std::uint16_t pair = 0;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(second), "f"(first));
    return pair;
  } else if constexpr (sizeof(T) == 2) {
    std::uint32_t pair = 0;
    if constexpr (std::same_as<T, Half>)
      asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    else
      asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    asm("min.s16x2 %0, %0, %1;" : "+r"(pair) : "r"(code_of(std::numeric_limits<T>::quiet_NaN()) * 0x1'0001));
    return pair;
  }
#endif
  constexpr Overflow overflow = sizeof(T) == 1 ? Overflow::saturate : Overflow::to_special;
  return code_of(T{first, overflow}) | std::uint32_t{code_of(T{second, overflow})} << 8 * sizeof(T);
}

} // namespace weft::detail
