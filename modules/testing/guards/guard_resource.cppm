export module weft.testing:guard_resource;
import weft.prelude.standard;
import weft.algorithm;

export namespace weft {

/// Until the scope ends, every tensor and buffer from a device's default resource has red zones, checked when it is
/// freed, and starts as NaN. A stray write goes to the misuse handler. Each free then waits for its stream.
class ScopedGuards {
public:
  [[nodiscard]] ScopedGuards();
  ScopedGuards(const ScopedGuards&) = delete;
  ScopedGuards& operator=(const ScopedGuards&) = delete;
  ~ScopedGuards();

private:
  std::vector<ResourceRef<DeviceSpace>> previous_;
};

} // namespace weft
