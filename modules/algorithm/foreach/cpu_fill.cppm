// fill_tensor on the host's threads.
module;
#include <weft/attributes.hpp>
export module weft.algorithm:cpu_fill;
import weft.prelude.standard;
import weft.kernel;
import weft.tensor;
import :index_walk;

namespace weft {

/// Fills runs along the `Fastest` axis. Its members are inlined, so that they are compiled for the widest vectors.
template <std::size_t Fastest, class T, std::size_t Rank, class Function>
struct RunFiller {
  static constexpr std::size_t line_bytes = 64;
  static constexpr Index lanes = std::max<Index>(line_bytes / sizeof(T), 1);
  static constexpr bool fills_lines = lanes * sizeof(T) == line_bytes;

  T* data;
  Layout<Rank> layout;
  Function function;

  [[gnu::always_inline]] void write(Extent<Rank> index, Index count, T* __restrict out, auto stride) const {
    const Index first = index[Fastest];
#pragma clang loop interleave_count(1)
    for (Index step = 0; step < count; ++step) {
      index[Fastest] = first + step;
      out[step * stride] = convert<T>(function(std::as_const(index)));
    }
  }

  [[gnu::always_inline]] void write(const Extent<Rank>& index, Index count) const {
    if (layout.strides()[Fastest] == 1)
      write(index, count, data + layout(index), std::integral_constant<Index, 1>{});
    else
      write(index, count, data + layout(index), layout.strides()[Fastest]);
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
      if (held > 0) {
        const Index head = std::min(count, lanes - held);
        compute_part(index, shared + held, head);
        count -= head;
        held += head;
        if (held < lanes)
          return;
        stream_line(shared, line);
        line += lanes;
      }
      for (; count >= lanes; count -= lanes, line += lanes) {
        detail::Slot<T> values[lanes];
        compute<lanes>(index, values);
        stream_line(values, line);
      }
      held = count;
      compute_part(index, shared, held);
    });
    detail::fence_streaming_stores();
    return {first, last};
  }
};

template <bool Left, class T, std::size_t Rank, class Function>
void fill_runs(T* data, const Layout<Rank>& layout, const Function& function) {
  constexpr std::size_t fastest = Left ? 0 : Rank - 1;
  // A function that cannot be copied cheaply is called through a reference.
  using Filler = RunFiller<fastest, T, Rank,
                           std::conditional_t<std::is_trivially_copyable_v<Function>, Function, const Function&>>;
  const bool streams = layout.numel() * Index{sizeof(T)} >= detail::plan_limits().streamed_bytes &&
                       reinterpret_cast<std::uintptr_t>(data) % sizeof(T) == 0 &&
                       (Left ? is_packed(transpose(layout)) : is_packed(layout));
  detail::for_each_piece(layout.numel(), {.multiple = 4096}, [&](Index begin, Index end) {
    detail::with_widest_vectors([&]() WEFT_INLINED {
      const Filler filler{data, layout, function};
      std::pair streamed{end, end};
      if constexpr (Filler::fills_lines)
        if (streams)
          streamed = filler.template stream<Left>(begin, end);
      const std::pair<Index, Index> rest[]{{begin, streamed.first}, {streamed.second, end}};
#pragma nounroll // so that the function is inlined once for both ends
      for (const auto& [from, to] : rest)
        for_each_run<Left>(layout.shape(), from, to,
                           [&](const Extent<Rank>& index, Index count) WEFT_INLINED { filler.write(index, count); });
    });
  });
}

template <class T, std::size_t Rank, class Function>
void run_fill(Cpu, T* data, const Layout<Rank>& layout, const Function& function) {
  if constexpr (Rank == 0)
    *data = convert<T>(function(layout.shape()));
  else if (Rank > 1 && lies_left(layout))
    fill_runs<(Rank > 1)>(data, layout, function);
  else
    fill_runs<false>(data, layout, function);
}

} // namespace weft
