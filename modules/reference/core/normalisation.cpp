module;
#include <weft/attributes.hpp>
#include <weft/kernel_stubs.hpp>
module weft.reference;
import weft.prelude.standard;
import weft.kernel;
import :inexact;
import :inputs;
import :line_sums;
import :lines;

namespace weft {
namespace {

/// Rounds to a kernel's input type, to nearest.
class InputGrid {
public:
  InputGrid() = default;
  InputGrid(Precision precision, OperandType type) {
    precision.input.rounding = Rounding::nearest;
    const ErrorModel model{precision, {type}, Hardware::plain_arithmetic};
    splitter_ = model.own == OwnPrecision::doubles ? 0 : 0x1.8p53 * model.input;
    least_normal_ = model.input_normal;
  }

  [[nodiscard]] WEFT_INLINE bool rounds() const { return splitter_ > 0; }

  [[nodiscard]] WEFT_INLINE double operator()(double value) const {
    const double shifter = std::max(power_of_two_below(value), least_normal_) * splitter_;
    return shifter < infinity ? (value + shifter) - shifter : value;
  }

  /// Returns how far from `centre` a value may end up, if it is rounded from anywhere within its error.
  [[nodiscard]] WEFT_INLINE double reach(double value, double error, double centre) const {
    return std::max(size((*this)(value + error) - centre), size((*this)(value - error) - centre));
  }

private:
  double splitter_ = 0;
  double least_normal_ = 0;
};

/// A scale or a shift, as `double`.
class Weights {
public:
  Weights(DynamicExecutor executor, const DynamicOperand& operand)
      : values_{detail::packed_doubles(executor, operand)} {
    if (operand.type.type == DataType::float64 ||
        (size_of(operand.type.type) > 2 && detail::is_integer(operand.type.type)))
      view_.rounding = ResultWriter::float_unit;
    view_.values = values_.view().data<const double>();
  }

  struct View {
    const double* values = nullptr;
    double rounding = 0; ///< To `float`.

    WEFT_INLINE Inexact operator[](Index at) const { return {values[at], rounding * size(values[at])}; }
  };

  [[nodiscard]] const View& view() const { return view_; }

private:
  detail::DynamicTensor values_;
  View view_;
};

/// Of one line.
struct Moments {
  Inexact mean;
  Inexact per_deviation;

  /// A kernel may scale the value and the mean before it subtracts them.
  [[nodiscard]] WEFT_INLINE Inexact normalised(Inexact x) const {
    x.roundings += size(x.value);
    return (x - mean) * per_deviation;
  }
};

struct Drift {
  double squares = 0;
};

struct Normaliser {
  Lines lines;
  bool is_centred;
  double epsilon;
  ErrorModel model;

  /// `sum_grid` is that to which a kernel may round each value first.
  [[nodiscard]] Scratch<Moments> moments(DynamicExecutor executor, const Input& x,
                                         const InputGrid& sum_grid = {}) const;
};

Scratch<Moments> Normaliser::moments(DynamicExecutor executor, const Input& x, const InputGrid& sum_grid) const {
  const Index length = lines.length;
  const auto count = static_cast<double>(length);
  const auto sum_squares = [&](const BoundedSum* totals) {
    return bounded_sums<Passes::two>(executor, lines, model.for_own_terms(), [=](Index line) {
      return Reading{x, line * length, 1,
                     [centre = totals != nullptr ? totals[line].terms.sum / count : 0](const Loaded& element, Index) {
                       return SumTerm{element.value - centre, element.value - centre, element.error, element.error};
                     }};
    });
  };
  const Scratch<BoundedSum> squares = sum_squares(nullptr);
  Scratch<BoundedSum> totals;
  if (is_centred)
    totals = bounded_sums<Passes::two>(executor, lines, model, [=](Index line) {
      return Reading{x, line * length, 1,
                     [](const Loaded& element, Index) { return SumTerm{element.value, 1, element.error}; }};
    });
  const Scratch<BoundedSum> centred = is_centred ? sum_squares(totals.data()) : squares;
  Scratch<Drift> drifts;
  if (sum_grid.rounds())
    drifts = sum_lines<Drift>(executor, lines, [=](Index line) {
      return Reading{x, line * length, 1, [&](Drift& drift, const Loaded& element, Index) {
                       drift.squares +=
                           sum_grid(element.value) * sum_grid(element.value) - element.value * element.value;
                     }};
    });

  const Scratch<Moments> result{executor, lines.count};
  each_task(executor, lines.count, 16,
            [count, norm = *this, of_squares = squares.data(), of_totals = totals.data(), of_centred = centred.data(),
             of_drifts = drifts.data(), to = result.data()](Index line) {
              // A kernel may take the variance from the mean square, but that formula loses digits as the mean grows.
              // Past this relative error of the deviation it counts as wrong.
              constexpr double most_cancellation = 0x1p-10;
              const ErrorModel& kernel = norm.model;
              const double mean = norm.is_centred ? of_totals[line].terms.sum / count : 0;
              const ErrorBound mean_error = norm.is_centred ? 1 / count * of_totals[line].error : ErrorBound{};
              const double variance = of_centred[line].terms.sum / count + norm.epsilon;
              const double per_deviation = 1 / __builtin_elementwise_sqrt(variance);

              // The relative error of the deviation, by the two-pass or Welford's formula, and by the mean square.
              const double operands =
                  kernel.operand_bias * __builtin_elementwise_sqrt(of_squares[line].terms.sum / count);
              const double centre_share = mean_error.total * per_deviation;
              const double drift = of_drifts != nullptr ? size(of_drifts[line].squares) / (count * variance) : 0;
              const ErrorBound stable =
                  1 / (2 * count * variance) * of_centred[line].error +
                  ErrorBound{operands * per_deviation + centre_share * std::max(centre_share, 1.0) + drift +
                             4 * kernel.accumulator};
              const double cancellation =
                  (of_squares[line].error.total / (2 * count) + size(mean) * mean_error.total) / variance;
              const ErrorBound relative{std::max(stable.total, std::min(cancellation, +most_cancellation)),
                                        stable.per_accumulator_unit};
              to[line] = {Inexact::from(mean, mean_error, kernel),
                          Inexact::from(per_deviation, per_deviation * relative, kernel)};
            });
  return result;
}

/// Returns the shape of the first weights that have axes, or else that of the last axis.
std::vector<Index> weights_shape(const DynamicOperand& x, const OptionalOperand& first,
                                 const OptionalOperand& second = {}) {
  if (first && !first->shape.empty())
    return first->shape;
  return second && !second->shape.empty() ? second->shape : std::vector{x.shape.empty() ? 1 : x.shape.back()};
}

/// One number stands for all, and `neutral` for weights that are left out.
DynamicOperand weights_of(DynamicExecutor executor, const OptionalOperand& given, const std::vector<Index>& shape,
                          double neutral) {
  if (given && !given->shape.empty())
    return *given;
  const auto one = std::make_shared<detail::DynamicTensor>(
      given ? detail::packed_doubles(executor, *given)
            : detail::DynamicTensor{detail::packed_model({}, DataType::float64), detail::scratch_space(executor)});
  if (!given)
    each_number(executor, 1, [neutral, to = one->view().data<double>()](Index) { *to = neutral; });
  return {.shape = shape,
          .type = given ? given->type : OperandType{DataType::float32},
          .values = one->view().as_strided(shape, std::vector<Index>(shape.size())),
          .owner = one};
}

/// Returns the lines over the last axes of `x`, which the weights have.
Lines last_axes(const char* operation, const DynamicOperand& x, const DynamicOperand& weights) {
  const auto outer = std::ssize(x.shape) - std::ssize(weights.shape);
  check(outer >= 0 && std::vector(x.shape.begin() + outer, x.shape.end()) == weights.shape,
        "{}: the weights {} are not the last axes of {}", operation, weights.shape, x.shape);
  return {detail::element_count(std::span{x.shape}.first(outer)), detail::element_count(weights.shape)};
}

Normaliser norm_of(const Lines& lines, bool is_centred, const DynamicOperand& x, const auto& options) {
  return {lines, is_centred, options.epsilon, {options.precision, {x.type}, Hardware::plain_arithmetic}};
}

/// A line is one of `groups` in turn, and so many of its neighbouring cells share a weight.
void scale_and_shift(DynamicExecutor executor, const Normaliser& norm, const DynamicOperand& x,
                     const DynamicOperand& scale, const DynamicOperand& shift, Index groups, Index sharing,
                     const Precision& precision, ResultSink& result) {
  const Stored stored{executor, x, precision, Order::packed, Reads::by_lines};
  const Weights scales{executor, scale};
  const Weights shifts{executor, shift};
  const Scratch<Moments> moments = norm.moments(executor, stored.input());
  const ResultWriter write = result.open(x.shape, norm.model);
  const auto write_with = [&](const auto& weight_of) {
    each_cell(executor, norm.lines,
              [write, weight_of, from = stored.input(), gamma = scales.view(), beta = shifts.view(),
               of_line = moments.data(), length = norm.lines.length, by_groups = Divider{groups}](Index line) {
                return Reading{
                    from, line * length, 1,
                    [&, own = of_line[line], first = by_groups(line).rest * length](const Loaded& element, Index at) {
                      const Index weight = weight_of(first + at);
                      Inexact added = beta[weight];
                      added.roundings = size(added.value);
                      store(write, element.offset, own.normalised(from.inexact(element)) * gamma[weight] + added);
                    }};
              });
  };
  if (sharing > 1)
    write_with([by_sharing = Divider{sharing}](Index cell) { return by_sharing(cell).quotient; });
  else
    write_with([](Index cell) { return cell; });
}

/// Rounding to any other input type is within the bound of the arithmetic.
bool is_narrow(const ErrorModel& model) { return model.input > ResultWriter::float_unit; }

/// `x` may be the sum with a residual, which the kernel has had to round.
void weigh(DynamicExecutor executor, const Normaliser& norm, const Input& x, bool is_sum, const DynamicOperand& weight,
           const InputGrid& grid, std::optional<bool> rounds_before_weight, const std::vector<Index>& shape,
           ResultSink& result) {
  const Weights weights{executor, weight};
  const Scratch<Moments> moments = norm.moments(executor, x, is_sum ? grid : InputGrid{});
  // Each case is a kernel of its own, since a test for each element would cost as much as the plain one's arithmetic.
  const auto write_as = [&](const ResultWriter& write, auto of_sum, auto rounds) {
    each_cell(executor, norm.lines,
              [x, write, of_sum, rounds, grid, gamma = weights.view(), of_line = moments.data(),
               length = norm.lines.length](Index line) {
                return Reading{
                    x, line * length, 1,
                    [&, factor = of_line[line].per_deviation, start = line * length](const Loaded& element, Index at) {
                      Inexact value = x.inexact(element);
                      value.roundings = of_sum ? 2 * value.inputs : 0;
                      if (of_sum && grid.rounds())
                        value.carried =
                            std::max(value.carried, grid.reach(value.value, value.error(write.model), value.value));
                      value = value * factor;
                      if (rounds) {
                        const double rounded = grid(value.value);
                        value = {rounded, grid.reach(value.value, value.error(write.model), rounded), 0, value.inputs};
                      }
                      store(write, start + at, value * gamma[at]);
                    }};
              });
  };
  const auto write_form = [&](const ResultWriter& write, bool rounds) {
    if (is_sum)
      return write_as(write, std::true_type{}, rounds);
    rounds ? write_as(write, std::false_type{}, std::true_type{})
           : write_as(write, std::false_type{}, std::false_type{});
  };
  write_form(result.open(shape, norm.model), rounds_before_weight.value_or(false) && grid.rounds());
  if (!rounds_before_weight && is_narrow(norm.model))
    if (const std::optional<ResultWriter> other = result.open_other_form())
      write_form(*other, grid.rounds());
}

/// The sums of the output's gradient: times the normalised input, and alone.
struct GradientSums {
  TermSums projected;
  TermSums plain;

  WEFT_INLINE void add(const Inexact& gradient, const Inexact& normalised, const Normaliser& norm) {
    projected.add({gradient.value, normalised.value, gradient.error(norm.model), normalised.error(norm.model)});
    if (norm.is_centred)
      plain.add({gradient.value, 1, gradient.error(norm.model)});
  }
};

WEFT_INLINE Inexact total_of(const TermSums& sums, Index terms, const ErrorModel& model) {
  return Inexact::from(sums.products.sum, sums.with_carried(model.for_own_terms().of(sums.products), terms), model);
}

/// `dshift` is null for a norm that is not centred. With a grid, the kernel may keep each product in its input type.
void differentiate(DynamicExecutor executor, const char* operation, const Normaliser& norm, const DynamicOperand& dy,
                   const DynamicOperand& x, const DynamicOperand& scale, const Precision& precision,
                   const InputGrid& grid, ResultSink& dx, ResultSink& dscale, ResultSink* dshift) {
  check_shape(operation, "the output's gradient", dy, x.shape);
  const Stored stored_gradient{executor, dy, precision};
  const Stored stored{executor, x, precision};
  const Input gradient = stored_gradient.input();
  const Input input = stored.input();
  const Weights weights{executor, scale};
  const Scratch<Moments> moments = norm.moments(executor, input);
  const Index rows = norm.lines.count;
  const Index length = norm.lines.length;
  const auto kept = [grid, model = norm.model](const Inexact& product) {
    return grid.rounds() ? product.or_rounded(model) : product;
  };

  const ResultWriter write_scale = dscale.open(scale.shape, norm.model);
  sum_lines<GradientSums>(
      executor, {length, rows, true},
      [=, of_line = moments.data()](Index column) {
        return [&, column](GradientSums& sums, Index row) {
          sums.add(gradient[row * length + column], kept(kept(of_line[row].normalised(input[row * length + column]))),
                   norm);
        };
      },
      [rows, write_scale, is_centred = norm.is_centred, scattered = grid.rounds() ? norm.model.scattered_share(0) : 0,
       write_shift = dshift != nullptr ? dshift->open(scale.shape, norm.model)
                                       : write_scale](Index column, const GradientSums& sums) {
        Inexact total = total_of(sums.projected, rows, write_scale.model);
        // Nearly all that the terms bring along is their rounding, and each column has its own.
        total.scattered = scattered * sums.projected.with_carried({}, rows).total;
        store(write_scale, column, total);
        if (is_centred)
          store(write_shift, column, total_of(sums.plain, rows, write_scale.model));
      });

  const Scratch<Inexact> means{executor, 2 * rows};
  sum_lines<GradientSums>(
      executor, norm.lines,
      [=, gamma = weights.view(), of_line = moments.data()](Index row) {
        return [&, start = row * length, own = of_line[row]](GradientSums& sums, Index at) {
          sums.add(kept(gradient[start + at] * gamma[at]), own.normalised(input[start + at]), norm);
        };
      },
      [length, model = norm.model, to = means.data()](Index row, const GradientSums& sums) {
        to[2 * row] = 1 / static_cast<double>(length) * total_of(sums.projected, length, model);
        to[2 * row + 1] = 1 / static_cast<double>(length) * total_of(sums.plain, length, model);
      });
  each_cell(executor, norm.lines,
            [=, gamma = weights.view(), of_line = moments.data(), mean_of = means.data(),
             write = dx.open(x.shape, norm.model)](Index row) {
              return [&, start = row * length, own = of_line[row], projection = mean_of[2 * row],
                      mean = mean_of[2 * row + 1]](Index at) {
                store(write, start + at,
                      own.per_deviation * (kept(gradient[start + at] * gamma[at]) - mean -
                                           own.normalised(input[start + at]) * projection));
              };
            });
}

} // namespace

void detail::layer_norm(DynamicExecutor executor, const DynamicOperand& x, const OptionalOperand& given_scale,
                        const OptionalOperand& given_shift, const LayerNormOptions& options, ResultSink& result) {
  const DynamicOperand scale = weights_of(executor, given_scale, weights_shape(x, given_scale, given_shift), 1);
  const DynamicOperand shift = weights_of(executor, given_shift, scale.shape, 0);
  const Lines lines = last_axes("reference_layer_norm", x, scale);
  check_shape("reference_layer_norm", "the shift", shift, scale.shape);
  scale_and_shift(executor, norm_of(lines, true, x, options), x, scale, shift, 1, 1, options.precision, result);
}

void detail::group_norm(DynamicExecutor executor, const DynamicOperand& x, const OptionalOperand& given_scale,
                        const OptionalOperand& given_shift, const GroupNormOptions& options, ResultSink& result) {
  const char* const operation = "reference_group_norm";
  check(x.shape.size() >= 2 && options.groups > 0 && x.shape[1] % options.groups == 0,
        "{}: the channels of {} do not make {} groups", operation, x.shape, options.groups);
  const DynamicOperand scale = weights_of(executor, given_scale, {x.shape[1]}, 1);
  const DynamicOperand shift = weights_of(executor, given_shift, {x.shape[1]}, 0);
  check_shape(operation, "the scale", scale, {x.shape[1]});
  check_shape(operation, "the shift", shift, {x.shape[1]});
  const Index places = element_count(std::span{x.shape}.subspan(2));
  const Lines lines{x.shape[0] * options.groups, x.shape[1] / options.groups * places};
  scale_and_shift(executor, norm_of(lines, true, x, options), x, scale, shift, options.groups, places,
                  options.precision, result);
}

void detail::rms_norm(DynamicExecutor executor, const DynamicOperand& x, const OptionalOperand& given_weight,
                      const RmsNormOptions& options, ResultSink& result) {
  const DynamicOperand weight = weights_of(executor, given_weight, weights_shape(x, given_weight), 1);
  const Normaliser norm = norm_of(last_axes("reference_rms_norm", x, weight), false, x, options);
  const Stored stored{executor, x, options.precision, Order::packed, Reads::by_lines};
  weigh(executor, norm, stored.input(), false, weight, {options.precision, x.type}, options.rounds_before_weight,
        x.shape, result);
}

void detail::residual_rms_norm(DynamicExecutor executor, const DynamicOperand& x, const DynamicOperand& residual,
                               const OptionalOperand& given_weight, const RmsNormOptions& options, ResultSink& result,
                               ResultSink& sum) {
  const DynamicOperand weight = weights_of(executor, given_weight, weights_shape(x, given_weight), 1);
  const Normaliser norm = norm_of(last_axes("reference_rms_norm", x, weight), false, x, options);
  check_shape("reference_rms_norm", "the residual", residual, x.shape);
  const Stored stored{executor, x, options.precision};
  const Stored added{executor, residual, options.precision};
  const ResultWriter write = sum.open(x.shape, norm.model);
  const bool has_errors = stored.input().rounding > 0 || added.input().rounding > 0;
  const Scratch<double> errors{executor, has_errors ? element_count(x.shape) : 0};
  each_element(executor, element_count(x.shape),
               [write, a = stored.input(), b = added.input(), to = errors.data()](Index at) {
                 const Inexact both = a[at] + b[at];
                 store(write, at, both);
                 if (to != nullptr)
                   to[at] = both.carried;
               });
  weigh(executor, norm, Input::of(write.values, errors.data()), true, weight, {options.precision, x.type},
        options.rounds_before_weight, x.shape, result);
}

void detail::layer_norm_gradients(DynamicExecutor executor, const DynamicOperand& dy, const DynamicOperand& x,
                                  const OptionalOperand& given_scale, const LayerNormOptions& options, ResultSink& dx,
                                  ResultSink& dscale, ResultSink& dshift) {
  const char* const operation = "reference_layer_norm_gradients";
  const DynamicOperand scale = weights_of(executor, given_scale, weights_shape(x, given_scale), 1);
  differentiate(executor, operation, norm_of(last_axes(operation, x, scale), true, x, options), dy, x, scale,
                options.precision, {}, dx, dscale, &dshift);
}

void detail::rms_norm_gradients(DynamicExecutor executor, const DynamicOperand& dy, const DynamicOperand& x,
                                const OptionalOperand& given_weight, const RmsNormOptions& options, ResultSink& dx,
                                ResultSink& dweight) {
  const char* const operation = "reference_rms_norm_gradients";
  const DynamicOperand weight = weights_of(executor, given_weight, weights_shape(x, given_weight), 1);
  const Normaliser norm = norm_of(last_axes(operation, x, weight), false, x, options);
  const InputGrid grid =
      options.rounds_before_weight.value_or(is_narrow(norm.model)) ? InputGrid{options.precision, x.type} : InputGrid{};
  differentiate(executor, operation, norm, dy, x, weight, options.precision, grid, dx, dweight, nullptr);
}

} // namespace weft
