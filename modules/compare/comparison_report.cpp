// Puts a comparison into words.
module weft.compare;
import weft.prelude.ranges;
import weft.prelude.standard;
import :hints;

namespace weft {
namespace {

std::string joined(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (const std::string& part : parts)
    text.append(text.empty() ? "" : separator).append(part);
  return text;
}

std::string span_text(Index first, Index last) {
  return first == last ? std::to_string(first) : detail::format("{} to {}", first, last);
}

struct Run {
  Index first;
  Index last;
  Index count;
};

/// Returns the runs of neighbouring counters that are not zero, or with `level`, of those that are also equal.
std::vector<Run> runs_of(std::span<const Index> counts, bool level) {
  std::vector<Run> runs;
  for (const Index at : ranges::views::indices(std::ssize(counts))) {
    if (counts[at] == 0)
      continue;
    if (!runs.empty() && runs.back().last == at - 1 && (!level || runs.back().count == counts[at]))
      runs.back().last = at;
    else
      runs.push_back({at, at, counts[at]});
  }
  return runs;
}

std::string plural_of(const std::string& name) {
  if (name.ends_with('s') || name.ends_with('x') || name.ends_with("ch") || name.ends_with("sh"))
    return name + "es";
  const bool follows_consonant =
      name.size() > 1 && std::string_view{"aeiou"}.find(name.end()[-2]) == std::string_view::npos;
  return name.ends_with('y') && follows_consonant ? name.substr(0, name.size() - 1) + "ies" : name + "s";
}

class AxisReport {
public:
  AxisReport(const ComparisonParts& parts, std::size_t axis)
      : counts_{parts.axes[axis]}, length_{parts.shape[axis]}, slice_{detail::element_count(parts.shape) / length_},
        shift_{bin_shift(length_, axis_bins)} {
    const std::size_t from_end = parts.shape.size() - axis;
    const bool named = parts.shape.size() > 1 && from_end <= 2;
    one_ = !named ? "index" : from_end == 1 ? "column" : "row";
    many_ = named ? one_ + "s" : "indices";
    suffix_ = named || parts.shape.size() == 1 ? "" : detail::format(" of axis {}", axis);
    title_ = detail::format("axis {}", axis);
    if (counts_.name[0] != 0) {
      one_ = counts_.name;
      title_ = many_ = plural_of(one_);
      suffix_.clear();
    }
  }

  /// Returns nothing if the mismatches are spread over the axis.
  [[nodiscard]] std::string pattern() const {
    if (counts_.first == counts_.last)
      return length_ == 1 ? "" : detail::format("only {} {}{}", one_, counts_.first, suffix_);
    if (std::string periodic = periodic_pattern(); !periodic.empty())
      return periodic;
    const auto runs = runs_of(counts_.bins, false);
    if (shift_ == 0 && runs.size() > 1 && runs.size() <= 4)
      return detail::format("only {} {}{}", many_, list_of(runs), suffix_);
    if (counts_.first > 0 || counts_.last < length_ - 1)
      return detail::format("only {} {}{}", many_, span_text(counts_.first, counts_.last), suffix_);
    return "";
  }

  /// Returns the mismatches at each index, or in each bin of a long axis.
  [[nodiscard]] std::string counts() const {
    constexpr std::size_t most_shown = 10;
    const auto runs = runs_of(counts_.bins, true);
    std::vector<std::string> parts;
    for (const Run& run : runs | ranges::views::take(most_shown)) {
      const Index first = std::max(run.first << shift_, counts_.first);
      const Index last = std::min(((run.last + 1) << shift_) - 1, counts_.last);
      parts.push_back(detail::format("{}: {}{}", span_text(first, last), run.count,
                                     run.first == run.last ? ""
                                     : shift_ == 0         ? " each"
                                                           : detail::format(" per {}", 1LL << shift_)));
    }
    if (runs.size() > most_shown)
      parts.emplace_back("...");
    return detail::format("wrong along {}: {}\n", title_, joined(parts, ", "));
  }

private:
  [[nodiscard]] std::string list_of(const std::vector<Run>& runs) const {
    std::string text;
    for (const Run& run : runs) {
      const bool is_last = &run == &runs.back() && counts_.name[0] != 0;
      text.append(text.empty() ? "" : is_last ? " and " : ", ").append(span_text(run.first, run.last));
    }
    return text;
  }

  static std::string ordinal(Index number) {
    const Index unit = number % 100 / 10 == 1 ? 0 : number % 10;
    return std::to_string(number) + (unit == 1 ? "st" : unit == 2 ? "nd" : unit == 3 ? "rd" : "th");
  }

  /// Returns whether the bins show mismatches about as often as a period predicts. The residues alone cannot.
  [[nodiscard]] bool is_dense(Index period, Index used) const {
    const Index bins_hit = ranges::count_if(counts_.bins, [](Index count) { return count > 0; });
    const Index bins_spanned = (counts_.last >> shift_) - (counts_.first >> shift_) + 1;
    const Index predicted =
        std::min(bins_spanned, (counts_.last - counts_.first) / period * std::max<Index>(used >> shift_, 1) + 1);
    return shift_ == 0 || 4 * bins_hit >= 3 * predicted;
  }

  /// Returns whether it is certain that each index of the period has a mismatch, given that no other one has.
  [[nodiscard]] bool is_every(Index period) const {
    if (period < Index{1} << shift_) // several share a bin, so only the total can tell
      return ranges::accumulate(counts_.bins, Index{0}) == ((counts_.last - counts_.first) / period + 1) * slice_;
    for (Index index = counts_.first; index <= counts_.last; index += period)
      if (counts_.bins[index >> shift_] == 0)
        return false;
    return true;
  }

  /// Looks for the period under which the mismatches take the smallest share of the residues. It must repeat
  /// at least three times in the box, and the mismatches must fill most of the places that it predicts.
  [[nodiscard]] std::string periodic_pattern() const {
    const Index extent = counts_.last - counts_.first;
    const auto seen = ranges::count_if(counts_.residues, [](Index count) { return count > 0; });
    const Index total = ranges::accumulate(counts_.residues, Index{0});
    std::vector<Run> best;
    Index best_period = 1;
    Index best_used = 1;
    for (Index period = 2; period <= std::min<Index>(extent / 2, axis_bins); ++period) {
      if (shift_ > 0 && axis_bins % period != 0)
        continue;
      std::vector<Index> folded(period);
      for (const Index residue : ranges::views::indices(Index{axis_bins}))
        folded[residue % period] += counts_.residues[residue];
      const auto used = ranges::count_if(folded, [](Index count) { return count > 0; });
      const auto runs = runs_of(folded, false);
      const bool filled = 4 * seen * period >= 3 * used * std::min<Index>(extent + 1, axis_bins) && total >= 3 * used;
      if (filled && is_dense(period, used) && runs.size() <= 2 && 2 * used <= period &&
          used * best_period < best_used * period)
        std::tie(best, best_period, best_used) = std::tuple{runs, period, used};
    }
    if (best.empty())
      return "";
    if (best_used == 1 && is_every(best_period))
      return detail::format("every {} {}{}, from {} to {}", ordinal(best_period), one_, suffix_, counts_.first,
                            counts_.last);
    return detail::format("only {}{} that are {} modulo {}", many_, suffix_, list_of(best), best_period);
  }

  const AxisCounts& counts_;
  Index length_;
  Index slice_; ///< The elements at each index.
  std::uint32_t shift_;
  std::string one_;
  std::string many_;
  std::string suffix_;
  std::string title_;
};

std::string mismatch_text(const ComparisonParts& parts, const ListedMismatch& mismatch) {
  return detail::format("{}: got {}, expected {}, off by {:.3g}{}",
                        detail::message("{}", {index_of(parts, mismatch.position)}), mismatch.actual_text.data(),
                        mismatch.expected_text.data(), mismatch.error,
                        mismatch.allowed > 0 ? detail::format(" (allowed: {:.3g})", mismatch.allowed) : "");
}

std::string statistics_text(const ErrorStatistics& all) {
  std::string text = detail::format("largest error: {:.3g} absolute, {:.3g} relative; relative norm error: {:.3g}\n",
                                    all.largest_absolute_error, all.largest_relative_error, all.relative_norm_error());
  std::vector<std::string> buckets;
  for (const auto [bucket, count] : ranges::views::enumerate(all.ulp_histogram))
    if (const Index least = (Index{1} << bucket) / 2; count > 0)
      buckets.push_back(detail::format("{}: {}",
                                       bucket + 1 == all.ulp_histogram.size()
                                           ? detail::format("{} or more", least)
                                           : span_text(least, std::max<Index>(2 * least - 1, 0)),
                                       count));
  if (!buckets.empty())
    text += "elements by ULPs off: " + joined(buckets, ", ") + "\n";
  if (all.actual_nans + all.expected_nans + all.actual_infinities + all.expected_infinities > 0)
    text += detail::format("NaN: {} actual, {} expected; infinite: {} actual, {} expected\n", all.actual_nans,
                           all.expected_nans, all.actual_infinities, all.expected_infinities);
  if (all.compared == 0)
    text += "warning: no element was compared\n";
  else if (all.largest_expected == 0 && all.expected_nans + all.expected_infinities == 0)
    text += "warning: the expected tensor is all zeros, so it may never have been computed\n";
  return text;
}

bool spares_only_the_diagonal(const ComparisonParts& parts) {
  const std::size_t rank = parts.shape.size();
  const ErrorStatistics& all = parts.core.statistics;
  if (rank < 2 || parts.shape[rank - 1] != parts.shape[rank - 2] || parts.shape.back() < 3)
    return false;
  const Index side = parts.shape.back();
  return all.compared == detail::element_count(parts.shape) && all.compared - all.mismatches == all.compared / side &&
         parts.core.tallies[diagonal_tally] == 0;
}

/// Returns how the listed values follow from the expected ones, or nothing. Only distinct values are evidence.
std::string relation_text(std::span<const ListedMismatch> listed) {
  const auto near = [](double a, double b) { return __builtin_fabs(a - b) <= 0.01 * __builtin_fabs(b); };
  if (listed.size() < 4 || near(listed[0].expected, listed[1].expected))
    return "";
  const double ratio = listed[0].actual / listed[0].expected;
  if (!near(ratio, 1) && ratio != 0 &&
      ranges::all_of(listed, [&](const auto& one) { return near(one.actual / one.expected, ratio); }))
    return detail::format("the first values are about {:.3g} times the expected ones", ratio);

  const Index count = std::ssize(listed);
  if (listed.back().position - listed.front().position == count - 1)
    for (const Index shift : {1, -1, 2, -2, 3, -3, 4, -4}) {
      const auto places = ranges::views::indices(std::max<Index>(-shift, 0), count - std::max<Index>(shift, 0));
      if (places.size() >= 3 && ranges::all_of(places, [&](Index at) {
            return !near(listed[at].actual, listed[at].expected) &&
                   near(listed[at].actual, listed[at + shift].expected);
          }))
        return detail::format("the first values are about those expected {} {}", shift > 0 ? shift : -shift,
                              shift > 0 ? "later" : "earlier");
    }
  return "";
}

std::string pattern_text(const ComparisonParts& parts) {
  const ErrorStatistics& all = parts.core.statistics;
  std::vector<std::string> patterns;
  if (all.mismatches == all.compared)
    patterns.emplace_back(all.compared == detail::element_count(parts.shape) ? "every element is wrong"
                                                                             : "every compared element is wrong");
  else if (spares_only_the_diagonal(parts))
    patterns.emplace_back("all but the diagonal, as if transposed");
  else
    for (const std::size_t axis : ranges::views::indices(parts.shape.size()))
      if (std::string pattern = AxisReport{parts, axis}.pattern(); !pattern.empty())
        patterns.push_back(std::move(pattern));
  if (std::string relation = relation_text(parts.core.first); !relation.empty())
    patterns.push_back(std::move(relation));
  if (parts.core.tallies[zero_tally] == all.mismatches)
    patterns.emplace_back("the wrong values are all zero");
  if (all.actual_nans == all.mismatches && all.expected_nans == 0)
    patterns.emplace_back("the wrong values are all NaN");
  return "pattern: " + (patterns.empty() ? "scattered over the whole tensor" : joined(patterns, "; ")) + "\n";
}

std::string allowance_text(const ComparisonCore& core) {
  const ErrorStatistics& all = core.statistics;
  const double share = all.mismatches > 0 ? core.furthest.share : core.share_of_allowance;
  if (!core.allows_errors)
    return "allowance: none, so any difference is wrong\n";
  if (all.mismatches == 0)
    return detail::format("allowance: at most {:.3g}% used\n", 100 * share);
  return __builtin_isfinite(share) ? detail::format("allowance: up to {:.4g} times used\n", share)
                                   : "allowance: exceeded without limit\n";
}

std::string sharpness_text(const ComparisonCore& core) {
  const double least = least_failing_scale(core);
  if (!core.allows_errors && !core.whole)
    return "sharpness: any scale error would have failed\n";
  return __builtin_isfinite(least) ? detail::format("sharpness: a scale error of {:.{}g}% would have failed\n",
                                                    100 * least, least < 0.995 ? 2 : 4)
                                   : "sharpness: no scale error would have failed\n";
}

/// Returns what is known about errors that are small and everywhere.
std::string precision_text(const ComparisonCore& core) {
  if (!are_small_and_everywhere(core.statistics))
    return "";
  std::string text = core.hint != Hint::none ? hint_text(core)
                     : core.evidence.is_scaled_alike
                         ? "all values are scaled alike: they are " + scale_text(core.evidence) + "\n"
                         : "";

  const Evidence& evidence = core.evidence;
  if (core.hint == Hint::none && evidence.is_scaled_alike &&
      __builtin_fabs(evidence.scale.sum) > 2 * evidence.rounding * evidence.values)
    return text; // more than truncation does

  // By chance, fewer than one in a thousand sets of so many lean so far.
  constexpr Index least_mismatches = 16;
  const Index wrong = core.statistics.mismatches;
  const std::pair<Index, const char*> sides[] = {
      {core.tallies[nearer_zero_tally], "nearer to zero than expected, as truncation makes them"},
      {wrong - core.tallies[nearer_zero_tally], "no nearer to zero than expected"},
      {core.tallies[lower_tally], "lower than expected"},
      {wrong - core.tallies[lower_tally], "no lower than expected"}};
  for (const auto& [count, side] : sides)
    if (wrong >= least_mismatches && count >= wrong - wrong / 10)
      return text + detail::format("the errors lean to one side: {} of the wrong values are {}\n", count, side);
  return text;
}

std::string map_text(const ComparisonParts& parts) {
  const Index columns = parts.shape.back();
  const Index rows = parts.shape.size() > 1 ? parts.shape[parts.shape.size() - 2] : 1;
  const Index cell_rows = Index{1} << bin_shift(rows, map_rows);
  const Index cell_columns = Index{1} << bin_shift(columns, map_columns);
  std::string text = detail::format("map{}, with # for a cell of {} by {} that has a mismatch:\n",
                                    parts.shape.size() > 2 ? " of the last two axes" : "", cell_rows, cell_columns);
  for (const Index row : ranges::views::indices(ceil_div(rows, cell_rows))) {
    text += detail::format("{:>8} ", row * cell_rows);
    for (const Index column : ranges::views::indices(ceil_div(columns, cell_columns)))
      text += (parts.core.map[row] >> column & 1) != 0 ? '#' : '.';
    text += '\n';
  }
  return text;
}

} // namespace

ComparisonParts::ComparisonParts(const ComparisonCore& whole, std::span<const AxisCounts> along)
    : core{whole}, axes{along}, shape{along | ranges::views::transform(&AxisCounts::length) | ranges::to_vector} {}

std::vector<Index> index_of(const ComparisonParts& parts, Index position) {
  std::vector<Index> index(parts.shape.size());
  detail::split_position(position, parts.shape.data(), index.size(), index.data());
  return index;
}

std::string comparison_report(const ComparisonCore& core, std::span<const AxisCounts> axes) {
  const ComparisonParts parts{core, axes};
  const ErrorStatistics& all = core.statistics;
  const std::string shape = detail::message("{}", {parts.shape});
  const std::string whole = judgement_text(parts);
  const char* const warning =
      is_conclusive(core)
          ? ""
          : "warning: not conclusive, since zeros would have passed the tolerance for all or many of the values\n";
  if (all.mismatches == 0)
    return whole +
           detail::format("all {} compared elements of {} {}\n", all.compared, shape,
                          is_passed(core) ? "agree" : "are within their own allowance") +
           warning + allowance_text(core) + sharpness_text(core) + core.note + statistics_text(all);

  if (core.first.empty())
    return whole + detail::format("{} elements of {} were compared, and none counts alone\n", all.compared, shape) +
           warning + sharpness_text(core) + core.note + statistics_text(all);

  const double percent = 100.0 * static_cast<double>(all.mismatches) / static_cast<double>(all.compared);
  std::string text =
      whole + detail::format("{} of {} compared elements of {} are wrong ({:.3g}%)\n", all.mismatches, all.compared,
                             shape, all.mismatches < all.compared ? std::min(percent, 99.9) : percent);
  text += warning + pattern_text(parts) + precision_text(core) + "worst: " + mismatch_text(parts, core.furthest) + "\n";
  if (core.worst.error > core.furthest.error)
    text += "largest: " + mismatch_text(parts, core.worst) + "\n";
  text += allowance_text(core) + sharpness_text(core) + core.note + statistics_text(all) + "first:\n";
  for (const ListedMismatch& mismatch : parts.core.first)
    text += "  " + mismatch_text(parts, mismatch) + "\n";
  if (parts.shape.empty())
    return text;

  const auto corner = [&](Index AxisCounts::* end) {
    return parts.axes | ranges::views::transform(end) | ranges::to_vector;
  };
  text += detail::message("bounding box: {} to {}\n", {corner(&AxisCounts::first), corner(&AxisCounts::last)});
  for (const std::size_t axis : ranges::views::indices(parts.shape.size()))
    text += AxisReport{parts, axis}.counts();
  return text + map_text(parts);
}

} // namespace weft
