module;
#include <weft/attributes.hpp>
export module weft.kernel:digits;
import weft.prelude.standard;
import weft.tensor;

export namespace weft::detail {

[[nodiscard]] constexpr std::uint32_t multiply_high(std::uint32_t a, std::uint32_t b) {
#ifdef __CUDA_ARCH__
  if (!std::is_constant_evaluated())
    return __nvvm_mulhi_ui(a, b);
#endif
  return static_cast<std::uint32_t>((std::uint64_t{a} * b) >> 32);
}

/// Splits a position into the indices of a shape without dividing. The position is held as a 32-bit fraction of the
/// count. Multiplying that by the slowest length leaves its index in the high word and the rest in the low.
class Digits {
public:
  constexpr explicit Digits(std::uint32_t fraction) : fraction_{fraction} {}

  /// Returns the index along the next axis, slowest first.
  constexpr std::uint32_t next(std::uint32_t length) {
    const std::uint32_t digit = multiply_high(fraction_, length);
    fraction_ *= length;
    return digit;
  }

  /// Returns the index along any axis, given the product of the lengths that are slower.
  [[nodiscard]] constexpr std::uint32_t at(std::uint32_t slower, std::uint32_t length) const {
    return multiply_high(fraction_ * slower, length);
  }

private:
  std::uint32_t fraction_;
};

/// Turns the positions below a count into `Digits`.
class Radix {
public:
  /// Up to here a position owns two steps of the fraction, and the rounding below is off by less than that.
  static constexpr Index max_count = Index{1} << 31;

  constexpr Radix() = default;
  constexpr explicit Radix(Index count) {
    const std::uint64_t reciprocal = ~std::uint64_t{0} / static_cast<std::uint64_t>(std::max<Index>(count, 1)) + 1;
    high_ = static_cast<std::uint32_t>(reciprocal >> 32);
    low_ = static_cast<std::uint32_t>(reciprocal);
  }

  [[nodiscard]] constexpr Digits operator()(std::uint32_t position) const {
    return Digits{position * high_ + multiply_high(position, low_) + 1};
  }

private:
  std::uint32_t high_ = 0;
  std::uint32_t low_ = 0;
};

/// What `Digits` does, for a count past `Radix::max_count`. It divides in 64 bits.
class WideDigits {
public:
  constexpr WideDigits(Index position, Index count) : rest_{position}, faster_{count} {}

  constexpr Index next(Index length) {
    faster_ /= length;
    const Index digit = rest_ / faster_;
    rest_ %= faster_;
    return digit;
  }

private:
  Index rest_;
  Index faster_; ///< The product of the lengths that have not been asked for yet.
};

} // namespace weft::detail
