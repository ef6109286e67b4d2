#include "catch.hpp"

#include <atomic>
#include <chrono>
#include <cstdint>
#include <optional>
#include <thread>
import tests.support;
import weft;

namespace {

/// Skips on a real GPU, and restores the options.
struct Emulation {
  weft::EmulationOptions before = weft::emulation_options();

  explicit Emulation(const weft::EmulationOptions& options) {
    if (!weft::Gpu::is_emulated)
      SKIP("needs the host preset");
    weft::set_emulation_options(options);
  }
  ~Emulation() { weft::set_emulation_options(before); }
};

/// Returns how often a consumer ran before its producer.
int lost_races(bool waits) {
  int lost = 0;
  for (std::uint64_t seed = 1; seed <= 20; ++seed) {
    weft::set_emulation_options({.seed = seed});
    const weft::Stream producer;
    const weft::Stream consumer;
    weft::Event event;
    std::atomic<bool> produced = false;
    producer.add_callback([&](const weft::Status&) { produced = true; });
    producer.record(event);
    if (waits)
      consumer.wait(event);
    consumer.add_callback([&](const weft::Status&) { lost += !produced; });
    consumer.synchronize();
    producer.synchronize();
  }
  return lost;
}

} // namespace

TEST_CASE("a seed makes a missing wait fail, and never a correct one", "[runtime]") {
  const Emulation emulation{{}};
  CHECK(lost_races(false) >= 3);
  CHECK(lost_races(true) == 0);
}

TEST_CASE("the emulation refuses what belongs to another device", "[runtime]") {
  const Emulation emulation{{.devices = 5}};
  CHECK(weft::device_count() == 5);
  const weft::ScopedDevice home{3};
  weft::Event event;
  weft::Array<int> memory{1};
  const auto write = [pointer = memory.data()](const auto&) { *pointer = 1; };

  const weft::ScopedDevice away{4};
  const weft::Stream stream;
  CHECK_REFUSED("the event is on device 3 and the stream on device 4", stream.record(event));
  CHECK_REFUSED("without peer access", weft::fill_bytes(memory, 0));
  CHECK_REFUSED("without peer access", weft::tensor_foreach(weft::Extent{1}, write));
  weft::enable_peer_access(4, 3);
  weft::tensor_foreach(stream, weft::Extent{1}, write);
  CHECK_NOTHROW(stream.synchronize());
}

TEST_CASE("without a device, the count is 0 and the error says why", "[runtime]") {
  const Emulation emulation{{.devices = 0}};
  CHECK(weft::device_count() == 0);
  CHECK(weft::try_call([] { return weft::Stream{}; }).status().code() == weft::ErrorCode::no_device);
  weft::Tensor<int, 1, weft::HostSpace> on_host{weft::Extent{3}};
  weft::fill_tensor(on_host, [](const auto&) { return 2; });
  CHECK(weft::sum(on_host) == 6);
}

TEST_CASE("with AMD's streams, destroying one waits, and only the handles of its events are refused", "[runtime]") {
  if (!weft::Gpu::is_emulated)
    SKIP("it needs the emulation");
  const weft::EmulationOptions before = weft::emulation_options();
  weft::set_emulation_options({.amd_streams = true});
  weft::Event event;
  std::atomic<bool> has_run = false;
  std::optional<weft::Buffer<int>> survivor;
  {
    const weft::ScopedStream scope{weft::Stream{}};
    survivor.emplace(100);
    weft::current_stream().add_callback([&](const weft::Status&) {
      std::this_thread::sleep_for(std::chrono::milliseconds{20});
      has_run = true;
    });
    weft::current_stream().record(event);
  }
  CHECK(has_run);
  survivor->used_on(weft::current_stream());
  survivor.reset();
  weft::default_pool<weft::DeviceSpace>().trim();
  CHECK(event.is_done());
  event.synchronize();
  weft::current_stream().wait(event);
  CHECK(weft::detail::finish_all_work().empty());

  weft::set_emulation_options({}); // weft now takes the handle to outlive its stream
  CHECK_REFUSED("after its stream had been destroyed", event.is_done());
  CHECK(weft::detail::finish_all_work().size() == 1);
  weft::set_emulation_options(before);
}

TEST_CASE("the wait for an idle emulated device counts as none, however slow the host is", "[runtime]") {
  const Emulation emulation{{}};
  const weft::Stream side;
  tests::Gate gate{side};
  const std::jthread opener{[&] {
    std::this_thread::sleep_for(std::chrono::milliseconds{200});
    gate.open();
  }};
  CHECK(weft::detail::seconds_until_idle() > 0);
  CHECK(weft::detail::seconds_until_idle() == 0);
}
