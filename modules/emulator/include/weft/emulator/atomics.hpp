// The atomic functions, for the device, the system and the block. None orders other accesses.
#pragma once
#include "language.hpp"

namespace weft::emulator {

template <class T>
T* in_block_scope(T* pointer) {
  return static_cast<T*>(weft_emulator_in_block_scope(pointer));
}

template <class T>
T compare_and_swap(T* target, T expected, T value) {
  __atomic_compare_exchange(target, &expected, &value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return expected;
}

template <class T>
T exchange(T* target, T value) {
  __atomic_exchange(target, &value, &value, __ATOMIC_RELAXED);
  return value;
}

/// Replaces the value by `function(value)`, for an operation that the host has no instruction for.
template <class T>
T update(T* target, auto function) {
  T seen;
  __atomic_load(target, &seen, __ATOMIC_RELAXED);
  T next = function(seen);
  while (!__atomic_compare_exchange(target, &seen, &next, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
    next = function(seen);
  return seen;
}

template <class T>
T add(T* target, T value) {
  if constexpr (std::is_arithmetic_v<T>)
    return __atomic_fetch_add(target, value, __ATOMIC_RELAXED);
  else if constexpr (requires { value + value; } && sizeof(T) <= 4)
    return update(target, [=](T old) { return old + value; });
  else if constexpr (requires { value.w; }) // each component is atomic on its own
    return {add(&target->x, value.x), add(&target->y, value.y), add(&target->z, value.z), add(&target->w, value.w)};
  else
    return {add(&target->x, value.x), add(&target->y, value.y)};
}

} // namespace weft::emulator

#define WEFT_EMULATOR_ATOMIC_IN(name, scoped, operation)                                                               \
  template <class T>                                                                                                   \
  T name(T* pointer, std::type_identity_t<T> value) {                                                                  \
    T* const target = scoped(pointer);                                                                                 \
    return operation;                                                                                                  \
  }
#define WEFT_EMULATOR_ATOMIC(name, operation)                                                                          \
  WEFT_EMULATOR_ATOMIC_IN(name, , operation)                                                                           \
  WEFT_EMULATOR_ATOMIC_IN(name##_system, , operation)                                                                  \
  WEFT_EMULATOR_ATOMIC_IN(name##_block, weft::emulator::in_block_scope, operation)
WEFT_EMULATOR_ATOMIC(atomicAdd, weft::emulator::add(target, value))
WEFT_EMULATOR_ATOMIC(atomicSub, __atomic_fetch_sub(target, value, __ATOMIC_RELAXED))
WEFT_EMULATOR_ATOMIC(atomicMin, __atomic_fetch_min(target, value, __ATOMIC_RELAXED))
WEFT_EMULATOR_ATOMIC(atomicMax, __atomic_fetch_max(target, value, __ATOMIC_RELAXED))
WEFT_EMULATOR_ATOMIC(atomicAnd, __atomic_fetch_and(target, value, __ATOMIC_RELAXED))
WEFT_EMULATOR_ATOMIC(atomicOr, __atomic_fetch_or(target, value, __ATOMIC_RELAXED))
WEFT_EMULATOR_ATOMIC(atomicXor, __atomic_fetch_xor(target, value, __ATOMIC_RELAXED))
WEFT_EMULATOR_ATOMIC(atomicExch, weft::emulator::exchange(target, value))
WEFT_EMULATOR_ATOMIC(atomicInc, __atomic_fetch_uinc(target, value, __ATOMIC_RELAXED))
WEFT_EMULATOR_ATOMIC(atomicDec, __atomic_fetch_udec(target, value, __ATOMIC_RELAXED))
#ifdef WEFT_EMULATOR_HIP
WEFT_EMULATOR_ATOMIC_IN(unsafeAtomicAdd, , atomicAdd(target, value))
WEFT_EMULATOR_ATOMIC_IN(safeAtomicAdd, , atomicAdd(target, value))
#endif
#undef WEFT_EMULATOR_ATOMIC
#undef WEFT_EMULATOR_ATOMIC_IN

template <class T>
T atomicCAS(T* target, std::type_identity_t<T> expected, std::type_identity_t<T> value) {
  return weft::emulator::compare_and_swap(target, expected, value);
}
template <class T>
T atomicCAS_system(T* target, std::type_identity_t<T> expected, std::type_identity_t<T> value) {
  return atomicCAS(target, expected, value);
}
template <class T>
T atomicCAS_block(T* target, std::type_identity_t<T> expected, std::type_identity_t<T> value) {
  return atomicCAS(weft::emulator::in_block_scope(target), expected, value);
}
