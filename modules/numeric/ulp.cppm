export module weft.numeric:ulp;
import weft.prelude.standard;
import :element;
import :power_of_two;
import :small_float;

export namespace weft {
namespace detail {

/// The `ordinal` of both zeros of a float.
inline constexpr std::uint64_t zero_ordinal = std::uint64_t{1} << 63;

/// Returns the bits of a float, without any above its sign.
template <BuiltInFloat T>
[[nodiscard]] constexpr auto code_of(T value) {
  using Bits = UnsignedOfSize<sizeof(T)>;
  return static_cast<Bits>(std::bit_cast<Bits>(value) &
                           std::numeric_limits<Bits>::max() >> (8 * sizeof(T) - value_bits<T>));
}

/// Numbers the values of a type in rising order.
template <RealNumber T>
[[nodiscard]] constexpr std::uint64_t ordinal(const T& element) {
  if constexpr (IntegerNumber<T>) {
    const auto value = widen(element);
    return static_cast<std::uint64_t>(value) + (std::is_signed_v<decltype(value)> ? zero_ordinal : 0);
  } else if constexpr (std::same_as<ValueOf<T>, Float8E8M0>) {
    return zero_ordinal + 1 + code_of(value_of(element));
  } else {
    constexpr std::uint64_t sign = std::uint64_t{1} << (value_bits<ValueOf<T>> - 1);
    const std::uint64_t bits = code_of(value_of(element));
    return bits >= sign ? zero_ordinal - (bits - sign) : zero_ordinal + bits;
  }
}

/// The inverse of `ordinal` for one of weft's floats.
template <BuiltInFloat T>
[[nodiscard]] constexpr T from_ordinal(std::uint64_t position) {
  constexpr std::uint64_t sign = std::uint64_t{1} << (value_bits<T> - 1);
  std::uint64_t bits = position >= zero_ordinal ? position - zero_ordinal : sign | (zero_ordinal - position);
  if constexpr (std::same_as<T, Float8E8M0>)
    bits = std::max(position, zero_ordinal + 1) - zero_ordinal - 1;
  return std::bit_cast<T>(static_cast<UnsignedOfSize<sizeof(T)>>(bits));
}

/// The steps between two values that are not NaN, computed in no more bits than that takes.
template <RealNumber T>
[[nodiscard]] constexpr auto steps_between(const T& a, const T& b) {
  if constexpr (IntegerNumber<T> || std::same_as<ValueOf<T>, Float8E8M0>) {
    return std::max(ordinal(a), ordinal(b)) - std::min(ordinal(a), ordinal(b));
  } else {
    using Bits = UnsignedOfSize<sizeof(ValueOf<T>)>;
    using Word = std::common_type_t<Bits, std::uint32_t>;
    constexpr Word sign = Word{1} << (value_bits<ValueOf<T>> - 1);
    const Word x = code_of(value_of(a));
    const Word y = code_of(value_of(b));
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
