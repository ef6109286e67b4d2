// Host memory, where no hooks are set.
module;
#include <cstdlib>
#include <sys/mman.h>
module weft.memory:system_memory;
import weft.prelude.standard;
import weft.core;

namespace weft {

/// A pool hides overruns from tools that know only the runtime's allocations.
inline bool is_pooling_on() { return detail::environment_switch("WEFT_POOLING", true); }

/// A large block asks for huge pages, which spare a strided pass most of its walks through the page tables. The latest
/// freed blocks that `free` might give back to the system are kept, since the system takes longer to clear a page than
/// a reference takes to fill it.
class SystemMemory {
public:
  /// Returns null if there is no room.
  [[nodiscard]] void* allocate(std::size_t bytes, std::size_t alignment) {
    if (void* const kept = bytes >= least_kept_bytes ? take(bytes, alignment) : nullptr)
      return kept;
    const bool is_large = bytes >= least_large_bytes;
    alignment = std::max(alignment, is_large ? +huge_page : alignof(std::max_align_t));
    void* block = aligned(bytes, alignment);
    if (block == nullptr) {
      keep_at_most(0);
      block = aligned(bytes, alignment);
    }
    if (block != nullptr && is_large)
      advise(block, bytes, MADV_HUGEPAGE);
    return block;
  }

  void free(void* block, std::size_t bytes) {
    if (bytes < least_kept_bytes || bytes > most_kept_bytes || !is_pooling_)
      return std::free(block);
    if (bytes >= least_large_bytes)
      advise(block, bytes, MADV_FREE); // the system may take its pages when it runs short
    keep_at_most(most_kept_bytes - bytes);
    const std::scoped_lock lock{mutex_};
    kept_.push_back({block, bytes});
    kept_bytes_ += bytes;
  }

private:
  static constexpr std::size_t huge_page = std::size_t{2} << 20;
  static constexpr std::size_t least_large_bytes = 2 * huge_page;
  static constexpr std::size_t least_kept_bytes = std::size_t{64} << 10;
  static constexpr std::size_t most_kept_bytes = std::size_t{256} << 20;
  static constexpr std::size_t most_kept_blocks = 64;

  struct Block {
    void* start;
    std::size_t bytes;
  };

  static void* aligned(std::size_t bytes, std::size_t alignment) {
    void* block = nullptr;
    return posix_memalign(&block, alignment, bytes) == 0 ? block : nullptr;
  }

  /// A refusal does no harm.
  static void advise(void* block, std::size_t bytes, int advice) {
    madvise(block, bytes / huge_page * huge_page, advice);
  }

  /// Only a block of the same size fits, which is what a test asks for when it runs again.
  void* take(std::size_t bytes, std::size_t alignment) {
    const std::scoped_lock lock{mutex_};
    for (std::size_t at = kept_.size(); at-- > 0;)
      if (kept_[at].bytes == bytes && reinterpret_cast<std::uintptr_t>(kept_[at].start) % alignment == 0)
        return remove(at);
    return nullptr;
  }

  /// It also leaves room for one more block.
  void keep_at_most(std::size_t bytes) {
    const std::scoped_lock lock{mutex_};
    while (kept_bytes_ > bytes || kept_.size() >= most_kept_blocks)
      std::free(remove(0));
  }

  void* remove(std::size_t at) {
    const Block block = kept_[at];
    kept_.erase(kept_.begin() + static_cast<std::ptrdiff_t>(at));
    kept_bytes_ -= block.bytes;
    return block.start;
  }

  /// A sanitizer must see each block go.
  bool is_pooling_ = !__has_feature(address_sanitizer) && is_pooling_on();
  std::mutex mutex_;
  std::vector<Block> kept_; ///< The oldest first.
  std::size_t kept_bytes_ = 0;
};

} // namespace weft
