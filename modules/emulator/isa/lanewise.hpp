// Makes handlers of functions of one lane's values.
#pragma once
#include "isa/isa.hpp"
#include "machine/wave.hpp"

#include <algorithm>
#include <limits>

namespace weft::machine {

using std::int16_t, std::int32_t, std::int64_t, std::int8_t, std::uint16_t, std::uint32_t, std::uint64_t, std::uint8_t;

/// How a register holds a value of this type.
template <class T>
using Stored = std::conditional_t<std::is_integral_v<T> && sizeof(T) < 4,
                                  std::conditional_t<std::is_signed_v<T>, int32_t, uint32_t>, T>;

template <class T>
struct ValueSource {
  ValueSource(const Wave& wave, Slot slot) : values{wave.values<Stored<T>>(slot)} {}
  T operator[](int lane) const { return static_cast<T>(values[lane]); }
  const Stored<T>* values;
};

struct PredicateSource {
  PredicateSource(const Wave& wave, Slot slot) : lanes{wave.predicate(slot)} {}
  bool operator[](int lane) const { return has_lane(lanes, lane); }
  LaneMask lanes;
};

template <class T>
using SourceOf = std::conditional_t<std::is_same_v<T, bool>, PredicateSource, ValueSource<T>>;

inline void write_predicate(const Wave& wave, Slot slot, LaneMask lanes, LaneMask values) {
  wave.predicate(slot) = (wave.predicate(slot) & ~lanes) | (values & lanes);
}

/// Sets some lanes of a register. `value` is called for all, before any is written, so that the loops become vector
/// code.
template <class T, class Value>
[[gnu::always_inline]] inline void write_lanes(const Wave& wave, Slot slot, LaneMask lanes, Value value) {
  if constexpr (std::is_same_v<T, bool>) {
    write_predicate(wave, slot, lanes, lanes_where(value));
  } else {
    PerLane<Stored<T>> results;
    for (int lane = 0; lane < wave_lanes; ++lane)
      results[lane] = static_cast<T>(value(lane)); // NOLINT(bugprone-signed-char-misuse): its sign is to be extended
    auto* const out = wave.values<Stored<T>>(slot);
    if (lanes != all_lanes)
      for (int lane = 0; lane < wave_lanes; ++lane)
        results[lane] = has_lane(lanes, lane) ? results[lane] : out[lane];
    std::memcpy(out, results.data(), sizeof results);
  }
}

namespace detail {

template <bool IsVector, class Function, class Result, class... Arguments, std::size_t... Index>
[[gnu::always_inline]] inline void apply(Wave& wave, const Instruction& instruction, LaneMask lanes,
                                         std::index_sequence<Index...>) {
  const std::tuple sources{SourceOf<Arguments>{wave, instruction.in[Index]}...};
  const Modes modes = instruction.modes;
  const auto value = [&](int lane) __attribute__((always_inline)) -> Result {
    if constexpr (std::is_invocable_v<Function, Arguments...>)
      return static_cast<Result>(Function{}(std::get<Index>(sources)[lane]...));
    else
      return static_cast<Result>(Function{}(modes, std::get<Index>(sources)[lane]...));
  };
  if constexpr (IsVector) {
    write_lanes<Result>(wave, instruction.out, lanes, value);
  } else if constexpr (std::is_same_v<Result, bool>) {
    for (const int lane : LanesOf{lanes})
      wave.set(instruction.outputs[0], lane, value(lane));
  } else {
    for (const int lane : LanesOf{lanes})
      wave.values<Stored<Result>>(instruction.out)[lane] = value(lane);
  }
}

} // namespace detail

/// For a cheap function that any values are safe for. It may take the instruction's `Modes` first.
template <class Result, class... Arguments, class Function>
constexpr Handler lanewise(Function /*function*/) {
  return [](Wave& wave, const Instruction& instruction, LaneMask lanes) {
    detail::apply<true, Function, Result, Arguments...>(wave, instruction, lanes,
                                                        std::index_sequence_for<Arguments...>{});
  };
}

/// The same, for one that is called for the active lanes alone.
template <class Result, class... Arguments, class Function>
constexpr Handler lane_by_lane(Function /*function*/) {
  return [](Wave& wave, const Instruction& instruction, LaneMask lanes) {
    detail::apply<false, Function, Result, Arguments...>(wave, instruction, lanes,
                                                         std::index_sequence_for<Arguments...>{});
  };
}

/// Returns `make(T{})` for the integer type of 16 to 64 bits that a PTX type is. Plain bits are unsigned.
template <class Make>
Handler with_integer(Type type, Make make) {
  switch (type) {
  case Type::s16: return make(int16_t{});
  case Type::s32: return make(int32_t{});
  case Type::s64: return make(int64_t{});
  case Type::b16:
  case Type::u16: return make(uint16_t{});
  case Type::b32:
  case Type::u32: return make(uint32_t{});
  case Type::b64:
  case Type::u64: return make(uint64_t{});
  default: Decoder::refuse("its type is unknown there");
  }
}

/// The same for what depends only on the width of the register.
template <class Make>
Handler with_width(Width width, Make make) {
  Decoder::require(width != Width::predicate, "its type is unknown there");
  return width == Width::wide ? make(uint64_t{}) : make(uint32_t{});
}

/// Keeps a plain structure in an instruction's table.
template <class T>
void tabulate(Instruction& instruction, const T& value) {
  instruction.table.resize(sizeof value / 4 + 1);
  std::memcpy(instruction.table.data(), &value, sizeof value);
}

template <class T>
[[nodiscard]] T tabulated(const Instruction& instruction) {
  std::array<std::byte, sizeof(T)> bytes;
  std::memcpy(bytes.data(), instruction.table.data(), sizeof bytes);
  return std::bit_cast<T>(bytes);
}

/// Holds any sum or product of two integers of PTX.
using Exact = __int128;

template <class T>
constexpr T saturated(Exact value) {
  return static_cast<T>(std::clamp<Exact>(value, std::numeric_limits<T>::min(), std::numeric_limits<T>::max()));
}

/// Returns the low bits of a value, as a signed or unsigned number.
constexpr int64_t extended(uint64_t value, int bits, bool is_signed) {
  return is_signed ? static_cast<int64_t>(value << (64 - bits)) >> (64 - bits)
                   : static_cast<int64_t>(value << (64 - bits) >> (64 - bits));
}

} // namespace weft::machine
