// The references' matrix product. Each matrix is first packed into strips of doubles, so one kernel serves every type
// and layout. A strip is read straight from the caches: an instruction on doubles takes long enough to hide that.
module;
#include <weft/attributes.hpp>
#include <weft/kernel_stubs.hpp>
module weft.reference;
import weft.prelude.standard;
import weft.kernel;
import :inputs;
import :lines;
import :products;

namespace weft {
namespace {

constexpr Index strip_lines = 16;
constexpr Index word_steps = 32;
constexpr Index block_side = 64;

using Pair = double __attribute__((ext_vector_type(2)));
using Four = double __attribute__((ext_vector_type(4)));

/// Indexed as (batch, strip, step, line), with zeros around the matrix.
struct Strips {
  double* values;
  std::uint32_t* nonzero; ///< A bit for each value, with words in place of steps.
  Index strips;
  Index words;

  [[nodiscard]] WEFT_INLINE Index first_word(Index batch, Index strip) const {
    return (batch * strips + strip) * words;
  }
};

class Panel {
public:
  Panel(DynamicExecutor executor, const Matrix& matrix, const ProductShape& shape, Index lines, Index strips,
        Index words)
      : values_{executor, shape.batches * strips * words * word_steps * strip_lines},
        nonzero_{executor, shape.batches * strips * words * strip_lines},
        strips_{values_.data(), nonzero_.data(), strips, words} {
    each_number(executor, shape.batches * strips * words * strip_lines,
                [matrix, lines, depth = shape.depth, to = strips_, by_words = Divider{words},
                 by_strips = Divider{strips}](Index number) {
                  const Index member = number % strip_lines;
                  const auto [rest, word] = by_words(number / strip_lines);
                  const auto [batch, strip] = by_strips(rest);
                  const Index line = strip * strip_lines + member;
                  const Index steps = line < lines ? depth - word * word_steps : 0;
                  const Index start = line < lines ? matrix.batch[batch] + matrix.line[line] : 0;
                  double* const values = to.values + (number - member) * word_steps + member;
                  std::uint32_t nonzero = 0;
                  for (Index step = 0; step < word_steps; ++step) {
                    const double value =
                        step < steps ? matrix.input.value(start + matrix.step[word * word_steps + step]) : 0;
                    values[step * strip_lines] = value;
                    nonzero |= value != 0 ? 1U << step : 0;
                  }
                  to.nonzero[number] = nonzero;
                });
  }

  [[nodiscard]] const Strips& strips() const { return strips_; }

private:
  Scratch<double> values_;
  Scratch<std::uint32_t> nonzero_;
  Strips strips_;
};

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
/// Adds eight steps of a strip's products with the even or the odd lines of another. A thread brings its two rows at
/// the steps `lane % 4` and four later. The units round as a chain of fused multiply-adds does.
WEFT_INLINE void multiply_on_units(Four& upper, Four& lower, int parity, Pair a0, Pair a1, double b0, double b1) {
  double c[4] = {upper[parity], upper[parity + 2], lower[parity], lower[parity + 2]};
#if __CUDA_ARCH__ >= 900
  asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+d"(c[0]), "+d"(c[1]), "+d"(c[2]), "+d"(c[3])
      : "d"(a0[0]), "d"(a0[1]), "d"(a1[0]), "d"(a1[1]), "d"(b0), "d"(b1));
#else
#pragma unroll
  for (int quarter = 0; quarter < 4; ++quarter)
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(c[quarter % 2 * 2]), "+d"(c[quarter % 2 * 2 + 1])
        : "d"((quarter < 2 ? a0 : a1)[quarter % 2]), "d"(quarter < 2 ? b0 : b1));
#endif
  upper[parity] = c[0];
  upper[parity + 2] = c[1];
  lower[parity] = c[2];
  lower[parity + 2] = c[3];
}
#endif

/// 32 threads take two strips of the left and one of the right. Each has two rows of both, and four columns.
struct TileKernel {
  [[maybe_unused]] static constexpr std::uint32_t resident_blocks = 2;

  Strips left;
  Strips right;
  Planes result;
  Index part_cells;
  Index part_words;
  Divider by_column_blocks;
  Divider by_row_blocks;
  Divider by_batches;

  WEFT_INLINE void operator()(const detail::Block& block) const {
    detail::Block::each_thread([&](std::uint32_t thread) {
#if defined(__x86_64__) && !defined(WEFT_DEVICE_PASS)
      if (__builtin_cpu_supports("fma"))
        return run_with_fma(block.index(), thread);
#endif
      run(block.index(), thread);
    });
  }

#if defined(__x86_64__) && !defined(WEFT_DEVICE_PASS)
  [[gnu::target("fma")]] void run_with_fma(Index block, std::uint32_t thread) const { run(block, thread); }
#endif

  WEFT_INLINE void run(Index block, std::uint32_t thread) const {
    const auto [by_row, column_block] = by_column_blocks(block);
    const auto [by_batch, row_block] = by_row_blocks(by_row);
    const auto [part, batch] = by_batches(by_batch);
    const Index left_strip = row_block * 4 + thread / 128 * 2;
    const Index right_strip = column_block * 4 + thread / 32 % 4;
    if (left_strip >= left.strips || right_strip >= right.strips)
      return;
    const std::uint32_t row = thread % 32 / 4 * 2;
    const std::uint32_t column = thread % 4 * 4;
    const Index words = std::min(part_words, left.words - part * part_words);
    const Index left_word = left.first_word(batch, left_strip) + part * part_words;
    const Index right_word = right.first_word(batch, right_strip) + part * part_words;
    const auto cell_of = [&](int own) {
      return part * part_cells + result.start(batch, (left_strip + own / 2) * strip_lines + row + own % 2) +
             right_strip * strip_lines + column;
    };

    Four sums[4]{};
    Four squares[4]{};
    constexpr Index word_values = word_steps * strip_lines;
    add_products(left.values + left_word * word_values + row, left.words * word_values,
                 right.values + right_word * word_values, words * word_values, thread % 32, sums, squares);
#pragma unroll
    for (int own = 0; own < 4; ++own) {
      store(result.sums + cell_of(own), sums[own]);
      store(result.squares + cell_of(own), squares[own]);
    }

    std::uint32_t counts[4][4]{};
    for (Index word = 0; word < words; ++word) {
#pragma unroll
      for (int cell = 0; cell < 16; ++cell)
        counts[cell / 4][cell % 4] += __builtin_popcount(
            left.nonzero[(left_word + cell / 8 * left.words + word) * strip_lines + row + cell / 4 % 2] &
            right.nonzero[(right_word + word) * strip_lines + column + cell % 4]);
    }
#pragma unroll
    for (int own = 0; own < 4; ++own)
      store(result.counts + cell_of(own),
            Four{static_cast<double>(counts[own][0]), static_cast<double>(counts[own][1]),
                 static_cast<double>(counts[own][2]), static_cast<double>(counts[own][3])});
  }

  WEFT_INLINE static void store(double* address, const Four& values) { *reinterpret_cast<Four*>(address) = values; }

  /// `a` points at the thread's rows of the first strip, and `b` at the start of the right strip.
  WEFT_INLINE static void add_products(const double* a, Index next_strip, const double* b, Index values,
                                       std::uint32_t lane, Four (&sums)[4], Four (&squares)[4]) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    const auto pair_at = [](const double* address) { return *reinterpret_cast<const Pair*>(address); };
    a += lane % 4 * strip_lines;
    b += lane % 4 * strip_lines + lane / 4 * 2;
    const auto eight_steps = [&](Index at) WEFT_INLINED {
      const Pair b0 = pair_at(b + at);
      const Pair b1 = pair_at(b + at + 4 * strip_lines);
#pragma unroll
      for (int strip = 0; strip < 2; ++strip) {
        const Pair a0 = pair_at(a + strip * next_strip + at);
        const Pair a1 = pair_at(a + strip * next_strip + at + 4 * strip_lines);
#pragma unroll
        for (int parity = 0; parity < 2; ++parity) {
          multiply_on_units(sums[2 * strip], sums[2 * strip + 1], parity, a0, a1, b0[parity], b1[parity]);
          multiply_on_units(squares[2 * strip], squares[2 * strip + 1], parity, a0 * a0, a1 * a1,
                            b0[parity] * b0[parity], b1[parity] * b1[parity]);
        }
      }
    };
    for (Index at = 0; at < values; at += 16 * strip_lines) {
      eight_steps(at);
      eight_steps(at + 8 * strip_lines);
    }
#else
    for (Index at = 0; at < values; at += strip_lines) {
      const Four columns = *reinterpret_cast<const Four*>(b + at + lane % 4 * 4);
#pragma unroll
      for (int own = 0; own < 4; ++own) {
        const Four factor = a[own / 2 * next_strip + at + own % 2];
        sums[own] = __builtin_elementwise_fma(factor, columns, sums[own]);
        squares[own] = __builtin_elementwise_fma(factor * factor, columns * columns, squares[own]);
      }
    }
#endif
  }
};

} // namespace

OwnedPlanes multiply_tiles(DynamicExecutor executor, const Matrix& left, const Matrix& right,
                           const ProductShape& shape) {
  const Index words = ceil_div(shape.depth, word_steps);
  const Index left_strips = 2 * ceil_div(shape.rows, 2 * strip_lines);
  const Index right_strips = ceil_div(shape.columns, strip_lines);
  const Panel rows{executor, left, shape, shape.rows, left_strips, words};
  const Panel columns{executor, right, shape, shape.columns, right_strips, words};

  // Few tiles with long sums would leave a GPU idle, so those sums are cut into parts.
  const Index row_blocks = ceil_div(shape.rows, block_side);
  const Index column_blocks = ceil_div(shape.columns, block_side);
  const Index tiles = shape.batches * row_blocks * column_blocks;
  const Index wanted_parts =
      std::max<Index>(detail::plan_limits().filling_threads / 2 / detail::block_threads / tiles, 1);
  const Index part_words = std::clamp<Index>(ceil_div(words, wanted_parts), 8, Index{1} << 26);
  const Index parts = ceil_div(words, part_words);

  const OwnedPlanes planes{executor, shape.batches, left_strips * strip_lines, right_strips * strip_lines, parts};
  const TileKernel kernel{
      rows.strips(),       columns.strips(),      planes, 3 * planes.cells, part_words, Divider{column_blocks},
      Divider{row_blocks}, Divider{shape.batches}};
  detail::with_executor(executor, [&](const auto& on) { detail::launch(on, {tiles * parts}, kernel); });
  if (parts > 1)
    each_number(executor, 3 * planes.cells, [all = planes.sums, apart = 3 * planes.cells, parts](Index cell) {
      double total = 0;
      for (Index part = 0; part < parts; ++part)
        total += all[part * apart + cell];
      all[cell] = total;
    });
  return planes;
}

} // namespace weft
