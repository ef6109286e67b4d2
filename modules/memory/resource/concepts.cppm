export module weft.memory:concepts;
import weft.prelude.standard;
import weft.runtime;

namespace weft {

// One concept per requirement, so that the compiler's note names the one that is missing.
/// It names the `Space` of its memory.
template <class R>
concept DeclaresSpace = MemorySpace<typename R::Space>;

/// It has `allocate(bytes, alignment[, stream])`.
template <class R, class... Stream>
concept HasAllocate = requires(R& resource, std::size_t bytes, std::size_t alignment, const Stream&... stream) {
  { resource.allocate(bytes, alignment, stream...) } -> std::same_as<void*>;
};

/// It has `deallocate(pointer, bytes, alignment[, stream])`, which does not throw.
template <class R, class... Stream>
concept HasNoexceptDeallocate =
    requires(R& resource, void* pointer, std::size_t bytes, std::size_t alignment, const Stream&... stream) {
      { resource.deallocate(pointer, bytes, alignment, stream...) } noexcept;
    };

} // namespace weft

export namespace weft {

/// Gives out memory in its `Space`. `allocate(bytes, alignment)` returns a block that may be used at once, or throws
/// a `std::bad_alloc`; `deallocate(pointer, bytes, alignment)` takes back one that no queued work will touch.
template <class R>
concept MemoryResource = DeclaresSpace<std::remove_reference_t<R>> && HasAllocate<R> && HasNoexceptDeallocate<R>;

/// Also takes a stream as the last argument of both. The block may then be used by work queued on that
/// stream after `allocate`, and by work queued on it before `deallocate`.
template <class R>
concept StreamOrderedResource = MemoryResource<R> && HasAllocate<R, StreamRef> && HasNoexceptDeallocate<R, StreamRef>;

} // namespace weft

export namespace weft::detail {

/// The arguments of any call to a resource.
struct Request {
  std::size_t bytes;
  std::size_t alignment;
  const StreamRef* stream = nullptr;
  std::source_location where = {};
  bool is_for_doubles = false; ///< Red zones around those need a poison of their own.
};

/// Passes on as much of the request as the resource takes.
template <MemoryResource R>
void* allocate_from(R& resource, const Request& request) {
  const auto call = [&](const auto&... stream) {
    if constexpr (requires { resource.allocate(request.bytes, request.alignment, stream..., request.where); })
      return resource.allocate(request.bytes, request.alignment, stream..., request.where);
    else
      return resource.allocate(request.bytes, request.alignment, stream...);
  };
  if constexpr (requires { allocate_whole_request(resource, request); })
    return allocate_whole_request(resource, request);
  else if constexpr (StreamOrderedResource<R>)
    return request.stream != nullptr ? call(*request.stream) : call();
  else
    return call();
}

/// Waits for the stream on behalf of a resource that knows none.
template <MemoryResource R>
void deallocate_to(R& resource, void* pointer, const Request& request) noexcept {
  if (request.stream != nullptr) {
    if constexpr (StreamOrderedResource<R>)
      return resource.deallocate(pointer, request.bytes, request.alignment, *request.stream);
    else
      StreamPoint{*request.stream}.wait_quietly();
  }
  resource.deallocate(pointer, request.bytes, request.alignment);
}

/// Spells the four calls of a stream-ordered resource in terms of `Self::acquire` and `Self::release`.
template <class Self>
class ResourceCalls {
  using Where = std::source_location;

public:
  [[nodiscard]] void* allocate(std::size_t bytes, std::size_t alignment, Where where = Where::current()) {
    return self().acquire({bytes, alignment, nullptr, where});
  }
  [[nodiscard]] void* allocate(std::size_t bytes, std::size_t alignment, const StreamRef& stream,
                               Where where = Where::current()) {
    return self().acquire({bytes, alignment, &stream, where});
  }
  void deallocate(void* pointer, std::size_t bytes, std::size_t alignment) noexcept {
    self().release(pointer, {bytes, alignment});
  }
  void deallocate(void* pointer, std::size_t bytes, std::size_t alignment, const StreamRef& stream) noexcept {
    self().release(pointer, {bytes, alignment, &stream});
  }

private:
  friend Self;
  ResourceCalls() = default;
  Self& self() noexcept { return static_cast<Self&>(*this); }
  void* acquire_by_self(const Request& request) { return self().acquire(request); }

  /// Not for a class that derives from `Self`, which may have an `allocate` of its own.
  friend void* allocate_whole_request(std::same_as<Self> auto& resource, const Request& request) {
    return static_cast<ResourceCalls&>(resource).acquire_by_self(request);
  }
};

} // namespace weft::detail
