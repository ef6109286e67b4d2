// Instructions limit a comparison of narrow types. But the results of a right kernel are nearly all equal to the
// expected ones or one step from them, and a packet of such pairs can be measured without judging each.
module;
#include <weft/attributes.hpp>
module weft.compare:close_packets;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :measure_errors;
import :verdict;

namespace weft {

/// The largest quotient so far.
class QuotientRecord {
public:
  /// Narrow values often repeat a record, so one that was rounded down must not look broken by its own pair.
  WEFT_INLINE explicit QuotientRecord(double value) : above_{detail::fused(value, 0x1p-52, value)} {}

  /// It is negative if the record is broken.
  [[nodiscard]] WEFT_INLINE double margin(double dividend, double divisor) const {
    return detail::fused(above_, divisor, -dividend);
  }

private:
  double above_;
};

/// How the pairs of a packet differ.
struct PacketSteps {
  std::uint32_t ones; ///< The pairs that are one step apart. If none is further, 0 means equal bits.
  bool has_longer;    ///< Or a pair of floats that differ in sign.
  bool has_subnormal; ///< Or a zero, among the expected floats of those that differ.
};

/// One thread's tally of the packets in which no pair can break a record, and either no step fails or each does.
/// For types of 8 or 16 bits.
template <RealNumber T>
class ClosePackets {
public:
  static constexpr std::size_t width = detail::packet_width<T>;
  using Values = detail::PacketOf<T, width>;

  /// Floats of 16 bits are often further apart, and a wave whose lanes take both ways would lose more than this gains.
  static constexpr bool takes_steps = sizeof(T) == 1 || IntegerNumber<T>;

  /// Finds up to which size a step is harmless, under the thread's present records.
  WEFT_INLINE void learn(const Rule& rule, const ThreadMeasures& own) {
    each_step_fails_ = takes_steps && rule.tolerance.absolute == 0 && rule.tolerance.relative == 0 &&
                       rule.tolerance.ulps == 0 && !__builtin_isfinite(own.sums.largest[MeasurePlan::largest_share]);
    if constexpr (IntegerNumber<T>) {
      harmless_below_ =
          is_harmless({.error = 1, .relative = 1, .size = 0}, rule, own) ? std::numeric_limits<float>::infinity() : 0;
    } else if constexpr (takes_steps) {
      // A step is largest, beside its value and its allowance, at a power of two. It grows with that power.
      constexpr double epsilon = 1.0 / (1 << (Limits::digits - 1));
      constexpr int bias = 2 - Limits::min_exponent;
      constexpr int exponents = Limits::max_exponent + bias;
      const auto power_of = [](int exponent) {
        return std::bit_cast<double>(std::int64_t{exponent - bias + 1023} << 52);
      };
      int highest = 0;
#pragma nounroll
      for (int more = std::bit_ceil<unsigned>(exponents) / 2; more > 0; more /= 2)
        if (const double power = power_of(highest + more);
            highest + more < exponents && is_harmless({epsilon * power, epsilon, power}, rule, own))
          highest += more;
      // The step after the largest value is not finite.
      harmless_below_ = highest == 0 ? 0 : static_cast<float>(std::min<double>(power_of(highest + 1), Limits::max()));
      takes_subnormals_ = is_harmless({.error = epsilon * power_of(1), .relative = 1, .size = 0}, rule, own);
    }
  }

  /// Returns false, having changed nothing, if the pairs must be judged. The lanes past the count are zeros.
  /// `largest` is that of the expected magnitudes.
  WEFT_INLINE bool take(const Values& actual, const Values& expected, std::uint32_t count, const PacketSteps& steps,
                        float largest, ThreadMeasures& own) {
    const bool is_taken =
        steps.ones == 0 ? largest <= static_cast<float>(Limits::max()) : takes_steps && largest < harmless_below_;
    if (!is_taken || steps.has_longer || (takes_steps && steps.has_subnormal && !takes_subnormals_))
      return false;
    own.count(0) += count - steps.ones;
    own.count(1) += steps.ones;
    own.wrong += each_step_fails_ ? steps.ones : 0;
    MeasurePlan::Squares& squares = own.sums.squares;
    largest_ = __builtin_fmaxf(largest_, largest);
    if constexpr (IntegerNumber<T>) {
      std::conditional_t<sizeof(T) == 1, int, std::int64_t> sum = 0;
      detail::each_lane<width>(
          width, [&](std::uint32_t lane) { sum += decltype(sum){expected[lane].value} * expected[lane].value; });
      squares = {squares.errors + steps.ones, squares.expected + static_cast<double>(sum)};
    } else {
      detail::each_lane<width / 2>(width / 2, [&](std::uint32_t pair) WEFT_INLINED {
        const auto a = detail::widened_pair(actual, pair);
        const auto e = detail::widened_pair(expected, pair);
        for (const std::size_t lane : {0, 1}) {
          const double size = e[lane];
          const double error = a[lane] - e[lane]; // exact, for neighbours
          squares = {takes_steps ? detail::fused(error, error, squares.errors) : squares.errors,
                     detail::fused(size, size, squares.expected)};
        }
      });
    }
    return true;
  }

  /// Ends the tally.
  WEFT_INLINE void add_to(ThreadMeasures& own, const Rule& rule) const { own.note_largest_expected(largest_, rule); }

  /// It takes the lanes of a word at once.
  WEFT_INLINE static PacketSteps count_steps(const Values& actual, const Values& expected) {
    constexpr int top = 8 * sizeof(T) - 1;
    constexpr std::uint32_t each = sizeof(T) == 1 ? 0x0101'0101 : 0x1'0001;
    constexpr std::uint32_t signs = each << top;
    constexpr std::uint32_t into_order = IntegerNumber<T> && Limits::is_signed ? signs : 0;
    std::uint32_t all = 0;
    std::uint32_t sums = 0;
    std::uint32_t flipped = 0;
    std::uint32_t subnormal = 0;
    for (std::size_t at = 0; at < 4; ++at) {
      const std::uint32_t a = detail::words_of(actual)[at] ^ into_order;
      const std::uint32_t e = detail::words_of(expected)[at] ^ into_order;
      const std::uint32_t apart = detail::lane_distances<sizeof(T)>(a, e);
      all |= apart;
      sums += apart;
      if constexpr (FloatNumber<T>) {
        constexpr std::uint32_t exponents = signs - (each << (Limits::digits - 1));
        flipped |= a ^ e;
        subnormal |= apart << top & ~((e & exponents) + exponents); // any exponent but 0 carries into the sign
      }
    }
    return {sums * each >> (31 - top), ((all & ~each) | (flipped & signs)) != 0, subnormal != 0};
  }

private:
  using Limits = std::numeric_limits<T>;

  struct Step {
    double error;
    double relative;
    double size; ///< Of the expected value.
  };

  [[nodiscard]] WEFT_INLINE bool is_harmless(const Step& step, const Rule& rule, const ThreadMeasures& own) const {
    const double (&largest)[MeasurePlan::records] = own.sums.largest;
    const double allowed = rule.allowed(step.size);
    const bool is_within_share = largest[MeasurePlan::largest_share] <= 1 &&
                                 !(QuotientRecord{largest[MeasurePlan::largest_share]}.margin(step.error, allowed) < 0);
    return !rule.by_bits && step.error <= largest[MeasurePlan::largest_error] &&
           step.relative <= largest[MeasurePlan::largest_relative] &&
           (own.least_steps > 1 || is_within_share || each_step_fails_);
  }

  float harmless_below_ = 0;
  bool takes_subnormals_ = false;
  bool each_step_fails_ = false;
  float largest_ = 0;
};

} // namespace weft
