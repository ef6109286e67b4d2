// The references' matrix product on the host's cores.
module;
#include <weft/attributes.hpp>
module weft.reference;
import weft.prelude.standard;
import weft.kernel;
import :lines;
import :panels;
import :products;

namespace weft {
namespace {

/// A task takes so many lines of each side, and so many steps at a time: a strip then stays in the first cache, and the
/// task's all in the second.
constexpr Index task_lines = 128;
constexpr Index cached_steps = 128;

template <class T, int Bytes>
using Vector [[gnu::vector_size(Bytes), gnu::aligned(alignof(T)), gnu::may_alias]] = T;

/// Adds the products of some lines of the left side with a strip of the right to their cells, which stay in registers.
template <int Bytes, class T>
WEFT_INLINE void multiply_strip(Index lines, const auto& side, const T* right, Index steps, T* cells) {
  using Lanes = Vector<T, Bytes>;
  constexpr int across = strip_lines * sizeof(T) / Bytes;
  constexpr int rows = std::min<int>((Bytes == 64 ? 16 : 8) / across, strip_lines);
  for (Index first = 0; first < lines; first += rows) {
    const auto stored = [&](int at) -> Lanes& {
      return reinterpret_cast<Lanes*>(cells + (first + at / across) * task_lines)[at % across];
    };
    Lanes sums[rows * across];
    detail::each_lane<rows * across>(rows * across, [&](int at) WEFT_INLINED { sums[at] = stored(at); });
    const T* const left = side.first(first);
    for (Index step = 0; step < steps; ++step)
      detail::each_lane<rows * across>(rows * across, [&](int at) WEFT_INLINED {
        sums[at] = __builtin_elementwise_fma(left[side.offset(at / across, step)] - Lanes{},
                                             reinterpret_cast<const Lanes*>(right + step * strip_lines)[at % across],
                                             sums[at]);
      });
    detail::each_lane<rows * across>(rows * across, [&](int at) WEFT_INLINED { stored(at) = sums[at]; });
  }
}

/// The left factors of some steps, in strips that lie so far apart.
template <class T>
struct InStrips {
  const T* factors;
  Index apart;

  [[nodiscard]] WEFT_INLINE const T* first(Index line) const {
    return factors + line / strip_lines * apart + line % strip_lines;
  }
  [[nodiscard]] WEFT_INLINE static Index offset(Index line, Index step) { return step * strip_lines + line; }
};

/// The same in rows.
template <class T>
struct InRows {
  const T* factors;

  [[nodiscard]] WEFT_INLINE const T* first(Index line) const { return factors + line * cached_steps; }
  [[nodiscard]] WEFT_INLINE static Index offset(Index line, Index step) { return line * cached_steps + step; }
};

/// The memory of one task.
struct alignas(64) Workspace {
  double sums[task_lines * task_lines];
  float narrow_sums[task_lines * task_lines];
  double rows[task_lines * cached_steps];
  float narrow[2][task_lines * cached_steps]; ///< Of each side.
};

template <class Product>
struct Task {
  static constexpr bool has_rows = !std::same_as<Product, PanelProduct>;

  Product product;
  Index part;
  Index batch;
  Index row;
  Index column;
  Index rows = std::min(task_lines, round_up(product.left.lines(), strip_lines) - row);
  Index columns = std::min(task_lines, product.right.lines() - column);
  bool is_wide = has_rows ? std::same_as<Product, RowProduct<double>> : !product.right.is_rough;
  bool is_narrow = !std::same_as<Product, RowProduct<double>>;

  /// Finds the scaled squares of some steps, or their rough values.
  WEFT_INLINE InStrips<float> narrowed(const Strips& side, Index first, Index lines, Index step, Index steps,
                                       float* to) const {
    for (Index line = 0; line < lines; line += strip_lines) {
      LineScale scales[strip_lines];
      for (Index member = 0; member < strip_lines; ++member)
        scales[member] = LineScale{*side.facts_of(batch, first + line + member)};
      const double* const from = side.at(batch, first + line, step);
      for (Index at = 0; at < steps * strip_lines; at += strip_lines)
#pragma clang loop unroll(disable) vectorize(assume_safety) vectorize_width(strip_lines)
        for (Index member = 0; member < strip_lines; ++member)
          to[line * cached_steps + at + member] =
              side.is_rough ? static_cast<float>(from[at + member]) : scales[member].square_of(from[at + member]);
    }
    return {to, strip_lines * cached_steps};
  }

  /// Rows past the end repeat the last.
  template <class T>
  WEFT_INLINE InRows<T> copied_rows(Index step, Index steps, T* to) const {
    for (Index line = 0; line < rows; ++line) {
      const auto* const from = product.left.at(batch, std::min(row + line, product.left.lines() - 1), step);
      WEFT_VECTORISE_ON_HOST
      for (Index at = 0; at < steps; ++at)
        to[line * cached_steps + at] = convert<T>(from[at]);
    }
    return {to};
  }

  template <int Bytes>
  WEFT_INLINE void add_steps(Index step, Index steps, Workspace& own) const {
    const auto multiply = [&]<class T>(const auto& left, const InStrips<T>& right, T* cells) WEFT_INLINED {
      for (Index across = 0; across < columns; across += strip_lines)
        multiply_strip<Bytes>(rows, left, right.first(across), steps, cells + across);
    };
    const auto values_of = [&](const Strips& side, Index line) {
      return InStrips<double>{side.at(batch, line, step), side.steps * strip_lines};
    };
    if constexpr (std::same_as<Product, RowProduct<double>>) {
      multiply(copied_rows(step, steps, own.rows), values_of(product.right, column), own.sums);
    } else {
      const InStrips<float> right = narrowed(product.right, column, columns, step, steps, own.narrow[1]);
      if constexpr (has_rows) {
        multiply(copied_rows(step, steps, own.narrow[0]), right, own.narrow_sums);
      } else {
        multiply(narrowed(product.left, row, rows, step, steps, own.narrow[0]), right, own.narrow_sums);
        if (is_wide)
          multiply(values_of(product.left, row), values_of(product.right, column), own.sums);
      }
    }
  }

  template <int Bytes>
  WEFT_INLINE void run(Workspace& own) const {
    __builtin_memset(own.sums, 0, is_wide ? rows * task_lines * sizeof(double) : 0);
    __builtin_memset(own.narrow_sums, 0, is_narrow ? rows * task_lines * sizeof(float) : 0);
    const Index end = std::min((part + 1) * product.part_steps, product.right.steps);
    for (Index step = part * product.part_steps; step < end; step += cached_steps)
      add_steps<Bytes>(step, std::min(cached_steps, end - step), own);
    for (Index down = 0; down < rows; ++down) {
      const Index start = part * product.part_cells + product.result.start(batch, row + down) + column;
      const float* const narrow = own.narrow_sums + down * task_lines;
      WEFT_VECTORISE_ON_HOST
      for (Index across = 0; across < columns; ++across)
        product.result.sums[start + across] = is_wide ? own.sums[down * task_lines + across] : narrow[across];
      if constexpr (!has_rows)
        if (is_wide)
          store_squares(narrow, row + down, product.result.squares + start);
    }
  }

  WEFT_INLINE void store_squares(const float* scaled, Index line, double* to) const {
    const LineSize own{*product.left.facts_of(batch, line)};
    const LineFacts* const others = product.right.facts_of(batch, column);
    WEFT_VECTORISE_ON_HOST
    for (Index across = 0; across < columns; ++across)
      to[across] = own.unscaled(scaled[across], LineSize{others[across]});
    for (Index across = 0; across < columns; ++across)
      if (product.must_be_mended(scaled[across])) [[unlikely]]
        product.mend(batch, line, column + across);
  }
};

Workspace& own_workspace() {
  thread_local std::vector<Workspace> own(1);
  return own[0];
}

} // namespace

template <class Product>
void multiply_on_cpu(const Product& product) {
  const Index down = ceil_div(product.left.lines(), task_lines);
  const Index across = ceil_div(product.right.lines(), task_lines);
  detail::for_each_piece(product.parts * product.batches * down * across, {}, [&](Index begin, Index end) {
    Workspace& own = own_workspace();
    for (Index number = begin; number < end; ++number) {
      const Index outer = number / (down * across);
      const Task<Product> task{product, outer / product.batches, outer % product.batches,
                               number / across % down * task_lines, number % across * task_lines};
      detail::with_fused_vectors([&]<int Bytes>() WEFT_INLINED { task.template run<Bytes>(own); });
    }
  });
}

template void multiply_on_cpu(const PanelProduct&);
template void multiply_on_cpu(const RowProduct<double>&);
template void multiply_on_cpu(const RowProduct<BFloat16>&);

} // namespace weft
