export module weft.numeric:element;
import weft.prelude.standard;
import weft.core;
import :power_of_two;
import :small_float;
import :small_integer;
import :vendor_types;

export namespace weft {

/// What a tensor can hold.
template <class T>
concept Element = std::is_trivially_copyable_v<T> && !std::is_reference_v<T>;

namespace detail {

/// One of weft's floats of 16 bits or fewer.
template <class T>
concept NarrowFloat = is_small_float<T> || std::same_as<T, Float8E8M0>;

/// `float`, `double` or a narrow float.
template <class T>
concept BuiltInFloat = std::same_as<T, float> || std::same_as<T, double> || NarrowFloat<T>;

/// An integer of up to 64 bits, or one of under a byte.
template <class T>
concept BuiltInInteger = (std::integral<T> && sizeof(T) <= 8) || is_small_integer<T>;

/// `std::complex` of `float` or `double`.
template <class T>
concept BuiltInComplex = std::same_as<T, std::complex<float>> || std::same_as<T, std::complex<double>>;

/// A number that weft itself defines or knows.
template <class T>
concept BuiltInNumber = BuiltInInteger<T> || BuiltInFloat<T> || BuiltInComplex<T>;

} // namespace detail

/// The traits of a type with the bits of `Equivalent`:
/// `template <> struct weft::ElementTraits<MyHalf> : weft::SameBits<MyHalf, weft::Half> {};`
template <Element T, detail::BuiltInNumber Equivalent>
  requires(sizeof(T) == sizeof(Equivalent))
struct SameBits {
  using Value = Equivalent;
  static constexpr bool same_bits = true;
  static constexpr Value to_value(T element) { return std::bit_cast<Value>(element); }
  static constexpr T from_value(Value value) { return std::bit_cast<T>(value); }
};

namespace detail {

template <class T>
struct DefaultTraits {};

/// The vendors' 8-bit floats keep their own habit, which is to saturate.
template <Element T>
  requires(!std::is_void_v<VendorEquivalent<T>>)
struct DefaultTraits<T> : SameBits<T, VendorEquivalent<T>> {
  static constexpr bool saturates = sizeof(T) == 1;
};

} // namespace detail

/// Specialise it to make a type of your own a `Number`. It needs `Value`, one of weft's own numbers, and the
/// constexpr or host-and-device functions `Value to_value(T)` and `T from_value(Value)`.
/// The narrow floats of CUDA and HIP need none.
template <class T>
struct ElementTraits : detail::DefaultTraits<T> {};

template <detail::BuiltInNumber T>
struct ElementTraits<T> {
  using Value = T;
  static constexpr bool same_bits = true;
  static constexpr T to_value(T element) { return element; }
  static constexpr T from_value(T value) { return value; }
};

/// An element with a numeric value: an integer, `bool`, a float of any width, a complex, or a type with traits.
template <class T>
concept Number = Element<T> && detail::BuiltInNumber<typename ElementTraits<std::remove_const_t<T>>::Value>;

namespace detail {
/// The type of weft's own that a number stands for.
template <Number T>
using ValueOf = ElementTraits<std::remove_const_t<T>>::Value;
} // namespace detail

/// An integer or `bool`.
template <class T>
concept IntegerNumber = Number<T> && detail::BuiltInInteger<detail::ValueOf<T>>;

/// A float of any width.
template <class T>
concept FloatNumber = Number<T> && detail::BuiltInFloat<detail::ValueOf<T>>;

/// A number that is not complex.
template <class T>
concept RealNumber = IntegerNumber<T> || FloatNumber<T>;

/// A complex number of `float` or `double` parts.
template <class T>
concept ComplexNumber = Number<T> && detail::BuiltInComplex<detail::ValueOf<T>>;

namespace detail {

/// `convert<To>` takes a `From`. It does not drop an imaginary part.
template <class From, class To>
concept ConvertsTo = (Number<From> && Number<To> && (ComplexNumber<To> || !ComplexNumber<From>)) ||
                     (!(Number<From> && Number<To>) && requires(const From& from) { static_cast<To>(from); });

template <Number T>
[[nodiscard]] constexpr ValueOf<T> value_of(const T& element) {
  return ElementTraits<T>::to_value(element);
}

/// Returns the value in a type that has arithmetic of its own: a narrow float becomes `float`, and four bits a byte.
template <Number T>
[[nodiscard]] constexpr auto widen(const T& element) {
  if constexpr (NarrowFloat<ValueOf<T>>)
    return static_cast<float>(value_of(element));
  else if constexpr (is_small_integer<ValueOf<T>>)
    return static_cast<std::conditional_t<std::same_as<ValueOf<T>, Int4>, std::int8_t, std::uint8_t>>(
        value_of(element));
  else
    return value_of(element);
}

/// The type of each part of a complex number, and otherwise the number's own.
template <Number T>
using RealOf = decltype([] {
  if constexpr (ComplexNumber<T>)
    return typename ValueOf<T>::value_type{};
  else
    return ValueOf<T>{};
}());

template <std::size_t Bytes>
using UnsignedOfSize = std::conditional_t<
    Bytes == 1, std::uint8_t,
    std::conditional_t<Bytes == 2, std::uint16_t, std::conditional_t<Bytes == 4, std::uint32_t, std::uint64_t>>>;

template <Number T>
[[nodiscard]] constexpr bool is_nan(const T& element) {
  if constexpr (ComplexNumber<T>)
    return is_nan(value_of(element).real()) || is_nan(value_of(element).imag());
  else if constexpr (FloatNumber<T>)
    return __builtin_isnan(widen(element));
  else
    return false;
}

template <Number T>
[[nodiscard]] constexpr bool is_infinite(const T& element) {
  if constexpr (ComplexNumber<T>)
    return is_infinite(value_of(element).real()) || is_infinite(value_of(element).imag());
  else if constexpr (FloatNumber<T>)
    return __builtin_isinf(widen(element));
  else
    return false;
}

/// Returns the distance from zero, without overflow on the way.
template <Number T>
[[nodiscard]] constexpr double absolute_value(const T& element) {
  if constexpr (ComplexNumber<T>) {
    const double a = absolute_value(value_of(element).real());
    const double b = absolute_value(value_of(element).imag());
    const double larger = a > b ? a : b;
    if (larger == 0 || is_infinite(element) || is_nan(element))
      return a + b;
    return larger * __builtin_sqrt(a / larger * (a / larger) + b / larger * (b / larger));
  } else {
    return __builtin_fabs(static_cast<double>(widen(element)));
  }
}

template <class T>
concept Saturating = requires { requires ElementTraits<T>::saturates; };

template <BuiltInInteger To>
constexpr To truncate(std::floating_point auto value) {
  using Limits = std::numeric_limits<To>;
  if (value >= static_cast<decltype(value)>(Limits::max()))
    return Limits::max();
  if (value <= static_cast<decltype(value)>(Limits::min()))
    return Limits::min();
  return static_cast<decltype(widen(To{}))>(is_nan(value) ? 0 : value);
}

} // namespace detail

/// A `static_cast` that gives the same result on every platform. A float rounds once, to nearest even.
/// A float that becomes an integer is truncated and clamped, and NaN becomes 0.
template <class To, detail::ConvertsTo<To> From>
[[nodiscard]] constexpr To convert(const From& from) {
  if constexpr (std::same_as<To, From>) {
    return from;
  } else if constexpr (Number<To> && Number<From>) {
    using Value = detail::ValueOf<To>;
    const auto value = detail::widen(from);
    if constexpr (ComplexNumber<To> && !ComplexNumber<From>)
      return ElementTraits<To>::from_value(Value{convert<typename Value::value_type>(value)});
    else if constexpr (FloatNumber<From> && IntegerNumber<To> && !std::same_as<Value, bool>)
      return ElementTraits<To>::from_value(detail::truncate<Value>(value));
    else if constexpr (detail::Saturating<To>)
      return ElementTraits<To>::from_value(Value{value, Overflow::saturate});
    else
      return ElementTraits<To>::from_value(static_cast<Value>(value));
  } else {
    return static_cast<To>(from);
  }
}

} // namespace weft
