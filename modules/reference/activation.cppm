// Activation functions, plain and gated, and their gradients.
export module weft.reference:activation;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :operands;
import :precision;
import :result;
import :step;

export namespace weft {

/// The list may grow.
enum class Activation : std::uint8_t {
  silu,
  gelu,      ///< By the error function.
  gelu_tanh, ///< Its approximation by the hyperbolic tangent.
  relu,
};

/// Settings of `reference_activation` and its gradients.
struct ActivationOptions {
  Activation kind = Activation::silu;
  Precision precision = {};
};

namespace detail {
void activation(DynamicExecutor executor, const DynamicOperand& x, const OptionalOperand& up,
                const ActivationOptions& options, ResultSink& result);
void activation_gradient(DynamicExecutor executor, const DynamicOperand& dy, const DynamicOperand& x,
                         const ActivationOptions& options, ResultSink& dx);
void gated_activation_gradients(DynamicExecutor executor, const DynamicOperand& dy, const DynamicOperand& gate,
                                const DynamicOperand& up, const ActivationOptions& options, ResultSink& dgate,
                                ResultSink& dup);
} // namespace detail

/// Applies the function that the options name.
template <ReferenceOperand Input, class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_activation(const Input& input, const ActivationOptions& options,
                                        const Epilogue& epilogue = {}) {
  return run_reference<operand_rank<Input>>(detail::step_of<detail::activation>(options), epilogue, input, NoOperand{});
}

/// Returns `activation(gate) * up`. The kernel may round the first factor to its input type.
template <ReferenceOperand Gate, ReferenceOperand Up, class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_gated_activation(const Gate& gate, const Up& up, const ActivationOptions& options = {},
                                              const Epilogue& epilogue = {}) {
  return run_reference<operand_rank<Gate>>(detail::step_of<detail::activation>(options), epilogue, gate, up);
}

/// Returns the gradient with respect to the input.
template <ReferenceOperand Gradient, ReferenceOperand Input, class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_activation_gradient(const Gradient& output_gradient, const Input& input,
                                                 const ActivationOptions& options, const Epilogue& epilogue = {}) {
  return run_reference<operand_rank<Input>>(detail::step_of<detail::activation_gradient>(options), epilogue,
                                            output_gradient, input);
}

/// Returns the gradients with respect to `gate` and `up`.
template <ReferenceOperand Gradient, ReferenceOperand Gate, ReferenceOperand Up, class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_gated_activation_gradients(const Gradient& output_gradient, const Gate& gate, const Up& up,
                                                        const ActivationOptions& options,
                                                        const Epilogue& epilogue = {}) {
  return run_reference<operand_rank<Gate>, operand_rank<Gate>>(
      detail::step_of<detail::gated_activation_gradients>(options), epilogue, output_gradient, gate, up);
}

} // namespace weft
