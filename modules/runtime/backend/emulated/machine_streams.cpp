// Hands the emulation's streams, events and news of memory to the PTX machine.
module;
#include <dlfcn.h>
#include <weft/machine_link.hpp>
module weft.runtime;
import weft.prelude.standard;
import :backend;
import :engine;

namespace weft::backend {
namespace {

/// Returns whether the work is done.
bool checked(MachineLink::Code code) {
  if (code == MachineLink::invalid_handle)
    fail_for_handle();
  if (code != 0 && code != MachineLink::not_ready)
    describe_error(code, "the emulation").throw_if_failed();
  return code == 0;
}

class MachineStreams final : public StreamEngine {
public:
  NativeStream create_stream(int priority) override {
    NativeStream stream = nullptr;
    checked(link_.create_stream(&stream, priority));
    return stream;
  }

  void destroy_stream(NativeStream stream) override { checked(link_.destroy_stream(stream)); }

  int stream_priority(NativeStream stream) override {
    int priority = 0;
    checked(link_.stream_priority(stream, &priority));
    return priority;
  }

  void submit(NativeStream stream, Job job) override {
    using Function = std::function<void()>;
    if (job.run) {
      job.facts.data = new Function{std::move(job.run)};
      job.facts.run = [](void* data) { (*static_cast<Function*>(data))(); };
      job.facts.release = [](void* data) { delete static_cast<Function*>(data); };
    }
    checked(link_.submit(stream, job.facts));
  }

  NativeEvent create_event() override {
    NativeEvent event = nullptr;
    checked(link_.create_event(&event));
    return event;
  }

  void destroy_event(NativeEvent event) noexcept override { link_.destroy_event(event); }
  void record(NativeStream stream, NativeEvent event) override { checked(link_.record(stream, event)); }
  void wait(NativeStream stream, NativeEvent event) override { checked(link_.wait(stream, event)); }

  std::optional<double> elapsed_milliseconds(NativeEvent start, NativeEvent stop) override {
    double milliseconds = 0;
    return checked(link_.elapsed_milliseconds(start, stop, &milliseconds)) ? std::optional{milliseconds} : std::nullopt;
  }

  bool finish(NativeStream stream, bool waits) override { return checked(link_.finish(stream, waits)); }
  bool finish(NativeEvent event, bool waits) override { return checked(link_.finish(event, waits)); }
  bool finish(int device, bool waits) override { return link_.finish(device, waits) != MachineLink::not_ready; }

private:
  MachineLink& link_ = *machine();
};

class MachineMemory final : public detail::KernelEmulator {
public:
  void note_allocation(const void* block, std::size_t bytes, detail::SpaceKind space) noexcept override {
    using enum MachineLink::Memory;
    machine()->lend({block, bytes}, space == detail::SpaceKind::device    ? device
                                    : space == detail::SpaceKind::managed ? managed
                                                                          : pinned);
  }

  void note_free(const void* block, std::size_t bytes) noexcept override { machine()->take_back({block, bytes}, true); }

  void note_reservation(const void* block, std::size_t bytes) noexcept override {
    machine()->take_back({block, bytes}, false);
  }

  void note_label(const void* block, std::size_t bytes, const detail::MemoryLabel& label) noexcept override {
    const std::string name =
        label.where ? detail::message("the memory allocated at {}:{}", {label.where->file_name(), label.where->line()})
                    : std::string{label.name};
    const Index length = static_cast<Index>(bytes / label.element_bytes);
    const Index step = 1;
    const bool is_row = label.shape.empty();
    machine()->label({block, bytes}, {{name.data(), name.size()},
                                      label.element_bytes,
                                      is_row ? 1 : label.shape.size(),
                                      is_row ? &length : label.shape.data(),
                                      is_row ? &step : label.strides.data()});
  }
};

/// The program's first call of a vendor's must find the machine set up, even in a static constructor.
[[gnu::constructor(101)]] void link_to_machine() {
  if (machine() != nullptr) {
    detail::installed_emulator = new MachineMemory;
    static_cast<void>(device_count()); // which reads the environment, and hands the options over
  }
}

} // namespace

MachineLink* machine() {
  static MachineLink* const link = [] {
    auto* const get = reinterpret_cast<MachineLink* (*)()>(dlsym(RTLD_DEFAULT, MachineLink::symbol));
    return get != nullptr ? get() : nullptr;
  }();
  return link;
}

StreamEngine& machine_streams() {
  static auto* const streams = new MachineStreams; // outlives every static owner
  return *streams;
}

} // namespace weft::backend
