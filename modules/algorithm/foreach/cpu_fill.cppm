// fill_tensor on the host's threads, for the Cpu and for an emulated stream.
module;
#include <weft/attributes.hpp>
export module weft.algorithm:cpu_fill;
import weft.prelude.standard;
import weft.kernel;
import weft.tensor;
import :index_walk;

namespace weft {

/// A row shorter than this spends its time getting in and out of its loop.
inline constexpr Index short_row_length = 16;

/// The row and the column of each of the first elements of a packed matrix of short rows.
struct RowTable {
  static constexpr Index capacity = 256;
  Index rows; ///< As many as fit.
  std::uint32_t row[capacity];
  std::uint32_t column[capacity];

  explicit RowTable(Index length);
};

/// Fills runs along the `Fastest` axis. Its members are inlined, so that they are compiled for the widest vectors.
template <std::size_t Fastest, class T, std::size_t Rank, class Function>
struct RunFiller {
  static constexpr std::size_t line_bytes = 64;
  static constexpr Index lanes = std::max<Index>(line_bytes / sizeof(T), 1);
  static constexpr bool fills_lines = lanes * sizeof(T) == line_bytes;

  T* data;
  Layout<Rank> layout;
  Function function;

  [[gnu::always_inline]] void write(Extent<Rank> index, Index count, T* __restrict out) const {
    const Index first = index[Fastest];
    const Index stride = layout.strides()[Fastest]; // the compiler adds a vector loop for a stride of 1
#pragma clang loop interleave_count(1) unroll(disable)
    for (Index step = 0; step < count; ++step) {
      index[Fastest] = first + step;
      out[step * stride] = convert<T>(function(std::as_const(index)));
    }
  }

  /// Writes whole rows of a packed tensor in one loop, which looks up its place along the two fastest axes.
  [[gnu::always_inline]] void write_rows(Extent<Rank> index, Index rows, const RowTable& table) const {
    constexpr std::size_t second = Fastest == 0 ? 1 : Fastest - 1;
    const Index length = layout.shape()[Fastest];
    T* __restrict out = data + layout(index);
    for (Index first = index[second], end = first + rows; first < end; first += table.rows) {
      const Index count = std::min(table.rows, end - first) * length;
#pragma clang loop interleave_count(1) unroll(disable)
      for (Index at = 0; at < count; ++at) {
        index[second] = first + table.row[at];
        index[Fastest] = table.column[at];
        out[at] = convert<T>(function(std::as_const(index)));
      }
      out += count;
    }
  }

  [[gnu::always_inline]] static void stream_line(const detail::Slot<T> (&values)[lanes], T* line) {
    using Line [[gnu::vector_size(line_bytes)]] = detail::UnsignedOfSize<std::min<std::size_t>(sizeof(T), 8)>;
    Line bits;
    __builtin_memcpy(&bits, values, line_bytes);
    __builtin_nontemporal_store(bits, reinterpret_cast<Line*>(line));
  }

  /// Computes `Count` values in straight-line code, which becomes vectors, and moves `index` past them.
  template <Index Count>
  [[gnu::always_inline]] void compute(Extent<Rank>& index, detail::Slot<T>* __restrict values) const {
#pragma unroll
    for (Index lane = 0; lane < Count; ++lane, ++index[Fastest])
      values[lane].value = convert<T>(function(std::as_const(index)));
  }

  /// Computes less than a line, one bit of `count` at a time. A loop would spend its time getting in and out.
  template <Index Bit = lanes / 2>
  [[gnu::always_inline]] void compute_part(Extent<Rank>& index, detail::Slot<T>* values, Index count) const {
    if constexpr (Bit > 0) {
      if ((count & Bit) != 0) {
        compute<Bit>(index, values);
        values += Bit;
      }
      compute_part<Bit / 2>(index, values, count);
    }
  }

  /// Fills the whole lines of a packed tensor between two positions, and returns where they begin and end.
  ///
  /// They bypass the cache, which spares the memory a read of each. They go
  /// straight from registers: through a larger buffer, computing and storing take turns.
  template <bool Left>
  [[gnu::always_inline]] std::pair<Index, Index> stream(Index begin, Index end) const {
    const auto gap = static_cast<Index>(detail::gap_to_alignment(data + begin, line_bytes) / sizeof(T));
    const Index first = std::min(begin + gap, end);
    const Index last = end - (end - first) % lanes;
    T* line = data + first;
    alignas(line_bytes) detail::Slot<T> shared[lanes]; // the line that two runs share
    Index held = 0;
    for_each_run<Left>(layout.shape(), first, last, [&](Extent<Rank> index, Index count) WEFT_INLINED {
#pragma nounroll // so that the function is inlined once for both ends of the run
      while (count > 0) {
        for (; held == 0 && count >= lanes; count -= lanes, line += lanes) {
          detail::Slot<T> values[lanes];
          compute<lanes>(index, values);
          stream_line(values, line);
        }
        const Index part = std::min(count, lanes - held);
        compute_part(index, shared + held, part);
        count -= part;
        held += part;
        if (held == lanes) {
          stream_line(shared, line);
          line += lanes;
          held = 0;
        }
      }
    });
    detail::fence_streaming_stores();
    return {first, last};
  }
};

enum class FillMethod : std::uint8_t { runs, streamed_lines, short_rows };

/// Fills the elements between two positions, counted with the first axis fastest if `Left`, and else the last.
template <bool Left, class T, std::size_t Rank, class Function>
struct PieceFiller {
  static constexpr std::size_t fastest = Left ? 0 : Rank - 1;
  using Filler = RunFiller<fastest, T, Rank, Function>;
  Filler original;
  FillMethod method;

  void operator()(Index begin, Index end) const {
    detail::with_widest_vectors(
        [&]() WEFT_INLINED {
          const Filler filler = original; // no store can change a local copy, so it stays in registers
          std::pair done{end, end};
          if constexpr (Filler::fills_lines)
            if (method == FillMethod::streamed_lines)
              done = filler.template stream<Left>(begin, end);
          if constexpr (Rank > 1)
            if (method == FillMethod::short_rows)
              return write_short_rows(filler, begin, end);
          const std::pair<Index, Index> rest[]{{begin, done.first}, {done.second, end}};
#pragma nounroll // so that the function is inlined once for both ends
          for (const auto& [from, to] : rest)
            write_runs(filler, from, to);
        },
        [&]() WEFT_INLINED { write_runs(original, begin, end); });
  }

  [[gnu::always_inline]] static void write_runs(const Filler& filler, Index begin, Index end) {
    for_each_run<Left>(filler.layout.shape(), begin, end, [&](const Extent<Rank>& index, Index count) WEFT_INLINED {
      filler.write(index, count, filler.data + filler.layout(index));
    });
  }

  /// Both ends are those of rows.
  [[gnu::always_inline]] static void write_short_rows(const Filler& filler, Index begin, Index end) {
    const Index length = filler.layout.shape()[fastest];
    const RowTable table{length};
    for_each_run<Left>(detail::without_axis(filler.layout.shape(), fastest), begin / length, end / length,
                       [&](const Extent<Rank - 1>& row, Index rows)
                           WEFT_INLINED { filler.write_rows(detail::with_axis(row, fastest, 0), rows, table); });
  }
};

template <bool Left, class T, std::size_t Rank, class Function>
void fill_runs(const auto& executor, T* data, const Layout<Rank>& layout, const Function& function) {
  // A function that cannot be copied cheaply is called through a reference.
  using Held = std::conditional_t<std::is_trivially_copyable_v<Function>, Function, const Function&>;
  const Index length = layout.shape()[Left ? 0 : Rank - 1];
  const bool packed = Left ? is_packed(transpose(layout)) : is_packed(layout);
  FillMethod method = FillMethod::runs;
  if (packed && Rank > 1 && length < short_row_length)
    method = FillMethod::short_rows;
  else if (packed && layout.numel() * Index{sizeof(T)} >= detail::plan_limits().streamed_bytes &&
           reinterpret_cast<std::uintptr_t>(data) % sizeof(T) == 0)
    method = FillMethod::streamed_lines;
  const detail::PieceRule rule{.least = 4096, .multiple = method == FillMethod::short_rows ? length : 4096};
  detail::run_pieces(executor, layout.numel(), rule,
                     PieceFiller<Left, T, Rank, Held>{{data, layout, function}, method});
}

template <class T, std::size_t Rank, class Function>
void fill_on_host_threads(const auto& executor, T* data, const Layout<Rank>& layout, const Function& function) {
  if (Rank > 1 && lies_left(layout))
    fill_runs<(Rank > 1)>(executor, data, layout, function);
  else
    fill_runs<false>(executor, data, layout, function);
}

template <class T, std::size_t Rank, class Function>
void run_fill(Cpu cpu, T* data, const Layout<Rank>& layout, const Function& function) {
  if constexpr (Rank == 0)
    *data = convert<T>(function(layout.shape()));
  else
    fill_on_host_threads(cpu, data, layout, function);
}

} // namespace weft
