// The emulation's memory: the host's, with a record of which device owns what.
module;
#include <weft/machine_link.hpp>
module weft.runtime;
import weft.prelude.standard;
import :backend;
import :engine;

namespace weft::backend {
namespace {

struct Heap {
  struct Block {
    void* pointer;
    std::size_t bytes;
    int device;
    detail::SpaceKind space;
  };

  static Heap& instance() {
    static auto* const heap = new Heap; // outlives every static owner
    return *heap;
  }

  /// Pinned and managed memory come out of the same budget, so that every space can run out.
  std::size_t used[max_devices]{};
  std::map<std::uintptr_t, Block> blocks;
  std::mutex mutex;
};

} // namespace

DeviceMemory device_memory() {
  const std::size_t total = emulation_options().memory_bytes;
  Heap& heap = Heap::instance();
  const std::scoped_lock lock{heap.mutex};
  return {.free_bytes = total - std::min(total, heap.used[current_device()]), .total_bytes = total};
}

void* allocate(detail::SpaceKind space, std::size_t bytes) {
  const std::size_t total = emulation_options().memory_bytes;
  const int device = current_device();
  Heap& heap = Heap::instance();
  const std::scoped_lock lock{heap.mutex};
  if (heap.used[device] + bytes > total)
    return nullptr;
  void* const pointer =
      machine() != nullptr ? machine()->map(bytes) : ::operator new(bytes, std::align_val_t{256}, std::nothrow);
  if (pointer != nullptr) {
    heap.blocks.emplace(reinterpret_cast<std::uintptr_t>(pointer), Heap::Block{pointer, bytes, device, space});
    heap.used[device] += bytes;
  }
  return pointer;
}

void deallocate(detail::SpaceKind, void* pointer) noexcept {
  Heap& heap = Heap::instance();
  std::unique_lock lock{heap.mutex};
  const Heap::Block block = heap.blocks.extract(reinterpret_cast<std::uintptr_t>(pointer)).mapped();
  heap.used[block.device] -= block.bytes;
  lock.unlock();
  engine().finish(block.device, true); // as hipFree does
  if (machine() != nullptr)
    machine()->unmap(pointer);
  else
    ::operator delete(pointer, std::align_val_t{256});
}

void* register_host(void* pointer, std::size_t, bool) { return pointer; }

void unregister_host(void*) noexcept { engine().finish(get_device(), true); }

void check_reachable(int device, const void* pointer) {
  const auto address = reinterpret_cast<std::uintptr_t>(pointer);
  Heap& heap = Heap::instance();
  const std::scoped_lock lock{heap.mutex};
  const auto after = heap.blocks.upper_bound(address);
  if (after == heap.blocks.begin())
    return;
  const auto& [begin, block] = *std::prev(after);
  const bool on_a_device = block.space == detail::SpaceKind::device && address - begin < block.bytes;
  check(!on_a_device || block.device == device || has_peer_access(device, block.device),
        "work on device {} was given the pointer {} of device {}, without peer access", device, pointer, block.device);
}

void copy(NativeStream stream, const void* source, void* destination, std::size_t bytes) {
  engine().submit(stream, {{.name = "one of weft's copies", .read = {source, bytes}, .written = {destination, bytes}},
                           [=] { detail::copy_bytes(Cpu{}, source, destination, bytes); }});
}

void download(NativeStream stream, const void* source, void* destination, std::size_t bytes) {
  copy(stream, source, destination, bytes);
  synchronize(stream);
}

void fill(NativeStream stream, void* destination, std::size_t bytes, std::uint8_t value) {
  engine().submit(stream, {{.name = "one of weft's fills", .written = {destination, bytes}},
                           [=] { detail::fill_bytes(Cpu{}, destination, bytes, value); }});
}

} // namespace weft::backend
