// The first pass of a comparison, which counts and sums the errors.
module;
#include <weft/attributes.hpp>
export module weft.compare:measure_errors;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :comparison;
import :pair_reader;
import :verdict;

namespace weft {

using detail::Block;
using detail::block_threads;

/// Each block leaves its sums for the host to add in order, so the result is the same on every run.
struct MeasurePlan {
  // The counters of each thread lie in shared memory, where a run-time index is free.
  enum Counter : std::uint8_t {
    actual_nans = ErrorStatistics::ulp_buckets,
    expected_nans,
    actual_infinities,
    expected_infinities,
    not_finite,
    mismatches,
    refuting_threads, ///< Those that met an element for which a zero would have failed.
    counters
  };

  /// The largest values so far. None is negative, so their bits sort as they do.
  enum Record : std::uint8_t { largest_error, largest_relative, largest_expected, largest_share, records };

  struct Squares {
    double errors = 0;
    double expected = 0;
  };

  struct Sums {
    Squares squares;
    double largest[records]{};
  };

  static constexpr std::uint32_t most_steps = 1 << (ErrorStatistics::ulp_buckets - 2);
  static constexpr std::size_t shared_bytes = block_threads * std::max(sizeof(Sums), counters * sizeof(std::uint32_t));

  PairReader reader;
  Squares* squares;      ///< One for each block.
  std::uint64_t* totals; ///< One for each counter, and then the bits of each record.
};

/// A test by the sign of a difference, which is this word's top bit, takes fewer instructions than a comparison.
WEFT_INLINE std::uint32_t top_word(double margin) {
  return static_cast<std::uint32_t>(std::bit_cast<std::uint64_t>(margin) >> 32);
}

/// What one thread has found so far.
struct ThreadMeasures {
  MeasurePlan::Sums sums;
  std::uint32_t* counts;
  std::uint32_t least_steps; ///< With fewer, an element cannot break the record of the share.
  std::uint32_t wrong = 0;
  bool refutes_zeros = false;
  bool has_record = false; ///< In the latest packet, perhaps.

  [[nodiscard]] WEFT_INLINE std::uint32_t& count(std::uint32_t counter) const {
    return counts[counter * block_threads];
  }

  /// For the largest of several finite values. If a zero would fail for any of them, it would for that.
  WEFT_INLINE void note_largest_expected(double size, const Rule& rule) {
    sums.largest[MeasurePlan::largest_expected] = std::max(sums.largest[MeasurePlan::largest_expected], size);
    refutes_zeros |= size > rule.allowed(size) && size > rule.near_zero;
  }
};

/// What a judge keeps from packet to packet, beside the `ThreadMeasures`. See `ClosePackets`.
template <class Judge>
struct TallyOf {
  WEFT_INLINE void learn(const Rule& /*rule*/, const ThreadMeasures& /*own*/) {}
  WEFT_INLINE void add_to(ThreadMeasures& /*own*/, const Rule& /*rule*/) const {}
};
template <class Judge>
  requires requires { typename Judge::Tally; }
struct TallyOf<Judge> : Judge::Tally {};

template <class Judge>
struct MeasureKernel : MeasurePlan {
  static constexpr std::uint32_t resident_blocks = Judge::resident_blocks;
  Judge judge;

  WEFT_INLINE void operator()(const Block& block) const {
    auto* const counts = block.shared<std::uint32_t>();
    detail::PerThread<detail::Slot<Sums>> partial;
    Block::each_thread([&](std::uint32_t thread) WEFT_INLINED {
      for (std::uint32_t counter = 0; counter < counters; ++counter)
        counts[counter * block_threads + thread] = 0;
      partial[thread].value = measure(Index{block.index()} * block_threads + thread, counts + thread);
    });
    Block::barrier();
    Block::each_thread([&](std::uint32_t thread) {
      constexpr std::uint32_t part = 32;
      static_assert(counters <= part);
      const std::uint32_t counter = thread % part;
      if (counter >= counters)
        return;
      std::uint64_t total = 0;
      // XOR spreads the threads over the banks.
      for (std::uint32_t other = 0; other < part; ++other)
        total += counts[counter * block_threads + (other ^ thread)];
      if (total > 0)
        atomic_add(totals + counter, total);
    });
    Block::barrier();
    detail::combine_in_block(block, partial, block_threads, combined);
    Block::each_thread([&](std::uint32_t thread) {
      if (thread != 0)
        return;
      const Sums& all = partial[thread].value;
      squares[block.index()] = all.squares;
      detail::each_lane<records>(records, [&](std::uint32_t which) {
        detail::atomic_max(totals + counters + which, std::bit_cast<std::uint64_t>(all.largest[which]));
      });
    });
  }

  static constexpr Sums combined(const Sums& a, const Sums& b) {
    return {{a.squares.errors + b.squares.errors, a.squares.expected + b.squares.expected},
            {std::max(a.largest[0], b.largest[0]), std::max(a.largest[1], b.largest[1]),
             std::max(a.largest[2], b.largest[2]), std::max(a.largest[3], b.largest[3])}};
  }

  [[nodiscard]] WEFT_INLINE double record(std::uint32_t which) const {
    return std::bit_cast<double>(__atomic_load_n(totals + counters + which, __ATOMIC_RELAXED));
  }

  WEFT_INLINE static std::uint32_t counted_steps(const Verdict& verdict) {
    return static_cast<std::uint32_t>(std::min<std::uint64_t>(verdict.ulps, most_steps));
  }

  /// Returns the fewest ULPs with which an element can use more than that share of the rule's.
  [[nodiscard]] WEFT_INLINE std::uint32_t steps_above(double share) const {
    const auto allowed = static_cast<double>(reader.rule.tolerance.ulps);
    return allowed > 0 ? static_cast<std::uint32_t>(std::min<double>(share * allowed + (1 - 0x1p-20), most_steps)) : 0;
  }

  /// The signs are exact, so the records do not depend on the order.
  WEFT_INLINE static bool may_break(const double (&largest)[records], std::uint32_t least_steps,
                                    const Verdict& verdict) {
    const double error = verdict.error;
    const bool is_relative_record = __builtin_signbit(detail::fused(largest[largest_relative], verdict.size, -error));
    const bool is_past_share = __builtin_signbit(detail::fused(largest[largest_share], verdict.allowed, -error));
    const bool has_more_steps = counted_steps(verdict) >= least_steps;
    const bool is_other_record = error > largest[largest_error] || verdict.size > largest[largest_expected];
    return is_relative_record || (is_past_share && has_more_steps) || is_other_record;
  }

  /// Judges a packet again, an element at a time. Dividing in the main loop would cost it the registers that it needs.
  WEFT_INLINE void raise(double (&largest)[records], Index packet) const {
    const auto raise_by = [&](std::uint32_t, const auto&, const auto&, const Verdict& verdict) WEFT_INLINED {
      if (!verdict.finite || !may_break(largest, 0, verdict))
        return;
      largest[largest_error] = std::max(largest[largest_error], verdict.error);
      largest[largest_expected] = std::max(largest[largest_expected], verdict.size);
      if (verdict.size > 0 && verdict.error > 0)
        largest[largest_relative] = std::max(largest[largest_relative], verdict.error / verdict.size);
      largest[largest_share] = __builtin_fmax(largest[largest_share], share_of_allowance(verdict, reader.rule));
    };
    PairPlace place = reader.map(packet);
#pragma nounroll
    for (std::uint32_t left = place.count; left > 0; --left) {
      place.count = 1;
      judge.judge_each(place, reader.map.x.strides, reader.rule, raise_by);
      for (std::size_t operand = 0; operand < pair_operands; ++operand)
        place.addresses[operand] += reader.map.x.strides[operand];
    }

    // All threads learn from the records of a few, and so seldom come here again.
    detail::each_lane<records>(records, [&](std::uint32_t which) WEFT_INLINED {
      const double known = record(which);
      if (largest[which] > known && packet % 64 == 0)
        detail::atomic_max(totals + counters + which, std::bit_cast<std::uint64_t>(largest[which]));
      largest[which] = std::max(largest[which], known);
    });
  }

  WEFT_INLINE void note(ThreadMeasures& own, const auto& a, const auto& e, const Verdict& verdict) const {
    double (&largest)[records] = own.sums.largest;
    own.wrong += verdict.passes ? 0 : 1;
    if (!verdict.finite) [[unlikely]] {
      ++own.count(not_finite);
      own.count(actual_nans) += detail::is_nan(a) ? 1 : 0;
      own.count(expected_nans) += detail::is_nan(e) ? 1 : 0;
      own.count(actual_infinities) += detail::is_infinite(a) ? 1 : 0;
      own.count(expected_infinities) += detail::is_infinite(e) ? 1 : 0;
      if (detail::is_nan(e) || detail::is_infinite(e))
        own.refutes_zeros = true;
      else
        largest[largest_expected] = std::max(largest[largest_expected], detail::absolute_value(e));
      return;
    }
    ++own.count(std::bit_width(counted_steps(verdict)));
    Squares& sums = own.sums.squares;
    sums = {detail::fused(verdict.error, verdict.error, sums.errors),
            detail::fused(verdict.size, verdict.size, sums.expected)};
    own.refutes_zeros |= verdict.size > verdict.allowed && verdict.size > reader.rule.near_zero;
    own.has_record |= may_break(largest, own.least_steps, verdict);
  }

  WEFT_INLINE Sums measure(Index first, std::uint32_t* counts) const {
    const Sums known{
        {}, {record(largest_error), record(largest_relative), record(largest_expected), record(largest_share)}};
    ThreadMeasures own{known, counts, steps_above(known.largest[largest_share])};
    const Index* const strides = reader.map.x.strides;
    TallyOf<Judge> tally;
    tally.learn(reader.rule, own);
    constexpr bool has_bounds = requires { requires Judge::has_bounds; };
    reader.for_each<has_bounds>(first, reader.map.packets, [&](Index packet, const PairPlace& place) WEFT_INLINED {
      own.has_record = false;
      bool is_measured = false;
      if constexpr (requires { judge.measure_packet(place, strides, reader.rule, own, tally); })
        is_measured = judge.measure_packet(place, strides, reader.rule, own, tally);
      if (!is_measured)
        judge.judge_each(place, strides, reader.rule,
                         [&](std::uint32_t, const auto&... judged) WEFT_INLINED { note(own, judged...); });
      if (own.has_record) [[unlikely]] {
        raise(own.sums.largest, packet);
        own.least_steps = steps_above(own.sums.largest[largest_share]);
        tally.learn(reader.rule, own);
      }
    });
    tally.add_to(own, reader.rule);
    own.count(mismatches) = own.wrong;
    own.count(refuting_threads) = own.refutes_zeros ? 1 : 0;
    return own.sums;
  }
};

} // namespace weft
