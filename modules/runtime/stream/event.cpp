module weft.runtime;
import weft.prelude.standard;
import :backend;
import :stream_state;

namespace weft {
namespace {

/// For each event's `recorded_on`, since one thread may record an event while another waits for it.
std::mutex recording_mutex;

/// Returns the stream of the latest record, where the event's handle depends on it.
std::shared_ptr<StreamState> stream_behind(const Event& event) {
  if (!backend::destroying_waits())
    return nullptr;
  const std::scoped_lock lock{recording_mutex};
  return StreamAccess::recorded_on(event);
}

/// One call on an event.
struct EventUse {
  explicit EventUse(const Event& event) : handle{event.native_handle()}, stream{stream_behind(event)} {}

  /// Returns true if the stream has been destroyed with all its work done. Waits for it if it is ending.
  [[nodiscard]] bool has_ended_with_stream() const {
    return hold.wait_if_lost() && stream->finished == StreamState::forever;
  }

  NativeEvent handle;
  std::shared_ptr<StreamState> stream;
  StreamHold hold{stream.get()};
};

} // namespace

Event::Event(const EventOptions& options) : device_{current_device()}, timing_{options.timing} {
  check_outside_callback("Event");
  handle_ = backend::create_event(options.timing);
}

Event& Event::operator=(Event&& other) noexcept {
  Event{std::move(other)}.swap(*this);
  return *this;
}

Event::~Event() {
  if (handle_ != nullptr)
    backend::destroy_event(handle_);
}

void Event::swap(Event& other) noexcept {
  std::swap(handle_, other.handle_);
  std::swap(device_, other.device_);
  std::swap(timing_, other.timing_);
  std::swap(recorded_, other.recorded_);
  std::swap(recorded_on_, other.recorded_on_);
}

NativeEvent Event::native_handle() const {
  check_outside_callback("Event");
  check(handle_ != nullptr, "the event has been moved from");
  return handle_;
}

bool Event::is_done() const {
  const EventUse use{*this};
  return !use.hold.is_ending() && (use.has_ended_with_stream() || backend::is_done(use.handle));
}

void Event::synchronize() const {
  if (const EventUse use{*this}; !use.has_ended_with_stream())
    backend::synchronize(use.handle);
}

std::chrono::duration<double, std::milli> elapsed_time(const Event& start, const Event& stop) {
  check(StreamAccess::can_time(start) && StreamAccess::can_time(stop),
        "elapsed_time: both events must have timing, and must have been recorded");
  check(start.device() == stop.device(), "elapsed_time: the events are on devices {} and {}", start.device(),
        stop.device());
  const auto milliseconds = backend::elapsed_milliseconds(start.native_handle(), stop.native_handle());
  if (!milliseconds)
    detail::fail(ErrorCode::invalid_argument, "elapsed_time: an event is not done; synchronize it first");
  return std::chrono::duration<double, std::milli>{*milliseconds};
}

void StreamRef::record(Event& event) const {
  const StreamUse state{*this, "record"};
  check(event.device() == state->device, "record: the event is on device {} and the stream on device {}",
        event.device(), state->device);
  const OnDevice on_device{state->device};
  backend::record(state->handle, event.native_handle());
  StreamAccess::recorded(event) = true;
  if (backend::destroying_waits()) {
    std::shared_ptr<StreamState> earlier; // let go outside the lock
    const std::scoped_lock lock{recording_mutex};
    earlier = std::exchange(StreamAccess::recorded_on(event), state_);
  }
}

void StreamRef::wait(const Event& event) const {
  const StreamUse state{*this, "wait"};
  const OnDevice on_device{state->device};
  if (const EventUse use{event}; !use.has_ended_with_stream())
    backend::wait(state->handle, use.handle);
}

} // namespace weft
