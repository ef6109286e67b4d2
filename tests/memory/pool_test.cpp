#include "catch.hpp"

#include <algorithm>
#include <cstdint>
#include <map>
#include <new>
#include <optional>
#include <utility>
#include <vector>
#if __has_feature(address_sanitizer)
#include <sanitizer/asan_interface.h>
#endif
import tests.support;
import weft;

using weft::DeviceResource;
using weft::HostResource;
using weft::MemoryPool;
using weft::Stream;

namespace {

weft::Span<char> bytes_at(void* pointer, std::size_t count) { return weft::Span{static_cast<char*>(pointer), count}; }

char first_byte(void* pointer) {
  char byte[1];
  weft::copy(bytes_at(pointer, 1), byte);
  return byte[0];
}

std::size_t upstream_calls(const auto& pool) {
  return pool.statistics().upstream_allocations + pool.statistics().upstream_deallocations;
}

} // namespace

TEST_CASE("a pool takes the smallest gap that fits, and merges what is freed", "[memory]") {
  constexpr std::size_t size = 16 << 20;
  MemoryPool pool{HostResource{}, {.initial_bytes = size, .max_bytes = size, .granularity = 16}};
  auto* const base = static_cast<char*>(pool.allocate(size, 1));
  pool.deallocate(base, size, 1);
  tests::Random random{1};
  std::map<char*, std::size_t> live{{base + size, 0}};
  std::vector<std::size_t> freed_lately;

  for (int round = 0; round < 5000; ++round) {
    if (live.size() > 1 && random.between(0, 400) < std::ssize(live)) {
      const auto victim = live.extract(std::next(live.begin(), random.between(0, std::ssize(live) - 2)));
      pool.deallocate(victim.key(), victim.mapped(), 1);
      freed_lately.push_back(victim.mapped());
      continue;
    }
    const auto bytes = static_cast<std::size_t>(16 * random.between(1, random.one_in(2) ? 100 : 3000));
    auto* const block = static_cast<char*>(pool.allocate(bytes, 1));
    std::size_t smallest = size + 1;
    std::size_t chosen = 0;
    for (char* end = base; const auto& [address, length] : live) {
      const auto gap = static_cast<std::size_t>(address - end);
      smallest = gap >= bytes ? std::min(smallest, gap) : smallest;
      chosen = block >= end && block + bytes <= address ? gap : chosen;
      end = address + length;
    }
    // A block of just this size may come straight back, wherever it lies.
    const bool recycled = std::ranges::count(freed_lately, bytes) > 0;
    if (recycled)
      REQUIRE(chosen >= bytes);
    else
      REQUIRE(chosen == smallest);
    if (!recycled)
      freed_lately.clear();
    live.emplace(block, bytes);
  }
  live.erase(base + size);
  for (const auto& [address, length] : live)
    pool.deallocate(address, length, 1);
  CHECK(pool.try_allocate(size, 1) == base);
  CHECK(pool.try_allocate(1, 1) == nullptr);
  CHECK(upstream_calls(pool) == 1);
}

TEST_CASE("a pool returns idle chunks to make room, and when trimmed", "[memory]") {
  MemoryPool capped{DeviceResource{}, {.initial_bytes = 256, .max_bytes = 1024}};
  CHECK(capped.try_allocate(1024, 256) != nullptr);

  weft::LimitedResource upstream{DeviceResource{}, 10 << 20};
  MemoryPool pool{upstream};
  const Stream stream;
  pool.deallocate(pool.allocate(6 << 20, 256, stream), 6 << 20, 256, stream);
  void* const larger = pool.allocate(8 << 20, 256);
  CHECK_THROWS_AS(pool.allocate(3 << 20, 256), std::bad_alloc);
  pool.deallocate(larger, 8 << 20, 256, stream);
  pool.trim();
  const weft::PoolStatistics counts = pool.statistics();
  CHECK(counts.live_bytes == 0);
  CHECK(counts.reserved_bytes == 0);
  CHECK(counts.peak_live_bytes == 8 << 20);
  CHECK(counts.upstream_allocations == 2);
  CHECK(counts.upstream_deallocations == 2);
}

TEST_CASE("a pool settles after warming up", "[memory]") {
  for (const auto policy : {weft::PoolPolicy::fast, weft::PoolPolicy::tight}) {
    MemoryPool pool{HostResource{}, {.policy = policy, .initial_bytes = 16, .granularity = 16}};
    std::size_t warm = 0;
    for (int round = 1; round <= 5; ++round) {
      for (void* const block : {pool.allocate(1032, 16), pool.allocate(1032, 16)})
        pool.deallocate(block, 1032, 16);
      warm = round == 2 ? upstream_calls(pool) : warm;
    }
    CHECK(upstream_calls(pool) == warm);
  }
}

TEST_CASE("a tight pool holds little more than is live", "[memory]") {
  MemoryPool pool{DeviceResource{}, {.policy = weft::PoolPolicy::tight}};
  for (std::size_t bytes = 1 << 20; bytes < 12 << 20; bytes += 1 << 20)
    for (int repeat = 0; repeat < 10; ++repeat)
      for (void* const block : {pool.allocate(bytes, 256), pool.allocate(bytes, 256)})
        pool.deallocate(block, bytes, 256);
  CHECK(pool.statistics().peak_reserved_bytes * 100 <= pool.statistics().peak_live_bytes * 105);
}

TEST_CASE("a tight pool lets no small block pin a chunk that nearly fitted", "[memory]") {
  constexpr std::size_t unit = 1 << 16;
  MemoryPool pool{DeviceResource{}, {.policy = weft::PoolPolicy::tight}};
  for (int repeat = 0; repeat < 20; ++repeat)
    pool.deallocate(pool.allocate(100 * unit, 256), 100 * unit, 256);
  void* const large = pool.allocate(95 * unit, 256);
  void* const lasting = pool.allocate(4 * unit, 256);
  pool.deallocate(large, 95 * unit, 256);
  pool.deallocate(pool.allocate(101 * unit, 256), 101 * unit, 256);
  pool.deallocate(lasting, 4 * unit, 256);
  CHECK(pool.statistics().peak_reserved_bytes == 105 * unit);
}

TEST_CASE("a block freed on a stream is reused there at once, and elsewhere only afterwards", "[memory]") {
  MemoryPool pool{DeviceResource{}, {.initial_bytes = 4096, .max_bytes = 4096}};
  const Stream a;
  const Stream b;
  void* const block = pool.allocate(1024, 256, a);
  tests::Gate gate{a};
  pool.deallocate(block, 1024, 256, a);
  CHECK(pool.allocate(512, 256, a) == block);
  pool.deallocate(block, 512, 256, a);

  // The rest of the chunk is there for the other stream, without a wait.
  CHECK(pool.allocate(3072, 256, b) == static_cast<char*>(block) + 1024);
  b.synchronize();
  gate.open();
  a.synchronize();
  CHECK(pool.allocate(1024, 256) == block);
}

TEST_CASE("the wait for a stream follows a block through merges and hand-overs", "[memory]") {
  MemoryPool pool{DeviceResource{}, {.initial_bytes = 1024, .max_bytes = 1024}};
  const Stream a;
  const Stream b;
  const Stream c;
  void* const x = pool.allocate(512, 256, a);
  weft::fill_bytes(bytes_at(x, 512), 0);
  tests::Gate gate{a};
  weft::fill_bytes_async(a, bytes_at(x, 512), 1);
  pool.deallocate(x, 512, 256, a);
  pool.deallocate(pool.allocate(1024, 256, b), 1024, 256, b);
  REQUIRE(pool.allocate(512, 256, c) == x);
  weft::fill_bytes_async(c, bytes_at(x, 512), 2);
  CHECK(!c.is_done());
  gate.open();
  c.synchronize();
  a.synchronize();
  CHECK(first_byte(x) == 2);
}

TEST_CASE("a new stream with an old handle waits for the old stream's work", "[memory]") {
  if (weft::Gpu::name == "amd" || (weft::Gpu::is_emulated && weft::emulation_options().amd_streams))
    SKIP("on AMD the old stream ends only when its work has");
  MemoryPool pool{DeviceResource{}};
  const Stream underlying;
  tests::Gate gate{underlying};
  void* block = nullptr;
  {
    const Stream old = Stream::borrow(underlying.native_handle());
    block = pool.allocate(256, 256, old);
    pool.deallocate(block, 256, 256, old);
  }
  const Stream next = Stream::borrow(underlying.native_handle());
  CHECK(pool.allocate(256, 256, next) != block);
}

TEST_CASE("a pinned block is not reused while a copy of it is in flight", "[memory]") {
  MemoryPool pool{weft::PinnedResource{}};
  weft::StaticMemPool arena{4096};
  for (weft::ResourceRef resource : {weft::ResourceRef{pool}, weft::ResourceRef{arena}}) {
    const Stream stream;
    weft::Array<char> device{2048};
    // Both have room to grow into first, since pinning memory may wait for a held stream.
    for (void* const spare : {resource.allocate(4096, 1), resource.allocate(4096, 1)})
      resource.deallocate(spare, 4096, 1);
    auto* const block = static_cast<char*>(resource.allocate(4096, 1));
    std::fill_n(block, 4096, 1);
    tests::Gate gate{stream};
    weft::copy_async(stream, weft::Span<char, weft::PinnedSpace>{block + 2048, 2048}, device);
    resource.deallocate(block, 4096, 1);
    std::fill_n(static_cast<char*>(resource.allocate(4096, 1)), 4096, 2);
    gate.open();
    stream.synchronize();
    CHECK(first_byte(device.data()) == 1);
  }
}

TEST_CASE("a buffer is ordered with the streams of its own and earlier owners", "[memory]") {
  MemoryPool pool{DeviceResource{}, {.initial_bytes = 256}};
  const Stream home;
  const Stream side;
  const weft::ScopedStream scope{home};
  for (const bool side_goes_first : {true, false}) {
    const Stream& early = side_goes_first ? side : home;
    const Stream& late = side_goes_first ? home : side;
    tests::Gate gate{early};
    std::optional<weft::Buffer<char>> buffer{std::in_place, 256, pool};
    const char* const address = buffer->data();
    weft::fill_bytes_async(early, *buffer, 1);
    buffer.emplace(256, pool);
    REQUIRE(buffer->data() == address);
    weft::fill_bytes_async(late, *buffer, 2);
    CHECK(!late.is_done());
    gate.open();
    late.synchronize();
    early.synchronize();
    CHECK(first_byte(buffer->data()) == 2);
  }
}

TEST_CASE("each device has a default pool, which can be replaced", "[memory]") {
  for (int device = 0; device < weft::device_count(); ++device) {
    const weft::ScopedDevice scope{device};
    weft::TrackingResource own{weft::default_pool()};
    const auto previous = weft::set_default_resource<weft::DeviceSpace>(own);
    {
      weft::Buffer<int> buffer{100};
      weft::fill_bytes(buffer, 0);
      CHECK(own.statistics().live_bytes == 400);
    }
    weft::set_default_resource<weft::DeviceSpace>(previous);
    weft::default_pool().trim();
    CHECK(weft::default_pool().statistics().reserved_bytes == 0);
  }
}

TEST_CASE("the arena takes fresh space, then an exact piece, then a block", "[memory]") {
  CHECK(weft::StaticMemPool{}.block_size() == 10 << 20);
  weft::StaticMemPool arena{10};
  void* const eight = arena.allocate(8);
  void* const two = arena.allocate(2);
  CHECK(two == static_cast<char*>(eight) + 8);
  CHECK(arena.current_offset() == 10);
  arena.deallocate(eight, 8);
  arena.deallocate(two, 2);
  CHECK(arena.free_lists() == std::map<std::size_t, std::vector<void*>>{{2, {two}}, {8, {eight}}});
  CHECK(arena.allocate(2) == two);
  CHECK(arena.allocate(8) == eight);
  CHECK(arena.block_count() == 1);

  void* const six = arena.allocate(6);
  CHECK(arena.allocate(11) != nullptr);
  CHECK(arena.allocate(4) == static_cast<char*>(six) + 6);
  CHECK(arena.block_count() == 3);
}

TEST_CASE("a pool hides no overrun from AddressSanitizer", "[memory]") {
#if __has_feature(address_sanitizer)
  MemoryPool pool{HostResource{}};
  auto* const block = static_cast<char*>(pool.allocate(100, 16));
  CHECK(__asan_region_is_poisoned(block, 101) == block + 100);
  pool.deallocate(block, 100, 16);
  CHECK(__asan_address_is_poisoned(block));
#else
  SKIP("needs the asan preset");
#endif
}
