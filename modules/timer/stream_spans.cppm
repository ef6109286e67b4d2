// Times spans of a stream between events, free of the host's launches and of what the events themselves cost.
module weft.timer:stream_spans;
import weft.prelude.standard;
import weft.algorithm;
import :hardware;
import :statistics;

namespace weft {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

/// Holds a stream while the host queues work behind it. It gives way if the host stops, as it does to wait for the
/// stream.
class Gate {
public:
  explicit Gate(const StreamRef& stream) {
    stream.add_callback([state = state_](const Status&) {
      constexpr auto patience = std::chrono::milliseconds{25};
      std::unique_lock lock{state->mutex};
      for (int seen = -1; !state->is_open && seen != state->steps;) {
        seen = state->steps;
        state->opened.wait_for(lock, patience, [&] { return state->is_open; });
      }
      state->has_given_way = !state->is_open;
    });
  }
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  ~Gate() { open(); }

  void note_progress() { ++state_->steps; }

  /// Returns whether it has held until now.
  bool open() {
    const std::scoped_lock lock{state_->mutex};
    state_->is_open = true;
    state_->opened.notify_all();
    return !state_->has_given_way;
  }

private:
  struct State {
    std::mutex mutex;
    std::condition_variable opened;
    std::atomic<int> steps = 0;
    bool is_open = false;
    bool has_given_way = false;
  };

  std::shared_ptr<State> state_ = std::make_shared<State>();
};

class SpanTimer {
public:
  explicit SpanTimer(StreamRef stream) : stream_{std::move(stream)} {}

  /// Returns the seconds between the events around each of at most `count` calls, and at least one.
  std::vector<double> time(int count, const std::function<void()>& before, const std::function<void()>& call) {
    for (;;) {
      const bool is_gated = most_behind_gate_ > 0;
      const auto spans = static_cast<std::size_t>(is_gated ? std::min(count, most_behind_gate_) : count);
      events_.resize(std::max(events_.size(), spans));
      if (!queue(spans, is_gated, before, call)) {
        // So many calls fill the driver's queue, or the call waits for its stream.
        most_behind_gate_ = spans > 1 ? 1 : 0;
        continue;
      }
      std::vector<double> seconds;
      for (const auto& [start, stop] : std::span{events_}.first(spans))
        seconds.push_back(Seconds{elapsed_time(start, stop)}.count());
      return seconds;
    }
  }

  double median_of(const std::function<void()>& call) {
    constexpr int wanted = 21;
    std::vector<double> samples;
    while (samples.size() < wanted)
      for (const double seconds : time(wanted, [] {}, call))
        samples.push_back(seconds);
    return quantile_of(std::move(samples), 0.5);
  }

private:
  bool queue(std::size_t spans, bool is_gated, const std::function<void()>& before, const std::function<void()>& call) {
    std::optional<Gate> gate;
    if (is_gated)
      gate.emplace(stream_);
    bool has_held = true;
    for (auto& [start, stop] : std::span{events_}.first(spans)) {
      before();
      stream_.record(start);
      call();
      stream_.record(stop);
      if (gate)
        gate->note_progress();
    }
    if (gate)
      has_held = gate->open();
    stream_.synchronize();
    return has_held;
  }

  StreamRef stream_;
  /// On an H100, a span with more than eight queued behind it takes 0.9 us longer.
  int most_behind_gate_ = 7;
  std::vector<std::array<Event, 2>> events_;
};

/// What a span takes beyond the kernels in it, in seconds.
struct SpanOverheads {
  double around_launches = 0;
  double around_graph = 0;
  double of_nothing = 0; ///< The whole of a span with no work in it.
};

/// In a long graph an empty kernel costs what a profiler says it does. What a span of one takes more is overhead.
SpanOverheads measure_overheads() {
  constexpr int chained = 64;
  const Stream stream;
  const auto launch = [&] { launch_empty_kernel(stream); };
  launch();
  const detail::Graph one{stream, launch};
  const detail::Graph many{stream, [&] {
                             for (int kernel = 0; kernel < chained; ++kernel)
                               launch();
                           }};
  SpanTimer timer{stream};
  const double in_one = timer.median_of([&] { one.launch(stream); });
  const double kernel = (timer.median_of([&] { many.launch(stream); }) - in_one) / (chained - 1);
  return {std::max(timer.median_of(launch) - kernel, 0.0), std::max(in_one - kernel, 0.0), timer.median_of([] {})};
}

/// For the current device.
SpanOverheads span_overheads() {
  if (Gpu::is_emulated)
    return {};
  static std::mutex mutex;
  static std::map<int, SpanOverheads> known;
  const std::scoped_lock lock{mutex};
  const auto found = known.find(current_device());
  return found != known.end() ? found->second : known[current_device()] = measure_overheads();
}

} // namespace weft
