// Devices and their properties, which are an H100's but for the name and the size of memory.
#include "host/runtime.hpp"

#include <cstring>
#include <format>

using namespace weft::machine;

namespace {

/// What `cudaDeviceGetAttribute` gives for those that the properties lack. Any that is in neither is 0.
const std::pair<cudaDeviceAttr, int> other_attributes[] = {{cudaDevAttrClockRate, Card::kilohertz},
                                                           {cudaDevAttrMemoryClockRate, 2'619'000},
                                                           {cudaDevAttrGpuOverlap, 1},
                                                           {cudaDevAttrSingleToDoublePrecisionPerfRatio, 2},
                                                           {cudaDevAttrMaxTexture1DLinearWidth, 1 << 28},
                                                           {cudaDevAttrMemSyncDomainCount, 4}};

/// Calls `visit(attribute, field, value)` for each number in the properties.
template <class Visit>
void for_each_property(cudaDeviceProp& all, int device, Visit visit) {
  visit(cudaDevAttrMaxThreadsPerBlock, all.maxThreadsPerBlock, Card::threads_per_block);
  visit(cudaDevAttrMaxBlockDimX, all.maxThreadsDim[0], Card::threads_per_block);
  visit(cudaDevAttrMaxBlockDimY, all.maxThreadsDim[1], Card::threads_per_block);
  visit(cudaDevAttrMaxBlockDimZ, all.maxThreadsDim[2], 64);
  visit(cudaDevAttrMaxGridDimX, all.maxGridSize[0], std::numeric_limits<int>::max());
  visit(cudaDevAttrMaxGridDimY, all.maxGridSize[1], 65535);
  visit(cudaDevAttrMaxGridDimZ, all.maxGridSize[2], 65535);
  visit(cudaDevAttrMaxSharedMemoryPerBlock, all.sharedMemPerBlock, Card::shared_per_block);
  visit(cudaDevAttrMaxSharedMemoryPerBlockOptin, all.sharedMemPerBlockOptin, Card::most_shared_per_block);
  visit(cudaDevAttrMaxSharedMemoryPerMultiprocessor, all.sharedMemPerMultiprocessor, Card::shared_per_multiprocessor);
  visit(cudaDevAttrReservedSharedMemoryPerBlock, all.reservedSharedMemPerBlock, first_shared_address);
  visit(cudaDevAttrTotalConstantMemory, all.totalConstMem, 64 << 10);
  visit(cudaDevAttrWarpSize, all.warpSize, Runtime::instance().settings.lanes());
  visit(cudaDevAttrMaxPitch, all.memPitch, std::numeric_limits<int>::max());
  visit(cudaDevAttrMaxRegistersPerBlock, all.regsPerBlock, 64 << 10);
  visit(cudaDevAttrMaxRegistersPerMultiprocessor, all.regsPerMultiprocessor, 64 << 10);
  visit(cudaDevAttrMultiProcessorCount, all.multiProcessorCount, Card::multiprocessors);
  visit(cudaDevAttrMaxThreadsPerMultiProcessor, all.maxThreadsPerMultiProcessor, Card::threads_per_multiprocessor);
  visit(cudaDevAttrMaxBlocksPerMultiprocessor, all.maxBlocksPerMultiProcessor, Card::blocks_per_multiprocessor);
  visit(cudaDevAttrComputeCapabilityMajor, all.major, 9);
  visit(cudaDevAttrComputeCapabilityMinor, all.minor, 0);
  visit(cudaDevAttrGlobalMemoryBusWidth, all.memoryBusWidth, 5120);
  visit(cudaDevAttrL2CacheSize, all.l2CacheSize, 50 << 20);
  visit(cudaDevAttrMaxPersistingL2CacheSize, all.persistingL2CacheMaxSize, 30 << 20);
  visit(cudaDevAttrMaxAccessPolicyWindowSize, all.accessPolicyMaxWindowSize, 128 << 20);
  visit(cudaDevAttrAsyncEngineCount, all.asyncEngineCount, 3);
  visit(cudaDevAttrPciBusId, all.pciBusID, device + 1);
  visit(cudaDevAttrTextureAlignment, all.textureAlignment, 512);
  visit(cudaDevAttrTexturePitchAlignment, all.texturePitchAlignment, 32);
  visit(cudaDevAttrSurfaceAlignment, all.surfaceAlignment, 512);
  visit(cudaDevAttrMaxTexture1DWidth, all.maxTexture1D, 1 << 17);
  visit(cudaDevAttrMaxTexture2DWidth, all.maxTexture2D[0], 1 << 17);
  visit(cudaDevAttrMaxTexture2DHeight, all.maxTexture2D[1], 1 << 16);
  visit(cudaDevAttrMaxTexture3DWidth, all.maxTexture3D[0], 1 << 14);
  visit(cudaDevAttrMaxTexture3DHeight, all.maxTexture3D[1], 1 << 14);
  visit(cudaDevAttrMaxTexture3DDepth, all.maxTexture3D[2], 1 << 14);
  const std::pair<cudaDeviceAttr, int*> abilities[] = {
      {cudaDevAttrCanMapHostMemory, &all.canMapHostMemory},
      {cudaDevAttrConcurrentKernels, &all.concurrentKernels},
      {cudaDevAttrUnifiedAddressing, &all.unifiedAddressing},
      {cudaDevAttrStreamPrioritiesSupported, &all.streamPrioritiesSupported},
      {cudaDevAttrGlobalL1CacheSupported, &all.globalL1CacheSupported},
      {cudaDevAttrLocalL1CacheSupported, &all.localL1CacheSupported},
      {cudaDevAttrManagedMemory, &all.managedMemory},
      {cudaDevAttrConcurrentManagedAccess, &all.concurrentManagedAccess},
      {cudaDevAttrComputePreemptionSupported, &all.computePreemptionSupported},
      {cudaDevAttrCanUseHostPointerForRegisteredMem, &all.canUseHostPointerForRegisteredMem},
      {cudaDevAttrCooperativeLaunch, &all.cooperativeLaunch},
      {cudaDevAttrHostRegisterSupported, &all.hostRegisterSupported},
      {cudaDevAttrHostRegisterReadOnlySupported, &all.hostRegisterReadOnlySupported},
      {cudaDevAttrMemoryPoolsSupported, &all.memoryPoolsSupported},
      {cudaDevAttrClusterLaunch, &all.clusterLaunch}};
  for (const auto& [attribute, field] : abilities)
    visit(attribute, *field, 1);
}

} // namespace

WEFT_API cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return api_on_any_device([&](Runtime& runtime) {
    runtime.device_at(device);
    cudaDeviceProp& all = output(properties) = {};
    std::strcpy(all.name, "weft's emulated H100");
    all.uuid.bytes[0] = static_cast<char>(device + 1);
    all.totalGlobalMem = runtime.settings.memory_bytes;
    for_each_property(all, device, [](cudaDeviceAttr, auto& field, int value) { field = value; });
  });
}

WEFT_API cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  return api_on_any_device([&](Runtime& runtime) {
    runtime.device_at(device);
    require(attribute > 0 && attribute < cudaDevAttrMax);
    output(value) = 0;
    const auto take = [&](cudaDeviceAttr own, int own_value) { *value = own == attribute ? own_value : *value; };
    cudaDeviceProp unused;
    for_each_property(unused, device, [&](cudaDeviceAttr own, auto&, int own_value) { take(own, own_value); });
    for (const auto& [own, own_value] : other_attributes)
      take(own, own_value);
  });
}

WEFT_API cudaError_t cudaGetDeviceCount(int* count) {
  return api_on_any_device(
      [&](Runtime& runtime) { require((output(count) = runtime.settings.devices) > 0, cudaErrorNoDevice); });
}

WEFT_API cudaError_t cudaSetDevice(int device) {
  return api_on_any_device([&](Runtime& runtime) {
    runtime.device_at(device);
    Runtime::current_device = device;
  });
}

WEFT_API cudaError_t cudaGetDevice(int* device) {
  return api_on_any_device([&](Runtime& runtime) {
    runtime.device();
    output(device) = Runtime::current_device;
  });
}

WEFT_API cudaError_t cudaDeviceSynchronize() {
  return api([](Runtime& runtime) { runtime.synchronize_device(Runtime::current_device); });
}

WEFT_API cudaError_t cudaDeviceReset() {
  return api_on_any_device([](Runtime& runtime) {
    const int device = Runtime::current_device;
    runtime.queue.wait_for(runtime.streams.work_of_device(device));
    for (Allocation* const allocation : runtime.memory.live_on(device))
      if (!allocation->is_lent && (!allocation->is_variable || allocation->kind != MemoryKind::managed))
        runtime.free(*allocation);
    runtime.modules.forget_variables(device);
    runtime.streams.reset(device);
    runtime.queue.clear_error(device);
    runtime.device() = {};
  });
}

WEFT_API cudaError_t cudaSetDeviceFlags(unsigned flags) {
  return api([&](Runtime& runtime) {
    require(flags <= cudaDeviceMask);
    runtime.device().flags = flags;
  });
}

WEFT_API cudaError_t cudaGetDeviceFlags(unsigned* flags) {
  return api([&](Runtime& runtime) { output(flags) = runtime.device().flags | cudaDeviceMapHost; });
}

WEFT_API cudaError_t cudaDeviceSetLimit(cudaLimit limit, std::size_t value) {
  return api([&](Runtime& runtime) {
    require(runtime.device().limits.contains(limit), cudaErrorUnsupportedLimit);
    runtime.device().limits[limit] = value;
  });
}

WEFT_API cudaError_t cudaDeviceGetLimit(std::size_t* value, cudaLimit limit) {
  return api([&](Runtime& runtime) {
    require(runtime.device().limits.contains(limit), cudaErrorUnsupportedLimit);
    output(value) = runtime.device().limits[limit];
  });
}

WEFT_API cudaError_t cudaDeviceGetPCIBusId(char* name, int length, int device) {
  return api_on_any_device([&](Runtime& runtime) {
    runtime.device_at(device);
    require(name != nullptr && length > 0);
    *std::format_to_n(name, length - 1, "0000:{:02X}:00.0", device + 1).out = '\0';
  });
}

WEFT_API cudaError_t cudaDeviceCanAccessPeer(int* can, int device, int peer) {
  return api_on_any_device(
      [&](Runtime& runtime) { output(can) = &runtime.device_at(device) != &runtime.device_at(peer) ? 1 : 0; });
}

WEFT_API cudaError_t cudaDeviceGetP2PAttribute(int* value, cudaDeviceP2PAttr attribute, int device, int peer) {
  return api_on_any_device([&](Runtime& runtime) {
    require(&runtime.device_at(device) != &runtime.device_at(peer), cudaErrorInvalidDevice);
    output(value) = attribute == cudaDevP2PAttrPerformanceRank ? 0 : 1;
  });
}

WEFT_API cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned flags) {
  return api([&](Runtime& runtime) {
    require(&runtime.device_at(peer) != &runtime.device(), cudaErrorInvalidDevice);
    require(flags == 0);
    require((runtime.device().peers >> peer & 1) == 0, cudaErrorPeerAccessAlreadyEnabled);
    runtime.device().peers |= 1U << peer;
  });
}

WEFT_API cudaError_t cudaDeviceDisablePeerAccess(int peer) {
  return api([&](Runtime& runtime) {
    runtime.device_at(peer);
    require((runtime.device().peers >> peer & 1) != 0, cudaErrorPeerAccessNotEnabled);
    runtime.device().peers &= ~(1U << peer);
  });
}

WEFT_API cudaError_t cudaRuntimeGetVersion(int* version) {
  return api_on_any_device([&](Runtime&) { output(version) = CUDART_VERSION; });
}

WEFT_API cudaError_t cudaDriverGetVersion(int* version) { return cudaRuntimeGetVersion(version); }

// The machine has no caches and no profiler.
WEFT_API cudaError_t cudaDeviceSetCacheConfig(cudaFuncCache /*preference*/) {
  return api([](Runtime&) {});
}
WEFT_API cudaError_t cudaCtxResetPersistingL2Cache() {
  return api([](Runtime&) {});
}
WEFT_API cudaError_t cudaProfilerStart() {
  return api([](Runtime&) {});
}
WEFT_API cudaError_t cudaProfilerStop() {
  return api([](Runtime&) {});
}
