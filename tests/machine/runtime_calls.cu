// The runtime's answers, as its headers state them. It passes on a card too.
#include "expect.hpp"

#include <cuda_runtime.h>

#include <atomic>
#include <thread>

#define EXPECT_ERROR(error, ...) (EXPECT((__VA_ARGS__) == (error)), cudaGetLastError())
#define EXPECT_SUCCESS(...) EXPECT((__VA_ARGS__) == cudaSuccess)

namespace {

__device__ int counter;
__global__ void __launch_bounds__(128) add(int* total, int amount) { atomicAdd(total, amount); }

cudaStream_t new_stream(unsigned flags = cudaStreamNonBlocking) {
  cudaStream_t stream = nullptr;
  EXPECT_SUCCESS(cudaStreamCreateWithFlags(&stream, flags));
  return stream;
}

int* new_total() {
  int* total = nullptr;
  EXPECT_SUCCESS(cudaMallocManaged(&total, sizeof(int)));
  *total = 0;
  return total;
}

void test_memory() {
  char* memory = nullptr;
  alignas(4096) static char page[8192];
  EXPECT_ERROR(cudaErrorMemoryAllocation, cudaMalloc(&memory, std::size_t{1} << 44));
  EXPECT_SUCCESS(cudaMalloc(&memory, 4096));
  EXPECT_ERROR(cudaErrorInvalidValue, cudaFree(memory + 8));
  EXPECT_ERROR(cudaErrorInvalidValue, cudaMemset(page, 0, 4));
  EXPECT_ERROR(cudaErrorInvalidPitchValue, cudaMemcpy2D(memory, 4, page, 4, 8, 2, cudaMemcpyHostToDevice));
  EXPECT_ERROR(cudaErrorInvalidMemcpyDirection, cudaMemcpy(memory, page, 8, static_cast<cudaMemcpyKind>(7)));
  EXPECT_SUCCESS(cudaHostRegister(page, 4096, 0));
  EXPECT_ERROR(cudaErrorHostMemoryAlreadyRegistered, cudaHostRegister(page, 4096, 0));
  EXPECT_ERROR(cudaErrorHostMemoryNotRegistered, cudaHostUnregister(page + 6000));
  cudaPointerAttributes attributes{};
  EXPECT(cudaPointerGetAttributes(&attributes, page + 1) == cudaSuccess && attributes.type == cudaMemoryTypeHost);
  EXPECT_SUCCESS(cudaHostUnregister(page));
  EXPECT_SUCCESS(cudaFree(memory));
  EXPECT_ERROR(cudaErrorInvalidValue, cudaFree(memory));

  int value = 5;
  EXPECT_SUCCESS(cudaMemcpyToSymbol(counter, &value, sizeof value));
  EXPECT_ERROR(cudaErrorInvalidSymbol, cudaMemcpyToSymbol(value, &value, sizeof value));
  EXPECT_ERROR(cudaErrorInvalidValue, cudaMemcpyToSymbol(counter, &value, sizeof value, 1));
}

void test_launches() {
  int* const total = new_total();
  add<<<1, 129>>>(total, 1);
  EXPECT_ERROR(cudaErrorInvalidValue, cudaPeekAtLastError());
  add<<<1, 1, 49 << 10>>>(total, 1);
  EXPECT_ERROR(cudaErrorInvalidValue, cudaPeekAtLastError());
  EXPECT_ERROR(cudaErrorInvalidValue,
               cudaFuncSetAttribute(add, cudaFuncAttributeMaxDynamicSharedMemorySize, 228 << 10));
  EXPECT_SUCCESS(cudaFuncSetAttribute(add, cudaFuncAttributeMaxDynamicSharedMemorySize, 100 << 10));
  int blocks = 0;
  int threads = 0;
  EXPECT(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, add, 32, 100 << 10) == cudaSuccess && blocks == 2);
  EXPECT(cudaOccupancyMaxPotentialBlockSize(&blocks, &threads, add) == cudaSuccess && threads == 128);

  cudaLaunchAttribute attribute{};
  attribute.id = cudaLaunchAttributeClusterDimension;
  attribute.val.clusterDim = {2, 1, 1};
  cudaLaunchConfig_t configuration{3, 1, 0, nullptr, &attribute, 1};
  EXPECT_ERROR(cudaErrorInvalidClusterSize, cudaLaunchKernelEx(&configuration, add, total, 1));
  configuration.gridDim = 4;
  EXPECT_SUCCESS(cudaLaunchKernelEx(&configuration, add, total, 1));
  attribute.id = cudaLaunchAttributeCooperative;
  attribute.val.cooperative = 1;
  configuration.gridDim = 1 << 20;
  EXPECT_ERROR(cudaErrorCooperativeLaunchTooLarge, cudaLaunchKernelEx(&configuration, add, total, 1));
  EXPECT(cudaDeviceSynchronize() == cudaSuccess && *total == 4);
}

void test_streams() {
  static std::atomic<bool> is_open = false;
  cudaStream_t held = new_stream(cudaStreamDefault);
  cudaEvent_t timed = nullptr;
  cudaEvent_t untimed = nullptr;
  cudaEventCreate(&timed);
  cudaEventCreateWithFlags(&untimed, cudaEventDisableTiming);
  EXPECT_SUCCESS(cudaEventQuery(timed));
  cudaLaunchHostFunc(held, [](void*) { is_open.wait(false); }, nullptr);
  cudaEventRecord(timed, held);
  cudaEventRecord(untimed, held);
  EXPECT(cudaStreamQuery(held) == cudaErrorNotReady && cudaEventQuery(timed) == cudaErrorNotReady &&
         cudaGetLastError() == cudaSuccess);
  EXPECT_SUCCESS(cudaStreamQuery(cudaStreamPerThread));
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
  EXPECT_SUCCESS(cudaStreamSynchronize(nullptr));
#else
  EXPECT(cudaStreamQuery(nullptr) == cudaErrorNotReady);
#endif
  is_open = true;
  is_open.notify_all();
  EXPECT_SUCCESS(cudaEventSynchronize(untimed));
  float milliseconds = 0;
  EXPECT_ERROR(cudaErrorInvalidResourceHandle, cudaEventElapsedTime(&milliseconds, timed, untimed));
}

void test_graphs() {
  int* total = new_total();
  cudaStream_t stream = new_stream();
  cudaGraph_t graph = nullptr;
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  EXPECT_ERROR(cudaErrorStreamCaptureUnsupported, cudaStreamSynchronize(stream));
  EXPECT_ERROR(cudaErrorStreamCaptureInvalidated, cudaStreamEndCapture(stream, &graph));
  EXPECT_ERROR(cudaErrorIllegalState, cudaStreamEndCapture(stream, &graph));

  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  add<<<1, 2, 0, stream>>>(total, 10);
  EXPECT_SUCCESS(cudaStreamEndCapture(stream, &graph));
  cudaGraphNode_t first = nullptr;
  cudaGraphNode_t second = nullptr;
  std::size_t count = 1;
  int amount = 100;
  void* arguments[] = {static_cast<void*>(&total), &amount};
  const cudaKernelNodeParams parameters{reinterpret_cast<void*>(add), 1, 1, 0, arguments, nullptr};
  cudaGraphGetNodes(graph, &first, &count);
  EXPECT_SUCCESS(cudaGraphAddKernelNode(&second, graph, &first, 1, &parameters));
  cudaGraphExec_t instance = nullptr;
  EXPECT(cudaGraphInstantiate(&instance, graph) == cudaSuccess && *total == 0);
  cudaGraphLaunch(instance, stream);
  amount = 1000;
  EXPECT_SUCCESS(cudaGraphExecKernelNodeSetParams(instance, second, &parameters));
  cudaGraphLaunch(instance, stream);
  EXPECT(cudaStreamSynchronize(stream) == cudaSuccess && *total == 1140);
}

void test_devices() {
  int count = 0;
  cudaGetDeviceCount(&count);
  EXPECT_ERROR(cudaErrorInvalidDevice, cudaSetDevice(count));
  cudaStream_t stream = new_stream();
  if (count > 1) {
    EXPECT_SUCCESS(cudaDeviceEnablePeerAccess(1, 0));
    EXPECT_ERROR(cudaErrorPeerAccessAlreadyEnabled, cudaDeviceEnablePeerAccess(1, 0));
    cudaSetDevice(1);
    add<<<1, 1, 0, stream>>>(nullptr, 0);
    EXPECT_ERROR(cudaErrorInvalidResourceHandle, cudaPeekAtLastError());
    std::thread{[] {
      int device = -1;
      EXPECT(cudaGetDevice(&device) == cudaSuccess && device == 0);
    }}.join();
    cudaSetDevice(0);
  }
  void* memory = nullptr;
  cudaMalloc(&memory, 4);
  EXPECT_SUCCESS(cudaDeviceReset());
  EXPECT_ERROR(cudaErrorInvalidValue, cudaMemset(memory, 0, 4));
  int value = -1;
  EXPECT(cudaMemcpyFromSymbol(&value, counter, sizeof value) == cudaSuccess && value == 0);
}

} // namespace

int main() {
  test_memory();
  test_launches();
  test_streams();
  test_graphs();
  test_devices();
}
