// Routes a copy: to the runtime's own memcpy, to a platform's kernels, or across the bus in pieces.
module weft.algorithm;
import weft.prelude.ranges;
import weft.prelude.standard;
import weft.kernel;
import :tile_plan;

namespace weft {
namespace {

using detail::Loop;
using detail::Operand;
using detail::SpaceKind;

/// Below this, a kernel starts sooner than the runtime's memcpy.
constexpr Index smallest_memcpy_bytes = Index{1} << 20;

detail::ByteCopy as_byte_copy(const Loop& words, SpaceKind source, SpaceKind destination) {
  return {reinterpret_cast<const void*>(words.addresses[from_side]), source,
          reinterpret_cast<void*>(words.addresses[to_side]), destination,
          static_cast<std::size_t>(words.count() * words.element_bytes[0])};
}

/// Moves a strided tensor between ordinary host memory and the GPU. The CPU packs or unpacks
/// a piece in one pinned buffer while a kernel works on the piece in the other.
class StagedCopy {
public:
  /// In `loop`, operand 0 is the host's tensor and operand 1 the GPU's.
  StagedCopy(const StreamRef& stream, bool uploads, detail::LoopBody body, const Loop& loop)
      : stream_{stream}, scope_{stream}, uploads_{uploads}, body_{body},
        most_{std::max<Index>(detail::plan_limits().staged_bytes / loop.element_bytes[0], 1)} {
    for (Slot& slot : slots_) {
      slot.buffer = Buffer<std::byte, PinnedSpace>{
          static_cast<std::size_t>(std::min(most_, loop.count()) * loop.element_bytes[0])};
      if (loop.count() <= most_)
        break;
    }
    move(loop);
    for (Slot& slot : slots_)
      drain(slot);
    stream.synchronize();
  }

private:
  struct Slot {
    Buffer<std::byte, PinnedSpace> buffer;
    std::optional<Event> done;
    std::optional<Loop> unpacking;
  };

  void move(const Loop& loop) {
    if (loop.count() <= most_)
      return move_piece(loop);
    const auto slowest = static_cast<std::size_t>(
        ranges::find_if(loop.axes, [](const detail::LoopAxis& axis) { return axis.length > 1; }) - loop.axes.begin());
    const detail::LoopAxis& axis = loop.axes[slowest];
    const Index steps = std::max<Index>(most_ / (loop.count() / axis.length), 1);
    for (Index start = 0; start < axis.length; start += steps) {
      Loop piece = loop;
      piece.axes[slowest].length = std::min(steps, axis.length - start);
      for (const std::size_t side : {0, 1})
        piece.addresses[side] += start * axis.strides[side];
      move(piece);
    }
  }

  /// Returns the loop that copies one operand of a piece to or from the buffer, which is packed in the host's order.
  [[nodiscard]] static Loop leg(const Loop& piece, std::size_t side, const Slot& slot, bool into_buffer) {
    std::vector<Index> shape;
    std::vector<Index> strides;
    std::vector<Index> packed;
    Index faster = piece.count();
    for (const detail::LoopAxis& axis : piece.axes) {
      shape.push_back(axis.length);
      strides.push_back(axis.strides[side] / piece.element_bytes[side]);
      faster /= axis.length;
      packed.push_back(faster);
    }
    const Operand tensor{piece.addresses[side], piece.element_bytes[side], strides.data()};
    const Operand buffer{reinterpret_cast<Index>(slot.buffer.data()), piece.element_bytes[0], packed.data()};
    return detail::make_loop(shape, into_buffer ? std::array{buffer, tensor} : std::array{tensor, buffer});
  }

  void move_piece(const Loop& piece) {
    Slot& slot = slots_[pieces_++ % slots_.size()];
    drain(slot);
    if (uploads_)
      detail::copy_loop(nullptr, nullptr, leg(piece, 0, slot, true));
    else
      slot.unpacking = leg(piece, 0, slot, false);
    body_.run(body_.context, &stream_, leg(piece, 1, slot, !uploads_));
    stream_.record(slot.done.emplace(EventOptions{.timing = false}));
  }

  static void drain(Slot& slot) {
    if (slot.done)
      slot.done->synchronize();
    if (slot.unpacking)
      detail::copy_loop(nullptr, nullptr, *slot.unpacking);
    slot.unpacking.reset();
  }

  const StreamRef& stream_;
  ScopedStream scope_;
  bool uploads_;
  detail::LoopBody body_;
  Index most_;
  std::array<Slot, 2> slots_;
  std::size_t pieces_ = 0;
};

std::string describe_tile(const Loop& words, const Tile& tile) {
  const Index word = words.element_bytes[0];
  return detail::message(
      "tiles of {}, with runs of {} bytes in the source and {} in the destination",
      {std::span{tile.lengths, words.axes.size()}, tile.run[from_side] * word, tile.run[to_side] * word});
}

} // namespace

void detail::copy_loop(const void* /*unused*/, const StreamRef* stream, const Loop& loop) {
  const Loop words = in_words(loop);
  if (words.addresses[to_side] == words.addresses[from_side] &&
      ranges::all_of(words.axes, [](const LoopAxis& axis) { return axis.strides[to_side] == axis.strides[from_side]; }))
    return;
  const ByteCopy run = as_byte_copy(words, SpaceKind::device, SpaceKind::device);
  if (stream == nullptr && is_single_run(words))
    copy_bytes(Cpu{}, run.source, run.destination, run.bytes);
  else if (stream == nullptr)
    copy_on_cpu(words);
  else if (is_single_run(words) && std::cmp_greater(run.bytes, smallest_memcpy_bytes))
    copy_bytes(*stream, run);
  else
    copy_on_gpu(*stream, words);
}

void copy_operand(const StreamRef* stream, std::span<const Index> shape, const Operand& source,
                  const Operand& destination, detail::LoopBody body) {
  const bool uploads = source.space == SpaceKind::host;
  if (stream == nullptr || (!uploads && destination.space != SpaceKind::host))
    return detail::run_elementwise("copy_tensor", stream, shape, std::array{destination, source}, body);

  if (ranges::find(shape, 0) != shape.end())
    return;
  detail::check_writable("copy_tensor", shape, destination.strides);
  if (body.run == detail::copy_loop)
    if (const Loop words = in_words(detail::make_loop(shape, std::array{destination, source})); is_single_run(words))
      return detail::copy_bytes(*stream, as_byte_copy(words, source.space, destination.space));
  const StagedCopy staged{
      *stream, uploads, body,
      detail::make_loop(shape, uploads ? std::array{source, destination} : std::array{destination, source})};
}

std::string describe_copy(bool on_gpu, std::span<const Index> shape, const Operand& source,
                          const Operand& destination) {
  check(source.element_bytes == destination.element_bytes, "describe_copy_plan: the element sizes {} and {} differ",
        source.element_bytes, destination.element_bytes);
  if (ranges::find(shape, 0) != shape.end())
    return "nothing to copy";
  const Loop words = in_words(detail::make_loop(shape, std::array{destination, source}));
  const Index word = words.element_bytes[0];
  if (is_single_run(words))
    return detail::message("one run of {} bytes", {words.count() * word});

  const auto lengths = words.axes | ranges::views::transform(&detail::LoopAxis::length) | ranges::to_vector;
  std::string method = "row by row";
  if (!on_gpu) {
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
