// From the scores of a piece to its weights, and their sums with the values.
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
import :panels;
import :products;

namespace weft {
namespace {

/// Relative. Under a mask of -1e9 for every key a kernel loses the scores whole, but still averages the values.
constexpr double most_weight_error = 8;

/// Applies the softcap, the bias and the slopes in place.
Scores adjusted(const AttentionPlan& plan, const Piece& piece, const Scores& plain, double* tangents) {
  const Gathered bias = plan.read_bias(piece);
  if (bias.values.data() == nullptr && plan.softcap == 0 && plan.alibi_slopes.data() == nullptr)
    return plain;
  each_cell(plan.executor, piece.rows_of(piece.keys.count()),
            [=, given = bias.input(), has_mask = plan.has_mask, model = plan.model, softcap = plan.softcap,
             slopes = plan.alibi_slopes.data(), tangent_error = hardware_tangent_error(plan.model)](Index line) {
              const Piece::Line query = piece.query(line);
              const Scores::Row row = plain.row(piece, query);
              const auto visit = [&, row, bias_start = line * piece.keys.count(),
                                  own_key =
                                      static_cast<double>(query.position + piece.sequences[query.sequence].own_key),
                                  slope = slopes != nullptr ? slopes[query.head] : 0](Index key) {
                if (!row.seen.has(key))
                  return;
                const Index cell = row.start + key;
                double score = row[key];
                double error = row.error(key);
                double added = given.address != 0 ? given.value(bias_start + key) : 0;
                if (has_mask)
                  added = added != 0 ? 0 : +hidden;
                const bool is_seen = added != hidden;
                if (softcap > 0) {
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
                plain.planes.sums[cell] = is_seen ? score + added : +hidden;
                plain.planes.squares[cell] = error;
              };
              return prefetching(visit, plain.planes.sums + row.start, plain.planes.squares + row.start);
            });
  return {plain.planes, 1, 0, 0, true};
}

Scratch<Largest> find_largest(const AttentionPlan& plan, const Piece& piece, const Scores& scores) {
  const Scratch<Largest> largest{plan.executor, piece.rows_of(0).count};
  sum_lines<Largest>(
      plan.executor, piece.rows_of(piece.keys.count()),
      [=, products = Input::of(scores.planes.sums)](Index line) {
        const Scores::Row row = scores.row(piece, piece.query(line));
        return Reading{products, row.start, 1, [row](Largest& most, const Loaded& product, Index key) {
                         most.take(row.score(product.value, key));
                       }};
      },
      [piece, sinks = plan.sinks.data(), to = largest.data()](Index line, Largest most) {
        most.take(sinks != nullptr ? sinks[piece.query(line).head] : +hidden);
        to[line] = most;
      });
  return largest;
}

/// Of a row's weights, each of which is `e^(score - largest)`.
struct Weights {
  double total = 0;
  double count = 0;
  /// The sum of those that round as their neighbour does, in this row, the one before, or the head before.
  double repeated = 0;
};

Scratch<Weights> sum_weights(const AttentionPlan& plan, const Piece& piece, const Scores& scores,
                             const Largest* largest) {
  const Scratch<Weights> weights{plan.executor, piece.rows_of(0).count};
  sum_lines<Weights>(
      plan.executor, piece.rows_of(piece.keys.count()),
      [=, products = Input::of(scores.planes.sums), head_rows = piece.rows(), near = plan.model.input](Index line) {
        const auto is_like = [&](Index other) {
          return other >= 0 && size(largest[line].largest - largest[other].largest) < near / 16;
        };
        const Scores::Row row = scores.row(piece, piece.query(line));
        return Reading{products, row.start, 1,
                       [row, near, shift = largest[line].largest,
                        repeats_a_row = is_like(line - 1) ||
                                        is_like(line - head_rows)](Weights& sums, const Loaded& product, Index key) {
                         const double score = row.score(product.value, key);
                         const double weight = score == hidden ? 0 : detail::portable_exp(score - shift);
                         const bool repeats_a_key = size(score - row[key - 1]) < near;
                         sums = {sums.total + weight, sums.count + (score == hidden ? 0 : 1),
                                 sums.repeated + (repeats_a_row || repeats_a_key ? weight : 0)};
                       }};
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
  [[maybe_unused]] static constexpr bool takes_any_order = true;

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

/// One key's weight, and its errors.
struct Weighed {
  double weight = absent;
  double from_score = 0;
  double from_rounding = 0;
  double underflow = 0;

  [[nodiscard]] WEFT_INLINE double error() const { return from_score + from_rounding; }
};

/// What a kernel's arithmetic does to the weights of one row.
struct RowModel {
  WEFT_INLINE RowModel(const ErrorModel& model, const Weights& sums, double largest_score)
      : weights{sums}, largest{largest_score}, chain{model.chain(sums.count)},
        scatter{ErrorModel::term_confidence * rough_root(chain)},
        unit_drift{model.accumulator * (model.rounding == Rounding::toward_zero ? 3 : 1)},
        most_lost{unit_drift * (ErrorModel::equal_terms_drift * (sums.total - 1) + 1)},
        weight_error{ErrorModel::operand_confidence * (model.input + model.operand) + model.accumulator * scatter +
                     ErrorModel::matrix_unit_drift * chain * unit_drift},
        rounded_unit{model.input >= 0x1p-4 ? 1 : sums.total}, error_unit{std::max(weight_error, 0x1p-53)},
        underflow_unit{model.input_floor * rounded_unit} {}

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
            agreement,
            error_unit,
            underflow_unit};
  }

  [[nodiscard]] WEFT_INLINE Weighed weigh(const ErrorModel& model, const Scores::Row& scores, Index key) const {
    const double score = scores[key];
    if (score == hidden)
      return {};
    const double weight = detail::portable_exp(score - largest);
    const double underflow = weight < model.input_normal * rounded_unit ? std::min(weight, underflow_unit) : 0;
    return {weight, weight * model.at_most(scores.error(key) + exponent_error(model, score), most_weight_error),
            weight * weight_error + ErrorModel::operand_confidence * underflow, underflow};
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
  double error_unit;
  double underflow_unit; ///< The most that a weight loses below the input type's normal range.
};

/// What is known of a piece's rows before their weights are written.
struct Weighing {
  Piece piece;
  Scores scores;
  ErrorModel model;
  const Largest* largest;
  const Weights* weights;

  [[nodiscard]] WEFT_INLINE RowModel row(Index line) const { return {model, weights[line], largest[line].largest}; }
};

/// The left sides of the products of `ValueSums`, which are laid out alike.
struct WeightRows {
  double* weights;
  BFloat16* squares;
  BFloat16* error_squares;
  BFloat16* underflows;
  bool has_underflows; ///< As `ValueSums` has it.
};

/// The square of a weight that is not 0 is no less. Then a sum that is 0 has only terms that are.
constexpr double least_square = 0x1p-100;

/// Rounds a number that is not negative, in fewer steps than a conversion takes on the host.
WEFT_INLINE BFloat16 narrow(double size) {
  return std::bit_cast<BFloat16>(
      static_cast<std::uint16_t>((std::bit_cast<std::uint32_t>(static_cast<float>(size)) + 0x8000) >> 16));
}

Scratch<RowTotal> write_weights(const AttentionPlan& plan, const Weighing& all, const Lines& lines,
                                const WeightRows& to) {
  const Scratch<RowTotal> totals{plan.executor, lines.count};
  sum_lines<TotalErrors>(
      plan.executor, lines,
      [all, to, length = lines.length](Index line) {
        const Scores::Row scores = all.scores.row(all.piece, all.piece.query(line));
        const RowModel row = all.row(line);
        const auto visit = [&, scores, row, start = line * length, per_error = 1 / row.error_unit,
                            per_underflow = 1 / row.underflow_unit](TotalErrors& sums, Index key) {
          const Weighed own = row.weigh(all.model, scores, key);
          const double error = own.error() * per_error;
          sums = {sums.squares + own.from_rounding * own.from_rounding, sums.scores + own.from_score,
                  sums.underflow + own.underflow,
                  sums.drift + (own.weight > 0 ? std::min(own.weight, row.most_lost) : 0)};
          to.weights[start + key] = own.weight;
          to.squares[start + key] = narrow(own.weight > 0 ? std::max(own.weight * own.weight, +least_square) : 0);
          to.error_squares[start + key] = narrow(error * error);
          if (to.has_underflows)
            to.underflows[start + key] = narrow(own.underflow > 0 ? own.underflow * per_underflow : 0);
        };
        return prefetching(visit, all.scores.planes.sums + scores.start, all.scores.planes.squares + scores.start);
      },
      [all, sinks = plan.sinks.data(), of_rows = totals.data()](Index line, TotalErrors sums) {
        const RowModel row = all.row(line);
        if (const double sink = sinks != nullptr ? sinks[all.piece.query(line).head] : +hidden; sink != hidden)
          sums.scores += detail::portable_exp(sink - row.largest) * row.exponent_error(all.model, sink);
        of_rows[line] = row.total(all.model, sums);
      });
  return totals;
}

/// Sums a cell again, in `double`, unless its squares are rightly 0.
WEFT_INLINE void mend_sum(const Weighing& all, const Strips& values, const ValueSums& sums, Index line, Index feature,
                          bool is_spoilt) {
  const auto [slice, own_row] = all.piece.by_rows(line);
  const Index cell = sums.weighted.start(slice, own_row) + feature;
  const LineFacts& column = sums.facts_of(slice, feature);
  const float least = LineScale{column}.scaled(~column.smallness);
  if (!is_spoilt && (column.nonzero == 0 || (sums.squares[cell] == 0 && least_square * least * least >= 0x1p-126)))
    return;
  const Scores::Row scores = all.scores.row(all.piece, all.piece.query(line));
  const RowModel row = all.row(line);
  const double per_factor = inverse_of_power(sums.factor(slice, feature));
  double sum = 0;
  SumOfProducts scaled;
  SumOfProducts errors;
  double lost = 0;
#pragma nounroll
  for (Index key = scores.seen.begin; key < scores.seen.end && !detail::is_nan(sum); ++key) {
    const double value = *values.at(slice, feature, key);
    if (const Weighed own = row.weigh(all.model, scores, key); !is_absent(own.weight)) {
      sum = detail::fused(own.weight, value, sum);
      scaled.add(own.weight * value * per_factor);
      errors.add(own.error() / row.error_unit * value * per_factor);
      lost += own.underflow * value;
    }
  }
  sums.weighted.sums[cell] = sum;
  sums.squares[cell] = scaled.squares;
  sums.error_squares[cell] = errors.squares;
  if (sums.has_underflows)
    sums.underflows[cell] = lost != 0 ? lost / row.underflow_unit : 0;
}

/// A hidden value that is not finite may have got into a sum, or its squares may have left the range of `float`.
void mend_sums(DynamicExecutor executor, const Weighing& all, const Strips& values, const ValueSums& sums,
               Index features) {
  each_cell(executor, all.piece.rows_of(features), [=](Index line) {
    const auto [slice, row] = all.piece.by_rows(line);
    const Index start = sums.weighted.start(slice, row);
    const auto visit = [&, line, start](Index feature) {
      const Index cell = start + feature;
      const double narrow_sums = sums.error_squares[cell] + (sums.has_underflows ? sums.underflows[cell] : 0);
      const bool is_spoilt = detail::is_nan(sums.weighted.sums[cell] + narrow_sums * 0);
      if (is_spoilt || !(std::min(sums.squares[cell], sums.error_squares[cell]) >= least_trusted)) [[unlikely]]
        mend_sum(all, values, sums, line, feature, is_spoilt);
    };
    return prefetching(visit, sums.weighted.sums + start, sums.squares + start, sums.error_squares + start);
  });
}

} // namespace

Attended::Attended(const AttentionPlan& plan, const BatchKeys& keys, const Piece& piece)
    : queries_{plan.read_rows(plan.queries, piece, plan.query_shape[3])},
      scores_{plan.executor,
              row_matrix(queries_, piece, plan.query_shape[3]),
              keys.part(keys.keys, piece, plan.query_shape[3]),
              {piece.slices.count(), piece.rows(), piece.keys.count(), plan.query_shape[3]}},
      tangents_{plan.executor, plan.softcap > 0 ? scores_.cells() : 0} {
  const DynamicExecutor executor = plan.executor;
  const auto error_of = [&](double sum, double squares) {
    return size(plan.scale) * plan.model.of({sum, squares, static_cast<double>(plan.query_shape[3])}).total;
  };
  const Scores scores =
      adjusted(plan, piece, {scores_.view(), plan.scale, error_of(0, 1), error_of(1, 0)}, tangents_.data());
  const Scratch<Largest> largest = find_largest(plan, piece, scores);
  const Scratch<Weights> weights = sum_weights(plan, piece, scores, largest.data());
  const Weighing weighing{piece, scores, plan.model, largest.data(), weights.data()};

  // What is lost below the range of `float` is lost beside any other error.
  const bool underflows_matter = plan.model.input_normal > std::numeric_limits<float>::min();
  const Lines lines = piece.rows_of(round_up(piece.keys.count(), row_steps));
  const Index cells = lines.count * lines.length;
  weights_ = {executor, cells};
  const Scratch<BFloat16> narrow{executor, (underflows_matter ? 3 : 2) * cells};
  const WeightRows rows{weights_.data(), narrow.data(), narrow.data() + cells,
                        narrow.data() + (underflows_matter ? 2 * cells : 0), underflows_matter};
  totals_ = write_weights(plan, weighing, lines, rows);

  const Index features = plan.value_shape[3];
  view_ = {scores,
           {rows.weights, piece.rows(), lines.length},
           plan.softcap > 0 ? tangents_.data() : scores.planes.sums,
           totals_.data(),
           {},
           1 + plan.model.finest_operands,
           scattered_unit_of(plan.model)};
  if (features == 0)
    return;
  const Matrix values = keys.part(keys.values, piece, features).transposed();
  const Panels panels{executor,
                      {values, values},
                      {piece.slices.count(), features, underflows_matter ? features : 0, piece.keys.count()},
                      {Factor{.may_pair = false}, Factor{.is_rough = true}}};
  const auto times = [&]<class Word>(Word* words, const Strips& strips) -> Planes {
    return sums_.emplace_back(
        multiply_rows(executor, WordRows<Word>{words, piece.rows(), lines.length}, strips, piece.slices.count()));
  };
  const auto& [exact, rough] = panels.sides;
  facts_ = panels.facts;
  const Planes weighted = times(rows.weights, exact);
  double* const squares = times(rows.squares, exact).sums;
  view_.sums = {weighted,
                exact.facts,
                squares,
                times(rows.error_squares, exact).sums,
                underflows_matter ? times(rows.underflows, rough).sums : squares,
                underflows_matter};
  mend_sums(executor, weighing, exact, view_.sums, features);
}

} // namespace weft
