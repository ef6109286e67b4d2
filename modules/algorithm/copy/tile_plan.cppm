// The plan of a copy between layouts whose fastest axes differ. Operand 0 is the destination and 1 the source.
//
// A tile is a box over any number of axes, chosen to hold long runs of both sides. The last tile along an axis is
// moved back to end with it, so every tile has one shape and a few elements are copied twice.
module weft.algorithm:tile_plan;
import weft.prelude.standard;
import weft.kernel;
import weft.tensor;

namespace weft {

inline constexpr std::size_t to_side = 0;
inline constexpr std::size_t from_side = 1;

/// Every wide access of a copy has this size and alignment.
inline constexpr Index chunk_bytes = 16;

/// Restates a copy in the widest words, up to 16 bytes, that its runs, strides and addresses allow.
detail::Loop in_words(const detail::Loop& loop);

/// Returns whether the loop is one run on both sides.
bool is_single_run(const detail::Loop& words);

struct Tile {
  using Axes = detail::InlineVector<std::uint8_t, detail::max_axes + 1>;

  Index lengths[detail::max_axes + 1]{}; ///< For each axis of the loop.
  Axes order[2];                         ///< For each side, the axes, fastest first.
  std::size_t run_axes[2]{};             ///< How many of them form one run within the tile.
  Index run[2]{};                        ///< The words in that run.
  Index volume = 1;

  /// Returns the axes along which there are several tiles, the source's slowest first.
  [[nodiscard]] Axes cut_axes(const detail::Loop& words) const;

  /// Returns whether some run of the destination starts or ends inside an aligned unit of memory.
  [[nodiscard]] bool ends_inside(const detail::Loop& words, Index unit_bytes) const;
};

struct TileCosts {
  Index capacity_bytes;
  Index alignment_bytes; ///< What the runs of a tile should be a multiple of.
  Index run_overhead_bytes[2];
};

/// Returns none if either side has no axis of neighbouring words.
std::optional<Tile> choose_tile(const detail::Loop& words, const TileCosts& costs);

/// A nest of loops within a tile, slowest first, with offsets in shared and in global memory.
struct TileLoops {
  struct Level {
    std::uint32_t length;
    std::int32_t shared;
    Index global;
  };

  detail::Radix radix;
  std::uint32_t count = 1;
  detail::InlineVector<Level, 15> levels;

  struct Offsets {
    std::uint32_t shared = 0;
    Index global = 0;
  };

  /// Takes one digit for each level.
  constexpr Offsets follow(detail::Digits& digits) const {
    Offsets offsets;
#pragma nounroll
    for (std::uint32_t level = 0; level < levels.size(); ++level) {
      const std::uint32_t digit = digits.next(levels[level].length);
      offsets.shared += digit * static_cast<std::uint32_t>(levels[level].shared);
      offsets.global += digit * levels[level].global;
    }
    return offsets;
  }

  constexpr Offsets operator()(std::uint32_t position) const {
    detail::Digits digits = radix(position);
    return follow(digits);
  }
};

/// Moves a chunk within its 128 bytes of shared memory, by three higher bits of its address.
constexpr std::uint32_t swizzled(std::uint32_t address, std::uint32_t shift) {
  return address ^ (address >> shift & 0x70);
}

/// Where a row of a tile starts: 48 bits for global memory above 16 for shared memory.
using RowEntry = std::int64_t;

/// Where an element of a row lies in shared memory.
using PlaceEntry = std::uint16_t;

/// The entries for one chunk of a row. They cover it at any alignment, and an odd count of words spreads over the
/// banks.
constexpr std::uint32_t places_per_column(Index per_chunk) { return static_cast<std::uint32_t>(2 * per_chunk + 2); }

/// A block loads the source's runs of a tile into shared memory as whole aligned chunks, each at the alignment that it
/// has in global memory. Then each thread gathers the elements of aligned chunks of the destination and stores them.
/// So all global accesses are 16 bytes wide, whatever the element size and alignment, but for the ends of runs.
struct GpuTilePlan {
  struct GridAxis {
    std::uint32_t tiles;
    std::uint32_t tile;
    Index last_start;
    Index strides[2];
  };

  Index addresses[2];
  Index source_begin; ///< Nothing outside these bounds is read.
  Index source_end;
  bool dense_source; ///< Whether most of what lies between them is.
  std::uint32_t tiles;
  detail::Radix grid_radix;

  std::uint32_t source_run_bytes;
  std::uint32_t source_run_chunks;
  std::int32_t origin;         ///< Of the tile's first element in shared memory; above 0 if the source runs backward.
  std::uint32_t swizzle_shift; ///< Spreads the chunks that a warp gathers from over the banks.
  std::uint32_t row_table;     ///< Where the tables lie in shared memory.
  std::uint32_t place_table;
  std::uint32_t shared_bytes;

  // A run of the destination is cut into segments, whose elements lie alike in shared memory. Each is a "row".
  std::uint32_t runs;
  std::uint32_t last_rows;    ///< The first row that ends a run,
  std::uint32_t last_segment; ///< and the elements in such a row.
  FastDivisor<std::uint32_t> segment_chunks;
  FastDivisor<std::uint32_t> edge_elements; ///< The most that a run can have outside its aligned chunks.
  bool has_edges;

  detail::InlineVector<GridAxis, detail::max_axes + 1> grid;
  TileLoops loads;     ///< The source's runs; the count includes their chunks.
  TileLoops rows;      ///< The segments, and within each the destination's runs.
  TileLoops positions; ///< The elements of a row.
};

/// Returns none if a packet for each thread is the better method.
std::optional<GpuTilePlan> plan_gpu_tiles(const detail::Loop& words, Tile* chosen = nullptr);

/// Returns none if the copy should go row by row.
std::optional<Tile> plan_cpu_tiles(const detail::Loop& words);

void copy_on_gpu(const StreamRef& stream, const detail::Loop& words);
void copy_on_cpu(const detail::Loop& words);

} // namespace weft
