// The sizes that the plans of all kernels go by.
export module weft.kernel:tuning;
import weft.prelude.standard;
import weft.runtime;

export namespace weft::detail {

/// The unit in which a GPU reads and writes its memory. Writing part of one costs several whole ones.
inline constexpr Index sector_bytes = 32;

/// Where the planner changes its method. Tests shrink these to reach every path with small tensors.
struct PlanLimits {
  Index narrow_count = Index{1} << 31; ///< Above it, positions are decoded in 64 bits.
  Index launch_blocks = max_blocks;    ///< Above it, a launch is split.
  Index tiled_bytes = Index{1} << 16;  ///< Below it, a copy is not worth tiling.
  Index tile_bytes = 16384;
  Index staged_bytes = Index{8} << 20;     ///< The pieces of a strided copy between host and device.
  Index reordered_bytes = Index{64} << 20; ///< The scratch memory for putting operands into one order.
  Index streamed_bytes = smallest_streamed_bytes;
  Index filling_threads = Index{1} << 17; ///< Fewer leave a GPU idle, so threads then take no extra steps.
  Index reference_cells = Index{1} << 26; ///< A reference works in pieces whose arrays hold so many values.
};

/// The limits of the calling thread.
PlanLimits& plan_limits() {
  thread_local PlanLimits limits;
  return limits;
}

} // namespace weft::detail
