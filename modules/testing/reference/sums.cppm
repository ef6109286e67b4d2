// Scatter-add and the prefix sum.
export module weft.testing:sums;
import weft.prelude.standard;
import weft.algorithm;
import :operands;
import :precision;
import :reference;

export namespace weft {

/// Settings of `reference_scatter_add`.
struct ScatterAddOptions {
  Index rows = 0; ///< Of the result.
  Precision precision = {};
};

/// Settings of `reference_prefix_sum`.
struct PrefixSumOptions {
  Index axis = -1;
  bool exclusive = false; ///< Leaves each element out of its own sum.
  Precision precision = {};
};

namespace detail {
void scatter_add(const StreamRef* stream, const DynamicOperand& x, const DynamicOperand& destinations,
                 const OptionalOperand& weights, const ScatterAddOptions& options, ResultSink& result);
void prefix_sum(const StreamRef* stream, const DynamicOperand& x, const PrefixSumOptions& options, ResultSink& result);
} // namespace detail

/// Adds `weights[i] * input[i]` to row `destinations[i]` of zeros, along the first axis. A destination of -1 is none.
template <ReferenceOperand Input, ReferenceOperand Destinations, ReferenceOperand Weights, class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_scatter_add(const Input& input, const Destinations& destinations, const Weights& weights,
                                         const ScatterAddOptions& options, const Epilogue& epilogue = {}) {
  return run_reference<operand_rank<Input>>(detail::scatter_add, options, epilogue, input, destinations, weights);
}

/// The same without weights.
template <ReferenceOperand Input, ReferenceOperand Destinations, class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_scatter_add(const Input& input, const Destinations& destinations,
                                         const ScatterAddOptions& options, const Epilogue& epilogue = {}) {
  return run_reference<operand_rank<Input>>(detail::scatter_add, options, epilogue, input, destinations, NoOperand{});
}

/// Returns the running sums along one axis.
template <ReferenceOperand Input, class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_prefix_sum(const Input& input, const PrefixSumOptions& options = {},
                                        const Epilogue& epilogue = {}) {
  return run_reference<operand_rank<Input>>(detail::prefix_sum, options, epilogue, input);
}

} // namespace weft
