#include "catch.hpp"

#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <future>
#include <latch>
#include <mutex>
#include <set>
#include <sstream>
#include <stdexcept>
#include <thread>
#include <vector>
import tests.support;
import weft;

using namespace std::chrono_literals;
using Catch::Matchers::ContainsSubstring;
using weft::Extent;
using weft::Index;

TEST_CASE("launch_on runs all threads at once, each on its own streams and devices", "[testing]") {
  const int devices = std::min(weft::device_count(), 2);
  std::latch all_started{6};
  std::mutex mutex;
  std::set<const void*> streams;
  const auto result =
      weft::launch_on({.threads = 6, .streams = 2, .devices = devices}, [&](const weft::RunContext& run) {
        if (run.stream == 0 && run.device == 0)
          all_started.arrive_and_wait();
        weft::check(weft::current_device() == run.device, "wrong device");
        const std::scoped_lock lock{mutex};
        streams.insert(weft::current_stream().native_handle());
      });
  CHECK((result.runs == 12 * devices && std::ssize(streams) == result.runs && !streams.contains(nullptr)));
  CHECK((weft::current_stream() == weft::default_stream(0)));
  CHECK(weft::stream_pool_size() >= 12);
  weft::resize_stream_pool(3);
  CHECK(weft::stream_pool_size() == 3);
  weft::launch_on({}, [] { weft::check(weft::current_stream() == weft::default_stream(), "not the default stream"); });
}

TEST_CASE("launch_on names every run that failed, and runs the rest", "[testing]") {
  std::atomic<int> runs = 0;
  const std::string message = tests::error_of([&] {
    weft::launch_on({.threads = 3, .streams = 2}, [&](const weft::RunContext& run) {
      ++runs;
      if (run.thread == 0 && run.stream == 0)
        throw std::runtime_error{"thrown"};
      if (run.thread == 1 && run.stream == 1)
        weft::current_stream().add_callback([](const weft::Status&) { throw std::runtime_error{"queued"}; });
      weft::check_that(std::string{run.thread == 2 && run.stream == 0 ? "bad" : "good"}, ContainsSubstring("good"));
    });
  });
  CHECK(runs == 6);
  CHECK_THAT(message, ContainsSubstring("3 of 6 runs failed") &&
                          ContainsSubstring("thread 0, stream 0, device 0: thrown") &&
                          ContainsSubstring("thread 1, stream 1, device 0: a stream callback threw: queued") &&
                          ContainsSubstring("failed: contains: \"good\""));
}

TEST_CASE("the thread pool returns results and exceptions, and drains", "[testing]") {
  weft::ThreadPool two{2};
  CHECK(two.submit([] { return 7; }).get() == 7);
  CHECK_THROWS_AS(two.submit([] { throw std::domain_error{""}; }).get(), std::domain_error);
  std::atomic<int> done = 0;
  for (int round = 0; round < 300; ++round) {
    weft::ThreadPool pool{3};
    for (int task = 0; task < round % 3; ++task)
      static_cast<void>(pool.submit([&] { static_cast<void>(pool.submit([&] { ++done; })); }));
  }
  CHECK(done == 300);
}

TEST_CASE("test names are identifiers, and never collide", "[testing]") {
  weft::TestNames names;
  CHECK(names.make("gemm_-1.5_(2,-3)_") == "gemm_n1p5_2rn3i");
  CHECK(names.make("_") == "1");
  CHECK(names.make("f(x) (1,2,3)") == "f_x___1_2_3_");
  CHECK(std::vector{names.make("a"), names.make("a"), names.make("a_t2"), names.make("a")} ==
        std::vector<std::string>{"a", "a_t2", "a_t2_t2", "a_t3"});
  CHECK(names.warnings().empty());
  CHECK((names.make("size_*") == "size__" && names.warnings().size() == 1));

  tests::Random random{1};
  std::set<std::string> made;
  for (int round = 0; round < 2000; ++round)
    made.insert(names.make(std::string{random.pick({"b", "b_", "b_t2"})} + random.pick({"", "_t2", "_t3", "_t10"})));
  CHECK(made.size() == 2000);
}

TEST_CASE("filters choose by system, architecture, predicate and known bug", "[testing]") {
  const weft::TestPlatform platform{"linux", "gfx90a:sramecc+:xnack-"};
  CHECK(!weft::CaseFilter{.operating_systems = "Linux", .architectures = "sm_90, GFX9*"}.skip_reason(platform));
  CHECK(weft::CaseFilter{.architectures = "gfx90 gfx942:xnack-"}.skip_reason(platform));
  CHECK(weft::CaseFilter{.operating_systems = "windows"}.skip_reason(platform));
  CHECK(weft::CaseFilter{.predicate = [](const auto&) { return false; }}.skip_reason(platform));
  CHECK(weft::CaseFilter{.known_bug_platforms = "gfx908:\tGFX90A,"}.category_on(platform) == weft::Category::known_bug);
  CHECK(weft::CaseFilter{weft::Category::nightly, "", "", "gfx908"}.category_on(platform) == weft::Category::nightly);
  CHECK(to_string(weft::parse_category("hmm")) == "HMM");
  CHECK_REFUSED("\"weekly\" is no category", weft::parse_category("weekly"));
}

TEST_CASE("guards name each kind of stray access", "[testing]") {
  weft::GuardedTensor<float, 2> out{"out", weft::Layout{Extent{3, 5}, weft::PaddedRowsLayout{8}}};
  CHECK(reinterpret_cast<std::uintptr_t>(out.data()) % 256 == 0);
  const auto poke = [&](Index offset, Index from) {
    weft::tensor_foreach(Extent{1}, [data = out.data(), offset, from](const auto&) { data[offset] = data[from] + 1; });
  };
  weft::fill_tensor(weft::slice(out, 1, 0, 4), [](const auto&) { return 1; });
  for (const Index offset : {-2, 14, 23})
    poke(offset, 0);
  CHECK(out.check_guards().report() ==
        "out: 1 stray writes before the start, from 2 to 2 elements before it\n"
        "out: 1 stray writes after the end, from 3 to 3 elements past the last one\n"
        "out: 1 stray writes to padding, the first 2 elements past (1,4)\n"
        "out: 3 elements were never written, the first at (0,4) and the last at (2,4)\n");
  out.rearm();
  CHECK(out.check_guards().never_written == 15);
  weft::fill_tensor(out, [](const auto&) { return 1; });
  out.seal();
  CHECK(out.check_guards().passed());
  poke(9, -1);
  CHECK(out.check_guards().report() ==
        "out: 1 elements of this input were modified, the first at (1,1) and the last at (1,1)\n");
  CHECK(std::isnan(weft::sum(out)));
}

TEMPLATE_TEST_CASE("guards see a stray write of a stray read", "[testing]", float, double, weft::Half, weft::BFloat16,
                   int, std::uint8_t) {
  const weft::Index strays = GENERATE(1, 3);
  const auto copy_past_the_end = [&](const auto& from, auto& to) {
    weft::tensor_foreach(Extent{5 + strays}, [x = from.data(), y = to.data()](const auto& at) { y[at[0]] = x[at[0]]; });
  };
  const auto require_nan_around = [](const auto& tensor) {
    for (const TestType value : tests::to_vector(tensor.as_strided(Extent{16}, tensor.strides(), -4)))
      REQUIRE(std::isnan(weft::convert<double>(value)) == weft::FloatNumber<TestType>);
  };
  for (int round = 0; round < 20; ++round) { // through every poison
    weft::GuardedTensor<TestType, 1> input{"x", Extent{5}, {.zone_bytes = 256}};
    weft::GuardedTensor<TestType, 1> output{"y", Extent{5}, {.zone_bytes = 256}};
    copy_past_the_end(input, output);
    require_nan_around(input);
    REQUIRE(output.check_guards().writes_after == strays);
  }

  tests::MisuseLog misuse;
  const weft::ScopedGuards guards;
  for (int round = 0; round < 20; ++round) {
    const weft::Tensor<TestType, 1> input{Extent{5}};
    weft::Tensor<TestType, 1> output{Extent{5}};
    copy_past_the_end(input, output);
    if constexpr (std::same_as<TestType, double>) { // no pattern is both NaN as double and signalling as each float
      const auto around = tests::to_vector(input.as_strided(Extent{16}, input.strides(), -4));
      for (std::size_t at = 0; at < around.size(); ++at)
        REQUIRE((at >= 4 && at < 9 ? std::isnan(around[at]) : around[at] < -1e306));
    } else {
      require_nan_around(input);
    }
  }
  CHECK(misuse.reports.size() == 20);
}

TEMPLATE_TEST_CASE("guards see a stray update", "[testing]", float, double, weft::Half, weft::BFloat16) {
  const auto scale_past_the_end = [](auto& tensor) {
    weft::tensor_foreach(Extent{8}, [y = tensor.data()](const auto& at) { y[at[0]] = TestType(y[at[0]] * 2); });
  };
  weft::GuardedTensor<TestType, 1> guarded{"y", Extent{5}};
  scale_past_the_end(guarded);
  const auto result = guarded.check_guards();
  CHECK((result.writes_after == 3 && result.never_written == 0));

  tests::MisuseLog misuse;
  const weft::ScopedGuards guards;
  {
    weft::Tensor<TestType, 1> plain{Extent{5}};
    scale_past_the_end(plain);
  }
  CHECK(misuse.reports.size() == 1);
}

TEST_CASE("a guarded tensor is indexed and rearranged like any other", "[testing]") {
  weft::GuardedTensor<int, 2, weft::HostSpace> tensor{"t", weft::Layout{Extent{2, 3}, weft::Strides{-4, 1}, 5}};
  weft::fill_tensor(weft::transpose(tensor), [](const auto& at) { return 10 * at[1] + at[0]; });
  CHECK(tests::to_vector(tensor) == std::vector{0, 1, 2, 10, 11, 12});
  CHECK(&tensor[{1, 2}] == tensor.data() - 2);
  CHECK(tensor.check_guards().passed());
}

TEST_CASE("one switch guards every tensor", "[testing]") {
  tests::MisuseLog misuse;
  const weft::ScopedGuards guards;
  {
    weft::Tensor<float, 1> tensor{Extent{3}};
    CHECK(std::isnan(weft::sum(tensor)));
    weft::fill_tensor(tensor.as_strided(Extent{4}, tensor.strides()), [](const auto&) { return 0; });
  }
  REQUIRE(misuse.reports.size() == 1);
  CHECK_THAT(misuse.reports[0], ContainsSubstring("1 bytes after the end of the 12 bytes allocated at " __FILE__));
}

TEST_CASE("awkward shapes and layouts are valid, and a failing shape shrinks", "[testing]") {
  const auto shapes = weft::awkward_shapes<2>({.tile = {32, 16}}, weft::Seed{1});
  CHECK((shapes.size() == 20 && shapes != weft::awkward_shapes<2>({.tile = {32, 16}}, weft::Seed{2})));
  CHECK((shapes[2] == Extent{33, 17} && shapes[3] == Extent{31, 15} && weft::numel(shapes[4]) == 0));
  for (const auto& shape : shapes)
    for (const auto& layout : weft::awkward_layouts(shape, weft::Seed{1}))
      REQUIRE((layout.shape() == shape && weft::is_injective(layout) && layout.lowest_offset() >= 0));
  const auto layouts = weft::awkward_layouts(Extent{4, 4}, weft::Seed{1});
  CHECK((layouts[1].strides()[0] == 1 && layouts[2].strides()[0] > 4 && layouts[3].offset() == 1 &&
         layouts[4].strides()[1] == -1));
  CHECK(weft::shrink_shape(Extent{500, 777}, [](const auto& shape) {
          return shape[0] > 2 && shape[1] > 64 && shape[1] % 8 == 1;
        }) == Extent{3, 65});
  CHECK(weft::shrink_shape(Extent{500, 777}, {7, 0}, [](const auto&) { return true; }) == Extent{7, 1});
}

TEST_CASE("the timer repeats, reports progress, and writes names as text", "[testing]") {
  int calls = 0;
  std::ostringstream progress;
  const auto timing =
      weft::measure({.bytes = 1000, .cold_cache = false, .min_repeats = 60, .progress = &progress}, [&] {
        ++calls;
        weft::current_stream().add_callback([](const weft::Status&) { std::this_thread::sleep_for(30ms); });
      });
  CHECK((timing.repeats >= 60 && calls > timing.repeats && timing.median >= 29ms));
  CHECK_THAT(progress.str(), ContainsSubstring("repeats, median"));
  CHECK(weft::measure({.cold_cache = true, .min_repeats = 1, .time_limit = 0s}, [] {}).repeats == 1);

  weft::TimingTable table;
  table.add("a \"b\"\n", {2ms, 0.01, 5, 4'000'000}, {1ms, 0, 5, 8'000'000});
  CHECK_THAT(table.json(), ContainsSubstring(R"("name": "a \u0022b\u0022\u000a")") &&
                               ContainsSubstring(R"("share_of_ceiling": 0.25)"));
  CHECK_THAT(table.text(), ContainsSubstring("2000.00    1.0%      2.0      8.0  0.250"));
}
