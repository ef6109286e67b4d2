module;
#include <weft/attributes.hpp>
#include <weft/kernel_stubs.hpp>
module weft.reference;
import weft.prelude.standard;
import weft.kernel;
import :inexact;
import :line_sums;
import :lines;
import :noise_sources;

namespace weft {
namespace {

using detail::Deviation, detail::DynamicTensor, detail::DynamicView, detail::noisy_runs, detail::NoisyResult;

/// The rest of a step's bound becomes three noises of this size: each element's own, a common scale and a common shift.
constexpr double common_deviation = 0.2;

/// Steps that share their noise would cancel it in a difference, so the key comes from a few of the step's values.
WEFT_INLINE std::uint64_t key_of(const double* values, Index count) {
  std::uint64_t key = 0;
  for (const Index at : {Index{0}, count / 3, count - 1})
    key = mixed(key, std::bit_cast<std::uint64_t>(values[at]));
  return key;
}

/// What all elements share in one run.
struct RunNoise : StretchedGrid {
  WEFT_INLINE RunNoise(std::uint64_t step_key, int run) : StretchedGrid{step_key, run}, key{mixed(step_key, run)} {}

  std::uint64_t key;
  double scale = nearly_normal(mixed(key, -2));
  double shift = nearly_normal(mixed(key, -3));
};

struct Squares {
  double sum = 0;
};

/// For the geometric mean of the spreads that are not zero.
struct Exponents {
  double sum = 0;
  double count = 0;
};

WEFT_INLINE double mean_square(const Deviation* deviations, Index count, Index at) {
  double sum = 0;
  for (Index cell = at; cell < noisy_runs * count; cell += count)
    sum += deviations[cell].value() * deviations[cell].value();
  return sum / noisy_runs;
}

/// The bits of a positive `double` rise nearly evenly with its logarithm.
Scratch<Exponents> sum_exponents(DynamicExecutor executor, const detail::ResultWriter& write) {
  return sum_lines<Exponents>(executor, {1, write.count}, [deviations = write.deviations, count = write.count](Index) {
    return [&](Exponents& exponents, Index at) {
      const double square = mean_square(deviations, count, at);
      exponents.sum += static_cast<double>(std::bit_cast<std::uint64_t>(square) >> 48);
      exponents.count += square > 0 ? 1 : 0;
    };
  });
}

WEFT_INLINE double usual_spread(const Exponents* exponents) {
  if (exponents == nullptr || exponents->count == 0)
    return 0;
  return __builtin_elementwise_sqrt(
      std::bit_cast<double>(static_cast<std::uint64_t>(exponents->sum / exponents->count) << 48));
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
  NumberGrid grid = grid_of(from.model.kept_type);
  grid.unit = std::max(grid.unit, from.model.output); // it may have fewer digits than its type, or truncate
  each_cell(executor, {1, from.count},
            [=, to = noisy.view().data<double>(), inner_unit = reference.other_form ? from.model.input : 0](Index) {
              return [&, noise = RunNoise{key_of(from.values, from.count), run}](Index at) {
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
  each_element(executor, from.count,
               [=, to = extreme.view().data<double>(), inner_unit = reference.other_form ? from.model.input : 0,
                kept = reference.keeping()](Index at) {
                 const double exact = from.values[at];
                 // Every bound has room for underflow, which would take each exact zero over a step at zero.
                 const bool is_exact =
                     !(size(exact) < infinity) || (exact == 0 && from.bounds[at] <= from.model.underflow);
                 const double distance =
                     is_exact ? 0 : from.bounds[at] + inner_unit * size(exact) + kept.error_at(exact);
                 to[at] = upper ? exact + distance : exact - distance;
               });
  return extreme;
}

NoisyResult::NoisyResult(DynamicReference& draft) : draft_{&draft} { draft.add_deviations(); }

void NoisyResult::add_noisy_run(DynamicExecutor executor, int run, const DynamicView& values) const {
  const ResultWriter draft = draft_->writer(true);
  each_element(executor, draft.count,
               [exact = draft.values, noisy = values.data<const double>(),
                to = draft.deviations + run * draft.count](Index at) { to[at] = Deviation{noisy[at] - exact[at]}; });
}

void NoisyResult::add_extreme_run(DynamicExecutor executor, const DynamicView& values, double margin) {
  const bool is_first = !jumps_;
  if (is_first)
    jumps_.emplace(values, scratch_space(executor));
  each_element(executor, values.numel(),
               [is_first, margin, exact = draft_->values.view().data<const double>(),
                extreme = values.data<const double>(), jumps = jumps_->view().data<double>()](Index at) {
                 const double distance = margin * size(extreme[at] - exact[at]);
                 jumps[at] = std::max(is_first ? 0 : jumps[at], distance < infinity ? distance : 0);
               });
}

void NoisyResult::finish(DynamicExecutor executor, const SpreadRule& rule, bool stays_draft) const {
  const ResultWriter write = draft_->writer(stays_draft);
  const Lines rows = pooled_lines(draft_->values.view());
  const Scratch<Squares> pooled =
      sum_lines<Squares>(executor, rows, [deviations = write.deviations, count = write.count, rows](Index row) {
        return [&, start = row * rows.length](Squares& squares, Index at) {
          squares.sum += mean_square(deviations, count, start + at);
        };
      });
  const Scratch<Exponents> exponents = rule.has_floor ? sum_exponents(executor, write) : Scratch<Exponents>{};
  each_cell(executor, rows,
            [=, of_row = pooled.data(), of_all = exponents.data(),
             jumps = jumps_ ? jumps_->view().data<const double>() : nullptr](Index row) {
              return [&, start = row * rows.length, of_tensor = usual_spread(of_all),
                      usual = __builtin_elementwise_sqrt(of_row[row].sum / static_cast<double>(rows.length))](
                         Index column) {
                const Index at = start + column;
                // Sixteen runs may by chance all stay close, which the row evens out. But a row's columns may really
                // differ, so it at most doubles an element's own spread.
                const double own = __builtin_elementwise_sqrt(mean_square(write.deviations, write.count, at));
                const double least = own == 0 && write.values[at] == 0 ? of_tensor : of_tensor / 4;
                const double by_noise = rule.spreads * std::max(std::clamp(usual, own, 2 * own), least);
                const double jump = jumps != nullptr ? std::max(jumps[at] - by_noise, 0.0) : 0;
                // Later steps see the jump as a noise for which they would give it as their bound.
                const double as_noise =
                    write.model.own == OwnPrecision::integers ? 0 : jump / (SpreadRule{}.spreads * rounding_deviation);
                const double scattered = as_noise + rule.own_rounding * size(write.values[at]);
                write.add(at, {.total = scattered, .scattered = scattered}, by_noise + jump - as_noise);
              };
            });
}

} // namespace weft
