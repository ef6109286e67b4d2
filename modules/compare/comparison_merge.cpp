// Joins the comparisons of two shards.
module weft.compare;
import weft.prelude.ranges;
import weft.prelude.standard;

namespace weft {
namespace {

void add_statistics(ErrorStatistics& total, const ErrorStatistics& part) {
  total.compared += part.compared;
  total.mismatches += part.mismatches;
  total.actual_nans += part.actual_nans;
  total.expected_nans += part.expected_nans;
  total.actual_infinities += part.actual_infinities;
  total.expected_infinities += part.expected_infinities;
  total.largest_absolute_error = std::max(total.largest_absolute_error, part.largest_absolute_error);
  total.largest_relative_error = std::max(total.largest_relative_error, part.largest_relative_error);
  total.largest_expected = std::max(total.largest_expected, part.largest_expected);
  total.error_squares += part.error_squares;
  total.expected_squares += part.expected_squares;
  for (std::size_t bucket = 0; bucket < ErrorStatistics::ulp_buckets; ++bucket)
    total.ulp_histogram[bucket] += part.ulp_histogram[bucket];
}

/// Gives the axes the box around both sets of shards. Throws, having changed nothing, if those must overlap.
void join_coverage(Coverage& coverage, std::span<AxisCounts> axes, const Coverage& other,
                   std::span<const AxisCounts> other_axes) {
  if (other.elements == 0)
    return;
  std::vector<AxisCounts> box{other_axes.begin(), other_axes.end()};
  if (coverage.elements > 0)
    for (const auto [joined, own] : ranges::views::zip(box, axes)) {
      joined.begin = std::min(joined.begin, own.begin);
      joined.end = std::max(joined.end, own.end);
    }
  const Coverage both{coverage.elements + other.elements, coverage.fingerprint + other.fingerprint};
  const Coverage full = coverage_of(box);
  check(both.elements < full.elements || (both.elements == full.elements && both.fingerprint == full.fingerprint),
        "merge: the shards overlap, so some elements would count twice. Give each comparison its own Shard, and merge "
        "it once");
  coverage = both;
  for (const auto [own, joined] : ranges::views::zip(axes, box))
    std::tie(own.begin, own.end) = std::pair{joined.begin, joined.end};
}

} // namespace

// The fingerprint is the sum, over the elements, of a product of one random number for each index. Each of those is a
// difference of two hashes, so along an axis all but the ends cancel.
Coverage coverage_of(std::span<const AxisCounts> axes) {
  Coverage coverage{1, 1};
  for (const auto [number, axis] : ranges::views::enumerate(axes)) {
    const auto hash = [&](Index end) {
      const auto words = detail::philox4x32({static_cast<std::uint32_t>(end), static_cast<std::uint32_t>(end >> 32)},
                                            {static_cast<std::uint32_t>(number)});
      // The parity keeps each difference odd, so that a product of many does not vanish.
      return std::uint64_t{words[0]} << 32 | words[1] << 1 | static_cast<std::uint32_t>(end & 1);
    };
    coverage = {coverage.elements * (axis.end - axis.begin),
                coverage.fingerprint * (hash(axis.end) - hash(axis.begin))};
  }
  return coverage;
}

void merge_comparisons(ComparisonCore& core, std::span<AxisCounts> axes, const ComparisonCore& other,
                       std::span<const AxisCounts> other_axes) {
  const std::vector<Index> shape = ComparisonParts{core, axes}.shape;
  const std::vector<Index> other_shape = ComparisonParts{other, other_axes}.shape;
  check(shape == other_shape, "merge: the comparisons are of the shapes {} and {}; give each its Shard", shape,
        other_shape);
  check(core.whole.has_value() == other.whole.has_value(), "merge: only one of the comparisons has a WholeTensor");
  join_coverage(core.coverage, axes, other.coverage, other_axes);
  const auto rank_of = [](const ListedMismatch& mismatch) { return std::pair{-mismatch.error, mismatch.position}; };
  if (other.statistics.mismatches > 0 &&
      (core.statistics.mismatches == 0 || rank_of(other.worst) < rank_of(core.worst)))
    core.worst = other.worst;
  // Where nothing is allowed, each shard has put its largest error forward.
  const auto place_of = [](const ListedMismatch& mismatch) {
    return std::tuple{-mismatch.share, __builtin_isinf(mismatch.share) ? -mismatch.error : 0, mismatch.position};
  };
  if (other.statistics.mismatches > 0 &&
      (core.statistics.mismatches == 0 || place_of(other.furthest) < place_of(core.furthest)))
    core.furthest = other.furthest;
  if (other.statistics.mismatches > 0)
    core.hint = core.statistics.mismatches == 0 || core.hint == other.hint ? other.hint : Hint::none;
  add_statistics(core.statistics, other.statistics);
  add_evidence(core.evidence, other.evidence);
  if (core.note[0] == 0)
    ranges::copy(other.note, core.note);
  if (core.stray_writes[0] == 0)
    ranges::copy(other.stray_writes, core.stray_writes);
  core.share_of_allowance = std::max(core.share_of_allowance, other.share_of_allowance);
  for (const auto [tally, more] : ranges::views::zip(core.tallies, other.tallies))
    tally += more;
  core.allows_errors |= other.allows_errors;
  core.zeros_would_fail |= other.zeros_would_fail;
  if (core.whole && other.whole) {
    core.whole->actual_squares += other.whole->actual_squares;
    core.whole->mismatches_of_zeros += other.whole->mismatches_of_zeros;
  }

  for (const ListedMismatch& mismatch : other.first)
    core.first.push_back(mismatch);
  ranges::sort(core.first, {}, &ListedMismatch::position);
  while (core.first.size() > listed_mismatches)
    core.first.pop_back();

  for (const auto [row, more] : ranges::views::zip(core.map, other.map))
    row |= more;
  for (const auto [axis, more] : ranges::views::zip(axes, other_axes)) {
    axis.first = std::min(axis.first, more.first);
    axis.last = std::max(axis.last, more.last);
    for (const std::uint32_t bin : ranges::views::indices(axis_bins)) {
      axis.bins[bin] += more.bins[bin];
      axis.residues[bin] += more.residues[bin];
    }
  }
}

} // namespace weft
