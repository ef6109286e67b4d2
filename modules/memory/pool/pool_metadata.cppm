// A pool's metadata: which bytes are live, which are free, and which stream's work a free block still waits for.
// It neither locks, waits nor calls the upstream resource.
module weft.memory:pool_metadata;
import weft.prelude.standard;
import weft.runtime;
import :block_table;
import :free_index;
import :misuse;

namespace weft {

class PoolMetadata {
public:
  using Owner = std::uint32_t;
  /// The owner of blocks that wait for nothing.
  static constexpr Owner anyone = 0;

  PoolMetadata(std::size_t granularity, bool poisons) : granularity_{granularity}, poisons_{poisons} {
    lists_.push_back({std::nullopt, std::make_unique<FreeIndex>(records_, granularity)});
  }

  inline BlockRecord& operator[](BlockId id) { return records_[id]; }
  [[nodiscard]] Owner owner_count() const { return static_cast<Owner>(lists_.size()); }

  /// Returns the stream's free list, or `anyone` if it has none.
  [[nodiscard]] inline Owner find_owner(const StreamRef* stream) const {
    if (stream != nullptr)
      for (Owner owner = 1; owner < lists_.size(); ++owner)
        if (lists_[owner].stream == *stream)
          return owner;
    return anyone;
  }

  [[gnu::noinline]] Owner ensure_owner(const StreamRef& stream) {
    if (const Owner found = find_owner(&stream); found != anyone)
      return found;
    // Streams come and go, so look for a list that has run dry before adding one.
    for (Owner owner = 1; owner < lists_.size(); ++owner) {
      if (lists_[owner].stream && !detail::is_open(*lists_[owner].stream))
        static_cast<void>(try_call([&] { settle(owner); }));
      if (index(owner).empty()) {
        lists_[owner].stream = stream;
        return owner;
      }
    }
    lists_.push_back({stream, std::make_unique<FreeIndex>(records_, granularity_)});
    return owner_count() - 1;
  }

  /// Returns the smallest block of at least `size` bytes that `owner` may use at once.
  BlockId best_fit(std::size_t size, Owner owner) {
    const BlockId shared = index(anyone).best_fit(size);
    const BlockId own = owner == anyone ? no_block : index(owner).best_fit(size);
    return own != no_block && (shared == no_block || records_[own].size <= records_[shared].size) ? own : shared;
  }

  BlockId add_chunk(std::uintptr_t address, std::size_t size) {
    const BlockId id = records_.add({.address = address, .size = size, .owner = anyone});
    index(anyone).insert(id);
    set_poisoned(address, size, true);
    return id;
  }

  void remove_chunk(BlockId id) {
    index(records_[id].owner).erase(id);
    records_.remove(id);
  }

  /// Makes `size` bytes of a free block live, at its first address with the alignment.
  std::uintptr_t take(BlockId id, std::size_t bytes, std::size_t size, std::size_t alignment) {
    FreeIndex& list = index(records_[id].owner);
    list.erase(id);
    if (const std::size_t skipped = detail::gap_to_alignment(records_[id].address, alignment); skipped > 0) {
      const BlockId aligned = split(id, skipped);
      list.insert(id);
      id = aligned;
    }
    if (records_[id].size > size)
      list.insert(split(id, size));

    BlockRecord& block = records_[id];
    block.owner = BlockRecord::live;
    block.slack = static_cast<std::uint32_t>(size - bytes);
    live_.insert(block.address, id);
    set_poisoned(block.address, bytes, false);
    return block.address;
  }

  /// Returns the bytes that were asked for, if a live block starts at `address`.
  std::optional<std::size_t> live_bytes(std::uintptr_t address) {
    const BlockRecord& block = records_[live_[live_.find(address, records_)]];
    return block.size == 0 || block.owner != BlockRecord::live ? std::nullopt : std::optional{block.size - block.slack};
  }

  /// Frees a live block of `bytes` behind the work queued on `stream`, if any. Returns whether there was one.
  ///
  /// Programs soon ask again for the sizes that they free, so the last few blocks are only parked: they stay
  /// whole and in the table of addresses. All other calls need `file_parked` first.
  [[gnu::always_inline]] inline bool give_back(std::uintptr_t address, std::size_t bytes, const StreamRef* stream) {
    const BlockId id = live_[live_.find(address, records_)];
    if (id == no_block || records_[id].owner != BlockRecord::live || records_[id].size - records_[id].slack != bytes)
      return false;
    Owner owner = find_owner(stream);
    if (parked_count_ == parked_.size() || (stream != nullptr && owner == anyone)) [[unlikely]] {
      file_parked();
      owner = stream == nullptr ? anyone : ensure_owner(*stream);
    }
    records_[id].owner = BlockRecord::parked;
    records_[id].epoch = stream == nullptr ? 0 : detail::note_release(*stream);
    parked_[parked_count_++] = {id, owner};
    if (owner == anyone)
      set_poisoned(address, records_[id].size, true);
    return true;
  }

  /// Revives a parked block of exactly `size` that the stream may use at once. Returns 0 if there is none.
  inline std::uintptr_t take_parked(std::size_t bytes, std::size_t size, std::size_t alignment,
                                    const StreamRef* stream) {
    for (std::size_t at = parked_count_; at-- > 0;) {
      const auto [id, owner] = parked_[at];
      BlockRecord& block = records_[id];
      if (block.size != size || (block.address & (alignment - 1)) != 0 ||
          (owner != anyone && (stream == nullptr || stream_of(owner) != *stream)))
        continue;
      parked_[at] = parked_[--parked_count_];
      block.owner = BlockRecord::live;
      block.slack = static_cast<std::uint32_t>(size - bytes);
      set_poisoned(block.address, bytes, false);
      return block.address;
    }
    return 0;
  }

  [[gnu::noinline]] void file_parked() {
    const std::size_t count = parked_count_;
    parked_count_ = 0;
    for (const auto [id, owner] : std::span{parked_}.first(count)) {
      BlockRecord& block = records_[id];
      live_.erase(live_.find(block.address, records_));
      block.dirty_begin = block.address;
      block.dirty_end = block.end();
      file(id, owner);
    }
  }

  /// Returns the work that a free block waits for. Its owner must be a stream.
  detail::StreamPoint pending_work(BlockId id) { return {stream_of(records_[id].owner), records_[id].epoch}; }

  /// Returns the latest work that any block of each stream waits for.
  std::vector<detail::StreamPoint> all_pending_work() {
    std::vector<detail::StreamPoint> points;
    for (Owner owner = 1; owner < lists_.size(); ++owner)
      if (!index(owner).empty())
        points.emplace_back(stream_of(owner));
    return points;
  }

  /// Hands to anyone what no longer waits for the owner's stream, and, with `shave`, the clean ends of what does.
  void settle(Owner owner, bool shave = false) {
    if (index(owner).empty()) {
      lists_[owner].stream.reset();
      return;
    }
    static_cast<void>(detail::StreamPoint{stream_of(owner)}.is_done());
    for (BlockId id : withdraw_all(owner)) {
      const bool waits = records_[id].is_dirty() && !pending_work(id).is_known_done();
      if (!waits) {
        file(id, anyone);
        continue;
      }
      records_[id].owner = owner;
      if (const std::size_t head = records_[id].dirty_begin - records_[id].address; shave && head > 0) {
        const BlockId dirty = split(id, head);
        file(id, anyone);
        id = dirty;
      }
      if (const std::size_t kept = records_[id].dirty_end - records_[id].address; shave && kept < records_[id].size)
        file(split(id, kept), anyone);
      index(owner).insert(id);
    }
  }

  /// Makes `stream` wait for every other stream, and gives it all their blocks, merged with their free neighbours.
  void adopt_all(const StreamRef& stream) {
    const Owner heir = ensure_owner(stream);
    for (const detail::StreamPoint& work : all_pending_work())
      work.precede(stream);
    detail::note_release(stream);
    for (Owner owner = 1; owner < lists_.size(); ++owner)
      for (const BlockId id : withdraw_all(owner)) {
        records_[id].epoch = detail::StreamPoint::now(stream);
        file(id, heir);
      }
  }

  /// Returns the free blocks that are whole chunks.
  std::vector<BlockId> idle_chunks() {
    std::vector<BlockId> idle;
    for (const List& list : lists_)
      for (const BlockId id : list.index->all())
        if (records_[id].is_whole_chunk())
          idle.push_back(id);
    return idle;
  }

  inline void set_poisoned(std::uintptr_t address, std::size_t size, bool poisoned) const {
    if (__has_feature(address_sanitizer) && poisons_)
      (poisoned ? poison : unpoison)(reinterpret_cast<const void*>(address), size);
  }

private:
  struct List {
    std::optional<StreamRef> stream;
    std::unique_ptr<FreeIndex> index;
  };

  struct Parked {
    BlockId id;
    Owner owner;
  };

  /// Marks the blocks of a list that is being refiled, so that no neighbour merges with one before its turn.
  static constexpr Owner withdrawn = Owner{1} << 31;

  FreeIndex& index(Owner owner) { return *lists_[owner].index; }

  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): a list with blocks has a stream
  inline const StreamRef& stream_of(Owner owner) { return *lists_[owner & ~withdrawn].stream; }

  std::vector<BlockId> withdraw_all(Owner owner) {
    std::vector<BlockId> ids = index(owner).all();
    for (const BlockId id : ids) {
      index(owner).erase(id);
      records_[id].owner = owner | withdrawn;
    }
    return ids;
  }

  /// Cuts an unlisted block after `size` bytes, and returns the second part.
  BlockId split(BlockId id, std::size_t size) {
    const BlockId rest_id = records_.add(records_[id]);
    BlockRecord& block = records_[id];
    BlockRecord& rest = records_[rest_id];
    rest.address += size;
    rest.size -= size;
    rest.before = id;
    rest.dirty_begin = std::max(rest.dirty_begin, rest.address);
    records_[rest.after].before = rest_id;
    block.size = size;
    block.after = rest_id;
    block.dirty_end = std::min(block.dirty_end, rest.address);
    return rest_id;
  }

  /// Lists a block under `owner`, merged with each neighbour that is that owner's or anyone's.
  void file(BlockId id, Owner owner) {
    records_[id].owner = owner;
    if (owner == anyone) {
      records_[id].dirty_end = 0;
      set_poisoned(records_[id].address, records_[id].size, true);
    }
    const auto merges = [&](BlockId other) {
      if (other == no_block || (records_[other].owner != owner && records_[other].owner != anyone))
        return false;
      index(records_[other].owner).erase(other);
      return true;
    };
    while (merges(records_[id].after))
      join(id, records_[id].after);
    while (merges(records_[id].before)) {
      id = records_[id].before;
      join(id, records_[id].after);
    }
    records_[id].owner = owner;
    index(owner).insert(id);
  }

  void join(BlockId first_id, BlockId second_id) {
    BlockRecord& first = records_[first_id];
    const BlockRecord& second = records_[second_id];
    if (second.is_dirty()) {
      first.epoch = first.is_dirty() ? std::max(first.epoch, second.epoch) : second.epoch;
      first.dirty_begin = first.is_dirty() ? first.dirty_begin : second.dirty_begin;
      first.dirty_end = second.dirty_end;
    }
    first.size += second.size;
    first.after = second.after;
    records_[second.after].before = first_id;
    records_.remove(second_id);
  }

  std::size_t granularity_;
  bool poisons_;
  BlockRecords records_;
  LiveBlocks live_;
  std::vector<List> lists_;
  std::array<Parked, 8> parked_{};
  std::size_t parked_count_ = 0;
};

} // namespace weft
