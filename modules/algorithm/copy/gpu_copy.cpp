// The kernels that move bytes. They depend on nothing but the word size, so they are compiled once, here.
module;
#include <weft/attributes.hpp>
#include <weft/kernel_stubs.hpp>
module weft.algorithm;
import weft.prelude.standard;
import weft.kernel;
import :tile_plan;

namespace weft {

using detail::Block;
using detail::block_threads;

template <std::size_t Bytes>
using CopyWord = std::conditional_t<Bytes == 16, detail::Packet<std::uint32_t, 4>, detail::UnsignedOfSize<Bytes>>;

/// See `GpuTilePlan`.
template <class Word>
struct TileKernel {
  static constexpr std::uint32_t per_chunk = chunk_bytes / sizeof(Word);
  static constexpr std::uint32_t per_column = places_per_column(per_chunk);
  GpuTilePlan plan;

  WEFT_INLINE void operator()(const Block& block) const {
    std::byte* const shared = block.shared();
#pragma nounroll
    for (std::uint32_t tile = block.index(); tile < plan.tiles; tile += block.count()) {
      Index corner[2] = {plan.addresses[to_side], plan.addresses[from_side]};
      detail::Digits digits = plan.grid_radix(tile);
#pragma nounroll
      for (std::uint32_t axis = 0; axis < plan.grid.size(); ++axis) {
        const GpuTilePlan::GridAxis& along = plan.grid[axis];
        const Index start = std::min(Index{digits.next(along.tiles)} * along.tile, along.last_start);
        corner[to_side] += start * along.strides[to_side];
        corner[from_side] += start * along.strides[from_side];
      }
      const auto phase = static_cast<std::uint32_t>(corner[from_side] & (chunk_bytes - 1));

      if (tile != block.index())
        Block::barrier();
      Block::each_thread([&](std::uint32_t thread) {
        load(thread, corner[from_side], phase, shared);
        if (tile == block.index())
          fill_tables(thread, shared);
        detail::wait_for_shared_copies();
      });
      Block::barrier();
      Block::each_thread([&](std::uint32_t thread) {
        store_chunks(thread, corner[to_side], phase, shared);
        if (per_chunk > 1 && plan.has_edges)
          store_edges(thread, corner[to_side], phase, shared);
      });
    }
  }

  WEFT_INLINE void load(std::uint32_t thread, Index corner, std::uint32_t phase, std::byte* shared) const {
#pragma nounroll
    for (std::uint32_t item = thread; item < plan.loads.count; item += block_threads) {
      detail::Digits digits = plan.loads.radix(item);
      const TileLoops::Offsets run = plan.loads.follow(digits);
      const std::uint32_t into_run = digits.next(plan.source_run_chunks) * chunk_bytes;
      const std::uint32_t start = phase + run.shared;
      const std::uint32_t lead = start % chunk_bytes;
      if (into_run >= lead + plan.source_run_bytes)
        continue;
      const Index from = corner + run.global + static_cast<std::int32_t>(into_run - lead);
      std::byte* const to = shared + swizzled(start - lead + into_run, plan.swizzle_shift);
      if (per_chunk == 1 || (from >= plan.source_begin && from + chunk_bytes <= plan.source_end)) [[likely]] {
        detail::start_shared_copy(reinterpret_cast<const std::byte*>(from), to, plan.dense_source);
        continue;
      }
#pragma nounroll
      for (Index at = std::max(from, plan.source_begin); at < std::min(from + chunk_bytes, plan.source_end); ++at)
        to[at - from] = *reinterpret_cast<const std::byte*>(at);
    }
  }

  /// Both tables count from the tile's lowest address in shared memory, so that no entry is negative there.
  WEFT_INLINE void fill_tables(std::uint32_t thread, std::byte* shared) const {
#pragma nounroll
    for (std::uint32_t row = thread; row < plan.rows.count; row += block_threads) {
      const TileLoops::Offsets offsets = plan.rows(row);
      reinterpret_cast<RowEntry*>(shared + plan.row_table)[row] = offsets.global << 16 | (plan.origin + offsets.shared);
    }
#pragma nounroll
    for (std::uint32_t entry = thread; entry < plan.segment_chunks.divisor() * per_column; entry += block_threads)
      reinterpret_cast<PlaceEntry*>(shared + plan.place_table)[entry] = static_cast<PlaceEntry>(
          plan.origin + plan.positions(entry / per_column * per_chunk + entry % per_column).shared);
  }

  struct Row {
    Index address;
    std::uint32_t base; ///< Plus the place of an element, its address in shared memory.
  };

  [[nodiscard]] WEFT_INLINE Row row_at(std::uint32_t row, Index corner, std::uint32_t phase,
                                       const std::byte* shared) const {
    const RowEntry entry = reinterpret_cast<const RowEntry*>(shared + plan.row_table)[row];
    return {corner + (entry >> 16), static_cast<std::uint16_t>(entry) + phase - plan.origin};
  }

  [[nodiscard]] WEFT_INLINE const PlaceEntry* places_of(std::uint32_t column, const std::byte* shared) const {
    return reinterpret_cast<const PlaceEntry*>(shared + plan.place_table) + std::size_t{column * per_column};
  }

  [[nodiscard]] WEFT_INLINE Word gather(const std::byte* shared, std::uint32_t address) const {
    return *reinterpret_cast<const Word*>(shared + swizzled(address, plan.swizzle_shift));
  }

  /// The elements of a run before its first chunk boundary.
  static constexpr std::uint32_t head_of(Index address) {
    return static_cast<std::uint32_t>(-address & (chunk_bytes - 1)) / sizeof(Word);
  }

  WEFT_INLINE void store_chunks(std::uint32_t thread, Index corner, std::uint32_t phase,
                                const std::byte* shared) const {
    const std::uint32_t rows_at_once = block_threads / plan.segment_chunks;
    const std::uint32_t first_row = thread / plan.segment_chunks;
    const std::uint32_t column = thread - first_row * plan.segment_chunks.divisor();
    if (first_row >= rows_at_once)
      return;

    // A thread keeps to one column, so its places change only with the alignment of the row.
    std::uint32_t places[per_chunk]{};
    std::uint32_t places_head = per_chunk;
#pragma nounroll
    for (std::uint32_t row = first_row; row < plan.rows.count; row += rows_at_once) {
      const auto [address, base] = row_at(row, corner, phase, shared);
      const std::uint32_t head = head_of(address);
      const std::uint32_t position = head + column * per_chunk;
      if (row >= plan.last_rows && position + per_chunk > plan.last_segment)
        continue;
      if (head != places_head) {
        places_head = head;
        const PlaceEntry* const entries = places_of(column, shared) + head;
        detail::each_lane<per_chunk>(per_chunk, [&](std::uint32_t lane) { places[lane] = entries[lane]; });
      }
      detail::store_repeatable(gather_chunk(shared, base, places), reinterpret_cast<Word*>(address) + position);
    }
  }

  [[nodiscard]] WEFT_INLINE auto gather_chunk(const std::byte* shared, std::uint32_t base,
                                              const std::uint32_t (&places)[per_chunk]) const {
    if constexpr (sizeof(Word) == chunk_bytes) {
      return Word::load(shared + swizzled(base + places[0], plan.swizzle_shift));
    } else {
      using Register = detail::UnsignedOfSize<std::max<std::size_t>(sizeof(Word), 4)>;
      constexpr std::uint32_t per_register = per_chunk * sizeof(Register) / chunk_bytes;
      detail::Packet<Register, per_chunk / per_register> chunk{};
      detail::each_lane<per_chunk>(per_chunk, [&](std::uint32_t lane) {
        chunk[lane / per_register] |= Register{gather(shared, base + places[lane])}
                                      << lane % per_register * 8 * sizeof(Word);
      });
      return chunk;
    }
  }

  WEFT_INLINE void store_edges(std::uint32_t thread, Index corner, std::uint32_t phase, const std::byte* shared) const {
#pragma nounroll
    for (std::uint32_t item = thread; item < plan.runs * plan.edge_elements.divisor(); item += block_threads) {
      const std::uint32_t run = item / plan.edge_elements;
      std::uint32_t position = item - run * plan.edge_elements.divisor();
      Row row = row_at(run, corner, phase, shared);
      if (const std::uint32_t head = std::min(head_of(row.address), plan.last_segment); position >= head) {
        position += (plan.last_segment - head) / per_chunk * per_chunk;
        if (position >= plan.last_segment)
          continue;
        row = row_at(plan.last_rows + run, corner, phase, shared);
      }
      const std::uint32_t column = std::min(position / per_chunk, plan.segment_chunks.divisor() - 1);
      detail::store_repeatable(gather(shared, row.base + places_of(column, shared)[position - column * per_chunk]),
                               reinterpret_cast<Word*>(row.address) + position);
    }
  }
};

template <class Word>
void copy_words(const StreamRef& stream, const detail::Loop& words) {
  if (const auto plan = plan_gpu_tiles(words)) {
    const Index blocks = std::min(Index{plan->tiles}, detail::plan_limits().launch_blocks);
    detail::launch(stream, {blocks, plan->shared_bytes}, TileKernel<Word>{*plan});
  } else {
    const Transformer<std::identity, Word, Word> copier{};
    const detail::LoopBody body = copier.template body<Gpu>();
    body.run(body.context, stream, words);
  }
}

void copy_on_gpu(const StreamRef& stream, const detail::Loop& words) {
  switch (words.element_bytes[0]) {
  case 1: return copy_words<CopyWord<1>>(stream, words);
  case 2: return copy_words<CopyWord<2>>(stream, words);
  case 4: return copy_words<CopyWord<4>>(stream, words);
  case 8: return copy_words<CopyWord<8>>(stream, words);
  default: return copy_words<CopyWord<16>>(stream, words);
  }
}

} // namespace weft
