// The shapes of sliding windows, and an operand with the padding that they read.
module weft.reference:padding;
import weft.prelude.standard;
import weft.algorithm;
import :inputs;
import :windows;

namespace weft {

struct Window : detail::WindowAxis {
  Index input;
  Index taps;
  Index output;
};

/// Returns the windows along each spatial axis of `(batch, channel, spatial axes...)`. Throws if there are none.
[[nodiscard]] std::vector<Window> windows_over(const char* operation, const std::vector<Index>& shape,
                                               std::span<const Index> taps, std::span<const detail::WindowAxis> axes,
                                               bool ceil_mode = false);

[[nodiscard]] std::vector<Index> output_shape(Index batch, Index channels, std::span<const Window> windows);

struct AxisPadding {
  Index before;
  Index length;        ///< With the padding. What lies past it is left out.
  Index zeros_end = 0; ///< Padding is zero up to here, and `absent` from here on.
};

/// Returns the padding that the windows reach.
[[nodiscard]] std::vector<AxisPadding> padding_of(std::span<const Window> windows);

struct Padded {
  Padded(DynamicExecutor executor, const DynamicOperand& operand, std::span<const AxisPadding> padding);

  Stored stored;
  Gathered copy;
  Input input;
  std::vector<Index> strides;
  bool has_absent = false;
};

} // namespace weft
