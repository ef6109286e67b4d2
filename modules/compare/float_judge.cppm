module;
#include <weft/attributes.hpp>
module weft.compare:float_judge;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :measure_errors;
import :pair_reader;
import :typed_judge;
import :verdict;

namespace weft {

/// The judge of the first pass for real floats, under a rule that asks only for their distance. It measures a whole,
/// dense packet without a branch, with the results of `TypedJudge`, which takes the others.
template <FloatNumber A, FloatNumber E, class Bound = Absent>
struct FloatJudge : TypedJudge<A, E, Bound> {
  using Typed = TypedJudge<A, E, Bound>;
  using Typed::Typed;
  using Typed::width;

  /// Returns false, having changed nothing, if `judge_each` must take the packet.
  WEFT_INLINE static bool measure_packet(const PairPlace& place, const Index* strides, const Rule& rule,
                                         ThreadMeasures& own, const auto& /*tally*/) {
    if (place.count != width || rule.by_bits || rule.tolerance.ulps > 0 ||
        !is_dense<A>(place, strides, actual_operand) || !is_dense<E>(place, strides, expected_operand) ||
        !is_dense<Bound>(place, strides, bounds_operand)) [[unlikely]]
      return false;
    const auto actual = load<A>(place, actual_operand);
    const auto expected = load<E>(place, expected_operand);
    const auto bounds = load<Bound>(place, bounds_operand);

    const double (&largest)[MeasurePlan::records] = own.sums.largest;
    MeasurePlan::Squares squares = own.sums.squares;
    std::uint32_t wrong = 0;
    std::uint32_t records = 0;
    std::uint32_t refutations = 0;
    detail::each_lane<width>(width, [&](std::uint32_t lane) WEFT_INLINED {
      const double size = __builtin_fabs(convert<double>(expected[lane].value));
      const double error = distance_between(actual[lane].value, expected[lane].value);
      const double allowed = rule.allowed(size, Typed::bound_at(bounds, lane));
      squares = {detail::fused(error, error, squares.errors), detail::fused(size, size, squares.expected)};
      wrong += error <= allowed ? 0 : 1;
      refutations |= size > allowed ? 1 : 0;
      records |= top_word(detail::fused(largest[MeasurePlan::largest_relative], size, -error)) |
                 top_word(detail::fused(largest[MeasurePlan::largest_share], allowed, -error)) |
                 top_word(largest[MeasurePlan::largest_error] - error) |
                 top_word(largest[MeasurePlan::largest_expected] - size);
    });
    if (!(squares.errors + squares.expected <= std::numeric_limits<double>::max())) [[unlikely]]
      return false;

    detail::each_lane<width>(width, [&](std::uint32_t lane) WEFT_INLINED {
      ++own.count(std::bit_width(counted_steps(actual[lane].value, convert<A>(expected[lane].value))));
    });
    own.sums.squares = squares;
    own.wrong += wrong;
    own.refutes_zeros |= refutations != 0;
    own.has_record |= records >> 31 != 0;
    return true;
  }

private:
  template <class T>
  WEFT_INLINE static bool is_dense(const PairPlace& place, const Index* strides, PairOperand operand) {
    const auto* const first = reinterpret_cast<const void*>(place.addresses[operand]);
    return std::same_as<T, Absent> || (strides[operand] == sizeof(T) && detail::PacketOf<T, width>::is_aligned(first));
  }

  template <class T>
  WEFT_INLINE static auto load([[maybe_unused]] const PairPlace& place, [[maybe_unused]] PairOperand operand) {
    if constexpr (std::same_as<T, Absent>)
      return Absent{};
    else
      return detail::PacketOf<T, width>::load(reinterpret_cast<const void*>(place.addresses[operand]));
  }

  /// A finite value that has rounded to infinity is no number of steps away.
  WEFT_INLINE static std::uint32_t counted_steps(A actual, A rounded) {
    const auto steps = detail::steps_between(actual, rounded);
    const auto most = static_cast<decltype(steps)>(MeasurePlan::most_steps);
    return static_cast<std::uint32_t>(!std::same_as<A, E> && detail::is_infinite(rounded) ? most
                                                                                          : std::min(steps, most));
  }
};

} // namespace weft
