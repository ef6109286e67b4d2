// Allocations, pools and symbols.
#include "host/runtime.hpp"

using namespace weft::machine;

namespace {

constexpr std::size_t pitch_alignment = 512;

cudaError_t allocate(void** pointer, MemoryKind kind, std::size_t bytes, const char* name) {
  return api([&](Runtime& runtime) {
    output(pointer) = nullptr;
    runtime.streams.forbid_during_capture();
    if (bytes != 0)
      *pointer = pointer_to(runtime.allocate(kind, bytes, name).address);
  });
}

/// It first waits for the device.
cudaError_t release(void* pointer, std::initializer_list<MemoryKind> kinds) {
  return api([&](Runtime& runtime) {
    if (pointer == nullptr)
      return;
    runtime.streams.forbid_during_capture();
    const Allocation& allocation = runtime.allocation_at(pointer);
    require(std::ranges::find(kinds, allocation.kind) != kinds.end());
    runtime.wait_for(runtime.streams.queued_on(allocation.device), allocation.device);
    runtime.free(runtime.allocation_at(pointer));
  });
}

DeviceState& with_pools(Runtime& runtime, int index) {
  DeviceState& device = runtime.device_at(index);
  if (device.default_pool == nullptr)
    device.pool = device.default_pool = runtime.pools.add({index});
  return device;
}

/// Both an allocation and a free count as writes, so a use on another stream needs a wait. A graph keeps its memory.
void allocate_in_order(Runtime& runtime, void** pointer, std::size_t bytes, cudaMemPool_t handle, Stream& stream) {
  const MemoryPool& pool = runtime.pools.at(handle);
  output(pointer) = nullptr;
  if (bytes == 0)
    return;
  Allocation& allocation = runtime.allocate(MemoryKind::device, bytes, "cudaMallocAsync", pool.device);
  allocation.is_open_to_peers = pool.is_open_to_peers;
  *pointer = pointer_to(allocation.address);
  runtime.streams.submit(stream, {"cudaMallocAsync", [whole = Touch{allocation.address, bytes, true}](
                                                         std::vector<Touch>& touches) { touches.push_back(whole); }});
}

cudaError_t advise(const void* pointer, std::size_t bytes) {
  return api([&](Runtime& runtime) {
    const Allocation* const allocation = runtime.memory.find(address_of(pointer));
    require(allocation != nullptr && allocation->kind == MemoryKind::managed &&
            allocation->contains(address_of(pointer), bytes));
  });
}

} // namespace

WEFT_API cudaError_t cudaMalloc(void** pointer, std::size_t bytes) {
  return allocate(pointer, MemoryKind::device, bytes, "cudaMalloc");
}
WEFT_API cudaError_t cudaMallocHost(void** pointer, std::size_t bytes) {
  return allocate(pointer, MemoryKind::pinned, bytes, "cudaMallocHost");
}

WEFT_API cudaError_t cudaHostAlloc(void** pointer, std::size_t bytes, unsigned flags) {
  if (flags > (cudaHostAllocPortable | cudaHostAllocMapped | cudaHostAllocWriteCombined))
    return Runtime::last_error = cudaErrorInvalidValue;
  return allocate(pointer, MemoryKind::pinned, bytes, "cudaHostAlloc");
}

WEFT_API cudaError_t cudaMallocManaged(void** pointer, std::size_t bytes, unsigned flags) {
  if (bytes == 0 || (flags != cudaMemAttachGlobal && flags != cudaMemAttachHost))
    return Runtime::last_error = cudaErrorInvalidValue;
  return allocate(pointer, MemoryKind::managed, bytes, "cudaMallocManaged");
}

WEFT_API cudaError_t cudaMallocPitch(void** pointer, std::size_t* pitch, std::size_t width, std::size_t height) {
  std::size_t bytes = 0;
  if (pitch == nullptr || __builtin_mul_overflow(round_up(width, pitch_alignment), height, &bytes))
    return Runtime::last_error = cudaErrorInvalidValue;
  *pitch = round_up(width, pitch_alignment);
  return allocate(pointer, MemoryKind::device, bytes, "cudaMallocPitch");
}

WEFT_API cudaError_t cudaMalloc3D(cudaPitchedPtr* pointer, cudaExtent extent) {
  if (pointer == nullptr)
    return Runtime::last_error = cudaErrorInvalidValue;
  *pointer = {nullptr, 0, extent.width, extent.height};
  return cudaMallocPitch(&pointer->ptr, &pointer->pitch, extent.width, extent.height * extent.depth);
}

WEFT_API cudaError_t cudaFree(void* pointer) { return release(pointer, {MemoryKind::device, MemoryKind::managed}); }
WEFT_API cudaError_t cudaFreeHost(void* pointer) { return release(pointer, {MemoryKind::pinned}); }

WEFT_API cudaError_t cudaHostRegister(void* pointer, std::size_t bytes, unsigned /*flags*/) {
  return api([&](Runtime& runtime) {
    require(pointer != nullptr && bytes != 0 && !runtime.memory.is_reserved(address_of(pointer)));
    require(runtime.memory.adopt(pointer, bytes, Runtime::current_device) != nullptr,
            cudaErrorHostMemoryAlreadyRegistered);
  });
}

WEFT_API cudaError_t cudaHostUnregister(void* pointer) {
  const cudaError_t error = api([&](Runtime& runtime) {
    require(pointer != nullptr);
    require(runtime.memory.find(address_of(pointer)) != nullptr, cudaErrorHostMemoryNotRegistered);
  });
  return error != cudaSuccess ? error : release(pointer, {MemoryKind::registered});
}

WEFT_API cudaError_t cudaHostGetDevicePointer(void** on_device, void* on_host, unsigned flags) {
  return api([&](Runtime& runtime) {
    const Allocation* const allocation = runtime.memory.find(address_of(on_host));
    require(flags == 0 && allocation != nullptr && allocation->is_host_visible());
    output(on_device) = on_host;
  });
}

WEFT_API cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  return api([&](Runtime& runtime) {
    const Allocation* const allocation = runtime.memory.find(address_of(pointer));
    cudaPointerAttributes& all = output(attributes) = {};
    all.type = allocation == nullptr                     ? cudaMemoryTypeUnregistered
               : allocation->kind == MemoryKind::managed ? cudaMemoryTypeManaged
               : allocation->is_host_visible()           ? cudaMemoryTypeHost
                                                         : cudaMemoryTypeDevice;
    all.device = allocation != nullptr ? allocation->device : cudaInvalidDeviceId;
    all.devicePointer = allocation != nullptr ? const_cast<void*>(pointer) : nullptr;
    all.hostPointer = all.type != cudaMemoryTypeDevice ? const_cast<void*>(pointer) : nullptr;
  });
}

WEFT_API cudaError_t cudaMemGetInfo(std::size_t* free_bytes, std::size_t* total_bytes) {
  return api([&](Runtime& runtime) {
    const std::uint64_t in_use = runtime.memory.bytes_in_use(Runtime::current_device, MemoryKind::device);
    if (total_bytes != nullptr)
      *total_bytes = runtime.settings.memory_bytes;
    if (free_bytes != nullptr)
      *free_bytes = runtime.settings.memory_bytes - std::min(in_use, runtime.settings.memory_bytes);
  });
}

WEFT_API cudaError_t cudaGetSymbolAddress(void** pointer, const void* symbol) {
  return api([&](Runtime& runtime) {
    output(pointer) = pointer_to(runtime.modules.variable(runtime.memory, Runtime::current_device, symbol).address);
  });
}

WEFT_API cudaError_t cudaGetSymbolSize(std::size_t* bytes, const void* symbol) {
  return api([&](Runtime& runtime) {
    output(bytes) = runtime.modules.variable(runtime.memory, Runtime::current_device, symbol).bytes;
  });
}

WEFT_API cudaError_t cudaMemAdvise(const void* pointer, std::size_t bytes, cudaMemoryAdvise /*advice*/,
                                   cudaMemLocation /*location*/) {
  return advise(pointer, bytes);
}

WEFT_API cudaError_t cudaMemPrefetchAsync(const void* pointer, std::size_t bytes, cudaMemLocation /*location*/,
                                          unsigned /*flags*/, cudaStream_t /*stream*/) {
  return advise(pointer, bytes);
}

WEFT_API cudaError_t cudaStreamAttachMemAsync(cudaStream_t /*stream*/, void* pointer, std::size_t bytes,
                                              unsigned /*flags*/) {
  return advise(pointer, bytes);
}

WEFT_API cudaError_t cudaMallocAsync(void** pointer, std::size_t bytes, cudaStream_t handle) {
  return api([&](Runtime& runtime) {
    Stream& stream = runtime.stream(named(handle));
    allocate_in_order(runtime, pointer, bytes, with_pools(runtime, stream.device).pool, stream);
  });
}

WEFT_API cudaError_t cudaMallocFromPoolAsync(void** pointer, std::size_t bytes, cudaMemPool_t pool,
                                             cudaStream_t stream) {
  return api(
      [&](Runtime& runtime) { allocate_in_order(runtime, pointer, bytes, pool, runtime.stream(named(stream))); });
}

WEFT_API cudaError_t cudaFreeAsync(void* pointer, cudaStream_t handle) {
  return api([&](Runtime& runtime) {
    Stream& stream = runtime.stream(named(handle));
    if (pointer == nullptr)
      return;
    const Allocation& allocation = runtime.allocation_at(pointer);
    require(allocation.kind == MemoryKind::device);
    const Touch whole{allocation.address, allocation.bytes, true};
    runtime.streams.submit(
        stream,
        {"cudaFreeAsync", [&runtime, whole, keeps = static_cast<bool>(stream.captured)](std::vector<Touch>& touches) {
           touches.push_back(whole);
           if (Allocation* const live = runtime.memory.find(whole.address); live != nullptr && !keeps)
             runtime.free(*live);
         }});
  });
}

WEFT_API cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t* pool, int device) {
  return api([&](Runtime& runtime) { output(pool) = with_pools(runtime, device).default_pool; });
}

WEFT_API cudaError_t cudaDeviceGetMemPool(cudaMemPool_t* pool, int device) {
  return api([&](Runtime& runtime) { output(pool) = with_pools(runtime, device).pool; });
}

WEFT_API cudaError_t cudaDeviceSetMemPool(int device, cudaMemPool_t pool) {
  return api([&](Runtime& runtime) {
    require(runtime.pools.at(pool).device == device);
    with_pools(runtime, device).pool = pool;
  });
}

WEFT_API cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  return api([&](Runtime& runtime) {
    if (output(properties).location.type != cudaMemLocationTypeDevice)
      refuse("cudaMemPoolCreate for memory that is not a device's");
    runtime.device_at(properties->location.id);
    output(pool) = runtime.pools.add({properties->location.id});
  });
}

WEFT_API cudaError_t cudaMemPoolDestroy(cudaMemPool_t pool) {
  return api([&](Runtime& runtime) {
    DeviceState& device = with_pools(runtime, runtime.pools.at(pool).device);
    require(pool != device.default_pool);
    device.pool = device.pool == pool ? device.default_pool : device.pool;
    runtime.pools.remove(pool);
  });
}

WEFT_API cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, std::size_t /*bytes_to_keep*/) {
  return api([&](Runtime& runtime) { runtime.pools.at(pool); });
}

WEFT_API cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute, void* value) {
  return api([&](Runtime& runtime) {
    runtime.pools.at(pool).attributes[attribute] = attribute < cudaMemPoolAttrReleaseThreshold
                                                       ? output(static_cast<int*>(value))
                                                       : output(static_cast<std::uint64_t*>(value));
  });
}

WEFT_API cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t handle, cudaMemPoolAttr attribute, void* value) {
  return api([&](Runtime& runtime) {
    auto& attributes = runtime.pools.at(handle).attributes;
    if (attribute > cudaMemPoolAttrReleaseThreshold)
      refuse("cudaMemPoolGetAttribute, asked for a pool's use of memory");
    if (attribute == cudaMemPoolAttrReleaseThreshold)
      output(static_cast<std::uint64_t*>(value)) = attributes[attribute];
    else
      output(static_cast<int*>(value)) = static_cast<int>(attributes.try_emplace(attribute, 1).first->second);
  });
}

WEFT_API cudaError_t cudaMemPoolSetAccess(cudaMemPool_t handle, const cudaMemAccessDesc* accesses, std::size_t count) {
  return api([&](Runtime& runtime) {
    MemoryPool& pool = runtime.pools.at(handle);
    for (const cudaMemAccessDesc& access : std::span{accesses, count})
      if (access.location.id != pool.device)
        pool.is_open_to_peers = access.flags != cudaMemAccessFlagsProtNone;
    for (Allocation* const allocation : runtime.memory.live_on(pool.device))
      if (allocation->name == "cudaMallocAsync")
        allocation->is_open_to_peers = pool.is_open_to_peers;
  });
}
