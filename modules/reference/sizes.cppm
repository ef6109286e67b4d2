// Arithmetic on the sizes of errors. They need few digits, and take most of a reference's instructions.
module;
#include <weft/attributes.hpp>
export module weft.reference:sizes;
import weft.prelude.standard;
import weft.kernel;

namespace weft {

/// An exact operand has errors of 0. The compiler may not drop their terms itself, since 0 times infinity is NaN.
WEFT_INLINE constexpr bool is_known_zero(double size) { return __builtin_constant_p(size) != 0 && size == 0; }

WEFT_INLINE constexpr double times(double a, double b) { return is_known_zero(a) || is_known_zero(b) ? 0 : a * b; }

WEFT_INLINE constexpr double plus(double a, double b) { return is_known_zero(a) ? b : is_known_zero(b) ? a : a + b; }

/// Returns `rest + a * b`.
WEFT_INLINE double plus_product(double rest, double a, double b) {
  return is_known_zero(a) || is_known_zero(b) ? rest : is_known_zero(rest) ? a * b : detail::fused(a, b, rest);
}

/// The square root of a number that is not negative, to 19 bits or more.
WEFT_INLINE double rough_root(double square) {
#ifdef __CUDA_ARCH__
  // The instruction reads the high word alone. Within the normal range, 0 and infinity keep their roots.
  const auto high =
      std::clamp(static_cast<std::int32_t>(std::bit_cast<std::uint64_t>(square) >> 32), 0x0010'0000, 0x7fef'ffff);
  double inverse = 0;
  asm("rsqrt.approx.ftz.f64 %0, %1;" : "=d"(inverse) : "d"(std::bit_cast<double>(std::int64_t{high} << 32)));
  return square * inverse;
#else
  return __builtin_elementwise_sqrt(square);
#endif
}

WEFT_INLINE double power_of_two_below(double value) {
  return std::bit_cast<double>(std::bit_cast<std::uint64_t>(value) & 0x7ff0'0000'0000'0000);
}

WEFT_INLINE int exponent_of(double positive) {
  return static_cast<int>(std::bit_cast<std::uint64_t>(positive) >> 52) - 1023;
}

/// Zero, infinity and NaN give themselves.
WEFT_INLINE double power_of_two_below_root(double square) {
  const std::uint64_t halved = (std::bit_cast<std::uint64_t>(square) >> 1) + (std::uint64_t{1023} << 51);
  return square > 0 && square <= std::numeric_limits<double>::max() ? power_of_two_below(std::bit_cast<double>(halved))
                                                                    : square;
}

/// For a power of two of the normal range. That of 0 is finite.
WEFT_INLINE double inverse_of_power(double power) {
  return std::bit_cast<double>((std::uint64_t{2046} << 52) - std::bit_cast<std::uint64_t>(power));
}

} // namespace weft
