// Streams that are destroyed while others still refer to them, and a process that is forked.
#include "catch.hpp"
#include <catch2/generators/catch_generators.hpp>

#include <chrono>
#include <filesystem>
#include <future>
#include <iterator>
#include <memory>
#include <string>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <utility>
#include <vector>
import tests.support;
import weft;

using namespace std::chrono_literals;
using weft::Extent;
using weft::Stream;
using Row = weft::Tensor<int, 1>;

namespace {

Row filled_with(int value) {
  Row row{Extent{1000}};
  weft::fill_tensor(row, value);
  return row;
}

/// Returns how many of the tensors arrived whole. The maker destroys its stream while the receiver uses and frees each.
int hand_over_tensors(int rounds) {
  int whole = 0;
  for (int round = 0; round < rounds; ++round) {
    std::promise<std::pair<Row, weft::Event>> gift;
    const std::jthread maker{[&] {
      const weft::ScopedStream scope{Stream{}};
      static_cast<void>(filled_with(-1)); // so that the next block has earlier work to wait for
      std::pair made{filled_with(round), weft::Event{}};
      weft::current_stream().record(made.second);
      gift.set_value(std::move(made));
    }};
    const Stream own;
    const auto [row, filled] = gift.get_future().get();
    row.used_on(own);
    own.wait(filled);
    whole += weft::sum(own, row) == 1000 * round ? 1 : 0;
  }
  return whole;
}

auto thread_count() { return std::distance(std::filesystem::directory_iterator{"/proc/self/task"}, {}); }

} // namespace

TEST_CASE("twelve threads make and destroy streams, and hand tensors over", "[runtime]") {
  const int rounds = weft::Gpu::is_emulated ? 100 : 2000;
  if (weft::Gpu::is_emulated) {
    weft::EmulationOptions options = weft::emulation_options();
    options.amd_streams = GENERATE(true, false);
    weft::set_emulation_options(options);
  }
  std::vector<std::future<int>> pairs(6);
  for (auto& pair : pairs)
    pair = std::async(std::launch::async, hand_over_tensors, rounds);
  for (auto& pair : pairs)
    CHECK(pair.get() == rounds);
}

TEST_CASE("a call on a stream that another thread destroys works or is refused", "[runtime]") {
  for (int round = 0; round < 300; ++round) {
    auto stream = std::make_unique<Stream>();
    std::promise<void> started;
    auto refusal = std::async(std::launch::async, [&, reference = weft::StreamRef{*stream}] {
      weft::Event event;
      started.set_value();
      return tests::error_of([&] {
        for (;;) {
          reference.record(event);
          reference.wait(event);
          reference.synchronize();
        }
      });
    });
    started.get_future().wait();
    stream.reset();
    const std::string message = refusal.get();
    CAPTURE(message);
    REQUIRE(message.ends_with("the stream has been destroyed or moved from"));
  }
}

TEST_CASE("the emulation refuses a destroyed handle, and remembers it", "[runtime]") {
  if (!weft::Gpu::is_emulated)
    SKIP("a real GPU would crash");
  const auto stale = Stream{}.native_handle();
  const Stream newer;
  CHECK_REFUSED("after it had been destroyed", Stream::borrow(stale).synchronize());
  CHECK(weft::detail::finish_all_work().size() == 1);
}

TEST_CASE("a scope owns a stream that is given to it", "[runtime]") {
  {
    const Row warm = filled_with(0);
    CHECK(weft::sum(warm) == 0);
  }
  const auto threads = thread_count();
  std::vector<weft::StreamRef> references;
  for (int round = 0; round < 200; ++round) {
    const weft::ScopedStream scope{Stream{}};
    references.push_back(weft::current_stream());
    REQUIRE(weft::sum(filled_with(round)) == 1000 * round);
  }
  for (const weft::StreamRef& reference : references)
    CHECK_REFUSED("has been destroyed", reference.synchronize());
  for (int wait = 0; wait < 1000 && thread_count() > threads + 10; ++wait)
    std::this_thread::sleep_for(10ms);
  CHECK(thread_count() <= threads + 10);
}

TEST_CASE("a callback may own a tensor under guards", "[runtime]") {
  const weft::ScopedGuards guards;
  std::weak_ptr<Row> watched;
  {
    const auto row = std::make_shared<Row>(Extent{3});
    watched = row;
    weft::current_stream().add_callback([row](const weft::Status&) {});
  }
  while (!weft::current_stream().is_done())
    std::this_thread::yield();
  const Row next{Extent{3}};
  weft::synchronize();
  CHECK(watched.expired());
}

TEST_CASE("a forked child is refused the GPU, and can use the Cpu", "[runtime]") {
  if (__has_feature(thread_sanitizer))
    SKIP("ThreadSanitizer cannot follow a fork of several threads");
  Row on_device = filled_with(1);
  weft::Tensor<int, 1, weft::HostSpace> on_host{Extent{1 << 20}};
  weft::fill_tensor(on_host, 1);
  weft::synchronize();
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    for (int round = 0; round < 50; ++round)
      weft::fill_tensor(on_host, round);
    const bool is_refused = !weft::try_call([&] { return weft::sum(on_device); });
    _exit(is_refused && on_host[7] == 49 ? 0 : 1);
  }
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK(status == 0);
}
