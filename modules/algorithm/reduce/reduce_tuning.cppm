// Where the plan of a reduction changes its method. `benchmarks/reduce --short-axes --random N` measures the choices.
// They are constants, and no facts of the device, so that every GPU combines in the same order.
module weft.algorithm:reduce_tuning;
import weft.prelude.standard;
import weft.core;

namespace weft::reduce_tuning {

// Sharing a long reduction among threads and blocks.

/// Enough to fill any GPU.
inline constexpr Index wanted_blocks = 2048;
/// With less to do, a thread spends its time on finding its role and on combining.
inline constexpr Index least_packets_per_thread = 16;
inline constexpr Index least_elements_per_thread = 64;
/// Where the rows alone fill the GPU, more threads for each would only have more to combine.
inline constexpr Index least_lanes_for_long_rows = 32;
/// A lone row of this many packets is worth a head packet that aligns the others.
inline constexpr Index least_packets_to_realign = 8;

// Sharing a short row. Its threads load neighbouring memory, but each pays for finding the row and for combining.

/// For a row over several axes, read in packets and in single elements.
inline constexpr Index most_lanes_for_packets = 4;
inline constexpr Index most_lanes_for_elements = 8;
/// Along a single axis a thread's own loads overlap, so sharing pays only from these lengths on.
inline constexpr Index packets_for_two_lanes = 12;
inline constexpr Index packets_for_four_lanes = 24;

// Folding short rows into the kept axis.

inline constexpr Index most_folded_elements = 4096;
/// With fewer rows for each output, the partial results would cost too much beside the input.
inline constexpr Index least_folded_rows = 64;

// Outputs that lie along the fastest axis.

/// A block takes whole rows of outputs below these lengths, if that leaves no more than a quarter of its threads idle.
inline constexpr Index whole_row_packets = 64;
inline constexpr Index whole_row_elements = 128;
inline constexpr Index idle_thread_divisor = 4;
/// A block takes at least a warp's worth of outputs.
inline constexpr std::uint32_t least_side_by_side = 32;
/// Unaligned parts of a row share a sector with the block on either side, so such a row is cut into about this many
/// parts, each of no more than this many elements.
inline constexpr Index unaligned_row_parts = 16;
inline constexpr std::uint32_t most_unaligned_side_by_side = 128;

// `ShortRowReducer`: a thread for each output.

inline constexpr Index short_row_bytes = 64;
/// Aligned packets of outputs already share the cost of a role, so they win on any longer row than this.
inline constexpr Index short_row_elements_if_aligned = 8;

// `CrossRowReducer`: a thread for each packet of outputs.

/// It has only two loads in flight, so a longer row needs enough outputs to fill the GPU.
inline constexpr Index cross_row_elements = 8;
inline constexpr Index cross_row_elements_if_full = 128;
/// With fewer outputs side by side than this, or than twice the row's length, a warp's loads would scatter.
inline constexpr Index cross_row_packets_side_by_side = 8;

// Both of these, where the outputs lie in another order than the rows.

/// Up to this length of a row, the outputs are enough of the traffic to be written in tiles of this size.
inline constexpr Index tiled_row_elements = 8;
inline constexpr Index tile_packets = 4;
inline constexpr Index tile_rows = 64;

// `StagedRowKernel`: rows go through shared memory.

/// Rows of a multiple of this many elements are aligned already, and would meet in a few banks of shared memory.
/// A multiple of this many rows keeps each block's first row aligned.
inline constexpr Index staged_multiple = 16;
/// Longer rows are read faster where they lie.
inline constexpr Index staged_row_elements = 512;
inline constexpr Index staged_row_bytes = 1024;
/// The loads that a block has in flight at once.
inline constexpr Index staged_block_bytes = 16384;
/// A block takes twice the bytes rather than sum with less than a warp.
inline constexpr Index least_staged_rows = 32;

} // namespace weft::reduce_tuning
