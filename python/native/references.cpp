// Each reference that Python has. `tools/reference_stubs.py` writes their stubs from what is here.
#include "reference_calls.hpp"

namespace binding {

void bind_references(nb::module_& module) {
  bind_reference_class(module);
  nb::module_ all = module.def_submodule("references");
  bind<core::activation>(all, {"reference_activation", {"input"}, "Applies an activation function."});
  bind<core::activation_gradient>(all, {"reference_activation_gradient",
                                        {"output_gradient", "input"},
                                        "Returns the gradient with respect to the input."});
  bind<core::attention>(all, {"reference_attention",
                              {"q", "k", "v", "bias?"},
                              "Takes (sequence, head, position, feature). A bias of bool is a mask."});
  bind<core::attention_gradients>(all, {"reference_attention_gradients",
                                        {"output_gradient", "q", "k", "v", "bias?"},
                                        "Returns the gradients with respect to `q`, `k` and `v`."});
  bind<core::attention_with_log_sum_exp>(all, {"reference_attention_with_log_sum_exp",
                                               {"q", "k", "v", "bias?"},
                                               "Also returns the logarithm of each softmax's denominator."});
  bind<core::convolution>(
      all, {"reference_convolution",
            {"input", "weights"},
            "Takes (batch, channel, spatial...) and (output channel, input channel of the group, spatial...)."});
  bind<core::convolution_input_gradient>(all, {"reference_convolution_input_gradient",
                                               {"output_gradient", "weights", "input_shape"},
                                               "Returns the gradient with respect to an input of that shape."});
  bind<core::convolution_weight_gradient>(all, {"reference_convolution_weight_gradient",
                                                {"output_gradient", "input", "weight_shape"},
                                                "Returns the gradient with respect to weights of that shape."});
  bind<core::cross_entropy>(
      all,
      {"reference_cross_entropy", {"logits", "targets"}, "Returns the loss for each target, or their sum or mean."});
  bind<core::cross_entropy_gradient>(all, {"reference_cross_entropy_gradient",
                                           {"loss_gradient", "logits", "targets"},
                                           "Returns the gradient with respect to the logits."});
  bind<core::activation>(all, {"reference_gated_activation", {"gate", "up"}, "Returns `activation(gate) * up`."});
  bind<core::gated_activation_gradients>(all, {"reference_gated_activation_gradients",
                                               {"output_gradient", "gate", "up"},
                                               "Returns the gradients with respect to `gate` and `up`."});
  bind<core::gemm>(all, {"reference_gemm",
                         {"a", "b", "c?"},
                         "Returns `alpha * a @ b + beta * c`. They broadcast, and `beta` is 1 unless it is given."});
  bind<core::group_norm>(all, {"reference_group_norm",
                               {"input", "scale?", "shift?"},
                               "Normalises each group of the channels of (batch, channel, ...)."});
  bind<core::grouped_gemm>(all, {"reference_grouped_gemm",
                                 {"a", "b"},
                                 "Multiplies each group of the rows of `a` by its own matrix of `b`.",
                                 "row_starts"});
  bind<core::layer_norm>(all, {"reference_layer_norm",
                               {"input", "scale?", "shift?"},
                               "Normalises over the last axes, as many as `scale` has, or one."});
  bind<core::layer_norm_gradients>(all, {"reference_layer_norm_gradients",
                                         {"output_gradient", "input", "scale?"},
                                         "Returns the gradients with respect to the input, the scale and the shift."});
  bind<core::log_softmax>(all,
                          {"reference_log_softmax", {"input"}, "Returns the logarithm of the softmax along one axis."});
  bind<core::log_softmax_gradient>(all,
                                   {"reference_log_softmax_gradient",
                                    {"output_gradient", "output"},
                                    "Returns the gradient with respect to the input, from the log-softmax's output."});
  bind<core::mean_along>(all, {"reference_mean",
                               {"input", "axes?"},
                               "Returns the mean along some axes, which the result lacks, or else along all."});
  bind<core::pooling>(all, {"reference_pooling", {"input"}, "Pools the spatial axes of (batch, channel, spatial...)."});
  bind<core::prefix_sum>(all, {"reference_prefix_sum", {"input"}, "Returns the running sums along one axis."});
  bind<core::rms_norm>(all, {"reference_rms_norm",
                             {"input", "weight?"},
                             "Divides by the root mean square over the last axes, as many as `weight` has, or one."});
  bind<core::residual_rms_norm>(all, {"reference_rms_norm",
                                      {"input", "residual", "weight?"},
                                      "Returns the norm of the sum of `input` and `residual`, and that sum."});
  bind<core::rms_norm_gradients>(all, {"reference_rms_norm_gradients",
                                       {"output_gradient", "input", "weight?"},
                                       "Returns the gradients with respect to the input and the weight."});
  bind<core::rope>(
      all, {"reference_rope", {"input", "positions"}, "Turns pairs of the features on the last axis, by positions."});
  bind<core::rope_from_tables>(all, {"reference_rope",
                                     {"input", "cosines", "sines"},
                                     "Turns pairs of the features on the last axis, by two tables."});
  bind<core::scatter_add>(all, {"reference_scatter_add",
                                {"input", "destinations", "weights?"},
                                "Adds `weights[i] * input[i]` to row `destinations[i]` of zeros.",
                                "rows"});
  bind<core::softmax>(all, {"reference_softmax", {"input"}, "Returns the softmax along one axis."});
  bind<core::softmax_gradient>(all, {"reference_softmax_gradient",
                                     {"output_gradient", "output"},
                                     "Returns the gradient with respect to the input, from the softmax's output."});
  bind<core::sum_along>(all, {"reference_sum",
                              {"input", "axes?"},
                              "Returns the sum along some axes, which the result lacks, or else along all."});
}

} // namespace binding
