// An operand's elements, as a kernel reads them.
module;
#include <weft/attributes.hpp>
export module weft.reference:elements;
import weft.prelude.standard;
import weft.algorithm;

namespace weft {

/// Elements by their offset.
struct StoredElements {
  Index address = 0;
  /// It may also be `float32`, `float16` or `bfloat16`. A choice would keep the host's loops from its vectors, so
  /// on the host only `lone_value` and `with_own_type` take those.
  DataType type = DataType::float64;

  [[nodiscard]] WEFT_INLINE double value(Index at) const {
    double element = 0;
    with_elements([&](const auto* elements) WEFT_INLINED { element = widened(elements[at]); });
    return element;
  }

  [[nodiscard]] WEFT_INLINE double lone_value(Index at) const {
    double element = 0;
    with_own_type([&](const auto* elements) WEFT_INLINED { element = widened(elements[at]); });
    return element;
  }

  /// Returns an element as it is stored, so that a GPU does not wait for it before `value_of`.
  [[nodiscard]] WEFT_INLINE std::uint64_t bits_at(Index place) const {
    return element_bytes() == 2   ? *pointer_to<std::uint16_t>(place)
           : element_bytes() == 4 ? *pointer_to<std::uint32_t>(place)
                                  : *pointer_to<std::uint64_t>(place);
  }
  [[nodiscard]] WEFT_INLINE double value_of(std::uint64_t bits) const {
    double element = 0;
    with_elements([&]<class T>(const T*) WEFT_INLINED {
      element = widened(std::bit_cast<T>(static_cast<detail::UnsignedOfSize<sizeof(T)>>(bits)));
    });
    return element;
  }

  /// Calls `use(pointer)` with the elements as their own type.
  WEFT_INLINE void with_elements(const auto& use) const {
#ifdef WEFT_DEVICE_PASS
    with_own_type(use);
#else
    use(pointer_to<double>(address));
#endif
  }

  WEFT_INLINE void with_own_type(const auto& use) const {
    if (type == DataType::float32)
      return use(pointer_to<float>(address));
    if (type == DataType::float16)
      return use(pointer_to<Half>(address));
    if (type == DataType::bfloat16)
      return use(pointer_to<BFloat16>(address));
    use(pointer_to<double>(address));
  }

  template <class T>
  [[nodiscard]] WEFT_INLINE static double widened(T element) {
#ifdef WEFT_DEVICE_PASS
    if constexpr (std::same_as<T, Half>) // in one instruction, since the bits of a NaN do not matter
      return std::bit_cast<_Float16>(element);
#endif
    return static_cast<std::conditional_t<sizeof(T) == 8, double, float>>(element);
  }

  [[nodiscard]] WEFT_INLINE Index element_bytes() const {
    return type == DataType::float64 ? 8 : type == DataType::float32 ? 4 : 2;
  }

  template <class T>
  [[nodiscard]] WEFT_INLINE static const T* pointer_to(Index place) {
#ifdef WEFT_DEVICE_PASS
    return (const T*)reinterpret_cast<const __attribute__((address_space(1))) T*>(place);
#else
    return reinterpret_cast<const T*>(place);
#endif
  }
};

/// What a kernel loses of a finite magnitude by rounding it to its input type.
WEFT_INLINE double rounding_loss(double size, double share, double floor) {
  return share > 0 ? std::max(share * size, std::min(floor, size)) : 0;
}

} // namespace weft
