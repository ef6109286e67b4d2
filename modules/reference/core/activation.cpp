module;
#include <weft/attributes.hpp>
#include <weft/kernel_stubs.hpp>
module weft.reference;
import weft.prelude.standard;
import weft.kernel;
import :inexact;
import :inputs;
import :lines;

namespace weft {
namespace {

/// Twice what `tanh.approx.f32` errs by on an H100. With the 11 bits that PTX promises, one GELU would pass for the
/// other.
constexpr double measured_tangent_error = 0x1p-15;

/// Each activation is `x * gate(x)`.
struct Gate {
  Inexact value;
  Inexact slope;
};

WEFT_INLINE Gate gate_of(Activation kind, const Inexact& x, const ErrorModel& model) {
  if (kind == Activation::silu) {
    const Inexact share = sigmoid(x);
    return {share, share * (1 + -share)};
  }
  if (kind == Activation::gelu) {
    const Inexact density = 0.3989422804014327 * exponential(-0.5 * (x * x));
    const double share = 0.5 + 0.5 * detail::portable_erf(0.7071067811865476 * x.value);
    return {x.through(share, density.value + density.carried, 6), density};
  }
  constexpr double root_of_two_over_pi = 0.7978845608028654;
  const Inexact bend = 0.044715 * (x * x);
  Inexact tangent = hyperbolic_tangent(root_of_two_over_pi * (x * (1 + bend)));
  tangent.carried += takes_hardware_tangent(model) ? measured_tangent_error * size(tangent.value) : 0;
  return {0.5 * (1 + tangent), root_of_two_over_pi / 2 * ((1 + -(tangent * tangent)) * (1 + 3 * bend))};
}

WEFT_INLINE Inexact activated(Activation kind, const Inexact& x, const ErrorModel& model) {
  if (kind == Activation::relu)
    return x.through(x.value < 0 ? 0 : x.value, x.value + x.carried > 0 ? 1 : 0, 0);
  return x * gate_of(kind, x, model).value;
}

WEFT_INLINE Inexact derivative(Activation kind, const Inexact& x, const ErrorModel& model) {
  if (kind == Activation::relu)
    return {x.value <= 0 ? 0.0 : 1.0, size(x.value) < x.carried ? 1.0 : 0.0};
  const Gate gate = gate_of(kind, x, model);
  return gate.value + x * gate.slope;
}

/// Calls `launch(kind, inputs...)`. Exact inputs, which are the usual ones, get a kernel for each kind. In the host's
/// vectors, each element would else pay for every activation.
void with_constants(Activation kind, const auto& launch, const std::same_as<Input> auto&... inputs) {
  if (!(inputs.is_exact() && ...))
    return launch(kind, inputs...);
  const auto launch_as = [&]<Activation Kind> {
    launch(std::integral_constant<Activation, Kind>{}, ExactInput{inputs}...);
  };
  using enum Activation;
  switch (kind) {
  case silu: return launch_as.template operator()<silu>();
  case gelu: return launch_as.template operator()<gelu>();
  case gelu_tanh: return launch_as.template operator()<gelu_tanh>();
  case relu: return launch_as.template operator()<relu>();
  }
}

ResultWriter open(ResultSink& result, const DynamicOperand& x, const ActivationOptions& options) {
  check(options.kind <= Activation::relu, "reference_activation: there is no activation {}",
        static_cast<int>(options.kind));
  if (options.kind == Activation::relu)
    result.note_branches();
  return result.open(x.shape, {options.precision, {x.type}, Hardware::plain_arithmetic});
}

} // namespace

void detail::activation(DynamicExecutor executor, const DynamicOperand& x, const OptionalOperand& up,
                        const ActivationOptions& options, ResultSink& result) {
  std::optional<Stored> factors;
  if (up) {
    check_shape("reference_gated_activation", "up", *up, x.shape);
    factors.emplace(executor, *up, options.precision);
  }
  const Stored stored{executor, x, options.precision};
  const ResultWriter write = open(result, x, options);
  const auto launch = [&](auto kind, const auto& from, const auto& factor) {
    each_element_of(
        executor, element_count(x.shape),
        [kind, write, from, factor, is_gated = up.has_value()](Index at) {
          const Inexact value = activated(kind, from[at], write.model);
          store(write, at, is_gated ? value.or_rounded(write.model) * factor[at] : value);
        },
        from, up ? factor : from);
  };
  with_constants(options.kind, launch, stored.input(), factors ? factors->input() : Input{});
}

void detail::activation_gradient(DynamicExecutor executor, const DynamicOperand& dy, const DynamicOperand& x,
                                 const ActivationOptions& options, ResultSink& dx) {
  check_shape("reference_activation_gradient", "the output's gradient", dy, x.shape);
  const Stored gradient{executor, dy, options.precision};
  const Stored stored{executor, x, options.precision};
  const ResultWriter write = open(dx, x, options);
  const auto launch = [&](auto kind, const auto& upstream, const auto& from) {
    each_element_of(
        executor, element_count(x.shape),
        [kind, write, upstream, from](Index at) {
          store(write, at, upstream[at] * derivative(kind, from[at], write.model));
        },
        upstream, from);
  };
  with_constants(options.kind, launch, gradient.input(), stored.input());
}

void detail::gated_activation_gradients(DynamicExecutor executor, const DynamicOperand& dy, const DynamicOperand& gate,
                                        const DynamicOperand& up, const ActivationOptions& options, ResultSink& dgate,
                                        ResultSink& dup) {
  check_shape("reference_gated_activation_gradients", "the output's gradient", dy, gate.shape);
  check_shape("reference_gated_activation_gradients", "up", up, gate.shape);
  const Stored gradient{executor, dy, options.precision};
  const Stored gates{executor, gate, options.precision};
  const Stored factors{executor, up, options.precision};
  const ResultWriter write_gate = open(dgate, gate, options);
  const ResultWriter write_up = open(dup, gate, options);
  const auto launch = [&](auto kind, const auto& upstream, const auto& from, const auto& factor) {
    each_element_of(
        executor, element_count(gate.shape),
        [kind, write_gate, write_up, upstream, from, factor](Index at) {
          const Inexact x = from[at];
          const Inexact given = upstream[at];
          const Inexact for_gate =
              (given * factor[at]).or_rounded(write_gate.model) * derivative(kind, x, write_gate.model);
          const Inexact for_up = given * activated(kind, x, write_up.model).or_rounded(write_up.model);
          store(write_gate, at, for_gate);
          store(write_up, at, for_up);
        },
        upstream, from, factor);
  };
  with_constants(options.kind, launch, gradient.input(), gates.input(), factors.input());
}

} // namespace weft
