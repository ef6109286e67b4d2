module;
#include <weft/attributes.hpp>
#include <weft/kernel_stubs.hpp>
module weft.reference;
import weft.prelude.standard;
import weft.kernel;
import :inexact;
import :lines;
import :noise_sources;

namespace weft {
namespace {

using detail::Deviation, detail::DynamicReference, detail::DynamicTensor, detail::Factors, detail::FunctionResult,
    detail::NoisyOperation, detail::NoisyRun, detail::NumberGrid, detail::Summing;

constexpr double loud_gain = 8, jump_margin = 1.25, spreads_in_bound = 10;
/// Rounding both factors of a product gives it this many unit roundoffs as its standard deviation.
constexpr double term_deviation = 0.6;
constexpr double tf32_unit = 0x1p-10;      ///< It may be truncated.
constexpr double longest_plain_sum = 8192; ///< No kernel adds more in a row, but on a matrix unit.
constexpr double least_matrix_depth = 8;   ///< A shorter product takes no matrix unit.
constexpr double operand_lean = 1.0 / 5;   ///< Of `tf32_unit`.
constexpr double addition_lean = 1.0 / 24; ///< Of the accumulator's unit roundoff, for each term.
constexpr double truncation_lean =
    1.0 / 10; ///< The same, for each term by which one sign leads, if it is known to truncate.
/// cuBLAS may split a product of 16 bits into slices, and add those up in its type.
constexpr double shortest_slice = 512, most_slices = 32;
constexpr double usual_term = 0.7; ///< The mean size of products, as a share of their root mean square.

/// `float` and `double` give up a few digits, since their functions and divisions are not rounded exactly.
NumberGrid working_grid(DataType type) {
  const int digits = type == DataType::float32 ? 22 : type == DataType::float64 ? 48 : 0;
  return detail::grid_of({type, digits, Rounding::nearest});
}

NumberFormat accumulator_of(const NoisyOperation& operation, const Precision& precision) {
  return operation.factors == Factors::of_8_bits && !precision.accumulator.is_named ? hopper_fp8_accumulator
                                                                                    : precision.accumulator;
}

double addition_unit(const NoisyOperation& operation, const Precision& precision) {
  if (operation.summing == Summing::atomics)
    return 0.7 * working_grid(operation.type).unit;
  if (const NumberFormat accumulator = accumulator_of(operation, precision); accumulator.is_named)
    return detail::grid_of(accumulator).unit;
  return operation.type == DataType::float64 ? 0x1p-53 : 0x1p-24;
}

/// Returns the most additions in a row.
double chain_limit(const NoisyOperation& operation, const Precision& precision) {
  if (operation.summing == Summing::atomics)
    return infinity;
  const auto block = static_cast<double>(precision.block);
  return block > 0                                ? block + operation.terms / block
         : operation.summing == Summing::products ? ErrorModel::longest_chain
                                                  : longest_plain_sum;
}

ErrorModel model_of_result(DataType type, const Precision& precision) {
  const bool is_integer = detail::is_integer(type);
  const NumberFormat output = precision.output.is_named && !is_integer ? precision.output : NumberFormat{type};
  const NumberFormat accumulator = type == DataType::float64 ? NumberFormat{type} : NumberFormat{};
  ErrorModel model{{.accumulator = accumulator, .output = output},
                   {OperandType{type}},
                   is_integer ? Hardware::matrix_units : Hardware::plain_arithmetic};
  model.is_output_named = precision.output.is_named || is_integer;
  model.input_digits = 0; // no hint is to name a coarser input: the bounds have no part that follows it
  return model;
}

/// It has only its values so far, since the runs need the room.
std::shared_ptr<DynamicReference> draft_of(DynamicExecutor executor, const detail::DynamicView& exact,
                                           const ErrorModel& model) {
  const auto draft = std::make_shared<DynamicReference>(std::array<Index, 1>{}, model, detail::scratch_space(executor));
  draft->values = DynamicTensor{detail::packed_model(exact.shape, DataType::float64), detail::scratch_space(executor)};
  detail::copy_view(executor, exact, draft->values.view());
  return draft;
}

} // namespace

NoisyRun::NoisyRun(std::uint64_t seed, int run, DataType narrowest, const Precision& precision)
    : seed_{seed}, run_{run}, draw_{run < noisy_runs ? run : run - run % 2},
      gain_{(run < noisy_runs ? 1 : loud_gain) * (run % 2 == 0 ? 1 : -1)}, narrowest_{narrowest},
      precision_{precision} {
  static_cast<void>(ErrorModel{precision, {OperandType{narrowest}}, Hardware::matrix_units}); // it checks the precision
}

double NoisyRun::constant(double value) const {
  if (narrowest_ == DataType::float64 || !(size(value) < infinity) || static_cast<float>(value) == value)
    return value;
  const double unit = std::clamp(0x1p-25 / size(value), 0x1p-22, 0x1p-16); // a kernel may get 0.001 as 1 - 0.999f
  return value * (1 + rounding_deviation * unit * gain_ *
                          nearly_normal(mixed(mixed(seed_, draw_), std::bit_cast<std::uint64_t>(value))));
}

/// A kernel may keep the terms in the function's narrowest type, and give `float` factors to a matrix unit as TF32.
double NoisyRun::term_unit(const NoisyOperation& operation) const {
  if (operation.type == DataType::float64 ||
      (operation.summing == Summing::products && operation.terms < least_matrix_depth))
    return operation.type == DataType::float64 ? working_grid(operation.type).unit
                                               : working_grid(DataType::float32).unit;
  if (precision_.input.is_named)
    return std::max(grid_of(precision_.input).unit * (precision_.input.rounding == Rounding::toward_zero ? 2 : 1),
                    working_grid(DataType::float32).unit);
  if (operation.factors == Factors::exact_in_16_bits)
    return working_grid(DataType::float32).unit;
  const double narrow = working_grid(narrowest_).unit;
  if (operation.summing == Summing::products && size_of(operation.type) == 2) {
    const double slices = std::clamp(operation.terms / shortest_slice, 2.0, most_slices);
    return narrow * std::max(__builtin_sqrt(slices / 8), operation.factors == Factors::never_scaled ? 0.0 : 1.0);
  }
  return operation.summing == Summing::products && narrowest_ == DataType::float32 ? tf32_unit : narrow;
}

/// Matrix units truncate their sums, and TF32 its operands.
double NoisyRun::lean_of(const NoisyOperation& operation) const {
  if (operation.summing == Summing::none || operation.summing == Summing::atomics)
    return 0;
  const bool truncates =
      precision_.input.is_named ? precision_.input.rounding == Rounding::toward_zero : narrowest_ == DataType::float32;
  const double of_operands =
      operation.summing == Summing::products && truncates ? operand_lean * term_unit(operation) : 0;
  const double steps = std::min(operation.terms, chain_limit(operation, precision_)) /
                       accumulator_of(operation, precision_).terms_per_step;
  return of_operands + addition_lean * steps * addition_unit(operation, precision_);
}

int NoisyRun::spreads_per_sum(const NoisyOperation& operation) const {
  const bool is_in_accumulator = operation.summing == Summing::products || operation.summing == Summing::terms;
  return is_in_accumulator && accumulator_of(operation, precision_).rounding == Rounding::toward_zero ? 2 : 1;
}

void NoisyRun::find_spreads(DynamicExecutor executor, const NoisyOperation& operation, std::span<const double> sums,
                            const double* squares, const double* terms, Deviation* spreads) const {
  const double of_term = term_deviation * term_unit(operation);
  const double of_addition = addition_unit(operation, precision_);
  Deviation* const drifts = spreads_per_sum(operation) > 1 ? spreads + sums.size() : nullptr;
  each_element(
      executor, std::ssize(sums),
      [=, values = sums.data(), count = operation.terms, limit = chain_limit(operation, precision_)](Index at) {
        const double additions = std::min(terms != nullptr ? size(terms[at]) : count, limit);
        const double walk = size(squares[at]);
        spreads[at] = Deviation{__builtin_elementwise_sqrt(
            of_term * of_term * walk + additions * of_addition * of_addition / 8 * (walk + values[at] * values[at]))};
        if (drifts == nullptr)
          return;
        const double sizes = usual_term * __builtin_elementwise_sqrt(count * walk);
        const double lead = size(values[at]) < sizes ? size(values[at]) / sizes : 1;
        drifts[at] = Deviation{truncation_lean * lead * additions * of_addition};
      });
}

void NoisyRun::round(DynamicExecutor executor, std::uint64_t key, const NoisyOperation& operation,
                     std::span<double> values, const Deviation* spreads) const {
  const std::uint64_t own_key = mixed(seed_, key);
  each_element(executor, std::ssize(values),
               [spreads, drifts = spreads_per_sum(operation) > 1 ? spreads + values.size() : nullptr,
                to = values.data(), gain = gain_, lean = gain_ * lean_of(operation), is_loud = run_ >= noisy_runs,
                grid = working_grid(operation.type), stretched = StretchedGrid{own_key, run_},
                run_key = mixed(own_key, draw_)](Index at) {
                 const double value = to[at];
                 if (!(size(value) < infinity))
                   return;
                 const double of_sum = spreads != nullptr ? spreads[at].value() : 0;
                 const double of_result =
                     is_loud && value != 0 ? rounding_deviation * std::max(grid.unit * size(value), grid.floor) : 0;
                 const double noise = of_sum + of_result > 0 ? gain * nearly_normal(mixed(run_key, at)) : 0;
                 const double drift = drifts != nullptr ? gain * drifts[at].value() : 0;
                 const double noisy = value + (lean + drift) * value + std::max(of_sum, of_result) * noise;
                 to[at] = is_loud ? noisy : stretched.rounded(noisy, grid);
               });
}

void NoisyRun::disturb(DynamicExecutor executor, std::uint64_t key, DataType type, double roundings,
                       std::span<double> values) const {
  each_element(executor, std::ssize(values),
               [to = values.data(),
                share = gain_ * rounding_deviation * working_grid(type).unit * __builtin_elementwise_sqrt(roundings),
                run_key = mixed(mixed(seed_, key), draw_)](Index at) {
                 to[at] *= 1 + share * nearly_normal(mixed(run_key, at));
               });
}

FunctionResult::FunctionResult(DynamicExecutor executor, const DynamicView& exact, DataType type,
                               const Precision& precision)
    : draft_{draft_of(executor, exact, model_of_result(type, precision))},
      is_discrete_{is_integer(type) || size_of(type) == 1} {}

void FunctionResult::add_run(DynamicExecutor executor, int run, const DynamicView& values) {
  check(values.shape == draft_->shape(), "a noisy run gives the shape {}, and the exact one {}", values.shape,
        draft_->shape());
  if (!noisy_)
    noisy_.emplace(*draft_);
  if (run < noisy_runs)
    noisy_->add_noisy_run(executor, run, values);
  if (run >= noisy_runs || is_discrete_)
    noisy_->add_extreme_run(executor, values, is_integer(draft_->model.output_type) ? 1 : jump_margin);
}

detail::SharedReference FunctionResult::finish(DynamicExecutor executor, std::string note) {
  NoisyResult& noisy = noisy_.value();
  if (note.empty() && !is_discrete_)
    noisy.forget_extreme_runs();
  draft_->note = std::move(note);
  draft_->add_bounds();
  each_element(executor, draft_->values.view().numel(),
               [write = draft_->writer(true)](Index at) { write(at, write.values[at], {}); });
  noisy.finish(executor, {.spreads = is_discrete_ ? 0 : spreads_in_bound, .has_floor = !is_discrete_}, false);
  return draft_;
}

} // namespace weft
