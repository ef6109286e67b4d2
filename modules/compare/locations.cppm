// Counts where mismatches lie. It takes up to 64 of a row at once, and works by their runs.
module;
#include <weft/attributes.hpp>
export module weft.compare:locations;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :comparison;

namespace weft {

struct WholeAxis {
  FastDivisor<std::uint64_t> stride;
  FastDivisor<std::uint64_t> length;
  std::uint32_t bin_shift = 0;
  std::uint32_t cell_shift = 0; ///< From an index to its cell, if the map shows this axis.

  [[nodiscard]] WEFT_INLINE Index index_at(Index position) const {
    return static_cast<Index>(static_cast<std::uint64_t>(position) / stride % length);
  }
};

/// Takes flat positions in the whole tensor apart.
struct WholeAxes {
  WholeAxis axes[max_compared_rank];
  std::uint32_t rank;
  std::uint32_t row_axis = 0;   ///< The one along which the kernel reads.
  bool counts_diagonal = false; ///< Of the last two axes.

  /// `step` is from the position of one element that the kernel reads to that of the next.
  WholeAxes(std::span<const Index> shape, Index step);
};

/// Returns a mask of `count` bits, or of all if there are not so many. `count` is positive.
constexpr std::uint64_t lowest_bits(Index count) { return ~std::uint64_t{0} >> std::max<Index>(64 - count, 0); }

/// `bits` is not zero.
constexpr std::uint32_t highest_bit(std::uint64_t bits) { return 63 - __builtin_clzll(bits); }

/// Mismatches whose indices differ only along the row axis.
struct RowMismatches {
  Index position;      ///< Of an element of the row,
  Index column;        ///< and its index along that axis.
  std::uint64_t wrong; ///< A bit for each index from there on.

  [[nodiscard]] constexpr Index first() const { return column + __builtin_ctzll(wrong); }
  [[nodiscard]] constexpr Index last() const { return column + highest_bit(wrong); }
};

/// The first and last index of a mismatch along one axis.
struct IndexRange {
  Index first = std::numeric_limits<Index>::max();
  Index last = -1;

  static constexpr IndexRange of(const IndexRange& a, const IndexRange& b) {
    return {std::min(a.first, b.first), std::max(a.last, b.last)};
  }
};

/// All integers, combined by atomics, so the order of the threads and blocks does not matter.
/// The counters of each axis follow the object in memory, so that it takes only what the rank needs.
template <std::signed_integral Count>
struct MismatchLocations {
  /// Along the row axis, each counter holds its difference from the one before, so a run changes only those at its
  /// ends.
  struct AxisCounters {
    Count bins[axis_bins + 2]; ///< Unused where they would equal the residues.
    Count residues[axis_bins];
  };

  Index first[listed_mismatches];
  std::uint64_t map[map_rows];
  Count tallies[tally_count];

  [[nodiscard]] WEFT_INLINE AxisCounters& counters(std::uint32_t axis) {
    return reinterpret_cast<AxisCounters*>(this + 1)[axis];
  }

  /// Empties the list of the first, and keeps positions from `limit` on out of it.
  constexpr void list_below(Index limit) {
    for (Index& position : first)
      position = limit;
  }

  [[nodiscard]] WEFT_INLINE Index listed_below() const {
    return __atomic_load_n(first + listed_mismatches - 1, __ATOMIC_RELAXED);
  }

  /// `wrong` has a bit for `position`, and for each step from there along the row axis and on into the next rows.
  /// `box` is the thread's own, because in shared memory a warp would fight over each new last row.
  WEFT_INLINE void note(const WholeAxes& whole, Index position, std::uint64_t wrong, IndexRange* box) {
    const WholeAxis& along = whole.axes[whole.row_axis];
    const auto stride = static_cast<Index>(along.stride.divisor());
#pragma nounroll
    for (std::uint64_t rest = wrong; rest != 0 && offer(position + __builtin_ctzll(rest) * stride);)
      rest &= rest - 1;

#pragma nounroll
    for (Index column = along.index_at(position); wrong != 0; column = 0) {
      const Index in_row = static_cast<Index>(along.length.divisor()) - column;
      if (const std::uint64_t part = wrong & lowest_bits(in_row); part != 0)
        note_row(whole, {position, column, part}, box);
      wrong = in_row < 64 ? wrong >> in_row : 0;
      position += in_row * stride;
    }
  }

  /// Adds a block's findings, of which each of its threads brings a part.
  WEFT_INLINE void add_part(std::uint32_t thread, std::uint32_t rank, MismatchLocations<std::int32_t>& block) {
    static_assert(axis_bins == detail::block_threads, "each thread adds one bin");
#pragma nounroll
    for (std::uint32_t axis = 0; axis < rank; ++axis) {
      if (block.counters(axis).bins[thread] != 0)
        atomic_add(counters(axis).bins + thread, block.counters(axis).bins[thread]);
      if (block.counters(axis).residues[thread] != 0)
        atomic_add(counters(axis).residues + thread, block.counters(axis).residues[thread]);
    }
    if (thread < map_rows && block.map[thread] != 0)
      detail::atomic_or(map + thread, block.map[thread]);
    if (thread < listed_mismatches)
      offer(block.first[thread]);
    if (thread < tally_count)
      atomic_add(tallies + thread, block.tallies[thread]);
  }

  void report(const WholeAxes& whole, ComparisonCore& core, AxisCounts* axes) {
    for (std::size_t tally = 0; tally < tally_count; ++tally)
      core.tallies[tally] = tallies[tally];
    __builtin_memcpy(core.map.data(), map, sizeof map);
    for (std::uint32_t axis = 0; axis < whole.rank; ++axis) {
      read_counts(whole.axes[axis].bin_shift > 0 ? counters(axis).bins : counters(axis).residues,
                  axis == whole.row_axis, axes[axis].bins);
      read_counts(counters(axis).residues, axis == whole.row_axis, axes[axis].residues);
    }
  }

private:
  static void read_counts(const Count* counters, bool are_differences, Index* counts) {
    Index before = 0;
#pragma nounroll
    for (std::uint32_t at = 0; at < axis_bins; ++at)
      before = counts[at] = counters[at] + (are_differences ? before : 0);
  }

  /// Each slot keeps the smaller position and passes the larger on, which leaves the smallest in order whatever the
  /// timing. Returns false if the list is already full of smaller ones.
  WEFT_INLINE bool offer(Index position) {
    std::size_t slot = 0;
#pragma nounroll
    for (; slot < listed_mismatches && position < listed_below(); ++slot)
      position = std::max(position, lower(first[slot], position));
    return slot > 0;
  }

  /// `atomic_min`, except that a thread stops trying once another has gone lower.
  WEFT_INLINE static Index lower(Index& slot, Index value) {
    Index seen = __atomic_load_n(&slot, __ATOMIC_RELAXED);
    while (value < seen && !__scoped_atomic_compare_exchange_n(&slot, &seen, value, true, __ATOMIC_RELAXED,
                                                               __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE)) {
    }
    return seen;
  }

  WEFT_INLINE void note_row(const WholeAxes& whole, const RowMismatches& row, IndexRange* box) {
    if (whole.counts_diagonal)
      if (const int count = on_diagonal(whole, row); count > 0)
        atomic_add(tallies + diagonal_tally, count);

    // The cells of the map that the mismatches touch along the last two axes.
    std::uint64_t rows = 1;
    std::uint64_t columns = 1;
#pragma nounroll
    for (std::uint32_t axis = 0; axis < whole.rank; ++axis) {
      const WholeAxis& along = whole.axes[axis];
      rows = columns;
      if (axis == whole.row_axis) {
        box[axis] = IndexRange::of(box[axis], {row.first(), row.last()});
        columns = count_runs(axis, along, row);
      } else {
        const Index index = along.index_at(row.position);
        box[axis] = IndexRange::of(box[axis], {index, index});
        columns = count_at(axis, along, index, std::popcount(row.wrong));
      }
    }
#pragma nounroll
    for (; rows != 0; rows &= rows - 1)
      if (std::uint64_t* const cells = map + __builtin_ctzll(rows);
          (columns & ~__atomic_load_n(cells, __ATOMIC_RELAXED)) != 0)
        detail::atomic_or(cells, columns);
  }

  WEFT_INLINE static int on_diagonal(const WholeAxes& whole, const RowMismatches& row) {
    const Index down = whole.axes[whole.rank - 2].index_at(row.position);
    const Index across = whole.axes[whole.rank - 1].index_at(row.position);
    if (whole.row_axis + 2 < whole.rank)
      return down == across ? std::popcount(row.wrong) : 0;
    const Index bit = whole.row_axis + 1 == whole.rank ? down - across : across - down;
    return bit >= 0 && bit < 64 ? static_cast<int>(row.wrong >> bit & 1) : 0;
  }

  /// Returns the bit of the index's cell.
  WEFT_INLINE std::uint64_t count_at(std::uint32_t axis, const WholeAxis& along, Index index, Count count) {
    if (along.bin_shift > 0)
      atomic_add(counters(axis).bins + (index >> along.bin_shift), count);
    atomic_add(counters(axis).residues + (index & (axis_bins - 1)), count);
    return std::uint64_t{1} << (index >> along.cell_shift);
  }

  /// Returns the bits of the cells that the runs touch.
  WEFT_INLINE std::uint64_t count_runs(std::uint32_t axis, const WholeAxis& along, const RowMismatches& row) {
    const auto add_to_bins = [&](Index index, Index here, Index after) WEFT_INLINED {
      Count* const bin = counters(axis).bins + (index >> along.bin_shift);
      atomic_add(bin, static_cast<Count>(here));
      atomic_add(bin + 1, static_cast<Count>(after));
    };
    const Index bin_length = Index{1} << along.bin_shift;
    // The threads of a warp share a long bin, and their atomics on it take turns.
    const bool in_one_bin = along.bin_shift > 0 && (row.first() ^ row.last()) < bin_length;
    if (in_one_bin)
      add_to_bins(row.first(), std::popcount(row.wrong), -std::popcount(row.wrong));

    const auto count_from = [&](Index index, Count sign) WEFT_INLINED {
      atomic_add(counters(axis).residues + (index & (axis_bins - 1)), sign);
      if (const Index skipped = index & (bin_length - 1); along.bin_shift > 0 && !in_one_bin)
        add_to_bins(index, sign * (bin_length - skipped), sign * skipped);
    };
    std::uint64_t cells = 0;
#pragma nounroll
    for (std::uint64_t rest = row.wrong; rest != 0;) {
      const std::uint64_t carried = rest + (rest & -rest); // the carry clears the lowest run, and stops at its end
      const Index begin = row.column + __builtin_ctzll(rest);
      const Index end = row.column + std::countr_zero(carried);
      rest &= carried;
      count_from(begin, 1);
      count_from(end, -1);
      if ((begin ^ end) >= axis_bins)
        atomic_add(counters(axis).residues, 1); // it wraps around
      cells |=
          (std::uint64_t{2} << ((end - 1) >> along.cell_shift)) - (std::uint64_t{1} << (begin >> along.cell_shift));
    }
    return cells;
  }
};

} // namespace weft
