// A copy on the CPU. Each tile is transposed into a buffer in the cache, then streamed out in the destination's order
// while the source of the next tile is prefetched.
module;
#include <weft/attributes.hpp>

#include <cstring>
module weft.algorithm;
import weft.prelude.ranges;
import weft.prelude.standard;
import weft.kernel;
import :tile_plan;

namespace weft {
namespace {

using detail::Loop;

constexpr Index cache_line = 64;

/// Two offsets that move together.
struct OffsetPair {
  Index first;
  Index second;
};

/// Multiplies a list of offsets out by one more, slower, axis.
void add_axis(std::vector<OffsetPair>& offsets, Index length, Index first_stride, Index second_stride) {
  const std::size_t count = offsets.size();
  offsets.reserve(count * static_cast<std::size_t>(length));
  for (const Index step : ranges::views::iota(Index{1}, length))
    for (const std::size_t at : ranges::views::indices(count))
      offsets.push_back({offsets[at].first + step * first_stride, offsets[at].second + step * second_stride});
}

/// Transposes a square of `Side` words in vector registers, by interleaving its halves log2(Side) times.
template <class Word, std::size_t Side>
[[gnu::always_inline]] inline void transpose_square(const std::byte* from, const OffsetPair* from_rows, std::byte* to,
                                                    const OffsetPair* to_rows) {
  using Row [[gnu::vector_size(Side * sizeof(Word))]] = Word;
  Row rows[Side];
  for (std::size_t row = 0; row < Side; ++row)
    std::memcpy(&rows[row], from + from_rows[row].first, sizeof(Row));
  [&]<std::size_t... Lane>(std::index_sequence<Lane...>) WEFT_INLINED {
#pragma unroll
    for (std::size_t round = 1; round < Side; round *= 2) {
      Row next[Side];
#pragma unroll
      for (std::size_t pair = 0; pair < Side / 2; ++pair) {
        next[2 * pair] = __builtin_shufflevector(rows[pair], rows[pair + Side / 2], (Lane / 2 + Lane % 2 * Side)...);
        next[2 * pair + 1] =
            __builtin_shufflevector(rows[pair], rows[pair + Side / 2], (Side / 2 + Lane / 2 + Lane % 2 * Side)...);
      }
      ((rows[Lane] = next[Lane]), ...);
    }
  }(std::make_index_sequence<Side>{});
  for (std::size_t row = 0; row < Side; ++row)
    std::memcpy(to + to_rows[row].second, &rows[row], sizeof(Row));
}

class TileCopier {
public:
  TileCopier(const Loop& words, const Tile& tile)
      : loop_{words}, tile_{tile}, word_{words.element_bytes[0]}, grid_{tile.cut_axes(words)},
        streams_{words.count() * word_ >= detail::plan_limits().streamed_bytes} {
    lay_out_buffer();
    group_axes();
    for (const std::size_t axis : grid_)
      tiles_ *= ceil_div(loop_.axes[axis].length, tile_.lengths[axis]);
  }

  void run() const {
    detail::for_each_piece(tiles_, {}, [&](Index begin, Index end) {
      std::vector<detail::Packet<std::byte, cache_line>> buffer(ceil_div(buffer_bytes_, cache_line));
      for (Index tile = begin; tile < end; ++tile) {
        const Corner corner = corner_of(tile);
        gather(reinterpret_cast<const std::byte*>(corner.addresses[from_side]), &buffer[0][0]);
        write(&buffer[0][0], corner, corner_of(std::min(tile + 1, end - 1)).addresses[from_side]);
      }
      detail::fence_streaming_stores();
    });
  }

private:
  struct Corner {
    Index addresses[2];
    Index repeated[detail::max_axes + 1]; ///< Along each axis, the steps that the tile before has covered.
    bool repeats;
  };

  [[nodiscard]] Index stride(std::size_t axis, std::size_t side) const { return loop_.axes[axis].strides[side]; }

  /// The buffer holds the destination's runs, padded so that they do not all fall into one cache set.
  void lay_out_buffer() {
    buffer_bytes_ = word_;
    for (const auto [place, axis] : ranges::views::enumerate(tile_.order[to_side])) {
      if (place == tile_.run_axes[to_side] && buffer_bytes_ % (4 * cache_line) == 0)
        buffer_bytes_ += cache_line;
      buffer_strides_[axis] = buffer_bytes_;
      buffer_bytes_ *= tile_.lengths[axis];
      if (place >= tile_.run_axes[to_side])
        add_axis(destination_runs_, tile_.lengths[axis], stride(axis, to_side), buffer_strides_[axis]);
    }
    for (const auto [place, axis] : ranges::views::enumerate(tile_.order[from_side]))
      if (place >= tile_.run_axes[from_side])
        add_axis(source_runs_, tile_.lengths[axis], stride(axis, from_side), 0);
  }

  /// Splits the tile into columns, which are neighbours in the source, rows, which
  /// are neighbours in the buffer, and layers. Each holds source and buffer offsets.
  void group_axes() {
    bool taken[detail::max_axes + 1]{};
    const auto take = [&](std::vector<OffsetPair>& group, std::size_t axis) {
      taken[axis] = true;
      add_axis(group, tile_.lengths[axis], stride(axis, from_side), buffer_strides_[axis]);
    };
    const std::size_t fastest = tile_.order[to_side][0];
    if (stride(fastest, from_side) == word_) {
      taken[fastest] = true;
      piece_bytes_ = tile_.lengths[fastest] * word_;
    } else {
      take(rows_, fastest);
      for (const std::size_t axis : tile_.order[from_side]) {
        if (taken[axis] || stride(axis, from_side) != std::ssize(columns_) * word_ || columns_.size() >= 64)
          break;
        take(columns_, axis);
      }
      for (const std::size_t axis : tile_.order[to_side] | ranges::views::drop(1)) {
        if (taken[axis] || buffer_strides_[axis] != std::ssize(rows_) * word_)
          break;
        take(rows_, axis);
      }
    }
    for (const std::size_t axis : tile_.order[from_side])
      if (!taken[axis])
        take(layers_, axis);
  }

  [[nodiscard]] Corner corner_of(Index tile) const {
    Corner corner{{loop_.addresses[to_side], loop_.addresses[from_side]}, {}, false};
    detail::PositionSplitter splitter{tile};
    for (const std::size_t axis : grid_ | ranges::views::reverse) {
      const Index length = loop_.axes[axis].length;
      const Index count = ceil_div(length, tile_.lengths[axis]);
      const Index wanted = splitter.next(count) * tile_.lengths[axis];
      const Index start = std::min(wanted, length - tile_.lengths[axis]);
      corner.repeated[axis] = wanted - start;
      corner.repeats |= wanted > start;
      for (const std::size_t side : {to_side, from_side})
        corner.addresses[side] += start * stride(axis, side);
    }
    return corner;
  }

  void gather(const std::byte* source, std::byte* buffer) const {
    detail::with_widest_vectors([&]() WEFT_INLINED {
      for (const auto [from, to] : layers_) {
        if (piece_bytes_ > 0)
          std::memcpy(buffer + to, source + from, piece_bytes_);
        else if (word_ == 1)
          transpose<std::uint8_t, 16>(source + from, buffer + to);
        else if (word_ == 2)
          transpose<std::uint16_t, 8>(source + from, buffer + to);
        else if (word_ == 4)
          transpose<std::uint32_t, 8>(source + from, buffer + to);
        else if (word_ == 8)
          transpose<std::uint64_t, 4>(source + from, buffer + to);
        else
          move_singly<16>(source + from, buffer + to);
      }
    });
  }

  template <std::size_t Bytes>
  [[gnu::always_inline]] void move_singly(const std::byte* source, std::byte* buffer) const {
    const auto& [outer, inner] = rows_.size() < columns_.size() ? std::tie(rows_, columns_) : std::tie(columns_, rows_);
    for (const OffsetPair line : outer)
      for (const OffsetPair step : inner)
        std::memcpy(buffer + line.second + step.second, source + line.first + step.first, Bytes);
  }

  template <class Word, std::size_t Side>
  [[gnu::always_inline]] void transpose(const std::byte* source, std::byte* buffer) const {
    const std::span<const OffsetPair> rows = rows_;
    const std::span<const OffsetPair> columns = columns_;
    if (rows.size() < Side || columns.size() < Side)
      return move_singly<sizeof(Word)>(source, buffer);
    // The last square along each side is moved back, as the last tile is.
    for (std::size_t next_row = 0; next_row < rows.size(); next_row += Side)
      for (std::size_t next_column = 0; next_column < columns.size(); next_column += Side) {
        const std::size_t row = std::min(next_row, rows.size() - Side);
        const std::size_t column = std::min(next_column, columns.size() - Side);
        transpose_square<Word, Side>(source + column * sizeof(Word), &rows[row], buffer + row * sizeof(Word),
                                     &columns[column]);
      }
  }

  /// Returns whether the tile before has written the destination's run with this number.
  [[nodiscard]] bool is_repeated(const Corner& corner, Index run) const {
    detail::PositionSplitter splitter{run};
    for (const std::size_t axis : tile_.order[to_side] | ranges::views::drop(tile_.run_axes[to_side]))
      if (splitter.next(tile_.lengths[axis]) < corner.repeated[axis])
        return true;
    return false;
  }

  void write(const std::byte* buffer, const Corner& corner, Index next_source) const {
    const std::size_t slowest = tile_.order[to_side][tile_.run_axes[to_side] - 1];
    const Index skipped = corner.repeated[slowest] * stride(slowest, to_side);
    const Index run_bytes = tile_.run[to_side] * word_;
    const Index source_run_bytes = tile_.run[from_side] * word_;
    std::size_t fetched_runs = 0;
    Index fetched_bytes = 0;

    for (const auto [number, run] : ranges::views::enumerate(destination_runs_)) {
      if (corner.repeats && is_repeated(corner, static_cast<Index>(number)))
        continue;
      auto* const destination = reinterpret_cast<std::byte*>(corner.addresses[to_side] + run.first);
      if (!streams_) {
        std::memcpy(destination + skipped, buffer + run.second + skipped, run_bytes - skipped);
        continue;
      }
      // Reads and writes alternate in small steps, which keeps both directions of the memory busy.
      for (Index at = skipped; at < run_bytes;) {
        const Index step =
            std::min(run_bytes - at, 8 * cache_line - reinterpret_cast<Index>(destination + at) % cache_line);
        for (Index due = step; due > 0 && fetched_runs < source_runs_.size(); due -= cache_line) {
          __builtin_prefetch(
              reinterpret_cast<const void*>(next_source + source_runs_[fetched_runs].first + fetched_bytes), 0, 2);
          fetched_bytes += cache_line;
          if (fetched_bytes >= source_run_bytes) {
            fetched_bytes = 0;
            ++fetched_runs;
          }
        }
        detail::stream_bytes(buffer + run.second + at, destination + at, step);
        at += step;
      }
    }
  }

  const Loop& loop_;
  const Tile& tile_;
  Index word_;
  Tile::Axes grid_;
  bool streams_;

  Index tiles_ = 1;
  Index buffer_bytes_ = 0;
  Index buffer_strides_[detail::max_axes + 1]{};
  Index piece_bytes_ = 0; ///< If both sides have the same fastest axis, its length. There are then only layers.
  std::vector<OffsetPair> rows_{1};
  std::vector<OffsetPair> columns_{1};
  std::vector<OffsetPair> layers_{1};
  std::vector<OffsetPair> destination_runs_{1}; ///< In the destination and in the buffer.
  std::vector<OffsetPair> source_runs_{1};
};

template <std::size_t Bytes>
void repeat_word(const std::byte* __restrict from, std::byte* __restrict to, Index count) {
  for (Index at = 0; at < count; ++at)
    std::memcpy(to + at * Bytes, from, Bytes);
}

template <std::size_t Bytes>
void copy_row(const void* /*context*/, const detail::PacketPlace<detail::max_operands>& place, const Index* strides) {
  auto* const to = reinterpret_cast<std::byte*>(place.addresses[to_side]);
  const auto* const from = reinterpret_cast<const std::byte*>(place.addresses[from_side]);
  if (strides[to_side] == Bytes && strides[from_side] == Bytes)
    std::memcpy(to, from, place.count * Bytes);
  else if (strides[to_side] == Bytes && strides[from_side] == 0)
    repeat_word<Bytes>(from, to, place.count);
  else
    for (Index at = 0; at < place.count; ++at)
      std::memcpy(to + at * strides[to_side], from + at * strides[from_side], Bytes);
}

} // namespace

std::optional<Tile> plan_cpu_tiles(const Loop& words) {
  const detail::PlanLimits& limits = detail::plan_limits();
  if (words.count() * words.element_bytes[0] < limits.tiled_bytes)
    return std::nullopt;
  // Tiles follow the source, and the processor's own prefetcher keeps up with the few dozen rows of a small one.
  // But part of a cache line cannot be streamed, so a misaligned destination needs long runs more.
  const auto small = choose_tile(words, {limits.tile_bytes / 2, cache_line, {64, 64}});
  return small && !small->ends_inside(words, cache_line)
             ? small
             : choose_tile(words, {4 * limits.tile_bytes, cache_line, {256, 64}});
}

void copy_on_cpu(const Loop& words) {
  if (const auto tile = plan_cpu_tiles(words))
    return TileCopier{words, *tile}.run();
  constexpr std::array copiers{copy_row<1>, copy_row<2>, copy_row<4>, copy_row<8>, copy_row<16>};
  detail::for_each_row(words, copiers[std::countr_zero(static_cast<std::uint64_t>(words.element_bytes[0]))], nullptr);
}

} // namespace weft
