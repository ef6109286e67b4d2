module;
#include <weft/kernel_stubs.hpp>
module weft.testing;
import weft.prelude.standard;
import weft.kernel;
import :inexact;
import :inputs;
import :lines;

namespace weft {

using detail::DynamicTensor;

std::vector<Index> common_shape(std::span<const DynamicOperand> operands) {
  std::vector<Index> shape;
  for (const DynamicOperand& operand : operands) {
    shape.insert(shape.begin(), std::max(shape.size(), operand.shape.size()) - shape.size(), 1);
    for (Index back = 1; back <= std::ssize(operand.shape); ++back)
      if (shape.end()[-back] == 1)
        shape.end()[-back] = operand.shape.end()[-back];
  }
  return shape;
}

DynamicTensor interleave(const StreamRef* stream, std::span<const DynamicOperand> operands,
                         const std::vector<Index>& shape, const Precision& precision) {
  const Index count = detail::element_count(shape);
  const Index apart = std::ssize(operands);
  const DynamicTensor cells{
      detail::DynamicView{0, sizeof(ValueAndError), std::nullopt, detail::SpaceKind::host, {count, apart}, {}},
      detail::scratch_space(stream)};
  for (Index slot = 0; slot < apart; ++slot) {
    const Stored stored{stream, operands[slot], precision, Order::any};
    const OffsetTable places{stream, shape, stored.strides_for("reference_transform", shape)};
    each_element(
        stream, count,
        [=, from = stored.input(), place_of = places.offsets(), to = cells.view().data<ValueAndError>()](Index at) {
          const Inexact element = from[place_of[at]];
          const bool is_kept = size(element.value) * from.rounding <= 1 &&
                               element.value == __builtin_elementwise_roundeven(element.value); // a small whole number
          to[at * apart + slot] = {element.value, is_kept ? from.error(place_of[at]) : element.carried};
        });
  }
  return cells;
}

ErrorModel transform_model(std::span<const DynamicOperand> operands, const TransformOptions& options) {
  check(options.roundings >= 0, "reference_transform: there cannot be {} roundings", options.roundings);
  std::vector<OperandType> types;
  for (const DynamicOperand& operand : operands)
    types.push_back(operand.type);
  return {options.precision, types, Hardware::plain_arithmetic};
}

void detail::transform_in_bulk(const StreamRef* stream, std::span<const DynamicOperand> operands,
                               const TransformOptions& options,
                               const std::function<DynamicOperand(const DynamicTensor&)>& function,
                               ResultSink& result) {
  std::vector<Index> shape = common_shape(operands);
  const Index count = element_count(shape);
  const auto arity = static_cast<int>(operands.size());
  const int trials = 2 * arity + 1;
  const ResultWriter write = result.open(shape, transform_model(operands, options));
  const DynamicTensor cells = interleave(stream, operands, shape, options.precision);
  const auto trials_at = [arity, roundings = options.roundings, unit = write.model.accumulator,
                          all = cells.view().data<const ValueAndError>()](Index at) {
    return TransformTrials{all + at * arity, arity, roundings, unit};
  };

  shape.insert(shape.begin(), {arity, trials});
  const DynamicTensor arguments{packed_model(shape, DataType::float64), scratch_space(stream)};
  each_number(stream, count, [=, to = arguments.view().data<double>()](Index at) {
    for (int slot = 0; slot < arity * trials; ++slot)
      to[slot * count + at] = trials_at(at).argument(slot % trials, slot / trials);
  });
  const DynamicOperand results = function(arguments);
  shape.erase(shape.begin());
  check(results.shape == shape && results.type.type == DataType::float64,
        "reference_transform: the function must return float64 of the shape {}, as it gets, and not {} of {}", shape,
        to_string(results.type.type), results.shape);
  const Stored stored{stream, results, {}};
  each_number(stream, count, [=, from = stored.input()](Index at) {
    trials_at(at).store(write, at, [&](int trial) { return from.value(trial * count + at); });
  });
  wait_for(stream); // the function's results go with this scope
}

} // namespace weft
