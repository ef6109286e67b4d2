// Every MFMA and WMMA, on small integers in each item of each lane. The digests were computed with the layouts that
// AMD's matrix instruction calculator gives.
#include "expect.hpp"

#include <hip/hip_runtime.h>

#include <cstdint>
#include <vector>

namespace {

/// A type's width, and the bits of a whole number in it.
template <class T>
struct Plain {
  static constexpr int bits = 8 * sizeof(T);
  using Word =
      std::conditional_t<bits == 64, std::uint64_t, std::conditional_t<bits == 32, std::uint32_t, std::uint16_t>>;

  __device__ static std::uint64_t encode(int value) { return __builtin_bit_cast(Word, static_cast<T>(value)); }
  __device__ static int decode(std::uint64_t code) {
    return static_cast<int>(__builtin_bit_cast(T, static_cast<Word>(code)));
  }
};

template <int Bits>
struct Integer {
  static constexpr int bits = Bits;
  __device__ static std::uint64_t encode(int value) { return value & ((1 << Bits) - 1); }
};

/// Only for -3 to 3.
template <int FractionBits>
struct EightBits {
  static constexpr int bits = 8, bias = 1 << (6 - FractionBits);
  __device__ static std::uint64_t encode(int value) {
    const int size = value < 0 ? -value : value;
    return size == 0 ? 0 : (value < 0 ? 0x80 : 0) | (bias + size / 2) << FractionBits | size / 3 << (FractionBits - 1);
  }
};

using Half = Plain<_Float16>;
using Bfloat = Plain<__bf16>;
using Float = Plain<float>;
using Double = Plain<double>;
using Int = Plain<int>;
using Byte = Integer<8>;
using Nibble = Integer<4>;
using Fp8 = EightBits<3>;
using Bf8 = EightBits<2>;

/// A lane's registers for one matrix. It becomes whichever vector an instruction takes.
template <class Type, int Items>
struct Registers {
  std::uint32_t words[Items * Type::bits / 32] = {};

  __device__ Registers(unsigned matrix, unsigned lane) {
    for (unsigned item = 0; item < Items; ++item) {
      const std::uint64_t code =
          Type::encode(static_cast<int>((((matrix * 64 + lane) * 64 + item) * 2654435761U >> 13) % 7) - 3);
      for (int half = 0; half * 32 < Type::bits; ++half)
        words[item * Type::bits / 32 + half] |= code >> 32 * half << item * Type::bits % 32;
    }
  }

  template <class Vector, std::enable_if_t<sizeof(Vector) == sizeof words, int> = 0>
  __device__ operator Vector() const { // NOLINT(google-explicit-constructor)
    return __builtin_bit_cast(Vector, words);
  }

  template <class Vector>
  __device__ void store(Vector result, int* out) {
    __builtin_memcpy(words, &result, sizeof words);
    for (unsigned item = 0; item < Items; ++item) {
      std::uint64_t code = 0;
      __builtin_memcpy(&code, reinterpret_cast<const char*>(words) + item * Type::bits / 8, Type::bits / 8);
      out[threadIdx.x * Items + item] = Type::decode(code);
    }
  }
};

/// Two different terms of each four.
[[maybe_unused]] __device__ int places() {
  constexpr unsigned pairs[] = {4, 8, 12, 9, 13, 14};
  unsigned word = 0;
  for (unsigned group = 0; group < 8; ++group)
    word |= pairs[(threadIdx.x + 5 * group * group + group) % 6] << 4 * group;
  return static_cast<int>(word);
}

template <class Body>
__global__ void run(Body body, int* out) {
  body(out);
}

template <class Body>
std::uint32_t digest_of(int sums, Body body) {
  std::vector<int> values(LANES * sums);
  int* out = nullptr;
  EXPECT(hipMalloc(&out, values.size() * sizeof(int)) == hipSuccess);
  run<<<1, LANES>>>(body, out);
  EXPECT(hipMemcpy(values.data(), out, values.size() * sizeof(int), hipMemcpyDeviceToHost) == hipSuccess);
  EXPECT(hipFree(out) == hipSuccess);
  std::uint32_t digest = 0;
  for (const int value : values)
    digest = digest * 31 + value;
  return digest;
}

} // namespace

// The parentheses keep weft's macros of the same names out.
#define PRODUCT(name, A, a_items, B, b_items, lane, Sum, sums, digest, ...)                                            \
  EXPECT(digest == digest_of(sums, [] __device__(int* out) {                                                           \
           const Registers<A, a_items> a{0, lane};                                                                     \
           const Registers<B, b_items> b{1, lane};                                                                     \
           Registers<Sum, sums> c{2, threadIdx.x};                                                                     \
           c.store((__builtin_amdgcn_##name)(__VA_ARGS__), out);                                                       \
         }))
#define DENSE(name, A, B, items, Sum, sums, digest, ...)                                                               \
  PRODUCT(name, A, items, B, items, threadIdx.x, Sum, sums, digest, a, b, c, __VA_ARGS__)
#define SPARSE(name, A, B, items, Sum, sums, digest, ...)                                                              \
  PRODUCT(name, A, items / 2, B, items, threadIdx.x, Sum, sums, digest, a, b, c, places(), __VA_ARGS__)
#define WMMA(name, Factor, Sum, sums, digest, ...)                                                                     \
  PRODUCT(name, Factor, 16, Factor, 16, threadIdx.x % 16, Sum, sums, digest, __VA_ARGS__)

int main() {
#if LANES == 64
  DENSE(mfma_f32_16x16x8_xf32, Float, Float, 2, Float, 4, 0x9a0ef8d3, 0, 0, 0);
  DENSE(mfma_f32_32x32x4_xf32, Float, Float, 2, Float, 16, 0x734630a6, 0, 0, 0);
  DENSE(mfma_f32_32x32x1f32, Float, Float, 1, Float, 32, 0xb06d01bf, 0, 0, 0);
  DENSE(mfma_f32_16x16x1f32, Float, Float, 1, Float, 16, 0xde629b65, 0, 0, 0);
  DENSE(mfma_f32_16x16x1f32, Float, Float, 1, Float, 16, 0xf322dea9, 1, 1, 0);
  DENSE(mfma_f32_16x16x1f32, Float, Float, 1, Float, 16, 0x4f022207, 2, 3, 0);
  DENSE(mfma_f32_16x16x1f32, Float, Float, 1, Float, 16, 0xeab5e15a, 0, 0, 1);
  DENSE(mfma_f32_16x16x1f32, Float, Float, 1, Float, 16, 0x830c36fd, 0, 0, 2);
  DENSE(mfma_f32_16x16x1f32, Float, Float, 1, Float, 16, 0x71f4a15a, 0, 0, 3);
  DENSE(mfma_f32_16x16x1f32, Float, Float, 1, Float, 16, 0xcfda9864, 0, 0, 4);
  DENSE(mfma_f32_16x16x1f32, Float, Float, 1, Float, 16, 0x9a106c9b, 0, 0, 7);
  DENSE(mfma_f32_4x4x1f32, Float, Float, 1, Float, 4, 0x6b5fabdb, 0, 0, 0);
  DENSE(mfma_f32_32x32x2f32, Float, Float, 1, Float, 16, 0xebf6faff, 0, 0, 0);
  DENSE(mfma_f32_16x16x4f32, Float, Float, 1, Float, 4, 0xe320eef6, 0, 0, 0);
  DENSE(mfma_f32_32x32x4f16, Half, Half, 4, Float, 32, 0x39307e7a, 0, 0, 0);
  DENSE(mfma_f32_16x16x4f16, Half, Half, 4, Float, 16, 0xc9289a0d, 0, 0, 0);
  DENSE(mfma_f32_4x4x4f16, Half, Half, 4, Float, 4, 0x5389569a, 0, 0, 0);
  DENSE(mfma_f32_32x32x8f16, Half, Half, 4, Float, 16, 0x6891ffba, 0, 0, 0);
  DENSE(mfma_f32_16x16x16f16, Half, Half, 4, Float, 4, 0x1bcd949e, 0, 0, 0);
  DENSE(mfma_i32_32x32x4i8, Byte, Byte, 4, Int, 32, 0x39307e7a, 0, 0, 0);
  DENSE(mfma_i32_16x16x4i8, Byte, Byte, 4, Int, 16, 0xc9289a0d, 0, 0, 0);
  DENSE(mfma_i32_4x4x4i8, Byte, Byte, 4, Int, 4, 0x5389569a, 0, 0, 0);
  DENSE(mfma_i32_32x32x16_i8, Byte, Byte, 8, Int, 16, 0x7d7fda4f, 0, 0, 0);
  DENSE(mfma_i32_16x16x32_i8, Byte, Byte, 8, Int, 4, 0xabfac131, 0, 0, 0);
  DENSE(mfma_f32_32x32x4bf16_1k, Bfloat, Bfloat, 4, Float, 32, 0x39307e7a, 0, 0, 0);
  DENSE(mfma_f32_16x16x4bf16_1k, Bfloat, Bfloat, 4, Float, 16, 0xc9289a0d, 0, 0, 0);
  DENSE(mfma_f32_4x4x4bf16_1k, Bfloat, Bfloat, 4, Float, 4, 0x5389569a, 0, 0, 0);
  DENSE(mfma_f32_32x32x8bf16_1k, Bfloat, Bfloat, 4, Float, 16, 0x6891ffba, 0, 0, 0);
  DENSE(mfma_f32_16x16x16bf16_1k, Bfloat, Bfloat, 4, Float, 4, 0x1bcd949e, 0, 0, 0);
  SPARSE(smfmac_f32_16x16x32_f16, Half, Half, 8, Float, 4, 0x561f5863, 0, 0);
  SPARSE(smfmac_f32_16x16x32_f16, Half, Half, 8, Float, 4, 0x561f5863, 0, 3);
  SPARSE(smfmac_f32_16x16x32_f16, Half, Half, 8, Float, 4, 0x561f5863, 1, 3);
  SPARSE(smfmac_f32_32x32x16_f16, Half, Half, 8, Float, 16, 0x13a00d86, 0, 0);
  SPARSE(smfmac_f32_16x16x32_bf16, Bfloat, Bfloat, 8, Float, 4, 0x561f5863, 0, 0);
  SPARSE(smfmac_f32_32x32x16_bf16, Bfloat, Bfloat, 8, Float, 16, 0x13a00d86, 0, 0);
  SPARSE(smfmac_i32_16x16x64_i8, Byte, Byte, 16, Int, 4, 0x929e21c1, 0, 0);
  SPARSE(smfmac_i32_32x32x32_i8, Byte, Byte, 16, Int, 16, 0x3b006ee7, 0, 0);
  SPARSE(smfmac_i32_32x32x32_i8, Byte, Byte, 16, Int, 16, 0x12425f69, 0, 1);
  DENSE(mfma_f64_16x16x4f64, Double, Double, 1, Double, 4, 0x313271b4, 0, 0, 0);
  DENSE(mfma_f64_4x4x4f64, Double, Double, 1, Double, 1, 0x4cada60f, 0, 0, 0);
  DENSE(mfma_f32_16x16x32_bf8_bf8, Bf8, Bf8, 8, Float, 4, 0xabfac131, 0, 0, 0);
  DENSE(mfma_f32_16x16x32_bf8_fp8, Bf8, Fp8, 8, Float, 4, 0xabfac131, 0, 0, 0);
  DENSE(mfma_f32_16x16x32_fp8_bf8, Fp8, Bf8, 8, Float, 4, 0xabfac131, 0, 0, 0);
  DENSE(mfma_f32_16x16x32_fp8_fp8, Fp8, Fp8, 8, Float, 4, 0xabfac131, 0, 0, 0);
  DENSE(mfma_f32_32x32x16_bf8_bf8, Bf8, Bf8, 8, Float, 16, 0x7d7fda4f, 0, 0, 0);
  DENSE(mfma_f32_32x32x16_bf8_fp8, Bf8, Fp8, 8, Float, 16, 0x7d7fda4f, 0, 0, 0);
  DENSE(mfma_f32_32x32x16_fp8_bf8, Fp8, Bf8, 8, Float, 16, 0x7d7fda4f, 0, 0, 0);
  DENSE(mfma_f32_32x32x16_fp8_fp8, Fp8, Fp8, 8, Float, 16, 0x7d7fda4f, 0, 0, 0);
  SPARSE(smfmac_f32_16x16x64_bf8_bf8, Bf8, Bf8, 16, Float, 4, 0x929e21c1, 0, 0);
  SPARSE(smfmac_f32_16x16x64_bf8_fp8, Bf8, Fp8, 16, Float, 4, 0x929e21c1, 0, 0);
  SPARSE(smfmac_f32_16x16x64_fp8_bf8, Fp8, Bf8, 16, Float, 4, 0x929e21c1, 0, 0);
  SPARSE(smfmac_f32_16x16x64_fp8_fp8, Fp8, Fp8, 16, Float, 4, 0x929e21c1, 0, 0);
  SPARSE(smfmac_f32_32x32x32_bf8_bf8, Bf8, Bf8, 16, Float, 16, 0x3b006ee7, 0, 0);
  SPARSE(smfmac_f32_32x32x32_bf8_fp8, Bf8, Fp8, 16, Float, 16, 0x3b006ee7, 0, 0);
  SPARSE(smfmac_f32_32x32x32_fp8_bf8, Fp8, Bf8, 16, Float, 16, 0x3b006ee7, 0, 0);
  SPARSE(smfmac_f32_32x32x32_fp8_fp8, Fp8, Fp8, 16, Float, 16, 0x3b006ee7, 0, 0);
#else
  WMMA(wmma_f32_16x16x16_f16_w32, Half, Float, 8, 0x4186d48b, a, b, c);
  WMMA(wmma_f32_16x16x16_bf16_w32, Bfloat, Float, 8, 0x4186d48b, a, b, c);
  WMMA(wmma_f16_16x16x16_f16_w32, Half, Half, 16, 0x48616a3f, a, b, c, false);
  WMMA(wmma_bf16_16x16x16_bf16_w32, Bfloat, Bfloat, 16, 0x48616a3f, a, b, c, false);
  WMMA(wmma_i32_16x16x16_iu8_w32, Byte, Int, 8, 0x4186d48b, true, a, true, b, c, false);
  WMMA(wmma_i32_16x16x16_iu4_w32, Nibble, Int, 8, 0x4186d48b, true, a, true, b, c, false);
#endif
}
