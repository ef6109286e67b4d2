module weft.testing;
import weft.prelude.ranges;
import weft.prelude.standard;

namespace weft {
namespace {

double quantile_of(std::vector<double> values, double share) {
  ranges::sort(values);
  const double place = share * static_cast<double>(values.size() - 1);
  const auto below = static_cast<std::size_t>(place);
  const double above = values[std::min(below + 1, values.size() - 1)];
  return values[below] + (place - static_cast<double>(below)) * (above - values[below]);
}

double memory_share(const Timing& timing, const Timing& ceiling) {
  return timing.bytes > 0 && ceiling.bytes > 0 ? timing.gigabytes_per_second() / ceiling.gigabytes_per_second() : 0;
}

double compute_share(const Timing& timing) {
  return timing.peak_flops > 0 ? timing.flops_per_second() / timing.peak_flops : 0;
}

} // namespace

void summarise(Timing& timing) {
  const double median = quantile_of(timing.samples, 0.5);
  std::vector<double> distances = timing.samples;
  for (double& distance : distances)
    distance = __builtin_fabs(distance - median);
  timing.median = std::chrono::duration<double>{median};
  timing.spread = median > 0 ? quantile_of(distances, 0.5) / median : 0;
  timing.repeats = static_cast<int>(timing.samples.size());
}

std::chrono::duration<double> Timing::quantile(double share) const {
  check(share >= 0 && share <= 1, "quantile: the share {} is not from 0 to 1", share);
  return samples.empty() ? median : std::chrono::duration<double>{quantile_of(samples, share)};
}

bool Timing::is_limited_by_compute(const Timing& ceiling) const {
  return compute_share(*this) > memory_share(*this, ceiling);
}

double Timing::share_of(const Timing& ceiling) const {
  const double nearer = std::max(memory_share(*this, ceiling), compute_share(*this));
  return nearer > 0 ? nearer : ceiling.median.count() / median.count();
}

} // namespace weft
