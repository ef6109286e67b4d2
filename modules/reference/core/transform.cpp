// A user's elementwise function as a step of a chain.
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

using detail::DynamicTensor;

namespace {

/// Returns the shape to which all the operands broadcast.
std::vector<Index> common_shape(std::span<const OptionalOperand> operands) {
  std::vector<Index> shape;
  for (const OptionalOperand& operand : operands) {
    const std::vector<Index>& own = operand->shape;
    shape.insert(shape.begin(), std::max(shape.size(), own.size()) - shape.size(), 1);
    for (Index back = 1; back <= std::ssize(own); ++back)
      if (shape.end()[-back] == 1)
        shape.end()[-back] = own.end()[-back];
  }
  return shape;
}

ErrorModel transform_model(std::span<const OptionalOperand> operands, const TransformOptions& options) {
  check(options.roundings >= 0, "reference_transform: there cannot be {} roundings", options.roundings);
  std::vector<OperandType> types;
  Hardware hardware = Hardware::matrix_units;
  for (const OptionalOperand& operand : operands) {
    types.push_back(operand->type);
    hardware = std::max(hardware, hardware_for_sums(*operand));
  }
  return {options.precision, types, hardware};
}

/// More trials show whether a function is elementwise. Each changes half of the elements, and the results of the
/// others must stay. The halves follow no pattern that a shape could have. In a large tensor one half tells enough.
constexpr int probes_for(Index count) { return count <= 4096 ? 2 : 1; }

constexpr bool is_changed_by(int probe, Index at) {
  return at < 2 ? at == probe : std::popcount(static_cast<std::uint64_t>(at) * 0x9e37'79b9'7f4a'7c15) % 2 == probe;
}

/// One element of each operand.
struct OperandsAt {
  const TransformOperand* operands;
  Index at;

  WEFT_INLINE ValueAndError operator[](int position) const { return operands[position][at]; }
};

/// The trials of every element: those of `TransformTrials`, and then the probes.
struct BulkTrials {
  const TransformOperand* operands;
  int arity;
  double roundings;
  double unit;
  Index count;

  [[nodiscard]] WEFT_INLINE int first_lower() const { return arity + 1; }
  [[nodiscard]] WEFT_INLINE int first_probe() const { return 2 * arity + 1; }
  [[nodiscard]] WEFT_INLINE TransformTrials<OperandsAt> of(Index at) const {
    return {{operands, at}, arity, roundings, unit};
  }

  WEFT_INLINE void write_arguments(Index at, int first, int end, double* to) const {
    const auto own = of(at);
#pragma nounroll
    for (int operand = 0; operand < arity; ++operand) {
      const ValueAndError given = own.given[operand];
      // A neighbour's arguments are ones that the function takes. They shrink a little, in case all are equal.
      const double other =
          end > first_probe() ? operands[operand].value(at + 1 < count ? at + 1 : 0) * (1 - 0x1p-10) : 0;
#pragma nounroll
      for (int trial = first; trial < end; ++trial)
        to[(operand * (end - first) + trial - first) * count + at] =
            trial >= first_probe() && is_changed_by(trial - first_probe(), at) ? other
                                                                               : own.argument(trial, operand, given);
    }
  }
};

/// The function's results for some trials.
struct Tried {
  Stored results;
  detail::BulkTransform::Shown shown;
  std::shared_ptr<const void> owner;

  [[nodiscard]] const double* data() const { return reinterpret_cast<const double*>(results.input().address); }
};

/// Returns whether a smooth function changes as much to either side of each operand. That takes errors that are tiny,
/// and values too far apart to lie within such an error of a turning point, unless they lie on it.
bool may_mirror(const detail::StepCall& call, const TransformPlan& plan, const BulkTrials& trials) {
  for (int operand = 0; operand < trials.arity; ++operand)
    if (const DynamicOperand& given = call.operands[operand].value();
        given.reference || given.type.is_scaled || size_of(given.type.type) > 2 || plan.operands[operand].rounding > 0)
      return false;
  return trials.roundings * trials.unit <= 0x1p-20;
}

Tried try_function(DynamicExecutor executor, const detail::BulkTransform& transform, const TransformPlan& plan,
                   const BulkTrials& trials, int first, int end, bool watches) {
  std::vector<Index> shape = plan.shape;
  shape.insert(shape.begin(), {trials.arity, end - first});
  const auto write_arguments = [&](double* to) {
    each_element_of(
        executor, trials.count, [trials, first, end, to](Index at) { trials.write_arguments(at, first, end, to); },
        StoredElements{plan.operands[0]});
  };
  const auto [results, shown] = transform.function(shape, write_arguments, watches);
  shape.erase(shape.begin());
  check(results.shape == shape && results.type.type == DataType::float64,
        "reference_transform: the function must return float64 of the shape {}, as it gets, and not {} of {}", shape,
        to_string(results.type.type), results.shape);
  if (watches && shown == detail::BulkTransform::Shown::nothing) { // its next call may write to the same memory
    const auto copy = std::make_shared<DynamicTensor>(detail::packed_doubles(executor, results));
    return {{executor, {shape, results.type, copy->view()}, {}}, shown, copy};
  }
  return {{executor, results, {}}, shown, results.owner};
}

} // namespace

TransformPlan::TransformPlan(const detail::StepCall& call, const TransformOptions& options)
    : shape{common_shape(call.operands)}, write{call.results[0].open(shape, transform_model(call.operands, options))} {
  for (const OptionalOperand& given : call.operands) {
    check(detail::broadcasts_to(given->shape, shape), "reference_transform: the shape {} does not broadcast to {}",
          given->shape, shape);
    const auto evaluated = std::make_shared<std::optional<DynamicTensor>>();
    const detail::DynamicView own =
        given->values ? *given->values : evaluated->emplace(detail::packed_doubles(call.executor, *given)).view();
    const DynamicOperand repeated{
        shape, given->type, own.as_strided(shape, detail::broadcast_strides(own.shape, own.strides, shape.size()))};
    const auto stored = std::make_shared<const Stored>(call.executor, repeated, options.precision);
    const Input& input = stored->input();
    operands.push_back(
        {input, input.rounding, input.floor, given->reference ? std::numeric_limits<double>::denorm_min() : 0});
    owners.insert(owners.end(), {evaluated, stored});
  }
  call.results[0].note_branches();
}

void detail::transform_in_bulk(const StepCall& call) {
  using enum BulkTransform::Shown;
  constexpr Index least_watched = 1 << 18; // watching takes longer than the trials of fewer elements
  const auto& transform = *static_cast<const BulkTransform*>(call.options);
  const TransformPlan plan{call, transform.options};
  const Index count = plan.write.count;
  const Scratch<TransformOperand> operands{call.executor, plan.operands};
  const BulkTrials trials{operands.data(), static_cast<int>(call.operands.size()), transform.options.roundings,
                          plan.write.model.accumulator, count};
  int end = call.results[0].wants_bounds() ? trials.first_probe() + probes_for(count) : 1;
  const bool watches = transform.can_watch && count >= least_watched && end > 1;
  const int split = !watches ? end : may_mirror(call, plan, trials) ? trials.first_lower() : trials.first_probe();
  const Tried first = try_function(call.executor, transform, plan, trials, 0, split, watches);
  end = first.shown == smooth ? split : first.shown == elementwise ? trials.first_probe() : end;
  const Tried second = end > split ? try_function(call.executor, transform, plan, trials, split, end, false) : first;

  const Flag dependence{call.executor};
  const auto results_of = [split, count, early = first.data(), late = second.data()](int trial) {
    return trial < split ? early + trial * count : late + (trial - split) * count;
  };
  const auto finish = [=, write = plan.write, note_dependence = dependence.raiser()](Index at) {
    const int probe = trials.first_probe() + (is_changed_by(0, at) ? 1 : 0);
    const double result = results_of(0)[at];
    const double again = probe < end ? results_of(probe)[at] : result;
    trials.of(at).store(write, at, [&](int trial) {
      return trial < end ? results_of(trial)[at] : result - (results_of(trial - trials.arity)[at] - result);
    });
    // A library's vector and scalar code may differ in their last bits.
    if (const double change = size(again - result); change > 0x1p-44 * size(result)) [[unlikely]]
      if (change > 0x1p-20 * write.bounds[at] + 0x1p-44 * size(result))
        note_dependence();
  };
  const auto tried = [&](int trial) { return results_of(std::min(trial, end - 1)); };
  each_element_of(call.executor, count, finish, StoredElements{plan.operands[0]}, tried(0), tried(1), tried(2),
                  tried(3));
  // It waits, as it must before the function's results go with this scope.
  check(!dependence.is_raised(),
        "reference_transform: the function is not elementwise: a result changes with other elements. "
        "For a sum along an axis, use reference_sum, reference_mean or reference_prefix_sum");
}

} // namespace weft
