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

/// Stamps in half their size. Many differ only in their thread, so a code is the thread and a number for the rest.
class StampCodes {
public:
  using Code = std::uint32_t;

  /// Code 0 is no stamp.
  [[nodiscard]] inline Stamp decode(Code code) const {
    Stamp stamp = rests_[code >> thread_bits];
    stamp.thread = code;
    return stamp;
  }

  /// Returns none once the numbers have run out.
  [[nodiscard]] inline std::optional<Code> encode(Stamp stamp) {
    if (stamp.time == 0)
      return 0;
    const Code thread = stamp.thread;
    stamp.thread = 0;
    Code& number = latest_[stamp.site % std::size(latest_)];
    if (std::bit_cast<std::uint64_t>(rests_[number]) != std::bit_cast<std::uint64_t>(stamp)) [[unlikely]] {
      if (rests_.size() > std::numeric_limits<Code>::max() >> thread_bits)
        return std::nullopt;
      number = rests_.size();
      rests_.push_back(stamp);
    }
    return number << thread_bits | thread;
  }

private:
  static constexpr int thread_bits = 10;

  std::vector<Stamp> rests_ = std::vector<Stamp>(1);
  Code latest_[256]{}; ///< By site.
};

/// A region of global memory. It takes room by the page, and for a cell's second and third stamp only on demand.
/// Where cells are single bytes, the first stamps are kept as codes.
class GlobalShadow {
public:
  static constexpr std::size_t page_bytes = 1024;

  class Page {
  public:
    [[nodiscard]] inline int shift() const { return unused_shift - refinements_; }

    /// Returns the second or third stamp, or null if no cell of the page has one.
    [[nodiscard]] inline Stamp* later_stamp(int which, std::size_t cell) const {
      return planes_[which] != nullptr ? &planes_[which][cell] : nullptr;
    }

    /// Whether its first stamps alone may miss a race with a later block.
    bool has_atomics;

  private:
    friend GlobalShadow;
    static constexpr int unused_shift = 3; ///< Coarser than any access needs.

    std::uint8_t refinements_;
    StampCodes::Code* codes_; ///< Takes the place of plane 0.
    Stamp* planes_[cell_stamps];
  };

  explicit GlobalShadow(std::shared_ptr<Region> shadowed) : region{std::move(shadowed)} {}
  GlobalShadow(const GlobalShadow&) = delete;
  GlobalShadow& operator=(const GlobalShadow&) = delete;
  ~GlobalShadow() {
    for (Page* const page : touched_) {
      drop_planes(*page, 0);
      delete[] page->codes_;
    }
  }

  /// Returns the page of a byte, with cells of at most that shift.
  inline Page& page_at(std::size_t offset, int shift) {
    Page& page = pages_[offset / page_bytes];
    if (page.shift() > shift) [[unlikely]]
      refine(page, shift);
    return page;
  }

  [[nodiscard]] inline Stamp first_stamp(const Page& page, std::size_t cell) const {
    return page.codes_ == nullptr ? page.planes_[0][cell] : codes_.decode(page.codes_[cell]);
  }

  inline void set_first_stamp(Page& page, std::size_t cell, Stamp stamp) {
    if (page.codes_ != nullptr) {
      if (const auto code = codes_.encode(stamp)) {
        page.codes_[cell] = *code;
        return;
      }
      decode_page(page);
    }
    page.planes_[0][cell] = stamp;
  }

  Stamp* add_later_stamp(Page& page, int which, std::size_t cell) {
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

  void decode_page(Page& page) const {
    page.planes_[0] = new Stamp[page_bytes];
    for (std::size_t cell = 0; cell < page_bytes; ++cell)
      page.planes_[0][cell] = codes_.decode(page.codes_[cell]);
    delete[] page.codes_;
    page.codes_ = nullptr;
  }

  void encode_page(Page& page) {
    const std::unique_ptr<Stamp[]> stamps{std::exchange(page.planes_[0], nullptr)};
    page.codes_ = new StampCodes::Code[page_bytes]{};
    for (std::size_t cell = 0; stamps != nullptr && cell < page_bytes; ++cell)
      set_first_stamp(page, cell, stamps[cell]);
  }

  void refine(Page& page, int shift) {
    if (page.shift() == Page::unused_shift)
      touched_.push_back(&page);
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
    page.refinements_ = static_cast<std::uint8_t>(Page::unused_shift - shift);
    if (shift == 0)
      encode_page(page);
    else if (page.planes_[0] == nullptr)
      page.planes_[0] = new Stamp[cells];
  }

  Zeros<Page> pages_ = zeros<Page>(region->bytes / page_bytes + 1);
  StampCodes codes_;
  std::vector<Page*> touched_;
  std::vector<Page*> crowded_;
};

} // namespace weft::emulator
