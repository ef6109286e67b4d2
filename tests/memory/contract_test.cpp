// What every resource must do.
#include "catch.hpp"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <map>
#include <memory_resource>
#include <new>
#include <thread>
#include <vector>
import tests.support;
import weft;

namespace {

template <class Space>
void check_blocks(weft::ResourceRef<Space> resource, std::uint64_t seed, std::atomic<int>& faults) {
  struct Block {
    void* pointer;
    std::size_t bytes;
    std::size_t alignment;
  };
  tests::Random random{seed};
  std::map<std::uintptr_t, Block> live;
  for (int round = 0; round < 60; ++round) {
    const auto bytes = random.pick<std::size_t>({1, 255, 256, 4097, 100'000});
    const auto alignment = random.pick<std::size_t>({1, 16, 256, 4096});
    void* const pointer = resource.allocate(bytes, alignment);
    const auto address = reinterpret_cast<std::uintptr_t>(pointer);
    const auto next = live.lower_bound(address);
    faults += pointer == nullptr || address % alignment != 0 || (next != live.end() && next->first < address + bytes) ||
              (next != live.begin() && std::prev(next)->first + std::prev(next)->second.bytes > address);
    live.emplace(address, Block{pointer, bytes, alignment});
    if constexpr (weft::AccessibleFrom<Space, weft::Cpu>)
      std::fill_n(static_cast<char*>(pointer), bytes, 1); // a sanitizer sees any byte that two threads were given
    if (random.one_in(2)) {
      const Block freed = live.extract(std::next(live.begin(), random.between(0, std::ssize(live) - 1))).mapped();
      resource.deallocate(freed.pointer, freed.bytes, freed.alignment);
    }
  }
  for (const auto& [address, block] : live)
    resource.deallocate(block.pointer, block.bytes, block.alignment);
}

template <class Space>
void check_erased_contract(weft::ResourceRef<Space> resource, bool reports_misuse) {
  tests::MisuseLog misuse;
  resource.deallocate(resource.allocate(0, 16), 0, 16);
  CHECK_THROWS_AS(resource.allocate(~std::size_t{3}, 16), std::bad_alloc);
  CHECK_REFUSED("not a power of two", resource.allocate(8, 3));

  std::atomic<int> faults = 0;
  {
    std::vector<std::jthread> threads;
    threads.reserve(4);
    for (std::uint64_t seed = 0; seed < 4; ++seed)
      threads.emplace_back([&, seed] { check_blocks(resource, seed, faults); });
  }
  CHECK(faults == 0);
  CHECK(misuse.reports.empty());
  if (!reports_misuse)
    return;

  auto* const block = static_cast<char*>(resource.allocate(100, 16));
  resource.deallocate(block + 16, 100, 16);
  resource.deallocate(block, 99, 16);
  resource.deallocate(block, 100, 16);
  resource.deallocate(block, 100, 16);
  REQUIRE(misuse.reports.size() == 3);
  CHECK(misuse.reports[0].find("foreign pointer") != std::string::npos);
  CHECK(misuse.reports[1].find("has 100 bytes, but was freed as 99") != std::string::npos);
  CHECK(misuse.reports[2].find("double free") != std::string::npos);
  check_blocks(resource, 9, faults);
  CHECK(faults == 0);
}

void check_contract(const char* name, weft::MemoryResource auto&& resource, bool reports_misuse = true) {
  CAPTURE(name);
  check_erased_contract(weft::ResourceRef{resource}, reports_misuse);
}

} // namespace

TEST_CASE("every resource keeps the contract", "[memory]") {
  check_contract("host", weft::HostResource{});
  check_contract("device", weft::DeviceResource{});
  check_contract("pinned", weft::PinnedResource{});
  check_contract("managed", weft::ManagedResource{});
  check_contract("device pool", weft::MemoryPool{weft::DeviceResource{}});
  check_contract("pinned pool", weft::default_pool<weft::PinnedSpace>());
  check_contract("tight pool",
                 weft::MemoryPool{weft::HostResource{}, {.policy = weft::PoolPolicy::tight, .granularity = 8}});
  check_contract("arena", weft::StaticMemPool{50'000});
  check_contract("tracking", weft::TrackingResource{weft::HostResource{}});
  check_contract("recording", weft::RecordingResource{weft::HostResource{}});
  check_contract("limited", weft::LimitedResource{weft::HostResource{}, 1 << 30});
  check_contract("failing", weft::FailingResource{weft::HostResource{}, 2});
  check_contract("pmr", weft::PmrResource{*std::pmr::new_delete_resource()}, false);
  STATIC_CHECK(weft::StreamOrderedResource<weft::MemoryPool<weft::HostResource>> &&
               !weft::StreamOrderedResource<weft::HostResource>);
}

TEST_CASE("adaptors count, limit, fail and record", "[memory]") {
  weft::RecordingResource recording{weft::HostResource{}};
  weft::TrackingResource tracking{recording};
  weft::LimitedResource limited{tracking, 1000};
  weft::FailingResource failing{limited, 2};
  using Bytes = weft::Buffer<char, weft::HostSpace>;

  Bytes first{600, failing};
  const int line = __LINE__ - 1;
  CHECK_REFUSED("at call 2", Bytes{1, failing});
  CHECK_REFUSED("with 400 left", Bytes{401, failing});
  CHECK(Bytes{400, failing}.size() == 400);
  CHECK(tracking.statistics().live_bytes == 600);
  CHECK(tracking.statistics().peak_live_bytes == 1000);
  CHECK(tracking.leak_report().starts_with("600 bytes allocated at " __FILE__ ":" + std::to_string(line)));

  first = Bytes{};
  CHECK(tracking.leak_report().empty());
  CHECK(recording.trace() == "id,lower,upper,size,alignment\n0,0,3,600,256\n1,1,2,400,256\n");
}

TEST_CASE("resources nest as temporaries", "[memory]") {
  weft::TrackingResource upstream{weft::HostResource{}};
  {
    weft::MemoryPool pool{weft::LimitedResource{weft::MemoryPool{weft::FailingResource{upstream, 99}}, 1024}};
    const weft::Buffer<char, weft::HostSpace> held{1024, pool};
    CHECK(pool.try_allocate(1, 1) == nullptr);
    CHECK(upstream.statistics().live_bytes >= 1024);
  }
  CHECK(upstream.leak_report().empty());

  weft::TrackingResource arena{weft::StaticMemPool{64}};
  arena.deallocate(arena.allocate(8, 8), 8, 8);
  CHECK(arena.statistics().total_bytes == 8);
}
