// The floating-point formats of PTX, with each of its roundings.
#pragma once
#include "ptx/code.hpp"

#include <cfenv>
#include <cmath>

namespace weft::machine {

struct Format {
  int exponent_bits, fraction_bits;
  bool has_infinity = true; ///< If not, only all ones is NaN.

  [[nodiscard]] constexpr int bits() const { return 1 + exponent_bits + fraction_bits; }
  [[nodiscard]] constexpr int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  [[nodiscard]] constexpr std::uint64_t sign_bit() const { return std::uint64_t{1} << (bits() - 1); }
  [[nodiscard]] constexpr std::uint64_t nan() const { return sign_bit() - 1; }
  [[nodiscard]] constexpr std::uint64_t infinity() const { return nan() >> fraction_bits << fraction_bits; }
  [[nodiscard]] constexpr std::uint64_t largest() const { return (has_infinity ? infinity() : nan()) - 1; }
};

/// For a pair, that of each half. TF32 has its 19 bits at the low end here.
[[nodiscard]] Format format_of(Type type);

/// A value with nothing lost: `significand * 2^exponent`.
struct Unpacked {
  enum class Kind : std::uint8_t { finite, infinite, nan };

  Kind kind = Kind::finite;
  bool is_negative = false;
  std::uint64_t significand = 0;
  int exponent = 0;
};

[[nodiscard]] Unpacked unpack(Format format, std::uint64_t bits);
/// With `stays_finite`, what would be infinite is the largest value.
[[nodiscard]] std::uint64_t pack(Format format, const Unpacked& value, Rounding rounding, bool stays_finite = false);
/// The exponent of the result is 0 or more.
[[nodiscard]] Unpacked round_to_integer(Unpacked value, Rounding rounding);

[[nodiscard]] inline double to_double(Format format, std::uint64_t bits) {
  return std::bit_cast<double>(pack(format_of(Type::f64), unpack(format, bits), Rounding::nearest_even));
}
[[nodiscard]] inline std::uint64_t from_double(Format format, double value,
                                               Rounding rounding = Rounding::nearest_even) {
  return pack(format, unpack(format_of(Type::f64), std::bit_cast<std::uint64_t>(value)), rounding);
}

/// Sets the processor's rounding. The arithmetic under it must be in a call that the compiler cannot move.
class ScopedRounding {
public:
  explicit ScopedRounding(Rounding rounding) : outer_{std::fegetround()} {
    std::fesetround(std::array{FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD}[static_cast<int>(rounding)]);
  }
  ScopedRounding(const ScopedRounding&) = delete;
  ScopedRounding& operator=(const ScopedRounding&) = delete;
  ~ScopedRounding() { std::fesetround(outer_); }

private:
  int outer_;
};

// The rest is for loops that become vector code.

/// The card has one NaN for the results of arithmetic on floats.
[[nodiscard]] inline float canonical(float value) {
  const auto bits = std::bit_cast<std::int32_t>(value); // a compiler may take any NaN for another, but not their bits
  return std::bit_cast<float>((bits & 0x7fffffff) > 0x7f800000 ? 0x7fffffff : bits);
}
[[nodiscard]] inline double canonical(double value) { return value; }

[[nodiscard]] inline float flushed(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return std::bit_cast<float>((bits & 0x7f800000) == 0 ? bits & 0x80000000 : bits);
}

struct Half {
  static float widen(std::uint32_t bits) { return std::bit_cast<_Float16>(static_cast<std::uint16_t>(bits)); }
  static std::uint32_t round(float value) {
    return value != value ? 0x7fff : std::bit_cast<std::uint16_t>(static_cast<_Float16>(value));
  }
  static std::uint32_t flush(std::uint32_t bits) { return (bits & 0x7c00) == 0 ? bits & 0x8000 : bits; }
};

struct Bfloat {
  static float widen(std::uint32_t bits) { return std::bit_cast<float>(bits << 16); }
  static std::uint32_t round(float value) {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
  static std::uint32_t flush(std::uint32_t bits) { return (bits & 0x7f80) == 0 ? bits & 0x8000 : bits; }
};

/// Returns `a * b + c` for operands of 16 bits, rounded to odd. Rounding that again gives what rounding once would.
[[nodiscard]] inline float fused_to_odd(float a, float b, float c) {
  const double product = double{a} * b;
  const double sum = product + c;
  const double part_of_c = sum - product;
  const double lost = (product - (sum - part_of_c)) + (c - part_of_c);
  const auto nearest = static_cast<float>(sum);
  const double error = (sum - nearest) + lost;
  const auto bits = std::bit_cast<std::uint32_t>(nearest);
  const bool is_inexact = error < 0 || error > 0;
  return std::bit_cast<float>(is_inexact ? (bits - ((error < 0) != (sum < 0) ? 1 : 0)) | 1 : bits);
}

} // namespace weft::machine
