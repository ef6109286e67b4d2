// The planner's view of an operation: a loop nest over byte addresses, free of rank and type.
export module weft.algorithm:loop;
import weft.prelude.standard;
import weft.tensor;

export namespace weft::detail {

/// Of one loop, after merging.
inline constexpr std::size_t max_axes = 16;
inline constexpr std::size_t max_operands = 8;

/// The unit in which a GPU reads and writes its memory. Writing part of one costs several whole ones.
inline constexpr Index sector_bytes = 32;

/// Where the planner changes its method. Tests shrink these to reach every path with small tensors.
struct PlanLimits {
  Index narrow_count = Index{1} << 31; ///< Above it, positions are decoded in 64 bits.
  Index launch_blocks = max_blocks;    ///< Above it, a launch is split.
  Index tiled_bytes = Index{1} << 16;  ///< Below it, a copy is not worth tiling.
  Index tile_bytes = 16384;
  Index staged_bytes = Index{8} << 20; ///< The pieces of a strided copy between host and device.
  Index streamed_bytes = smallest_streamed_bytes;
  Index filling_threads =
      Index{1} << 17; ///< With fewer than these, a GPU is not busy, and threads take no extra steps.
};

/// The limits of the calling thread.
PlanLimits& plan_limits();

/// A tensor, or any other linear function of the index, such as the flat position.
struct Operand {
  Index address = 0; ///< Of index zero.
  Index element_bytes = 1;
  const Index* strides = nullptr; ///< In elements.
  SpaceKind space = SpaceKind::host;
};

/// It refers to the view's strides.
template <class T, std::size_t Rank, class Space>
[[nodiscard]] Operand operand_of(const TensorView<T, Rank, Space>& view) {
  return {reinterpret_cast<Index>(view.data()), sizeof(T), view.strides().data(), kind_of<Space>};
}

using LoopAxis = JointAxis<max_operands>;

struct Loop {
  std::size_t operands = 0;
  Index addresses[max_operands]{};
  Index element_bytes[max_operands]{};
  InlineVector<LoopAxis, max_axes + 1> axes; ///< Slowest first, with strides in bytes. None has length 1.

  [[nodiscard]] Index count() const;
};

/// Orders the axes as operand 0 lies in memory, and merges them. The shape must have elements.
[[nodiscard]] Loop make_loop(std::span<const Index> shape, std::span<const Operand> operands);

/// Throws unless each index of the output has an element of its own.
void check_writable(const char* operation, std::span<const Index> shape, const Index* strides);

/// Runs a loop whose operand 0 is its output. The stream is null for the `Cpu`.
struct LoopBody {
  void (*run)(const void* context, const StreamRef* stream, const Loop& loop);
  const void* context = nullptr;
};

/// Checks the output, which is operand 0, and runs the body. If the output overlaps an
/// input other than element for element, it goes through scratch memory.
void run_elementwise(const char* operation, const StreamRef* stream, std::span<const Index> shape,
                     std::span<const Operand> operands, LoopBody body);

/// The body that copies operand 1 to operand 0, byte for byte.
void copy_loop(const void* unused, const StreamRef* stream, const Loop& loop);

} // namespace weft::detail
