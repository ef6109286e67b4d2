// Barriers, fences, and the operations of a wave.
#pragma once
#include "language.hpp"

namespace weft::emulator {

#ifdef WEFT_EMULATOR_HIP
using VendorMask = unsigned long long;
#else
using VendorMask = unsigned;
#endif

/// A mask of 64 bits asks for a result of 64 bits.
template <class Mask>
using ResultMask = std::conditional_t<sizeof(Mask) == 8, unsigned long long, VendorMask>;

inline unsigned thread_number() { return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z); }
inline unsigned block_threads() { return blockDim.x * blockDim.y * blockDim.z; }
inline unsigned own_lane() { return thread_number() & (warpSize - 1); }

/// The lanes that are together, whichever they are.
struct Together {};

// The compile step must see a constant for whether there is a mask.
inline std::uint64_t wave_operation(Operation operation, Together, std::uint64_t value = 0, unsigned source = 0) {
  return weft_emulator_wait(operation, false, 0, value, source);
}
inline std::uint64_t wave_operation(Operation operation, Lanes mask, std::uint64_t value = 0, unsigned source = 0) {
  return weft_emulator_wait(operation, true, mask, value, source);
}

inline Lanes ballot(auto lanes, bool vote) { return wave_operation(Operation::ballot, lanes, vote); }

template <class T>
std::uint64_t bits_of(const T& value) {
  static_assert(sizeof(T) <= 8, "this wave operation takes at most 8 bytes");
  std::uint64_t bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  return bits;
}

template <class T>
T shuffle(auto lanes, T value, unsigned source) {
  if constexpr (sizeof(T) <= 8) {
    const std::uint64_t bits = wave_operation(Operation::shuffle, lanes, bits_of(value), source);
    __builtin_memcpy(static_cast<void*>(&value), &bits, sizeof value);
  } else {
    struct [[gnu::packed]] Parts {
      std::uint64_t first;
      char rest[sizeof(T) - 8];
    } parts;
    struct Rest {
      char bytes[sizeof(T) - 8];
    };
    __builtin_memcpy(&parts, &value, sizeof value);
    parts.first = shuffle<std::uint64_t>(lanes, parts.first, source);
    const Rest rest = shuffle(lanes, __builtin_bit_cast(Rest, parts.rest), source);
    __builtin_memcpy(parts.rest, &rest, sizeof rest);
    __builtin_memcpy(static_cast<void*>(&value), &parts, sizeof value);
  }
  return value;
}

// The lane that each kind of shuffle reads. A wave is cut into segments of `width` lanes.

inline unsigned lane_in_segment(int lane, int width) { return (own_lane() & -width) + (lane & (width - 1)); }
inline unsigned lane_below(unsigned distance, int width) {
  return (own_lane() & (width - 1)) >= distance ? own_lane() - distance : own_lane();
}
inline unsigned lane_above(unsigned distance, int width) {
  return distance < width - (own_lane() & (width - 1)) ? own_lane() + distance : own_lane();
}
inline unsigned lane_across(int bits, int width) {
  const unsigned other = (own_lane() ^ bits) & (warpSize - 1);
  return other <= (own_lane() | (width - 1)) ? other : own_lane();
}

/// Combines the values of the lanes, in their order.
template <class T>
T reduce_lanes(Lanes mask, T value, auto combine) {
  Lanes left = ballot(mask, true);
  T total = shuffle(mask, value, __builtin_ctzll(left));
  for (left &= left - 1; left != 0; left &= left - 1)
    total = combine(total, shuffle(mask, value, __builtin_ctzll(left)));
  return total;
}

/// Returns how many threads of the block voted, and in the high half how many did not.
inline std::uint64_t vote_at_barrier(bool vote) {
  return weft_emulator_wait(Operation::barrier, false, 0, vote ? 1 : std::uint64_t{1} << 32);
}

} // namespace weft::emulator

inline void __syncthreads() { weft_emulator_wait(weft::emulator::Operation::barrier); }
inline int __syncthreads_count(int vote) { return static_cast<int>(weft::emulator::vote_at_barrier(vote)); }
inline int __syncthreads_or(int vote) { return __syncthreads_count(vote) != 0; }
inline int __syncthreads_and(int vote) { return weft::emulator::vote_at_barrier(vote) >> 32 == 0; }
inline void __syncwarp(weft::emulator::Lanes mask = ~weft::emulator::Lanes{0}) {
  wave_operation(weft::emulator::Operation::sync_wave, mask);
}

inline void __threadfence_block() { weft_emulator_wait(weft::emulator::Operation::block_fence); }
inline void __threadfence() { weft_emulator_wait(weft::emulator::Operation::device_fence); }
inline void __threadfence_system() { __threadfence(); }

inline unsigned __lane_id() { return weft::emulator::own_lane(); }

inline unsigned long long __ballot(int vote) { return ballot(weft::emulator::Together{}, vote); }
inline int __any(int vote) { return __ballot(vote) != 0; }
inline int __all(int vote) { return __ballot(!vote) == 0; }
inline weft::emulator::VendorMask __activemask() { return __ballot(true); }

template <class Mask>
weft::emulator::ResultMask<Mask> __ballot_sync(Mask mask, int vote) {
  return weft::emulator::ballot(static_cast<weft::emulator::Lanes>(mask), vote);
}
inline int __any_sync(weft::emulator::Lanes mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(weft::emulator::Lanes mask, int vote) { return __ballot_sync(mask, !vote) == 0; }
inline int __uni_sync(weft::emulator::Lanes mask, int vote) { return __all_sync(mask, vote) | __all_sync(mask, !vote); }

template <class T>
unsigned long long __match_any(T value) {
  return wave_operation(weft::emulator::Operation::match, weft::emulator::Together{}, weft::emulator::bits_of(value));
}
template <class T>
unsigned long long __match_all(T value, int* all_match) {
  *all_match = __match_any(value) == __ballot(true);
  return __ballot(*all_match);
}
template <class Mask, class T>
weft::emulator::ResultMask<Mask> __match_any_sync(Mask mask, T value) {
  return wave_operation(weft::emulator::Operation::match, mask, weft::emulator::bits_of(value));
}
template <class Mask, class T>
weft::emulator::ResultMask<Mask> __match_all_sync(Mask mask, T value, int* all_match) {
  *all_match = __match_any_sync(mask, value) == __ballot_sync(mask, true);
  return *all_match ? mask : 0;
}

#define WEFT_EMULATOR_SHUFFLE(name, Selector, source_lane)                                                             \
  template <class T>                                                                                                   \
  T name(T value, Selector selector, int width = warpSize) {                                                           \
    return weft::emulator::shuffle(weft::emulator::Together{}, value, weft::emulator::source_lane(selector, width));   \
  }                                                                                                                    \
  template <class T>                                                                                                   \
  T name##_sync(weft::emulator::Lanes mask, T value, Selector selector, int width = warpSize) {                        \
    return weft::emulator::shuffle(mask, value, weft::emulator::source_lane(selector, width));                         \
  }
WEFT_EMULATOR_SHUFFLE(__shfl, int, lane_in_segment)
WEFT_EMULATOR_SHUFFLE(__shfl_up, unsigned, lane_below)
WEFT_EMULATOR_SHUFFLE(__shfl_down, unsigned, lane_above)
WEFT_EMULATOR_SHUFFLE(__shfl_xor, int, lane_across)
#undef WEFT_EMULATOR_SHUFFLE

#define WEFT_EMULATOR_REDUCTION(name, combined)                                                                        \
  template <class T>                                                                                                   \
  T name(weft::emulator::Lanes mask, T value) {                                                                        \
    return weft::emulator::reduce_lanes(mask, value, [](T a, T b) -> T { return combined; });                          \
  }
WEFT_EMULATOR_REDUCTION(__reduce_add_sync, a + b)
WEFT_EMULATOR_REDUCTION(__reduce_min_sync, b < a ? b : a)
WEFT_EMULATOR_REDUCTION(__reduce_max_sync, a < b ? b : a)
WEFT_EMULATOR_REDUCTION(__reduce_and_sync, (a & b))
WEFT_EMULATOR_REDUCTION(__reduce_or_sync, a | b)
WEFT_EMULATOR_REDUCTION(__reduce_xor_sync, a ^ b)
#undef WEFT_EMULATOR_REDUCTION
