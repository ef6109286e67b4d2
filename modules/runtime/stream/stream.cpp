module weft.runtime;
import weft.prelude.standard;
import :backend;
import :stream_state;

namespace weft {
namespace {

thread_local const ScopedStream* innermost_scope = nullptr;

StreamRef open_stream(const StreamOptions& options) {
  check_outside_callback("Stream");
  const int device = current_device();
  return StreamAccess::refer_to(std::make_shared<StreamState>(backend::create_stream(options.priority), device, true));
}

void close_stream(const StreamRef& stream) noexcept {
  StreamState* const state = StreamAccess::state(stream).get();
  if (state == nullptr)
    return;
  state->open = false;
  state->drop_user(StreamAccess::state(stream).use_count() > 1);
  // The owner of a borrowed handle may destroy it next.
  if (!state->owns_handle)
    state->released.wait(false);
  if (!InsideCallback::active())
    destroy_retired_callbacks();
}

StreamState& open_state(const StreamRef& stream, const char* operation) {
  check_outside_callback(operation);
  check(detail::is_open(stream), "{}: the stream has been destroyed or moved from", operation);
  return *StreamAccess::state(stream);
}

} // namespace

StreamState::~StreamState() {
  // A `Stream` that was moved into a `StreamRef` has left the handle to its last reference.
  if (owns_handle && !releasing)
    backend::destroy_stream(handle);
  if (fence != nullptr)
    backend::destroy_event(fence);
}

void StreamState::drop_user(bool is_referred_to) noexcept {
  if (users.fetch_sub(1) > 1 || releasing.exchange(true))
    return;
  if (is_referred_to) {
    // Memory may still be freed behind this stream's work, so a last fence stands in for the handle.
    // Where no event outlives its stream, a wait does.
    const bool has_waited = backend::destroying_waits() && !InsideCallback::active();
    if (has_waited)
      static_cast<void>(try_call([&] {
        const OnDevice on_device{device};
        backend::synchronize(handle);
      }));
    const std::scoped_lock lock{mutex};
    if (!has_waited && try_call([&] { record_fence(); }))
      fence_epoch = forever;
    else
      mark_finished(forever); // a stream that cannot record has stopped too
  }
  if (owns_handle)
    backend::destroy_stream(handle);
  released = true;
  released.notify_all();
}

void StreamState::end_wait(std::uint64_t begun) {
  mark_finished(begun);
  destroy_retired_callbacks();
  take_error().throw_if_failed();
}

// A null handle is the default stream, which is never destroyed, so the threads that share it need not count.
StreamUse::StreamUse(const StreamRef& stream, const char* operation)
    : operation_{operation}, state_{open_state(stream, operation)} {
  if (state_.handle != nullptr && !state_.try_add_user()) [[unlikely]]
    open_state(stream, operation); // it has been closed meanwhile, so this throws
}

StreamUse::~StreamUse() {
  if (state_.handle != nullptr)
    state_.drop_user(true);
}

void StreamUse::refuse_capture() const {
  check(!backend::is_capturing(state_.handle),
        "{}: the stream is being captured into a graph, which cannot hold a call that waits or allocates memory",
        operation_);
}

bool detail::is_capturing(const StreamRef& stream) {
  const StreamUse state{stream, "launch"};
  const OnDevice on_device{state->device};
  return backend::is_capturing(state->handle);
}

void detail::check_not_capturing(const StreamRef& stream, const char* operation) {
  if constexpr (!Gpu::is_emulated) {
    const StreamUse state{stream, operation};
    const OnDevice on_device{state->device};
    state.refuse_capture();
  }
}

void StreamRef::synchronize() const {
  std::uint64_t epoch = 0;
  {
    const StreamUse state{*this, "synchronize"};
    const OnDevice on_device{state->device};
    state.refuse_capture();
    epoch = state->advance();
    backend::synchronize(state->handle);
  }
  state_->end_wait(epoch);
}

bool StreamRef::is_done() const {
  const StreamUse state{*this, "is_done"};
  const OnDevice on_device{state->device};
  state.refuse_capture();
  return backend::is_done(state->handle);
}

Status StreamRef::take_error() const {
  detail::check_not_capturing(*this, "take_error");
  StreamState& state = open_state(*this, "take_error");
  if (const auto queried = try_call([&] { return is_done(); }); !queried)
    state.report(queried.status());
  return state.take_error();
}

void StreamRef::enqueue(std::unique_ptr<Callback> callback) const {
  // The list is written by another core, so it is emptied in batches.
  if (thread_local unsigned queued = 0; ++queued % 64 == 0 && !InsideCallback::active())
    destroy_retired_callbacks();
  const StreamUse state{*this, "add_callback"};
  const OnDevice on_device{state->device};
  state.refuse_capture();
  callback->state = state_;
  backend::add_callback(state->handle, callback.get());
  static_cast<void>(callback.release()); // NOLINT(bugprone-unused-return-value): the stream has it now
}

int StreamRef::device() const {
  check(state_ != nullptr, "device: the stream has been moved from");
  return state_->device;
}

int StreamRef::priority() const {
  const StreamUse state{*this, "priority"};
  const OnDevice on_device{state->device};
  return backend::stream_priority(state->handle);
}

NativeStream StreamRef::native_handle() const { return open_state(*this, "native_handle").handle; }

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
    : stream_{std::move(stream)}, device_{open_state(stream_, "ScopedStream").device},
      outer_{std::exchange(innermost_scope, this)} {}

ScopedStream::ScopedStream(Stream&& stream) : ScopedStream{StreamRef{std::as_const(stream)}} {
  owned_.emplace(std::move(stream));
}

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
