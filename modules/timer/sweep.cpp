module;
#include <iostream>
module weft.timer;
import weft.prelude.ranges;
import weft.prelude.standard;

namespace weft {
namespace {

const SweepValue& value_of(const SweepPoint& point, std::string_view name) {
  const auto found = ranges::find(point.values, name, &std::pair<std::string, SweepValue>::first);
  check(found != point.values.end(), "sweep: there is no parameter \"{}\" in {}", name, name_of(point));
  return found->second;
}

} // namespace

std::string name_of(const SweepPoint& point) {
  std::string name;
  for (const auto& [parameter, value] : point.values)
    name += detail::message("{}{}={}", {name.empty() ? "" : " ", parameter, value.text()});
  return name;
}

Index SweepPoint::integer(std::string_view name) const {
  const double value = real(name);
  check(value == __builtin_rint(value) && __builtin_fabs(value) <= 0x1p53,
        "sweep: {} is {}, which is not a whole number", name, value);
  return static_cast<Index>(value);
}

double SweepPoint::real(std::string_view name) const {
  const SweepValue& value = value_of(*this, name);
  check(value.number().has_value(), "sweep: {} is \"{}\", which is not a number", name, value.text());
  return *value.number();
}

const std::string& SweepPoint::text(std::string_view name) const { return value_of(*this, name).text(); }

TimingTable sweep_points(const std::vector<SweepAxis>& axes, const PointTimer& time) {
  constexpr Index most_points = 1'000'000;
  std::vector<Index> lengths;
  Index count = 1;
  for (const SweepAxis& axis : axes) {
    check(!axis.values.empty(), "sweep: the parameter \"{}\" has no values", axis.name);
    check(ranges::count_if(axes, [&](const SweepAxis& other) { return other.name == axis.name; }) == 1,
          "sweep: two parameters are named \"{}\"", axis.name);
    count *= lengths.emplace_back(std::ssize(axis.values));
    check(count <= most_points, "sweep: there are more than {} points", most_points);
  }

  TimingTable table;
  std::vector<Index> index(axes.size());
  for (Index position = 0; position < count; ++position) {
    detail::split_position(position, lengths.data(), index.size(), index.data());
    SweepPoint point;
    for (std::size_t axis = 0; axis < axes.size(); ++axis)
      point.values.emplace_back(axes[axis].name, axes[axis].values[index[axis]]);
    std::cerr << detail::message("sweep: {} of {}: {}\n", {position + 1, count, name_of(point)});
    if (const std::optional<Timing> timing = time(point))
      table.add(point, *timing);
  }
  return table;
}

} // namespace weft
