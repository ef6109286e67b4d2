// From scaled values to codes, for an element type that a kernel learns at run time.
module;
#include <weft/attributes.hpp>
module weft.quantize:element_encoder;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :code_packer;
import :format;

namespace weft {

/// What the formulas need of an element type. An integer counts as signed, around `middle`.
struct ElementFacts {
  float largest = 0;
  float least_normal = 0; ///< Below it the steps are all alike. For an integer that is everywhere.
  int mantissa_bits = 0;
  float middle = 0;
  float unit = 1; ///< The integer that stands for 1.

  explicit ElementFacts(const QuantFormat<void>& format) : unit{static_cast<float>(1 << format.fraction_bits)} {
    detail::visit_data_type(format.element, [&]<class T>(T) {
      using Limits = std::numeric_limits<T>;
      if constexpr (sizeof(T) == 1 && FloatNumber<T>) {
        largest = Limits::max();
        least_normal = Limits::min();
        mantissa_bits = Limits::digits - 1;
      } else if constexpr (sizeof(T) == 1) {
        constexpr float half_range = 1 << (detail::value_bits<T> - 1);
        largest = (half_range - 1) / unit;
        mantissa_bits = detail::value_bits<T> - 2;
        middle = Limits::is_signed ? 0 : half_range;
      }
    });
  }
};

class ElementEncoder {
public:
  static constexpr std::size_t width = 16;
  using Values = std::array<float, width>;

  explicit ElementEncoder(const QuantFormat<void>& format)
      : type_{format.element}, facts_{format}, ties_{format.ties}, is_integer_{detail::is_integer(type_)},
        sign_shift_{static_cast<std::uint32_t>(8 - detail::packed_bits(type_))},
        dropped_bits_{static_cast<std::uint32_t>(23 - facts_.mantissa_bits)},
        rounder_{static_cast<float>(1 << dropped_bits_)},
        step_share_{1.0F / static_cast<float>(1 << facts_.mantissa_bits)},
        highest_{facts_.middle + facts_.largest * facts_.unit},
        lowest_{facts_.middle - facts_.largest * facts_.unit - (format.rule >= ScaleRule::symmetric ? 1.0F : 0.0F)} {}

  /// It saturates. A NaN among the values must be positive. Bits above a code are zero.
  [[nodiscard]] WEFT_INLINE CodeWords<width> operator()(Values values, float zero_point) const {
    if (facts_.unit != 1)
      each(values, [&](float value) WEFT_INLINED { return value * facts_.unit; });
    if (ties_ != Ties::to_even)
      each(values, [&](float value) WEFT_INLINED { return off_the_tie(value); });
    if (type_ == DataType::float8_e4m3)
      return saturated<Float8E4M3>(values);
    if (is_integer_)
      return gathered(values, [&](float value) WEFT_INLINED { return integer_code(value, zero_point); });
    if (sign_shift_ > 0)
      return finite_codes(values);
    return type_ == DataType::float8_e5m2        ? saturated<Float8E5M2>(values)
           : type_ == DataType::float8_e4m3_fnuz ? saturated<Float8E4M3Fnuz>(values)
                                                 : saturated<Float8E5M2Fnuz>(values);
  }

  /// The same for E4M3 or E2M1, with ties to even.
  template <class Element>
  [[nodiscard]] WEFT_INLINE CodeWords<width> codes_of(const Values& values) const {
    if constexpr (std::same_as<Element, Float8E4M3>)
      return saturated<Element>(values);
    else
      return finite_codes(values);
  }

  WEFT_INLINE static void each(Values& values, const auto& change) {
    detail::each_lane<width>(width, [&](std::uint32_t lane) WEFT_INLINED { values[lane] = change(values[lane]); });
  }

private:
  /// Takes byte `Byte` of each result.
  template <std::uint32_t Byte = 0>
  WEFT_INLINE static CodeWords<width> gathered(const Values& values, const auto& code_of) {
    CodeWords<width> words;
    detail::each_lane<width / 4>(width / 4, [&](std::uint32_t at) WEFT_INLINED {
      const auto pair = [&](std::uint32_t first) WEFT_INLINED {
        return detail::pick_bytes(code_of(values[first]), code_of(values[first + 1]), 0x40 + 0x11 * Byte);
      };
      words[at] = detail::pick_bytes(pair(4 * at), pair(4 * at + 2), 0x5410);
    });
    return words;
  }

  template <class T>
  WEFT_INLINE static CodeWords<width> saturated(const Values& values) {
    CodeWords<width> words;
    detail::each_lane<width / 4>(width / 4, [&](std::uint32_t at) WEFT_INLINED {
      words[at] = detail::pick_bytes(detail::narrowed_pair<T>(values[4 * at], values[4 * at + 1]),
                                     detail::narrowed_pair<T>(values[4 * at + 2], values[4 * at + 3]), 0x5410);
    });
    return words;
  }

  /// Returns the power of two from which the steps around a magnitude are counted.
  [[nodiscard]] WEFT_INLINE std::uint32_t binade_of(float magnitude) const {
    return std::max(std::bit_cast<std::uint32_t>(magnitude) & 0x7f80'0000,
                    std::bit_cast<std::uint32_t>(facts_.least_normal));
  }

  /// For fp4 and fp6. Adding a number whose last bit is one step rounds to a step, and leaves their count in the low
  /// bits.
  [[nodiscard]] WEFT_INLINE CodeWords<width> finite_codes(const Values& values) const {
    const std::uint32_t first = std::bit_cast<std::uint32_t>(facts_.least_normal) >> dropped_bits_;
    CodeWords<width> words = gathered(values, [&](float value) WEFT_INLINED {
      const float magnitude = __builtin_fminf(__builtin_fabsf(value), facts_.largest);
      const std::uint32_t binade = binade_of(magnitude);
      const float rounded = detail::fused(std::bit_cast<float>(binade), rounder_, magnitude);
      return std::bit_cast<std::uint32_t>(rounded) + (binade >> dropped_bits_) - first;
    });
    const CodeWords<width> tops =
        gathered<3>(values, [](float value) WEFT_INLINED { return std::bit_cast<std::uint32_t>(value); });
    detail::each_lane<width / 4>(width / 4, [&](std::uint32_t at)
                                                WEFT_INLINED { words[at] |= (tops[at] & 0x8080'8080) >> sign_shift_; });
    return words;
  }

  /// NaN becomes the zero point.
  [[nodiscard]] WEFT_INLINE std::uint32_t integer_code(float value, float zero_point) const {
    constexpr float integer_rounder = 0x1.8p23F; // leaves a whole number in the low bits
    const float steps = detail::is_nan(value) ? 0 : __builtin_rintf(value);
    const float code = __builtin_fminf(__builtin_fmaxf(steps + zero_point, lowest_), highest_);
    return std::bit_cast<std::uint32_t>(code + integer_rounder) & 0xff >> sign_shift_;
  }

  /// Moves a value that lies halfway onto the code that the format wants.
  [[nodiscard]] WEFT_INLINE float off_the_tie(float value) const {
    const float magnitude = __builtin_fabsf(value);
    const float step = is_integer_ ? 1 : std::bit_cast<float>(binade_of(magnitude)) * step_share_;
    const float steps = magnitude / step;
    const float below = __builtin_floorf(steps);
    return steps - below == 0.5F ? __builtin_copysignf((ties_ == Ties::toward_zero ? below : below + 1) * step, value)
                                 : value;
  }

  DataType type_;
  ElementFacts facts_;
  Ties ties_;
  bool is_integer_;
  std::uint32_t sign_shift_; ///< From the top of a byte to that of a code.
  std::uint32_t dropped_bits_;
  float rounder_;
  float step_share_; ///< Of a binade.
  float highest_;    ///< Of the integers.
  float lowest_;
};

} // namespace weft
