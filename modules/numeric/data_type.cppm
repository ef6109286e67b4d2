module;
#include <weft/attributes.hpp>
export module weft.numeric:data_type;
import weft.prelude.standard;
import weft.core;
import :element;
import :power_of_two;
import :small_float;
import :small_integer;

export namespace weft {

/// An element type at run time. The list may grow.
enum class DataType : std::uint8_t {
  boolean,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  float16,
  bfloat16,
  float32,
  float64,
  complex64,
  complex128,
  float8_e4m3,
  float8_e5m2,
  float8_e4m3_fnuz,
  float8_e5m2_fnuz,
  float8_e8m0,
  float6_e2m3,
  float6_e3m2,
  float4_e2m1,
  int4,
  uint4,
};

} // namespace weft

namespace weft {

/// In the order of `DataType`.
using DataTypes =
    std::tuple<bool, std::int8_t, std::int16_t, std::int32_t, std::int64_t, std::uint8_t, std::uint16_t, std::uint32_t,
               std::uint64_t, Half, BFloat16, float, double, std::complex<float>, std::complex<double>, Float8E4M3,
               Float8E5M2, Float8E4M3Fnuz, Float8E5M2Fnuz, Float8E8M0, Float6E2M3, Float6E3M2, Float4E2M1, Int4, UInt4>;

/// `long long` and `char` are other types than the fixed-width integers, but hold the same values.
template <class T, class Listed>
concept StoredLike = std::same_as<T, Listed> || (std::integral<T> && std::integral<Listed> && !std::same_as<T, bool> &&
                                                 !std::same_as<Listed, bool> && sizeof(T) == sizeof(Listed) &&
                                                 std::is_signed_v<T> == std::is_signed_v<Listed>);

/// Call it qualified: a lookup by argument would instantiate the whole tuple in every user's source.
template <class T, class... Listed>
consteval DataType find_data_type(std::tuple<Listed...>* /*list*/) {
  int position = 0;
  static_cast<void>(((StoredLike<T, Listed> || (++position, false)) || ...));
  return static_cast<DataType>(position);
}

} // namespace weft

export namespace weft {

namespace detail {

/// A number whose bits are those of a `DataType`.
template <class T>
concept NamedNumber = Number<T> && ElementTraits<std::remove_const_t<T>>::same_bits;

/// A number that code compiled for its `DataType` can read and write where it lies.
template <class T>
concept CoreNumber = NamedNumber<T> && alignof(T) >= alignof(ValueOf<T>);

} // namespace detail

/// The run-time name of a number that has the bits of one of weft's.
template <detail::NamedNumber T>
inline constexpr DataType data_type_of = weft::find_data_type<detail::ValueOf<T>>(static_cast<DataTypes*>(nullptr));

namespace detail {

inline constexpr std::size_t data_type_count = std::tuple_size<DataTypes>::value;

/// Calls `function(T{})` for the type that `type` names. It is inlined, so a kernel gets a plain switch.
template <class Function>
[[gnu::always_inline]] constexpr void visit_data_type(DataType type, const Function& function) {
  const auto position = static_cast<std::size_t>(type);
#ifndef WEFT_DEVICE_PASS // the threads of a warp do not join up again after a branch that may trap
  check(position < data_type_count, "{} is no DataType", position);
#endif
  [&]<std::size_t... Each>(std::index_sequence<Each...>) WEFT_INLINED {
    static_cast<void>(((position == Each && (function(std::tuple_element_t<Each, DataTypes>{}), true)) || ...));
  }(std::make_index_sequence<data_type_count>{});
}

/// Returns the type of each part of a complex number, and otherwise the type itself.
[[nodiscard]] constexpr DataType real_type_of(DataType type) {
  return type == DataType::complex64 ? DataType::float32 : type == DataType::complex128 ? DataType::float64 : type;
}

[[nodiscard]] constexpr bool is_complex(DataType type) { return real_type_of(type) != type; }

[[nodiscard]] constexpr bool is_integer(DataType type) {
  bool integer = false;
  visit_data_type(type, [&]<class T>(T) { integer = IntegerNumber<T>; });
  return integer;
}

/// Returns the bits that a value takes when it is packed.
[[nodiscard]] constexpr int packed_bits(DataType type) {
  int bits = 0;
  visit_data_type(type, [&]<class T>(T) { bits = value_bits<T>; });
  return bits;
}

} // namespace detail

/// Returns the size of one element in bytes.
[[nodiscard]] constexpr std::size_t size_of(DataType type) {
  std::size_t bytes = 0;
  detail::visit_data_type(type, [&](auto element) { bytes = sizeof element; });
  return bytes;
}

/// Returns NumPy's or ml_dtypes' name for the type.
[[nodiscard]] std::string to_string(DataType type) {
  constexpr const char* names[detail::data_type_count] = {"bool",
                                                          "int8",
                                                          "int16",
                                                          "int32",
                                                          "int64",
                                                          "uint8",
                                                          "uint16",
                                                          "uint32",
                                                          "uint64",
                                                          "float16",
                                                          "bfloat16",
                                                          "float32",
                                                          "float64",
                                                          "complex64",
                                                          "complex128",
                                                          "float8_e4m3fn",
                                                          "float8_e5m2",
                                                          "float8_e4m3fnuz",
                                                          "float8_e5m2fnuz",
                                                          "float8_e8m0fnu",
                                                          "float6_e2m3fn",
                                                          "float6_e3m2fn",
                                                          "float4_e2m1fn",
                                                          "int4",
                                                          "uint4"};
  const auto position = static_cast<std::size_t>(type);
  check(position < detail::data_type_count, "{} is no DataType", position);
  return names[position];
}

} // namespace weft
