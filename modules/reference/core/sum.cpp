// Sums and means along any axes.
module;
#include <weft/kernel_stubs.hpp>
module weft.reference;
import weft.prelude.standard;
import weft.kernel;
import :inexact;
import :inputs;
import :lines;

namespace weft {
namespace {

std::vector<bool> summed_axes(const char* operation, const detail::DynamicSum& options, std::size_t rank) {
  std::vector<bool> is_summed(rank, !options.axes);
  for (const Index axis : options.axes.value_or(std::vector<Index>{})) {
    const std::size_t position = detail::axis_position(operation, axis, rank);
    check(!is_summed[position], "{}: the axes {} have axis {} twice", operation, *options.axes, position);
    is_summed[position] = true;
  }
  return is_summed;
}

/// Returns the operand with its summed axes side by side, and the first of them. Any that lie apart go last.
std::pair<DynamicOperand, std::size_t> with_summed_axes_joined(DynamicExecutor executor, DynamicOperand x,
                                                               const std::vector<bool>& is_summed) {
  std::vector<std::size_t> kept;
  std::vector<std::size_t> summed;
  for (std::size_t axis = 0; axis < is_summed.size(); ++axis)
    (is_summed[axis] ? summed : kept).push_back(axis);
  if (summed.empty() || summed.back() - summed.front() + 1 == summed.size())
    return {x, summed.empty() ? kept.size() : summed.front()};
  if (!x.values) {
    const auto evaluated = std::make_shared<detail::DynamicTensor>(detail::packed_doubles(executor, x));
    x.values = evaluated->view();
    x.owner = evaluated;
  }
  std::vector<Index> strides;
  x.shape.clear();
  for (const std::vector<std::size_t>& axes : {kept, summed})
    for (const std::size_t axis : axes) {
      x.shape.push_back(x.values->shape[axis]);
      strides.push_back(x.values->strides[axis]);
    }
  x.values = x.values->as_strided(x.shape, strides);
  return {x, kept.size()};
}

void reduce(DynamicExecutor executor, const char* operation, const DynamicOperand& x, const detail::DynamicSum& options,
            bool is_mean, ResultSink& result) {
  const std::vector<bool> is_summed = summed_axes(operation, options, x.shape.size());
  std::vector<Index> kept;
  std::vector<Index> summed;
  for (std::size_t axis = 0; axis < x.shape.size(); ++axis)
    (is_summed[axis] ? summed : kept).push_back(x.shape[axis]);
  const auto [joined, axis] = with_summed_axes_joined(executor, x, is_summed);
  const Stored stored{executor, joined, {}, Order::packed, Reads::by_lines};
  const auto count_of = [&](std::size_t first, std::size_t end) {
    return detail::element_count(std::span{joined.shape}.subspan(first, end - first));
  };
  const AxisLines lines{
      std::array{count_of(0, axis), detail::element_count(summed), count_of(axis + summed.size(), x.shape.size())}, 1};
  ErrorModel model{options.precision, {x.type}, hardware_for_sums(x)};
  Index longest_axis = 0;
  for (const Index length : summed)
    longest_axis = std::max(longest_axis, length);
  // A kernel for so long a sum takes a row at a time, or shares it among the threads of at least one block.
  constexpr Index least_threads = 256;
  if (model.block == 0 && lines.length > static_cast<Index>(ErrorModel::longest_chain))
    model.block = std::min<double>(std::max(longest_axis, lines.length / least_threads), +ErrorModel::longest_chain);
  result.note_statistic();
  const ResultWriter write = result.open(kept, model);
  bounded_sums<Passes::two>(
      executor, lines, write.model,
      [from = stored.input(), lines](Index line) {
        return Reading{from, lines.start(line), lines.step,
                       [](const Loaded& term, Index) { return SumTerm{term.value}; }};
      },
      [write, is_mean, count = static_cast<double>(lines.length)](Index line, const BoundedSum& sum) {
        const auto [terms, error] = sum;
        if (!is_mean)
          return write(line, terms.sum, error);
        // A kernel may scale each term, or the sum.
        const double roundings = 2 * rough_root(terms.count * terms.squares);
        const ErrorBound scaling{write.model.one_rounding() * (roundings < infinity ? roundings : 2 * size(terms.sum))};
        write(line, terms.sum / count, 1 / count * (error + scaling));
      });
}

} // namespace

void detail::sum_along(DynamicExecutor executor, const DynamicOperand& x, const DynamicSum& options,
                       ResultSink& result) {
  reduce(executor, "reference_sum", x, options, false, result);
}

void detail::mean_along(DynamicExecutor executor, const DynamicOperand& x, const DynamicSum& options,
                        ResultSink& result) {
  reduce(executor, "reference_mean", x, options, true, result);
}

} // namespace weft
