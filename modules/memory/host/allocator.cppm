// Bridges from weft's resources to the standard library's containers.
export module weft.memory:allocator;
import weft.prelude.standard;
import weft.runtime;
import :concepts;
import :defaults;
import :resource_ref;

export namespace weft {

/// A standard allocator over a resource that the host can touch, by default that of its space.
template <class T, AccessibleFrom<Cpu> InSpace = HostSpace>
class Allocator {
public:
  using value_type = T;
  using Space = InSpace;
  using propagate_on_container_move_assignment = std::true_type;
  using propagate_on_container_swap = std::true_type;

  Allocator() : resource_{default_resource<Space>()} {}

  template <std::convertible_to<ResourceRef<Space>> Resource>
  Allocator(Resource&& resource) noexcept : resource_{std::forward<Resource>(resource)} {}

  template <class Other>
  Allocator(const Allocator<Other, Space>& other) noexcept : resource_{other.resource()} {}

  [[nodiscard]] T* allocate(std::size_t count) {
    return static_cast<T*>(resource_.allocate(detail::bytes_of<T>(count), alignof(T)));
  }

  void deallocate(T* pointer, std::size_t count) noexcept {
    resource_.deallocate(static_cast<void*>(pointer), count * sizeof(T), alignof(T));
  }

  [[nodiscard]] ResourceRef<Space> resource() const noexcept { return resource_; }

  template <class Other>
  bool operator==(const Allocator<Other, Space>& other) const noexcept {
    return resource_ == other.resource();
  }

private:
  ResourceRef<Space> resource_;
};

/// A vector with this allocator can take part in asynchronous copies.
template <class T>
using PinnedHostMemoryAllocator = Allocator<T, PinnedSpace>;

/// Presents a resource that the host can touch as a `std::pmr::memory_resource`.
template <AccessibleFrom<Cpu> Space>
class PmrAdaptor final : public std::pmr::memory_resource {
public:
  explicit PmrAdaptor(ResourceRef<Space> resource) noexcept : resource_{resource} {}

private:
  // std::pmr may not return null, even for no bytes.
  void* do_allocate(std::size_t bytes, std::size_t alignment) override {
    return resource_.allocate(std::max<std::size_t>(bytes, 1), alignment);
  }
  void do_deallocate(void* pointer, std::size_t bytes, std::size_t alignment) override {
    resource_.deallocate(pointer, std::max<std::size_t>(bytes, 1), alignment);
  }
  [[nodiscard]] bool do_is_equal(const std::pmr::memory_resource& other) const noexcept override {
    const auto* const same = dynamic_cast<const PmrAdaptor*>(&other);
    return same != nullptr && same->resource_ == resource_;
  }

  ResourceRef<Space> resource_;
};

template <MemoryResource R>
PmrAdaptor(R&&) -> PmrAdaptor<typename std::remove_cvref_t<R>::Space>;

/// Presents a `std::pmr::memory_resource`, which must outlive it, as a resource of weft's.
class PmrResource {
public:
  using Space = HostSpace;

  explicit PmrResource(std::pmr::memory_resource& resource) noexcept : resource_{&resource} {}

  [[nodiscard]] void* allocate(std::size_t bytes, std::size_t alignment) {
    detail::check_request("PmrResource", bytes, alignment);
    return bytes == 0 ? nullptr : resource_->allocate(bytes, alignment);
  }

  void deallocate(void* pointer, std::size_t bytes, std::size_t alignment) noexcept {
    if (pointer != nullptr)
      resource_->deallocate(pointer, bytes, alignment);
  }

private:
  std::pmr::memory_resource* resource_;
};

} // namespace weft
