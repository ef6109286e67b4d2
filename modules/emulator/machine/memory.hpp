// The memory that kernels can reach by a global address.
//
// Addresses come from a reserved range, with wide gaps, and are not given out again until it is used up. So an overrun
// or a stale pointer hits no other allocation. The bytes of device memory lie elsewhere, and the host faults on their
// addresses, as it does with a card. Pinned and managed memory is mapped twice: at its address for the host, where
// check/host_guard.cpp may protect it, and elsewhere for the machine.
//
// Borrowed memory is the host's own, behind a reserved address. Only the elements of its views are in bounds.
//
// On the host platform, weft's own calls are the host's code, so all memory lies at its address. weft's pools lend
// parts of theirs, in the order of the program's calls, and work that has waited sees them as they were when it was
// queued.
#pragma once
#include "machine/view.hpp"

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace weft::machine {

inline constexpr std::uint32_t page_bytes = 4096;

/// Generic addresses of the other spaces start at these, where no host has memory.
inline constexpr std::uint64_t shared_window = 1ULL << 56, local_window = 2ULL << 56, parameter_window = 3ULL << 56;
inline constexpr std::uint64_t window_bytes = 1ULL << 32;

enum class MemoryKind : std::uint8_t { device, constant, heap, borrowed, managed, pinned, registered };

class Allocation {
public:
  std::uint64_t address = 0, bytes = 0;
  std::byte* data = nullptr; ///< Null once it is freed.
  MemoryKind kind = MemoryKind::device;
  int device = 0;
  bool is_variable = false, is_open_to_peers = false, is_lent = false;
  std::string name;        ///< Of the variable, or of the call that made it.
  std::vector<View> views; ///< Of borrowed memory. That of lent memory only names its elements.

  [[nodiscard]] bool contains(std::uint64_t first, std::uint64_t length = 1) const {
    return first - address <= bytes && length <= bytes - (first - address);
  }
  [[nodiscard]] bool is_host_visible() const { return kind >= MemoryKind::managed; }
  [[nodiscard]] bool is_read_only() const;
  [[nodiscard]] std::string describe(std::uint64_t byte_address) const;

  [[nodiscard]] std::uint64_t host_address(std::uint64_t byte_address) const {
    return is_lent ? byte_address : reinterpret_cast<std::uint64_t>(data) + (byte_address - address);
  }
  /// Returns the first byte of a range that is out of bounds, or the range's end.
  [[nodiscard]] std::uint64_t first_outside(std::uint64_t first, std::uint64_t length) const;
  /// Returns a flag for each byte of the page at this offset that is in none of its views, or null if there is none.
  [[nodiscard]] std::unique_ptr<bool[]> gaps_of_page(std::uint64_t offset) const;

  /// Returns the undefined bits of the page that holds this offset, from the page's start, or null if there are none.
  std::byte* undefined_page(std::uint64_t offset);
  /// Gives up that page's bits if all are defined by now.
  void settle_page(std::uint64_t offset);
  void define(std::uint64_t offset, std::uint64_t length);
  /// Copies the undefined bits of a range out, and returns whether there are any. Null `bits` only asks.
  bool read_undefined(std::uint64_t offset, std::uint64_t length, std::byte* bits);
  void write_undefined(std::uint64_t offset, std::span<const std::byte> bits);

private:
  friend class GlobalMemory;

  struct Page {
    std::unique_ptr<std::byte[]> undefined; ///< Null if it is all one way.
    bool is_defined = false;
  };

  /// Pages are those of its addresses, so the first may be short.
  [[nodiscard]] std::uint64_t page_of(std::uint64_t offset) const {
    return (address % page_bytes + offset) / page_bytes;
  }
  [[nodiscard]] std::uint64_t within_page(std::uint64_t offset) const {
    return std::min(offset, (address + offset) % page_bytes);
  }
  [[nodiscard]] std::uint64_t length_of_page(std::uint64_t offset) const;
  void find_unwritten_elements();
  std::byte* spell_out(std::uint64_t offset);
  [[nodiscard]] bool holds_pattern(std::uint64_t word) const;
  template <class Visit>
  void for_each_piece(std::uint64_t offset, std::uint64_t length, Visit visit);

  std::vector<Page> pages_;      ///< Empty if nothing is tracked.
  std::uint64_t lent_after_ = 0; ///< So many tasks had been queued.
};

class GlobalMemory {
public:
  explicit GlobalMemory(bool tracks);

  /// Returns null if the host has no room. The bytes start undefined.
  Allocation* allocate(MemoryKind kind, std::uint64_t bytes, int device, std::string name);
  /// Takes in the program's own memory. Returns null if it overlaps some that is known.
  Allocation* adopt(void* first, std::uint64_t bytes, int device);
  /// Gives one address range to views that share bytes.
  Allocation& borrow(std::vector<View> views);
  void free(Allocation& allocation);

  /// Returns addresses that the host may use, and no kernel until they are lent, or null.
  void* map(std::uint64_t bytes);
  void unmap(void* first);
  /// Returns all that `map` has given around this byte, or null.
  [[nodiscard]] Allocation* mapping_at(std::uint64_t address);
  /// It takes the place of what it overlaps, all of which must be lent.
  Allocation& lend(std::uint64_t address, std::uint64_t bytes, MemoryKind kind, int device);
  /// Ends what is lent in a range. With `leaves_names`, a later access is a use after a free.
  void take_back(std::uint64_t address, std::uint64_t bytes, bool leaves_names);
  /// No task before this one is still to end.
  void forget_before(std::uint64_t task);

  /// Returns the one that holds this byte, unless it is freed.
  [[nodiscard]] Allocation* find(std::uint64_t address);
  /// Returns the one, perhaps freed, in whose surroundings the address lies.
  [[nodiscard]] const Allocation* nearest(std::uint64_t address) const;
  [[nodiscard]] bool is_reserved(std::uint64_t address) const;
  [[nodiscard]] std::vector<Allocation*> live_on(int device);
  [[nodiscard]] std::uint64_t bytes_in_use(int device, MemoryKind kind) const;

  bool tracks_undefined, is_open_to_host = false;
  /// Tasks are numbered from 1. `find` answers for the one that runs, if any does.
  std::uint64_t queued_tasks = 0, running_task = 0;

private:
  using Allocations = std::map<std::uint64_t, Allocation>;

  std::uint64_t reserve(std::uint64_t bytes);
  void remember_as_freed(std::uint64_t address);

  std::uint64_t first_address_, next_address_;
  Allocations allocations_, mapped_;
  /// What was taken back, each with the last task that may still use it.
  std::deque<std::pair<std::uint64_t, Allocations::node_type>> retired_;
  std::uint64_t first_open_task_ = 1;
  std::deque<std::uint64_t> freed_; ///< The latest are remembered, to name them in a finding.
  std::map<std::pair<int, MemoryKind>, std::uint64_t> bytes_in_use_;
};

} // namespace weft::machine
