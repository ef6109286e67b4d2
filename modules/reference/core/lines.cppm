// The loop over the cells of lines, which the references are written with.
module;
#include <weft/attributes.hpp>
module weft.reference:lines;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :operands;

namespace weft {

/// Memory for an executor's kernels. Copies share it.
template <class T>
class Scratch {
public:
  Scratch() = default;

  /// The elements start undefined.
  Scratch(DynamicExecutor executor, Index count)
      : memory_{detail::DynamicTensor{static_cast<std::size_t>(checked_multiply(count, Index{sizeof(T)})),
                                      detail::scratch_space(executor)}} {}

  Scratch(DynamicExecutor executor, const std::vector<T>& values) : Scratch{executor, std::ssize(values)} {
    detail::DynamicView source = memory_->view();
    source.address = reinterpret_cast<Index>(values.data());
    source.space = detail::SpaceKind::host;
    detail::copy_view(executor, source, memory_->view());
  }

  void zero(DynamicExecutor executor) const {
    if (data() != nullptr)
      detail::set_bytes(executor, memory_->view().address, memory_->view().space, memory_->view().numel(), 0);
  }

  /// Returns null if it is empty.
  [[nodiscard]] T* data() const {
    return memory_ && memory_->view().shape[0] > 0 ? memory_->view().template data<T>() : nullptr;
  }

private:
  std::optional<detail::DynamicTensor> memory_;
};

using detail::Divider, detail::each_number;

struct Lines {
  Index count;
  Index length;
  bool are_interleaved = false; ///< Neighbours in memory belong to neighbouring lines.
  bool follow_layout = false;   ///< That is not known from the shapes, so the order of a sum must not depend on it.
};

/// The lines along one axis of a packed tensor.
struct AxisLines : Lines {
  AxisLines(std::span<const Index> shape, std::size_t axis)
      : Lines{0, shape[axis]}, step{detail::element_count(shape.subspan(axis + 1))}, by_step_{step} {
    count = detail::element_count(shape.first(axis)) * step;
    are_interleaved = step > 1;
  }

  /// Returns the offset of a line's first element.
  [[nodiscard]] WEFT_INLINE Index start(Index line) const {
    if (step == 1)
      return line * length;
    const auto [outer, inner] = by_step_(line);
    return outer * length * step + inner;
  }

  Index step;

private:
  Divider by_step_;
};

/// The host reads so many elements at a time into its first cache, as `double`.
inline constexpr Index buffered_cells = 1024;
/// A cell may have two, of which the second lies so many later.
struct alignas(64) CellBuffer {
  double values[2 * buffered_cells];
};
/// It may take so many lines at once, as the lanes of its vectors.
inline constexpr Index bundled_lines = 16;
using Bundle = std::array<Index, bundled_lines>;

/// One thread's cells of a line.
struct Share {
  Index line;
  Index lane; ///< Among the threads of the line.
  Index begin;
  Index end;
  Index step;

  /// Calls `use(visit, at)` for each cell. A visitor that has a loop of its own may pass more than `at`.
  WEFT_INLINE void each(const auto& visit, const auto& use) const {
#ifdef WEFT_DEVICE_PASS
    if constexpr (requires { visit.each_ahead(*this, use); })
      return visit.each_ahead(*this, use);
#endif
    each_alone(visit, use);
  }

  /// Calls `visit(at)` for each cell, and before that `prefetch(turns)` for the cells that come so many turns later.
  WEFT_INLINE void each_prefetched(const auto& prefetch, const auto& visit) const {
    constexpr int ahead = 4;
    detail::each_lane<ahead - 1>(ahead - 1, [&](Index earlier) WEFT_INLINED {
      if (begin + (earlier + 1) * step < end)
        prefetch(earlier + 1);
    });
#pragma nounroll
    for (Index at = begin; at < end; at += step) {
      detail::make_opaque(at); // or each array would get an address of its own to step
      if (at + ahead * step < end)
        prefetch(ahead);
      visit(at);
    }
  }

  WEFT_INLINE void each_alone(const auto& visit, const auto& use) const {
#pragma nounroll
    for (Index at = begin; at < end; at += step) {
      detail::make_opaque(at); // or each array would get an address of its own to step
      use_cell(visit, at, use);
    }
  }

  /// Returns whether the host may call `use_plain_cell`, which it takes in vectors.
  WEFT_INLINE static bool is_plain(const auto& visit) {
    if constexpr (requires { visit.is_plain(); })
      return visit.is_plain();
    else
      return true;
  }

  /// Returns what that takes for so many cells. It may lie in the buffer.
  WEFT_INLINE static const double* plain_values(const auto& visit, Index first, Index count, CellBuffer& buffer) {
    if constexpr (requires { visit.is_plain(); })
      return visit.widened(first, count, buffer.values);
    else
      return buffer.values;
  }

  WEFT_INLINE static void use_plain_cell(const auto& visit, const double* value, Index at, const auto& use) {
    if constexpr (requires { visit.is_plain(); })
      use(visit.visit, visit.plain_element(value, at), at);
    else
      use_cell(visit, at, use);
  }

  WEFT_INLINE static void use_cell(const auto& visit, Index at, const auto& use) {
    if constexpr (requires { visit.element(at); })
      use(visit.visit, visit.element(at), at);
    else
      use(visit, at);
  }
};

/// Cuts each line into parts, and gives each part to a run of neighbouring threads.
class LineShares {
public:
  /// A thread takes about `cells` of a line. `run` is a power of two. If the lines are packed, each turn of a run
  /// starts at a multiple of `alignment` cells, which is a power of two up to `run`.
  LineShares(const Lines& lines, Index cells, Index run, Index alignment = 1)
      : lines_{lines}, run_shift_{std::countr_zero<std::uint64_t>(run)}, span_{cells << run_shift_},
        lead_mask_{alignment - 1}, parts_{std::max<Index>(ceil_div(lines.length + lead_mask_, span_), 1)},
        split_{lines.are_interleaved ? lines.count : parts_} {}

  [[nodiscard]] WEFT_INLINE Index run() const { return Index{1} << run_shift_; }
  [[nodiscard]] WEFT_INLINE Index parts() const { return parts_; }
  [[nodiscard]] WEFT_INLINE Index span() const { return span_; }
  [[nodiscard]] WEFT_INLINE Index lanes() const { return parts_ << run_shift_; }
  [[nodiscard]] Index threads() const { return lines_.count * lanes(); }

  [[nodiscard]] WEFT_INLINE Share of(Index thread) const {
    const auto [slow, fast] = split_(lines_.are_interleaved ? thread : thread >> run_shift_);
    const Index part = lines_.are_interleaved ? slow >> run_shift_ : fast;
    const Index member = (lines_.are_interleaved ? slow : thread) & (run() - 1);
    const Index line = lines_.are_interleaved ? fast : slow;
    const Index first = part * span_ - (line * lines_.length & lead_mask_);
    return {line, part * run() + member, first + member + (first + member < 0 ? run() : 0),
            std::min(lines_.length, first + span_), run()};
  }

private:
  Lines lines_;
  int run_shift_;
  Index span_;
  Index lead_mask_;
  Index parts_;
  Divider split_;
};

inline Index power_of_two_within(Index wanted, Index least, Index most) {
  return static_cast<Index>(std::bit_floor<std::uint64_t>(std::clamp(wanted, least, most)));
}

/// Returns how many cells each thread gets if a GPU is just filled twice.
inline Index cells_per_thread(const Lines& lines) {
  return checked_multiply(lines.count, lines.length) / (4 * detail::plan_limits().filling_threads);
}

/// A GPU's kernel is slow as a loop over its threads, so the host has loops of its own.
inline bool runs_on_host(DynamicExecutor executor) { return executor.is_cpu() || detail::takes_cpu_paths(); }

void run_on_host(DynamicExecutor executor, const auto& work) {
  if (executor.is_cpu())
    work();
  else if constexpr (Gpu::is_emulated)
    detail::queue_cpu_work(executor.stream(), work);
}

/// Calls `visit<Bytes>(share)` for each share, on the host's cores and with their vectors.
template <class Visit>
void each_share_on_host(const LineShares& shares, Index cells, const Visit& visit) {
  constexpr Index least_cells = 2048; // for which a thread is woken
  detail::for_each_piece(shares.threads(), {.least = ceil_div(least_cells, std::max<Index>(cells, 1))},
                         [&](Index begin, Index end) {
                           detail::with_fused_vectors([&]<int Bytes>() WEFT_INLINED {
                             const Visit own = visit; // which no store can then be feared to change
                             for (Index thread = begin; thread < end; ++thread)
                               own.template operator()<Bytes>(shares.of(thread));
                           });
                         });
}

/// Then several threads for each line would write parts of many sectors at once.
[[nodiscard]] bool are_short(const Lines& lines);
[[nodiscard]] LineShares shares_of_cells(const Lines& lines);

/// Calls `along(line)(at)` for each cell. A thread calls `along` once, for several cells.
/// A visitor that is short, and seldom stores, is unrolled.
template <bool IsShort = false, std::invocable<Index> Along>
void each_cell(DynamicExecutor executor, const Lines& lines, const Along& along) {
  if (lines.length == 0)
    return;
  if (runs_on_host(executor))
    return run_on_host(executor, [lines, along] {
      const Index cells = std::min<Index>(lines.length, lines.are_interleaved ? 16 : +buffered_cells);
      each_share_on_host({lines, cells, 1}, cells, [along]<int Bytes>(const Share& share) WEFT_INLINED {
        const auto visitor = along(share.line);
        const auto use = [](const auto& visit, auto... cell) WEFT_INLINED { [[clang::always_inline]] visit(cell...); };
        if (Share::is_plain(visitor)) {
          CellBuffer buffer;
          const double* const values = Share::plain_values(visitor, share.begin, share.end - share.begin, buffer);
          return detail::each_in_vectors<Bytes>(share.end - share.begin, [&](Index number) WEFT_INLINED {
            Share::use_plain_cell(visitor, values + number, share.begin + number, use);
          });
        }
#pragma clang loop vectorize(disable) unroll(disable)
        for (Index at = share.begin; at < share.end; ++at)
          Share::use_cell(visitor, at, use);
      });
    });
  const LineShares shares = shares_of_cells(lines);
  each_number(executor.stream(), shares.threads(), [shares, along](Index thread) {
    const Share share = shares.of(thread);
    const auto visitor = along(share.line);
    const auto use = [](const auto& visit, auto... cell) WEFT_INLINED { [[clang::always_inline]] visit(cell...); };
    if constexpr (!IsShort && requires { visitor.each_in_turn(share, use); })
      visitor.each_in_turn(share, use);
    else
      share.each(visitor, use);
  });
}

/// The same for lines that are often short. A thread then takes one cell of each of several, and so finds its place
/// once. Its block first calls `prefetch(line)` for them all.
template <std::invocable<Index> Along, std::invocable<Index> Prefetch>
void each_cell(DynamicExecutor executor, const Lines& lines, const Along& along, const Prefetch& prefetch) {
  if (runs_on_host(executor) || lines.length == 0 || !are_short(lines))
    return each_cell(executor, lines, along);
  constexpr std::uint32_t threads = detail::block_threads;
  const Index rows = threads / lines.length;
  const Index block_lines = rows * std::clamp<Index>(cells_per_thread(lines), 1, 8);
  each_number(executor.stream(), ceil_div(lines.count, block_lines) * threads,
              [=, count = lines.count, by_length = Divider{lines.length}](Index number) {
                const Index first = number / threads * block_lines;
                const Index end = std::min(first + block_lines, count);
#pragma nounroll
                for (Index line = first + number % threads; line < end; line += threads)
                  prefetch(line);
                const auto [row, at] = by_length(number % threads);
#pragma nounroll
                for (Index line = row < rows ? first + row : end; line < end; line += rows)
                  Share::use_cell(along(line), at, [](const auto& visit, auto... cell) WEFT_INLINED {
                    [[clang::always_inline]] visit(cell...);
                  });
              });
}

/// `each_number` for a visitor with a loop or much arithmetic, which the host then does by its own fused instructions.
/// Each call does the work of about so many cells.
template <std::invocable<Index> Visit>
void each_task(DynamicExecutor executor, Index count, Index cells, const Visit& visit) {
  if (!runs_on_host(executor))
    return each_number(executor.stream(), count, visit);
  run_on_host(executor, [count, cells, visit] {
    each_share_on_host({{count, 1}, 1, 1}, cells,
                       [visit]<int>(const Share& share) WEFT_INLINED { [[clang::always_inline]] visit(share.line); });
  });
}

/// Calls `visit(at)` for each element of a packed tensor.
template <std::invocable<Index> Visit>
void each_element(DynamicExecutor executor, Index count, const Visit& visit) {
  each_cell(executor, {1, count},
            [visit](Index) { return [&visit](Index at) { [[clang::always_inline]] visit(at); }; });
}

/// Where each index of some axes lies, in the order of a packed tensor.
struct Offsets {
  Index stride = 0;
  const Index* table = nullptr; ///< Takes the place of the stride.
  Index first = 0;

  [[nodiscard]] WEFT_INLINE Index operator[](Index at) const {
    return table != nullptr ? table[first + at] : (first + at) * stride;
  }
  [[nodiscard]] WEFT_INLINE Offsets from(Index at) const { return {stride, table, first + at}; }
};

/// Owns what `Offsets` refer to.
class OffsetTable {
public:
  OffsetTable(DynamicExecutor executor, std::span<const Index> lengths, std::span<const Index> strides);

  [[nodiscard]] const Offsets& offsets() const { return offsets_; }

private:
  Scratch<Index> table_;
  Offsets offsets_;
};

} // namespace weft
