// What a reference keeps of each `ErrorBound` beside its total, in four bytes.
module;
#include <weft/attributes.hpp>
export module weft.reference:bound_parts;
import weft.prelude.standard;
import weft.kernel;
import :error_model;
import :sizes;

namespace weft {

/// A ratio of two positive doubles on a logarithmic scale. The high words of their bits differ by 2^20 for each factor
/// of two, and nearly evenly in between, so neither direction needs a division. Code 0 stands for nothing, and for
/// less than the lowest octave.
template <int Bits, int StepsPerOctaveShift, int LowestOctave>
struct RatioCode {
  static constexpr std::int32_t most = (1 << Bits) - 1;
  static constexpr int shift = 20 - StepsPerOctaveShift;
  static constexpr std::int32_t offset = -LowestOctave * (1 << StepsPerOctaveShift) - 1;

  WEFT_INLINE static std::int32_t high_word(double value) {
    return static_cast<std::int32_t>(std::bit_cast<std::uint64_t>(value) >> 32);
  }
  WEFT_INLINE static std::uint32_t rounded_down(double part, double whole) { return code_of(part, whole, offset); }
  WEFT_INLINE static std::uint32_t rounded_up(double part, double whole) { return code_of(part, whole, offset + 1); }
  WEFT_INLINE static std::uint32_t code_of(double part, double whole, std::uint32_t code_of_whole) {
    const std::uint32_t word = high_word(part) + ((code_of_whole << shift) - high_word(whole));
    return is_known_zero(part) ? 0 : detail::from_zero_to(static_cast<std::int32_t>(word), most << shift) >> shift;
  }
  WEFT_INLINE static double part_of(double whole, std::uint32_t code) {
    const std::int64_t word = high_word(whole) + (std::int64_t{code} - offset) * (1 << shift);
    return code == 0 ? 0 : std::bit_cast<double>(std::clamp<std::int64_t>(word, 0, 0x7fef'ffff) << 32);
  }
};

} // namespace weft

export namespace weft::detail {

/// Each part is kept as its ratio to the element's bound, so it has the range of `double`. The gains lose up to 3%,
/// and the other two grow by up to 25%: the safe side for a hint and for a verdict.
class BoundParts {
public:
  BoundParts() = default;

  /// `error` is that of the kernel's own arithmetic. `bound` may also hold that of earlier steps and of the output.
  WEFT_INLINE BoundParts(const ErrorBound& error, double bound)
      : bits_{Gain::rounded_down(error.per_accumulator_unit, bound) |
              Gain::rounded_down(error.per_input_unit, bound) << 10 |
              Share::rounded_up(common_part(error), bound) << 20 | Share::rounded_up(error.scattered, bound) << 26} {}

  /// Returns the `error` that it was made from.
  [[nodiscard]] WEFT_INLINE ErrorBound of(double bound) const {
    const double scattered = Share::part_of(bound, bits_ >> 26);
    const double total = std::min(Share::part_of(bound, bits_ >> 20 & Share::most) + scattered, bound);
    const double common = std::min(Share::part_of(bound, bits_ >> 20 & Share::most), total);
    return {total, Gain::part_of(bound, bits_ & Gain::most), Gain::part_of(bound, bits_ >> 10 & Gain::most),
            total - common};
  }

private:
  /// Only its high word is right.
  WEFT_INLINE static double common_part(const ErrorBound& error) {
    const double rest = is_known_zero(error.scattered) ? error.total : error.total - error.scattered;
    return std::bit_cast<double>(std::int64_t{std::max(Share::high_word(rest), 0)} << 32);
  }

  using Gain = RatioCode<10, 5, -2>;
  using Share = RatioCode<6, 2, -16>;

  std::uint32_t bits_;
};

} // namespace weft::detail
