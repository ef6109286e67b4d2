// The vector types, with the vendors' sizes and alignments.
#pragma once
#include "language.hpp"

// clang-format off
#define WEFT_EMULATOR_VECTORS_BUT_THREE(name, T)                                                                       \
  struct name##1 { T x; };                                                                                             \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                                                   \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };                                        \
  constexpr name##1 make_##name##1(T x) { return {x}; }                                                                \
  constexpr name##2 make_##name##2(T x, T y) { return {x, y}; }                                                        \
  constexpr name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }                                                \
  constexpr name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }                                        \
  template <> inline constexpr bool weft::emulator::is_vector<name##1> = true;                                         \
  template <> inline constexpr bool weft::emulator::is_vector<name##2> = true;                                         \
  template <> inline constexpr bool weft::emulator::is_vector<name##3> = true;                                         \
  template <> inline constexpr bool weft::emulator::is_vector<name##4> = true;
#define WEFT_EMULATOR_VECTORS(name, T) struct name##3 { T x, y, z; }; WEFT_EMULATOR_VECTORS_BUT_THREE(name, T)
// clang-format on

namespace weft::emulator {

template <class T>
inline constexpr bool is_vector = false;

template <class T>
concept Vector = is_vector<T>;

/// Returns the vector of `function(a.x, b.x)` and so on. A number stands for a vector of that number.
template <Vector V>
constexpr V each_component(const auto& a, const auto& b, auto function) {
  const auto spread = []<class T>(const T& value) {
    V all{};
    if constexpr (Vector<T>) {
      all = value;
    } else {
      all.x = value;
      if constexpr (requires { all.y; })
        all.y = value;
      if constexpr (requires { all.z; })
        all.z = value;
      if constexpr (requires { all.w; })
        all.w = value;
    }
    return all;
  };
  V left = spread(a);
  const V right = spread(b);
  left.x = function(left.x, right.x);
  if constexpr (requires { left.y; })
    left.y = function(left.y, right.y);
  if constexpr (requires { left.z; })
    left.z = function(left.z, right.z);
  if constexpr (requires { left.w; })
    left.w = function(left.w, right.w);
  return left;
}

template <class A, class B>
concept VectorOperands =
    (Vector<A> && (std::is_same_v<A, B> || std::is_arithmetic_v<B>)) || (Vector<B> && std::is_arithmetic_v<A>);

} // namespace weft::emulator

WEFT_EMULATOR_VECTORS(char, signed char)
WEFT_EMULATOR_VECTORS(uchar, unsigned char)
WEFT_EMULATOR_VECTORS(short, short)
WEFT_EMULATOR_VECTORS(ushort, unsigned short)
WEFT_EMULATOR_VECTORS(int, int)
WEFT_EMULATOR_VECTORS_BUT_THREE(uint, unsigned)
WEFT_EMULATOR_VECTORS(long, long)
WEFT_EMULATOR_VECTORS(ulong, unsigned long)
WEFT_EMULATOR_VECTORS(longlong, long long)
WEFT_EMULATOR_VECTORS(ulonglong, unsigned long long)
WEFT_EMULATOR_VECTORS(float, float)
WEFT_EMULATOR_VECTORS(double, double)
#undef WEFT_EMULATOR_VECTORS
#undef WEFT_EMULATOR_VECTORS_BUT_THREE

// HIP's vectors have arithmetic. CUDA's have none, and programs bring their own.
#ifdef WEFT_EMULATOR_HIP
#define WEFT_EMULATOR_OPERATOR(sign)                                                                                   \
  template <class A, class B>                                                                                          \
    requires weft::emulator::VectorOperands<A, B>                                                                      \
  constexpr auto operator sign(const A& a, const B& b) {                                                               \
    using Result = std::conditional_t<weft::emulator::Vector<A>, A, B>;                                                \
    return weft::emulator::each_component<Result>(a, b, [](auto x, auto y) { return x sign y; });                      \
  }                                                                                                                    \
  template <weft::emulator::Vector A, class B>                                                                         \
    requires weft::emulator::VectorOperands<A, B>                                                                      \
  constexpr A& operator sign## = (A & a, const B& b) {                                                                 \
    return a = a sign b;                                                                                               \
  }
WEFT_EMULATOR_OPERATOR(+)
WEFT_EMULATOR_OPERATOR(-)
WEFT_EMULATOR_OPERATOR(*)
WEFT_EMULATOR_OPERATOR(/)
#undef WEFT_EMULATOR_OPERATOR

template <weft::emulator::Vector V>
constexpr V operator-(const V& vector) {
  return vector * -1;
}

template <weft::emulator::Vector V>
constexpr bool operator==(const V& a, const V& b) {
  bool are_equal = true;
  weft::emulator::each_component<V>(a, b, [&](auto x, auto y) { return are_equal &= x == y; });
  return are_equal;
}
#endif
