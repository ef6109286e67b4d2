module weft.algorithm;
import weft.prelude.ranges;
import weft.prelude.standard;

namespace weft::detail {
namespace {

/// More axes than this cannot all be longer than 1.
constexpr std::size_t max_long_axes = 63;

Footprint footprint_of(std::span<const Index> shape, const Operand& operand) {
  return {operand.address, operand.element_bytes, shape.data(), operand.strides, shape.size()};
}

bool is_in_place(std::span<const Index> shape, const Operand& a, const Operand& b) {
  return a.address == b.address && a.element_bytes == b.element_bytes &&
         ranges::all_of(ranges::views::indices(shape.size()),
                        [&](std::size_t axis) { return shape[axis] == 1 || a.strides[axis] == b.strides[axis]; });
}

template <class Space>
void run_through_scratch(const StreamRef* stream, std::span<const Index> shape, std::span<const Operand> operands,
                         LoopBody body) {
  std::vector<Index> packed(shape.size());
  Index count = 1;
  for (const std::size_t axis : ranges::views::indices(shape.size()) | ranges::views::reverse)
    packed[axis] = std::exchange(count, count * shape[axis]);

  const ExecutorScope scope{stream};
  Buffer<std::byte, Space> scratch{static_cast<std::size_t>(count * operands[0].element_bytes)};
  std::vector<Operand> redirected(operands.begin(), operands.end());
  redirected[0] = {reinterpret_cast<Index>(scratch.data()), operands[0].element_bytes, packed.data(), kind_of<Space>};
  body.run(body.context, stream, make_loop(shape, redirected));
  copy_loop(nullptr, stream, make_loop(shape, std::array{operands[0], redirected[0]}));
}

} // namespace

PlanLimits& plan_limits() {
  thread_local PlanLimits limits;
  return limits;
}

Index Loop::count() const { return ranges::accumulate(axes, Index{1}, std::multiplies{}, &LoopAxis::length); }

Loop make_loop(std::span<const Index> shape, std::span<const Operand> operands) {
  Loop loop;
  loop.operands = operands.size();
  for (const auto [slot, operand] : ranges::views::enumerate(operands)) {
    loop.addresses[slot] = operand.address;
    loop.element_bytes[slot] = operand.element_bytes;
  }

  const Index* const leading = operands[0].strides;
  InlineVector<std::uint32_t, max_long_axes> order;
  for (const auto [axis, length] : ranges::views::enumerate(shape))
    if (length > 1)
      order.push_back(static_cast<std::uint32_t>(axis));
  // An axis that operand 0 repeats goes slowest, where it spoils no run of neighbours.
  const auto pace = [&](std::size_t axis) { return static_cast<std::uint64_t>(magnitude(leading[axis]) - 1); };
  sort_small(order, [&](std::size_t a, std::size_t b) { return pace(a) > pace(b); });

  for (const std::size_t axis : order) {
    LoopAxis next{.length = shape[axis]};
    for (const auto [slot, operand] : ranges::views::enumerate(operands)) {
      next.strides[slot] = checked_multiply(operand.strides[axis], operand.element_bytes);
      if (leading[axis] < 0) {
        loop.addresses[slot] += (next.length - 1) * next.strides[slot];
        next.strides[slot] = -next.strides[slot];
      }
    }
    append_merging(loop.axes, next);
    check(loop.axes.size() <= max_axes, "the shape {} has more than {} axes that cannot be merged", shape, max_axes);
  }
  return loop;
}

void check_writable(const char* operation, std::span<const Index> shape, const Index* strides) {
  // The usual case, strides that fall from axis to axis, needs no search.
  Index reach = 0;
  const bool nested =
      ranges::all_of(ranges::views::indices(shape.size()) | ranges::views::reverse, [&](std::size_t axis) {
        const Index stride = shape[axis] > 1 ? magnitude(strides[axis]) : reach + 1;
        return stride > std::exchange(reach, reach + stride * (shape[axis] - 1));
      });
  check(nested || offsets_are_distinct<max_long_axes>(shape.data(), strides, shape.size()),
        "{}: the destination {}:{} repeats an element", operation, shape, std::span{strides, shape.size()});
}

void run_elementwise(const char* operation, const StreamRef* stream, std::span<const Index> shape,
                     std::span<const Operand> operands, LoopBody body) {
  if (ranges::find(shape, 0) != shape.end())
    return;
  const Operand& output = operands[0];
  check_writable(operation, shape, output.strides);
  const bool overlapping = ranges::any_of(operands.subspan(1), [&](const Operand& input) {
    return !is_in_place(shape, output, input) &&
           footprints_meet<2 * max_long_axes + 1>(footprint_of(shape, output), footprint_of(shape, input));
  });
  if (!overlapping)
    body.run(body.context, stream, make_loop(shape, operands));
  else if (stream != nullptr)
    run_through_scratch<DeviceSpace>(stream, shape, operands, body);
  else
    run_through_scratch<HostSpace>(stream, shape, operands, body);
}

} // namespace weft::detail
