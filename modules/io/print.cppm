export module weft.io:print;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;

namespace weft {

/// Returns the shortest text that reads back as the same value. Without `exact`, it has at most 8 digits.
std::string real_text(double value, DataType type, bool exact);

/// Nests and aligns the texts of the elements shown, which are the first and last three of an abridged axis.
std::string arrange_texts(std::span<const Index> shape, std::span<const Index> shown, std::vector<std::string> texts);

} // namespace weft

export namespace weft {
namespace detail {

template <Number T>
[[nodiscard]] std::string number_text(const T& element, bool exact = true) {
  const auto value = value_of(element);
  if constexpr (ComplexNumber<T>) {
    const std::string imaginary = number_text(value.imag(), exact);
    return number_text(value.real(), exact) + (imaginary.starts_with('-') ? "" : "+") + imaginary + "j";
  } else if constexpr (FloatNumber<T>) {
    // In the coarsest types, the shortest text would mislead: 8 for 7.5.
    constexpr bool is_coarse = value_bits<ValueOf<T>> < 8 || std::same_as<ValueOf<T>, Float8E8M0>;
    return real_text(widen(element), is_coarse ? DataType::float32 : data_type_of<ValueOf<T>>, exact);
  } else if constexpr (std::same_as<ValueOf<T>, bool>) {
    return value ? "True" : "False";
  } else {
    return message("{}", {widen(element)});
  }
}

/// The same for an element in host memory whose type is known only at run time.
[[nodiscard]] std::string number_text(DataType type, const void* element);

} // namespace detail

/// Returns the elements as NumPy prints them. Of more than 1000, only the
/// first and last three along each axis are shown, and only those are fetched from the device.
template <detail::NumberTensor X>
[[nodiscard]] std::string to_string(const X& tensor) {
  const auto view = tensor.view();
  constexpr std::size_t rank = view.rank;
  detail::declare(detail::executor_for(tensor), tensor);

  // Each axis becomes two: which end, and where in it.
  Extent<rank> shown = view.shape();
  Extent<2 * rank> ends;
  Strides<2 * rank> strides;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    const bool abridged = view.numel() > 1000 && shown[axis] > 6;
    ends[2 * axis] = abridged ? 2 : 1;
    ends[2 * axis + 1] = abridged ? 3 : shown[axis];
    strides[2 * axis] = abridged ? (shown[axis] - 3) * view.strides()[axis] : 0;
    strides[2 * axis + 1] = view.strides()[axis];
    shown[axis] = abridged ? 6 : shown[axis];
  }
  if (numel(shown) > 1 << 16)
    return detail::message("[... {} elements of shape {} ...]", {view.numel(), view.shape()});
  const auto values = to_host(view.as_strided(ends, strides));
  std::vector<std::string> texts;
  for (const auto& value : values.buffer())
    texts.push_back(detail::number_text(value, false));
  return arrange_texts({view.shape().data(), rank}, {shown.data(), rank}, std::move(texts));
}

/// Writes `to_string(tensor)`.
template <class Traits, detail::NumberTensor X>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& stream, const X& tensor) {
  return stream << to_string(tensor);
}

} // namespace weft

template <weft::detail::NumberTensor X>
struct std::formatter<X> : std::formatter<std::string_view> {
  auto format(const X& tensor, auto& context) const {
    return std::formatter<std::string_view>::format(weft::to_string(tensor), context);
  }
};
