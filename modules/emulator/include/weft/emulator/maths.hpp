// The functions on floats that the C library lacks. The fast ones are as exact as the others here.
#pragma once
#include <math.h>

#include "language.hpp"
#include "narrow.hpp"

// The C library declares these names for itself, but does not export them.
#define __cosf(x) cosf(x)
#define __exp10f(x) exp10f(x)
#define __expf(x) expf(x)
#define __log10f(x) log10f(x)
#define __log2f(x) log2f(x)
#define __logf(x) logf(x)
#define __powf(x, y) powf(x, y)
#define __sincosf(x, sine, cosine) sincosf(x, sine, cosine)
#define __sinf(x) sinf(x)
#define __tanf(x) tanf(x)
#define __tanhf(x) tanhf(x)

// Newer C libraries declare some of the following too. These definitions serve for theirs.
extern "C" {
inline double rsqrt(double x) noexcept { return 1 / sqrt(x); }
inline float rsqrtf(float x) noexcept { return static_cast<float>(1 / sqrt(double{x})); }
inline double sinpi(double x) noexcept { return x == rint(x) ? 0 * x : sin(M_PI * remainder(x, 2)); }
inline float sinpif(float x) noexcept { return static_cast<float>(sinpi(x)); }
inline double cospi(double x) noexcept { return sinpi(0.5 - fabs(remainder(x, 2))); }
inline float cospif(float x) noexcept { return static_cast<float>(cospi(x)); }
}
inline float rsqrt(float x) { return rsqrtf(x); }
inline double rcbrt(double x) { return 1 / cbrt(x); }
inline float rcbrtf(float x) { return static_cast<float>(rcbrt(x)); }
inline double rhypot(double x, double y) { return 1 / hypot(x, y); }
inline float rhypotf(float x, float y) { return static_cast<float>(rhypot(x, y)); }
inline double norm3d(double x, double y, double z) { return hypot(hypot(x, y), z); }
inline float norm3df(float x, float y, float z) { return static_cast<float>(norm3d(x, y, z)); }
inline double normcdf(double x) { return erfc(-x * M_SQRT1_2) / 2; }
inline float normcdff(float x) { return static_cast<float>(normcdf(x)); }
inline void sincospi(double x, double* sine, double* cosine) { *sine = sinpi(x), *cosine = cospi(x); }
inline void sincospif(float x, float* sine, float* cosine) { *sine = sinpif(x), *cosine = cospif(x); }
inline float fdividef(float x, float y) { return x / y; }
inline float __fdividef(float x, float y) { return x / y; }
inline float __saturatef(float x) { return x > 0 ? fminf(x, 1) : 0; }
inline float __frsqrt_rn(float x) { return rsqrtf(x); }

#define WEFT_EMULATOR_ARITHMETIC(prefix, T)                                                                            \
  inline T prefix##add_rn(T x, T y) { return x + y; }                                                                  \
  inline T prefix##sub_rn(T x, T y) { return x - y; }                                                                  \
  inline T prefix##mul_rn(T x, T y) { return x * y; }                                                                  \
  inline T prefix##div_rn(T x, T y) { return x / y; }                                                                  \
  inline T prefix##rcp_rn(T x) { return 1 / x; }                                                                       \
  inline T prefix##sqrt_rn(T x) { return sqrt(x); }
WEFT_EMULATOR_ARITHMETIC(__f, float)
WEFT_EMULATOR_ARITHMETIC(__d, double)
#undef WEFT_EMULATOR_ARITHMETIC
inline float __fmaf_rn(float x, float y, float z) { return fmaf(x, y, z); }
inline double __fma_rn(double x, double y, double z) { return fma(x, y, z); }

namespace weft::emulator {

/// `long double` holds every operand exactly.
template <class To>
To round_to(long double exact, Direction direction) {
  if constexpr (std::is_integral_v<To>) {
    return static_cast<To>(direction == Direction::rn   ? rintl(exact)
                           : direction == Direction::ru ? ceill(exact)
                           : direction == Direction::rd ? floorl(exact)
                                                        : exact);
  } else {
    const auto nearest = static_cast<To>(exact);
    const bool goes_up = direction == Direction::ru || (direction == Direction::rz && exact < 0);
    const bool is_past = direction != Direction::rn && (goes_up ? nearest < exact : nearest > exact);
    return is_past ? nextafter(nearest, static_cast<To>(goes_up ? INFINITY : -INFINITY)) : nearest;
  }
}

} // namespace weft::emulator

/// Calls `each(direction, ...)` for each direction of rounding.
#define WEFT_EMULATOR_DIRECTIONS(each, ...)                                                                            \
  each(rn, __VA_ARGS__) each(rz, __VA_ARGS__) each(ru, __VA_ARGS__) each(rd, __VA_ARGS__)

#define WEFT_EMULATOR_CONVERSION(direction, name, From, To)                                                            \
  inline To name##_##direction(From value) {                                                                           \
    return weft::emulator::round_to<To>(value, weft::emulator::Direction::direction);                                  \
  }
#define WEFT_EMULATOR_BOTH_WAYS(real, integer, Integer)                                                                \
  WEFT_EMULATOR_DIRECTIONS(WEFT_EMULATOR_CONVERSION, __##real##2##integer, real, Integer)                              \
  WEFT_EMULATOR_DIRECTIONS(WEFT_EMULATOR_CONVERSION, __##integer##2##real, Integer, real)
#define WEFT_EMULATOR_INTEGERS(real)                                                                                   \
  WEFT_EMULATOR_BOTH_WAYS(real, int, int)                                                                              \
  WEFT_EMULATOR_BOTH_WAYS(real, uint, unsigned)                                                                        \
  WEFT_EMULATOR_BOTH_WAYS(real, ll, long long)                                                                         \
  WEFT_EMULATOR_BOTH_WAYS(real, ull, unsigned long long)
WEFT_EMULATOR_INTEGERS(float)
WEFT_EMULATOR_INTEGERS(double)
WEFT_EMULATOR_DIRECTIONS(WEFT_EMULATOR_CONVERSION, __double2float, double, float)
#undef WEFT_EMULATOR_INTEGERS
#undef WEFT_EMULATOR_BOTH_WAYS
#undef WEFT_EMULATOR_CONVERSION

// Plain functions, so that they are preferred to `std::min` and `std::max` where those are visible too.
#define WEFT_EMULATOR_EXTREMES(T)                                                                                      \
  WEFT_EMULATOR_INTEGER_EXTREMES(T, T, T)                                                                              \
  WEFT_EMULATOR_INTEGER_EXTREMES(unsigned T, unsigned T, unsigned T)                                                   \
  WEFT_EMULATOR_INTEGER_EXTREMES(unsigned T, T, unsigned T)                                                            \
  WEFT_EMULATOR_INTEGER_EXTREMES(unsigned T, unsigned T, T)
#define WEFT_EMULATOR_INTEGER_EXTREMES(Result, A, B)                                                                   \
  inline Result min(A a, B b) { return __builtin_elementwise_min(static_cast<Result>(a), static_cast<Result>(b)); }    \
  inline Result max(A a, B b) { return __builtin_elementwise_max(static_cast<Result>(a), static_cast<Result>(b)); }
WEFT_EMULATOR_EXTREMES(int)
WEFT_EMULATOR_EXTREMES(long)
WEFT_EMULATOR_EXTREMES(long long)
#undef WEFT_EMULATOR_EXTREMES
#undef WEFT_EMULATOR_INTEGER_EXTREMES
inline float min(float a, float b) { return fminf(a, b); }
inline float max(float a, float b) { return fmaxf(a, b); }
inline double min(double a, double b) { return fmin(a, b); }
inline double max(double a, double b) { return fmax(a, b); }
inline double min(float a, double b) { return fmin(a, b); }
inline double max(float a, double b) { return fmax(a, b); }
inline double min(double a, float b) { return fmin(a, b); }
inline double max(double a, float b) { return fmax(a, b); }
inline unsigned umin(unsigned a, unsigned b) { return min(a, b); }
inline unsigned umax(unsigned a, unsigned b) { return max(a, b); }
inline long long llmin(long long a, long long b) { return min(a, b); }
inline long long llmax(long long a, long long b) { return max(a, b); }
inline unsigned long long ullmin(unsigned long long a, unsigned long long b) { return min(a, b); }
inline unsigned long long ullmax(unsigned long long a, unsigned long long b) { return max(a, b); }
