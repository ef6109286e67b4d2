module weft.algorithm:staged_copy;
import weft.prelude.ranges;
import weft.prelude.standard;
import weft.kernel;
import weft.tensor;
import :elementwise;

namespace weft {

using detail::Loop;
using detail::Operand;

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
      detail::copy_loop(nullptr, Cpu{}, leg(piece, 0, slot, true));
    else
      slot.unpacking = leg(piece, 0, slot, false);
    body_.run(body_.context, stream_, leg(piece, 1, slot, !uploads_));
    stream_.record(slot.done.emplace(EventOptions{.timing = false}));
  }

  static void drain(Slot& slot) {
    if (slot.done)
      slot.done->synchronize();
    if (slot.unpacking)
      detail::copy_loop(nullptr, Cpu{}, *slot.unpacking);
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

} // namespace weft
