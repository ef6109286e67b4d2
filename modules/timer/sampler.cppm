module weft.timer:sampler;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :hardware;
import :measure;
import :stream_spans;
import :timer_checks;
import :timing;

namespace weft {

/// Overwrites a buffer that is larger than the last cache.
class CacheEvictor {
public:
  CacheEvictor(detail::DynamicExecutor executor, std::size_t cache_bytes) {
    if (!executor.is_cpu())
      on_device_.emplace(Extent{(Gpu::name == "nvidia" ? 4 : 2) * cache_bytes});
    else
      on_host_.emplace(Extent{2 * cache_bytes});
  }

  void operator()() { on_device_ ? clear_tensor_buffer(*on_device_) : clear_tensor_buffer(*on_host_); }

private:
  std::optional<Tensor<std::uint8_t, 1>> on_device_;
  std::optional<Tensor<std::uint8_t, 1, HostSpace>> on_host_;
};

/// Takes samples of a call's time, in seconds.
class Sampler {
public:
  Sampler(detail::DynamicExecutor executor, const std::function<void()>& call, const TimerOptions& options,
          const TimerSteps& steps, const Peaks& peaks)
      : executor_{executor}, call_{call}, steps_{steps} {
    if (options.cold_cache)
      evict_.emplace(executor, peaks.cache_bytes);
    if (executor.is_cpu())
      return;
    if (evict_)
      (*evict_)(); // loading a kernel would wait for the gate
    executor.stream().synchronize();
    detail::check_no_pending_error("measure's first timed call");
    overheads_ = span_overheads();
    spans_.emplace(executor.stream());
    if (options.graph && !Gpu::is_emulated)
      capture_graph();
  }

  /// Appends at least one sample, and at most `count`.
  void add_to(std::vector<double>& samples, int count) {
    // It may wait for the stream, so it runs before the gate closes, and one call follows.
    if (steps_.refresh) {
      steps_.refresh(Seed{seeds_()});
      count = 1;
    }
    executor_.is_cpu() ? sample_cpu(samples, count) : sample_stream(samples, count);
  }

  [[nodiscard]] bool finds_no_work() const { return !Gpu::is_emulated && 2 * empty_spans_ > all_spans_; }

  /// In hertz. Right after the calls, a card that they have made slow down still runs slowly.
  [[nodiscard]] double clock_rate() const {
    constexpr std::uint64_t cycles = 100'000;
    const auto spin = [&] { launch_spinning_kernel(executor_.stream(), cycles); };
    return cycles / (SpanTimer{executor_.stream()}.time(1, [] {}, spin).front() - overheads_.around_launches);
  }

private:
  void prepare_call() {
    if (steps_.set_up)
      steps_.set_up();
    if (evict_)
      (*evict_)();
  }

  /// It holds enough calls to hide what is left of a replay's own cost, and no more.
  void capture_graph() {
    constexpr double wanted_seconds = 200e-6;
    constexpr double most_calls = 64;
    const double one = spans_->time(1, [&] { prepare_call(); }, call_).front();
    if (!steps_.set_up && !steps_.refresh && !evict_)
      calls_in_graph_ = static_cast<int>(std::clamp(wanted_seconds / one, 1.0, most_calls));
    graph_.emplace(executor_.stream(), [&] {
      for (int number = 0; number < calls_in_graph_; ++number)
        call_();
    });
    if (graph_->is_empty())
      refuse_timing("the call put nothing into the graph. Launch on weft::current_stream()");
  }

  void sample_cpu(std::vector<double>& samples, int count) {
    for (; count > 0; --count) {
      prepare_call();
      const auto start = Clock::now();
      call_();
      samples.push_back(Seconds{Clock::now() - start}.count());
    }
  }

  void sample_stream(std::vector<double>& samples, int count) {
    // A call can pin lines in the cache, and only the host can free them, between two calls.
    if (evict_)
      detail::reset_persisting_cache();
    const std::function<void()> replay = [&] { graph_->launch(executor_.stream()); };
    const std::vector<double> spans =
        spans_->time(evict_ ? 1 : count, [&] { prepare_call(); }, graph_ ? replay : call_);
    detail::check_no_pending_error("the end of measure");
    constexpr double least_seconds = 1e-9; // so that no rate is infinite
    for (const double span : spans) {
      const double own = span - (graph_ ? overheads_.around_graph : overheads_.around_launches);
      samples.push_back(std::max(own / calls_in_graph_, least_seconds));
      empty_spans_ += span < 1.25 * overheads_.of_nothing ? 1 : 0;
    }
    all_spans_ += spans.size();
  }

  detail::DynamicExecutor executor_;
  const std::function<void()>& call_;
  const TimerSteps& steps_;
  std::mt19937_64 seeds_{unforeseeable_seed().value};
  std::optional<CacheEvictor> evict_;
  std::optional<SpanTimer> spans_;
  SpanOverheads overheads_;
  std::optional<detail::Graph> graph_;
  int calls_in_graph_ = 1;
  std::size_t all_spans_ = 0;
  std::size_t empty_spans_ = 0;
};

} // namespace weft
