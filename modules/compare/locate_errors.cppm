// The second pass of a comparison, which runs only after a mismatch and finds out where they lie.
//
// Decoding an index and counting it costs more than reading an element. So a block first marks a stretch of the
// tensor, with a bit for each element, and then each thread notes one word of neighbouring marks.
module;
#include <weft/attributes.hpp>
export module weft.compare:locate_errors;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :comparison;
import :pair_reader;
import :verdict;
import :locations;

namespace weft {

using detail::Block;
using detail::block_threads;

struct WorstMismatch {
  double error = -1;
  Index position = 0;

  static constexpr WorstMismatch of(const WorstMismatch& a, const WorstMismatch& b) {
    const bool is_worse = b.position < a.position ? b.error >= a.error : b.error > a.error;
    return {is_worse ? b.error : a.error, is_worse ? b.position : a.position};
  }
};

struct LocatePlan {
  struct Shared {
    std::uint32_t marks[2 * block_threads]; ///< In halves of words, whose atomics are faster.
    MismatchLocations<std::int32_t> locations;
  };

  struct Found {
    IndexRange box[max_compared_rank];
    Index furthest = std::numeric_limits<Index>::max(); ///< The first position with the largest share of its allowance.
    MismatchLocations<std::int64_t> locations;
  };

  /// Returns the size of a `Shared` or a `Found` with the counters that follow it.
  template <class Holder>
  static constexpr std::size_t bytes_of(std::size_t rank) {
    return sizeof(Holder) + rank * sizeof(typename decltype(Holder::locations)::AxisCounters);
  }

  [[nodiscard]] constexpr std::size_t shared_bytes() const {
    return std::max(
        {bytes_of<Shared>(whole.rank), block_threads * sizeof(WorstMismatch), block_threads * sizeof(IndexRange)});
  }

  PairReader reader;
  FastDivisor<std::uint64_t> tile_packets; ///< So many in turn are neighbours.
  WholeAxes whole;
  Found* found;
  WorstMismatch* worst; ///< One for each block.
  double largest_share; ///< As the first pass found it, or NaN if the largest error has it anyway.
};

static_assert(LocatePlan::bytes_of<LocatePlan::Shared>(max_compared_rank) <= 48 << 10,
              "a block has 48 KiB of shared memory");

template <class Judge>
struct LocateKernel : LocatePlan {
  static constexpr std::uint32_t width = Judge::width;
  static constexpr std::uint32_t word_packets = 64 / width;
  static constexpr std::uint32_t stretch_packets = word_packets * block_threads;
  static constexpr std::uint32_t resident_blocks = Judge::resident_blocks;
  using Boxes = detail::PerThread<detail::Slot<IndexRange[max_compared_rank]>>;

  Judge judge;

  WEFT_INLINE void operator()(const Block& block) const {
    Shared& shared = prepare(block);
    detail::PerThread<detail::Slot<WorstMismatch>> own_worst;
    detail::PerThread<std::uint32_t> tallies; // a byte for each, which holds the 64 elements of a stretch
    detail::PerThread<Index> furthest;
    Boxes own_box;
    Block::each_thread([&](std::uint32_t thread) {
      own_worst[thread].value = {};
      furthest[thread] = std::numeric_limits<Index>::max();
#pragma nounroll
      for (std::uint32_t axis = 0; axis < whole.rank; ++axis)
        own_box[thread].value[axis] = {};
    });
    const Index share = round_up(ceil_div(reader.map.packets, block.count()), block_threads);
    const Index end = std::min((block.index() + 1) * share, reader.map.packets);
#pragma nounroll
    for (Index begin = block.index() * share; begin < end; begin += stretch_packets) {
      Block::each_thread([&](std::uint32_t thread) WEFT_INLINED {
        reader.for_each(begin + thread, std::min(begin + stretch_packets, end),
                        [&](Index number, const PairPlace& place) WEFT_INLINED {
                          const std::uint32_t bit = static_cast<std::uint32_t>(number - begin) * width;
                          if (const std::uint32_t wrong =
                                  wrong_lanes(place, own_worst[thread].value, furthest[thread], tallies[thread]))
                            detail::atomic_or(shared.marks + bit / 32, wrong << bit % 32);
                        });
      });
      Block::barrier();
      Block::each_thread([&](std::uint32_t thread) WEFT_INLINED {
        std::uint32_t* const halves = shared.marks + std::size_t{2} * thread;
        const std::uint64_t marks = halves[0] | std::uint64_t{halves[1]} << 32;
        halves[0] = halves[1] = 0;
        note(begin + Index{thread} * word_packets, marks, shared.locations, own_box[thread].value);
        detail::each_lane<diagonal_tally>(diagonal_tally, [&](std::uint32_t tally) WEFT_INLINED {
          if (const auto count = static_cast<std::int32_t>(tallies[thread] >> 8 * tally & 0xff); count > 0)
            atomic_add(shared.locations.tallies + tally, count);
        });
        tallies[thread] = 0;
      });
      Block::barrier();
    }

    Block::each_thread([&](std::uint32_t thread) {
      found->locations.add_part(thread, whole.rank, shared.locations);
      if (furthest[thread] < __atomic_load_n(&found->furthest, __ATOMIC_RELAXED))
        detail::atomic_min(&found->furthest, furthest[thread]);
    });
    Block::barrier();
    detail::combine_in_block(block, own_worst, block_threads, WorstMismatch::of);
    Block::each_thread([&](std::uint32_t thread) {
      if (thread == 0)
        worst[block.index()] = own_worst[thread].value;
    });
    publish_box(block, own_box);
  }

  WEFT_INLINE Shared& prepare(const Block& block) const {
    Shared& shared = *block.shared<Shared>();
    Block::each_thread([&](std::uint32_t thread) {
#pragma nounroll
      for (std::uint32_t word = thread; word < bytes_of<Shared>(whole.rank) / 4; word += block_threads)
        __builtin_memset(block.shared() + std::size_t{4} * word, 0, 4);
    });
    Block::barrier();
    Block::each_thread([&](std::uint32_t thread) {
      if (thread == 0)
        shared.locations.list_below(found->locations.listed_below());
    });
    Block::barrier();
    return shared;
  }

  WEFT_INLINE void publish_box(const Block& block, Boxes& own_box) const {
#pragma nounroll
    for (std::uint32_t axis = 0; axis < whole.rank; ++axis) {
      detail::PerThread<detail::Slot<IndexRange>> range;
      Block::each_thread([&](std::uint32_t thread) { range[thread].value = own_box[thread].value[axis]; });
      detail::combine_in_block(block, range, block_threads, IndexRange::of);
      Block::each_thread([&](std::uint32_t thread) {
        if (thread != 0)
          return;
        detail::atomic_min(&found->box[axis].first, range[thread].value.first);
        detail::atomic_max(&found->box[axis].last, range[thread].value.last);
      });
    }
  }

  /// From the position of one element of a packet to that of the next.
  [[nodiscard]] WEFT_INLINE Index step() const { return reader.map.x.strides[position_operand]; }

  /// Returns a bit for each wrong lane, and tallies them.
  WEFT_INLINE std::uint32_t wrong_lanes(const PairPlace& place, WorstMismatch& own_worst, Index& furthest,
                                        std::uint32_t& tallies) const {
    std::uint32_t wrong = 0;
    std::uint32_t worst_lane = 0;
    double worst_error = -1;
    const auto visit = [&](std::uint32_t lane, const auto& a, const auto& e, const Verdict& verdict) WEFT_INLINED {
      const bool is_worse =
          !verdict.passes && (step() < 0 ? verdict.error >= worst_error : verdict.error > worst_error);
      worst_error = is_worse ? verdict.error : worst_error;
      worst_lane = is_worse ? lane : worst_lane;
      wrong |= verdict.passes ? 0 : 1U << lane;
      const double size = detail::absolute_value(a);
      const std::uint32_t kinds = (size == 0 ? 1U << 8 * zero_tally : 0) |
                                  (size < verdict.size ? 1U << 8 * nearer_zero_tally : 0) |
                                  (real_part(a) < real_part(e) ? 1U << 8 * lower_tally : 0);
      tallies += verdict.passes ? 0 : kinds;
      // The product spares nearly every element the division.
      if (verdict.error >= largest_share * (1 - 0x1p-50) * verdict.allowed) [[unlikely]]
        if (const Index position = place.addresses[position_operand] + lane * step();
            position < furthest && !verdict.passes && verdict.finite &&
            share_of_allowance(verdict, reader.rule) >= largest_share)
          furthest = position;
    };
    judge.judge_each(place, reader.map.x.strides, reader.rule, visit);
    if (wrong != 0)
      own_worst = WorstMismatch::of(own_worst, {worst_error, place.addresses[position_operand] + worst_lane * step()});
    return wrong;
  }

  /// Cuts a word of marks at the ends of tiles, and notes each part in rising order.
  WEFT_INLINE void note(Index first_packet, std::uint64_t marks, MismatchLocations<std::int32_t>& noted,
                        IndexRange* box) const {
#pragma nounroll
    while (marks != 0) {
      const std::uint32_t bit = __builtin_ctzll(marks);
      const Index packet = first_packet + bit / width;
      const auto in_tile = static_cast<Index>((tile_packets.divisor() - packet % tile_packets) * width - bit % width);
      std::uint64_t part = marks >> bit & lowest_bits(in_tile);
      marks ^= part << bit;

      Index position = reader.map(packet).addresses[position_operand] + bit % width * step();
      if (step() < 0) {
        position += highest_bit(part) * step();
        part = __builtin_bitreverse64(part) >> (63 - highest_bit(part));
      }
      noted.note(whole, position, part, box);
    }
  }
};

} // namespace weft
