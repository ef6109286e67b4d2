// The values of the references are checked against NumPy's and PyTorch's in tests/exchange. This checks their bounds
// and rules.
#include "catch.hpp"

#include <cmath>
#include <cstdint>
#include <utility>
#include <vector>
#ifdef WEFT_PLATFORM_NVIDIA
#include <cublas_v2.h>
#endif
import tests.support;
import weft;

using weft::DataType;
using weft::Extent;
using weft::Half;
using weft::Index;
using weft::Tensor;

namespace {

enum class Bug : unsigned char { none, dropped_tail_tile, swapped_strides, missing_last_step, wrong_lane };

template <class Accumulator>
Tensor<Half, 2> half_gemm(const Tensor<Half, 2>& a, const Tensor<Half, 2>& b, Bug bug) {
  Tensor<Half, 2> c{Extent{a.shape()[0], b.shape()[1]}};
  const auto right =
      b.as_strided(b.shape(), bug == Bug::swapped_strides ? weft::Strides{1, b.shape()[0]} : b.strides());
  weft::fill_tensor(c, [left = a.view(), right, bug](const Extent<2>& index) {
    const auto [row, column] = index;
    const Index depth =
        bug == Bug::dropped_tail_tile && column >= 32 ? 0 : left.shape()[1] - (bug == Bug::missing_last_step);
    Accumulator sum = 0;
    for (Index k = 0; k < depth; ++k)
      sum += left[{row, k}] * right[{k, bug == Bug::wrong_lane && column == 7 ? 6 : column}];
    return static_cast<float>(sum);
  });
  return c;
}

#ifdef WEFT_PLATFORM_NVIDIA
Tensor<Half, 2> cublas_gemm(const Tensor<Half, 2>& a, const Tensor<Half, 2>& b) {
  Tensor<Half, 2> c{Extent{a.shape()[0], b.shape()[1]}};
  const auto m = static_cast<int>(c.shape()[0]);
  const auto n = static_cast<int>(c.shape()[1]);
  const auto k = static_cast<int>(a.shape()[1]);
  const float one = 1;
  const float zero = 0;
  cublasHandle_t handle = nullptr;
  REQUIRE(cublasCreate(&handle) == CUBLAS_STATUS_SUCCESS);
  // Otherwise cuBLAS may round partial sums to half, and then it is not a kernel with a float accumulator.
  cublasSetMathMode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
  CHECK(cublasGemmEx(handle, CUBLAS_OP_N, CUBLAS_OP_N, n, m, k, &one, b.data(), CUDA_R_16F, n, a.data(), CUDA_R_16F, k,
                     &zero, c.data(), CUDA_R_16F, n, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT) == CUBLAS_STATUS_SUCCESS);
  cublasDestroy(handle);
  return c;
}
#endif

template <class T, std::size_t Rank>
Tensor<T, Rank> random_tensor(const Extent<Rank>& shape, std::uint64_t sequence) {
  Tensor<T, Rank> tensor{shape};
  weft::fill_random(tensor, weft::Uniform{-1, 1}, weft::Seed{5, sequence});
  return tensor;
}

} // namespace

TEST_CASE("the bounds pass a correct half GEMM and fail each planted bug, at small and large K", "[reference]") {
  constexpr weft::Precision mixed{DataType::float16, DataType::float32, DataType::float16};
  for (const Index depth : {16, 16'384}) {
    CAPTURE(depth);
    const auto a = random_tensor<Half>(Extent{9, depth}, 1);
    const auto b = random_tensor<Half>(Extent{depth, 35}, 2);
    const auto reference = weft::reference_gemm(a, b, {.precision = mixed});
    CHECK(weft::compare(half_gemm<float>(a, b, Bug::none), reference).passed());
    for (const Bug bug : {Bug::dropped_tail_tile, Bug::swapped_strides, Bug::missing_last_step, Bug::wrong_lane})
      CHECK(!weft::compare(half_gemm<float>(a, b, bug), reference).passed());
    CHECK(weft::compare(half_gemm<float>(a, b, Bug::wrong_lane), reference).report().find("only column 7") !=
          std::string::npos);

    const auto summed_in_half = half_gemm<Half>(a, b, Bug::none);
    CHECK(!weft::compare(summed_in_half, reference).passed());
    CHECK(weft::compare(summed_in_half,
                        weft::reference_gemm(a, b, {.precision = {mixed.input, mixed.input, mixed.output}}))
              .passed());
#ifdef WEFT_PLATFORM_NVIDIA
    const auto wide_a = random_tensor<Half>(Extent{2048, depth}, 3);
    const auto wide_b = random_tensor<Half>(Extent{depth, 2048}, 4);
    const auto by_cublas =
        weft::compare(cublas_gemm(wide_a, wide_b), weft::reference_gemm(wide_a, wide_b, {.precision = mixed}));
    INFO(by_cublas.report());
    CHECK(by_cublas.passed());
#endif
  }
}

TEST_CASE("a product's bound follows its terms, however far apart the sizes of their factors are", "[reference]") {
  // Every other step moves this power of two from one factor to the other, and the rest move it back.
  const auto scaled = [](const Extent<2>& shape, std::size_t steps, double moved) {
    auto side = random_tensor<double>(shape, 2 - steps);
    weft::tensor_foreach(shape, [view = side.view(), moved, steps](const Extent<2>& at) {
      view[at] *= (at[steps] + steps) % 2 == 0 ? moved : 1 / moved;
    });
    return side;
  };
  const auto product = [](const auto& a, const auto& b) {
    return weft::reference_gemm(a, b, {.precision = {.input = DataType::float64, .accumulator = DataType::float32}});
  };
  for (const Index depth : {40, 3000})
    for (const double moved : {0x1p12, 0x1p30, 0x1p100, 0x1p400}) {
      CAPTURE(depth, moved);
      const auto plain = product(scaled({20, depth}, 1, 1), scaled({depth, 24}, 0, 1));
      const auto check_spread = [&](const auto& spread) {
        CHECK(weft::compare(spread.values, plain.values, weft::Bitwise{}).passed());
        CHECK(weft::compare(spread.bounds, plain.bounds, weft::Tolerance{.relative = 0.01}).mismatches() == 0);
      };
      const auto a = scaled({20, depth}, 1, moved);
      const auto b = scaled({depth, 24}, 0, moved);
      check_spread(product(a, b));
      check_spread(product(weft::to_host(a), weft::to_host(b)));
    }
}

TEST_CASE("a narrow accumulator's bounds are the same on the Cpu, whichever sign leads", "[reference]") {
  for (const Index depth : {70, 2100}) {
    const auto a = random_tensor<Half>(Extent{37, depth}, 1);
    auto b = random_tensor<Half>(Extent{depth, 21}, 2);
    // The first columns have the signs of the first row, or their opposites.
    weft::tensor_foreach(Extent{depth, 4}, [left = a.view(), right = b.view()](const Extent<2>& at) {
      right[at] = static_cast<float>(left[{0, at[0]}]) * (at[1] % 2 == 0 ? 1.0F : -0.5F);
    });
    for (const weft::NumberFormat accumulator :
         {weft::NumberFormat{DataType::bfloat16}, weft::hopper_fp8_accumulator}) {
      const weft::GemmOptions options{.precision = {.accumulator = accumulator}};
      // The squares differ a little, which can put a sum on the other side of a power of two.
      CHECK(weft::compare(weft::reference_gemm(a, b, options).bounds,
                          weft::reference_gemm(weft::to_host(a), weft::to_host(b), options).bounds,
                          weft::Tolerance{.relative = 0.01})
                .mismatches() <= 3);
    }
  }
}

TEST_CASE("a depthwise convolution of many images is that of each alone", "[reference]") {
  const weft::ConvolutionOptions<2> options{.left_padding = {1, 1}, .right_padding = {1, 1}, .groups = 3};
  const auto x = random_tensor<Half>(Extent{9, 3, 6, 7}, 1);
  auto w = random_tensor<Half>(Extent{6, 1, 3, 3}, 2);
  // Padding is not multiplied by it.
  weft::tensor_foreach(Extent{1}, [first = w.data()](const auto&) { *first = __builtin_inff(); });
  const auto all = weft::reference_convolution(x, w, options);
  for (Index image = 0; image < 9; ++image) {
    const auto one = weft::reference_convolution(weft::slice(x, 0, image, image + 1), w, options);
    CHECK(weft::compare(weft::slice(all.values, 0, image, image + 1), one.values, weft::Bitwise{}).passed());
    CHECK(weft::compare(weft::slice(all.bounds, 0, image, image + 1), one.bounds, weft::Bitwise{}).passed());
  }
}

TEST_CASE("a zero alpha or beta leaves its operand unread", "[reference]") {
  const weft::Computed nans{Extent{2, 2}, [](const auto&) { return NAN; }};
  const weft::Computed threes{Extent{2, 2}, [](const auto&) { return 3.0F; }};
  CHECK(tests::to_vector(weft::reference_gemm(nans, nans, threes, {.alpha = 0, .beta = 2}).values) ==
        std::vector<double>(4, 6));
  const auto plus_column = [](double value, const auto& index) { return value + static_cast<double>(index[1]); };
  CHECK(tests::to_vector(weft::reference_gemm(threes, threes, nans, {.beta = 0}, plus_column).values) ==
        std::vector<double>{18, 19, 18, 19});
  CHECK_REFUSED("cannot multiply (2,2) by (3,2)",
                weft::reference_gemm(threes, weft::Computed{Extent{3, 2}, threes.function}));
}

TEST_CASE("the gradients of a convolution are its adjoints", "[reference]") {
  const weft::ConvolutionOptions<2> options{
      .stride = {2, 1}, .left_padding = {1, 2}, .right_padding = {0, 3}, .dilation = {1, 2}, .groups = 2};
  const auto x = random_tensor<float>(Extent{2, 4, 7, 6}, 1);
  const auto w = random_tensor<float>(Extent{6, 2, 3, 2}, 2);
  auto y = weft::reference_convolution(x, w, options);
  REQUIRE(y.values.shape() == Extent{2, 6, 3, 9});
  const auto dy = random_tensor<float>(y.values.shape(), 3);
  const auto dot = [](const Tensor<float, 4>& a, weft::Reference<4> b) {
    weft::transform_tensor(a, b.values, b.values, [](double p, double q) { return p * q; });
    return weft::sum(b.values);
  };
  const double forward = dot(dy, std::move(y));
  CHECK(std::abs(forward) > 0.1);
  CHECK(std::abs(dot(x, weft::reference_convolution_input_gradient(dy, w, x.shape(), options)) - forward) < 1e-12);
  CHECK(std::abs(dot(w, weft::reference_convolution_weight_gradient(dy, x, w.shape(), options)) - forward) < 1e-12);
  CHECK_REFUSED("in 1 groups", weft::reference_convolution(x, w));
  CHECK_REFUSED("reference_convolution: the window (3,2) with dilation (9,1) does not fit the input (7,6) with the "
                "padding (1,2) and (0,0)",
                weft::reference_convolution(x, w, {.left_padding = {1, 2}, .dilation = {9, 1}}));
}

TEST_CASE("the bounds allow for underflow, and for the type that holds the result", "[reference]") {
  const auto flushed = tests::on_device<float>({1, 0});
  CHECK(weft::compare(flushed, weft::reference_softmax(tests::on_device<float>({0, -90}))).passed());
  CHECK(!weft::compare(flushed, weft::reference_softmax(tests::on_device<float>({0, -80}))).passed());

  const auto reference = weft::reference_softmax(random_tensor<float>(Extent{40, 300}, 1));
  Tensor<Half, 2> rounded{reference.values.shape()};
  weft::copy_tensor(reference.values, rounded);
  CHECK(weft::compare(rounded, reference).passed());
  weft::transform_tensor(reference.values, rounded, [](double value) { return value * (1 + 0x1p-10); });
  CHECK(!weft::compare(rounded, reference).passed());
}

TEST_CASE("a reference and a mask on the host judge a result on the device", "[reference]") {
  const auto input = weft::to_host(tests::on_device<float>({1, 1}));
  const auto mask = weft::to_host(tests::on_device<int>({1, 0}));
  const auto actual = tests::on_device<float>({0.5, 0.25});
  CHECK(weft::compare(actual, weft::reference_softmax(input)).first_mismatch() == Extent{1});
  CHECK(weft::compare(actual, weft::reference_softmax(input), weft::Mask{mask}).passed());
}
