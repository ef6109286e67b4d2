export module weft.memory:base_resources;
import weft.prelude.standard;
import weft.runtime;
import :hooks;
import :misuse;

namespace weft {

/// Gets each block from the runtime itself.
template <AccessibleFrom<Gpu> InSpace>
struct RuntimeResource {
  using Space = InSpace;

  [[nodiscard]] static void* allocate(std::size_t bytes, std::size_t alignment) {
    return detail::allocate_raw(detail::kind_of<Space>, bytes, alignment);
  }

  static void deallocate(void* pointer, std::size_t bytes, std::size_t /*alignment*/) noexcept {
    if (pointer != nullptr && is_valid_free(Space::name, pointer, bytes, detail::raw_block_size(pointer)))
      detail::deallocate_raw(pointer);
  }
};

} // namespace weft

export namespace weft {

/// Ordinary memory, through the `HostHooks`: `malloc` up to its own alignment, and `memalign` above.
struct HostResource {
  using Space = HostSpace;

  [[nodiscard]] static void* allocate(std::size_t bytes, std::size_t alignment) {
    detail::check_request("HostResource", bytes, alignment);
    if (bytes == 0)
      return nullptr;
    return alignment <= alignof(std::max_align_t) ? host_malloc(bytes) : host_memalign(alignment, bytes);
  }

  static void deallocate(void* pointer, std::size_t bytes, std::size_t /*alignment*/) noexcept {
    host_free_quietly(pointer, bytes);
  }
};

/// `hipMalloc` on the current device. Slow: put a pool over it.
struct DeviceResource : RuntimeResource<DeviceSpace> {};

/// `hipHostMalloc`. Very slow: put a pool over it.
struct PinnedResource : RuntimeResource<PinnedSpace> {};

/// `hipMallocManaged`.
struct ManagedResource : RuntimeResource<ManagedSpace> {};

} // namespace weft
