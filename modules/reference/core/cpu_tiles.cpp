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

/// Adds the products of two strips to their cells. `Registers` vectors of the cells stay in registers.
template <int Bytes, int Registers, class T>
WEFT_INLINE void multiply_strips(const T* left, const T* right, Index steps, T* cells) {
  using Lanes = Vector<T, Bytes>;
  constexpr int across = strip_lines * sizeof(T) / Bytes;
  constexpr int rows = std::min<int>(Registers / across, strip_lines);
  for (int first = 0; first < strip_lines; first += rows) {
    const auto stored = [&](int at) -> Lanes& {
      return reinterpret_cast<Lanes*>(cells + (first + at / across) * task_lines)[at % across];
    };
    Lanes sums[rows * across];
    detail::each_lane<rows * across>(rows * across, [&](int at) WEFT_INLINED { sums[at] = stored(at); });
    for (Index step = 0; step < steps * strip_lines; step += strip_lines)
      detail::each_lane<rows * across>(rows * across, [&](int at) WEFT_INLINED {
        sums[at] = __builtin_elementwise_fma(left[step + first + at / across] - Lanes{},
                                             reinterpret_cast<const Lanes*>(right + step)[at % across], sums[at]);
      });
    detail::each_lane<rows * across>(rows * across, [&](int at) WEFT_INLINED { stored(at) = sums[at]; });
  }
}

/// The memory of one task.
struct alignas(64) Workspace {
  double sums[task_lines * task_lines];
  float squares[task_lines * task_lines];
  float factors[2][task_lines * cached_steps]; ///< The scaled squares of each side.
};

struct Task {
  PanelProduct product;
  Index part;
  Index batch;
  Index row;
  Index column;
  Index rows = std::min(task_lines, product.left.strips* strip_lines - row);
  Index columns = std::min(task_lines, product.right.strips* strip_lines - column);

  WEFT_INLINE void square(const Strips& side, Index first, Index lines, Index step, Index steps, float* to) const {
    for (Index line = 0; line < lines; line += strip_lines) {
      LineScale scales[strip_lines];
      for (Index member = 0; member < strip_lines; ++member)
        scales[member] = LineScale{*side.facts_of(batch, first + line + member)};
      const double* const from = side.at(batch, first + line, step);
      for (Index at = 0; at < steps * strip_lines; at += strip_lines)
#pragma clang loop unroll(disable) vectorize(assume_safety) vectorize_width(strip_lines)
        for (Index member = 0; member < strip_lines; ++member)
          to[line * cached_steps + at + member] = scales[member].square_of(from[at + member]);
    }
  }

  template <int Bytes>
  WEFT_INLINE void run(Workspace& own) const {
    constexpr int registers = Bytes == 64 ? 16 : 8;
    __builtin_memset(own.sums, 0, rows * task_lines * sizeof(double));
    __builtin_memset(own.squares, 0, rows * task_lines * sizeof(float));
    const Index first = part * product.part_steps;
    const Index end = first + product.steps_of(part);
    for (Index step = first; step < end; step += cached_steps) {
      const Index steps = std::min(cached_steps, end - step);
      square(product.left, row, rows, step, steps, own.factors[0]);
      square(product.right, column, columns, step, steps, own.factors[1]);
      for (Index across = 0; across < columns; across += strip_lines) {
        for (Index down = 0; down < rows; down += strip_lines)
          multiply_strips<Bytes, registers>(product.left.at(batch, row + down, step),
                                            product.right.at(batch, column + across, step), steps,
                                            own.sums + down * task_lines + across);
        for (Index down = 0; down < rows; down += strip_lines)
          multiply_strips<Bytes, registers>(own.factors[0] + down * cached_steps,
                                            own.factors[1] + across * cached_steps, steps,
                                            own.squares + down * task_lines + across);
      }
    }
    for (Index down = 0; down < rows; ++down) {
      const Index start = part * product.part_cells + product.result.start(batch, row + down) + column;
      __builtin_memcpy(product.result.sums + start, own.sums + down * task_lines, columns * sizeof(double));
      const float* const scaled = own.squares + down * task_lines;
      WEFT_VECTORISE_ON_HOST
      for (Index across = 0; across < columns; ++across)
        product.result.squares[start + across] = product.unscaled(scaled[across], batch, row + down, column + across);
      for (Index across = 0; across < columns; ++across)
        if (product.must_be_mended(scaled[across])) [[unlikely]]
          product.mend(batch, row + down, column + across);
    }
  }
};

} // namespace

void multiply_on_cpu(const PanelProduct& product, Index batches, Index parts) {
  const Index down = ceil_div(product.left.strips * strip_lines, task_lines);
  const Index across = ceil_div(product.right.strips * strip_lines, task_lines);
  detail::for_each_piece(parts * batches * down * across, {}, [&](Index begin, Index end) {
    thread_local std::vector<Workspace> own(1);
    for (Index number = begin; number < end; ++number) {
      const Index outer = number / (down * across);
      const Task task{product, outer / batches, outer % batches, number / across % down * task_lines,
                      number % across * task_lines};
      detail::with_fused_vectors([&]<int Bytes>() WEFT_INLINED { task.run<Bytes>(own[0]); });
    }
  });
}

} // namespace weft
