export module weft.testing:normalisation;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :reference;

export namespace weft {

/// Settings of `reference_softmax`.
struct SoftmaxOptions {
  Index axis = -1;
  Precision precision = {};
};

/// Returns the softmax along one axis. A line that is all minus infinity gives NaN, as in PyTorch.
template <ReferenceOperand Input, class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_softmax(const Input& input, const SoftmaxOptions& options = {},
                                     const Epilogue& epilogue = {}) {
  using Space = ReferenceSpace<Input>;
  const auto executor = detail::default_executor<Space>();
  const auto x = source_of(executor, input);
  const std::size_t axis = detail::axis_position("reference_softmax", options.axis, x.rank);
  auto result = make_reference<Space>(x.shape);
  auto lines = x.shape;
  lines[axis] = 1;

  tensor_foreach(executor, lines,
                 [x, axis, write = writer_for(result, error_model(options.precision, x), epilogue)](auto index) {
                   const auto each_value = [&](const auto& visit) {
                     for (index[axis] = 0; index[axis] < x.shape[axis]; ++index[axis])
                       visit(x[index]);
                   };
                   double largest = -std::numeric_limits<double>::infinity();
                   each_value([&](double value) { largest = std::max(largest, value); });
                   double total = 0;
                   each_value([&](double value) { total += detail::portable_exp(value - largest); });

                   // An error in an exponent is a relative error of the result.
                   const ErrorModel& model = write.model;
                   each_value([&](double value) {
                     const double share = detail::portable_exp(value - largest) / total;
                     const double exponent = (4 * model.accumulator + model.operand) *
                                             (__builtin_fabs(value) + __builtin_fabs(largest) + 2);
                     write(index, share, share == 0 ? 0 : share * (exponent + model.growth(x.shape[axis])));
                   });
                 });
  return result;
}

/// Settings of `reference_layer_norm`.
struct LayerNormOptions {
  double epsilon = 1e-5;
  Precision precision = {};
};

/// Normalises over the last axes, as many as `scale` and `shift` have, with the biased variance.
template <ReferenceOperand Input, ReferenceOperand Scale, ReferenceOperand Shift, class Epilogue = NoEpilogue>
[[nodiscard]] auto reference_layer_norm(const Input& input, const Scale& scale, const Shift& shift,
                                        const LayerNormOptions& options = {}, const Epilogue& epilogue = {}) {
  using Space = ReferenceSpace<Input, Scale, Shift>;
  constexpr std::size_t rank = operand_rank<Input>;
  constexpr std::size_t inner = operand_rank<Scale>;
  static_assert(inner <= rank && inner == operand_rank<Shift>,
                "the scale and the shift need one rank, at most the input's");
  const auto executor = detail::default_executor<Space>();
  const auto x = source_of(executor, input);
  const auto gamma = source_of(executor, scale);
  const auto beta = source_of(executor, shift);

  Extent<rank> groups = x.shape;
  for (std::size_t axis = 0; axis < inner; ++axis) {
    groups[rank - inner + axis] = 1;
    check(x.shape[rank - inner + axis] == gamma.shape[axis] && gamma.shape == beta.shape,
          "reference_layer_norm: the scale {} and shift {} are not the last axes of {}", gamma.shape, beta.shape,
          x.shape);
  }
  auto result = make_reference<Space>(x.shape);

  tensor_foreach(executor, groups,
                 [x, gamma, beta, epsilon = options.epsilon, count = numel(gamma.shape),
                  write = writer_for(result, error_model(options.precision, x), epilogue)](Extent<rank> index) {
                   const auto each_value = [&](const auto& visit) {
                     each_index(gamma.shape, [&](const Extent<inner>& place) {
                       for (std::size_t axis = 0; axis < inner; ++axis)
                         index[rank - inner + axis] = place[axis];
                       visit(x[index], place);
                     });
                   };
                   const auto size = static_cast<double>(count);
                   SumOfProducts values;
                   each_value([&](double value, const auto&) { values.add(value); });
                   const double mean = values.sum / size;
                   double squares = 0;
                   each_value([&](double value, const auto&) { squares += (value - mean) * (value - mean); });
                   const double variance = squares / size + epsilon;

                   // A kernel may take the variance from the mean square, whose error grows with the mean.
                   const ErrorModel& model = write.model;
                   const double mean_error = model.of(values, count) / size;
                   const double scale_error =
                       (model.growth(count) / 2 + model.operand) * (values.squares / size + epsilon) / variance +
                       4 * model.accumulator;
                   each_value([&](double value, const auto& place) {
                     const double factor = gamma[place] / __builtin_sqrt(variance);
                     const double scaled = (value - mean) * factor;
                     const double centring = mean_error + (model.operand + model.accumulator) * __builtin_fabs(value);
                     write(index, scaled + beta[place],
                           __builtin_fabs(factor) * centring + __builtin_fabs(scaled) * scale_error +
                               2 * model.accumulator * __builtin_fabs(beta[place]));
                   });
                 });
  return result;
}

} // namespace weft
