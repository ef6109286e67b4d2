// Pooling over tensors indexed as (batch, channel, spatial axes...), in any layout.
export module weft.testing:pooling;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :error_model;
import :finite_math;
import :operands;
import :precision;
import :reference;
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
  Precision precision = {};
  /// Adds a last window that reaches past the padding, if it starts before the end of the input, as in PyTorch.
  bool ceil_mode = false;
};

/// NaN propagates. A window that holds only padding gives minus infinity for `max`, and else 0.
template <ReferenceOperand Input, class Epilogue = NoEpilogue, std::size_t Rank = operand_rank<Input>>
[[nodiscard]] auto reference_pooling(const Input& input, const PoolingOptions<Rank - 2>& options,
                                     const Epilogue& epilogue = {}) {
  check_keeps_non_finite<Input, Epilogue>("reference_pooling");
  using Space = ReferenceSpace<Input>;
  const auto executor = reference_executor<Input>();
  Sources sources{executor};
  const auto x = sources.of(input);
  const Windows<Rank - 2> windows{"reference_pooling", spatial(x.shape), options.window, options, options.ceil_mode};
  // An average may be computed as a convolution.
  auto result = make_reference<Space>(with_leading(x.shape[0], x.shape[1], windows.output),
                                      {options.precision, {x.type}, Hardware::matrix_units});
  tensor_foreach(executor, result.values.shape(),
                 [x, windows, kind = options.kind, write = writer_for(result, epilogue)](const Extent<Rank>& out) {
                   SumOfProducts terms;
                   double largest = -std::numeric_limits<double>::infinity();
                   Index count = 0;
                   each_index(windows.window, [&](const Extent<Rank - 2>& tap) {
                     if (Extent<Rank - 2> place; windows.read_by(spatial(out), tap, place)) {
                       const double value = x[with_leading(out[0], out[1], place)];
                       terms.add(value);
                       largest = value > largest || detail::is_nan(value) ? value : largest;
                       ++count;
                     }
                   });
                   const auto divisor = static_cast<double>(
                       std::max<Index>(kind == Pooling::average ? count : windows.padded_taps(spatial(out)), 1));
                   const double value = kind == Pooling::max ? largest : terms.sum / divisor;
                   const double size = __builtin_fabs(value);
                   write(out, value,
                         kind == Pooling::max
                             ? ErrorBound{write.model.operand_lean * size, 0, size}
                             : 1 / divisor * write.model.of(terms) + ErrorBound{2 * write.model.accumulator * size});
                 });
  return result;
}

} // namespace weft
