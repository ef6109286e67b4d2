// CUB's and Thrust's algorithms, as they are, against the standard library's. They must give no finding.
#include "expect.hpp"

#include <cub/cub.cuh>
#include <thrust/binary_search.h>
#include <thrust/device_vector.h>
#include <thrust/host_vector.h>
#include <thrust/merge.h>
#include <thrust/partition.h>
#include <thrust/set_operations.h>
#include <thrust/sort.h>
#include <thrust/unique.h>

#include <algorithm>
#include <numeric>
#include <random>

namespace {

template <class T>
std::vector<T> on_host(const thrust::device_vector<T>& values) {
  std::vector<T> copy(values.size());
  thrust::copy(values.begin(), values.end(), copy.begin());
  return copy;
}

template <class T>
T* raw(thrust::device_vector<T>& values) {
  return thrust::raw_pointer_cast(values.data());
}

/// Calls one of CUB's algorithms twice, as it asks. Its scratch memory starts unwritten.
template <class Algorithm>
void with_scratch(Algorithm algorithm) {
  std::size_t bytes = 0;
  void* scratch = nullptr;
  EXPECT(algorithm(scratch, bytes) == cudaSuccess);
  cudaMalloc(&scratch, bytes);
  EXPECT(algorithm(scratch, bytes) == cudaSuccess);
  cudaFree(scratch);
}

struct IsOdd {
  __host__ __device__ bool operator()(int value) const { return value % 2 != 0; }
};

/// It has padding, and is too large for a scan to keep in one word with its status.
struct Tagged {
  char tag;
  double value;
};

struct AddTagged {
  __host__ __device__ Tagged operator()(const Tagged& a, const Tagged& b) const { return {b.tag, a.value + b.value}; }
};

struct HasLessValue {
  __host__ __device__ bool operator()(const Tagged& a, const Tagged& b) const { return a.value < b.value; }
};

void test_thrust(const std::vector<int>& values) {
  const thrust::device_vector<int> input{values};
  thrust::device_vector<int> output(values.size());
  std::vector<int> expected(values.size());
  EXPECT(thrust::reduce(input.begin(), input.end()) == std::reduce(values.begin(), values.end()));
  EXPECT(thrust::max_element(input.begin(), input.end()) - input.begin() ==
         std::max_element(values.begin(), values.end()) - values.begin());
  EXPECT(thrust::find(input.begin(), input.end(), 7) - input.begin() ==
         std::find(values.begin(), values.end(), 7) - values.begin());

  thrust::transform(input.begin(), input.end(), input.begin(), output.begin(), cuda::std::multiplies<>{});
  std::transform(values.begin(), values.end(), values.begin(), expected.begin(), std::multiplies{});
  EXPECT(on_host(output) == expected);

  thrust::inclusive_scan(input.begin(), input.end(), output.begin());
  std::inclusive_scan(values.begin(), values.end(), expected.begin());
  EXPECT(on_host(output) == expected);

  output = input;
  expected = values;
  thrust::stable_partition(output.begin(), output.end(), IsOdd{});
  std::stable_partition(expected.begin(), expected.end(), IsOdd{});
  EXPECT(on_host(output) == expected);

  thrust::sort(output.begin(), output.end());
  std::sort(expected.begin(), expected.end());
  EXPECT(on_host(output) == expected);

  thrust::device_vector<int> merged(2 * values.size());
  thrust::merge(output.begin(), output.end(), output.begin(), output.end(), merged.begin());
  EXPECT(thrust::is_sorted(merged.begin(), merged.end()));
  thrust::device_vector<int> common(values.size());
  thrust::set_intersection(merged.begin(), merged.end(), output.begin(), output.end(), common.begin());
  EXPECT(on_host(common) == expected);

  thrust::device_vector<int> totals(values.size());
  const auto ends = thrust::reduce_by_key(output.begin(), output.end(), output.begin(), common.begin(), totals.begin());
  EXPECT(thrust::reduce(totals.begin(), ends.second) == std::reduce(values.begin(), values.end()));
  output.erase(thrust::unique(output.begin(), output.end()), output.end());
  expected.erase(std::unique(expected.begin(), expected.end()), expected.end());
  EXPECT(on_host(output) == expected);
}

void test_structures(const std::vector<int>& values) {
  std::vector<Tagged> records;
  records.reserve(values.size());
  for (const int value : values)
    records.push_back({static_cast<char>(value), static_cast<double>(value)});
  thrust::device_vector<Tagged> input{records};
  thrust::device_vector<Tagged> sums(values.size());
  thrust::inclusive_scan(input.begin(), input.end(), sums.begin(), AddTagged{});
  EXPECT(on_host(sums).back().value == std::reduce(values.begin(), values.end()));
  thrust::sort(input.begin(), input.end(), HasLessValue{});
  EXPECT(on_host(input).back().value == *std::max_element(values.begin(), values.end()));
}

/// The items past the end are never set.
__global__ void scan_partial_tile(int* values, unsigned count) {
  using Scan = cub::BlockScan<int, 64>;
  __shared__ Scan::TempStorage scratch;
  int items[4];
  cub::LoadDirectBlocked(threadIdx.x, values, items, count);
  Scan{scratch}.InclusiveSum(items, items);
  cub::StoreDirectBlocked(threadIdx.x, values, items, count);
}

void test_block_scan() {
  thrust::device_vector<int> ones(198, 1);
  scan_partial_tile<<<1, 64>>>(raw(ones), 198);
  EXPECT(ones[197] == 198);
}

void test_cub(const std::vector<int>& values) {
  const auto count = static_cast<int>(values.size());
  thrust::device_vector<int> input{values};
  thrust::device_vector<int> output(count), other(count), bins(100), selected(1);

  with_scratch([&](void* scratch, std::size_t& bytes) {
    return cub::DeviceHistogram::HistogramEven(scratch, bytes, raw(input), raw(bins), 101, 0, 1000, count);
  });
  EXPECT(bins[3] == std::count_if(values.begin(), values.end(), [](int value) { return value / 10 == 3; }));

  with_scratch([&](void* scratch, std::size_t& bytes) {
    return cub::DeviceSelect::If(scratch, bytes, raw(input), raw(output), raw(selected), count, IsOdd{});
  });
  EXPECT(selected[0] == std::count_if(values.begin(), values.end(), IsOdd{}));

  with_scratch([&](void* scratch, std::size_t& bytes) {
    return cub::DeviceRadixSort::SortPairsDescending(scratch, bytes, raw(input), raw(output), raw(input), raw(other),
                                                     count);
  });
  EXPECT(output == other && thrust::is_sorted(output.rbegin(), output.rend()));

  with_scratch([&](void* scratch, std::size_t& bytes) {
    return cub::DeviceRunLengthEncode::Encode(scratch, bytes, raw(output), raw(other), raw(input), raw(selected),
                                              count);
  });
  EXPECT(thrust::reduce(input.begin(), input.begin() + selected[0]) == count);

  input = values;
  thrust::device_vector<int> offsets{std::vector{0, count / 100, count / 7, count / 7, count}};
  with_scratch([&](void* scratch, std::size_t& bytes) {
    return cub::DeviceSegmentedSort::SortKeys(scratch, bytes, raw(input), raw(output), count, 4, raw(offsets),
                                              raw(offsets) + 1);
  });
  EXPECT(thrust::is_sorted(output.begin() + count / 7, output.end()));
  with_scratch([&](void* scratch, std::size_t& bytes) {
    return cub::DeviceSegmentedReduce::Sum(scratch, bytes, raw(input), raw(bins), 4, raw(offsets), raw(offsets) + 1);
  });
  EXPECT(bins[3] == std::reduce(values.begin() + count / 7, values.end()));
}

} // namespace

int main() {
  std::mt19937 random{1}; // NOLINT(bugprone-random-generator-seed)
  for (const int count : {1, 777, 50'021}) {
    std::vector<int> values(count);
    for (int& value : values)
      value = static_cast<int>(random() % 1000);
    test_thrust(values);
    test_structures(values);
    test_cub(values);
  }
  test_block_scan();
}
