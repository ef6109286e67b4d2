// The memory that kernels can reach by a global address.
//
// Addresses come from a reserved range, with wide gaps, and are not given out again until it is used up. So an overrun
// or a stale pointer hits no other allocation. The bytes of device memory lie elsewhere, and the host faults on their
// addresses, as it does with a card. Pinned and managed memory is mapped twice: at its address for the host, where
// check/host_guard.cpp may protect it, and elsewhere for the machine.
//
// Borrowed memory is the host's own, behind a reserved address. Only the elements of its views are in bounds.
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
  bool is_variable = false, is_open_to_peers = false;
  std::string name;        ///< Of the variable, or of the call that made it.
  std::vector<View> views; ///< Of borrowed memory.

  [[nodiscard]] bool contains(std::uint64_t first, std::uint64_t length = 1) const {
    return first - address <= bytes && length <= bytes - (first - address);
  }
  [[nodiscard]] bool is_host_visible() const { return kind >= MemoryKind::managed; }
  [[nodiscard]] bool is_read_only() const;
  [[nodiscard]] std::string describe(std::uint64_t byte_address) const;

  [[nodiscard]] std::uint64_t host_address(std::uint64_t byte_address) const {
    return reinterpret_cast<std::uint64_t>(data) + (byte_address - address);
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

  [[nodiscard]] std::uint64_t length_of_page(std::uint64_t offset) const;
  void find_unwritten_elements();
  std::byte* spell_out(std::uint64_t offset);
  [[nodiscard]] bool holds_pattern(std::uint64_t word) const;
  template <class Visit>
  void for_each_piece(std::uint64_t offset, std::uint64_t length, Visit visit);

  std::vector<Page> pages_; ///< Empty if nothing is tracked.
};

class GlobalMemory {
public:
  explicit GlobalMemory(bool tracks_undefined);

  /// Returns null if the host has no room. The bytes start undefined.
  Allocation* allocate(MemoryKind kind, std::uint64_t bytes, int device, std::string name);
  /// Takes in the program's own memory. Returns null if it overlaps some that is known.
  Allocation* adopt(void* first, std::uint64_t bytes, int device);
  /// Gives one address range to views that share bytes.
  Allocation& borrow(std::vector<View> views);
  void free(Allocation& allocation);

  /// Returns the one that holds this byte, unless it is freed.
  [[nodiscard]] Allocation* find(std::uint64_t address);
  /// Returns the one, perhaps freed, in whose surroundings the address lies.
  [[nodiscard]] const Allocation* nearest(std::uint64_t address) const;
  [[nodiscard]] bool is_reserved(std::uint64_t address) const;
  [[nodiscard]] std::vector<Allocation*> live_on(int device);
  [[nodiscard]] std::uint64_t bytes_in_use(int device, MemoryKind kind) const;

private:
  std::uint64_t reserve(std::uint64_t bytes);

  bool tracks_undefined_;
  std::uint64_t first_address_, next_address_;
  std::map<std::uint64_t, Allocation> allocations_;
  std::deque<std::uint64_t> freed_; ///< The latest are remembered, to name them in a finding.
  std::map<std::pair<int, MemoryKind>, std::uint64_t> bytes_in_use_;
};

} // namespace weft::machine
