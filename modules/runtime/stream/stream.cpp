module weft.runtime;
import weft.prelude.standard;
import :backend;
import :stream_state;

namespace weft {
namespace {

thread_local const ScopedStream* innermost_scope = nullptr;

Status take_reported_error(StreamState& state) {
  const std::scoped_lock lock{state.error_mutex};
  state.has_error = false;
  return std::exchange(state.error, {});
}

StreamRef open_stream(const StreamOptions& options) {
  check_outside_callback("Stream");
  const int device = current_device();
  return StreamAccess::refer_to(std::make_shared<StreamState>(backend::create_stream(options.priority), device, true));
}

void close_stream(const StreamRef& stream) noexcept {
  StreamState* const state = StreamAccess::state(stream).get();
  if (state == nullptr)
    return;
  if (StreamAccess::state(stream).use_count() > 1) {
    // Memory may still be freed behind this stream's work, so a last fence stands in for the handle.
    const std::scoped_lock lock{state->mutex};
    constexpr auto forever = std::numeric_limits<std::uint64_t>::max();
    if (try_call([&] { state->record_fence(); }))
      state->fence_epoch = forever;
    else
      state->mark_finished(forever); // a stream that cannot record has stopped
    state->open = false;
  }
  if (state->owns_handle)
    backend::destroy_stream(state->handle);
  if (!InsideCallback::active())
    destroy_retired_callbacks();
}

} // namespace

StreamState::~StreamState() {
  if (fence != nullptr)
    backend::destroy_event(fence);
}

void StreamState::report(Status failure) {
  const std::scoped_lock lock{error_mutex};
  if (!has_error.exchange(true))
    error = std::move(failure);
}

void StreamState::end_wait(std::uint64_t begun) {
  mark_finished(begun);
  destroy_retired_callbacks();
  if (has_error) [[unlikely]]
    take_reported_error(*this).throw_if_failed();
}

StreamState& StreamAccess::open(const StreamRef& stream, const char* operation) {
  check_outside_callback(operation);
  check(detail::is_open(stream), "{}: the stream has been destroyed or moved from", operation);
  return *stream.state_;
}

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
}

NativeEvent Event::native_handle() const {
  check_outside_callback("Event");
  check(handle_ != nullptr, "the event has been moved from");
  return handle_;
}

bool Event::is_done() const { return backend::is_done(native_handle()); }

void Event::synchronize() const { backend::synchronize(native_handle()); }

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

void StreamRef::synchronize() const {
  StreamState& state = StreamAccess::open(*this, "synchronize");
  const OnDevice on_device{state.device};
  const std::uint64_t epoch = state.advance();
  backend::synchronize(state.handle);
  state.end_wait(epoch);
}

bool StreamRef::is_done() const {
  const StreamState& state = StreamAccess::open(*this, "is_done");
  const OnDevice on_device{state.device};
  return backend::is_done(state.handle);
}

Status StreamRef::take_error() const {
  StreamState& state = StreamAccess::open(*this, "take_error");
  if (const auto queried = try_call([&] { return is_done(); }); !queried)
    state.report(queried.status());
  return take_reported_error(state);
}

void StreamRef::record(Event& event) const {
  const StreamState& state = StreamAccess::open(*this, "record");
  check(event.device() == state.device, "record: the event is on device {} and the stream on device {}", event.device(),
        state.device);
  const OnDevice on_device{state.device};
  backend::record(state.handle, event.native_handle());
  StreamAccess::recorded(event) = true;
}

void StreamRef::wait(const Event& event) const {
  const StreamState& state = StreamAccess::open(*this, "wait");
  const OnDevice on_device{state.device};
  backend::wait(state.handle, event.native_handle());
}

void StreamRef::enqueue(std::unique_ptr<Callback> callback) const {
  const StreamState& state = StreamAccess::open(*this, "add_callback");
  // The list is written by another core, so it is emptied in batches.
  if (thread_local unsigned queued = 0; ++queued % 64 == 0)
    destroy_retired_callbacks();
  const OnDevice on_device{state.device};
  callback->state = state_;
  backend::add_callback(state.handle, callback.get());
  static_cast<void>(callback.release()); // NOLINT(bugprone-unused-return-value): the stream has it now
}

int StreamRef::device() const {
  check(state_ != nullptr, "device: the stream has been moved from");
  return state_->device;
}

int StreamRef::priority() const {
  const StreamState& state = StreamAccess::open(*this, "priority");
  const OnDevice on_device{state.device};
  return backend::stream_priority(state.handle);
}

NativeStream StreamRef::native_handle() const { return StreamAccess::open(*this, "native_handle").handle; }

Stream::Stream(const StreamOptions& options) : StreamRef{open_stream(options)} {}

Stream& Stream::operator=(Stream&& other) noexcept {
  Stream taken{std::move(other)};
  std::swap<StreamRef>(*this, taken);
  return *this;
}

Stream::~Stream() { close_stream(*this); }

Stream Stream::borrow(NativeStream handle, int device) {
  const ScopedDevice valid{device};
  return Stream{StreamAccess::refer_to(std::make_shared<StreamState>(handle, device, false))};
}

ScopedStream::ScopedStream(StreamRef stream)
    : stream_{std::move(stream)}, device_{StreamAccess::open(stream_, "ScopedStream").device},
      outer_{std::exchange(innermost_scope, this)} {}

ScopedStream::~ScopedStream() { innermost_scope = outer_; }

StreamRef default_stream(int device) {
  static auto* const states = [] {
    auto* const all = new std::array<std::optional<StreamState>, backend::max_devices>;
    for (int index = 0; auto& state : *all)
      state.emplace(nullptr, index++, false);
    return all;
  }();
  check(device >= 0 && device < device_count(), "default_stream: there is no device {}", device);
  // Without an owner, copies of the reference need no atomic count.
  return StreamAccess::refer_to({std::shared_ptr<void>{}, (*states)[device].operator->()});
}

StreamRef current_stream() {
  const int device = current_device();
  for (const ScopedStream* scope = innermost_scope; scope != nullptr; scope = StreamAccess::outer(*scope))
    if (StreamAccess::stream(*scope).device() == device)
      return StreamAccess::stream(*scope);
  return default_stream(device);
}

void synchronize() { current_stream().synchronize(); }

} // namespace weft
