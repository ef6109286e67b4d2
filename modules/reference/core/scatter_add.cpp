module;
#include <weft/kernel_stubs.hpp>
module weft.reference;
import weft.prelude.standard;
import weft.kernel;
import :inexact;
import :inputs;
import :line_sums;
import :lines;

namespace weft {
namespace {

/// The rows of the input that go to one row of the result.
struct Destination {
  Index row;
  Index first; ///< In the list of sources.
  Index count;
};

/// Rows with fewer terms count as having this many.
constexpr Index least_terms = 16;

} // namespace

void detail::scatter_add(DynamicExecutor executor, const DynamicOperand& x, const DynamicOperand& destinations,
                         const OptionalOperand& weights, const ScatterAddOptions& options, ResultSink& result) {
  const char* const operation = "reference_scatter_add";
  check(!x.shape.empty() && options.rows >= 0, "{}: cannot scatter {} into {} rows", operation, x.shape, options.rows);
  check_shape(operation, "the destinations", destinations, {x.shape[0]});
  if (weights)
    check_shape(operation, "the weights", *weights, {x.shape[0]});
  std::vector<Index> shape = x.shape;
  shape[0] = options.rows;
  const ResultWriter write =
      result.open(shape, weights ? ErrorModel{options.precision, {x.type, weights->type}, hardware_for_sums(x)}
                                 : ErrorModel{options.precision, {x.type}, hardware_for_sums(x)});

  const std::vector<Index> targets = whole_numbers(executor, operation, destinations);
  std::vector<Index> counts(options.rows);
  for (const Index target : targets) {
    check(target >= -1 && target < options.rows, "{}: the destination {} is none of the {} rows", operation, target,
          options.rows);
    if (target >= 0)
      ++counts[target];
  }
  // Rows with about as many terms are summed together.
  std::map<Index, std::vector<Destination>> by_length;
  std::vector<Index> next(options.rows);
  for (Index row = 0, first = 0; row < options.rows; first += counts[row++]) {
    by_length[static_cast<Index>(std::bit_ceil<std::uint64_t>(std::max(counts[row], least_terms)))].push_back(
        {row, first, counts[row]});
    next[row] = first;
  }
  std::vector<Index> sources(targets.size());
  for (Index source = 0; source < x.shape[0]; ++source)
    if (targets[source] >= 0)
      sources[next[targets[source]]++] = source;

  const Scratch<Index> listed{executor, sources};
  const Stored stored{executor, x, {}};
  const auto factors = weights ? std::optional<Stored>{{executor, *weights, {}}} : std::nullopt;
  const Index width = element_count(std::span{shape}.subspan(1));
  for (const auto& [length, members] : by_length) {
    const Scratch<Destination> rows{executor, members};
    sum_lines<SumOfProducts>(
        executor, {std::ssize(members) * width, length, true},
        [width, all = rows.data(), source_of = listed.data(), from = stored.input(), is_weighted = weights.has_value(),
         weight = factors ? factors->input() : Input{}, by_width = Divider{width}](Index line) {
          const auto [member, column] = by_width(line);
          return [&, column, row = all[member]](SumOfProducts& sums, Index at) {
            if (at >= row.count)
              return;
            const Index source = source_of[row.first + at];
            const Index place = source * width + column;
            sums.add(from.value(place) * (is_weighted ? weight.value(source) : 1));
          };
        },
        [write, width, all = rows.data(), by_width = Divider{width}](Index line, const SumOfProducts& sums) {
          const auto [member, column] = by_width(line);
          write(all[member].row * width + column, sums.sum, write.model.of(sums));
        });
  }
}

} // namespace weft
