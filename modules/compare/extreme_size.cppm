module;
#include <weft/attributes.hpp>
module weft.compare:extreme_size;
import weft.prelude.standard;

namespace weft {

/// The largest or the least of some sizes, which vectors find by their bits. NaN is larger than any.
template <bool IsLargest>
struct ExtremeSize {
  std::uint64_t bits = std::bit_cast<std::uint64_t>(IsLargest ? 0 : std::numeric_limits<double>::infinity());

  WEFT_INLINE void take(double size) {
    const auto more = std::bit_cast<std::uint64_t>(__builtin_fabs(size));
    bits = IsLargest ? __builtin_elementwise_max(bits, more) : __builtin_elementwise_min(bits, more);
  }
  [[nodiscard]] double value() const { return std::bit_cast<double>(bits); }
};
using LargestSize = ExtremeSize<true>;
using LeastSize = ExtremeSize<false>;

} // namespace weft
