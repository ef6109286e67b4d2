export module weft.memory:static_pool;
import weft.prelude.standard;
import weft.runtime;

export namespace weft {

/// A small, predictable, thread-safe arena of pinned memory. A request takes fresh space in the current block, else a
/// freed piece of exactly its size, else a new block. Pieces never merge, and blocks last as long as the arena.
class StaticMemPool {
public:
  using Space = PinnedSpace;

  /// A request larger than `block_size` gets a block of its own.
  explicit StaticMemPool(std::size_t block_size = std::size_t{10} << 20);
  StaticMemPool(StaticMemPool&&) noexcept;
  ~StaticMemPool();

  /// Without an alignment, pieces are packed byte to byte.
  [[nodiscard]] void* allocate(std::size_t bytes, std::size_t alignment = 1);
  void deallocate(void* pointer, std::size_t bytes, std::size_t alignment = 1) noexcept;

  [[nodiscard]] std::size_t block_size() const noexcept { return block_size_; }
  [[nodiscard]] std::size_t block_count() const;
  [[nodiscard]] std::size_t reserved_bytes() const;

  /// Returns where the fresh space of the current block begins.
  [[nodiscard]] std::size_t current_offset() const;

  /// Returns the freed pieces by their size.
  [[nodiscard]] std::map<std::size_t, std::vector<void*>> free_lists() const;

private:
  struct State;
  std::size_t block_size_;
  std::unique_ptr<State> state_;
};

} // namespace weft
