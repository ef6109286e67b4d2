module;
#include <weft/attributes.hpp>
export module weft.testing:normalisation;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :error_model;
import :finite_math;
import :operands;
import :precision;
import :reference;

namespace weft {

template <class X, class Write>
struct SoftmaxLine {
  X x;
  Write write;
  std::size_t axis;

  WEFT_INLINE void operator()(Extent<X::rank> index) const {
    const auto each_value = [&](const auto& visit) {
#pragma nounroll
      for (index[axis] = 0; index[axis] < x.shape[axis]; ++index[axis])
        visit(x[index]);
    };
    double largest = -std::numeric_limits<double>::infinity();
    each_value([&](double value) { largest = std::max(largest, value); });
    const auto power = [&](double value) { return detail::portable_exp(value - largest); };
    const BoundedSum total = bounded_sum(
        write.model.for_own_terms(), [&](const auto& add) { each_value([&](double value) { add(power(value), 1); }); });

    // An error in an exponent is a relative error of the result.
    const ErrorModel& model = write.model;
    each_value([&](double value) {
      const double share = power(value) / total.terms.sum;
      const double exponent = __builtin_fabs(value) + __builtin_fabs(largest) + 2;
      const ErrorBound relative =
          exponent * ErrorBound{4 * model.accumulator + model.operand_lean, 4, 1} + 1 / total.terms.sum * total.error;
      write(index, share, share == 0 ? ErrorBound{} : share * relative);
    });
  }
};

template <class X, class Scale, class Shift, class Write>
struct NormaliseGroup {
  static constexpr std::size_t inner = Scale::rank;
  /// A kernel may take the variance from the mean square, but that formula loses digits as the mean grows.
  /// Past this relative error of the deviation it counts as wrong.
  static constexpr double most_cancellation = 0x1p-10;

  X x;
  Scale gamma;
  Shift beta;
  Write write;
  double epsilon;

  WEFT_INLINE void operator()(Extent<X::rank> index) const {
    const auto each_value = [&](const auto& visit) {
      each_index(gamma.shape, [&](const Extent<inner>& place) {
        for (std::size_t axis = 0; axis < inner; ++axis)
          index[X::rank - inner + axis] = place[axis];
        visit(x[index], place);
      });
    };
    const ErrorModel& model = write.model;
    const auto squares_around = [&](double centre) {
      return bounded_sum(model.for_own_terms(), [&](const auto& add) {
        each_value([&](double value, const auto&) { add(value - centre, value - centre); });
      });
    };
    const double per_count = 1 / static_cast<double>(numel(gamma.shape));
    const BoundedSum total =
        bounded_sum(model, [&](const auto& add) { each_value([&](double value, const auto&) { add(value, 1); }); });
    const double mean = total.terms.sum / static_cast<double>(numel(gamma.shape));
    const ErrorBound mean_error = per_count * total.error;
    const BoundedSum centred = squares_around(mean);
    const double variance = centred.terms.sum * per_count + epsilon;
    const double deviation = __builtin_sqrt(variance);

    // The relative error of the deviation, by the two-pass or Welford's formula, and by the mean square.
    const double operands = model.operand_lean * __builtin_sqrt(total.terms.squares * per_count);
    const double centre_share = mean_error.total / deviation;
    const ErrorBound stable =
        per_count / (2 * variance) * centred.error +
        ErrorBound{operands / deviation + centre_share * std::max(centre_share, 1.0) + 4 * model.accumulator};
    const double cancellation =
        (per_count * squares_around(0).error.total / 2 + __builtin_fabs(mean) * mean_error.total) / variance;
    const ErrorBound scale_error{std::max(stable.total, std::min(cancellation, +most_cancellation)),
                                 stable.per_accumulator_unit};

    each_value([&](double value, const auto& place) {
      const double factor = gamma[place] / deviation;
      const double scaled = (value - mean) * factor;
      const ErrorBound centring =
          mean_error + __builtin_fabs(value) * ErrorBound{model.operand_lean + model.accumulator, 1, 1};
      write(index, scaled + beta[place],
            __builtin_fabs(factor) * centring + __builtin_fabs(scaled) * scale_error +
                ErrorBound{2 * model.accumulator * __builtin_fabs(beta[place])});
    });
  }
};

} // namespace weft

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
  check_keeps_non_finite<Input, Epilogue>("reference_softmax");
  using Space = ReferenceSpace<Input>;
  const auto executor = reference_executor<Input>();
  Sources sources{executor};
  const auto x = sources.of(input);
  const std::size_t axis = detail::axis_position("reference_softmax", options.axis, x.rank);
  auto result = make_reference<Space>(x.shape, {options.precision, {x.type}, Hardware::plain_arithmetic});
  auto lines = x.shape;
  lines[axis] = 1;

  tensor_foreach(executor, lines, SoftmaxLine{x, writer_for(result, epilogue), axis});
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
  const auto executor = reference_executor<Input, Scale, Shift>();
  Sources sources{executor};
  const auto x = sources.of(input);
  const auto gamma = sources.of(scale);
  const auto beta = sources.of(shift);

  Extent<rank> groups = x.shape;
  for (std::size_t axis = 0; axis < inner; ++axis) {
    groups[rank - inner + axis] = 1;
    check(x.shape[rank - inner + axis] == gamma.shape[axis] && gamma.shape == beta.shape,
          "reference_layer_norm: the scale {} and shift {} are not the last axes of {}", gamma.shape, beta.shape,
          x.shape);
  }
  auto result = make_reference<Space>(x.shape, {options.precision, {x.type}, Hardware::plain_arithmetic});

  tensor_foreach(executor, groups, NormaliseGroup{x, gamma, beta, writer_for(result, epilogue), options.epsilon});
  return result;
}

} // namespace weft
