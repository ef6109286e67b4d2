module;
#include <weft/hip.hpp>
module weft.testing;
import weft.prelude.standard;
import weft.kernel;
import :inexact;
import :inputs;
import :lines;

namespace weft {
namespace {

/// A sum of integers is exact, as on a matrix unit.
Hardware hardware_for(const DynamicOperand& x) {
  return detail::is_integer(x.type.type) ? Hardware::matrix_units : Hardware::plain_arithmetic;
}

/// The rows of the input that go to one row of the result.
struct Destination {
  Index row;
  Index first; ///< In the list of sources.
  Index count;
};

constexpr Index chunk_length = 16;

struct ChunkBound {
  bool is_shared;
  double sum; ///< Of the chunks before.
  ErrorBound error;
};

/// Replaces each item of each line by the sum of those before it. An item has so many doubles.
void sum_earlier(const StreamRef* stream, double* items, Index lines, Index length,
                 Index fields) { // NOLINT(misc-no-recursion)
  const Index chunks = ceil_div(length, chunk_length);
  const Scratch<double> totals{stream, lines * chunks * fields};
  const auto walk = [&](bool writes) {
    each_number(stream, lines * chunks * fields,
                [=, before = totals.data(), by_fields = Divider{fields}, by_chunks = Divider{chunks}](Index number) {
                  const auto [slot, field] = by_fields(number);
                  const auto [line, chunk] = by_chunks(slot);
                  double total = writes && chunks > 1 ? before[number] : 0;
                  double* const first = items + (line * length + chunk * chunk_length) * fields + field;
                  const Index count = length - chunk * chunk_length;
                  double own[chunk_length]; // all loaded before the first store, which a load would have to wait for
                  for (Index at = 0; at < chunk_length; ++at)
                    own[at] = at < count ? first[at * fields] : 0;
                  for (Index at = 0; at < chunk_length; ++at) {
                    if (writes && at < count)
                      first[at * fields] = total;
                    total += own[at];
                  }
                  if (!writes)
                    before[number] = total;
                });
  };
  if (chunks > 1) {
    walk(false);
    sum_earlier(stream, totals.data(), lines, chunks, fields);
  }
  walk(true);
}

} // namespace

void detail::scatter_add(const StreamRef* stream, const DynamicOperand& x, const DynamicOperand& destinations,
                         const OptionalOperand& weights, const ScatterAddOptions& options, ResultSink& result) {
  const char* const operation = "reference_scatter_add";
  check(!x.shape.empty() && options.rows >= 0, "{}: cannot scatter {} into {} rows", operation, x.shape, options.rows);
  check_shape(operation, "the destinations", destinations, {x.shape[0]});
  if (weights)
    check_shape(operation, "the weights", *weights, {x.shape[0]});
  std::vector<Index> shape = x.shape;
  shape[0] = options.rows;
  const ResultWriter write =
      result.open(shape, weights ? ErrorModel{options.precision, {x.type, weights->type}, hardware_for(x)}
                                 : ErrorModel{options.precision, {x.type}, hardware_for(x)});

  const std::vector<Index> targets = whole_numbers(stream, operation, destinations);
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
    by_length[static_cast<Index>(std::bit_ceil<std::uint64_t>(std::max(counts[row], chunk_length)))].push_back(
        {row, first, counts[row]});
    next[row] = first;
  }
  std::vector<Index> sources(targets.size());
  for (Index source = 0; source < x.shape[0]; ++source)
    if (targets[source] >= 0)
      sources[next[targets[source]]++] = source;

  const Scratch<Index> listed{stream, sources};
  const Stored stored{stream, x, {}};
  const auto factors = weights ? std::optional<Stored>{{stream, *weights, {}}} : std::nullopt;
  const Index width = element_count(std::span{shape}.subspan(1));
  for (const auto& [length, members] : by_length) {
    const Scratch<Destination> rows{stream, members};
    sum_lines<TermSums>(
        stream, {std::ssize(members) * width, length, true},
        [width, all = rows.data(), source_of = listed.data(), from = stored.input(), is_weighted = weights.has_value(),
         weight = factors ? factors->input() : Input{}, by_width = Divider{width}](Index line) {
          const auto [member, column] = by_width(line);
          return [&, column, row = all[member]](TermSums& sums, Index at) {
            if (at >= row.count)
              return;
            const Index source = source_of[row.first + at];
            const Index place = source * width + column;
            sums.add(
                {from.value(place), is_weighted ? weight.value(source) : 1, from.error(place), weight.error(source)});
          };
        },
        [write, width, all = rows.data(), by_width = Divider{width}](Index line, const TermSums& sums) {
          const auto [member, column] = by_width(line);
          write(all[member].row * width + column, sums.products.sum,
                sums.with_carried(write.model.of(sums.products), all[member].count));
        });
  }
}

void detail::prefix_sum(const StreamRef* stream, const DynamicOperand& x, const PrefixSumOptions& options,
                        ResultSink& result) {
  const AxisLines lines{x.shape, axis_position("reference_prefix_sum", options.axis, x.shape.size())};
  const ResultWriter write = result.open(x.shape, {options.precision, {x.type}, hardware_for(x)});
  const Stored stored{stream, x, {}};
  const Index chunks = ceil_div(lines.length, chunk_length);
  const auto add_up_to = [from = stored.input(), step = lines.step](TermSums sums, Index start, Index chunk,
                                                                    Index end) {
    const Index first = start + chunk * chunk_length * step;
    const auto count = static_cast<int>(end - chunk * chunk_length);
    if (from.bounds != nullptr) {
#pragma nounroll
      for (int at = 0; at < count; ++at)
        sums.add({from.value(first + at * step), 1, from.error(first + at * step)});
    } else {
      from.with_elements([&](const auto* elements) {
        for (int at = 0; at < count; ++at)
          sums.products.add(Input::widened(elements[first + at * step]));
      });
    }
    return sums;
  };

  const Scratch<TermSums> before{stream, lines.count * chunks};
  each_cell(stream, {lines.count, chunks, lines.are_interleaved}, [=, to = before.data()](Index line) {
    return [&, line](Index chunk) {
      to[line * chunks + chunk] =
          add_up_to({}, lines.start(line), chunk, std::min(lines.length, (chunk + 1) * chunk_length));
    };
  });
  sum_earlier(stream, reinterpret_cast<double*>(before.data()), lines.count, chunks, sizeof(TermSums) / sizeof(double));
  // A sum that has come back to zero keeps the errors from when it was large.
  const Scratch<double> strays{stream, lines.count * chunks};
  each_number(stream, lines.count * chunks, [from = before.data(), to = strays.data()](Index at) {
    to[at] = from[at].products.sum * from[at].products.sum;
  });
  sum_earlier(stream, strays.data(), lines.count, chunks, 1);

  const auto error_of = [model = write.model](const TermSums& sums, double sum, double strays_before, Index chunk) {
    const double largest = std::max(size(sum), __builtin_sqrt(strays_before / static_cast<double>(chunk + 1)));
    return sums.with_carried(model.of({largest, sums.products.squares, sums.products.count}),
                             (chunk + 1) * chunk_length);
  };

  // A bound costs more than a sum, so a chunk that adds little to those before it has one for all its elements.
  const Scratch<ChunkBound> shared{stream, lines.count * chunks};
  each_cell(
      stream, {lines.count, chunks, lines.are_interleaved},
      [=, sums_before = before.data(), squares_before = strays.data(), to = shared.data(),
       is_exact = !x.bounds](Index line) {
        return [&, line](Index chunk) {
          const Index slot = line * chunks + chunk;
          const SumOfProducts first = sums_before[slot].products;
          const SumOfProducts own =
              add_up_to({}, lines.start(line), chunk, std::min(lines.length, (chunk + 1) * chunk_length)).products;
          const double reach = size(first.sum) + __builtin_sqrt(own.count * own.squares);
          to[slot] = {is_exact && own.squares < first.squares / 8, first.sum,
                      error_of({first + own}, reach, squares_before[slot], chunk)};
        };
      });

  each_cell(stream, lines,
            [=, from = stored.input(), sums_before = before.data(), squares_before = strays.data(),
             of_chunk = shared.data(), own = options.exclusive ? 0 : 1](Index line) {
              return [&, line, start = lines.start(line)](Index at) {
                const Index chunk = at / chunk_length;
                const Index slot = line * chunks + chunk;
                ChunkBound found = of_chunk[slot];
                if (found.is_shared) {
                  from.with_elements([&, count = static_cast<int>(at % chunk_length) + own](const auto* elements) {
                    elements += start + chunk * chunk_length * lines.step;
                    for (int term = 0; term < count; ++term, elements += lines.step)
                      found.sum += Input::widened(*elements);
                  });
                } else {
                  const TermSums sums = add_up_to(sums_before[slot], start, chunk, at + own);
                  found = {false, sums.products.sum, error_of(sums, sums.products.sum, squares_before[slot], chunk)};
                }
                write(start + at * lines.step, found.sum, found.error);
              };
            });
}

} // namespace weft
