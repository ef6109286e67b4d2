#include <catch2/catch_test_macros.hpp>
#include <weft/hooks.h>

#include <chrono>
#include <cstdlib>
#include <map>
#include <memory_resource>
#include <string>
#include <vector>
import weft.memory;
import weft.runtime;

using namespace weft;

TEST_CASE("0.1: devices, streams and events") {
  static_assert(Platform<Gpu> && MemorySpace<HostSpace> && AccessibleFrom<ManagedSpace, Cpu> && Cpu::name == "cpu");
  static_assert(Gpu::is_emulated == (Gpu::name == "host") && DeviceSpace::name != PinnedSpace::name);
  const ScopedDevice device{device_count() - 1};
  const DeviceInfo info = device_info(current_device());
  CHECK((!info.name.empty() && !info.architecture.empty() && info.multiprocessors > 0 && info.l2_cache_bytes > 0));
  const DeviceMemory memory = device_memory();
  CHECK((memory.free_bytes <= memory.total_bytes && cpu_thread_count() > 0));
  if (device_count() > 1 && can_access_peer(0, 1))
    enable_peer_access(0, 1);
  const EmulationOptions options = emulation_options();
  set_emulation_options({.devices = options.devices, .memory_bytes = options.memory_bytes, .seed = options.seed});
  CHECK_THROWS_AS(check_hip(1), Error);

  const Stream stream{StreamOptions{.priority = 0}};
  const Stream borrowed = Stream::borrow(stream.native_handle(), stream.device());
  Event start{EventOptions{.timing = true}};
  Event stop;
  int calls = 0;
  stream.record(start);
  stream.add_callback([&](const Status& status) { atomic_add(&calls, status.ok() ? 1 : 0); });
  stream.record(stop);
  default_stream().wait(stop);
  synchronize();
  stop.synchronize();
  borrowed.synchronize();
  CHECK((calls == 1 && stop.is_done() && stream.is_done() && stream.take_error().ok() && stream.priority() == 0));
  CHECK((elapsed_time(start, stop).count() >= 0 && stop.device() == stream.device() && stop.native_handle()));
  const ScopedStream scope{stream};
  CHECK(current_stream() == StreamRef{stream});
}

TEST_CASE("0.1: spans and copies") {
  int host[4] = {1, 2, 3, 4};
  const RegisteredMemory registered{host};
  Array<int> device{4};
  Array<int, PinnedSpace> pinned{4, 0};
  Buffer<int, ManagedSpace> managed{4};
  const Span<int> part = device.span().subspan(1).first(2).last(1);
  CHECK((part.offset() == 2 && part.byte_offset() == 8 && part.size_bytes() == 4 && !part.empty()));
  CHECK((registered.data() == host && registered.device_data() != nullptr && part.data() == device.data() + 2));

  const Stream stream;
  managed.used_on(stream);
  copy_async(stream, registered, device);
  fill_bytes_async(stream, part, 0);
  stream.synchronize();
  fill_bytes(device.span().first(1), 0xff);
  copy(device, managed);
  copy(managed, pinned);
  CHECK(std::vector(pinned.begin(), pinned.end()) == std::vector{-1, 2, 0, 4});
}

TEST_CASE("0.1: resources") {
  static_assert(MemoryResource<DeviceResource> && MemoryResource<PinnedResource> && MemoryResource<ManagedResource>);
  static_assert(StreamOrderedResource<ResourceRef<DeviceSpace>> && PoolOptions{}.policy == PoolPolicy::fast);
  TrackingResource tracking{LimitedResource{FailingResource{HostResource{}, 9}, 4096}};
  MemoryPool pool{tracking, {.policy = PoolPolicy::tight, .initial_bytes = 512, .max_bytes = 512, .granularity = 16}};
  RecordingResource recording{pool};
  recording.deallocate(recording.allocate(100, 16), 100, 16);
  CHECK(recording.trace() == "id,lower,upper,size,alignment\n0,0,1,100,16\n");
  CHECK(pool.try_allocate(1024, 16) == nullptr);
  pool.trim(0);
  const PoolStatistics held = pool.statistics();
  CHECK((held.live_bytes == 0 && held.peak_live_bytes == 100 && held.reserved_bytes == 0));
  CHECK((held.peak_reserved_bytes == 512 && held.upstream_allocations == held.upstream_deallocations));
  const TrackingStatistics seen = tracking.statistics();
  CHECK((seen.allocations == seen.deallocations && seen.live_blocks == 0 && seen.live_bytes == 0));
  CHECK((seen.peak_live_bytes == 512 && seen.total_bytes == 512 && tracking.leak_report().empty()));

  std::string misuse;
  const MisuseHandler handler = set_misuse_handler([&](const std::string& message) { misuse = message; });
  pool.deallocate(&misuse, 8, 8);
  set_misuse_handler(handler);
  CHECK(!misuse.empty());

  StaticMemPool arena{10};
  arena.deallocate(arena.allocate(8), 8);
  CHECK((arena.block_size() == 10 && arena.block_count() == 1 && arena.reserved_bytes() == 10));
  CHECK((arena.current_offset() == 8 && arena.free_lists().at(8).size() == 1));

  const ResourceRef<DeviceSpace> previous = set_default_resource<DeviceSpace>(default_pool());
  CHECK(default_resource() == ResourceRef{default_pool<DeviceSpace>()});
  set_default_resource<DeviceSpace>(previous);
}

TEST_CASE("0.1: allocators and hooks") {
  PmrResource standard{*std::pmr::new_delete_resource()};
  PmrAdaptor adaptor{standard};
  const std::pmr::vector<int> polymorphic(3, 1, &adaptor);
  const std::vector<int, Allocator<int>> plain(3, 2, standard);
  const std::vector<int, PinnedHostMemoryAllocator<int>> pinned(3, 3);
  CHECK((polymorphic[2] + plain[2] == pinned[2] && plain.get_allocator().resource() == ResourceRef{standard}));

  CHECK(weft_set_malloc_hook(std::malloc) + weft_set_free_hook(std::free) == 0);
  CHECK(weft_set_memalign_hook(std::aligned_alloc) == 0);
  const HostHooks hooks = host_hooks();
  set_host_hooks({.malloc = hooks.malloc, .free = hooks.free, .memalign = hooks.memalign});
  host_free(host_malloc(8));
  host_free(host_memalign(64, 64));
  clear_host_hooks();
  CHECK((hooks.all() && !host_hooks().any()));
}
