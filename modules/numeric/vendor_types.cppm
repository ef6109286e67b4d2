// Knows the vendors' narrow floats by their names, so that weft needs none of their headers.
export module weft.numeric:vendor_types;
import weft.prelude.standard;
import :power_of_two;
import :small_float;

namespace weft {

/// Returns whether `T` has one of the names. The emulator's stand-ins have names of their own.
template <class T>
consteval bool is_called(std::initializer_list<std::string_view> names) {
  std::string_view own = __PRETTY_FUNCTION__; // it ends with "[T = name]"
  own = own.substr(own.find("T = ") + 4);
  own.remove_suffix(1);
  for (const std::string_view name : names)
    if (own == name || (own.starts_with("weft::emulator::Float") && own.ends_with(name)))
      return true;
  return false;
}

template <class T>
consteval auto equivalent_of() {
  if constexpr (sizeof(T) > 2)
    return;
  else if constexpr (is_called<T>({"__half", "_Float16", "16<weft::emulator::Format::half>"}))
    return Half{};
  else if constexpr (is_called<T>({"__nv_bfloat16", "__hip_bfloat16", "hip_bfloat16", "__bf16",
                                   "16<weft::emulator::Format::bfloat>"}))
    return BFloat16{};
  else if constexpr (is_called<T>({"__nv_fp8_e4m3", "__hip_fp8_e4m3", "8<weft::emulator::Format::e4m3>"}))
    return Float8E4M3{};
  else if constexpr (is_called<T>({"__nv_fp8_e5m2", "__hip_fp8_e5m2", "8<weft::emulator::Format::e5m2>"}))
    return Float8E5M2{};
  else if constexpr (is_called<T>({"__hip_fp8_e4m3_fnuz", "8<weft::emulator::Format::e4m3_fnuz>"}))
    return Float8E4M3Fnuz{};
  else if constexpr (is_called<T>({"__hip_fp8_e5m2_fnuz", "8<weft::emulator::Format::e5m2_fnuz>"}))
    return Float8E5M2Fnuz{};
  else if constexpr (is_called<T>({"__nv_fp8_e8m0"}))
    return Float8E8M0{};
  else if constexpr (is_called<T>({"__nv_fp6_e2m3", "__hip_fp6_e2m3"}))
    return Float6E2M3{};
  else if constexpr (is_called<T>({"__nv_fp6_e3m2", "__hip_fp6_e3m2"}))
    return Float6E3M2{};
  else if constexpr (is_called<T>({"__nv_fp4_e2m1", "__hip_fp4_e2m1"}))
    return Float4E2M1{};
}

/// weft's own type with the same bits, or `void`.
template <class T>
using VendorEquivalent = decltype(equivalent_of<T>());

} // namespace weft
