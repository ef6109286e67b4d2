export module weft.runtime:stream;
import weft.prelude.standard;
import weft.core;
import :device;

namespace weft {

struct StreamState;
struct StreamAccess;

/// A callback on its way through a stream. Two threads write it, so it shares no cache line.
struct alignas(64) Callback {
  static void* operator new(std::size_t bytes, std::align_val_t alignment);
  static void operator delete(void* pointer, std::size_t bytes, std::align_val_t alignment) noexcept;

  virtual ~Callback() = default;
  virtual void run(const Status& status) = 0;

  std::shared_ptr<StreamState> state;
  Callback* next_retired = nullptr;
};

} // namespace weft

export namespace weft {

/// Settings of an `Event`.
struct EventOptions {
  bool timing = true; ///< Without it, recording is cheaper and `elapsed_time` throws.
};

/// A mark in a stream. It belongs to the device that was current when it was made. A new event is done.
class Event {
public:
  explicit Event(const EventOptions& options);
  Event() : Event{EventOptions{}} {}
  Event(Event&& other) noexcept { swap(other); }
  Event& operator=(Event&& other) noexcept;
  ~Event();

  /// Returns whether the work before its latest record has finished.
  [[nodiscard]] bool is_done() const;
  void synchronize() const;
  [[nodiscard]] int device() const noexcept { return device_; }

  /// Returns the `hipEvent_t`.
  [[nodiscard]] NativeEvent native_handle() const;

private:
  friend StreamAccess;
  void swap(Event& other) noexcept;

  NativeEvent handle_ = nullptr;
  int device_ = 0;
  bool timing_ = false;
  bool recorded_ = false;
  std::shared_ptr<StreamState> recorded_on_; ///< Kept only where the handle cannot be used once that stream is gone.
};

/// Returns the time between two finished records on one device.
[[nodiscard]] std::chrono::duration<double, std::milli> elapsed_time(const Event& start, const Event& stop);

/// Names a stream without keeping it open: once its `Stream` is destroyed, every call throws.
class StreamRef {
public:
  /// Waits for all queued work, then throws the stream's first error, if it has one, and forgets it.
  void synchronize() const;

  /// Returns whether all queued work has finished.
  [[nodiscard]] bool is_done() const;

  /// Returns and forgets the first error of a callback or kernel so far, without waiting.
  Status take_error() const;

  /// Makes `event` stand for the work queued so far. Both must be on one device.
  void record(Event& event) const;

  /// Holds later work back until the latest record of `event`, on any device, has finished.
  void wait(const Event& event) const;

  /// Queues `callback(status)` on a host thread, where the status is the stream's first error so far.
  /// It must not call the runtime or wait for another callback. What it throws becomes the stream's error.
  template <std::invocable<Status> Function>
  void add_callback(Function callback) const {
    struct Holder final : Callback {
      explicit Holder(Function&& moved) : function{std::move(moved)} {}
      void run(const Status& status) override { static_cast<void>(function(Status{status})); }
      Function function;
    };
    enqueue(std::make_unique<Holder>(std::move(callback)));
  }

  [[nodiscard]] int device() const;
  [[nodiscard]] int priority() const;

  /// Returns the `hipStream_t`.
  [[nodiscard]] NativeStream native_handle() const;

  /// Two streams are equal if they are one stream; equal handles do not prove that.
  friend inline bool operator==(const StreamRef& a, const StreamRef& b) noexcept {
    return a.state_.get() == b.state_.get();
  }

private:
  friend StreamAccess;
  explicit StreamRef(std::shared_ptr<StreamState> state) noexcept : state_{std::move(state)} {}
  void enqueue(std::unique_ptr<Callback> callback) const;

  std::shared_ptr<StreamState> state_;
};

/// Settings of a `Stream`.
struct StreamOptions {
  int priority = 0; ///< Lower runs first. It is clamped to what the device offers.
};

/// A stream on the current device, not ordered with the default stream. Destroying it cancels no work, and on AMD waits
/// for it.
class Stream : public StreamRef {
public:
  explicit Stream(const StreamOptions& options);
  Stream() : Stream{StreamOptions{}} {}
  Stream(Stream&&) noexcept = default;
  Stream& operator=(Stream&& other) noexcept;
  ~Stream();

  /// Adopts a `hipStream_t` that stays the caller's, and that must outlive the result.
  [[nodiscard]] static Stream borrow(NativeStream handle, int device = current_device());

private:
  explicit Stream(StreamRef opened) noexcept : StreamRef{std::move(opened)} {}
};

/// Makes a stream, and its device, current on this thread until the scope ends.
class ScopedStream {
public:
  [[nodiscard]] explicit ScopedStream(StreamRef stream);

  /// Owns the stream, and destroys it with the scope.
  [[nodiscard]] explicit ScopedStream(Stream&& stream);
  ScopedStream(const ScopedStream&) = delete;
  ScopedStream& operator=(const ScopedStream&) = delete;
  ~ScopedStream();

private:
  friend StreamAccess;
  std::optional<Stream> owned_;
  StreamRef stream_;
  ScopedDevice device_;
  const ScopedStream* outer_;
};

/// Returns the runtime's default stream, on which a bare `<<<>>>` launches.
[[nodiscard]] StreamRef default_stream(int device = current_device());

/// Returns the innermost `ScopedStream` of the current device, or else its default stream.
[[nodiscard]] StreamRef current_stream();

/// Synchronizes the current stream.
void synchronize();

} // namespace weft
