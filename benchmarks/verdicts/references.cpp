// Runs references for verdicts.py and for the Python tests. Each argument is the folder of a `Case`, named for its
// reference.
#include <cmath>
#include <cstdio>
#include <exception>
#include <functional>
#include <map>
#include <string>

#include "case.hpp"
import weft.kernel;

namespace {

using verdicts::Case;

void read_window(const Case& given, auto& options) {
  given.read("stride", options.stride);
  given.read("left_padding", options.left_padding);
  given.read("right_padding", options.right_padding);
  given.read("dilation", options.dilation);
}

template <std::size_t Axes>
weft::ConvolutionOptions<Axes> convolution_options(const Case& given) {
  weft::ConvolutionOptions<Axes> options;
  read_window(given, options);
  given.read("groups", options.groups);
  return options;
}

void gemm(const Case& given) {
  weft::GemmOptions options;
  given.read("alpha", options.alpha);
  given.read("beta", options.beta);
  const auto a = given.operand<3>("a");
  const auto b = given.operand<3>("b");
  given.run_with_epilogue(options, [&](const auto&... rest) {
    return given.has("c") ? weft::reference_gemm(a, b, given.operand<3>("c"), rest...)
                          : weft::reference_gemm(a, b, rest...);
  });
}

void grouped_gemm(const Case& given) {
  weft::GroupedGemmOptions options;
  given.read("row_starts", options.row_starts);
  given.read("rows", options.rows);
  given.run(options, [&](const auto& chosen) {
    return weft::reference_grouped_gemm(given.operand<2>("a"), given.operand<3>("b"), chosen);
  });
}

void convolution(const Case& given) {
  const auto operand = [&](const char* name) { return given.operand<4>(name); };
  given.run_with_epilogue(convolution_options<2>(given), [&](const auto&... rest) {
    if (!given.has("x"))
      return weft::reference_convolution_input_gradient(operand("dy"), operand("w"), given.shape<4>("shape"), rest...);
    if (!given.has("w"))
      return weft::reference_convolution_weight_gradient(operand("dy"), operand("x"), given.shape<4>("shape"), rest...);
    return weft::reference_convolution(operand("x"), operand("w"), rest...);
  });
}

void convolution_1d(const Case& given) {
  given.run(convolution_options<1>(given), [&](const auto& chosen) {
    return weft::reference_convolution(given.operand<3>("x"), given.operand<3>("w"), chosen);
  });
}

void pooling(const Case& given) {
  weft::PoolingOptions<2> options{.window = given.shape<2>("window")};
  given.read("kind", options.kind);
  given.read("ceil_mode", options.ceil_mode);
  read_window(given, options);
  given.run_with_epilogue(options,
                          [&](const auto&... rest) { return weft::reference_pooling(given.operand<4>("x"), rest...); });
}

void softmax(const Case& given) {
  weft::SoftmaxOptions options;
  given.read("axis", options.axis);
  const auto operand = [&](const char* name) { return given.operand<3>(name); };
  const bool is_logarithm = given.name().starts_with("log_");
  given.run_with_epilogue(options, [&](const auto&... rest) {
    if (given.has("dy"))
      return is_logarithm ? weft::reference_log_softmax_gradient(operand("dy"), operand("y"), rest...)
                          : weft::reference_softmax_gradient(operand("dy"), operand("y"), rest...);
    return is_logarithm ? weft::reference_log_softmax(operand("x"), rest...)
                        : weft::reference_softmax(operand("x"), rest...);
  });
}

void cross_entropy(const Case& given) {
  weft::CrossEntropyOptions options;
  given.read("axis", options.axis);
  given.read("ignore_index", options.ignore_index);
  given.read("label_smoothing", options.label_smoothing);
  given.read("reduction", options.reduction);
  given.read("softcap", options.softcap);
  const auto x = given.operand<3>("x");
  const auto targets = given.operand<2>("targets");
  if (given.has("dy"))
    given.run(options, [&](const auto& chosen) {
      return weft::reference_cross_entropy_gradient(given.operand<2>("dy"), x, targets, chosen);
    });
  else
    given.run(options, [&](const auto& chosen) { return weft::reference_cross_entropy(x, targets, chosen); });
}

template <std::size_t Axes>
void layer_norm(const Case& given) {
  weft::LayerNormOptions options;
  given.read("epsilon", options.epsilon);
  const auto x = given.operand<3>("x");
  const auto scale = given.operand<Axes>("scale");
  if (given.has("dy"))
    given.run(options, [&](const auto& chosen) {
      return weft::reference_layer_norm_gradients(given.operand<3>("dy"), x, scale, chosen);
    });
  else
    given.run_with_epilogue(options, [&](const auto&... rest) {
      return weft::reference_layer_norm(x, scale, given.operand<Axes>("shift"), rest...);
    });
}

void group_norm(const Case& given) {
  weft::GroupNormOptions options;
  given.read("groups", options.groups);
  given.read("epsilon", options.epsilon);
  given.run(options, [&](const auto& chosen) {
    return weft::reference_group_norm(given.operand<3>("x"), given.operand<1>("scale"), given.operand<1>("shift"),
                                      chosen);
  });
}

void rms_norm(const Case& given) {
  weft::RmsNormOptions options;
  given.read("epsilon", options.epsilon);
  given.read("rounds_before_weight", options.rounds_before_weight);
  const auto x = given.operand<3>("x");
  const auto scale = given.operand<1>("scale");
  if (given.has("dy"))
    given.run(options, [&](const auto& chosen) {
      return weft::reference_rms_norm_gradients(given.operand<3>("dy"), x, scale, chosen);
    });
  else if (given.has("residual"))
    given.run(options, [&](const auto& chosen) {
      return weft::reference_rms_norm(x, given.operand<3>("residual"), scale, chosen);
    });
  else
    given.run(options, [&](const auto& chosen) { return weft::reference_rms_norm(x, scale, chosen); });
}

void activation(const Case& given) {
  weft::ActivationOptions options;
  given.read("kind", options.kind);
  const auto operand = [&](const char* name) { return given.operand<3>(name); };
  if (given.has("dy") && given.has("up"))
    return given.run(options, [&](const auto& chosen) {
      return weft::reference_gated_activation_gradients(operand("dy"), operand("x"), operand("up"), chosen);
    });
  given.run(options, [&](const auto& chosen) {
    return given.has("dy")   ? weft::reference_activation_gradient(operand("dy"), operand("x"), chosen)
           : given.has("up") ? weft::reference_gated_activation(operand("x"), operand("up"), chosen)
                             : weft::reference_activation(operand("x"), chosen);
  });
}

void rope(const Case& given) {
  weft::RopeOptions options;
  given.read("interleaved", options.interleaved);
  given.read("rotated", options.rotated);
  given.read("base", options.base);
  const auto x = given.operand<3>("x");
  given.run(options, [&](const auto& chosen) {
    return given.has("positions")
               ? weft::reference_rope(x, given.operand<1>("positions"), chosen)
               : weft::reference_rope(x, given.operand<2>("cosines"), given.operand<2>("sines"), chosen);
  });
}

void scatter_add(const Case& given) {
  weft::ScatterAddOptions options;
  given.read("rows", options.rows);
  const auto x = given.operand<2>("x");
  const auto destinations = given.operand<1>("destinations");
  given.run(options, [&](const auto& chosen) {
    return given.has("weights") ? weft::reference_scatter_add(x, destinations, given.operand<1>("weights"), chosen)
                                : weft::reference_scatter_add(x, destinations, chosen);
  });
}

void prefix_sum(const Case& given) {
  weft::PrefixSumOptions options;
  given.read("axis", options.axis);
  given.read("exclusive", options.exclusive);
  given.run(options, [&](const auto& chosen) { return weft::reference_prefix_sum(given.operand<3>("x"), chosen); });
}

weft::AttentionOptions attention_options(const Case& given) {
  weft::AttentionOptions options;
  given.read("scale", options.scale);
  given.read("causal", options.causal);
  given.read("query_lengths", options.query_lengths);
  given.read("key_lengths", options.key_lengths);
  given.read("window_left", options.window_left);
  given.read("window_right", options.window_right);
  given.read("softcap", options.softcap);
  given.read("alibi_slopes", options.alibi_slopes);
  given.read("sinks", options.sinks);
  given.read("query_starts", options.query_starts);
  given.read("key_starts", options.key_starts);
  if (given.has("pages")) {
    const auto table = weft::to_host(given.operand<2>("pages"));
    options.pages.resize(table.shape()[0]);
    for (const auto index : weft::indices(table))
      options.pages[index[0]].push_back(static_cast<weft::Index>(table[index]));
  }
  return options;
}

void attention(const Case& given) {
  const auto run_on = [&](const auto&... operands) {
    const weft::AttentionOptions options = attention_options(given);
    if (given.has("dy"))
      given.run(options, [&](const auto& chosen) {
        return weft::reference_attention_gradients(given.operand<4>("dy"), operands..., chosen);
      });
    else if (given.has("part"))
      given.run(options,
                [&](const auto& chosen) { return weft::reference_attention_with_log_sum_exp(operands..., chosen); });
    else
      given.run_with_epilogue(options,
                              [&](const auto&... rest) { return weft::reference_attention(operands..., rest...); });
  };
  if (given.has("bias"))
    run_on(given.operand<4>("q"), given.operand<4>("k"), given.operand<4>("v"), given.operand<4>("bias"));
  else
    run_on(given.operand<4>("q"), given.operand<4>("k"), given.operand<4>("v"));
}

/// The Kullback-Leibler divergence of the softmax of `x` from that of `teacher`, summed over the rows.
void divergence(const Case& given) {
  given.run(weft::SumOptions{}, [&](const auto& chosen) {
    const auto logarithms = [&](const char* name) {
      return weft::reference_log_softmax(given.operand<3>(name), {.precision = chosen.precision});
    };
    const auto terms = weft::reference_transform([](double p, double q) { return std::exp(p) * (p - q); },
                                                 logarithms("teacher"), logarithms("x"));
    return weft::reference_sum(terms, weft::Extent{1, 2}, chosen);
  });
}

void swiglu_blocks(const Case& given) {
  const auto matrices = [&](const char* name) {
    return [all = given.operand<3>(name)](weft::Index block) {
      return weft::detail::Widened<weft::TensorView<double, 2>>{weft::select(all.view(), 0, block), all.original};
    };
  };
  const auto input = given.operand<2>("x");
  weft::Tensor<double, 1> ones{weft::Extent{input.shape()[1]}};
  weft::fill_tensor(ones, 1);
  const auto add_block = [&, kept = weft::Precision{.output = input.original}, gate = matrices("gate"),
                          up = matrices("up"), down = matrices("down")](const auto& x, weft::Index block) {
    const auto times = [&](const auto& rows, const auto& matrix) {
      return weft::reference_gemm(rows, matrix, {.precision = kept});
    };
    const auto normalised = weft::reference_rms_norm(
        x, weft::detail::Widened<weft::TensorView<double, 1>>{ones.view(), input.original}, {.precision = kept});
    const auto hidden = weft::reference_gated_activation(times(normalised, gate(block)), times(normalised, up(block)),
                                                         {.precision = kept});
    return weft::reference_transform({.precision = kept}, std::plus{}, x, times(hidden, down(block)));
  };
  given.run(weft::TransformOptions{}, [&, blocks = given.operand<3>("gate").shape()[0]](const auto& /*chosen*/) {
    auto x = add_block(input, 0);
    for (weft::Index block = 1; block < blocks; ++block)
      x = add_block(x, block);
    return x;
  });
}

/// Each of these finds from the operands which of its kind is meant.
const std::map<std::string, void (*)(const Case&)> references{{"gemm", gemm},
                                                              {"grouped_gemm", grouped_gemm},
                                                              {"convolution", convolution},
                                                              {"input_gradient", convolution},
                                                              {"weight_gradient", convolution},
                                                              {"convolution_1d", convolution_1d},
                                                              {"pooling", pooling},
                                                              {"softmax", softmax},
                                                              {"log_softmax", softmax},
                                                              {"softmax_gradient", softmax},
                                                              {"log_softmax_gradient", softmax},
                                                              {"cross_entropy", cross_entropy},
                                                              {"cross_entropy_gradient", cross_entropy},
                                                              {"layer_norm", layer_norm<1>},
                                                              {"layer_norm_2d", layer_norm<2>},
                                                              {"layer_norm_gradients", layer_norm<1>},
                                                              {"group_norm", group_norm},
                                                              {"rms_norm", rms_norm},
                                                              {"rms_norm_gradients", rms_norm},
                                                              {"activation", activation},
                                                              {"activation_gradients", activation},
                                                              {"rope", rope},
                                                              {"scatter_add", scatter_add},
                                                              {"prefix_sum", prefix_sum},
                                                              {"divergence", divergence},
                                                              {"swiglu_blocks", swiglu_blocks},
                                                              {"attention", attention},
                                                              {"attention_gradients", attention}};

} // namespace

int main(int argc, char** argv) try {
  for (int at = 1; at < argc; ++at) {
    const Case given{argv[at]};
    weft::detail::plan_limits() = {};
    given.read("reference_cells", weft::detail::plan_limits().reference_cells);
    references.at(given.name())(given);
  }
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
