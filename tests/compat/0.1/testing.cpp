#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <atomic>
#include <chrono>
#include <future>
#include <string>
#include <type_traits>
#include <vector>
import weft;
import weft.catch2;
import weft.testing;

using namespace weft;

namespace {
template <std::size_t Rank>
Tensor<float, Rank, HostSpace> ones(const Extent<Rank>& shape) {
  Tensor<float, Rank, HostSpace> tensor{shape};
  for (float& element : tensor.buffer())
    element = 1;
  return tensor;
}
} // namespace

TEST_CASE("0.1: compare") {
  const auto expected = ones(Extent{4});
  auto actual = ones(Extent{4});
  actual[2] = 3;
  Comparison<1> result = compare(Cpu{}, actual, expected, default_tolerance<float>, Shard<1>{{8}, {4}});
  result.merge(compare(expected, expected, Bitwise{}, Shard<1>{{8}}));
  CHECK((!result.passed() && result.compared() == 8 && result.mismatches() == 1 && result.first_mismatch() == 6));
  const Mismatch<1> worst = result.worst_mismatch().value();
  CHECK((worst.index == result.first_mismatches()[0].index && worst.actual - worst.expected == worst.error));
  const BoundingBox<1> box = result.bounding_box().value();
  CHECK((box.first == box.last && !result.report().empty() && result.picture().starts_with("<svg")));

  const ErrorStatistics& found = result.statistics();
  CHECK((found.compared == 8 && found.mismatches == 1 && found.ulp_histogram[ErrorStatistics::ulp_buckets - 1] == 1));
  CHECK(found.actual_nans + found.expected_nans + found.actual_infinities + found.expected_infinities == 0);
  CHECK((found.largest_absolute_error == 2 && found.largest_relative_error == 2 && found.largest_expected == 1));
  CHECK((found.error_squares == 4 && found.expected_squares == 8 && found.relative_norm_error() < 1));

  CHECK_THAT(actual, IsCloseTo(expected, Tolerance{.absolute = 1, .relative = 1, .ulps = 0, .matching_nans = true}));
  CHECK_THAT(actual, IsCloseTo(expected, Bounds{actual, true}, Mask{expected}) && !IsEqualTo(expected));
}

TEST_CASE("0.1: references") {
  constexpr Precision precision{
      .input = DataType::float16, .accumulator = DataType::float32, .output = DataType::float16};
  const auto x = ones(Extent{1, 1, 4});
  const auto w = ones(Extent{1, 1, 2});
  const auto first = [](const auto& reference) { return *reference.values.data(); };

  const Computed twos{Extent{1, 4, 1}, [](const auto&) { return 2; }};
  const GemmOptions gemm{.alpha = 2, .beta = 1, .precision = precision};
  const Reference<3, HostSpace> product =
      reference_gemm(x, twos, ones(Extent{1, 1, 1}), gemm, [](double value, const auto&) { return -value; });
  CHECK((first(product) == -17 && *product.bounds.data() > 0 && product.output == DataType::float16));

  const ConvolutionOptions<1> window{
      .stride = {2}, .left_padding = {0}, .right_padding = {0}, .dilation = {1}, .groups = 1, .precision = precision};
  CHECK(first(reference_convolution(x, w, window)) == 2);
  CHECK(first(reference_convolution_input_gradient(w, w, x.shape(), window)) == 1);
  CHECK(first(reference_convolution_weight_gradient(w, x, w.shape(), window)) == 2);
  for (const Pooling kind : {Pooling::max, Pooling::average, Pooling::average_with_padding})
    CHECK(first(reference_pooling(x, PoolingOptions<1>{.kind = kind,
                                                       .window = {2},
                                                       .stride = {1},
                                                       .left_padding = {0},
                                                       .right_padding = {0},
                                                       .dilation = {1},
                                                       .precision = {}})) == 1);
  CHECK(first(reference_softmax(x, SoftmaxOptions{.axis = -1, .precision = precision})) == 0.25);
  CHECK(first(reference_layer_norm(x, x, x, LayerNormOptions{.epsilon = 1, .precision = precision})) == 1);
  const auto q = unsqueeze(x, 0);
  for (const Causal causal : {Causal::none, Causal::from_start, Causal::from_end})
    CHECK(first(reference_attention(
              q, q, q,
              AttentionOptions{
                  .scale = 1, .causal = causal, .query_lengths = {1}, .key_lengths = {1}, .precision = precision})) ==
          1);
}

TEST_CASE("0.1: guards and generators") {
  const ShapeOptions<1> options{.tile = {4}, .count = 2, .max_elements = 9, .allow_empty = false};
  const auto shape = GENERATE_COPY(shapes_around(options));
  const auto layout = GENERATE_COPY(layouts_of(shape));
  CHECK((awkward_shapes(options, test_seed()).size() == 2 && !awkward_layouts(shape, test_seed(1)).empty()));
  CHECK(storage_size(layout) >= layout.element_space_size());
  CHECK(shrink_shape(Extent{9}, [](const auto& smaller) { return smaller[0] > 2; }) == Extent{3});
  CHECK(shrink_shape(Extent{9}, Extent{4}, [](const auto&) { return true; }) == Extent{4});

  const ScopedGuards guards;
  GuardedTensor<float, 1> tensor{"tensor", layout, GuardOptions{.zone_bytes = 256}};
  tensor.seal();
  CHECK_THAT(tensor, HasIntactGuards());
  tensor.rearm();
  const GuardResult result = tensor.check_guards();
  CHECK((!result.passed() && !result.report().empty() && result.never_written == tensor.numel()));
  CHECK(result.writes_before + result.writes_after + result.writes_to_padding + result.modified_inputs == 0);
}

TEST_CASE("0.1: cases, threads and the timer") {
  static_assert(std::is_same_v<decltype(run_catch2(0, nullptr)), int>);
  TestNames names;
  CHECK((names.make("a_-1") == "a_n1" && names.warnings().empty()));
  using enum Category;
  for (const Category category : {quick, pre_checkin, nightly, multi_gpu, hmm, known_bug})
    CHECK(parse_category(to_string(category)) == category);
  const CaseFilter filter{.category = quick,
                          .operating_systems = "linux",
                          .architectures = "*",
                          .known_bug_platforms = "gfx1",
                          .predicate = [](const TestPlatform&) { return true; }};
  CHECK(filter.category_on({.operating_system = "linux", .architecture = "gfx1"}) == known_bug);
  CHECK(!filter.skip_reason(TestPlatform::current()));
  skip_unless(filter);

  std::atomic<int> total = 0;
  resize_stream_pool(4);
  const LaunchResult launched =
      launch_on(Concurrency{.threads = 2, .streams = 2, .devices = 1}, [&](const RunContext& run) {
        total += run.thread + run.stream + run.device;
        check_that(std::string{"text"}, Catch::Matchers::Equals("text"));
      });
  CHECK((launched.runs == 4 && launched.skip_reason.empty() && total == 4 && stream_pool_size() == 4));
  CHECK(ThreadPool{1}.submit([] { return 7; }).get() == 7);

  const TimerOptions options{.bytes = 1024,
                             .cold_cache = false,
                             .warm_up = 1,
                             .min_repeats = 3,
                             .stable_within = 1,
                             .time_limit = std::chrono::milliseconds{10},
                             .progress = nullptr};
  const Timing timing = measure(options, [] { synchronize(); });
  CHECK((timing.repeats >= 3 && timing.bytes == 1024 && timing.median.count() >= 0 && timing.spread >= 0));
  const Timing ceiling = measure_ceiling(Cpu{}, 1 << 16);
  CHECK((ceiling.share_of(ceiling) == 1 && ceiling.gigabytes_per_second() > 0));
  TimingTable table;
  table.add("row", timing, ceiling);
  CHECK_THAT(table.text() + table.json(), Catch::Matchers::ContainsSubstring("\"row\""));
}
