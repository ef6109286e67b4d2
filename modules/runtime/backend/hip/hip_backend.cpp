// The backend for a real GPU. It uses only calls that HIP 5.2 exports.
module;
// The pools rely on one default stream for all threads, whatever the project defines.
#undef CUDA_API_PER_THREAD_DEFAULT_STREAM
#undef HIP_API_PER_THREAD_DEFAULT_STREAM
#include <weft/hip.hpp>

#include <cstdlib>
module weft.runtime;
import weft.prelude.standard;
import :backend;
import :stream_state;

namespace weft {

bool inside_emulated_kernel() noexcept { return false; }

namespace backend {
namespace {

/// Set as the process exits, before the driver's own teardown. From then on no call reaches it.
std::atomic<bool> exiting = false;

struct Discovery {
  int count = 0;
  hipError_t result = hipSuccess;
};

const Discovery& discover() noexcept {
  static const Discovery discovery = [] {
    Discovery found;
    found.result = hipGetDeviceCount(&found.count);
    if (found.result != hipSuccess) {
      found.count = 0;
      static_cast<void>(hipGetLastError());
    }
    found.count = std::min(found.count, +max_devices);
    // Handlers run in reverse, and the call above has registered the driver's.
    static_cast<void>(std::atexit([] { exiting = true; }));
    return found;
  }();
  return discovery;
}

#ifdef WEFT_PLATFORM_AMD
constexpr bool is_amd = true;
constexpr bool calls_wipe_errors = HIP_VERSION_MAJOR < 7;
#else
constexpr bool is_amd = false;
constexpr bool calls_wipe_errors = false;
#endif

/// The user's last error, where any later call that succeeds would wipe it out.
thread_local hipError_t saved_error = hipSuccess;

void save_pending_error() noexcept {
  if constexpr (calls_wipe_errors)
    if (const hipError_t error = hipGetLastError(); error != hipSuccess && error != hipErrorNotReady)
      saved_error = error;
}

/// Returns whether a runtime call succeeded. Any failure but `tolerated` throws.
template <std::invocable Call>
bool run(const char* operation, const Call& call, hipError_t tolerated = hipSuccess) {
  if (exiting.load(std::memory_order_relaxed)) [[unlikely]]
    detail::fail(ErrorCode::runtime, "{}: the process is exiting, and the GPU runtime has shut down", operation);
  save_pending_error();
  const hipError_t result = call();
  if (result == hipSuccess) [[likely]]
    return true;
  if (result != tolerated)
    describe_error(result, operation).throw_if_failed();
  // "Not ready" is an answer, and must not wipe out an error of the user's that is waiting to be read.
  if (result != hipErrorNotReady)
    static_cast<void>(hipGetLastError());
  return false;
}

/// For destructors: after a kernel fault every call fails, and there is nothing more to do about it.
template <std::invocable Call>
void release(const Call& call) noexcept {
  if (exiting)
    return;
  save_pending_error();
  if (call() != hipSuccess)
    static_cast<void>(hipGetLastError());
}

/// While any thread captures a graph, the runtime takes an allocation or a wait for a mistake and spoils the capture.
/// The callers have made sure that theirs has no part in one.
class BesideCapture {
public:
  BesideCapture() noexcept { exchange(); }
  BesideCapture(const BesideCapture&) = delete;
  BesideCapture& operator=(const BesideCapture&) = delete;
  ~BesideCapture() { exchange(); }

private:
  void exchange() noexcept {
    release([&] { return hipThreadExchangeStreamCaptureMode(&mode_); });
  }

  hipStreamCaptureMode mode_ = hipStreamCaptureModeRelaxed;
};

bool is_kernel_fault(hipError_t error) {
#ifdef WEFT_PLATFORM_NVIDIA
  if (error >= cudaErrorHardwareStackError && error <= cudaErrorInvalidPc)
    return true;
#endif
  return error == hipErrorIllegalAddress || error == hipErrorLaunchFailure || error == hipErrorAssert;
}

bool lacks_code(hipError_t error) {
#ifdef WEFT_PLATFORM_NVIDIA
  if (error == cudaErrorUnsupportedPtxVersion)
    return true;
#endif
  return error == hipErrorNoBinaryForGpu || error == hipErrorInvalidDeviceFunction;
}

/// A callback may not ask.
std::string present_architecture() {
  const auto name =
      try_call([] { return InsideCallback::active() ? "" : ", " + device_info(get_device()).architecture; });
  return name ? name.value() : "";
}

Status status_of(hipError_t error, std::string_view operation) {
  if (error == hipSuccess)
    return {};
  ErrorCode code = is_kernel_fault(error) ? ErrorCode::kernel_fault : ErrorCode::runtime;
  if (error == hipErrorOutOfMemory)
    code = ErrorCode::out_of_memory;
  if (error == hipErrorNoDevice || error == hipErrorInsufficientDriver)
    code = ErrorCode::no_device;
  if (lacks_code(error))
    return {code,
            detail::message(
                "{}: {} ({}). weft's kernels were built for {}; set WEFT_GPU_ARCHITECTURES to this GPU's{}",
                {operation, hipGetErrorString(error), hipGetErrorName(error), WEFT_BUILT_FOR, present_architecture()})};
  return {code, detail::message(code == ErrorCode::kernel_fault ? "{}: a kernel faulted: {} ({})" : "{}: {} ({})",
                                {operation, hipGetErrorString(error), hipGetErrorName(error)})};
}

} // namespace

Status describe_error(int code, std::string_view operation) {
  static_cast<void>(hipGetLastError());
  if (saved_error == code)
    saved_error = hipSuccess;
  return status_of(static_cast<hipError_t>(code), operation);
}

int device_count() noexcept { return discover().count; }

std::string why_no_device() { return std::string{"the runtime says: "} + hipGetErrorString(discover().result); }

int get_device() {
  int device = 0;
  run("current_device", [&] { return hipGetDevice(&device); });
  return device;
}

void set_device(int device) {
  run("set the device", [&] { return hipSetDevice(device); });
}

DeviceInfo device_info(int device) {
  hipDeviceProp_t properties{};
  run("device_info", [&] { return hipGetDeviceProperties(&properties, device); });
  return {.name = properties.name,
#ifdef WEFT_PLATFORM_NVIDIA
          .architecture = detail::message("sm_{}{}", {properties.major, properties.minor}),
#else
          .architecture = properties.gcnArchName,
#endif
          .multiprocessors = properties.multiProcessorCount,
          .l2_cache_bytes = static_cast<std::size_t>(properties.l2CacheSize)};
}

std::size_t most_shared_bytes(int device) {
  hipDeviceProp_t properties{};
  run("device_info", [&] { return hipGetDeviceProperties(&properties, device); });
#ifdef WEFT_PLATFORM_NVIDIA
  return properties.sharedMemPerBlockOptin;
#else
  return properties.sharedMemPerBlock;
#endif
}

detail::DeviceClocks device_clocks(int device) {
  const auto attribute = [&](auto which) {
    int value = 0;
    run("device_info", [&] { return hipDeviceGetAttribute(&value, which, device); });
    return static_cast<double>(value);
  };
  // The rates are in kilohertz, and memory moves a bit on each edge. AMD's rate does not tell that of its memory's bus,
  // which makes at most 16 transfers in a cycle.
  const double transfers = (is_amd ? 16e3 : 2e3) * attribute(hipDeviceAttributeMemoryClockRate);
  return {1e3 * attribute(hipDeviceAttributeClockRate), transfers * attribute(hipDeviceAttributeMemoryBusWidth) / 8};
}

void reset_persisting_cache() {
#ifdef WEFT_PLATFORM_NVIDIA
  release(cudaCtxResetPersistingL2Cache); // it fails where no line can persist
#endif
}

DeviceMemory device_memory() {
  DeviceMemory memory;
  run("device_memory", [&] { return hipMemGetInfo(&memory.free_bytes, &memory.total_bytes); });
  return memory;
}

bool can_access_peer(int device, int peer) {
  int can = 0;
  run("can_access_peer", [&] { return hipDeviceCanAccessPeer(&can, device, peer); });
  return can != 0;
}

void enable_peer_access(int peer) {
  run("enable_peer_access", [&] { return hipDeviceEnablePeerAccess(peer, 0); }, hipErrorPeerAccessAlreadyEnabled);
}

EmulationOptions emulation_options() { return {}; }

void set_emulation_options(const EmulationOptions&) {}

Status take_pending_error(std::string_view operation) {
  const hipError_t saved = std::exchange(saved_error, hipSuccess);
  const hipError_t latest = exiting ? hipSuccess : hipGetLastError();
  const hipError_t error = latest != hipSuccess ? latest : saved;
  const bool is_expected =
      error == hipErrorNotReady || error == hipErrorOutOfMemory || error == hipErrorPeerAccessAlreadyEnabled;
  return is_expected ? Status{} : status_of(error, operation);
}

void synchronize_device() { run("synchronize", hipDeviceSynchronize); }

bool is_device_known_idle() { return false; }

bool is_capturing(NativeStream stream) {
  hipStreamCaptureStatus status = hipStreamCaptureStatusNone;
  if (exiting.load(std::memory_order_relaxed))
    return false;
  save_pending_error();
  // Any other failure is left for the call that follows to name.
  const hipError_t result = hipStreamIsCapturing(stream, &status);
  if (result != hipSuccess)
    static_cast<void>(hipGetLastError());
  return result == hipErrorStreamCaptureImplicit || status != hipStreamCaptureStatusNone;
}

bool destroying_waits() { return is_amd; }

NativeStream create_stream(int priority) {
  hipStream_t stream = nullptr;
  run("Stream", [&] { return hipStreamCreateWithPriority(&stream, hipStreamNonBlocking, priority); });
  return stream;
}

void destroy_stream(NativeStream stream) noexcept {
  release([&] { return hipStreamDestroy(stream); });
}

int stream_priority(NativeStream stream) {
  int priority = 0;
  run("priority", [&] { return hipStreamGetPriority(stream, &priority); });
  return priority;
}

bool is_done(NativeStream stream) {
  const BesideCapture relaxed;
  return run("is_done", [&] { return hipStreamQuery(stream); }, hipErrorNotReady);
}

void synchronize(NativeStream stream) {
  const BesideCapture relaxed;
  if (!is_amd || stream != nullptr) {
    run("synchronize", [&] { return hipStreamSynchronize(stream); });
    return;
  }
  // AMD's wait for the default stream hangs for as long as a callback of any other stream is blocked.
  const std::unique_ptr<std::remove_pointer_t<NativeEvent>, void (*)(NativeEvent)> event{create_event(false),
                                                                                         destroy_event};
  record(stream, event.get());
  synchronize(event.get());
}

void wait(NativeStream stream, NativeEvent event) {
  run("wait", [&] { return hipStreamWaitEvent(stream, event, 0); });
}

std::shared_ptr<void> capture(NativeStream stream, const std::function<void()>& queue_work) {
  run("capture", [&] { return hipStreamBeginCapture(stream, hipStreamCaptureModeRelaxed); });
  const Status queued = try_call(queue_work).status();
  hipGraph_t graph = nullptr;
  const Status ended = try_call([&] { run("capture", [&] { return hipStreamEndCapture(stream, &graph); }); }).status();
  const std::shared_ptr<void> owner{graph, [](hipGraph_t held) {
                                      if (held != nullptr)
                                        release([&] { return hipGraphDestroy(held); });
                                    }};
  queued.throw_if_failed();
  ended.throw_if_failed();

  std::size_t nodes = 0;
  run("capture", [&] { return hipGraphGetNodes(graph, nullptr, &nodes); });
  if (nodes == 0)
    return nullptr;
  hipGraphExec_t executable = nullptr;
  run("capture", [&] { return hipGraphInstantiateWithFlags(&executable, graph, 0); });
  return {executable, [](hipGraphExec_t held) { release([&] { return hipGraphExecDestroy(held); }); }};
}

void replay(NativeStream stream, void* graph) {
  run("replay", [&] { return hipGraphLaunch(static_cast<hipGraphExec_t>(graph), stream); });
}

// Not hipLaunchHostFunc: HIP 5.2 does not export it, and CUDA skips it after a fault.
void add_callback(NativeStream stream, Callback* callback) {
  const auto forward = [](hipStream_t, hipError_t error, void* erased) {
    run_callback(static_cast<Callback*>(erased), status_of(error, "stream"));
  };
  run("add_callback", [&] { return hipStreamAddCallback(stream, forward, callback, 0); });
}

NativeEvent create_event(bool timing) {
  hipEvent_t event = nullptr;
  run("Event", [&] { return hipEventCreateWithFlags(&event, timing ? hipEventDefault : hipEventDisableTiming); });
  return event;
}

void destroy_event(NativeEvent event) noexcept {
  release([&] { return hipEventDestroy(event); });
}

void record(NativeStream stream, NativeEvent event) {
  run("record", [&] { return hipEventRecord(event, stream); });
}

bool is_done(NativeEvent event) {
  const BesideCapture relaxed;
  return run("is_done", [&] { return hipEventQuery(event); }, hipErrorNotReady);
}

void synchronize(NativeEvent event) {
  const BesideCapture relaxed;
  run("synchronize", [&] { return hipEventSynchronize(event); });
}

std::optional<double> elapsed_milliseconds(NativeEvent start, NativeEvent stop) {
  float milliseconds = 0;
  if (!run("elapsed_time", [&] { return hipEventElapsedTime(&milliseconds, start, stop); }, hipErrorNotReady))
    return std::nullopt;
  return milliseconds;
}

void* allocate(detail::SpaceKind space, std::size_t bytes) {
  const BesideCapture relaxed;
  void* pointer = nullptr;
  const auto call = [&] {
    if (space == detail::SpaceKind::device)
      return hipMalloc(&pointer, bytes);
    if (space == detail::SpaceKind::managed)
      return hipMallocManaged(&pointer, bytes, hipMemAttachGlobal);
    return hipHostMalloc(&pointer, bytes, hipHostMallocPortable | hipHostMallocMapped | hipHostMallocCoherent);
  };
  // No host has this much, and a runtime asked for it may answer "invalid value" or try for a long time.
  if (bytes > std::size_t{1} << 44)
    return nullptr;
  return run("allocate", call, hipErrorOutOfMemory) ? pointer : nullptr;
}

void deallocate(detail::SpaceKind space, void* pointer) noexcept {
  const BesideCapture relaxed;
  release([&] { return space == detail::SpaceKind::pinned ? hipHostFree(pointer) : hipFree(pointer); });
}

void* register_host(void* pointer, std::size_t bytes, [[maybe_unused]] bool read_only) {
  constexpr unsigned flags = hipHostRegisterPortable | hipHostRegisterMapped;
  run("RegisteredMemory", [&] {
    hipError_t result = hipHostRegister(pointer, bytes, flags);
#ifdef hipHostRegisterReadOnly
    // Second, because not every device has the flag, and only pages that are mapped read-only need it.
    if (result != hipSuccess && read_only) {
      static_cast<void>(hipGetLastError());
      result = hipHostRegister(pointer, bytes, flags | hipHostRegisterReadOnly);
    }
#endif
    return result;
  });
  void* on_device = nullptr;
  try {
    run("RegisteredMemory", [&] { return hipHostGetDevicePointer(&on_device, pointer, 0); });
  } catch (...) {
    unregister_host(pointer);
    throw;
  }
  return on_device;
}

void unregister_host(void* pointer) noexcept {
  release([&] { return hipHostUnregister(pointer); });
}

void check_reachable(int, const void*) {}

void copy(NativeStream stream, const void* source, void* destination, std::size_t bytes) {
  run("copy", [&] { return hipMemcpyAsync(destination, source, bytes, hipMemcpyDefault, stream); });
}

void download(NativeStream stream, const void* source, void* destination, std::size_t bytes) {
  if (stream == nullptr && !is_amd) {
    run("copy", [&] { return hipMemcpy(destination, source, bytes, hipMemcpyDefault); });
  } else {
    copy(stream, source, destination, bytes);
    synchronize(stream);
  }
}

void fill(NativeStream stream, void* destination, std::size_t bytes, std::uint8_t value) {
  run("fill_bytes", [&] { return hipMemsetAsync(destination, value, bytes, stream); });
}

void launch(const StreamRef& stream, const detail::ErasedKernel& kernel, detail::Grid grid) {
  auto blocks = static_cast<std::uint32_t>(grid.blocks);
  void* arguments[] = {const_cast<void*>(kernel.object), &blocks};
  if (!is_amd && grid.shared_bytes > detail::usual_shared_bytes)
    run("launch", [&] {
      return hipFuncSetAttribute(kernel.gpu_entry, hipFuncAttributeMaxDynamicSharedMemorySize,
                                 static_cast<int>(grid.shared_bytes));
    });
  run("launch", [&] {
    return hipLaunchKernel(kernel.gpu_entry, dim3{blocks}, dim3{detail::block_threads}, arguments, grid.shared_bytes,
                           StreamAccess::state(stream)->handle);
  });
}

} // namespace backend
} // namespace weft
