// What each reduction computes. It has an `identity`, `lift(element, position)`, `combine(a, b)` and `result(total)`.
// It may have `lift_packet`, for elements that all go to one output.
module;
#include <weft/attributes.hpp>
export module weft.algorithm:reductions;
import weft.prelude.standard;
import weft.kernel;
import weft.tensor;

export namespace weft {

/// Which `norm` to take.
enum class Norm : std::uint8_t {
  l1,  ///< The sum of the magnitudes.
  l2,  ///< The root of the sum of their squares.
  max, ///< The largest magnitude.
};

} // namespace weft

namespace weft {

template <class Value, class Operation>
struct UserReduction {
  Value identity;
  Operation operation;

  static constexpr Value lift(const auto& element, Index) { return convert<Value>(element); }
  [[nodiscard]] constexpr Value combine(const Value& a, const Value& b) const {
    return convert<Value>(operation(a, b));
  }
  static constexpr Value result(const Value& total) { return total; }
};

template <Number T>
struct SumReduction {
  using Value = detail::ValueOf<T>;
  using Wide = decltype(detail::widen(T{}));
  using Total = std::conditional_t<
      IntegerNumber<T>,
      std::conditional_t<std::unsigned_integral<Wide> && !std::same_as<Wide, bool>, std::uint64_t, Index>, Wide>;
  // Integers wrap, so they add as unsigned.
  using Accumulator = std::conditional_t<IntegerNumber<T>, std::uint64_t,
                                         std::conditional_t<ComplexNumber<T>, std::complex<double>,
                                                            std::conditional_t<(sizeof(Value) < 4), float, double>>>;

  Accumulator identity{};

  static constexpr Accumulator lift(const T& element, Index) { return convert<Accumulator>(element); }

  /// A packet of small integers adds up in one word.
  template <std::size_t Width>
    requires std::integral<T> && (sizeof(T) < 4)
  WEFT_INLINE static Accumulator lift_packet(const detail::PacketOf<T, Width>& packet, Index, Index) {
    return static_cast<Accumulator>(detail::sum_of_lanes(packet));
  }

  static constexpr Accumulator combine(const Accumulator& a, const Accumulator& b) {
    if constexpr (ComplexNumber<T>)
      return {a.real() + b.real(), a.imag() + b.imag()};
    else
      return a + b;
  }
  static constexpr Total result(const Accumulator& total) { return convert<Total>(total); }
};

/// NaN beats every number, and of equal values the first wins, so the order of combining does not matter.
template <RealNumber T, bool Largest, bool GivesPosition>
struct ExtremeReduction {
  using Wide = decltype(detail::widen(T{}));
  struct Candidate {
    Wide value;
    Index position;
  };
  static constexpr bool needs_elements = true;
  static constexpr bool needs_positions = GivesPosition;
  using Limits = std::numeric_limits<Wide>;
  static constexpr Wide weakest = Limits::has_infinity ? (Largest ? -Limits::infinity() : Limits::infinity())
                                                       : (Largest ? Limits::lowest() : Limits::max());

  std::conditional_t<GivesPosition, Candidate, Wide> identity = lifted(weakest, std::numeric_limits<Index>::max());

  static constexpr auto lifted(Wide value, Index position) {
    if constexpr (GivesPosition)
      return Candidate{value, position};
    else
      return value;
  }
  static constexpr auto lift(const T& element, Index position) { return lifted(detail::widen(element), position); }

  /// Finds the best value first, and only then its place.
  template <std::size_t Width>
    requires GivesPosition && (sizeof(T) < 4)
  WEFT_INLINE static Candidate lift_packet(const detail::PacketOf<T, Width>& packet, Index first, Index apart) {
    Wide best = detail::widen(packet[0].value);
    detail::each_lane<Width>(Width,
                             [&](std::uint32_t lane) { best = better(best, detail::widen(packet[lane].value)); });
    std::uint32_t lanes = 0;
    detail::each_lane<Width>(Width, [&](std::uint32_t lane) {
      const Wide value = detail::widen(packet[lane].value);
      lanes |= value == best || detail::is_nan(value) ? 1U << lane : 0;
    });
    return {best, first + apart * (apart > 0 ? std::countr_zero(lanes) : std::bit_width(lanes) - 1)};
  }

  /// Of two zeros it may take either.
  static constexpr Wide better(Wide a, Wide b) {
    if constexpr (IntegerNumber<T>)
      return Largest ? std::max(a, b) : std::min(a, b);
    else
      return Largest ? __builtin_elementwise_maximum(a, b) : __builtin_elementwise_minimum(a, b);
  }

  // Nothing here may branch.
  static constexpr bool beats(Wide a, Wide b) {
    const bool is_no_better = Largest ? a <= b : a >= b;
    const bool is_unbeatable = detail::is_nan(b);
    return !is_no_better && !is_unbeatable;
  }
  static constexpr Wide combine(Wide a, Wide b) { return better(a, b); }
  static constexpr Candidate combine(Candidate a, Candidate b) {
    const bool wins = beats(b.value, a.value);
    const bool loses = beats(a.value, b.value);
    const bool is_earlier = b.position < a.position;
    const bool takes_b = is_earlier ? !loses : wins;
    return {takes_b ? b.value : a.value, takes_b ? b.position : a.position};
  }

  static constexpr T result(Wide extreme) { return convert<T>(extreme); }
  static constexpr Index result(const Candidate& extreme) { return extreme.position; }
};

template <class Predicate>
struct CountReduction {
  Index identity;
  Predicate predicate;

  [[nodiscard]] constexpr Index lift(const auto& element, Index) const { return predicate(element) ? 1 : 0; }
  static constexpr Index combine(Index a, Index b) { return a + b; }
  static constexpr Index result(Index count) { return count; }
};

/// For the root of a sum of squares, very large and very small doubles are summed apart and scaled (Blue, 1978).
struct NormReduction {
  struct Sums {
    double small;
    double medium;
    double large;
  };
  static constexpr double large_scale = 0x1p-600;
  static constexpr double small_scale = 0x1p600;

  Sums identity;
  Norm kind;

  static constexpr Sums squared(double magnitude) {
    if (magnitude > 0x1p480)
      return {0, 0, magnitude * large_scale * (magnitude * large_scale)};
    if (magnitude < 0x1p-480)
      return {magnitude * small_scale * (magnitude * small_scale), 0, 0};
    return {0, magnitude * magnitude, 0};
  }

  template <Number T>
  [[nodiscard]] constexpr Sums lift(const T& element, Index) const {
    const double magnitude = detail::absolute_value(element);
    return kind == Norm::l2 ? squared(magnitude) : Sums{0, magnitude, 0};
  }

  [[nodiscard]] constexpr Sums combine(const Sums& a, const Sums& b) const {
    if (kind == Norm::max)
      return a.medium > b.medium || detail::is_nan(a.medium) ? a : b;
    return {a.small + b.small, a.medium + b.medium, a.large + b.large};
  }

  [[nodiscard]] constexpr double result(const Sums& sums) const {
    if (kind != Norm::l2)
      return sums.medium;
    if (sums.large > 0)
      return __builtin_sqrt(sums.large + sums.medium * large_scale * large_scale) / large_scale;
    if (sums.medium != 0)
      return __builtin_sqrt(sums.medium + sums.small / small_scale / small_scale);
    return __builtin_sqrt(sums.small) / small_scale;
  }
};

} // namespace weft
