#include <hip/hip_fp16.h>
#include <hip/hip_runtime.h>
#if __has_include(<hip/hip_fp8.h>)
#include <hip/hip_bf16.h>
#include <hip/hip_fp8.h>
#endif

namespace {
__global__ void store_root(unsigned char* byte, float square) {
  *byte = static_cast<unsigned char>(__half2float(hsqrt(__float2half(square))));
}
} // namespace

void set_to_seven_in_hip(unsigned char* byte) { hipLaunchKernelGGL(store_root, 1, 1, 0, nullptr, byte, 49); }
