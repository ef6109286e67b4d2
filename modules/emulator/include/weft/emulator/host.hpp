// The host's calls, once for both vendors. runtime_api.hpp gives them their spellings.
#pragma once
#include <cstddef>
#include <source_location>

#include "abi.hpp"

/// Calls `each(CUDA's name, HIP's name, code, description)` for each error.
#define WEFT_EMULATOR_ERRORS(each)                                                                                     \
  each(Success, Success, 0, "no error") each(ErrorInvalidValue, ErrorInvalidValue, 1, "invalid argument")              \
      each(ErrorMemoryAllocation, ErrorOutOfMemory, 2, "out of memory")                                                \
          each(ErrorInvalidConfiguration, ErrorInvalidConfiguration, 9, "invalid configuration argument")              \
              each(ErrorInvalidSymbol, ErrorInvalidSymbol, 13, "invalid device symbol")                                \
                  each(ErrorInvalidDeviceFunction, ErrorInvalidDeviceFunction, 98, "invalid device function")          \
                      each(ErrorNoDevice, ErrorNoDevice, 100, "no device is detected")                                 \
                          each(ErrorInvalidDevice, ErrorInvalidDevice, 101, "invalid device ordinal")                  \
                              each(ErrorInvalidResourceHandle, ErrorInvalidHandle, 400, "invalid resource handle")     \
                                  each(ErrorNotReady, ErrorNotReady, 600, "device not ready")                          \
                                      each(ErrorIllegalAddress, ErrorIllegalAddress, 700,                              \
                                           "an illegal memory access was encountered")                                 \
                                          each(ErrorPeerAccessAlreadyEnabled, ErrorPeerAccessAlreadyEnabled, 704,      \
                                               "peer access is already enabled") each(ErrorAssert, ErrorAssert, 710,   \
                                                                                      "device-side assert triggered")  \
                                              each(ErrorLaunchFailure, ErrorLaunchFailure, 719,                        \
                                                   "weft's checker found a fault in a kernel")                         \
                                                  each(ErrorCooperativeLaunchTooLarge, ErrorCooperativeLaunchTooLarge, \
                                                       720, "too many blocks in cooperative launch")                   \
                                                      each(ErrorNotSupported, ErrorNotSupported, 801,                  \
                                                           "operation not supported")                                  \
                                                          each(ErrorUnknown, ErrorUnknown, 999, "unknown error")

namespace weft {
struct EmulatedStream;
struct EmulatedEvent;
} // namespace weft

namespace weft::emulator {

enum class Vendor : std::uint8_t { cuda, hip };

/// The functions below return one of the vendors' error codes, and keep a failure as the thread's last error.
enum Code : std::uint16_t {
  success = 0,
  invalid_value = 1,
  out_of_memory = 2,
  invalid_configuration = 9,
  invalid_symbol = 13,
  invalid_device_function = 98,
  no_device = 100,
  invalid_device = 101,
  invalid_handle = 400,
  not_ready = 600,
  launch_failure = 719,
  cooperative_launch_too_large = 720,
};

Code take_last_error();
Code peek_at_last_error();

/// Returns the code, having made it the last error.
Code refuse(Code code, const char* reason);

// Devices

struct DeviceFacts {
  int wave_width;
  std::size_t free_bytes;
  std::size_t total_bytes;
  std::size_t cache_bytes;
};

/// The same on every machine, since programs size their grids by it.
inline constexpr int emulated_multiprocessors = 16;
inline constexpr int most_block_threads = 1024;
inline constexpr int most_resident_threads = 2048; ///< Of a multiprocessor, as are
inline constexpr int most_resident_blocks = 32;    ///< these.

/// The shared memory of a block, and that of a kernel which has asked for more.
constexpr std::size_t usual_shared_bytes(Vendor vendor) { return (vendor == Vendor::cuda ? 48 : 64) << 10; }
constexpr std::size_t most_shared_bytes(Vendor vendor) { return (vendor == Vendor::cuda ? 227 : 64) << 10; }

Code count_devices(int* count);
Code get_device(int* device);
Code set_device(int device);
Code describe_device(int device, DeviceFacts* facts);
Code enable_peer(int peer);
Code synchronize_device();

// Memory

/// In the order of the vendors' memory types.
enum class Memory : std::uint8_t { host, pinned, device, managed };

/// In the order of the vendors' kinds of copies.
enum class Transfer : std::uint8_t { host_to_host, host_to_device, device_to_host, device_to_device, any };

/// Rows of bytes. A plain copy or fill has one.
struct Rows {
  std::size_t bytes;
  std::size_t count = 1;
  std::size_t destination_pitch = bytes;
  std::size_t source_pitch = bytes;
};

Code allocate(Memory kind, std::size_t bytes, std::size_t element_bytes, std::source_location where, void** pointer);
Code release(bool is_pinned, void* pointer);
Code register_host(void* pointer, std::size_t bytes);
Code unregister_host(void* pointer);
Memory kind_of_memory(const void* pointer);
Code copy(EmulatedStream* stream, const void* source, void* destination, Rows rows, Transfer transfer, bool waits);
Code fill(EmulatedStream* stream, void* destination, Rows rows, int value);

/// Makes a variable device memory, if no kernel has. If `*bytes` is 0, it must be known, and gets its size.
Code find_symbol(const void* symbol, std::size_t* bytes);

// Streams and events

Code create_stream(bool is_blocking, int priority, EmulatedStream** stream);
Code destroy_stream(EmulatedStream* stream);
Code synchronize(EmulatedStream* stream);
Code query(EmulatedStream* stream);
Code wait(EmulatedStream* stream, EmulatedEvent* event);

/// Queues `function(bytes)`, with a copy of the bytes.
Code queue_call(EmulatedStream* stream, void (*function)(const void*), const void* data, std::size_t bytes);

Code create_event(EmulatedEvent** event);
Code destroy_event(EmulatedEvent* event);
Code record(EmulatedStream* stream, EmulatedEvent* event);
Code synchronize(EmulatedEvent* event);
Code query(EmulatedEvent* event);
Code elapsed_time(EmulatedEvent* start, EmulatedEvent* stop, float* milliseconds);

// Launches

struct Configuration {
  Vendor vendor;
  Triple grid;
  Triple block;
  std::size_t shared_bytes;
  EmulatedStream* stream;
  bool is_cooperative = false;
};

/// The next kernel that this thread calls is launched so.
void push_configuration(const Configuration& configuration);
Code launch(const Configuration& configuration, const void* kernel, void** arguments);
Code allow_shared_bytes(Vendor vendor, const void* kernel, int bytes);

} // namespace weft::emulator
