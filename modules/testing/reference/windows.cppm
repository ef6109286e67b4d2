// The sliding windows of convolution and pooling.
export module weft.testing:windows;
import weft.prelude.standard;
import weft.layout;

namespace weft {

template <std::size_t Rank>
constexpr Extent<Rank - 2> spatial(const Extent<Rank>& index) {
  return detail::without_axis(detail::without_axis(index, 0), 0);
}

template <std::size_t Axes>
constexpr Extent<Axes + 2> with_leading(Index first, Index second, const Extent<Axes>& place) {
  return detail::with_axis(detail::with_axis(place, 0, second), 0, first);
}

/// Relates places in the input, the window and the output.
template <std::size_t Axes>
struct Windows {
  Extent<Axes> input;
  Extent<Axes> window;
  Extent<Axes> stride;
  Extent<Axes> left_padding;
  Extent<Axes> right_padding;
  Extent<Axes> dilation;
  Extent<Axes> output;

  Windows(const char* operation, const Extent<Axes>& input_shape, const Extent<Axes>& window_shape, const auto& options,
          bool ceil_mode = false)
      : input{input_shape}, window{window_shape}, stride{options.stride}, left_padding{options.left_padding},
        right_padding{options.right_padding}, dilation{options.dilation} {
    for (std::size_t axis = 0; axis < Axes; ++axis) {
      check(window[axis] > 0 && stride[axis] > 0 && dilation[axis] > 0 && left_padding[axis] >= 0 &&
                options.right_padding[axis] >= 0,
            "{}: the window {}, stride {} and dilation {} must be positive, and the padding {} and {} not negative",
            operation, window, stride, dilation, left_padding, options.right_padding);
      const Index room =
          input[axis] + left_padding[axis] + options.right_padding[axis] - (window[axis] - 1) * dilation[axis];
      output[axis] = room > 0 ? ceil_div(room, stride[axis]) : 0;
      // The next window starts at `start` in the padded input, and the one before has not reached the end.
      const Index start = output[axis] * stride[axis];
      if (ceil_mode && start < room - 1 + stride[axis] && start < input[axis] + left_padding[axis])
        ++output[axis];
      check(output[axis] > 0, "{}: the window {} with dilation {} does not fit the input {} with the padding {} and {}",
            operation, window, dilation, input, left_padding, options.right_padding);
    }
  }

  /// Returns whether a tap of an output reads the input, and not padding, and if so sets `place`.
  constexpr bool read_by(const Extent<Axes>& out, const Extent<Axes>& tap, Extent<Axes>& place) const {
    bool inside = true;
    for (std::size_t axis = 0; axis < Axes; ++axis) {
      place[axis] = out[axis] * stride[axis] + tap[axis] * dilation[axis] - left_padding[axis];
      inside = inside && place[axis] >= 0 && place[axis] < input[axis];
    }
    return inside;
  }

  /// Returns how many taps of an output read the input or its padding.
  [[nodiscard]] constexpr Index padded_taps(const Extent<Axes>& out) const {
    Index taps = 1;
    for (std::size_t axis = 0; axis < Axes; ++axis)
      taps *= std::min(
          window[axis],
          ceil_div(left_padding[axis] + input[axis] + right_padding[axis] - out[axis] * stride[axis], dilation[axis]));
    return taps;
  }

  /// Returns whether some output reads `place` with that tap, and if so sets `out`.
  constexpr bool reader_of(const Extent<Axes>& place, const Extent<Axes>& tap, Extent<Axes>& out) const {
    bool exists = true;
    for (std::size_t axis = 0; axis < Axes; ++axis) {
      const Index start = place[axis] + left_padding[axis] - tap[axis] * dilation[axis];
      out[axis] = start / stride[axis];
      exists = exists && start >= 0 && start % stride[axis] == 0 && out[axis] < output[axis];
    }
    return exists;
  }
};

} // namespace weft
