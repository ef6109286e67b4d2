// The functions that only HIP has, and those of AMD's compiler that kernels commonly call.
#pragma once
#include "atomics.hpp"
#include "waves.hpp"

inline unsigned long long __lanemask_eq() { return 1ULL << __lane_id(); }
inline unsigned long long __lanemask_lt() { return __lanemask_eq() - 1; }
inline unsigned long long __lanemask_gt() { return ~0ULL >> (64 - warpSize) & ~(__lanemask_lt() | __lanemask_eq()); }
inline long long wall_clock64() { return clock64(); }
inline void atomicAddNoRet(float* target, float value) { atomicAdd(target, value); }

inline unsigned __bitextract_u32(unsigned bits, unsigned first, unsigned count) {
  return bits >> first % 32 & ((1U << count % 32) - 1);
}

namespace weft::emulator {

inline void sync_together() { wave_operation(Operation::sync_wave, Together{}); }

template <class T>
T read_first_lane(T value) {
  return shuffle(Together{}, value, __builtin_ctzll(__ballot(true)));
}

/// The scopes are "", "agent", "workgroup" and "wavefront".
inline void fence_for(const char* scope) { scope[0] == 'w' ? __threadfence_block() : __threadfence(); }

} // namespace weft::emulator

#define __builtin_amdgcn_s_barrier __syncthreads
#define __builtin_amdgcn_wave_barrier weft::emulator::sync_together
#define __builtin_amdgcn_fence(order, scope) weft::emulator::fence_for(scope)
#define __builtin_amdgcn_s_sleep __nanosleep
#define __builtin_amdgcn_readfirstlane weft::emulator::read_first_lane
#define __builtin_amdgcn_readlane(value, lane) __shfl(value, lane)
#define __builtin_amdgcn_ds_bpermute(address, value) __shfl(static_cast<int>(value), (address) / 4)
#define __builtin_amdgcn_rcpf(x) (1 / static_cast<float>(x))
#define __builtin_amdgcn_wavefrontsize() warpSize

#define __HIP_MEMORY_SCOPE_SINGLETHREAD 1
#define __HIP_MEMORY_SCOPE_WAVEFRONT 2
#define __HIP_MEMORY_SCOPE_WORKGROUP 3
#define __HIP_MEMORY_SCOPE_AGENT 4
#define __HIP_MEMORY_SCOPE_SYSTEM 5

// The scope is a constant, so only one side of each choice is compiled.
#define WEFT_EMULATOR_SCOPED(scope, pointer)                                                                           \
  ((scope) <= __HIP_MEMORY_SCOPE_WORKGROUP ? weft::emulator::in_block_scope(pointer) : (pointer))
#define __hip_atomic_load(pointer, order, scope) __atomic_load_n(WEFT_EMULATOR_SCOPED(scope, pointer), order)
#define WEFT_EMULATOR_HIP_ATOMIC(name, pointer, value, order, scope)                                                   \
  __atomic_##name(WEFT_EMULATOR_SCOPED(scope, pointer), value, order)
#define __hip_atomic_store(...) WEFT_EMULATOR_HIP_ATOMIC(store_n, __VA_ARGS__)
#define __hip_atomic_exchange(...) WEFT_EMULATOR_HIP_ATOMIC(exchange_n, __VA_ARGS__)
#define __hip_atomic_fetch_add(...) WEFT_EMULATOR_HIP_ATOMIC(fetch_add, __VA_ARGS__)
#define __hip_atomic_fetch_and(...) WEFT_EMULATOR_HIP_ATOMIC(fetch_and, __VA_ARGS__)
#define __hip_atomic_fetch_or(...) WEFT_EMULATOR_HIP_ATOMIC(fetch_or, __VA_ARGS__)
#define __hip_atomic_fetch_min(...) WEFT_EMULATOR_HIP_ATOMIC(fetch_min, __VA_ARGS__)
#define __hip_atomic_fetch_max(...) WEFT_EMULATOR_HIP_ATOMIC(fetch_max, __VA_ARGS__)
#define __hip_atomic_compare_exchange_strong(pointer, expected, value, order, failure_order, scope)                    \
  __atomic_compare_exchange_n(WEFT_EMULATOR_SCOPED(scope, pointer), expected, value, false, order, failure_order)
#define __hip_atomic_compare_exchange_weak __hip_atomic_compare_exchange_strong
