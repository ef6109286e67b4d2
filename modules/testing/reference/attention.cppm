module;
#include <weft/attributes.hpp>
export module weft.testing:attention;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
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

/// Computes one query's output, with the result's own elements as its accumulators.
template <class Q, class K, class V, class Bias, class Lengths, class Write>
struct AttendToKeys {
  Q q;
  K k;
  V v;
  Bias bias;
  Lengths lengths; ///< Of each sequence's queries and keys.
  Write write;
  double scale;
  Causal causal;

  struct Score {
    double value;
    double error;
  };

  [[nodiscard]] WEFT_INLINE Score score(const Extent<3>& query, Index head, Index key) const {
    SumOfProducts terms;
    for (Index d = 0; d < q.shape[3]; ++d)
      terms.add(q[{query[0], query[1], query[2], d}] * k[{query[0], head, key, d}]);
    Extent<4> at{query[0], query[1], query[2], key};
    for (std::size_t axis = 0; axis < 4; ++axis)
      at[axis] = bias.shape[axis] == 1 ? 0 : at[axis];
    return {scale * terms.sum + bias[at], __builtin_fabs(scale) * write.model.of(terms, q.shape[3])};
  }

  WEFT_INLINE void operator()(const Extent<3>& query) const {
    const Index head = query[1] / (q.shape[1] / k.shape[1]);
    const Index queries = lengths[{query[0], 0}];
    const Index all_keys = lengths[{query[0], 1}];
    const Index last_seen = query[2] + (causal == Causal::from_end ? all_keys - queries : 0);
    const Index keys = query[2] >= queries ? 0 : causal == Causal::none ? all_keys : std::min(all_keys, last_seen + 1);
    const auto each_output = [&](const auto& visit) {
      for (Extent<4> at{query[0], query[1], query[2], 0}; at[3] < v.shape[3]; ++at[3])
        visit(at, write.values[at], write.bounds[at]);
    };

    constexpr double masked = -std::numeric_limits<double>::infinity();
    double largest = masked;
    for (Index key = 0; key < keys; ++key)
      largest = std::max(largest, score(query, head, key).value);

    // Each weight has a relative error: from its score, its exponential, its rounding to the input type, and the sum.
    const ErrorModel& model = write.model;
    const double growth = model.growth(std::max<Index>(keys, 0));
    double total = 0;
    double total_error_squares = 0;
    each_output([](const auto&, double& sum, double& error_squares) { sum = error_squares = 0; });
    for (Index key = 0; key < keys; ++key) {
      const Score found = score(query, head, key);
      if (found.value == masked)
        continue;
      const double weight = detail::portable_exp(found.value - largest);
      const double error =
          weight * (found.error + ErrorModel::confidence / 2 * (model.input + model.operand) + growth +
                    4 * model.accumulator * (__builtin_fabs(found.value) + __builtin_fabs(largest) + 2));
      total += weight;
      total_error_squares += error * error;
      each_output([&](const Extent<4>& at, double& sum, double& error_squares) {
        const double value = v[{query[0], head, key, at[3]}];
        sum += weight * value;
        error_squares += error * value * error * value;
      });
    }

    each_output([&](const Extent<4>& at, double sum, double error_squares) {
      if (total == 0)
        return write(at, 0, 0);
      const double value = sum / total;
      write(at, value,
            __builtin_sqrt(error_squares) / total +
                __builtin_fabs(value) * (__builtin_sqrt(total_error_squares) / total + 2 * growth));
    });
  }
};

} // namespace weft

export namespace weft {

/// Returns `softmax(scale * q * k^T + bias) * v`. Each operand is indexed as (sequence, head, position, feature), and
/// the bias as (sequence, head, query, key), where an axis of length 1 repeats. Neighbouring heads of `q` share a head
/// of `k` and `v`. A query that sees no key gives 0.
template <ReferenceOperand Q, ReferenceOperand K, ReferenceOperand V, ReferenceOperand Bias,
          class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_attention(const Q& q, const K& k, const V& v, const Bias& bias,
                                       const AttentionOptions& options = {}, const Epilogue& epilogue = {}) {
  static_assert(operand_rank<Q> == 4 && operand_rank<K> == 4 && operand_rank<V> == 4 && operand_rank<Bias> == 4,
                "the operands of reference_attention have rank 4");
  using Space = ReferenceSpace<Q, K, V, Bias>;
  const auto executor = detail::default_executor<Space>();
  const auto queries = source_of(executor, q);
  const auto keys = source_of(executor, k);
  const auto values = source_of(executor, v);
  const auto added = source_of(executor, bias);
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

  auto result = make_reference<Space>(Extent{sequences, heads, query_count, values.shape[3]});
  const double scale = options.scale.value_or(1 / __builtin_sqrt(static_cast<double>(std::max<Index>(features, 1))));
  tensor_foreach(executor, Extent{sequences, heads, query_count},
                 AttendToKeys{queries, keys, values, added, lengths.view(),
                              writer_for(result, error_model(options.precision, queries, keys), epilogue), scale,
                              options.causal});
  return result;
}

/// The same without a bias.
template <ReferenceOperand Q, ReferenceOperand K, ReferenceOperand V, class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_attention(const Q& q, const K& k, const V& v, const AttentionOptions& options = {},
                                       const Epilogue& epilogue = {}) {
  return reference_attention(q, k, v, zero_operand<4>(), options, epilogue);
}

} // namespace weft
