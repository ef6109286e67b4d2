export module weft.numeric:power_of_two;
import weft.prelude.standard;
import :small_float;

export namespace weft {

/// OCP's E8M0, the scale of the MX formats: 2^(byte - 127), and NaN for the byte 255. It has no sign and no zero.
class Float8E8M0 {
public:
  Float8E8M0() = default;

  /// Takes the nearest power, and the higher at a tie. What is not positive, or is too large, becomes NaN, or with
  /// `Overflow::saturate` the nearer end of the range.
  template <class Number>
    requires std::integral<Number> || std::same_as<Number, float> || std::same_as<Number, double>
  constexpr Float8E8M0(Number value, Overflow overflow = Overflow::to_special)
      : bits_{encode(detail::for_rounding(value), overflow)} {}

  template <int E, int M, int B, detail::Specials K>
  constexpr explicit Float8E8M0(detail::SmallFloat<E, M, B, K> other, Overflow overflow = Overflow::to_special)
      : Float8E8M0{static_cast<float>(other), overflow} {}

  constexpr Float8E8M0& operator*=(float other) { return *this = *this * other; }
  constexpr Float8E8M0& operator/=(float other) { return *this = *this / other; }

  constexpr operator float() const {
    constexpr std::uint32_t first_mantissa_bit = 1U << 22; // makes a subnormal of the byte 0, and a NaN of 255
    return std::bit_cast<float>(std::uint32_t{bits_} << 23 | (bits_ == 0 || bits_ == nan ? first_mantissa_bit : 0));
  }

private:
  static constexpr std::uint8_t nan = 0xff;

  static constexpr std::uint8_t encode(double value, Overflow overflow) {
    constexpr std::uint64_t infinity = std::uint64_t{0x7ff} << 52;
    const auto word = std::bit_cast<std::uint64_t>(value);
    const bool saturates = overflow == Overflow::saturate;
    if (word << 1 >> 1 > infinity)
      return nan;
    if (word == 0 || word > infinity)
      return saturates ? 0 : nan;
    const int exponent = static_cast<int>((word + (std::uint64_t{1} << 51)) >> 52) - 1023 + 127;
    return static_cast<std::uint8_t>(std::clamp(exponent, 0, saturates ? nan - 1 : +nan));
  }

  std::uint8_t bits_;
};

template <class Traits>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& stream, Float8E8M0 value) {
  return stream << static_cast<float>(value);
}

} // namespace weft

template <>
class std::numeric_limits<weft::Float8E8M0> : public std::numeric_limits<float> {
  using T = weft::Float8E8M0;

public:
  static constexpr bool is_signed = false;
  static constexpr bool has_infinity = false;
  static constexpr bool has_signaling_NaN = false;
  static constexpr bool is_iec559 = false;
  static constexpr int digits = 1;
  static constexpr int digits10 = 0;
  static constexpr int max_digits10 = 2;
  static constexpr int min_exponent = -126;
  static constexpr int min_exponent10 = -38;

  static constexpr T min() noexcept { return 0x1p-127; }
  static constexpr T max() noexcept { return 0x1p127; }
  static constexpr T lowest() noexcept { return min(); }
  static constexpr T denorm_min() noexcept { return min(); }
  static constexpr T epsilon() noexcept { return 1; }
  static constexpr T round_error() noexcept { return 0.5; }
  static constexpr T infinity() noexcept { return min(); }
  static constexpr T quiet_NaN() noexcept { return -1; }
  static constexpr T signaling_NaN() noexcept { return -1; }
};

template <>
struct std::formatter<weft::Float8E8M0> : std::formatter<float> {};
