// Replays an allocation trace against each pool and the platform's own allocator.
#include "support/arguments.hpp"
#include "support/trace.hpp"

#include <chrono>
#include <cstdint>
#include <format>
#include <iostream>
#include <utility>
#include <vector>
import weft;

namespace {

/// Gives out addresses with no memory behind them, so that a pool can replay a trace of any size.
struct AddressResource {
  using Space = weft::DeviceSpace;
  std::uintptr_t next = 1 << 20;

  void* allocate(std::size_t bytes, std::size_t alignment) {
    const std::uintptr_t address = weft::round_up(next, alignment);
    next = weft::checked_add(address, bytes);
    return reinterpret_cast<void*>(address);
  }
  static void deallocate(void* /*pointer*/, std::size_t /*bytes*/, std::size_t /*alignment*/) noexcept {}
};

#ifdef WEFT_PLATFORM_NVIDIA
struct MallocAsyncResource {
  using Space = weft::DeviceSpace;
  cudaMemPool_t pool = nullptr;

  MallocAsyncResource() {
    std::uint64_t keep_all = ~std::uint64_t{0};
    weft::check_hip(cudaDeviceGetDefaultMemPool(&pool, weft::current_device()));
    weft::check_hip(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep_all));
  }
  static void* allocate(std::size_t bytes, std::size_t /*alignment*/) {
    void* pointer = nullptr;
    weft::check_hip(cudaMallocAsync(&pointer, bytes, nullptr));
    return pointer;
  }
  static void deallocate(void* pointer, std::size_t, std::size_t) noexcept { cudaFreeAsync(pointer, nullptr); }
};
#endif

struct Usage {
  std::size_t peak_reserved;
  std::size_t upstream_calls;
};

/// Prints a row for three replays, or the reason that there is none.
void replay(const char* name, const benchmarks::Trace& trace, weft::MemoryResource auto&& resource, const auto& usage) {
  std::vector<void*> pointers(trace.blocks.size());
  const auto once = [&] {
    const auto start = std::chrono::steady_clock::now();
    for (const auto [block, allocates] : trace.events) {
      const auto [bytes, alignment] = trace.blocks[block];
      if (allocates)
        pointers[block] = resource.allocate(bytes, alignment);
      else
        resource.deallocate(std::exchange(pointers[block], nullptr), bytes, alignment);
    }
    return std::chrono::duration<double, std::nano>{std::chrono::steady_clock::now() - start}.count() /
           static_cast<double>(trace.events.size());
  };
  const auto over_live = [&](const Usage& used) {
    return static_cast<double>(used.peak_reserved) /
           static_cast<double>(std::max<std::size_t>(trace.peak_live_bytes(), 1));
  };

  const auto result = weft::try_call([&] {
    const double first_time = once();
    const Usage first = usage();
    once();
    const Usage second = usage();
    const double third_time = once();
    const Usage third = usage();
    std::cout << std::format("{:20} {:10.0f} {:10.0f} {:9.3f} {:9.3f} {:9} {:9}\n", name, first_time, third_time,
                             over_live(first), over_live(third), first.upstream_calls,
                             third.upstream_calls - second.upstream_calls);
  });
  if (!result)
    std::cout << std::format("{:20} not replayed: {}\n", name, result.status().message());
  for (std::size_t block = 0; block < pointers.size(); ++block)
    if (pointers[block] != nullptr)
      resource.deallocate(pointers[block], trace.blocks[block].bytes, trace.blocks[block].alignment);
}

template <class Upstream>
void replay_pools(const benchmarks::Trace& trace) {
  for (const auto policy : {weft::PoolPolicy::fast, weft::PoolPolicy::tight}) {
    weft::MemoryPool pool{Upstream{}, {.policy = policy}};
    replay(policy == weft::PoolPolicy::fast ? "MemoryPool, fast" : "MemoryPool, tight", trace, pool, [&] {
      const weft::PoolStatistics counts = pool.statistics();
      return Usage{counts.peak_reserved_bytes, counts.upstream_allocations + counts.upstream_deallocations};
    });
  }
}

void replay_others(const benchmarks::Trace& trace) {
  // It never merges, so it can need many times the live bytes, and they are pinned.
  if (trace.peak_live_bytes() <= std::size_t{4} << 30) {
    weft::StaticMemPool arena;
    replay("StaticMemPool", trace, arena, [&] { return Usage{arena.reserved_bytes(), arena.block_count()}; });
  } else {
    std::cout << "StaticMemPool        not replayed: the trace has more than 4 GiB live\n";
  }

  weft::TrackingResource direct{weft::DeviceResource{}};
  replay("hipMalloc", trace, direct, [&] {
    const weft::TrackingStatistics counts = direct.statistics();
    return Usage{counts.peak_live_bytes, counts.allocations + counts.deallocations};
  });
#ifdef WEFT_PLATFORM_NVIDIA
  MallocAsyncResource async;
  replay("cudaMallocAsync", trace, async, [&] {
    std::uint64_t peak = 0;
    weft::check_hip(cudaMemPoolGetAttribute(async.pool, cudaMemPoolAttrReservedMemHigh, &peak));
    return Usage{peak, 0}; // the driver does not count its own calls
  });
#endif
}

} // namespace

int main(int argc, char** argv) {
  std::string path;
  bool dry = false;
  return benchmarks::run(
      argc, argv, "Replays an allocation trace three times.",
      {{"file", &path, "A table of lifetimes, or a log"}, {"--dry", &dry, "Run only the pools, over no real memory"}},
      [&] {
        weft::check(!path.empty(), "give the file of a trace");
        const benchmarks::Trace trace = benchmarks::read_trace(path);
        std::cout << std::format("{} events, at most {} bytes live\n{:20} {:>21} {:>19} {:>19}\n", trace.events.size(),
                                 trace.peak_live_bytes(), "", "ns per call", "reserved over live", "upstream calls")
                  << std::format("{:20} {:>10} {:>10} {:>9} {:>9} {:>9} {:>9}\n", "replay", "first", "third", "first",
                                 "third", "first", "third");
        // The faster pool may reserve half as much again as is live.
        if (dry || weft::device_count() == 0 || trace.peak_live_bytes() > weft::device_memory().free_bytes / 2) {
          std::cout << "over addresses with no memory behind them:\n";
          replay_pools<AddressResource>(trace);
        } else {
          replay_pools<weft::DeviceResource>(trace);
          replay_others(trace);
        }
      });
}
