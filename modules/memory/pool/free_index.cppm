module weft.memory:free_index;
import weft.prelude.standard;
import :block_table;

namespace weft {

/// Free blocks by size, for an exact best fit. Sizes fall into bins, 64 to each power of two, and a bitmap finds the
/// next bin in use. A bin of one size is a list, and any other a treap, so nothing costs more than O(log n).
class FreeIndex {
public:
  FreeIndex(BlockRecords& records, std::size_t granularity)
      : records_{&records}, granule_bits_{std::countr_zero(granularity)} {}

  [[nodiscard]] inline bool empty() const { return used_groups_ == 0; }

  void insert(BlockId id) {
    const std::size_t bin = bin_of(at(id).size);
    BlockId& root = roots_[bin];
    if (bin < exact_bins) {
      at(id).left = no_block;
      at(id).right = root;
      at(root).left = id;
      root = id;
    } else {
      insert_into_treap(&root, id);
    }
    used_bins_[bin / 64] |= std::uint64_t{1} << bin % 64;
    used_groups_ |= std::uint64_t{1} << bin / 64;
  }

  void erase(BlockId id) {
    const BlockRecord& block = at(id);
    const std::size_t bin = bin_of(block.size);
    if (bin < exact_bins) {
      (block.left == no_block ? roots_[bin] : at(block.left).right) = block.right;
      at(block.right).left = block.left;
    } else {
      erase_from_treap(&roots_[bin], id);
    }
    if (roots_[bin] != no_block)
      return;
    used_bins_[bin / 64] &= ~(std::uint64_t{1} << bin % 64);
    if (used_bins_[bin / 64] == 0)
      used_groups_ &= ~(std::uint64_t{1} << bin / 64);
  }

  /// Returns a smallest block of at least `size` bytes, a multiple of the granularity, or `no_block`.
  [[nodiscard]] BlockId best_fit(std::size_t size) const {
    for (std::size_t bin = next_used_bin(bin_of(size)); bin < bins; bin = next_used_bin(bin + 1)) {
      if (bin < exact_bins)
        return roots_[bin];
      BlockId best = no_block;
      for (BlockId id = roots_[bin]; id != no_block;)
        id = at(id).size >= size ? at(best = id).left : at(id).right;
      if (best != no_block)
        return best;
    }
    return no_block;
  }

  [[nodiscard]] std::vector<BlockId> all() const {
    std::vector<BlockId> ids;
    for (std::size_t bin = next_used_bin(0); bin < bins; bin = next_used_bin(bin + 1)) {
      ids.push_back(roots_[bin]);
      for (std::size_t next = ids.size() - 1; next < ids.size(); ++next)
        for (const BlockId child : {bin < exact_bins ? no_block : at(ids[next]).left, at(ids[next]).right})
          if (child != no_block)
            ids.push_back(child);
    }
    return ids;
  }

private:
  static constexpr std::size_t exact_bins = 128;
  static constexpr std::size_t bins = std::size_t{60} * 64;

  [[nodiscard]] BlockRecord& at(BlockId id) const { return (*records_)[id]; }

  [[nodiscard]] std::size_t bin_of(std::size_t size) const {
    const std::size_t granules = size >> granule_bits_;
    const int dropped_bits = std::max(std::bit_width(granules) - 7, 0);
    return static_cast<std::size_t>(dropped_bits) * 64 + (granules >> dropped_bits);
  }

  [[nodiscard]] std::size_t next_used_bin(std::size_t first) const {
    if (const std::uint64_t rest = used_bins_[first / 64] >> first % 64; rest != 0)
      return first + std::countr_zero(rest);
    const std::uint64_t later_groups = used_groups_ & ~std::uint64_t{1} << first / 64;
    if (later_groups == 0)
      return bins;
    const std::size_t group = std::countr_zero(later_groups);
    return group * 64 + std::countr_zero(used_bins_[group]);
  }

  [[nodiscard]] bool sorts_before(BlockId a, BlockId b) const {
    return std::pair{at(a).size, at(a).address} < std::pair{at(b).size, at(b).address};
  }

  static std::uint32_t priority(BlockId id) {
    const std::uint32_t mixed = id * 0x9e37'79b1;
    return (mixed ^ mixed >> 15) * 0x85eb'ca6b;
  }

  void insert_into_treap(BlockId* link, BlockId id) {
    while (*link != no_block && priority(*link) > priority(id))
      link = sorts_before(id, *link) ? &at(*link).left : &at(*link).right;
    // The subtree that it displaces splits into its two children.
    BlockId* lower = &at(id).left;
    BlockId* higher = &at(id).right;
    BlockId rest = *link;
    *link = id;
    while (rest != no_block) {
      const bool is_lower = sorts_before(rest, id);
      BlockId*& end = is_lower ? lower : higher;
      *end = rest;
      end = is_lower ? &at(rest).right : &at(rest).left;
      rest = *end;
    }
    *lower = *higher = no_block;
  }

  void erase_from_treap(BlockId* link, BlockId id) {
    while (*link != id)
      link = sorts_before(id, *link) ? &at(*link).left : &at(*link).right;
    BlockId lower = at(id).left;
    BlockId higher = at(id).right;
    while (lower != no_block && higher != no_block) {
      const bool lower_rises = priority(lower) > priority(higher);
      BlockId& risen = lower_rises ? lower : higher;
      *link = risen;
      link = lower_rises ? &at(risen).right : &at(risen).left;
      risen = *link;
    }
    *link = lower != no_block ? lower : higher;
  }

  BlockRecords* records_;
  int granule_bits_;
  std::uint64_t used_groups_ = 0;
  std::uint64_t used_bins_[bins / 64 + 1]{};
  BlockId roots_[bins]{};
};

} // namespace weft
