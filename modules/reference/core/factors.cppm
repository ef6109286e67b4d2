// The terms of a product that takes no tiles.
module;
#include <weft/attributes.hpp>
module weft.reference:factors;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :inputs;
import :lines;
import :products;

namespace weft {

/// The products of each cell, read where the matrices lie.
struct Factors {
  Factors(const Matrix& a, const Matrix& b, const ProductShape& shape)
      : left{a}, right{b}, by_columns{shape.columns}, by_rows{shape.rows} {
    const Matrix& larger = shape.rows > shape.columns ? a : b;
    const bool has_contiguous_lines =
        larger.step.table != nullptr ? shape.depth >= 1024 : detail::magnitude(larger.step.stride) == 1;
    lines = {shape.batches * shape.rows * shape.columns, shape.depth, !has_contiguous_lines, true};
  }

  struct Cell {
    Index batch;
    Index row;
    Index column;
    Index left_start;
    Index right_start;
  };

  [[nodiscard]] WEFT_INLINE Cell cell(Index number) const {
    const auto [line, column] = by_columns(number);
    const auto [batch, row] = by_rows(line);
    return {batch, row, column, left.batch[batch] + left.line[row], right.batch[batch] + right.line[column]};
  }

  struct Pair {
    double a;
    double b;
  };

  [[nodiscard]] WEFT_INLINE Pair pair(const Cell& of, Index step) const {
    return {left.input.lone_value(of.left_start + left.step[step]),
            right.input.lone_value(of.right_start + right.step[step])};
  }

  /// One that is absent makes both 0.
  [[nodiscard]] WEFT_INLINE Pair or_zeros(const Pair& read) const {
    return left.leaves_out(read.a) || right.leaves_out(read.b) ? Pair{} : read;
  }

  Matrix left;
  Matrix right;
  Divider by_columns;
  Divider by_rows;
  Lines lines{};
};

/// Copies so many steps of the line at `start`, on the host.
void copy_steps(Matrix from, Index start, Index first, Index count, double* to);

/// A visitor of a cell's steps that also gets their factors, as a `Reading` does an element.
template <class Visit>
struct ReadingFactors {
  static constexpr int ahead = 4;

  const Factors& factors;
  Factors::Cell cell;
  Visit visit;

  [[nodiscard]] WEFT_INLINE Factors::Pair element(Index step) const {
    return factors.or_zeros(factors.pair(cell, step));
  }

  [[nodiscard]] WEFT_INLINE static bool is_plain() { return true; }
  [[nodiscard]] WEFT_INLINE Factors::Pair plain_element(const double* value, Index /*step*/) const {
    return factors.or_zeros({value[0], value[buffered_cells]});
  }

  [[nodiscard]] WEFT_INLINE const double* widened(Index first, Index count, double* buffer) const {
    copy_steps(factors.left, cell.left_start, first, count, buffer);
    copy_steps(factors.right, cell.right_start, first, count, buffer + buffered_cells);
    return buffer;
  }

  WEFT_INLINE void each_ahead(const Share& share, const auto& use) const {
#pragma nounroll
    for (Index first = share.begin; first < share.end; first += ahead * share.step) {
      const auto a = factors.left.load<ahead>(cell.left_start, first, share.step, share.end - 1);
      const auto b = factors.right.load<ahead>(cell.right_start, first, share.step, share.end - 1);
      detail::each_lane<ahead>(ahead, [&](std::uint32_t next) WEFT_INLINED {
        if (const Index step = first + next * share.step; step < share.end)
          use(visit, factors.or_zeros({a[next], b[next]}), step);
      });
    }
  }
};

} // namespace weft
