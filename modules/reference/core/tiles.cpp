// The references' matrix product on a GPU. The sums and the squares are two products of one form: of strips of words.
module;
#include <weft/attributes.hpp>
#include <weft/kernel_stubs.hpp>
module weft.reference;
import weft.prelude.standard;
import weft.kernel;
import :lines;
import :panels;
import :products;

namespace weft {
namespace {

using detail::each_lane;

constexpr std::uint32_t row_strips = tile_rows / strip_lines;
constexpr std::uint32_t block_strips = row_strips + tile_columns / strip_lines;
constexpr std::uint32_t strip_words = strip_lines * stage_steps; // of a stage
constexpr std::uint32_t stage_bytes = block_strips * strip_words * sizeof(double);
constexpr std::uint32_t stages = 4;

/// What a thread has of the product of a strip with half of another: two rows, and two columns.
template <class Sum>
using Cells = std::array<Sum, 4>;

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
/// A thread brings its two rows, and one column, at the steps `lane % 4` and four later. The units round as a chain of
/// fused multiply-adds does.
WEFT_INLINE void multiply_on_units(Cells<double>& c, const double (&a)[2][2], const double (&b)[2]) {
#if __CUDA_ARCH__ >= 900
  asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+d"(c[0]), "+d"(c[1]), "+d"(c[2]), "+d"(c[3])
      : "d"(a[0][0]), "d"(a[0][1]), "d"(a[1][0]), "d"(a[1][1]), "d"(b[0]), "d"(b[1]));
#else
#pragma unroll
  for (int quarter = 0; quarter < 4; ++quarter)
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(c[quarter % 2 * 2]), "+d"(c[quarter % 2 * 2 + 1])
        : "d"(a[quarter / 2][quarter % 2]), "d"(b[quarter / 2]));
#endif
}

WEFT_INLINE void multiply_on_units(Cells<double>& c, const FloatPair (&a)[2][2], const FloatPair (&b)[2]) {
#pragma unroll
  for (int stage = 0; stage < 2; ++stage) {
    const double rows[2][2] = {{a[stage][0][0], a[stage][1][0]}, {a[stage][0][1], a[stage][1][1]}};
    const double column[2] = {b[stage][0], b[stage][1]};
    multiply_on_units(c, rows, column);
  }
}

WEFT_INLINE void multiply_on_units(Cells<float>& c, const std::uint64_t (&a)[2][2], const std::uint64_t (&b)[2]) {
  const auto half = [](std::uint64_t word, int which) { return static_cast<std::uint32_t>(word >> 32 * which); };
#pragma unroll
  for (int step = 0; step < 2; ++step)
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, "
        "%2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(half(a[step][0], 0)), "r"(half(a[step][1], 0)), "r"(half(a[step][0], 1)), "r"(half(a[step][1], 1)),
          "r"(half(b[step], 0)), "r"(half(b[step], 1)));
}
#else
WEFT_INLINE double multiply_add(double a, double b, double sum) { return detail::fused(a, b, sum); }

WEFT_INLINE float multiply_add(std::uint64_t a, std::uint64_t b, float sum) {
  each_lane<word_squares>(word_squares, [&](std::uint32_t at) WEFT_INLINED {
    const auto square = [&](std::uint64_t word) {
      return std::bit_cast<float>(static_cast<std::uint32_t>(word >> 16 * at) << 16);
    };
    sum += square(a) * square(b);
  });
  return sum;
}
#endif

enum class Values : std::uint8_t { doubles, pairs, rough };

/// A block takes a tile, and 32 of its threads two strips of each side.
template <class Product, Values Kind = Values::doubles>
struct TileKernel : Product {
  using Product::left, Product::right, Product::result, Product::part_cells, Product::part_steps;
  [[maybe_unused]] static constexpr std::uint32_t resident_blocks = 2;
  /// Neighbouring blocks take so many tiles of a column, and then share their strips in the cache.
  static constexpr Index band = 16;

  Index row_blocks;
  Divider by_blocks_of_batch;
  Divider by_blocks_of_band;
  Divider by_batches;

  struct Place {
    Index part;
    Index batch;
    Index row; ///< The first of the block's.
    Index column;
    std::uint32_t thread;

    /// The first of the block's strips that are the thread's. A tile that is half empty, in either direction, still
    /// gives work to each quarter of a multiprocessor.
    [[nodiscard]] WEFT_INLINE std::uint32_t own_rows() const { return thread / 128 * 2; }
    [[nodiscard]] WEFT_INLINE std::uint32_t own_columns() const { return (thread / 32 + own_rows()) % 4 * 2; }

    /// Of the cells of one of its eight `Cells`.
    [[nodiscard]] WEFT_INLINE Index first_row(std::uint32_t cells) const {
      return row + (own_rows() + cells / 4) * strip_lines + thread % 32 / 4 * 2;
    }
    [[nodiscard]] WEFT_INLINE Index first_column(std::uint32_t cells) const {
      return column + own_columns() * strip_lines + cells % 4 * 8 + thread % 4 * 2;
    }
  };

  [[nodiscard]] WEFT_INLINE Place place_of(Index block, std::uint32_t thread) const {
    const auto [outer, tile] = by_blocks_of_batch(block);
    const auto [part, batch] = by_batches(outer);
    const auto [bands, in_band] = by_blocks_of_band(tile);
    const auto height = static_cast<std::uint32_t>(std::min(+band, row_blocks - bands * band));
    const auto within = static_cast<std::uint32_t>(in_band);
    return {part, batch, (bands * band + within % height) * tile_rows, within / height * tile_columns, thread};
  }

  WEFT_INLINE void operator()(const detail::Block& block) const {
    detail::Block::each_thread([&](std::uint32_t thread) {
      const Place place = place_of(block.index(), thread);
      const Index first_cell =
          place.part * part_cells + result.start(place.batch, place.first_row(0)) + place.first_column(0);
      const auto each_pair = [&](double* plane, const auto& value_of) WEFT_INLINED {
        each_lane<16>(16, [&](std::uint32_t at) WEFT_INLINED {
          if (exists(place, at / 4 * 2))
            detail::Packet<double, 2>{value_of(2 * at), value_of(2 * at + 1)}.store(
                plane + first_cell + (at / 8 * strip_lines + at % 2) * result.row_stride + at / 2 % 4 * 8);
        });
      };
      const auto sum_up = [&]<class Sum>(Sum, const auto& a, const auto& b, Index steps) WEFT_INLINED {
        Cells<Sum> sums[8]{};
        multiply(place, a, b, steps, block.shared(), sums);
        each_pair(result.sums, [&](std::uint32_t at) WEFT_INLINED -> double { return sums[at / 4][at % 4]; });
      };
      if constexpr (std::same_as<Product, RowProduct<BFloat16>>)
        sum_up(
            0.0F,
            WordRows<std::uint64_t>{reinterpret_cast<std::uint64_t*>(left.words), left.rows, left.steps / word_squares},
            right.squares, part_steps / word_squares);
      else if constexpr (Kind == Values::pairs)
        sum_up(0.0, left.pairs(), right.pairs(), part_steps / 2);
      else if constexpr (Kind == Values::rough)
        sum_up(0.0F, left.squares, right.squares, part_steps / word_squares);
      else
        sum_up(0.0, left, right, part_steps);

      if constexpr (std::same_as<Product, PanelProduct> && Kind != Values::rough) {
        Cells<float> squares[8]{};
        multiply(place, left.squares, right.squares, part_steps / word_squares, block.shared(), squares);
        // Each is loaded before the first store, which a load would have to wait for.
        LineSize rows[4];
        LineSize columns[8];
        const auto size_of_line = [&](const Strips& side, Index line) WEFT_INLINED {
          return LineSize{*side.facts_of(place.batch, std::min(line, side.lines() - 1))};
        };
        each_lane<4>(4, [&](std::uint32_t at)
                            WEFT_INLINED { rows[at] = size_of_line(left, place.first_row(at / 2 * 4) + at % 2); });
        each_lane<8>(8, [&](std::uint32_t at)
                            WEFT_INLINED { columns[at] = size_of_line(right, place.first_column(at / 2) + at % 2); });
        std::uint32_t doubtful = 0;
        each_pair(result.squares, [&](std::uint32_t at) WEFT_INLINED {
          doubtful |= this->must_be_mended(squares[at / 4][at % 4]) ? 1U << at : 0;
          return rows[at / 16 * 2 + at / 2 % 2].unscaled(squares[at / 4][at % 4], columns[at / 4 % 4 * 2 + at % 2]);
        });
        for (; doubtful != 0; doubtful &= doubtful - 1) {
          const std::uint32_t at = std::countr_zero(doubtful);
          this->mend(place.batch, place.first_row(at / 4) + at % 4 / 2, place.first_column(at / 4) + at % 2);
        }
      }
    });
  }

  [[nodiscard]] WEFT_INLINE bool exists(const Place& place, std::uint32_t cells) const {
    return (place.first_row(cells) & -strip_lines) < left.lines() && place.first_column(cells) < right.lines();
  }

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  /// Returns where a stage in shared memory has a word of a strip. The lanes then read from all banks.
  [[nodiscard]] WEFT_INLINE static std::uint32_t swizzled(std::uint32_t step, std::uint32_t line) {
    return step * strip_lines + (line ^ step % 4 * 4);
  }
  /// The same for a strip of `WordRows`.
  [[nodiscard]] WEFT_INLINE static std::uint32_t swizzled_in_rows(std::uint32_t step, std::uint32_t line) {
    return (line * stage_steps + step) ^ line / 2 % 4 * 4;
  }

  template <class Left, class Word, class Sum>
  WEFT_INLINE void multiply(const Place& place, const Left& a, const WordStrips<Word>& b, Index steps,
                            std::byte* shared, Cells<Sum> (&cells)[8]) const {
    constexpr std::uint32_t copies = block_strips / 4;
    const std::uint32_t thread = place.thread;
    constexpr bool has_rows = Left::step_stride == 1;
    // Lines past the end repeat the last row, or the last strip.
    const auto in_strip = [&](const WordStrips<Word>& side, Index first) WEFT_INLINED {
      return side.at(place.batch, std::min(first + thread / 64 * strip_lines, side.lines() - strip_lines),
                     place.part * steps) +
             thread % 64 * 2;
    };
    const Word* sources[copies];
    if constexpr (has_rows)
      sources[0] =
          a.at(place.batch, std::min(place.row + thread / 4, a.lines() - 1), place.part * steps) + thread % 4 * 2;
    else
      sources[0] = in_strip(a, place.row);
    each_lane<copies - 1>(copies - 1, [&](std::uint32_t copy) WEFT_INLINED {
      sources[copy + 1] = in_strip(b, place.column + copy * 4 * strip_lines);
    });
    const auto count = static_cast<std::uint32_t>(std::min(steps, b.steps - place.part * steps) / stage_steps);
    Word* const words = reinterpret_cast<Word*>(shared);
    const auto fetch = [&](std::uint32_t number) WEFT_INLINED {
      Word* const stage = words + number % stages * block_strips * strip_words;
      each_lane<copies>(number < count ? copies : 0, [&](std::uint32_t copy) WEFT_INLINED {
        const bool is_row = has_rows && copy == 0;
        Word* const to =
            stage + (is_row ? swizzled_in_rows(thread % 4 * 2, thread / 4) : swizzled(thread / 8, thread % 8 * 2));
        detail::start_shared_copy(
            reinterpret_cast<const std::byte*>(sources[copy] + number * (is_row ? stage_steps : strip_words)),
            reinterpret_cast<std::byte*>(to + copy * 4 * strip_words), false);
      });
      __nvvm_cp_async_commit_group();
    };
    each_lane<stages - 1>(stages - 1, fetch);

    const bool has_work = exists(place, 0);
    const std::uint32_t step = thread % 4;
    const std::uint32_t line = thread % 32 / 4;
#pragma nounroll
    for (std::uint32_t number = 0; number < count; ++number) {
      __nvvm_cp_async_wait_group(stages - 2);
      detail::Block::barrier();
      fetch(number + stages - 1);
      if (!has_work)
        continue;
      const Word* const stage = words + number % stages * block_strips * strip_words;
      const Word* const of_rows = stage + place.own_rows() * strip_words;
      const Word* const of_columns = stage + (row_strips + place.own_columns()) * strip_words;
      Word rows[2][2][2];
      each_lane<4>(4, [&](std::uint32_t at) WEFT_INLINED {
        Word(&own)[2] = rows[at / 2][at % 2];
        if constexpr (has_rows) {
          own[0] = of_rows[at / 2 * strip_words + swizzled_in_rows(step + at % 2 * 4, 2 * line)];
          own[1] = of_rows[at / 2 * strip_words + swizzled_in_rows(step + at % 2 * 4, 2 * line + 1)];
        } else {
          const auto pair = detail::Packet<Word, 2>::load(of_rows + swizzled(step, 2 * line) + at * strip_words / 2);
          own[0] = pair[0];
          own[1] = pair[1];
        }
      });
      each_lane<4>(4, [&](std::uint32_t at) WEFT_INLINED {
        const Word* const own = of_columns + at / 2 * strip_words + swizzled(step, at % 2 * 8 + line);
        const Word column[2] = {own[0], own[strip_words / 2]};
        multiply_on_units(cells[at], rows[0], column);
        multiply_on_units(cells[4 + at], rows[1], column);
      });
    }
    detail::Block::barrier(); // before the next product fills the stages
  }
#else
  /// The strips are read straight from the caches: an instruction on doubles takes long enough to hide that.
  template <class Left, class Word, class Sum>
  WEFT_INLINE void multiply(const Place& place, const Left& a, const WordStrips<Word>& b, Index steps,
                            std::byte* /*shared*/, Cells<Sum> (&cells)[8]) const {
    if (!exists(place, 0))
      return;
    const auto first_of = [&](const auto& side, Index line) WEFT_INLINED {
      return side.at(place.batch, line < side.lines() ? line : 0, place.part * steps);
    };
    const Word* const rows[4] = {first_of(a, place.first_row(0)), first_of(a, place.first_row(0) + 1),
                                 first_of(a, place.first_row(4)), first_of(a, place.first_row(4) + 1)};
    const Word* const columns[2] = {first_of(b, place.first_column(0)), first_of(b, place.first_column(2))};
    constexpr bool is_paired = std::same_as<Word, FloatPair>;
    const auto factor = [](const Word* line, Index step, [[maybe_unused]] Index stride) WEFT_INLINED {
      if constexpr (is_paired)
        return paired_step(line, step);
      else
        return line[step * stride];
    };
    const Index end = std::min(steps, b.steps - place.part * steps) * (is_paired ? 2 : 1);
#pragma nounroll
    for (Index step = 0; step < end; ++step)
      each_lane<32>(32, [&](std::uint32_t at) WEFT_INLINED {
        Sum& sum = cells[at / 4][at % 4];
        sum = multiply_add(factor(rows[at / 16 * 2 + at / 2 % 2], step, Left::step_stride),
                           factor(columns[at / 8 % 2] + at / 4 % 2 * 8 + at % 2, step, strip_lines), sum);
      });
  }
#endif
};

} // namespace

template <class Product>
void multiply_on_gpu(const StreamRef& stream, const Product& product) {
  const Index row_blocks = ceil_div(product.left.lines(), tile_rows);
  const Index column_blocks = ceil_div(product.right.lines(), tile_columns);
  const auto launch = [&]<class Kernel>(std::type_identity<Kernel>) {
    detail::launch(stream, {product.parts * product.batches * row_blocks * column_blocks, stages * stage_bytes},
                   Kernel{product, row_blocks, Divider{row_blocks * column_blocks},
                          Divider{Kernel::band * column_blocks}, Divider{product.batches}});
  };
  if constexpr (std::same_as<Product, PanelProduct>) {
    if (product.left.is_rough)
      return launch(std::type_identity<TileKernel<Product, Values::rough>>{});
    if (product.left.is_paired)
      return launch(std::type_identity<TileKernel<Product, Values::pairs>>{});
  }
  launch(std::type_identity<TileKernel<Product>>{});
}

template void multiply_on_gpu(const StreamRef&, const PanelProduct&);
template void multiply_on_gpu(const StreamRef&, const RowProduct<double>&);
template void multiply_on_gpu(const StreamRef&, const RowProduct<BFloat16>&);

} // namespace weft
