module;
#include <weft/attributes.hpp>
export module weft.compare:typed_judge;
import weft.prelude.standard;
import weft.io;
import weft.kernel;
import :pair_reader;
import :verdict;

namespace weft {

/// Stands for the element of a mask or of bounds that was not given.
struct Absent {};

/// The judge for element types that are known at compile time: the common pairs, and the user's own. See `PairReader`.
template <class A, class E, class Bound = Absent, class MaskElement = Absent>
struct TypedJudge {
  // More lanes, as doubles, would not fit the registers.
  static constexpr std::size_t width = std::min<std::size_t>(detail::packet_width<A, E>, 4);
  // Narrow elements need more registers to unpack, and wide ones to hold.
  static constexpr std::uint32_t resident_blocks = std::max(sizeof(A), sizeof(E)) < 4 ? 3
                                                   : sizeof(A) + sizeof(E) <= 12      ? 4
                                                                                      : 0;

  static constexpr bool has_bounds = !std::same_as<Bound, Absent>;

  explicit TypedJudge(const ComparedViews& /*views*/) {}

  WEFT_INLINE void judge_each(const PairPlace& place, const Index* strides, const Rule& rule, const auto& visit) const {
    const auto actual = load<A>(place, strides, actual_operand);
    const auto expected = load<E>(place, strides, expected_operand);
    const auto bounds = load<Bound>(place, strides, bounds_operand);
    [[maybe_unused]] const auto mask = load<MaskElement>(place, strides, mask_operand);

    // Nearly every packet is whole and finite, and then its elements are judged side by side.
    if constexpr (RealNumber<A> && RealNumber<E> && std::same_as<MaskElement, Absent>)
      if (place.count == width) [[likely]] {
        double errors = -0.0;
        detail::each_lane<width>(width, [&](std::uint32_t lane) WEFT_INLINED {
          errors += distance_between(actual[lane].value, expected[lane].value);
        });
        if (__builtin_isfinite(errors)) [[likely]]
          return detail::each_lane<width>(width, [&](std::uint32_t lane) WEFT_INLINED {
            const A& a = actual[lane].value;
            const E& e = expected[lane].value;
            visit(lane, a, e, judge_finite(a, e, rule, bound_at(bounds, lane)));
          });
      }

    detail::each_lane<width>(place.count, [&](std::uint32_t lane) WEFT_INLINED {
      if constexpr (!std::same_as<MaskElement, Absent>)
        if (!convert<bool>(mask[lane].value))
          return;
      const A& a = actual[lane].value;
      const E& e = expected[lane].value;
      visit(lane, a, e, judge(a, e, rule, bound_at(bounds, lane)));
    });
  }

  [[nodiscard]] DescribedPair describe(const PairPlace& place) const {
    const A& a = *reinterpret_cast<const A*>(place.addresses[actual_operand]);
    const E& e = *reinterpret_cast<const E*>(place.addresses[expected_operand]);
    const Index no_strides[pair_operands]{};
    return {real_part(a),       real_part(e),           bound_at(load<Bound>(place, no_strides, bounds_operand), 0),
            judge(a, e, {}, 0), detail::number_text(a), detail::number_text(e)};
  }

protected:
  template <class T>
  [[nodiscard]] WEFT_INLINE static auto load([[maybe_unused]] const PairPlace& place,
                                             [[maybe_unused]] const Index* strides,
                                             [[maybe_unused]] std::size_t operand) {
    if constexpr (std::same_as<T, Absent>)
      return Absent{};
    else
      return detail::load_packet<T, width>(place.addresses[operand], strides[operand], place.count);
  }

  [[nodiscard]] WEFT_INLINE static double bound_at([[maybe_unused]] const auto& bounds,
                                                   [[maybe_unused]] std::uint32_t lane) {
    if constexpr (std::same_as<Bound, Absent>)
      return -0.0; // which adds nothing, even to the compiler's eye
    else
      return convert<double>(bounds[lane].value);
  }
};

/// For the first pass over two tensors of one type. It takes a longer packet in pieces.
template <class T, std::size_t Width>
struct LongPacketJudge : TypedJudge<T, T> {
  using Typed = TypedJudge<T, T>;
  static constexpr std::size_t width = Width;
  using Typed::Typed;

  WEFT_INLINE void judge_each(PairPlace place, const Index* strides, const Rule& rule, const auto& visit) const {
#pragma nounroll
    for (std::uint32_t left = place.count; left > 0; left -= place.count) {
      place.count = std::min<std::uint32_t>(left, Typed::width);
      Typed::judge_each(place, strides, rule, visit);
      for (const std::size_t operand : {actual_operand, expected_operand})
        place.addresses[operand] += place.count * strides[operand];
    }
  }
};

} // namespace weft
