module;
#include <weft/attributes.hpp>
module weft.compare:narrow_judge;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :close_packets;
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

  using Tally = ClosePackets<T>;

  /// Returns false, having changed nothing, if `judge_each` must take the packet.
  WEFT_INLINE static bool measure_packet(const PairPlace& place, const Index* strides, const Rule& rule,
                                         ThreadMeasures& own, Tally& close) {
    const auto [actual, expected] = load(place, strides);
    const PacketSteps steps = Tally::count_steps(actual, expected);
    const float largest = detail::largest_magnitude(expected);
    if (close.take(actual, expected, place.count, steps, largest, own))
      return true;
    if (rule.by_bits || !__builtin_isfinite(rule.tolerance.relative + rule.tolerance.absolute) ||
        !__builtin_isfinite(largest) || !__builtin_isfinite(detail::largest_magnitude(actual))) [[unlikely]]
      return false;
    Marks marks = measure_lanes(actual, expected, rule, own);
    if (steps.has_longer || rule.tolerance.ulps > 0) {
      count_each_pair(actual, expected, rule, own, marks);
      own.count(0) -= width - place.count; // the lanes past the count are zeros, which add nothing else
    } else {
      own.count(0) += place.count - steps.ones;
      own.count(1) += steps.ones;
    }
    own.wrong += std::popcount(marks.too_far);
    own.has_record |= marks.past_share != 0;
    own.note_largest_expected(largest, rule);
    return true;
  }

private:
  WEFT_INLINE static std::array<Values, 2> load(const PairPlace& place, const Index* strides) {
    const Index own = place.addresses[actual_operand];
    const Index other = place.addresses[expected_operand];
    const bool are_dense = strides[actual_operand] == sizeof(T) && strides[expected_operand] == sizeof(T);
    std::array<std::array<std::uint32_t, 4>, 2> words; // in which the two ways meet, as in `load_packet`
    if (are_dense && place.count == width && Values::is_aligned(reinterpret_cast<const void*>(own | other)))
        [[likely]] {
      words = {words_of(Values::load(reinterpret_cast<const void*>(own))),
               words_of(Values::load(reinterpret_cast<const void*>(other)))};
    } else {
      std::uint32_t count = place.count;
      detail::make_opaque(count); // or the tests of each lane would move above the branch
      words = {words_of(detail::load_packet<T, width>(own, strides[actual_operand], count)),
               words_of(detail::load_packet<T, width>(other, strides[expected_operand], count))};
    }
    for (auto& side : words)
      for (std::uint32_t& word : side)
        detail::keep_whole(word);
    return __builtin_bit_cast(std::array<Values, 2>, words);
  }

  /// A bit for each lane, the first highest.
  struct Marks {
    std::uint32_t too_far = 0;
    std::uint32_t past_share = 0;
  };

  WEFT_INLINE static Marks measure_lanes(const Values& actual, const Values& expected, const Rule& rule,
                                         ThreadMeasures& own) {
    const QuotientRecord relative{own.sums.largest[MeasurePlan::largest_relative]};
    const QuotientRecord share{std::min(own.sums.largest[MeasurePlan::largest_share], 0x1p1000)};
    Marks marks;
    std::uint32_t records = 0;
    each_pair(actual, expected, [&](T a, T e) WEFT_INLINED {
      const double size = __builtin_fabs(convert<double>(e));
      const double error = __builtin_fabs(convert<double>(a) - convert<double>(e));
      const double allowed = rule.allowed(size);
      own.sums.squares = {detail::fused(error, error, own.sums.squares.errors),
                          detail::fused(size, size, own.sums.squares.expected)};
      marks = {marks.too_far << 1 | top_word(allowed - error) >> 31,
               marks.past_share << 1 | top_word(share.margin(error, allowed)) >> 31};
      records |= top_word(own.sums.largest[MeasurePlan::largest_error] - error) |
                 (top_word(relative.margin(error, size)) & (0 - top_word(size)));
    });
    own.has_record |= records >> 31 != 0;
    if (!__builtin_isfinite(own.sums.largest[MeasurePlan::largest_share])) // nothing can break that
      marks.past_share = 0;
    return marks;
  }

  /// Counts their steps, and takes the marks from those that a rule on steps lets pass.
  WEFT_INLINE static void count_each_pair(const Values& actual, const Values& expected, const Rule& rule,
                                          ThreadMeasures& own, Marks& marks) {
    each_pair(actual, expected, [&](T a, T e) WEFT_INLINED {
      ++own.count(std::bit_width(std::min(steps_between(a, e), MeasurePlan::most_steps)));
    });
    if (rule.tolerance.ulps == 0) [[likely]]
      return;
    std::uint32_t lane = 1U << width;
    each_pair(actual, expected, [&](T a, T e) WEFT_INLINED {
      const std::uint32_t steps = steps_between(a, e);
      lane >>= 1;
      marks.too_far &= steps <= rule.tolerance.ulps ? ~lane : ~0U;
      marks.past_share &= std::min(steps, MeasurePlan::most_steps) < own.least_steps ? ~lane : ~0U;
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
};

} // namespace weft
