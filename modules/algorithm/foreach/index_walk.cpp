module weft.algorithm;
import weft.prelude.ranges;
import weft.prelude.standard;
import weft.kernel;

namespace weft {
namespace {

/// Chooses how far a thread jumps along the step axis, given the elements in and between its slices.
/// More steps spread the cost of decoding, which grows with the rank; an aligned jump keeps a warp's accesses whole.
Index choose_jump(Index length, Index slice, Index stride, const IndexWalkRequest& request) {
  const std::size_t rank = request.shape.size();
  const Index width = request.width;
  const Index narrowness = request.element_bytes == 1 ? 8 : request.element_bytes == 2 ? 4 : 1; // less time for each
  const Index elements_per_thread = (rank <= 3 ? 8 : rank <= 6 ? 16 : 32) * narrowness;
  Index most_steps = std::clamp<Index>(elements_per_thread / width, 1, narrowness > 1 ? 16 : 8);
  if (stride == 1 && request.element_bytes > 0) // each step of a row still writes whole sectors
    most_steps = std::clamp<Index>(length * request.element_bytes / detail::sector_bytes, 1, most_steps);
  const Index steps =
      std::clamp<Index>(length * slice / (width * detail::plan_limits().filling_threads), 1, most_steps);
  const Index longest = std::max<Index>(detail::plan_limits().narrow_count / slice, 1);
  const Index even = std::min(ceil_div(length, steps), longest);

  for (const Index alignment : {Index{32}, Index{8}, width}) {
    const Index multiple = alignment / std::gcd(alignment, stride);
    const Index jump = round_up(even, multiple) <= longest ? round_up(even, multiple) : longest / multiple * multiple;
    if (jump > 0 && 4 * length >= 3 * steps * jump)
      return std::min(jump, length);
  }
  return even;
}

/// See `FillKernel::prefetch_row_ends`.
void plan_row_ends(IndexWalkPlan& plan, Index row, Index break_bytes, const IndexWalkRequest& request) {
  using detail::sector_bytes;
  constexpr Index window_bytes = 2 << 20;
  const Index block_elements = detail::block_threads * request.width;
  if (break_bytes % sector_bytes == 0 || row * request.element_bytes < 4 * sector_bytes)
    return;
  const Index blocks = window_bytes / (block_elements * plan.steps * request.element_bytes);
  plan.row = FastDivisor{static_cast<std::uint32_t>(row)};
  plan.window_blocks = std::bit_floor(static_cast<std::uint32_t>(blocks));
}

} // namespace

Index columns_in_whole_sectors(std::span<const Index> shape, const detail::Operand& tensor, std::size_t row_axis) {
  using detail::sector_bytes;
  const Index row = shape[row_axis];
  Index rows = 1;
  Index starts = tensor.address;
  for (const auto [axis, length] : ranges::views::enumerate(shape))
    if (axis != row_axis && length > 1) {
      rows *= length;
      starts |= tensor.strides[axis] * tensor.element_bytes;
    }
  const Index row_bytes = row * tensor.element_bytes;
  const bool splits = rows > 1 && rows * row_bytes >= detail::plan_limits().streamed_bytes &&
                      tensor.strides[row_axis] == 1 && starts % sector_bytes == 0 &&
                      sector_bytes % tensor.element_bytes == 0 && row_bytes > sector_bytes;
  return splits ? row_bytes / sector_bytes * sector_bytes / tensor.element_bytes : row;
}

IndexWalkPlan plan_index_walk(const IndexWalkRequest& request, IndexWalkAxis* axes) {
  const auto [shape, strides, step_axis, width, element_bytes, aligned] = request;
  const Index slice = ranges::accumulate(shape, Index{1}, std::multiplies{}) / shape[step_axis];
  if (slice > detail::plan_limits().narrow_count)
    return {};

  IndexWalkPlan plan;
  const Index step_stride = strides != nullptr ? strides[step_axis] : slice;
  plan.jump = choose_jump(shape[step_axis], slice, step_stride, request);
  plan.steps = ceil_div(shape[step_axis], plan.jump);
  plan.slab = static_cast<std::uint32_t>(slice * plan.jump);
  plan.radix = detail::Radix{plan.slab};

  detail::InlineVector<std::uint8_t, 63> order; // of the axes longer than 1, slowest first
  for (const auto [axis, length] : ranges::views::enumerate(shape))
    if (length > 1)
      order.push_back(checked_cast<std::uint8_t>(axis));
  if (strides != nullptr)
    detail::sort_small(order, [&](std::size_t a, std::size_t b) {
      return detail::magnitude(strides[a]) > detail::magnitude(strides[b]);
    });

  std::uint32_t slower = 1;
  for (const std::size_t axis : order) {
    axes[axis] = {slower, static_cast<std::uint32_t>(axis == step_axis ? plan.jump : shape[axis])};
    slower *= axes[axis].length;
  }
  if (strides == nullptr)
    return plan;

  Index run = 1;    // the elements that lie one after another
  Index breaks = 0; // the bits of every distance between such runs
  plan.packed = true;
  for (const std::size_t axis : order | ranges::views::reverse) {
    if (axes[axis].length == 1)
      continue;
    plan.packed = plan.packed && strides[axis] == run;
    if (plan.packed)
      run *= axes[axis].length;
    else
      breaks |= strides[axis] | run;
  }
  if (plan.steps > 1)
    breaks |= plan.jump * step_stride;
  plan.vectors = aligned && breaks % width == 0;
  if (!plan.packed)
    plan_row_ends(plan, run, breaks * request.element_bytes, request);
  return plan;
}

} // namespace weft
