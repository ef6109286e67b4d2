// What AMD's kernels use beside the matrix units, and HIP's own calls. With an argument, it runs a kernel with a bug.
#include "expect.hpp"

#include <hip/hip_cooperative_groups.h>
#include <hip/hip_fp8.h>
#include <hip/hip_runtime.h>

#include <cassert>
#include <string>

__device__ int add_in_buffer(int value, __amdgpu_buffer_rsrc_t buffer, int offset, int scalar_offset,
                             int policy) asm("llvm.amdgcn.raw.ptr.buffer.atomic.add.i32");

namespace {

/// Keeps the line of a claim that does not hold.
#define CLAIM(...) atomicMax(&failed_line, (__VA_ARGS__) ? 0 : __LINE__)

__managed__ int failed_line = 0;

using Words = int __attribute__((ext_vector_type(4)));

__global__ void lanes() {
  const int lane = static_cast<int>(__lane_id());
  const int own = 100 + lane;
  CLAIM(warpSize == LANES);
  CLAIM(__builtin_amdgcn_update_dpp(-1, own, 0x111, 0xf, 0xf, false) == (lane % 16 > 0 ? own - 1 : -1)); // row_shr:1
  CLAIM(__builtin_amdgcn_update_dpp(-1, own, 0x111, 0xf, 0xf, true) == (lane % 16 > 0 ? own - 1 : 0));
  CLAIM(__builtin_amdgcn_update_dpp(-1, own, 0x1b, 0x1, 0xf, false) ==
        (lane < 16 ? 100 + (lane ^ 3) : -1));                                       // quad_perm
  CLAIM(__builtin_amdgcn_mov_dpp(own, 0x140, 0xf, 0xf, true) == 100 + (lane ^ 15)); // row_mirror
  CLAIM(__builtin_amdgcn_ds_bpermute(4 * (lane + 3), own) == 100 + (lane + 3) % LANES);
  CLAIM(__builtin_amdgcn_ds_permute(4 * (lane + 3), own) == 100 + (lane + LANES - 3) % LANES);
  CLAIM(__builtin_amdgcn_ds_swizzle(own, 0x041f) == 100 + (lane ^ 1));
  CLAIM(__builtin_amdgcn_readlane(own, 7) == 107);
  if (lane >= 5)
    CLAIM(__builtin_amdgcn_readfirstlane(own) == 105 && __popcll(__ballot(true)) == LANES - 5);
#ifdef __gfx1100__
  CLAIM(__builtin_amdgcn_permlanex16(0, own, 0x76543210, 0xfedcba98, false, false) == 100U + (lane ^ 16));
  CLAIM(__builtin_amdgcn_mov_dpp8(own, 01234567) == 100 + (lane ^ 7));
#endif
  __builtin_amdgcn_s_setprio(1);
  __builtin_amdgcn_sched_barrier(0);
  __builtin_amdgcn_s_sleep(1);
}

/// In lock step, each load of a wave comes before the store that follows it.
__global__ void sum_without_barriers() {
  __shared__ int parts[2 * LANES];
  volatile int* const own = parts + threadIdx.x;
  own[0] = static_cast<int>(threadIdx.x);
  own[LANES] = 0;
  for (int distance = LANES / 2; distance > 0; distance /= 2)
    own[0] = own[0] + own[distance];
  CLAIM(threadIdx.x != 0 || own[0] == LANES * (LANES - 1) / 2);
}

/// Lanes that reach a block by several ways run it together, whichever others have left.
__global__ void ways_that_join() {
  const int lane = static_cast<int>(threadIdx.x);
  if (lane < 3 || lane % 8 == 7)
    CLAIM(__popcll(__ballot(true)) == 3 + LANES / 8);
  if (lane % 2 == 0) {
    assert(lane < LANES);
    if (lane < 10)
      return;
  }
  CLAIM(__popcll(__ballot(true)) == LANES - 5);
}

__global__ void arithmetic(float near_one) {
  CLAIM(fabsf(coshf(near_one) - 1.54337F) < 1e-4F);
  CLAIM(near_one * near_one - (1 + 0x1p-11F) == 0x1p-24F); // it is fused
#ifdef __gfx942__
  CLAIM((__builtin_amdgcn_cvt_pk_fp8_f32(1.5F, -240, 0, false) & 0xffff) == 0xff44);
  CLAIM(__builtin_amdgcn_cvt_f32_bf8(0x4200, 1) == 1.5F);
#endif
}

__device__ __amdgpu_buffer_rsrc_t buffer_of(int* data, int count) {
  return __builtin_amdgcn_make_buffer_rsrc(data, 0, 4 * count, LANES == 64 ? 0x20000 : 0x31004000);
}

/// Past its end, a buffer reads as zero and takes no writes. `data` has 10 elements.
__global__ void buffers(int* data) {
  const auto buffer = buffer_of(data, 10);
  const int lane = static_cast<int>(threadIdx.x);
  __builtin_amdgcn_raw_buffer_store_b32(lane + 1, buffer, 4 * lane, 0, 0);
  CLAIM(add_in_buffer(10, buffer, 4 * lane, 0, 0) == (lane < 10 ? lane + 1 : 0));
  const Words four = __builtin_bit_cast(Words, __builtin_amdgcn_raw_buffer_load_b128(buffer, 32, 0, 0));
  CLAIM(four.x == 19 && four.y == 20 && four.z == 0 && four.w == 0);
}

__global__ void load_to_lds([[maybe_unused]] int* data, [[maybe_unused]] bool waits) {
#ifdef __gfx942__
  __shared__ int staged[2][64];
  const int wave = static_cast<int>(threadIdx.x / 64);
  const int lane = static_cast<int>(threadIdx.x % 64);
  __builtin_amdgcn_raw_ptr_buffer_load_lds(buffer_of(data, 10), (__attribute__((address_space(3))) void*)staged[wave],
                                           4, 4 * lane, 0, 0, 0);
  if (waits)
    asm volatile("s_waitcnt vmcnt(0)" ::: "memory");
  __builtin_amdgcn_s_barrier();
  CLAIM(staged[1 - wave][lane] == (lane < 10 ? lane + 11 : 0));
#endif
}

__global__ void two_phases(int* data) {
  data[blockIdx.x] = static_cast<int>(blockIdx.x);
  cooperative_groups::this_grid().sync();
  CLAIM(data[9 - blockIdx.x] == static_cast<int>(9 - blockIdx.x));
}

__global__ void add(int* to, int value) { *to += value; }

__global__ void unknown_assembly(bool reaches) {
  if (reaches)
    asm volatile("s_icache_inv");
}

__global__ void past_a_row(int column) {
  __shared__ int tile[4][16];
  tile[2][column] = 1;
}

__global__ void vector_past_a_row(int column, bool is_atomic) {
  __shared__ float2 tile[4][16];
  __shared__ int counts[4][16];
  if (is_atomic)
    atomicExch(&counts[2][column], 1);
  else
    tile[2][column] = make_float2(1, 2);
}

__global__ void unset_sum(int* data) {
  int sum;
  for (int at = 0; at < 10; ++at)
    sum += data[at];
  *data = sum;
}

void check_graph(int* data) {
  hipGraph_t graph = nullptr;
  hipGraphNode_t nodes[2];
  hipGraphExec_t instance = nullptr;
  int value = 5;
  void* arguments[] = {static_cast<void*>(&data), &value};
  const hipMemsetParams fill{data, sizeof(int), 1, 0, 7, 1};
  const hipKernelNodeParams launch{dim3{1}, nullptr, reinterpret_cast<void*>(add), dim3{1}, arguments, 0};
  EXPECT(hipGraphCreate(&graph, 0) == hipSuccess);
  EXPECT(hipGraphAddMemsetNode(&nodes[0], graph, nullptr, 0, &fill) == hipSuccess);
  EXPECT(hipGraphAddKernelNode(&nodes[1], graph, nodes, 1, &launch) == hipSuccess);
  EXPECT(hipGraphInstantiate(&instance, graph, nullptr, nullptr, 0) == hipSuccess);
  EXPECT(hipGraphLaunch(instance, nullptr) == hipSuccess);
  EXPECT(hipMemcpyDtoH(&value, data, sizeof value) == hipSuccess && value == 12);
}

void check_calls(int* data) {
  hipDeviceProp_t properties;
  EXPECT(hipGetDeviceProperties(&properties, 0) == hipSuccess && properties.warpSize == LANES);
  EXPECT(std::string{properties.gcnArchName}.rfind(LANES == 64 ? "gfx942" : "gfx1100", 0) == 0);
  hipPointerAttribute_t attributes;
  EXPECT(hipPointerGetAttributes(&attributes, data) == hipSuccess && attributes.type == hipMemoryTypeDevice);
  void* pinned = nullptr;
  EXPECT(hipHostMalloc(&pinned, 8, hipHostMallocCoherent) == hipSuccess && hipFree(pinned) == hipSuccess);
  add<<<1, 1, (64 << 10) + 1>>>(data, 1);
  EXPECT(hipGetLastError() == hipErrorInvalidValue);
  add<<<1, 2048>>>(data, 1);
  EXPECT(std::string{hipGetErrorName(hipGetLastError())} == "hipErrorInvalidConfiguration");
}

} // namespace

int main(int argc, char** argv) {
  const std::string bug = argc > 1 ? argv[1] : "";
  int* data = nullptr;
  EXPECT(hipMalloc(&data, 10 * sizeof(int)) == hipSuccess);
  lanes<<<2, 2 * LANES>>>();
  sum_without_barriers<<<1, LANES>>>();
  ways_that_join<<<1, LANES>>>();
  arithmetic<<<1, 1>>>(1 + 0x1p-12F);
  buffers<<<1, LANES>>>(data);
  load_to_lds<<<1, 128>>>(data, bug != "no wait");
  unknown_assembly<<<1, 1>>>(bug == "assembly");
  past_a_row<<<1, 1>>>(bug == "row" ? 16 : 15);
  vector_past_a_row<<<1, 1>>>(bug == "vector" ? 16 : 15, false);
  vector_past_a_row<<<1, 1>>>(bug == "atomic" ? 16 : 15, true);
  if (bug == "update")
    add<<<1, LANES>>>(data, 1);
  if (bug == "unset")
    unset_sum<<<1, 1>>>(data);
  void* arguments[] = {static_cast<void*>(&data)};
  EXPECT(hipLaunchCooperativeKernel(reinterpret_cast<void*>(two_phases), 10, 1, arguments, 0, nullptr) == hipSuccess);
  EXPECT(hipDeviceSynchronize() == hipSuccess);
  expect(failed_line == 0, "its claim holds", failed_line);
  check_graph(data);
  check_calls(data);
  if (bug == "call")
    static_cast<void>(hipIpcCloseMemHandle(data));
}
