// Sums and means along axes, scatter-add and the prefix sum.
export module weft.reference:sums;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :operands;
import :precision;
import :result;
import :step;

export namespace weft {

/// Settings of `reference_sum` and `reference_mean`.
struct SumOptions {
  Precision precision = {};
};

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
struct DynamicSum {
  std::optional<std::vector<Index>> axes; ///< By default, all.
  Precision precision;
};

void sum_along(DynamicExecutor executor, const DynamicOperand& x, const DynamicSum& options, ResultSink& result);
void mean_along(DynamicExecutor executor, const DynamicOperand& x, const DynamicSum& options, ResultSink& result);
void scatter_add(DynamicExecutor executor, const DynamicOperand& x, const DynamicOperand& destinations,
                 const OptionalOperand& weights, const ScatterAddOptions& options, ResultSink& result);
void prefix_sum(DynamicExecutor executor, const DynamicOperand& x, const PrefixSumOptions& options, ResultSink& result);
} // namespace detail

/// Returns the sum along some axes, such as `Extent{0, -1}`, which the result lacks.
template <ReferenceOperand Input, std::size_t Axes, class Epilogue = NoEpilogue>
  requires(Axes <= operand_rank<Input>)
[[nodiscard]] auto reference_sum(const Input& input, const Extent<Axes>& axes, const SumOptions& options = {},
                                 const Epilogue& epilogue = {}) {
  const detail::DynamicSum dynamic{std::vector(axes.begin(), axes.end()), options.precision};
  return run_reference<operand_rank<Input> - Axes>(detail::step_of<detail::sum_along>(dynamic), epilogue, input);
}

/// Returns the sum of all elements, with rank 0.
template <ReferenceOperand Input, class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_sum(const Input& input, const SumOptions& options = {}, const Epilogue& epilogue = {}) {
  const detail::DynamicSum dynamic{std::nullopt, options.precision};
  return run_reference<0>(detail::step_of<detail::sum_along>(dynamic), epilogue, input);
}

/// Returns the mean along some axes, such as `Extent{0, -1}`, which the result lacks.
template <ReferenceOperand Input, std::size_t Axes, class Epilogue = NoEpilogue>
  requires(Axes <= operand_rank<Input>)
[[nodiscard]] auto reference_mean(const Input& input, const Extent<Axes>& axes, const SumOptions& options = {},
                                  const Epilogue& epilogue = {}) {
  const detail::DynamicSum dynamic{std::vector(axes.begin(), axes.end()), options.precision};
  return run_reference<operand_rank<Input> - Axes>(detail::step_of<detail::mean_along>(dynamic), epilogue, input);
}

/// Returns the mean of all elements, with rank 0.
template <ReferenceOperand Input, class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_mean(const Input& input, const SumOptions& options = {}, const Epilogue& epilogue = {}) {
  const detail::DynamicSum dynamic{std::nullopt, options.precision};
  return run_reference<0>(detail::step_of<detail::mean_along>(dynamic), epilogue, input);
}

/// Adds `weights[i] * input[i]` to row `destinations[i]` of zeros, along the first axis. A destination of -1 is none.
template <ReferenceOperand Input, ReferenceOperand Destinations, ReferenceOperand Weights, class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_scatter_add(const Input& input, const Destinations& destinations, const Weights& weights,
                                         const ScatterAddOptions& options, const Epilogue& epilogue = {}) {
  return run_reference<operand_rank<Input>>(detail::step_of<detail::scatter_add>(options), epilogue, input,
                                            destinations, weights);
}

/// The same without weights.
template <ReferenceOperand Input, ReferenceOperand Destinations, class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_scatter_add(const Input& input, const Destinations& destinations,
                                         const ScatterAddOptions& options, const Epilogue& epilogue = {}) {
  return run_reference<operand_rank<Input>>(detail::step_of<detail::scatter_add>(options), epilogue, input,
                                            destinations, NoOperand{});
}

/// Returns the running sums along one axis.
template <ReferenceOperand Input, class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_prefix_sum(const Input& input, const PrefixSumOptions& options = {},
                                        const Epilogue& epilogue = {}) {
  return run_reference<operand_rank<Input>>(detail::step_of<detail::prefix_sum>(options), epilogue, input);
}

} // namespace weft
