// fill_tensor on the host's threads.
module;
#include <weft/attributes.hpp>
export module weft.algorithm:cpu_fill;
import weft.prelude.standard;
import weft.tensor;
import :loop;
import :walk;

namespace weft {

/// Fills runs along the `Fastest` axis. Its members are inlined, so that they are compiled for the widest vectors.
template <std::size_t Fastest, class T, std::size_t Rank, class Function>
struct RunFiller {
  static constexpr std::size_t line_bytes = 64;
  static constexpr Index lanes = std::max<Index>(line_bytes / sizeof(T), 1);
  static constexpr bool fills_lines = lanes * sizeof(T) == line_bytes;

  static constexpr std::integral_constant<Index, 1> unit_stride{};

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
      write(index, count, data + layout(index), unit_stride);
    else
      write(index, count, data + layout(index), layout.strides()[Fastest]);
  }

  [[gnu::always_inline]] static void stream_line(const detail::Slot<T> (&values)[lanes], T* line) {
    using Line [[gnu::vector_size(line_bytes)]] = detail::UnsignedOfSize<std::min<std::size_t>(sizeof(T), 8)>;
    Line bits;
    __builtin_memcpy(&bits, values, line_bytes);
    __builtin_nontemporal_store(bits, reinterpret_cast<Line*>(line));
  }

  /// For a packed tensor. Whole lines bypass the cache, which spares the memory a
  /// read of each. They go straight from registers: through a larger buffer, computing and storing take turns.
  template <bool Left>
  [[gnu::always_inline]] void stream(Index begin, Index end) const {
    T* line = data + begin;
    detail::Slot<T> shared[lanes]; // the line that two runs share
    Index held = 0;
    for_each_run<Left>(layout.shape(), begin, end, [&](Extent<Rank> index, Index count) WEFT_INLINED {
      const Index stop = index[Fastest] + count;
      const auto misalignment = static_cast<Index>(reinterpret_cast<std::uintptr_t>(line) % line_bytes / sizeof(T));
      if (const Index head = std::min(count, (lanes - held - misalignment) % lanes); head > 0) {
        write(index, head, misalignment > 0 ? line : &shared[held].value, unit_stride);
        index[Fastest] += head;
        if (misalignment > 0) {
          line += head;
        } else if ((held += head) == lanes) {
          stream_line(shared, std::exchange(line, line + lanes));
          held = 0;
        }
      }
      for (; index[Fastest] + lanes <= stop; line += lanes) {
        detail::Slot<T> values[lanes];
#pragma unroll
        for (Index lane = 0; lane < lanes; ++lane, ++index[Fastest])
          values[lane].value = convert<T>(function(std::as_const(index)));
        stream_line(values, line);
      }
      if (index[Fastest] < stop)
        write(index, held = stop - index[Fastest], &shared[0].value, unit_stride);
    });
    __builtin_memcpy(line, shared, held * sizeof(T));
    detail::finish_streaming();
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
  for_each_piece(layout.numel(), 4096, [&](Index begin, Index end) {
    detail::with_widest_vectors([&]() WEFT_INLINED {
      const Filler filler{data, layout, function};
      if constexpr (Filler::fills_lines)
        if (streams)
          return filler.template stream<Left>(begin, end);
      for_each_run<Left>(layout.shape(), begin, end,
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
