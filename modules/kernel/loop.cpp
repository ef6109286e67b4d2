module weft.kernel;
import weft.prelude.ranges;
import weft.prelude.standard;

namespace weft::detail {
namespace {

/// Returns whether each axis steps over all that the faster ones reach.
bool has_nested_strides(std::span<const Index> shape, const Index* strides) {
  Index reach = 0;
  for (const std::size_t axis : ranges::views::indices(shape.size()) | ranges::views::reverse) {
    if (shape[axis] <= 1)
      continue;
    const Index stride = magnitude(strides[axis]);
    if (stride <= reach)
      return false;
    reach += stride * (shape[axis] - 1);
  }
  return true;
}

} // namespace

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
  // The usual case needs no search.
  check(has_nested_strides(shape, strides) || offsets_are_distinct<max_long_axes>(shape.data(), strides, shape.size()),
        "{}: the destination {}:{} repeats an element", operation, shape, std::span{strides, shape.size()});
}

} // namespace weft::detail
