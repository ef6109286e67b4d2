// Rounding uses integer arithmetic, so that no platform or compiler flag changes a bit of it. An NVIDIA GPU uses its
// own instructions where they give the same bits.
module;
#include <weft/attributes.hpp>
export module weft.numeric:small_float;
import weft.prelude.standard;
import weft.core;

export namespace weft {

/// What a conversion does with a value beyond the largest finite one.
enum class Overflow : std::uint8_t {
  to_special, ///< It becomes infinity, or NaN in a type without one. A type with neither saturates.
  saturate,   ///< It becomes the largest finite value of its sign, as infinity does too.
};

namespace detail {

/// How a format spends the codes that are not finite numbers.
enum class Specials : std::uint8_t {
  ieee,          ///< The highest exponent is infinity and NaN.
  one_nan,       ///< No infinity; all ones is NaN.
  unsigned_zero, ///< No infinity; what would be -0 is NaN.
  none,          ///< Every code is a finite number. NaN becomes the largest.
};

constexpr auto for_rounding(std::floating_point auto value) { return value; }

/// Bits that a double cannot hold fold into its last one, which is all that a later rounding needs of them.
constexpr double for_rounding(std::integral auto value) {
  const auto whole = static_cast<std::uint64_t>(value);
  const bool negative = std::cmp_less(+value, 0);
  std::uint64_t magnitude = negative ? 0 - whole : whole;
  if (magnitude >> 53 != 0 && magnitude % 2048 != 0)
    magnitude = magnitude / 2048 * 2048 | 2048;
  return negative ? -static_cast<double>(magnitude) : static_cast<double>(magnitude);
}

/// A float of one or two bytes. It converts from any number by rounding once, to nearest even,
/// and to `float` exactly, which is where its arithmetic happens. Bits above the sign are written as zero, and never
/// read.
template <int ExponentBits, int MantissaBits, int Bias, Specials Kind>
class SmallFloat {
  using Bits = std::conditional_t<(ExponentBits + MantissaBits > 7), std::uint16_t, std::uint8_t>;
  static constexpr std::uint32_t sign_bit = 1U << (ExponentBits + MantissaBits);
  static constexpr std::uint32_t top_exponent = sign_bit - (1U << MantissaBits);
  static constexpr std::uint32_t largest = Kind == Specials::ieee      ? top_exponent - 1
                                           : Kind == Specials::one_nan ? sign_bit - 2
                                                                       : sign_bit - 1;
  static constexpr std::uint32_t nan = Kind == Specials::ieee   ? top_exponent | 1U << (MantissaBits - 1)
                                       : Kind == Specials::none ? largest
                                                                : largest + 1;

public:
  SmallFloat() = default;

  template <class Number>
    requires std::integral<Number> || std::same_as<Number, float> || std::same_as<Number, double>
  constexpr SmallFloat(Number value, Overflow overflow = Overflow::to_special)
      : bits_{static_cast<Bits>(encode(value, overflow))} {}

  template <int E, int M, int B, Specials K>
  constexpr explicit SmallFloat(SmallFloat<E, M, B, K> other, Overflow overflow = Overflow::to_special)
      : SmallFloat{static_cast<float>(other), overflow} {}

  constexpr operator float() const {
    if constexpr (ExponentBits == 8)
      return std::bit_cast<float>(std::uint32_t{bits_} << 16);
#ifdef __CUDA_ARCH__
    if constexpr (has_instructions && Kind == Specials::one_nan)
      if (!std::is_constant_evaluated())
        return decode_by_instruction();
#endif
#ifdef WEFT_DEVICE_PASS
    if constexpr (Kind == Specials::none)
      return through_half();
    if constexpr (ExponentBits == 5 && Kind == Specials::ieee) {
      const float exact = std::bit_cast<_Float16>(static_cast<std::uint16_t>(bits_ << (10 - MantissaBits)));
      return with_usual_nan(exact);
    }
#endif
    const std::uint32_t magnitude = bits_ & (sign_bit - 1);
    if (magnitude > largest + (Kind == Specials::ieee ? 1 : 0) || (Kind == Specials::unsigned_zero && bits_ == nan))
      return std::bit_cast<float>(0x7fc0'0000);
    std::uint32_t result = (magnitude << (23 - MantissaBits)) + ((127U - Bias) << 23);
    if constexpr (ExponentBits < 8) {
      constexpr auto least = std::bit_cast<float>(std::uint32_t{128 - Bias - MantissaBits} << 23);
      if (magnitude < 1U << MantissaBits)
        result = std::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * least);
    }
    if (magnitude > largest)
      result = 0x7f80'0000;
    return std::bit_cast<float>(result | ((bits_ & sign_bit) != 0 ? 0x8000'0000 : 0));
  }

  constexpr SmallFloat operator-() const { return -static_cast<float>(*this); }
  constexpr SmallFloat& operator+=(float other) { return *this = *this + other; }
  constexpr SmallFloat& operator-=(float other) { return *this = *this - other; }
  constexpr SmallFloat& operator*=(float other) { return *this = *this * other; }
  constexpr SmallFloat& operator/=(float other) { return *this = *this / other; }

private:
  friend std::numeric_limits<SmallFloat>;

  static constexpr SmallFloat from_bits(std::uint32_t bits) {
    return std::bit_cast<SmallFloat>(static_cast<Bits>(bits));
  }

  /// For a value that the GPU has converted from a half.
  static constexpr float with_usual_nan(float value) {
#ifdef __CUDA_ARCH__
    return std::bit_cast<float>(std::min(std::bit_cast<std::int32_t>(value), 0x7fc0'0000)); // its NaN is 0x7fffffff
#else
    return __builtin_isnan(value) ? std::bit_cast<float>(0x7fc0'0000) : value;
#endif
  }

  /// For a format that is no wider than `Half` in either field, with its bits where `Half` has them.
  [[nodiscard]] constexpr float through_half() const {
    const std::uint32_t placed =
        (bits_ & (sign_bit - 1)) << (10 - MantissaBits) | (bits_ & sign_bit) * (0x8000 / sign_bit);
    return static_cast<float>(std::bit_cast<_Float16>(static_cast<std::uint16_t>(placed))) * (1 << (15 - Bias));
  }

#ifdef __CUDA_ARCH__
  static constexpr bool has_instructions = MantissaBits == 10 || (ExponentBits == 8 && __CUDA_ARCH__ >= 800) ||
                                           (Kind == Specials::one_nan && __CUDA_ARCH__ >= 890);

  /// Not a cast, which the compiler would merge with an earlier rounding to float.
  WEFT_INLINE static std::uint32_t encode_by_instruction(float value, Overflow overflow) {
    std::uint16_t bits = 0;
    if constexpr (Kind == Specials::one_nan) {
      asm("cvt.rn.satfinite.e4m3x2.f32 %0, 0f00000000, %1;" : "=h"(bits) : "f"(value));
      return overflow == Overflow::to_special && __builtin_fabsf(value) > 464 ? bits | nan : bits;
    } else if constexpr (MantissaBits == 10) {
      asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    } else {
      asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    }
    return std::min<std::int16_t>(bits, nan) & 0xffff; // its NaN is 0x7fff
  }

  WEFT_INLINE static std::uint32_t encode_by_instruction(double value) {
    std::uint16_t bits = 0;
    if constexpr (MantissaBits == 10)
      asm("cvt.rn.f16.f64 %0, %1;" : "=h"(bits) : "d"(value));
    else
      asm("cvt.rn.bf16.f64 %0, %1;" : "=h"(bits) : "d"(value));
    return value == value ? bits : nan;
  }

  [[nodiscard]] WEFT_INLINE float decode_by_instruction() const {
    std::uint32_t halves = 0;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(std::uint16_t{bits_}));
    return with_usual_nan(std::bit_cast<_Float16>(static_cast<std::uint16_t>(halves)));
  }
#endif

  /// A `float` holds every integer that does not overflow a format with a shorter exponent.
  static constexpr std::uint32_t encode(std::integral auto value, Overflow overflow) {
    if (const auto near = static_cast<float>(value); ExponentBits < 8 || (near > -0x1p24F && near < 0x1p24F)) [[likely]]
      return encode(near, overflow);
    return encode(for_rounding(value), overflow);
  }

  template <std::floating_point Wide>
  static constexpr std::uint32_t encode(Wide value, Overflow overflow) {
#ifdef __CUDA_ARCH__
    if constexpr (has_instructions && std::same_as<Wide, float>)
      if ((overflow == Overflow::to_special || Kind == Specials::one_nan) && !std::is_constant_evaluated())
        return encode_by_instruction(value, overflow);
    if constexpr (std::same_as<Wide, double> && (MantissaBits == 10 || (MantissaBits == 7 && __CUDA_ARCH__ >= 900)))
      if (overflow == Overflow::to_special && !std::is_constant_evaluated())
        return encode_by_instruction(value);
#endif
    using Word = std::conditional_t<sizeof(Wide) == 4, std::uint32_t, std::uint64_t>;
    constexpr int wide_mantissa = std::numeric_limits<Wide>::digits - 1;
    constexpr int wide_bias = std::numeric_limits<Wide>::max_exponent - 1;
    constexpr Word hidden_bit = Word{1} << wide_mantissa;
    constexpr Word wide_infinity = Word{2 * wide_bias + 1} << wide_mantissa;

    const auto word = std::bit_cast<Word>(value);
    const Word magnitude = word << 1 >> 1;
    const std::uint32_t sign = word != magnitude ? sign_bit : 0;
    if (magnitude > wide_infinity)
      return nan; // without its sign, which vendors' arithmetic does not agree on

    // A result below the normal range keeps fewer bits; a carry out of the mantissa lands in the exponent.
    const int exponent = std::max(static_cast<int>(magnitude >> wide_mantissa), 1);
    const int rebiased = exponent - wide_bias + Bias;
    const Word significand = magnitude - Word(exponent - 1) * hidden_bit;
    const Word exact = significand + Word(std::max(rebiased, 1) - 1) * hidden_bit;
    const int shift = std::min(wide_mantissa - MantissaBits + std::max(1 - rebiased, 0), wide_mantissa + 2);
    const Word rounded = (exact + (Word{1} << (shift - 1)) - 1 + (exact >> shift & 1)) >> shift;

    if (rounded > largest)
      return overflow == Overflow::saturate || Kind == Specials::none ? sign | largest : sign | (largest + 1);
    return Kind == Specials::unsigned_zero && rounded == 0 ? 0 : sign | static_cast<std::uint32_t>(rounded);
  }

  Bits bits_;
};

template <class T>
inline constexpr bool is_small_float = false;
template <int E, int M, int B, Specials K>
inline constexpr bool is_small_float<SmallFloat<E, M, B, K>> = true;

/// The bits that a value takes when it is packed.
template <class T>
inline constexpr int value_bits = 8 * sizeof(T);
template <int E, int M, int B, Specials K>
inline constexpr int value_bits<SmallFloat<E, M, B, K>> = 1 + E + M;

template <class Traits, int E, int M, int B, Specials K>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& stream, SmallFloat<E, M, B, K> value) {
  return stream << static_cast<float>(value);
}

} // namespace detail

/// IEEE binary16.
using Half = detail::SmallFloat<5, 10, 15, detail::Specials::ieee>;
/// The top half of a `float`.
using BFloat16 = detail::SmallFloat<8, 7, 127, detail::Specials::ieee>;
/// OCP's E4M3, as on NVIDIA and gfx950: up to 448, with no infinity.
using Float8E4M3 = detail::SmallFloat<4, 3, 7, detail::Specials::one_nan>;
/// OCP's E5M2: up to 57344, with infinities.
using Float8E5M2 = detail::SmallFloat<5, 2, 15, detail::Specials::ieee>;
/// The E4M3 of gfx942: up to 240, with no infinity and no -0.
using Float8E4M3Fnuz = detail::SmallFloat<4, 3, 8, detail::Specials::unsigned_zero>;
/// The E5M2 of gfx942: up to 57344, with no infinity and no -0.
using Float8E5M2Fnuz = detail::SmallFloat<5, 2, 16, detail::Specials::unsigned_zero>;
/// OCP's fp4: 0, 0.5, 1, 1.5, 2, 3, 4 and 6, and their negatives. Like the next two, it takes a byte and has no NaN.
using Float4E2M1 = detail::SmallFloat<2, 1, 1, detail::Specials::none>;
/// OCP's fp6 that reaches 7.5.
using Float6E2M3 = detail::SmallFloat<2, 3, 1, detail::Specials::none>;
/// OCP's fp6 that reaches 28.
using Float6E3M2 = detail::SmallFloat<3, 2, 3, detail::Specials::none>;

} // namespace weft

template <int ExponentBits, int MantissaBits, int Bias, weft::detail::Specials Kind>
class std::numeric_limits<weft::detail::SmallFloat<ExponentBits, MantissaBits, Bias, Kind>>
    : public std::numeric_limits<float> {
  using T = weft::detail::SmallFloat<ExponentBits, MantissaBits, Bias, Kind>;

public:
  static constexpr bool has_infinity = Kind == weft::detail::Specials::ieee;
  static constexpr bool has_quiet_NaN = Kind != weft::detail::Specials::none;
  static constexpr bool has_signaling_NaN = has_infinity;
  static constexpr bool is_iec559 = MantissaBits == 10;
  static constexpr int digits = MantissaBits + 1;
  static constexpr int digits10 = MantissaBits * 301 / 1000;
  static constexpr int max_digits10 = digits * 301 / 1000 + 2;
  static constexpr int min_exponent = 2 - Bias;
  static constexpr int max_exponent = static_cast<int>(T::largest >> MantissaBits) - Bias + 1;
  static constexpr int min_exponent10 = (min_exponent - 1) * 301 / 1000;
  static constexpr int max_exponent10 = max_exponent * 301 / 1000;

  static constexpr T min() noexcept { return T::from_bits(1U << MantissaBits); }
  static constexpr T max() noexcept { return T::from_bits(T::largest); }
  static constexpr T lowest() noexcept { return T::from_bits(T::sign_bit | T::largest); }
  static constexpr T denorm_min() noexcept { return T::from_bits(1); }
  static constexpr T epsilon() noexcept { return 1.0F / (1 << MantissaBits); }
  static constexpr T round_error() noexcept { return 0.5F; }
  static constexpr T infinity() noexcept { return T::from_bits(has_infinity ? T::top_exponent : 0); }
  static constexpr T quiet_NaN() noexcept { return T::from_bits(T::nan); }
  static constexpr T signaling_NaN() noexcept { return T::from_bits(has_infinity ? T::top_exponent + 1 : T::nan); }
};

template <int E, int M, int B, weft::detail::Specials K>
struct std::formatter<weft::detail::SmallFloat<E, M, B, K>> : std::formatter<float> {};
