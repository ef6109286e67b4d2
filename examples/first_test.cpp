#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers.hpp>
import weft.catch2;

TEST_CASE("my matrix product") {
  weft::Tensor<float, 2> a{weft::Extent{67, 3}};
  weft::GuardedTensor<float, 2> c{"c", weft::Extent{67, 67}};
  weft::fill_random(a, weft::Uniform{-1.0, 1.0}, weft::test_seed());

  weft::tensor_foreach(c.shape(), [x = a.view(), out = c.view()](const auto& index) { // the kernel under test
    const auto [i, j] = index;
    out[index] = x[{i, 0}] * x[{j, 0}] + x[{i, 1}] * x[{j, 1}] + x[{i, 2}] * x[{j, 2}];
  });

  REQUIRE_THAT(c, weft::HasIntactGuards());
  REQUIRE_THAT(c, weft::IsCloseTo(weft::reference_gemm(a, weft::transpose(a))));
}
