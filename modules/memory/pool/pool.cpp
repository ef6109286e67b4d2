// When a pool grows, shrinks and waits. Its metadata are in pool_metadata.cppm.
module weft.memory;
import weft.prelude.standard;
import :block_table;
import :pool_metadata;

namespace weft {

namespace {

/// The metadata are held for nanoseconds, so a waiter spins rather than sleeps, and unlocking is a plain store.
class SpinLock {
public:
  void lock() noexcept {
    while (held_.exchange(true, std::memory_order_acquire)) [[unlikely]]
      while (held_.load(std::memory_order_relaxed))
        std::this_thread::yield();
  }
  void unlock() noexcept { held_.store(false, std::memory_order_release); }

private:
  std::atomic<bool> held_ = false;
};

} // namespace

class PoolCore::State {
public:
  State(AnyResource upstream, detail::SpaceKind space, const PoolOptions& options)
      : upstream_{upstream}, space_{space}, options_{options},
        metadata_{options.granularity, space != detail::SpaceKind::device} {
    check(std::has_single_bit(options.granularity) && options.granularity <= std::size_t{1} << 30,
          "MemoryPool: the granularity {} is not a power of two up to 2^30", options.granularity);
    check(options.initial_bytes <= options.max_bytes, "MemoryPool: the initial size {} is above the maximum {}",
          options.initial_bytes, options.max_bytes);
    detail::check_request("MemoryPool", options.initial_bytes, 1);
    const std::size_t size = std::min(rounded(options.initial_bytes), room());
    if (std::unique_lock lock{mutex_}; size > 0 && grow(lock, size, options.granularity) == no_block)
      detail::throw_out_of_memory("MemoryPool", size);
  }

  State(const State&) = delete;
  State& operator=(const State&) = delete;

  ~State() {
    metadata_.file_parked();
    for (const detail::StreamPoint& work : metadata_.all_pending_work())
      work.wait_quietly();
    for (const auto& [address, chunk] : chunks_)
      return_upstream(address, chunk);
  }

  void* allocate(const detail::Request& request) {
    if (!std::has_single_bit(request.alignment) || (request.bytes | request.alignment) > detail::max_allocation_bytes)
      detail::check_request("MemoryPool", request.bytes, request.alignment);
    if (request.bytes == 0)
      return nullptr;
    std::unique_lock lock{mutex_};
    if (const auto address =
            metadata_.take_parked(request.bytes, block_size(request.bytes), request.alignment, request.stream))
      return count_in(address, request);
    return allocate_best_fit(lock, request);
  }

  void deallocate(void* pointer, const detail::Request& request) noexcept {
    if (pointer == nullptr)
      return;
    if (is_shared_with_host() && detail::has_host_copies()) [[unlikely]]
      return free_behind_copies(pointer, request);
    free_block(pointer, request.bytes, request.stream);
  }

  void trim(std::size_t keep_bytes) {
    Lock lock{mutex_};
    const auto one_grower = lock_upstream(lock);
    wait_for_streams(lock);
    shrink_to(lock, keep_bytes);
  }

  PoolStatistics statistics() {
    const std::scoped_lock lock{mutex_};
    return statistics_;
  }

private:
  using Lock = std::unique_lock<SpinLock>;

  struct Chunk {
    std::size_t size;
    std::size_t alignment;
  };

  [[nodiscard]] bool is_tight() const { return options_.policy == PoolPolicy::tight; }
  [[nodiscard]] bool is_shared_with_host() const {
    return space_ == detail::SpaceKind::pinned || space_ == detail::SpaceKind::managed;
  }
  [[nodiscard]] std::size_t rounded(std::size_t bytes) const {
    return (bytes + options_.granularity - 1) & (0 - options_.granularity);
  }
  /// For emulated kernels, an overrun must not land in another block. A pool of a set size has no room.
  [[nodiscard]] std::size_t block_size(std::size_t bytes) const {
    const bool leaves_gaps = detail::kernel_emulator(space_) != nullptr && options_.initial_bytes == 0 &&
                             options_.max_bytes == PoolOptions{}.max_bytes;
    return rounded(bytes + (leaves_gaps ? std::clamp<std::size_t>(bytes, 64 << 10, 16 << 20) : 0));
  }
  [[nodiscard]] std::size_t room() const {
    return (options_.max_bytes - statistics_.reserved_bytes) & (0 - options_.granularity);
  }
  [[nodiscard]] std::size_t peak_with(std::size_t bytes) const {
    return std::max(statistics_.peak_live_bytes, statistics_.live_bytes + bytes);
  }

  /// Small requests share a chunk, which a tight pool keeps to a thousandth of its peak. Others get their own.
  [[nodiscard]] std::size_t chunk_size(std::size_t size) const {
    const std::size_t shared = rounded(is_tight() ? peak_with(size) / 1024 : std::size_t{2} << 20);
    return size <= shared / 2 ? std::max(size, std::min(shared, room())) : size;
  }

  /// A block that outlives its neighbours keeps its whole chunk from going back, so a tight pool would
  /// rather swap a large idle chunk for one that fits. It does so while upstream calls stay rare.
  bool would_pin_chunk(const BlockRecord& block, std::size_t size) const {
    const std::size_t upstream_calls = statistics_.upstream_allocations + statistics_.upstream_deallocations;
    return block.is_whole_chunk() && block.size - size > peak_with(size) / 1000 && upstream_calls * 5 < requests_ * 2 &&
           statistics_.reserved_bytes > options_.initial_bytes;
  }

  BlockId find(const detail::Request& request, bool spare_idle_chunks) {
    const PoolMetadata::Owner owner = metadata_.find_owner(request.stream);
    const std::size_t size = block_size(request.bytes);
    constexpr int most_candidates = 8;
    std::size_t least = size;
    for (int candidate = 0; candidate < most_candidates; ++candidate) {
      const BlockId id = metadata_.best_fit(least, owner);
      if (id == no_block)
        return no_block;
      const BlockRecord& block = metadata_[id];
      if (block.size - size < detail::gap_to_alignment(block.address, request.alignment))
        least = size + request.alignment - options_.granularity; // enough wherever it starts
      else if (spare_idle_chunks && would_pin_chunk(block, size))
        least = block.size + options_.granularity;
      else
        return id;
    }
    return no_block;
  }

  [[gnu::noinline]] void* allocate_best_fit(Lock& lock, const detail::Request& request) {
    metadata_.file_parked();
    if (const BlockId id = find(request, is_tight()); id != no_block) [[likely]]
      return take(id, request);
    const auto one_grower = lock_upstream(lock);
    return take(make_room(lock, request), request);
  }

  void* take(BlockId id, const detail::Request& request) {
    return count_in(metadata_.take(id, request.bytes, block_size(request.bytes), request.alignment), request);
  }

  void* count_in(std::uintptr_t address, const detail::Request& request) {
    ++requests_;
    statistics_.live_bytes += request.bytes;
    statistics_.peak_live_bytes = std::max(statistics_.peak_live_bytes, statistics_.live_bytes);
    if (auto* const emulator = detail::kernel_emulator(space_))
      emulator->note_allocation(reinterpret_cast<void*>(address), request.bytes, space_);
    return reinterpret_cast<void*>(address);
  }

  void free_block(void* pointer, std::size_t bytes, const StreamRef* stream) noexcept {
    const auto address = reinterpret_cast<std::uintptr_t>(pointer);
    Lock lock{mutex_};
    if (metadata_.give_back(address, bytes, stream)) [[likely]] {
      statistics_.live_bytes -= bytes;
      if (auto* const emulator = detail::kernel_emulator(space_))
        emulator->note_free(pointer, bytes);
      return;
    }
    const auto live_bytes = metadata_.live_bytes(address);
    lock.unlock();
    is_valid_free("MemoryPool", pointer, bytes, live_bytes);
  }

  [[gnu::noinline]] void free_behind_copies(void* pointer, const detail::Request& request) noexcept {
    Lock lock{mutex_};
    const bool valid = metadata_.live_bytes(reinterpret_cast<std::uintptr_t>(pointer)) == request.bytes;
    lock.unlock();
    const auto copies = detail::take_host_copies(pointer, valid ? request.bytes : 0);
    free_block(pointer, request.bytes, detail::join_streams(request.stream, copies));
  }

  /// Tries each source of memory in turn, from the one that holds nobody up to the one that stops the host.
  BlockId make_room(Lock& lock, const detail::Request& request) {
    const std::size_t size = block_size(request.bytes);
    settle_streams(request.stream);
    if (const BlockId id = find(request, is_tight()); id != no_block)
      return id;

    const std::size_t wanted = chunk_size(size);
    if (is_tight()) {
      const std::size_t peak = peak_with(size);
      const std::size_t target = std::max(peak + peak / 100, statistics_.peak_reserved_bytes);
      shrink_to(lock, target - std::min(target, wanted));
    }
    if (const BlockId id = grow(lock, wanted, request.alignment); id != no_block)
      return id;

    if (statistics_.live_bytes + size <= options_.max_bytes) {
      if (request.stream != nullptr)
        metadata_.adopt_all(*request.stream);
      else
        wait_for_streams(lock);
      if (const BlockId id = find(request, false); id != no_block)
        return id;
      shrink_to(lock, 0);
      if (const BlockId id = grow(lock, size, request.alignment); id != no_block)
        return id;
    }
    detail::fail(ErrorCode::out_of_memory, "MemoryPool: out of memory for {} bytes, with {} live and {} reserved: {}",
                 request.bytes, statistics_.live_bytes, statistics_.reserved_bytes,
                 size > room() ? "that is past its maximum size" : "its upstream has no more");
  }

  void settle_streams(const StreamRef* requester) {
    const PoolMetadata::Owner own = metadata_.find_owner(requester);
    for (PoolMetadata::Owner owner = 1; owner < metadata_.owner_count(); ++owner)
      metadata_.settle(owner, owner != own);
  }

  void wait_for_streams(Lock& lock) {
    const std::vector<detail::StreamPoint> pending = metadata_.all_pending_work();
    unlocked(lock, [&] {
      for (const detail::StreamPoint& work : pending)
        work.synchronize();
    });
    settle_streams(nullptr);
  }

  /// Returns the new chunk, or `no_block` if the maximum or the upstream does not allow it.
  BlockId grow(Lock& lock, std::size_t size, std::size_t alignment) {
    if (size > room())
      return no_block;
    const Chunk chunk{size, std::max(alignment, options_.granularity)};
    void* pointer = nullptr;
    try {
      unlocked(lock, [&] { pointer = upstream_.allocate({chunk.size, chunk.alignment}); });
    } catch (const std::bad_alloc&) {
      return no_block;
    }
    check(pointer != nullptr, "MemoryPool: its upstream returned null for {} bytes instead of throwing", size);
    const auto address = reinterpret_cast<std::uintptr_t>(pointer);
    if (auto* const emulator = detail::kernel_emulator(space_))
      emulator->note_reservation(pointer, size);
    chunks_.emplace(address, chunk);
    ++statistics_.upstream_allocations;
    statistics_.reserved_bytes += size;
    statistics_.peak_reserved_bytes = std::max(statistics_.peak_reserved_bytes, statistics_.reserved_bytes);
    return metadata_.add_chunk(address, size);
  }

  /// Returns as few idle chunks as will bring the reserved bytes down to `limit`, each after its pending work.
  void shrink_to(Lock& lock, std::size_t limit) {
    if (statistics_.reserved_bytes <= limit)
      return;
    std::set<std::pair<std::size_t, BlockId>> idle;
    for (const BlockId id : metadata_.idle_chunks())
      idle.emplace(metadata_[id].size, id);

    std::vector<detail::StreamPoint> pending;
    std::vector<std::pair<std::uintptr_t, Chunk>> leaving;
    while (!idle.empty() && statistics_.reserved_bytes > limit) {
      const auto enough = idle.lower_bound({statistics_.reserved_bytes - limit, no_block});
      const auto [size, id] = idle.extract(enough == idle.end() ? std::prev(enough) : enough).value();
      if (metadata_[id].is_dirty())
        pending.push_back(metadata_.pending_work(id));
      leaving.emplace_back(metadata_[id].address, chunks_.extract(metadata_[id].address).mapped());
      metadata_.remove_chunk(id);
      statistics_.reserved_bytes -= size;
      ++statistics_.upstream_deallocations;
    }
    unlocked(lock, [&] {
      for (const detail::StreamPoint& work : pending)
        work.wait_quietly();
      for (const auto& [address, chunk] : leaving)
        return_upstream(address, chunk);
    });
  }

  void return_upstream(std::uintptr_t address, const Chunk& chunk) noexcept {
    metadata_.set_poisoned(address, chunk.size, false);
    auto* const pointer = reinterpret_cast<void*>(address);
    if (auto* const emulator = detail::kernel_emulator(space_))
      emulator->note_allocation(pointer, chunk.size, space_); // it is one block again
    upstream_.deallocate(pointer, {chunk.size, chunk.alignment});
  }

  /// Whatever may wait for a stream runs without the lock, because a stream's callback may free a block.
  void unlocked(Lock& lock, const std::invocable auto& action) {
    struct Relock {
      Lock& lock;
      PoolMetadata& metadata;
      ~Relock() {
        lock.lock();
        metadata.file_parked();
      }
    };
    lock.unlock();
    const Relock relock{lock, metadata_};
    action();
  }

  std::unique_lock<std::mutex> lock_upstream(Lock& lock) {
    std::unique_lock upstream{upstream_mutex_, std::defer_lock};
    unlocked(lock, [&] { upstream.lock(); });
    return upstream;
  }

  const AnyResource upstream_;
  const detail::SpaceKind space_;
  const PoolOptions options_;

  std::mutex upstream_mutex_; ///< Taken before `mutex_`. The upstream need not be thread-safe.
  SpinLock mutex_;
  PoolMetadata metadata_;
  PoolStatistics statistics_;
  std::size_t requests_ = 0;
  std::map<std::uintptr_t, Chunk> chunks_;
};

PoolCore::PoolCore(AnyResource upstream, detail::SpaceKind space, const PoolOptions& options)
    : state_{std::make_unique<State>(upstream, space, options)} {}

PoolCore::PoolCore(PoolCore&&) noexcept = default;
PoolCore::~PoolCore() = default;

void* PoolCore::allocate(const detail::Request& request) { return state_->allocate(request); }

void PoolCore::deallocate(void* pointer, const detail::Request& request) noexcept {
  state_->deallocate(pointer, request);
}

void PoolCore::trim(std::size_t keep_bytes) { state_->trim(keep_bytes); }

PoolStatistics PoolCore::statistics() const { return state_->statistics(); }

} // namespace weft
