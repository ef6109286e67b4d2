export module weft.testing:timer;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;

export namespace weft {

/// Settings of `measure`.
struct TimerOptions {
  std::size_t bytes = 0;   ///< Read plus written by one call, for GB/s.
  bool cold_cache = false; ///< Evicts the L2 cache before each call, outside the timed span.
  int warm_up = 2;
  int min_repeats = 7;
  double stable_within = 0.005;                  ///< It stops once the median's standard error is this share of it,
  std::chrono::duration<double> time_limit{2.0}; ///< or else after this long.
  std::ostream* progress = nullptr; ///< Where a run reports each second. Null is the standard error stream.
};

/// How long one call takes.
struct Timing {
  std::chrono::duration<double> median{};
  double spread = 0; ///< The median distance from the median, as a share of it.
  int repeats = 0;
  std::size_t bytes = 0;

  [[nodiscard]] double gigabytes_per_second() const { return static_cast<double>(bytes) * 1e-9 / median.count(); }

  /// Returns this bandwidth as a share of the ceiling's, or, without bytes, the inverse ratio of the times.
  [[nodiscard]] double share_of(const Timing& ceiling) const;
};

} // namespace weft

namespace weft {

struct TimedCall {
  void (*run)(void* context);
  void* context;
};

Timing time_calls(const StreamRef* stream, TimedCall call, const TimerOptions& options);
Timing time_copy(const StreamRef* stream, std::size_t bytes);

} // namespace weft

export namespace weft {

/// Times what `call()` queues on the stream, which is current meanwhile, between events. On `Cpu{}` it times the call.
template <std::invocable Call>
[[nodiscard]] Timing measure(const Executor auto& executor, const TimerOptions& options, Call call) {
  return time_calls(detail::stream_of(executor),
                    {[](void* erased) { static_cast<void>((*static_cast<Call*>(erased))()); }, &call}, options);
}

template <std::invocable Call>
[[nodiscard]] Timing measure(const TimerOptions& options, Call call) {
  return measure(current_stream(), options, std::move(call));
}

/// Times a plain copy that reads and writes `bytes` in all: the ceiling of a kernel that moves as much.
[[nodiscard]] Timing measure_ceiling(const Executor auto& executor, std::size_t bytes) {
  return time_copy(detail::stream_of(executor), bytes);
}

[[nodiscard]] inline Timing measure_ceiling(std::size_t bytes) { return measure_ceiling(current_stream(), bytes); }

/// Named timings, each beside its ceiling.
class TimingTable {
public:
  void add(std::string name, const Timing& timing, const Timing& ceiling);

  /// Returns a row for each: median, spread, GB/s and share of the ceiling.
  [[nodiscard]] std::string text() const;

  /// Returns an array with an object for each.
  [[nodiscard]] std::string json() const;

private:
  struct Row {
    std::string name;
    Timing timing;
    Timing ceiling;
  };
  std::vector<Row> rows_;
};

} // namespace weft
