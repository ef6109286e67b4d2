// Version 1 of the timings' JSON, which every later release must read.
module;
#include <nlohmann/json.hpp>
module weft.timer;
import weft.prelude.standard;

namespace weft {
namespace {

using Json = nlohmann::ordered_json;

constexpr int json_version = 1;

Json json_of(const SweepPoint& point) {
  Json parameters = Json::object();
  for (const auto& [name, value] : point.values) {
    const std::optional<double> number = value.number();
    if (!number)
      parameters[name] = value.text();
    else if (*number == __builtin_rint(*number) && __builtin_fabs(*number) <= 0x1p53)
      parameters[name] = static_cast<Index>(*number);
    else
      parameters[name] = *number;
  }
  return parameters;
}

} // namespace

std::string TimingTable::json() const {
  std::string text = "[";
  for (const auto& [name, timing, ceiling, point] : rows_) {
    // The library writes null for what is not finite.
    const Json row{{"name", name},
                   {"median_seconds", timing.median.count()},
                   {"spread", timing.spread},
                   {"repeats", timing.repeats},
                   {"bytes", timing.bytes},
                   {"gigabytes_per_second", timing.gigabytes_per_second()},
                   {"share_of_ceiling", share_of(timing, ceiling).value_or(__builtin_nan(""))},
                   {"version", json_version},
                   {"parameters", json_of(point)},
                   {"flops_per_second", timing.flops_per_second()},
                   {"limit", limit_of(timing, ceiling)},
                   {"cold_cache", timing.cold_cache},
                   {"beats_hardware", timing.beats_hardware},
                   {"warnings", timing.warnings},
                   {"samples", timing.samples}};
    // A line for each row, so that a diff shows which have changed.
    text.append(text.size() > 1 ? ",\n  " : "\n  ").append(row.dump(-1, ' ', false, Json::error_handler_t::replace));
  }
  return text + "\n]\n";
}

} // namespace weft
