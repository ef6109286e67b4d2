// HIP's calls for memory, streams, kernels and graphs, where they are not CUDA's.
#include "host/copies.hpp"
#include "host/hip/hip.hpp"

using namespace weft::machine;

namespace amd {
namespace {

// A handle is the same number for both vendors.
cudaStream_t cudas(hipStream_t stream) { return reinterpret_cast<cudaStream_t>(stream); }
cudaEvent_t cudas(hipEvent_t event) { return reinterpret_cast<cudaEvent_t>(event); }
cudaGraph_t cudas(hipGraph_t graph) { return reinterpret_cast<cudaGraph_t>(graph); }
cudaGraphExec_t cudas(hipGraphExec_t instance) { return reinterpret_cast<cudaGraphExec_t>(instance); }
cudaGraphNode_t* cudas(const hipGraphNode_t* nodes) {
  return reinterpret_cast<cudaGraphNode_t*>(const_cast<hipGraphNode_t*>(nodes));
}
::dim3 cudas(dim3 lengths) { return {lengths.x, lengths.y, lengths.z}; }

cudaKernelNodeParams cudas(const hipKernelNodeParams* node) {
  return node == nullptr ? cudaKernelNodeParams{}
                         : cudaKernelNodeParams{node->func,           cudas(node->gridDim), cudas(node->blockDim),
                                                node->sharedMemBytes, node->kernelParams,   node->extra};
}

hipError_t fill_words(const char* name, hipDeviceptr_t to, std::uint32_t value, std::uint32_t element_bytes,
                      std::size_t count, hipStream_t stream) {
  return as_hip(api([&](Runtime& runtime) {
    runtime.streams.submit(
        runtime.stream(cudas(stream)),
        fill_task(runtime, {address_of(to)}, {count * element_bytes, 1, 1}, value, element_bytes, name));
  }));
}

} // namespace

WEFT_HIP_API void __hipRegisterManagedVar(void* handle, void** host_pointer, const void* initial, const char* name,
                                          std::size_t bytes, unsigned /*alignment*/) {
  api_on_any_device([&](Runtime& runtime) {
    Allocation& allocation = runtime.allocate(MemoryKind::managed, bytes, source_name(name));
    allocation.is_variable = true;
    allocation.define(0, bytes);
    std::memcpy(allocation.data, initial, bytes);
    *host_pointer = pointer_to(allocation.address);
    static_cast<LoadedModule*>(handle)->point_variable(name, allocation.address);
  });
}

WEFT_HIP_API hipError_t hipHostMalloc(void** pointer, std::size_t bytes, unsigned flags) {
  constexpr unsigned about_caches = hipHostMallocNumaUser | hipHostMallocCoherent | hipHostMallocNonCoherent;
  return as_hip(cudaHostAlloc(pointer, bytes, flags & ~about_caches));
}

/// It takes pinned memory too.
WEFT_HIP_API hipError_t hipFree(void* pointer) {
  cudaPointerAttributes attributes{};
  cudaPointerGetAttributes(&attributes, pointer);
  return as_hip(attributes.type == cudaMemoryTypeHost ? cudaFreeHost(pointer) : cudaFree(pointer));
}

WEFT_HIP_API hipError_t hipExtMallocWithFlags(void** pointer, std::size_t bytes, unsigned /*flags*/) {
  return as_hip(cudaMalloc(pointer, bytes));
}

WEFT_HIP_API hipError_t hipMemAdvise(const void* pointer, std::size_t bytes, hipMemoryAdvise /*advice*/,
                                     int /*device*/) {
  return as_hip(cudaMemAdvise(pointer, bytes, cudaMemAdviseSetReadMostly, {}));
}

WEFT_HIP_API hipError_t hipMemPrefetchAsync(const void* pointer, std::size_t bytes, int /*device*/,
                                            hipStream_t stream) {
  return as_hip(cudaMemPrefetchAsync(pointer, bytes, {}, 0, cudas(stream)));
}

WEFT_HIP_API hipError_t hipPointerGetAttributes(hipPointerAttribute_t* attributes, const void* pointer) {
  cudaPointerAttributes own{};
  const cudaError_t error = cudaPointerGetAttributes(attributes != nullptr ? &own : nullptr, pointer);
  if (error == cudaSuccess)
    *attributes = {static_cast<hipMemoryType>(own.type),      own.device, own.devicePointer, own.hostPointer,
                   own.type == cudaMemoryTypeManaged ? 1 : 0, 0};
  return as_hip(error);
}

WEFT_HIP_API hipError_t hipMemcpyWithStream(void* to, const void* from, std::size_t bytes, hipMemcpyKind kind,
                                            hipStream_t stream) {
  const cudaError_t error = cudaMemcpyAsync(to, from, bytes, static_cast<cudaMemcpyKind>(kind), cudas(stream));
  return as_hip(error != cudaSuccess ? error : cudaStreamSynchronize(cudas(stream)));
}

WEFT_HIP_API hipError_t hipMemcpyHtoD(hipDeviceptr_t to,
                                      std::conditional_t<HIP_VERSION_MAJOR >= 7, const void*, void*> from,
                                      std::size_t bytes) {
  return as_hip(cudaMemcpy(to, from, bytes, cudaMemcpyHostToDevice));
}

WEFT_HIP_API hipError_t hipMemcpyDtoH(void* to, hipDeviceptr_t from, std::size_t bytes) {
  return as_hip(cudaMemcpy(to, from, bytes, cudaMemcpyDeviceToHost));
}

WEFT_HIP_API hipError_t hipMemcpyDtoD(hipDeviceptr_t to, hipDeviceptr_t from, std::size_t bytes) {
  return as_hip(cudaMemcpy(to, from, bytes, cudaMemcpyDeviceToDevice));
}

WEFT_HIP_API hipError_t hipMemsetD16(hipDeviceptr_t to, unsigned short value, std::size_t count) {
  return fill_words("hipMemsetD16", to, value, 2, count, nullptr);
}

WEFT_HIP_API hipError_t hipMemsetD32(hipDeviceptr_t to, int value, std::size_t count) {
  return fill_words("hipMemsetD32", to, value, 4, count, nullptr);
}

WEFT_HIP_API hipError_t hipMemsetD32Async(hipDeviceptr_t to, int value, std::size_t count, hipStream_t stream) {
  return fill_words("hipMemsetD32Async", to, value, 4, count, stream);
}

WEFT_HIP_API hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned flags) {
  constexpr unsigned about_caches = hipEventDisableSystemFence | hipEventReleaseToDevice | hipEventReleaseToSystem;
  return as_hip(cudaEventCreateWithFlags(reinterpret_cast<cudaEvent_t*>(event), flags & ~about_caches));
}

WEFT_HIP_API int hipGetStreamDeviceId(hipStream_t stream) {
  int device = -1;
  cudaStreamGetDevice(cudas(stream), &device);
  return device;
}

WEFT_HIP_API hipError_t hipStreamGetCaptureInfo(hipStream_t stream, hipStreamCaptureStatus* status,
                                                unsigned long long* id) {
  return as_hip(cudaStreamGetCaptureInfo(cudas(stream), reinterpret_cast<cudaStreamCaptureStatus*>(status), id));
}

WEFT_HIP_API hipError_t hipLaunchCooperativeKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                                                   unsigned shared_bytes, hipStream_t stream) {
  return as_hip(
      cudaLaunchCooperativeKernel(function, cudas(grid), cudas(block), arguments, shared_bytes, cudas(stream)));
}

WEFT_HIP_API hipError_t hipExtLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                                           std::size_t shared_bytes, hipStream_t stream, hipEvent_t start,
                                           hipEvent_t stop, int /*flags*/) {
  cudaError_t error = start != nullptr ? cudaEventRecord(cudas(start), cudas(stream)) : cudaSuccess;
  if (error == cudaSuccess)
    error = cudaLaunchKernel(function, cudas(grid), cudas(block), arguments, shared_bytes, cudas(stream));
  return as_hip(error == cudaSuccess && stop != nullptr ? cudaEventRecord(cudas(stop), cudas(stream)) : error);
}

WEFT_HIP_API hipError_t hipFuncGetAttributes(hipFuncAttributes* attributes, const void* function) {
  cudaFuncAttributes own{};
  const cudaError_t error = cudaFuncGetAttributes(attributes != nullptr ? &own : nullptr, function);
  if (error == cudaSuccess)
    *attributes = {own.binaryVersion,
                   own.cacheModeCA,
                   own.constSizeBytes,
                   own.localSizeBytes,
                   own.maxDynamicSharedSizeBytes,
                   own.maxThreadsPerBlock,
                   own.numRegs,
                   own.preferredShmemCarveout,
                   own.ptxVersion,
                   own.sharedSizeBytes};
  return as_hip(error);
}

WEFT_HIP_API hipError_t hipOccupancyMaxPotentialBlockSize(int* blocks, int* threads, const void* function,
                                                          std::size_t shared_bytes, int limit) {
  return as_hip(api([&](Runtime& runtime) {
    std::tie(output(blocks), output(threads)) = runtime.modules.kernel(function).fullest_launch(
        limit, runtime.settings.lanes(), [&](int) { return shared_bytes; });
  }));
}

WEFT_HIP_API hipError_t hipGraphInstantiate(hipGraphExec_t* instance, hipGraph_t graph, hipGraphNode_t* /*failed*/,
                                            char* /*log*/, std::size_t /*log_bytes*/) {
  return as_hip(cudaGraphInstantiate(reinterpret_cast<cudaGraphExec_t*>(instance), cudas(graph)));
}

WEFT_HIP_API hipError_t hipGraphAddDependencies(hipGraph_t graph, const hipGraphNode_t* from, const hipGraphNode_t* to,
                                                std::size_t count) {
  return as_hip(cudaGraphAddDependencies(cudas(graph), cudas(from), cudas(to), nullptr, count));
}

WEFT_HIP_API hipError_t hipGraphAddKernelNode(hipGraphNode_t* node, hipGraph_t graph, const hipGraphNode_t* after,
                                              std::size_t count, const hipKernelNodeParams* parameters) {
  const cudaKernelNodeParams own = cudas(parameters);
  return as_hip(cudaGraphAddKernelNode(cudas(node), cudas(graph), cudas(after), count, &own));
}

WEFT_HIP_API hipError_t hipGraphExecKernelNodeSetParams(hipGraphExec_t instance, hipGraphNode_t node,
                                                        const hipKernelNodeParams* parameters) {
  const cudaKernelNodeParams own = cudas(parameters);
  return as_hip(cudaGraphExecKernelNodeSetParams(cudas(instance), reinterpret_cast<cudaGraphNode_t>(node), &own));
}

WEFT_HIP_API hipError_t hipGraphAddMemsetNode(hipGraphNode_t* node, hipGraph_t graph, const hipGraphNode_t* after,
                                              std::size_t count, const hipMemsetParams* fill) {
  const cudaMemsetParams own =
      fill == nullptr ? cudaMemsetParams{} : cudaMemsetParams{fill->dst,         fill->pitch, fill->value,
                                                              fill->elementSize, fill->width, fill->height};
  return as_hip(cudaGraphAddMemsetNode(cudas(node), cudas(graph), cudas(after), count, &own));
}

} // namespace amd
