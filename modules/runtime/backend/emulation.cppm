// What the emulation and the emulator of users' kernels know of each other.
export module weft.runtime:emulation;
import weft.prelude.standard;
import weft.core;
import :spaces;
import :stream;

export namespace weft::detail {

using StreamHandle = NativeStream;
using EventHandle = NativeEvent;

/// How a finding names a block of memory and its elements. What is empty stays as it was.
struct MemoryLabel {
  std::string_view name = {};
  std::optional<std::source_location> where = {};
  std::size_t element_bytes = 0;
  std::span<const Index> shape = {};
  std::span<const Index> strides = {};
};

/// Hears which memory a kernel may touch, and holds what it has found. Only a program with such kernels has one.
class KernelEmulator {
public:
  virtual ~KernelEmulator() = default;

  /// The block takes the place of whatever it overlaps. Device memory starts unwritten.
  virtual void note_allocation(const void* block, std::size_t bytes, SpaceKind space) noexcept = 0;
  virtual void note_free(const void* block, std::size_t bytes) noexcept = 0;
  /// Delays the return of a freed block to the host's heap, and then forgets it.
  virtual void quarantine(std::shared_ptr<void> block, std::size_t bytes) noexcept = 0;
  /// No kernel may touch the block, until parts of it are allocated.
  virtual void note_reservation(const void* block, std::size_t bytes) noexcept = 0;
  virtual void note_label(const void* block, std::size_t bytes, const MemoryLabel& label) noexcept = 0;

  /// The next work on the stream writes these bytes.
  virtual void note_write(StreamHandle stream, const void* first, std::size_t bytes) = 0;
  /// The next work on the stream is not checked, and may write through any pointer in the object.
  virtual void note_pointers(StreamHandle stream, const void* object, std::size_t bytes) = 0;

  virtual Status take_findings(int device) = 0;
  virtual Status take_last_error(std::string_view operation) = 0;
  virtual Status describe_error(int code, std::string_view operation) = 0;
};

inline constinit KernelEmulator* installed_emulator = nullptr;

/// Returns null unless the program has kernels that are emulated.
[[nodiscard]] inline KernelEmulator* kernel_emulator() { return Gpu::is_emulated ? installed_emulator : nullptr; }

/// The same for news of memory in a space. Kernels have nothing to do with ordinary memory.
[[nodiscard]] inline KernelEmulator* kernel_emulator(SpaceKind space) {
  return space != SpaceKind::host ? kernel_emulator() : nullptr;
}

#ifdef WEFT_PLATFORM_HOST
/// The emulation's own handles, for the vendors' calls. A failure throws.
namespace emulation {

/// A blocking stream is ordered with the default stream.
StreamHandle create_stream(int priority, bool is_blocking);
void destroy_stream(StreamHandle stream);
bool is_live(StreamHandle stream);
bool is_done(StreamHandle stream);
void synchronize(StreamHandle stream);
void set_device(int device);

/// Queues a task that must not call the runtime.
void enqueue(StreamHandle stream, std::function<void()> task);

/// Calls the function as a kernel: it may touch device views, and no host views.
void run_as_kernel(const std::function<void()>& function);

EventHandle create_event();
void destroy_event(EventHandle event);
bool is_live(EventHandle event);
bool is_done(EventHandle event);
void synchronize(EventHandle event);
void record(StreamHandle stream, EventHandle event);
void wait(StreamHandle stream, EventHandle event);
bool was_recorded(EventHandle event);
std::optional<double> elapsed_milliseconds(EventHandle start, EventHandle stop);

} // namespace emulation
#endif

} // namespace weft::detail
