// ROCm 6's libraries hand the matrix units any vector of the right size, as their own Clang allowed.
#pragma once
#pragma clang system_header

template <class From>
struct WeftSameBits {
  From value;

  template <class To, decltype(sizeof(char[sizeof(To) == sizeof(From) ? 1 : -1])) = 0>
  __device__ __attribute__((always_inline)) operator To() const { // NOLINT(google-explicit-constructor)
    return __builtin_bit_cast(To, value);
  }
};

template <class From>
__device__ __attribute__((always_inline)) inline WeftSameBits<From> weft_same_bits(From value) {
  return {value};
}

#define WEFT_TWO_OPERANDS(a, b, ...) weft_same_bits(a), weft_same_bits(b), __VA_ARGS__
#define WEFT_THREE_OPERANDS(a, b, c, ...) weft_same_bits(a), weft_same_bits(b), weft_same_bits(c), __VA_ARGS__

// clang-format off
#define __builtin_amdgcn_mfma_f32_32x32x4f16(...) __builtin_amdgcn_mfma_f32_32x32x4f16(WEFT_TWO_OPERANDS(__VA_ARGS__))
#define __builtin_amdgcn_mfma_f32_16x16x4f16(...) __builtin_amdgcn_mfma_f32_16x16x4f16(WEFT_TWO_OPERANDS(__VA_ARGS__))
#define __builtin_amdgcn_mfma_f32_4x4x4f16(...) __builtin_amdgcn_mfma_f32_4x4x4f16(WEFT_TWO_OPERANDS(__VA_ARGS__))
#define __builtin_amdgcn_mfma_f32_32x32x8f16(...) __builtin_amdgcn_mfma_f32_32x32x8f16(WEFT_TWO_OPERANDS(__VA_ARGS__))
#define __builtin_amdgcn_mfma_f32_16x16x16f16(...) __builtin_amdgcn_mfma_f32_16x16x16f16(WEFT_TWO_OPERANDS(__VA_ARGS__))
#define __builtin_amdgcn_mfma_f32_32x32x4bf16_1k(...) __builtin_amdgcn_mfma_f32_32x32x4bf16_1k(WEFT_TWO_OPERANDS(__VA_ARGS__))
#define __builtin_amdgcn_mfma_f32_16x16x4bf16_1k(...) __builtin_amdgcn_mfma_f32_16x16x4bf16_1k(WEFT_TWO_OPERANDS(__VA_ARGS__))
#define __builtin_amdgcn_mfma_f32_4x4x4bf16_1k(...) __builtin_amdgcn_mfma_f32_4x4x4bf16_1k(WEFT_TWO_OPERANDS(__VA_ARGS__))
#define __builtin_amdgcn_mfma_f32_32x32x8bf16_1k(...) __builtin_amdgcn_mfma_f32_32x32x8bf16_1k(WEFT_TWO_OPERANDS(__VA_ARGS__))
#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(...) __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(WEFT_TWO_OPERANDS(__VA_ARGS__))
#define __builtin_amdgcn_mfma_f32_16x16x8_xf32(...) __builtin_amdgcn_mfma_f32_16x16x8_xf32(WEFT_TWO_OPERANDS(__VA_ARGS__))
#define __builtin_amdgcn_mfma_f32_32x32x4_xf32(...) __builtin_amdgcn_mfma_f32_32x32x4_xf32(WEFT_TWO_OPERANDS(__VA_ARGS__))
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(...) __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(WEFT_TWO_OPERANDS(__VA_ARGS__))
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(...) __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(WEFT_TWO_OPERANDS(__VA_ARGS__))
#define __builtin_amdgcn_wmma_f16_16x16x16_f16_w32(...) weft_same_bits(__builtin_amdgcn_wmma_f16_16x16x16_f16_w32(WEFT_THREE_OPERANDS(__VA_ARGS__)))
#define __builtin_amdgcn_wmma_bf16_16x16x16_bf16_w32(...) weft_same_bits(__builtin_amdgcn_wmma_bf16_16x16x16_bf16_w32(WEFT_THREE_OPERANDS(__VA_ARGS__)))
// clang-format on
