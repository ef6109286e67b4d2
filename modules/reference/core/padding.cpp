module;
#include <weft/kernel_stubs.hpp>
module weft.reference;
import weft.prelude.standard;
import weft.kernel;
import :inputs;
import :lines;
import :padding;
import :products;

namespace weft {
namespace {

struct PaddedAxis : AxisPadding {
  Divider by_length;
  Index input;
  Index stride;
};

constexpr Index zero_place = std::numeric_limits<Index>::min();
constexpr Index absent_place = zero_place + 1;

/// Returns, for each place of a padded channel, its offset in the operand or the kind of its padding. The axes come
/// with the fastest first.
Scratch<Index> padded_places(DynamicExecutor executor, const std::vector<PaddedAxis>& axes, Index count) {
  const Scratch<PaddedAxis> uploaded{executor, axes};
  const Scratch<Index> places{executor, count};
  each_number(executor, count, [all = uploaded.data(), rank = axes.size(), to = places.data()](Index place) {
    Index offset = 0;
    bool is_inside = true;
    bool is_zero = true;
    Index position = place;
    for (const PaddedAxis& axis : std::span{all, rank}) {
      const auto [rest, at] = axis.by_length(position);
      position = rest;
      offset += (at - axis.before) * axis.stride;
      is_inside = is_inside && at >= axis.before && at - axis.before < axis.input;
      is_zero = is_zero && at < axis.zeros_end;
    }
    to[place] = is_inside ? offset : is_zero ? +zero_place : +absent_place;
  });
  return places;
}

} // namespace

std::vector<Window> windows_over(const char* operation, const std::vector<Index>& shape, std::span<const Index> taps,
                                 std::span<const detail::WindowAxis> axes, bool ceil_mode) {
  check(shape.size() == axes.size() + 2 && taps.size() == axes.size(),
        "{}: the input {} and the window {} need {} spatial axes", operation, shape, taps, axes.size());
  using Axis = detail::WindowAxis;
  const auto all = [&](Index Axis::* field) {
    std::vector<Index> values;
    for (const Axis& axis : axes)
      values.push_back(axis.*field);
    return values;
  };
  const std::span input = std::span{shape}.subspan(2);
  std::vector<Window> windows;
  for (std::size_t at = 0; at < axes.size(); ++at) {
    const auto [stride, left, right, dilation] = axes[at];
    check(taps[at] > 0 && stride > 0 && dilation > 0 && left >= 0 && right >= 0,
          "{}: the window {}, stride {} and dilation {} must be positive, and the padding {} and {} not negative",
          operation, taps, all(&Axis::stride), all(&Axis::dilation), all(&Axis::left_padding),
          all(&Axis::right_padding));
    check(std::max({taps[at], stride, dilation, left, right}) <= Index{1} << 30,
          "{}: the window {}, stride {}, dilation {} and padding {} and {} may each be at most 2^30", operation, taps,
          all(&Axis::stride), all(&Axis::dilation), all(&Axis::left_padding), all(&Axis::right_padding));
    const Index room = input[at] + left + right - (taps[at] - 1) * dilation;
    Index output = room > 0 ? ceil_div(room, stride) : 0;
    // The next window starts at `start` in the padded input, and the one before has not reached the end.
    if (const Index start = output * stride; ceil_mode && start < room - 1 + stride && start < input[at] + left)
      ++output;
    check(output > 0, "{}: the window {} with dilation {} does not fit the input {} with the padding {} and {}",
          operation, taps, all(&Axis::dilation), input, all(&Axis::left_padding), all(&Axis::right_padding));
    windows.push_back({axes[at], input[at], taps[at], output});
  }
  return windows;
}

std::vector<Index> output_shape(Index batch, Index channels, std::span<const Window> windows) {
  std::vector shape{batch, channels};
  for (const Window& window : windows)
    shape.push_back(window.output);
  return shape;
}

std::vector<AxisPadding> padding_of(std::span<const Window> windows) {
  std::vector<AxisPadding> padding;
  for (const Window& window : windows)
    padding.push_back(
        {window.left_padding, (window.output - 1) * window.stride + (window.taps - 1) * window.dilation + 1});
  return padding;
}

Padded::Padded(DynamicExecutor executor, const DynamicOperand& operand, std::span<const AxisPadding> padding)
    : stored{executor, operand, {}, Order::any}, input{stored.input()}, strides{stored.strides()} {
  std::vector<Index> shape = operand.shape;
  std::vector<PaddedAxis> axes;
  for (std::size_t axis = shape.size(); axis-- > 2;) {
    const AxisPadding& along = padding[axis - 2];
    axes.push_back({along, Divider{along.length}, shape[axis], strides[axis]});
    has_absent = has_absent || along.before > 0 || along.length > shape[axis];
    shape[axis] = along.length;
  }
  if (!has_absent)
    return;

  const Lines channels{shape[0] * shape[1], detail::element_count(std::span{shape}.subspan(2))};
  const Index count = detail::element_count(shape);
  const Scratch<Index> places = padded_places(executor, axes, channels.length);
  const OffsetTable starts{executor, std::span{shape}.first(2), strides};
  copy = {{executor, count}, input.holds_floats()};
  each_cell(executor, channels,
            [from = input, start_of = starts.offsets(), place_of = places.data(), length = channels.length,
             values = copy.values.data()](Index channel) {
              return [=, start = start_of[channel]](Index at) {
                const Index place = place_of[at];
                const bool is_inside = place > absent_place;
                values[channel * length + at] = is_inside             ? present(from.value(start + place))
                                                : place == zero_place ? 0
                                                                      : +absent;
              };
            });
  input = copy.input();
  strides = detail::packed_strides(shape);
}

} // namespace weft
