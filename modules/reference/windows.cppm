// The sliding windows of convolution and pooling, for any number of spatial axes.
export module weft.reference:windows;
import weft.prelude.standard;
import weft.layout;

export namespace weft::detail {

struct WindowAxis {
  Index stride = 1;
  Index left_padding = 0;
  Index right_padding = 0;
  Index dilation = 1;
};

} // namespace weft::detail

namespace weft {

/// Returns `value` along every axis.
template <std::size_t Rank>
constexpr Extent<Rank> all_axes(Index value) {
  Extent<Rank> extent;
  for (Index& entry : extent)
    entry = value;
  return extent;
}

template <std::size_t Axes, template <std::size_t> class Options>
std::vector<detail::WindowAxis> window_axes(const Options<Axes>& options) {
  std::vector<detail::WindowAxis> axes(Axes);
  for (std::size_t axis = 0; axis < Axes; ++axis)
    axes[axis] = {options.stride[axis], options.left_padding[axis], options.right_padding[axis],
                  options.dilation[axis]};
  return axes;
}

} // namespace weft
