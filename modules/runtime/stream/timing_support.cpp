module weft.runtime;
import weft.prelude.standard;
import :backend;
import :stream_state;

namespace weft::detail {

Graph::Graph(const StreamRef& stream, const std::function<void()>& queue_work) {
  const StreamUse state{stream, "capture"};
  const OnDevice on_device{state->device};
  executable_ = backend::capture(state->handle, queue_work);
}

void Graph::launch(const StreamRef& stream) const {
  const StreamUse state{stream, "replay"};
  const OnDevice on_device{state->device};
  backend::replay(state->handle, executable_.get());
}

DeviceClocks device_clocks(int device) { return backend::device_clocks(device); }

void synchronize_device() {
  check_outside_callback("synchronize");
  backend::synchronize_device();
}

double seconds_until_idle() {
  // On a loaded host even a wait for nothing can take tens of microseconds.
  if (backend::is_device_known_idle())
    return 0;
  const auto start = std::chrono::steady_clock::now();
  synchronize_device();
  return std::chrono::duration<double>{std::chrono::steady_clock::now() - start}.count();
}

void reset_persisting_cache() { backend::reset_persisting_cache(); }

} // namespace weft::detail
