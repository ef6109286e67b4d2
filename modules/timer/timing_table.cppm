// Timings side by side, and sweeps that make them.
export module weft.timer:timing_table;
import weft.prelude.standard;
import weft.algorithm;
import :timing;

export namespace weft {

/// A number or a word that a sweep varies.
class SweepValue {
public:
  template <class T>
    requires std::integral<T> || std::floating_point<T>
  SweepValue(T number) : text_{detail::message("{}", {number})}, number_{static_cast<double>(number)} {}
  SweepValue(const char* word) : text_{word} {}
  SweepValue(std::string word) : text_{std::move(word)} {}

  [[nodiscard]] const std::string& text() const { return text_; }
  [[nodiscard]] std::optional<double> number() const { return number_; }

private:
  std::string text_;
  std::optional<double> number_;
};

/// A parameter, and the values that it takes.
struct SweepAxis {
  std::string name;
  std::vector<SweepValue> values;
};

/// One value of each parameter. Asking for one that it lacks, or for the wrong kind, throws.
struct SweepPoint {
  std::vector<std::pair<std::string, SweepValue>> values;

  [[nodiscard]] Index integer(std::string_view name) const;
  [[nodiscard]] double real(std::string_view name) const;
  [[nodiscard]] const std::string& text(std::string_view name) const;
};

/// Named timings, each beside its ceiling.
class TimingTable {
public:
  void add(std::string name, const Timing& timing, const Timing& ceiling);

  /// Measures the ceiling too: a copy of as many bytes, where the timing ran, and cold if that was.
  void add(std::string name, const Timing& timing);
  void add(const SweepPoint& point, const Timing& timing);

  /// Returns a row for each: median, spread, GB/s, FLOP/s, share of the ceiling, and which ceiling that is.
  [[nodiscard]] std::string text() const;

  /// Returns an array with an object for each. `cmake/workflow compare` reads it.
  [[nodiscard]] std::string json() const;
  [[nodiscard]] std::string csv() const;

  /// Returns an SVG of the times against the last parameter that is a number, with a line for each setting of the
  /// others.
  [[nodiscard]] std::string picture() const;

private:
  struct Row {
    std::string name;
    Timing timing;
    Timing ceiling;
    SweepPoint point = {};
  };
  std::vector<Row> rows_;
};

/// The element types of a sweep.
template <detail::CoreNumber... Types>
struct SweepTypes {};

} // namespace weft

namespace weft {

using PointTimer = std::function<std::optional<Timing>(const SweepPoint&)>;

TimingTable sweep_points(const std::vector<SweepAxis>& axes, const PointTimer& time);
std::string name_of(const SweepPoint& point);

/// Returns none where there is nothing to hold a timing to.
std::optional<double> share_of(const Timing& timing, const Timing& ceiling);

/// Returns "compute", "memory", or nothing if that is not known.
const char* limit_of(const Timing& timing, const Timing& ceiling);

} // namespace weft

export namespace weft {

/// Calls `time(point)` for each combination of the values, and reports each on the standard error stream.
/// It returns what `measure` does, or `std::nullopt` to leave the point out.
template <std::invocable<const SweepPoint&> Time>
[[nodiscard]] TimingTable sweep(const std::vector<SweepAxis>& axes, Time time) {
  return sweep_points(axes, std::ref(time));
}

/// The same for each of the types, as the parameter `type`. The function is `[]<class T>(const SweepPoint&)`.
template <class... Types, class Time>
[[nodiscard]] TimingTable sweep(SweepTypes<Types...> /*types*/, std::vector<SweepAxis> axes, Time time) {
  axes.insert(axes.begin(), {"type", {SweepValue{to_string(data_type_of<Types>)}...}});
  return sweep_points(axes, [&](const SweepPoint& point) {
    std::optional<Timing> timing;
    static_cast<void>(((point.text("type") == to_string(data_type_of<Types>) &&
                        (timing = time.template operator()<Types>(point), true)) ||
                       ...));
    return timing;
  });
}

} // namespace weft
