// Lays a tile out in shared memory, and shares its loads and stores among the threads of a block.
module weft.algorithm;
import weft.prelude.ranges;
import weft.prelude.standard;
import weft.kernel;
import :tile_plan;

namespace weft {
namespace {

using detail::Loop;

constexpr Index most_shared_bytes = Index{48} << 10;

class GpuTilePlanner {
public:
  GpuTilePlanner(const Loop& words, const Tile& tile)
      : loop_{words}, tile_{tile}, word_{words.element_bytes[0]}, per_chunk_{chunk_bytes / word_} {}

  std::optional<GpuTilePlan> plan() {
    if (!plan_grid())
      return std::nullopt;
    const Index tile_bytes = round_up(plan_loads(), 128);
    if (tile_bytes > most_shared_bytes)
      return std::nullopt;
    plan_stores();
    choose_swizzle();
    plan_.row_table = static_cast<std::uint32_t>(tile_bytes);
    plan_.place_table = plan_.row_table + plan_.rows.count * sizeof(RowEntry);
    plan_.shared_bytes =
        plan_.place_table + plan_.segment_chunks.divisor() * places_per_column(per_chunk_) * sizeof(PlaceEntry);
    return plan_.shared_bytes <= most_shared_bytes ? std::optional{plan_} : std::nullopt;
  }

private:
  [[nodiscard]] Index stride(std::size_t axis, std::size_t side) const { return loop_.axes[axis].strides[side]; }

  /// Returns whether every run of a side starts on a chunk boundary.
  [[nodiscard]] bool is_aligned(std::size_t side, std::size_t run_axes) const {
    Index bits = plan_.addresses[side];
    for (const auto [place, axis] : ranges::views::enumerate(tile_.order[side])) {
      const Index length = loop_.axes[axis].length;
      if (place >= run_axes)
        bits |= stride(axis, side);
      else if (tile_.lengths[axis] < length)
        bits |= stride(axis, side) * tile_.lengths[axis] | stride(axis, side) * length;
    }
    return bits % chunk_bytes == 0;
  }

  static void add_level(TileLoops& loops, Index length, Index shared, Index global) {
    loops.levels.push_back({static_cast<std::uint32_t>(length), static_cast<std::int32_t>(shared), global});
    loops.count *= static_cast<std::uint32_t>(length);
  }

  /// Turns levels that were added fastest first into a nest, repeated `times` over.
  static void seal(TileLoops& loops, Index times) {
    ranges::reverse(loops.levels);
    loops.count *= static_cast<std::uint32_t>(times);
    loops.radix = detail::Radix{loops.count};
  }

  /// Neighbouring tiles share memory sectors, so they should run at the same time, above all in the destination.
  /// An axis goes faster the more tile edges it has, and the fewer tiles it puts between the neighbours of others.
  [[nodiscard]] Tile::Axes grid_order() const {
    const auto urgency = [&](std::size_t axis) {
      const auto edges = [&](std::size_t side) {
        return 1 / static_cast<double>(tile_.lengths[axis] * std::max<Index>(detail::magnitude(stride(axis, side)), 1));
      };
      const Index other_tiles = (loop_.axes[axis].length - 1) / tile_.lengths[axis];
      return (16 * edges(to_side) + edges(from_side)) / static_cast<double>(other_tiles);
    };
    Tile::Axes axes = tile_.cut_axes(loop_);
    detail::sort_small(axes, [&](std::size_t a, std::size_t b) { return urgency(a) < urgency(b); });
    return axes;
  }

  bool plan_grid() {
    plan_.source_begin = plan_.addresses[from_side] = loop_.addresses[from_side];
    plan_.source_end = plan_.source_begin + word_;
    plan_.addresses[to_side] = loop_.addresses[to_side];
    for (const detail::LoopAxis& axis : loop_.axes)
      (axis.strides[from_side] < 0 ? plan_.source_begin : plan_.source_end) +=
          (axis.length - 1) * axis.strides[from_side];
    plan_.dense_source = plan_.source_end - plan_.source_begin < loop_.count() * word_ / 4 * 5;

    Index tiles = 1;
    for (const std::size_t axis : grid_order()) {
      const Index length = loop_.axes[axis].length;
      const Index count = ceil_div(length, tile_.lengths[axis]);
      plan_.grid.push_back({static_cast<std::uint32_t>(count),
                            static_cast<std::uint32_t>(tile_.lengths[axis]),
                            length - tile_.lengths[axis],
                            {stride(axis, to_side), stride(axis, from_side)}});
      tiles *= count;
    }
    plan_.tiles = static_cast<std::uint32_t>(tiles);
    plan_.grid_radix = detail::Radix{tiles};
    return tiles <= detail::plan_limits().narrow_count;
  }

  /// Returns the bytes that the tile takes. Each stride in shared memory equals the global one modulo 16.
  Index plan_loads() {
    const std::size_t run_axes = tile_.run_axes[from_side];
    for (const std::size_t axis : tile_.order[from_side] | ranges::views::take(run_axes)) {
      shared_strides_[axis] = stride(axis, from_side);
      plan_.origin +=
          static_cast<std::int32_t>(std::max<Index>(-stride(axis, from_side), 0) * (tile_.lengths[axis] - 1));
    }
    plan_.addresses[from_side] -= plan_.origin;

    const Index run_bytes = tile_.run[from_side] * word_;
    const Index slack = is_aligned(from_side, run_axes) ? 0 : chunk_bytes - word_;
    plan_.source_run_bytes = static_cast<std::uint32_t>(run_bytes);
    plan_.source_run_chunks = static_cast<std::uint32_t>(ceil_div(run_bytes + slack, chunk_bytes));

    Index extent = run_bytes + slack; // so that no two runs share a chunk
    for (const std::size_t axis : tile_.order[from_side] | ranges::views::drop(run_axes))
      if (tile_.lengths[axis] > 1) {
        shared_strides_[axis] = extent + ((stride(axis, from_side) - extent) & (chunk_bytes - 1));
        extent += shared_strides_[axis] * (tile_.lengths[axis] - 1);
        add_level(plan_.loads, tile_.lengths[axis], shared_strides_[axis], stride(axis, from_side));
      }
    seal(plan_.loads, plan_.source_run_chunks);
    return extent + slack;
  }

  void plan_stores() {
    // A segment must be whole steps of the run's slowest axis and whole chunks. If that
    // makes it too long, the run ends one axis earlier.
    constexpr Index most_chunks = detail::block_threads / 2;
    const Tile::Axes& order = tile_.order[to_side];
    std::size_t run_axes = tile_.run_axes[to_side];
    Index run = tile_.run[to_side];
    const auto step = [&] { return run / tile_.lengths[order[run_axes - 1]]; };
    const auto period_chunks = [&] { return step() / std::gcd(step(), per_chunk_); };
    while (period_chunks() > most_chunks && run / per_chunk_ > most_chunks) {
      run = step();
      --run_axes;
    }

    const Index chunks = std::max<Index>(run / per_chunk_, 1);
    const Index even = ceil_div(chunks, ceil_div(chunks, most_chunks));
    const Index segment_chunks = std::min(round_up(even, period_chunks()), chunks);
    const Index segment = segment_chunks * per_chunk_;
    const Index segments = ceil_div(chunks, segment_chunks);
    plan_.last_segment = static_cast<std::uint32_t>(run - (segments - 1) * segment);
    plan_.segment_chunks = FastDivisor{static_cast<std::uint32_t>(segment_chunks)};
    const Index edges = std::min(run, run % per_chunk_ + (is_aligned(to_side, run_axes) ? 0 : per_chunk_));
    plan_.has_edges = edges > 0;
    plan_.edge_elements = FastDivisor{static_cast<std::uint32_t>(std::max<Index>(edges, 1))};

    for (const std::size_t axis : order | ranges::views::take(run_axes - 1))
      add_level(plan_.positions, tile_.lengths[axis], shared_strides_[axis], 0);
    const Index slowest_stride = shared_strides_[order[run_axes - 1]];
    add_level(plan_.positions, ceil_div(segment + per_chunk_ + 2, step()), slowest_stride, 0);
    seal(plan_.positions, 1);

    // Neighbouring rows are neighbours in the source, so that a warp reads the same shared words.
    const auto run_axis_list = order | ranges::views::take(run_axes);
    for (const std::uint8_t axis : tile_.order[from_side])
      if (tile_.lengths[axis] > 1 && ranges::count_if(run_axis_list, [&](auto other) { return other == axis; }) == 0)
        add_level(plan_.rows, tile_.lengths[axis], shared_strides_[axis], stride(axis, to_side));
    plan_.runs = plan_.rows.count;
    if (segments > 1)
      add_level(plan_.rows, segments, segment / step() * slowest_stride, segment * word_);
    plan_.last_rows = plan_.rows.count - plan_.runs;
    seal(plan_.rows, 1);
  }

  /// Tries each swizzle on the first elements that neighbouring threads gather, and keeps the one that hits most banks.
  void choose_swizzle() {
    detail::InlineVector<std::uint32_t, 32> addresses;
    for (std::uint32_t lane = 0; lane < std::min(plan_.segment_chunks.divisor(), 32U); ++lane)
      addresses.push_back(plan_.origin + plan_.positions(lane * static_cast<std::uint32_t>(per_chunk_)).shared);
    int least_crowding = std::numeric_limits<int>::max();
    for (const std::uint32_t shift : {31, 3, 4, 5, 6, 7, 8, 9, 10}) {
      int hits[32]{};
      int crowding = 0;
      for (const std::uint32_t address : addresses)
        crowding += hits[swizzled(address, shift) / 4 % 32]++;
      if (crowding < least_crowding) {
        least_crowding = crowding;
        plan_.swizzle_shift = shift;
      }
    }
  }

  const Loop& loop_;
  const Tile& tile_;
  Index word_;
  Index per_chunk_;
  Index shared_strides_[detail::max_axes + 1]{};
  GpuTilePlan plan_{};
};

} // namespace

std::optional<GpuTilePlan> plan_gpu_tiles(const Loop& words, Tile* chosen) {
  const Index word = words.element_bytes[0];
  if (words.axes.empty() || words.count() * word < detail::plan_limits().tiled_bytes)
    return std::nullopt;
  // One run of whole chunks has nothing to gain from shared memory.
  if (word == chunk_bytes && is_single_run(words))
    return std::nullopt;

  // Where a run of the destination ends inside a memory sector, the L2 cache must merge two partial writes.
  // That is several times the cost of any other end of a run, so such copies get larger tiles with longer runs.
  using detail::sector_bytes;
  const Index usual = detail::plan_limits().tile_bytes;
  TileCosts costs{
      .capacity_bytes = word >= 4 ? usual : 2 * usual, .alignment_bytes = 128, .run_overhead_bytes = {32, 32}};
  if (const auto tile = choose_tile(words, costs); tile && tile->ends_inside(words, sector_bytes))
    costs = {.capacity_bytes = 2 * usual, .alignment_bytes = sector_bytes, .run_overhead_bytes = {256, 32}};

  // Short runs are padded in shared memory, and may fit only in a smaller tile.
  for (int tries = 0; tries < 6; ++tries, costs.capacity_bytes = costs.capacity_bytes * 3 / 4) {
    const auto tile = choose_tile(words, costs);
    if (!tile)
      break;
    if (chosen != nullptr)
      *chosen = *tile;
    if (auto plan = GpuTilePlanner{words, *tile}.plan())
      return plan;
  }
  return std::nullopt;
}

} // namespace weft
