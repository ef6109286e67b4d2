// Routes a copy: to the runtime's own memcpy, to a platform's kernels, or across the bus in pieces.
module weft.algorithm;
import weft.prelude.ranges;
import weft.prelude.standard;
import weft.kernel;
import :conversion;
import :staged_copy;
import :tile_plan;

namespace weft {
namespace {

using detail::DynamicView;
using detail::Loop;
using detail::SpaceKind;

/// Below this, a kernel starts sooner than the runtime's memcpy.
constexpr Index smallest_memcpy_bytes = Index{1} << 20;

detail::ByteCopy as_byte_copy(const Loop& words, SpaceKind source, SpaceKind destination) {
  return {reinterpret_cast<const void*>(words.addresses[from_side]), source,
          reinterpret_cast<void*>(words.addresses[to_side]), destination,
          static_cast<std::size_t>(words.count() * words.element_bytes[0])};
}

void convert_loop(const void* context, detail::DynamicExecutor executor, const Loop& loop) {
  const Conversion conversion = *static_cast<const Conversion*>(context);
  if (executor.is_cpu())
    convert_on_cpu(conversion, loop);
  else if (detail::takes_cpu_paths())
    detail::queue_cpu_work(executor.stream(), [conversion, loop] { convert_on_cpu(conversion, loop); });
  else
    convert_on_gpu(executor.stream(), conversion, loop);
}

std::string describe_tile(const Loop& words, const Tile& tile) {
  const Index word = words.element_bytes[0];
  return detail::message(
      "tiles of {}, with runs of {} bytes in the source and {} in the destination",
      {std::span{tile.lengths, words.axes.size()}, tile.run[from_side] * word, tile.run[to_side] * word});
}

} // namespace

void detail::copy_loop(const void* /*unused*/, detail::DynamicExecutor executor, const Loop& loop) {
  const Loop words = in_words(loop);
  if (words.addresses[to_side] == words.addresses[from_side] &&
      ranges::all_of(words.axes, [](const LoopAxis& axis) { return axis.strides[to_side] == axis.strides[from_side]; }))
    return;
  const ByteCopy run = as_byte_copy(words, SpaceKind::device, SpaceKind::device);
  if (executor.is_cpu() && is_single_run(words))
    copy_bytes(Cpu{}, run.source, run.destination, run.bytes);
  else if (executor.is_cpu())
    copy_on_cpu(words);
  else if (takes_cpu_paths())
    queue_cpu_work(executor.stream(), [loop] { copy_loop(nullptr, Cpu{}, loop); });
  else if (is_single_run(words) && std::cmp_greater(run.bytes, smallest_memcpy_bytes))
    copy_bytes(executor.stream(), run);
  else
    copy_on_gpu(executor.stream(), words);
}

void copy_view_with(detail::DynamicExecutor executor, const DynamicView& source, const DynamicView& destination,
                    detail::LoopBody body) {
  const std::span shape = destination.shape;
  const Operand from = detail::operand_of(source);
  const Operand to = detail::operand_of(destination);
  const bool uploads = source.space == SpaceKind::host;
  if (executor.is_cpu() || (!uploads && destination.space != SpaceKind::host))
    return detail::run_elementwise("copy_tensor", executor, shape, std::array{to, from}, body);

  if (destination.numel() == 0)
    return;
  detail::check_writable("copy_tensor", shape, to.strides);
  if (body.run == detail::copy_loop)
    if (const Loop words = in_words(detail::make_loop(shape, std::array{to, from})); is_single_run(words))
      return detail::copy_bytes(executor.stream(), as_byte_copy(words, source.space, destination.space));
  const StagedCopy staged{executor.stream(), uploads, body,
                          detail::make_loop(shape, uploads ? std::array{from, to} : std::array{to, from})};
}

void detail::copy_view(detail::DynamicExecutor executor, const DynamicView& source, const DynamicView& destination) {
  if (source.type == destination.type)
    return copy_view_with(executor, source, destination, {copy_loop});
  const Conversion conversion{source.type.value(), destination.type.value()};
  check(is_complex(conversion.to) || !is_complex(conversion.from), "copy_tensor: {} does not convert to {}",
        to_string(conversion.from), to_string(conversion.to));
  copy_view_with(executor, source, destination, {convert_loop, &conversion});
}

detail::ReadableView::ReadableView(detail::DynamicExecutor executor, const DynamicView& view) : view_{view} {
  if (executor.is_cpu() || view.space != SpaceKind::host)
    return;
  const ScopedStream scope{executor.stream()};
  const DynamicView distinct = view.without_repeats();
  view_ = upload_.emplace(distinct, SpaceKind::device).view();
  copy_view(executor, distinct, view_);
  view_.shape = view.shape;
  for (const std::size_t axis : ranges::views::indices(view.rank()))
    if (view.strides[axis] == 0)
      view_.strides[axis] = 0;
}

std::string describe_copy(const DynamicView& source, const DynamicView& destination) {
  check(source.element_bytes == destination.element_bytes, "describe_copy_plan: the element sizes {} and {} differ",
        source.element_bytes, destination.element_bytes);
  if (destination.numel() == 0)
    return "nothing to copy";
  const Loop words = in_words(
      detail::make_loop(destination.shape, std::array{detail::operand_of(destination), detail::operand_of(source)}));
  const Index word = words.element_bytes[0];
  if (is_single_run(words))
    return detail::message("one run of {} bytes", {words.count() * word});

  const auto lengths = words.axes | ranges::views::transform(&detail::LoopAxis::length) | ranges::to_vector;
  std::string method = "row by row";
  if (destination.space == SpaceKind::host || detail::takes_cpu_paths()) {
    if (const auto tile = plan_cpu_tiles(words))
      method = describe_tile(words, *tile);
  } else if (Tile tile; const auto plan = plan_gpu_tiles(words, &tile)) {
    method = detail::message("{} {}, in {} bytes of shared memory",
                             {plan->tiles, describe_tile(words, tile), plan->shared_bytes});
  } else {
    method = to_string(detail::plan_packets(words, detail::gpu_packet_shape(chunk_bytes / word)));
  }
  return detail::message("{} words of {} bytes: {}", {lengths, word, method});
}

} // namespace weft
