module;
#include <weft/attributes.hpp>
export module weft.testing:pair_reader;
import weft.prelude.standard;
import weft.algorithm;

import :tolerance;

namespace weft {

/// Stands for the element of a mask or of bounds that was not given.
struct Absent {};

/// Reads and judges packets. The operands are actual, expected, bounds, mask and the key of the index.
template <class A, class E, class Bound, class MaskElement>
struct PairReader {
  static constexpr std::size_t operands = 5;
  static constexpr std::size_t width = std::min<std::size_t>(detail::packet_width<A, E>, 8);
  using Place = detail::PacketPlace<operands>;

  Rule rule;
  detail::Traversal<operands> traversal;

  template <class T>
  [[nodiscard]] WEFT_INLINE auto load(const Place& place, std::size_t operand) const {
    if constexpr (std::same_as<T, Absent>)
      return Absent{};
    else
      return detail::load_packet<T, width>(place.addresses[operand], traversal.x.strides[operand], place.count);
  }

  /// Calls `visit(lane, actual, expected, verdict)` for each element that is not masked,
  /// unless `settle(actual packet, expected packet)` deals with a whole packet that has neither mask nor bounds.
  WEFT_INLINE void read(const Place& place, const auto& settle, const auto& visit) const {
    const auto actual = load<A>(place, 0);
    const auto expected = load<E>(place, 1);
    [[maybe_unused]] const auto bounds = load<Bound>(place, 2);
    [[maybe_unused]] const auto mask = load<MaskElement>(place, 3);
    if constexpr (std::same_as<A, E> && FloatNumber<A> && sizeof(detail::ValueOf<A>) <= 4 &&
                  std::same_as<Bound, Absent> && std::same_as<MaskElement, Absent>)
      if (place.count == width && settle(actual, expected)) [[likely]]
        return;
    detail::each_lane<width>(place.count, [&](std::uint32_t lane) WEFT_INLINED {
      if constexpr (!std::same_as<MaskElement, Absent>)
        if (!convert<bool>(mask[lane].value))
          return;
      double bound = 0;
      if constexpr (!std::same_as<Bound, Absent>)
        bound = convert<double>(bounds[lane].value);
      const A& a = actual[lane].value;
      const E& e = expected[lane].value;
      visit(lane, a, e, judge(a, e, rule, bound));
    });
  }
};

} // namespace weft
