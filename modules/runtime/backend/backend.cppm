// What weft asks of a GPU runtime. hip_backend.cpp and emulated_*.cpp each implement it.
// Callers have checked their arguments and made the right device current. A failure throws.
module weft.runtime:backend;
import weft.prelude.standard;
import weft.core;
import :device;
import :launch;
import :spaces;
import :stream;
import :timing_support;

namespace weft {

/// Throws if this thread is running a stream callback or an emulated kernel, where no vendor allows runtime calls.
void check_outside_callback(const char* operation);

/// Marks this thread as running a callback.
class InsideCallback {
public:
  InsideCallback() noexcept;
  InsideCallback(const InsideCallback&) = delete;
  InsideCallback& operator=(const InsideCallback&) = delete;
  ~InsideCallback();

  [[nodiscard]] static bool active() noexcept;
};

/// A `ScopedDevice` for one runtime call, which costs nothing when the device is current already.
class OnDevice {
public:
  explicit OnDevice(int device);
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice();

private:
  int previous_ = -1;
};

/// Runs a callback that its stream has reached, and retires it.
void run_callback(Callback* callback, Status status) noexcept;

/// Returns whether a live `RegisteredMemory` holds the byte at `address`.
bool is_registered(const void* address);

namespace backend {

inline constexpr int max_devices = 64;

int device_count() noexcept;
std::string why_no_device();
int get_device();
void set_device(int device);
DeviceInfo device_info(int device);
std::size_t most_shared_bytes(int device);
detail::DeviceClocks device_clocks(int device);
void reset_persisting_cache();
DeviceMemory device_memory();
bool can_access_peer(int device, int peer);
void enable_peer_access(int peer);
EmulationOptions emulation_options();
void set_emulation_options(const EmulationOptions& options);

/// Describes an error code of the runtime, and clears its last-error state.
Status describe_error(int code, std::string_view operation);

/// Returns, and clears, this thread's last error, unless it is of a kind that programs expect and recover from.
Status take_pending_error(std::string_view operation);

/// Waits for every stream of the current device.
void synchronize_device();

/// Returns true if no stream of the current device has work. Only the emulation can tell without waiting.
bool is_device_known_idle();

/// Returns whether work queued on the stream would go into a graph, or would spoil the capture of one.
bool is_capturing(NativeStream stream);

/// Returns whether destroying a stream waits for its work, and ends the life of the events recorded on it, as on AMD.
bool destroying_waits();

NativeStream create_stream(int priority);
void destroy_stream(NativeStream stream) noexcept;
int stream_priority(NativeStream stream);
bool is_done(NativeStream stream);
void synchronize(NativeStream stream);
void wait(NativeStream stream, NativeEvent event);

/// Returns a graph that is ready to launch, or null if the function has queued nothing on the stream.
std::shared_ptr<void> capture(NativeStream stream, const std::function<void()>& queue_work);
void replay(NativeStream stream, void* graph);

/// Queues `run_callback(callback, status)`.
void add_callback(NativeStream stream, Callback* callback);

NativeEvent create_event(bool timing);
void destroy_event(NativeEvent event) noexcept;
void record(NativeStream stream, NativeEvent event);
bool is_done(NativeEvent event);
void synchronize(NativeEvent event);
/// Returns none if an event is not done.
std::optional<double> elapsed_milliseconds(NativeEvent start, NativeEvent stop);

/// Returns null if there is not enough memory. The block is aligned to 256 bytes.
void* allocate(detail::SpaceKind space, std::size_t bytes);
void deallocate(detail::SpaceKind space, void* pointer) noexcept;

/// Returns the address that the memory has on the device.
void* register_host(void* pointer, std::size_t bytes, bool read_only);
void unregister_host(void* pointer) noexcept;

/// Throws if the backend knows that `pointer` is memory of a device out of the reach of `device`.
void check_reachable(int device, const void* pointer);

void copy(NativeStream stream, const void* source, void* destination, std::size_t bytes);
/// Copies to host memory and waits for the stream.
void download(NativeStream stream, const void* source, void* destination, std::size_t bytes);
void fill(NativeStream stream, void* destination, std::size_t bytes, std::uint8_t value);
void launch(const StreamRef& stream, const detail::ErasedKernel& kernel, detail::Grid grid);

// Only the emulation has these.
bool has_peer_access(int device, int peer);
/// Returns what the machine has found in the program's own kernels since the last call.
Status take_findings();
/// The stream's next work reads the tensor that starts there, and may write it.
void note_operand(NativeStream stream, const void* pointer);

} // namespace backend
} // namespace weft
