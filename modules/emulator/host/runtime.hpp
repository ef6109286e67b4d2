// All that a process has on its devices.
#pragma once
#include "host/modules.hpp"
#include "host/streams.hpp"
#include "host/twins.hpp"

#include <algorithm>

namespace weft::machine {

inline constexpr int most_devices = 16;

struct Settings {
  int devices = 2;
  int wave = 0; ///< If none is asked for, the first code that the program registers decides.
  std::uint64_t memory_bytes = 16ULL << 30;
  double deadlock_seconds = 2;
  Checks checks;

  [[nodiscard]] int lanes() const { return wave != 0 ? wave : wave_lanes; }

  /// Reads `WEFT_EMULATED_DEVICES`, `WEFT_EMULATED_WAVE` and `WEFT_EMULATED_CHECKS`. A mistake in them ends the
  /// process.
  static Settings from_environment();
};

struct DeviceState {
  cudaError_t sticky_error = cudaSuccess;
  std::uint32_t peers = 0; ///< As bits.
  unsigned flags = 0;
  std::map<cudaLimit, std::size_t> limits = {{cudaLimitStackSize, 1024},
                                             {cudaLimitPrintfFifoSize, 8650752},
                                             {cudaLimitMallocHeapSize, 8 << 20},
                                             {cudaLimitMaxL2FetchGranularity, 64},
                                             {cudaLimitPersistingL2CacheSize, 0}};
  cudaMemPool_t default_pool = nullptr, pool = nullptr;
};

struct MemoryPool {
  int device = 0;
  bool is_open_to_peers = false;
  std::map<cudaMemPoolAttr, std::uint64_t> attributes = {};
};

/// The elements of a CUDA array lie row after row.
struct Array {
  std::uint64_t address;
  cudaChannelFormatDesc format;
  cudaExtent extent;
  unsigned flags;

  [[nodiscard]] std::size_t element_bytes() const { return (format.x + format.y + format.z + format.w) / 8; }
  [[nodiscard]] std::size_t pitch() const { return extent.width * element_bytes(); }
};

class Runtime {
public:
  static Runtime& instance();

  DeviceState& device_at(int index);
  DeviceState& device() { return device_at(current_device); }
  Stream& stream(cudaStream_t handle) { return streams.at(handle, current_device); }

  Allocation& allocate(MemoryKind kind, std::size_t bytes, std::string name, int on_device = current_device);
  void free(Allocation& allocation);
  /// Returns the allocation that starts there.
  Allocation& allocation_at(const void* pointer);

  /// Waits, and throws how the work of that device has failed.
  void wait_for(const StreamClock& clock, int on_device);
  void synchronize(Stream& own) { wait_for(streams.work_of(own), own.device); }
  void synchronize_device(int index) { wait_for(streams.work_of_device(index), index); }

  static inline thread_local int current_device = 0;
  static inline thread_local cudaError_t last_error = cudaSuccess;

  /// Returns why this thread's latest failure was that one, if it was.
  [[nodiscard]] static std::string reason_for(cudaError_t code);
  /// Whether weft's `host` platform has taken the link. It then has the settings, and no fault is sticky.
  static inline bool is_hosted = false;

  std::mutex mutex;
  Settings settings = is_hosted ? Settings{} : Settings::from_environment();
  GlobalMemory memory{settings.checks.tracks_values()};
  Queue queue{mutex, memory, settings.checks};
  Streams streams{queue};
  Modules modules{settings.wave};
  Twins twins;
  Textures textures;
  Handles<MemoryPool, cudaMemPool_t, cudaErrorInvalidValue> pools;
  Handles<Array, cudaArray_t> arrays;
  std::uint64_t launches = 0;
  /// A launch with `<<<>>>` that has failed, until the program asks for the last error.
  static inline std::string* unnoticed_launch = nullptr;

private:
  Runtime() = default;

  std::array<DeviceState, most_devices> devices_;
};

/// For the driver's calls and weft's own, whose errors are not the runtime's.
cudaError_t keeping_last_error(const auto& call) {
  const cudaError_t last_error = Runtime::last_error;
  const cudaError_t error = call();
  Runtime::last_error = last_error;
  return error;
}

[[nodiscard]] inline std::uint64_t address_of(const void* pointer) { return reinterpret_cast<std::uint64_t>(pointer); }
[[nodiscard]] inline void* pointer_to(std::uint64_t address) { return reinterpret_cast<void*>(address); }

} // namespace weft::machine
