module;
#include <weft/attributes.hpp>
module weft.compare;
import weft.prelude.standard;
import weft.kernel;
import :common_errors;
import :comparer;
import :extreme_size;
import :sample;

namespace weft {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// Returns the flat position in the whole of one in the compared shard.
Index position_in_whole(const Judging& judging, Index position) {
  const std::vector<Index>& shape = judging.views.actual.shape;
  std::vector<Index> index(shape.size());
  detail::split_position(position, shape.data(), index.size(), index.data());
  return detail::positions_in_whole("compare", shape, judging.shard).element(index).address;
}

/// The inverse.
Index position_in_shard(const Judging& judging, Index position) {
  const std::vector<Index>& shape = judging.views.actual.shape;
  std::vector<Index> index(shape.size());
  detail::split_position(position, judging.shard.whole.data(), index.size(), index.data());
  Index own = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    own = own * shape[axis] + index[axis] - judging.shard.origin[axis];
  return own;
}

/// Returns the share of its bound that an expected value can be by the reference's own rounding, where the true one is
/// zero.
double noise_share_of(const Judging& judging) {
  if (judging.reference == nullptr)
    return 0;
  return judging.has_own_bounds && judging.stored.unit > 0 ? 1 : 0x1p-24;
}

/// The caller's bounds may be infinite.
WEFT_INLINE double noise_of(const SampledPair& pair, double share) { return share > 0 ? share * pair.bound : 0; }

/// Returns the evidence that follows from the criteria alone.
Evidence without_elements(const Judging& judging) {
  Evidence evidence;
  // Against a tensor, both sides have been rounded.
  const double sides = judging.reference != nullptr ? 1 : 2;
  // A GPU may flush to zero.
  const double flushed =
      judging.stored.digits == 53 ? std::numeric_limits<double>::min() : std::numeric_limits<float>::min();
  evidence.rounding =
      std::max(sides * judging.stored.unit, judging.reference != nullptr ? judging.reference->model.output : 0);
  evidence.noise = judging.stored.floor + flushed;
  evidence.is_tolerance_absolute = judging.has_named_bounds || judging.named.absolute > 0;
  evidence.granted = judging.has_named_bounds ? infinity : sides * evidence.noise + judging.named.absolute;
  return evidence;
}

/// The sums over one stretch, of the elements that pass and whose expected values are not zero.
struct StretchSums {
  double count = 0;
  double values = 0;
  double errors = 0;
  double excess = 0;
  double excess_if_unnamed = 0; ///< Without the caller's absolute tolerance.
  double nonzero_outputs = 0;
};

StretchSums sums_of(const Judging& judging, const Evidence& evidence, const Sample& sample, const Stretch& stretch) {
  return sample.fold(stretch, StretchSums{},
                     [noise_share = noise_share_of(judging), rounding = evidence.rounding, granted = evidence.granted,
                      unnamed = 2 * evidence.noise](StretchSums& sums, const SampledPair& pair) {
                       const double size = __builtin_fabs(pair.expected);
                       const bool counts = !(size <= noise_of(pair, noise_share) || pair.distance > pair.allowed);
                       const double beyond_rounding = counts ? pair.distance - rounding * size : 0;
                       sums.count += counts ? 1 : 0;
                       sums.values += counts ? size : 0;
                       sums.errors += counts ? pair.distance : 0;
                       sums.excess += std::max(beyond_rounding - granted, 0.0);
                       sums.excess_if_unnamed += std::max(beyond_rounding - unnamed, 0.0);
                       sums.nonzero_outputs += counts && pair.actual != 0 ? 1 : 0;
                     });
}

void note_worst(const Judging& judging, const Stretch& stretch, const StretchSums& sums, Evidence& evidence) {
  if (const double share = sums.errors / sums.values; share > evidence.worst.error_share)
    evidence.worst = {position_in_whole(judging, stretch.position), stretch.length, share, sums.nonzero_outputs == 0};
}

void weigh_stretches(const Judging& judging, const Sample& sample, Evidence& evidence) {
  std::optional<Index> first;
  Index last = 0;
  for (const Stretch& stretch : sample.stretches()) {
    const StretchSums sums = sums_of(judging, evidence, sample, stretch);
    if (sums.excess > small_error * sums.values) {
      evidence.doubtful += sums.count;
      first = first.value_or(stretch.position);
      last = stretch.position + stretch.length - 1;
      note_worst(judging, stretch, sums, evidence);
    } else if (sums.excess_if_unnamed > small_error * sums.values) {
      evidence.excused += sums.count;
    }
  }
  if (first)
    std::tie(evidence.first_doubtful, evidence.last_doubtful) =
        std::pair{position_in_whole(judging, *first), position_in_whole(judging, last)};
}

/// A few rows are too small a part for the sample. But if their errors are as large as the usual values, another pass
/// finds them.
void find_lost_stretch(const Judging& judging, const ErrorStatistics& all, Evidence& evidence) {
  constexpr double lost_share = 0.5;
  constexpr Index least_elements = 8;
  const double usual = __builtin_sqrt(all.expected_squares / static_cast<double>(all.compared));
  const Tolerance lost{.absolute = usual / 4 + evidence.granted, .relative = lost_share, .matching_nans = true};
  if (all.mismatches > 0 || all.largest_expected <= evidence.noise || !(all.largest_absolute_error > lost.absolute) ||
      all.largest_relative_error <= lost_share)
    return;
  // Near zero, one step of an 8-bit float is half the value too.
  if (all.compared - all.ulp_histogram[0] - all.ulp_histogram[1] < least_elements)
    return;
  ComparedViews views = judging.views;
  std::optional<detail::DynamicTensor> zero;
  if (views.bounds) { // of the reference, which the kernels for a user's own type must be given
    __builtin_memset(zero.emplace(sizeof(double), detail::result_space(judging.executor)).view().data(), 0,
                     sizeof(double));
    views.bounds = views.bounds->as_strided(views.actual.shape, std::vector<Index>(views.actual.rank()));
    views.bounds->address = zero->view().address;
  }
  const Comparer comparer{judging.executor,
                          views,
                          {.tolerance = lost, .overflow = judging.rule.overflow},
                          judging.shard,
                          judging.types.passes};
  ComparisonCore core;
  comparer.measure(core);
  if (core.statistics.mismatches < least_elements)
    return;
  std::vector<AxisCounts> axes(views.actual.rank());
  comparer.locate(core, axes.data());
  std::vector positions{position_in_shard(judging, core.worst.position)};
  for (const ListedMismatch& mismatch : core.first)
    positions.push_back(position_in_shard(judging, mismatch.position));
  const Sample sample{judging, {judging, positions}};
  for (const Stretch& stretch : sample.stretches())
    if (const StretchSums sums = sums_of(judging, evidence, sample, stretch);
        sums.count >= least_elements && sums.excess > lost_share * std::max(sums.values, sums.count * usual / 4)) {
      evidence.has_lost_stretch = true;
      note_worst(judging, stretch, sums, evidence);
    }
}

/// Returns the least scale error, in the more lenient direction, that takes a rounded value past its allowance.
double least_failing_scale_of(const Judging& judging, const Sample& sample) {
  struct Reaches {
    LeastSize larger;
    LeastSize smaller;
  };
  const Reaches least = sample.fold(Reaches{}, [grid = judging.stored](Reaches& reaches, const SampledPair& pair) {
    const double size = __builtin_fabs(pair.expected);
    const double step = grid.step_at(size);
    // The last value that passes, and then half a step to the point where rounding leaves it.
    const auto reach = [&](double direction) WEFT_INLINED {
      const double last = grid.rounded(size + direction * (pair.allowed - step / 2));
      return std::max(direction * (last - size) + step / 2, 0.0) / size;
    };
    reaches.larger.take(reach(1));
    reaches.smaller.take(reach(-1));
  });
  return std::max(least.larger.value(), least.smaller.value());
}

/// The same under a tolerance alone, where the largest value decides.
double least_failing_scale_of_largest(const Judging& judging, double size) {
  const Tolerance& tolerance = judging.rule.tolerance;
  const double in_steps = static_cast<double>(tolerance.ulps) * judging.stored.step_at(size);
  return size > 0 ? std::max(tolerance.absolute + tolerance.relative * size, in_steps) / size : infinity;
}

/// Returns whether one factor takes away much of the errors, or of what is past the allowance if anything is.
bool are_scaled_alike(const Sample& sample, double scale, bool has_mismatches) {
  struct Errors {
    double before = 0;
    double after = 0;
  };
  const auto [before, after] = sample.fold(Errors{}, [=](Errors& errors, const SampledPair& pair) {
    const double allowed = has_mismatches ? pair.allowed : 0;
    errors.before += std::max(pair.distance - allowed, 0.0);
    errors.after += std::max(__builtin_fabs(pair.actual - (1 + scale) * pair.expected) - allowed, 0.0);
  });
  return after < (has_mismatches ? 0.35 : 0.75) * before;
}

void weigh_values(const Judging& judging, const Sample& sample, Evidence& evidence) {
  struct Sums {
    double elements = 0;
    double values = 0;
    LargestSize noise;
    LargestSize output;
  };
  const Sums all = sample.fold(Sums{}, [noise_share = noise_share_of(judging)](Sums& sums, const SampledPair& pair) {
    const double noise = noise_of(pair, noise_share);
    sums.elements += __builtin_fabs(pair.expected) > noise ? 1 : 0;
    sums.values += __builtin_fabs(pair.expected);
    sums.noise.take(noise);
    sums.output.take(pair.actual);
  });
  evidence.elements = all.elements;
  evidence.values = all.values;
  evidence.noise = std::max(evidence.noise, all.noise.value());
  evidence.has_nonzero_output = all.output.value() != 0;
}

/// For tensors that are equal. The first pass tells enough of their values.
void assume_no_errors(const Judging& judging, const ErrorStatistics& all, Evidence& evidence) {
  evidence.elements = static_cast<double>(all.compared);
  evidence.values = __builtin_sqrt(all.expected_squares * evidence.elements);
  evidence.has_nonzero_output = all.largest_expected > 0;
  evidence.least_failing_scale = least_failing_scale_of_largest(judging, all.largest_expected);
  const double reach =
      (judging.source == Judging::Source::usual_tolerance ? std::max(usual_common_error, judging.stored.unit) : 1) *
      evidence.values;
  evidence.scale = evidence.shift = {0, -reach, reach};
}

CommonError operator+(const CommonError& a, const CommonError& b) {
  return {a.sum + b.sum, a.least + b.least, a.most + b.most};
}

} // namespace

Evidence weigh_sample(const Judging& judging, const Sample& sample) {
  Evidence evidence = without_elements(judging);
  weigh_stretches(judging, sample, evidence);
  weigh_values(judging, sample, evidence);
  weigh_common_errors(judging, sample, evidence);
  if (judging.views.bounds)
    evidence.least_failing_scale = least_failing_scale_of(judging, sample);
  evidence.is_scaled_alike = are_scaled_alike(sample, evidence.scale.sum / evidence.values, false);
  for (double* const sum :
       {&evidence.elements, &evidence.values, &evidence.doubtful, &evidence.excused, &evidence.scale.sum,
        &evidence.scale.least, &evidence.scale.most, &evidence.shift.sum, &evidence.shift.least, &evidence.shift.most})
    *sum *= sample.weight();
  return evidence;
}

void add_statistics(const Judging& judging, const ErrorStatistics& statistics, const Sample& sample,
                    Evidence& evidence) {
  evidence.has_nonzero_output |= statistics.error_squares != statistics.expected_squares ||
                                 statistics.largest_absolute_error != statistics.largest_expected;
  if (!judging.views.bounds)
    evidence.least_failing_scale = least_failing_scale_of_largest(judging, statistics.largest_expected);
  if (statistics.mismatches > 0)
    evidence.is_scaled_alike = are_scaled_alike(sample, evidence.scale.sum / evidence.values, true);
  find_lost_stretch(judging, statistics, evidence);
}

Evidence evidence_of_equal_values(const Judging& judging, const ErrorStatistics& statistics) {
  Evidence evidence = without_elements(judging);
  assume_no_errors(judging, statistics, evidence);
  return evidence;
}

void add_evidence(Evidence& total, const Evidence& part) {
  total.elements += part.elements;
  total.values += part.values;
  total.doubtful += part.doubtful;
  total.excused += part.excused;
  if (part.worst.error_share > total.worst.error_share)
    total.worst = part.worst;
  total.first_doubtful = std::min(total.first_doubtful, part.first_doubtful);
  total.last_doubtful = std::max(total.last_doubtful, part.last_doubtful);
  total.has_lost_stretch |= part.has_lost_stretch;
  total.scale = total.scale + part.scale;
  total.shift = total.shift + part.shift;
  total.is_scaled_alike &= part.is_scaled_alike;
  total.has_nonzero_output |= part.has_nonzero_output;
  total.is_tolerance_absolute |= part.is_tolerance_absolute;
  total.rounding = std::max(total.rounding, part.rounding);
  total.granted = std::max(total.granted, part.granted);
  total.noise = std::max(total.noise, part.noise);
  total.least_failing_scale = std::min(total.least_failing_scale, part.least_failing_scale);
}

} // namespace weft
