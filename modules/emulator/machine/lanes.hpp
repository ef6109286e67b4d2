// The lanes of a wave, and sets of them.
#pragma once
#include <array>
#include <bit>
#include <cstdint>
#include <iterator>

namespace weft::machine {

inline constexpr int wave_lanes = 32;
using LaneMask = std::uint32_t;
inline constexpr LaneMask all_lanes = ~LaneMask{0};

template <class T>
using PerLane = std::array<T, wave_lanes>;

[[nodiscard]] constexpr LaneMask lane_bit(int lane) { return LaneMask{1} << lane; }
[[nodiscard]] constexpr bool has_lane(LaneMask lanes, int lane) { return (lanes >> lane & 1) != 0; }
[[nodiscard]] constexpr int first_lane(LaneMask lanes) { return std::countr_zero(lanes); }

/// For `for (const int lane : LanesOf{mask})`.
struct LanesOf {
  LaneMask rest;

  [[nodiscard]] LanesOf begin() const { return *this; }
  [[nodiscard]] static std::default_sentinel_t end() { return {}; }
  int operator*() const { return first_lane(rest); }
  void operator++() { rest &= rest - 1; }
  bool operator==(std::default_sentinel_t) const { return rest == 0; }
};

/// Returns the lanes of which `holds(lane)` is true. It is called for every lane, so that the loop becomes vector code.
template <class Predicate>
[[nodiscard]] [[gnu::always_inline]] inline LaneMask lanes_where(Predicate holds) {
  using Flags = bool __attribute__((ext_vector_type(wave_lanes)));
  using Words = std::int32_t __attribute__((ext_vector_type(wave_lanes)));
  alignas(Words) PerLane<std::int32_t> words;
  for (int lane = 0; lane < wave_lanes; ++lane)
    words[lane] = holds(lane) ? -1 : 0;
  return __builtin_bit_cast(LaneMask, __builtin_convertvector(__builtin_bit_cast(Words, words) < 0, Flags));
}

} // namespace weft::machine
