"""The references. Each returns values with bounds, on the device of its operands."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Unpack, overload

from weft import _exchange, _native
from weft._native import Reference
from weft._options import (
    ActivationOptions,
    AttentionOptions,
    ConvolutionOptions,
    CrossEntropyOptions,
    GemmOptions,
    GroupedGemmOptions,
    GroupNormOptions,
    LayerNormOptions,
    PoolingOptions,
    PrefixSumOptions,
    RmsNormOptions,
    RopeOptions,
    ScatterAddOptions,
    SoftmaxOptions,
    TransformOptions,
)
from weft._values import TensorLike


def _run(
    name: str, options: Mapping[str, object], optional: tuple[str, TensorLike] = ("", None), /, **operands: TensorLike
) -> list[Reference]:
    if optional[1] is not None:
        operands[optional[0]] = optional[1]
    return list(getattr(_native.references, name)(operands, options))


def reference_gemm(a: TensorLike, b: TensorLike, c: TensorLike = None, **options: Unpack[GemmOptions]) -> Reference:
    """Returns `alpha * a @ b + beta * c`. All three have one rank, and `beta` is 0 unless it is given."""
    return _run("gemm", options, ("c", c), a=a, b=b)[0]


def reference_grouped_gemm(a: TensorLike, b: TensorLike, **options: Unpack[GroupedGemmOptions]) -> Reference:
    """Multiplies each group of the rows of `a` by its own matrix of `b`."""
    return _run("grouped_gemm", options, a=a, b=b)[0]


def reference_convolution(input: TensorLike, weights: TensorLike, **options: Unpack[ConvolutionOptions]) -> Reference:
    """Takes (batch, channel, spatial...) and (output channel, input channel of the group, spatial...)."""
    return _run("convolution", options, input=input, weights=weights)[0]


def reference_pooling(input: TensorLike, **options: Unpack[PoolingOptions]) -> Reference:
    """Pools the spatial axes of (batch, channel, spatial...)."""
    return _run("pooling", options, input=input)[0]


def reference_softmax(input: TensorLike, **options: Unpack[SoftmaxOptions]) -> Reference:
    """Returns the softmax along one axis."""
    return _run("softmax", options, input=input)[0]


def reference_log_softmax(input: TensorLike, **options: Unpack[SoftmaxOptions]) -> Reference:
    """Returns the logarithm of the softmax along one axis."""
    return _run("log_softmax", options, input=input)[0]


def reference_softmax_gradient(
    output_gradient: TensorLike, output: TensorLike, **options: Unpack[SoftmaxOptions]
) -> Reference:
    """Returns the gradient with respect to the input, from the softmax's output."""
    return _run("softmax_gradient", options, output_gradient=output_gradient, output=output)[0]


def reference_log_softmax_gradient(
    output_gradient: TensorLike, output: TensorLike, **options: Unpack[SoftmaxOptions]
) -> Reference:
    """Returns the gradient with respect to the input, from the log-softmax's output."""
    return _run("log_softmax_gradient", options, output_gradient=output_gradient, output=output)[0]


def reference_cross_entropy(
    logits: TensorLike, targets: TensorLike, **options: Unpack[CrossEntropyOptions]
) -> Reference:
    """Returns the loss for each target."""
    return _run("cross_entropy", options, logits=logits, targets=targets)[0]


def reference_cross_entropy_gradient(
    loss_gradient: TensorLike, logits: TensorLike, targets: TensorLike, **options: Unpack[CrossEntropyOptions]
) -> Reference:
    """Returns the gradient with respect to the logits."""
    return _run("cross_entropy_gradient", options, loss_gradient=loss_gradient, logits=logits, targets=targets)[0]


def reference_layer_norm(
    input: TensorLike, scale: TensorLike, shift: TensorLike, **options: Unpack[LayerNormOptions]
) -> Reference:
    """Normalises over the last axes, as many as `scale` has."""
    return _run("layer_norm", options, input=input, scale=scale, shift=shift)[0]


def reference_layer_norm_gradients(
    output_gradient: TensorLike, input: TensorLike, scale: TensorLike, **options: Unpack[LayerNormOptions]
) -> list[Reference]:
    """Returns the gradients with respect to the input, the scale and the shift."""
    return _run("layer_norm_gradients", options, output_gradient=output_gradient, input=input, scale=scale)


def reference_group_norm(
    input: TensorLike, scale: TensorLike, shift: TensorLike, **options: Unpack[GroupNormOptions]
) -> Reference:
    """Normalises each group of the channels of (batch, channel, ...)."""
    return _run("group_norm", options, input=input, scale=scale, shift=shift)[0]


def reference_rms_norm_gradients(
    output_gradient: TensorLike, input: TensorLike, weight: TensorLike, **options: Unpack[RmsNormOptions]
) -> list[Reference]:
    """Returns the gradients with respect to the input and the weight."""
    return _run("rms_norm_gradients", options, output_gradient=output_gradient, input=input, weight=weight)


def reference_activation(input: TensorLike, **options: Unpack[ActivationOptions]) -> Reference:
    """Applies an activation function."""
    return _run("activation", options, input=input)[0]


def reference_gated_activation(gate: TensorLike, up: TensorLike, **options: Unpack[ActivationOptions]) -> Reference:
    """Returns `activation(gate) * up`."""
    return _run("activation", options, gate=gate, up=up)[0]


def reference_activation_gradient(
    output_gradient: TensorLike, input: TensorLike, **options: Unpack[ActivationOptions]
) -> Reference:
    """Returns the gradient with respect to the input."""
    return _run("activation_gradient", options, output_gradient=output_gradient, input=input)[0]


def reference_gated_activation_gradients(
    output_gradient: TensorLike, gate: TensorLike, up: TensorLike, **options: Unpack[ActivationOptions]
) -> list[Reference]:
    """Returns the gradients with respect to `gate` and `up`."""
    return _run("gated_activation_gradients", options, output_gradient=output_gradient, gate=gate, up=up)


def reference_scatter_add(
    input: TensorLike, destinations: TensorLike, weights: TensorLike = None, **options: Unpack[ScatterAddOptions]
) -> Reference:
    """Adds `weights[i] * input[i]` to row `destinations[i]` of zeros."""
    return _run("scatter_add", options, ("weights", weights), input=input, destinations=destinations)[0]


def reference_prefix_sum(input: TensorLike, **options: Unpack[PrefixSumOptions]) -> Reference:
    """Returns the running sums along one axis."""
    return _run("prefix_sum", options, input=input)[0]


def reference_attention(
    q: TensorLike, k: TensorLike, v: TensorLike, bias: TensorLike = None, **options: Unpack[AttentionOptions]
) -> Reference:
    """Takes (sequence, head, position, feature). A bias of bool is a mask."""
    return _run("attention", options, ("bias", bias), q=q, k=k, v=v)[0]


def reference_attention_with_log_sum_exp(
    q: TensorLike, k: TensorLike, v: TensorLike, bias: TensorLike = None, **options: Unpack[AttentionOptions]
) -> list[Reference]:
    """Also returns the logarithm of each softmax's denominator."""
    return _run("attention_with_log_sum_exp", options, ("bias", bias), q=q, k=k, v=v)


def reference_attention_gradients(
    output_gradient: TensorLike,
    q: TensorLike,
    k: TensorLike,
    v: TensorLike,
    bias: TensorLike = None,
    **options: Unpack[AttentionOptions],
) -> list[Reference]:
    """Returns the gradients with respect to `q`, `k` and `v`."""
    return _run("attention_gradients", options, ("bias", bias), output_gradient=output_gradient, q=q, k=k, v=v)


def reference_convolution_input_gradient(
    output_gradient: TensorLike, weights: TensorLike, input_shape: Sequence[int], **options: Unpack[ConvolutionOptions]
) -> Reference:
    """Returns the gradient with respect to an input of that shape."""
    return _run(
        "convolution_input_gradient",
        {**options, "shape": input_shape},
        output_gradient=output_gradient,
        weights=weights,
    )[0]


def reference_convolution_weight_gradient(
    output_gradient: TensorLike, input: TensorLike, weight_shape: Sequence[int], **options: Unpack[ConvolutionOptions]
) -> Reference:
    """Returns the gradient with respect to weights of that shape."""
    return _run(
        "convolution_weight_gradient", {**options, "shape": weight_shape}, output_gradient=output_gradient, input=input
    )[0]


@overload
def reference_rms_norm(input: TensorLike, weight: TensorLike, /, **options: Unpack[RmsNormOptions]) -> Reference: ...
@overload
def reference_rms_norm(
    input: TensorLike, residual: TensorLike, weight: TensorLike, /, **options: Unpack[RmsNormOptions]
) -> list[Reference]: ...
def reference_rms_norm(
    input: TensorLike, second: TensorLike, third: TensorLike = None, /, **options: Unpack[RmsNormOptions]
) -> Reference | list[Reference]:
    """Takes the input and the weight. With a residual between them, it returns the norm of the sum, and that sum."""
    if third is None:
        return _run("rms_norm", options, input=input, weight=second)[0]
    return _run("residual_rms_norm", options, input=input, residual=second, weight=third)


def reference_rope(
    input: TensorLike, positions_or_cosines: TensorLike, sines: TensorLike = None, /, **options: Unpack[RopeOptions]
) -> Reference:
    """Turns pairs of the features on the last axis, by positions or by two tables."""
    if sines is None:
        return _run("rope", options, input=input, positions=positions_or_cosines)[0]
    return _run("rope_from_tables", options, input=input, cosines=positions_or_cosines, sines=sines)[0]


def reference_transform(
    function: Callable[..., TensorLike], *operands: TensorLike, **options: Unpack[TransformOptions]
) -> Reference:
    """Applies an elementwise function, and carries the bounds through.

    It gets tensors of float64 in the operands' library, broadcast to one shape, with one more axis in front.
    """
    if not operands:
        raise TypeError("reference_transform needs operands")
    return _native.transform(
        lambda arguments, library: function(*(_exchange.to_library(argument, library) for argument in arguments)),
        {f"operand {number}": operand for number, operand in enumerate(operands)},
        options,
    )


def reference_rearranged(reference: Reference, view_of: Callable[[Any], TensorLike]) -> Reference:
    """Slices, permutes or gathers a reference with its bounds.

    `view_of` is called on several tensors of its shape, in the library of its operands, and must only move elements.
    """
    if not isinstance(reference, Reference):
        raise TypeError(f"reference must be a Reference, not {type(reference).__name__}")
    return _native.rearranged(reference, lambda tensor, library: view_of(_exchange.to_library(tensor, library)))
