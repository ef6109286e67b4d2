// The records of a pool's blocks, and the way from a live block's address to its record.
module weft.memory:block_table;
import weft.prelude.standard;

namespace weft {

using BlockId = std::uint32_t;
inline constexpr BlockId no_block = 0;

/// A live or free piece of a chunk. It fills one cache line.
struct alignas(64) BlockRecord {
  static constexpr std::uint32_t live = ~0U;
  static constexpr std::uint32_t parked = live - 1;

  std::uintptr_t address = 0;
  std::size_t size = 0;
  BlockId before = no_block; ///< The neighbours within the chunk.
  BlockId after = no_block;
  BlockId left = no_block; ///< The links of a `FreeIndex`.
  BlockId right = no_block;
  std::uint32_t owner = live; ///< For a free block, the free list that holds it.
  std::uint32_t slack = 0;    ///< For a live block, the bytes beyond those asked for.

  // Work before `epoch` on the owner's stream may still touch the bytes from `dirty_begin` to `dirty_end`.
  std::uint64_t epoch = 0;
  std::uintptr_t dirty_begin = 0;
  std::uintptr_t dirty_end = 0;

  [[nodiscard]] inline std::uintptr_t end() const { return address + size; }
  [[nodiscard]] inline bool is_dirty() const { return dirty_begin < dirty_end; }
  [[nodiscard]] inline bool is_whole_chunk() const { return before == no_block && after == no_block; }
};

class BlockRecords {
public:
  inline BlockRecord& operator[](BlockId id) { return records_[id]; }

  /// May move the records.
  inline BlockId add(const BlockRecord& record) {
    if (spare_ == no_block) {
      records_.push_back(record);
      return static_cast<BlockId>(records_.size() - 1);
    }
    const BlockId id = spare_;
    spare_ = records_[id].after;
    records_[id] = record;
    return id;
  }

  inline void remove(BlockId id) {
    records_[id].after = spare_;
    spare_ = id;
  }

private:
  std::vector<BlockRecord> records_{1}; // record 0 absorbs writes to a missing neighbour
  BlockId spare_ = no_block;
};

/// A hash table with linear probing. A slot is 8 bytes, so a search usually reads one cache line.
class LiveBlocks {
public:
  void insert(std::uintptr_t address, BlockId id) {
    ++count_;
    if (count_ * 2 > slots_.size()) {
      const std::vector<Slot> old = std::exchange(slots_, std::vector<Slot>(2 * slots_.size()));
      for (const Slot slot : old)
        if (slot.id != no_block)
          place(slot);
    }
    place({hash(address), id});
  }

  /// Returns the block's slot, which holds `no_block` if there is none.
  inline std::size_t find(std::uintptr_t address, BlockRecords& records) const {
    const std::uint32_t wanted = hash(address);
    std::size_t at = wanted & mask();
    while (slots_[at].id != no_block && (slots_[at].hash != wanted || records[slots_[at].id].address != address))
      at = (at + 1) & mask();
    return at;
  }

  [[nodiscard]] inline BlockId operator[](std::size_t slot) const { return slots_[slot].id; }

  /// Closes the hole with later entries that a search would otherwise no longer reach.
  void erase(std::size_t hole) {
    --count_;
    for (std::size_t at = (hole + 1) & mask(); slots_[at].id != no_block; at = (at + 1) & mask())
      if (((at - slots_[at].hash) & mask()) >= ((at - hole) & mask())) {
        slots_[hole] = slots_[at];
        hole = at;
      }
    slots_[hole] = {};
  }

private:
  struct Slot {
    std::uint32_t hash = 0;
    BlockId id = no_block;
  };

  static inline std::uint32_t hash(std::uintptr_t address) {
    return static_cast<std::uint32_t>((address ^ address >> 21) * 0x9e37'79b9'7f4a'7c15 >> 32);
  }

  [[nodiscard]] inline std::size_t mask() const { return slots_.size() - 1; }

  void place(Slot slot) {
    std::size_t at = slot.hash & mask();
    while (slots_[at].id != no_block)
      at = (at + 1) & mask();
    slots_[at] = slot;
  }

  std::vector<Slot> slots_{64};
  std::size_t count_ = 0;
};

} // namespace weft
