// The calls that compilers emit, launches, and what a program may ask about a kernel.
#include "host/kernels.hpp"

#include <format>

using namespace weft::machine;

namespace {

/// nvcc and Clang pass this, and not the fat binary itself.
struct FatBinaryWrapper {
  static constexpr int hip_magic = 0x48495046;

  int magic, version;
  const void* image;
};

LoadedModule& module_of(void** handle) { return *reinterpret_cast<LoadedModule*>(handle); }

Configuration configuration_of(const cudaLaunchConfig_t* given) {
  const cudaLaunchConfig_t& launch = output(given);
  Configuration configuration{launch.gridDim, launch.blockDim, launch.dynamicSmemBytes, named(launch.stream)};
  for (const cudaLaunchAttribute& attribute : std::span{launch.attrs, launch.numAttrs})
    switch (attribute.id) {
    case cudaLaunchAttributeClusterDimension:
      configuration.cluster = {attribute.val.clusterDim.x, attribute.val.clusterDim.y, attribute.val.clusterDim.z};
      break;
    case cudaLaunchAttributeCooperative: configuration.is_cooperative = attribute.val.cooperative != 0; break;
    case cudaLaunchAttributeProgrammaticStreamSerialization:
      configuration.may_start_early = attribute.val.programmaticStreamSerializationAllowed != 0;
      break;
    // These allow the card an order or a place, and the machine need not take it.
    case cudaLaunchAttributeIgnore:
    case cudaLaunchAttributeAccessPolicyWindow:
    case cudaLaunchAttributePriority:
    case cudaLaunchAttributeClusterSchedulingPolicyPreference:
    case cudaLaunchAttributeMemSyncDomain:
    case cudaLaunchAttributeMemSyncDomainMap:
    case cudaLaunchAttributePreferredSharedMemoryCarveout:
    case cudaLaunchAttributePreferredClusterDimension: break;
    default: refuse(std::format("the launch attribute {}", static_cast<int>(attribute.id)));
    }
  return configuration;
}

int resident_blocks(const KernelEntry& entry, int threads, std::size_t shared_bytes) {
  require(threads > 0);
  if (threads > entry.most_threads() ||
      shared_bytes > static_cast<std::size_t>(entry.dynamic_shared_limit(Runtime::current_device)))
    return 0;
  return Card::resident_blocks(threads, entry.kernel().static_shared_bytes + shared_bytes,
                               entry.capacity().shared_per_multiprocessor);
}

} // namespace

namespace weft::machine {
/// Those of `<<<>>>`, between the two calls that carry them. An argument may hold another launch.
inline thread_local std::vector<Configuration>* pushed_configurations = nullptr;
/// Whether the next launch is that of a `<<<>>>`, which drops its error.
inline thread_local bool has_popped_configuration = false;
} // namespace weft::machine

WEFT_API void** __cudaRegisterFatBinary(void* wrapper) {
  LoadedModule* module = nullptr;
  api_on_any_device([&](Runtime& runtime) {
    module = &runtime.modules.load(static_cast<const FatBinaryWrapper*>(wrapper)->image, true);
    findings_of_process().has_seen_cuda |=
        static_cast<const FatBinaryWrapper*>(wrapper)->magic != FatBinaryWrapper::hip_magic;
    if (runtime.settings.wave == 0)
      runtime.settings.wave = module->has_only_wide_code() ? 64 : 32;
  });
  return reinterpret_cast<void**>(module);
}

WEFT_API void __cudaRegisterFatBinaryEnd(void** /*handle*/) {}
WEFT_API void __cudaUnregisterFatBinary(void** /*handle*/) {}
WEFT_API char __cudaInitModule(void** /*handle*/) { return 1; }

WEFT_API void __cudaRegisterFunction(void** handle, const char* host_function, char* /*device_function*/,
                                     const char* name) {
  api_on_any_device([&](Runtime& runtime) { runtime.modules.add_kernel(module_of(handle), name, host_function); });
}

WEFT_API void __cudaRegisterVar(void** handle, char* host_variable, char* /*device_variable*/, const char* name) {
  api_on_any_device([&](Runtime& runtime) { runtime.modules.add_variable(module_of(handle), name, host_variable); });
}

WEFT_API void __cudaRegisterManagedVar(void** handle, void** host_pointer, char* /*device_variable*/,
                                       const char* name) {
  api_on_any_device([&](Runtime& runtime) {
    *host_pointer = pointer_to(module_of(handle).variable(runtime.memory, 0, name).address);
    runtime.modules.add_variable(module_of(handle), name, *host_pointer);
  });
}

WEFT_API unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, std::size_t shared_bytes, cudaStream_t stream) {
  if (pushed_configurations == nullptr) // a thread's own objects are gone before static destructors launch
    pushed_configurations = new std::vector<Configuration>;
  pushed_configurations->push_back({grid, block, shared_bytes, stream});
  return 0;
}

WEFT_API cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, std::size_t* shared_bytes,
                                                cudaStream_t* stream) {
  if (pushed_configurations == nullptr || pushed_configurations->empty()) {
    *grid = {0, 0, 0}; // Clang's stub launches all the same
    return Runtime::last_error = cudaErrorMissingConfiguration;
  }
  const Configuration& last = pushed_configurations->back();
  std::tie(*grid, *block, *shared_bytes, *stream) = std::tie(last.grid, last.block, last.shared_bytes, last.stream);
  pushed_configurations->pop_back();
  has_popped_configuration = true;
  return cudaSuccess;
}

WEFT_API cudaError_t cudaGetKernel(cudaKernel_t* kernel, const void* function) {
  return api_on_any_device(
      [&](Runtime& runtime) { output(kernel) = reinterpret_cast<cudaKernel_t>(&runtime.modules.kernel(function)); });
}

WEFT_API cudaError_t __cudaGetKernel(cudaKernel_t* kernel, const void* function) {
  return cudaGetKernel(kernel, function);
}

WEFT_API cudaError_t cudaGetFuncBySymbol(cudaFunction_t* function, const void* symbol) {
  return cudaGetKernel(reinterpret_cast<cudaKernel_t*>(function), symbol);
}

WEFT_API cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                                      std::size_t shared_bytes, cudaStream_t stream) {
  const cudaError_t error = api([&](Runtime& runtime) {
    launch_kernel(runtime, function, {grid, block, shared_bytes, named(stream)}, arguments);
  });
  const bool is_empty = grid.x == 0 || grid.y == 0 || grid.z == 0; // which leaves nothing undone
  if (std::exchange(has_popped_configuration, false) && error != cudaSuccess && !is_empty)
    api([&](Runtime& runtime) {
      if (Runtime::unnoticed_launch == nullptr && error != cudaErrorNoKernelImageForDevice &&
          error != cudaErrorInvalidPtx)
        Runtime::unnoticed_launch = new std::string{
            std::format(": the kernel {} was not launched ({}), and the program did not ask for the error\n  its block "
                        "is {} x {} x {}, its grid {} x {} x {}, and it has {} bytes of dynamic shared memory",
                        source_name(runtime.modules.kernel(function).name), cudaGetErrorString(error), block.x, block.y,
                        block.z, grid.x, grid.y, grid.z, shared_bytes)};
    });
  return error;
}

#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
#define __cudaLaunchKernel __cudaLaunchKernel_ptsz
#endif

WEFT_API cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block, void** arguments,
                                        std::size_t shared_bytes, cudaStream_t stream) {
  has_popped_configuration = true;
  return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}

WEFT_API cudaError_t cudaLaunchCooperativeKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                                                 std::size_t shared_bytes, cudaStream_t stream) {
  return api([&](Runtime& runtime) {
    launch_kernel(runtime, function, {grid, block, shared_bytes, named(stream), {}, true}, arguments);
  });
}

WEFT_API cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* configuration, const void* function,
                                         void** arguments) {
  return api([&](Runtime& runtime) { launch_kernel(runtime, function, configuration_of(configuration), arguments); });
}

WEFT_API cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* function) {
  return api([&](Runtime& runtime) {
    const KernelEntry& entry = runtime.modules.kernel(function);
    const Kernel& kernel = entry.kernel();
    cudaFuncAttributes& all = output(attributes) = {};
    all.sharedSizeBytes = kernel.static_shared_bytes;
    all.localSizeBytes = kernel.local_bytes;
    all.maxThreadsPerBlock = entry.most_threads();
    all.numRegs = 32; // as many as leave the occupancy to the threads and the shared memory
    all.ptxVersion = entry.module->code().text().architecture;
    all.binaryVersion = 90;
    all.maxDynamicSharedSizeBytes = entry.dynamic_shared_limit(Runtime::current_device);
    all.preferredShmemCarveout = -1;
    all.nonPortableClusterSizeAllowed = entry.allows_large_clusters ? 1 : 0;
    const Triple cluster = kernel.entry->text->required_cluster.value_or(Triple{});
    std::tie(all.requiredClusterWidth, all.requiredClusterHeight, all.requiredClusterDepth) =
        std::tie(cluster[0], cluster[1], cluster[2]);
  });
}

WEFT_API cudaError_t cudaFuncSetAttribute(const void* function, cudaFuncAttribute attribute, int value) {
  return api([&](Runtime& runtime) {
    KernelEntry& entry = runtime.modules.kernel(function);
    if (attribute == cudaFuncAttributeMaxDynamicSharedMemorySize) {
      require(value >= 0 && value + entry.kernel().static_shared_bytes <= Card::most_shared_per_block);
      entry.most_dynamic_shared_bytes[Runtime::current_device] = value;
    } else if (attribute == cudaFuncAttributeNonPortableClusterSizeAllowed) {
      entry.allows_large_clusters = value != 0;
    } else if (attribute != cudaFuncAttributePreferredSharedMemoryCarveout &&
               attribute != cudaFuncAttributeClusterSchedulingPolicyPreference) {
      refuse(std::format("cudaFuncSetAttribute with the attribute {}", static_cast<int>(attribute)));
    }
  });
}

WEFT_API cudaError_t cudaFuncSetCacheConfig(const void* function, cudaFuncCache /*preference*/) {
  return api([&](Runtime& runtime) { runtime.modules.kernel(function); });
}

WEFT_API cudaError_t cudaFuncGetName(const char** name, const void* function) {
  return api([&](Runtime& runtime) { output(name) = runtime.modules.kernel(function).name.c_str(); });
}

WEFT_API cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* function, int threads,
                                                                   std::size_t shared_bytes) {
  return api([&](Runtime& runtime) {
    output(blocks) = resident_blocks(runtime.modules.kernel(function), threads, shared_bytes);
  });
}

WEFT_API cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* function,
                                                                            int threads, std::size_t shared_bytes,
                                                                            unsigned /*flags*/) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, threads, shared_bytes);
}

WEFT_API cudaError_t cudaOccupancyAvailableDynamicSMemPerBlock(std::size_t* shared_bytes, const void* function,
                                                               int blocks, int threads) {
  return api([&](Runtime& runtime) {
    const KernelEntry& entry = runtime.modules.kernel(function);
    require(blocks > 0 && blocks <= resident_blocks(entry, threads, 0));
    const std::size_t share = Card::shared_per_multiprocessor / blocks / 128 * 128 - first_shared_address -
                              entry.kernel().static_shared_bytes;
    output(shared_bytes) = std::min<std::size_t>(share, entry.dynamic_shared_limit(Runtime::current_device));
  });
}

WEFT_API cudaError_t cudaOccupancyMaxActiveClusters(int* clusters, const void* function,
                                                    const cudaLaunchConfig_t* given) {
  return api([&](Runtime& runtime) {
    const KernelEntry& entry = runtime.modules.kernel(function);
    const Configuration launch = configuration_of(given);
    const std::uint64_t blocks =
        volume(launch.cluster.value_or(entry.kernel().entry->text->required_cluster.value_or(Triple{})));
    require(blocks > 0, cudaErrorInvalidClusterSize);
    output(clusters) =
        static_cast<int>(Card::multiprocessors / blocks) *
        resident_blocks(entry, static_cast<int>(launch.block.x * launch.block.y * launch.block.z), launch.shared_bytes);
  });
}

WEFT_API cudaError_t cudaOccupancyMaxPotentialClusterSize(int* blocks, const void* function,
                                                          const cudaLaunchConfig_t* /*configuration*/) {
  return api(
      [&](Runtime& runtime) { output(blocks) = runtime.modules.kernel(function).allows_large_clusters ? 16 : 8; });
}
