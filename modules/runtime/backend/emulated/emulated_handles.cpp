// Hands the emulation's streams and events to the emulator of users' kernels.
module weft.runtime;
import weft.prelude.standard;
import :backend;

namespace weft::detail::emulation {

StreamHandle create_stream(int priority, bool is_blocking) {
  const StreamHandle stream = backend::create_stream(priority);
  if (is_blocking)
    backend::order_with_default_stream(stream);
  return stream;
}

void destroy_stream(StreamHandle stream) { backend::destroy_stream(stream); }
bool is_done(StreamHandle stream) { return backend::is_done(stream); }

void synchronize(StreamHandle stream) {
  check_outside_callback("synchronize");
  backend::synchronize(stream);
}

void set_device(int device) { backend::set_device(device); }

void enqueue(StreamHandle stream, std::function<void()> task) {
  check_outside_callback("a call that queues work");
  backend::enqueue(stream, [task = std::move(task)] {
    const InsideCallback no_runtime_calls;
    task();
  });
}

EventHandle create_event() { return backend::create_event(true); }
void destroy_event(EventHandle event) { backend::destroy_event(event); }
bool is_done(EventHandle event) { return backend::is_done(event); }
void synchronize(EventHandle event) { backend::synchronize(event); }
void record(StreamHandle stream, EventHandle event) { backend::record(stream, event); }
void wait(StreamHandle stream, EventHandle event) { backend::wait(stream, event); }

std::optional<double> elapsed_milliseconds(EventHandle start, EventHandle stop) {
  return backend::elapsed_milliseconds(start, stop);
}

} // namespace weft::detail::emulation
