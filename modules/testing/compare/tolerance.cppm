// The rules by which an element passes.
module;
#include <weft/attributes.hpp>
export module weft.testing:tolerance;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;

export namespace weft {

/// An element passes if `|actual - expected| <= absolute + relative * |expected|`, or if it is within `ulps` steps of
/// the expected value rounded to its type. Infinities must be equal. NaN fails unless both are and `matching_nans`.
struct Tolerance {
  double absolute = 0;
  double relative = 0;
  std::uint64_t ulps = 0;
  bool matching_nans = false;
};

/// An element passes if it has the bits of the expected one, which must be of its type.
struct Bitwise {};

/// An element passes if `|actual - expected|` is at most its element of `tensor`, which broadcasts.
template <TensorLike X>
struct Bounds {
  X& tensor;
  bool matching_nans = false;
};
template <class X>
Bounds(const X&, bool = false) -> Bounds<const X>;

/// Only elements where `tensor`, which broadcasts, is not zero are compared.
template <TensorLike X>
struct Mask {
  X& tensor;
};
template <class X>
Mask(const X&) -> Mask<const X>;

/// Exact for integers. For floats it allows a few roundings; for a long sum, use the bounds of a reference.
template <Number T>
inline constexpr Tolerance default_tolerance = [] {
  using Real = detail::RealOf<T>;
  if constexpr (std::integral<Real>)
    return Tolerance{};
  else if constexpr (std::same_as<Real, double>)
    return Tolerance{.absolute = 1e-12, .relative = 1e-12};
  else if constexpr (std::same_as<Real, float>)
    return Tolerance{.absolute = 1e-5, .relative = 1.3e-6};
  else
    return Tolerance{.absolute = 1e-5,
                     .relative = (sizeof(Real) == 2 ? 2.0 : 1.0) * std::numeric_limits<Real>::epsilon()};
}();

} // namespace weft

namespace weft {

struct Rule {
  Tolerance tolerance;
  bool by_bits = false;
};

/// Returns `a - e`. It is zero only if they are equal, even for 64-bit integers.
template <RealNumber A, RealNumber E>
constexpr double signed_difference(const A& a, const E& e) {
  const auto low_half = []<class T>(const T& value) {
    if constexpr (IntegerNumber<T> && sizeof(detail::ValueOf<T>) == 8)
      return detail::value_of(value) & 0xffff'ffff;
    else
      return decltype(detail::widen(value)){};
  };
  if constexpr ((IntegerNumber<A> && sizeof(A) == 8) || (IntegerNumber<E> && sizeof(E) == 8))
    return static_cast<double>(detail::widen(a) - low_half(a)) - static_cast<double>(detail::widen(e) - low_half(e)) +
           (static_cast<double>(low_half(a)) - static_cast<double>(low_half(e)));
  else
    return static_cast<double>(detail::widen(a)) - static_cast<double>(detail::widen(e));
}

template <Number A, Number E>
constexpr double distance_between(const A& a, const E& e) {
  if constexpr (ComplexNumber<A> || ComplexNumber<E>) {
    const auto x = convert<std::complex<double>>(a);
    const auto y = convert<std::complex<double>>(e);
    return detail::absolute_value(std::complex<double>{x.real() - y.real(), x.imag() - y.imag()});
  } else {
    return __builtin_fabs(signed_difference(a, e));
  }
}

/// For finite values.
template <Number A, Number E>
constexpr std::uint64_t ulps_between(const A& a, const E& e) {
  if constexpr (std::same_as<A, E> && RealNumber<A>)
    return detail::steps_between(a, e);
  else if constexpr (ComplexNumber<E> && !ComplexNumber<A>)
    return ulp_distance(convert<E>(a), e);
  else if constexpr (IntegerNumber<A> && !std::same_as<A, E>)
    return convert<std::uint64_t>(__builtin_ceil(distance_between(a, e))); // `e` may lie outside the type
  else
    return ulp_distance(a, convert<A>(e));
}

struct Verdict {
  bool passes;
  bool finite;  ///< Whether both values are.
  double error; ///< If not, infinite for a failure and else 0.
  double size;  ///< Of the expected value.
  std::uint64_t ulps;
};

template <Number A, Number E>
constexpr bool same_bits(const A& a, const E& e) {
  if constexpr (std::same_as<A, E>) {
    using Words = std::array<detail::UnsignedOfSize<sizeof(detail::RealOf<A>)>, ComplexNumber<A> ? 2 : 1>;
    const auto x = std::bit_cast<Words>(detail::value_of(a));
    const auto y = std::bit_cast<Words>(detail::value_of(e));
    return x.front() == y.front() && x.back() == y.back();
  } else {
    return false;
  }
}

/// `judge` for finite values. It does not branch.
template <Number A, Number E>
WEFT_INLINE Verdict judge_finite(const A& a, const E& e, const Rule& rule, double bound) {
  const Tolerance& allowed = rule.tolerance;
  const double error = distance_between(a, e);
  const double size = detail::absolute_value(e);
  const std::uint64_t ulps = ulps_between(a, e);
  const bool is_near = error <= detail::fused(allowed.relative, size, allowed.absolute + bound);
  const bool is_few_steps = allowed.ulps > 0 && ulps <= allowed.ulps;
  const bool is_same = same_bits(a, e);
  return {rule.by_bits ? is_same : is_near || is_few_steps, true, error, size, ulps};
}

template <Number A, Number E>
WEFT_INLINE Verdict judge(const A& a, const E& e, const Rule& rule, double bound) {
  if (__builtin_isfinite(distance_between(a, e)) ||
      !(detail::is_nan(a) || detail::is_nan(e) || detail::is_infinite(a) || detail::is_infinite(e))) [[likely]]
    return judge_finite(a, e, rule, bound);
  const auto x = convert<std::complex<double>>(a);
  const auto y = convert<std::complex<double>>(e);
  const auto same = [&](double p, double q) {
    return p == q || (rule.tolerance.matching_nans && detail::is_nan(p) && detail::is_nan(q));
  };
  const bool passes = rule.by_bits ? same_bits(a, e) : same(x.real(), y.real()) && same(x.imag(), y.imag());
  return {passes, false, passes ? 0 : std::numeric_limits<double>::infinity(), detail::absolute_value(e), 0};
}

} // namespace weft
