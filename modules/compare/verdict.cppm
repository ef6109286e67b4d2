// Judges one pair of elements.
module;
#include <weft/attributes.hpp>
export module weft.compare:verdict;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :tolerance;

namespace weft {

struct Rule {
  Tolerance tolerance;
  bool by_bits = false;
  double near_zero = 0; ///< The largest expected value that is within `tolerance.ulps` of zero.
  /// A right kernel gives infinity for a value that may be so large.
  double overflow = std::numeric_limits<double>::infinity();

  /// Returns the error that an expected value of this size may have, apart from the rule on ULPs.
  [[nodiscard]] WEFT_INLINE double allowed(double size, double bound = -0.0) const {
    return detail::fused(tolerance.relative, size, tolerance.absolute + bound);
  }
};

constexpr double real_part(const Number auto& value) { return convert<std::complex<double>>(value).real(); }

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

/// A value beyond the range of `T` is no number of steps away, although infinity is next to the largest.
template <Number T, Number Other>
constexpr std::uint64_t steps_to_rounded(const T& value, const Other& other) {
  constexpr std::uint64_t most = std::numeric_limits<std::uint64_t>::max();
  if constexpr (FloatNumber<T> && detail::value_bits<detail::ValueOf<T>> < 8) {
    using Value = detail::ValueOf<T>;
    const double largest = std::numeric_limits<Value>::max();
    const double step = largest - detail::from_ordinal<Value>(detail::ordinal(std::numeric_limits<Value>::max()) - 1);
    if (detail::absolute_value(other) >= largest + step / 2) // the conversion would saturate
      return most;
  }
  const T rounded = convert<T>(other);
  return detail::is_infinite(rounded) ? most : ulp_distance(value, rounded);
}

/// For finite values.
template <Number A, Number E>
constexpr std::uint64_t ulps_between(const A& a, const E& e) {
  if constexpr (std::same_as<A, E> && RealNumber<A>)
    return detail::steps_between(a, e);
  else if constexpr (ComplexNumber<E> && !ComplexNumber<A>)
    return steps_to_rounded(e, a);
  else if constexpr (IntegerNumber<A> && !std::same_as<A, E>)
    return convert<std::uint64_t>(__builtin_ceil(distance_between(a, e))); // `e` may lie outside the type
  else
    return steps_to_rounded(a, e);
}

struct Verdict {
  bool passes;
  bool finite;  ///< Whether both values are.
  double error; ///< If not, infinite for a failure and else 0.
  double size;  ///< Of the expected value, if both are finite.
  std::uint64_t ulps;
  double allowed; ///< The error, apart from the rule on ULPs.
};

/// Returns how much of what the rule allows a finite pair uses. Above 1 it fails.
WEFT_INLINE double share_of_allowance(const Verdict& verdict, const Rule& rule) {
  const double by_error = verdict.error == 0 ? 0 : verdict.error / verdict.allowed;
  const double by_steps =
      static_cast<double>(verdict.ulps) / static_cast<double>(std::max<std::uint64_t>(rule.tolerance.ulps, 1));
  return rule.tolerance.ulps > 0 ? __builtin_fmin(by_error, by_steps) : by_error;
}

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

/// How far apart two finite values are, by each measure.
struct Difference {
  double error;
  double size; ///< Of the expected value.
  std::uint64_t ulps;
  bool same_bits;
};

/// It does not branch.
WEFT_INLINE Verdict judge_finite(const Difference& difference, const Rule& rule, double bound) {
  const auto [error, size, ulps, is_same] = difference;
  const Tolerance& tolerance = rule.tolerance;
  const double allowed = rule.allowed(size, bound);
  const bool is_near = error <= allowed;
  const bool is_few_steps = tolerance.ulps > 0 && ulps <= tolerance.ulps;
  return {rule.by_bits ? is_same : is_near || is_few_steps, true, error, size, ulps, allowed};
}

template <Number A, Number E>
WEFT_INLINE Verdict judge_finite(const A& a, const E& e, const Rule& rule, double bound) {
  return judge_finite({distance_between(a, e), detail::absolute_value(e), ulps_between(a, e), same_bits(a, e)}, rule,
                      bound);
}

/// Returns whether neither value is NaN or infinite. Their distance settles it unless it is not finite itself.
template <Number A, Number E>
WEFT_INLINE bool are_finite(const A& a, const E& e, double distance) {
  return __builtin_isfinite(distance) ||
         !(detail::is_nan(a) || detail::is_nan(e) || detail::is_infinite(a) || detail::is_infinite(e));
}

/// For values of which one is NaN or infinite.
template <Number A, Number E>
WEFT_INLINE Verdict judge_not_finite(const A& a, const E& e, bool is_same, const Rule& rule, double bound) {
  const auto x = convert<std::complex<double>>(a);
  const auto y = convert<std::complex<double>>(e);
  const auto same = [&](double p, double q) {
    return p == q || (rule.tolerance.matching_nans && detail::is_nan(p) && detail::is_nan(q));
  };
  const bool overflows = __builtin_isinf(x.real()) &&
                         __builtin_copysign(1.0, x.real()) * y.real() + bound >= rule.overflow &&
                         __builtin_isfinite(rule.overflow);
  const bool passes = rule.by_bits ? is_same : overflows || (same(x.real(), y.real()) && same(x.imag(), y.imag()));
  return {passes, false, passes ? 0 : std::numeric_limits<double>::infinity(), 0, 0, 0};
}

template <Number A, Number E>
WEFT_INLINE Verdict judge(const A& a, const E& e, const Rule& rule, double bound) {
  if (are_finite(a, e, distance_between(a, e))) [[likely]]
    return judge_finite(a, e, rule, bound);
  return judge_not_finite(a, e, same_bits(a, e), rule, bound);
}

} // namespace weft
