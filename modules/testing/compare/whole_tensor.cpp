// The verdict on a comparison, by its elements or as a whole.
module weft.testing;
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

} // namespace

bool is_passed(const ComparisonCore& core) {
  if (!core.whole)
    return core.statistics.mismatches == 0;
  return !has_wrong_non_finite(core) &&
         ranges::all_of(measures_of(core.statistics, core.whole->limits, core.whole->actual_squares), &Measured::holds);
}

bool is_conclusive(const ComparisonCore& core) {
  if (core.has_elements && core.statistics.compared == 0)
    return false;
  if (!is_passed(core) || core.statistics.largest_expected == 0)
    return true;
  if (!core.whole)
    return core.zeros_would_fail;
  ErrorStatistics zeros = core.statistics;
  zeros.mismatches = core.whole->mismatches_of_zeros;
  zeros.error_squares = zeros.expected_squares;
  return !ranges::all_of(measures_of(zeros, core.whole->limits, 0), &Measured::holds);
}

std::string whole_tensor_text(const ComparisonCore& core) {
  if (!core.whole)
    return "";
  std::string text = is_passed(core) ? "as a whole, the tensor passes\n" : "as a whole, the tensor fails\n";
  for (const Measured& one : measures_of(core.statistics, core.whole->limits, core.whole->actual_squares))
    text += detail::format("  {}: {:.9g}, {} at {} {}\n", one.name, one.value, one.holds() ? "and so" : "but must be",
                           one.is_floor ? "least" : "most", one.limit);
  return has_wrong_non_finite(core) ? text + "  a wrong NaN or infinity always fails\n" : text;
}

} // namespace weft
