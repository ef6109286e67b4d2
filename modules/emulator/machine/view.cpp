#include "machine/view.hpp"

#include <algorithm>
#include <format>
#include <ranges>

namespace weft::machine {
namespace {

std::int64_t floor_quotient(std::int64_t dividend, std::int64_t divisor) {
  return dividend / divisor - (dividend % divisor < 0 ? 1 : 0);
}

std::string tuple_text(const std::vector<std::int64_t>& values) {
  std::string text;
  for (const std::int64_t value : values)
    text += std::format("{}{}", text.empty() ? "" : ", ", value);
  return values.size() == 1 ? text : std::format("({})", text);
}

} // namespace

View::View(std::string name, std::uint64_t address, std::uint32_t element_bytes, std::vector<std::int64_t> shape,
           const std::vector<std::int64_t>& strides)
    : name_{std::move(name)}, address_{address}, first_{address}, end_{address}, element_bytes_{element_bytes},
      shape_{std::move(shape)}, run_bytes_{element_bytes} {
  if (std::ranges::count(shape_, 0) != 0)
    return;
  for (std::size_t axis = 0; axis < shape_.size(); ++axis)
    if (shape_[axis] > 1 && strides[axis] != 0)
      axes_.push_back({axis, shape_[axis], std::abs(strides[axis]) * element_bytes, strides[axis] < 0});
  std::ranges::stable_sort(axes_, std::greater{}, &Axis::step);

  std::int64_t reach = element_bytes;
  for (Axis& axis : axes_ | std::views::reverse) {
    axis.reach = reach;
    reach += (axis.length - 1) * axis.step;
    first_ -= axis.is_reversed ? (axis.length - 1) * axis.step : 0;
    if (outer_.empty() && axis.step <= axis.reach)
      run_bytes_ = reach;
    else
      outer_.insert(outer_.begin(), axis);
  }
  end_ = first_ + reach;
}

void View::visit_runs(std::size_t axis, std::uint64_t start, std::uint64_t first, std::uint64_t end,
                      const RunVisitor& visit) const {
  if (axis == outer_.size())
    return visit(std::max(start, first), std::min(start + run_bytes_, end) - std::max(start, first));
  const Axis& own = outer_[axis];
  const std::int64_t skipped = floor_quotient(static_cast<std::int64_t>(first - start) - own.reach, own.step) + 1;
  for (std::int64_t index = std::max<std::int64_t>(skipped, 0); index < own.length && start + index * own.step < end;
       ++index)
    visit_runs(axis + 1, start + index * own.step, first, end, visit);
}

void View::for_each_run(std::uint64_t first, std::uint64_t end, const RunVisitor& visit) const {
  if (std::max(first, first_) < std::min(end, end_))
    visit_runs(0, first_, first, end, visit);
}

bool View::has(std::uint64_t byte_address) const {
  bool is_found = false;
  for_each_run(byte_address, byte_address + 1, [&](std::uint64_t, std::uint64_t) { is_found = true; });
  return is_found;
}

bool View::shares_bytes_with(const View& other) const {
  bool shares = false;
  for_each_run(other.first_, other.end_, [&](std::uint64_t address, std::uint64_t bytes) {
    if (!shares)
      other.for_each_run(address, address + bytes, [&](std::uint64_t, std::uint64_t) { shares = true; });
  });
  return shares;
}

std::string View::describe(std::uint64_t byte_address) const {
  const bool is_inside = has(byte_address);
  std::vector<std::int64_t> index(std::max<std::size_t>(shape_.size(), 1));
  auto rest = static_cast<std::int64_t>(byte_address - first_);
  for (const Axis& axis : axes_) {
    const std::int64_t steps = std::min(floor_quotient(rest, axis.step), is_inside ? axis.length - 1 : INT64_MAX);
    rest -= steps * axis.step;
    index[axis.number] = axis.is_reversed ? axis.length - 1 - steps : steps;
  }
  const std::int64_t beyond = floor_quotient(rest, element_bytes_);
  if (axes_.empty())
    index.back() = beyond;
  std::string element = std::format("element {} of {}", tuple_text(index), name_);
  if (is_inside)
    return element;
  return std::format("{}{}, {} {}", axes_.empty() || beyond == 0 ? "" : std::format("the gap {} past ", beyond),
                     element, shape_.size() == 1 ? "whose length is" : "whose shape is", tuple_text(shape_));
}

} // namespace weft::machine
