// The cost of a warm allocation and free, beside the runtime's allocators and mimalloc.
#include "support/arguments.hpp"
#include "support/calls.hpp"

#include <mimalloc.h>

#include <chrono>
#include <format>
#include <iostream>
#include <random>
#include <thread>
#include <utility>
#include <vector>
import weft;

namespace {

constexpr auto nothing = [] {};

struct Mimalloc {
  using Space = weft::HostSpace;
  static void* allocate(std::size_t bytes, std::size_t alignment) { return mi_malloc_aligned(bytes, alignment); }
  static void deallocate(void* pointer, std::size_t, std::size_t) noexcept { mi_free(pointer); }
};

void beside_the_runtime() {
#ifdef WEFT_PLATFORM_NVIDIA
  constexpr std::size_t mebibyte = 1 << 20;
  const weft::Stream stream;
  weft::MemoryPool device{weft::DeviceResource{}};
  weft::MemoryPool pinned{weft::PinnedResource{}};
  cudaMemPool_t vendor_pool = nullptr;
  std::uint64_t keep_all = ~std::uint64_t{0};
  weft::check_hip(cudaDeviceGetDefaultMemPool(&vendor_pool, 0));
  weft::check_hip(cudaMemPoolSetAttribute(vendor_pool, cudaMemPoolAttrReleaseThreshold, &keep_all));

  const auto [pool, malloc_async, pinned_pool, tensor] = benchmarks::nanoseconds_per_call(
      10'000, nothing, [&] { device.deallocate(device.allocate(mebibyte, 256, stream), mebibyte, 256, stream); },
      [handle = stream.native_handle()] {
        void* pointer = nullptr;
        weft::check_hip(cudaMallocAsync(&pointer, mebibyte, handle));
        weft::check_hip(cudaFreeAsync(pointer, handle));
      },
      [&] { pinned.deallocate(pinned.allocate(mebibyte, 256), mebibyte, 256); },
      [] { const weft::Tensor<float, 2> made{weft::Extent{512, 512}}; });
  const auto [malloc_host] = benchmarks::nanoseconds_per_call(10, nothing, [] {
    void* pointer = nullptr;
    weft::check_hip(cudaMallocHost(&pointer, mebibyte));
    weft::check_hip(cudaFreeHost(pointer));
  });
  std::cout << std::format(
      "1 MiB on a stream: pool {:.1f} ns, cudaMallocAsync {:.0f} ns, {:.1f} times; a whole Tensor {:.0f} ns\n"
      "1 MiB pinned: pool {:.1f} ns, cudaMallocHost {:.0f} ns, {:.0f} times\n",
      pool, malloc_async, malloc_async / pool, tensor, pinned_pool, malloc_host, malloc_host / pinned_pool);
#endif
}

/// Keeps `live` blocks of 16 to 4096 bytes, and returns the nanoseconds to free one at random and allocate another.
double churn(weft::MemoryResource auto& resource, std::size_t live, unsigned seed) {
  struct Block {
    void* pointer;
    std::size_t bytes;
  };
  std::mt19937_64 random{seed};
  const auto make = [&] {
    const std::size_t bytes = 16 + random() % 4081;
    return Block{resource.allocate(bytes, 16), bytes};
  };
  std::vector<Block> blocks(live);
  std::ranges::generate(blocks, make);

  // The victim is drawn a step ahead and prefetched, so that the benchmark's own array is not what is timed.
  const auto [nanoseconds] = benchmarks::nanoseconds_per_call(100'000, nothing, [&, next = &blocks.front()]() mutable {
    Block& victim = *std::exchange(next, &blocks[(random() >> 32) * live >> 32]);
    __builtin_prefetch(next);
    resource.deallocate(victim.pointer, victim.bytes, 16);
    victim = make();
  });
  for (const Block& block : blocks)
    resource.deallocate(block.pointer, block.bytes, 16);
  return nanoseconds;
}

double churn_on_threads(weft::MemoryResource auto& resource, int count) {
  std::vector<double> times(count);
  {
    std::vector<std::jthread> threads;
    threads.reserve(count);
    for (unsigned seed = 0; double& time : times)
      threads.emplace_back([&resource, &time, seed = seed++] { time = churn(resource, 1000, seed); });
  }
  return std::ranges::max(times);
}

void on_the_host() {
  weft::MemoryPool pool{weft::HostResource{}, {.granularity = 16}};
  Mimalloc mimalloc;
  const double thousand = churn(pool, 1000, 1);
  const double million = churn(pool, 1'000'000, 1);
  pool.trim();
  std::cout << std::format("random sizes, a thousand live: pool {:.0f} ns, mimalloc {:.0f} ns\n", thousand,
                           churn(mimalloc, 1000, 1))
            << std::format("random sizes, a million live: pool {:.0f} ns, {:.1f} times as long; mimalloc {:.0f} ns\n",
                           million, million / thousand, churn(mimalloc, 1'000'000, 1));
  const int threads = std::min(weft::detail::cpu_thread_count(), 4);
  std::cout << std::format("a thousand live on each of {} threads: pool {:.0f} ns, mimalloc {:.0f} ns\n", threads,
                           churn_on_threads(pool, threads), churn_on_threads(mimalloc, threads));
}

} // namespace

int main(int argc, char** argv) {
  return benchmarks::run(argc, argv, "Times a warm allocation and free.", {}, [] {
    beside_the_runtime();
    on_the_host();
  });
}
