module;
#include <weft/attributes.hpp>
export module weft.testing:pair_reader;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :verdict;

namespace weft {

/// The operands of a comparison's loop.
enum PairOperand : std::uint8_t {
  actual_operand,
  expected_operand,
  bounds_operand,
  mask_operand,
  position_operand,
  pair_operands
};

using PairPlace = detail::PacketPlace<pair_operands>;

/// What is compared. All the views have one shape.
struct ComparedViews {
  detail::DynamicView actual;
  detail::DynamicView expected;
  std::optional<detail::DynamicView> bounds = {};
  std::optional<detail::DynamicView> mask = {};
};

/// One pair of elements, as the report lists it.
struct DescribedPair {
  double actual; ///< The real part.
  double expected;
  double bound;
  Verdict exact; ///< Under a rule that allows nothing.
  std::string actual_text;
  std::string expected_text;
};

/// Leads a thread through its packets, which a judge then loads. A judge has:
/// - `width` and `resident_blocks`, and a constructor from the `ComparedViews`;
/// - `judge_each(place, strides, rule, visit)`, which calls `visit(lane, actual, expected, verdict)` for each element
///   that is not masked;
/// - perhaps `measure_packet` and a `Tally`, as `NarrowJudge` has;
/// - `describe(place)`, for one pair in memory that the host can read.
struct PairReader {
  Rule rule;
  detail::PacketMap<pair_operands> map;
  std::uint32_t step = 0;       ///< The packets from one of a thread's to its next,
  Index leaps[pair_operands]{}; ///< and how far that is along one row.
  Index leap_limit = 0;         ///< A leap that ends below this address of actual finds a whole packet.
  bool prefetches = false;      ///< Not with a transposed side, whose tiles it slows by a fifth.

  /// Calls `body(number, place)` for every `step`th packet from `first` to `end`. Each is found and prefetched a turn
  /// before it is used, so the first turn has none.
  WEFT_INLINE void for_each(Index first, Index end, const auto& body) const {
    PairPlace next{};
#pragma nounroll
    for (Index packet = first - step; packet < end; packet += step) {
      const PairPlace place = next;
      for (std::size_t operand = 0; operand < pair_operands; ++operand)
        next.addresses[operand] += leaps[operand];
      if (place.count > 0 && next.addresses[actual_operand] < leap_limit) {
        prefetch(next);
      } else if (packet + step < end) {
        next = map(packet + step);
        if (next.count > 0)
          prefetch(next);
      }
      if (packet >= first)
        body(packet, place);
    }
  }

  WEFT_INLINE void prefetch(const PairPlace& place) const {
    if (prefetches)
      for (const std::size_t operand : {actual_operand, expected_operand})
        detail::prefetch(reinterpret_cast<const void*>(place.addresses[operand]));
  }
};

} // namespace weft
