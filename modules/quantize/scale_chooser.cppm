// From the range of a block to its scale. No product feeds a sum, so every platform rounds alike.
module;
#include <weft/attributes.hpp>
module weft.quantize:scale_chooser;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :dynamic;
import :element_encoder;
import :format;

namespace weft {

/// The largest value of a block and the largest negated one, as keys that sort as integers. NaN is above all.
/// Where the rule needs no more, `above` is the largest magnitude.
struct BlockRange {
  std::uint32_t above = 0;
  std::uint32_t below = 0;

  static constexpr std::uint32_t key_of(float value) {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    return detail::is_nan(value) ? ~0U : bits >> 31 == 0 ? bits | 1U << 31 : ~bits;
  }
  static constexpr float value_of(std::uint32_t key) {
    return std::bit_cast<float>(key >> 31 == 0 ? ~key : key ^ 1U << 31);
  }

  constexpr void join(const BlockRange& other) { *this = {std::max(above, other.above), std::max(below, other.below)}; }
};

struct Scaling {
  std::uint32_t stored = 0; ///< The bits of the scale.
  float factor = 0;         ///< Multiplies the values, or under the rules for integers divides them.
  float zero_point = 0;
};

/// Calls `function(T{})` for the type of a scale.
WEFT_INLINE void visit_scale_type(DataType type, const auto& function) {
  if (type == DataType::float8_e8m0)
    function(Float8E8M0{});
  else if (type == DataType::float32)
    function(float{});
  else if (type == DataType::float8_e4m3)
    function(Float8E4M3{});
  else if (type == DataType::float16)
    function(Half{});
  else
    function(BFloat16{});
}

class ScaleChooser {
public:
  explicit ScaleChooser(const detail::DynamicQuantized& quantized)
      : format_{quantized.format}, facts_{format_}, type_{quantized.scales.type.value()},
        top_exponent_{static_cast<int>(std::bit_cast<std::uint32_t>(facts_.largest) >> 23) - 127},
        amax_factor_{quantized.global_scale * (1 / facts_.largest)}, global_inverse_{1 / quantized.global_scale} {}

  [[nodiscard]] constexpr bool needs_both_ends() const { return format_.rule >= ScaleRule::symmetric; }

  [[nodiscard]] WEFT_INLINE Scaling operator()(const BlockRange& range) const {
    const float above = BlockRange::value_of(range.above);
    return needs_both_ends() ? for_integers(above, BlockRange::value_of(range.below)) : for_magnitude(above);
  }

  [[nodiscard]] WEFT_INLINE Scaling for_magnitude(float largest) const {
    if (format_.rule <= ScaleRule::even)
      return power_of_two(largest);
    const float amax = at_least(largest, format_.least_range);
    Scaling scaling = rounded(format_.rule == ScaleRule::two_level ? amax * amax_factor_ : amax / facts_.largest);
    // A scale of zero must not turn zeros into NaN.
    scaling.factor =
        __builtin_elementwise_minimum(1 / (scaling.factor * global_inverse_), std::numeric_limits<float>::max());
    return scaling;
  }

private:
  WEFT_INLINE static float at_least(float value, float least) { return __builtin_elementwise_maximum(value, least); }

  /// Returns the E8M0 code of the least power of two that is not below the value.
  WEFT_INLINE static int power_above(float value) {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    return value <= 0x1p-127F ? 0 : static_cast<int>((bits + 0x7f'ffff) >> 23);
  }

  [[nodiscard]] WEFT_INLINE Scaling power_of_two(float amax) const {
    constexpr int nan_code = 255;
    const std::uint32_t half_step = format_.rule == ScaleRule::even ? 1U << (22 - facts_.mantissa_bits) : 0;
    int code = static_cast<int>((std::bit_cast<std::uint32_t>(amax) + half_step) >> 23) - top_exponent_;
    if (format_.rule == ScaleRule::round_up)
      code = power_above(amax * amax_factor_);
    else if (format_.rule == ScaleRule::ceil)
      code = power_above(amax) - top_exponent_;
    code = std::clamp(code, 0, nan_code - 1);
    if (!__builtin_isfinite(amax))
      code = format_.infinity_saturates && !detail::is_nan(amax) ? nan_code - 1 : nan_code;

    const auto power = [](int of)
                           WEFT_INLINED -> float { return std::bit_cast<Float8E8M0>(static_cast<std::uint8_t>(of)); };
    return {type_ == DataType::float8_e8m0 ? code : rounded(power(code)).stored, power(nan_code - 1 - code),
            facts_.middle};
  }

  [[nodiscard]] WEFT_INLINE Scaling for_integers(float above, float below) const {
    const float steps = 2 * facts_.largest + 1;
    if (format_.rule == ScaleRule::symmetric) {
      const float scale =
          at_least(__builtin_fabsf(above) / facts_.largest, __builtin_fabsf(below) / (facts_.largest + 1));
      return rounded(at_least(scale, format_.least_range / steps));
    }
    Scaling scaling = rounded(at_least(above + below, format_.least_range) / steps);
    scaling.zero_point =
        __builtin_fminf(__builtin_fmaxf(__builtin_rintf(__builtin_fabsf(below) / scaling.factor), 0), steps);
    return scaling;
  }

  /// Rounds a scale to its type. The factor is its value.
  [[nodiscard]] WEFT_INLINE Scaling rounded(float exact) const {
    const float scale =
        detail::is_nan(exact) ? std::numeric_limits<float>::quiet_NaN() : at_least(exact, format_.least_scale);
    Scaling scaling;
    visit_scale_type(type_, [&]<class T>(T stored) WEFT_INLINED {
      if constexpr (std::same_as<T, Float8E4M3>)
        stored = {scale, Overflow::saturate};
      else if constexpr (!std::same_as<T, Float8E8M0>)
        stored = scale;
      scaling = {detail::code_of(stored), stored, facts_.middle};
    });
    return scaling;
  }

  QuantFormat<void> format_;
  ElementFacts facts_;
  DataType type_;
  int top_exponent_; ///< That of the element's largest value.
  float amax_factor_;
  float global_inverse_;
};

} // namespace weft
