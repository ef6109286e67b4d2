export module weft.numeric:small_integer;
import weft.prelude.standard;
import :small_float;

export namespace weft {
namespace detail {

/// An integer of four bits, in the low half of a byte. The high half is written as zero, and never read.
/// It wraps as the built-in integers do, and its arithmetic happens in `int`.
template <class Wide>
class SmallInteger {
public:
  SmallInteger() = default;
  constexpr SmallInteger(std::integral auto value)
      : bits_{static_cast<std::uint8_t>(static_cast<unsigned>(value) % 16)} {}
  constexpr explicit SmallInteger(std::floating_point auto value) : SmallInteger{static_cast<int>(value)} {}

  constexpr operator Wide() const { return static_cast<Wide>(static_cast<Wide>(bits_ << 4) >> 4); }

  constexpr SmallInteger& operator+=(int other) { return *this = *this + other; }
  constexpr SmallInteger& operator-=(int other) { return *this = *this - other; }
  constexpr SmallInteger& operator*=(int other) { return *this = *this * other; }
  constexpr SmallInteger& operator/=(int other) { return *this = *this / other; }

private:
  std::uint8_t bits_;
};

template <class T>
inline constexpr bool is_small_integer = false;
template <class Wide>
inline constexpr bool is_small_integer<SmallInteger<Wide>> = true;

template <class Wide>
inline constexpr int value_bits<SmallInteger<Wide>> = 4;

template <class Traits, class Wide>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& stream, SmallInteger<Wide> value) {
  return stream << +value;
}

} // namespace detail

/// From -8 to 7.
using Int4 = detail::SmallInteger<std::int8_t>;
/// From 0 to 15.
using UInt4 = detail::SmallInteger<std::uint8_t>;

} // namespace weft

template <class Wide>
class std::numeric_limits<weft::detail::SmallInteger<Wide>> : public std::numeric_limits<Wide> {
  using T = weft::detail::SmallInteger<Wide>;

public:
  static constexpr int digits = std::is_signed_v<Wide> ? 3 : 4;
  static constexpr int digits10 = digits - 3;

  static constexpr T min() noexcept { return std::is_signed_v<Wide> ? -8 : 0; }
  static constexpr T max() noexcept { return (1 << digits) - 1; }
  static constexpr T lowest() noexcept { return min(); }
};

template <class Wide>
struct std::formatter<weft::detail::SmallInteger<Wide>> : std::formatter<int> {};
