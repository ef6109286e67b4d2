// weft's codes and scales, as NVIDIA's own libraries read and make them.
#include "catch.hpp"

#include <bit>
#include <cstdint>
#ifdef WEFT_PLATFORM_NVIDIA
#include <cublasLt.h>
#include <cuda_fp4.h>
#endif
import tests.support;
import weft.catch2;

#ifndef WEFT_PLATFORM_NVIDIA

TEST_CASE("fp4 and fp6 have the codes of CUDA's headers", "[quantize]") { SKIP("needs CUDA"); }
TEST_CASE("cuBLAS multiplies weft's fp8 tensors", "[quantize]") { SKIP("needs CUDA"); }

#else

using weft::Extent;
using weft::Tensor;

TEST_CASE("fp4 and fp6 have the codes of CUDA's headers", "[quantize]") {
  // Every float with 16 low zeros, which covers all ties, and its neighbours.
  const auto value_at = [](std::uint32_t at) { return std::bit_cast<float>((at / 3 << 16) + at % 3 - 1); };
  int wrong = 0;
  const auto expect = [&](auto own, auto vendors) { wrong += std::bit_cast<std::uint8_t>(own) != vendors.__x; };
  for (std::uint32_t at = 0; at < 3 << 16; ++at) {
    expect(weft::Float4E2M1{value_at(at)}, __nv_fp4_e2m1{value_at(at)});
    expect(weft::Float6E2M3{value_at(at)}, __nv_fp6_e2m3{value_at(at)});
    expect(weft::Float6E3M2{value_at(at)}, __nv_fp6_e3m2{value_at(at)});
  }
  CHECK(wrong == 0);

  Tensor<weft::BFloat16, 2> values{Extent{512, 256}};
  weft::fill_random(values, weft::Normal{}, weft::Seed{1});
  const auto quantized = weft::quantize(values, weft::mxfp4);
  const auto on_host = weft::to_host(values);
  const auto codes = weft::to_host(quantized.codes());
  const auto scales = weft::to_host(quantized.scales());
  for (const auto index : weft::indices(codes)) {
    const auto scaled = [&](int lane) {
      return on_host[{index[0], 2 * index[1] + lane}] / scales[{index[0], index[1] / 16}];
    };
    expect(codes[index], __nv_fp4x2_e2m1{float2{scaled(0), scaled(1)}});
  }
  CHECK(wrong == 0);
}

namespace {

/// Returns `a` times the transpose of `b`. cuBLAS is column-major, so it computes the transpose of that.
cublasStatus_t multiply(const void* a, const float* a_scales, const void* b, const float* b_scales,
                        cublasLtMatmulMatrixScale_t mode, Tensor<float, 2>& c, int depth) {
  cublasLtHandle_t handle = nullptr;
  cublasLtCreate(&handle);
  cublasLtMatmulDescOpaque_t product;
  cublasLtMatmulDescInit(&product, CUBLAS_COMPUTE_32F, CUDA_R_32F);
  const auto set = [&](cublasLtMatmulDescAttributes_t name, const auto& value) {
    REQUIRE(cublasLtMatmulDescSetAttribute(&product, name, static_cast<const void*>(&value), sizeof value) ==
            CUBLAS_STATUS_SUCCESS);
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
  set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, b_scales);
  set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, a_scales);
  set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, mode);
  set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, mode);
  const auto [rows, columns] = c.shape();
  cublasLtMatrixLayoutOpaque_t layouts[3];
  cublasLtMatrixLayoutInit(&layouts[0], CUDA_R_8F_E4M3, depth, columns, depth);
  cublasLtMatrixLayoutInit(&layouts[1], CUDA_R_8F_E4M3, depth, rows, depth);
  cublasLtMatrixLayoutInit(&layouts[2], CUDA_R_32F, columns, rows, columns);
  weft::Buffer<std::byte> workspace{32 << 20};
  const float one = 1;
  const float zero = 0;
  const cublasStatus_t status =
      cublasLtMatmul(handle, &product, &one, b, &layouts[0], a, &layouts[1], &zero, c.data(), &layouts[2], c.data(),
                     &layouts[2], nullptr, workspace.data(), workspace.size(), nullptr);
  weft::synchronize();
  cublasLtDestroy(handle);
  return status;
}

} // namespace

TEST_CASE("cuBLAS multiplies weft's fp8 tensors", "[quantize]") {
  if (weft::device_info(weft::current_device()).architecture != "sm_90")
    SKIP("these scales need Hopper");
  constexpr int depth = 512;
  Tensor<weft::BFloat16, 2> a{Extent{256, depth}};
  Tensor<weft::BFloat16, 2> b{Extent{depth, 384}};
  weft::fill_random(a, weft::Normal{}, weft::Seed{1});
  weft::fill_random(b, weft::Normal{0, 0.02}, weft::Seed{2});
  for (const auto& [format, mode] : {std::pair{weft::fp8_per_tensor, CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F},
                                     {weft::fp8_per_row, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F},
                                     {weft::fp8_1x128, CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F}}) {
    const auto left = weft::quantize(a, format);
    const auto right = weft::quantize(b, format, {.axis = 0});
    // cuBLAS wants the scales of neighbouring rows side by side.
    const auto left_scales = weft::to_device(weft::transpose(left.scales()));
    const auto right_scales = weft::to_device(right.scales());
    Tensor<float, 2> c{Extent{256, 384}};
    CAPTURE(mode);
    REQUIRE(multiply(left.codes().data(), left_scales.data(), right.codes().data(), right_scales.data(), mode, c,
                     depth) == CUBLAS_STATUS_SUCCESS);
    const weft::GemmOptions options{.precision = {.accumulator = weft::hopper_fp8_accumulator}};
    CHECK_THAT(c, weft::IsCloseTo(weft::reference_gemm(left, right, options)));
    CHECK_THAT(c, !weft::IsCloseTo(weft::reference_gemm(a, b, options)));
  }
}

#endif
