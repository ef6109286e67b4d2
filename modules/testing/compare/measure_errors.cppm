// The first pass of a comparison, which counts and sums the errors.
module;
#include <weft/attributes.hpp>
export module weft.testing:measure_errors;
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
    counters
  };

  /// The largest values so far. None is negative, so their bits sort as they do.
  enum Record : std::uint8_t { largest_error, largest_relative, largest_expected, records };

  struct Squares {
    double errors = 0;
    double expected = 0;
  };

  struct Sums {
    Squares squares;
    double largest[records]{};
  };

  static constexpr std::size_t shared_bytes = block_threads * std::max(sizeof(Sums), counters * sizeof(std::uint32_t));

  PairReader reader;
  Squares* squares;      ///< One for each block.
  std::uint64_t* totals; ///< One for each counter, and then the bits of each record.
};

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
      if (thread >= counters)
        return;
      std::uint64_t total = 0;
      // XOR spreads the threads over the banks.
      for (std::uint32_t other = 0; other < block_threads; ++other)
        total += counts[thread * block_threads + (other ^ thread)];
      if (total > 0)
        atomic_add(totals + thread, total);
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
             std::max(a.largest[2], b.largest[2])}};
  }

  [[nodiscard]] WEFT_INLINE double record(std::uint32_t which) const {
    return std::bit_cast<double>(__atomic_load_n(totals + counters + which, __ATOMIC_RELAXED));
  }

  WEFT_INLINE static void raise(double (&largest)[records], double error, double size) {
    // The sign is exact, so the result does not depend on the order.
    const bool is_relative_record = __builtin_signbit(detail::fused(largest[largest_relative], size, -error));
    const bool is_other_record = error > largest[largest_error] || size > largest[largest_expected];
    if (!is_relative_record && !is_other_record) [[likely]]
      return;
    largest[largest_error] = std::max(largest[largest_error], error);
    largest[largest_expected] = std::max(largest[largest_expected], size);
    if (is_relative_record && size > 0)
      largest[largest_relative] = std::max(largest[largest_relative], error / size);
  }

  WEFT_INLINE Sums measure(Index first, std::uint32_t* counts) const {
    // A thread starts from the records of earlier blocks, and so seldom breaks one.
    Sums own{{}, {record(largest_error), record(largest_relative), record(largest_expected)}};
    std::uint32_t wrong = 0;
    const auto count = [counts](std::uint32_t counter, bool happened = true) {
      counts[counter * block_threads] += happened ? 1 : 0;
    };
    const auto note = [&](std::uint32_t, const auto& a, const auto& e, const Verdict& verdict) WEFT_INLINED {
      wrong += verdict.passes ? 0 : 1;
      if (!verdict.finite) [[unlikely]] {
        count(not_finite);
        count(actual_nans, detail::is_nan(a));
        count(expected_nans, detail::is_nan(e));
        count(actual_infinities, detail::is_infinite(a));
        count(expected_infinities, detail::is_infinite(e));
        return;
      }
      count(std::bit_width(
          static_cast<std::uint32_t>(std::min<std::uint64_t>(verdict.ulps, 1 << (ErrorStatistics::ulp_buckets - 2)))));
      own.squares.errors = detail::fused(verdict.error, verdict.error, own.squares.errors);
      own.squares.expected = detail::fused(verdict.size, verdict.size, own.squares.expected);
      raise(own.largest, verdict.error, verdict.size);
    };
    reader.for_each(first, reader.map.packets, [&](Index, const PairPlace& place) WEFT_INLINED {
      judge.judge_each(place, reader.map.x.strides, reader.rule, note);
    });
    counts[mismatches * block_threads] = wrong;
    return own;
  }
};

} // namespace weft
