module weft.runtime;
import weft.prelude.standard;
import :backend;
import :stream_state;

namespace weft {
namespace {

StreamState& state_of(const StreamRef& stream) noexcept { return *StreamAccess::state(stream); }

/// Returns the epoch of a fence that covers `epoch`, recording one if need be. Needs the stream's mutex.
std::uint64_t fence_covering(StreamState& state, std::uint64_t epoch) {
  if (epoch >= state.fence_epoch)
    state.record_fence();
  return state.fence_epoch;
}

/// The asynchronous copies of host memory that have not been seen to finish, by their first byte.
class HostCopies {
public:
  static HostCopies& instance() {
    static auto* const copies = new HostCopies; // outlives every static owner
    return *copies;
  }

  void add(const StreamRef& stream, const void* address) {
    std::unique_lock lock{mutex_};
    points_.insert_or_assign({address, &state_of(stream)}, detail::StreamPoint{stream});
    empty_.store(false, std::memory_order_release);
    if (points_.size() < sweep_size_)
      return;

    // Asking the runtime may wait for a callback, and a callback may free pinned memory, which takes the lock.
    std::map<const void*, detail::StreamPoint> one_per_stream;
    for (const auto& [key, point] : points_)
      one_per_stream.try_emplace(key.second, point.stream());
    lock.unlock();
    for (const auto& [state, point] : one_per_stream)
      static_cast<void>(point.is_done());
    lock.lock();
    std::erase_if(points_, [](const auto& entry) { return entry.second.is_known_done(); });
    sweep_size_ = 2 * points_.size() + smallest_sweep;
  }

  [[nodiscard]] bool empty() const noexcept { return empty_.load(std::memory_order_acquire); }

  std::vector<detail::StreamPoint> take(const void* block, std::size_t bytes) {
    std::vector<detail::StreamPoint> pending;
    if (empty())
      return pending;
    const std::scoped_lock lock{mutex_};
    const auto end = points_.lower_bound({static_cast<const std::byte*>(block) + bytes, nullptr});
    for (auto entry = points_.lower_bound({block, nullptr}); entry != end; entry = points_.erase(entry))
      if (!entry->second.is_known_done())
        pending.push_back(entry->second);
    empty_.store(points_.empty(), std::memory_order_release);
    return pending;
  }

private:
  static constexpr std::size_t smallest_sweep = 256;

  std::mutex mutex_;
  std::map<std::pair<const void*, const void*>, detail::StreamPoint> points_;
  std::atomic<bool> empty_ = true;
  std::size_t sweep_size_ = smallest_sweep;
};

} // namespace

void StreamState::mark_finished(std::uint64_t up_to) noexcept {
  for (std::uint64_t seen = finished; seen < up_to && !finished.compare_exchange_weak(seen, up_to);) {
  }
}

bool StreamState::try_add_user() noexcept {
  int count = users;
  while (count > 0 && !users.compare_exchange_weak(count, count + 1)) {
  }
  return count > 0;
}

void StreamState::record_fence() {
  const OnDevice on_device{device};
  check(!backend::is_capturing(handle), "cannot wait for a stream that is being captured into a graph");
  if (fence == nullptr)
    fence = backend::create_event(false);
  const std::uint64_t covered = advance();
  backend::record(handle, fence);
  fence_epoch = covered;
}

namespace detail {

std::uint64_t StreamPoint::now(const StreamRef& stream) noexcept { return state_of(stream).epoch; }

bool StreamPoint::is_known_done() const noexcept { return epoch_ < state_of(stream_).finished; }

bool StreamPoint::is_done() const {
  if (is_known_done() || InsideCallback::active())
    return is_known_done();
  StreamState& state = state_of(stream_);
  const std::scoped_lock lock{state.mutex};
  // An unfinished fence is left alone: recording it again would put the answer off for as long as the stream is busy.
  if (state.fence_epoch > state.finished) {
    if (!backend::is_done(state.fence))
      return false;
    state.mark_finished(state.fence_epoch);
  }
  if (is_known_done())
    return true;

  const OnDevice on_device{state.device};
  if (backend::is_capturing(state.handle))
    return false;
  if (const std::uint64_t epoch = state.advance(); backend::is_done(state.handle)) {
    state.mark_finished(epoch);
    return true;
  }
  state.record_fence();
  return false;
}

void StreamPoint::synchronize() const {
  if (is_known_done())
    return;
  check_outside_callback("synchronize");
  StreamState& state = state_of(stream_);
  std::unique_lock lock{state.mutex};
  if (is_known_done())
    return;
  const std::uint64_t covered = fence_covering(state, epoch_);
  const StreamHold hold{backend::destroying_waits() ? &state : nullptr};
  lock.unlock();
  if (hold.wait_if_lost() && is_known_done())
    return;
  backend::synchronize(state.fence);
  state.mark_finished(covered);
}

void StreamPoint::precede(const StreamRef& waiter) const {
  if (waiter == stream_ || is_known_done())
    return;
  const StreamUse waiting{waiter, "wait"};
  const OnDevice on_device{waiting->device};
  StreamState& state = state_of(stream_);
  // A graph cannot wait for work outside it, so the host does. If the capture takes in the default stream, the waiter
  // is ordered behind that stream anyway.
  if (backend::is_capturing(waiting->handle)) {
    if (state.handle != nullptr || !backend::is_capturing(state.handle))
      synchronize();
    return;
  }
  const std::scoped_lock lock{state.mutex};
  if (is_known_done())
    return;
  fence_covering(state, epoch_);
  backend::wait(waiting->handle, state.fence);
}

void StreamPoint::wait_quietly() const noexcept {
  static_cast<void>(try_call([&] { synchronize(); }));
}

const StreamRef* join_streams(const StreamRef* preferred, const std::vector<StreamPoint>& work) noexcept {
  if (work.empty())
    return preferred;
  const StreamRef* const joined = preferred != nullptr ? preferred : &work.front().stream();
  for (const StreamPoint& point : work)
    if (!try_call([&] { point.precede(*joined); })) // as when `joined` has been destroyed
      point.wait_quietly();
  return joined;
}

bool is_open(const StreamRef& stream) noexcept {
  const StreamState* const state = StreamAccess::state(stream).get();
  return state != nullptr && state->open;
}

std::uint64_t note_release(const StreamRef& stream) noexcept {
  StreamState& state = state_of(stream);
  const std::uint64_t epoch = state.epoch;
  for (std::uint64_t seen = state.release_epoch;
       seen < epoch && !state.release_epoch.compare_exchange_weak(seen, epoch);) {
  }
  return epoch;
}

StreamPoint last_release(const StreamRef& stream) { return {stream, state_of(stream).release_epoch}; }

void note_host_copy(const StreamRef& stream, const void* address) { HostCopies::instance().add(stream, address); }

std::vector<StreamPoint> take_host_copies(const void* block, std::size_t bytes) {
  return HostCopies::instance().take(block, bytes);
}

bool has_host_copies() noexcept { return !HostCopies::instance().empty(); }

void wait_for_host_copies(const void* block, std::size_t bytes) noexcept {
  for (const StreamPoint& copy : take_host_copies(block, bytes))
    copy.wait_quietly();
}

} // namespace detail
} // namespace weft
