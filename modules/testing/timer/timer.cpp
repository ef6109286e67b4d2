module;
#include <iostream>
module weft.testing;
import weft.prelude.standard;
import weft.kernel;
import :hardware;
import :stream_spans;
import :timer_checks;

namespace weft {
namespace {

/// Overwrites a buffer that is larger than the last cache.
class CacheEvictor {
public:
  CacheEvictor(const StreamRef* stream, std::size_t cache_bytes) {
    if (stream != nullptr)
      on_device_.emplace(Extent{(Gpu::name == "nvidia" ? 4 : 2) * cache_bytes});
    else
      on_host_.emplace(Extent{2 * cache_bytes});
  }

  void operator()() { on_device_ ? clear_tensor_buffer(*on_device_) : clear_tensor_buffer(*on_host_); }

private:
  std::optional<Tensor<std::uint8_t, 1>> on_device_;
  std::optional<Tensor<std::uint8_t, 1, HostSpace>> on_host_;
};

/// One run of `measure`.
class Measurement {
public:
  Measurement(const StreamRef* stream, const std::function<void()>& call, const TimerOptions& options,
              const TimerSteps& steps)
      : stream_{stream}, call_{call}, options_{options}, steps_{steps}, peaks_{peaks_of(stream, options.arithmetic)},
        timing_{.bytes = options.bytes,
                .flops = options.flops,
                .peak_flops = options.flops == 0       ? 0
                              : options.peak_flops > 0 ? options.peak_flops
                                                       : peaks_.flops_per_second,
                .cold_cache = options.cold_cache,
                .on_cpu = stream == nullptr} {
    if (options.cold_cache)
      evict_.emplace(stream, peaks_.cache_bytes);
  }

  Timing run() {
    const InputCopies inputs{stream_, steps_.inputs};
    for (int round = 0; round < options_.warm_up; ++round)
      call_untimed();
    if (stream_ != nullptr)
      prepare_stream();
    take_samples();
    // Last, so that a call cannot behave until it has been looked at.
    if (stream_ != nullptr && !OtherStreamProbe{*stream_}.check([&] { call_untimed(); }))
      timing_.warnings.emplace_back(
          "the device was busy with other work, which may have slowed the call, or hidden some of its own");
    inputs.check();
    if (steps_.check.failure)
      check_results(stream_, call_, steps_);
    if (stream_ != nullptr)
      detail::check_no_pending_error("the end of measure");

    compare_with_peaks(timing_, peaks_);
    warn_of_throttling();
    for (const std::string& warning : timing_.warnings)
      report() << "measure: warning: " << warning << '\n';
    return timing_;
  }

private:
  [[nodiscard]] std::ostream& report() const { return options_.progress != nullptr ? *options_.progress : std::cerr; }
  [[nodiscard]] bool has_work_between_calls() const { return steps_.set_up || evict_; }

  void call_untimed() const {
    if (steps_.set_up)
      steps_.set_up();
    call_();
  }

  void prepare_call() {
    if (steps_.set_up)
      steps_.set_up();
    if (evict_)
      (*evict_)();
  }

  void prepare_stream() {
    if (evict_)
      (*evict_)(); // loading a kernel would wait for the gate
    stream_->synchronize();
    detail::check_no_pending_error("measure's first timed call");
    overheads_ = span_overheads();
    spans_.emplace(*stream_);
    if (!options_.graph || Gpu::is_emulated)
      return;
    // Enough calls to hide what is left of a replay's own cost, and no more.
    constexpr double wanted_seconds = 200e-6;
    constexpr double most_calls = 64;
    const double one = spans_->time(1, [&] { prepare_call(); }, call_).front();
    calls_in_graph_ =
        has_work_between_calls() ? 1 : static_cast<int>(std::clamp(wanted_seconds / one, 1.0, most_calls));
    graph_.emplace(*stream_, [&] {
      for (int number = 0; number < calls_in_graph_; ++number)
        call_();
    });
    if (graph_->is_empty())
      refuse_timing("the call put nothing into the graph. Launch on weft::current_stream()");
  }

  void take_samples() {
    const auto start = Clock::now();
    for (auto reported = start;;) {
      const int batch = next_batch();
      stream_ != nullptr ? sample_stream(batch) : sample_cpu(batch);
      summarise(timing_);
      if (timing_.repeats >= options_.min_repeats && (is_stable() || Clock::now() - start >= options_.time_limit))
        break;
      if (Clock::now() - reported >= Seconds{1}) {
        reported = Clock::now();
        report() << detail::format("measure: {} repeats, median {:.4g} ms, spread {:.1f}%\n", timing_.repeats,
                                   1e3 * timing_.median.count(), 100 * timing_.spread);
      }
    }
    if (stream_ != nullptr && !Gpu::is_emulated && 2 * empty_spans_ > timing_.repeats)
      timing_.warnings.emplace_back("the call queued no work on the timed stream");
  }

  /// Batches grow with the samples, but stay short enough for the progress and the time limit.
  [[nodiscard]] int next_batch() const {
    constexpr double most_seconds = 0.2;
    const double grown = std::clamp(timing_.repeats / 2, std::min(options_.min_repeats, 7), 256);
    const double fitting = timing_.repeats > 0 ? most_seconds / timing_.median.count() : grown;
    return static_cast<int>(std::clamp(fitting, 1.0, grown));
  }

  /// For normal noise, the standard error of a median is 1.86 median distances over the root of the count.
  [[nodiscard]] bool is_stable() const {
    constexpr double event_resolution = 16e-9;
    const double error = 1.86 * timing_.spread / __builtin_sqrt(timing_.repeats);
    return error <= options_.stable_within ||
           (stream_ != nullptr && options_.stable_within > 0 && error * timing_.median.count() <= event_resolution);
  }

  void sample_cpu(int count) {
    for (; count > 0; --count) {
      prepare_call();
      const auto start = Clock::now();
      call_();
      timing_.samples.push_back(Seconds{Clock::now() - start}.count());
    }
  }

  void sample_stream(int count) {
    // A call can pin lines in the cache, and only the host can free them, between two calls.
    if (evict_)
      detail::reset_persisting_cache();
    const std::function<void()> replay = [&] { graph_->launch(*stream_); };
    const std::vector<double> spans =
        spans_->time(evict_ ? 1 : count, [&] { prepare_call(); }, graph_ ? replay : call_);
    detail::check_no_pending_error("the end of measure");
    constexpr double least_seconds = 1e-9; // so that no rate is infinite
    for (const double span : spans) {
      const double own = span - (graph_ ? overheads_.around_graph : overheads_.around_launches);
      timing_.samples.push_back(std::max(own / calls_in_graph_, least_seconds));
      empty_spans_ += span < 1.25 * overheads_.of_nothing ? 1 : 0;
    }
    if (peaks_.clock_hertz > 0 && timing_.repeats >= 2 * clocks_.repeats)
      sample_clock();
  }

  /// Right after the calls, a card that they have made slow down still runs slowly.
  void sample_clock() {
    constexpr std::uint64_t cycles = 100'000;
    const double span = SpanTimer{*stream_}.time(1, [] {}, [&] { launch_spinning_kernel(*stream_, cycles); }).front();
    clocks_.samples.push_back(cycles / (span - overheads_.around_launches));
    summarise(clocks_);
  }

  void warn_of_throttling() {
    constexpr double least_share = 0.85;
    if (!clocks_.samples.empty() && clocks_.median.count() < least_share * peaks_.clock_hertz)
      timing_.warnings.push_back(detail::format("the card throttled: it ran at {:.0f} of its {:.0f} MHz",
                                                1e-6 * clocks_.median.count(), 1e-6 * peaks_.clock_hertz));
  }

  const StreamRef* stream_;
  const std::function<void()>& call_;
  const TimerOptions& options_;
  const TimerSteps& steps_;
  Peaks peaks_;
  Timing timing_;
  Timing clocks_; ///< Its samples are in hertz.
  std::optional<CacheEvictor> evict_;
  std::optional<SpanTimer> spans_;
  SpanOverheads overheads_;
  std::optional<detail::Graph> graph_;
  int calls_in_graph_ = 1;
  int empty_spans_ = 0;
};

template <class Space>
Timing time_copy_in(const auto& executor, const TimerOptions& options) {
  Tensor<std::uint8_t, 1, Space> source{Extent{options.bytes / 2}};
  Tensor<std::uint8_t, 1, Space> destination{source.shape()};
  clear_tensor_buffer(executor, source);
  return measure(executor, options, [&] { copy_tensor(executor, source, destination); });
}

} // namespace

Timing time_calls(const StreamRef* stream, const std::function<void()>& call, const TimerOptions& options,
                  const TimerSteps& steps) {
  check(options.min_repeats > 0, "measure: cannot time {} repeats", options.min_repeats);
  check(options.flops >= 0 && options.peak_flops >= 0, "measure: {} operations, or a peak of {}, cannot be",
        options.flops, options.peak_flops);
  check(!steps.refresh == !steps.check.failure,
        "measure: a check needs fresh inputs, so give both `refresh` and `check`");
  if (stream != nullptr) {
    detail::check_no_pending_error("measure");
    detail::check_not_capturing(*stream, "measure");
  }
  // The default stream cannot be captured.
  std::optional<Stream> own;
  if (options.graph && stream != nullptr && !Gpu::is_emulated && *stream == default_stream(stream->device())) {
    stream->synchronize();
    const ScopedDevice device{stream->device()};
    stream = &own.emplace();
  }
  const detail::ExecutorScope scope{stream};
  return Measurement{stream, call, options, steps}.run();
}

Timing time_copy(const StreamRef* stream, const TimerOptions& options) {
  const detail::ExecutorScope scope{stream};
  return stream != nullptr ? time_copy_in<DeviceSpace>(*stream, options) : time_copy_in<HostSpace>(Cpu{}, options);
}

std::size_t copies_past_the_cache(std::size_t bytes) {
  constexpr std::size_t most_copies = 4096;
  check(bytes > 0, "Rotating: a call must touch some bytes");
  const StreamRef stream = current_stream();
  return std::min(ceil_div(2 * peaks_of(&stream, {}).cache_bytes, bytes) + 1, most_copies);
}

} // namespace weft
