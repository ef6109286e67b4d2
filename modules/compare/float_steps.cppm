module;
#include <weft/attributes.hpp>
module weft.compare:float_steps;
import weft.prelude.standard;
import weft.numeric;

namespace weft {

/// Counts the steps between values of a float type that is chosen at run time, without converting to it.
class FloatSteps {
public:
  explicit FloatSteps(DataType type) {
    detail::visit_data_type(type, [&]<class T>(T) {
      if constexpr (FloatNumber<T>) {
        using Limits = std::numeric_limits<T>;
        largest_ = detail::ordinal(Limits::max()) - detail::zero_ordinal;
        is_positive_ = !Limits::is_signed;
        if constexpr (!std::same_as<T, double>) {
          dropped_bits_ = std::numeric_limits<double>::digits - Limits::digits;
          tie_mask_ = Limits::digits > 1 ? 1 : 0; // a tie between two powers goes up
          below_half_ = (std::uint64_t{1} << (dropped_bits_ - 1)) - tie_mask_;
          least_normal_ = convert<double>(Limits::min());
          subnormal_rounder_ = convert<double>(Limits::denorm_min()) * 0x1p52;
          skipped_ = (bits_of(least_normal_) >> dropped_bits_) - (std::uint64_t{1} << (Limits::digits - 1));
        }
      }
    });
  }

  /// Returns the `ulp_distance` of two finite numbers, each rounded to the type, or the most if one overflows it.
  [[nodiscard]] WEFT_INLINE std::uint64_t between(double a, double b) const {
    if (is_positive_) { // E8M0 has nothing at or below zero, and takes all else that is small to its least value
      if (b <= 0)
        return std::numeric_limits<std::uint64_t>::max();
      b = std::max(b, least_normal_);
    }
    const std::uint64_t x = from_zero(__builtin_fabs(a));
    const std::uint64_t y = from_zero(__builtin_fabs(b));
    if (std::max(x, y) > largest_)
      return std::numeric_limits<std::uint64_t>::max();
    return (a < 0) != (b < 0) ? x + y : std::max(x, y) - std::min(x, y);
  }

private:
  static constexpr std::uint64_t bits_of(double value) { return std::bit_cast<std::uint64_t>(value); }

  [[nodiscard]] WEFT_INLINE std::uint64_t from_zero(double magnitude) const {
    const std::uint64_t bits = bits_of(magnitude);
    const std::uint64_t normal =
        ((bits + below_half_ + (bits >> dropped_bits_ & tie_mask_)) >> dropped_bits_) - skipped_;
    const std::uint64_t subnormal = bits_of(magnitude + subnormal_rounder_) - bits_of(subnormal_rounder_);
    return magnitude < least_normal_ ? subnormal : normal;
  }

  // A double needs no rounding, and leaves the first six at zero.
  std::uint32_t dropped_bits_ = 0;
  std::uint32_t tie_mask_ = 0;
  std::uint64_t below_half_ = 0;
  std::uint64_t skipped_ = 0; ///< The steps that a double's exponent has below the type's.
  double least_normal_ = 0;
  double subnormal_rounder_ = 0; ///< Its last bit is the type's least value, so adding it rounds to a multiple of that.
  std::uint64_t largest_ = 0;    ///< The steps from zero to the largest finite value.
  bool is_positive_ = false;
};

} // namespace weft
