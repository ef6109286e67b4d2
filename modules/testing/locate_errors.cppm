// The second pass of a comparison, which runs only after a mismatch and finds out where they lie.
module;
#include <weft/attributes.hpp>
export module weft.testing:locate_errors;
import weft.prelude.standard;
import weft.algorithm;
import :comparison;
import :pair_reader;
import :tolerance;

namespace weft {

using detail::Block;
using detail::block_threads;

/// Packs an index into the bit fields of one number. Keys sort as indices do, and unpack without dividing.
template <std::size_t Rank>
struct IndexKeys {
  Strides<Rank> strides;
  Extent<Rank> masks;
  std::uint32_t shifts[Rank + 1]{};

  explicit IndexKeys(const Extent<Rank>& shape) {
    int bits = 0;
    for (std::size_t axis = Rank; axis-- > 0;) {
      const int width = std::bit_width(static_cast<std::uint64_t>(shape[axis] - 1));
      check(bits + width < 63, "compare: the shape {} is too large to locate mismatches in", shape);
      shifts[axis] = std::exchange(bits, bits + width);
      strides[axis] = Index{1} << shifts[axis];
      masks[axis] = (Index{1} << width) - 1;
    }
  }

  [[nodiscard]] constexpr Index along(std::size_t axis, Index key) const { return key >> shifts[axis] & masks[axis]; }
};

struct WorstMismatch {
  double error = -1;
  Index key = 0;

  static constexpr WorstMismatch of(const WorstMismatch& a, const WorstMismatch& b) {
    return b.error > a.error || (b.error == a.error && b.key < a.key) ? b : a;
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
    for (std::size_t slot = 0; slot < listed_mismatches && key != no_key; ++slot)
      key = std::max(key, detail::atomic_min(first_keys + slot, key));
  }
};

template <class Reader, std::size_t Rank>
struct LocateKernel {
  using Local = Whereabouts<Rank, std::uint32_t>;
  static constexpr std::size_t shared_bytes = std::max(sizeof(Local), block_threads * sizeof(WorstMismatch));
  static_assert(shared_bytes <= 48 << 10, "compare takes ranks up to 20");

  Reader reader;
  IndexKeys<Rank> keys;
  Extent<Rank> shape;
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

  WEFT_INLINE WorstMismatch search(Index first, Index end, Local& local) const {
    WorstMismatch own;
    std::uint32_t zeros = 0;
    Tally bins[Rank + 1];
    Tally residues[Rank + 1];
    Index lowest[Rank + 1];
    Index highest[Rank + 1]{};
    for (Index& index : lowest)
      index = Local::no_key;
    const Index key_stride = reader.traversal.x.strides[4];

#pragma nounroll
    for (Index packet = first; packet < end; packet += block_threads) {
      const auto place = reader.traversal(packet);
      std::uint32_t wrong = 0; // a bit for each lane
      reader.read(
          place, [](const auto&, const auto&) { return false; },
          [&](std::uint32_t lane, const auto& a, const auto&, const Verdict& verdict) WEFT_INLINED {
            if (verdict.passes)
              return;
            wrong |= 1U << lane;
            zeros += detail::absolute_value(a) == 0 ? 1 : 0;
            own = WorstMismatch::of(own, {verdict.error, place.addresses[4] + lane * key_stride});
          });
      if (wrong == 0)
        continue;

      const auto key_of = [&](int lane) { return place.addresses[4] + lane * key_stride; };
      const auto each_wrong_key = [&](const auto& visit) WEFT_INLINED {
        for (std::uint32_t rest = wrong; rest != 0; rest &= rest - 1)
          visit(key_of(std::countr_zero(rest)));
      };
      const Index front = key_of(std::countr_zero(wrong));
      const Index back = key_of(std::bit_width(wrong) - 1);
      if (std::min(front, back) < __atomic_load_n(&local.first_keys[listed_mismatches - 1], __ATOMIC_RELAXED))
        each_wrong_key([&](Index key) { local.offer(key); });

      // The axes above the highest bit in which the packet's keys differ, and below its stride, do not change in it.
      const auto changing =
          static_cast<std::uint64_t>((Index{1} << std::bit_width(static_cast<std::uint64_t>(front ^ back))) - 1) &
          -(key_stride & -key_stride);
      WEFT_UNROLL_ON_DEVICE
      for (std::size_t axis = 0; axis < Rank; ++axis) {
        const auto note = [&](Index key, std::uint32_t count) WEFT_INLINED {
          const Index index = keys.along(axis, key);
          lowest[axis] = std::min(lowest[axis], index);
          highest[axis] = std::max(highest[axis], index);
          bins[axis].add(local.bins[axis], static_cast<std::uint32_t>(index >> bin_shift(shape[axis], axis_bins)),
                         count);
          residues[axis].add(local.residues[axis], static_cast<std::uint32_t>(index) % axis_bins, count);
        };
        if (keys.along(axis, static_cast<Index>(changing)) == 0)
          note(front, std::popcount(wrong));
        else
          each_wrong_key([&](Index key) WEFT_INLINED { note(key, 1); });
      }
      if (cell_of(static_cast<Index>(changing)) == 0)
        local.map[cell_of(front)] = 1;
      else
        each_wrong_key([&](Index key) { local.map[cell_of(key)] = 1; });
    }

#pragma unroll
    for (std::size_t axis = 0; axis < Rank; ++axis)
      if (bins[axis].count > 0) {
        bins[axis].add(local.bins[axis], axis_bins, 0);
        residues[axis].add(local.residues[axis], axis_bins, 0);
        if (lowest[axis] < __atomic_load_n(local.lowest + axis, __ATOMIC_RELAXED))
          detail::atomic_min(local.lowest + axis, lowest[axis]);
        if (highest[axis] > __atomic_load_n(local.highest + axis, __ATOMIC_RELAXED))
          detail::atomic_max(local.highest + axis, highest[axis]);
      }
    if (zeros > 0)
      atomic_add(&local.zero_actuals, zeros);
    return own;
  }

  [[nodiscard]] WEFT_INLINE std::uint32_t cell_of([[maybe_unused]] Index key) const {
    Index cell = 0;
    if constexpr (Rank > 0)
      cell = keys.along(Rank - 1, key) >> bin_shift(shape[Rank - 1], map_columns);
    if constexpr (Rank > 1)
      cell += map_columns * (keys.along(Rank - 2, key) >> bin_shift(shape[Rank - 2], map_rows));
    return static_cast<std::uint32_t>(cell);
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
