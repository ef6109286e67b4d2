module;
#include <weft/attributes.hpp>
export module weft.algorithm:reduce_reader;
import weft.prelude.standard;
import weft.kernel;
import weft.tensor;
import :reduce_plan;

namespace weft {

/// Reads one thread's share of the elements behind a packet of outputs, and calls
/// `add(packet, count, first position, distance between positions)`.
template <class T, std::size_t Width, class Add>
class ReduceReader {
public:
  /// The thread takes packet `first` of the reduced axes, and then one in every `plan.lanes * plan.splits`.
  WEFT_INLINE ReduceReader(const ReducePlan& plan, const detail::PacketPlace<2>& output, Index first, const Add& add)
      : plan_{plan}, output_{output}, add_{add}, packet_{first} {}

  WEFT_INLINE void read_all() {
    // Along a single axis, a thread's packets lie evenly apart and need no decoding.
    const Index address =
        output_.addresses[0] + plan_.reduced.addresses[0] + (head_ + packet_ * plan_.reduced.width) * row().strides[0];
    if (plan_.reduced.flat && plan_.reduced.width * plan_.kept.width == 1)
      read_single_elements(address);
    else if (plan_.reduced.flat && (plan_.along_rows || output_.count == Width) &&
             Values::is_aligned(reinterpret_cast<const void*>(address)))
      read_aligned_packets(address);
    read_remaining_packets();
  }

private:
  using Values = detail::PacketOf<T, Width>;
  static constexpr std::size_t loads_in_flight = 4;

  [[nodiscard]] WEFT_INLINE const auto& row() const { return plan_.reduced.x; }

  /// Packets are aligned as counted from the tensor's lowest element, not by address, which must not affect the order.
  /// So a lone row may have a head, which is read after its other packets.
  [[nodiscard]] WEFT_INLINE std::uint32_t head_length() const {
    const Index offset = (output_.addresses[0] - plan_.kept.addresses[0]) / Index{sizeof(T)};
    return plan_.reduced.flat ? static_cast<std::uint32_t>(-offset) & (plan_.reduced.width - 1) : 0;
  }

  /// Among the reduced elements, if they lie along a single axis.
  [[nodiscard]] WEFT_INLINE Index position() const {
    return plan_.reduced.addresses[1] + (head_ + packet_ * plan_.reduced.width) * row().strides[1];
  }

  /// Gathers packets from the elements of successive steps.
  WEFT_INLINE void read_single_elements(Index address) {
    constexpr std::uint32_t batch = loads_in_flight * Width;
    Values values[loads_in_flight];
    const auto read_batch = [&](std::uint32_t count) WEFT_INLINED {
      // Loads without a condition are all in flight at once, so those past the end repeat the last.
      detail::each_lane<batch>(batch, [&](std::uint32_t ahead) WEFT_INLINED {
        values[ahead / Width][ahead % Width] = *reinterpret_cast<const detail::Slot<T>*>(address);
        address += ahead + 1 < count ? leap_ : 0;
        detail::make_opaque(address);
      });
      detail::each_lane<loads_in_flight>(loads_in_flight, [&](std::uint32_t ahead) WEFT_INLINED {
        add_(values[ahead], count - std::min<std::uint32_t>(count, ahead * Width), position(),
             step_ * row().strides[1]);
        packet_ += Index{Width} * step_;
      });
      address += leap_;
    };
    const Index packets = plan_.reduced.packets;
#pragma nounroll
    while (packet_ + (batch - 1) * step_ < packets)
      read_batch(batch);
    if (packet_ < packets)
      read_batch(static_cast<std::uint32_t>(packets - packet_ - 1) / static_cast<std::uint32_t>(step_) + 1);
  }

  /// Reads the whole packets, each with one load.
  WEFT_INLINE void read_aligned_packets(Index address) {
    constexpr std::size_t packets_in_flight = sizeof(Values) < 16 ? 2 * loads_in_flight : loads_in_flight;
    const Index whole = std::min(plan_.reduced.packets, plan_.along_rows ? length_ / Index{Width} : length_);
    Values values[packets_in_flight];
#pragma nounroll
    while (packet_ < whole) {
      detail::each_lane<packets_in_flight>(packets_in_flight, [&](std::uint32_t ahead) WEFT_INLINED {
        values[ahead] = Values::load(
            reinterpret_cast<const void*>(packet_ + ahead * step_ < whole ? address + ahead * leap_ : address));
      });
      if constexpr (sizeof(T) < 4) // wider elements gain nothing by it, and lose on short rows
        detail::each_lane<packets_in_flight>(packets_in_flight,
                                             [&](std::uint32_t at) { values[at].keep_load_early(); });
      detail::each_lane<packets_in_flight>(packets_in_flight, [&](std::uint32_t ahead) WEFT_INLINED {
        if (packet_ < whole) {
          add_(values[ahead], Width, position(), position_stride_);
          packet_ += step_;
        }
      });
      address += Index{packets_in_flight} * leap_;
    }
  }

  /// Decodes each packet's place, which serves any layout, and ends with the head.
  WEFT_INLINE void read_remaining_packets() {
    const Index stride = plan_.along_rows ? row().strides[0] : plan_.kept.x.strides[0];
#pragma nounroll
    for (; packet_ < plan_.reduced.packets + (head_ > 0 ? 1 : 0); packet_ += step_) {
      const bool is_head = packet_ == plan_.reduced.packets;
      const detail::PacketPlace<2> place = plan_.reduced(is_head ? 0 : packet_);
      const std::uint32_t skipped = is_head ? 0 : head_;
      std::uint32_t count = plan_.along_rows ? place.count : output_.count;
      if (head_ > 0)
        count =
            is_head ? head_ : static_cast<std::uint32_t>(std::clamp<Index>(length_ - packet_ * Index{Width}, 0, Width));
      const Index address = output_.addresses[0] + place.addresses[0] + skipped * stride;
      add_(detail::load_packet<T, Width>(address, stride, count), count,
           place.addresses[1] + skipped * position_stride_, position_stride_);
    }
  }

  const ReducePlan& plan_;
  const detail::PacketPlace<2>& output_;
  const Add& add_;
  Index packet_;
  Index step_ = Index{plan_.lanes} * plan_.splits;
  Index leap_ = step_ * plan_.reduced.width * row().strides[0]; ///< The same in bytes, along a single axis.
  Index position_stride_ = plan_.along_rows ? row().strides[1] : 0;
  std::uint32_t head_ = head_length();
  Index length_ = row().length - head_;
};

} // namespace weft
