// A line is cut into chunks. The sums of the chunks are scanned first, and then each chunk goes on from its own.
module;
#include <weft/attributes.hpp>
#include <weft/kernel_stubs.hpp>
module weft.reference;
import weft.prelude.standard;
import weft.kernel;
import :inexact;
import :inputs;
import :lines;

namespace weft {
namespace {

using detail::Block;
using detail::block_threads;

constexpr Index chunk_length = 16;

/// Replaces each item of each line by the sum of those before it. An item has so many doubles.
void sum_earlier(DynamicExecutor executor, double* items, Index lines, Index length,
                 Index fields) { // NOLINT(misc-no-recursion)
  const Index chunks = ceil_div(length, chunk_length);
  const Scratch<double> totals{executor, lines * chunks * fields};
  const auto walk = [&](bool writes) {
    each_number(executor, lines * chunks * fields,
                [=, before = totals.data(), by_fields = Divider{fields}, by_chunks = Divider{chunks}](Index number) {
                  const auto [slot, field] = by_fields(number);
                  const auto [line, chunk] = by_chunks(slot);
                  double total = writes && chunks > 1 ? before[number] : 0;
                  double* const first = items + (line * length + chunk * chunk_length) * fields + field;
                  const Index count = length - chunk * chunk_length;
                  double own[chunk_length]; // all loaded before the first store, which a load would have to wait for
                  for (Index at = 0; at < chunk_length; ++at)
                    own[at] = at < count ? first[at * fields] : 0;
                  for (Index at = 0; at < chunk_length; ++at) {
                    if (writes && at < count)
                      first[at * fields] = total;
                    total += own[at];
                  }
                  if (!writes)
                    before[number] = total;
                });
  };
  if (chunks > 1) {
    walk(false);
    sum_earlier(executor, totals.data(), lines, chunks, fields);
  }
  walk(true);
}

/// The chunks of all lines, numbered so that neighbours lie side by side in memory.
struct Chunks {
  struct Chunk {
    Index number; ///< In its line.
    Index slot;   ///< Among all, line by line.
    Index first;  ///< The offset of its first element.
    int length;
  };

  Input x;
  AxisLines lines;
  Index per_line = ceil_div(lines.length, chunk_length);
  Index count = lines.count * per_line;
  Divider split{lines.are_interleaved ? lines.count : per_line};

  [[nodiscard]] WEFT_INLINE Chunk operator[](Index at) const {
    const auto [slow, fast] = split(at);
    const Index line = lines.are_interleaved ? fast : slow;
    const Index number = lines.are_interleaved ? slow : fast;
    return {number, line * per_line + number, lines.start(line) + number * chunk_length * lines.step,
            static_cast<int>(std::min(+chunk_length, lines.length - number * chunk_length))};
  }

  /// Adds the first so many elements of a chunk.
  [[nodiscard]] WEFT_INLINE SumOfProducts add(SumOfProducts sums, const Chunk& chunk, int terms) const {
    x.with_elements([&](const auto* elements) {
      for (int at = 0; at < terms; ++at)
        sums.add(Input::widened(elements[chunk.first + at * lines.step]));
    });
    return sums;
  }
};

/// Writes the results. A thread sums its chunk into shared memory, from where neighbours then store neighbours.
struct ChunkWriter {
  struct Summed {
    double sums[chunk_length + 1]; ///< Before each element, and after the last.
    /// A chunk that shares none has in its place, as the total, how large earlier sums were.
    ErrorBound error;
    Index first;
    int length;
    bool shares_error; ///< A bound costs more than a sum, so a chunk that adds little has one for all its elements.
  };
  [[maybe_unused]] static constexpr std::uint32_t resident_blocks = detail::usual_blocks;
  static constexpr std::size_t shared_bytes = block_threads * sizeof(Summed);

  Chunks chunks;
  const SumOfProducts* before;
  const double* strays; ///< A sum that has come back to zero keeps the errors from when it was large.
  int own_terms;
  ResultWriter write;

  WEFT_INLINE void operator()(const Block& block) const {
    auto* const summed = block.shared<Summed>();
    const Index first = Index{block.index()} * block_threads;
    const Index count = chunks.count - first;
    Block::each_thread([&](std::uint32_t thread) {
      if (thread < count)
        sum(chunks[first + thread], summed[thread]);
    });
    Block::barrier();
    Block::each_thread([&](std::uint32_t thread) {
#pragma nounroll
      for (std::uint32_t item = thread; item < chunk_length * block_threads; item += block_threads) {
        const bool is_across = chunks.lines.are_interleaved;
        const std::uint32_t owner = is_across ? thread : item / chunk_length;
        const auto at = static_cast<int>(is_across ? item / block_threads : item % chunk_length);
        if (owner < count && at < summed[owner].length)
          store(first + owner, summed[owner], at);
      }
    });
  }

  /// The host stores a chunk at once, and those that share their error in vectors.
  template <int Bytes>
  WEFT_INLINE void write_on_host(Index number) const {
    Summed summed;
    sum(chunks[number], summed);
    if (summed.shares_error && chunks.lines.step == 1) {
      detail::each_in_vectors<Bytes>(summed.length, [&](Index at) WEFT_INLINED {
        write(summed.first + at, summed.sums[at + own_terms], summed.error);
      });
    } else {
      for (int at = 0; at < summed.length; ++at)
        store(number, summed, at);
    }
  }

  [[nodiscard]] WEFT_INLINE ErrorBound error_of(const SumOfProducts& sums, double sum, double stray) const {
    return write.model.of({std::max(size(sum), stray), sums.squares, sums.count});
  }

  WEFT_INLINE void sum(const Chunks::Chunk& chunk, Summed& summed) const {
    const SumOfProducts earlier = before[chunk.slot];
    SumOfProducts own;
    double total = summed.sums[0] = earlier.sum;
    chunks.x.with_elements([&](const auto* elements) WEFT_INLINED {
#pragma unroll 4
      for (int at = 0; at < chunk.length; ++at) {
        const double value = Input::widened(elements[chunk.first + at * chunks.lines.step]);
        own.add(value);
        summed.sums[at + 1] = total += value;
      }
    });
    const double stray = rough_root(strays[chunk.slot] / static_cast<double>(chunk.number + 1));
    summed.first = chunk.first;
    summed.length = chunk.length;
    summed.shares_error = own.squares < earlier.squares / 8;
    summed.error = summed.shares_error
                       ? error_of(earlier + own, size(earlier.sum) + rough_root(own.count * own.squares), stray)
                       : ErrorBound{stray};
  }

  WEFT_INLINE void store(Index number, const Summed& summed, int at) const {
    const double sum = summed.sums[at + own_terms];
    const auto own_error = [&]() WEFT_INLINED {
      const Chunks::Chunk chunk = chunks[number];
      return error_of(chunks.add(before[chunk.slot], chunk, at + own_terms), sum, summed.error.total);
    };
    write(summed.first + at * chunks.lines.step, sum, summed.shares_error ? summed.error : own_error());
  }
};

} // namespace

void detail::prefix_sum(DynamicExecutor executor, const DynamicOperand& x, const PrefixSumOptions& options,
                        ResultSink& result) {
  const AxisLines lines{x.shape, axis_position("reference_prefix_sum", options.axis, x.shape.size())};
  const ResultWriter write = result.open(x.shape, {options.precision, {x.type}, hardware_for_sums(x)});
  const Stored stored{executor, x, {}};
  const Chunks chunks{stored.input(), lines};
  if (chunks.count == 0)
    return;

  const Scratch<SumOfProducts> before{executor, chunks.count};
  each_task(executor, chunks.count, chunk_length, [chunks, to = before.data()](Index at) {
    const Chunks::Chunk chunk = chunks[at];
    to[chunk.slot] = chunks.add({}, chunk, chunk.length);
  });
  sum_earlier(executor, reinterpret_cast<double*>(before.data()), lines.count, chunks.per_line,
              sizeof(SumOfProducts) / sizeof(double));
  const Scratch<double> strays{executor, chunks.count};
  each_number(executor, chunks.count,
              [from = before.data(), to = strays.data()](Index at) { to[at] = from[at].sum * from[at].sum; });
  sum_earlier(executor, strays.data(), lines.count, chunks.per_line, 1);
  const ChunkWriter writer{chunks, before.data(), strays.data(), options.exclusive ? 0 : 1, write};
  if (runs_on_host(executor))
    return run_on_host(executor, [writer] {
      each_share_on_host({{writer.chunks.count, 1}, 1, 1}, chunk_length,
                         [writer]<int Bytes>(const Share& share)
                             WEFT_INLINED { writer.write_on_host<Bytes>(share.line); });
    });
  launch(executor.stream(), {ceil_div(chunks.count, Index{block_threads}), ChunkWriter::shared_bytes}, writer);
}

} // namespace weft
