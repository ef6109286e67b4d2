module;
#include <weft/attributes.hpp>
#include <weft/kernel_stubs.hpp>
module weft.reference;
import weft.prelude.standard;
import weft.kernel;
import :inputs;
import :lines;
import :panels;
import :products;

namespace weft {
namespace {

using detail::each_lane;

/// Packs one matrix. A thread takes some steps of a line.
struct Packer {
  Packer(const Matrix& from, const Strips& strips, const Factor& own_factor, const ProductShape& shape, Index own_lines,
         Index own_steps)
      : matrix{from}, to{strips}, factor{own_factor}, lines{own_lines}, depth{shape.depth},
        padded_steps{std::max(to.steps, to.squares.steps * word_squares)}, thread_steps{own_steps},
        by_runs{ceil_div(padded_steps, thread_steps)}, by_strips{to.strips},
        threads{shape.batches * to.strips * ceil_div(padded_steps, thread_steps) * strip_lines} {}

  using Stage = std::array<double, stage_steps>;

  struct Run {
    Index batch;
    Index line;
    Index begin;
    Index end;
  };

  [[nodiscard]] WEFT_INLINE Run run_of(Index thread) const {
    const auto [rest, run] = by_runs(thread / strip_lines);
    const auto [batch, strip] = by_strips(rest);
    return {batch, strip * strip_lines + thread % strip_lines, run * thread_steps,
            std::min((run + 1) * thread_steps, padded_steps)};
  }

  /// The squares are not scaled yet.
  WEFT_INLINE void pack(const Run& run) const {
    const Index own_depth = run.line < lines ? depth : 0;
    const Index start = run.line < lines ? matrix.batch[run.batch] + matrix.line[run.line] : 0;
    const auto each_step = [](const auto& function) WEFT_INLINED { each_lane<stage_steps>(stage_steps, function); };
    LineFacts facts;
#pragma nounroll
    for (Index first = run.begin; first < run.end; first += stage_steps) {
      Stage values{};
      if (first < own_depth)
        values = matrix.load<stage_steps>(start, first, 1, own_depth - 1);
      if (const Index count = own_depth - first; count < stage_steps) [[unlikely]]
        each_step([&](std::uint32_t step) WEFT_INLINED { values[step] = step < count ? values[step] : 0; });
      if (factor.changes_values())
        each_step([&](std::uint32_t step) WEFT_INLINED { values[step] = factor(values[step]); });
      if (to.is_rough) {
        store_narrow(run, first, [&](std::uint32_t step) WEFT_INLINED { return static_cast<float>(values[step]); });
        continue;
      }
      if (first < to.steps)
        store_values(run, first, values);
      each_step([&](std::uint32_t step) WEFT_INLINED { facts.add(values[step]); });
      if (factor.asks_last_bit)
        each_step([&](std::uint32_t step) WEFT_INLINED { facts.add_last_bit(values[step]); });
      store_squares(run, first, values, {});
    }
    note(run.batch, run.line, facts);
  }

  /// The same for all the lines of a strip, as the lanes of the host's vectors. `run` is that of the first.
  WEFT_INLINE void pack_strip(const Run& run) const {
    const Index own_lines = std::min(lines - run.line, +strip_lines);
    Index starts[strip_lines];
    for (Index line = 0; line < strip_lines; ++line)
      starts[line] = matrix.batch[run.batch] + matrix.line[run.line + std::min(line, own_lines - 1)];
    std::uint32_t nonzero[strip_lines]{};
    std::uint32_t largest[strip_lines]{};
    std::uint32_t smallness[strip_lines]{};
    for (Index step = run.begin; step < run.end; ++step) {
      double* const packed = to.at(run.batch, run.line, step);
      const Index offset = matrix.step[std::min(step, depth - 1)];
#pragma unroll
      for (Index line = 0; line < strip_lines; ++line)
        packed[line] = matrix.input.value(starts[line] + offset);
      for (Index line = step < depth ? own_lines : 0; line < strip_lines; ++line)
        packed[line] = 0;
      for (Index line = 0; line < strip_lines && factor.changes_values(); ++line)
        packed[line] = factor(packed[line]);
      WEFT_VECTORISE_ON_HOST
      for (Index line = 0; line < strip_lines; ++line) {
        LineFacts facts{nonzero[line], largest[line], smallness[line]};
        facts.add(packed[line]);
        nonzero[line] = facts.nonzero;
        largest[line] = facts.largest;
        smallness[line] = facts.smallness;
      }
    }
    for (Index line = 0; line < own_lines; ++line) {
      LineFacts facts{nonzero[line], largest[line], smallness[line]};
      for (Index step = run.begin; factor.asks_last_bit && step < run.end; ++step)
        facts.add_last_bit(*to.at(run.batch, run.line + line, step));
      note(run.batch, run.line + line, facts);
    }
  }

  WEFT_INLINE void note(Index batch, Index line, const LineFacts& facts) const {
    if (facts.nonzero == 0)
      return;
    LineFacts& all = *to.facts_of(batch, line);
    atomic_add(&all.nonzero, facts.nonzero);
    detail::raise_atomically(all.largest, facts.largest);
    detail::raise_atomically(all.smallness, facts.smallness);
    detail::raise_atomically(all.fineness, facts.fineness);
  }

  WEFT_INLINE void scale_squares(const Run& run) const {
    const LineScale scale{*to.facts_of(run.batch, run.line)};
    for (Index first = run.begin; first < std::min(run.end, to.steps) && !scale.is_one(); first += stage_steps) {
      Stage values;
      each_lane<stage_steps>(stage_steps, [&](std::uint32_t step) WEFT_INLINED {
        values[step] = to.value(run.batch, run.line, first + step);
      });
      store_squares(run, first, values, scale);
    }
  }

  WEFT_INLINE void store_values(const Run& run, Index first, const Stage& values) const {
    constexpr std::uint32_t half = stage_steps / 2;
    if (FloatPair* const pairs = to.pairs().at(run.batch, run.line, first / 2); to.is_paired)
      each_lane<half>(half, [&](std::uint32_t step) WEFT_INLINED {
        pairs[step * strip_lines] =
            FloatPair{static_cast<float>(values[step]), static_cast<float>(values[step + half])};
      });
    else
      each_lane<stage_steps>(stage_steps, [&, words = to.at(run.batch, run.line, first)](std::uint32_t step)
                                              WEFT_INLINED { words[step * strip_lines] = values[step]; });
  }

  WEFT_INLINE void store_squares(const Run& run, Index first, const Stage& values, const LineScale& scale) const {
    store_narrow(run, first, [&](std::uint32_t step) WEFT_INLINED { return scale.square_of(values[step]); });
  }

  WEFT_INLINE void store_narrow(const Run& run, Index first, const auto& value_at) const {
    const auto pair = [&](std::uint32_t step) WEFT_INLINED -> std::uint64_t {
      return detail::narrowed_pair<BFloat16>(value_at(step), value_at(step + 1));
    };
    std::uint64_t* const words = to.squares.at(run.batch, run.line, first / word_squares);
    words[0] = pair(0) | pair(2) << 32;
    words[strip_lines] = pair(4) | pair(6) << 32;
  }

  Matrix matrix;
  Strips to;
  Factor factor;
  Index lines;
  Index depth;
  Index padded_steps;
  Index thread_steps;
  Divider by_runs;
  Divider by_strips;
  Index threads;
};

/// Calls `visit(side, run)` for the runs of both sides. A block keeps to one, so its threads share what they know of
/// it.
template <class Visit>
struct RunKernel {
  [[maybe_unused]] static constexpr std::uint32_t resident_blocks = detail::usual_blocks;

  std::array<Packer, 2> sides;
  Visit visit;
  Index left_blocks = ceil_div(sides[0].threads, Index{detail::block_threads});

  WEFT_INLINE void operator()(const detail::Block& block) const {
    const bool is_right = block.index() >= left_blocks;
    const Packer& side = sides[is_right ? 1 : 0];
    detail::Block::each_thread([&](std::uint32_t thread) WEFT_INLINED {
      if (const Index number = (block.index() - (is_right ? left_blocks : 0)) * detail::block_threads + thread;
          number < side.threads)
        visit(side, side.run_of(number));
    });
  }
};

void each_run(const StreamRef& stream, const std::array<Packer, 2>& sides, const auto& visit) {
  const RunKernel kernel{sides, visit};
  detail::launch(stream, {kernel.left_blocks + ceil_div(sides[1].threads, Index{detail::block_threads})}, kernel);
}

void pack_both(DynamicExecutor executor, const std::array<Packer, 2>& sides) {
  if (runs_on_host(executor))
    return run_on_host(executor, [sides] {
      for (const Packer& side : sides)
        each_share_on_host({{side.threads / strip_lines, 1}, 1, 1}, side.thread_steps * strip_lines,
                           [side]<int>(const Share& share)
                               WEFT_INLINED { side.pack_strip(side.run_of(share.line * strip_lines)); });
    });
  each_run(executor.stream(), sides, [](const Packer& side, const Packer::Run& run) WEFT_INLINED { side.pack(run); });
  if (!sides[0].to.is_rough || !sides[1].to.is_rough)
    each_run(executor.stream(), sides,
             [](const Packer& side, const Packer::Run& run) WEFT_INLINED { side.scale_squares(run); });
}

/// Few tiles with long sums would leave a GPU idle, so those sums are cut into parts.
Index steps_of_part(const ProductShape& shape) {
  constexpr Index least_steps = 256;
  constexpr Index most_steps = 1 << 16; // a longer sum of squares would lose over 0.1%
  const Index tiles = shape.batches * ceil_div(shape.rows, tile_rows) * ceil_div(shape.columns, tile_columns);
  const Index parts = std::max<Index>(detail::plan_limits().filling_threads / detail::block_threads / tiles, 1);
  return round_up(std::clamp(ceil_div(shape.depth, parts), least_steps, most_steps), row_steps);
}

/// Returns a product's memory, with so many planes for each part, once it has queued the tiles.
template <class Product>
std::pair<OwnedPlanes, Product> multiply(DynamicExecutor executor, const auto& left, const Strips& right, Index batches,
                                         Index planes) {
  const Index part_steps = steps_of_part({batches, left.lines(), right.lines(), right.steps});
  const Index parts = std::max<Index>(ceil_div(right.steps, part_steps), 1);
  const OwnedPlanes owned{executor, batches, round_up(left.lines(), strip_lines), right.lines(), planes * parts};
  const Product product{{owned, planes * owned.cells, part_steps, parts, batches}, left, right};
  if (runs_on_host(executor))
    run_on_host(executor, [product] { multiply_on_cpu(product); });
  else
    multiply_on_gpu(executor.stream(), product);
  return {owned, product};
}

void add_parts(DynamicExecutor executor, const PartedSums& sums, Index cells) {
  each_number(executor, sums.parts > 1 ? cells : 0, [sums](Index cell) {
    double total = sums.result.sums[cell];
    for (Index part = 1; part < sums.parts; ++part)
      total += sums.result.sums[part * sums.part_cells + cell];
    sums.result.sums[cell] = total;
  });
}

} // namespace

Panels::Panels(DynamicExecutor executor, const std::array<Matrix, 2>& matrices, const ProductShape& shape,
               const std::array<Factor, 2>& factors) {
  const bool is_on_host = runs_on_host(executor);
  // Rounding may take a value past the range of `float`.
  const auto may_pair = [&](std::size_t side) {
    return factors[side].may_pair && factors[side].splitter == 0 && matrices[side].input.holds_floats();
  };
  const bool is_paired = !is_on_host && may_pair(0) && may_pair(1);
  const Index word_steps = is_paired ? 2 : 1;
  const Index steps = round_up(shape.depth, stage_steps * word_steps);
  const Index square_steps = is_on_host ? 0 : round_up(steps / word_squares, stage_steps);
  const std::array strips{ceil_div(shape.rows, strip_lines), ceil_div(shape.columns, strip_lines)};
  const auto lines_of = [&](std::size_t side) { return shape.batches * strips[side] * strip_lines; };
  const auto values_of = [&](std::size_t side) {
    return factors[side].is_rough && !is_on_host ? 0 : lines_of(side) * steps / word_steps;
  };
  const Index lines = lines_of(0) + lines_of(1);
  values = {executor, values_of(0) + values_of(1)};
  squares = {executor, lines * square_steps};
  facts = {executor, lines};
  facts.zero(executor);
  for (const Index side : {0, 1})
    sides[side] = {{values.data() + side * values_of(0), strips[side], steps},
                   {squares.data() + side * lines_of(0) * square_steps, strips[side], square_steps},
                   facts.data() + side * lines_of(0),
                   factors[side].is_rough,
                   is_paired};

  constexpr Index most_stages = 32;
  const Index thread_steps =
      stage_steps *
      (is_on_host ? most_stages : std::clamp<Index>(cells_per_thread({lines, steps}) / stage_steps, 1, most_stages));
  if (steps > 0)
    pack_both(executor, {Packer{matrices[0], sides[0], factors[0], shape, shape.rows, thread_steps},
                         Packer{matrices[1], sides[1], factors[1], shape, shape.columns, thread_steps}});
}

TiledProduct multiply_tiles(DynamicExecutor executor, const Matrix& left, const Matrix& right,
                            const ProductShape& shape, const Factor& factor) {
  const Panels panels{executor, {left, right}, shape, {factor, factor}};
  const auto [planes, product] =
      multiply<PanelProduct>(executor, panels.sides[0], panels.sides[1], shape.batches, factor.is_rough ? 1 : 2);
  if (factor.is_rough)
    add_parts(executor, product, planes.cells);
  else if (product.parts > 1)
    each_number(executor, planes.cells,
                [all = product, by_columns = Divider{product.right.lines()},
                 by_rows = Divider{product.left.lines()}](Index cell) {
                  SumOfProducts total = all.result[cell];
                  for (Index part = 1; part < all.parts; ++part) {
                    const SumOfProducts more = all.result[part * all.part_cells + cell];
                    total = {total.sum + more.sum, total.squares + more.squares, total.count};
                  }
                  const auto [line, column] = by_columns(cell);
                  const auto [batch, row] = by_rows(line);
                  all.result.set(cell, total);
                  all.mend(batch, row, column);
                });
  return {planes, product, panels};
}

template <class Word>
OwnedPlanes multiply_rows(DynamicExecutor executor, const WordRows<Word>& left, const Strips& right, Index batches) {
  const auto [plane, product] = multiply<RowProduct<Word>>(executor, left, right, batches, 1);
  add_parts(executor, product, plane.cells);
  return plane;
}

template OwnedPlanes multiply_rows(DynamicExecutor, const WordRows<double>&, const Strips&, Index);
template OwnedPlanes multiply_rows(DynamicExecutor, const WordRows<BFloat16>&, const Strips&, Index);

} // namespace weft
