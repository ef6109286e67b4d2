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
template <class Scores = Input>
struct Merits {
  Scores scores;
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
  /// `memory` gets what they lie in.
  Marks(DynamicExecutor executor, const Lines& lines, Scratch<std::uint32_t>& memory)
      : line_words{ceil_div(lines.length, Index{32})} {
    memory = {executor, lines.count * line_words};
    memory.zero(executor);
    words = memory.data();
  }

  Index line_words;
  std::uint32_t* words;

  [[nodiscard]] WEFT_INLINE std::uint32_t& word(Index line, Index at) const {
    return words[line * line_words + at / 32];
  }
  [[nodiscard]] WEFT_INLINE bool has(Index line, Index at) const { return (word(line, at) >> at % 32 & 1) != 0; }
};

WEFT_INLINE Choice walk_indices(const Input& indices, const AxisLines& places, const auto& merits, const Marks& marks,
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
void search_left_out(DynamicExecutor executor, const Merits<>& merits, const Marks& marks, Choice* choices,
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

/// Packed scores, where they lie.
template <class T>
struct PackedScores {
  static constexpr std::uint32_t width = 2 * detail::packet_width<T>;
  const T* elements;

  [[nodiscard]] WEFT_INLINE double value(Index at) const { return static_cast<float>(elements[at]); }

  /// Calls `use(lane, score)` for a packet, whose lanes past the count are zeros.
  WEFT_INLINE void each(Index first, std::uint32_t count, const auto& use) const {
    const auto packet = detail::load_packet<T, width>(reinterpret_cast<Index>(elements + first), sizeof(T), count);
    detail::each_lane<width / 2>(width / 2, [&](std::uint32_t pair) WEFT_INLINED {
      const auto [even, odd] = detail::widened_pair(packet, pair);
      use(2 * pair, even);
      use(2 * pair + 1, odd);
    });
  }
};

/// Returns whether each line's indices are sound, and every score above the least of theirs is among them. That settles
/// nearly every right result, at the speed of reading the scores. It waits.
template <class T>
bool is_plainly_right(DynamicExecutor executor, const Input& indices, const AxisLines& places,
                      const Merits<PackedScores<T>>& merits) {
  constexpr std::uint32_t width = PackedScores<T>::width;
  const Index length = merits.lines.length;
  const Index lines = merits.lines.count;
  if (length < width)
    return false;
  Scratch<std::uint32_t> words;
  const Marks marks{executor, merits.lines, words};
  const Scratch<float> thresholds{executor, lines};
  const Flag doubt{executor};
  const auto raise_doubt = doubt.raiser();
  each_number(executor, lines, [=, to = thresholds.data()](Index line) {
    const Choice choice = walk_indices(indices, places, merits, marks, line);
    const auto near = static_cast<float>(choice.threshold);
    to[line] =
        near > choice.threshold ? near - __builtin_fabsf(near) * 0x1p-22F - std::numeric_limits<float>::min() : near;
    if (choice.fault.kind != Kind::none)
      raise_doubt();
  });
  each_number(executor, ceil_div(lines * length, Index{width}),
              [=, scores = merits.scores, sign = merits.rule.largest ? 1.0F : -1.0F, of_lines = thresholds.data(),
               by_length = Divider{length}](Index packet) {
                const auto [line, first] = by_length(packet * width);
                const auto count = static_cast<std::uint32_t>(std::min<Index>(lines * length - packet * width, width));
                const auto in_line = static_cast<std::uint32_t>(std::min<Index>(length - first, width));
                const float own = of_lines[line];
                const float next = of_lines[std::min(line + 1, lines - 1)];
                std::uint32_t above = 0;
                scores.each(packet * width, count, [&](std::uint32_t lane, float score) WEFT_INLINED {
                  above |= sign * score <= (lane < in_line ? own : next) ? 0 : 1U << lane;
                });
                for (above &= ~0U >> (32 - count); above != 0; above &= above - 1)
                  if (const std::uint32_t lane = std::countr_zero(above);
                      !(lane < in_line ? marks.has(line, first + lane) : marks.has(line + 1, lane - in_line)))
                    return raise_doubt();
              });
  return !doubt.is_raised();
}

/// The same for any scores. It takes packed lines of the common floats.
bool is_plainly_right(DynamicExecutor executor, const Input& indices, const AxisLines& places,
                      const DynamicOperand& scores, const detail::TopKRule& rule) {
  const AxisLines lines{scores.shape, rule.axis};
  if (scores.reference || !scores.values || lines.are_interleaved ||
      scores.values->strides != detail::packed_strides(scores.shape))
    return false;
  const auto as = [&]<class T>(T) {
    return scores.values->type == data_type_of<T> &&
           is_plainly_right<T>(executor, indices, places,
                               {{scores.values->data<const T>()}, nullptr, {}, nullptr, lines, rule});
  };
  return as(float{}) || as(Half{}) || as(BFloat16{}) || as(Float8E4M3{});
}

} // namespace

detail::TopKFaults detail::find_top_k_faults(DynamicExecutor executor, const DynamicOperand& indices,
                                             const DynamicOperand& scores, const TopKRule& rule, std::size_t most) {
  const AxisLines lines{scores.shape, rule.axis};
  const Stored chosen{executor, indices, {}};
  const AxisLines places{indices.shape, rule.axis};
  if (is_plainly_right(executor, chosen.input(), places, scores, rule))
    return {};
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
  const Merits<> merits{values,
                        scores.reference ? scores.reference->bounds.view().data<const double>() : nullptr,
                        scores.reference ? scores.reference->keeping() : Keeping{},
                        sizes.data(),
                        lines,
                        rule};

  Scratch<std::uint32_t> words;
  const Marks marks{executor, lines, words};
  const Scratch<Choice> choices{executor, lines.count};
  each_number(executor, lines.count, [merits, marks, from = chosen.input(), places, to = choices.data()](Index line) {
    to[line] = walk_indices(from, places, merits, marks, line);
  });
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
