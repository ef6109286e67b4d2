// Convolution and pooling over tensors indexed as (batch, channel, spatial axes...), in any layout.
export module weft.testing:convolution;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :reference;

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

/// What `reference_pooling` takes of each window.
enum class Pooling : std::uint8_t {
  max,
  average,             ///< Over the elements of the window that lie inside the input.
  average_with_padding ///< Over the whole window, with padding as zero.
};

/// Settings of `reference_pooling`. `Axes` counts the spatial axes.
template <std::size_t Axes>
struct PoolingOptions {
  Pooling kind = Pooling::max;
  Extent<Axes> window = all_axes<Axes>(2);
  Extent<Axes> stride = window;
  Extent<Axes> left_padding = {};
  Extent<Axes> right_padding = {};
  Extent<Axes> dilation = all_axes<Axes>(1);
  Precision precision = {};
};

} // namespace weft

namespace weft {

template <std::size_t Rank>
constexpr Extent<Rank - 2> spatial(const Extent<Rank>& index) {
  return detail::without_axis(detail::without_axis(index, 0), 0);
}

template <std::size_t Axes>
constexpr Extent<Axes + 2> with_leading(Index first, Index second, const Extent<Axes>& place) {
  return detail::with_axis(detail::with_axis(place, 0, second), 0, first);
}

/// Relates places in the input, the window and the output.
template <std::size_t Axes>
struct Windows {
  Extent<Axes> input;
  Extent<Axes> window;
  Extent<Axes> stride;
  Extent<Axes> left_padding;
  Extent<Axes> dilation;
  Extent<Axes> output;

  Windows(const char* operation, const Extent<Axes>& input_shape, const Extent<Axes>& window_shape, const auto& options)
      : input{input_shape}, window{window_shape}, stride{options.stride}, left_padding{options.left_padding},
        dilation{options.dilation} {
    for (std::size_t axis = 0; axis < Axes; ++axis) {
      check(window[axis] > 0 && stride[axis] > 0 && dilation[axis] > 0 && left_padding[axis] >= 0 &&
                options.right_padding[axis] >= 0,
            "{}: the window {}, stride {} and dilation {} must be positive, and the padding {} and {} not negative",
            operation, window, stride, dilation, left_padding, options.right_padding);
      const Index room =
          input[axis] + left_padding[axis] + options.right_padding[axis] - (window[axis] - 1) * dilation[axis];
      check(room > 0, "{}: the window {} with dilation {} does not fit the input {} with the padding {} and {}",
            operation, window, dilation, input, left_padding, options.right_padding);
      output[axis] = ceil_div(room, stride[axis]);
    }
  }

  /// Returns whether a tap of an output reads the input, and not padding, and if so sets `place`.
  constexpr bool read_by(const Extent<Axes>& out, const Extent<Axes>& tap, Extent<Axes>& place) const {
    bool inside = true;
    for (std::size_t axis = 0; axis < Axes; ++axis) {
      place[axis] = out[axis] * stride[axis] + tap[axis] * dilation[axis] - left_padding[axis];
      inside = inside && place[axis] >= 0 && place[axis] < input[axis];
    }
    return inside;
  }

  /// Returns whether some output reads `place` with that tap, and if so sets `out`.
  constexpr bool reader_of(const Extent<Axes>& place, const Extent<Axes>& tap, Extent<Axes>& out) const {
    bool exists = true;
    for (std::size_t axis = 0; axis < Axes; ++axis) {
      const Index start = place[axis] + left_padding[axis] - tap[axis] * dilation[axis];
      out[axis] = start / stride[axis];
      exists = exists && start >= 0 && start % stride[axis] == 0 && out[axis] < output[axis];
    }
    return exists;
  }
};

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

/// Computes each element of the result as the sum of what `terms(index, add)` adds, of which there are up to `count`.
template <class Space, std::size_t Rank>
auto sum_terms(const Extent<Rank>& shape, Index count, const ErrorModel& model, const auto& epilogue,
               const auto& terms) {
  auto result = make_reference<Space>(shape);
  tensor_foreach(detail::default_executor<Space>(), shape,
                 [count, terms, write = writer_for(result, model, epilogue)](const Extent<Rank>& index) {
                   SumOfProducts products;
                   terms(index, products);
                   write(index, products.sum, write.model.of(products, count));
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
  using Space = ReferenceSpace<Input, Weights>;
  const auto x = source_of(detail::default_executor<Space>(), input);
  const auto w = source_of(detail::default_executor<Space>(), weights);
  const Convolution<Rank> plan{x.shape, w.shape, options};
  return sum_terms<Space>(plan.output_shape, plan.inputs_per_group * numel(plan.windows.window),
                          error_model(options.precision, x, w), epilogue,
                          [x, w, plan](const Extent<Rank>& out, SumOfProducts& products) {
                            const Index first_channel = out[1] / plan.outputs_per_group * plan.inputs_per_group;
                            each_index(plan.windows.window, [&](const Extent<Rank - 2>& tap) {
                              if (Extent<Rank - 2> place; plan.windows.read_by(spatial(out), tap, place))
                                for (Index channel = 0; channel < plan.inputs_per_group; ++channel)
                                  products.add(x[with_leading(out[0], first_channel + channel, place)] *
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
  using Space = ReferenceSpace<Gradient, Weights>;
  const auto dy = source_of(detail::default_executor<Space>(), output_gradient);
  const auto w = source_of(detail::default_executor<Space>(), weights);
  const Convolution<Rank> plan{input_shape, w.shape, options};
  plan.check_gradient(dy.shape);
  return sum_terms<Space>(
      input_shape, plan.outputs_per_group * numel(plan.windows.window), error_model(options.precision, dy, w), epilogue,
      [dy, w, plan](const Extent<Rank>& in, SumOfProducts& products) {
        const Index first_channel = in[1] / plan.inputs_per_group * plan.outputs_per_group;
        each_index(plan.windows.window, [&](const Extent<Rank - 2>& tap) {
          if (Extent<Rank - 2> out; plan.windows.reader_of(spatial(in), tap, out))
            for (Index channel = first_channel; channel < first_channel + plan.outputs_per_group; ++channel)
              products.add(dy[with_leading(in[0], channel, out)] *
                           w[with_leading(channel, in[1] % plan.inputs_per_group, tap)]);
        });
      });
}

/// Returns the gradient with respect to weights of the given shape.
template <ReferenceOperand Gradient, ReferenceOperand Input, std::size_t Rank, class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_convolution_weight_gradient(const Gradient& output_gradient, const Input& input,
                                                         const Extent<Rank>& weight_shape,
                                                         const ConvolutionOptions<Rank - 2>& options = {},
                                                         const Epilogue& epilogue = {}) {
  using Space = ReferenceSpace<Gradient, Input>;
  const auto dy = source_of(detail::default_executor<Space>(), output_gradient);
  const auto x = source_of(detail::default_executor<Space>(), input);
  const Convolution<Rank> plan{x.shape, weight_shape, options};
  plan.check_gradient(dy.shape);
  return sum_terms<Space>(
      weight_shape, x.shape[0] * numel(plan.windows.output), error_model(options.precision, dy, x), epilogue,
      [dy, x, plan](const Extent<Rank>& weight, SumOfProducts& products) {
        const Index channel = weight[0] / plan.outputs_per_group * plan.inputs_per_group + weight[1];
        each_index(plan.windows.output, [&](const Extent<Rank - 2>& out) {
          if (Extent<Rank - 2> place; plan.windows.read_by(out, spatial(weight), place))
            for (Index image = 0; image < x.shape[0]; ++image)
              products.add(dy[with_leading(image, weight[0], out)] * x[with_leading(image, channel, place)]);
        });
      });
}

/// NaN propagates. A window that holds only padding gives minus infinity for `max`, and else 0.
template <ReferenceOperand Input, class Epilogue = NoEpilogue, std::size_t Rank = operand_rank<Input>>
[[nodiscard]] auto reference_pooling(const Input& input, const PoolingOptions<Rank - 2>& options,
                                     const Epilogue& epilogue = {}) {
  using Space = ReferenceSpace<Input>;
  const auto executor = detail::default_executor<Space>();
  const auto x = source_of(executor, input);
  const Windows<Rank - 2> windows{"reference_pooling", spatial(x.shape), options.window, options};
  auto result = make_reference<Space>(with_leading(x.shape[0], x.shape[1], windows.output));
  tensor_foreach(executor, result.values.shape(),
                 [x, windows, kind = options.kind, taps = numel(options.window),
                  write = writer_for(result, error_model(options.precision, x), epilogue)](const Extent<Rank>& out) {
                   SumOfProducts terms;
                   double largest = -std::numeric_limits<double>::infinity();
                   Index count = 0;
                   each_index(windows.window, [&](const Extent<Rank - 2>& tap) {
                     if (Extent<Rank - 2> place; windows.read_by(spatial(out), tap, place)) {
                       const double value = x[with_leading(out[0], out[1], place)];
                       terms.add(value);
                       largest = value > largest || detail::is_nan(value) ? value : largest;
                       ++count;
                     }
                   });
                   const auto divisor =
                       static_cast<double>(kind == Pooling::average ? std::max<Index>(count, 1) : taps);
                   if (kind == Pooling::max)
                     write(out, largest, write.model.operand * __builtin_fabs(largest));
                   else
                     write(out, terms.sum / divisor, write.model.of(terms, count + 1) / divisor);
                 });
  return result;
}

} // namespace weft
