#include "catch.hpp"

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <thread>
#include <utility>
#include <vector>
import tests.support;
import weft;

using namespace std::chrono_literals;
using weft::Event;
using weft::Status;
using weft::Stream;

TEST_CASE("a device describes itself, and a scope always restores it", "[runtime]") {
  const weft::DeviceMemory memory = weft::device_memory();
  CHECK(memory.free_bytes > 0);
  CHECK(memory.free_bytes <= memory.total_bytes);
  CHECK(!weft::device_info().name.empty());
  CHECK(!weft::device_info().architecture.empty());
  CHECK_REFUSED("there is no device 99", weft::ScopedDevice{99});

  const int last = weft::device_count() - 1;
  CHECK_REFUSED("thrown", [&] {
    const weft::ScopedDevice scope{last};
    weft::check(weft::current_device() != last || Stream{}.device() != last, "thrown");
  }());
  CHECK(weft::current_device() == 0);
  CHECK_REFUSED("stream_test.cpp", weft::check_hip(1));
}

TEST_CASE("the current stream is scoped, and each thread has its own", "[runtime]") {
  const Stream outer{{.priority = -1}};
  const Stream inner = Stream::borrow(outer.native_handle());
  CHECK(inner.priority() == -1);
  CHECK(weft::current_stream().native_handle() == nullptr);
  {
    const weft::ScopedStream first{outer};
    {
      const weft::ScopedStream second{inner};
      CHECK(weft::current_stream() == inner);
      CHECK(inner != outer);
      bool other_thread_has_default = false;
      std::thread{[&] { other_thread_has_default = weft::current_stream() == weft::default_stream(); }}.join();
      CHECK(other_thread_has_default);
    }
    CHECK((weft::current_stream() == outer));
  }
  CHECK((weft::current_stream() == weft::default_stream()));
}

TEST_CASE("a new event is done, and a recorded one follows its stream", "[runtime]") {
  const Stream stream;
  Event start;
  Event stop;
  CHECK(start.is_done());
  start.synchronize();
  stream.wait(start);
  CHECK_REFUSED("recorded", weft::elapsed_time(start, stop));

  stream.record(start);
  start.synchronize();
  std::this_thread::sleep_for(10ms);
  tests::Gate gate{stream};
  stream.record(stop);
  CHECK(!stop.is_done());
  CHECK(!stream.is_done());
  CHECK_REFUSED("not done", weft::elapsed_time(start, stop));
  gate.open();
  stop.synchronize();
  CHECK(weft::elapsed_time(start, stop) >= 10ms);
}

TEST_CASE("a stream waits for the event of a blocked one", "[runtime]") {
  const Stream a;
  const Stream b;
  Event event;
  std::atomic<bool> flag = false;
  std::atomic<bool> a_finished = false;
  std::atomic<bool> b_saw_it = false;
  a.add_callback([&](const Status&) {
    flag.wait(false);
    a_finished = true;
  });
  a.record(event);
  b.wait(event);
  b.add_callback([&](const Status&) { b_saw_it = a_finished.load(); });
  std::this_thread::sleep_for(5ms);
  flag = true;
  flag.notify_all();
  b.synchronize();
  CHECK(b_saw_it);
}

TEST_CASE("a callback's exception is reported once, and the stream lives on", "[runtime]") {
  const Stream stream;
  std::vector<bool> statuses;
  const auto note = [&](const Status& status) { statuses.push_back(status.ok()); };
  stream.add_callback(note);
  stream.add_callback([](const Status&) { throw std::runtime_error{"first"}; });
  stream.add_callback([owned = std::make_unique<Event>()](const Status&) { throw std::runtime_error{"second"}; });
  stream.add_callback(note);
  CHECK_REFUSED("a stream callback threw: first", stream.synchronize());
  stream.add_callback(note);
  stream.synchronize();
  CHECK(statuses == std::vector{true, false, true});

  Event done;
  stream.add_callback([](const Status&) { weft::synchronize(); });
  stream.record(done);
  done.synchronize();
  CHECK(stream.take_error().message().find("must not be called from a stream callback") != std::string::npos);
  CHECK(stream.take_error().ok());
}

TEST_CASE("captures keep their alignment, and are destroyed even if nothing synchronizes", "[runtime]") {
  struct alignas(256) Capture {
    std::shared_ptr<std::atomic<int>> misaligned = std::make_shared<std::atomic<int>>();
  } capture;
  const Stream stream;
  Event done;
  for (int round = 0; round < 300; ++round) {
    stream.add_callback([capture](const Status&) {
      const void* volatile const address = &capture;
      *capture.misaligned += reinterpret_cast<std::uintptr_t>(address) % 256 != 0 ? 1 : 0;
    });
    stream.record(done);
    done.synchronize();
  }
  CHECK(capture.misaligned.use_count() < 100);
  stream.synchronize();
  CHECK(capture.misaligned.use_count() == 1);
  CHECK(*capture.misaligned == 0);
}

TEST_CASE("a destroyed stream finishes its work, and its references refuse more", "[runtime]") {
  std::atomic<bool> ran = false;
  Event after;
  std::optional<Stream> stream{std::in_place};
  const weft::StreamRef reference = *stream;
  stream->add_callback([&](const Status&) {
    std::this_thread::sleep_for(20ms);
    ran = true;
  });
  stream->record(after);
  stream.reset();
  CHECK_REFUSED("has been destroyed", reference.synchronize());
  after.synchronize();
  CHECK(ran);
}

TEST_CASE("eight threads share streams, events and memory", "[runtime]") {
  const Stream shared;
  std::atomic<int> callbacks = 0;
  std::atomic<int> right = 0;
  {
    std::vector<std::jthread> threads;
    threads.reserve(8);
    for (int thread = 0; thread < 8; ++thread)
      threads.emplace_back([&, thread] {
        weft::Array<int> device{64};
        weft::Array<int, weft::PinnedSpace> pinned{64};
        for (int round = 0; round < 25; ++round) {
          const Stream own;
          Event filled;
          weft::fill_bytes_async(own, device, static_cast<std::uint8_t>(thread + round));
          own.record(filled);
          shared.wait(filled);
          weft::copy_async(shared, device, pinned);
          shared.add_callback([&](const Status&) { ++callbacks; });
          shared.synchronize();
          right += pinned[63] == 0x0101'0101 * (thread + round);
        }
      });
  }
  CHECK(callbacks == 200);
  CHECK(right == 200);
}
