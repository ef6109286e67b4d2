module;
#include <weft/attributes.hpp>
export module weft.testing:attention;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :error_model;
import :finite_math;
import :operands;
import :precision;
import :reference;

export namespace weft {

/// Which keys a query may see, when there are more or fewer keys than queries.
enum class Causal : std::uint8_t {
  none,
  from_start, ///< Query 0 sees key 0 alone, as in PyTorch.
  from_end,   ///< The last query sees every key, as when decoding with a cache.
};

/// Settings of `reference_attention`.
struct AttentionOptions {
  std::optional<double> scale = {}; ///< By default, one over the root of the head size.
  Causal causal = Causal::none;
  std::vector<Index> query_lengths = {}; ///< For each sequence, or empty for all. Later queries give 0.
  std::vector<Index> key_lengths = {};   ///< Likewise. Later keys are never read.
  Precision precision = {};
};

} // namespace weft

namespace weft {

/// Over the keys, for one feature of one query. `w` is a key's weight before it is divided by their total.
struct AttentionSums {
  double values = 0;        ///< Of `w * v`.
  double squares = 0;       ///< Of its square.
  double error_squares = 0; ///< Of the squares of its independent errors.
  double underflow = 0;     ///< Of `v` times what `w` may lose below the input type's normal range.
};

/// Computes one query's output.
template <class Q, class K, class V, class Bias, class Lengths, class Sums, class Write>
struct AttendToKeys {
  static constexpr double hidden = -std::numeric_limits<double>::infinity();
  Q q;
  K k;
  V v;
  Bias bias;
  Lengths lengths; ///< Of each sequence's queries and keys.
  Sums sums;
  Write write;
  double scale;
  Causal causal;

  struct Score {
    double value = hidden;
    double error = 0;
  };

  /// What a first pass over the keys finds.
  struct Weights {
    double largest = hidden; ///< Of the scores.
    double total = 0;
    Index count = 0;
  };

  /// The errors of the total, as shares of it.
  struct TotalErrors {
    double squares = 0; ///< Of the independent ones.
    double scores = 0;  ///< Equal keys have equal errors.
    double underflow = 0;
    double drift = 0;
  };

  /// A key that the bias hides is not read.
  [[nodiscard]] WEFT_INLINE Score score(const Extent<3>& query, Index head, Index key) const {
    Extent<4> at{query[0], query[1], query[2], key};
    for (std::size_t axis = 0; axis < 4; ++axis)
      at[axis] = bias.shape[axis] == 1 ? 0 : at[axis];
    const double given = bias[at];
    const double added = bias.type.type != DataType::boolean ? given : given != 0 ? 0 : hidden;
    if (added == hidden)
      return {};
    SumOfProducts terms;
    for (Index d = 0; d < q.shape[3]; ++d)
      terms.add(q[{query[0], query[1], query[2], d}] * k[{query[0], head, key, d}]);
    return {scale * terms.sum + added, __builtin_fabs(scale) * write.model.of(terms).total};
  }

  [[nodiscard]] WEFT_INLINE Index visible_keys(const Extent<3>& query) const {
    const Index queries = lengths[{query[0], 0}];
    const Index keys = lengths[{query[0], 1}];
    const Index last_seen = query[2] + (causal == Causal::from_end ? keys - queries : 0);
    return query[2] >= queries ? 0 : causal == Causal::none ? keys : std::min(keys, last_seen + 1);
  }

  [[nodiscard]] WEFT_INLINE Weights survey(const Extent<3>& query, Index head) const {
    Weights weights;
    for (Index key = 0; key < visible_keys(query); ++key)
      if (const double value = score(query, head, key).value; value != hidden) {
        const double smaller = detail::portable_exp(-__builtin_fabs(value - weights.largest));
        weights.total = value > weights.largest ? weights.total * smaller + 1 : weights.total + smaller;
        weights.largest = std::max(weights.largest, value);
        ++weights.count;
      }
    return weights;
  }

  WEFT_INLINE void operator()(const Extent<3>& query) const {
    const Index head = query[1] / (q.shape[1] / k.shape[1]);
    const auto each_output = [&](const auto& visit) {
      for (Extent<4> at{query[0], query[1], query[2], 0}; at[3] < v.shape[3]; ++at[3])
        visit(at, sums[at]);
    };
    const Weights weights = survey(query, head);
    const ErrorModel& model = write.model;
    const double chain = model.chain(weights.count);
    const double scatter = ErrorModel::term_confidence * __builtin_sqrt(chain);
    const double unit_drift = model.accumulator * (model.rounding == Rounding::toward_zero ? 3 : 1);
    // Once a large weight is in the total, each smaller one may be lost whole. A total that grows evenly loses less.
    const double most_lost = unit_drift * (ErrorModel::equal_terms_drift * (weights.total - 1) + 1);
    // Each weight has a relative error from its rounding to the input type, and from the sum that it goes into.
    const double weight_error = ErrorModel::operand_confidence * (model.input + model.operand) +
                                model.accumulator * scatter + ErrorModel::matrix_unit_drift * chain * unit_drift;

    double total = 0;
    TotalErrors errors;
    each_output([](const auto&, AttentionSums& sum) { sum = {}; });
    for (Index key = 0; key < visible_keys(query); ++key) {
      const Score found = score(query, head, key);
      if (found.value == hidden)
        continue;
      const double weight = detail::portable_exp(found.value - weights.largest);
      const double score_error =
          found.error + 4 * model.accumulator * (__builtin_fabs(found.value) + __builtin_fabs(weights.largest) + 2);
      const double underflow =
          weight < model.input_normal * weights.total ? std::min(weight, model.input_floor * weights.total) : 0;
      const double rounding_error = weight * weight_error + ErrorModel::operand_confidence * underflow;
      const double error = weight * score_error + rounding_error;
      total += weight;
      errors = {errors.squares + rounding_error * rounding_error, errors.scores + weight * score_error,
                errors.underflow + underflow, errors.drift + std::min(weight, most_lost)};
      each_output([&](const Extent<4>& at, AttentionSums& sum) {
        const double value = v[{query[0], head, key, at[3]}];
        sum = {sum.values + weight * value, sum.squares + weight * value * weight * value,
               sum.error_squares + error * value * error * value, sum.underflow + underflow * value};
      });
    }

    const double total_drift = errors.drift / total * chain / static_cast<double>(weights.count);
    const double both_sums = 2 * ErrorModel::sum_confidence * __builtin_sqrt(chain);
    const ErrorBound relative{(__builtin_sqrt(errors.squares) + errors.scores + errors.underflow) / total +
                                  model.input + model.accumulator * both_sums + total_drift +
                                  std::max(total_drift, ErrorModel::equal_terms_drift * chain * unit_drift),
                              both_sums, 1};
    each_output([&](const Extent<4>& at, const AttentionSums& sum) {
      const double size = __builtin_sqrt(sum.squares);
      const ErrorBound absolute{__builtin_sqrt(sum.error_squares) + __builtin_fabs(sum.underflow), scatter * size,
                                ErrorModel::operand_confidence * size};
      const double value = total == 0 ? 0 : sum.values / total;
      write(at, value, total == 0 ? ErrorBound{} : 1 / total * absolute + __builtin_fabs(value) * relative);
    });
  }
};

} // namespace weft

export namespace weft {

/// Returns `softmax(scale * q * k^T + bias) * v`. Each operand is indexed as (sequence, head, position, feature), and
/// the bias as (sequence, head, query, key), where an axis of length 1 repeats. Neighbouring heads of `q` share a head
/// of `k` and `v`. A bias of `bool` is a mask: false hides a key, as minus infinity does.
/// A query that sees no key gives 0.
template <ReferenceOperand Q, ReferenceOperand K, ReferenceOperand V, ReferenceOperand Bias,
          class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_attention(const Q& q, const K& k, const V& v, const Bias& bias,
                                       const AttentionOptions& options = {}, const Epilogue& epilogue = {}) {
  static_assert(operand_rank<Q> == 4 && operand_rank<K> == 4 && operand_rank<V> == 4 && operand_rank<Bias> == 4,
                "the operands of reference_attention have rank 4");
  check_keeps_non_finite<Q, K, V, Bias, Epilogue>("reference_attention");
  using Space = ReferenceSpace<Q, K, V, Bias>;
  const auto executor = reference_executor<Q, K, V, Bias>();
  Sources sources{executor};
  const auto queries = sources.of(q);
  const auto keys = sources.of(k);
  const auto values = sources.of(v);
  const auto added = sources.of(bias);
  const auto [sequences, heads, query_count, features] = queries.shape;
  const Extent<4> scores{sequences, heads, query_count, keys.shape[2]};
  check(keys.shape[0] == sequences && keys.shape[1] > 0 && heads % keys.shape[1] == 0 && keys.shape[3] == features &&
            detail::without_axis(keys.shape, 3) == detail::without_axis(values.shape, 3),
        "reference_attention: q {}, k {} and v {} do not fit together", queries.shape, keys.shape, values.shape);
  for (std::size_t axis = 0; axis < 4; ++axis)
    check(added.shape[axis] == 1 || added.shape[axis] == scores[axis],
          "reference_attention: cannot add the bias {} to the scores {}", added.shape, scores);

  Tensor<Index, 2, HostSpace> host_lengths{Extent{sequences, 2}};
  for (const auto [sequence, side] : indices(host_lengths)) {
    const std::vector<Index>& given = side == 0 ? options.query_lengths : options.key_lengths;
    const Index most = scores[2 + side];
    check(given.empty() || (std::ssize(given) == sequences && given[sequence] >= 0 && given[sequence] <= most),
          "reference_attention: the lengths {} are not {} numbers from 0 to {}", given, sequences, most);
    host_lengths[{sequence, side}] = given.empty() ? most : given[sequence];
  }
  Tensor<Index, 2, Space> lengths{host_lengths.shape()};
  copy_tensor(host_lengths, lengths);

  const ErrorModel model{options.precision, {queries.type, keys.type, values.type}, Hardware::matrix_units};
  auto result = make_reference<Space>(Extent{sequences, heads, query_count, values.shape[3]}, model);
  Tensor<AttentionSums, 4, Space> sums{result.values.shape()};
  const double scale = options.scale.value_or(1 / __builtin_sqrt(static_cast<double>(std::max<Index>(features, 1))));
  tensor_foreach(executor, Extent{sequences, heads, query_count},
                 AttendToKeys{queries, keys, values, added, lengths.view(), sums.view(), writer_for(result, epilogue),
                              scale, options.causal});
  return result;
}

/// The same without a bias.
template <ReferenceOperand Q, ReferenceOperand K, ReferenceOperand V, class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_attention(const Q& q, const K& k, const V& v, const AttentionOptions& options = {},
                                       const Epilogue& epilogue = {}) {
  return reference_attention(q, k, v, zero_operand<4>(), options, epilogue);
}

} // namespace weft
