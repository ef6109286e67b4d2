// Layer, group and RMS norm, and their gradients.
export module weft.reference:normalisation;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :operands;
import :precision;
import :result;
import :step;

export namespace weft {

/// Settings of `reference_layer_norm` and its gradients.
struct LayerNormOptions {
  double epsilon = 1e-5;
  Precision precision = {};
};

/// Settings of `reference_group_norm`.
struct GroupNormOptions {
  Index groups = 1;
  double epsilon = 1e-5;
  Precision precision = {};
};

/// Settings of `reference_rms_norm` and its gradients.
struct RmsNormOptions {
  double epsilon = 1e-5;
  /// Whether the kernel rounds the normalised value to its input type before it multiplies by the weight, as Llama
  /// does. By default it may do either.
  std::optional<bool> rounds_before_weight = {};
  Precision precision = {};
};

namespace detail {
void layer_norm(DynamicExecutor executor, const DynamicOperand& x, const OptionalOperand& scale,
                const OptionalOperand& shift, const LayerNormOptions& options, ResultSink& result);
void group_norm(DynamicExecutor executor, const DynamicOperand& x, const OptionalOperand& scale,
                const OptionalOperand& shift, const GroupNormOptions& options, ResultSink& result);
void rms_norm(DynamicExecutor executor, const DynamicOperand& x, const OptionalOperand& weight,
              const RmsNormOptions& options, ResultSink& result);
void residual_rms_norm(DynamicExecutor executor, const DynamicOperand& x, const DynamicOperand& residual,
                       const OptionalOperand& weight, const RmsNormOptions& options, ResultSink& result,
                       ResultSink& sum);
void layer_norm_gradients(DynamicExecutor executor, const DynamicOperand& dy, const DynamicOperand& x,
                          const OptionalOperand& scale, const LayerNormOptions& options, ResultSink& dx,
                          ResultSink& dscale, ResultSink& dshift);
void rms_norm_gradients(DynamicExecutor executor, const DynamicOperand& dy, const DynamicOperand& x,
                        const OptionalOperand& weight, const RmsNormOptions& options, ResultSink& dx,
                        ResultSink& dweight);
} // namespace detail

/// Normalises over the last axes, as many as `scale` and `shift` have, with the biased variance.
template <ReferenceOperand Input, ReferenceOperand Scale, ReferenceOperand Shift, class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_layer_norm(const Input& input, const Scale& scale, const Shift& shift,
                                        const LayerNormOptions& options = {}, const Epilogue& epilogue = {}) {
  static_assert(operand_rank<Scale> <= operand_rank<Input> && operand_rank<Scale> == operand_rank<Shift>,
                "the scale and the shift need one rank, at most the input's");
  return run_reference<operand_rank<Input>>(detail::step_of<detail::layer_norm>(options), epilogue, input, scale,
                                            shift);
}

/// Normalises each group of the channels of `(batch, channel, ...)`. Each channel has its scale and shift.
template <ReferenceOperand Input, ReferenceOperand Scale, ReferenceOperand Shift, class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_group_norm(const Input& input, const Scale& scale, const Shift& shift,
                                        const GroupNormOptions& options = {}, const Epilogue& epilogue = {}) {
  return run_reference<operand_rank<Input>>(detail::step_of<detail::group_norm>(options), epilogue, input, scale,
                                            shift);
}

/// Returns `input / sqrt(mean(input^2) + epsilon) * weight`, over the last axes, as many as `weight` has.
template <ReferenceOperand Input, ReferenceOperand Weight, class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_rms_norm(const Input& input, const Weight& weight, const RmsNormOptions& options = {},
                                      const Epilogue& epilogue = {}) {
  return run_reference<operand_rank<Input>>(detail::step_of<detail::rms_norm>(options), epilogue, input, weight);
}

/// Returns the norm of `input + residual`, and that sum. The kernel may round the sum to its input type first.
template <ReferenceOperand Input, ReferenceOperand Residual, ReferenceOperand Weight, class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_rms_norm(const Input& input, const Residual& residual, const Weight& weight,
                                      const RmsNormOptions& options = {}, const Epilogue& epilogue = {}) {
  return run_reference<operand_rank<Input>, operand_rank<Input>>(detail::step_of<detail::residual_rms_norm>(options),
                                                                 epilogue, input, residual, weight);
}

/// Returns the gradients with respect to the input, the scale and the shift.
template <ReferenceOperand Gradient, ReferenceOperand Input, ReferenceOperand Scale, class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_layer_norm_gradients(const Gradient& output_gradient, const Input& input,
                                                  const Scale& scale, const LayerNormOptions& options = {},
                                                  const Epilogue& epilogue = {}) {
  return run_reference<operand_rank<Input>, operand_rank<Scale>, operand_rank<Scale>>(
      detail::step_of<detail::layer_norm_gradients>(options), epilogue, output_gradient, input, scale);
}

/// Returns the gradients with respect to the input and the weight.
template <ReferenceOperand Gradient, ReferenceOperand Input, ReferenceOperand Weight, class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_rms_norm_gradients(const Gradient& output_gradient, const Input& input,
                                                const Weight& weight, const RmsNormOptions& options = {},
                                                const Epilogue& epilogue = {}) {
  return run_reference<operand_rank<Input>, operand_rank<Weight>>(detail::step_of<detail::rms_norm_gradients>(options),
                                                                  epilogue, output_gradient, input, weight);
}

} // namespace weft
