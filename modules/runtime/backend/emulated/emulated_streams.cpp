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

class Queue : public std::enable_shared_from_this<Queue> {
public:
  /// Returns the number of tasks queued so far, this one included.
  std::uint64_t push(std::function<void()> task) {
    const std::optional<std::uint64_t> seed = backend::emulation_options().seed;
    const std::scoped_lock lock{mutex_};
    tasks_.push_back({std::move(task), seed ? draw_delay(*seed) : std::chrono::microseconds{}});
    if (!std::exchange(has_thread_, true))
      std::thread{[self = shared_from_this()] { self->work(); }}.detach();
    task_queued_.notify_one();
    return ++queued_;
  }

  /// Lets the thread end once the queue is empty.
  void close() {
    const std::scoped_lock lock{mutex_};
    closed_ = true;
    task_queued_.notify_one();
  }

  std::uint64_t queued() {
    const std::scoped_lock lock{mutex_};
    return queued_;
  }

  bool has_finished(std::uint64_t count) {
    const std::scoped_lock lock{mutex_};
    return finished_ >= count;
  }

  void wait_for(std::uint64_t count) {
    std::unique_lock lock{mutex_};
    task_finished_.wait(lock, [&] { return finished_ >= count; });
  }

private:
  struct Task {
    std::function<void()> run;
    std::chrono::microseconds delay;
  };

  /// Long delays are for a stream that was idle, so that others overtake it; short ones shuffle busy streams.
  std::chrono::microseconds draw_delay(std::uint64_t seed) {
    static std::mutex mutex;
    static std::mt19937_64 random{seed};
    static std::uint64_t seeded_with = seed;
    const std::scoped_lock lock{mutex};
    if (std::exchange(seeded_with, seed) != seed)
      random.seed(seed);
    const std::uint64_t draw = random();
    const std::uint64_t longest = finished_ == queued_ ? 20'000 : 2'000;
    return std::chrono::microseconds{draw % 2 == 0 ? 0 : draw / 2 % longest};
  }

  void work() {
    std::unique_lock lock{mutex_};
    for (;;) {
      task_queued_.wait(lock, [&] { return closed_ || !tasks_.empty(); });
      if (tasks_.empty())
        return;
      {
        const Task task = std::move(tasks_.front());
        tasks_.pop_front();
        lock.unlock();
        std::this_thread::sleep_for(task.delay);
        task.run();
      }
      lock.lock();
      ++finished_;
      task_finished_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable task_queued_;
  std::condition_variable task_finished_;
  std::deque<Task> tasks_;
  std::uint64_t queued_ = 0;
  std::uint64_t finished_ = 0;
  bool has_thread_ = false;
  bool closed_ = false;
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

void enqueue(NativeStream stream, std::function<void()> task) { queue_of(stream).push(std::move(task)); }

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
    record.count = record.queue->push([time = record.time] { *time = Clock::now(); });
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
