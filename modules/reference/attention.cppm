export module weft.reference:attention;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :lists;
import :operands;
import :precision;
import :result;
import :step;

export namespace weft {

/// Which keys a query may see, when there are more or fewer keys than queries.
enum class Causal : std::uint8_t {
  none,
  from_start, ///< Query 0 sees key 0 alone, as in PyTorch.
  from_end,   ///< The last query sees every key, as when decoding with a cache.
};

/// Settings of `reference_attention`. Distances count from a query's own key. The last query has the last key, unless
/// `causal` is `from_start`.
struct AttentionOptions {
  std::optional<double> scale = {}; ///< By default, one over the root of the head size.
  Causal causal = Causal::none;
  List<Index> query_lengths = {};         ///< For each sequence, or empty for all. Later queries give 0.
  List<Index> key_lengths = {};           ///< Likewise. Later keys are never read.
  std::optional<Index> window_left = {};  ///< A query sees at most so many keys before its own,
  std::optional<Index> window_right = {}; ///< and so many after it.
  double softcap = 0;                     ///< If not 0, a scaled score `s` becomes `softcap * tanh(s / softcap)`.
  List<double> alibi_slopes = {};         ///< For each head of `q`, what a score loses with each step of distance.
  List<double> sinks = {};                ///< For each head of `q`, the score of one more key, whose value is 0.
  /// For sequences that are packed along the positions of a `q` whose first axis has length 1: where each starts, and
  /// then where the last ends.
  List<Index> query_starts = {};
  List<Index> key_starts = {}; ///< Likewise for `k` and `v`.
  /// The pages of each sequence. `k` and `v` are then indexed as (page, head, slot, feature).
  List<std::vector<Index>> pages = {};
  Precision precision = {};
};

namespace detail {
void attention(DynamicExecutor executor, const DynamicOperand& q, const DynamicOperand& k, const DynamicOperand& v,
               const OptionalOperand& bias, const AttentionOptions& options, ResultSink& result);
void attention_with_log_sum_exp(DynamicExecutor executor, const DynamicOperand& q, const DynamicOperand& k,
                                const DynamicOperand& v, const OptionalOperand& bias, const AttentionOptions& options,
                                ResultSink& result, ResultSink& log_sum_exp);
void attention_gradients(DynamicExecutor executor, const DynamicOperand& dy, const DynamicOperand& q,
                         const DynamicOperand& k, const DynamicOperand& v, const OptionalOperand& bias,
                         const AttentionOptions& options, ResultSink& dq, ResultSink& dk, ResultSink& dv);
} // namespace detail

} // namespace weft

namespace weft {

/// The last operand is the bias.
template <std::size_t... Ranks, class Epilogue, class... Operands>
auto run_attention(const detail::Step& step, const Epilogue& epilogue, const Operands&... operands) {
  using Bias = __type_pack_element<sizeof...(Operands) - 1, Operands...>;
  static_assert(operand_rank<Bias> <= 4 &&
                    ((operand_rank<Operands> == 4 ? 0 : 1) + ...) == (operand_rank<Bias> == 4 ? 0 : 1),
                "the operands of reference_attention have rank 4, and its bias at most that");
  check_user_kernels<Epilogue, Operands...>("reference_attention");
  return run_reference<Ranks...>(step, epilogue, operands...);
}

} // namespace weft

export namespace weft {

/// Returns `softmax(scale * q * k^T + bias) * v`. Each operand is indexed as (sequence, head, position, feature), and
/// the bias as (sequence, head, query, key), where an axis of length 1, or one missing in front, repeats. Neighbouring
/// heads of `q` share a head of `k` and `v`. A bias of `bool` is a mask: false hides a key, as minus infinity does. One
/// of another integer type is refused, since it may be meant as either. A query that sees no key gives 0.
template <ReferenceOperand Q, ReferenceOperand K, ReferenceOperand V, ReferenceOperand Bias,
          class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_attention(const Q& q, const K& k, const V& v, const Bias& bias,
                                       const AttentionOptions& options = {}, const Epilogue& epilogue = {}) {
  return run_attention<4>(detail::step_of<detail::attention>(options), epilogue, q, k, v, bias);
}

/// The same without a bias.
template <ReferenceOperand Q, ReferenceOperand K, ReferenceOperand V, class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_attention(const Q& q, const K& k, const V& v, const AttentionOptions& options = {},
                                       const Epilogue& epilogue = {}) {
  return run_attention<4>(detail::step_of<detail::attention>(options), epilogue, q, k, v, NoOperand{});
}

/// Also returns the natural logarithm of the softmax's denominator for each (sequence, head, query). That is minus
/// infinity for a query that sees nothing.
template <ReferenceOperand Q, ReferenceOperand K, ReferenceOperand V, ReferenceOperand Bias,
          class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_attention_with_log_sum_exp(const Q& q, const K& k, const V& v, const Bias& bias,
                                                        const AttentionOptions& options = {},
                                                        const Epilogue& epilogue = {}) {
  return run_attention<4, 3>(detail::step_of<detail::attention_with_log_sum_exp>(options), epilogue, q, k, v, bias);
}

template <ReferenceOperand Q, ReferenceOperand K, ReferenceOperand V, class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_attention_with_log_sum_exp(const Q& q, const K& k, const V& v,
                                                        const AttentionOptions& options = {},
                                                        const Epilogue& epilogue = {}) {
  return run_attention<4, 3>(detail::step_of<detail::attention_with_log_sum_exp>(options), epilogue, q, k, v,
                             NoOperand{});
}

/// Returns the gradients with respect to `q`, `k` and `v`. It takes no `pages`.
template <ReferenceOperand Gradient, ReferenceOperand Q, ReferenceOperand K, ReferenceOperand V, ReferenceOperand Bias,
          class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_attention_gradients(const Gradient& output_gradient, const Q& q, const K& k, const V& v,
                                                 const Bias& bias, const AttentionOptions& options = {},
                                                 const Epilogue& epilogue = {}) {
  return run_attention<4, 4, 4>(detail::step_of<detail::attention_gradients>(options), epilogue, output_gradient, q, k,
                                v, bias);
}

template <ReferenceOperand Gradient, ReferenceOperand Q, ReferenceOperand K, ReferenceOperand V,
          class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_attention_gradients(const Gradient& output_gradient, const Q& q, const K& k, const V& v,
                                                 const AttentionOptions& options = {}, const Epilogue& epilogue = {}) {
  return run_attention<4, 4, 4>(detail::step_of<detail::attention_gradients>(options), epilogue, output_gradient, q, k,
                                v, NoOperand{});
}

} // namespace weft
