module;
#include <weft/attributes.hpp>
export module weft.compare:pair_reader;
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
/// - perhaps `measure_packet` and a `Tally`, as `NarrowJudge` has, and `has_bounds` if it always reads them;
/// - `describe(place)`, for one pair in memory that the host can read.
struct PairReader {
  Rule rule;
  detail::PacketMap<pair_operands> map;
  std::uint32_t step = 0;       ///< The packets from one of a thread's to its next,
  Index leaps[pair_operands]{}; ///< and how far that is along one row.
  Index prefetch_limit = 0;     ///< Prefetch only below this address of actual, so that all reads stay in bounds.
  Index whole_packets = 0;      ///< Of a flat map. They need no decoding,
  Index packet_bytes[pair_operands]{}; ///< since each lies so far after the last.

  /// Calls `body(number, place)` for every `step`th packet from `first` to `end`.
  template <bool PrefetchesBounds = false>
  WEFT_INLINE void for_each(Index first, Index end, const auto& body) const {
#pragma nounroll
    for (; first < end; first += step) {
      detail::make_opaque(first); // or each operand would keep its address in registers
      PairPlace place{{}, map.width};
      if (first < whole_packets)
        for (std::size_t operand = 0; operand < pair_operands; ++operand)
          place.addresses[operand] = map.addresses[operand] + first * packet_bytes[operand];
      else
        place = map(first);
      if (place.addresses[actual_operand] + leaps[actual_operand] < prefetch_limit)
        for (const std::size_t operand : {actual_operand, expected_operand, bounds_operand})
          if (operand != bounds_operand || PrefetchesBounds)
            detail::prefetch(reinterpret_cast<const void*>(place.addresses[operand] + leaps[operand]));
      body(first, place);
    }
  }
};

} // namespace weft
