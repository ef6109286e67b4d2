// Sums along lines. How a sum is split depends on its shape alone, so a value's bits are the same on every card and
// on the host.
module;
#include <weft/attributes.hpp>
module weft.reference:line_sums;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :lines;
import :operands;

namespace weft {

/// A struct of doubles whose parts can be added. If it has a member `largest`, that is its first, and is not added.
/// One that only bounds are made of may say that it `takes_any_order`.
template <class T>
concept LineSum = std::is_trivially_copyable_v<T> && alignof(T) == alignof(double);

/// It leaves out NaN.
struct Largest {
  static constexpr bool takes_any_order = true;

  double largest = -std::numeric_limits<double>::infinity();

  WEFT_INLINE void take(double value) { largest = value > largest ? value : largest; }
};

/// One thread adds so many sums at most, in their order.
inline constexpr Index most_combined = 64;

WEFT_INLINE double joined(double total, double next, bool is_largest) {
  return is_largest ? std::max(total, next) : total + next;
}

/// Adds one field of `count` sums that lie so many doubles apart.
WEFT_INLINE double combined_field(const double* first, Index count, Index apart, bool is_largest) {
  double total = *first;
#pragma unroll 4
  for (Index next = 1; next < count; ++next)
    total = joined(total, first[next * apart], is_largest);
  return total;
}

/// Each of `lines` has `count` sums of so many doubles.
struct PartialSums {
  Scratch<double> memory;
  Index lines;
  Index count;
  Index fields;
  bool first_is_largest;

  /// Combines them until a line has at most `most`.
  void combine_to(DynamicExecutor executor, Index most);
};

/// Adds the threads' cells, or combines earlier sums. Then it stores each sum, or finishes its line. One kernel does
/// any of that, so that each step is compiled once.
template <LineSum Sum, class Along, class Finish>
struct LineSumKernel {
  [[maybe_unused]] static constexpr std::uint32_t resident_blocks = detail::unrolled_blocks;
  static constexpr std::uint32_t fields = sizeof(Sum) / sizeof(double);
  static constexpr bool has_largest = requires(Sum sum) { sum.largest; };
  static constexpr std::size_t shared_bytes = (detail::block_threads * fields + most_combined) * sizeof(double);

  LineShares shares;
  Along along;
  Finish finish;
  Index threads = 0;
  std::uint32_t run_shift = 0;  ///< If not 0, a run's threads are neighbours, and combine their sums in the block.
  Sum* stored = nullptr;        ///< In the order of the lines.
  const Sum* earlier = nullptr; ///< Each line has `earlier_count`.
  Index earlier_count = 0;

  WEFT_INLINE void operator()(const detail::Block& block) const {
    using detail::Block, detail::block_threads;
    const Index first = Index{block.index()} * block_threads;
    const std::uint32_t runs = block_threads >> run_shift;
    const std::uint32_t apart = runs * fields + 1; // from a lane to the next
    auto* const shared = block.shared<double>();
    detail::PerThread<Sum> sums;
    detail::PerThread<Index> slots;
    Block::each_thread([&](std::uint32_t thread) {
      if (first + thread >= threads)
        return;
      if (earlier != nullptr) {
        sums[thread] = combined(earlier + (first + thread) * earlier_count, earlier_count);
        slots[thread] = first + thread;
        return;
      }
      const Share share = shares.of(first + thread);
      Sum sum;
      share.each(along(share.line), [&](const auto& add, auto... cell) WEFT_INLINED { add(sum, cell...); });
      sums[thread] = sum;
      slots[thread] = share.line * shares.lanes() + share.lane;
      if (run_shift != 0)
        reinterpret_cast<Sum*>(shared + (thread & ((1U << run_shift) - 1)) * apart)[thread >> run_shift] = sum;
    });
    const Index own = std::min<Index>(threads - first, block_threads) >> run_shift;
    if (run_shift != 0) {
      Block::barrier();
      Block::each_thread([&](std::uint32_t thread) {
        for (std::uint32_t at = thread; at < own * fields; at += block_threads)
          shared[at] = combined_field(shared + at, shares.run(), apart, has_largest && at % fields == 0);
      });
      Block::barrier();
    }
    Block::each_thread([&](std::uint32_t thread) {
      if (thread >= own)
        return;
      const Sum sum = run_shift != 0 ? reinterpret_cast<const Sum*>(shared)[thread] : sums[thread];
      const Index slot = run_shift != 0 ? (first >> run_shift) + thread : slots[thread];
      stored != nullptr ? void(stored[slot] = sum) : finish(slot, sum);
    });
  }

  [[nodiscard]] WEFT_INLINE static Sum combined(const Sum* parts, Index count) {
    std::array<double, fields> total;
    detail::each_lane<fields>(fields, [&](std::uint32_t field) WEFT_INLINED {
      total[field] =
          combined_field(reinterpret_cast<const double*>(parts) + field, count, fields, has_largest && field == 0);
    });
    return std::bit_cast<Sum>(total);
  }

  /// Each field is an array over the lanes, so that a vector holds one field of several.
  [[nodiscard]] WEFT_INLINE Sum sum_in_lanes(const Share& share, Index run) const {
    using Fields = std::array<double, fields>;
    constexpr Index block = 8;
    const auto each_field = [](const auto& function) WEFT_INLINED { detail::each_lane<fields>(fields, function); };
    if constexpr (requires { Sum::takes_any_order; })
      run = share.end - share.begin < block ? 1 : share.end - share.begin < 32 * block ? block : 2 * block;
    double lanes[fields][most_combined];
    for (Index lane = 0; lane < run; ++lane)
      each_field([&](std::uint32_t field) WEFT_INLINED { lanes[field][lane] = std::bit_cast<Fields>(Sum{})[field]; });
    const auto adding_to = [&](Index lane) WEFT_INLINED {
      return [&, lane](const auto& add, auto... cell) WEFT_INLINED {
        Fields own;
        each_field([&](std::uint32_t field) WEFT_INLINED { own[field] = lanes[field][lane]; });
        auto sum = std::bit_cast<Sum>(own);
        [[clang::always_inline]] add(sum, cell...);
        own = std::bit_cast<Fields>(sum);
        each_field([&](std::uint32_t field) WEFT_INLINED { lanes[field][lane] = own[field]; });
      };
    };
    const auto visit = along(share.line);
    Index at = share.begin;
    for (; run >= block && Share::is_plain(visit) && at + block <= share.end; at += block) {
      const Index first_lane = (at - share.begin) & (run - 1);
      WEFT_VECTORISE_ON_HOST
      for (Index member = 0; member < block; ++member)
        Share::use_plain_cell(visit, at + member, adding_to(first_lane + member));
    }
#pragma clang loop vectorize(disable) unroll(disable)
    for (; at < share.end; ++at)
      Share::use_cell(visit, at, adding_to((at - share.begin) & (run - 1)));

    Fields total;
    each_field([&](std::uint32_t field) WEFT_INLINED { total[field] = lanes[field][0]; });
#pragma nounroll
    for (Index lane = 1; lane < run; ++lane)
      each_field([&](std::uint32_t field) WEFT_INLINED {
        total[field] = joined(total[field], lanes[field][lane], has_largest && field == 0);
      });
    return std::bit_cast<Sum>(total);
  }

  /// The same with a run's threads as the lanes of vectors.
  void run_on_host() const {
    const Index run = shares.run();
    const LineShares units = earlier != nullptr ? LineShares{{threads, 1}, 1, 1} : shares.by_runs();
    const Index cells = earlier != nullptr ? earlier_count : units.of(0).end;
    each_share_on_host(units, cells, [*this, run, parts = units.parts()]<int>(const Share& share) WEFT_INLINED {
      const Sum sum =
          earlier != nullptr ? combined(earlier + share.line * earlier_count, earlier_count) : sum_in_lanes(share, run);
      stored != nullptr ? void(stored[share.line * parts + share.lane] = sum) : finish(share.line, sum);
    });
  }
};

[[nodiscard]] LineShares shares_of_sums(const Lines& lines);

/// Calls `along(line)(sum, at)` for each cell, and then `finish(line, sum)` with the whole line's sum.
template <LineSum Sum, std::invocable<Index> Along, std::invocable<Index, const Sum&> Finish>
void sum_lines(DynamicExecutor executor, const Lines& lines, const Along& along, const Finish& finish) {
  using Kernel = LineSumKernel<Sum, Along, Finish>;
  if (lines.count == 0)
    return;
  const LineShares shares = shares_of_sums(lines);
  Kernel kernel{shares, along, finish, shares.threads()};
  const auto launch = [&] {
    if (runs_on_host(executor))
      return run_on_host(executor, [kernel] { kernel.run_on_host(); });
    detail::launch(
        executor.stream(),
        {ceil_div(kernel.threads, Index{detail::block_threads}), kernel.run_shift != 0 ? Kernel::shared_bytes : 0},
        kernel);
  };
  const bool combines_runs = !lines.are_interleaved || runs_on_host(executor);
  kernel.run_shift = combines_runs ? std::countr_zero<std::uint64_t>(shares.run()) : 0;
  const Index left = combines_runs ? 1 : shares.run(); // of each run
  if (shares.parts() * left == 1)
    return launch();

  PartialSums sums{{executor, lines.count * shares.parts() * left * Kernel::fields},
                   lines.count * shares.parts(),
                   left,
                   Kernel::fields,
                   Kernel::has_largest};
  kernel.stored = reinterpret_cast<Sum*>(sums.memory.data());
  launch();
  if (shares.parts() > 1) {
    sums.combine_to(executor, 1);
    sums.lines = lines.count;
    sums.count = shares.parts();
    sums.combine_to(executor, most_combined);
  }
  kernel.threads = lines.count;
  kernel.run_shift = 0;
  kernel.stored = nullptr;
  kernel.earlier = reinterpret_cast<const Sum*>(sums.memory.data());
  kernel.earlier_count = sums.count;
  launch();
}

/// The same, and returns the sums.
template <LineSum Sum, std::invocable<Index> Along>
Scratch<Sum> sum_lines(DynamicExecutor executor, const Lines& lines, const Along& along) {
  const Scratch<Sum> sums{executor, lines.count};
  sum_lines<Sum>(executor, lines, along, [to = sums.data()](Index line, const Sum& sum) { to[line] = sum; });
  return sums;
}

/// Waits for one `double` in the executor's memory.
[[nodiscard]] double read_back(DynamicExecutor executor, const double* value);

/// Returns the largest of `value_at(number)` for the numbers below `count`, and waits. It leaves out NaN.
template <std::invocable<Index> ValueAt>
[[nodiscard]] double largest_of(DynamicExecutor executor, Index count, const ValueAt& value_at) {
  const Scratch<Largest> found = sum_lines<Largest>(executor, {1, count}, [value_at](Index) {
    return [&value_at](Largest& most, Index at) { most.take(value_at(at)); };
  });
  return read_back(executor, &found.data()->largest);
}

} // namespace weft
