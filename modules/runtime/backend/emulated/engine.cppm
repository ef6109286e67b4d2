// What runs the emulation's streams: threads of weft's own, or the PTX machine if the program has kernels for that.
module;
#include <weft/machine_link.hpp>
module weft.runtime:engine;
import weft.prelude.standard;
import weft.core;

namespace weft::backend {

using detail::MachineLink;

/// Work of weft's own, with what the checker should know of it.
struct Job {
  MachineLink::Job facts;
  std::function<void()> run = {};
};

/// A failure throws.
class StreamEngine {
public:
  virtual ~StreamEngine() = default;

  virtual NativeStream create_stream(int priority) = 0;
  virtual void destroy_stream(NativeStream stream) = 0;
  [[nodiscard]] virtual int stream_priority(NativeStream stream) = 0;
  virtual void submit(NativeStream stream, Job job) = 0;
  virtual NativeEvent create_event() = 0;
  virtual void destroy_event(NativeEvent event) noexcept = 0;
  virtual void record(NativeStream stream, NativeEvent event) = 0;
  virtual void wait(NativeStream stream, NativeEvent event) = 0;
  virtual std::optional<double> elapsed_milliseconds(NativeEvent start, NativeEvent stop) = 0;
  /// These three return whether the work queued so far is done, which it is if they have waited.
  virtual bool finish(NativeStream stream, bool waits) = 0;
  virtual bool finish(NativeEvent event, bool waits) = 0;
  virtual bool finish(int device, bool waits) = 0;
};

StreamEngine& thread_streams();
StreamEngine& machine_streams();
StreamEngine& engine();

/// Returns null unless the program is linked to the machine.
MachineLink* machine();

/// Returns by how long the emulation's seed holds a stream's next work back.
std::int64_t draw_delay_microseconds(bool is_stream_idle);

/// A real GPU would crash, so the error is also listed, in case a destructor swallows it.
[[noreturn]] void
fail_for_handle(const char* text = "the handle of a stream or an event was used after it had been destroyed");

} // namespace weft::backend
