#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers.hpp>

#include <chrono>
#include <string>
#include <tuple>
import weft.catch2;

using namespace weft;

namespace {
template <std::size_t Rank>
Tensor<float, Rank, HostSpace> all(float value, const Extent<Rank>& shape) {
  Tensor<float, Rank, HostSpace> tensor{shape};
  for (float& element : tensor.buffer())
    element = value;
  return tensor;
}

bool is_all(const auto& reference, float value) {
  return compare(reference.values, all(value, reference.values.shape()), Tolerance{.absolute = 1e-4}).passed();
}
} // namespace

TEST_CASE("0.2: references for rows") {
  const auto x = all(1, Extent{2, 4});
  const auto weight = all(2, Extent{4});
  const auto zeros = all(0, Extent{2});
  const Precision precision{.input = tf32,
                            .accumulator = hopper_fp8_accumulator,
                            .output = NumberFormat{DataType::float16, Rounding::nearest},
                            .block = 2};
  const RmsNormOptions rms{.epsilon = 0, .rounds_before_weight = true, .precision = precision};
  CHECK(is_all(reference_rms_norm(x, weight, rms), 2));
  CHECK(is_all(std::get<1>(reference_rms_norm(x, x, weight)), 2));
  CHECK(is_all(std::get<1>(reference_rms_norm_gradients(x, x, weight)), 2));
  CHECK(is_all(std::get<2>(reference_layer_norm_gradients(x, x, weight)), 2));
  CHECK(is_all(reference_group_norm(x, weight, weight, GroupNormOptions{.groups = 2, .epsilon = 1}), 2));

  const CrossEntropyOptions classes{.axis = -1, .ignore_index = -1, .label_smoothing = 1};
  CHECK(is_all(reference_cross_entropy(x, zeros, classes), 1.386294F));
  CHECK(is_all(reference_cross_entropy_gradient(all(1, Extent{1}), x, zeros, classes), 0));
  CHECK(is_all(reference_softmax_gradient(x, reference_softmax(x)), 0));
  CHECK(is_all(reference_log_softmax_gradient(x, reference_log_softmax(x)), 0));

  CHECK(is_all(reference_activation(x, ActivationOptions{.kind = Activation::silu}), 0.731059F));
  CHECK(is_all(reference_gated_activation(x, x, {Activation::gelu}), 0.841345F));
  CHECK(is_all(reference_activation_gradient(x, x, {Activation::relu}), 1));
  CHECK(is_all(std::get<1>(reference_gated_activation_gradients(x, x, x, {Activation::gelu_tanh})), 0.841192F));

  CHECK(is_all(reference_rope(x, zeros, RopeOptions{.interleaved = true, .rotated = 2, .base = 10}), 1));
  CHECK(is_all(reference_rope(x, all(3, Extent{2}), zeros), 3));
}

TEST_CASE("0.2: routing and chains") {
  const auto x = all(1, Extent{2, 4});
  const auto zeros = all(0, Extent{2});
  CHECK(is_all(
      reference_grouped_gemm(x, all(1, Extent{1, 4, 3}), GroupedGemmOptions{.row_starts = {0, 1}, .rows = {1}}), 4));
  CHECK(is_all(reference_scatter_add(x, zeros, ScatterAddOptions{.rows = 1}), 2));
  CHECK(is_all(reference_scatter_add(x, zeros, all(2, Extent{2}), {.rows = 1}), 4));
  const auto sums = reference_prefix_sum(x, PrefixSumOptions{.axis = 1, .exclusive = true});
  CHECK(is_all(reference_rearranged(sums, [](const auto& tensor) { return select(tensor, 1, 3); }), 3));
  const auto gathered = reference_rearranged(sums, Extent{2}, [](const Extent<1>& at) { return Extent{at[0], 2}; });
  CHECK(
      is_all(reference_transform(TransformOptions{.roundings = 1}, [](double value) { return -value; }, gathered), -2));
}

TEST_CASE("0.2: attention") {
  const auto x = all(1, Extent{1, 1, 2, 4});
  const AttentionOptions options{.scale = 0,
                                 .window_left = 0,
                                 .window_right = 0,
                                 .softcap = 1,
                                 .alibi_slopes = {1},
                                 .sinks = {0},
                                 .query_starts = {0, 2},
                                 .key_starts = {0, 2}};
  CHECK(is_all(reference_attention(x, x, x, options), 0.5));
  CHECK(is_all(reference_attention(x, x, x, {.pages = {{0, 0}}}), 1));
  CHECK(is_all(std::get<1>(reference_attention_with_log_sum_exp(x, x, x, options)), 0.693147F));
  CHECK(is_all(std::get<2>(reference_attention_gradients(x, x, x, x, options)), 0.5));
}

TEST_CASE("0.2: criteria") {
  const auto one = all(1, Extent{4});
  const auto two = all(2, Extent{4});
  const auto result = compare(two, one, NoWorseThan{two, 4}, AxisNames{"token"});
  CHECK((result.conclusive() == false && result.share_of_allowance() == 0.25));
  CHECK(compare(two, one, WholeTensor{.relative_norm_error = 1, .cosine = 0.99, .mismatch_share = 1}).passed());

  const auto first = all(0, Extent{1});
  const TopKComparison top =
      compare_top_k(first, one, TopKOptions{.axis = 0, .largest = true, .sorted = true, .tolerance = 0});
  CHECK((top.passed() && top.lines == 1 && top.wrong_lines == 0 && top.first_faults.empty() && !top.report().empty()));
  CHECK_THAT(first, IsTopKOf(one));
  const RunComparison<1> runs = compare_runs(one, [] {}, 2);
  CHECK(
      (runs.passed() && runs.runs == 2 && runs.varying_runs == 0 && runs.elements.passed() && !runs.report().empty()));
  CHECK_THAT(one, IsRepeatable([] {}, 2));
}

TEST_CASE("0.2: the checker's switches") {
  const KernelChecks checks{.races = false,
                            .barriers = false,
                            .masks = false,
                            .uninitialised = false,
                            .bounds = false,
                            .alignment = false,
                            .strict = false};
  CHECK(EmulationOptions{.wave = 64, .checks = checks, .deadlock_seconds = 1, .amd_streams = true}.checks ==
        KernelChecks::none());
  CHECK_NOTHROW(poison_shared_memory());
}

TEST_CASE("0.2: the timer") {
  Rotating buffers{std::size_t{1} << 30, [] { return all(1, Extent{4}); }};
  int refreshed = 0;
  const TimerSteps steps{.set_up = [&] { buffers.next(); },
                         .inputs = {buffers.current()},
                         .refresh = [&](Seed) { ++refreshed; },
                         .check = [] { return true; }};
  const TimingTable table =
      sweep(SweepTypes<float>{}, {SweepAxis{"count", {SweepValue{8}}}}, [&]<class T>(const SweepPoint& point) {
        const TimerOptions options{.time_limit = std::chrono::milliseconds{1},
                                   .flops = point.real("count"),
                                   .arithmetic = data_type_of<T>,
                                   .peak_flops = 1e15,
                                   .graph = false};
        Timing timing = measure(Cpu{}, options, steps, [&] { return to_string(buffers.current()); });
        CHECK((timing.quantile(1) >= timing.median && !timing.samples.empty() && timing.flops_per_second() > 0 &&
               timing.on_cpu));
        return timing;
      });
  CHECK(refreshed > 0);
  CHECK((table.csv().find("float32") != std::string::npos && table.picture().starts_with("<svg")));
}
