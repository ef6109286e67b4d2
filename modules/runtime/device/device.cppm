export module weft.runtime:device;
import weft.prelude.standard;
import weft.core;

namespace weft {

/// A `hipError_t`, a `cudaError_t`, or its value.
template <class T>
concept HipResult = std::is_enum_v<T> || std::same_as<T, int>;

[[noreturn]] void throw_hip_error(int code, std::source_location where);

} // namespace weft

export namespace weft {

/// Returns the number of usable GPUs, which is 0 if there is no driver.
[[nodiscard]] int device_count() noexcept;

/// Returns this thread's device. Throws if there is no GPU.
[[nodiscard]] int current_device();

/// What does not change about a device.
struct DeviceInfo {
  std::string name;
  std::string architecture; ///< Such as `sm_90`, `gfx942:sramecc+:xnack-` or `emulated`.
  int multiprocessors = 0;
  std::size_t l2_cache_bytes = 0;
};

/// Describes a device. Throws if there is no such device.
[[nodiscard]] DeviceInfo device_info(int device = current_device());

/// A device's memory, as its driver counts it: what a pool holds is not free.
struct DeviceMemory {
  std::size_t free_bytes = 0;
  std::size_t total_bytes = 0;
};

/// Returns how much memory a device has now.
[[nodiscard]] DeviceMemory device_memory(int device = current_device());

/// Makes a device current on this thread until the scope ends.
class ScopedDevice {
public:
  [[nodiscard]] explicit ScopedDevice(int device);
  ScopedDevice(const ScopedDevice&) = delete;
  ScopedDevice& operator=(const ScopedDevice&) = delete;
  ~ScopedDevice();

private:
  int previous_;
};

/// Returns whether kernels on `device` can be given access to the memory of `peer`.
[[nodiscard]] bool can_access_peer(int device, int peer);

/// Lets kernels on `device` touch the memory of `peer`. Repeating the call is harmless.
void enable_peer_access(int device, int peer);

/// What the emulation looks for in a `__global__` function. With none of it, blocks run on all cores.
struct KernelChecks {
  bool races = true;
  bool barriers = true; ///< And wave operations, that not all the threads they need reach.
  bool masks = true;
  bool uninitialised = true;
  bool bounds = true; ///< And the use of freed memory.
  bool alignment = true;
  bool strict = false; ///< Also stores of equal values, and threads that return before a barrier.

  [[nodiscard]] static constexpr KernelChecks none() { return {false, false, false, false, false, false}; }
  friend bool operator==(const KernelChecks&, const KernelChecks&) = default;
};

/// Settings of the emulated `Gpu`.
struct EmulationOptions {
  int devices = 2;                                  ///< 0 to 16. Starts as `WEFT_EMULATED_DEVICES`.
  std::size_t memory_bytes = std::size_t{16} << 30; ///< Of each device.
  /// If set, streams are delayed at random, so that a missing wait shows. Starts as `WEFT_EMULATION_SEED`.
  std::optional<std::uint64_t> seed = {};
  /// Whether weft's fills and copies run the GPU's kernels, thread by thread, instead of the `Cpu`'s faster loops.
  /// Starts as `WEFT_EMULATED_GPU_KERNELS`.
  bool gpu_kernels = false;
  int wave = 32;            ///< The lanes of a wave: 32 or 64. Starts as `WEFT_EMULATED_WAVE`.
  KernelChecks checks = {}; ///< Starts as `WEFT_EMULATED_CHECKS`.
  /// Threads that all spin on unchanging values for so long are deadlocked. The host may be what they wait for.
  double deadlock_seconds = 2;
  /// Whether destroying a stream waits for it, and ends its raw events. Starts as `WEFT_EMULATED_AMD_STREAMS`.
  bool amd_streams = false;
};

/// Returns the settings in force.
[[nodiscard]] EmulationOptions emulation_options();

/// Applies to work queued from now on. A real GPU ignores it.
void set_emulation_options(const EmulationOptions& options);

/// Throws an `Error` that names the failure and the caller's line, unless `result` is success.
void check_hip(HipResult auto result, std::source_location where = std::source_location::current()) {
  if (static_cast<int>(result) != 0) [[unlikely]]
    throw_hip_error(static_cast<int>(result), where);
}

} // namespace weft
