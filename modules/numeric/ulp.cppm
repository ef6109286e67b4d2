export module weft.numeric:ulp;
import weft.prelude.standard;
import :element;

export namespace weft {
namespace detail {

/// Numbers the values of a type in rising order. Both zeros of a float are 2^63.
template <RealNumber T>
[[nodiscard]] constexpr std::uint64_t ordinal(const T& element) {
  constexpr std::uint64_t middle = std::uint64_t{1} << 63;
  const auto value = value_of(element);
  if constexpr (IntegerNumber<T>) {
    return static_cast<std::uint64_t>(value) + (std::is_signed_v<ValueOf<T>> ? middle : 0);
  } else {
    constexpr std::uint64_t sign = std::uint64_t{1} << (8 * sizeof value - 1);
    const std::uint64_t bits = std::bit_cast<UnsignedOfSize<sizeof value>>(value);
    return bits >= sign ? middle - (bits - sign) : middle + bits;
  }
}

/// The inverse of `ordinal` for one of weft's floats.
template <BuiltInFloat T>
[[nodiscard]] constexpr T from_ordinal(std::uint64_t position) {
  constexpr std::uint64_t middle = std::uint64_t{1} << 63;
  constexpr std::uint64_t sign = std::uint64_t{1} << (8 * sizeof(T) - 1);
  return std::bit_cast<T>(
      static_cast<UnsignedOfSize<sizeof(T)>>(position >= middle ? position - middle : sign | (middle - position)));
}

/// The steps between two values that are not NaN, computed in no more bits than that takes.
template <RealNumber T>
[[nodiscard]] constexpr auto steps_between(const T& a, const T& b) {
  if constexpr (IntegerNumber<T>) {
    return std::max(ordinal(a), ordinal(b)) - std::min(ordinal(a), ordinal(b));
  } else {
    using Bits = UnsignedOfSize<sizeof(ValueOf<T>)>;
    using Word = std::common_type_t<Bits, std::uint32_t>;
    constexpr Word sign = Word{1} << (8 * sizeof(Bits) - 1);
    const Word x = std::bit_cast<Bits>(value_of(a));
    const Word y = std::bit_cast<Bits>(value_of(b));
    return (x ^ y) >= sign ? x + y - sign : std::max(x, y) - std::min(x, y);
  }
}

} // namespace detail

/// Returns the number of steps between two values of a type: 0 for +0 and -0, and the largest
/// `std::uint64_t` if either is NaN. For a complex number it is that of the part that differs more.
template <Number T>
[[nodiscard]] constexpr std::uint64_t ulp_distance(const T& a, const T& b) {
  if constexpr (ComplexNumber<T>) {
    const auto x = detail::value_of(a);
    const auto y = detail::value_of(b);
    return std::max(ulp_distance(x.real(), y.real()), ulp_distance(x.imag(), y.imag()));
  } else {
    if (detail::is_nan(a) || detail::is_nan(b))
      return std::numeric_limits<std::uint64_t>::max();
    return detail::steps_between(a, b);
  }
}

} // namespace weft
