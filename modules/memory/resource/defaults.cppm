export module weft.memory:defaults;
import weft.prelude.standard;
import weft.runtime;
import :base_resources;
import :pool;
import :resource_ref;

namespace weft {

template <class Space>
using BaseResource =
    std::conditional_t<std::same_as<Space, DeviceSpace>, DeviceResource,
                       std::conditional_t<std::same_as<Space, PinnedSpace>, PinnedResource, ManagedResource>>;

} // namespace weft

export namespace weft {

/// Returns weft's own pool for a space, which is never destroyed. Each device has its own of device memory.
template <AccessibleFrom<Gpu> Space = DeviceSpace>
[[nodiscard]] MemoryPool<BaseResource<Space>>& default_pool();

/// Returns where a `Buffer`, a `Tensor` or an `Allocator` takes its memory unless told otherwise.
/// It starts as `default_pool<Space>()`, or as `HostResource` for `HostSpace`.
template <MemorySpace Space = DeviceSpace>
[[nodiscard]] ResourceRef<Space> default_resource();

/// Replaces it for all threads, in `DeviceSpace` on the current device only, and returns the previous one.
/// It is only referred to: put the previous one back, and free its blocks, before it is destroyed.
template <MemorySpace Space>
ResourceRef<Space> set_default_resource(std::type_identity_t<ResourceRef<Space>> resource);

} // namespace weft
