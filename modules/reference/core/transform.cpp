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
  const auto& [options, function] = *static_cast<const BulkTransform*>(call.options);
  const TransformPlan plan{call, options};
  const Index count = plan.write.count;
  const auto arity = static_cast<int>(call.operands.size());
  const int first_probe = 2 * arity + 1;
  const int trials = call.results[0].wants_bounds() ? first_probe + probes_for(count) : 1;
  const Scratch<TransformOperand> operands{call.executor, plan.operands};
  const auto trials_at = [arity, roundings = options.roundings, unit = plan.write.model.accumulator,
                          all = operands.data()](Index at) {
    return TransformTrials{OperandsAt{all, at}, arity, roundings, unit};
  };

  std::vector<Index> shape = plan.shape;
  shape.insert(shape.begin(), {arity, trials});
  const DynamicTensor arguments{packed_model(shape, DataType::float64), scratch_space(call.executor)};
  each_element_of(
      call.executor, count,
      [=, to = arguments.view().data<double>()](Index at) {
        const auto own = trials_at(at);
#pragma nounroll
        for (int operand = 0; operand < arity; ++operand) {
          const ValueAndError given = own.given[operand];
          // A neighbour's arguments are ones that the function takes. They shrink a little, in case all are equal.
          const double other = own.given.operands[operand].value(at + 1 < count ? at + 1 : 0) * (1 - 0x1p-10);
#pragma nounroll
          for (int trial = 0; trial < trials; ++trial)
            to[(operand * trials + trial) * count + at] = trial >= first_probe && is_changed_by(trial - first_probe, at)
                                                              ? other
                                                              : own.argument(trial, operand, given);
        }
      },
      StoredElements{plan.operands[0]});
  const DynamicOperand results = function(arguments);
  shape.erase(shape.begin());
  check(results.shape == shape && results.type.type == DataType::float64,
        "reference_transform: the function must return float64 of the shape {}, as it gets, and not {} of {}", shape,
        to_string(results.type.type), results.shape);
  const Stored stored{call.executor, results, {}};
  const Scratch<double> dependence{call.executor, 1};
  dependence.zero(call.executor);
  const auto finish = [=, from = reinterpret_cast<const double*>(stored.input().address), write = plan.write,
                       found = reinterpret_cast<std::uint64_t*>(dependence.data())](Index at) {
    const int probe = first_probe + (is_changed_by(0, at) ? 1 : 0);
    const double result = from[at];
    const double again = from[(probe < trials ? probe : 0) * count + at];
    trials_at(at).store(write, at, [&](int trial) { return from[trial * count + at]; });
    // A library's vector and scalar code may differ in their last bits.
    if (const double change = size(again - result); change > 0x1p-44 * size(result)) [[unlikely]]
      if (change > 0x1p-20 * write.bounds[at] + 0x1p-44 * size(result))
        __atomic_store_n(found, std::bit_cast<std::uint64_t>(1.0), __ATOMIC_RELAXED);
  };
  const auto trial_of = [&](int trial) { return stored.input().from(std::min(trial, trials - 1) * count); };
  each_element_of(call.executor, count, finish, StoredElements{plan.operands[0]}, trial_of(0), trial_of(1), trial_of(2),
                  trial_of(3));
  // It waits, as it must before the function's results go with this scope.
  check(read_back(call.executor, dependence.data()) == 0,
        "reference_transform: the function is not elementwise: a result changes with other elements. "
        "For a sum along an axis, use reference_sum, reference_mean or reference_prefix_sum");
}

} // namespace weft
