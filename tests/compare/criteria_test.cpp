// The criteria for kernels that have no reference: a baseline, the whole tensor, top-k, and repeated runs.
#include "catch.hpp"

#include <algorithm>
#include <limits>
#include <numeric>
#include <vector>
import tests.support;
import weft;

using Catch::Matchers::ContainsSubstring;
using weft::Extent;
using weft::Index;
using weft::Tensor;
using weft::WholeTensor;

namespace {

constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

template <class T = float>
Tensor<T, 1> row_of(const std::vector<T>& values) {
  return weft::to_device(weft::host_view(values.data(), weft::Layout{Extent{std::ssize(values)}}));
}

} // namespace

TEST_CASE("an error may be a multiple of a baseline's largest", "[compare]") {
  const auto exact = row_of<double>({1, 2, 3, 44});
  const auto baseline = row_of({1, 2.25, 3, 45});
  const auto actual = row_of({2.5, 2, 3, 44});
  CHECK(weft::compare(actual, exact, weft::NoWorseThan{baseline}).share_of_allowance() == 0.75);
  CHECK(weft::compare(actual, exact, weft::NoWorseThan{baseline, 1}).mismatches() == 1);
  CHECK(weft::compare(actual, exact, weft::NoWorseThan{baseline, 1}, weft::Tolerance{.absolute = 0.5}).passed());
  const auto without_last = row_of<int>({1, 1, 1, 0});
  CHECK_FALSE(weft::compare(actual, exact, weft::NoWorseThan{baseline}, weft::Mask{without_last}).passed());
  CHECK(weft::compare(actual, weft::reference_activation(exact, {weft::Activation::relu}), weft::NoWorseThan{baseline})
            .passed());

  // A baseline that is itself all wrong makes a blind test.
  CHECK_FALSE(
      weft::compare(row_of<double>({1, 1, 1, 1}), exact, weft::NoWorseThan{row_of<double>({0, 0, 0, 0})}).passed());

  // A baseline that is NaN excuses nothing.
  const auto broken = row_of({not_a_number, 2, 3, 44});
  CHECK_FALSE(weft::compare(actual, exact, weft::NoWorseThan{broken}).passed());
  const auto shorter = row_of({1, 2});
  CHECK_THROWS_WITH(weft::compare(actual, exact, weft::NoWorseThan{shorter}),
                    ContainsSubstring("the baseline has the shape (2)"));
}

TEST_CASE("a tensor can be judged as a whole", "[compare]") {
  const auto expected = row_of({3, 4, 0, 0});
  const auto actual = row_of({3, 4, 0, 3.75}); // a norm error of 0.75, and a cosine of 0.8
  const auto passes = [&](const auto&... options) { return weft::compare(actual, expected, options...).passed(); };
  CHECK(passes(WholeTensor{.relative_norm_error = 0.76}));
  CHECK_FALSE(passes(WholeTensor{.relative_norm_error = 0.74}));
  CHECK(passes(WholeTensor{.cosine = 0.79}));
  CHECK_FALSE(passes(WholeTensor{.cosine = 0.81}));
  CHECK(passes(WholeTensor{.mismatch_share = 0.25}));
  CHECK_FALSE(passes(WholeTensor{.mismatch_share = 0.24}));
  CHECK_FALSE(passes(WholeTensor{.cosine = 0.79}, weft::Tolerance{.absolute = 1}));
  CHECK_THAT(weft::compare(actual, expected, WholeTensor{.cosine = 0.9}).report(),
             ContainsSubstring("cosine: 0.8, but must be at least 0.9"));
  CHECK_THROWS_WITH(passes(WholeTensor{}), ContainsSubstring("lets any finite values pass"));

  CHECK_FALSE(weft::compare(row_of({3, 4, 0, not_a_number}), expected, WholeTensor{.mismatch_share = 0.25}).passed());
  CHECK_FALSE(weft::compare(row_of({0, 0, 0, 0}), expected, WholeTensor{.cosine = 0.1}).passed());
  CHECK(weft::compare(actual, expected, WholeTensor{.mismatch_share = 0.25}).conclusive());
  CHECK_FALSE(weft::compare(actual, expected, WholeTensor{.mismatch_share = 0.5}).conclusive());

  const auto half = [&](Index first) {
    return weft::compare(weft::slice(actual, 0, first, first + 2), weft::slice(expected, 0, first, first + 2),
                         WholeTensor{.cosine = 0.79}, weft::Shard{Extent{4}, Extent{first}});
  };
  auto merged = half(2);
  CHECK_FALSE(merged.passed());
  merged.merge(half(0));
  CHECK(merged.passed());
}

TEST_CASE("elements that differ are located unless the tensor passes by its norms alone", "[compare]") {
  const auto expected = row_of({3, 4, 0, 0});
  const auto actual = row_of({3, 4, 0, 3.75});
  const auto passed = weft::compare(actual, expected, WholeTensor{.relative_norm_error = 0.76});
  CHECK(passed.mismatches() == 1);
  CHECK_FALSE(passed.first_mismatch());
  CHECK_THAT(passed.report(), ContainsSubstring("none counts alone"));
  for (const WholeTensor& limits :
       {WholeTensor{.relative_norm_error = 0.74}, {.relative_norm_error = 0.76, .mismatch_share = 1}})
    CHECK(weft::compare(actual, expected, limits).first_mismatch() == Extent{3});
  CHECK_FALSE(
      weft::compare(row_of({3, 4, 0, not_a_number}), expected, WholeTensor{.relative_norm_error = 0.76}).passed());
}

TEST_CASE("a mask that hides everything proves nothing, and top-k refuses integers that it cannot tell apart",
          "[compare]") {
  const auto none = row_of<int>({0});
  CHECK_FALSE(weft::compare(row_of({9, 9}), row_of({1, 1}), weft::Mask{none}).passed());
  CHECK_THROWS_WITH(weft::compare_top_k(none, row_of<Index>({Index{1} << 53, (Index{1} << 53) + 1})),
                    ContainsSubstring("below 2^53"));
}

TEST_CASE("a report calls the axes by their names", "[compare]") {
  Tensor<float, 3> expected{Extent{2, 5, 4}};
  Tensor<float, 3> actual{expected.shape()};
  weft::fill_tensor(expected, [](const auto&) { return 1; });
  weft::fill_tensor(actual, [](const auto& at) { return at[0] == 1 && at[1] % 2 == 1 && at[2] > 1 ? 2 : 1; });
  const auto result = weft::compare(actual, expected, weft::AxisNames{"batch", "head", "query"});
  CHECK_THAT(result.report(), ContainsSubstring("only batch 1; only heads 1 and 3; only queries 2 to 3") &&
                                  ContainsSubstring("wrong along batches: 1: 4"));
  CHECK_THROWS_WITH(weft::compare(actual, expected, weft::AxisNames{"", "", "a name that goes on for far too long"}),
                    ContainsSubstring("more than 31 bytes"));
}

TEST_CASE("top-k takes any order of ties, and no other choice", "[compare]") {
  tests::Random random{1};
  for (int round = 0; round < 40; ++round) {
    std::vector<float> scores(random.between(2, 12));
    for (float& score : scores)
      score = static_cast<float>(random.between(0, 4));
    std::vector<int> order(scores.size());
    std::iota(order.begin(), order.end(), 0);
    for (int& index : order)
      std::swap(index, order[random.between(0, std::ssize(order) - 1)]);
    if (random.one_in(2))
      std::ranges::stable_sort(order, std::greater{}, [&](int index) { return scores[index]; });
    order.resize(random.between(1, std::ssize(order)));

    std::vector<float> best = scores;
    std::ranges::sort(best, std::greater{});
    best.resize(order.size());
    std::vector<float> found;
    found.reserve(order.size());
    for (const int index : order)
      found.push_back(scores[index]);
    CHECK(weft::compare_top_k(row_of(order), row_of(scores), {.sorted = true}).passed() == (found == best));
    CHECK(weft::compare_top_k(row_of(order), row_of(scores)).passed() == std::ranges::is_permutation(found, best));
  }
}

TEST_CASE("top-k finds the one wrong line among many long ones", "[compare]") {
  constexpr weft::Index length = 2501;
  weft::Tensor<float, 2> scores{Extent{70, length}};
  weft::fill_tensor(scores, [](const Extent<2>& at) { return (at[1] + 37 * at[0]) % length; });
  weft::Tensor<int, 2> indices{Extent{70, 8}};
  const auto judged = [&](weft::Index wrong_line) {
    weft::fill_tensor(indices, [wrong_line](const Extent<2>& at) {
      const weft::Index rank = at[1] + (at[0] == wrong_line && at[1] == 7 ? 1 : 0);
      return (3 * length - 1 - rank - 37 * at[0]) % length;
    });
    return weft::compare_top_k(indices, scores, {.sorted = true});
  };
  CHECK(judged(-1).passed());
  for (const weft::Index line : {0, 33, 69})
    CHECK_THAT(judged(line).report(), ContainsSubstring("with the score 2493, is left out"));
}

TEMPLATE_TEST_CASE("a top-k of floats is judged as that of the same doubles is", "[compare]", float, weft::BFloat16,
                   weft::Float8E4M3) {
  for (std::uint64_t seed = 0; seed < 80; ++seed) {
    tests::Random random{seed};
    const Extent<2> shape{random.between(1, 6), random.between(30, 90)};
    const weft::TopKOptions options{.largest = random.one_in(2), .tolerance = random.pick({0.0, 0.0, 1.5})};
    Tensor<double, 2, weft::HostSpace> scores{shape};
    weft::fill_random(scores, weft::UniformInteger{-4, 4}, weft::Seed{seed});
    Tensor<int, 2, weft::HostSpace> indices{Extent<2>{shape[0], 2}};
    // Each line has a level of its own, so that no line's threshold serves its neighbour.
    const double sign = options.largest ? 1 : -1;
    std::vector<double> levels;
    for (const auto& at : weft::NdIter{indices.shape()}) {
      if (at[1] == 0)
        levels.push_back(static_cast<double>(random.between(5, 12)));
      indices[at] = static_cast<int>(at[1] * 15 + random.between(0, 14));
      scores[{at[0], indices[at]}] = sign * levels.back();
    }
    const Index line = random.between(0, shape[0] - 1);
    scores[{line, random.pick({Index{0}, shape[1] - 1, random.between(0, shape[1] - 1)})}] =
        random.one_in(8) ? std::numeric_limits<double>::quiet_NaN()
                         : sign * (levels[line] + random.pick({0.0, 1.0, 1.0}));
    Tensor<TestType, 2> narrow{shape};
    weft::copy_tensor(scores, narrow);
    CAPTURE(seed);
    REQUIRE(weft::compare_top_k(weft::to_device(indices), narrow, options).report() ==
            weft::compare_top_k(indices, scores, options).report());
  }
}

TEST_CASE("top-k says why a line is wrong", "[compare]") {
  const auto scores = row_of({5, 1, 5, 4.5, not_a_number, 0});
  const auto report = [&](const std::vector<int>& indices, const weft::TopKOptions& options = {}) {
    return weft::compare_top_k(row_of(indices), scores, options).report();
  };
  CHECK_THAT(report({4, 0, 0}), ContainsSubstring("index 0 comes again at place 2"));
  CHECK_THAT(report({4, 6}), ContainsSubstring("no index below 6"));
  CHECK_THAT(report({4, 0, 3}), ContainsSubstring("index 2, with the score 5, is left out for index 3"));
  CHECK_THAT(report({4, 0, 3}, {.tolerance = 0.5}), ContainsSubstring("are right"));
  CHECK_THAT(report({0, 2}), ContainsSubstring("index 4"));
  CHECK_THAT(report({5, 1}, {.largest = false, .sorted = true}), ContainsSubstring("are right"));

  const auto choices = row_of<int>({2, 1});
  CHECK(weft::compare_top_k(weft::reshape(choices, Extent{1, 2}), weft::reshape(scores, Extent{3, 2}), {.axis = 0})
            .passed());
  const auto close =
      weft::reference_activation(row_of({1, 1.001F}), {weft::Activation::relu, {.output = weft::DataType::bfloat16}});
  CHECK(weft::compare_top_k(row_of<int>({0}), close).passed());
  CHECK_FALSE(weft::compare_top_k(row_of<int>({0}), close.values).passed());
}

TEST_CASE("repeated runs show every element whose bits vary", "[compare]") {
  Tensor<float, 2> output{Extent{4, 8}};
  weft::fill_tensor(output, [](const auto&) { return 1; });
  const auto add_in_place = [&] { weft::transform_tensor(output, output, [](float value) { return value + 1; }); };
  CHECK(weft::compare_runs(output, add_in_place).passed());

  int run = 0;
  const auto result = weft::compare_runs(
      output,
      [&] {
        weft::fill_tensor(output,
                          [now = run++](const auto& at) { return at[1] == 5 && at[0] == now - 2 ? -0.0F : 0.0F; });
      },
      5);
  CHECK(result.varying_runs == 3);
  CHECK(result.elements.mismatches() == 3);
  CHECK_THAT(result.report(), ContainsSubstring("3 of 4 later runs") && ContainsSubstring("only column 5"));
}
