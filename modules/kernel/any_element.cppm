// Packets of an element type that a kernel learns at run time. All threads take the same branch, once for a packet, so
// one kernel serves every pair of types with code for each type alone.
module;
#include <weft/attributes.hpp>
export module weft.kernel:any_element;
import weft.prelude.standard;
import weft.tensor;
import :packet;

export namespace weft::detail {

/// Loads a packet of the type that `type` names, converted to `Value`. Only types that `Accepts` are compiled.
template <class Value, std::size_t Width, template <class> class Accepts>
[[nodiscard]] WEFT_INLINE PacketOf<Value, Width> load_any(DataType type, Index address, Index stride,
                                                          std::uint32_t count) {
  PacketOf<Value, Width> values;
  visit_data_type(type, [&]<class T>(T) WEFT_INLINED {
    if constexpr (Accepts<T>::value) {
      const auto packet = load_packet<T, Width>(address, stride, count);
      each_lane<Width>(Width, [&](std::uint32_t lane)
                                  WEFT_INLINED { values[lane].value = convert<Value>(packet[lane].value); });
    } else {
      __builtin_unreachable();
    }
  });
  return values;
}

/// Converts a packet to the type that `type` names, and stores it. A complex value needs a complex type.
template <class Value, std::size_t Width>
WEFT_INLINE void store_any(const PacketOf<Value, Width>& values, DataType type, Index address, Index stride,
                           std::uint32_t count) {
  visit_data_type(type, [&]<class T>(T) WEFT_INLINED {
    if constexpr (ConvertsTo<Value, T>) {
      PacketOf<T, Width> packet;
      each_lane<Width>(Width,
                       [&](std::uint32_t lane) WEFT_INLINED { packet[lane].value = convert<T>(values[lane].value); });
      store_packet<T, Width>(packet, address, stride, count);
    }
  });
}

/// Matches the elements of two tensors bit for bit, in the widest words that their size and alignment allow.
class BitMatcher {
public:
  constexpr BitMatcher(Index element_bytes, Index alignment)
      : element_bytes_{element_bytes}, word_bytes_{std::gcd(std::gcd(element_bytes, alignment), 8)} {}

  /// Returns a bit for each lane in which operands 0 and 1 are equal.
  template <std::size_t Width>
  [[nodiscard]] WEFT_INLINE std::uint32_t equal_lanes(const Index* addresses, const Index* strides,
                                                      std::uint32_t count) const {
    std::uint32_t lanes = (1U << count) - 1;
#pragma nounroll
    for (Index offset = 0; offset < element_bytes_; offset += word_bytes_) {
      const auto match = [&]<class Word>(Word) WEFT_INLINED {
        const auto a = load_packet<Word, Width>(addresses[0] + offset, strides[0], count);
        const auto b = load_packet<Word, Width>(addresses[1] + offset, strides[1], count);
        each_lane<Width>(Width, [&](std::uint32_t lane)
                                    WEFT_INLINED { lanes &= a[lane].value == b[lane].value ? ~0U : ~(1U << lane); });
      };
      switch (word_bytes_) {
      case 1: match(std::uint8_t{}); break;
      case 2: match(std::uint16_t{}); break;
      case 4: match(std::uint32_t{}); break;
      default: match(std::uint64_t{});
      }
    }
    return lanes;
  }

private:
  Index element_bytes_;
  Index word_bytes_;
};

} // namespace weft::detail
