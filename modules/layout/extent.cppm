export module weft.layout:extent;
import weft.prelude.standard;
import weft.core;

namespace weft {

/// One `Index` per axis. `Self` keeps a shape from being mistaken for strides.
/// `Extent` and `Strides` inherit its constructors.
template <class Self, std::size_t Rank>
class PerAxis {
public:
  using value_type = Index;

  constexpr PerAxis() = default; // NOLINT(bugprone-crtp-constructor-accessibility): `Self` inherits the constructors

  template <std::integral... Integers>
    requires(sizeof...(Integers) == Rank && Rank > 0)
  constexpr PerAxis(Integers... values) : values_{checked_cast<Index>(values)...} {}

  [[nodiscard]] static constexpr std::size_t size() { return Rank; }
  [[nodiscard]] constexpr Index& operator[](std::size_t axis) { return values_[axis]; }
  [[nodiscard]] constexpr const Index& operator[](std::size_t axis) const { return values_[axis]; }
  [[nodiscard]] constexpr const Index* data() const { return values_; }
  [[nodiscard]] constexpr Index* begin() { return values_; }
  [[nodiscard]] constexpr Index* end() { return values_ + Rank; }
  [[nodiscard]] constexpr const Index* begin() const { return values_; }
  [[nodiscard]] constexpr const Index* end() const { return values_ + Rank; }

  /// For structured bindings: `const auto [row, column] = index;`.
  template <std::size_t Axis>
  [[nodiscard]] constexpr Index get() const {
    return values_[Axis];
  }

  friend constexpr bool operator==(const Self& a, const Self& b) { return (a <=> b) == 0; }

  friend constexpr std::strong_ordering operator<=>(const Self& a, const Self& b) {
    for (std::size_t axis = 0; axis < Rank; ++axis)
      if (a[axis] != b[axis])
        return a[axis] <=> b[axis];
    return std::strong_ordering::equal;
  }

private:
  Index values_[Rank > 0 ? Rank : 1]{};
};

} // namespace weft

export namespace weft {

/// A shape, or an index into one.
template <std::size_t Rank>
struct Extent : PerAxis<Extent<Rank>, Rank> {
  using PerAxis<Extent, Rank>::PerAxis;
};

template <std::integral... Integers>
Extent(Integers...) -> Extent<sizeof...(Integers)>;

/// The distance between neighbours along each axis, in elements. It may be zero or negative.
template <std::size_t Rank>
struct Strides : PerAxis<Strides<Rank>, Rank> {
  using PerAxis<Strides, Rank>::PerAxis;
};

template <std::integral... Integers>
Strides(Integers...) -> Strides<sizeof...(Integers)>;

/// Returns the number of elements: 1 at rank 0. Throws on a negative length, or if the count overflows.
template <std::size_t Rank>
[[nodiscard]] constexpr Index numel(const Extent<Rank>& shape) {
  Index count = 1;
  bool overflows = false;
  bool empty = false;
  for (const Index length : shape) {
    check(length >= 0, "the shape {} has a negative length", shape);
    overflows |= __builtin_mul_overflow(count, length, &count);
    empty |= length == 0;
  }
  if (overflows && !empty)
    detail::fail(ErrorCode::overflow, "the element count of the shape {} overflows 64 bits", shape);
  return count;
}

/// Returns the sum of `index[axis] * strides[axis]`.
template <std::size_t Rank>
[[nodiscard]] constexpr Index calculate_offset(const Extent<Rank>& index, const Strides<Rank>& strides) {
  Index offset = 0;
  for (std::size_t axis = 0; axis < Rank; ++axis)
    offset += index[axis] * strides[axis];
  return offset;
}

/// Returns `(4,23,35)`.
template <std::size_t Rank>
[[nodiscard]] std::string to_string(const Extent<Rank>& extent) {
  return detail::MessageField{extent}.text();
}

template <std::size_t Rank>
[[nodiscard]] std::string to_string(const Strides<Rank>& strides) {
  return detail::MessageField{strides}.text();
}

namespace detail {

/// Specialised for each type of weft that prints as its `to_string`.
template <class T>
inline constexpr bool prints_as_string = false;
template <std::size_t Rank>
inline constexpr bool prints_as_string<Extent<Rank>> = true;
template <std::size_t Rank>
inline constexpr bool prints_as_string<Strides<Rank>> = true;

/// The `std::formatter` of such a type.
struct StringFormatter : std::formatter<std::string_view> {
  auto format(const auto& value, auto& context) const {
    return std::formatter<std::string_view>::format(to_string(value), context);
  }
};

/// Returns `axis` as a position, counting a negative one from the end.
[[nodiscard]] constexpr std::size_t axis_position(const char* operation, Index axis, std::size_t rank) {
  const auto count = static_cast<Index>(rank);
  check(-count <= axis && axis < count, "{}: there is no axis {} at rank {}", operation, axis, rank);
  return static_cast<std::size_t>(axis < 0 ? axis + count : axis);
}

template <std::size_t Rank>
constexpr void check_permutation(const char* operation, const Extent<Rank>& order) {
  Extent<Rank> uses;
  for (const Index axis : order)
    check(axis >= 0 && axis < Index{Rank} && uses[axis]++ == 0, "{}: {} is not a permutation of the axes", operation,
          order);
}

template <template <std::size_t> class Values, std::size_t Rank>
[[nodiscard]] constexpr Values<Rank - 1> without_axis(const Values<Rank>& values, std::size_t axis) {
  Values<Rank - 1> result;
  for (std::size_t kept = 0; kept + 1 < Rank; ++kept)
    result[kept] = values[kept < axis ? kept : kept + 1];
  return result;
}

template <template <std::size_t> class Values, std::size_t Rank>
[[nodiscard]] constexpr Values<Rank + 1> with_axis(const Values<Rank>& values, std::size_t axis, Index value) {
  Values<Rank + 1> result;
  for (std::size_t kept = 0; kept < Rank; ++kept)
    result[kept < axis ? kept : kept + 1] = values[kept];
  result[axis] = value;
  return result;
}

} // namespace detail

/// Writes `to_string(value)`.
template <class Traits, class T>
  requires detail::prints_as_string<T>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& stream, const T& value) {
  return stream << to_string(value);
}

} // namespace weft

template <std::size_t Rank>
struct std::tuple_size<weft::Extent<Rank>> : std::integral_constant<std::size_t, Rank> {};
template <std::size_t Axis, std::size_t Rank>
struct std::tuple_element<Axis, weft::Extent<Rank>> : std::type_identity<weft::Index> {};

template <std::size_t Rank>
struct std::formatter<weft::Extent<Rank>> : weft::detail::StringFormatter {};
template <std::size_t Rank>
struct std::formatter<weft::Strides<Rank>> : weft::detail::StringFormatter {};
