// weft.runtime's calls beside the raw ones.
#include "support/arguments.hpp"
#include "support/calls.hpp"

#include <algorithm>
#include <cstdint>
#include <format>
#include <iostream>
#include <vector>
import weft;

namespace {

#ifndef WEFT_PLATFORM_HOST
using weft::check_hip;

void time_calls() {
  const weft::Stream stream;
  const weft::Stream other;
  weft::Event event;
  weft::Event later;
  weft::Array<int> device{256};
  weft::Array<int> second{256};
  weft::Array<int, weft::PinnedSpace> pinned{256};
  hipStream_t raw = stream.native_handle();
  hipStream_t raw_other = other.native_handle();
  hipEvent_t raw_event = event.native_handle();
  hipEvent_t raw_later = later.native_handle();

  std::cout << std::format("{:28} {:>9} {:>9} {:>7} {:>7}\n", "call", "weft ns", "raw ns", "ratio", "more");
  const auto row = [&](const char* name, const auto& wrapped, const auto& bare) {
    const auto settle = [&] { stream.synchronize(), other.synchronize(); };
    const auto [ours, theirs] = benchmarks::nanoseconds_per_call<201>(200, settle, wrapped, [&] { check_hip(bare()); });
    std::cout << std::format("{:28} {:9.0f} {:9.0f} {:7.2f} {:7.0f}\n", name, ours, theirs, ours / theirs,
                             ours - theirs);
  };

  row("record", [&] { stream.record(event); }, [&] { return hipEventRecord(raw_event, raw); });
  row("wait", [&] { other.wait(event); }, [&] { return hipStreamWaitEvent(raw_other, raw_event, 0); });
  row("event is_done", [&] { return event.is_done(); }, [&] { return hipEventQuery(raw_event); });
  row("event synchronize", [&] { event.synchronize(); }, [&] { return hipEventSynchronize(raw_event); });
  stream.record(later);
  stream.synchronize();
  float milliseconds = 0;
  row(
      "elapsed_time", [&] { return weft::elapsed_time(event, later); },
      [&] { return hipEventElapsedTime(&milliseconds, raw_event, raw_later); });
  row("stream is_done", [&] { return stream.is_done(); }, [&] { return hipStreamQuery(raw); });
  row("stream synchronize", [&] { stream.synchronize(); }, [&] { return hipStreamSynchronize(raw); });
  row(
      "add_callback", [&] { stream.add_callback([](const weft::Status&) {}); },
      [&] { return hipStreamAddCallback(raw, [](hipStream_t, hipError_t, void*) {}, nullptr, 0); });
  row(
      "copy_async, pinned to device", [&] { weft::copy_async(stream, pinned, device); },
      [&] { return hipMemcpyAsync(device.data(), pinned.data(), 1024, hipMemcpyDefault, raw); });
  row(
      "copy_async, on the device", [&] { weft::copy_async(stream, device, second); },
      [&] { return hipMemcpyAsync(second.data(), device.data(), 1024, hipMemcpyDefault, raw); });
  row(
      "fill_bytes_async", [&] { weft::fill_bytes_async(stream, device, 1); },
      [&] { return hipMemsetAsync(device.data(), 1, 1024, raw); });
  row(
      "make and destroy an Event", [] { const weft::Event made; },
      [] {
        hipEvent_t made = nullptr;
        check_hip(hipEventCreateWithFlags(&made, hipEventDefault));
        return hipEventDestroy(made);
      });
  row(
      "make and destroy a Stream", [] { const weft::Stream made; },
      [] {
        hipStream_t made = nullptr;
        check_hip(hipStreamCreateWithPriority(&made, hipStreamNonBlocking, 0));
        return hipStreamDestroy(made);
      });
}

void time_pageable_copies() {
  std::cout << std::format("\n{:>10} {:>27} {:>27}\n", "GB/s", "up: weft, raw, ratio", "down: weft, raw, ratio");
  for (std::size_t bytes = 64; bytes <= std::size_t{256} << 20; bytes *= 4) {
    std::vector<std::uint8_t> host(bytes, 1);
    weft::Array<std::uint8_t> device{bytes};
    // The raw upload may return with the copy unfinished, so it is followed by a wait, as weft's is.
    const auto raw = [&](void* to, const void* from) {
      check_hip(hipMemcpy(to, from, bytes, hipMemcpyDefault));
      if (to == device.data())
        check_hip(hipStreamSynchronize(nullptr));
    };
    const auto [up, raw_up, down, raw_down] = benchmarks::nanoseconds_per_call(
        bytes < 1 << 20     ? 50
        : bytes <= 16 << 20 ? 8
                            : 1,
        [] {}, [&] { weft::copy(host, device); }, [&] { raw(device.data(), host.data()); },
        [&] { weft::copy(device, host); }, [&] { raw(host.data(), device.data()); });
    const auto size = static_cast<double>(bytes);
    std::cout << std::format("{:10} {:9.3f} {:9.3f} {:7.2f} {:9.3f} {:9.3f} {:7.2f}\n", bytes, size / up, size / raw_up,
                             raw_up / up, size / down, size / raw_down, raw_down / down);
  }
}
#endif

} // namespace

int main(int argc, char** argv) {
  return benchmarks::run(argc, argv, "Times the runtime's calls beside the raw ones.", {}, [] {
    weft::check(!weft::Gpu::is_emulated, "the emulation has no raw calls to compare with; build a GPU preset");
#ifndef WEFT_PLATFORM_HOST
    time_calls();
    time_pageable_copies();
#endif
  });
}
