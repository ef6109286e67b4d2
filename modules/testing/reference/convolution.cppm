// Convolution over tensors indexed as (batch, channel, spatial axes...), in any layout.
export module weft.testing:convolution;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :error_model;
import :operands;
import :precision;
import :reference;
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

} // namespace weft

namespace weft {

template <std::size_t Rank>
struct Convolution {
  static_assert(Rank > 2, "a convolution's tensors have a batch axis, a channel axis and spatial axes");
  Windows<Rank - 2> windows;
  Extent<Rank> output_shape;
  Index inputs_per_group;
  Index outputs_per_group = 0;

  Convolution(const Extent<Rank>& input, const Extent<Rank>& weights, const ConvolutionOptions<Rank - 2>& options)
      : windows{"reference_convolution", spatial(input), spatial(weights), options},
        output_shape{with_leading(input[0], weights[0], windows.output)}, inputs_per_group{weights[1]} {
    check(options.groups > 0 && weights[0] % options.groups == 0 && weights[1] * options.groups == input[1],
          "reference_convolution: the weights {} do not convolve the input {} in {} groups", weights, input,
          options.groups);
    outputs_per_group = weights[0] / options.groups;
  }

  void check_gradient(const Extent<Rank>& shape) const {
    check(shape == output_shape, "reference_convolution: the output's gradient has the shape {}, but the output {}",
          shape, output_shape);
  }
};

/// Computes each element of the result as the sum of the products that `terms(index, add)` passes to `add(a, b)`.
template <Executor E, std::size_t Rank>
auto sum_terms(const E& executor, const Extent<Rank>& shape, const ErrorModel& model, const auto& epilogue,
               const auto& terms) {
  auto result = make_reference<detail::ScratchSpace<E>>(shape, model);
  tensor_foreach(executor, shape, [terms, write = writer_for(result, epilogue)](const Extent<Rank>& index) {
    const BoundedSum total = bounded_sum(write.model, [&](const auto& add) { terms(index, add); });
    write(index, total.terms.sum, total.error);
  });
  return result;
}

} // namespace weft

export namespace weft {

/// Returns the cross-correlation that deep learning calls convolution, through `epilogue(value, index)`.
template <ReferenceOperand Input, ReferenceOperand Weights, class Epilogue = NoEpilogue,
          std::size_t Rank = operand_rank<Input>>
[[nodiscard]] auto reference_convolution(const Input& input, const Weights& weights,
                                         const ConvolutionOptions<Rank - 2>& options = {},
                                         const Epilogue& epilogue = {}) {
  const auto executor = reference_executor<Input, Weights>();
  Sources sources{executor};
  const auto x = sources.of(input);
  const auto w = sources.of(weights);
  const Convolution<Rank> plan{x.shape, w.shape, options};
  return sum_terms(executor, plan.output_shape, {options.precision, {x.type, w.type}, Hardware::matrix_units}, epilogue,
                   [x, w, plan](const Extent<Rank>& out, const auto& add) {
                     const Index first_channel = out[1] / plan.outputs_per_group * plan.inputs_per_group;
                     each_index(plan.windows.window, [&](const Extent<Rank - 2>& tap) {
                       if (Extent<Rank - 2> place; plan.windows.read_by(spatial(out), tap, place))
                         for (Index channel = 0; channel < plan.inputs_per_group; ++channel)
                           add(x[with_leading(out[0], first_channel + channel, place)],
                               w[with_leading(out[1], channel, tap)]);
                     });
                   });
}

/// Returns the gradient with respect to an input of the given shape.
template <ReferenceOperand Gradient, ReferenceOperand Weights, std::size_t Rank, class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_convolution_input_gradient(const Gradient& output_gradient, const Weights& weights,
                                                        const Extent<Rank>& input_shape,
                                                        const ConvolutionOptions<Rank - 2>& options = {},
                                                        const Epilogue& epilogue = {}) {
  const auto executor = reference_executor<Gradient, Weights>();
  Sources sources{executor};
  const auto dy = sources.of(output_gradient);
  const auto w = sources.of(weights);
  const Convolution<Rank> plan{input_shape, w.shape, options};
  plan.check_gradient(dy.shape);
  return sum_terms(
      executor, input_shape, {options.precision, {dy.type, w.type}, Hardware::matrix_units}, epilogue,
      [dy, w, plan](const Extent<Rank>& in, const auto& add) {
        const Index first_channel = in[1] / plan.inputs_per_group * plan.outputs_per_group;
        each_index(plan.windows.window, [&](const Extent<Rank - 2>& tap) {
          if (Extent<Rank - 2> out; plan.windows.reader_of(spatial(in), tap, out))
            for (Index channel = first_channel; channel < first_channel + plan.outputs_per_group; ++channel)
              add(dy[with_leading(in[0], channel, out)], w[with_leading(channel, in[1] % plan.inputs_per_group, tap)]);
        });
      });
}

/// Returns the gradient with respect to weights of the given shape.
template <ReferenceOperand Gradient, ReferenceOperand Input, std::size_t Rank, class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_convolution_weight_gradient(const Gradient& output_gradient, const Input& input,
                                                         const Extent<Rank>& weight_shape,
                                                         const ConvolutionOptions<Rank - 2>& options = {},
                                                         const Epilogue& epilogue = {}) {
  const auto executor = reference_executor<Gradient, Input>();
  Sources sources{executor};
  const auto dy = sources.of(output_gradient);
  const auto x = sources.of(input);
  const Convolution<Rank> plan{x.shape, weight_shape, options};
  plan.check_gradient(dy.shape);
  return sum_terms(executor, weight_shape, {options.precision, {dy.type, x.type}, Hardware::matrix_units}, epilogue,
                   [dy, x, plan](const Extent<Rank>& weight, const auto& add) {
                     const Index channel = weight[0] / plan.outputs_per_group * plan.inputs_per_group + weight[1];
                     each_index(plan.windows.output, [&](const Extent<Rank - 2>& out) {
                       if (Extent<Rank - 2> place; plan.windows.read_by(out, spatial(weight), place))
                         for (Index image = 0; image < x.shape[0]; ++image)
                           add(dy[with_leading(image, weight[0], out)], x[with_leading(image, channel, place)]);
                     });
                   });
}

} // namespace weft
