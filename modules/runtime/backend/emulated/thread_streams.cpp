// The emulation's streams in a program without kernels of its own. Each is a thread that works through a queue.
module;
#include <pthread.h>
module weft.runtime;
import weft.prelude.standard;
import :backend;
import :engine;

namespace weft::backend {
namespace {

using Clock = std::chrono::steady_clock;

/// Set in a child that was forked after a stream's thread had started. It has none of those threads.
std::atomic<bool> is_forked = false;

void check_not_forked() {
  if (is_forked) [[unlikely]]
    detail::fail(ErrorCode::runtime,
                 "a forked child cannot use the GPU, which its parent has used; start a new program in it");
}

void watch_for_fork() {
  [[maybe_unused]] static const int result = pthread_atfork(nullptr, nullptr, [] { is_forked = true; });
}

/// The work of one stream. Its thread starts with the first task, and ends once the queue is closed and empty.
class Queue : public detail::TaskQueue, public std::enable_shared_from_this<Queue> {
public:
  /// Returns the number of tasks queued so far, this one included.
  std::uint64_t submit(std::function<void()> task) {
    watch_for_fork();
    std::call_once(started_, [&] { std::thread{[self = shared_from_this()] { self->serve(); }}.detach(); });
    if (!emulation_options().seed)
      return push(std::move(task));
    return push([task = std::move(task), delay = draw_delay_microseconds(has_finished(queued()))] {
      std::this_thread::sleep_for(std::chrono::microseconds{delay});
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
    static auto* const all = new std::array<DeviceQueues, max_devices>; // outlives every static owner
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

  [[nodiscard]] bool is_idle() {
    const std::scoped_lock lock{mutex_};
    for (const auto& weak : queues_)
      if (const auto queue = weak.lock(); queue != nullptr && !queue->has_finished(queue->queued()))
        return false;
    return true;
  }

  [[nodiscard]] std::shared_ptr<Queue> default_queue() const { return default_queue_; }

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

struct LiveStream {
  std::shared_ptr<Queue> queue;
  int priority;
};

/// The objects behind the handles of one kind. A handle is a number that is never used again, so a stale one is caught.
template <class Handle, class Object>
class Handles {
public:
  static Handles& instance() {
    static auto* const handles = new Handles; // outlives every static owner
    return *handles;
  }

  Handle add(Object object) {
    check_not_forked();
    const std::scoped_lock lock{mutex_};
    ++last_;
    return objects_.emplace(reinterpret_cast<Handle>(last_), std::move(object)).first->first;
  }

  Object get(Handle handle) {
    check_not_forked();
    const std::scoped_lock lock{mutex_};
    return find(handle);
  }

  void set(Handle handle, Object object) {
    const std::scoped_lock lock{mutex_};
    find(handle) = std::move(object);
  }

  void remove(Handle handle) {
    const std::scoped_lock lock{mutex_};
    objects_.erase(handle);
  }

private:
  Object& find(Handle handle) {
    const auto found = objects_.find(handle);
    if (found == objects_.end())
      fail_for_handle();
    return found->second;
  }

  std::mutex mutex_;
  std::unordered_map<Handle, Object> objects_;
  std::uintptr_t last_ = 0;
};

auto& streams() { return Handles<NativeStream, LiveStream>::instance(); }
auto& events() { return Handles<NativeEvent, Record>::instance(); }

std::shared_ptr<Queue> queue_of(NativeStream stream) {
  check_not_forked();
  return stream != nullptr ? streams().get(stream).queue : DeviceQueues::of(current_device()).default_queue();
}

class ThreadStreams final : public StreamEngine {
public:
  NativeStream create_stream(int priority) override {
    check_not_forked();
    return streams().add({DeviceQueues::of(current_device()).add(), priority});
  }

  void destroy_stream(NativeStream stream) override {
    queue_of(stream)->close();
    streams().remove(stream);
  }

  int stream_priority(NativeStream stream) override { return stream != nullptr ? streams().get(stream).priority : 0; }

  void submit(NativeStream stream, Job job) override { queue_of(stream)->submit(std::move(job.run)); }

  NativeEvent create_event() override { return events().add({}); }

  void destroy_event(NativeEvent event) noexcept override {
    if (!is_forked)
      events().remove(event);
  }

  void record(NativeStream stream, NativeEvent event) override {
    Record record{.queue = nullptr, .time = std::make_shared<Clock::time_point>(Clock::now())};
    // On an idle stream the time is now, not whenever its thread next wakes.
    if (!finish(stream, false)) {
      record.queue = queue_of(stream);
      record.count = record.queue->submit([time = record.time] { *time = Clock::now(); });
    }
    events().set(event, std::move(record));
  }

  void wait(NativeStream stream, NativeEvent event) override {
    const auto queue = queue_of(stream);
    if (const Record record = events().get(event); !record.is_done())
      queue->submit([record] { record.wait(); });
  }

  std::optional<double> elapsed_milliseconds(NativeEvent start, NativeEvent stop) override {
    const Record first = events().get(start);
    const Record second = events().get(stop);
    if (!first.is_done() || !second.is_done())
      return std::nullopt;
    return std::chrono::duration<double, std::milli>{*second.time - *first.time}.count();
  }

  bool finish(NativeStream stream, bool waits) override {
    const auto queue = queue_of(stream);
    if (waits)
      queue->wait_for(queue->queued());
    return waits || queue->has_finished(queue->queued());
  }

  bool finish(NativeEvent event, bool waits) override {
    const Record record = events().get(event);
    if (waits)
      record.wait();
    return record.is_done();
  }

  bool finish(int device, bool waits) override {
    if (waits && !is_forked)
      DeviceQueues::of(device).drain();
    return waits || DeviceQueues::of(device).is_idle();
  }
};

} // namespace

StreamEngine& thread_streams() {
  static auto* const engine = new ThreadStreams; // outlives every static owner
  return *engine;
}

} // namespace weft::backend
