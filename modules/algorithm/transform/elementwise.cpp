module weft.algorithm;
import weft.prelude.ranges;
import weft.prelude.standard;
import weft.kernel;

namespace weft::detail {
namespace {

Footprint footprint_of(std::span<const Index> shape, const Operand& operand) {
  return {operand.address, operand.element_bytes, shape.data(), operand.strides, shape.size()};
}

bool is_in_place(std::span<const Index> shape, const Operand& a, const Operand& b) {
  return a.address == b.address && a.element_bytes == b.element_bytes &&
         ranges::all_of(ranges::views::indices(shape.size()),
                        [&](std::size_t axis) { return shape[axis] == 1 || a.strides[axis] == b.strides[axis]; });
}

void run_through_scratch(DynamicExecutor executor, std::span<const Index> shape, std::span<const Operand> operands,
                         LoopBody body) {
  const ExecutorScope scope{executor};
  const DynamicView model{0, operands[0].element_bytes, std::nullopt, SpaceKind::host, {shape.begin(), shape.end()},
                          {}};
  const DynamicTensor scratch{model, scratch_space(executor)};
  std::vector<Operand> redirected(operands.begin(), operands.end());
  redirected[0] = operand_of(scratch.view());
  body.run(body.context, executor, make_loop(shape, redirected));
  copy_loop(nullptr, executor, make_loop(shape, std::array{operands[0], redirected[0]}));
}

} // namespace

void run_elementwise(const char* operation, DynamicExecutor executor, std::span<const Index> shape,
                     std::span<const Operand> operands, LoopBody body) {
  if (ranges::find(shape, 0) != shape.end())
    return;
  const Operand& output = operands[0];
  check_writable(operation, shape, output.strides);
  const bool overlapping = ranges::any_of(operands.subspan(1), [&](const Operand& input) {
    return !is_in_place(shape, output, input) &&
           footprints_meet<2 * max_long_axes + 1>(footprint_of(shape, output), footprint_of(shape, input));
  });
  if (overlapping)
    run_through_scratch(executor, shape, operands, body);
  else
    run_in_one_order(executor, shape, operands, FirstOperand::written, body);
}

} // namespace weft::detail
