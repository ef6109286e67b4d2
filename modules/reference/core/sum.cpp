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

struct Axes {
  std::vector<Index> lengths;
  std::vector<Index> strides;
};

std::vector<bool> summed_axes(const char* operation, const detail::DynamicSum& options, std::size_t rank) {
  std::vector<bool> is_summed(rank, !options.axes);
  for (const Index axis : options.axes.value_or(std::vector<Index>{})) {
    const std::size_t position = detail::axis_position(operation, axis, rank);
    check(!is_summed[position], "{}: the axes {} have axis {} twice", operation, *options.axes, position);
    is_summed[position] = true;
  }
  return is_summed;
}

void reduce(DynamicExecutor executor, const char* operation, const DynamicOperand& x, const detail::DynamicSum& options,
            bool is_mean, ResultSink& result) {
  const std::vector<bool> is_summed = summed_axes(operation, options, x.shape.size());
  const Stored stored{executor, x, {}};
  Axes kept;
  Axes summed;
  for (std::size_t axis = 0; axis < x.shape.size(); ++axis) {
    Axes& group = is_summed[axis] ? summed : kept;
    group.lengths.push_back(x.shape[axis]);
    group.strides.push_back(stored.strides()[axis]);
  }
  const OffsetTable starts{executor, kept.lengths, kept.strides};
  const OffsetTable steps{executor, summed.lengths, summed.strides};
  const Lines lines{detail::element_count(kept.lengths), detail::element_count(summed.lengths),
                    !x.shape.empty() && !is_summed.back() && x.shape.back() > 1};
  ErrorModel model{options.precision, {x.type}, hardware_for_sums(x)};
  Index longest_axis = 0;
  for (const Index length : summed.lengths)
    longest_axis = std::max(longest_axis, length);
  // A kernel for so long a sum takes a row at a time, or shares it among the threads of at least one block.
  constexpr Index least_threads = 256;
  if (model.block == 0 && lines.length > static_cast<Index>(ErrorModel::longest_chain))
    model.block = std::min<double>(std::max(longest_axis, lines.length / least_threads), +ErrorModel::longest_chain);
  result.note_statistic();
  const ResultWriter write = result.open(kept.lengths, model);
  const Scratch<BoundedSum> sums = bounded_sums<Passes::two>(
      executor, lines, write.model,
      [from = stored.input(), start_of = starts.offsets(), step = steps.offsets()](Index line) {
        return [&, start = start_of[line]](Index at) { return SumTerm{from.value(start + step[at])}; };
      });
  each_number(executor, lines.count,
              [write, is_mean, totals = sums.data(), count = static_cast<double>(lines.length)](Index line) {
                const auto [terms, error] = totals[line];
                if (!is_mean)
                  return write(line, terms.sum, error);
                // A kernel may scale each term, or the sum.
                const double roundings = 2 * __builtin_elementwise_sqrt(terms.count * terms.squares);
                const ErrorBound scaling{write.model.one_rounding() *
                                         (roundings < infinity ? roundings : 2 * size(terms.sum))};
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
