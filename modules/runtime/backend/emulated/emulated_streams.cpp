// The emulation's streams, events and kernels. Each stream is a thread that works through a queue.
module;
#include <cstring>
module weft.runtime;
import weft.prelude.standard;
import :backend;
import :stream_state;

namespace weft {
namespace {

using Clock = std::chrono::steady_clock;

thread_local bool running_kernel = false;

/// Long delays are for a stream that was idle, so that others overtake it; short ones shuffle busy streams.
std::chrono::microseconds draw_delay(std::uint64_t seed, bool is_idle) {
  static std::mutex mutex;
  static std::mt19937_64 random{seed};
  static std::uint64_t seeded_with = seed;
  const std::scoped_lock lock{mutex};
  if (seeded_with != seed)
    random.seed(seed);
  seeded_with = seed;
  const std::uint64_t draw = random();
  const std::uint64_t longest = is_idle ? 20'000 : 2'000;
  return std::chrono::microseconds{draw % 2 == 0 ? 0 : draw / 2 % longest};
}

/// The work of one stream. Its thread starts with the first task, and ends once the queue is closed and empty.
class Queue : public detail::TaskQueue, public std::enable_shared_from_this<Queue> {
public:
  /// Returns the number of tasks queued so far, this one included.
  std::uint64_t submit(std::function<void()> task) {
    std::call_once(started_, [&] { std::thread{[self = shared_from_this()] { self->serve(); }}.detach(); });
    const std::optional<std::uint64_t> seed = backend::emulation_options().seed;
    if (!seed)
      return push(std::move(task));
    return push([task = std::move(task), delay = draw_delay(*seed, has_finished(queued()))] {
      std::this_thread::sleep_for(delay);
      task();
    });
  }

private:
  std::once_flag started_;
};

/// The queues of one device, with those of destroyed streams that still have work.
class DeviceQueues {
public:
  static DeviceQueues& of(int device) {
    static auto* const all = new std::array<DeviceQueues, backend::max_devices>; // outlives every static owner
    return (*all)[device];
  }

  std::shared_ptr<Queue> add() {
    const std::scoped_lock lock{mutex_};
    std::erase_if(queues_, [](const auto& queue) { return queue.expired(); });
    auto queue = std::make_shared<Queue>();
    queues_.push_back(queue);
    return queue;
  }

  void drain() {
    std::unique_lock lock{mutex_};
    const auto queues = queues_;
    lock.unlock();
    for (const auto& weak : queues)
      if (const auto queue = weak.lock())
        queue->wait_for(queue->queued());
  }

  [[nodiscard]] Queue& default_queue() const { return *default_queue_; }

private:
  std::mutex mutex_;
  std::vector<std::weak_ptr<Queue>> queues_;
  std::shared_ptr<Queue> default_queue_ = add();
};

/// One record of an event. It is done when its queue has finished `count` tasks.
struct Record {
  std::shared_ptr<Queue> queue;
  std::uint64_t count = 0;
  std::shared_ptr<Clock::time_point> time;

  [[nodiscard]] bool is_done() const { return queue == nullptr || queue->has_finished(count); }
  void wait() const {
    if (queue != nullptr)
      queue->wait_for(count);
  }
};

/// A kernel's own copy of its arguments, which it runs with device views readable.
struct QueuedKernel {
  alignas(64) std::byte object[detail::max_kernel_bytes];
  void (*entry)(const void*, const detail::Block&);

  static void run_block(const void* erased, const detail::Block& block) {
    struct Marker {
      Marker() noexcept { running_kernel = true; }
      ~Marker() { running_kernel = false; }
    } const marker;
    const InsideCallback no_runtime_calls;
    const auto& self = *static_cast<const QueuedKernel*>(erased);
    self.entry(self.object, block);
  }
};

} // namespace

struct EmulatedStream {
  std::shared_ptr<Queue> queue;
  int priority;
};

struct EmulatedEvent {
  Record latest() {
    const std::scoped_lock lock{mutex};
    return record;
  }

  std::mutex mutex;
  Record record;
};

bool inside_emulated_kernel() noexcept { return running_kernel; }

namespace backend {
namespace {

Queue& queue_of(NativeStream stream) {
  return stream != nullptr ? *stream->queue : DeviceQueues::of(current_device()).default_queue();
}

} // namespace

void enqueue(NativeStream stream, std::function<void()> task) { queue_of(stream).submit(std::move(task)); }

void drain(int device) { DeviceQueues::of(device).drain(); }

NativeStream create_stream(int priority) {
  return new EmulatedStream{DeviceQueues::of(current_device()).add(), std::clamp(priority, -1, 0)};
}

void destroy_stream(NativeStream stream) noexcept {
  stream->queue->close();
  delete stream;
}

int stream_priority(NativeStream stream) { return stream != nullptr ? stream->priority : 0; }

bool is_done(NativeStream stream) { return queue_of(stream).has_finished(queue_of(stream).queued()); }

void synchronize(NativeStream stream) { queue_of(stream).wait_for(queue_of(stream).queued()); }

void wait(NativeStream stream, NativeEvent event) {
  if (const Record record = event->latest(); !record.is_done())
    enqueue(stream, [record] { record.wait(); });
}

void add_callback(NativeStream stream, Callback* callback) {
  enqueue(stream, [callback] { run_callback(callback, {}); });
}

NativeEvent create_event(bool) { return new EmulatedEvent; }

void destroy_event(NativeEvent event) noexcept { delete event; }

void record(NativeStream stream, NativeEvent event) {
  Record record{.queue = nullptr, .time = std::make_shared<Clock::time_point>(Clock::now())};
  // On an idle stream the time is now, not whenever its thread next wakes.
  if (!is_done(stream)) {
    record.queue = queue_of(stream).shared_from_this();
    record.count = record.queue->submit([time = record.time] { *time = Clock::now(); });
  }
  const std::scoped_lock lock{event->mutex};
  event->record = std::move(record);
}

bool is_done(NativeEvent event) { return event->latest().is_done(); }

void synchronize(NativeEvent event) { event->latest().wait(); }

std::optional<double> elapsed_milliseconds(NativeEvent start, NativeEvent stop) {
  const Record first = start->latest();
  const Record second = stop->latest();
  if (!first.is_done() || !second.is_done())
    return std::nullopt;
  return std::chrono::duration<double, std::milli>{*second.time - *first.time}.count();
}

void launch(const StreamRef& stream, const detail::ErasedKernel& kernel, detail::Grid grid) {
  const auto queued = std::make_shared<QueuedKernel>();
  std::memcpy(queued->object, kernel.object, kernel.bytes);
  queued->entry = kernel.host_entry;
  const std::shared_ptr<StreamState>& state = StreamAccess::state(stream);
  enqueue(state->handle, [queued, grid, state] {
    try {
      detail::launch_erased(Cpu{}, {queued.get(), sizeof *queued, nullptr, &QueuedKernel::run_block}, grid);
    } catch (...) {
      state->report({ErrorCode::kernel_fault, "a kernel faulted: " + detail::current_exception_status().message()});
    }
  });
}

} // namespace backend
} // namespace weft
