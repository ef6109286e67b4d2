// A project's own kernel, which knows nothing of weft. Its host code uses the C++ library, as real code does.
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <memory>
#include <stdexcept>
#include <string>

namespace {
__global__ void store_sum(unsigned char* byte, float a, float b) {
  *byte = static_cast<unsigned char>(__half2float(__hadd(__float2half(a), __float2half(b))));
}
} // namespace

void set_to_seven(unsigned char* byte) {
  const auto name = std::make_shared<std::string>("store_sum");
  store_sum<<<1, 1>>>(byte, 3, 4);
  if (const cudaError_t error = cudaGetLastError(); error != cudaSuccess)
    throw std::runtime_error{*std::shared_ptr<std::string>{name} + ": " + cudaGetErrorString(error)};
}
