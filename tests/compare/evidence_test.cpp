// A pass needs evidence. tests/python/test_evidence.py has the same on the outputs of whole layers.
#include "catch.hpp"

#include <cstdint>
#include <limits>
#include <vector>
import tests.support;
import weft;

using Catch::Matchers::ContainsSubstring;
using weft::BFloat16;
using weft::Extent;
using weft::Tensor;

namespace {

template <class T>
Tensor<T, 2> scaled(const auto& values, double factor) {
  Tensor<T, 2> result{values.shape()};
  weft::transform_tensor(values, result, [factor](double value) { return value * factor; });
  return result;
}

} // namespace

TEST_CASE("tiny values pass the default tolerance only with small errors", "[compare]") {
  const auto expected = scaled<float>(tests::normal<float>(Extent{16, 512}, 1), 1e-8);
  CHECK(weft::compare(scaled<float>(expected, 1 + 1e-7), expected).passed());
  CHECK_FALSE(weft::compare(scaled<float>(expected, 0), expected).passed());
  CHECK_FALSE(weft::compare(scaled<float>(expected, 0.8), expected).passed());
  auto some_rows = scaled<float>(expected, 1);
  weft::fill_tensor(weft::slice(some_rows, 0, 12, 16), 0);
  CHECK_FALSE(weft::compare(some_rows, expected).passed());

  const weft::Tolerance named{.absolute = 1e-5};
  const auto honoured = weft::compare(some_rows, expected, named);
  CHECK((honoured.passed() && !honoured.conclusive()));
  CHECK_FALSE(weft::compare(scaled<float>(expected, 0), expected, named).passed());
}

TEST_CASE("a common scale fails although each element is within its bound", "[compare]") {
  const auto expected = weft::reference_softmax(tests::normal<BFloat16>(Extent{16, 512}, 2));
  const auto right = weft::compare(scaled<BFloat16>(expected.values, 1), expected);
  CHECK(right.passed());
  CHECK((right.least_failing_scale() > 0 && right.least_failing_scale() < 0.005));
  CHECK_THAT(right.report(), ContainsSubstring("would have failed"));
  CHECK_FALSE(
      weft::compare(scaled<BFloat16>(expected.values, 1 + 1.5 * right.least_failing_scale()), expected).passed());

  const auto wrong = weft::compare(scaled<BFloat16>(expected.values, 0.995), expected);
  CHECK_FALSE(wrong.passed());
  CHECK_THAT(wrong.report(), ContainsSubstring("about 0.995 times the expected values"));
}

TEST_CASE("whatever judges a guarded tensor checks its guards", "[compare]") {
  weft::GuardedTensor<float, 1> output{"output", Extent{8}};
  const auto ones = tests::on_device(std::vector(8, 1.F));
  weft::copy_tensor(ones, output);
  CHECK(weft::compare(output, ones).passed());
  weft::fill_tensor(output.view().as_strided(Extent{1}, weft::Strides<1>{1}, 9), 1);
  CHECK_THAT(weft::compare(output, ones).report(), ContainsSubstring("output"));
  CHECK_FALSE(weft::compare(output, ones).passed());
  CHECK_FALSE(weft::compare_runs(output, [] {}, 2).passed());
}

TEST_CASE("the statistics count each side's infinities", "[compare]") {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  const auto result =
      weft::compare(tests::on_device<float>({infinity, infinity, 1}), tests::on_device<float>({infinity, 2, 2}));
  CHECK((result.statistics().actual_infinities == 2 && result.statistics().expected_infinities == 1));
}
