// What the vendors' 8-bit floats have in common. Their constructors saturate.
#pragma once
#include "bfloat.hpp"
#include "half.hpp"

namespace weft::emulator {

template <class T>
concept ScalarNumber = Arithmetic<T> || std::is_same_v<T, __half> || std::is_same_v<T, BFloat>;

template <Format Kind>
struct Float8 {
  unsigned char __x;

  Float8() = default;
  Float8(ScalarNumber auto value) : __x(weft_emulator_narrow(Kind, static_cast<double>(value), Direction::rn, true)) {}

  operator float() const { return weft_emulator_widen(Kind, __x); }
  explicit operator __half() const { return float{*this}; }
  explicit operator BFloat() const { return float{*this}; }
};

template <Format Kind>
struct Float8Pair {
  unsigned short __x;

  Float8Pair() = default;
  template <class Pair>
    requires requires(Pair pair) { pair.y; }
  explicit Float8Pair(Pair pair) : __x(Float8<Kind>{pair.x}.__x | Float8<Kind>{pair.y}.__x << 8) {}

  explicit operator float2() const {
    return {weft_emulator_widen(Kind, __x & 0xff), weft_emulator_widen(Kind, __x >> 8)};
  }
  explicit operator __half2() const { return __float22half2_rn(static_cast<float2>(*this)); }
};

template <Format Kind>
struct Float8Quad {
  unsigned __x;

  Float8Quad() = default;
  template <class Pair>
  Float8Quad(Pair low, Pair high) : __x{Float8Pair<Kind>{low}.__x | unsigned{Float8Pair<Kind>{high}.__x} << 16} {}
  explicit Float8Quad(float4 values) : Float8Quad{float2{values.x, values.y}, float2{values.z, values.w}} {}
  explicit Float8Quad(double4 values) : Float8Quad{double2{values.x, values.y}, double2{values.z, values.w}} {}

  explicit operator float4() const {
    const auto at = [&](int place) { return weft_emulator_widen(Kind, __x >> 8 * place & 0xff); };
    return {at(0), at(1), at(2), at(3)};
  }
};

} // namespace weft::emulator

#define WEFT_EMULATOR_FLOAT8_TYPES(prefix, format)                                                                     \
  using prefix##_fp8_##format = weft::emulator::Float8<weft::emulator::Format::format>;                                \
  using prefix##_fp8x2_##format = weft::emulator::Float8Pair<weft::emulator::Format::format>;                          \
  using prefix##_fp8x4_##format = weft::emulator::Float8Quad<weft::emulator::Format::format>;

// `Wide` is what the argument is read as.
#define WEFT_EMULATOR_TO_FLOAT8(prefix, one, One, Wide, two, Two, WidePair)                                            \
  inline unsigned char prefix##_cvt_##one##_to_fp8(One value, prefix##_saturation_t saturation,                        \
                                                   prefix##_fp8_interpretation_t format) {                             \
    return weft_emulator_narrow(weft_emulator_format(format), Wide(value), weft::emulator::Direction::rn, saturation); \
  }                                                                                                                    \
  inline unsigned short prefix##_cvt_##two##_to_fp8x2(Two pair, prefix##_saturation_t saturation,                      \
                                                      prefix##_fp8_interpretation_t format) {                          \
    return prefix##_cvt_##one##_to_fp8(WidePair(pair).x, saturation, format) |                                         \
           prefix##_cvt_##one##_to_fp8(WidePair(pair).y, saturation, format) << 8;                                     \
  }

/// Needs the vendor's two enumerations, whose formats are in the order of `Format`.
#define WEFT_EMULATOR_FLOAT8(prefix)                                                                                   \
  using prefix##_fp8_storage_t = unsigned char;                                                                        \
  using prefix##_fp8x2_storage_t = unsigned short;                                                                     \
  using prefix##_fp8x4_storage_t = unsigned;                                                                           \
  WEFT_EMULATOR_FLOAT8_TYPES(prefix, e4m3)                                                                             \
  WEFT_EMULATOR_FLOAT8_TYPES(prefix, e5m2)                                                                             \
  inline weft::emulator::Format weft_emulator_format(prefix##_fp8_interpretation_t format) {                           \
    return static_cast<weft::emulator::Format>(static_cast<int>(weft::emulator::Format::e4m3) + format);               \
  }                                                                                                                    \
  WEFT_EMULATOR_TO_FLOAT8(prefix, float, float, float, float2, float2, float2)                                         \
  WEFT_EMULATOR_TO_FLOAT8(prefix, double, double, double, double2, double2, double2)                                   \
  WEFT_EMULATOR_TO_FLOAT8(prefix, halfraw, __half_raw, __half, halfraw2, __half2_raw, __half2)                         \
  WEFT_EMULATOR_TO_FLOAT8(prefix, bfloat16raw, weft::emulator::RawBFloat, weft::emulator::BFloat, bfloat16raw2,        \
                          weft::emulator::RawBFloatPair, weft::emulator::BFloatPair)                                   \
  inline __half_raw prefix##_cvt_fp8_to_halfraw(unsigned char bits, prefix##_fp8_interpretation_t format) {            \
    return __half{weft_emulator_widen(weft_emulator_format(format), bits)};                                            \
  }                                                                                                                    \
  inline __half2_raw prefix##_cvt_fp8x2_to_halfraw2(unsigned short bits, prefix##_fp8_interpretation_t format) {       \
    return {prefix##_cvt_fp8_to_halfraw(bits & 0xff, format).x, prefix##_cvt_fp8_to_halfraw(bits >> 8, format).x};     \
  }
