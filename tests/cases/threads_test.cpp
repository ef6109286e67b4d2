#include "catch.hpp"

#include <catch2/matchers/catch_matchers_string.hpp>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <future>
#include <latch>
#include <mutex>
#include <set>
#include <stdexcept>
#include <vector>
import tests.support;
import weft;

using Catch::Matchers::ContainsSubstring;
using weft::Extent;

TEST_CASE("launch_on runs all threads at once, each on its own streams and devices", "[cases]") {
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
  CHECK(result.runs == 12 * devices);
  CHECK(std::ssize(streams) == result.runs);
  CHECK(!streams.contains(nullptr));
  CHECK((weft::current_stream() == weft::default_stream(0)));
  CHECK(weft::detail::stream_pool_size() >= 12);
  weft::resize_stream_pool(3);
  CHECK(weft::detail::stream_pool_size() == 3);
  weft::launch_on({}, [] { weft::check(weft::current_stream() == weft::default_stream(), "not the default stream"); });
}

TEST_CASE("launch_on names every run that failed, and runs the rest", "[cases]") {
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

TEST_CASE("the thread pool returns results and exceptions, and drains", "[cases]") {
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

TEMPLATE_TEST_CASE("the workers share each kind of kernel without a race", "[cases]", weft::DeviceSpace,
                   weft::HostSpace) {
  const Extent shape{211, 307};
  for (std::uint64_t seed = 0; seed < 4; ++seed) {
    tests::Random random{seed};
    const tests::ScopedLimits limits{random};
    weft::Tensor<float, 2, TestType> drawn{shape};
    weft::GuardedTensor<float, 2, TestType> moved{"moved", weft::Layout{shape, weft::PackedLeftLayout{}}};
    weft::Tensor<std::int16_t, 2, TestType> converted{shape};
    weft::fill_random(drawn, weft::UniformInteger{1, 9}, weft::Seed{seed});
    CHECK(moved.check_guards().never_written == drawn.numel());
    weft::copy_tensor(drawn, moved);
    weft::copy_tensor(moved, converted);
    CHECK(weft::compare(converted, drawn).passed());

    weft::fill_tensor(drawn, [](const auto& index) { return -index[1]; });
    CHECK(weft::compare(moved, drawn).mismatches() == drawn.numel());
    CHECK(weft::sum(drawn) == -211 * 307 * 153);
  }
}
