export module weft.memory:resource_ref;
import weft.prelude.standard;
import weft.runtime;
import :concepts;

namespace weft {

/// A borrowed resource of any type and space.
class AnyResource {
public:
  template <MemoryResource R>
  explicit AnyResource(R* resource) noexcept : object_{resource}, calls_{&calls_of<R>} {}

  [[nodiscard]] void* allocate(const detail::Request& request) const { return calls_->allocate(object_, request); }
  void deallocate(void* pointer, const detail::Request& request) const noexcept {
    calls_->deallocate(object_, pointer, request);
  }

  friend bool operator==(const AnyResource&, const AnyResource&) = default;

private:
  struct Calls {
    void* (*allocate)(void*, const detail::Request&);
    void (*deallocate)(void*, void*, const detail::Request&) noexcept;
  };

  template <class R>
  static constexpr Calls calls_of{[](void* object, const detail::Request& request) {
                                    return detail::allocate_from(*static_cast<R*>(object), request);
                                  },
                                  [](void* object, void* pointer, const detail::Request& request) noexcept {
                                    detail::deallocate_to(*static_cast<R*>(object), pointer, request);
                                  }};

  void* object_;
  const Calls* calls_;
};

/// A resource whose memory lies in that space.
template <class R, class Space>
concept ResourceIn = MemoryResource<R> && std::same_as<typename std::remove_reference_t<R>::Space, Space>;

/// A resource of which any two are alike.
template <class R>
concept StatelessResource = MemoryResource<R> && std::is_empty_v<R> && std::default_initializable<R>;

template <StatelessResource R>
inline R stateless_instance{};

} // namespace weft

export namespace weft {

/// Refers to any resource of a space, which must outlive it and its blocks. It is stream-ordered:
/// over a resource that is not, freeing on a stream waits for that stream.
template <MemorySpace InSpace>
class ResourceRef : public detail::ResourceCalls<ResourceRef<InSpace>> {
public:
  using Space = InSpace;

  template <class R>
    requires(!std::same_as<std::remove_const_t<R>, ResourceRef> && !std::is_empty_v<R> && ResourceIn<R, Space>)
  ResourceRef(R& resource) noexcept : resource_{&resource} {}

  /// A resource without state, such as `DeviceResource{}`, may be a temporary.
  template <class R>
    requires std::is_empty_v<R> && StatelessResource<R> && ResourceIn<R, Space>
  ResourceRef(const R&) noexcept : resource_{&stateless_instance<R>} {}

  friend bool operator==(const ResourceRef& a, const ResourceRef& b) noexcept { return a.resource_ == b.resource_; }

private:
  friend detail::ResourceCalls<ResourceRef>;
  void* acquire(const detail::Request& request) { return resource_.allocate(request); }
  void release(void* pointer, const detail::Request& request) noexcept { resource_.deallocate(pointer, request); }

  AnyResource resource_;
};

template <MemoryResource R>
ResourceRef(R&&) -> ResourceRef<typename std::remove_cvref_t<R>::Space>;

} // namespace weft
