// The emulation's streams, events and kernels, on whichever engine runs them.
module;
#include <cstring>
#include <weft/machine_link.hpp>
module weft.runtime;
import weft.prelude.standard;
import :backend;
import :engine;
import :stream_state;

namespace weft {
namespace {

thread_local bool running_kernel = false;

/// Marks this thread as running a kernel.
class InsideKernel {
public:
  InsideKernel() noexcept { running_kernel = true; }
  InsideKernel(const InsideKernel&) = delete;
  InsideKernel& operator=(const InsideKernel&) = delete;
  ~InsideKernel() { running_kernel = false; }

private:
  InsideCallback no_runtime_calls_;
};

/// A kernel's own copy of its arguments, which it runs with device views readable.
struct QueuedKernel {
  alignas(64) std::byte object[detail::max_kernel_bytes];
  void (*entry)(const void*, const detail::Block&);

  static void run_block(const void* erased, const detail::Block& block) {
    const InsideKernel marker;
    const auto& self = *static_cast<const QueuedKernel*>(erased);
    self.entry(self.object, block);
  }
};

/// AMD's event keeps a pointer to the stream that recorded it.
class RecordingStreams {
public:
  static RecordingStreams& instance() {
    static auto* const all = new RecordingStreams; // outlives every static owner
    return *all;
  }

  /// A null stream is never destroyed.
  void note_record(NativeEvent event, NativeStream stream) {
    const std::scoped_lock lock{mutex_};
    orphans_.erase(event);
    streams_.erase(event);
    if (stream != nullptr && backend::destroying_waits())
      streams_.emplace(event, stream);
  }

  void note_destroyed(NativeStream stream) {
    const std::scoped_lock lock{mutex_};
    std::erase_if(streams_,
                  [&](const auto& entry) { return entry.second == stream && orphans_.insert(entry.first).second; });
  }

  NativeEvent usable(NativeEvent event) {
    if (const std::scoped_lock lock{mutex_}; !orphans_.contains(event))
      return event;
    backend::fail_for_handle("an event was used after its stream had been destroyed, which AMD does not allow");
  }

private:
  std::mutex mutex_;
  std::unordered_map<NativeEvent, NativeStream> streams_;
  std::set<NativeEvent> orphans_;
};

} // namespace

bool inside_emulated_kernel() noexcept { return running_kernel; }

namespace backend {

StreamEngine& engine() { return machine() != nullptr ? machine_streams() : thread_streams(); }

/// Long delays are for a stream that was idle, so that others overtake it; short ones shuffle busy streams.
std::int64_t draw_delay_microseconds(bool is_stream_idle) {
  const std::uint64_t seed = emulation_options().seed.value_or(0);
  static std::mutex mutex;
  static std::mt19937_64 random{seed};
  static std::uint64_t seeded_with = seed;
  const std::scoped_lock lock{mutex};
  if (seeded_with != seed)
    random.seed(seed);
  seeded_with = seed;
  const std::uint64_t draw = random();
  const std::uint64_t longest = is_stream_idle ? 20'000 : 2'000;
  return static_cast<std::int64_t>(draw % 2 == 0 ? 0 : draw / 2 % longest);
}

void fail_for_handle(const char* text) {
  report_stray_error({ErrorCode::runtime, text});
  detail::fail(ErrorCode::runtime, text);
}

void synchronize_device() { engine().finish(current_device(), true); }

bool is_device_known_idle() { return engine().finish(current_device(), false); }

Status take_findings() {
  const std::string text = machine() != nullptr ? machine()->take_findings() : "";
  return text.empty() ? Status{} : Status{ErrorCode::kernel_fault, text};
}

/// Programs expect to run out of memory, and recover from it.
Status take_pending_error(std::string_view operation) {
  const MachineLink::Code code = machine() != nullptr ? machine()->take_last_error() : 0;
  return code == 0 || code == MachineLink::out_of_memory ? Status{} : describe_error(code, operation);
}

bool is_capturing(NativeStream stream) { return machine() != nullptr && machine()->is_capturing(stream); }

std::shared_ptr<void> capture(NativeStream, const std::function<void()>&) {
  detail::fail(ErrorCode::runtime, "the emulation times no graphs");
}

void replay(NativeStream, void*) { detail::fail(ErrorCode::runtime, "the emulation times no graphs"); }

NativeStream create_stream(int priority) { return engine().create_stream(std::clamp(priority, -1, 0)); }

void destroy_stream(NativeStream stream) noexcept {
  static_cast<void>(try_call([&] {
    if (destroying_waits() && !InsideCallback::active())
      synchronize(stream);
    engine().destroy_stream(stream);
    RecordingStreams::instance().note_destroyed(stream);
  }));
}

int stream_priority(NativeStream stream) { return engine().stream_priority(stream); }

bool is_done(NativeStream stream) { return engine().finish(stream, false); }

void synchronize(NativeStream stream) { engine().finish(stream, true); }

void wait(NativeStream stream, NativeEvent event) { engine().wait(stream, RecordingStreams::instance().usable(event)); }

void add_callback(NativeStream stream, Callback* callback) {
  engine().submit(stream, {{.name = "a callback", .is_callback = true}, [callback] { run_callback(callback, {}); }});
}

NativeEvent create_event(bool) { return engine().create_event(); }

void destroy_event(NativeEvent event) noexcept {
  engine().destroy_event(event);
  RecordingStreams::instance().note_record(event, nullptr);
}

void record(NativeStream stream, NativeEvent event) {
  engine().record(stream, event);
  RecordingStreams::instance().note_record(event, stream);
}

bool is_done(NativeEvent event) { return engine().finish(RecordingStreams::instance().usable(event), false); }

void synchronize(NativeEvent event) { engine().finish(RecordingStreams::instance().usable(event), true); }

std::optional<double> elapsed_milliseconds(NativeEvent start, NativeEvent stop) {
  return engine().elapsed_milliseconds(start, stop);
}

void note_operand(NativeStream stream, const void* pointer) {
  if (machine() != nullptr)
    engine().submit(stream, {{.name = "one of weft's calls",
                              .read = {pointer, 1},
                              .pointers = {static_cast<const void*>(&pointer), sizeof pointer}}});
}

void launch(const StreamRef& stream, const detail::ErasedKernel& kernel, detail::Grid grid) {
  const auto queued = std::make_shared<QueuedKernel>();
  std::memcpy(queued->object, kernel.object, kernel.bytes);
  queued->entry = kernel.host_entry;
  const std::shared_ptr<StreamState>& state = StreamAccess::state(stream);
  const auto run = [queued, grid, state] {
    try {
      detail::launch_erased(Cpu{}, {queued.get(), sizeof *queued, nullptr, &QueuedKernel::run_block}, grid);
    } catch (...) {
      state->report({ErrorCode::kernel_fault, "a kernel faulted: " + detail::current_exception_status().message()});
    }
  };
  engine().submit(state->handle, {{.name = "one of weft's kernels", .pointers = {kernel.object, kernel.bytes}}, run});
}

} // namespace backend
} // namespace weft
