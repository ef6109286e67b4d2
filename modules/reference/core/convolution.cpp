module;
#include <weft/kernel_stubs.hpp>
module weft.reference;
import weft.prelude.standard;
import weft.kernel;
import :inputs;
import :padding;
import :products;

namespace weft {
namespace {

struct Convolution {
  Convolution(const std::vector<Index>& input, const std::vector<Index>& weights,
              const detail::DynamicConvolution& options)
      : groups{options.groups} {
    check(weights.size() > 2, "reference_convolution: the weights {} have no spatial axes", weights);
    windows = windows_over("reference_convolution", input, std::span{weights}.subspan(2), options.axes);
    output = output_shape(input[0], weights[0], windows);
    inputs = weights[1];
    check(groups > 0 && weights[0] % groups == 0 && inputs * groups == input[1],
          "reference_convolution: the weights {} do not convolve the input {} in {} groups", weights, input, groups);
    outputs = weights[0] / groups;
  }

  void check_gradient(const std::vector<Index>& shape) const {
    check(shape == output, "reference_convolution: the output's gradient has the shape {}, but the output {}", shape,
          output);
  }

  std::vector<Window> windows;
  std::vector<Index> output;
  Index groups;
  Index inputs = 0;  ///< The channels of a group,
  Index outputs = 0; ///< on each side.
};

/// Along one axis, the input's places from `first` on in steps of the stride. The same taps read them all.
struct Phase {
  Index first;
  Index places;
  Index first_tap = 0;
  Index taps = 0;
  Index first_output = 0; ///< That reads the first place with the first tap.
  Index siblings = 1;     ///< So many phases from this one on differ only in a shift of their taps.
};

std::vector<Phase> phases_of(const Window& window) {
  const auto [stride, left, right, dilation] = static_cast<const detail::WindowAxis&>(window);
  if (dilation == 1 && window.taps % stride == 0 && window.input % stride == 0 && left % stride == 0)
    return {{0, window.input / stride, 0, window.taps / stride, left / stride, stride}};
  std::vector<Phase> phases;
  for (Index first = 0; first < std::min(stride, window.input); ++first) {
    Phase& phase = phases.emplace_back(first, ceil_div(window.input - first, stride));
    for (Index tap = window.taps; tap-- > 0;)
      if (const Index start = first + left - tap * dilation; start % stride == 0)
        phase = {first, phase.places, tap, phase.taps + 1, start / stride};
  }
  return phases;
}

} // namespace

void detail::convolution(DynamicExecutor executor, const DynamicOperand& x, const DynamicOperand& w,
                         const DynamicConvolution& options, ResultSink& result) {
  const Convolution plan{x.shape, w.shape, options};
  const ResultWriter write = result.open(plan.output, {options.precision, {x.type, w.type}, Hardware::matrix_units});
  const Stored weights{executor, w, {}, Order::any};
  const Padded image{executor, x, padding_of(plan.windows)};
  const std::vector<Index>& left = weights.strides();
  const std::vector<Index>& right = image.strides;
  const std::vector<Index> places = packed_strides(plan.output);
  Contraction job{.left = weights.input(),
                  .right = image.input,
                  .batches = {{plan.groups, plan.outputs * left[0], plan.inputs * right[1], plan.outputs * places[1]}},
                  .rows = {{plan.outputs, left[0], 0, places[1]}},
                  .columns = {{x.shape[0], 0, right[0], places[0]}},
                  .depth = {{plan.inputs, left[1], right[1]}},
                  .right_has_absent = image.has_absent};
  for (std::size_t axis = 2; const Window& window : plan.windows) {
    job.columns.push_back({window.output, 0, window.stride * right[axis], places[axis]});
    job.depth.push_back({window.taps, left[axis], window.dilation * right[axis]});
    ++axis;
  }
  contract(executor, job, write);
}

void detail::convolution_weight_gradient(DynamicExecutor executor, const DynamicOperand& dy, const DynamicOperand& x,
                                         const DynamicConvolution& options, ResultSink& result) {
  const Convolution plan{x.shape, options.gradient_shape, options};
  plan.check_gradient(dy.shape);
  const ResultWriter write =
      result.open(options.gradient_shape, {options.precision, {dy.type, x.type}, Hardware::matrix_units});
  const Stored gradient{executor, dy, {}, Order::any};
  const Padded image{executor, x, padding_of(plan.windows)};
  const std::vector<Index>& left = gradient.strides();
  const std::vector<Index>& right = image.strides;
  const std::vector<Index> places = packed_strides(options.gradient_shape);
  Contraction job{.left = gradient.input(),
                  .right = image.input,
                  .batches = {{plan.groups, plan.outputs * left[1], plan.inputs * right[1], plan.outputs * places[0]}},
                  .rows = {{plan.outputs, left[1], 0, places[0]}},
                  .columns = {{plan.inputs, 0, right[1], places[1]}},
                  .depth = {{x.shape[0], left[0], right[0]}},
                  .right_has_absent = image.has_absent};
  for (std::size_t axis = 2; const Window& window : plan.windows) {
    job.columns.push_back({window.taps, 0, window.dilation * right[axis], places[axis]});
    job.depth.push_back({window.output, left[axis], window.stride * right[axis]});
    ++axis;
  }
  contract(executor, job, write);
}

void detail::convolution_input_gradient(DynamicExecutor executor, const DynamicOperand& dy, const DynamicOperand& w,
                                        const DynamicConvolution& options, ResultSink& result) {
  const Convolution plan{options.gradient_shape, w.shape, options};
  plan.check_gradient(dy.shape);
  const ResultWriter write =
      result.open(options.gradient_shape, {options.precision, {dy.type, w.type}, Hardware::matrix_units});
  std::vector<AxisPadding> padding;
  std::vector<std::vector<Phase>> phases;
  Index combinations = 1;
  for (const Window& window : plan.windows) {
    const Index before = (window.taps - 1) * window.dilation / window.stride;
    padding.push_back({before, before + (window.input - 1 + window.left_padding) / window.stride + 1});
    combinations *= std::ssize(phases.emplace_back(phases_of(window)));
  }
  const Stored weights{executor, w, {}, Order::any};
  const Padded gradient{executor, dy, padding};
  const std::vector<Index>& left = weights.strides();
  const std::vector<Index>& right = gradient.strides;
  const std::vector<Index> places = packed_strides(options.gradient_shape);

  for (Index combination = 0; combination < combinations; ++combination) {
    Contraction job{
        .left = weights.input(),
        .right = gradient.input,
        .batches = {{plan.groups, plan.outputs * left[0], plan.outputs * right[1], plan.inputs * places[1]}},
        .rows = {{plan.inputs, left[1], 0, places[1]}},
        .columns = {{dy.shape[0], 0, right[0], places[0]}},
        .depth = {{plan.outputs, left[0], right[1]}},
        .right_has_absent = gradient.has_absent};
    Index rest = combination;
    for (std::size_t axis = 2; const Window& window : plan.windows) {
      const Phase& phase = phases[axis - 2][rest % std::ssize(phases[axis - 2])];
      rest /= std::ssize(phases[axis - 2]);
      const Index common = std::gcd(window.stride, window.dilation);
      job.left = job.left.from(phase.first_tap * left[axis]);
      job.right = job.right.from((padding[axis - 2].before + phase.first_output) * right[axis]);
      job.result_origin += phase.first * places[axis];
      job.rows.push_back({phase.siblings, left[axis], 0, places[axis]});
      job.columns.push_back({phase.places, 0, right[axis], window.stride * places[axis]});
      job.depth.push_back({phase.taps, window.stride / common * left[axis], -window.dilation / common * right[axis]});
      ++axis;
    }
    contract(executor, job, write);
  }
}

} // namespace weft
