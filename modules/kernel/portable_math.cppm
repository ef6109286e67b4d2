// Elementary functions with the same bits on every platform. They use only operations that IEEE 754 rounds exactly,
// and no product feeds a sum except through an explicit fused multiply-add, so contraction has nothing to change.
module;
#include <weft/attributes.hpp>
export module weft.kernel:portable_math;
import weft.prelude.standard;
import weft.tensor;

namespace weft {

/// Returns the sum of `coefficient(k) * x^k` for `k` below `Terms`.
template <int Terms, auto Coefficient, int First = 0, std::floating_point Real>
WEFT_INLINE Real polynomial(Real x) {
  constexpr auto coefficient = static_cast<Real>(Coefficient(First));
  if constexpr (First + 1 == Terms)
    return coefficient;
  else
    return __builtin_elementwise_fma(polynomial<Terms, Coefficient, First + 1>(x), x, coefficient);
}

consteval double inverse_factorial(int n) { return n == 0 ? 1 : inverse_factorial(n - 1) / n; }

struct AtanhSeries {
  consteval double operator()(int k) const { return 2.0 / (2 * k + 1); }
};
struct SineSeries {
  consteval double operator()(int k) const { return (k % 2 == 0 ? 1 : -1) * inverse_factorial(2 * k + 1); }
};
struct CosineSeries {
  consteval double operator()(int k) const { return (k % 2 == 0 ? 1 : -1) * inverse_factorial(2 * k); }
};
struct ExpSeries {
  consteval double operator()(int k) const { return inverse_factorial(k); }
};

/// `erfc(x) * e^(x^2)` for `x` from 0 to 6, in powers of `(2x - 3) / (x + 3)`. It interpolates at Chebyshev's nodes.
struct ErfcSeries {
  consteval double operator()(int k) const {
    constexpr double terms[] = {0.32158541645431743,    -0.3681515648982601,     0.2014388568192339,
                                -0.08162684513404354,   0.023308261232412288,    -0.003956151636311382,
                                7.012531582712087e-05,  0.00012716419793240742,  -1.5153813043135906e-05,
                                -4.532602861489355e-06, 8.11846189379633e-07,    2.275343313717048e-07,
                                -3.487594946416519e-08, -1.4446019547538735e-08, 9.0135199241524e-10,
                                9.296190395513445e-10,  1.9929712439813907e-11,  -4.411755308833207e-11};
    return terms[k];
  }
};

} // namespace weft

export namespace weft::detail {

template <std::floating_point Real>
[[nodiscard]] WEFT_INLINE Real fused(Real a, std::type_identity_t<Real> b, std::type_identity_t<Real> c) {
  return __builtin_elementwise_fma(a, b, c);
}

/// Signs follow no pattern, so it does not branch.
[[nodiscard]] WEFT_INLINE double sign_of(double value) { return __builtin_copysign(value != 0 ? 1.0 : 0.0, value); }

// CUDA's division and square root test for operands at the ends of the range, which cannot occur here. Without that
// test, each is an estimate and a correction that rounds exactly.

/// `a / b`, for `b` from 1 to 4 and `|a|` zero or from 2^-24 to 1.
template <std::floating_point Real>
[[nodiscard]] WEFT_INLINE Real moderate_quotient(Real a, Real b) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(Real) == 4) {
    const float estimate = __nvvm_rcp_approx_ftz_f(b);
    const float inverse = fused(fused(-b, estimate, 1), estimate, estimate);
    const float quotient = a * inverse;
    return fused(fused(-b, quotient, a), inverse, quotient);
  }
#endif
  return a / b;
}

/// The square root of -0, or of a number from 2^-24 to 64.
template <std::floating_point Real>
[[nodiscard]] WEFT_INLINE Real moderate_root(Real x) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(Real) == 4) {
    const float inverse = __nvvm_rsqrt_approx_ftz_f(__builtin_fmaxf(x, 0x1p-24F));
    const float root = x * inverse;
    return fused(fused(-root, root, x), inverse / 2, root);
  }
#endif
  return __builtin_elementwise_sqrt(x);
}

/// The natural logarithm of a positive, normal number.
template <std::floating_point Real>
[[nodiscard]] WEFT_INLINE Real portable_log(Real x) {
  using Bits = std::make_signed_t<UnsignedOfSize<sizeof(Real)>>;
  constexpr int mantissa = std::numeric_limits<Real>::digits - 1;
  const Bits bits = std::bit_cast<Bits>(x);
  const Bits exponent = (bits - std::bit_cast<Bits>(static_cast<Real>(0.7071067811865476))) >> mantissa;
  const auto near_one = std::bit_cast<Real>(static_cast<Bits>(bits - exponent * (Bits{1} << mantissa)));
  const Real s = moderate_quotient(near_one - 1, near_one + 1);
  const Real rest = s * polynomial<(sizeof(Real) == 4 ? 5 : 11), AtanhSeries{}>(s * s);
  return fused(static_cast<Real>(exponent), static_cast<Real>(0.6931471805599453), rest);
}

template <std::floating_point Real>
struct SineAndCosine {
  Real sine;
  Real cosine;
};

/// For an angle within an eighth of a turn of zero.
template <std::floating_point Real>
[[nodiscard]] WEFT_INLINE SineAndCosine<Real> portable_sine_and_cosine(Real angle) {
  constexpr int terms = sizeof(Real) == 4 ? 5 : 9;
  const Real square = angle * angle;
  return {angle * polynomial<terms, SineSeries{}>(square), polynomial<terms, CosineSeries{}>(square)};
}

/// `e^x` for `x <= 709`, and NaN for NaN. A result below the normal range is 0.
[[nodiscard]] WEFT_INLINE double portable_exp(double x) {
  // Nothing branches, so that a GPU thread's calls overlap. Adding the shifter leaves a whole number in the last bits.
  constexpr double shifter = 0x1.8p52;
  const double shifted = fused(x, 1.4426950408889634, shifter);
  const double halvings = shifted - shifter;
  const double rest = fused(halvings, -2.3190468138462996e-17, fused(halvings, -0.6931471805599453, x));
  const auto scale = std::bit_cast<double>((std::bit_cast<std::uint64_t>(shifted) + 1023) << 52);
  const double power = polynomial<14, ExpSeries{}>(rest) * scale;
  return x <= -708 ? 0 : power;
}

/// To within 1e-15.
[[nodiscard]] WEFT_INLINE double portable_erf(double x) {
  const double size = __builtin_fabs(x) > 6 ? 6 : __builtin_fabs(x);
  const double scaled = polynomial<18, ErfcSeries{}>(fused(2.0, size, -3) / (size + 3));
  return __builtin_copysign(fused(-scaled, portable_exp(-size * size), 1), x);
}

/// For an angle of any size up to 2^40.
[[nodiscard]] WEFT_INLINE SineAndCosine<double> portable_rotation(double angle) {
  const double quarters = __builtin_rint(angle * 0.6366197723675814);
  const auto [sine, cosine] =
      portable_sine_and_cosine(fused(quarters, -6.123233995736766e-17, fused(quarters, -1.5707963267948966, angle)));
  const double quadrant = fused(-4.0, __builtin_floor(quarters / 4), quarters);
  const double sign = quadrant >= 2 ? -1 : 1;
  if (quadrant == 1 || quadrant == 3)
    return {sign * cosine, -sign * sine};
  return {sign * sine, sign * cosine};
}

} // namespace weft::detail
