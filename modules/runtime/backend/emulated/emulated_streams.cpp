// The emulation's streams, events and kernels. Each stream is a thread that works through a queue.
module;
#include <cstring>
#include <pthread.h>
module weft.runtime;
import weft.prelude.standard;
import :backend;
import :stream_state;

namespace weft {
namespace {

using Clock = std::chrono::steady_clock;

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
    watch_for_fork();
    std::call_once(started_, [&] { std::thread{[self = shared_from_this()] { self->serve(); }}.detach(); });
    const std::optional<std::uint64_t> seed = backend::emulation_options().seed;
    if (!seed)
      return push(std::move(task));
    return push([task = std::move(task), delay = draw_delay(*seed, has_finished(queued()))] {
      std::this_thread::sleep_for(delay);
      task();
    });
  }

  /// Makes the two queues wait for each other's earlier work from now on.
  void order_with(const std::shared_ptr<Queue>& other) {
    add_partner(other);
    other->add_partner(shared_from_this());
  }

  /// Holds later tasks back until the partners have finished what they have now.
  void wait_for_partners() {
    if (!has_partners_)
      return;
    const std::scoped_lock lock{partner_mutex_};
    for (Partner& partner : partners_)
      if (const auto queue = partner.queue.lock()) {
        const std::uint64_t count = queue->own_work_;
        if (count > partner.awaited && !queue->has_finished(count))
          submit([queue, count] { queue->wait_for(count); });
        partner.awaited = count;
      }
  }

  /// Submits a task that partners wait for.
  std::uint64_t submit_work(std::function<void()> task) {
    const std::uint64_t count = submit(std::move(task));
    own_work_ = count;
    return count;
  }

private:
  struct Partner {
    std::weak_ptr<Queue> queue;
    std::uint64_t awaited = 0;
  };

  void add_partner(const std::shared_ptr<Queue>& other) {
    const std::scoped_lock lock{partner_mutex_};
    std::erase_if(partners_, [](const Partner& partner) { return partner.queue.expired(); });
    partners_.push_back({other});
    has_partners_ = true;
  }

  std::once_flag started_;
  std::atomic<std::uint64_t> own_work_ = 0; ///< The number of its last task that is not a wait for a partner.
  std::atomic<bool> has_partners_ = false;
  std::mutex partner_mutex_;
  std::vector<Partner> partners_;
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
  NativeStream stream = nullptr;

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
    const InsideKernel marker;
    const auto& self = *static_cast<const QueuedKernel*>(erased);
    self.entry(self.object, block);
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

  bool contains(Handle handle) {
    const std::scoped_lock lock{mutex_};
    return objects_.contains(handle);
  }

  void remove(Handle handle) {
    const std::scoped_lock lock{mutex_};
    objects_.erase(handle);
  }

private:
  /// A real GPU would crash, so the error is also listed, in case a destructor swallows it.
  Object& find(Handle handle) {
    const auto found = objects_.find(handle);
    if (found != objects_.end())
      return found->second;
    constexpr const char* text = "the handle of a stream or an event was used after it had been destroyed";
    report_stray_error({ErrorCode::runtime, text});
    detail::fail(ErrorCode::runtime, text);
  }

  std::mutex mutex_;
  std::unordered_map<Handle, Object> objects_;
  std::uintptr_t last_ = 0;
};

auto& streams() { return Handles<NativeStream, LiveStream>::instance(); }
auto& events() { return Handles<NativeEvent, Record>::instance(); }

std::shared_ptr<Queue> queue_of(NativeStream stream) {
  check_not_forked();
  auto queue = stream != nullptr ? streams().get(stream).queue : DeviceQueues::of(current_device()).default_queue();
  queue->wait_for_partners();
  return queue;
}

/// AMD's event keeps a pointer to its stream.
Record usable_record(NativeEvent event) {
  Record record = events().get(event);
  if (record.stream != nullptr && backend::destroying_waits() && !streams().contains(record.stream)) {
    constexpr const char* text = "an event was used after its stream had been destroyed, which AMD does not allow";
    report_stray_error({ErrorCode::runtime, text});
    detail::fail(ErrorCode::runtime, text);
  }
  return record;
}

} // namespace

bool inside_emulated_kernel() noexcept { return running_kernel; }

namespace detail::emulation {

bool is_live(StreamHandle stream) { return stream == nullptr || streams().contains(stream); }
bool is_live(EventHandle event) { return events().contains(event); }
bool was_recorded(EventHandle event) { return events().get(event).time != nullptr; }

void run_as_kernel(const std::function<void()>& function) {
  const InsideKernel marker;
  function();
}

} // namespace detail::emulation

namespace backend {

void enqueue(NativeStream stream, std::function<void()> task) { queue_of(stream)->submit_work(std::move(task)); }

void order_with_default_stream(NativeStream stream) { queue_of(stream)->order_with(queue_of(nullptr)); }

void drain(int device) {
  if (!is_forked)
    DeviceQueues::of(device).drain();
}

void synchronize_device() { drain(current_device()); }

bool is_device_known_idle() { return DeviceQueues::of(current_device()).is_idle(); }

Status take_pending_error(std::string_view operation) {
  auto* const emulator = detail::kernel_emulator();
  return emulator != nullptr ? emulator->take_last_error(operation) : Status{};
}

bool is_capturing(NativeStream /*stream*/) { return false; }

std::shared_ptr<void> capture(NativeStream, const std::function<void()>&) {
  detail::fail(ErrorCode::runtime, "the emulation has no graphs");
}

void replay(NativeStream, void*) { detail::fail(ErrorCode::runtime, "the emulation has no graphs"); }

NativeStream create_stream(int priority) {
  check_not_forked();
  return streams().add({DeviceQueues::of(current_device()).add(), std::clamp(priority, -1, 0)});
}

void destroy_stream(NativeStream stream) noexcept {
  static_cast<void>(try_call([&] {
    if (destroying_waits() && !InsideCallback::active())
      synchronize(stream);
    queue_of(stream)->close();
    streams().remove(stream);
  }));
}

int stream_priority(NativeStream stream) { return stream != nullptr ? streams().get(stream).priority : 0; }

bool is_done(NativeStream stream) {
  const auto queue = queue_of(stream);
  return queue->has_finished(queue->queued());
}

void synchronize(NativeStream stream) {
  const auto queue = queue_of(stream);
  queue->wait_for(queue->queued());
}

void wait(NativeStream stream, NativeEvent event) {
  const auto queue = queue_of(stream);
  if (const Record record = usable_record(event); !record.is_done())
    queue->submit_work([record] { record.wait(); });
}

void add_callback(NativeStream stream, Callback* callback) {
  enqueue(stream, [callback] { run_callback(callback, {}); });
}

NativeEvent create_event(bool) { return events().add({}); }

void destroy_event(NativeEvent event) noexcept {
  if (!is_forked)
    events().remove(event);
}

void record(NativeStream stream, NativeEvent event) {
  Record record{.queue = nullptr, .time = std::make_shared<Clock::time_point>(Clock::now()), .stream = stream};
  // On an idle stream the time is now, not whenever its thread next wakes.
  if (!is_done(stream)) {
    record.queue = queue_of(stream);
    record.count = record.queue->submit([time = record.time] { *time = Clock::now(); });
  }
  events().set(event, std::move(record));
}

bool is_done(NativeEvent event) { return usable_record(event).is_done(); }

void synchronize(NativeEvent event) { usable_record(event).wait(); }

std::optional<double> elapsed_milliseconds(NativeEvent start, NativeEvent stop) {
  const Record first = events().get(start);
  const Record second = events().get(stop);
  if (!first.is_done() || !second.is_done())
    return std::nullopt;
  return std::chrono::duration<double, std::milli>{*second.time - *first.time}.count();
}

void launch(const StreamRef& stream, const detail::ErasedKernel& kernel, detail::Grid grid) {
  const auto queued = std::make_shared<QueuedKernel>();
  std::memcpy(queued->object, kernel.object, kernel.bytes);
  queued->entry = kernel.host_entry;
  const std::shared_ptr<StreamState>& state = StreamAccess::state(stream);
  if (auto* const emulator = detail::kernel_emulator())
    emulator->note_pointers(state->handle, kernel.object, kernel.bytes);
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
