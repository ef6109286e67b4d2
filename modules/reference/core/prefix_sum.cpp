// A line is cut into chunks. The sums of the chunks are scanned first, and then each chunk goes on from its own.
module;
#include <weft/attributes.hpp>
#include <weft/kernel_stubs.hpp>
module weft.reference;
import weft.prelude.standard;
import weft.kernel;
import :host_sums;
import :inexact;
import :inputs;
import :lines;

namespace weft {
namespace {

using detail::Block;
using detail::block_threads;

constexpr Index chunk_length = 16;
constexpr Index host_chunks = 32; ///< So many are summed before the host stores any.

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

  /// The host stores a chunk in vectors. It first sums several, since a vector cannot be loaded from numbers that are
  /// still on their way to the cache.
  template <int Bytes>
  WEFT_INLINE void write_on_host(Index first, Index count) const {
    Summed all[host_chunks];
    SumLanes<SumOfProducts, chunk_length> terms[host_chunks]; // of each element, in a chunk that shares no error
    for (Index member = 0; member < count; ++member) {
      const Chunks::Chunk chunk = chunks[first + member];
      sum(chunk, all[member]);
      SumOfProducts earlier = before[chunk.slot];
      for (int at = 0; !all[member].shares_error && at < chunk.length; ++at) {
        const SumOfProducts without = earlier;
        earlier.add(chunks.x.value(chunk.first + at * chunks.lines.step));
        terms[member].set(at, own_terms == 0 ? without : earlier);
      }
    }
    for (Index member = 0; member < count; ++member) {
      const Summed& summed = all[member];
      const auto store_with = [&](const auto& error_at) WEFT_INLINED {
        detail::each_in_vectors<Bytes>(summed.length, [&](Index at) WEFT_INLINED {
          const double total = summed.sums[at + own_terms];
          write(summed.first + at * chunks.lines.step, total, error_at(at, total));
        });
      };
      if (summed.shares_error)
        store_with([error = summed.error](Index, double) WEFT_INLINED { return error; });
      else
        store_with([&, stray = summed.error.total](Index at, double total)
                       WEFT_INLINED { return error_of(terms[member][at], total, stray); });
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
      each_share_on_host({{1, writer.chunks.count}, host_chunks, 1}, host_chunks * chunk_length,
                         [writer]<int Bytes>(const Share& share)
                             WEFT_INLINED { writer.write_on_host<Bytes>(share.begin, share.end - share.begin); });
    });
  launch(executor.stream(), {ceil_div(chunks.count, Index{block_threads}), ChunkWriter::shared_bytes}, writer);
}

} // namespace weft
