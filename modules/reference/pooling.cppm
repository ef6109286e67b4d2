// Pooling over tensors indexed as (batch, channel, spatial axes...), in any layout.
export module weft.reference:pooling;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :operands;
import :precision;
import :result;
import :step;
import :windows;

export namespace weft {

/// What `reference_pooling` takes of each window.
enum class Pooling : std::uint8_t {
  max,
  average,             ///< Over the elements of the window that lie inside the input.
  average_with_padding ///< Over the window up to the end of the padding, which counts as zero.
};

/// Settings of `reference_pooling`. `Axes` counts the spatial axes.
template <std::size_t Axes>
struct PoolingOptions {
  Pooling kind = Pooling::max;
  Extent<Axes> window = all_axes<Axes>(2);
  Extent<Axes> stride = window;
  Extent<Axes> left_padding = {};
  Extent<Axes> right_padding = {};
  Extent<Axes> dilation = all_axes<Axes>(1);
  /// Adds a last window that reaches past the padding, if it starts before the end of the input, as in PyTorch.
  bool ceil_mode = false;
  Precision precision = {};
};

namespace detail {
struct DynamicPooling {
  Pooling kind;
  std::vector<Index> window;
  std::vector<WindowAxis> axes;
  Precision precision;
  bool ceil_mode;
};

void pooling(DynamicExecutor executor, const DynamicOperand& x, const DynamicPooling& options, ResultSink& result);
} // namespace detail

/// NaN propagates. A window that holds only padding gives minus infinity for `max`, and else 0.
template <ReferenceOperand Input, class Epilogue = NoEpilogue, std::size_t Rank = operand_rank<Input>>
[[nodiscard]] auto reference_pooling(const Input& input, const PoolingOptions<Rank - 2>& options,
                                     const Epilogue& epilogue = {}) {
  check_user_kernels<Epilogue, Input>("reference_pooling");
  const detail::DynamicPooling dynamic{options.kind,
                                       {options.window.begin(), options.window.end()},
                                       window_axes(options),
                                       options.precision,
                                       options.ceil_mode};
  return run_reference<Rank>(detail::step_of<detail::pooling>(dynamic), epilogue, input);
}

} // namespace weft
