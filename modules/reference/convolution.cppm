// Convolution over tensors indexed as (batch, channel, spatial axes...), in any layout.
export module weft.reference:convolution;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :operands;
import :precision;
import :result;
import :step;
import :windows;

export namespace weft {

/// `Axes` counts the spatial axes. Weights are indexed as (output channel, input channel in its group, window...).
template <std::size_t Axes>
struct ConvolutionOptions {
  Extent<Axes> stride = all_axes<Axes>(1);
  Extent<Axes> left_padding = {};
  Extent<Axes> right_padding = {};
  Extent<Axes> dilation = all_axes<Axes>(1);
  Index groups = 1;
  Precision precision = {};
};

namespace detail {
struct DynamicConvolution {
  std::vector<WindowAxis> axes;
  Index groups;
  Precision precision;
  std::vector<Index> gradient_shape;
};

void convolution(DynamicExecutor executor, const DynamicOperand& x, const DynamicOperand& w,
                 const DynamicConvolution& options, ResultSink& result);
void convolution_input_gradient(DynamicExecutor executor, const DynamicOperand& dy, const DynamicOperand& w,
                                const DynamicConvolution& options, ResultSink& result);
void convolution_weight_gradient(DynamicExecutor executor, const DynamicOperand& dy, const DynamicOperand& x,
                                 const DynamicConvolution& options, ResultSink& result);
} // namespace detail

} // namespace weft

namespace weft {

template <auto Function, std::size_t Rank, class A, class B>
auto run_convolution(const A& a, const B& b, const Extent<Rank>& gradient_shape,
                     const ConvolutionOptions<Rank - 2>& options, const auto& epilogue) {
  static_assert(Rank > 2 && have_rank<Rank, A, B>,
                "a convolution's tensors have a batch axis, a channel axis and spatial axes");
  const detail::DynamicConvolution dynamic{
      window_axes(options), options.groups, options.precision, {gradient_shape.begin(), gradient_shape.end()}};
  return run_reference<Rank>(detail::step_of<Function>(dynamic), epilogue, a, b);
}

} // namespace weft

export namespace weft {

/// Returns the cross-correlation that deep learning calls convolution, through `epilogue(value, index)`.
template <ReferenceOperand Input, ReferenceOperand Weights, class Epilogue = NoEpilogue,
          std::size_t Rank = operand_rank<Input>>
[[nodiscard]] auto reference_convolution(const Input& input, const Weights& weights,
                                         const ConvolutionOptions<Rank - 2>& options = {},
                                         const Epilogue& epilogue = {}) {
  return run_convolution<detail::convolution>(input, weights, Extent<Rank>{}, options, epilogue);
}

/// Returns the gradient with respect to an input of the given shape.
template <ReferenceOperand Gradient, ReferenceOperand Weights, std::size_t Rank, class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_convolution_input_gradient(const Gradient& output_gradient, const Weights& weights,
                                                        const Extent<Rank>& input_shape,
                                                        const ConvolutionOptions<Rank - 2>& options = {},
                                                        const Epilogue& epilogue = {}) {
  return run_convolution<detail::convolution_input_gradient>(output_gradient, weights, input_shape, options, epilogue);
}

/// Returns the gradient with respect to weights of the given shape.
template <ReferenceOperand Gradient, ReferenceOperand Input, std::size_t Rank, class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_convolution_weight_gradient(const Gradient& output_gradient, const Input& input,
                                                         const Extent<Rank>& weight_shape,
                                                         const ConvolutionOptions<Rank - 2>& options = {},
                                                         const Epilogue& epilogue = {}) {
  return run_convolution<detail::convolution_weight_gradient>(output_gradient, input, weight_shape, options, epilogue);
}

} // namespace weft
