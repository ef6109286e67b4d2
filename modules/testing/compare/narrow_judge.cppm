module;
#include <weft/attributes.hpp>
module weft.testing:narrow_judge;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :measure_errors;
import :pair_reader;
import :typed_judge;
import :verdict;

namespace weft {

/// The judge of the first pass for two tensors of one type of 8 or 16 bits, where instructions are the limit. It
/// measures a packet of 16 bytes at once, with the results of `TypedJudge`, which takes those that are not finite.
template <RealNumber T>
struct NarrowJudge : LongPacketJudge<T, detail::packet_width<T>> {
  static constexpr std::size_t width = detail::packet_width<T>;
  using Values = detail::PacketOf<T, width>;
  using LongPacketJudge<T, width>::LongPacketJudge;

  /// Returns false, having changed nothing, if `judge_each` must take the packet.
  WEFT_INLINE static bool measure_packet(const PairPlace& place, const Index* strides, const Rule& rule,
                                         ThreadMeasures& own) {
    const auto [actual, expected] = load(place, strides);
    const auto largest = largest_magnitude(expected);
    const Steps steps = count_steps(actual, expected);
    if (!is_finite(largest) || (rule.by_bits && steps.ones > 0)) [[unlikely]]
      return false;
    if (steps.has_subnormal && !is_finite(largest_magnitude(actual))) [[unlikely]]
      return false; // the bits before those of -0 are a NaN's
    if (steps.ones == 0 || (steps.ones <= width && is_below_records(largest, steps.has_subnormal, rule, own)))
        [[likely]] {
      add_squares(actual, expected, own.sums.squares);
      own.count(0) += place.count - steps.ones;
      own.count(1) += steps.ones;
    } else if (is_finite(largest_magnitude(actual))) {
      own.count(0) -= width - place.count; // the lanes past the count are zeros, which add nothing else
      measure_lanes(actual, expected, rule, own);
    } else {
      return false;
    }

    // If a zero would fail for any element, it would for the largest.
    const double size = largest;
    own.sums.largest[MeasurePlan::largest_expected] = std::max(own.sums.largest[MeasurePlan::largest_expected], size);
    own.refutes_zeros |=
        size > detail::fused(rule.tolerance.relative, size, rule.tolerance.absolute) && size > rule.near_zero;
    return true;
  }

private:
  using Limits = std::numeric_limits<T>;
  using Wide = std::conditional_t<IntegerNumber<T>, int, float>;

  /// The largest quotient so far.
  class Record {
  public:
    WEFT_INLINE explicit Record(double value)
        : value_{value}, half_step_{std::bit_cast<double>(std::bit_cast<std::uint64_t>(value) >> 52 << 52) * 0x1p-53} {}

    /// Narrow values often repeat a record, so one that was rounded down must not look broken by its own pair.
    [[nodiscard]] WEFT_INLINE bool is_broken_by(double dividend, double divisor) const {
      return detail::fused(half_step_, divisor, detail::fused(value_, divisor, -dividend)) < 0;
    }

  private:
    double value_;
    double half_step_;
  };

  WEFT_INLINE static std::array<Values, 2> load(const PairPlace& place, const Index* strides) {
    const Index own = place.addresses[actual_operand];
    const Index other = place.addresses[expected_operand];
    const bool are_dense = strides[actual_operand] == sizeof(T) && strides[expected_operand] == sizeof(T);
    if (are_dense && place.count == width && Values::is_aligned(reinterpret_cast<const void*>(own | other))) [[likely]]
      return {Values::load(reinterpret_cast<const void*>(own)), Values::load(reinterpret_cast<const void*>(other))};
    std::uint32_t count = place.count;
    detail::make_opaque(count); // or the tests of each lane would move above the branch
    return {detail::load_packet<T, width>(own, strides[actual_operand], count),
            detail::load_packet<T, width>(other, strides[expected_operand], count)};
  }

  struct Steps {
    std::uint32_t ones; ///< The pairs that are one step apart, or more than the width if any is further.
    bool has_subnormal; ///< Or a zero, among the expected values of those. Every integer counts as one.
  };

  /// It takes two lanes at once.
  WEFT_INLINE static Steps count_steps(const Values& actual, const Values& expected) {
    using Pair [[gnu::vector_size(4)]] = std::uint16_t;
    constexpr std::uint32_t both = 0x1'0001;
    constexpr std::uint32_t lanes = sizeof(T) == 1 ? 0xff * both : ~0U;
    constexpr std::uint32_t into_order = std::same_as<T, std::int8_t> ? 0x8080'8080 : 0;
    constexpr std::uint32_t sign = 1U << (8 * sizeof(T) - 1);
    constexpr std::uint32_t exponent = IntegerNumber<T> ? 0 : sign - (1U << (Limits::digits - 1));
    std::uint32_t all = 0;
    std::uint32_t sums = 0;
    std::uint32_t subnormal = 0;
    for (std::size_t at = 0; at < 4; ++at)
      for (std::uint32_t shift = 0; shift < 16; shift += 8 * sizeof(T)) {
        const std::uint32_t a = (detail::words_of(actual)[at] ^ into_order) >> shift & lanes;
        const std::uint32_t e = (detail::words_of(expected)[at] ^ into_order) >> shift & lanes;
        const auto lesser = [](std::uint32_t x, std::uint32_t y) WEFT_INLINED {
          return __builtin_bit_cast(
              std::uint32_t, __builtin_elementwise_min(__builtin_bit_cast(Pair, x), __builtin_bit_cast(Pair, y)));
        };
        const std::uint32_t apart = a + e - 2 * lesser(a, e);
        all |= apart;
        sums += apart;
        subnormal |= apart & ~lesser(e & exponent * both, both);
      }
    return {(all & ~both) == 0 ? (sums + (sums >> 16)) & 0xff : std::uint32_t{width} + 1, subnormal != 0};
  }

  /// Returns whether no pair that is one step apart, up to a size, could fail or break a record. For a right kernel
  /// that soon holds of nearly every packet, whose lanes then need no tests.
  WEFT_INLINE static bool is_below_records(Wide size, bool has_subnormal, const Rule& rule, const ThreadMeasures& own) {
    const double (&largest)[MeasurePlan::records] = own.sums.largest;
    const auto is_harmless = [&](double error, double relative, double at) WEFT_INLINED {
      const double allowed = detail::fused(rule.tolerance.relative, at, rule.tolerance.absolute);
      const bool is_within_share = largest[MeasurePlan::largest_share] <= 1 &&
                                   !Record{largest[MeasurePlan::largest_share]}.is_broken_by(error, allowed);
      return error <= largest[MeasurePlan::largest_error] && relative <= largest[MeasurePlan::largest_relative] &&
             (own.least_steps > 1 || is_within_share);
    };
    if constexpr (IntegerNumber<T>) {
      return is_harmless(1, 1, 0);
    } else {
      // A step is largest, beside its value and its allowance, at the highest power of two.
      const double power = std::bit_cast<float>(std::bit_cast<std::uint32_t>(size) & 0x7f80'0000);
      constexpr double epsilon = 1.0 / (1 << (Limits::digits - 1));
      constexpr double least = epsilon / static_cast<double>(__uint128_t{1} << (1 - Limits::min_exponent));
      return size < Limits::max() && is_harmless(epsilon * power, epsilon, power) &&
             (!has_subnormal || is_harmless(least, 1, 0));
    }
  }

  WEFT_INLINE static void add_squares(const Values& actual, const Values& expected, MeasurePlan::Squares& squares) {
    each_pair(actual, expected, [&](T a, T e) WEFT_INLINED {
      const double size = static_cast<Wide>(e);
      const double error = static_cast<Wide>(a) - static_cast<Wide>(e); // exact, for neighbours
      squares = {detail::fused(error, error, squares.errors), detail::fused(size, size, squares.expected)};
    });
  }

  WEFT_INLINE static void measure_lanes(const Values& actual, const Values& expected, const Rule& rule,
                                        ThreadMeasures& own) {
    const Tolerance& tolerance = rule.tolerance;
    const auto allowed_steps = static_cast<std::uint32_t>(std::min<std::uint64_t>(tolerance.ulps, 1 << 16));
    const Record relative{own.sums.largest[MeasurePlan::largest_relative]};
    const Record share{own.sums.largest[MeasurePlan::largest_share]};
    each_pair(actual, expected, [&](T a, T e) WEFT_INLINED {
      const double size = __builtin_fabs(convert<double>(e));
      const double error = __builtin_fabs(convert<double>(a) - convert<double>(e));
      const double allowed = detail::fused(tolerance.relative, size, tolerance.absolute);
      const std::uint32_t steps = steps_between(a, e);
      const std::uint32_t counted = sizeof(T) == 1 ? steps : std::min(steps, MeasurePlan::most_steps);

      ++own.count(std::bit_width(counted));
      own.sums.squares.errors = detail::fused(error, error, own.sums.squares.errors);
      own.sums.squares.expected = detail::fused(size, size, own.sums.squares.expected);
      const bool is_near = error <= allowed;
      own.wrong += is_near || steps <= allowed_steps ? 0 : 1;
      const bool is_largest = error > own.sums.largest[MeasurePlan::largest_error];
      const bool is_relative_record = relative.is_broken_by(error, size);
      const bool is_share_record = share.is_broken_by(error, allowed);
      const bool has_more_steps = counted >= own.least_steps;
      own.has_record |= is_largest || (is_relative_record && size > 0) || (is_share_record && has_more_steps);
    });
  }

  /// Calls `visit(actual, expected)` for each lane. It unpacks eight at a time, and afresh, to spare registers.
  WEFT_INLINE static void each_pair(const Values& actual, const Values& expected, const auto& visit) {
    auto a = detail::words_of(actual);
    auto e = detail::words_of(expected);
#pragma nounroll
    for (std::size_t first = 0; first < width; first += 8) {
      for (std::size_t at = 0; at < 4; ++at) {
        detail::make_opaque(a[at]);
        detail::make_opaque(e[at]);
      }
      detail::each_lane<8>(8, [&](std::uint32_t lane) WEFT_INLINED {
        visit(__builtin_bit_cast(std::array<T, width>, a)[lane], __builtin_bit_cast(std::array<T, width>, e)[lane]);
      });
      a = {a[2], a[3]};
      e = {e[2], e[3]};
    }
  }

  WEFT_INLINE static std::uint32_t steps_between(T a, T e) {
    if constexpr (IntegerNumber<T>)
      return __builtin_abs(a - e);
    else
      return detail::steps_between(a, e);
  }

  /// It is NaN if any is.
  WEFT_INLINE static Wide largest_magnitude(const Values& values) {
    if constexpr (IntegerNumber<T>) {
      int largest = 0;
      detail::each_lane<width>(width, [&](std::uint32_t lane) WEFT_INLINED {
        largest = std::max(largest, __builtin_abs(int{values[lane].value}));
      });
      return largest;
    } else {
      return detail::largest_magnitude(values);
    }
  }

  WEFT_INLINE static bool is_finite(Wide value) { return !detail::is_nan(value) && !detail::is_infinite(value); }
};

} // namespace weft
