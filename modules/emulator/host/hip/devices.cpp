// The properties of an MI300X for waves of 64, and of a Radeon RX 7900 XTX for waves of 32.
#include "host/hip/hip.hpp"

#include <magic_enum/magic_enum.hpp>

using namespace weft::machine;

template <>
struct magic_enum::customize::enum_range<amd::hipError_t> {
  static constexpr int min = 0, max = amd::hipErrorUnknown;
};

namespace {

using Properties = amd::hipDeviceProp_t;

/// Calls `visit(attribute, field, value)` for each number in the properties.
template <class Visit>
void for_each_property(Properties& all, int device, bool is_wide, Visit visit) {
  using enum amd::hipDeviceAttribute_t;
  constexpr int shared_bytes = Card::amd_shared_per_block;
  visit(hipDeviceAttributeMaxThreadsPerBlock, all.maxThreadsPerBlock, Card::threads_per_block);
  visit(hipDeviceAttributeMaxBlockDimX, all.maxThreadsDim[0], Card::threads_per_block);
  visit(hipDeviceAttributeMaxBlockDimY, all.maxThreadsDim[1], Card::threads_per_block);
  visit(hipDeviceAttributeMaxBlockDimZ, all.maxThreadsDim[2], Card::threads_per_block);
  visit(hipDeviceAttributeMaxGridDimX, all.maxGridSize[0], INT_MAX);
  visit(hipDeviceAttributeMaxGridDimY, all.maxGridSize[1], 65535);
  visit(hipDeviceAttributeMaxGridDimZ, all.maxGridSize[2], 65535);
  visit(hipDeviceAttributeMaxSharedMemoryPerBlock, all.sharedMemPerBlock, shared_bytes);
  visit(hipDeviceAttributeSharedMemPerBlockOptin, all.sharedMemPerBlockOptin, shared_bytes);
  visit(hipDeviceAttributeSharedMemPerMultiprocessor, all.sharedMemPerMultiprocessor, shared_bytes);
  visit(hipDeviceAttributeMaxSharedMemoryPerMultiprocessor, all.maxSharedMemoryPerMultiProcessor, shared_bytes);
  visit(hipDeviceAttributeTotalConstantMemory, all.totalConstMem, INT_MAX);
  visit(hipDeviceAttributeWarpSize, all.warpSize, is_wide ? 64 : 32);
  visit(hipDeviceAttributeMaxPitch, all.memPitch, INT_MAX);
  visit(hipDeviceAttributeMaxRegistersPerBlock, all.regsPerBlock, 64 << 10);
  visit(hipDeviceAttributeMaxRegistersPerMultiprocessor, all.regsPerMultiprocessor, 64 << 10);
  visit(hipDeviceAttributeMultiprocessorCount, all.multiProcessorCount, Capacity::of_amd(is_wide).multiprocessors);
  visit(hipDeviceAttributeMaxThreadsPerMultiProcessor, all.maxThreadsPerMultiProcessor,
        Card::threads_per_multiprocessor);
  visit(hipDeviceAttributeMaxBlocksPerMultiProcessor, all.maxBlocksPerMultiProcessor, Card::blocks_per_multiprocessor);
  visit(hipDeviceAttributeComputeCapabilityMajor, all.major, is_wide ? 9 : 11);
  visit(hipDeviceAttributeComputeCapabilityMinor, all.minor, is_wide ? 4 : 0);
  visit(hipDeviceAttributeClockRate, all.clockRate, Card::kilohertz);
  visit(hipDeviceAttributeClockInstructionRate, all.clockInstructionRate, Card::kilohertz);
  visit(hipDeviceAttributeMemoryClockRate, all.memoryClockRate, is_wide ? 1'300'000 : 1'249'000);
  visit(hipDeviceAttributeMemoryBusWidth, all.memoryBusWidth, is_wide ? 8192 : 384);
  visit(hipDeviceAttributeL2CacheSize, all.l2CacheSize, (is_wide ? 4 : 6) << 20);
  visit(hipDeviceAttributePciBusId, all.pciBusID, device + 1);
  visit(hipDeviceAttributeTextureAlignment, all.textureAlignment, 256);
  const std::pair<amd::hipDeviceAttribute_t, int*> abilities[] = {
      {hipDeviceAttributeCanMapHostMemory, &all.canMapHostMemory},
      {hipDeviceAttributeConcurrentKernels, &all.concurrentKernels},
      {hipDeviceAttributeUnifiedAddressing, &all.unifiedAddressing},
      {hipDeviceAttributeStreamPrioritiesSupported, &all.streamPrioritiesSupported},
      {hipDeviceAttributeManagedMemory, &all.managedMemory},
      {hipDeviceAttributeConcurrentManagedAccess, &all.concurrentManagedAccess},
      {hipDeviceAttributeCooperativeLaunch, &all.cooperativeLaunch},
      {hipDeviceAttributeHostRegisterSupported, &all.hostRegisterSupported},
      {hipDeviceAttributeMemoryPoolsSupported, &all.memoryPoolsSupported}};
  for (const auto& [attribute, field] : abilities)
    visit(attribute, *field, 1);
}

} // namespace

namespace amd {

WEFT_HIP_API hipError_t hipGetDeviceProperties(Properties* properties, int device) {
  return as_hip(api_on_any_device([&](Runtime& runtime) {
    runtime.device_at(device);
    const bool is_wide = runtime.settings.lanes() == 64;
    Properties& all = output(properties) = {};
    std::strcpy(all.name, is_wide ? "weft's emulated MI300X" : "weft's emulated RX 7900 XTX");
    std::strcpy(all.gcnArchName, is_wide ? "gfx942:sramecc+:xnack-" : "gfx1100");
    all.uuid.bytes[0] = static_cast<char>(device + 1);
    all.totalGlobalMem = runtime.settings.memory_bytes;
    std::memset(&all.arch, 0xff, sizeof all.arch);
    all.arch.hasDynamicParallelism = all.arch.hasSurfaceFuncs = 0;
    for_each_property(all, device, is_wide, [](hipDeviceAttribute_t, auto& field, int value) { field = value; });
  }));
}

WEFT_HIP_API hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int device) {
  return as_hip(api_on_any_device([&](Runtime& runtime) {
    runtime.device_at(device);
    output(value) = attribute == hipDeviceAttributeWallClockRate ? Card::kilohertz : 0;
    Properties unused;
    for_each_property(
        unused, device, runtime.settings.lanes() == 64,
        [&](hipDeviceAttribute_t own, auto&, int own_value) { *value = own == attribute ? own_value : *value; });
  }));
}

WEFT_HIP_API hipError_t hipInit(unsigned flags) {
  return as_hip(api([&](Runtime&) { require(flags == 0); }));
}

WEFT_HIP_API hipError_t hipRuntimeGetVersion(int* version) {
  return as_hip(api_on_any_device([&](Runtime&) { output(version) = HIP_VERSION; }));
}

WEFT_HIP_API hipError_t hipDriverGetVersion(int* version) { return hipRuntimeGetVersion(version); }

WEFT_HIP_API const char* hipGetErrorName(hipError_t error) {
  const std::string_view name = magic_enum::enum_name(error);
  return name.empty() ? "hipErrorUnknown"
                      : name.data(); // NOLINT(bugprone-suspicious-stringview-data-usage): it ends in a zero
}

WEFT_HIP_API const char* hipGetErrorString(hipError_t error) {
  const char* const text = cudaGetErrorString(static_cast<cudaError_t>(error));
  return std::string_view{text}.starts_with("cuda") ? hipGetErrorName(error) : text;
}

} // namespace amd
