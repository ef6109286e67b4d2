// The order of a sum along a line. It depends on the shape alone, so a value's bits are the same on every card and on
// the host. The line is cut into parts, and a part's cells are dealt in turn to the lanes of a run. Each lane adds its
// cells, each part its lanes, and then the parts are combined.
module;
#include <weft/attributes.hpp>
module weft.reference:partial_sums;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :lines;

namespace weft {

/// A struct of doubles whose parts can be added. If it has a member `largest`, that is its first, and is not added.
/// One that only bounds are made of may say that it `takes_any_order`.
template <class T>
concept LineSum = std::is_trivially_copyable_v<T> && alignof(T) == alignof(double);

template <LineSum Sum>
inline constexpr std::uint32_t sum_fields = sizeof(Sum) / sizeof(double);
template <class Sum>
concept HasLargest = requires(Sum sum) { sum.largest; };

/// It leaves out NaN.
struct Largest {
  static constexpr bool takes_any_order = true;

  double largest = -std::numeric_limits<double>::infinity();

  WEFT_INLINE void take(double value) { largest = value > largest ? value : largest; }
};

/// One thread adds so many sums at most, in their order.
inline constexpr Index most_combined = 64;

WEFT_INLINE double joined(double total, double next, bool is_largest) {
  return is_largest ? std::max(total, next) : total + next;
}

/// Adds one field of `count` sums that lie so many doubles apart.
WEFT_INLINE double combined_field(const double* first, Index count, Index apart, bool is_largest) {
  double total = *first;
#pragma unroll 4
  for (Index next = 1; next < count; ++next)
    total = joined(total, first[next * apart], is_largest);
  return total;
}

template <LineSum Sum>
[[nodiscard]] WEFT_INLINE Sum combined(const Sum* parts, Index count) {
  constexpr std::uint32_t fields = sum_fields<Sum>;
  std::array<double, fields> total;
  detail::each_lane<fields>(fields, [&](std::uint32_t field) WEFT_INLINED {
    total[field] =
        combined_field(reinterpret_cast<const double*>(parts) + field, count, fields, HasLargest<Sum> && field == 0);
  });
  return std::bit_cast<Sum>(total);
}

[[nodiscard]] LineShares shares_of_sums(const Lines& lines);

/// Each of `lines` has `count` sums of so many doubles.
struct PartialSums {
  Scratch<double> memory;
  Index lines;
  Index count;
  Index fields;
  bool first_is_largest;

  /// Combines them until a line has at most `most`. Each round deals a line's sums in turn to the fewest groups.
  void combine_to(DynamicExecutor executor, Index most);
};

} // namespace weft
