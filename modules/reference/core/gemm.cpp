module;
#include <weft/kernel_stubs.hpp>
module weft.reference;
import weft.prelude.standard;
import weft.kernel;
import :inputs;
import :lines;
import :products;

namespace weft {

void detail::gemm(DynamicExecutor executor, const DynamicOperand& given_a, const DynamicOperand& given_b,
                  const OptionalOperand& c, const GemmOptions& options, ResultSink& result) {
  const DynamicOperand a = with_rank(given_a, given_b.shape.size());
  const DynamicOperand b = with_rank(given_b, given_a.shape.size());
  const double beta = options.beta.value_or(c ? 1 : 0);
  check(c || beta == 0, "reference_gemm: beta is {}, but there is no c", beta);
  bool fits = given_a.shape.size() >= 2 && given_b.shape.size() >= 2 && a.shape.back() == b.shape.end()[-2];
  std::vector<Index> shape = a.shape;
  for (std::size_t axis = 0; fits && axis + 2 < shape.size(); ++axis) {
    shape[axis] = shape[axis] == 1 ? b.shape[axis] : shape[axis];
    fits = b.shape[axis] == 1 || b.shape[axis] == shape[axis];
  }
  check(fits, "reference_gemm: cannot multiply {} by {}", given_a.shape, given_b.shape);
  shape.back() = b.shape.back();
  if (c)
    check(detail::broadcasts_to(c->shape, shape), "reference_gemm: cannot add {} to {}", c->shape, shape);
  const ResultWriter write = result.open(shape, {options.precision, {a.type, b.type}, Hardware::matrix_units});

  const DynamicOperand unread{std::vector<Index>(shape.size()), {DataType::float64}};
  const Reads reads = reads_of({1, shape.end()[-2], shape.back(), a.shape.back()});
  const Stored left{executor, options.alpha != 0 ? a : unread, {}, Order::any, reads};
  const Stored right{executor, options.alpha != 0 ? b : unread, {}, Order::any, reads};
  const Stored addend{executor, beta != 0 ? *c : unread, {}, Order::any};
  const std::vector<Index> added_at = beta != 0 ? addend.strides_for("reference_gemm", shape) : unread.shape;
  const std::vector<Index> places = packed_strides(shape);
  const std::size_t row = shape.size() - 2;
  const std::size_t column = row + 1;

  Contraction job{.left = left.input(),
                  .right = right.input(),
                  .rows = {{shape[row], left.strides()[row], 0, places[row], added_at[row]}},
                  .columns = {{shape[column], 0, right.strides()[column], 1, added_at[column]}},
                  .depth = {{options.alpha != 0 ? a.shape[column] : 0, left.strides()[column], right.strides()[row]}},
                  .is_scaled = true,
                  .alpha = options.alpha,
                  .beta = beta,
                  .addend = addend.input()};
  for (std::size_t axis = 0; axis < row; ++axis)
    job.batches.push_back({shape[axis], left.strides()[axis], right.strides()[axis], places[axis], added_at[axis]});
  contract(executor, job, write);
}

void detail::grouped_gemm(DynamicExecutor executor, const DynamicOperand& a, const DynamicOperand& b,
                          const GroupedGemmOptions& options, ResultSink& result) {
  const char* const operation = "reference_grouped_gemm";
  check(a.shape.size() == 2 && b.shape.size() == 3 && a.shape[1] == b.shape[1], "{}: cannot multiply {} by {}",
        operation, a.shape, b.shape);
  const auto [groups, depth, columns] = extent_of<3>(b.shape);
  const Index rows = options.rows.empty() ? a.shape[0] : std::ssize(options.rows);
  const std::vector<Index>& starts = options.row_starts;
  check(std::ssize(starts) == groups + 1, "{}: {} groups need {} row_starts, not {}", operation, groups, groups + 1,
        starts.size());
  check_starts(operation, "row_starts", starts, rows);
  for (const Index row : options.rows)
    check(row >= 0 && row < a.shape[0], "{}: a {} has no row {}", operation, a.shape, row);
  const ResultWriter write =
      result.open(std::vector{rows, columns}, {options.precision, {a.type, b.type}, Hardware::matrix_units});
  if (starts.back() - starts.front() < rows)
    fill_result(executor, write, rows * columns, 0);

  const Gatherer tokens{executor, a};
  std::vector<Stretch> stretches(rows);
  for (Index row = starts.front(); row < starts.back(); ++row)
    stretches[row] = {(options.rows.empty() ? row : options.rows[row]) * tokens.strides()[0], 0, depth};
  const Gathered left = tokens.gather({rows, depth}, Scratch<Stretch>{executor, stretches});
  const Stored right{executor, b, {}, Order::any};
  for (Index group = 0; group < groups; ++group)
    contract(executor,
             {.left = left.input().from(starts[group] * depth),
              .right = right.input().from(group * right.strides()[0]),
              .rows = {{starts[group + 1] - starts[group], depth, 0, columns}},
              .columns = {{columns, 0, right.strides()[2], 1}},
              .depth = {{depth, 1, right.strides()[1]}},
              .result_origin = starts[group] * columns},
             write);
}

} // namespace weft
