// The first pass of a comparison, which counts and sums the errors.
module;
#include <weft/attributes.hpp>
export module weft.testing:measure_errors;
import weft.prelude.standard;
import weft.algorithm;
import :comparison;
import :pair_reader;
import :tolerance;

namespace weft {

using detail::Block;
using detail::block_threads;

/// Each block leaves its sums for the host to add in order, so the result is the same on every run.
template <class Reader>
struct MeasureKernel {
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

  struct Sums {
    double largest_error = 0;
    double largest_relative = 0;
    double largest_expected = 0;
    double error_squares = 0;
    double expected_squares = 0;

    WEFT_INLINE void add(double error, double size) {
      error_squares = detail::fused(error, error, error_squares);
      expected_squares = detail::fused(size, size, expected_squares);
      if (error > largest_relative * size && size > 0) [[unlikely]]
        largest_relative = error / size;
    }
  };

  static constexpr std::size_t shared_bytes = block_threads * std::max(sizeof(Sums), counters * sizeof(std::uint32_t));

  Reader reader;
  Sums* sums;            ///< One for each block.
  std::uint64_t* totals; ///< One for each counter.

  WEFT_INLINE void operator()(const Block& block) const {
    auto* const counts = block.shared<std::uint32_t>();
    detail::PerThread<detail::Slot<Sums>> partial;
    Block::each_thread([&](std::uint32_t thread) WEFT_INLINED {
      for (std::uint32_t counter = 0; counter < counters; ++counter)
        counts[counter * block_threads + thread] = 0;
      partial[thread].value =
          measure(Index{block.index()} * block_threads + thread, Index{block.count()} * block_threads, counts + thread);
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
    detail::combine_in_block(block, partial, block_threads, 1, combined);
    Block::each_thread([&](std::uint32_t thread) {
      if (thread == 0)
        sums[block.index()] = partial[thread].value;
    });
  }

  static constexpr Sums combined(const Sums& a, const Sums& b) {
    return {std::max(a.largest_error, b.largest_error), std::max(a.largest_relative, b.largest_relative),
            std::max(a.largest_expected, b.largest_expected), a.error_squares + b.error_squares,
            a.expected_squares + b.expected_squares};
  }

  WEFT_INLINE Sums measure(Index first, Index step, std::uint32_t* counts) const {
    Sums own;
    const auto count = [counts](std::uint32_t counter, bool happened = true) {
      counts[counter * block_threads] += happened ? 1 : 0;
    };
    // Nearly every packet passes with a few ULPs to spare. Then the differences are exact in `float`, and a
    // tolerance that is cut a little short makes up for its own rounding there.
    const auto cut_short = [&](double limit) {
      return reader.rule.by_bits || limit < 0x1p-100 ? 0 : static_cast<float>(std::min(limit, 0x1p100) * (1 - 0x1p-20));
    };
    const float absolute = cut_short(reader.rule.tolerance.absolute);
    const float relative = cut_short(reader.rule.tolerance.relative);
    float largest_error = 0;
    float largest_expected = 0;
    const auto settle = [&](const auto& actual, const auto& expected) WEFT_INLINED {
      using Value = detail::ValueOf<decltype(actual[0].value)>;
      constexpr std::uint32_t sign = 1U << (8 * sizeof(Value) - 1);
      constexpr std::uint32_t most_steps =
          std::min(1U << (ErrorStatistics::ulp_buckets - 2), 1U << (std::numeric_limits<Value>::digits - 1));
      std::uint32_t steps[Reader::width];
      float errors[Reader::width];
      float sizes[Reader::width];
      bool all_close = true;
      detail::each_lane<Reader::width>(Reader::width, [&](std::uint32_t lane) WEFT_INLINED {
        const std::uint32_t a =
            std::bit_cast<detail::UnsignedOfSize<sizeof(Value)>>(detail::value_of(actual[lane].value));
        const std::uint32_t e =
            std::bit_cast<detail::UnsignedOfSize<sizeof(Value)>>(detail::value_of(expected[lane].value));
        steps[lane] = std::max(a, e) - std::min(a, e);
        sizes[lane] = __builtin_fabsf(detail::widen(expected[lane].value));
        errors[lane] = __builtin_fabsf(detail::widen(actual[lane].value) - detail::widen(expected[lane].value));
        const bool is_normal = errors[lane] >= 0x1p-100F && errors[lane] < 0x1p127F;
        const bool within = is_normal && errors[lane] <= detail::fused(relative, sizes[lane], absolute);
        all_close = all_close && (a ^ e) < sign && steps[lane] < most_steps && (errors[lane] == 0 || within);
      });
      if (!all_close)
        return false;
      detail::each_lane<Reader::width>(Reader::width, [&](std::uint32_t lane) WEFT_INLINED {
        count(std::bit_width(steps[lane]));
        largest_error = __builtin_fmaxf(largest_error, errors[lane]);
        largest_expected = __builtin_fmaxf(largest_expected, sizes[lane]);
        own.add(errors[lane], sizes[lane]);
      });
      return true;
    };

#pragma nounroll
    for (Index packet = first; packet < reader.traversal.packets; packet += step)
      reader.read(reader.traversal(packet), settle,
                  [&](std::uint32_t, const auto& a, const auto& e, const Verdict& verdict) WEFT_INLINED {
                    if (!verdict.passes)
                      count(mismatches);
                    if (!verdict.finite) [[unlikely]] {
                      count(not_finite);
                      count(actual_nans, detail::is_nan(a));
                      count(expected_nans, detail::is_nan(e));
                      count(actual_infinities, detail::is_infinite(a));
                      count(expected_infinities, detail::is_infinite(e));
                      return;
                    }
                    count(std::bit_width(static_cast<std::uint32_t>(
                        std::min<std::uint64_t>(verdict.ulps, 1 << (ErrorStatistics::ulp_buckets - 2)))));
                    own.largest_error = std::max(own.largest_error, verdict.error);
                    own.largest_expected = std::max(own.largest_expected, verdict.size);
                    own.add(verdict.error, verdict.size);
                  });
    own.largest_error = std::max<double>(own.largest_error, largest_error);
    own.largest_expected = std::max<double>(own.largest_expected, largest_expected);
    return own;
  }
};

} // namespace weft
