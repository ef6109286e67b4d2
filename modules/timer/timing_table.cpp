// A table of timings as text and CSV.
module weft.timer;
import weft.prelude.ranges;
import weft.prelude.standard;

namespace weft {
namespace {

std::string joined(const auto& items, std::string_view separator, const auto& text_of) {
  std::string text;
  for (bool is_first = true; const auto& item : items) {
    text.append(is_first ? "" : separator).append(text_of(item));
    is_first = false;
  }
  return text;
}

/// An apostrophe keeps a spreadsheet from taking it for a formula.
std::string csv_text(std::string_view text) {
  std::string quoted = text.find_first_of("=+-@\t\r") == 0 ? "\"'" : "\"";
  for (const char letter : text)
    quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

} // namespace

std::optional<double> share_of(const Timing& timing, const Timing& ceiling) {
  return timing.peak_flops > 0 || ceiling.median.count() > 0 ? std::optional{timing.share_of(ceiling)} : std::nullopt;
}

const char* limit_of(const Timing& timing, const Timing& ceiling) {
  if (timing.is_limited_by_compute(ceiling))
    return "compute";
  return timing.bytes > 0 && ceiling.bytes > 0 && (timing.flops == 0 || timing.peak_flops > 0) ? "memory" : "";
}

void TimingTable::add(std::string name, const Timing& timing, const Timing& ceiling) {
  rows_.push_back({std::move(name), timing, ceiling});
}

void TimingTable::add(std::string name, const Timing& timing) {
  const auto alike = ranges::find_if(rows_, [&](const Row& row) {
    return row.ceiling.bytes == timing.bytes && row.ceiling.cold_cache == timing.cold_cache &&
           row.ceiling.on_cpu == timing.on_cpu;
  });
  const Timing ceiling = timing.bytes < 2       ? Timing{}
                         : alike != rows_.end() ? alike->ceiling
                         : timing.on_cpu        ? measure_ceiling(timing.bytes, timing.cold_cache, Cpu{})
                                                : measure_ceiling(timing.bytes, timing.cold_cache);
  add(std::move(name), timing, ceiling);
}

void TimingTable::add(const SweepPoint& point, const Timing& timing) {
  add(name_of(point), timing);
  rows_.back().point = point;
}

std::string TimingTable::text() const {
  std::size_t width = 4;
  for (const Row& row : rows_)
    width = std::max(width, row.name.size());
  const bool has_flops = ranges::any_of(rows_, [](const Row& row) { return row.timing.flops > 0; });
  const auto rate = [](bool is_known, double value, int digits = 1) {
    return is_known ? detail::format("{:.{}f}", value, digits) : "-";
  };
  std::string table = detail::format("{:{}} {:>12} {:>7} {:>8} {:>8} {:>6}{}\n", "name", width, "median us", "spread",
                                     "GB/s", "ceiling", "share", has_flops ? "  TFLOP/s  ceiling  limit" : "");
  std::string warnings;
  for (const auto& [name, timing, ceiling, point] : rows_) {
    const std::optional<double> share = share_of(timing, ceiling);
    table += detail::format("{:{}} {:12.2f} {:6.1f}% {:>8} {:>8} {:>6}", name, width, 1e6 * timing.median.count(),
                            100 * timing.spread, rate(timing.bytes > 0, timing.gigabytes_per_second()),
                            rate(ceiling.bytes > 0, ceiling.gigabytes_per_second()),
                            rate(share.has_value(), share.value_or(0), 3));
    if (has_flops)
      table += detail::format(" {:>8} {:>8}  {}", rate(timing.flops > 0, 1e-12 * timing.flops_per_second(), 3),
                              rate(timing.peak_flops > 0, 1e-12 * timing.peak_flops), limit_of(timing, ceiling));
    table += '\n';
    for (const std::string& warning : timing.warnings)
      warnings += detail::message("warning: {}: {}\n", {name, warning});
  }
  return table + warnings;
}

std::string TimingTable::csv() const {
  std::vector<std::string> parameters;
  for (const Row& row : rows_)
    for (const auto& [name, value] : row.point.values)
      if (ranges::find(parameters, name) == parameters.end())
        parameters.push_back(name);

  std::string lines = "name," + joined(parameters, "", [](const std::string& name) { return csv_text(name) + ','; }) +
                      "median_seconds,p10_seconds,p90_seconds,spread,repeats,gigabytes_per_second,flops_per_second,"
                      "share_of_ceiling,limit,warnings\n";
  for (const auto& [name, timing, ceiling, point] : rows_) {
    const auto field_of = [&](const std::string& parameter) {
      const auto found = ranges::find(point.values, parameter, &std::pair<std::string, SweepValue>::first);
      const bool has_it = found != point.values.end();
      return (!has_it ? "" : found->second.number() ? found->second.text() : csv_text(found->second.text())) + ',';
    };
    const std::optional<double> share = share_of(timing, ceiling);
    lines += detail::format("{},{}{},{},{},{},{},{},{},{},{},{}\n", csv_text(name), joined(parameters, "", field_of),
                            timing.median.count(), timing.quantile(0.1).count(), timing.quantile(0.9).count(),
                            timing.spread, timing.repeats, timing.gigabytes_per_second(), timing.flops_per_second(),
                            share && __builtin_isfinite(*share) ? detail::format("{}", *share) : "",
                            limit_of(timing, ceiling), csv_text(joined(timing.warnings, "; ", std::identity{})));
  }
  return lines;
}

} // namespace weft
