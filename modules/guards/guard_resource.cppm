export module weft.guards:guard_resource;
import weft.prelude.standard;
import weft.algorithm;

export namespace weft {

/// Until the scope ends, every tensor and buffer from a device's default resource has red zones, checked when it is
/// freed, and starts as NaN. A stray write goes to the misuse handler. So does one beside a
/// `GuardedTensor` that nothing has checked. Each free then waits for its stream.
class ScopedGuards {
public:
  [[nodiscard]] ScopedGuards();
  ScopedGuards(const ScopedGuards&) = delete;
  ScopedGuards& operator=(const ScopedGuards&) = delete;
  ~ScopedGuards();

private:
  std::vector<ResourceRef<DeviceSpace>> previous_;
};

/// Queues a kernel that sets every bit of the device's shared memory, which makes it NaN as any float and -1 as an
/// integer. A later kernel that reads what it never wrote then goes wrong. The emulation needs none of this: it reports
/// the read.
void poison_shared_memory(const StreamRef& stream = current_stream());

} // namespace weft
