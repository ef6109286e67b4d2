// What the checking and the remembering of an access share: sets of kinds, and the cells that it covers.
#pragma once
#include "check/races.hpp"

#include <algorithm>

namespace weft::machine::cells {

template <class... Kinds>
constexpr unsigned set_of(Kinds... kinds) {
  return ((1U << static_cast<int>(kinds)) | ...);
}

constexpr bool contains(unsigned kinds, AccessKind kind) { return (kinds & set_of(kind)) != 0; }

using enum AccessKind;
inline constexpr unsigned strong_writes = set_of(strong_write, accumulation, volatile_write, block_write);
inline constexpr unsigned writes = strong_writes | set_of(write);
inline constexpr unsigned block_scoped = set_of(block_read, block_write);
inline constexpr unsigned observers = set_of(strong_read, block_read);

constexpr Touch touch_of(AccessKind kind, std::uint64_t address, std::uint64_t bytes, Site site) {
  return {address, bytes, contains(writes, kind), !contains(set_of(read, write) | block_scoped, kind), site};
}

/// A touch that goes on from the last one becomes part of it.
inline void append(std::vector<Touch>& touches, const Touch& touch) {
  Touch* const last = touches.empty() ? nullptr : &touches.back();
  if (last != nullptr && last->site == touch.site && last->writes == touch.writes &&
      last->is_strong == touch.is_strong && touch.address - last->address <= last->bytes)
    last->bytes = std::max<std::uint64_t>(last->bytes, touch.address + touch.bytes - last->address);
  else
    touches.push_back(touch);
}

/// Two stamps with equal results are one record, seen from lanes equally far from theirs.
constexpr Stamp seen_from(int lane, Stamp stamp) { return stamp - stamp % wave_lanes + (stamp - lane) % wave_lanes; }

template <class Visit>
void for_each_cell(const Shadow& shadow, const Access& access, int lane, Visit visit) {
  const int shift = shadow.cell_shift();
  const std::uint32_t first = access.offsets[lane] >> shift;
  for (std::uint32_t index = 0; index < access.bytes >> shift; ++index)
    if (access.unused_bytes == 0 || (access.unused_bytes >> (index << shift) & 1) == 0)
      visit(first + index);
}

/// The same for all its lanes, each of which `visit` gets too. The usual counts of cells have loops of their own.
template <class Visit>
[[gnu::always_inline]] inline void for_each_cell(const Shadow& shadow, const Access& access, Visit visit) {
  const auto with_count = [&, shift = shadow.cell_shift(), offsets = access.offsets](auto count) {
    for (const int lane : LanesOf{access.lanes})
      for (std::uint32_t index = 0, first = offsets[lane] >> shift; index < count; ++index)
        visit(first + index, lane);
  };
  switch (access.unused_bytes == 0 ? access.bytes >> shadow.cell_shift() : 0) {
  case 1: return with_count(std::integral_constant<std::uint32_t, 1>{});
  case 2: return with_count(std::integral_constant<std::uint32_t, 2>{});
  case 4: return with_count(std::integral_constant<std::uint32_t, 4>{});
  default:
    for (const int lane : LanesOf{access.lanes})
      for_each_cell(shadow, access, lane, [&](std::uint32_t cell) { visit(cell, lane); });
  }
}

/// The cells of an access whose lanes are consecutive, and each touch the next cell. Most are so.
struct DenseCells {
  std::uint32_t first = 0, count = 0;
  int lane = 0; ///< That of the first.

  DenseCells(const Shadow& shadow, const Access& access) : lane{first_lane(access.lanes)} {
    const std::uint32_t* const offsets = access.offsets;
    const std::uint32_t bytes = access.bytes;
    const std::uint32_t start = offsets[lane] - lane * bytes;
    if (bytes == 1U << shadow.cell_shift() && access.only_lane < 0 &&
        ((access.lanes + lane_bit(lane)) & access.lanes) == 0 &&
        (access.lanes == lane_bit(lane) ||
         (access.lanes & lanes_where([=](int other) { return offsets[other] != start + other * bytes; })) == 0)) {
      first = offsets[lane] >> shadow.cell_shift();
      count = std::popcount(access.lanes);
    }
  }

  /// Whether all their lists are empty, or all are alike, each seen from its own lane.
  [[nodiscard]] bool are_alike(const Stamp* plane, Stamp first_live) const {
    const Stamp* const stamps = plane + first;
    Stamp latest = 0;
    Stamp differences = 0;
    for (std::uint32_t index = 0; index < count; ++index) {
      latest = std::max(latest, stamps[index]);
      differences |= seen_from(static_cast<int>(index), stamps[index]) ^ stamps[0];
    }
    return count != 0 && (latest < first_live || differences == 0);
  }
};

inline void fit_cells(Shadow& shadow, const Access& access) {
  const std::uint32_t edges = access.unused_bytes ^ access.unused_bytes << 1;
  std::uint32_t multiples = access.bytes;
  for (const int edge : LanesOf{edges})
    multiples |= edge;
  shadow.narrow_cells_to(multiples & -multiples);
}

} // namespace weft::machine::cells
