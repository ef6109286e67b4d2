module;
#include <weft/attributes.hpp>
#include <weft/kernel_stubs.hpp>
module weft.reference;
import weft.prelude.standard;
import weft.kernel;
import :inexact;
import :inputs;
import :line_sums;
import :lines;

namespace weft {
namespace {

using detail::TopKFault;
using Kind = TopKFault::Kind;

struct Sizes {
  double sum = 0;
};

/// Orders the scores, so that a better one has a larger merit.
struct Merits {
  Input scores;
  const double* bounds; ///< Null unless the scores are a reference.
  detail::Keeping keeping;
  const Sizes* sizes;
  AxisLines lines;
  detail::TopKRule rule;

  /// NaN counts as larger than infinity.
  [[nodiscard]] WEFT_INLINE double plain(double score) const {
    constexpr double most = std::numeric_limits<double>::max();
    const double ranked = detail::is_nan(score) ? infinity : std::clamp(score, -most, +most);
    return rule.largest ? ranked : -ranked;
  }

  /// Returns how far a merit may be off. A bound that is too wide to tell ties only scores that differ little.
  [[nodiscard]] WEFT_INLINE double slack(Index line, Index offset, double score) const {
    if (!(size(score) < infinity))
      return 0;
    if (bounds == nullptr)
      return rule.tolerance / 2;
    const double usual = sizes[line].sum / static_cast<double>(lines.length);
    return std::min(bounds[offset] + keeping.error_at(score), rule.most_error * std::max(size(score), usual)) +
           rule.tolerance / 2;
  }
};

/// What one line's own indices show.
struct Choice {
  TopKFault fault;
  double threshold;         ///< The least of the chosen scores' highest merits.
  std::uint64_t best_left;  ///< The `ordinal` of the highest merit beyond that which is left out, or 0,
  std::uint64_t best_index; ///< and the first index that has it.
};

/// A bit for each score that is chosen.
struct Marks {
  std::uint32_t* words;
  Index line_words;

  [[nodiscard]] WEFT_INLINE std::uint32_t& word(Index line, Index at) const {
    return words[line * line_words + at / 32];
  }
  [[nodiscard]] WEFT_INLINE bool has(Index line, Index at) const { return (word(line, at) >> at % 32 & 1) != 0; }
};

WEFT_INLINE Choice walk_indices(const Input& indices, const AxisLines& places, const Merits& merits, const Marks& marks,
                                Index line) {
  Choice choice{{Kind::none, line, 0, 0, 0, -1, 0}, infinity, 0, ~std::uint64_t{0}};
  TopKFault& fault = choice.fault;
  for (; fault.place < places.length; ++fault.place) {
    fault.given = indices.value(places.start(line) + fault.place * places.step);
    if (!(fault.given >= 0 && fault.given < static_cast<double>(merits.lines.length) &&
          fault.given == __builtin_rint(fault.given))) {
      fault.kind = Kind::no_index;
      break;
    }
    const auto at = static_cast<Index>(fault.given);
    const Index offset = merits.lines.start(line) + at * merits.lines.step;
    fault.score = merits.scores.value(offset);
    const double merit = merits.plain(fault.score);
    const double slack = merits.slack(line, offset, fault.score);
    fault.kind = marks.has(line, at)                                      ? Kind::repeated
                 : merits.rule.sorted && choice.threshold < merit - slack ? Kind::out_of_order
                                                                          : Kind::none;
    if (fault.kind != Kind::none)
      break;
    marks.word(line, at) |= 1U << at % 32;
    if (fault.weakest < 0 || merit + slack < choice.threshold) {
      choice.threshold = merit + slack;
      fault.weakest = at;
      fault.weakest_score = fault.score;
    }
  }
  if (fault.kind != Kind::none)
    choice.threshold = infinity;
  return choice;
}

/// Finds each line's best score that should have been chosen: first its merit, and then its index.
void search_left_out(DynamicExecutor executor, const Merits& merits, const Marks& marks, Choice* choices,
                     bool seeks_index) {
  each_cell<true>(executor, merits.lines, [=](Index line) {
    const Index start = merits.lines.start(line);
    return Reading{merits.scores, start, merits.lines.step,
                   [&, line, start, threshold = choices[line].threshold](const Loaded& score, Index at) {
                     if (!(merits.plain(score.value) > threshold) || marks.has(line, at)) [[likely]]
                       return;
                     const double merit =
                         merits.plain(score.value) - merits.slack(line, start + at * merits.lines.step, score.value);
                     Choice& own = choices[line];
                     if (seeks_index && detail::ordinal(merit) == own.best_left)
                       detail::atomic_min(&own.best_index, at);
                     else if (!seeks_index && merit > threshold)
                       detail::raise_atomically(own.best_left, detail::ordinal(merit));
                   }};
  });
}

} // namespace

detail::TopKFaults detail::find_top_k_faults(DynamicExecutor executor, const DynamicOperand& indices,
                                             const DynamicOperand& scores, const TopKRule& rule, std::size_t most) {
  const AxisLines lines{scores.shape, rule.axis};
  const Stored chosen{executor, indices, {}};
  const Stored all{executor, scores, {}};
  const Input values = all.input();
  if (is_integer(scores.type.type) && size_of(scores.type.type) == sizeof(double)) {
    const double largest =
        largest_of(executor, element_count(scores.shape), [values](Index at) { return size(values.value(at)); });
    check(largest < 0x1p53, "compare_top_k: integer scores must be below 2^53, but one is {}", largest);
  }
  Scratch<Sizes> sizes;
  if (scores.reference)
    sizes = sum_lines<Sizes>(executor, lines, [values, lines](Index line) {
      return Reading{values, lines.start(line), lines.step, [](Sizes& sum, const Loaded& score, Index) {
                       sum.sum += size(score.value) < infinity ? size(score.value) : 0;
                     }};
    });
  const Merits merits{values,
                      scores.reference ? scores.reference->bounds.view().data<const double>() : nullptr,
                      scores.reference ? scores.reference->keeping() : Keeping{},
                      sizes.data(),
                      lines,
                      rule};

  const Index line_words = ceil_div(lines.length, Index{32});
  const Scratch<std::uint32_t> words{executor, lines.count * line_words};
  words.zero(executor);
  const Marks marks{words.data(), line_words};
  const Scratch<Choice> choices{executor, lines.count};
  each_number(executor, lines.count,
              [merits, marks, from = chosen.input(), places = AxisLines{indices.shape, rule.axis},
               to = choices.data()](Index line) { to[line] = walk_indices(from, places, merits, marks, line); });
  search_left_out(executor, merits, marks, choices.data(), false);
  const auto is_wrong = [of_lines = choices.data()](Index line) {
    return of_lines[line].fault.kind != Kind::none || of_lines[line].best_left != 0 ? 1.0 : 0.0;
  };
  if (!(largest_of(executor, lines.count, is_wrong) > 0))
    return {};

  search_left_out(executor, merits, marks, choices.data(), true);
  const DynamicTensor listed{lines.count * sizeof(TopKFault), result_space(executor)};
  each_number(executor, lines.count, [merits, from = choices.data(), to = listed.view().data<TopKFault>()](Index line) {
    TopKFault fault = from[line].fault;
    if (const auto at = static_cast<Index>(from[line].best_index); from[line].best_left != 0) {
      fault.kind = Kind::left_out;
      fault.given = static_cast<double>(at);
      fault.score = merits.scores.value(merits.lines.start(line) + at * merits.lines.step);
    }
    to[line] = fault;
  });
  wait_for(executor);
  TopKFaults faults;
  for (const TopKFault& fault : std::span{listed.view().data<TopKFault>(), static_cast<std::size_t>(lines.count)})
    if (fault.kind != Kind::none && faults.count++ < static_cast<Index>(most))
      faults.first.push_back(fault);
  return faults;
}

} // namespace weft
