// Softmax, its logarithm, cross-entropy, and their gradients.
export module weft.reference:softmax;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :operands;
import :precision;
import :result;
import :step;

export namespace weft {

/// Settings of `reference_softmax` and `reference_log_softmax`, and of their gradients.
struct SoftmaxOptions {
  Index axis = -1;
  Precision precision = {};
};

/// How the losses of all targets become one.
enum class Reduction : std::uint8_t {
  none,
  sum,
  mean, ///< Over the targets that are not ignored.
};

/// Settings of `reference_cross_entropy` and its gradient.
struct CrossEntropyOptions {
  Index axis = -1;           ///< Of the classes.
  Index ignore_index = -100; ///< A target that gives a loss and a gradient of 0.
  double label_smoothing = 0;
  Reduction reduction = Reduction::none;
  double softcap = 0; ///< If not 0, each logit `x` first becomes `softcap * tanh(x / softcap)`.
  Precision precision = {};
};

namespace detail {
void softmax(DynamicExecutor executor, const DynamicOperand& x, const SoftmaxOptions& options, ResultSink& result);
void log_softmax(DynamicExecutor executor, const DynamicOperand& x, const SoftmaxOptions& options, ResultSink& result);
void softmax_gradient(DynamicExecutor executor, const DynamicOperand& dy, const DynamicOperand& y,
                      const SoftmaxOptions& options, ResultSink& result);
void log_softmax_gradient(DynamicExecutor executor, const DynamicOperand& dy, const DynamicOperand& y,
                          const SoftmaxOptions& options, ResultSink& result);
void cross_entropy(DynamicExecutor executor, const DynamicOperand& x, const DynamicOperand& targets,
                   const CrossEntropyOptions& options, ResultSink& result);
void cross_entropy_gradient(DynamicExecutor executor, const DynamicOperand& dy, const DynamicOperand& x,
                            const DynamicOperand& targets, const CrossEntropyOptions& options, ResultSink& result);
} // namespace detail

/// Returns the softmax along one axis. A line that is all minus infinity gives NaN, as in PyTorch.
template <ReferenceOperand Input, class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_softmax(const Input& input, const SoftmaxOptions& options = {},
                                     const Epilogue& epilogue = {}) {
  check_user_kernels<Epilogue, Input>("reference_softmax");
  return run_reference<operand_rank<Input>>(detail::step_of<detail::softmax>(options), epilogue, input);
}

/// Returns the logarithm of the softmax along one axis.
template <ReferenceOperand Input, class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_log_softmax(const Input& input, const SoftmaxOptions& options = {},
                                         const Epilogue& epilogue = {}) {
  check_user_kernels<Epilogue, Input>("reference_log_softmax");
  return run_reference<operand_rank<Input>>(detail::step_of<detail::log_softmax>(options), epilogue, input);
}

/// Returns the gradient with respect to the input. Like a kernel, it takes the softmax's output.
template <ReferenceOperand Gradient, ReferenceOperand Output, class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_softmax_gradient(const Gradient& output_gradient, const Output& output,
                                              const SoftmaxOptions& options = {}, const Epilogue& epilogue = {}) {
  return run_reference<operand_rank<Output>>(detail::step_of<detail::softmax_gradient>(options), epilogue,
                                             output_gradient, output);
}

/// Likewise, from the output of the log-softmax.
template <ReferenceOperand Gradient, ReferenceOperand Output, class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_log_softmax_gradient(const Gradient& output_gradient, const Output& output,
                                                  const SoftmaxOptions& options = {}, const Epilogue& epilogue = {}) {
  check_user_kernels<Epilogue, Output>("reference_log_softmax_gradient");
  return run_reference<operand_rank<Output>>(detail::step_of<detail::log_softmax_gradient>(options), epilogue,
                                             output_gradient, output);
}

/// Returns the loss for each target. The targets are class numbers, in the shape of the logits without the classes.
/// With a `reduction` there is one loss, and each axis of the result has length 1.
template <ReferenceOperand Logits, ReferenceOperand Targets, class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_cross_entropy(const Logits& logits, const Targets& targets,
                                           const CrossEntropyOptions& options = {}, const Epilogue& epilogue = {}) {
  check_user_kernels<Epilogue, Logits>("reference_cross_entropy");
  return run_reference<operand_rank<Targets>>(detail::step_of<detail::cross_entropy>(options), epilogue, logits,
                                              targets);
}

/// Returns the gradient with respect to the logits. That of the losses broadcasts to the targets.
template <ReferenceOperand Gradient, ReferenceOperand Logits, ReferenceOperand Targets, class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_cross_entropy_gradient(const Gradient& loss_gradient, const Logits& logits,
                                                    const Targets& targets, const CrossEntropyOptions& options = {},
                                                    const Epilogue& epilogue = {}) {
  check_user_kernels<Epilogue, Logits>("reference_cross_entropy_gradient");
  return run_reference<operand_rank<Logits>>(detail::step_of<detail::cross_entropy_gradient>(options), epilogue,
                                             loss_gradient, logits, targets);
}

} // namespace weft
