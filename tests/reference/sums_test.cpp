#include "catch.hpp"

#include <cmath>
#include <cstdint>
#include <tuple>
#include <vector>
import tests.support;
import weft;
import weft.kernel;

using tests::to_vector;
using weft::Extent;

namespace {

auto counting() {
  weft::Tensor<float, 3> values{Extent{2, 3, 2}};
  weft::tensor_foreach(values.shape(), [view = values.view()](const Extent<3>& at) { view[at] = view.layout()(at); });
  return values;
}

void check_same_on_cpu(const auto& reference, const auto&... operands) {
  const auto given = reference(operands...);
  const auto expected = reference(weft::to_host(operands)...);
  CHECK(weft::compare(given.values, expected.values, weft::Bitwise{}).passed());
  CHECK(weft::compare(given.bounds, expected.bounds, weft::Tolerance{.relative = 1e-3}).passed());
}

} // namespace

TEST_CASE("sums and means take any axes", "[reference]") {
  const auto values = counting();
  CHECK(to_vector(weft::reference_sum(values, Extent{0, -1}).values) == std::vector<double>{14, 22, 30});
  CHECK(to_vector(weft::reference_mean(values, Extent{1}).values) == std::vector<double>{2, 3, 8, 9});
  CHECK(to_vector(weft::reference_sum(values).values) == std::vector<double>{66});
  CHECK(to_vector(weft::reference_mean(values).values) == std::vector{5.5});
  CHECK_REFUSED("axis 2 twice", weft::reference_sum(values, Extent{2, -1}));
}

TEST_CASE("the mean of a cross-entropy leaves out the ignored targets", "[reference]") {
  weft::Tensor<float, 2> logits{Extent{3, 4}};
  weft::fill_tensor(logits, 1);
  const auto targets = tests::on_device<int>({0, -100, 3});
  const auto loss = [&](weft::Reduction reduction) {
    return to_vector(weft::reference_cross_entropy(logits, targets, {.reduction = reduction}).values).at(0) /
           std::log(4.0);
  };
  CHECK(std::abs(loss(weft::Reduction::sum) - 2) < 1e-12);
  CHECK(std::abs(loss(weft::Reduction::mean) - 1) < 1e-12);
  CHECK_REFUSED("the target 4 is none", weft::reference_cross_entropy(logits, tests::on_device<int>({0, 4, 3})));
  CHECK_REFUSED("the target -1 is none", weft::reference_cross_entropy(logits, tests::on_device<int>({0, 1, -1})));
  CHECK_REFUSED("0.5 is no index", weft::reference_cross_entropy(logits, tests::on_device<float>({0, 0.5, 3})));
}

TEST_CASE("a softmax of many short lines is the Cpu's", "[reference]") {
  weft::detail::plan_limits().filling_threads = 256;
  for (const weft::Index length : {1, 7, 24, 47}) {
    const auto x = tests::normal<float>(Extent{1001, length}, length);
    CHECK(weft::compare(weft::reference_softmax(x).values, weft::reference_softmax(weft::to_host(x)).values,
                        weft::Bitwise{})
              .passed());
  }
  weft::detail::plan_limits() = {};
}

TEMPLATE_TEST_CASE("the Cpu adds a line in a GPU's order, whatever its length and axis", "[reference]", float,
                   weft::Half, weft::BFloat16) {
  tests::Random random{sizeof(TestType)};
  for (const Extent<3> shape : {Extent{37, 5, 1}, Extent{19, 41, 1}, Extent{3, 333, 1}, Extent{2, 1100, 3},
                                Extent{2, 70, 21}, Extent{1, 70'001, 1}}) {
    CAPTURE(shape);
    const auto x = tests::normal<TestType>(shape, random.bits());
    check_same_on_cpu([](const auto& of) { return weft::reference_sum(of, Extent{1}); }, x);
    check_same_on_cpu([](const auto& of) { return weft::reference_softmax(of, {.axis = 1}); }, x);
    for (const bool exclusive : {false, true})
      check_same_on_cpu(
          [&](const auto& of) { return weft::reference_prefix_sum(of, {.axis = 1, .exclusive = exclusive}); }, x);
  }
}

TEMPLATE_TEST_CASE("the Cpu's thin products are a GPU's", "[reference]", float, weft::Half, weft::BFloat16) {
  const auto row = tests::normal<TestType>(Extent{2, 301}, 1);
  const auto square = tests::normal<TestType>(Extent{301, 301}, 2);
  check_same_on_cpu([](const auto& a, const auto& b) { return weft::reference_gemm(a, b); }, row, square);
  check_same_on_cpu([](const auto& a, const auto& b) { return weft::reference_gemm(a, weft::transpose(b)); }, row,
                    square);
  const auto images = tests::normal<TestType>(Extent{3, 4, 13, 11}, 3);
  const auto taps = tests::normal<TestType>(Extent{4, 1, 3, 3}, 4);
  check_same_on_cpu([](const auto& x, const auto& w) { return weft::reference_convolution(x, w, {.groups = 4}); },
                    images, taps);
}

TEST_CASE("c counts in a GEMM unless beta says otherwise", "[reference]") {
  const auto two = weft::Computed{Extent{1, 1}, [](const auto&) { return 2.F; }};
  CHECK(to_vector(weft::reference_gemm(two, two, two).values) == std::vector<double>{6});
  CHECK(to_vector(weft::reference_gemm(two, two, two, {.beta = 0}).values) == std::vector<double>{4});
}

TEST_CASE("attention gives the logarithm of its denominators", "[reference]") {
  const auto zeros = weft::Computed{Extent{1, 1, 2, 4}, [](const auto&) { return 0.F; }};
  const auto [output, log_sum_exp] = weft::reference_attention_with_log_sum_exp(zeros, zeros, zeros);
  CHECK(std::abs(to_vector(log_sum_exp.values).at(1) - std::log(2.0)) < 1e-12);
}
