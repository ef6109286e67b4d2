// What nvcc gives every .cu source, and Clang does not.
#pragma once
#include <math.h> // NOLINT(modernize-deprecated-headers): its names are to be global

#include <type_traits>

#ifndef __HIP__
// Clang has these for the device alone. Any function of the program's own is a better match.
template <class A, class B, std::enable_if_t<std::is_arithmetic<A>::value && std::is_arithmetic<B>::value, int> = 0>
std::common_type_t<A, B> min(A a, B b) {
  const std::common_type_t<A, B> x = a;
  const std::common_type_t<A, B> y = b;
  return y < x || x != x ? y : x;
}

template <class A, class B, std::enable_if_t<std::is_arithmetic<A>::value && std::is_arithmetic<B>::value, int> = 0>
std::common_type_t<A, B> max(A a, B b) {
  const std::common_type_t<A, B> x = a;
  const std::common_type_t<A, B> y = b;
  return x < y || x != x ? y : x;
}
#endif
