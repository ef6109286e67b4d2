// What the timer is asked, and what it answers.
export module weft.timer:timing;
import weft.prelude.standard;
import weft.algorithm;

export namespace weft {

/// Settings of `measure`.
struct TimerOptions {
  std::size_t bytes = 0;        ///< Read plus written by one call, for GB/s.
  bool cold_cache = false;      ///< Evicts the caches before each call, outside the timed span.
  double flops = 0;             ///< The operations of one call, for FLOP/s. A fused multiply-add is two.
  NumberFormat arithmetic = {}; ///< Of their operands, which decides their ceiling.
  double peak_flops = 0;        ///< That ceiling, for a GPU whose own weft does not know.
  bool graph = false;           ///< Captures the calls in a graph, and times its replays.
  int warm_up = 2;     ///< The least calls before timing. Unless it is 0, more follow until the time is steady.
  int min_repeats = 7; ///< The least calls that are timed.
  double stable_within = 0.005;                  ///< It stops once the median's standard error is this share of it.
  std::chrono::duration<double> time_limit{2.0}; ///< Ends the warm-up, and then the timing, if they get no steadier.
  std::ostream* progress = nullptr; ///< Where a run reports each second, and warns. Null is the standard error stream.
};

/// How long one call takes.
struct Timing {
  std::chrono::duration<double> median{};
  double spread = 0; ///< The median distance from the median, as a share of it.
  int repeats = 0;
  std::size_t bytes = 0;
  double flops = 0;
  double peak_flops = 0; ///< In a second, for its arithmetic on its device. 0 if that is not known.
  bool cold_cache = false;
  bool on_cpu = false;
  bool beats_hardware = false;            ///< No such device can move its bytes or do its operations so fast.
  std::vector<double> samples = {};       ///< In seconds, in the order in which they were taken.
  std::vector<std::string> warnings = {}; ///< Why it may not be what it seems.

  [[nodiscard]] double gigabytes_per_second() const { return static_cast<double>(bytes) * 1e-9 / median.count(); }
  [[nodiscard]] double flops_per_second() const { return flops / median.count(); }

  /// Returns the time below which that share of the samples lies.
  [[nodiscard]] std::chrono::duration<double> quantile(double share) const;

  /// Returns whether the arithmetic's ceiling is nearer than that of the memory, which a copy has measured.
  [[nodiscard]] bool is_limited_by_compute(const Timing& ceiling) const;

  /// Returns its share of the nearer ceiling, or, without bytes and operations, the inverse ratio of the times.
  [[nodiscard]] double share_of(const Timing& ceiling) const;
};

} // namespace weft
