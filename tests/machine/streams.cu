// Races between streams, graph nodes and the host. Each has the right values on every run.
#include "cases.hpp"

namespace {

constexpr const char* global_race = "race in global memory";

__global__ void fill(int* out) { out[threadIdx.x] = 1; }
__global__ void copy(const int* in, int* out) { out[threadIdx.x] = in[threadIdx.x]; }

cudaStream_t new_stream(unsigned flags = cudaStreamNonBlocking) {
  cudaStream_t stream = nullptr;
  cudaStreamCreateWithFlags(&stream, flags);
  return stream;
}

void make_wait(cudaStream_t later, cudaStream_t earlier) {
  cudaEvent_t event = nullptr;
  cudaEventCreate(&event);
  cudaEventRecord(event, earlier);
  cudaStreamWaitEvent(later, event);
}

int* pinned(std::size_t count) {
  int* memory = nullptr;
  cudaMallocHost(&memory, count * sizeof(int));
  return memory;
}

template <bool Bug>
void consumer_waits_for_producer() {
  int* const data = zeros(96);
  cudaStream_t first = new_stream();
  cudaStream_t second = new_stream();
  fill<<<1, 32, 0, first>>>(data);
  fill<<<1, 32, 0, second>>>(data + 32); // other bytes of one page
  if (!Bug)
    make_wait(second, first);
  copy<<<1, 32, 0, second>>>(data, data + 64);
}
PROGRAM(consumer_waits_for_producer, global_race);

template <bool Bug>
void memset_returns_early() {
  int* const data = unwritten(32);
  cudaStream_t stream = new_stream(Bug ? cudaStreamNonBlocking : cudaStreamDefault);
  cudaMemset(data, 0, 32 * sizeof(int));
  fill<<<1, 32, 0, stream>>>(data);
}
PROGRAM(memset_returns_early, global_race);

template <bool Bug>
void free_waits_for_other_stream() {
  int* const out = zeros(32);
  int* data = nullptr;
  cudaStream_t owner = new_stream();
  cudaStream_t user = new_stream();
  cudaMallocAsync(&data, 32 * sizeof(int), owner);
  fill<<<1, 32, 0, owner>>>(data);
  make_wait(user, owner);
  copy<<<1, 32, 0, user>>>(data, out);
  if (!Bug)
    make_wait(owner, user);
  cudaFreeAsync(data, owner);
}
PROGRAM(free_waits_for_other_stream, global_race);

template <bool Bug>
void graph_lacks_an_edge() {
  int* const data = zeros(64);
  cudaStream_t origin = new_stream();
  cudaStream_t branch = new_stream();
  cudaStreamBeginCapture(origin, cudaStreamCaptureModeGlobal);
  make_wait(branch, origin);
  fill<<<1, 32, 0, origin>>>(data);
  if (!Bug)
    make_wait(branch, origin);
  copy<<<1, 32, 0, branch>>>(data, data + 32);
  make_wait(origin, branch);
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t instance = nullptr;
  EXPECT(cudaStreamEndCapture(origin, &graph) == cudaSuccess && cudaGraphInstantiate(&instance, graph) == cudaSuccess);
  cudaGraphLaunch(instance, origin);
  cudaGraphLaunch(instance, branch);
}
PROGRAM(graph_lacks_an_edge, global_race);

template <bool Bug>
void host_reads_too_soon() {
  int* const result = pinned(32);
  cudaStream_t stream = new_stream();
  cudaMemcpyAsync(result, zeros(32), 32 * sizeof(int), cudaMemcpyDeviceToHost, stream);
  cudaStreamSynchronize(Bug ? new_stream() : stream);
  EXPECT(result[7] == 0);
}
PROGRAM(host_reads_too_soon, "race with the host");

template <bool Bug>
void host_refills_too_soon() {
  volatile int* const staging = pinned(64);
  int* const data = zeros(32);
  for (int at = 0; at < 64; ++at)
    staging[at] = at;
  cudaMemcpyAsync(data, const_cast<int*>(staging), 32 * sizeof(int), cudaMemcpyHostToDevice, new_stream());
  staging[40] = staging[3]; // the same page, but no race
  staging[Bug ? 3 : 41] = 0;
}
PROGRAM(host_refills_too_soon, "race with the host");

__global__ void answer(volatile int* flags, int* data) {
  while (flags[0] == 0) {
  }
  __threadfence_system();
  data[1] = data[0] + 1;
  __threadfence_system();
  flags[1] = 1;
}

template <bool Bug>
void kernel_waits_for_the_host() {
  volatile int* const flags = pinned(2);
  volatile int* const data = pinned(2);
  flags[0] = 0;
  flags[1] = 0;
  answer<<<1, 1>>>(const_cast<int*>(flags), const_cast<int*>(data));
  if (!Bug)
    data[0] = 41;
  flags[0] = 1;
  while (flags[1] == 0) {
  }
  EXPECT(Bug || data[1] == 42);
}
PROGRAM(kernel_waits_for_the_host, "uninitialised read");

template <bool Bug>
void host_touches_device_memory() {
  int* const data = Bug ? zeros(32) : pinned(32);
  fill<<<1, 32>>>(data);
  cudaDeviceSynchronize();
  EXPECT(data[0] == 1);
}
PROGRAM(host_touches_device_memory, "host access to device memory");

template <bool Bug>
void launch_is_ignored() {
  fill<<<1, 2048>>>(zeros(2048));
  EXPECT(Bug || cudaGetLastError() != cudaSuccess);
}
PROGRAM(launch_is_ignored, "failed launch");

} // namespace
