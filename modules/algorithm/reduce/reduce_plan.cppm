export module weft.algorithm:reduce_plan;
import weft.prelude.standard;
import weft.kernel;
import weft.tensor;

namespace weft {

/// Each output is shared among `lanes` threads of each of `splits` blocks.
struct ReducePlan {
  detail::PacketMap<2> kept;     ///< The input and the output.
  detail::PacketMap<2> reduced;  ///< The input and the position among the reduced elements.
  bool along_rows = false;       ///< Whether packets lie along a reduced axis, or else along a kept one.
  bool short_rows = false;       ///< Whether `ShortRowReducer` is the faster.
  bool cross_rows = false;       ///< Whether `CrossRowReducer` is faster still.
  std::uint32_t staged_rows = 0; ///< If `StagedRowKernel` is the fastest, the rows of each of its blocks.
  std::uint32_t lanes = 1;
  std::uint32_t tree_lanes = 1; ///< `lanes`, rounded up to a power of two.
  std::uint32_t splits = 1;
  std::uint32_t block_packets = 1;    ///< The kept packets of each block. Threads that are left over stay idle.
  FastDivisor<std::uint32_t> spacing; ///< From a thread to the next with the same output.
  Index groups = 1;                   ///< The blocks of each split.
  /// Above 1, a short reduced axis counts as kept, and so many neighbouring columns then make an output.
  std::uint32_t folded = 1;
  Index folded_stride = 0; ///< Of those outputs.

  /// Returns the partial results of each output.
  [[nodiscard]] constexpr std::uint32_t parts() const { return splits * folded; }
};

struct ReduceRequest {
  std::span<const Index> shape;
  std::uint64_t reduced_axes; ///< A bit for each.
  detail::Operand input;
  detail::Operand output; ///< Its strides are those of the kept axes alone.
  Index width;
  bool needs_positions;
};

ReducePlan plan_reduction(const ReduceRequest& request);

} // namespace weft
