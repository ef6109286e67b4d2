// The pages of global memory that one run of a kernel has touched.
#pragma once
#include "check/races.hpp"
#include "machine/memory.hpp"

#include <unordered_set>

namespace weft::machine {

class Launch;

/// The part of an allocation that lies in one page. An aligned access is within one.
struct Page {
  std::uint64_t address = 0;
  std::uint32_t bytes = 0;
  bool may_write = false;         ///< If not, `open_for_writing` decides.
  std::uint32_t cached_lines = 0; ///< As bits: those that a block has plainly read before it drew a ticket.
  std::byte* data = nullptr;
  std::byte* undefined = nullptr; ///< Null if all is defined.
  Allocation* allocation = nullptr;
  Shadow shadow;
  std::unique_ptr<std::byte[]> trial_copy;
  std::unique_ptr<bool[]> gaps; ///< By byte, if any is out of bounds.

  [[nodiscard]] std::uint64_t offset() const { return address - allocation->address; }
};

class Pages {
public:
  Pages(Launch& launch, bool is_trial) : launch_{launch}, is_trial_{is_trial} {}

  /// Returns null if the kernel may not touch that byte.
  Page* find(std::uint64_t address) {
    Page*& recent = recent_[address / page_bytes * 0x9e3779b97f4a7c15 >> (64 - recent_bits)];
    return recent != nullptr && address - recent->address < recent->bytes ? recent : recent = open(address);
  }

  /// Returns false for read-only memory.
  bool open_for_writing(Page& page) const;
  /// Gives a page that is all defined its bits, so that undefined ones can be stored.
  void open_for_undefined(Page& page) const;
  /// After this, the kernel may not touch the allocation.
  void shut(const Allocation& allocation);
  [[nodiscard]] bool is_shut(const Allocation& allocation) const { return shut_.contains(allocation.address); }

  /// With `is_alone`, no other launch points to the undefined bits of a page, so those may go.
  void close(const History& history, std::vector<Touch>& touches, bool is_alone);

private:
  static constexpr int recent_bits = 8;

  Page* open(std::uint64_t address);

  Launch& launch_;
  bool is_trial_;
  std::deque<Page> pages_;
  std::unordered_multimap<std::uint64_t, Page*> by_number_; ///< Registered ranges may share a page.
  std::unordered_set<std::uint64_t> shut_;
  std::array<Page*, 1 << recent_bits> recent_{};
};

} // namespace weft::machine
