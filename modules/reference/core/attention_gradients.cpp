module;
#include <weft/kernel_stubs.hpp>
module weft.reference;
import weft.prelude.standard;
import weft.kernel;
import :attention_pieces;
import :inexact;
import :inputs;
import :lines;
import :products;

namespace weft {
namespace {

/// A sum over the queries of one piece after another.
struct RunningSum {
  SumOfProducts terms;
  Carried carried;
  double agreement = 0;
};

/// The gradient of the keys or the values of a batch.
class KeyGradient {
public:
  KeyGradient(DynamicExecutor executor, const Piece& batch, Index features)
      : executor_{executor}, batch_{batch}, features_{features}, sums_{executor, batch.keys_of(0).count * features} {
    each_number(executor, batch.keys_of(0).count * features, [to = sums_.data()](Index at) { to[at] = {}; });
  }

  /// Adds the product of a matrix like the scores, transposed, with the piece's rows. Without `totals`, the factors'
  /// errors may all agree.
  void add(const Piece& piece, const Matrix& factors, const Gathered& rows, const RowTotal* totals = nullptr) const {
    const Products products{executor_,
                            factors.transposed(),
                            row_matrix(rows, piece, features_).transposed(),
                            {piece.slices.count(), piece.keys.count(), features_, piece.rows()}};
    each_cell(executor_, piece.keys_of(features_),
              [piece, totals, all = batch_.keys, features = features_, part = products.view(),
               to = sums_.data()](Index line) {
                const Piece::Line key = piece.key(line);
                // Whether weights repeat is a trait of the inputs, which any row shows.
                const double agreement =
                    totals != nullptr ? totals[key.slice * piece.rows() + key.row % piece.rows()].agreement : 1;
                return [&, agreement, start = part.start(key.slice, key.row),
                        sums = to + (key.slice * all.count() + key.position - all.begin) * features](Index feature) {
                  const RunningSum before = sums[feature];
                  const Carried more = part.carried[start + feature];
                  sums[feature] = {before.terms + part[start + feature],
                                   {before.carried.bias + more.bias, before.carried.squares + more.squares},
                                   std::max(before.agreement, agreement)};
                };
              });
  }

  void store(const ResultWriter& write, const Extent<4>& value_shape) const {
    each_cell(executor_, batch_.keys_of(features_),
              [write, value_shape, batch = batch_, features = features_, from = sums_.data()](Index line) {
                const Piece::Line key = batch.key(line);
                return [&, exists = key.exists(), sums = from + line * features,
                        place = key.among(value_shape[1], value_shape[2]) * features](Index feature) {
                  const RunningSum sum = sums[feature];
                  const ErrorBound carried =
                      sum.carried.total(batch.rows()) *
                      ErrorBound{.total = 1, .scattered = write.model.scattered_share(sum.agreement)};
                  if (exists)
                    write(place + feature, sum.terms.sum, write.model.of(sum.terms) + carried);
                };
              });
  }

private:
  DynamicExecutor executor_;
  Piece batch_;
  Index features_;
  Scratch<RunningSum> sums_;
};

/// Returns, for each row, the sum of the output times its gradient. Kernels take it from the output that they stored.
Scratch<BoundedSum> sum_outputs(const AttentionPlan& plan, const Piece& piece, const AttendedView& found,
                                const Gathered& gradient) {
  const Index features = plan.value_shape[3];
  return bounded_sums<Passes::one>(
      plan.executor, piece.rows_of(features), plan.model,
      [=, upstream = gradient.input(), unit = plan.model.input, by_rows = piece.by_rows](Index line) {
        const auto [slice, number] = by_rows(line);
        return [&, line, row = found.totals[line], slice, number](Index feature) {
          const auto [value, error] = found.output(row, slice, number, feature);
          // The output's bound has the room for chance in it already, which the sum would add again.
          return SumTerm{upstream.value(line * features + feature), value, 0,
                         error.total / ErrorModel::operand_confidence + unit * size(value)};
        };
      });
}

/// Values and their errors, which take the place of two planes that are no longer needed.
struct InexactPlanes {
  explicit InexactPlanes(const Planes& reused) : cells{reused}, values{reused.sums}, errors{reused.squares} {}

  [[nodiscard]] Matrix matrix() const { return score_matrix(cells, values, errors); }

  Planes cells;
  double* values;
  double* errors;
};

/// Turns the scores into probabilities, and their gradients into those of the products of queries and keys.
void find_factors(const AttentionPlan& plan, const Piece& piece, const AttendedView& found, const Planes& gradients,
                  const BoundedSum* centres) {
  const InexactPlanes probabilities{found.scores.planes};
  const InexactPlanes factors{gradients};
  each_cell(plan.executor, piece.rows_of(piece.keys.count()),
            [=, model = plan.model, scale = plan.scale, softcap = plan.softcap](Index line) {
              const Piece::Line query = piece.query(line);
              return [&, row = found.totals[line], centre = centres[line].inexact(model),
                      scores = found.scores.row(piece, query), weights = found.weights.at(query.slice, query.row, 0),
                      other_start = gradients.start(query.slice, query.row)](Index key) {
                const Index cell = scores.start + key;
                const Index other = other_start + key;
                const double score = scores[key];
                const double score_error = scores.error(key);
                const double weight = weights[key];
                const Inexact of_weight = Inexact::from(gradients.sums[other], model.of(gradients[other]), model);
                if (is_absent(weight)) {
                  probabilities.values[cell] = probabilities.errors[cell] = factors.values[other] =
                      factors.errors[other] = absent;
                  return;
                }
                const double share = weight * row.per_total;
                Inexact probability{share, share * (score_error + row.logarithm.carried),
                                    share * (row.logarithm.roundings + 4 * (size(score) + 2))};
                if (const double error = probability.error(model); model.at_most(error, 1) < error)
                  probability = {share, 1};
                Inexact factor = probability * (of_weight - centre);
                if (softcap > 0) {
                  const double tangent = found.tangents[cell];
                  factor = factor * Inexact{1 - tangent * tangent, 2 * size(tangent) * score_error / softcap, 2};
                }
                factor = (scale * factor).or_rounded(model);
                probabilities.values[cell] = share;
                probabilities.errors[cell] = probability.or_rounded(model).error(model);
                factors.values[other] = present(factor.value);
                factors.errors[other] = factor.error(model);
              };
            });
}

} // namespace

void detail::attention_gradients(DynamicExecutor executor, const DynamicOperand& dy, const DynamicOperand& q,
                                 const DynamicOperand& k, const DynamicOperand& v, const OptionalOperand& bias,
                                 const AttentionOptions& options, ResultSink& dq, ResultSink& dk, ResultSink& dv) {
  const char* const operation = "reference_attention_gradients";
  check(options.pages.empty(), "{}: keys that lie in pages have no gradient here, since sequences may share them",
        operation);
  const AttentionPlan plan{executor, q, k, v, bias, options};
  const Index features = q.shape[3];
  const Index value_features = v.shape[3];
  check_shape(operation, "the output's gradient", dy, {q.shape[0], q.shape[1], q.shape[2], value_features});
  const Gatherer upstream{executor, dy};
  ErrorModel model = plan.model;
  model.scatters_between_rows = true;
  const auto open_as_zeros = [&](ResultSink& result, const DynamicOperand& operand) {
    const ResultWriter write = result.open(operand.shape, model);
    fill_result(executor, write, element_count(operand.shape), 0);
    return write;
  };
  const ResultWriter write_queries = open_as_zeros(dq, q);
  const ResultWriter write_keys = open_as_zeros(dk, k);
  const ResultWriter write_values = open_as_zeros(dv, v);

  for (const Piece& batch : plan.batches()) {
    const BatchKeys keys{plan, batch};
    const KeyGradient of_keys{executor, batch, features};
    const KeyGradient of_values{executor, batch, value_features};
    for (const Piece& piece : plan.pieces_of(batch)) {
      if (piece.keys.count() == 0)
        continue;
      const Attended attended{plan, keys, piece};
      const Gathered gradient = plan.read_rows(upstream, piece, value_features);
      const Products of_weights{executor,
                                row_matrix(gradient, piece, value_features),
                                keys.part(keys.values, piece, value_features),
                                {piece.slices.count(), piece.rows(), piece.keys.count(), value_features}};
      const ProductView planes = of_weights.view();
      find_factors(plan, piece, attended.view(), planes, sum_outputs(plan, piece, attended.view(), gradient).data());

      const Matrix factors = InexactPlanes{planes}.matrix();
      of_values.add(piece, InexactPlanes{attended.view().scores.planes}.matrix(), gradient, attended.view().totals);
      // The error of one query's centre shifts the gradients of all keys alike.
      of_keys.add(piece, factors, attended.queries());
      const Products of_queries{executor,
                                factors,
                                keys.part(keys.keys, piece, features).transposed(),
                                {piece.slices.count(), piece.rows(), features, piece.keys.count()}};
      each_cell(executor, piece.rows_of(features),
                [piece, write = write_queries, sums = of_queries.view(), totals = attended.view().totals,
                 whole = plan.query_shape](Index line) {
                  const Piece::Line query = piece.query(line);
                  return [&, exists = query.exists(), start = sums.start(query.slice, query.row),
                          place = query.among(whole[1], whole[2]) * whole[3],
                          share = write.model.scattered_share(totals[line].agreement)](Index feature) {
                    Inexact sum = sums.inexact(start + feature, write.model);
                    sum.scattered += share * sums.carried_error(start + feature);
                    if (exists)
                      store(write, place + feature, sum);
                  };
                });
    }
    of_keys.store(write_keys, plan.value_shape);
    of_values.store(write_values, plan.value_shape);
  }
}

} // namespace weft
