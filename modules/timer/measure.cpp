module;
#include <iostream>
module weft.timer;
import weft.prelude.standard;
import weft.kernel;
import :hardware;
import :sampler;
import :statistics;
import :stream_spans;
import :timer_checks;

namespace weft {
namespace {

/// One run of `measure`.
class Measurement {
public:
  Measurement(detail::DynamicExecutor executor, const std::function<void()>& call, const TimerOptions& options,
              const TimerSteps& steps)
      : executor_{executor}, call_{call}, options_{options}, steps_{steps},
        peaks_{peaks_of(executor, options.arithmetic)},
        timing_{.bytes = options.bytes,
                .flops = options.flops,
                .peak_flops = options.flops == 0       ? 0
                              : options.peak_flops > 0 ? options.peak_flops
                                                       : peaks_.flops_per_second,
                .cold_cache = options.cold_cache,
                .on_cpu = executor.is_cpu()} {}

  Timing run() {
    // Inputs that are refreshed can only be watched from one refresh to the next.
    std::optional<InputCopies> inputs{std::in_place, executor_, steps_.inputs};
    for (int round = 0; round < options_.warm_up; ++round)
      call_untimed();
    Sampler sampler{executor_, call_, options_, steps_, peaks_};
    if (steps_.refresh)
      inputs->check();
    if (options_.warm_up > 0)
      warm_up_until_steady(sampler);
    take_samples(sampler);
    if (steps_.refresh)
      inputs.emplace(executor_, steps_.inputs);
    // Last, so that a call cannot behave until it has been looked at.
    if (!executor_.is_cpu() && !OtherStreamProbe{executor_.stream()}.check([&] { call_untimed(); }))
      timing_.warnings.emplace_back(
          "the device was busy with other work, which may have slowed the call, or hidden some of its own");
    inputs->check();
    if (steps_.check.failure)
      check_results(executor_, call_, steps_);
    if (!executor_.is_cpu())
      detail::check_no_pending_error("the end of measure");

    compare_with_peaks(timing_, peaks_);
    for (const std::string& warning : timing_.warnings)
      report() << "measure: warning: " << warning << '\n';
    return timing_;
  }

private:
  [[nodiscard]] std::ostream& report() const { return options_.progress != nullptr ? *options_.progress : std::cerr; }

  void call_untimed() const {
    if (steps_.set_up)
      steps_.set_up();
    call_();
  }

  /// A call is steady if it takes as long as it did half the warm-up ago. Only waiting can tell a slow start from
  /// that, so the warm-up lasts at least as long as clocks take to rise.
  void warm_up_until_steady(Sampler& sampler) {
    const Seconds least = std::min(Seconds{0.5}, options_.time_limit / 2);
    constexpr double steady_change = 0.02;
    constexpr double alarming_change = 0.1;
    std::vector<Summary> windows;
    double change = 0;
    for (const auto start = Clock::now(); Clock::now() - began_ < options_.time_limit;) {
      const Summary& last = windows.emplace_back(sample_window(sampler, least / 10));
      if (windows.size() < 2)
        continue;
      const Summary& earlier = windows[(windows.size() - 1) / 2];
      change =
          __builtin_fabs(last.median / earlier.median - 1) - 3 * (last.standard_error() + earlier.standard_error());
      if (change <= steady_change && Clock::now() - start >= least)
        return;
    }
    if (change > alarming_change && options_.time_limit >= Seconds{1})
      timing_.warnings.emplace_back("the call's time was still changing when the warm-up reached the time limit");
  }

  static Summary sample_window(Sampler& sampler, Seconds length) {
    constexpr std::size_t most_kept = 4096;
    std::vector<double> samples;
    const auto start = Clock::now();
    do {
      if (samples.size() >= most_kept)
        samples.erase(samples.begin(), samples.begin() + most_kept / 2);
      sampler.add_to(samples, samples.empty() || 100 * samples.back() > length.count() ? 1 : 7);
    } while (Clock::now() - start < length);
    return Summary{std::move(samples)};
  }

  void take_samples(Sampler& sampler) {
    const auto least = static_cast<std::size_t>(options_.min_repeats);
    std::vector<double>& samples = timing_.samples;
    std::vector<double> clock_rates;
    Summary summary;
    const auto start = Clock::now();
    for (auto reported = start;;) {
      sampler.add_to(samples, next_batch(summary));
      if (peaks_.clock_hertz > 0 && std::cmp_greater(std::bit_width(samples.size()), clock_rates.size()))
        clock_rates.push_back(sampler.clock_rate());
      const bool is_late = Clock::now() - start >= options_.time_limit;
      const bool may_end = samples.size() >= least && (is_late || summary.count < least);
      // Only as they grow by an eighth, so that the time is linear in their number.
      if (may_end || 8 * samples.size() > 9 * summary.count)
        summary = Summary{samples};
      if (summary.count >= least && (is_late || is_stable(summary)))
        break;
      if (Clock::now() - reported >= Seconds{1}) {
        reported = Clock::now();
        report() << detail::format("measure: {} repeats, median {:.4g} ms, spread {:.1f}%\n", samples.size(),
                                   1e3 * summary.median, 100 * summary.spread);
      }
    }
    timing_.median = Seconds{summary.median};
    timing_.spread = summary.spread;
    timing_.repeats = static_cast<int>(summary.count);
    if (sampler.finds_no_work())
      timing_.warnings.emplace_back("the call queued no work on the timed stream");
    if (!clock_rates.empty())
      warn_of_throttling(quantile_of(clock_rates, 0.5));
  }

  /// Batches grow with the samples, but stay short enough for the progress and the time limit.
  [[nodiscard]] int next_batch(const Summary& so_far) const {
    constexpr double most_seconds = 0.2;
    const double grown = std::clamp<std::size_t>(so_far.count / 2, std::min(options_.min_repeats, 7), 256);
    return static_cast<int>(so_far.count > 0 ? std::clamp(most_seconds / so_far.median, 1.0, grown) : grown);
  }

  [[nodiscard]] bool is_stable(const Summary& summary) const {
    constexpr double event_resolution = 16e-9;
    const double error = summary.standard_error();
    return error <= options_.stable_within ||
           (!executor_.is_cpu() && options_.stable_within > 0 && error * summary.median <= event_resolution);
  }

  void warn_of_throttling(double clock_hertz) {
    constexpr double least_share = 0.85;
    if (clock_hertz < least_share * peaks_.clock_hertz)
      timing_.warnings.push_back(detail::format("the card throttled: it ran at {:.0f} of its {:.0f} MHz",
                                                1e-6 * clock_hertz, 1e-6 * peaks_.clock_hertz));
  }

  detail::DynamicExecutor executor_;
  const std::function<void()>& call_;
  const TimerOptions& options_;
  const TimerSteps& steps_;
  Peaks peaks_;
  Timing timing_;
  Clock::time_point began_ = Clock::now();
};

template <class Space>
Timing time_copy_in(const auto& executor, const TimerOptions& options) {
  Tensor<std::uint8_t, 1, Space> source{Extent{options.bytes / 2}};
  Tensor<std::uint8_t, 1, Space> destination{source.shape()};
  clear_tensor_buffer(executor, source);
  return measure(executor, options, [&] { copy_tensor(executor, source, destination); });
}

} // namespace

Timing time_calls(detail::DynamicExecutor executor, const TimerOptions& options, const TimerSteps& steps,
                  const std::function<void()>& call) {
  check(options.min_repeats > 0, "measure: cannot time {} repeats", options.min_repeats);
  check(options.flops >= 0 && options.peak_flops >= 0, "measure: {} operations, or a peak of {}, cannot be",
        options.flops, options.peak_flops);
  check(steps.refresh || !steps.check.failure,
        "measure: a check needs fresh inputs, so give both `refresh` and `check`");
  if (!executor.is_cpu()) {
    detail::check_no_pending_error("measure");
    detail::check_not_capturing(executor.stream(), "measure");
  }
  // The default stream cannot be captured.
  std::optional<Stream> own;
  if (options.graph && !executor.is_cpu() && !Gpu::is_emulated &&
      executor.stream() == default_stream(executor.stream().device())) {
    executor.stream().synchronize();
    const ScopedDevice device{executor.stream().device()};
    executor = own.emplace();
  }
  const detail::ExecutorScope scope{executor};
  return Measurement{executor, call, options, steps}.run();
}

Timing measure_ceiling(std::size_t bytes, bool cold_cache, detail::DynamicExecutor executor) {
  const TimerOptions options{.bytes = bytes, .cold_cache = cold_cache};
  const detail::ExecutorScope scope{executor};
  return !executor.is_cpu() ? time_copy_in<DeviceSpace>(executor.stream(), options)
                            : time_copy_in<HostSpace>(Cpu{}, options);
}

std::size_t copies_past_the_cache(std::size_t bytes) {
  constexpr std::size_t most_copies = 4096;
  check(bytes > 0, "Rotating: a call must touch some bytes");
  return std::min(ceil_div(2 * peaks_of(current_stream(), {}).cache_bytes, bytes) + 1, most_copies);
}

} // namespace weft
