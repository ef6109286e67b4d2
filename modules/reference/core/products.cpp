module;
#include <weft/attributes.hpp>
#include <weft/kernel_stubs.hpp>
module weft.reference;
import weft.prelude.standard;
import weft.kernel;
import :factors;
import :host_sums;
import :inexact;
import :inputs;
import :line_sums;
import :lines;
import :panels;
import :products;

namespace weft {
namespace {

/// Tiles would be mostly padding.
bool is_thin(const ProductShape& shape) {
  return std::min(shape.rows, shape.columns) < 4 || shape.depth < 4 || shape.batches == 0;
}

/// Longer sums never go to `write_short_sums`, which reads only `double` on the host.
constexpr Index most_short_steps = 128;

/// Calls `finish(number, terms)` for each cell of a thin product.
void sum_in_place(DynamicExecutor executor, const Factors& factors, const auto& finish) {
  sum_lines<SumOfProducts>(
      executor, factors.lines,
      [factors](Index number) {
        return ReadingFactors{factors, factors.cell(number),
                              [](SumOfProducts& terms, Factors::Pair pair, Index) { terms.add(pair.a * pair.b); }};
      },
      finish);
}

/// Tiles take what is absent for 0, so a NaN may be one too many.
void mend_absent(DynamicExecutor executor, const Factors& factors, const ProductShape& shape,
                 const OwnedPlanes& planes) {
  if (!factors.left.has_absent && !factors.right.has_absent)
    return;
  each_number(executor, planes.cells, [factors, shape, to = Planes{planes}](Index at) {
    if (!detail::is_nan(to.sums[at]))
      return;
    const Index row = at % to.batch_stride / to.row_stride;
    const Index column = at % to.row_stride;
    if (row >= shape.rows || column >= shape.columns)
      return;
    const Factors::Cell cell = factors.cell((at / to.batch_stride * shape.rows + row) * shape.columns + column);
    SumOfProducts terms;
#pragma nounroll
    for (Index step = 0; step < factors.lines.length && !detail::is_nan(terms.sum); ++step) {
      const auto [a, b] = factors.or_zeros(factors.pair(cell, step));
      terms.add(a * b);
    }
    to.set(at, terms);
  });
}

OwnedPlanes sum_products(DynamicExecutor executor, const Matrix& left, const Matrix& right, const ProductShape& shape) {
  const Factors factors{left, right, shape};
  if (is_thin(shape)) {
    const OwnedPlanes planes{executor, shape.batches, shape.rows, shape.columns};
    sum_in_place(executor, factors,
                 [to = Planes{planes}](Index number, const SumOfProducts& terms) { to.set(number, terms); });
    return planes;
  }

  const OwnedPlanes planes = multiply_tiles(executor, left, right, shape).planes;
  mend_absent(executor, factors, shape, planes);
  return planes;
}

/// One tensor of a contraction, as offsets along three of its groups of axes.
class Placement {
public:
  Placement(DynamicExecutor executor, Index ProductAxis::* stride,
            std::initializer_list<std::span<const ProductAxis>> groups) {
    for (const std::span<const ProductAxis> group : groups) {
      std::vector<Index> lengths;
      std::vector<Index> strides;
      for (const ProductAxis& axis : group) {
        lengths.push_back(axis.length);
        strides.push_back(axis.*stride);
      }
      tables_.emplace_back(executor, lengths, strides);
    }
  }

  /// Returns the part that starts at these indices.
  [[nodiscard]] Matrix from(const Input& input, Index batch, Index line, Index step) const {
    return {input, tables_[0].offsets().from(batch), tables_[1].offsets().from(line), tables_[2].offsets().from(step)};
  }

private:
  std::vector<OffsetTable> tables_;
};

Index length_of(std::span<const ProductAxis> axes) {
  Index length = 1;
  for (const ProductAxis& axis : axes)
    length = checked_multiply(length, axis.length);
  return length;
}

/// Returns the pieces of a product whose strips and sums stay within the limit.
ProductShape piece_of(const ProductShape& whole) {
  const Index cells = detail::plan_limits().reference_cells / 2;
  const Index depth = is_thin(whole) ? 1 : std::max<Index>(whole.depth, 32);
  const auto lines_within = [](Index lines, Index most) {
    return std::min(lines, std::max<Index>(most / 128, 1) * 128);
  };
  const Index rows = lines_within(whole.rows, cells / std::max(depth, std::min<Index>(whole.columns, 8192)));
  const Index columns = lines_within(whole.columns, cells / std::max(depth, rows));
  const Index batch_cells =
      is_thin(whole) ? rows * columns : std::max((rows + columns + 32) * depth, (rows + 32) * (columns + 16));
  return {std::clamp<Index>(cells / batch_cells, 1, whole.batches), rows, columns, whole.depth};
}

/// Scales a piece's sums, adds to them, and writes them.
struct PieceWriter {
  Matrix places;
  Matrix addend;
  ResultWriter write;
  Index origin;
  double alpha;
  double beta;
  double scalings;

  /// Then nothing is added, and a row's cells are neighbours.
  [[nodiscard]] WEFT_INLINE bool is_plain() const {
    return beta == 0 && places.step.table == nullptr && places.step.stride == 1;
  }

  /// Returns what writes a row's cells.
  [[nodiscard]] WEFT_INLINE auto row(Index batch, Index number, bool plainly = false) const {
    return [this, plainly, place = origin + places.batch[batch] + places.line[number],
            added_at = addend.batch[batch] + addend.line[number]](Index column, double sum,
                                                                  const ErrorBound& own) WEFT_INLINED {
      ErrorBound error = size(alpha) * own;
      const double product = alpha * sum;
      const double added = !plainly && beta != 0 ? beta * addend.input.value(added_at + addend.step[column]) : 0;
      if (scalings > 0)
        error.total += scalings * write.model.accumulator * (size(product) + size(added));
      write(place + (plainly ? column + places.step.first : places.step[column]), product + added, error);
    };
  }

  /// Writes some of a row's cells. Those that are neighbours in the result, as an image's are, go in vectors.
  template <int Bytes>
  WEFT_INLINE void write_on_host(Index batch, Index number, Index begin, Index end, const auto& terms_of) const {
    for (Index first = begin, count = 0; first < end; first += count) {
      const Index place = places.step[first];
      for (count = 1; first + count < end && places.step[first + count] == place + count;)
        ++count;
      const auto write_with = [&](const auto& write_cell, Index column) WEFT_INLINED {
        const SumOfProducts terms = terms_of(column);
        write_cell(column, terms.sum, write.model.of(terms));
      };
      PieceWriter run = *this;
      run.places.step = Offsets{1}.from(place - first);
      if (count > 2 && run.is_plain()) {
        detail::each_in_vectors<Bytes>(
            count, [&](Index at) WEFT_INLINED { write_with(run.row(batch, number, true), first + at); });
        continue;
      }
#pragma clang loop vectorize(disable)
      for (Index column = first; column < first + count; ++column)
        write_with(row(batch, number), column);
    }
  }
};

/// A few rows of many short sums, as a depthwise convolution has. All the cells of a row share its left factors and the
/// offsets of the right ones, so those are listed once.
void write_short_sums(DynamicExecutor executor, const Factors& factors, const ProductShape& shape,
                      const PieceWriter& out) {
  struct alignas(16) Tap {
    double factor;
    Index offset;
  };
  const Lines rows = shape.result_lines();
  const Scratch<Tap> taps{executor, rows.count * shape.depth};
  each_number(executor, rows.count * shape.depth,
              [left = factors.left, steps = factors.right.step, by_rows = factors.by_rows,
               by_depth = Divider{shape.depth}, to = taps.data()](Index number) {
                const auto [line, step] = by_depth(number);
                const auto [batch, row] = by_rows(line);
                to[number] = {left.input.value(left.batch[batch] + left.line[row] + left.step[step]), steps[step]};
              });
  const auto sums_of = [right = factors.right, all = taps.data(),
                        depth = static_cast<int>(shape.depth)](Index line, Index batch) WEFT_INLINED {
    return [&, own = all + line * depth, start = right.batch[batch]](Index column) WEFT_INLINED {
      SumOfProducts terms;
      right.input.with_elements([&](const auto* elements) WEFT_INLINED {
        elements += start + right.line[column];
#pragma unroll 3
        for (int step = 0; step < depth; ++step) {
          const Tap tap = own[step];
          const double value = Input::widened(elements[tap.offset]);
          terms.add(right.leaves_out(value) ? 0 : tap.factor * value);
        }
      });
      return terms;
    };
  };
  if (runs_on_host(executor))
    return run_on_host(executor, [out, sums_of, rows, by_rows = factors.by_rows] {
      each_share_on_host({rows, buffered_cells, 1}, buffered_cells, [=]<int Bytes>(const Share& share) WEFT_INLINED {
        const auto [batch, row] = by_rows(share.line);
        const auto sum_of = sums_of(share.line, batch);
        SumLanes<SumOfProducts, buffered_cells> terms;
#pragma clang loop vectorize(disable)
        for (Index column = share.begin; column < share.end; ++column)
          terms.set(column - share.begin, sum_of(column));
        out.write_on_host<Bytes>(batch, row, share.begin, share.end,
                                 [&](Index column) WEFT_INLINED { return terms[column - share.begin]; });
      });
    });
  each_cell(executor, rows, [out, sums_of, by_rows = factors.by_rows](Index line) {
    const auto [batch, row] = by_rows(line);
    return [&, sum_of = sums_of(line, batch), write = out.row(batch, row)](Index column) {
      const SumOfProducts terms = sum_of(column);
      write(column, terms.sum, out.write.model.of(terms));
    };
  });
}

void write_thin(DynamicExecutor executor, const Factors& factors, const ProductShape& shape, const PieceWriter& out) {
  constexpr Index least_columns = 256;
  const bool has_one_pass = out.write.bounds == nullptr || !out.write.model.has_second_pass();
  // Either way a thread adds all of a cell's terms in their order, so the choice changes no bit.
  if (has_one_pass && shape.depth <= most_short_steps && shape.columns >= least_columns && !factors.left.has_absent &&
      shares_of_sums(factors.lines).lanes() == 1)
    return write_short_sums(executor, factors, shape, out);
  if (has_one_pass)
    return sum_in_place(
        executor, factors,
        [out, by_columns = factors.by_columns, by_rows = factors.by_rows](Index number, const SumOfProducts& terms) {
          const auto [line, column] = by_columns(number);
          const auto [batch, row] = by_rows(line);
          out.row(batch, row)(column, terms.sum, out.write.model.of(terms));
        });
  const OwnedPlanes owned = sum_products(executor, factors.left, factors.right, shape);
  const Planes planes = owned;
  sum_lines<Biases>(
      executor, factors.lines,
      [factors, planes, model = out.write.model](Index number) {
        return ReadingFactors{factors, factors.cell(number),
                              [pass = model.second_pass(planes[number])](Biases& biases, Factors::Pair pair, Index) {
                                pass.add(biases, pair.a, pair.b);
                              }};
      },
      [out, planes, by_columns = factors.by_columns, by_rows = factors.by_rows](Index number, const Biases& biases) {
        const auto [line, column] = by_columns(number);
        const auto [batch, row] = by_rows(line);
        out.row(batch, row)(column, planes.sums[number], out.write.model.of(planes[number], biases));
      });
}

/// The biases come from more products, of the rounded operands and of their signs. Few cells need a pass of their own.
void write_with_biases(DynamicExecutor executor, const Factors& factors, const ProductShape& shape,
                       const PieceWriter& out) {
  const ErrorModel& model = out.write.model;
  const auto product_of = [&](bool is_needed, const Factor& factor) {
    return is_needed ? multiply_tiles(executor, factors.left, factors.right, shape, factor).planes
                     : OwnedPlanes{executor, 0, 0, 0};
  };
  const OwnedPlanes rounded = product_of(model.splitter > 0, {.splitter = model.splitter});
  const OwnedPlanes signs = product_of(model.knows_each_rounding(), {.is_rough = true, .is_sign = true});
  const TiledProduct product = multiply_tiles(executor, factors.left, factors.right, shape, {.asks_last_bit = true});
  mend_absent(executor, factors, shape, product.planes);
  each_cell(
      executor, shape.result_lines(),
      [out, panels = product.panels, of_rounded = rounded.sums, of_signs = signs.sums,
       by_rows = factors.by_rows](Index line) {
        const auto [batch, row] = by_rows(line);
        return [&, batch, row, start = panels.result.start(batch, row), write = out.row(batch, row)](Index column) {
          const SumOfProducts terms = panels.result[start + column];
          SecondPass pass = out.write.model.second_pass(terms);
          pass.splitter = 0;
          const std::optional<Biases> estimate = pass.by_signs(
              terms, of_signs != nullptr ? of_signs[start + column] : 0,
              panels.left.facts_of(batch, row)->last_bit() + panels.right.facts_of(batch, column)->last_bit());
          Biases biases = estimate.value_or(Biases{});
          if (!estimate)
            panels.each_product(batch, row, column, [&](double a, double b) WEFT_INLINED { pass.add(biases, a, b); });
          biases.operand_shift = of_rounded != nullptr ? of_rounded[start + column] - terms.sum : 0;
          // An infinity that met what is absent has spoilt those.
          const bool is_measured = !detail::is_nan(biases.operand_shift + biases.phases[0].x);
          write(column, terms.sum, is_measured ? out.write.model.of(terms, biases) : out.write.model.of(terms));
        };
      });
}

void write_piece(DynamicExecutor executor, const Factors& factors, const ProductShape& shape, const PieceWriter& out) {
  if (is_thin(shape))
    return write_thin(executor, factors, shape, out);
  if (out.write.bounds != nullptr && out.write.model.has_second_pass())
    return write_with_biases(executor, factors, shape, out);
  const OwnedPlanes planes = sum_products(executor, factors.left, factors.right, shape);
  const auto write_cells = [&](auto plainly) {
    each_cell(executor, shape.result_lines(),
              [out, plainly, sums = Planes{planes}, by_rows = factors.by_rows](Index line) {
                const auto [batch, row] = by_rows(line);
                const Index start = sums.start(batch, row);
                const auto visit = [&, start, write = out.row(batch, row, plainly)](Index column) {
                  const SumOfProducts terms = sums[start + column];
                  write(column, terms.sum, out.write.model.of(terms));
                };
                return prefetching(visit, sums.sums + start, sums.squares + start);
              });
  };
  out.is_plain() ? write_cells(std::true_type{}) : write_cells(std::false_type{});
}

} // namespace

Reads reads_of(const ProductShape& shape) {
  return is_thin(shape) && shape.depth > most_short_steps ? Reads::by_lines : Reads::anyhow;
}

void copy_steps(Matrix from, Index start, Index first, Index count, double* to) {
  if (from.step.table == nullptr)
    return widen(from.input, start + from.step[first], from.step.stride, count, to);
  for (Index step = 0; step < count; ++step)
    to[step] = from.input.lone_value(start + from.step[first + step]);
}

Products::Products(DynamicExecutor executor, const Matrix& left, const Matrix& right, const ProductShape& shape)
    : planes_{sum_products(executor, left, right, shape)}, depth_{shape.depth} {
  if (left.input.bounds == nullptr)
    return;
  const OwnedPlanes shifts = sum_products(executor, left.errors(), right, shape);
  carried_ = {executor, planes_.cells};
  each_number(
      executor, planes_.cells, [to = carried_.data(), errors = Planes{shifts}, own = Planes{planes_}](Index cell) {
        const double scaled = own.squares_at(cell) > 0
                                  ? size(own.sums[cell]) * rough_root(errors.squares_at(cell) / own.squares_at(cell))
                                  : 0;
        to[cell] = {std::max(size(errors.sums[cell]), scaled), errors.squares_at(cell)};
      });
}

void contract(DynamicExecutor executor, const Contraction& job, const ResultWriter& write) {
  const ProductShape whole{length_of(job.batches), length_of(job.rows), length_of(job.columns), length_of(job.depth)};
  if (whole.batches == 0 || whole.rows == 0 || whole.columns == 0)
    return;
  const Placement left{executor, &ProductAxis::left, {job.batches, job.rows, job.depth}};
  const Placement right{executor, &ProductAxis::right, {job.batches, job.columns, job.depth}};
  const Placement result{executor, &ProductAxis::result, {job.batches, job.rows, job.columns}};
  const Placement addend{executor, &ProductAxis::addend, {job.batches, job.rows, job.columns}};

  const ProductShape piece = piece_of(whole);
  for (Index batch = 0; batch < whole.batches; batch += piece.batches)
    for (Index row = 0; row < whole.rows; row += piece.rows)
      for (Index column = 0; column < whole.columns; column += piece.columns) {
        const ProductShape shape{std::min(piece.batches, whole.batches - batch), std::min(piece.rows, whole.rows - row),
                                 std::min(piece.columns, whole.columns - column), whole.depth};
        Matrix columns = right.from(job.right, batch, column, 0);
        columns.has_absent = job.right_has_absent;
        write_piece(executor, {left.from(job.left, batch, row, 0), columns, shape}, shape,
                    {result.from({}, batch, row, column), addend.from(job.addend, batch, row, column), write,
                     job.result_origin, job.alpha, job.beta, job.is_scaled ? 2.0 : 0.0});
      }
}

} // namespace weft
