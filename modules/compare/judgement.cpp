// The verdict on a comparison: by its elements, by the criteria on the whole tensor, and by the rest of its evidence.
module weft.compare;
import weft.prelude.ranges;
import weft.prelude.standard;

namespace weft {
namespace {

struct Measured {
  const char* name;
  double value;
  double limit;
  bool is_floor = false;

  [[nodiscard]] bool holds() const { return is_floor ? value >= limit : value <= limit; }
};

std::vector<Measured> measures_of(const ErrorStatistics& all, const WholeTensor& limits, double actual_squares) {
  std::vector<Measured> measures;
  if (limits.relative_norm_error)
    measures.push_back({"relative norm error", all.relative_norm_error(), *limits.relative_norm_error});
  if (limits.cosine) {
    const double lengths = __builtin_sqrt(actual_squares) * __builtin_sqrt(all.expected_squares);
    const double cosine =
        lengths == 0 ? 0 : (actual_squares + all.expected_squares - all.error_squares) / (2 * lengths);
    measures.push_back({"cosine", all.error_squares == 0 ? 1 : cosine, *limits.cosine, true});
  }
  if (const double most = limits.mismatch_share.value_or(1); most < 1)
    measures.push_back({"share of mismatches",
                        static_cast<double>(all.mismatches) / static_cast<double>(std::max<Index>(all.compared, 1)),
                        most});
  return measures;
}

bool has_wrong_non_finite(const ComparisonCore& core) {
  return core.statistics.mismatches > 0 && !__builtin_isfinite(core.worst.error);
}

/// A reason to fail that no single element gives.
enum class Objection : std::uint8_t {
  none,
  stray_writes,
  all_hidden,
  all_overflow,
  all_zeros,
  common_scale,
  common_shift,
  large_errors
};

double common_scale(const Evidence& evidence) { return evidence.values > 0 ? evidence.scale.sum / evidence.values : 0; }

/// The sample may have missed the few values of a sparse tensor, which the norms do not.
bool has_large_errors(const ComparisonCore& core) {
  const Evidence& evidence = core.evidence;
  const ErrorStatistics& all = core.statistics;
  const double small_norm = (small_error + evidence.rounding) * __builtin_sqrt(all.expected_squares) +
                            evidence.granted * __builtin_sqrt(static_cast<double>(all.compared));
  return evidence.has_lost_stretch || (evidence.doubtful > 0 && evidence.doubtful >= large_part * evidence.elements) ||
         (all.mismatches == 0 && all.largest_expected > evidence.noise &&
          __builtin_sqrt(all.error_squares) > small_norm);
}

Objection objection_to(const ComparisonCore& core) {
  const Evidence& evidence = core.evidence;
  const ErrorStatistics& all = core.statistics;
  if (core.stray_writes[0] != 0)
    return Objection::stray_writes;
  if (core.coverage.elements > 0 && all.compared == 0)
    return Objection::all_hidden;
  if (all.mismatches > 0 && !core.whole)
    return Objection::none;
  if (all.mismatches == 0 && all.actual_infinities > all.expected_infinities && all.actual_infinities == all.compared)
    return Objection::all_overflow;
  if (!evidence.has_nonzero_output && all.largest_expected > evidence.noise)
    return Objection::all_zeros;
  if (limits_the_norm(core)) // a cosine is the same at any scale
    return !core.whole->limits.relative_norm_error &&
                   __builtin_fabs(common_scale(evidence)) > small_error + evidence.rounding
               ? Objection::common_scale
               : Objection::none;
  if (has_large_errors(core) && (all.mismatches > 0 || !evidence.is_scaled_alike || evidence.scale.is_explained()))
    return Objection::large_errors;
  if (all.mismatches == 0 && !evidence.scale.is_explained())
    return Objection::common_scale;
  return all.mismatches == 0 && !evidence.shift.is_explained() ? Objection::common_shift : Objection::none;
}

std::string large_errors_text(const ComparisonParts& parts) {
  const Evidence& evidence = parts.core.evidence;
  const DoubtfulStretch& worst = evidence.worst;
  std::string text = "the allowance is too wide to tell, and the errors are not small beside the values\n";
  if (evidence.doubtful > 0)
    text += detail::message("  that is so for about {}% of the values, from {} to {}\n",
                            {detail::format("{:.3g}", 100 * evidence.doubtful / evidence.elements),
                             index_of(parts, evidence.first_doubtful), index_of(parts, evidence.last_doubtful)});
  if (worst.length > 0)
    text +=
        detail::message("  the {} values from {} on are {}\n",
                        {worst.length, index_of(parts, worst.position),
                         worst.is_all_zero ? "all zero" : detail::format("off by {:.3g}%", 100 * worst.error_share)});
  return text +
         (parts.core.is_against_reference
              ? "  to sharpen the test, name the kernel's block or a finer precision, or take shorter sums, or inputs "
                "that differ more and cancel less\n"
              : "  to sharpen the test, scale the inputs up, or compare with a Reference\n") +
         "  if errors of this size are right, name an absolute tolerance\n";
}

std::string objection_text(const ComparisonParts& parts) {
  const Evidence& evidence = parts.core.evidence;
  switch (objection_to(parts.core)) {
  case Objection::none: return "";
  case Objection::stray_writes: return std::string{"the guards are not intact\n"} + parts.core.stray_writes;
  case Objection::all_hidden: return "the mask hides every element, so nothing was tested\n";
  case Objection::all_overflow:
    return "every value overflows the output's type, so nothing was tested. Scale the inputs down\n";
  case Objection::all_zeros:
    return "the output is all zeros, although the expected values are not\n"
           "  the allowance is too wide to tell that: scale the inputs up, or name a tighter tolerance or precision\n";
  case Objection::common_scale:
    return (evidence.is_scaled_alike
                ? "all values are scaled alike, which rounding cannot explain: they are "
                : "the errors lean further than rounding can explain: on average the values are ") +
           scale_text(evidence) + "\n";
  case Objection::common_shift:
    return detail::format(
        "all values are shifted alike, which rounding cannot explain: they are about {:.2g} {} the expected values\n",
        __builtin_fabs(evidence.shift.sum) / evidence.elements, evidence.shift.sum > 0 ? "above" : "below");
  case Objection::large_errors: return large_errors_text(parts);
  }
  return "";
}

bool passes_its_criteria(const ComparisonCore& core) {
  if (!core.whole)
    return core.statistics.mismatches == 0;
  return !has_wrong_non_finite(core) &&
         ranges::all_of(measures_of(core.statistics, core.whole->limits, core.whole->actual_squares), &Measured::holds);
}

} // namespace

bool limits_the_norm(const ComparisonCore& core) {
  return core.whole && (core.whole->limits.relative_norm_error || core.whole->limits.cosine);
}

bool is_passed(const ComparisonCore& core) {
  return passes_its_criteria(core) && objection_to(core) == Objection::none;
}

bool is_conclusive(const ComparisonCore& core) {
  const Evidence& evidence = core.evidence;
  if (!is_passed(core) || core.statistics.largest_expected <= evidence.noise)
    return true;
  if (!core.whole)
    return !evidence.is_tolerance_absolute ||
           (core.zeros_would_fail && (evidence.excused == 0 || evidence.excused < large_part * evidence.elements));
  ErrorStatistics zeros = core.statistics;
  zeros.mismatches = core.whole->mismatches_of_zeros;
  zeros.error_squares = zeros.expected_squares;
  return !ranges::all_of(measures_of(zeros, core.whole->limits, 0), &Measured::holds);
}

double least_failing_scale(const ComparisonCore& core) {
  const Evidence& evidence = core.evidence;
  if (!core.allows_errors && !core.whole)
    return 0;
  if (evidence.values == 0)
    return evidence.least_failing_scale;
  if (limits_the_norm(core))
    return core.whole->limits.relative_norm_error.value_or(small_error + evidence.rounding);
  const double not_small = small_error + evidence.rounding + evidence.granted * evidence.elements / evidence.values;
  return std::min({evidence.least_failing_scale, std::max(evidence.scale.most, -evidence.scale.least) / evidence.values,
                   not_small});
}

std::string scale_text(const Evidence& evidence) {
  const double error = common_scale(evidence);
  // One digit of the error, or two if the first is small.
  const auto decimals =
      static_cast<int>(std::clamp(__builtin_ceil(-__builtin_log10(__builtin_fabs(error) / 3)), 1.0, 15.0));
  std::string factor = detail::format("{:.{}f}", 1 + error, decimals);
  if (factor.ends_with('0'))
    factor.resize(factor.size() - (decimals == 1 ? 2 : 1));
  return "about " + factor + " times the expected values";
}

std::string judgement_text(const ComparisonParts& parts) {
  const ComparisonCore& core = parts.core;
  if (!core.whole)
    return objection_text(parts);
  std::string text = is_passed(core) ? "as a whole, the tensor passes\n" : "as a whole, the tensor fails\n";
  for (const Measured& one : measures_of(core.statistics, core.whole->limits, core.whole->actual_squares))
    text += detail::format("  {}: {:.9g}, {} at {} {}\n", one.name, one.value, one.holds() ? "and so" : "but must be",
                           one.is_floor ? "least" : "most", one.limit);
  return text + (has_wrong_non_finite(core) ? "  a wrong NaN or infinity always fails\n" : "") + objection_text(parts);
}

} // namespace weft
