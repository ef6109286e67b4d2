export module weft.memory:pool;
import weft.prelude.standard;
import weft.runtime;
import :concepts;
import :resource_ref;

export namespace weft {

/// What a pool does when no free block fits.
enum class PoolPolicy : std::uint8_t {
  fast,  ///< Keeps what it has got, so that repeated work makes no upstream call.
  tight, ///< Returns idle chunks before it grows, so that it holds little more than the peak of live bytes.
};

/// Settings of a `MemoryPool`.
struct PoolOptions {
  PoolPolicy policy = PoolPolicy::fast;
  std::size_t initial_bytes = 0;
  std::size_t max_bytes = std::numeric_limits<std::size_t>::max(); ///< Of the bytes held from upstream.
  std::size_t granularity = 256; ///< Sizes are rounded up to this power of two, and blocks are aligned to it.
};

/// What a `MemoryPool` holds, and how often it has called its upstream.
struct PoolStatistics {
  std::size_t live_bytes = 0; ///< As asked for, before rounding.
  std::size_t peak_live_bytes = 0;
  std::size_t reserved_bytes = 0; ///< Held from upstream.
  std::size_t peak_reserved_bytes = 0;
  std::size_t upstream_allocations = 0;
  std::size_t upstream_deallocations = 0;
};

} // namespace weft

namespace weft {

/// All of a pool that does not depend on the upstream's type.
class PoolCore {
public:
  PoolCore(AnyResource upstream, detail::SpaceKind space, const PoolOptions& options);
  PoolCore(PoolCore&&) noexcept;
  ~PoolCore();

  void* allocate(const detail::Request& request);
  void deallocate(void* pointer, const detail::Request& request) noexcept;
  void trim(std::size_t keep_bytes);
  [[nodiscard]] PoolStatistics statistics() const;

private:
  class State;
  std::unique_ptr<State> state_;
};

} // namespace weft

export namespace weft {

/// A thread-safe, stream-ordered, best-fit pool. It owns an upstream resource that is passed as a temporary, and
/// refers to any other. Destroying it waits for pending work and returns all its memory, live blocks included.
template <MemoryResource Upstream>
class MemoryPool : public detail::ResourceCalls<MemoryPool<Upstream>> {
public:
  using Space = std::remove_reference_t<Upstream>::Space;

  explicit MemoryPool(Upstream upstream = {}, const PoolOptions& options = {})
      : held_{std::make_unique<Held>(std::forward<Upstream>(upstream))},
        core_{AnyResource{&held_->upstream}, detail::kind_of<Space>, options} {}

  /// Returns null where `allocate` would throw. A stream may follow the alignment.
  template <std::convertible_to<const StreamRef&>... OptionalStream>
  [[nodiscard]] void* try_allocate(std::size_t bytes, std::size_t alignment, const OptionalStream&... stream) noexcept {
    try {
      return this->allocate(bytes, alignment, stream...);
    } catch (...) {
      return nullptr;
    }
  }

  /// Waits for the work behind freed blocks, then returns idle chunks until at most `keep_bytes` are reserved.
  void trim(std::size_t keep_bytes = 0) { core_.trim(keep_bytes); }

  [[nodiscard]] PoolStatistics statistics() const { return core_.statistics(); }

private:
  friend detail::ResourceCalls<MemoryPool>;
  void* acquire(const detail::Request& request) { return core_.allocate(request); }
  void release(void* pointer, const detail::Request& request) noexcept { core_.deallocate(pointer, request); }

  struct Held {
    Upstream upstream;
  };

  std::unique_ptr<Held> held_; ///< Stays where `core_` knows it when the pool moves.
  PoolCore core_;
};

template <MemoryResource Upstream>
MemoryPool(Upstream&&, const PoolOptions& = {}) -> MemoryPool<Upstream>;

} // namespace weft
