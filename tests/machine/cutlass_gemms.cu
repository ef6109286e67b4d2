// Two of CUTLASS's GEMMs, as it ships them. `cutlass_gemms multistage|specialised M N K [HASH]` checks one against the
// host, and prints a hash of its result and its seconds.
#include "cases.hpp"

#include <cutlass/cutlass.h>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/device/gemm.h>
#include <cutlass/gemm/device/gemm_universal_adapter.h>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

#include <chrono>
#include <vector>

namespace {

using Half = cutlass::half_t;
using cutlass::layout::ColumnMajor;
using cutlass::layout::RowMajor;

constexpr float alpha = 2;

struct Problem {
  int m, n, k;
  Half *a, *b;
  float *c, *d;
  float beta;
};

cutlass::Status multistage(const Problem& p) {
  using cutlass::gemm::GemmShape;
  using Gemm = cutlass::gemm::device::Gemm<Half, RowMajor, Half, ColumnMajor, float, RowMajor, float,
                                           cutlass::arch::OpClassTensorOp, cutlass::arch::Sm80, GemmShape<128, 128, 32>,
                                           GemmShape<64, 64, 32>, GemmShape<16, 8, 16>,
                                           cutlass::epilogue::thread::LinearCombination<float, 4, float, float>,
                                           cutlass::gemm::threadblock::GemmIdentityThreadblockSwizzle<>, 4>;
  return Gemm{}({{p.m, p.n, p.k}, {p.a, p.k}, {p.b, p.k}, {p.c, p.n}, {p.d, p.n}, {alpha, p.beta}});
}

cutlass::Status specialised(const Problem& p) {
  using Tile = cute::Shape<cute::_128, cute::_128, cute::_64>;
  using Cluster = cute::Shape<cute::_2, cute::_1, cute::_1>;
  using Epilogue =
      cutlass::epilogue::collective::CollectiveBuilder<cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, Tile,
                                                       Cluster, cutlass::epilogue::collective::EpilogueTileAuto, float,
                                                       float, float, RowMajor, 4, float, RowMajor, 4,
                                                       cutlass::epilogue::TmaWarpSpecializedCooperative>::CollectiveOp;
  using Mainloop =
      cutlass::gemm::collective::CollectiveBuilder<cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, Half, RowMajor,
                                                   8, Half, ColumnMajor, 8, float, Tile, Cluster,
                                                   cutlass::gemm::collective::StageCount<3>,
                                                   cutlass::gemm::KernelTmaWarpSpecializedCooperative>::CollectiveOp;
  using Gemm = cutlass::gemm::device::GemmUniversalAdapter<
      cutlass::gemm::kernel::GemmUniversal<cute::Shape<int, int, int>, Mainloop, Epilogue>>;
  const auto rows_of = [](std::int64_t length) { return cute::make_stride(length, cute::_1{}, std::int64_t{0}); };
  Gemm::Arguments arguments{cutlass::gemm::GemmUniversalMode::kGemm,
                            {p.m, p.n, p.k},
                            {p.a, rows_of(p.k), p.b, rows_of(p.k)},
                            {{alpha, p.beta}, p.c, rows_of(p.n), p.d, rows_of(p.n)}};
  arguments.hw_info.sm_count = 2; // so that each block has several tiles
  return Gemm{}.run(arguments);
}

template <class T>
std::vector<T> drawn(int count, unsigned seed) {
  std::vector<T> values(count);
  for (T& value : values)
    value = T(static_cast<float>((seed = seed * 1664525 + 1013904223) >> 8) * 0x1p-23F - 1);
  return values;
}

template <class T>
T* on_device(const std::vector<T>& values) {
  T* const memory = unwritten<T>(values.size());
  cudaMemcpy(memory, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice);
  return memory;
}

} // namespace

int main(int argc, char** argv) {
  if (argc < 5)
    return 2;
  const int m = std::stoi(argv[2]);
  const int n = std::stoi(argv[3]);
  const int k = std::stoi(argv[4]);
  const std::vector a = drawn<Half>(m * k, 1);
  const std::vector b = drawn<Half>(n * k, 2);
  const std::vector c = drawn<float>(m * n, 3);
  std::vector<float> d(c.size());
  Problem problem{m, n, k, on_device(a), on_device(b), on_device(c), unwritten<float>(d.size()), 0};
  const auto multiply = std::string{argv[1]} == "multistage" ? multistage : specialised;
  EXPECT(multiply(problem) == cutlass::Status::kSuccess); // with no C, the kernels take other paths
  problem.beta = 0.5F;

  const auto start = std::chrono::steady_clock::now();
  EXPECT(multiply(problem) == cutlass::Status::kSuccess);
  EXPECT(cudaDeviceSynchronize() == cudaSuccess);
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;

  cudaMemcpy(d.data(), problem.d, d.size() * sizeof(float), cudaMemcpyDeviceToHost);
  for (std::size_t at = 0; at < d.size(); at += 97) {
    double sum = 0;
    for (int term = 0; term < k; ++term)
      sum += static_cast<double>(a[at / n * k + term]) * static_cast<double>(b[at % n * k + term]);
    EXPECT(std::abs(d[at] - (alpha * sum + problem.beta * c[at])) < 1e-6 * k);
  }
  std::printf("%016llx %.4f\n", digest_of(d), time.count());
  EXPECT(argc == 5 || digest_of(d) == std::stoull(argv[5], nullptr, 16));
}
