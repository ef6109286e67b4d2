// The machine's side of the `host` platform.
#include "host/runtime.hpp"

#include <weft/machine_link.hpp>

#include <cstring>
#include <format>

namespace weft::machine {
namespace {

using detail::MachineLink;

/// A small allocation may be a table of pointers, as that of a batched product is.
constexpr std::size_t most_table_bytes = 1 << 16;

MachineLink::Code attempt(const std::function<void(Runtime&)>& body) {
  return keeping_last_error([&] { return api_on_any_device(body); });
}

void finish_work(Runtime& runtime, const StreamClock& clock, bool waits) {
  require(waits || clock.is_done(), cudaErrorNotReady);
  runtime.queue.wait_for(clock);
}

std::vector<std::uint64_t> words_of(const void* first, std::size_t bytes) {
  std::vector<std::uint64_t> words(bytes / sizeof(std::uint64_t));
  if (!words.empty())
    std::memcpy(words.data(), first, words.size() * sizeof(std::uint64_t));
  return words;
}

void define_targets(GlobalMemory& memory, const std::vector<std::uint64_t>& pointers, bool follows_tables) {
  for (const std::uint64_t pointer : pointers)
    if (Allocation* const target = memory.find(pointer)) {
      if (follows_tables && target->bytes <= most_table_bytes && !target->read_undefined(0, target->bytes, nullptr))
        define_targets(memory, words_of(target->data, target->bytes), false);
      target->define(0, target->bytes);
    }
}

void note_touch(GlobalMemory& memory, MachineLink::Range range, bool writes, std::vector<Touch>& touches) {
  const std::uint64_t address = address_of(range.first);
  Allocation* const allocation = range.bytes != 0 ? memory.find(address) : nullptr;
  if (allocation == nullptr)
    return;
  const std::uint64_t offset = address - allocation->address;
  const std::uint64_t bytes = std::min<std::uint64_t>(range.bytes, allocation->bytes - offset);
  if (writes)
    allocation->define(offset, bytes);
  touches.push_back({address, bytes, writes});
}

/// The release runs the program's destructors, which may make calls.
std::shared_ptr<void> own_data_of(const MachineLink::Job& job) {
  return {job.data, [release = job.release](void* data) {
            if (release != nullptr && Queue::holds_lock)
              std::thread{release, data}.detach();
            else if (release != nullptr)
              release(data);
          }};
}

/// A pool of weft's may rest on memory from the vendor's allocator, which then stays one allocation.
bool is_vendors(GlobalMemory& memory, const void* pointer) {
  const Allocation* const allocation = memory.find(address_of(pointer));
  return allocation != nullptr && !allocation->is_lent;
}

const char* keep_for_thread(std::string text) {
  static thread_local std::string* kept = nullptr; // a thread's own objects are gone before static destructors call
  delete std::exchange(kept, new std::string{std::move(text)});
  return kept->c_str();
}

class Link final : public MachineLink {
public:
  void set_options(const Options& options) override {
    attempt([&](Runtime& runtime) {
      Settings& settings = runtime.settings;
      std::tie(settings.devices, settings.wave, settings.memory_bytes, settings.deadlock_seconds) =
          std::tie(options.devices, options.wave, options.memory_bytes, options.deadlock_seconds);
      settings.checks = {options.races,  options.barriers,  options.masks, options.uninitialised,
                         options.bounds, options.alignment, options.strict};
      runtime.queue.draw_delay_microseconds = options.draw_delay_microseconds;
      // What unchecked kernels write would stay undefined for the checked ones.
      if (std::exchange(runtime.memory.tracks_undefined, settings.checks.tracks_values()) &&
          !settings.checks.tracks_values())
        for (int device = 0; device < most_devices; ++device)
          for (Allocation* const allocation : runtime.memory.live_on(device))
            allocation->define(0, allocation->bytes);
    });
  }

  int& current_device() override { return Runtime::current_device; }

  void enable_peer_access(int peer) override {
    attempt([&](Runtime& runtime) { runtime.device().peers |= 1U << peer; });
  }

  bool has_peer_access(int device, int peer) override {
    bool has_access = false;
    attempt([&](Runtime& runtime) { has_access = (runtime.device_at(device).peers >> peer & 1) != 0; });
    return has_access;
  }

  Code create_stream(cudaStream_t* stream, int priority) override {
    return attempt([&](Runtime& runtime) {
      *stream = runtime.streams.create(Runtime::current_device, cudaStreamNonBlocking, priority);
    });
  }

  Code destroy_stream(cudaStream_t stream) override {
    return attempt([&](Runtime& runtime) { runtime.streams.destroy(stream); });
  }

  Code stream_priority(cudaStream_t stream, int* priority) override {
    return attempt([&](Runtime& runtime) { *priority = runtime.stream(stream).priority; });
  }

  bool is_capturing(cudaStream_t handle) override {
    bool is_captured = false;
    attempt([&](Runtime& runtime) {
      const Stream& stream = runtime.stream(handle);
      is_captured = stream.captured || runtime.streams.would_join_capture(stream) != nullptr;
    });
    return is_captured;
  }

  Code submit(cudaStream_t stream, const Job& job) override {
    Task task{job.name};
    if (job.run != nullptr)
      task.host_function = [run = job.run, data = own_data_of(job)](cudaError_t) { run(data.get()); };
    task.is_wefts_own = !job.is_callback;
    return attempt([&](Runtime& runtime) {
      task.run = [&memory = runtime.memory, read = job.read, written = job.written,
                  pointers = words_of(job.pointers.first, job.pointers.bytes)](std::vector<Touch>& touches) {
        note_touch(memory, read, false, touches);
        note_touch(memory, written, true, touches);
        define_targets(memory, pointers, true);
      };
      runtime.streams.submit(runtime.stream(stream), std::move(task));
    });
  }

  Code create_event(cudaEvent_t* event) override {
    return attempt([&](Runtime& runtime) { *event = runtime.streams.events.add({Runtime::current_device}); });
  }

  Code destroy_event(cudaEvent_t event) override {
    return attempt([&](Runtime& runtime) { runtime.streams.events.remove(event); });
  }

  Code record(cudaStream_t stream, cudaEvent_t event) override {
    return attempt(
        [&](Runtime& runtime) { runtime.streams.record(runtime.stream(stream), runtime.streams.events.at(event)); });
  }

  Code wait(cudaStream_t stream, cudaEvent_t event) override {
    return attempt(
        [&](Runtime& runtime) { runtime.streams.wait(runtime.stream(stream), runtime.streams.events.at(event)); });
  }

  Code elapsed_milliseconds(cudaEvent_t start, cudaEvent_t stop, double* milliseconds) override {
    return attempt([&](Runtime& runtime) { *milliseconds = runtime.streams.milliseconds_between(start, stop); });
  }

  Code finish(cudaStream_t stream, bool waits) override {
    return attempt(
        [&](Runtime& runtime) { finish_work(runtime, runtime.streams.work_of(runtime.stream(stream)), waits); });
  }

  Code finish(cudaEvent_t event, bool waits) override {
    return attempt(
        [&](Runtime& runtime) { finish_work(runtime, runtime.streams.uncaptured_event(event).clock, waits); });
  }

  Code finish(int device, bool waits) override {
    return attempt([&](Runtime& runtime) { finish_work(runtime, runtime.streams.queued_on(device), waits); });
  }

  void* map(std::size_t bytes) override {
    void* first = nullptr;
    attempt([&](Runtime& runtime) { first = runtime.memory.map(bytes); });
    return first;
  }

  void unmap(void* first) override {
    attempt([&](Runtime& runtime) { runtime.memory.unmap(first); });
  }

  void lend(Range range, Memory memory) override {
    const MemoryKind kind = memory == Memory::device    ? MemoryKind::device
                            : memory == Memory::managed ? MemoryKind::managed
                                                        : MemoryKind::pinned;
    attempt([&](Runtime& runtime) {
      if (!is_vendors(runtime.memory, range.first))
        runtime.memory.lend(address_of(range.first), range.bytes, kind, Runtime::current_device);
    });
  }

  void take_back(Range range, bool is_freed) override {
    attempt([&](Runtime& runtime) {
      if (!is_vendors(runtime.memory, range.first))
        runtime.memory.take_back(address_of(range.first), range.bytes, is_freed);
    });
  }

  void label(Range range, const Label& label) override {
    attempt([&](Runtime& runtime) {
      Allocation* const allocation = runtime.memory.find(address_of(range.first));
      if (allocation == nullptr || !allocation->is_lent || allocation->address != address_of(range.first) ||
          allocation->bytes != range.bytes)
        return;
      if (label.name.bytes != 0)
        allocation->name.assign(static_cast<const char*>(label.name.first), label.name.bytes);
      allocation->views = {View{allocation->name,
                                allocation->address,
                                static_cast<std::uint32_t>(label.element_bytes),
                                {label.shape, label.shape + label.rank},
                                {label.strides, label.strides + label.rank}}};
    });
  }

  Code take_last_error() override { return cudaGetLastError(); }

  const char* describe(Code code) override {
    const auto error = static_cast<cudaError_t>(code);
    const std::string reason = Runtime::reason_for(error);
    std::string name = cudaGetErrorName(error);
    if (!findings_of_process().has_seen_cuda && name.starts_with("cuda"))
      name.replace(0, 4, "hip");
    return keep_for_thread(
        std::format("{} ({}){}{}", name, cudaGetErrorString(error), reason.empty() ? "" : ": ", reason));
  }

  const char* take_findings() override { return keep_for_thread(findings_of_process().take_held()); }
};

} // namespace
} // namespace weft::machine

WEFT_API weft::detail::MachineLink* weft_machine_link() {
  using namespace weft::machine;
  static constinit Link link;
  Runtime::is_hosted = true;
  attempt([](Runtime& runtime) { findings_of_process().are_held = runtime.memory.is_open_to_host = true; });
  return &link;
}
