// The second pass of a comparison, which runs only after a mismatch and finds out where they lie.
module;
#include <weft/attributes.hpp>
export module weft.testing:locate_errors;
import weft.prelude.standard;
import weft.algorithm;
import :comparison;
import :index_keys;
import :pair_reader;
import :tolerance;

namespace weft {

using detail::Block;
using detail::block_threads;

struct WorstMismatch {
  double error = -1;
  Index key = 0;

  static constexpr WorstMismatch of(const WorstMismatch& a, const WorstMismatch& b) {
    const bool is_worse = b.key < a.key ? b.error >= a.error : b.error > a.error;
    return {is_worse ? b.error : a.error, is_worse ? b.key : a.key};
  }
};

/// All integers, combined by atomics, so the order of the blocks does not matter.
template <std::size_t Rank, class Count>
struct Whereabouts {
  Index first_keys[listed_mismatches];
  Index lowest[Rank + 1];
  Index highest[Rank + 1];
  Count zero_actuals;
  Count bins[Rank + 1][axis_bins];
  Count residues[Rank + 1][axis_bins];
  std::uint32_t map[map_rows * map_columns];

  static constexpr Index no_key = std::numeric_limits<Index>::max();

  /// Sets what does not start as zero.
  constexpr void start() {
    for (Index& key : first_keys)
      key = no_key;
    for (Index& index : lowest)
      index = no_key;
  }

  /// Each slot keeps the smaller key and passes the larger on, which leaves the smallest in order whatever the timing.
  WEFT_INLINE void offer(Index key) {
#pragma nounroll
    for (std::size_t slot = 0; slot < listed_mismatches && would_list(key); ++slot)
      key = std::max(key, lower(first_keys[slot], key));
  }

  [[nodiscard]] WEFT_INLINE bool would_list(Index key) const {
    return key < __atomic_load_n(first_keys + listed_mismatches - 1, __ATOMIC_RELAXED);
  }

  /// `atomic_min`, except that a thread stops trying once another has gone lower.
  WEFT_INLINE static Index lower(Index& slot, Index key) {
    Index seen = __atomic_load_n(&slot, __ATOMIC_RELAXED);
    while (key < seen && !__scoped_atomic_compare_exchange_n(&slot, &seen, key, true, __ATOMIC_RELAXED,
                                                             __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE)) {
    }
    return seen;
  }
};

template <class Reader, std::size_t Rank>
struct LocateKernel {
  using Local = Whereabouts<Rank, std::uint32_t>;
  static constexpr std::size_t shared_bytes = std::max(sizeof(Local), block_threads * sizeof(WorstMismatch));
  static_assert(shared_bytes <= 48 << 10, "compare takes ranks up to 20");

  static constexpr std::uint32_t resident_blocks = Reader::resident_blocks;
  static constexpr std::uint32_t other_axes = std::max<std::size_t>(Rank, 1) - 1;

  Reader reader;
  IndexKeys<Rank> keys;
  Whereabouts<Rank, std::uint64_t>* found;
  WorstMismatch* worst; ///< One for each block.

  /// Holds back a count while its counter stays the same, because a warp's atomics on one address take turns.
  struct Tally {
    std::uint32_t counter = 0;
    std::uint32_t count = 0;

    WEFT_INLINE void add(std::uint32_t* counters, std::uint32_t next, std::uint32_t more) {
      if (next != counter && count > 0)
        atomic_add(counters + counter, std::exchange(count, 0));
      counter = next;
      count += more;
    }
  };

  WEFT_INLINE void operator()(const Block& block) const {
    Local& local = *block.shared<Local>();
    Block::each_thread([&](std::uint32_t thread) {
      for (std::uint32_t word = thread; word < sizeof local / 4; word += block_threads)
        __builtin_memset(block.shared() + std::size_t{4} * word, 0, 4);
    });
    Block::barrier();
    Block::each_thread([&](std::uint32_t thread) {
      if (thread == 0)
        local.start();
    });
    Block::barrier();

    detail::PerThread<detail::Slot<WorstMismatch>> own_worst;
    const Index share = round_up(ceil_div(reader.traversal.packets, block.count()), block_threads);
    const Index begin = block.index() * share;
    Block::each_thread([&](std::uint32_t thread) WEFT_INLINED {
      own_worst[thread].value = search(begin + thread, std::min(begin + share, reader.traversal.packets), local);
    });
    Block::barrier();
    Block::each_thread([&](std::uint32_t thread) { publish(thread, local); });
    Block::barrier();
    detail::combine_in_block(block, own_worst, block_threads, 1, WorstMismatch::of);
    Block::each_thread([&](std::uint32_t thread) {
      if (thread == 0)
        worst[block.index()] = own_worst[thread].value;
    });
  }

  /// One thread's account of an axis. It holds keys that are cut down to the axis's field.
  struct AxisNotes {
    Index lowest = Local::no_key;
    Index highest = 0;
    Tally bins;

    WEFT_INLINE void include(Index low, Index high) {
      lowest = std::min(lowest, low);
      highest = std::max(highest, high);
    }
  };

  /// Along the other axes, a thread holds back its count while the index stays the same.
  struct Notes {
    AxisNotes row;
    AxisNotes others[Rank + 1];
    std::uint32_t held[Rank + 1]{};
    Index held_key = 0;
  };

  /// The `at`th axis that is not the row's.
  [[nodiscard]] WEFT_INLINE std::size_t other_axis(std::size_t at) const { return at < keys.row_axis ? at : at + 1; }

  WEFT_INLINE void release(std::size_t at, Notes& notes, Local& local) const {
    const AxisField& field = keys.fields[other_axis(at)];
    const std::uint32_t count = std::exchange(notes.held[at], 0);
    if (count == 0)
      return;
    notes.others[at].include(notes.held_key & field.bits, notes.held_key & field.bits);
    notes.others[at].bins.add(local.bins[other_axis(at)], field.bin(notes.held_key), count);
    atomic_add(local.residues[other_axis(at)] + field.residue(notes.held_key), count);
  }

  /// Notes the mismatches of a packet, whose first element has `key`. `wrong` has a bit for each lane.
  WEFT_INLINE void note(Index key, std::uint32_t wrong, Notes& notes, Local& local) const {
    const Index key_stride = reader.traversal.x.strides[4];
    const auto each_wrong_key = [&](const auto& visit) WEFT_INLINED {
#pragma nounroll
      for (std::uint32_t rest = wrong; rest != 0; rest &= rest - 1)
        visit(key + std::countr_zero(rest) * key_stride);
    };
    const std::uint32_t count = std::popcount(wrong);
    const Index front = key + static_cast<std::uint32_t>(__builtin_ctz(wrong)) * key_stride;
    const Index back = key + static_cast<std::uint32_t>(31 - __builtin_clz(wrong)) * key_stride;
    const Index low = key_stride < 0 ? back : front;
    const Index high = key_stride < 0 ? front : back;
    if (local.would_list(low)) [[unlikely]]
      each_wrong_key([&](Index one) { local.offer(one); });

    const AxisField& field = keys.fields[keys.row_axis];
    notes.row.include(low & field.bits, high & field.bits);
    if (((low ^ high) & keys.coarse_bits) == 0) {
      local.map[keys.cell(low)] = 1;
      notes.row.bins.add(local.bins[keys.row_axis], field.bin(low), count);
    } else {
      each_wrong_key([&](Index one) {
        local.map[keys.cell(one)] = 1;
        atomic_add(local.bins[keys.row_axis] + field.bin(one), 1);
      });
    }
    const std::uint32_t residue = field.residue(key);
    const std::uint32_t direction = key_stride < 0 ? -1 : 1;
    detail::each_lane<Reader::width>(Reader::width, [&](std::uint32_t lane) WEFT_INLINED {
      atomic_add(local.residues[keys.row_axis] + (residue + lane * direction) % axis_bins, wrong >> lane & 1);
    });

    detail::each_lane<Rank>(other_axes, [&](std::uint32_t at) WEFT_INLINED {
      if (((key ^ notes.held_key) & keys.fields[other_axis(at)].bits) != 0)
        release(at, notes, local);
      notes.held[at] += count;
    });
    notes.held_key = key;
  }

  WEFT_INLINE void close(std::size_t axis, AxisNotes& notes, Local& local) const {
    if (notes.lowest == Local::no_key)
      return;
    notes.bins.add(local.bins[axis], axis_bins, 0);
    Local::lower(local.lowest[axis], keys.along(axis, notes.lowest));
    if (const Index highest = keys.along(axis, notes.highest);
        highest > __atomic_load_n(local.highest + axis, __ATOMIC_RELAXED))
      detail::atomic_max(local.highest + axis, highest);
  }

  WEFT_INLINE WorstMismatch search(Index first, Index end, Local& local) const {
    WorstMismatch own;
    std::uint32_t zeros = 0;
    Notes notes;
    const Index key_stride = reader.traversal.x.strides[4];
    reader.for_each(first, end, [&](const Reader::Packets& packets) WEFT_INLINED {
      std::uint32_t wrong = 0;
      std::uint32_t worst_lane = 0;
      double worst_error = -1;
      reader.judge_each(
          packets, [&](std::uint32_t lane, const auto& a, const auto&, const Verdict& verdict) WEFT_INLINED {
            const bool is_worse =
                !verdict.passes && (key_stride < 0 ? verdict.error >= worst_error : verdict.error > worst_error);
            worst_error = is_worse ? verdict.error : worst_error;
            worst_lane = is_worse ? lane : worst_lane;
            wrong |= verdict.passes ? 0 : 1U << lane;
            zeros += !verdict.passes && detail::absolute_value(a) == 0 ? 1 : 0;
          });
      if (wrong == 0)
        return;
      own = WorstMismatch::of(own, {worst_error, packets.key + worst_lane * key_stride});
      note(packets.key, wrong, notes, local);
    });

    close(keys.row_axis, notes.row, local);
    detail::each_lane<Rank>(other_axes, [&](std::uint32_t at) WEFT_INLINED {
      release(at, notes, local);
      close(other_axis(at), notes.others[at], local);
    });
    if (zeros > 0)
      atomic_add(&local.zero_actuals, zeros);
    return own;
  }

  WEFT_INLINE void publish(std::uint32_t thread, const Local& local) const {
    static_assert(axis_bins == block_threads, "each thread publishes one bin");
    if (local.first_keys[0] == Local::no_key)
      return;
    for (std::size_t axis = 0; axis < Rank; ++axis) {
      if (local.bins[axis][thread] > 0)
        atomic_add(found->bins[axis] + thread, local.bins[axis][thread]);
      if (local.residues[axis][thread] > 0)
        atomic_add(found->residues[axis] + thread, local.residues[axis][thread]);
    }
    for (std::uint32_t cell = thread; cell < map_rows * map_columns; cell += block_threads)
      if (local.map[cell] != 0)
        detail::atomic_max(found->map + cell, 1);
    if (thread < listed_mismatches)
      found->offer(local.first_keys[thread]);
    if (thread < Rank) {
      detail::atomic_min(found->lowest + thread, local.lowest[thread]);
      detail::atomic_max(found->highest + thread, local.highest[thread]);
    }
    if (thread == 0)
      atomic_add(&found->zero_actuals, local.zero_actuals);
  }
};

} // namespace weft
