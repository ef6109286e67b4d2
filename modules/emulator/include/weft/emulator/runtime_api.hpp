// The runtime's types and calls. Each vendor's header includes this once, having defined:
//   WEFT_API(name)           the name with the vendor's prefix
//   WEFT_PICK(cuda, hip)     the vendor's own of two

enum WEFT_API(Error) : int {
#define WEFT_EMULATOR_ENUMERATOR(cuda, hip, code, text) WEFT_PICK(WEFT_API(cuda), WEFT_API(hip)) = code,
  WEFT_EMULATOR_ERRORS(WEFT_EMULATOR_ENUMERATOR)
#undef WEFT_EMULATOR_ENUMERATOR
};
using WEFT_API(Error_t) = WEFT_API(Error);

inline const char* WEFT_API(GetErrorName)(WEFT_API(Error_t) error) {
#define WEFT_EMULATOR_NAME(a, b, code, text) error == code ? WEFT_PICK("cuda" #a, "hip" #b):
  return WEFT_EMULATOR_ERRORS(WEFT_EMULATOR_NAME) "unrecognized error code";
#undef WEFT_EMULATOR_NAME
}

inline const char* WEFT_API(GetErrorString)(WEFT_API(Error_t) error) {
#define WEFT_EMULATOR_TEXT(cuda, hip, code, text) error == code ? text:
  return WEFT_EMULATOR_ERRORS(WEFT_EMULATOR_TEXT) "unrecognized error code";
#undef WEFT_EMULATOR_TEXT
}

using WEFT_API(Stream_t) = weft::EmulatedStream*;
using WEFT_API(Event_t) = weft::EmulatedEvent*;
using WEFT_API(HostFn_t) = void (*)(void*);
using WEFT_API(StreamCallback_t) = void (*)(WEFT_API(Stream_t), WEFT_API(Error_t), void*);

// The default stream is ordered with all that a thread's own would be.
inline constexpr WEFT_API(Stream_t) WEFT_API(StreamLegacy) = nullptr;
inline constexpr WEFT_API(Stream_t) WEFT_API(StreamPerThread) = nullptr;

// clang-format off
inline constexpr int WEFT_API(StreamDefault) = 0, WEFT_API(StreamNonBlocking) = 1, WEFT_API(EventDefault) = 0,
  WEFT_API(EventBlockingSync) = 1, WEFT_API(EventDisableTiming) = 2, WEFT_API(MemAttachGlobal) = 1,
  WEFT_API(HostAllocDefault) = 0, WEFT_API(HostAllocPortable) = 1, WEFT_API(HostAllocMapped) = 2,
  WEFT_API(HostAllocWriteCombined) = 4, WEFT_API(HostRegisterDefault) = 0, WEFT_API(HostRegisterPortable) = 1,
  WEFT_API(HostRegisterMapped) = 2, WEFT_API(DeviceScheduleAuto) = 0, WEFT_API(DeviceScheduleBlockingSync) = 4,
  WEFT_API(DeviceMapHost) = 8, WEFT_API(CpuDeviceId) = -1;

enum WEFT_API(MemcpyKind) { WEFT_API(MemcpyHostToHost), WEFT_API(MemcpyHostToDevice), WEFT_API(MemcpyDeviceToHost),
  WEFT_API(MemcpyDeviceToDevice), WEFT_API(MemcpyDefault) };
enum WEFT_API(MemoryType) { WEFT_API(MemoryTypeUnregistered), WEFT_API(MemoryTypeHost), WEFT_API(MemoryTypeDevice),
  WEFT_API(MemoryTypeManaged) };
enum WEFT_API(FuncAttribute) { WEFT_API(FuncAttributeMaxDynamicSharedMemorySize),
  WEFT_API(FuncAttributePreferredSharedMemoryCarveout) };
enum WEFT_API(FuncCache) { WEFT_API(FuncCachePreferNone), WEFT_API(FuncCachePreferShared), WEFT_API(FuncCachePreferL1),
  WEFT_API(FuncCachePreferEqual) };
enum WEFT_API(MemoryAdvise) { WEFT_API(MemAdviseSetReadMostly), WEFT_API(MemAdviseSetPreferredLocation),
  WEFT_API(MemAdviseSetAccessedBy) };
enum WEFT_API(Limit) { WEFT_API(LimitStackSize), WEFT_API(LimitPrintfFifoSize), WEFT_API(LimitMallocHeapSize) };

struct WEFT_API(PointerAttributes) { WEFT_API(MemoryType) type; int device; void* devicePointer; void* hostPointer; };

/// It passes for a device of compute capability 8.0.
struct WEFT_PICK(cudaDeviceProp, hipDeviceProp_t) {
  char name[256] = "weft emulated GPU";
  char gcnArchName[256] = "emulated";
  size_t totalGlobalMem = 0;
  size_t totalConstMem = 64 << 10;
  size_t sharedMemPerBlock = weft::emulator::usual_shared_bytes(weft::emulator::Vendor::WEFT_PICK(cuda, hip));
  size_t sharedMemPerBlockOptin = weft::emulator::most_shared_bytes(weft::emulator::Vendor::WEFT_PICK(cuda, hip));
  size_t sharedMemPerMultiprocessor = sharedMemPerBlockOptin;
  int warpSize = 0, multiProcessorCount = weft::emulator::emulated_multiprocessors, l2CacheSize = 0;
  int major = 8, minor = 0, regsPerBlock = 65536, regsPerMultiprocessor = 65536;
  int maxThreadsPerBlock = weft::emulator::most_block_threads;
  int maxThreadsPerMultiProcessor = weft::emulator::most_resident_threads;
  int maxBlocksPerMultiProcessor = weft::emulator::most_resident_blocks;
  int maxThreadsDim[3] = {1024, 1024, WEFT_PICK(64, 1024)}, maxGridSize[3] = {INT_MAX, 65535, 65535};
  int clockRate = 1'000'000, memoryClockRate = 1'000'000, memoryBusWidth = 64;
  int cooperativeLaunch = 1, concurrentKernels = 1, managedMemory = 1, concurrentManagedAccess = 1;
  int unifiedAddressing = 1, canMapHostMemory = 1, asyncEngineCount = 1, deviceOverlap = 1;
  int computeMode = 0, integrated = 0, ECCEnabled = 0, pciBusID = 0, pciDeviceID = 0, pciDomainID = 0;
};

/// Calls `each(CUDA's name, HIP's name, field)` for each attribute.
#define WEFT_EMULATOR_ATTRIBUTES(each)                                                                                 \
  each(MaxThreadsPerBlock, MaxThreadsPerBlock, maxThreadsPerBlock)                                                     \
  each(MaxBlockDimX, MaxBlockDimX, maxThreadsDim[0]) each(MaxGridDimX, MaxGridDimX, maxGridSize[0])                    \
  each(MaxBlockDimY, MaxBlockDimY, maxThreadsDim[1]) each(MaxGridDimY, MaxGridDimY, maxGridSize[1])                    \
  each(MaxBlockDimZ, MaxBlockDimZ, maxThreadsDim[2]) each(MaxGridDimZ, MaxGridDimZ, maxGridSize[2])                    \
  each(MaxSharedMemoryPerBlock, MaxSharedMemoryPerBlock, sharedMemPerBlock)                                            \
  each(MaxSharedMemoryPerBlockOptin, SharedMemPerBlockOptin, sharedMemPerBlockOptin)                                   \
  each(MaxSharedMemoryPerMultiprocessor, MaxSharedMemoryPerMultiprocessor, sharedMemPerMultiprocessor)                 \
  each(MaxThreadsPerMultiProcessor, MaxThreadsPerMultiProcessor, maxThreadsPerMultiProcessor)                          \
  each(WarpSize, WarpSize, warpSize) each(MultiProcessorCount, MultiprocessorCount, multiProcessorCount)               \
  each(ComputeCapabilityMajor, ComputeCapabilityMajor, major)                                                          \
  each(ComputeCapabilityMinor, ComputeCapabilityMinor, minor)                                                          \
  each(L2CacheSize, L2CacheSize, l2CacheSize) each(ClockRate, ClockRate, clockRate)                                    \
  each(CooperativeLaunch, CooperativeLaunch, cooperativeLaunch) each(ManagedMemory, ManagedMemory, managedMemory)

#define WEFT_EMULATOR_ATTRIBUTE(a, b, field) WEFT_PICK(cudaDevAttr##a, hipDeviceAttribute##b),
enum WEFT_PICK(cudaDeviceAttr, hipDeviceAttribute_t) { WEFT_EMULATOR_ATTRIBUTES(WEFT_EMULATOR_ATTRIBUTE) };
#undef WEFT_EMULATOR_ATTRIBUTE
// clang-format on

/// Defines a call from its name, its parameters, and a body that returns a `Code`.
#define WEFT_CALL(name, parameters, ...)                                                                               \
  inline WEFT_API(Error_t) WEFT_API(name) parameters {                                                                 \
    namespace emulator = weft::emulator;                                                                               \
    [[maybe_unused]] constexpr auto vendor = emulator::Vendor::WEFT_PICK(cuda, hip);                                   \
    return static_cast<WEFT_API(Error_t)>([&]() -> emulator::Code { __VA_ARGS__; }());                                 \
  }
#define WEFT_NO_EFFECT(name, parameters) WEFT_CALL(name, parameters, return emulator::success)
#define WEFT_STREAM weft::EmulatedStream* stream = nullptr
#define WEFT_WHERE std::source_location where = std::source_location::current()
#define WEFT_ALLOCATE(kind, bytes)                                                                                     \
  emulator::allocate(emulator::Memory::kind, bytes, emulator::element_bytes<T>, where, (void**)pointer)
#define WEFT_COPY(stream, to, from, rows, waits) emulator::copy(stream, from, to, rows, emulator::Transfer(kind), waits)

// clang-format off
WEFT_CALL(GetLastError, (), return emulator::take_last_error())
WEFT_CALL(PeekAtLastError, (), return emulator::peek_at_last_error())

// Devices

WEFT_CALL(GetDeviceCount, (int* count), return emulator::count_devices(count))
WEFT_CALL(GetDevice, (int* device), return emulator::get_device(device))
WEFT_CALL(SetDevice, (int device), return emulator::set_device(device))
WEFT_CALL(DeviceSynchronize, (), return emulator::synchronize_device())
WEFT_CALL(ThreadSynchronize, (), return emulator::synchronize_device())
WEFT_CALL(ThreadExit, (), return emulator::synchronize_device())
WEFT_CALL(DeviceReset, (), return emulator::synchronize_device())
WEFT_CALL(DeviceCanAccessPeer, (int* can, int device, int peer), *can = device != peer; return emulator::success)
WEFT_CALL(DeviceEnablePeerAccess, (int peer, unsigned), return emulator::enable_peer(peer))
WEFT_CALL(RuntimeGetVersion, (int* version), *version = WEFT_PICK(CUDART_VERSION, HIP_VERSION); return emulator::success)
WEFT_CALL(DriverGetVersion, (int* version), *version = WEFT_PICK(CUDART_VERSION, HIP_VERSION); return emulator::success)
WEFT_NO_EFFECT(SetDeviceFlags, (unsigned))
WEFT_NO_EFFECT(DeviceSetLimit, (WEFT_API(Limit), size_t))
WEFT_NO_EFFECT(DeviceSetCacheConfig, (WEFT_API(FuncCache)))

WEFT_CALL(GetDeviceProperties, (WEFT_PICK(cudaDeviceProp, hipDeviceProp_t)* properties, int device),
  emulator::DeviceFacts facts{};
  const auto code = emulator::describe_device(device, &facts);
  *properties = {};
  properties->totalGlobalMem = facts.total_bytes;
  properties->warpSize = facts.wave_width;
  properties->l2CacheSize = static_cast<int>(facts.cache_bytes);
  return code)

#define WEFT_EMULATOR_FIELD(cuda, hip, field) static_cast<int>(properties.field),
WEFT_CALL(DeviceGetAttribute, (int* value, WEFT_PICK(cudaDeviceAttr, hipDeviceAttribute_t) attribute, int device),
  WEFT_PICK(cudaDeviceProp, hipDeviceProp_t) properties;
  const auto code = WEFT_API(GetDeviceProperties)(&properties, device);
  const int values[]{WEFT_EMULATOR_ATTRIBUTES(WEFT_EMULATOR_FIELD)};
  *value = values[attribute];
  return emulator::Code(code))
#undef WEFT_EMULATOR_FIELD
#undef WEFT_EMULATOR_ATTRIBUTES

// Memory

template <class T> WEFT_CALL(Malloc, (T** pointer, size_t bytes, WEFT_WHERE), return WEFT_ALLOCATE(device, bytes))
template <class T> WEFT_CALL(MallocAsync, (T** pointer, size_t bytes, WEFT_STREAM, WEFT_WHERE),
  return WEFT_ALLOCATE(device, bytes))
template <class T> WEFT_CALL(MallocManaged, (T** pointer, size_t bytes, unsigned = 1, WEFT_WHERE),
  return WEFT_ALLOCATE(managed, bytes))
template <class T> WEFT_CALL(MallocHost, (T** pointer, size_t bytes, unsigned = 0, WEFT_WHERE),
  return WEFT_ALLOCATE(pinned, bytes))
template <class T> WEFT_CALL(HostAlloc, (T** pointer, size_t bytes, unsigned, WEFT_WHERE),
  return WEFT_ALLOCATE(pinned, bytes))
template <class T> WEFT_CALL(MallocPitch, (T** pointer, size_t* pitch, size_t width, size_t height, WEFT_WHERE),
  *pitch = (width + 511) / 512 * 512;
  return WEFT_ALLOCATE(device, *pitch * height))
WEFT_CALL(Free, (void* pointer), return emulator::release(false, pointer))
WEFT_CALL(FreeHost, (void* pointer), return emulator::release(true, pointer))
WEFT_CALL(FreeAsync, (void* pointer, WEFT_STREAM), return emulator::release(false, pointer))
WEFT_CALL(HostRegister, (void* pointer, size_t bytes, unsigned), return emulator::register_host(pointer, bytes))
WEFT_CALL(HostUnregister, (void* pointer), return emulator::unregister_host(pointer))
template <class T> WEFT_CALL(HostGetDevicePointer, (T** pointer, void* host, unsigned),
  *pointer = static_cast<T*>(host);
  return emulator::kind_of_memory(host) == emulator::Memory::pinned
             ? emulator::success : emulator::refuse(emulator::invalid_value, "the memory is not pinned"))
WEFT_NO_EFFECT(MemAdvise, (const void*, size_t, WEFT_API(MemoryAdvise), int))
WEFT_NO_EFFECT(MemPrefetchAsync, (const void*, size_t, int, WEFT_STREAM))

WEFT_CALL(MemGetInfo, (size_t* free_bytes, size_t* total_bytes),
  int device = 0;
  emulator::DeviceFacts facts{};
  emulator::get_device(&device);
  const auto code = emulator::describe_device(device, &facts);
  *free_bytes = facts.free_bytes;
  *total_bytes = facts.total_bytes;
  return code)

WEFT_CALL(PointerGetAttributes, (WEFT_API(PointerAttributes)* attributes, const void* pointer),
  const auto kind = emulator::kind_of_memory(pointer);
  void* const address = const_cast<void*>(pointer);
  *attributes = {WEFT_API(MemoryType)(kind), 0, kind != emulator::Memory::host ? address : nullptr,
                 kind != emulator::Memory::device ? address : nullptr};
  return emulator::get_device(&attributes->device))

WEFT_CALL(Memcpy, (void* to, const void* from, size_t bytes, WEFT_API(MemcpyKind) kind),
  return WEFT_COPY(nullptr, to, from, {bytes}, true))
WEFT_CALL(MemcpyAsync, (void* to, const void* from, size_t bytes, WEFT_API(MemcpyKind) kind, WEFT_STREAM),
  return WEFT_COPY(stream, to, from, {bytes}, false))
WEFT_CALL(MemcpyPeer, (void* to, int, const void* from, int, size_t bytes),
  return emulator::copy(nullptr, from, to, {bytes}, emulator::Transfer::device_to_device, true))
WEFT_CALL(Memcpy2D, (void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t height,
                     WEFT_API(MemcpyKind) kind),
  return WEFT_COPY(nullptr, to, from, (emulator::Rows{width, height, to_pitch, from_pitch}), true))
WEFT_CALL(Memcpy2DAsync, (void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t height,
                          WEFT_API(MemcpyKind) kind, WEFT_STREAM),
  return WEFT_COPY(stream, to, from, (emulator::Rows{width, height, to_pitch, from_pitch}), false))
WEFT_CALL(Memset, (void* to, int value, size_t bytes), return emulator::fill(nullptr, to, {bytes}, value))
WEFT_CALL(MemsetAsync, (void* to, int value, size_t bytes, WEFT_STREAM), return emulator::fill(stream, to, {bytes}, value))
WEFT_CALL(Memset2D, (void* to, size_t pitch, int value, size_t width, size_t height),
  return emulator::fill(nullptr, to, {width, height, pitch}, value))

// Variables

#define WEFT_SYMBOL_COPY(name, parameters, stream, to, from, waits)                                                    \
  template <class T> WEFT_CALL(name, parameters,                                                                       \
    return emulator::with_part_of_symbol(symbol, offset, bytes,                                                        \
                                         [&](char* part) { return WEFT_COPY(stream, to, from, {bytes}, waits); }))
#define WEFT_SYMBOL_PART size_t bytes, size_t offset = 0, WEFT_API(MemcpyKind) kind = WEFT_API(MemcpyDefault)
WEFT_SYMBOL_COPY(MemcpyToSymbol, (const T& symbol, const void* from, WEFT_SYMBOL_PART), nullptr, part, from, true)
WEFT_SYMBOL_COPY(MemcpyFromSymbol, (void* to, const T& symbol, WEFT_SYMBOL_PART), nullptr, to, part, true)
WEFT_SYMBOL_COPY(MemcpyToSymbolAsync, (const T& symbol, const void* from, WEFT_SYMBOL_PART, WEFT_STREAM),
                 stream, part, from, false)
WEFT_SYMBOL_COPY(MemcpyFromSymbolAsync, (void* to, const T& symbol, WEFT_SYMBOL_PART, WEFT_STREAM),
                 stream, to, part, false)
#undef WEFT_SYMBOL_PART
#undef WEFT_SYMBOL_COPY
template <class T> WEFT_CALL(GetSymbolAddress, (void** pointer, const T& symbol),
  return emulator::with_symbol(symbol, [&](char* data, size_t) { return *pointer = data, emulator::success; }))
template <class T> WEFT_CALL(GetSymbolSize, (size_t* bytes, const T& symbol),
  return emulator::with_symbol(symbol, [&](char*, size_t size) { return *bytes = size, emulator::success; }))

// Streams and events

WEFT_CALL(StreamCreate, (WEFT_API(Stream_t)* stream), return emulator::create_stream(true, 0, stream))
WEFT_CALL(StreamCreateWithFlags, (WEFT_API(Stream_t)* stream, unsigned flags),
  return emulator::create_stream(flags == 0, 0, stream))
WEFT_CALL(StreamCreateWithPriority, (WEFT_API(Stream_t)* stream, unsigned flags, int priority),
  return emulator::create_stream(flags == 0, priority, stream))
WEFT_CALL(DeviceGetStreamPriorityRange, (int* least, int* greatest), *least = 0; *greatest = -1; return emulator::success)
WEFT_CALL(StreamDestroy, (WEFT_API(Stream_t) stream), return emulator::destroy_stream(stream))
WEFT_CALL(StreamSynchronize, (WEFT_API(Stream_t) stream), return emulator::synchronize(stream))
WEFT_CALL(StreamQuery, (WEFT_API(Stream_t) stream), return emulator::query(stream))
WEFT_CALL(StreamWaitEvent, (WEFT_API(Stream_t) stream, WEFT_API(Event_t) event, unsigned = 0),
  return emulator::wait(stream, event))
WEFT_CALL(LaunchHostFunc, (WEFT_API(Stream_t) stream, WEFT_API(HostFn_t) function, void* data),
  return emulator::queue_call(stream, [=] { function(data); }))
WEFT_CALL(StreamAddCallback, (WEFT_API(Stream_t) stream, WEFT_API(StreamCallback_t) function, void* data, unsigned),
  return emulator::queue_call(stream, [=] { function(stream, WEFT_API(Success), data); }))

WEFT_CALL(EventCreate, (WEFT_API(Event_t)* event, unsigned = 0), return emulator::create_event(event))
WEFT_CALL(EventCreateWithFlags, (WEFT_API(Event_t)* event, unsigned), return emulator::create_event(event))
WEFT_CALL(EventDestroy, (WEFT_API(Event_t) event), return emulator::destroy_event(event))
WEFT_CALL(EventRecord, (WEFT_API(Event_t) event, WEFT_STREAM), return emulator::record(stream, event))
WEFT_CALL(EventSynchronize, (WEFT_API(Event_t) event), return emulator::synchronize(event))
WEFT_CALL(EventQuery, (WEFT_API(Event_t) event), return emulator::query(event))
WEFT_CALL(EventElapsedTime, (float* milliseconds, WEFT_API(Event_t) start, WEFT_API(Event_t) stop),
  return emulator::elapsed_time(start, stop, milliseconds))

// Launches

#define WEFT_LAUNCH(name, is_cooperative)                                                                              \
  template <class T>                                                                                                   \
  WEFT_CALL(name, (T* kernel, dim3 grid, dim3 block, void** arguments, size_t shared_bytes = 0, WEFT_STREAM),          \
    return emulator::launch({vendor, emulator::triple_of(grid), emulator::triple_of(block), shared_bytes, stream,      \
                             is_cooperative}, kernel, arguments))
WEFT_LAUNCH(LaunchKernel, false)
WEFT_LAUNCH(LaunchCooperativeKernel, true)
#undef WEFT_LAUNCH

template <class T> WEFT_CALL(FuncSetAttribute, (T* kernel, WEFT_API(FuncAttribute) attribute, int value),
  return attribute == WEFT_API(FuncAttributeMaxDynamicSharedMemorySize)
             ? emulator::allow_shared_bytes(vendor, (const void*)kernel, value) : emulator::success)
template <class T> WEFT_NO_EFFECT(FuncSetCacheConfig, (T*, WEFT_API(FuncCache)))
template <class T> WEFT_CALL(OccupancyMaxActiveBlocksPerMultiprocessor, (int* blocks, T*, int threads, size_t),
  *blocks = min(emulator::most_resident_threads / max(threads, 1), emulator::most_resident_blocks);
  return emulator::success)
template <class T> WEFT_CALL(OccupancyMaxPotentialBlockSize, (int* blocks, int* threads, T*, size_t = 0, int most = 0),
  *threads = most > 0 ? min(most, 256) : 256;
  *blocks = min(emulator::most_resident_threads / *threads, emulator::most_resident_blocks) *
            emulator::emulated_multiprocessors;
  return emulator::success)
// clang-format on

#undef WEFT_COPY
#undef WEFT_ALLOCATE
#undef WEFT_WHERE
#undef WEFT_STREAM
#undef WEFT_NO_EFFECT
#undef WEFT_CALL
#undef WEFT_PICK
#undef WEFT_API
