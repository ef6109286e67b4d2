// What the vendors' half and bfloat types have in common. Each operation rounds once.
#pragma once
#include <utility>

#include "maths.hpp"
#include "vectors.hpp"

namespace weft::emulator {

template <class T>
concept Arithmetic = std::is_arithmetic_v<T> || std::is_same_v<T, _Float16>;

template <Format Kind>
struct RawFloat16 {
  unsigned short x;
};

template <Format Kind>
struct alignas(4) RawFloat16Pair {
  unsigned short x, y;
};

template <Format Kind>
class Float16 {
public:
  Float16() = default;
  constexpr Float16(RawFloat16<Kind> raw) : bits_{raw.x} {}
  Float16(Arithmetic auto value, Direction direction = Direction::rn)
      : bits_{weft_emulator_narrow(Kind, static_cast<double>(value), direction)} {}
  template <Format Other>
  explicit Float16(Float16<Other> other) : Float16{static_cast<float>(other)} {}

  constexpr operator RawFloat16<Kind>() const { return {bits_}; }
  operator float() const {
    if constexpr (Kind == Format::bfloat)
      return __builtin_bit_cast(float, unsigned{bits_} << 16);
    else
      return weft_emulator_widen(Kind, bits_);
  }

  friend Float16 operator+(Float16 a) { return a; }
  friend Float16 operator-(Float16 a) { return -float{a}; }
  friend Float16 operator+(Float16 a, Float16 b) { return float{a} + float{b}; }
  friend Float16 operator-(Float16 a, Float16 b) { return float{a} - float{b}; }
  friend Float16 operator*(Float16 a, Float16 b) { return float{a} * float{b}; }
  friend Float16 operator/(Float16 a, Float16 b) { return float{a} / float{b}; }
  friend Float16& operator+=(Float16& a, Float16 b) { return a = a + b; }
  friend Float16& operator-=(Float16& a, Float16 b) { return a = a - b; }
  friend Float16& operator*=(Float16& a, Float16 b) { return a = a * b; }
  friend Float16& operator/=(Float16& a, Float16 b) { return a = a / b; }
  friend Float16& operator++(Float16& a) { return a += 1; }
  friend Float16& operator--(Float16& a) { return a -= 1; }
  friend Float16 operator++(Float16& a, int) { return std::exchange(a, float{a} + 1); }
  friend Float16 operator--(Float16& a, int) { return std::exchange(a, float{a} - 1); }

private:
  unsigned short bits_;
};

template <Format Kind>
struct alignas(4) Float16Pair {
  Float16<Kind> x, y;

  Float16Pair() = default;
  constexpr Float16Pair(Float16<Kind> low, Float16<Kind> high) : x{low}, y{high} {}
  constexpr Float16Pair(RawFloat16Pair<Kind> raw) : x{RawFloat16<Kind>{raw.x}}, y{RawFloat16<Kind>{raw.y}} {}
  constexpr operator RawFloat16Pair<Kind>() const { return __builtin_bit_cast(RawFloat16Pair<Kind>, *this); }

  friend Float16Pair operator-(Float16Pair a) { return {-a.x, -a.y}; }
  friend Float16Pair operator+(Float16Pair a, Float16Pair b) { return {a.x + b.x, a.y + b.y}; }
  friend Float16Pair operator-(Float16Pair a, Float16Pair b) { return {a.x - b.x, a.y - b.y}; }
  friend Float16Pair operator*(Float16Pair a, Float16Pair b) { return {a.x * b.x, a.y * b.y}; }
  friend Float16Pair operator/(Float16Pair a, Float16Pair b) { return {a.x / b.x, a.y / b.y}; }
  friend Float16Pair& operator+=(Float16Pair& a, Float16Pair b) { return a = a + b; }
  friend Float16Pair& operator-=(Float16Pair& a, Float16Pair b) { return a = a - b; }
  friend Float16Pair& operator*=(Float16Pair& a, Float16Pair b) { return a = a * b; }
  friend Float16Pair& operator/=(Float16Pair& a, Float16Pair b) { return a = a / b; }
  friend bool operator==(Float16Pair a, Float16Pair b) { return a.x == b.x && a.y == b.y; }
};

inline double lesser(double a, double b) { return a == b && signbit(b) ? b : fmin(a, b); }
inline double greater(double a, double b) { return a == b && signbit(a) ? b : fmax(a, b); }

} // namespace weft::emulator

// Each of these defines a function for one element and for a pair. `result` is computed from `a`, `b` and `c`.
#define WEFT_EMULATOR_UNARY(One, Two, one, two, result)                                                                \
  inline One one(One x) {                                                                                              \
    return [](float a) { return result; }(x);                                                                          \
  }                                                                                                                    \
  inline Two two(Two x) { return {one(x.x), one(x.y)}; }
#define WEFT_EMULATOR_BINARY(One, Two, one, two, result)                                                               \
  inline One one(One x, One y) {                                                                                       \
    return [](double a, double b) { return result; }(x, y);                                                            \
  }                                                                                                                    \
  inline Two two(Two x, Two y) { return {one(x.x, y.x), one(x.y, y.y)}; }
#define WEFT_EMULATOR_TERNARY(One, Two, one, two, result)                                                              \
  inline One one(One x, One y, One z) {                                                                                \
    return [](double a, double b, double c) { return result; }(x, y, z);                                               \
  }                                                                                                                    \
  inline Two two(Two x, Two y, Two z) { return {one(x.x, y.x, z.x), one(x.y, y.y, z.y)}; }
#define WEFT_EMULATOR_FUNCTION(One, Two, name, result) WEFT_EMULATOR_UNARY(One, Two, h##name, h2##name, result)
#define WEFT_EMULATOR_OPERATION(One, Two, name, result)                                                                \
  WEFT_EMULATOR_BINARY(One, Two, __h##name, __h##name##2, result)                                                      \
  WEFT_EMULATOR_BINARY(One, Two, __h##name##_rn, __h##name##2_rn, result)                                              \
  WEFT_EMULATOR_BINARY(One, Two, __h##name##_sat, __h##name##2_sat, __saturatef(result))
#define WEFT_EMULATOR_COMPARISON(One, Two, name, result)                                                               \
  inline bool __h##name(One x, One y) {                                                                                \
    return [](float a, float b) { return result; }(x, y);                                                              \
  }                                                                                                                    \
  inline Two __h##name##2(Two x, Two y) { return {__h##name(x.x, y.x), __h##name(x.y, y.y)}; }                         \
  inline bool __hb##name##2(Two x, Two y) { return __h##name(x.x, y.x) && __h##name(x.y, y.y); }                       \
  inline unsigned __h##name##2_mask(Two x, Two y) {                                                                    \
    return (__h##name(x.x, y.x) ? 0xffff : 0) | (__h##name(x.y, y.y) ? 0xffff'0000 : 0);                               \
  }
#define WEFT_EMULATOR_ORDER(One, Two, name, ordered)                                                                   \
  WEFT_EMULATOR_COMPARISON(One, Two, name, ordered)                                                                    \
  WEFT_EMULATOR_COMPARISON(One, Two, name##u, isunordered(a, b) || (ordered))

#define WEFT_EMULATOR_FROM(direction, One, name, other, Other)                                                         \
  inline One __##other##2##name##_##direction(Other value) { return {value, weft::emulator::Direction::direction}; }
#define WEFT_EMULATOR_TO(direction, One, name, other, Other)                                                           \
  inline Other __##name##2##other##_##direction(One value) {                                                           \
    return weft::emulator::round_to<Other>(float{value}, weft::emulator::Direction::direction);                        \
  }
#define WEFT_EMULATOR_INTEGER(...)                                                                                     \
  WEFT_EMULATOR_DIRECTIONS(WEFT_EMULATOR_FROM, __VA_ARGS__)                                                            \
  WEFT_EMULATOR_DIRECTIONS(WEFT_EMULATOR_TO, __VA_ARGS__)

/// Defines the functions of a type `One` and its pair `Two`. The conversions spell the type as `name`.
#define WEFT_EMULATOR_FLOAT16(One, Two, name)                                                                          \
  inline One __float2##name(float value) { return value; }                                                             \
  inline One __double2##name(double value) { return value; }                                                           \
  inline float __##name##2float(One value) { return value; }                                                           \
  WEFT_EMULATOR_DIRECTIONS(WEFT_EMULATOR_FROM, One, name, float, float)                                                \
  WEFT_EMULATOR_INTEGER(One, name, short, short)                                                                       \
  WEFT_EMULATOR_INTEGER(One, name, ushort, unsigned short)                                                             \
  WEFT_EMULATOR_INTEGER(One, name, int, int)                                                                           \
  WEFT_EMULATOR_INTEGER(One, name, uint, unsigned)                                                                     \
  WEFT_EMULATOR_INTEGER(One, name, ll, long long)                                                                      \
  WEFT_EMULATOR_INTEGER(One, name, ull, unsigned long long)                                                            \
  inline short __##name##_as_short(One value) { return __builtin_bit_cast(short, value); }                             \
  inline unsigned short __##name##_as_ushort(One value) { return __builtin_bit_cast(unsigned short, value); }          \
  inline One __short_as_##name(short bits) { return __builtin_bit_cast(One, bits); }                                   \
  inline One __ushort_as_##name(unsigned short bits) { return __builtin_bit_cast(One, bits); }                         \
  inline Two make_##name##2(One low, One high) { return {low, high}; }                                                 \
  inline Two __halves2##name##2(One low, One high) { return {low, high}; }                                             \
  inline Two __##name##2##name##2(One both) { return {both, both}; }                                                   \
  inline Two __float2##name##2_rn(float both) { return {both, both}; }                                                 \
  inline Two __floats2##name##2_rn(float low, float high) { return {low, high}; }                                      \
  inline Two __float22##name##2_rn(float2 pair) { return {pair.x, pair.y}; }                                           \
  inline float2 __##name##22float2(Two pair) { return {pair.x, pair.y}; }                                              \
  inline float __low2float(Two pair) { return pair.x; }                                                                \
  inline float __high2float(Two pair) { return pair.y; }                                                               \
  inline One __low2##name(Two pair) { return pair.x; }                                                                 \
  inline One __high2##name(Two pair) { return pair.y; }                                                                \
  inline Two __low2##name##2(Two pair) { return {pair.x, pair.x}; }                                                    \
  inline Two __high2##name##2(Two pair) { return {pair.y, pair.y}; }                                                   \
  inline Two __lows2##name##2(Two a, Two b) { return {a.x, b.x}; }                                                     \
  inline Two __highs2##name##2(Two a, Two b) { return {a.y, b.y}; }                                                    \
  inline Two __lowhigh2highlow(Two pair) { return {pair.y, pair.x}; }                                                  \
  inline bool __hisnan(One value) { return isnan(float{value}); }                                                      \
  inline int __hisinf(One value) { return __builtin_isinf_sign(float{value}); }                                        \
  inline Two __hisnan2(Two pair) { return {__hisnan(pair.x), __hisnan(pair.y)}; }                                      \
  WEFT_EMULATOR_OPERATION(One, Two, add, a + b)                                                                        \
  WEFT_EMULATOR_OPERATION(One, Two, sub, a - b)                                                                        \
  WEFT_EMULATOR_OPERATION(One, Two, mul, (a * b))                                                                      \
  WEFT_EMULATOR_BINARY(One, Two, __hdiv, __h2div, a / b)                                                               \
  WEFT_EMULATOR_BINARY(One, Two, __hmin, __hmin2, weft::emulator::lesser(a, b))                                        \
  WEFT_EMULATOR_BINARY(One, Two, __hmax, __hmax2, weft::emulator::greater(a, b))                                       \
  WEFT_EMULATOR_BINARY(One, Two, __hmin_nan, __hmin2_nan, __builtin_elementwise_minimum(a, b))                         \
  WEFT_EMULATOR_BINARY(One, Two, __hmax_nan, __hmax2_nan, __builtin_elementwise_maximum(a, b))                         \
  WEFT_EMULATOR_TERNARY(One, Two, __hfma, __hfma2, (a * b + c))                                                        \
  WEFT_EMULATOR_TERNARY(One, Two, __hfma_sat, __hfma2_sat, __saturatef(One{a * b + c}))                                \
  WEFT_EMULATOR_TERNARY(One, Two, __hfma_relu, __hfma2_relu, __builtin_elementwise_maximum(a* b + c, 0.0))             \
  WEFT_EMULATOR_UNARY(One, Two, __hneg, __hneg2, -a)                                                                   \
  WEFT_EMULATOR_UNARY(One, Two, __habs, __habs2, fabsf(a))                                                             \
  WEFT_EMULATOR_ORDER(One, Two, eq, a == b)                                                                            \
  WEFT_EMULATOR_ORDER(One, Two, ne, islessgreater(a, b))                                                               \
  WEFT_EMULATOR_ORDER(One, Two, lt, a < b)                                                                             \
  WEFT_EMULATOR_ORDER(One, Two, le, a <= b)                                                                            \
  WEFT_EMULATOR_ORDER(One, Two, gt, a > b)                                                                             \
  WEFT_EMULATOR_ORDER(One, Two, ge, a >= b)                                                                            \
  WEFT_EMULATOR_FUNCTION(One, Two, ceil, ceilf(a))                                                                     \
  WEFT_EMULATOR_FUNCTION(One, Two, floor, floorf(a))                                                                   \
  WEFT_EMULATOR_FUNCTION(One, Two, rint, rintf(a))                                                                     \
  WEFT_EMULATOR_FUNCTION(One, Two, trunc, truncf(a))                                                                   \
  WEFT_EMULATOR_FUNCTION(One, Two, rcp, 1 / a)                                                                         \
  WEFT_EMULATOR_FUNCTION(One, Two, sqrt, sqrtf(a))                                                                     \
  WEFT_EMULATOR_FUNCTION(One, Two, rsqrt, rsqrtf(a))                                                                   \
  WEFT_EMULATOR_FUNCTION(One, Two, exp, expf(a))                                                                       \
  WEFT_EMULATOR_FUNCTION(One, Two, exp2, exp2f(a))                                                                     \
  WEFT_EMULATOR_FUNCTION(One, Two, exp10, exp10f(a))                                                                   \
  WEFT_EMULATOR_FUNCTION(One, Two, log, logf(a))                                                                       \
  WEFT_EMULATOR_FUNCTION(One, Two, log2, log2f(a))                                                                     \
  WEFT_EMULATOR_FUNCTION(One, Two, log10, log10f(a))                                                                   \
  WEFT_EMULATOR_FUNCTION(One, Two, sin, sinf(a))                                                                       \
  WEFT_EMULATOR_FUNCTION(One, Two, cos, cosf(a))                                                                       \
  WEFT_EMULATOR_FUNCTION(One, Two, tanh, tanhf(a))
