export module weft.runtime:stream_checks;
import weft.prelude.standard;
import weft.core;
import :stream;

export namespace weft::detail {

/// Returns whether the stream is being captured into a graph.
[[nodiscard]] bool is_capturing(const StreamRef& stream);

/// Throws if it is.
void check_not_capturing(const StreamRef& stream, const char* operation);

/// Throws, and forgets, the error that a launch of the user's has left unread on this thread.
void check_no_pending_error(const char* operation);

/// Waits for all streams of all devices, destroyed ones too. Returns, and forgets, every error that nobody has taken.
[[nodiscard]] std::vector<Status> finish_all_work();

/// While one exists, this thread destroys no finished callbacks. Their captures may free memory, so a resource that
/// waits for a stream holds one.
class KeepCallbacks {
public:
  KeepCallbacks() noexcept;
  KeepCallbacks(const KeepCallbacks&) = delete;
  KeepCallbacks& operator=(const KeepCallbacks&) = delete;
  ~KeepCallbacks();
};

} // namespace weft::detail
