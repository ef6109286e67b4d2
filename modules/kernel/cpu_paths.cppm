// A GPU's kernel is slow as a loop over its threads, so the emulation runs the Cpu's code where weft has both.
export module weft.kernel:cpu_paths;
import weft.prelude.standard;
import weft.runtime;

export namespace weft::detail {

/// Returns whether a fill or a copy on a stream should run as it does on the `Cpu`.
[[nodiscard]] bool takes_cpu_paths();

/// Queues weft's own `Cpu` code on an emulated stream. It plans within the caller's limits.
void queue_cpu_work(const StreamRef& stream, std::function<void()> work);

/// Gives each emulated block a piece, so that a user's function is checked as it is in any kernel.
template <class Piece>
struct PieceKernel {
  Piece piece;
  Index count;
  Index size;

  void operator()(const Block& block) const {
    piece(block.index() * size, std::min(count, (block.index() + 1) * size));
  }
};

/// `for_each_piece` on an emulated stream, or on the `Cpu`.
template <std::invocable<Index, Index> Piece>
void run_pieces(const StreamRef& stream, Index count, const PieceRule& rule, const Piece& piece) {
  const Index size = piece_size(count, rule);
  launch(stream, {ceil_div(count, size)}, PieceKernel<Piece>{piece, count, size});
}

template <std::invocable<Index, Index> Piece>
void run_pieces(Cpu, Index count, const PieceRule& rule, const Piece& piece) {
  for_each_piece(count, rule, piece);
}

} // namespace weft::detail
