// What the checker remembers of memory: up to three accesses for each cell.
// A cell is four bytes, until the first narrower access near it.
module;
#include <weft/emulator/abi.hpp>
module weft.emulator:shadow;
import weft.prelude.standard;
import :regions;

namespace weft::emulator {

static_assert(sizeof(Stamp) == 8);

constexpr bool writes(Access kind) { return kind != Access::read && kind != Access::atomic_read; }
constexpr bool is_atomic(Access kind) { return kind >= Access::atomic_read && kind <= Access::atomic_update; }
constexpr bool is_store(Access kind) { return kind == Access::write || kind == Access::volatile_write; }

/// Returns the cell size that an access needs, as a shift.
constexpr int shift_for(std::size_t offset, std::size_t bytes) { return std::countr_zero(offset | bytes | 4); }

/// A variable of one block. Its cells serve the next block as they are, since their times are then past.
class SharedShadow {
public:
  /// It keeps `view` up to date.
  SharedShadow(const Variable& variable, const void* address, std::size_t bytes, SharedCells& view)
      : region{variable, address, bytes}, view_{view} {
    refine(2);
  }

  [[nodiscard]] inline Cell& cell_at(std::size_t offset) const { return cells_[offset >> shift]; }

  void refine(int finer) {
    const std::size_t count = region.bytes >> finer;
    auto split = std::make_unique<Cell[]>(count + 1);
    for (std::size_t cell = 0; cells_ != nullptr && cell <= count; ++cell)
      __builtin_memcpy(split[cell], cells_[cell >> (shift - finer)], sizeof(Cell));
    cells_ = std::move(split);
    shift = finer;
    view_ = {cells_.get(), {}};
    view_.counts[shift] = count;
  }

  Region region;
  int shift = 2;

private:
  std::unique_ptr<Cell[]> cells_;
  SharedCells& view_;
};

/// A region of global memory. It takes room by the page, and for a cell's second and third stamp only on demand.
class GlobalShadow {
public:
  static constexpr std::size_t page_bytes = 1024;

  class Page {
  public:
    [[nodiscard]] inline int shift() const { return 2 - refinements_; }

    /// Returns null if no cell of the page has such a stamp.
    [[nodiscard]] inline Stamp* stamp(int which, std::size_t cell) const {
      return planes_[which] != nullptr ? &planes_[which][cell] : nullptr;
    }

    /// Whether its first stamps alone may miss a race with a later block.
    bool has_atomics;

  private:
    friend GlobalShadow;
    std::uint8_t refinements_;
    Stamp* planes_[cell_stamps];
  };

  explicit GlobalShadow(std::shared_ptr<Region> shadowed) : region{std::move(shadowed)} {}
  GlobalShadow(const GlobalShadow&) = delete;
  GlobalShadow& operator=(const GlobalShadow&) = delete;
  ~GlobalShadow() {
    for (Page* const page : touched_)
      drop_planes(*page, 0);
  }

  /// Returns the page of a byte, with cells of at most that shift.
  inline Page& page_at(std::size_t offset, int shift) {
    Page& page = pages_[offset / page_bytes];
    if (page.planes_[0] == nullptr || page.shift() > shift) [[unlikely]]
      prepare(page, shift);
    return page;
  }

  Stamp* add_stamp(Page& page, int which, std::size_t cell) {
    if (which == 1)
      crowded_.push_back(&page);
    page.planes_[which] = new Stamp[page_bytes >> page.shift()];
    return &page.planes_[which][cell];
  }

  /// Once the accesses so far are isolated, a later one that races with any of them races with the first stamp.
  void keep_first_stamps() {
    for (Page* const page : crowded_)
      if (!page->has_atomics)
        drop_planes(*page, 1);
    crowded_.clear();
  }

  const std::shared_ptr<Region> region;

private:
  static void drop_planes(Page& page, int first) {
    for (Stamp*& plane : std::span{page.planes_}.subspan(first)) {
      delete[] plane;
      plane = nullptr;
    }
  }

  void prepare(Page& page, int shift) {
    const std::size_t cells = page_bytes >> shift;
    for (Stamp*& plane : page.planes_) {
      if (plane == nullptr)
        continue;
      auto* const split = new Stamp[cells];
      for (std::size_t cell = 0; cell < cells; ++cell)
        split[cell] = plane[cell >> (page.shift() - shift)];
      delete[] plane;
      plane = split;
    }
    page.refinements_ = static_cast<std::uint8_t>(2 - shift);
    if (page.planes_[0] == nullptr) {
      page.planes_[0] = new Stamp[cells];
      touched_.push_back(&page);
    }
  }

  Zeros<Page> pages_ = zeros<Page>(region->bytes / page_bytes + 1);
  std::vector<Page*> touched_;
  std::vector<Page*> crowded_;
};

} // namespace weft::emulator
