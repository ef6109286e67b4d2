module weft.timer:statistics;
import weft.prelude.standard;

namespace weft {

/// Returns the value below which that share of them lies, between two neighbours if need be.
double quantile_of(std::vector<double> values, double share) {
  const double place = share * static_cast<double>(values.size() - 1);
  const auto below = values.begin() + static_cast<std::ptrdiff_t>(place);
  std::ranges::nth_element(values, below);
  const double above = below + 1 == values.end() ? *below : *std::ranges::min_element(below + 1, values.end());
  return *below + (place - __builtin_floor(place)) * (above - *below);
}

/// What a set of samples comes to, whatever their unit.
struct Summary {
  Summary() = default;

  explicit Summary(std::vector<double> samples) : median{quantile_of(samples, 0.5)}, count{samples.size()} {
    for (double& sample : samples)
      sample = __builtin_fabs(sample - median);
    spread = median > 0 ? quantile_of(std::move(samples), 0.5) / median : 0;
  }

  /// As a share of the median. For normal noise it is 1.86 median distances over the root of the count.
  [[nodiscard]] double standard_error() const { return 1.86 * spread / __builtin_sqrt(static_cast<double>(count)); }

  double median = 0;
  double spread = 0; ///< The median distance from the median, as a share of it.
  std::size_t count = 0;
};

} // namespace weft
