// The keywords and built-in variables of CUDA and HIP, as plain C++.
#pragma once
#ifdef WEFT_EMULATOR_MISSING
#error                                                                                                                 \
    "weft: kernels cannot run on the host platform, because LLVM's C headers or its library were not found. Use cmake/workflow, or set WEFT_LLVM_INCLUDE_DIR and WEFT_LLVM_LIBRARY."
#endif
#include <assert.h>
#include <float.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <type_traits>

#include "abi.hpp"

// The compile step finds kernels and shared variables by their sections.
// Unlike `static`, `thread_local` goes with both `static` and `extern`.
#define __global__ __attribute__((section("weft.kernel")))
#define __shared__ thread_local __attribute__((section("weft.shared")))
#define __launch_bounds__(threads, ...) __attribute__((annotate("weft.launch_bounds", static_cast<int>(threads))))
#define __host__
#define __device__
#define __constant__
#define __managed__
#define __grid_constant__
#define __maxnreg__(count)
#define __forceinline__ inline
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_align__(bytes) __align__(bytes)

struct uint3 {
  unsigned x, y, z;
};

struct dim3 {
  unsigned x, y, z;

  constexpr dim3(unsigned along_x = 1, unsigned along_y = 1, unsigned along_z = 1)
      : x{along_x}, y{along_y}, z{along_z} {}
  constexpr dim3(uint3 size) : dim3{size.x, size.y, size.z} {}
  constexpr operator uint3() const { return {x, y, z}; }
};

// Being thread-local puts an instruction at each use, which the compile step replaces.
extern thread_local constinit const uint3 threadIdx asm("weft_emulator_thread_index");
extern thread_local constinit const uint3 blockIdx asm("weft_emulator_block_index");
extern thread_local constinit const dim3 blockDim asm("weft_emulator_block_size");
extern thread_local constinit const dim3 gridDim asm("weft_emulator_grid_size");
extern thread_local constinit const int warpSize asm("weft_emulator_wave_width");

// Before the source's static objects, which may own device memory.
[[gnu::constructor(101)]] static void weft_emulator_register_this_source() {
  weft_emulator_register(weft_emulator_needs_weft_enable_kernels());
}

// Under NDEBUG, <assert.h> leaves this out.
extern "C" __attribute__((noreturn)) void __assert_fail(const char* condition, const char* file, unsigned line,
                                                        const char* function) noexcept;

[[noreturn]] inline void __trap() { weft_emulator_trap(); }
inline void __nanosleep(unsigned) {}
extern "C" long long weft_emulator_clock() noexcept;
inline long long clock64() { return weft_emulator_clock(); }

#define WEFT_EMULATOR_LOAD(name)                                                                                       \
  template <class T>                                                                                                   \
  T name(const T* pointer) {                                                                                           \
    return *pointer;                                                                                                   \
  }
#define WEFT_EMULATOR_STORE(name)                                                                                      \
  template <class T>                                                                                                   \
  void name(T* pointer, std::type_identity_t<T> value) {                                                               \
    *pointer = value;                                                                                                  \
  }
WEFT_EMULATOR_LOAD(__ldg)
WEFT_EMULATOR_LOAD(__ldca)
WEFT_EMULATOR_LOAD(__ldcg)
WEFT_EMULATOR_LOAD(__ldcs)
WEFT_EMULATOR_LOAD(__ldlu)
WEFT_EMULATOR_STORE(__stwb)
WEFT_EMULATOR_STORE(__stcg)
WEFT_EMULATOR_STORE(__stcs)
WEFT_EMULATOR_STORE(__stwt)
#undef WEFT_EMULATOR_LOAD
#undef WEFT_EMULATOR_STORE

template <class T>
T __ldcv(const T* pointer) {
  return *const_cast<std::conditional_t<std::is_scalar_v<T>, const volatile T, const T>*>(pointer);
}
