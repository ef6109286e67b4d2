// rocPRIM's block and device algorithms, beside the standard library's. With an argument, a barrier is left out.
#include "expect.hpp"

#include <rocprim/rocprim.hpp>

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

namespace {

using Values = std::vector<int>;

constexpr int threads = 256, items = 4, tile = threads * items;

class OnDevice {
public:
  explicit OnDevice(std::size_t count) : count_{count} {
    EXPECT(hipMalloc(&data, count * sizeof(int) + 1) == hipSuccess);
  }
  explicit OnDevice(const Values& values) : OnDevice{values.size()} {
    EXPECT(hipMemcpy(data, values.data(), count_ * sizeof(int), hipMemcpyHostToDevice) == hipSuccess);
  }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice() { static_cast<void>(hipFree(data)); }

  [[nodiscard]] Values first(std::size_t count) const {
    Values values(count);
    EXPECT(hipMemcpy(values.data(), data, count * sizeof(int), hipMemcpyDeviceToHost) == hipSuccess);
    return values;
  }
  [[nodiscard]] Values all() const { return first(count_); }

  int* data = nullptr;

private:
  std::size_t count_;
};

Values drawn(std::size_t count, int end = 1000) {
  std::mt19937 random{static_cast<unsigned>(count)};
  Values values(count);
  std::generate(values.begin(), values.end(), [&] { return static_cast<int>(random() % end); });
  return values;
}

Values sorted(Values values) {
  std::sort(values.begin(), values.end());
  return values;
}

Values scanned(Values values) {
  std::partial_sum(values.begin(), values.end(), values.begin());
  return values;
}

__global__ __launch_bounds__(threads) void block_algorithms(const int* in, int* sum, int* sums, int* in_order,
                                                            bool has_barriers) {
  using Load = rocprim::block_load<int, threads, items, rocprim::block_load_method::block_load_transpose>;
  using Reduce = rocprim::block_reduce<int, threads>;
  using Scan = rocprim::block_scan<int, threads>;
  using Sort = rocprim::block_radix_sort<int, threads, items>;
  __shared__ union {
    Load::storage_type load;
    Reduce::storage_type reduce;
    Scan::storage_type scan;
    Sort::storage_type sort;
  } storage;
  int own[items];
  int results[items];
  Load{}.load(in, own, storage.load);
  if (has_barriers)
    __syncthreads();
  Reduce{}.reduce(own, results[0], storage.reduce);
  if (threadIdx.x == 0)
    *sum = results[0];
  __syncthreads();
  Scan{}.inclusive_scan(own, results, storage.scan);
  rocprim::block_store_direct_blocked(threadIdx.x, sums, results);
  __syncthreads();
  Sort{}.sort(own, storage.sort);
  rocprim::block_store_direct_blocked(threadIdx.x, in_order, own);
}

/// Calls an algorithm for the size of its scratch memory, and then with that.
template <class Algorithm>
void run(const Algorithm& algorithm) {
  std::size_t bytes = 0;
  EXPECT(algorithm(nullptr, bytes) == hipSuccess);
  const OnDevice scratch{bytes / sizeof(int) + 1};
  EXPECT(algorithm(scratch.data, bytes) == hipSuccess && hipDeviceSynchronize() == hipSuccess);
}

void check_device_algorithms(std::size_t count) {
  const Values values = drawn(count);
  const OnDevice in{values};
  const OnDevice out{count};
  const OnDevice found{1};
  const auto is_odd = [] __host__ __device__(int value) { return value % 2 != 0; };

  run([&](void* scratch, std::size_t& bytes) {
    return rocprim::reduce(scratch, bytes, in.data, out.data, 0, count, rocprim::plus<int>{});
  });
  EXPECT(out.first(1)[0] == scanned(values).back());
  run([&](void* scratch, std::size_t& bytes) {
    return rocprim::inclusive_scan(scratch, bytes, in.data, out.data, count, rocprim::plus<int>{});
  });
  EXPECT(out.all() == scanned(values));
  run([&](void* scratch, std::size_t& bytes) {
    return rocprim::radix_sort_keys(scratch, bytes, in.data, out.data, count);
  });
  EXPECT(out.all() == sorted(values));
  run([&](void* scratch, std::size_t& bytes) { return rocprim::merge_sort(scratch, bytes, in.data, out.data, count); });
  EXPECT(out.all() == sorted(values));

  Values odd;
  std::copy_if(values.begin(), values.end(), std::back_inserter(odd), is_odd);
  run([&](void* scratch, std::size_t& bytes) {
    return rocprim::select(scratch, bytes, in.data, out.data, found.data, count, is_odd);
  });
  EXPECT(out.first(found.all()[0]) == odd);

  Values bins(10);
  for (const int value : values)
    ++bins[value / 100];
  const OnDevice counted{bins.size()};
  run([&](void* scratch, std::size_t& bytes) {
    return rocprim::histogram_even(scratch, bytes, in.data, count, counted.data, 11, 0, 1000);
  });
  EXPECT(counted.all() == bins);
}

} // namespace

int main(int argc, char** /*argv*/) {
  const Values values = drawn(tile);
  const OnDevice in{values};
  const OnDevice sum{1};
  const OnDevice sums{tile};
  const OnDevice in_order{tile};
  block_algorithms<<<1, threads>>>(in.data, sum.data, sums.data, in_order.data, argc == 1);
  if (argc > 1)
    return 0;
  EXPECT(sum.all()[0] == scanned(values).back() && sums.all() == scanned(values) && in_order.all() == sorted(values));
  for (const std::size_t count : {1, 777, 30'011})
    check_device_algorithms(count);
}
