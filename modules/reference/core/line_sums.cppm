// Sums along lines, and a GPU's kernel for them.
module;
#include <weft/attributes.hpp>
module weft.reference:line_sums;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :host_sums;
import :lines;
import :operands;
import :partial_sums;

namespace weft {

/// Adds the threads' cells, or combines earlier sums. Then it stores each sum, or finishes its line. One kernel does
/// any of that, so that each step is compiled once.
template <LineSum Sum, class Along, class Finish>
struct LineSumKernel {
  [[maybe_unused]] static constexpr std::uint32_t resident_blocks = detail::unrolled_blocks;
  static constexpr std::uint32_t fields = sum_fields<Sum>;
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
          shared[at] = combined_field(shared + at, shares.run(), apart, HasLargest<Sum> && at % fields == 0);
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
};

/// Calls `along(line)(sum, at)` for each cell, and then `finish(line, sum)` with the whole line's sum.
template <LineSum Sum, std::invocable<Index> Along, std::invocable<Index, const Sum&> Finish>
void sum_lines(DynamicExecutor executor, const Lines& lines, const Along& along, const Finish& finish) {
  using Kernel = LineSumKernel<Sum, Along, Finish>;
  if (lines.count == 0)
    return;
  if (runs_on_host(executor))
    return sum_lines_on_host<Sum>(executor, lines, along, finish);
  const LineShares shares = shares_of_sums(lines);
  Kernel kernel{shares, along, finish, shares.threads()};
  const auto launch = [&] {
    detail::launch(
        executor.stream(),
        {ceil_div(kernel.threads, Index{detail::block_threads}), kernel.run_shift != 0 ? Kernel::shared_bytes : 0},
        kernel);
  };
  const bool combines_runs = !lines.are_interleaved;
  kernel.run_shift = combines_runs ? std::countr_zero<std::uint64_t>(shares.run()) : 0;
  const Index left = combines_runs ? 1 : shares.run(); // of each run
  if (shares.parts() * left == 1)
    return launch();

  PartialSums sums{{executor, lines.count * shares.parts() * left * Kernel::fields},
                   lines.count * shares.parts(),
                   left,
                   Kernel::fields,
                   HasLargest<Sum>};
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

/// What any thread of a kernel may raise.
class Flag {
public:
  explicit Flag(DynamicExecutor executor) : executor_{executor}, memory_{executor, 1} { memory_.zero(executor); }

  /// Returns the function by which a kernel does that.
  [[nodiscard]] auto raiser() const {
    return [word = reinterpret_cast<std::uint64_t*>(memory_.data())]()
               WEFT_INLINED { __atomic_store_n(word, std::bit_cast<std::uint64_t>(1.0), __ATOMIC_RELAXED); };
  }

  /// It waits.
  [[nodiscard]] bool is_raised() const { return read_back(executor_, memory_.data()) != 0; }

private:
  DynamicExecutor executor_;
  Scratch<double> memory_;
};

/// Returns the largest of `value_at(number)` for the numbers below `count`, and waits. It leaves out NaN.
template <std::invocable<Index> ValueAt>
[[nodiscard]] double largest_of(DynamicExecutor executor, Index count, const ValueAt& value_at) {
  const Scratch<Largest> found = sum_lines<Largest>(executor, {1, count}, [value_at](Index) {
    return [&value_at](Largest& most, Index at) { most.take(value_at(at)); };
  });
  return read_back(executor, &found.data()->largest);
}

} // namespace weft
