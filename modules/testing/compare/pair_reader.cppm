module;
#include <weft/attributes.hpp>
export module weft.testing:pair_reader;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;

import :tolerance;

namespace weft {

/// Stands for the element of a mask or of bounds that was not given.
struct Absent {};

/// Reads and judges packets. The operands are actual, expected, bounds, mask and the position in the whole.
template <class A, class E, class Bound, class MaskElement>
struct PairReader {
  static constexpr std::size_t operands = 5;
  // More lanes, as doubles, would not fit the registers.
  static constexpr std::size_t width = std::min<std::size_t>(detail::packet_width<A, E>, 4);
  // Narrow elements need more registers to unpack, and wide ones to hold.
  static constexpr std::uint32_t resident_blocks = std::max(sizeof(A), sizeof(E)) < 4 ? 3
                                                   : sizeof(A) + sizeof(E) <= 12      ? 4
                                                                                      : 0;
  using Place = detail::PacketPlace<operands>;

  Rule rule;
  detail::PacketMap<operands> map;
  std::uint32_t step = 0;  ///< The packets from one of a thread's to its next,
  Index leaps[operands]{}; ///< and how far that is along one row.
  Index foreseen = 0;      ///< A leap to below this address in actual ends inside actual and expected.

  /// `values` is the map without the positions, which may cut tensors that are each one row into tiles.
  void set_step(Index packets, const detail::PacketMap<operands>& values) {
    step = static_cast<std::uint32_t>(packets);
    for (std::size_t operand = 0; operand < operands; ++operand)
      leaps[operand] = packets * map.width * map.x.strides[operand];
    const bool dense = values.flat && values.x.strides[0] == sizeof(A) && values.x.strides[1] == sizeof(E);
    const Index last_packet = values.addresses[0] + (values.packets - 1) * values.width * values.x.strides[0];
    foreseen = map.flat || dense ? last_packet : 0;
  }

  template <class T>
  using Loaded = std::conditional_t<std::same_as<T, Absent>, Absent, detail::PacketOf<T, width>>;

  template <class T>
  [[nodiscard]] WEFT_INLINE Loaded<T> load(const Place& place, std::size_t operand) const {
    if constexpr (std::same_as<T, Absent>)
      return Absent{};
    else
      return detail::load_packet<T, width>(place.addresses[operand], map.x.strides[operand], place.count);
  }

  struct Packets {
    Index position;
    std::uint32_t count;
    detail::PacketOf<A, width> actual;
    detail::PacketOf<E, width> expected;
    [[no_unique_address]] Loaded<Bound> bounds;
    [[no_unique_address]] Loaded<MaskElement> mask;
  };

  [[nodiscard]] WEFT_INLINE Packets load(const Place& place) const {
    return {place.addresses[4], place.count,           load<A>(place, 0),
            load<E>(place, 1),  load<Bound>(place, 2), load<MaskElement>(place, 3)};
  }

  /// Calls `body(number, packets)` for every `step`th packet from `first` to `end`.
  WEFT_INLINE void for_each(Index first, Index end, const auto& body) const {
    Place place{}; // decoded afresh when it is empty
#pragma nounroll
    for (; first < end; first += step) {
      if (place.count == 0)
        place = map(first);
      const Place now = place;
      for (std::size_t operand = 0; operand < operands; ++operand)
        place.addresses[operand] += leaps[operand];
      const bool is_foreseen = place.addresses[0] < foreseen;
      if (is_foreseen)
        for (const std::size_t operand : {0, 1})
          detail::prefetch(reinterpret_cast<const void*>(place.addresses[operand]));
      place.count = is_foreseen && map.flat ? now.count : 0;
      body(first, load(now));
    }
  }

  /// Calls `visit(lane, actual, expected, verdict)` for each element that is not masked.
  WEFT_INLINE void judge_each(const Packets& packets, const auto& visit) const {
    const auto& [position, count, actual, expected, bounds, mask] = packets;
    const auto bound_of = [&]([[maybe_unused]] std::uint32_t lane) {
      if constexpr (std::same_as<Bound, Absent>)
        return -0.0; // which adds nothing, even to the compiler's eye
      else
        return convert<double>(bounds[lane].value);
    };

    // Nearly every packet is whole and finite, and then its elements are judged side by side.
    if constexpr (RealNumber<A> && RealNumber<E> && std::same_as<MaskElement, Absent>)
      if (count == width) [[likely]] {
        double errors = -0.0;
        detail::each_lane<width>(width, [&](std::uint32_t lane) WEFT_INLINED {
          errors += distance_between(actual[lane].value, expected[lane].value);
        });
        if (__builtin_isfinite(errors)) [[likely]]
          return detail::each_lane<width>(width, [&](std::uint32_t lane) WEFT_INLINED {
            const A& a = actual[lane].value;
            const E& e = expected[lane].value;
            visit(lane, a, e, judge_finite(a, e, rule, bound_of(lane)));
          });
      }

    detail::each_lane<width>(count, [&](std::uint32_t lane) WEFT_INLINED {
      if constexpr (!std::same_as<MaskElement, Absent>)
        if (!convert<bool>(mask[lane].value))
          return;
      const A& a = actual[lane].value;
      const E& e = expected[lane].value;
      visit(lane, a, e, judge(a, e, rule, bound_of(lane)));
    });
  }
};

} // namespace weft
