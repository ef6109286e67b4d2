#include "catch.hpp"

#include <weft/hooks.h>

#include <cstdint>
#include <cstdlib>
#include <map>
#include <memory_resource>
#include <new>
#include <stdexcept>
#include <string>
#include <vector>
import tests.support;
import weft;

namespace {

template <class T>
using Pinned = weft::PinnedHostMemoryAllocator<T>;

struct CountingHooks {
  int mallocs = 0;
  int memaligns = 0;
  int frees = 0;

  CountingHooks() {
    weft::set_host_hooks({[this](std::size_t bytes) { return ++mallocs, std::malloc(bytes); },
                          [this](void* pointer) { ++frees, std::free(pointer); },
                          [this](std::size_t alignment, std::size_t bytes) {
                            return ++memaligns, std::aligned_alloc(alignment, weft::round_up(bytes, alignment));
                          }});
  }
  ~CountingHooks() { weft::clear_host_hooks(); }
};

} // namespace

TEST_CASE("the standard allocator serves any container", "[memory]") {
  struct alignas(1024) Wide {
    int value;
  };
  using Text = std::basic_string<char, std::char_traits<char>, Pinned<char>>;
  const std::size_t before = weft::default_pool<weft::PinnedSpace>().statistics().live_bytes;
  {
    std::map<int, std::vector<Text, Pinned<Text>>, std::less<>,
             Pinned<std::pair<const int, std::vector<Text, Pinned<Text>>>>>
        map;
    for (int key = 0; key < 100; ++key)
      map[key % 7].emplace_back(100, static_cast<char>('a' + key % 7));
    CHECK(decltype(map){map}[3].back().back() == 'd');
    CHECK(reinterpret_cast<std::uintptr_t>(std::vector<Wide, Pinned<Wide>>(3).data()) % 1024 == 0);
    CHECK(weft::default_pool<weft::PinnedSpace>().statistics().live_bytes > before + 10'000);
  }
  CHECK(weft::default_pool<weft::PinnedSpace>().statistics().live_bytes == before);

  weft::TrackingResource tracking{weft::HostResource{}};
  weft::PmrAdaptor bridge{tracking};
  const std::vector<int, weft::Allocator<int>> direct(10, tracking);
  const std::pmr::vector<int> polymorphic(20, &bridge);
  CHECK(tracking.statistics().live_bytes == 120);
}

TEST_CASE("a large block of the host serves the next request of its size, and only one", "[memory]") {
  if (__has_feature(address_sanitizer) || !weft::detail::environment_switch("WEFT_POOLING", true))
    SKIP("nothing is kept under a sanitizer");
  constexpr std::size_t bytes = (std::size_t{40} << 20) + 8;
  auto* const first = static_cast<char*>(weft::host_malloc(bytes));
  first[bytes - 1] = 7; // in no page that the system may take back
  weft::host_free(first);
  void* const larger = weft::host_malloc(bytes + 8);
  auto* const second = static_cast<char*>(weft::host_malloc(bytes));
  void* const third = weft::host_malloc(bytes);
  CHECK(second[bytes - 1] == 7);
  CHECK(larger != second);
  CHECK(third != second);
  for (void* const block : {larger, static_cast<void*>(second), third})
    weft::host_free(block);
}

TEST_CASE("a kept block of the host serves no request for a stricter alignment than it has", "[memory]") {
  constexpr std::size_t bytes = 100'000;
  weft::HostResource host;
  for (std::size_t alignment = 16; alignment <= std::size_t{1} << 22; alignment *= 8) {
    void* const block = host.allocate(bytes, alignment);
    CHECK(reinterpret_cast<std::uintptr_t>(block) % alignment == 0);
    host.deallocate(block, bytes, alignment);
  }
}

TEST_CASE("hooks take over host allocations, and a block keeps its own free", "[memory]") {
  void* const from_the_system = weft::host_malloc(8);
  CHECK(!weft::host_hooks().any());
  CountingHooks hooks;
  CHECK(weft::host_hooks().all());
  weft::host_free(from_the_system);
  CHECK(hooks.frees == 0);
  weft::host_free(nullptr);
  CHECK(hooks.frees == 1);
  {
    const std::vector<int, weft::Allocator<int>> small(4);
    const weft::Tensor<int, 1, weft::HostSpace> aligned{weft::Extent{4}};
    weft::clear_host_hooks();
  }
  CHECK(hooks.mallocs == 1);
  CHECK(hooks.memaligns == 1);
  CHECK(hooks.frees == 3);
}

TEST_CASE("a hook's exception reaches the caller, but for a free in a destructor", "[memory]") {
  const CountingHooks restore;
  weft::HostHooks hooks = weft::host_hooks();
  hooks.memalign = [](std::size_t, std::size_t) -> void* { throw std::domain_error{"memalign"}; };
  hooks.free = [](void* pointer) {
    std::free(pointer);
    throw std::domain_error{"free"};
  };
  weft::set_host_hooks(hooks);
  CHECK_THROWS_AS(weft::host_memalign(64, 8), std::domain_error);
  CHECK_THROWS_AS(weft::host_free(weft::host_malloc(8)), std::domain_error);
  CHECK_NOTHROW(std::vector<int, weft::Allocator<int>>(4));

  hooks.malloc = [](std::size_t) -> void* { throw std::domain_error{"malloc"}; };
  weft::set_host_hooks(hooks);
  CHECK_THROWS_AS((std::vector<int, weft::Allocator<int>>(4)), std::domain_error);
}

TEST_CASE("the C setters set one hook each, and an incomplete set is refused", "[memory]") {
  CHECK(weft_set_malloc_hook([](std::size_t) -> void* { return nullptr; }) == 0);
  CHECK(weft::host_hooks().any());
  CHECK(!weft::host_hooks().all());
  CHECK_REFUSED("set free memalign too", weft::host_malloc(8));
  CHECK(weft_set_free_hook([](void*) {}) == 0);
  CHECK(weft_set_memalign_hook([](std::size_t, std::size_t) -> void* { return nullptr; }) == 0);
  CHECK_THROWS_AS(weft::host_malloc(8), std::bad_alloc);
  weft_set_malloc_hook(nullptr);
  weft_set_free_hook(nullptr);
  weft_set_memalign_hook(nullptr);
  CHECK(!weft::host_hooks().any());
}
