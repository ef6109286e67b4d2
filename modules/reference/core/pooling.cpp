module;
#include <weft/kernel_stubs.hpp>
module weft.reference;
import weft.prelude.standard;
import weft.kernel;
import :inexact;
import :inputs;
import :line_sums;
import :lines;
import :padding;
import :products;

namespace weft {
namespace {

struct WindowSums {
  double largest = -infinity;
  double count = 0;
  double nans = 0;
  SumOfProducts terms;
};

} // namespace

void detail::pooling(DynamicExecutor executor, const DynamicOperand& x, const DynamicPooling& options,
                     ResultSink& result) {
  const std::vector<Window> windows =
      windows_over("reference_pooling", x.shape, options.window, options.axes, options.ceil_mode);
  const std::vector<Index> shape = output_shape(x.shape[0], x.shape[1], windows);
  // An average may be computed as a convolution.
  const ResultWriter write = result.open(shape, {options.precision, {x.type}, Hardware::matrix_units});
  if (options.kind == Pooling::max)
    result.note_branches();
  std::vector<AxisPadding> padding = padding_of(windows);
  if (options.kind == Pooling::average_with_padding)
    for (std::size_t axis = 0; const Window& window : windows)
      padding[axis++].zeros_end = window.left_padding + window.input + window.right_padding;
  const Padded image{executor, x, padding};

  std::vector<Index> output_steps;
  std::vector<Index> tap_steps;
  for (std::size_t axis = 2; const Window& window : windows) {
    output_steps.push_back(window.stride * image.strides[axis]);
    tap_steps.push_back(window.dilation * image.strides[axis++]);
  }
  const std::span places = std::span{shape}.subspan(2);
  const OffsetTable channels{executor, std::span{shape}.first(2), image.strides};
  const OffsetTable corners{executor, places, output_steps};
  const OffsetTable taps{executor, options.window, tap_steps};
  const Matrix cells{image.input, channels.offsets(), corners.offsets(), taps.offsets(), image.has_absent};
  sum_lines<WindowSums>(
      executor, {element_count(shape), element_count(options.window), element_count(places) > 1},
      [cells, needs_terms = options.kind != Pooling::max, by_places = Divider{element_count(places)}](Index output) {
        const auto [channel, place] = by_places(output);
        return [&, start = cells.batch[channel] + cells.line[place]](WindowSums& sums, Index tap) {
          const Index at = start + cells.step[tap];
          const double value = cells.input.value(at);
          if (cells.leaves_out(value))
            return;
          sums.largest = value > sums.largest ? value : sums.largest;
          if (needs_terms || is_nan(value)) {
            sums.count += 1;
            sums.nans += is_nan(value) ? 1 : 0;
            sums.terms.add(value);
          }
        };
      },
      [write, kind = options.kind](Index output, const WindowSums& sums) {
        const ErrorModel& model = write.model;
        if (kind == Pooling::max) {
          const double finite = size(sums.largest) < infinity ? size(sums.largest) : 0;
          return write(output, sums.nans > 0 ? sums.terms.sum : sums.largest, {model.operand_bias * finite, 0, finite});
        }
        const double divisor = std::max(sums.count, 1.0);
        const double mean = sums.terms.sum / divisor;
        write(output, mean, 1 / divisor * model.of(sums.terms) + ErrorBound{2 * model.accumulator * size(mean)});
      });
}

} // namespace weft
