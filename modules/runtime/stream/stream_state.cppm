module weft.runtime:stream_state;
import weft.prelude.standard;
import weft.core;
import :stream;
import :stream_checks;

namespace weft {

/// What every `StreamRef` to one stream shares.
struct StreamState {
  /// An epoch later than all the work that the stream will ever have.
  static constexpr std::uint64_t forever = std::numeric_limits<std::uint64_t>::max();

  StreamState(NativeStream native, int on_device, bool owns) : handle{native}, device{on_device}, owns_handle{owns} {}
  StreamState(const StreamState&) = delete;
  StreamState& operator=(const StreamState&) = delete;
  ~StreamState();

  /// Keeps `failure` unless an earlier one has not been taken yet.
  void report(Status failure);
  [[nodiscard]] Status first_error() const;
  Status take_error();

  /// Adds one to `users`, unless the handle is being let go.
  bool try_add_user() noexcept;

  /// Gives up one count of `users`. The last lets the handle go, behind a fence if anybody may still ask about its
  /// work.
  void drop_user(bool is_referred_to) noexcept;

  /// Starts a new epoch and returns it. Once all work queued by now is seen to finish, pass it to `mark_finished`.
  std::uint64_t advance() noexcept { return ++epoch; }
  void mark_finished(std::uint64_t up_to) noexcept;

  /// Ends a wait for the whole stream that began in epoch `begun`. Throws its first error, if it has one.
  void end_wait(std::uint64_t begun);

  /// Records `fence` behind the work queued so far. Needs `mutex`.
  void record_fence();

  const NativeStream handle;
  const int device;
  const bool owns_handle;
  std::atomic<bool> open = true;
  std::atomic<int> users = 1; ///< The calls that are using the handle, and the `Stream` while it lives.
  std::atomic<bool> releasing = false;
  std::atomic<bool> released = false;

  std::atomic<std::uint64_t> epoch = 1;
  std::atomic<std::uint64_t> finished = 1; ///< Points of a lower epoch are done.
  std::atomic<std::uint64_t> release_epoch = 0;

  std::mutex mutex; ///< For the fence. Never held while waiting, and never taken by a callback.
  NativeEvent fence = nullptr;
  std::uint64_t fence_epoch = 0; ///< Points of a lower epoch are done when the fence is.

  std::atomic<std::uint64_t> error_number = 0; ///< In the list of errors that nobody has taken, or 0.
};

/// Keeps a stream's handle alive for one call, though another thread may destroy the `Stream` meanwhile.
class StreamUse {
public:
  /// Throws unless the stream can take work.
  StreamUse(const StreamRef& stream, const char* operation);
  StreamUse(const StreamUse&) = delete;
  StreamUse& operator=(const StreamUse&) = delete;
  ~StreamUse();

  inline StreamState* operator->() const { return &state_; }

  /// For a call that a graph cannot hold.
  void refuse_capture() const;

private:
  detail::KeepCallbacks no_destructors_; // one of them might destroy this very stream
  const char* operation_;
  StreamState& state_;
};

/// Keeps a stream's handle alive while an event that was recorded on it is used, because AMD's event reads its stream.
class StreamHold {
public:
  /// With null it holds nothing. The state must outlive it.
  explicit StreamHold(StreamState* state) : state_{state}, is_lost_{state != nullptr && !state->try_add_user()} {}
  StreamHold(const StreamHold&) = delete;
  StreamHold& operator=(const StreamHold&) = delete;
  ~StreamHold() {
    if (state_ != nullptr && !is_lost_)
      state_->drop_user(true);
  }

  /// Returns whether another thread is destroying the stream, and still waits for its work.
  [[nodiscard]] bool is_ending() const { return is_lost_ && !state_->released; }

  /// Returns false if it holds the handle, or need not. Else it waits until the stream has been destroyed.
  [[nodiscard]] bool wait_if_lost() const {
    if (is_lost_)
      state_->released.wait(false);
    return is_lost_;
  }

private:
  StreamState* state_;
  bool is_lost_;
};

/// Lists an error that no stream will throw, for `finish_all_work`.
void report_stray_error(Status failure);

/// Destroys the callbacks that have run, unless this thread holds a `KeepCallbacks`.
void destroy_retired_callbacks();

struct StreamAccess {
  static inline const std::shared_ptr<StreamState>& state(const StreamRef& stream) noexcept { return stream.state_; }
  static StreamRef refer_to(std::shared_ptr<StreamState> state) noexcept { return StreamRef{std::move(state)}; }
  static bool& recorded(Event& event) noexcept { return event.recorded_; }
  static auto& recorded_on(auto& event) noexcept { return event.recorded_on_; }
  static bool can_time(const Event& event) noexcept { return event.recorded_ && event.timing_; }
  static const StreamRef& stream(const ScopedStream& scope) noexcept { return scope.stream_; }
  static const ScopedStream* outer(const ScopedStream& scope) noexcept { return scope.outer_; }
};

} // namespace weft
