module;
#include <cmath>
#include <iostream>
module weft.testing;
import weft.prelude.ranges;
import weft.prelude.standard;
import weft.kernel;

namespace weft {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

double median_of(std::vector<double> values) {
  ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

Timing summarise(const std::vector<double>& seconds, std::size_t bytes) {
  const double median = median_of(seconds);
  const auto distances = seconds | ranges::views::transform([&](double one) { return std::abs(one - median); });
  return {Seconds{median}, median > 0 ? median_of(ranges::to_vector(distances)) / median : 0,
          static_cast<int>(seconds.size()), bytes};
}

/// Overwrites a buffer several times the size of the cache.
class CacheEvictor {
public:
  CacheEvictor(const StreamRef* stream, bool enabled) {
    if (enabled && stream != nullptr)
      on_device_.emplace(Extent{4 * device_info(stream->device()).l2_cache_bytes});
    else if (enabled)
      on_host_.emplace(Extent{256 << 20});
  }

  void operator()() {
    if (on_device_)
      clear_tensor_buffer(*on_device_);
    if (on_host_)
      clear_tensor_buffer(*on_host_);
  }

private:
  std::optional<Tensor<std::uint8_t, 1>> on_device_;
  std::optional<Tensor<std::uint8_t, 1, HostSpace>> on_host_;
};

void time_batch(const StreamRef* stream, TimedCall call, CacheEvictor& evict, int count, std::vector<double>& seconds) {
  if (stream == nullptr) {
    for (; count > 0; --count) {
      evict();
      const auto start = Clock::now();
      call.run(call.context);
      seconds.push_back(Seconds{Clock::now() - start}.count());
    }
    return;
  }
  // The whole batch is queued behind one untimed call, so that the stream does not wait for the host in between.
  std::vector<std::array<Event, 2>> spans(static_cast<std::size_t>(count));
  call.run(call.context);
  for (auto& [start, stop] : spans) {
    evict();
    stream->record(start);
    call.run(call.context);
    stream->record(stop);
  }
  stream->synchronize();
  detail::check_no_pending_error("the end of measure");
  for (const auto& [start, stop] : spans)
    seconds.push_back(Seconds{elapsed_time(start, stop)}.count());
}

std::string json_string(std::string_view text) {
  std::string quoted = "\"";
  for (const char letter : text)
    if (letter == '"' || letter == '\\' || static_cast<unsigned char>(letter) < ' ')
      quoted += detail::format("\\u{:04x}", static_cast<int>(letter));
    else
      quoted += letter;
  return quoted + '"';
}

std::string json_number(double value) { return std::isfinite(value) ? detail::format("{}", value) : "null"; }

template <class Space>
Timing time_copy_in(const auto& executor, std::size_t bytes) {
  Tensor<std::uint8_t, 1, Space> source{Extent{bytes / 2}};
  Tensor<std::uint8_t, 1, Space> destination{source.shape()};
  clear_tensor_buffer(executor, source);
  return measure(executor, {.bytes = bytes}, [&] { copy_tensor(executor, source, destination); });
}

} // namespace

double Timing::share_of(const Timing& ceiling) const {
  return bytes > 0 && ceiling.bytes > 0 ? gigabytes_per_second() / ceiling.gigabytes_per_second()
                                        : ceiling.median.count() / median.count();
}

Timing time_calls(const StreamRef* stream, TimedCall call, const TimerOptions& options) {
  check(options.min_repeats > 0, "measure: cannot time {} repeats", options.min_repeats);
  if (stream != nullptr) {
    detail::check_no_pending_error("measure");
    detail::check_not_capturing(*stream, "measure");
  }
  const detail::ExecutorScope scope{stream};
  CacheEvictor evict{stream, options.cold_cache};
  for (int round = 0; round < options.warm_up; ++round)
    call.run(call.context);

  std::vector<double> seconds;
  const auto start = Clock::now();
  for (auto reported = start;;) {
    const int batch = std::clamp(static_cast<int>(seconds.size()) / 2, std::min(options.min_repeats, 7), 256);
    time_batch(stream, call, evict, batch, seconds);
    const Timing timing = summarise(seconds, options.bytes);
    // For normal noise, the standard error of a median is 1.86 median distances over the root of the count.
    const bool stable = 1.86 * timing.spread <= options.stable_within * std::sqrt(timing.repeats);
    if (timing.repeats >= options.min_repeats && (stable || Clock::now() - start >= options.time_limit))
      return timing;
    if (Clock::now() - reported >= Seconds{1}) {
      reported = Clock::now();
      (options.progress != nullptr ? *options.progress : std::cerr)
          << detail::format("measure: {} repeats, median {:.4g} ms, spread {:.1f}%\n", timing.repeats,
                            1e3 * timing.median.count(), 100 * timing.spread);
    }
  }
}

Timing time_copy(const StreamRef* stream, std::size_t bytes) {
  const detail::ExecutorScope scope{stream};
  return stream != nullptr ? time_copy_in<DeviceSpace>(*stream, bytes) : time_copy_in<HostSpace>(Cpu{}, bytes);
}

void TimingTable::add(std::string name, const Timing& timing, const Timing& ceiling) {
  rows_.push_back({std::move(name), timing, ceiling});
}

std::string TimingTable::text() const {
  std::size_t width = 4;
  for (const Row& row : rows_)
    width = std::max(width, row.name.size());
  std::string table = detail::format("{:{}} {:>12} {:>7} {:>8} {:>8} {:>6}\n", "name", width, "median us", "spread",
                                     "GB/s", "ceiling", "share");
  for (const auto& [name, timing, ceiling] : rows_)
    table += detail::format("{:{}} {:12.2f} {:6.1f}% {:8.1f} {:8.1f} {:6.3f}\n", name, width,
                            1e6 * timing.median.count(), 100 * timing.spread, timing.gigabytes_per_second(),
                            ceiling.gigabytes_per_second(), timing.share_of(ceiling));
  return table;
}

std::string TimingTable::json() const {
  std::string objects;
  for (const auto& [name, timing, ceiling] : rows_)
    objects += detail::format(R"({}  {{"name": {}, "median_seconds": {}, "spread": {}, "repeats": {}, "bytes": {}, )"
                              R"("gigabytes_per_second": {}, "share_of_ceiling": {}}})",
                              objects.empty() ? "\n" : ",\n", json_string(name), json_number(timing.median.count()),
                              json_number(timing.spread), timing.repeats, timing.bytes,
                              json_number(timing.gigabytes_per_second()), json_number(timing.share_of(ceiling)));
  return "[" + objects + "\n]\n";
}

} // namespace weft
