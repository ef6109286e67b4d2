// Chooses the words and the tile of a copy, for any platform.
module weft.algorithm;
import weft.prelude.ranges;
import weft.prelude.standard;
import weft.kernel;
import :tile_plan;

namespace weft {
namespace {

using detail::Loop;
using detail::LoopAxis;
using detail::magnitude;

class TileSearch {
public:
  TileSearch(const Loop& words, const TileCosts& costs)
      : loop_{words}, costs_{costs}, word_{words.element_bytes[0]},
        capacity_{std::max<Index>(costs.capacity_bytes / word_, 4)} {
    for (const std::size_t axis : ranges::views::indices(words.axes.size()) | ranges::views::reverse) {
      empty_.lengths[axis] = 1;
      for (Tile::Axes& order : empty_.order)
        order.push_back(static_cast<std::uint8_t>(axis));
    }
    const auto pace = [&](std::size_t axis) { return static_cast<std::uint64_t>(stride(axis, from_side) - 1); };
    detail::sort_small(empty_.order[from_side], [&](std::size_t a, std::size_t b) { return pace(a) < pace(b); });
  }

  [[nodiscard]] bool has_runs() const {
    return !loop_.axes.empty() && stride(empty_.order[to_side][0], to_side) == word_ &&
           stride(empty_.order[from_side][0], from_side) == word_;
  }

  /// Tries a ladder of lengths for the source's run, each with the longest run of the destination that still fits.
  [[nodiscard]] Tile best() const {
    Tile best = empty_;
    double least_cost = std::numeric_limits<double>::infinity();
    for (Index power = std::max<Index>(32 / word_, 2); power <= capacity_; power *= 2)
      for (const Index source_run : {power, power + power / 2}) {
        Tile tile = empty_;
        grow(tile, from_side, source_run);
        grow(tile, to_side, capacity_);
        grow(tile, from_side, capacity_);
        measure_runs(tile);
        if (const double cost = cost_of(tile); cost < least_cost) {
          least_cost = cost;
          best = tile;
        }
      }
    return best;
  }

private:
  [[nodiscard]] Index length(std::size_t axis) const { return loop_.axes[axis].length; }
  [[nodiscard]] Index stride(std::size_t axis, std::size_t side) const {
    return magnitude(loop_.axes[axis].strides[side]);
  }

  /// Returns a length of at most `most` that covers the axis evenly, and keeps the tiles aligned if it can.
  [[nodiscard]] Index even_length(std::size_t axis, Index most) const {
    if (most >= length(axis))
      return length(axis);
    Index multiple = 1;
    for (const std::size_t side : {to_side, from_side})
      if (const Index bytes = stride(axis, side); bytes != 0) {
        const int whole_axis =
            std::countr_zero(static_cast<std::uint64_t>(bytes * length(axis) | costs_.alignment_bytes));
        multiple = std::max(multiple,
                            Index{1} << std::max(whole_axis - std::countr_zero(static_cast<std::uint64_t>(bytes)), 0));
      }
    while (multiple > most)
      multiple /= 2;
    return round_up(ceil_div(length(axis), ceil_div(length(axis), most / multiple * multiple)), multiple);
  }

  void grow(Tile& tile, std::size_t side, Index wanted_run) const {
    Index run = 1;
    for (const std::size_t axis : tile.order[side]) {
      Index& extent = tile.lengths[axis];
      const Index others = tile.volume / extent;
      if (const Index most = std::min(wanted_run / run, capacity_ / others); most > extent)
        extent = std::max(extent, even_length(axis, most));
      tile.volume = others * extent;
      run *= extent;
      if (extent < length(axis))
        return;
    }
  }

  void measure_runs(Tile& tile) const {
    for (const std::size_t side : {to_side, from_side}) {
      tile.run[side] = 1;
      for (const std::size_t axis : tile.order[side]) {
        if (tile.lengths[axis] == 1 || stride(axis, side) != tile.run[side] * word_)
          break;
        tile.run[side] *= tile.lengths[axis];
        ++tile.run_axes[side];
      }
    }
  }

  /// The bytes moved for each useful one, counting an overhead for each run and each tile.
  [[nodiscard]] double cost_of(const Tile& tile) const {
    const auto ratio = [](Index a, Index b) { return static_cast<double>(a) / static_cast<double>(b); };
    double copies = 1;
    for (const auto [axis, loop_axis] : ranges::views::enumerate(loop_.axes))
      copies *= ratio(round_up(loop_axis.length, tile.lengths[axis]), loop_axis.length);
    double overhead = 1 + ratio(costs_.capacity_bytes / 16, tile.volume * word_);
    for (const std::size_t side : {to_side, from_side})
      overhead += ratio(costs_.run_overhead_bytes[side], tile.run[side] * word_);
    return overhead * (1 + copies) / 2; // what is copied twice is in the cache the second time
  }

  const Loop& loop_;
  TileCosts costs_;
  Index word_;
  Index capacity_;
  Tile empty_;
};

} // namespace

Loop in_words(const Loop& loop) {
  Loop words = loop;
  Index run = loop.element_bytes[to_side];
  if (!words.axes.empty() && words.axes.back().strides[to_side] == run && words.axes.back().strides[from_side] == run) {
    run *= words.axes.back().length;
    words.axes.pop_back();
  }
  Index bits = chunk_bytes | run | loop.addresses[to_side] | loop.addresses[from_side];
  for (const LoopAxis& axis : words.axes)
    bits |= axis.strides[to_side] | axis.strides[from_side];
  const Index word = bits & -bits;
  words.element_bytes[to_side] = words.element_bytes[from_side] = word;
  if (run > word)
    words.axes.push_back({run / word, {word, word}});
  check(words.axes.size() <= detail::max_axes, "copy_tensor: more than {} axes cannot be merged", detail::max_axes);
  return words;
}

bool is_single_run(const Loop& words) {
  return words.axes.empty() || (words.axes.size() == 1 && words.axes[0].strides[to_side] == words.element_bytes[0] &&
                                words.axes[0].strides[from_side] == words.element_bytes[0]);
}

std::optional<Tile> choose_tile(const Loop& words, const TileCosts& costs) {
  const TileSearch search{words, costs};
  if (!search.has_runs())
    return std::nullopt;
  const Tile tile = search.best();
  return tile.run[to_side] > 1 && tile.run[from_side] > 1 ? std::optional{tile} : std::nullopt;
}

Tile::Axes Tile::cut_axes(const Loop& words) const {
  Axes axes;
  for (const std::uint8_t axis : order[from_side] | ranges::views::reverse)
    if (lengths[axis] < words.axes[axis].length)
      axes.push_back(axis);
  return axes;
}

bool Tile::ends_inside(const Loop& words, Index unit_bytes) const {
  Index bits = words.addresses[to_side] | run[to_side] * words.element_bytes[to_side];
  for (const std::size_t axis : order[to_side] | ranges::views::drop(run_axes[to_side]))
    bits |= words.axes[axis].strides[to_side];
  return bits % unit_bytes != 0;
}

} // namespace weft
