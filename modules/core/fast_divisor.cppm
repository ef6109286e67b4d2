module;
#include <weft/attributes.hpp>
export module weft.core:fast_divisor;
import weft.prelude.standard;
import :check;

export namespace weft {

/// Divides by a number that is known only at run time, with a multiplication and two shifts.
/// Exact for every dividend (Granlund and Montgomery, 1994).
template <class Word>
  requires std::same_as<Word, std::uint32_t> || std::same_as<Word, std::uint64_t>
class FastDivisor {
  static constexpr int bits = 8 * sizeof(Word);
  using Wide = std::conditional_t<bits == 32, std::uint64_t, __uint128_t>;

public:
  constexpr FastDivisor() = default;

  constexpr explicit FastDivisor(Word divisor) : divisor_{divisor} {
    check(divisor != 0, "FastDivisor: the divisor is 0");
    const int log = std::bit_width(static_cast<Word>(divisor - 1));
    multiplier_ = static_cast<Word>((((Wide{1} << log) - divisor) << bits) / divisor + 1);
    first_shift_ = log > 0 ? 1 : 0;
    second_shift_ = static_cast<std::uint16_t>(log - first_shift_);
  }

  [[nodiscard]] constexpr Word divisor() const { return divisor_; }

  [[nodiscard]] friend constexpr Word operator/(Word dividend, const FastDivisor& by) {
#ifdef WEFT_DEVICE_PASS
    // A GPU takes a third of the instructions for 32 bits, whose multiplier is the top of this one.
    if constexpr (bits == 64)
      if ((dividend | by.divisor_) >> 32 == 0) [[likely]] {
        const auto word = static_cast<std::uint32_t>(dividend);
        const auto multiplier = static_cast<std::uint32_t>((by.multiplier_ - 1) >> 32) + 1;
        const auto top = static_cast<std::uint32_t>(std::uint64_t{word} * multiplier >> 32);
        return (top + ((word - top) >> by.first_shift_)) >> by.second_shift_;
      }
#endif
    const auto high = static_cast<Word>((Wide{dividend} * by.multiplier_) >> bits);
    return (high + ((dividend - high) >> by.first_shift_)) >> by.second_shift_;
  }

  [[nodiscard]] friend constexpr Word operator%(Word dividend, const FastDivisor& by) {
    return dividend - dividend / by * by.divisor_;
  }

private:
  Word divisor_ = 1;
  Word multiplier_ = 1;
  std::uint16_t first_shift_ = 0;
  std::uint16_t second_shift_ = 0;
};

} // namespace weft
