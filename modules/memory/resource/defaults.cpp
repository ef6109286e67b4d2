module weft.memory;
import weft.prelude.standard;
import :system_memory;

namespace weft {
namespace {

/// Returns the calling thread's `T`: one per device for device memory, else one in all. None is ever
/// destroyed, so that static owners can free their memory whenever their turn comes.
template <class Space, class T>
T& instance_for_current_device() {
  constexpr bool per_device = std::same_as<Space, DeviceSpace>;
  static std::atomic<T*> instances[per_device ? 64 : 1];
  std::atomic<T*>& slot = instances[per_device ? current_device() : 0];
  T* present = slot.load(std::memory_order_acquire);
  if (present != nullptr) [[likely]]
    return *present;
  auto made = std::make_unique<T>();
  return slot.compare_exchange_strong(present, made.get()) ? *made.release() : *present;
}

template <class Space>
struct DefaultPool {
  // Standard containers ask the host-visible pools for small nodes.
  MemoryPool<BaseResource<Space>> pool{{}, {.granularity = std::same_as<Space, DeviceSpace> ? 256U : 32U}};
};

template <class Space>
struct DefaultChoice {
  static ResourceRef<Space> initial() {
    if constexpr (std::same_as<Space, HostSpace>)
      return HostResource{};
    else
      return is_pooling_on() ? ResourceRef<Space>{default_pool<Space>()} : BaseResource<Space>{};
  }

  std::mutex mutex;
  ResourceRef<Space> resource = initial();
};

} // namespace

template <AccessibleFrom<Gpu> Space>
MemoryPool<BaseResource<Space>>& default_pool() {
  return instance_for_current_device<Space, DefaultPool<Space>>().pool;
}

template <MemorySpace Space>
ResourceRef<Space> default_resource() {
  auto& choice = instance_for_current_device<Space, DefaultChoice<Space>>();
  const std::scoped_lock lock{choice.mutex};
  return choice.resource;
}

template <MemorySpace Space>
ResourceRef<Space> set_default_resource(std::type_identity_t<ResourceRef<Space>> resource) {
  auto& choice = instance_for_current_device<Space, DefaultChoice<Space>>();
  const std::scoped_lock lock{choice.mutex};
  return std::exchange(choice.resource, resource);
}

template MemoryPool<DeviceResource>& default_pool<DeviceSpace>();
template MemoryPool<PinnedResource>& default_pool<PinnedSpace>();
template MemoryPool<ManagedResource>& default_pool<ManagedSpace>();
template ResourceRef<DeviceSpace> default_resource<DeviceSpace>();
template ResourceRef<PinnedSpace> default_resource<PinnedSpace>();
template ResourceRef<ManagedSpace> default_resource<ManagedSpace>();
template ResourceRef<HostSpace> default_resource<HostSpace>();
template ResourceRef<DeviceSpace> set_default_resource<DeviceSpace>(ResourceRef<DeviceSpace>);
template ResourceRef<PinnedSpace> set_default_resource<PinnedSpace>(ResourceRef<PinnedSpace>);
template ResourceRef<ManagedSpace> set_default_resource<ManagedSpace>(ResourceRef<ManagedSpace>);
template ResourceRef<HostSpace> set_default_resource<HostSpace>(ResourceRef<HostSpace>);

} // namespace weft
