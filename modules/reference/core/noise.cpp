module;
#include <weft/attributes.hpp>
#include <weft/kernel_stubs.hpp>
module weft.reference;
import weft.prelude.standard;
import weft.kernel;
import :inexact;
import :lines;

namespace weft {
namespace {

using detail::Deviation, detail::DynamicTensor, detail::DynamicView, detail::noisy_runs, detail::NoisyResult;

/// A bound is so many spreads. Pooled over rows, 10^8 elements needed 6.4.
constexpr double spreads_in_bound = 8;
/// The standard deviation of rounding to nearest, as a share of its worst case.
constexpr double rounding_deviation = 0.425;
/// The rest of a step's bound becomes three noises of this size: each element's own, a common scale and a common shift.
constexpr double common_deviation = 0.2;

/// SplitMix64's finaliser (Steele, Lea and Flood, 2014).
WEFT_INLINE std::uint64_t mixed(std::uint64_t key, std::uint64_t number) {
  std::uint64_t bits = key + (number + 1) * 0x9e37'79b9'7f4a'7c15;
  bits = (bits ^ bits >> 30) * 0xbf58'476d'1ce4'e5b9;
  bits = (bits ^ bits >> 27) * 0x94d0'49bb'1331'11eb;
  return bits ^ bits >> 31;
}

/// The sum of four uniform values, with mean 0 and deviation 1. It has the same bits everywhere.
WEFT_INLINE double nearly_normal(std::uint64_t bits) {
  const auto sum = static_cast<double>((bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48));
  return (sum - 2 * 0xffff) * (1.7320508075688772 / 0x1p16);
}

/// What all elements share in one run.
struct RunNoise {
  /// Steps that share their noise would cancel it in a difference, so the key comes from a few of the step's values.
  WEFT_INLINE RunNoise(const double* values, Index count, int run) {
    for (const Index at : {Index{0}, count / 3, count - 1})
      key = mixed(key, std::bit_cast<std::uint64_t>(values[at]));
    stretch = 1 + static_cast<double>((run + (key & 0xff)) % noisy_runs * 256 + (key >> 56)) / (256 * noisy_runs);
    key = mixed(key, run);
    scale = nearly_normal(mixed(key, -2));
    shift = nearly_normal(mixed(key, -3));
  }

  /// Rounds on a grid that differs from run to run. Equal values then err alike, as they do in a kernel.
  [[nodiscard]] WEFT_INLINE double rounded(double value, const detail::NumberGrid& grid) const {
    return grid.rounded(value * stretch) / stretch;
  }

  std::uint64_t key = 0;
  double stretch; ///< The runs share the range from 1 to 2 evenly.
  double scale;
  double shift;
};

struct Squares {
  double sum = 0;
};

WEFT_INLINE double mean_square(const Deviation* deviations, Index count, Index at) {
  double sum = 0;
  for (Index cell = at; cell < noisy_runs * count; cell += count)
    sum += deviations[cell].value() * deviations[cell].value();
  return sum / noisy_runs;
}

/// Short rows are too few samples, so then the whole tensor is one.
Lines pooled_lines(const DynamicView& values) {
  constexpr Index shortest_row = 16;
  const Index length = values.rank() > 0 && values.shape.back() >= shortest_row ? values.shape.back() : values.numel();
  return {length > 0 ? values.numel() / length : 0, length};
}

} // namespace

DynamicTensor detail::noisy_values(DynamicExecutor executor, const DynamicReference& reference, int run) {
  const DynamicTensor noisy{reference.values.view(), scratch_space(executor)};
  const ResultWriter from = reference.writer(false);
  const double truncation = from.model.truncates_output ? from.model.output : 0;
  NumberGrid grid = grid_of(from.model.output_type);
  grid.unit = from.model.output; // it may have fewer digits than its type, or truncate
  each_cell(executor, {1, from.count},
            [=, to = noisy.view().data<double>(), inner_unit = reference.other_form ? from.model.input : 0](Index) {
              return [&, noise = RunNoise{from.values, from.count, run}](Index at) {
                const double exact = from.values[at];
                if (!(size(exact) < infinity)) {
                  to[at] = exact;
                  return;
                }
                const ErrorBound own = from.parts[at].of(from.bounds[at]);
                const double common = common_deviation * (own.total - own.scattered + truncation * size(exact));
                const double scattered = rounding_deviation * (own.scattered + inner_unit * size(exact));
                const double earlier = from.deviations != nullptr ? from.deviations[run * from.count + at].value() : 0;
                const double value = exact + earlier + (common + scattered) * nearly_normal(mixed(noise.key, at)) +
                                     common * (noise.shift + (exact < 0 ? -noise.scale : noise.scale));
                to[at] = value == exact && grid.rounded(exact) == exact ? exact : noise.rounded(value, grid);
              };
            });
  return noisy;
}

DynamicTensor detail::extreme_values(DynamicExecutor executor, const DynamicReference& reference, bool upper) {
  const DynamicTensor extreme{reference.values.view(), scratch_space(executor)};
  const ResultWriter from = reference.writer(false);
  each_element(
      executor, from.count,
      [=, to = extreme.view().data<double>(), inner_unit = reference.other_form ? from.model.input : 0](Index at) {
        const double exact = from.values[at];
        // Every bound has room for underflow, which would take each exact zero over a step at zero.
        const bool is_exact = !(size(exact) < infinity) || (exact == 0 && from.bounds[at] <= from.model.underflow);
        const double distance = is_exact ? 0 : from.bounds[at] + inner_unit * size(exact);
        to[at] = upper ? exact + distance : exact - distance;
      });
  return extreme;
}

NoisyResult::NoisyResult(DynamicExecutor executor, DynamicReference& draft) : executor_{executor}, draft_{draft} {
  draft.add_deviations();
}

void NoisyResult::add_noisy_run(int run, const DynamicView& values) const {
  const ResultWriter draft = draft_.writer(true);
  each_element(executor_, draft.count,
               [exact = draft.values, noisy = values.data<const double>(),
                to = draft.deviations + run * draft.count](Index at) { to[at] = Deviation{noisy[at] - exact[at]}; });
}

void NoisyResult::add_extreme_run(const DynamicView& values) {
  const bool is_first = !jumps_;
  if (is_first)
    jumps_.emplace(values, scratch_space(executor_));
  each_element(executor_, values.numel(),
               [is_first, exact = draft_.values.view().data<const double>(), extreme = values.data<const double>(),
                jumps = jumps_->view().data<double>()](Index at) {
                 const double distance = size(extreme[at] - exact[at]);
                 jumps[at] = std::max(is_first ? 0 : jumps[at], distance < infinity ? distance : 0);
               });
}

void NoisyResult::finish(double own_rounding, bool stays_draft) const {
  const ResultWriter write = draft_.writer(stays_draft);
  const Lines rows = pooled_lines(draft_.values.view());
  const Scratch<Squares> pooled =
      sum_lines<Squares>(executor_, rows, [deviations = write.deviations, count = write.count, rows](Index row) {
        return [&, start = row * rows.length](Squares& squares, Index at) {
          squares.sum += mean_square(deviations, count, start + at);
        };
      });
  each_cell(executor_, rows,
            [=, of_row = pooled.data(), jumps = jumps_ ? jumps_->view().data<const double>() : nullptr](Index row) {
              return [&, start = row * rows.length,
                      usual = __builtin_sqrt(of_row[row].sum / static_cast<double>(rows.length))](Index column) {
                const Index at = start + column;
                // Sixteen runs may by chance all stay close, which the row evens out. But a row's columns may really
                // differ, so it at most doubles an element's own spread.
                const double own = __builtin_sqrt(mean_square(write.deviations, write.count, at));
                const double by_noise = spreads_in_bound * std::clamp(usual, own, 2 * own);
                const double jump = jumps != nullptr ? std::max(jumps[at] - by_noise, 0.0) : 0;
                // Later steps see the jump as a noise for which they would give it as their bound.
                const double as_noise = jump / (spreads_in_bound * rounding_deviation);
                const double scattered = as_noise + own_rounding * size(write.values[at]);
                write.add(at, {.total = scattered, .scattered = scattered}, by_noise + jump - as_noise);
              };
            });
}

} // namespace weft
