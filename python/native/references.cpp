#include <tuple>

#include "binding.hpp"

namespace binding {
namespace {

using namespace nb::literals;
using core::DynamicOperand;

// Each reads the options but for the precision. `spatial` counts the first operand's axes after the first two.

void read(Fields& given, weft::GemmOptions& options, std::size_t /*spatial*/) {
  given.read("alpha", options.alpha).read("beta", options.beta);
}
void read(Fields& given, weft::GroupedGemmOptions& options, std::size_t /*spatial*/) {
  given.read("row_starts", options.row_starts).read("rows", options.rows);
}
void read(Fields& given, weft::SoftmaxOptions& options, std::size_t /*spatial*/) { given.read("axis", options.axis); }
void read(Fields& given, weft::CrossEntropyOptions& options, std::size_t /*spatial*/) {
  given.read("axis", options.axis)
      .read("ignore_index", options.ignore_index)
      .read("label_smoothing", options.label_smoothing);
}
void read(Fields& given, weft::LayerNormOptions& options, std::size_t /*spatial*/) {
  given.read("epsilon", options.epsilon);
}
void read(Fields& given, weft::GroupNormOptions& options, std::size_t /*spatial*/) {
  given.read("groups", options.groups).read("epsilon", options.epsilon);
}
void read(Fields& given, weft::RmsNormOptions& options, std::size_t /*spatial*/) {
  given.read("epsilon", options.epsilon).read("rounds_before_weight", options.rounds_before_weight);
}
void read(Fields& given, weft::ActivationOptions& options, std::size_t /*spatial*/) {
  given.choose("kind", options.kind, {"silu", "gelu", "gelu_tanh", "relu"});
}
void read(Fields& given, weft::RopeOptions& options, std::size_t /*spatial*/) {
  given.read("interleaved", options.interleaved).read("rotated", options.rotated).read("base", options.base);
}
void read(Fields& given, weft::ScatterAddOptions& options, std::size_t /*spatial*/) {
  if (const nb::object rows = given.take("rows"); !nb::try_cast(rows, options.rows))
    refuse_type("rows", "an integer", rows);
}
void read(Fields& given, weft::PrefixSumOptions& options, std::size_t /*spatial*/) {
  given.read("axis", options.axis).read("exclusive", options.exclusive);
}

void read(Fields& given, weft::AttentionOptions& options, std::size_t /*spatial*/) {
  given.read("scale", options.scale)
      .choose("causal", options.causal, {"none", "from_start", "from_end"})
      .read("query_lengths", options.query_lengths)
      .read("key_lengths", options.key_lengths)
      .read("window_left", options.window_left)
      .read("window_right", options.window_right)
      .read("softcap", options.softcap)
      .read("alibi_slopes", options.alibi_slopes)
      .read("sinks", options.sinks)
      .read("query_starts", options.query_starts)
      .read("key_starts", options.key_starts)
      .read("pages", options.pages);
}

/// One integer stands for every axis.
std::vector<Index> per_axis(Fields& given, const char* name, std::vector<Index> values) {
  const std::size_t axes = values.size();
  const nb::object option = given.take(name);
  if (Index all = 0; nb::try_cast(option, all))
    values.assign(axes, all);
  else if (!option.is_none() && !nb::try_cast(option, values))
    refuse_type(name, "an integer, or one for each spatial axis", option);
  weft::check(values.size() == axes, "{} is {}, but there are {} spatial axes", name, values, axes);
  return values;
}

std::vector<core::WindowAxis> window_axes(Fields& given, const std::vector<Index>& usual_stride) {
  const std::size_t spatial = usual_stride.size();
  const auto stride = per_axis(given, "stride", usual_stride);
  const auto left = per_axis(given, "left_padding", std::vector<Index>(spatial));
  const auto right = per_axis(given, "right_padding", std::vector<Index>(spatial));
  const auto dilation = per_axis(given, "dilation", std::vector<Index>(spatial, 1));
  std::vector<core::WindowAxis> axes(spatial);
  for (std::size_t axis = 0; axis < spatial; ++axis)
    axes[axis] = {stride[axis], left[axis], right[axis], dilation[axis]};
  return axes;
}

void read(Fields& given, core::DynamicConvolution& options, std::size_t spatial) {
  options = {window_axes(given, std::vector<Index>(spatial, 1)), 1, {}, {}};
  given.read("groups", options.groups).read("shape", options.gradient_shape);
  static_cast<void>(core::packed_model(options.gradient_shape, DataType::float64));
}

void read(Fields& given, core::DynamicPooling& options, std::size_t spatial) {
  options.window = per_axis(given, "window", std::vector<Index>(spatial, 2));
  options.axes = window_axes(given, options.window);
  given.choose("kind", options.kind, {"max", "average", "average_with_padding"}).read("ceil_mode", options.ceil_mode);
}

/// The operands of a call, by their names.
class Operands {
public:
  Operands(Call& call, const nb::dict& given) {
    for (const auto [name, operand] : given)
      makers_.push_back(call.take_operand(operand, nb::str(name).c_str()));
  }

  /// For the work in `Call::run`.
  [[nodiscard]] std::vector<DynamicOperand> make() const {
    std::vector<DynamicOperand> operands;
    operands.reserve(makers_.size());
    for (const Maker& maker : makers_)
      operands.push_back(maker());
    return operands;
  }

private:
  using Maker = std::function<DynamicOperand()>;
  std::vector<Maker> makers_;
};

/// Hands a function of the core its arguments, by their types.
template <class Options>
struct Arguments {
  std::vector<DynamicOperand> operands;
  Options options{};
  std::vector<Reference> results = {};
  std::size_t next_operand = 0;
  std::size_t next_result = 0;

  template <class Parameter>
  decltype(auto) next() {
    if constexpr (std::same_as<Parameter, const DynamicOperand&>)
      return operands.at(next_operand++);
    else if constexpr (std::same_as<Parameter, const core::OptionalOperand&>)
      return next_operand < operands.size() ? core::OptionalOperand{operands[next_operand++]} : std::nullopt;
    else if constexpr (std::same_as<Parameter, core::ResultSink&>)
      return (results[next_result++].result);
    else
      return (options);
  }
};

/// Binds a function that takes its operands in a dict, with any that may be left out last, and returns a list.
template <class Options, class... Parameters>
void bind(nb::module_& module, const char* name, void (*compute)(const weft::StreamRef*, Parameters...)) {
  module.def(name, [compute](const nb::dict& named, const nb::dict& keywords) {
    Call call;
    const Operands operands{call, named};
    Arguments<Options> arguments;
    call.run([&] { arguments.operands = operands.make(); });
    Fields given{keywords};
    read(given, arguments.options, std::max<std::size_t>(arguments.operands.at(0).shape.size(), 2) - 2);
    given.read("precision", arguments.options.precision).finish();
    arguments.results.assign(
        (0 + ... + std::same_as<Parameters, core::ResultSink&>),
        {core::DynamicReference{core::scratch_space(call.stream())}, call.device(), call.library()});
    call.run([&] {
      // Braces take the arguments in order.
      const std::tuple<decltype(arguments.template next<Parameters>())...> all{
          arguments.template next<Parameters>()...};
      std::apply([&](auto&... each) { compute(call.stream(), each...); }, all);
    });
    return arguments.results;
  });
}

/// `apply(arguments, library)` gets a list of weft's tensors.
Reference transform(const nb::callable& apply, const nb::dict& named, const nb::dict& keywords) {
  weft::TransformOptions options;
  Fields{keywords}.read("roundings", options.roundings).read("precision", options.precision).finish();
  Call call;
  const Operands operands{call, named};
  Reference reference{core::DynamicReference{core::scratch_space(call.stream())}, call.device(), call.library()};
  call.run([&] {
    core::transform_in_bulk(
        call.stream(), operands.make(), options,
        [&](const DynamicTensor& stacked) {
          core::wait_for(call.stream());
          const nb::gil_scoped_acquire held;
          const DynamicView& all = stacked.view();
          std::vector<Tensor> arguments(all.shape[0], {stacked, call.device()});
          for (Index number = 0; number < all.shape[0]; ++number)
            arguments[number].view =
                all.as_strided({all.shape.begin() + 1, all.shape.end()}, {all.strides.begin() + 1, all.strides.end()},
                               number * all.strides[0]);
          return call.take_operand(apply(arguments, call.library()), "the function's result")();
        },
        reference.result);
  });
  return reference;
}

/// `view_of(tensor, library)` is called for each part.
Reference rearranged(Reference reference, const nb::callable& view_of) {
  for (DynamicTensor& part : reference.result.parts) {
    Call call{reference.device};
    const Tensor chosen =
        call.take(view_of(Tensor{part, reference.device}, reference.library), "the function's result");
    weft::check(chosen.view.type == part.view().type && call.device() == reference.device,
                "reference_rearranged: the function must keep the type and the device");
    weft::check(&part == reference.result.parts.data() || chosen.view.shape == reference.result.values().shape,
                "reference_rearranged: the function must always return one shape");
    call.run([&] {
      part = call.allocate(chosen.view.shape, chosen.view.type.value());
      core::copy_view(call.stream(), chosen.view, part.view());
    });
  }
  return reference;
}

} // namespace

void bind_references(nb::module_& module) {
  nb::class_<Reference>(module, "Reference")
      .def_prop_ro("values",
                   [](const Reference& reference) { return Tensor{reference.result.parts[0], reference.device}; })
      .def_prop_ro("bounds",
                   [](const Reference& reference) { return Tensor{reference.result.parts[1], reference.device}; })
      .def_prop_ro("shape", [](const Reference& reference) { return tuple_of(reference.result.values().shape); })
      .def_prop_ro("output", [](const Reference& reference) { return to_string(reference.result.extras().output); });
  const auto truncating = [](const weft::NumberFormat& format) {
    return nb::make_tuple(to_string(format.type), format.digits, "toward_zero", format.terms_per_step);
  };
  nb::dict number_formats;
  number_formats["tf32"] = truncating(weft::tf32);
  number_formats["hopper_fp8_accumulator"] = truncating(weft::hopper_fp8_accumulator);
  module.attr("number_formats") = number_formats;
  module.def("transform", transform);
  module.def("rearranged", rearranged, "reference"_a, "view_of"_a);

  nb::module_ all = module.def_submodule("references");
  bind<weft::GemmOptions>(all, "gemm", core::gemm);
  bind<weft::GroupedGemmOptions>(all, "grouped_gemm", core::grouped_gemm);
  bind<core::DynamicConvolution>(all, "convolution", core::convolution);
  bind<core::DynamicConvolution>(all, "convolution_input_gradient", core::convolution_input_gradient);
  bind<core::DynamicConvolution>(all, "convolution_weight_gradient", core::convolution_weight_gradient);
  bind<core::DynamicPooling>(all, "pooling", core::pooling);
  bind<weft::SoftmaxOptions>(all, "softmax", core::softmax);
  bind<weft::SoftmaxOptions>(all, "log_softmax", core::log_softmax);
  bind<weft::SoftmaxOptions>(all, "softmax_gradient", core::softmax_gradient);
  bind<weft::SoftmaxOptions>(all, "log_softmax_gradient", core::log_softmax_gradient);
  bind<weft::CrossEntropyOptions>(all, "cross_entropy", core::cross_entropy);
  bind<weft::CrossEntropyOptions>(all, "cross_entropy_gradient", core::cross_entropy_gradient);
  bind<weft::LayerNormOptions>(all, "layer_norm", core::layer_norm);
  bind<weft::LayerNormOptions>(all, "layer_norm_gradients", core::layer_norm_gradients);
  bind<weft::GroupNormOptions>(all, "group_norm", core::group_norm);
  bind<weft::RmsNormOptions>(all, "rms_norm", core::rms_norm);
  bind<weft::RmsNormOptions>(all, "residual_rms_norm", core::residual_rms_norm);
  bind<weft::RmsNormOptions>(all, "rms_norm_gradients", core::rms_norm_gradients);
  bind<weft::ActivationOptions>(all, "activation", core::activation);
  bind<weft::ActivationOptions>(all, "activation_gradient", core::activation_gradient);
  bind<weft::ActivationOptions>(all, "gated_activation_gradients", core::gated_activation_gradients);
  bind<weft::RopeOptions>(all, "rope", core::rope);
  bind<weft::RopeOptions>(all, "rope_from_tables", core::rope_from_tables);
  bind<weft::ScatterAddOptions>(all, "scatter_add", core::scatter_add);
  bind<weft::PrefixSumOptions>(all, "prefix_sum", core::prefix_sum);
  bind<weft::AttentionOptions>(all, "attention", core::attention);
  bind<weft::AttentionOptions>(all, "attention_with_log_sum_exp", core::attention_with_log_sum_exp);
  bind<weft::AttentionOptions>(all, "attention_gradients", core::attention_gradients);
}

} // namespace binding
