module weft.memory;
import weft.prelude.ranges;
import weft.prelude.standard;

namespace weft {

struct StaticMemPool::State {
  struct FreePiece {
    void* pointer;
    std::vector<detail::StreamPoint> copies; ///< It is not reused while one is in flight.
  };

  void* take_fresh(std::size_t bytes, std::size_t alignment) {
    const std::size_t start = offset + detail::gap_to_alignment(current.data() + offset, alignment);
    if (start + bytes > current.size())
      return nullptr;
    offset = start + bytes;
    return current.data() + start;
  }

  void* take_freed(std::size_t bytes, std::size_t alignment) {
    const auto list = freed.find(bytes);
    if (list == freed.end())
      return nullptr;
    const auto piece = ranges::find_if(list->second, [&](const FreePiece& candidate) {
      return reinterpret_cast<std::uintptr_t>(candidate.pointer) % alignment == 0 &&
             ranges::all_of(candidate.copies, &detail::StreamPoint::is_done);
    });
    if (piece == list->second.end())
      return nullptr;
    void* const pointer = piece->pointer;
    list->second.erase(piece);
    if (list->second.empty())
      freed.erase(list);
    return pointer;
  }

  std::mutex mutex;
  std::vector<std::span<std::byte>> blocks;
  std::span<std::byte> current;
  std::size_t offset = 0;
  std::map<std::size_t, std::deque<FreePiece>> freed;
  std::unordered_map<void*, std::size_t> live;
};

StaticMemPool::StaticMemPool(std::size_t block_size) : block_size_{block_size}, state_{std::make_unique<State>()} {
  check(block_size > 0, "StaticMemPool: the block size is 0");
}

StaticMemPool::StaticMemPool(StaticMemPool&&) noexcept = default;

StaticMemPool::~StaticMemPool() {
  if (!state_)
    return;
  for (const auto& [bytes, pieces] : state_->freed)
    for (const State::FreePiece& piece : pieces)
      for (const detail::StreamPoint& copy : piece.copies)
        copy.wait_quietly();
  for (const std::span<std::byte> block : state_->blocks) {
    unpoison(block.data(), block.size());
    PinnedResource::deallocate(block.data(), block.size(), 1);
  }
}

void* StaticMemPool::allocate(std::size_t bytes, std::size_t alignment) {
  detail::check_request("StaticMemPool", bytes, alignment);
  if (bytes == 0)
    return nullptr;
  std::unique_lock lock{state_->mutex};
  void* pointer = state_->take_fresh(bytes, alignment);
  if (pointer == nullptr)
    pointer = state_->take_freed(bytes, alignment);
  if (pointer == nullptr) {
    lock.unlock(); // the runtime may wait for a callback that frees a piece
    const std::size_t size = std::max(bytes, block_size_);
    pointer = PinnedResource::allocate(size, alignment);
    poison(pointer, size);
    if (auto* const emulator = detail::kernel_emulator())
      emulator->note_reservation(pointer, size);
    lock.lock();
    const auto block = state_->blocks.emplace_back(static_cast<std::byte*>(pointer), size);
    if (size == block_size_) {
      state_->current = block;
      state_->offset = bytes;
    }
  }
  state_->live.emplace(pointer, bytes);
  unpoison(pointer, bytes);
  if (auto* const emulator = detail::kernel_emulator())
    emulator->note_allocation(pointer, bytes, detail::SpaceKind::pinned);
  return pointer;
}

void StaticMemPool::deallocate(void* pointer, std::size_t bytes, std::size_t /*alignment*/) noexcept {
  if (pointer == nullptr)
    return;
  std::unique_lock lock{state_->mutex};
  const auto found = state_->live.find(pointer);
  if (const auto live_bytes = found == state_->live.end() ? std::nullopt : std::optional{found->second};
      live_bytes != bytes) {
    lock.unlock();
    is_valid_free("StaticMemPool", pointer, bytes, live_bytes);
    return;
  }
  state_->live.erase(found);
  if (auto* const emulator = detail::kernel_emulator())
    emulator->note_free(pointer, bytes);
  const auto& piece = state_->freed[bytes].emplace_back(pointer, detail::take_host_copies(pointer, bytes));
  if (piece.copies.empty())
    poison(pointer, bytes);
}

std::size_t StaticMemPool::block_count() const {
  const std::scoped_lock lock{state_->mutex};
  return state_->blocks.size();
}

std::size_t StaticMemPool::reserved_bytes() const {
  const std::scoped_lock lock{state_->mutex};
  return ranges::accumulate(state_->blocks, std::size_t{0}, std::plus{}, [](auto block) { return block.size(); });
}

std::size_t StaticMemPool::current_offset() const {
  const std::scoped_lock lock{state_->mutex};
  return state_->offset;
}

std::map<std::size_t, std::vector<void*>> StaticMemPool::free_lists() const {
  const std::scoped_lock lock{state_->mutex};
  std::map<std::size_t, std::vector<void*>> lists;
  for (const auto& [bytes, pieces] : state_->freed)
    lists[bytes] = pieces | ranges::views::transform(&State::FreePiece::pointer) | ranges::to_vector;
  return lists;
}

} // namespace weft
