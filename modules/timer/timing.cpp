module weft.timer;
import weft.prelude.standard;
import :statistics;

namespace weft {
namespace {

double memory_share(const Timing& timing, const Timing& ceiling) {
  return timing.bytes > 0 && ceiling.bytes > 0 ? timing.gigabytes_per_second() / ceiling.gigabytes_per_second() : 0;
}

double compute_share(const Timing& timing) {
  return timing.peak_flops > 0 ? timing.flops_per_second() / timing.peak_flops : 0;
}

} // namespace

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
