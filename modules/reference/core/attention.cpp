module;
#include <weft/attributes.hpp>
#include <weft/kernel_stubs.hpp>
module weft.reference;
import weft.prelude.standard;
import weft.kernel;
import :attention_pieces;
import :inexact;
import :inputs;
import :line_sums;
import :lines;
import :products;

namespace weft {
namespace {

constexpr double hidden = -infinity;
/// Relative. Under a mask of -1e9 for every key a kernel loses the scores whole, but still averages the values.
constexpr double most_weight_error = 8;

/// Turns each product of a query and a key into a score and its error, in place. Returns each row's largest.
Scratch<Largest> find_scores(const AttentionPlan& plan, const Piece& piece, const ProductView& products,
                             double* tangents) {
  const Gathered bias = plan.read_bias(piece);
  const Scratch<Largest> largest{plan.executor, piece.rows_of(0).count};
  const ScorePlanes planes{products, nullptr};
  const double tangent_error = hardware_tangent_error(plan.model);
  // Most calls add nothing to the scores. Their kernel has no branch, so the host takes it in vectors.
  const auto find = [&](auto is_plain) {
    sum_lines<Largest>(
        plan.executor, piece.rows_of(piece.keys.count()),
        [=, given = bias.input(), has_mask = plan.has_mask, model = plan.model, scale = plan.scale,
         softcap = plan.softcap, slopes = plan.alibi_slopes.data()](Index line) {
          const Piece::Line query = piece.query(line);
          const Index start = products.start(query.slice, query.row);
          const auto visit = [&, start, bias_start = line * piece.keys.count(), seen = piece.seen_by(query),
                              own_key = static_cast<double>(query.position + piece.sequences[query.sequence].own_key),
                              slope = slopes != nullptr ? slopes[query.head] : 0](Largest& most, Index key) {
            const Index cell = start + key;
            const SumOfProducts terms = products[cell];
            double score = scale * terms.sum;
            double error = size(score) < infinity ? size(scale) * model.of(terms).total : 0;
            bool is_seen = seen.has(key);
            if (!is_plain) {
              double added = given.address != 0 ? given.value(bias_start + key) : 0;
              if (has_mask)
                added = added != 0 ? 0 : +hidden;
              is_seen = is_seen && added != hidden;
              if (is_seen && softcap > 0) {
                const Inexact tangent = hyperbolic_tangent({score / softcap, error / softcap});
                tangents[cell] = tangent.value;
                score = softcap * tangent.value;
                error = softcap * tangent.error(model) + tangent_error * size(score);
              }
              if (slope != 0) { // a kernel may count the distance from key 0
                const auto position = static_cast<double>(piece.keys.begin + key);
                added -= slope * size(own_key - position);
                error += 4 * model.accumulator * size(slope) * (position + size(own_key));
              }
              score += added;
            }
            planes.scores[cell] = is_seen ? score : +hidden;
            planes.errors[cell] = error;
            most.take(is_seen ? score : +hidden);
          };
          return prefetching(visit, products.sums + start, products.squares + start);
        },
        [piece, sinks = plan.sinks.data(), to = largest.data()](Index line, Largest most) {
          most.take(sinks != nullptr ? sinks[piece.query(line).head] : +hidden);
          to[line] = most;
        });
  };
  if (bias.values.data() == nullptr && plan.softcap == 0 && plan.alibi_slopes.data() == nullptr)
    find(std::true_type{});
  else
    find(std::false_type{});
  return largest;
}

/// Of a row's weights, each of which is `e^(score - largest)`.
struct Weights {
  double total = 0;
  double count = 0;
  /// The sum of those that round as their neighbour does, in this row, the one before, or the head before.
  double repeated = 0;
};

Scratch<Weights> find_weights(const AttentionPlan& plan, const Piece& piece, const ScorePlanes& planes,
                              const Largest* largest) {
  const Scratch<Weights> weights{plan.executor, piece.rows_of(0).count};
  sum_lines<Weights>(
      plan.executor, piece.rows_of(piece.keys.count()),
      [=, by_rows = piece.by_rows, head_rows = piece.rows(), near = plan.model.input](Index line) {
        const auto [slice, row] = by_rows(line);
        const auto is_like = [&](Index other) {
          return other >= 0 && size(largest[line].largest - largest[other].largest) < near / 16;
        };
        const Index start = planes.start(slice, row);
        const auto visit = [&, start, shift = largest[line].largest,
                            repeats_a_row = is_like(line - 1) || is_like(line - head_rows)](Weights& sums, Index key) {
          const double score = planes.scores[start + key];
          const double weight = score == hidden ? +absent : detail::portable_exp(score - shift);
          planes.weights[start + key] = weight;
          if (score == hidden)
            return;
          sums.total += weight;
          sums.count += 1;
          if (repeats_a_row || (key > 0 && size(score - planes.scores[start + key - 1]) < near))
            sums.repeated += weight;
        };
        return prefetching(visit, planes.scores + start);
      },
      [piece, largest, sinks = plan.sinks.data(), to = weights.data()](Index line, Weights sums) {
        if (const double sink = sinks != nullptr ? sinks[piece.query(line).head] : +hidden; sink != hidden) {
          const double weight = detail::portable_exp(sink - largest[line].largest);
          const double share = sums.count > 1 && sums.total > 0 ? sums.repeated / sums.total : 1;
          sums = {sums.total + weight, sums.count + 1, share * (sums.total + weight)};
        }
        to[line] = sums;
      });
  return weights;
}

/// The errors of a row's total.
struct TotalErrors {
  double squares = 0; ///< Of the independent ones.
  double scores = 0;  ///< Equal keys have equal errors.
  double underflow = 0;
  double drift = 0;
};

WEFT_INLINE double scattered_unit_of(const ErrorModel& model) { return model.truncates_input ? 0 : model.input; }

/// Returns how far the roundings of all rows may agree, from 0 to 1, if a share of the weights equal their neighbours.
/// Weights on `n` levels do so once in `n`, and their errors average to one over its root. Even unequal ones are biased
/// by `unit^2`.
WEFT_INLINE double agreement_of(double repeated_share, double unit) {
  return std::min(1.5 * rough_root(repeated_share) + 2 * unit, 1.0);
}

/// What a kernel's arithmetic does to the weights of one row.
struct RowModel {
  WEFT_INLINE RowModel(const ErrorModel& model, const Weights& sums, double largest_score)
      : weights{sums}, largest{largest_score}, chain{model.chain(sums.count)},
        scatter{ErrorModel::term_confidence * rough_root(chain)},
        unit_drift{model.accumulator * (model.rounding == Rounding::toward_zero ? 3 : 1)},
        most_lost{unit_drift * (ErrorModel::equal_terms_drift * (sums.total - 1) + 1)},
        weight_error{ErrorModel::operand_confidence * (model.input + model.operand) + model.accumulator * scatter +
                     ErrorModel::matrix_unit_drift * chain * unit_drift},
        rounded_unit{model.input >= 0x1p-4 ? 1 : sums.total} {}

  [[nodiscard]] WEFT_INLINE double exponent_error(const ErrorModel& model, double score) const {
    return 4 * model.accumulator * (size(score) + size(largest) + 2);
  }

  [[nodiscard]] WEFT_INLINE RowTotal total(const ErrorModel& model, const TotalErrors& errors) const {
    if (weights.count == 0)
      return {0, 0, {}, {hidden}, 1};
    const double per_total = 1 / weights.total;
    const double drift = errors.drift * per_total * chain / weights.count;
    const double one_sum = ErrorModel::sum_confidence * rough_root(chain);
    const double agreement = agreement_of(weights.repeated * per_total, model.input);
    const double independent = rough_root(errors.squares) * per_total;
    const double scattered =
        scattered_unit_of(model) * (1 - agreement + ErrorModel::operand_confidence * independent / weight_error);
    const ErrorBound relative{independent + (errors.scores + errors.underflow) * per_total + model.input +
                                  2 * model.accumulator * one_sum + drift +
                                  std::max(drift, ErrorModel::equal_terms_drift * chain * unit_drift),
                              2 * one_sum, 1, scattered};
    const double logarithm = weights.total >= 1 ? detail::portable_log(weights.total) : weights.total;
    return {per_total,
            scatter,
            relative,
            {largest + logarithm, errors.scores * per_total + drift, one_sum + 2 * size(largest) + 6 * logarithm + 8},
            agreement};
  }

  Weights weights;
  double largest;
  double chain;
  double scatter;
  double unit_drift;
  /// Once a large weight is in the total, each smaller one may be lost whole. A total that grows evenly loses less.
  double most_lost;
  /// Relative, from a weight's rounding to the input type, and from the sum that it goes into.
  double weight_error;
  /// The weight that is 1 when the kernel rounds it. With 16 bits it may first divide by the total. With 8 it must not,
  /// since a long row would then underflow whole.
  double rounded_unit;
};

/// Finds each weight's error and, unless that is null, what it may lose below the input type's normal range.
Scratch<RowTotal> find_errors(const AttentionPlan& plan, const Piece& piece, const ScorePlanes& planes,
                              const Largest* largest, const Weights* weights, double* errors, double* underflows) {
  const Scratch<RowTotal> totals{plan.executor, piece.rows_of(0).count};
  sum_lines<TotalErrors>(
      plan.executor, piece.rows_of(piece.keys.count()),
      [=, model = plan.model, by_rows = piece.by_rows](Index line) {
        const auto [slice, number] = by_rows(line);
        const Index start = planes.start(slice, number);
        const auto visit = [&, start, row = RowModel{model, weights[line], largest[line].largest}](TotalErrors& sums,
                                                                                                   Index key) {
          const Index cell = start + key;
          const double weight = planes.weights[cell];
          const double own_error = planes.errors[cell] + row.exponent_error(model, planes.scores[cell]);
          double error = absent;
          double underflow = absent;
          if (!is_absent(weight)) {
            const double score_error = model.at_most(own_error, most_weight_error);
            underflow = weight < model.input_normal * row.rounded_unit
                            ? std::min(weight, model.input_floor * row.rounded_unit)
                            : 0;
            const double rounding_error = weight * row.weight_error + ErrorModel::operand_confidence * underflow;
            error = weight * score_error + rounding_error;
            sums = {sums.squares + rounding_error * rounding_error, sums.scores + weight * score_error,
                    sums.underflow + underflow, sums.drift + std::min(weight, row.most_lost)};
          }
          errors[cell] = error;
          if (underflows != nullptr)
            underflows[cell] = underflow;
        };
        return prefetching(visit, planes.weights + start, planes.errors + start, planes.scores + start);
      },
      [=, model = plan.model, sinks = plan.sinks.data(), to = totals.data()](Index line, TotalErrors sums) {
        const RowModel row{model, weights[line], largest[line].largest};
        if (const double sink = sinks != nullptr ? sinks[piece.query(line).head] : +hidden; sink != hidden)
          sums.scores += detail::portable_exp(sink - row.largest) * row.exponent_error(model, sink);
        to[line] = row.total(model, sums);
      });
  return totals;
}

void attend(const AttentionPlan& plan, ResultSink& result, ResultSink* log_sum_exp, const ErrorModel& logarithm_model) {
  const std::vector shape{plan.query_shape[0], plan.query_shape[1], plan.query_shape[2], plan.value_shape[3]};
  const std::span rows = std::span{shape}.first(3);
  ErrorModel model = plan.model;
  model.scatters_between_rows = true;
  const ResultWriter write = result.open(shape, model);
  const auto write_logarithm =
      log_sum_exp != nullptr ? std::optional{log_sum_exp->open(rows, logarithm_model)} : std::nullopt;
  if (plan.leaves_out_queries()) {
    fill_result(plan.executor, write, detail::element_count(shape), 0);
    if (write_logarithm)
      fill_result(plan.executor, *write_logarithm, detail::element_count(rows), hidden);
  }

  for (const Piece& batch : plan.batches()) {
    const BatchKeys keys{plan, batch};
    for (const Piece& piece : plan.pieces_of(batch)) {
      const Attended attended{plan, keys, piece};
      each_cell(plan.executor, piece.rows_of(shape[3]),
                [piece, write, found = attended.view(), whole = detail::extent_of<4>(shape)](Index line) {
                  const Piece::Line query = piece.query(line);
                  return [&, exists = query.exists(), row = found.totals[line],
                          start = found.outputs.start(query.slice, query.row),
                          place = query.among(whole[1], whole[2]) * whole[3]](Index feature) {
                    if (const auto [value, error] = found.output(row, start + feature); exists)
                      write(place + feature, value, error);
                  };
                });
      if (write_logarithm)
        each_number(
            plan.executor, piece.rows_of(0).count,
            [piece, to = *write_logarithm, totals = attended.view().totals, whole = plan.query_shape](Index line) {
              if (const Piece::Line query = piece.query(line); query.exists())
                store(to, query.among(whole[1], whole[2]), totals[line].logarithm);
            });
    }
  }
}

} // namespace

Attended::Attended(const AttentionPlan& plan, const BatchKeys& keys, const Piece& piece)
    : queries_{plan.read_rows(plan.queries, piece, plan.query_shape[3])},
      scores_{plan.executor,
              row_matrix(queries_, piece, plan.query_shape[3]),
              keys.part(keys.keys, piece, plan.query_shape[3]),
              {piece.slices.count(), piece.rows(), piece.keys.count(), plan.query_shape[3]}},
      weights_{plan.executor, scores_.cells()}, tangents_{plan.executor, plan.softcap > 0 ? scores_.cells() : 0} {
  const ProductView products = scores_.view();
  const ScorePlanes planes{products, weights_.data()};
  // What is lost below the range of `float` is lost beside any other error.
  const bool underflows_matter = plan.model.input_normal > std::numeric_limits<float>::min();
  const Scratch<double> errors{plan.executor, scores_.cells()};
  const Scratch<double> underflows{plan.executor, underflows_matter ? scores_.cells() : 0};
  const Scratch<Largest> largest = find_scores(plan, piece, products, tangents_.data());
  const Scratch<Weights> weights = find_weights(plan, piece, planes, largest.data());
  totals_ = find_errors(plan, piece, planes, largest.data(), weights.data(), errors.data(), underflows.data());

  Matrix values = keys.part(keys.values, piece, plan.value_shape[3]).transposed();
  const auto times_values = [&](const double* factors) {
    const ProductShape shape{piece.slices.count(), piece.rows(), plan.value_shape[3], piece.keys.count()};
    return sums_.emplace_back(plan.executor, score_matrix(products, factors), values, shape).view();
  };
  const ProductView outputs = times_values(planes.weights);
  view_ = {planes,
           tangents_.data(),
           totals_.data(),
           outputs,
           times_values(errors.data()),
           underflows_matter ? times_values(underflows.data()).sums : nullptr,
           1 + plan.model.finest_operands,
           scattered_unit_of(plan.model)};
}

void detail::attention(DynamicExecutor executor, const DynamicOperand& q, const DynamicOperand& k,
                       const DynamicOperand& v, const OptionalOperand& bias, const AttentionOptions& options,
                       ResultSink& result) {
  const AttentionPlan plan{executor, q, k, v, bias, options};
  attend(plan, result, nullptr, plan.model);
}

void detail::attention_with_log_sum_exp(DynamicExecutor executor, const DynamicOperand& q, const DynamicOperand& k,
                                        const DynamicOperand& v, const OptionalOperand& bias,
                                        const AttentionOptions& options, ResultSink& result, ResultSink& log_sum_exp) {
  Precision in_float = options.precision;
  in_float.output = {};
  log_sum_exp.note_statistic();
  attend({executor, q, k, v, bias, options}, result, &log_sum_exp,
         {in_float, {q.type, k.type, v.type}, Hardware::matrix_units});
}

} // namespace weft
