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
  Packer(const Matrix& from, const Strips& strips, const ProductShape& shape, Index own_lines, Index own_steps)
      : matrix{from}, to{strips}, lines{own_lines}, depth{shape.depth},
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
  WEFT_INLINE void pack(const Run& run, const Factor& factor) const {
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
      if (factor.is_sign)
        each_step([&](std::uint32_t step) WEFT_INLINED { values[step] = sign_of(values[step]); });
      else if (factor.splitter > 0)
        each_step([&](std::uint32_t step)
                      WEFT_INLINED { values[step] = SecondPass::rounded(values[step], factor.splitter); });
      if (to.holds_signs()) {
        store_narrow(run, first, [&](std::uint32_t step) WEFT_INLINED { return static_cast<float>(values[step]); });
        continue;
      }
      if (double* const packed = to.at(run.batch, run.line, first); first < to.steps)
        each_step([&](std::uint32_t step) WEFT_INLINED { facts.add(packed[step * strip_lines] = values[step]); });
      if (factor.asks_last_bit)
        each_step([&](std::uint32_t step) WEFT_INLINED { facts.add_last_bit(values[step]); });
      store_squares(run, first, values, {});
    }
    note(run.batch, run.line, facts);
  }

  /// The same for all the lines of a strip, as the lanes of the host's vectors. `run` is that of the first.
  WEFT_INLINE void pack_strip(const Run& run, const Factor& factor) const {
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
      for (Index line = 0; line < strip_lines && (factor.is_sign || factor.splitter > 0); ++line)
        packed[line] = factor.is_sign ? sign_of(packed[line]) : SecondPass::rounded(packed[line], factor.splitter);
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

  WEFT_INLINE static double sign_of(double value) { return (value > 0 ? 1 : 0) - (value < 0 ? 1 : 0); }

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
        values[step] = *to.at(run.batch, run.line, first + step);
      });
      store_squares(run, first, values, scale);
    }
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

void pack_both(DynamicExecutor executor, const std::array<Packer, 2>& sides, const Factor& factor) {
  if (runs_on_host(executor))
    return run_on_host(executor, [sides, factor] {
      for (const Packer& side : sides)
        each_share_on_host({{side.threads / strip_lines, 1}, 1, 1}, side.thread_steps * strip_lines,
                           [side, factor](const Share& share)
                               WEFT_INLINED { side.pack_strip(side.run_of(share.line * strip_lines), factor); });
    });
  each_run(executor.stream(), sides,
           [factor](const Packer& side, const Packer::Run& run) WEFT_INLINED { side.pack(run, factor); });
  if (!factor.is_sign)
    each_run(executor.stream(), sides,
             [](const Packer& side, const Packer::Run& run) WEFT_INLINED { side.scale_squares(run); });
}

/// Few tiles with long sums would leave a GPU idle, so those sums are cut into parts.
Index steps_of_part(const ProductShape& shape, Index steps) {
  constexpr Index least_steps = 256;
  constexpr Index most_steps = 1 << 16; // a longer sum of squares would lose over 0.1%
  const Index tiles = shape.batches * ceil_div(shape.rows, tile_rows) * ceil_div(shape.columns, tile_columns);
  const Index parts = std::max<Index>(detail::plan_limits().filling_threads / detail::block_threads / tiles, 1);
  return round_up(std::clamp(ceil_div(steps, parts), least_steps, most_steps), stage_steps * word_squares);
}

} // namespace

TiledProduct multiply_tiles(DynamicExecutor executor, const Matrix& left, const Matrix& right,
                            const ProductShape& shape, const Factor& factor) {
  const Index steps = round_up(shape.depth, stage_steps);
  const Index rows = round_up(shape.rows, strip_lines);
  const Index columns = round_up(shape.columns, strip_lines);
  const Index lines = shape.batches * (rows + columns);
  const Index value_steps = factor.is_sign && !runs_on_host(executor) ? 0 : steps;
  const Scratch<double> values{executor, lines * value_steps};
  const Scratch<LineFacts> facts{executor, lines};
  facts.zero(executor);
  const Index square_steps = runs_on_host(executor) ? 0 : round_up(steps / word_squares, stage_steps);
  const Scratch<std::uint64_t> squares{executor, lines * square_steps};
  const auto strips_from = [&](Index line, Index count) -> Strips {
    return {{values.data() + line * value_steps, count / strip_lines, steps},
            {squares.data() + line * square_steps, count / strip_lines, square_steps},
            facts.data() + line};
  };
  const Strips of_rows = strips_from(0, rows);
  const Strips of_columns = strips_from(shape.batches * rows, columns);

  constexpr Index most_stages = 32;
  const Index thread_steps =
      stage_steps * (runs_on_host(executor)
                         ? most_stages
                         : std::clamp<Index>(cells_per_thread({lines, steps}) / stage_steps, 1, most_stages));
  pack_both(executor,
            {Packer{left, of_rows, shape, shape.rows, thread_steps},
             Packer{right, of_columns, shape, shape.columns, thread_steps}},
            factor);

  const Index part_steps = steps_of_part(shape, steps);
  const Index parts = ceil_div(steps, part_steps);
  const OwnedPlanes planes{executor, shape.batches, rows, columns, parts};
  const PanelProduct product{of_rows, of_columns, planes, 2 * planes.cells, part_steps};
  if (runs_on_host(executor))
    run_on_host(executor, [product, batches = shape.batches, parts] { multiply_on_cpu(product, batches, parts); });
  else
    multiply_on_gpu(executor.stream(), product, shape.batches, parts);
  if (parts > 1)
    each_number(executor, planes.cells,
                [product, parts, by_columns = Divider{columns}, by_rows = Divider{rows}](Index cell) {
                  if (product.left.holds_signs()) {
                    for (Index part = 1; part < parts; ++part)
                      product.result.sums[cell] += product.result.sums[part * product.part_cells + cell];
                    return;
                  }
                  SumOfProducts total = product.result[cell];
                  for (Index part = 1; part < parts; ++part) {
                    const SumOfProducts more = product.result[part * product.part_cells + cell];
                    total = {total.sum + more.sum, total.squares + more.squares, total.count};
                  }
                  const auto [line, column] = by_columns(cell);
                  const auto [batch, row] = by_rows(line);
                  product.result.set(cell, total);
                  product.mend(batch, row, column);
                });
  return {planes, product, values, facts};
}

} // namespace weft
