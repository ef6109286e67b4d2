// The formulas of docs/quantize.md, an element at a time, with no bit tricks.
#pragma once
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

namespace model {

/// Returns each finite value of a type that is not negative, by its code.
inline std::vector<double> magnitudes_of(weft::DataType type) {
  std::vector<double> values;
  weft::detail::visit_data_type(type, [&]<class T>(T) {
    if constexpr (sizeof(T) == 1 && weft::FloatNumber<T>)
      for (std::uint8_t code = 0; code <= std::bit_cast<std::uint8_t>(std::numeric_limits<T>::max()); ++code)
        values.push_back(std::bit_cast<T>(code));
  });
  return values;
}

template <class Scale>
class Block {
public:
  float scale = 0;
  float zero_point = 0;

  Block(const weft::QuantFormat<Scale>& format, const std::vector<float>& values, float global_scale)
      : format_{format}, global_scale_{global_scale} {
    choose_scale(values);
  }

  /// Returns the value that stands for one of the block's.
  [[nodiscard]] float restored(float value) const {
    const bool divides = format_.rule >= weft::ScaleRule::symmetric;
    const float scaled = divides
                             ? value / scale
                             : value * std::min(1 / (scale * (1 / global_scale_)), std::numeric_limits<float>::max());
    return (magnitudes_.empty() ? nearest_integer(scaled, divides) : nearest_float(scaled)) * scale / global_scale_;
  }

private:
  void choose_scale(const std::vector<float>& values) {
    const float low = std::ranges::min(values);
    const float high = std::ranges::max(values);
    const float amax = std::max(-low, high);
    const int top = std::ilogb(largest_);
    zero_point = is_unsigned_ ? half_range_ : 0;
    using Rule = weft::ScaleRule;
    switch (format_.rule) {
    case Rule::floor: return set_power(std::floor(std::log2(double{amax})) - top);
    case Rule::ceil: return set_power(std::ceil(std::log2(double{amax})) - top);
    case Rule::round_up: return set_power(std::ceil(std::log2(double{amax * (1 / largest_)})));
    case Rule::even: return set_power(std::floor(std::log2(amax / (1 - std::ldexp(1.0, -digits_ - 1)))) - top);
    case Rule::two_level: return set(amax * (global_scale_ * (1 / largest_)));
    case Rule::symmetric:
      return set(std::max({std::abs(high) / largest_, std::abs(low) / half_range_, format_.least_range / steps_}));
    case Rule::min_max:
      set(std::max(high - low, format_.least_range) / steps_);
      zero_point = std::clamp(std::rint(std::abs(low) / scale), 0.0F, steps_);
      return;
    default: set(std::max(amax, format_.least_range) / largest_);
    }
  }

  void set_power(double exponent) { scale = std::exp2(std::clamp(exponent, -127.0, 127.0)); }

  void set(float exact) {
    const float most = std::same_as<Scale, weft::Float8E4M3> ? 448 : INFINITY;
    scale = weft::convert<Scale>(std::clamp(exact, format_.least_scale, most));
  }

  [[nodiscard]] bool goes_up(double below_by, double above_by, bool is_lower_odd) const {
    if (below_by != above_by)
      return above_by < below_by;
    return format_.ties == weft::Ties::to_even ? is_lower_odd : format_.ties == weft::Ties::away_from_zero;
  }

  [[nodiscard]] float nearest_float(float value) const {
    const double size = std::min(std::abs(value), largest_);
    const auto above = std::ranges::lower_bound(magnitudes_, size) - magnitudes_.begin();
    const bool up = above == 0 || goes_up(size - magnitudes_[above - 1], magnitudes_[above] - size, above % 2 == 0);
    return std::copysign(magnitudes_[up ? above : above - 1], value);
  }

  [[nodiscard]] float nearest_integer(float value, bool uses_lowest) const {
    const double size = std::abs(double{value} * unit_);
    const double below = std::floor(size);
    const double steps =
        std::copysign(below + goes_up(size - below, below + 1 - size, std::fmod(below, 2) == 1), value);
    const double middle = is_unsigned_ ? half_range_ : 0;
    const double code =
        std::clamp(steps + zero_point, middle - half_range_ + (uses_lowest ? 0 : 1), middle + half_range_ - 1);
    return (code - zero_point) / unit_;
  }

  weft::QuantFormat<Scale> format_;
  float global_scale_;
  std::vector<double> magnitudes_ = magnitudes_of(format_.element);
  int bits_ = weft::detail::packed_bits(format_.element);
  bool is_unsigned_ = format_.element == weft::DataType::uint4 || format_.element == weft::DataType::uint8;
  float half_range_ = std::exp2(bits_ - 1);
  float steps_ = 2 * half_range_ - 1;
  float unit_ = std::exp2(format_.fraction_bits);
  float largest_ = magnitudes_.empty() ? (half_range_ - 1) / unit_ : magnitudes_.back();
  int digits_ = magnitudes_.empty()
                    ? bits_ - 1
                    : 1 + std::log2(std::ranges::count_if(magnitudes_, [](double v) { return v >= 1 && v < 2; }));
};

} // namespace model
