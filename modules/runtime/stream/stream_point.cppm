export module weft.runtime:stream_point;
import weft.prelude.standard;
import :stream;

export namespace weft::detail {

/// The work that had been queued on a stream at some moment. Taking one costs no runtime call: an event is
/// recorded only when somebody asks about it, and may then cover later work too. It outlives its stream.
class StreamPoint {
public:
  /// The work queued so far.
  explicit StreamPoint(const StreamRef& stream) : StreamPoint{stream, now(stream)} {}
  StreamPoint(StreamRef stream, std::uint64_t epoch) : stream_{std::move(stream)}, epoch_{epoch} {}

  /// Returns the epoch of a point taken now. A later point never has a lower one.
  [[nodiscard]] static std::uint64_t now(const StreamRef& stream) noexcept;

  [[nodiscard]] const StreamRef& stream() const noexcept { return stream_; }

  /// Returns whether the work has been seen to finish. Never calls the runtime.
  [[nodiscard]] bool is_known_done() const noexcept;

  [[nodiscard]] bool is_done() const;
  void synchronize() const;

  /// Synchronizes for a destructor. A stream that has failed has also stopped, so its error is left to its owner.
  void wait_quietly() const noexcept;

  /// Holds later work of `waiter` back until this work has finished.
  void precede(const StreamRef& waiter) const;

private:
  StreamRef stream_;
  std::uint64_t epoch_;
};

/// Returns a stream, `preferred` unless that is null, whose work so far ends after all of `work`.
[[nodiscard]] const StreamRef* join_streams(const StreamRef* preferred, const std::vector<StreamPoint>& work) noexcept;

/// Returns whether the stream can still take work.
[[nodiscard]] bool is_open(const StreamRef& stream) noexcept;

/// Notes that `stream` holds memory that was freed behind its queued work, and returns the present epoch.
std::uint64_t note_release(const StreamRef& stream) noexcept;

/// Returns the point after which memory just allocated on `stream` is free of earlier owners' work.
[[nodiscard]] StreamPoint last_release(const StreamRef& stream);

/// Notes that an asynchronous copy from or to the host memory at `address` was just queued.
void note_host_copy(const StreamRef& stream, const void* address);

/// Returns whether any such copy may be in flight.
[[nodiscard]] bool has_host_copies() noexcept;

/// Returns, and forgets, the copies in a block of host memory that may still be in flight.
[[nodiscard]] std::vector<StreamPoint> take_host_copies(const void* block, std::size_t bytes);

/// Waits for those copies.
void wait_for_host_copies(const void* block, std::size_t bytes) noexcept;

} // namespace weft::detail
