// The intrinsics on integers and on the bits of floats.
#pragma once
#include "vectors.hpp"

inline int __float_as_int(float value) { return __builtin_bit_cast(int, value); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline long long __double_as_longlong(double value) { return __builtin_bit_cast(long long, value); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
inline int __double2hiint(double value) { return static_cast<int>(__double_as_longlong(value) >> 32); }
inline int __double2loint(double value) { return static_cast<int>(__double_as_longlong(value)); }
inline double __hiloint2double(int high, int low) {
  return __longlong_as_double(static_cast<long long>(high) << 32 | static_cast<unsigned>(low));
}

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
inline int __clz(unsigned bits) { return __builtin_clzg(bits, 32); }
inline int __clzll(unsigned long long bits) { return __builtin_clzg(bits, 64); }
inline int __ffs(unsigned bits) { return __builtin_ctzg(bits, -1) + 1; }
inline int __ffsll(unsigned long long bits) { return __builtin_ctzg(bits, -1) + 1; }
inline unsigned __brev(unsigned bits) { return __builtin_bitreverse32(bits); }
inline unsigned long long __brevll(unsigned long long bits) { return __builtin_bitreverse64(bits); }

/// Returns the place of the `offset`th set bit from `base`, upward or downward.
inline unsigned __fns(unsigned bits, unsigned base, int offset) {
  if (offset == 0)
    return (bits >> base & 1) != 0 ? base : ~0U;
  const int step = offset > 0 ? 1 : -1;
  for (unsigned place = base; place < 32; place += step)
    if ((bits >> place & 1) != 0 && (offset -= step) == 0)
      return place;
  return ~0U;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
  const std::uint64_t bytes = std::uint64_t{high} << 32 | low;
  unsigned picked = 0;
  for (int place = 0; place < 4; ++place)
    picked |= static_cast<unsigned>(bytes >> 8 * (selectors >> 4 * place & 7) & 0xff) << 8 * place;
  return picked;
}

inline unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned shift) {
  return static_cast<unsigned>((std::uint64_t{high} << 32 | low) << (shift < 32 ? shift : 32) >> 32);
}
inline unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned shift) {
  return static_cast<unsigned>((std::uint64_t{high} << 32 | low) >> (shift < 32 ? shift : 32));
}
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return __funnelshift_lc(low, high, shift % 32);
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return __funnelshift_rc(low, high, shift % 32);
}

inline int __mulhi(int a, int b) { return static_cast<int>(std::int64_t{a} * b >> 32); }
inline unsigned __umulhi(unsigned a, unsigned b) { return static_cast<unsigned>(std::uint64_t{a} * b >> 32); }
inline long long __mul64hi(long long a, long long b) { return static_cast<long long>(__int128_t{a} * b >> 64); }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return static_cast<unsigned long long>(__uint128_t{a} * b >> 64);
}
inline int __mul24(int a, int b) { return static_cast<int>(std::int64_t{a << 8 >> 8} * (b << 8 >> 8)); }
inline unsigned __umul24(unsigned a, unsigned b) { return (a & 0xff'ffff) * (b & 0xff'ffff); }

inline int __hadd(int a, int b) { return static_cast<int>((std::int64_t{a} + b) >> 1); }
inline int __rhadd(int a, int b) { return static_cast<int>((std::int64_t{a} + b + 1) >> 1); }
inline unsigned __uhadd(unsigned a, unsigned b) { return static_cast<unsigned>((std::uint64_t{a} + b) >> 1); }
inline unsigned __urhadd(unsigned a, unsigned b) { return static_cast<unsigned>((std::uint64_t{a} + b + 1) >> 1); }
inline unsigned __sad(int a, int b, unsigned sum) { return sum + (a > b ? unsigned(a) - b : unsigned(b) - a); }
inline unsigned __usad(unsigned a, unsigned b, unsigned sum) { return sum + (a > b ? a - b : b - a); }

inline int __dp4a(char4 a, char4 b, int sum) { return sum + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; }
inline unsigned __dp4a(uchar4 a, uchar4 b, unsigned sum) { return sum + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; }
inline int __dp4a(int a, int b, int sum) {
  return __dp4a(__builtin_bit_cast(char4, a), __builtin_bit_cast(char4, b), sum);
}
inline unsigned __dp4a(unsigned a, unsigned b, unsigned sum) {
  return __dp4a(__builtin_bit_cast(uchar4, a), __builtin_bit_cast(uchar4, b), sum);
}

namespace weft::emulator {

/// Applies the function to each pair of `Part`s of two words.
template <class Part>
unsigned each_part(unsigned a, unsigned b, auto function) {
  unsigned result = 0;
  for (unsigned shift = 0; shift < 32; shift += 8 * sizeof(Part)) {
    const int part = function(int{static_cast<Part>(a >> shift)}, int{static_cast<Part>(b >> shift)});
    result |= unsigned{static_cast<std::make_unsigned_t<Part>>(part)} << shift;
  }
  return result;
}

template <class Part>
int saturated(int value) {
  constexpr int least = std::is_signed_v<Part> ? -(1 << (8 * sizeof(Part) - 1)) : 0;
  constexpr int most = least + (1 << 8 * sizeof(Part)) - 1;
  return value < least ? least : value > most ? most : value;
}

} // namespace weft::emulator

#define WEFT_EMULATOR_PARTS(name, Type, result)                                                                        \
  inline unsigned name(unsigned x, unsigned y) {                                                                       \
    using Part = Type;                                                                                                 \
    return weft::emulator::each_part<Part>(x, y, [](int a, int b) { return result; });                                 \
  }
#define WEFT_EMULATOR_PACKED(name, sign, result)                                                                       \
  WEFT_EMULATOR_PARTS(name##4, sign char, result)                                                                      \
  WEFT_EMULATOR_PARTS(name##2, sign short, result)
#define WEFT_EMULATOR_EITHER_SIGN(name, suffix, result)                                                                \
  WEFT_EMULATOR_PACKED(name##s##suffix, signed, result)                                                                \
  WEFT_EMULATOR_PACKED(name##u##suffix, unsigned, result)
WEFT_EMULATOR_PACKED(__vadd, unsigned, a + b)
WEFT_EMULATOR_PACKED(__vsub, unsigned, a - b)
WEFT_EMULATOR_PACKED(__vcmpeq, unsigned, -(a == b))
WEFT_EMULATOR_PACKED(__vcmpne, unsigned, -(a != b))
WEFT_EMULATOR_EITHER_SIGN(__vadd, s, weft::emulator::saturated<Part>(a + b))
WEFT_EMULATOR_EITHER_SIGN(__vsub, s, weft::emulator::saturated<Part>(a - b))
WEFT_EMULATOR_EITHER_SIGN(__vabsdiff, , a > b ? a - b : b - a)
WEFT_EMULATOR_EITHER_SIGN(__vmin, , a < b ? a : b)
WEFT_EMULATOR_EITHER_SIGN(__vmax, , a > b ? a : b)
WEFT_EMULATOR_EITHER_SIGN(__vcmplt, , -(a < b))
WEFT_EMULATOR_EITHER_SIGN(__vcmple, , -(a <= b))
WEFT_EMULATOR_EITHER_SIGN(__vcmpgt, , -(a > b))
WEFT_EMULATOR_EITHER_SIGN(__vcmpge, , -(a >= b))
#undef WEFT_EMULATOR_EITHER_SIGN
#undef WEFT_EMULATOR_PACKED
#undef WEFT_EMULATOR_PARTS
