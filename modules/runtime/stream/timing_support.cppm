// What the timer needs of a device, beside streams and events.
export module weft.runtime:timing_support;
import weft.prelude.standard;
import weft.core;
import :stream;

export namespace weft::detail {

/// The work that a function has queued on a stream, to be queued again. The emulation has no graphs.
class Graph {
public:
  Graph(const StreamRef& stream, const std::function<void()>& queue_work);

  [[nodiscard]] bool is_empty() const { return executable_ == nullptr; }
  void launch(const StreamRef& stream) const;

private:
  std::shared_ptr<void> executable_;
};

/// At their highest. The emulation has none.
struct DeviceClocks {
  double hertz = 0;
  double memory_bytes_per_second = 0;
};

[[nodiscard]] DeviceClocks device_clocks(int device);

/// Waits for every stream of the current device.
void synchronize_device();

/// The same, and returns the seconds that it took, or 0 if the device is known to have had no work.
double seconds_until_idle();

/// Lets the current device's cache evict the lines that a program has asked it to keep.
void reset_persisting_cache();

} // namespace weft::detail
