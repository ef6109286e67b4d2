// CUB's kernels, on memory of weft's.
#include <cub/device/device_reduce.cuh>

cudaError_t sum_with_cub(void* scratch, std::size_t& scratch_bytes, const int* values, int count, int* sum,
                         cudaStream_t stream) {
  return cub::DeviceReduce::Sum(scratch, scratch_bytes, values, sum, count, stream);
}
