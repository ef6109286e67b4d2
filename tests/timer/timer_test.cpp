// The timer's figures and tables, and the cheats that it must catch. No case asserts a speed.
#include "catch.hpp"

#include <algorithm>
#include <chrono>
#include <optional>
#include <sstream>
#include <string>
#include <thread>
#include <vector>
import tests.support;
import weft;

using namespace std::chrono_literals;
using Catch::Matchers::ContainsSubstring;
using weft::Extent;
using weft::Tensor;

namespace {

constexpr weft::TimerOptions briefly{.min_repeats = 5, .time_limit = 0s};

void queue_sleep(const weft::StreamRef& stream, std::chrono::milliseconds time) {
  stream.add_callback([time](const weft::Status&) { std::this_thread::sleep_for(time); });
}

/// A kernel that doubles its input, with the steps that check it.
struct Doubling {
  Tensor<float, 1> in{Extent{1000}};
  Tensor<float, 1> out{in.shape()};

  Doubling() { weft::fill_tensor(in, 1); }

  void run_into(Tensor<float, 1>& result) const {
    weft::transform_tensor(in, result, [](float value) { return 2 * value; });
  }

  [[nodiscard]] weft::TimerSteps steps() {
    return {.inputs = {in},
            .refresh = [this](weft::Seed seed) { weft::fill_random(in, weft::Normal{}, seed); },
            .check =
                [this] {
                  Tensor<float, 1> expected{in.shape()};
                  run_into(expected);
                  return weft::compare(out, expected);
                }};
  }
};

} // namespace

TEST_CASE("the timer repeats, keeps its samples, and reports progress", "[timer]") {
  int calls = 0;
  std::ostringstream progress;
  const auto timing = weft::measure({.bytes = 1000, .min_repeats = 45, .progress = &progress}, [&] {
    ++calls;
    queue_sleep(weft::current_stream(), 30ms);
  });
  const int repeats = timing.repeats;
  const auto median = timing.median;
  CHECK(repeats >= 45);
  CHECK(calls > repeats);
  CHECK(median >= 29ms);
  CHECK(std::ssize(timing.samples) == repeats);
  CHECK(timing.quantile(0).count() == std::ranges::min(timing.samples));
  CHECK(timing.quantile(0.5) == median);
  CHECK_THAT(progress.str(), ContainsSubstring("repeats, median"));
  CHECK(weft::Timing{.samples = {4, 1, 2, 3, 5}}.quantile(0.875) == 4.5s);
  CHECK(weft::measure({.cold_cache = true, .min_repeats = 1, .time_limit = 0s}, [] {}).repeats == 1);
}

TEST_CASE("neither the set-up nor the host's share of a call is timed", "[timer]") {
  std::string order;
  const auto set_up = [&] {
    order += 's';
    queue_sleep(weft::current_stream(), 10ms);
  };
  const Doubling kernel;
  Tensor<float, 1> out{kernel.in.shape()};
  const weft::Timing timing = weft::measure(briefly, {.set_up = set_up}, [&] {
    order += 'c';
    std::this_thread::sleep_for(10ms);
    kernel.run_into(out);
  });
  CHECK(timing.quantile(0) < 9ms);
  CHECK(order.find("cc") == std::string::npos);
  CHECK(order.starts_with("sc"));
}

TEST_CASE("a call that waits for its stream is timed too", "[timer]") {
  const weft::Timing timing = weft::measure(briefly, [] {
    queue_sleep(weft::current_stream(), 2ms);
    weft::synchronize();
  });
  CHECK(timing.median >= 1.9ms);
}

TEST_CASE("work on another stream is refused, unless the timed one waits for it", "[timer]") {
  const weft::Stream side;
  const Doubling kernel;
  Tensor<float, 1> large{Extent{weft::Gpu::is_emulated ? 1 << 20 : 1 << 26}};
  const auto queue_aside = [&] { weft::fill_random(side, large, weft::Normal{}, weft::Seed{1}); };
  CHECK_REFUSED("of work on another stream", weft::measure(briefly, queue_aside));
  CHECK_REFUSED("of work on another stream", weft::measure(briefly, [&] { std::thread{queue_aside}.join(); }));

  weft::Event forked;
  weft::Event joined;
  const weft::Timing timing = weft::measure(briefly, [&] {
    weft::current_stream().record(forked);
    side.wait(forked);
    queue_aside();
    side.record(joined);
    weft::current_stream().wait(joined);
  });
  CHECK(timing.repeats >= 5);
}

TEST_CASE("a call that does not always compute its result from its inputs is refused", "[timer]") {
  Doubling kernel;
  for (const bool graph : {false, true}) {
    weft::TimerOptions options = briefly;
    options.graph = graph;
    CHECK(weft::measure(options, kernel.steps(), [&] { kernel.run_into(kernel.out); }).repeats >= 5);
  }

  Tensor<float, 1> cached{kernel.in.shape()};
  kernel.run_into(cached);
  CHECK_REFUSED("fails its check on fresh inputs",
                weft::measure(briefly, kernel.steps(), [&] { weft::copy_tensor(cached, kernel.out); }));

  int calls = 0;
  CHECK_REFUSED("fails its check on fresh inputs", weft::measure(briefly, kernel.steps(), [&] {
                  if (++calls <= 3)
                    kernel.run_into(kernel.out);
                }));

  // Zeros are the right result for the inputs as this leaves them.
  CHECK_REFUSED("changed 1000 elements of input 0", weft::measure(briefly, kernel.steps(), [&] {
                  weft::clear_tensor_buffer(kernel.in);
                  weft::clear_tensor_buffer(kernel.out);
                }));
  CHECK_REFUSED("give both", weft::measure(briefly, {.check = [] { return true; }}, [] {}));
}

TEST_CASE("a timing that beats the hardware is flagged", "[timer]") {
  Doubling kernel;
  std::ostringstream warnings;
  const auto is_flagged = [&](std::size_t bytes, double flops) {
    const weft::TimerOptions options{
        .bytes = bytes, .flops = flops, .peak_flops = 1e12, .time_limit = 0s, .progress = &warnings};
    return weft::measure(options, [&] { kernel.run_into(kernel.out); }).beats_hardware;
  };
  CHECK(!is_flagged(8000, 1000));
  CHECK(is_flagged(std::size_t{1} << 46, 0));
  CHECK(is_flagged(0, 1e14));
  CHECK_THAT(warnings.str(),
             ContainsSubstring("GB/s is more than the hardware's") && ContainsSubstring("TFLOP/s is more"));
}

TEST_CASE("rotating buffers come round only after more than the cache holds", "[timer]") {
  int made = 0;
  weft::Rotating buffers{std::size_t{16} << 20, [&] { return made++; }};
  CHECK(std::size_t{16} * made > weft::device_info().l2_cache_bytes >> 20);
  for (int turn = 1; turn <= made; ++turn)
    CHECK(buffers.next() == turn % made);
}

TEST_CASE("a table names the ceiling that limits each row, and keeps its names as text", "[timer]") {
  const weft::Timing copy{1ms, 0, 5, 8'000'000};
  weft::TimingTable table;
  table.add("a \"b\"\n", {2ms, 0.01, 5, 4'000'000}, copy);
  CHECK_THAT(table.json(),
             ContainsSubstring(R"("name":"a \"b\"\n")") && ContainsSubstring(R"("share_of_ceiling":0.25,"version":1)"));
  CHECK_THAT(table.text(), ContainsSubstring("2000.00    1.0%      2.0      8.0  0.250\n"));

  table.add("=<gemm>", {.median = 2ms, .flops = 1e9, .peak_flops = 1e12});
  table.add("scale", {.median = 2ms, .bytes = 8'000'000, .flops = 2e8, .peak_flops = 1e12}, copy);
  CHECK_THAT(table.text(), ContainsSubstring("-        -  0.500    0.500      1.0  compute") &&
                               ContainsSubstring("4.0      8.0  0.500    0.100      1.0  memory"));
  CHECK_THAT(table.csv(), ContainsSubstring("\"a \"\"b\"\"\n\",0.002,") && ContainsSubstring("\"'=<gemm>\","));
  CHECK_THAT(table.picture(), ContainsSubstring(">=&lt;gemm&gt;<"));
}

TEST_CASE("a sweep visits every combination, and gives a cold row a cold ceiling", "[timer]") {
  std::vector<std::size_t> sizes;
  const auto time = [&]<class T>(const weft::SweepPoint& point) -> std::optional<weft::Timing> {
    if (point.text("layout") == "nhwc" && point.integer("n") == 3)
      return std::nullopt;
    sizes.push_back(sizeof(T) * point.integer("n"));
    return weft::Timing{.median = 1ms, .repeats = 1};
  };
  const auto table =
      weft::sweep(weft::SweepTypes<float, weft::Half>{}, {{"layout", {"nchw", "nhwc"}}, {"n", {3, 5}}}, time);
  CHECK(sizes == std::vector<std::size_t>{12, 20, 20, 6, 10, 10});
  CHECK_THAT(table.json(), ContainsSubstring(R"("parameters":{"type":"float16","layout":"nhwc","n":5})"));
  CHECK_THAT(table.csv(), ContainsSubstring("\"type=float32 layout=nchw n=3\",\"float32\",\"nchw\",3,0.001,"));
  CHECK_THAT(table.picture(), ContainsSubstring(">type=float16 layout=nchw<") && ContainsSubstring(">n<"));

  const auto ask = [](const weft::SweepPoint& point) {
    return weft::Timing{.repeats = static_cast<int>(point.integer("n"))};
  };
  CHECK_REFUSED("no parameter \"n\" in m=1", weft::sweep({{"m", {1}}}, ask));
  CHECK_REFUSED("not a whole number", weft::sweep({{"n", {1.5}}}, ask));
  CHECK_REFUSED("has no values", weft::sweep({{"n", {}}}, ask));
}

TEST_CASE("with refresh, no two timed calls see the same inputs", "[timer]") {
  std::uint64_t input = 0;
  std::vector<std::uint64_t> seen;
  const weft::TimerSteps steps{.refresh = [&](weft::Seed seed) { input = seed.value; }};
  const weft::Timing timing = weft::measure(weft::Cpu{}, {.warm_up = 0, .min_repeats = 20, .time_limit = 0s}, steps,
                                            [&] { seen.push_back(input); });
  std::ranges::sort(seen);
  CHECK(std::ssize(seen) == timing.repeats);
  CHECK(std::ranges::adjacent_find(seen) == seen.end());
}

TEST_CASE("no sample is taken during a slow start", "[timer]") {
  const auto began = std::chrono::steady_clock::now();
  int fast_calls = 0;
  const weft::Timing timing = weft::measure(weft::Cpu{}, {}, [&] {
    const bool is_slow = std::chrono::steady_clock::now() - began < 300ms;
    fast_calls += is_slow ? 0 : 1;
    std::this_thread::sleep_for(is_slow ? 3ms : 2ms);
  });
  CHECK(fast_calls > timing.repeats);
}

TEST_CASE("a ceiling is a copy of as many bytes", "[timer]") {
  const weft::Timing ceiling = weft::measure_ceiling(1 << 16, false, weft::Cpu{});
  CHECK((ceiling.bytes == 1 << 16 && ceiling.on_cpu && ceiling.share_of(ceiling) == 1));
  CHECK(ceiling.gigabytes_per_second() == (1 << 16) * 1e-9 / ceiling.median.count());
}
