// What the kernel language computes. Only the digests check these, so every result must be exact.
#include "corpus.hpp"

#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <mma.h>

namespace {

namespace groups = cooperative_groups;
using corpus::all_lanes;

/// Folds each of a thread's results into its own element.
struct Results {
  int* out;

  template <class T>
  __device__ const Results& operator<<(T value) const {
    unsigned long long bits = 0;
    memcpy(&bits, static_cast<const void*>(&value), sizeof value);
    out[threadIdx.x] = static_cast<int>((static_cast<unsigned>(out[threadIdx.x]) ^ bits ^ bits >> 32) * 0x01000193 + 1);
    return *this;
  }
};

/// Any 32 bits, and for the first threads the extreme ones.
__device__ unsigned word(const int* in, int which) {
  const unsigned edges[] = {0, 1, 0x7fffffff, 0x80000000, 0xffffffff};
  const unsigned t = threadIdx.x;
  return t < 25 ? edges[which == 0 ? t % 5 : t / 5] : (in[3 * t + which] + t) * 2654435761U;
}

/// Of many magnitudes, with ties among them.
__device__ float real(const int* in, int which) {
  const int* const own = in + 4 * threadIdx.x + 2 * which;
  return ldexpf(static_cast<float>(own[0] * own[1] * 2 - 4097), own[1] % 40 - 30);
}

__global__ void bit_intrinsics(const int* in, int* out) {
  const unsigned a = word(in, 0);
  const unsigned b = word(in, 1);
  const int x = static_cast<int>(a);
  const int y = static_cast<int>(b);
  const unsigned long long wide = static_cast<unsigned long long>(a) << 32 | b;
  Results{out} << __popc(a) << __popcll(wide) << __clz(x) << __clzll(wide) << __ffs(x) << __ffsll(wide) << __brev(a)
               << __brevll(wide) << __byte_perm(a, b, b & 0x7777) << __funnelshift_l(a, b, b)
               << __funnelshift_r(a, b, b) << __funnelshift_lc(a, b, b % 40) << __funnelshift_rc(a, b, b % 40)
               << __mulhi(x, y) << __umulhi(a, b) << __mul64hi(wide, wide + 3) << __umul64hi(wide, wide + 3)
               << __mul24(x, y) << __umul24(a, b) << __hadd(x, y) << __rhadd(x, y) << __uhadd(a, b) << __urhadd(a, b)
               << __sad(x, y, 1) << __usad(a, b, 1) << __dp4a(x, y, 1) << __dp4a(a, b, 1U) << __fns(a, b % 32, y % 5)
               << min(x, y) << max(a, y) << (a << b % 40) << (a >> b % 40) << (x >> b % 40);
}
SAMPLE(bit_intrinsics, 1, 256);

__global__ void packed_integers(const int* in, int* out) {
  const unsigned a = word(in, 0);
  const unsigned b = word(in, 1);
  Results{out} << __vadd4(a, b) << __vsub2(a, b) << __vaddss4(a, b) << __vaddus2(a, b) << __vsubss2(a, b)
               << __vsubus4(a, b) << __vabsdiffs4(a, b) << __vabsdiffu2(a, b) << __vmins4(a, b) << __vmaxu2(a, b)
               << __vcmpeq4(a, b) << __vcmpne2(a, b) << __vcmplts4(a, b) << __vcmpgeu2(a, b);
}
SAMPLE(packed_integers, 1, 256);

__global__ void conversions(const int* in, int* out) {
  const float a = real(in, 0);
  const float huge = a * 1e9F;
  const int x = static_cast<int>(word(in, 0));
  const double fine = static_cast<double>(a) / 3;
  Results{out} << __float2int_rn(a) << __float2int_rz(huge) << __float2int_ru(a) << __float2int_rd(a)
               << __float2uint_rn(huge) << __float2ll_rd(huge) << static_cast<int>(huge) << static_cast<unsigned>(huge)
               << __int2float_rn(x) << __int2float_rz(x) << __int2float_ru(x) << __uint2float_rd(x)
               << __double2float_rn(fine) << __double2float_rz(fine) << __double2float_ru(fine) << __double2int_rn(fine)
               << __double2hiint(fine) << __fmaf_rn(a, a, 1) << __fdiv_rn(1, a) << __fsqrt_rn(fabsf(a))
               << __saturatef(a);
}
SAMPLE(conversions, 1, 256);

__global__ void halves(const int* in, int* out) {
  const float x = real(in, 0);
  const __half a = __float2half(x / 64);
  const __half b = __float2half_rn(real(in, 1) / 64);
  const __half2 pair = __halves2half2(a, b);
  Results{out} << __float2half(x) << __float2half_rz(x) << __float2half_ru(x) << __float2half_rd(x) << __hadd(a, b)
               << a - b << __hmul(a, b) << __hfma(a, b, a) << __hmax(a, b) << __hneg(a) << __habs(a) << __hlt(a, b)
               << __hadd_sat(a, b) << __half2int_rn(a) << __int2half_rz(in[threadIdx.x] * 613) << hfloor(a)
               << __hfma2(pair, __lowhigh2highlow(pair), pair) << __hge2(pair, __low2half2(pair)) << __high2float(pair);
}
SAMPLE(halves, 1, 256);

__global__ void bfloats(const int* in, int* out) {
  const float x = real(in, 0);
  const __nv_bfloat16 a = __float2bfloat16(x);
  const __nv_bfloat16 b = real(in, 1);
  const __nv_bfloat162 pair = __floats2bfloat162_rn(x, -x);
  Results{out} << a << __float2bfloat16_rz(x) << __float2bfloat16_ru(x) << __float2bfloat16_rd(x) << __hadd(a, b)
               << __hmul(a, b) << __hfma(a, b, b) << __hmin(a, b) << __bfloat162int_rd(a) << __hmul2(pair, pair)
               << __bfloat1622float2(pair);
}
SAMPLE(bfloats, 1, 256);

__global__ void eight_bit_floats(const int* in, int* out) {
  const float x = real(in, 0);
  const float2 pair = make_float2(x, real(in, 1));
  Results{out} << __nv_fp8_e4m3{x}.__x << __nv_fp8_e5m2{x}.__x << static_cast<float>(__nv_fp8_e4m3{x})
               << __nv_cvt_float_to_fp8(x, __NV_NOSAT, __NV_E5M2)
               << __nv_cvt_float2_to_fp8x2(pair, __NV_SATFINITE, __NV_E4M3)
               << __nv_cvt_fp8_to_halfraw(threadIdx.x % 127, __NV_E4M3).x << static_cast<float2>(__nv_fp8x2_e5m2{pair})
               << __nv_fp8x4_e4m3{make_float4(x, 1, -x, pair.y)}.__x;
}
SAMPLE(eight_bit_floats, 1, 256);

__global__ void shuffles_and_votes(const int* in, int* out) {
  const int own = in[threadIdx.x];
  const long long wide = own * 0x123456789LL;
  int are_equal = 0;
  const Results results{out};
  for (const int width : {32, 8, 2})
    results << __shfl_sync(all_lanes, own, own, width) << __shfl_up_sync(all_lanes, wide, own % 9, width)
            << __shfl_down_sync(all_lanes, 0.5F * own, own % 9, width)
            << __shfl_xor_sync(all_lanes, own, own % 32, width);
  results << static_cast<unsigned>(__ballot_sync(all_lanes, own % 3)) << __any_sync(all_lanes, own > 97)
          << __all_sync(all_lanes, own > 1) << static_cast<unsigned>(__match_any_sync(all_lanes, own % 5))
          << static_cast<unsigned>(__match_all_sync(all_lanes, threadIdx.x / 40, &are_equal)) << are_equal
          << __reduce_add_sync(all_lanes, own) << __reduce_max_sync(all_lanes, own - 50) << __syncthreads_count(own % 2)
          << __syncthreads_and(own > 0) << __syncthreads_or(own > 98);
}
SAMPLE(shuffles_and_votes, 1, 128);

__global__ void active_lanes(const int* in, int* out) {
  const int own = in[threadIdx.x];
  const Results results{out};
  if (own % 2 == 0)
    results << static_cast<unsigned>(__activemask());
  __syncwarp();
  for (int round = 0; round < own % 5; ++round)
    results << static_cast<unsigned>(__activemask());
  __syncwarp();
  results << static_cast<unsigned>(__activemask());
}
SAMPLE(active_lanes, 1, 80);

__global__ void atomics(const int* in, int* out) {
  const int own = in[blockIdx.x * blockDim.x + threadIdx.x];
  auto* const words = reinterpret_cast<unsigned*>(out);
  atomicSub(&out[0], own);
  atomicMin(&out[1], own - 50);
  atomicMax(&words[2], own - 50);
  atomicOr(&out[3], 1 << own % 30);
  atomicXor(&out[4], own * own);
  atomicInc(&words[5], 16);
  atomicDec(&words[6], 16);
  atomicAdd(reinterpret_cast<float*>(&out[7]), own);
  atomicAdd(reinterpret_cast<double*>(&out[8]), own);
  atomicAdd_system(reinterpret_cast<unsigned long long*>(&out[10]), 1ULL << own % 40);
  atomicAdd(reinterpret_cast<__half*>(&out[12]) + own % 2, __int2half_rn(own % 3));
}
SAMPLE(atomics, 3, 100);

__global__ void group_algorithms(const int* in, int* out) {
  const int own = in[threadIdx.x];
  const auto wave = groups::tiled_partition<32>(groups::this_thread_block());
  const auto tile = groups::tiled_partition<4>(wave);
  const auto odd_or_even = groups::binary_partition(wave, own % 2 == 0);
  Results{out} << groups::reduce(wave, own, groups::greater<int>{}) << groups::inclusive_scan(wave, own)
               << groups::exclusive_scan(tile, own) << tile.shfl(own, 3) << tile.shfl_down(own, 1)
               << tile.shfl_xor(own, 2) << static_cast<unsigned>(tile.ballot(own > 50)) << tile.meta_group_rank()
               << wave.meta_group_size() << odd_or_even.thread_rank() << odd_or_even.size()
               << odd_or_even.shfl_up(own, 1) << groups::reduce(odd_or_even, own, groups::plus<int>{});
}
SAMPLE(group_algorithms, 1, 96);

__global__ void tall_bfloat_product(const int* in, int* out) {
  namespace wmma = nvcuda::wmma;
  __shared__ alignas(32) __nv_bfloat16 operands[1024];
  for (int at = threadIdx.x; at < 1024; at += 32)
    operands[at] = __int2bfloat16_rn(in[at] - 50);
  __syncthreads();
  wmma::fragment<wmma::matrix_a, 32, 8, 16, __nv_bfloat16, wmma::col_major> a;
  wmma::fragment<wmma::matrix_b, 32, 8, 16, __nv_bfloat16, wmma::row_major> b;
  wmma::fragment<wmma::accumulator, 32, 8, 16, float> sums;
  wmma::fill_fragment(sums, 0);
  wmma::load_matrix_sync(a, operands, 40);
  wmma::load_matrix_sync(b, operands + 640, 16);
  wmma::mma_sync(sums, a, b, sums);
  for (float& sum : sums.x)
    sum *= 2;
  wmma::store_matrix_sync(reinterpret_cast<float*>(out), sums, 32, wmma::mem_col_major);
}
SAMPLE(tall_bfloat_product, 1, 32);

__host__ __device__ int which_side() {
#ifdef __CUDA_ARCH__
  return 1;
#else
  return 2;
#endif
}

__global__ void device_branch(const int* /*in*/, int* out) { *out = which_side(); }
SAMPLE(device_branch, which_side() - 1, 1);

} // namespace
