// What only HIP has. The file's ending brings the language.
#include <hip/hip_bf16.h>
#include <hip/hip_cooperative_groups.h>
#include <hip/hip_fp16.h>
#include <hip/hip_fp8.h>

namespace {

/// Keeps the line of a claim that does not hold.
#define EXPECT(...) atomicMax(failed_line, (__VA_ARGS__) ? 0 : __LINE__)

template <int First, int Second>
__global__ void claims(int width, int* failed_line) {
  const int lane = __lane_id();
  const unsigned long long all = ~0ULL >> (64 - width);
  EXPECT(warpSize == width && lane == static_cast<int>(hipThreadIdx_x) % width);
  EXPECT(__ballot(true) == all && __activemask() == all);

  int sum = lane;
  for (int distance = warpSize / 2; distance > 0; distance /= 2)
    sum += __shfl_xor(sum, distance);
  EXPECT(sum == width * (width - 1) / 2);

  // Lanes are together only within one side of a branch, and one round of a loop.
  const auto together = [] { return __ballot(true); };
  if (lane % 2 == 0)
    EXPECT(together() == (0x5555'5555'5555'5555 & all));
  else
    EXPECT(together() == (0xaaaa'aaaa'aaaa'aaaa & all));
  for (int round = 0; round < 4; ++round)
    if (lane % 4 == round)
      EXPECT(together() == (0x1111'1111'1111'1111ULL << round & all));
  EXPECT(together() == all);

  // Lanes that do not spin wait for one that does.
  __shared__ int is_ready;
  is_ready = 0;
  __syncthreads();
  if (threadIdx.x == blockDim.x - 1)
    atomicExch(&is_ready, 1);
  while (lane == 0 && atomicAdd(&is_ready, 0) == 0) {
  }
  EXPECT(__shfl(lane, 0) == 0 && together() == all);

#ifdef __HIP_DEVICE_COMPILE__
  EXPECT(2 * make_float2(1, 2) + make_float2(First, Second) == make_float2(5, 8));
#else
  EXPECT(false);
#endif
  EXPECT(__hip_fp8_e4m3_fnuz{1000}.__x == 0x7f && static_cast<float>(__hip_fp8_e4m3_fnuz{1000}) == 240);
  EXPECT(__bfloat162float(__hip_bfloat16{257}) == 256 && __half2float(__half{2049}) == 2048);
}

} // namespace

/// Returns 0, the line of a failed claim, or -1.
int hip_kernels_result(int wave) {
  int* failed_line = nullptr;
  hipDeviceProp_t properties;
  if (hipHostMalloc(&failed_line, sizeof(int)) != hipSuccess || hipGetDeviceProperties(&properties, 0) != hipSuccess)
    return -1;
  *failed_line = 0;
  hipLaunchKernelGGL(HIP_KERNEL_NAME(claims<3, 4>), 2, 128, 0, nullptr, wave, failed_line);
  const int result = hipDeviceSynchronize() == hipSuccess && properties.warpSize == wave ? *failed_line : -1;
  return hipHostFree(failed_line) == hipSuccess ? result : -1;
}
