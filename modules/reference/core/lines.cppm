// The two loops that the references are written with: over the cells of lines, and sums along them.
// How a sum is split depends on its shape alone, so its bits are the same on every card.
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

  /// Returns null if it is empty.
  [[nodiscard]] T* data() const {
    return memory_ && memory_->view().shape[0] > 0 ? memory_->view().template data<T>() : nullptr;
  }

private:
  std::optional<detail::DynamicTensor> memory_;
};

using detail::Divider, detail::each_number, detail::unrolled_blocks, detail::usual_blocks;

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
    const auto [outer, inner] = by_step_(line);
    return outer * length * step + inner;
  }

  Index step;

private:
  Divider by_step_;
};

/// One thread's cells of a line.
struct Share {
  Index line;
  Index lane; ///< Among the threads of the line.
  Index begin;
  Index end;
  Index step;

  /// Calls `use(visit, at)` for each cell. A visitor that has a loop of its own may pass more than `at`.
  WEFT_INLINE void each(const auto& visit, const auto& use) const {
    if constexpr (requires { visit.each_of(*this, use); }) {
      visit.each_of(*this, use);
    } else {
#pragma nounroll
      for (Index at = begin; at < end; at += step)
        use(visit, at);
    }
  }
};

/// Cuts each line into parts, and gives each part to a run of neighbouring threads.
class LineShares {
public:
  /// A thread takes about `cells` of a line.
  LineShares(const Lines& lines, Index cells)
      : lines_{lines}, run_shift_{lines.are_interleaved && !lines.follow_layout
                                      ? 0
                                      : std::bit_width<std::uint64_t>(
                                            std::clamp<Index>(lines.length / std::min<Index>(cells, 8), 1, 32)) -
                                            1},
        span_{cells << run_shift_}, parts_{std::max<Index>(ceil_div(lines.length, span_), 1)},
        split_{lines.are_interleaved ? lines.count : parts_} {}

  [[nodiscard]] WEFT_INLINE Index lanes() const { return parts_ << run_shift_; }
  [[nodiscard]] Index threads() const { return lines_.count * lanes(); }

  [[nodiscard]] WEFT_INLINE Share of(Index thread) const {
    const Index run = Index{1} << run_shift_;
    const auto [slow, fast] = split_(lines_.are_interleaved ? thread : thread >> run_shift_);
    const Index part = lines_.are_interleaved ? slow >> run_shift_ : fast;
    const Index member = (lines_.are_interleaved ? slow : thread) & (run - 1);
    return {lines_.are_interleaved ? fast : slow, part * run + member, part * span_ + member,
            std::min(lines_.length, (part + 1) * span_), run};
  }

private:
  Lines lines_;
  int run_shift_;
  Index span_;
  Index parts_;
  Divider split_;
};

/// Returns how many cells each thread gets if a GPU is just filled twice.
inline Index cells_per_thread(const Lines& lines) {
  return checked_multiply(lines.count, lines.length) / (4 * detail::plan_limits().filling_threads);
}

/// Calls `along(line)(at)` for each cell. A thread calls `along` once, for several cells.
template <std::invocable<Index> Along>
void each_cell(DynamicExecutor executor, const Lines& lines, const Along& along) {
  const LineShares shares{lines, std::clamp<Index>(cells_per_thread(lines), 1, 32)};
  constexpr bool is_unrolled = requires { along(0).visit; };
  each_number<is_unrolled ? unrolled_blocks : usual_blocks>(
      executor, lines.length > 0 ? shares.threads() : 0, [shares, along](Index thread) {
        const Share share = shares.of(thread);
        share.each(along(share.line), [](const auto& visit, auto... cell) WEFT_INLINED { visit(cell...); });
      });
}

/// Calls `visit(at)` for each element of a packed tensor.
template <std::invocable<Index> Visit>
void each_element(DynamicExecutor executor, Index count, const Visit& visit) {
  each_cell(executor, {1, count}, [visit](Index) { return [&visit](Index at) { visit(at); }; });
}

/// A struct of doubles whose parts can be added. If it has a member `largest`, that is its first, and is not added.
template <class T>
concept LineSum = std::is_trivially_copyable_v<T> && alignof(T) == alignof(double);

/// It leaves out NaN.
struct Largest {
  double largest = -std::numeric_limits<double>::infinity();

  WEFT_INLINE void take(double value) { largest = value > largest ? value : largest; }
};

/// Combines each line's `lanes` sums of so many doubles into one.
[[nodiscard]] Scratch<double> combine_lanes(DynamicExecutor executor, Scratch<double> sums, Index lines, Index lanes,
                                            Index fields, bool first_is_largest);

/// Calls `add(sum, share)` for each thread's share of a line, and then `finish(line, sum)` with the whole line's sum.
template <LineSum Sum, std::invocable<Sum&, const Share&> Add, std::invocable<Index, const Sum&> Finish>
void sum_shares(DynamicExecutor executor, const Lines& lines, const Add& add, const Finish& finish) {
  const LineShares shares{lines, std::max<Index>(2 * cells_per_thread(lines), 16)};
  // One kernel does either step or both, so that each is compiled once.
  const auto run = [&](Index threads, double* to_combine, const double* combined) {
    each_number<unrolled_blocks>(executor, threads, [=](Index thread) {
      Sum sum;
      if (combined != nullptr) {
        sum = reinterpret_cast<const Sum*>(combined)[thread];
      } else {
        const Share share = shares.of(thread);
        add(sum, share);
        if (to_combine != nullptr) {
          reinterpret_cast<Sum*>(to_combine)[share.line * shares.lanes() + share.lane] = sum;
          return;
        }
      }
      finish(thread, sum);
    });
  };
  if (shares.lanes() == 1 || lines.count == 0)
    return run(lines.count, nullptr, nullptr);
  constexpr Index fields = sizeof(Sum) / sizeof(double);
  const Scratch<double> parts{executor, shares.threads() * fields};
  run(shares.threads(), parts.data(), nullptr);
  constexpr bool has_largest = requires(Sum sum) { sum.largest; };
  run(lines.count, nullptr, combine_lanes(executor, parts, lines.count, shares.lanes(), fields, has_largest).data());
}

/// The same with `along(line)(sum, at)` for each cell.
template <LineSum Sum, std::invocable<Index> Along, std::invocable<Index, const Sum&> Finish>
void sum_lines(DynamicExecutor executor, const Lines& lines, const Along& along, const Finish& finish) {
  sum_shares<Sum>(
      executor, lines,
      [along](Sum& sum, const Share& share) {
        share.each(along(share.line), [&](const auto& add, auto... cell) WEFT_INLINED { add(sum, cell...); });
      },
      finish);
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

/// Where each index of some axes lies, in the order of a packed tensor.
struct Offsets {
  Index stride = 0;
  const Index* table = nullptr; ///< Takes the place of the stride.
  Index first = 0;

  [[nodiscard]] WEFT_INLINE Index operator[](Index at) const {
    return table != nullptr ? table[first + at] : (first + at) * stride;
  }
  [[nodiscard]] Offsets from(Index at) const { return {stride, table, first + at}; }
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
