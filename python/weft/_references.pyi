# Written by tools/reference_stubs.py.
from collections.abc import Sequence
from typing import Literal, overload

from weft._native import Reference
from weft._values import Precision, TensorLike

__all__ = [
    "reference_activation",
    "reference_activation_gradient",
    "reference_attention",
    "reference_attention_gradients",
    "reference_attention_with_log_sum_exp",
    "reference_convolution",
    "reference_convolution_input_gradient",
    "reference_convolution_weight_gradient",
    "reference_cross_entropy",
    "reference_cross_entropy_gradient",
    "reference_gated_activation",
    "reference_gated_activation_gradients",
    "reference_gemm",
    "reference_group_norm",
    "reference_grouped_gemm",
    "reference_layer_norm",
    "reference_layer_norm_gradients",
    "reference_log_softmax",
    "reference_log_softmax_gradient",
    "reference_mean",
    "reference_pooling",
    "reference_prefix_sum",
    "reference_rms_norm",
    "reference_rms_norm_gradients",
    "reference_rope",
    "reference_scatter_add",
    "reference_softmax",
    "reference_softmax_gradient",
    "reference_sum",
]

def reference_activation(
    input: TensorLike,
    *,
    kind: Literal["silu", "gelu", "gelu_tanh", "relu"] = "silu",
    precision: Precision | None = None,
) -> Reference:
    """Applies an activation function."""

def reference_activation_gradient(
    output_gradient: TensorLike,
    input: TensorLike,
    *,
    kind: Literal["silu", "gelu", "gelu_tanh", "relu"] = "silu",
    precision: Precision | None = None,
) -> Reference:
    """Returns the gradient with respect to the input."""

def reference_attention(
    q: TensorLike,
    k: TensorLike,
    v: TensorLike,
    bias: TensorLike = None,
    *,
    scale: float | None = None,
    causal: Literal["none", "from_start", "from_end"] = "none",
    query_lengths: Sequence[int] | TensorLike | None = None,
    key_lengths: Sequence[int] | TensorLike | None = None,
    window_left: int | None = None,
    window_right: int | None = None,
    softcap: float = 0.0,
    alibi_slopes: Sequence[float] | TensorLike | None = None,
    sinks: Sequence[float] | TensorLike | None = None,
    query_starts: Sequence[int] | TensorLike | None = None,
    key_starts: Sequence[int] | TensorLike | None = None,
    pages: Sequence[Sequence[int]] | TensorLike | None = None,
    precision: Precision | None = None,
) -> Reference:
    """Takes (sequence, head, position, feature). A bias of bool is a mask."""

def reference_attention_gradients(
    output_gradient: TensorLike,
    q: TensorLike,
    k: TensorLike,
    v: TensorLike,
    bias: TensorLike = None,
    *,
    scale: float | None = None,
    causal: Literal["none", "from_start", "from_end"] = "none",
    query_lengths: Sequence[int] | TensorLike | None = None,
    key_lengths: Sequence[int] | TensorLike | None = None,
    window_left: int | None = None,
    window_right: int | None = None,
    softcap: float = 0.0,
    alibi_slopes: Sequence[float] | TensorLike | None = None,
    sinks: Sequence[float] | TensorLike | None = None,
    query_starts: Sequence[int] | TensorLike | None = None,
    key_starts: Sequence[int] | TensorLike | None = None,
    pages: Sequence[Sequence[int]] | TensorLike | None = None,
    precision: Precision | None = None,
) -> list[Reference]:
    """Returns the gradients with respect to `q`, `k` and `v`."""

def reference_attention_with_log_sum_exp(
    q: TensorLike,
    k: TensorLike,
    v: TensorLike,
    bias: TensorLike = None,
    *,
    scale: float | None = None,
    causal: Literal["none", "from_start", "from_end"] = "none",
    query_lengths: Sequence[int] | TensorLike | None = None,
    key_lengths: Sequence[int] | TensorLike | None = None,
    window_left: int | None = None,
    window_right: int | None = None,
    softcap: float = 0.0,
    alibi_slopes: Sequence[float] | TensorLike | None = None,
    sinks: Sequence[float] | TensorLike | None = None,
    query_starts: Sequence[int] | TensorLike | None = None,
    key_starts: Sequence[int] | TensorLike | None = None,
    pages: Sequence[Sequence[int]] | TensorLike | None = None,
    precision: Precision | None = None,
) -> list[Reference]:
    """Also returns the logarithm of each softmax's denominator."""

def reference_convolution(
    input: TensorLike,
    weights: TensorLike,
    *,
    stride: int | Sequence[int] | None = None,
    left_padding: int | Sequence[int] | None = None,
    right_padding: int | Sequence[int] | None = None,
    dilation: int | Sequence[int] | None = None,
    groups: int = 1,
    precision: Precision | None = None,
) -> Reference:
    """Takes (batch, channel, spatial...) and (output channel, input channel of the group, spatial...)."""

def reference_convolution_input_gradient(
    output_gradient: TensorLike,
    weights: TensorLike,
    input_shape: Sequence[int],
    *,
    stride: int | Sequence[int] | None = None,
    left_padding: int | Sequence[int] | None = None,
    right_padding: int | Sequence[int] | None = None,
    dilation: int | Sequence[int] | None = None,
    groups: int = 1,
    precision: Precision | None = None,
) -> Reference:
    """Returns the gradient with respect to an input of that shape."""

def reference_convolution_weight_gradient(
    output_gradient: TensorLike,
    input: TensorLike,
    weight_shape: Sequence[int],
    *,
    stride: int | Sequence[int] | None = None,
    left_padding: int | Sequence[int] | None = None,
    right_padding: int | Sequence[int] | None = None,
    dilation: int | Sequence[int] | None = None,
    groups: int = 1,
    precision: Precision | None = None,
) -> Reference:
    """Returns the gradient with respect to weights of that shape."""

def reference_cross_entropy(
    logits: TensorLike,
    targets: TensorLike,
    *,
    axis: int = -1,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: Literal["none", "sum", "mean"] = "none",
    softcap: float = 0.0,
    precision: Precision | None = None,
) -> Reference:
    """Returns the loss for each target, or their sum or mean."""

def reference_cross_entropy_gradient(
    loss_gradient: TensorLike,
    logits: TensorLike,
    targets: TensorLike,
    *,
    axis: int = -1,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: Literal["none", "sum", "mean"] = "none",
    softcap: float = 0.0,
    precision: Precision | None = None,
) -> Reference:
    """Returns the gradient with respect to the logits."""

def reference_gated_activation(
    gate: TensorLike,
    up: TensorLike,
    *,
    kind: Literal["silu", "gelu", "gelu_tanh", "relu"] = "silu",
    precision: Precision | None = None,
) -> Reference:
    """Returns `activation(gate) * up`."""

def reference_gated_activation_gradients(
    output_gradient: TensorLike,
    gate: TensorLike,
    up: TensorLike,
    *,
    kind: Literal["silu", "gelu", "gelu_tanh", "relu"] = "silu",
    precision: Precision | None = None,
) -> list[Reference]:
    """Returns the gradients with respect to `gate` and `up`."""

def reference_gemm(
    a: TensorLike,
    b: TensorLike,
    c: TensorLike = None,
    *,
    alpha: float = 1.0,
    beta: float | None = None,
    precision: Precision | None = None,
) -> Reference:
    """Returns `alpha * a @ b + beta * c`. They broadcast, and `beta` is 1 unless it is given."""

def reference_group_norm(
    input: TensorLike,
    scale: TensorLike = None,
    shift: TensorLike = None,
    *,
    groups: int = 1,
    epsilon: float = 1e-05,
    precision: Precision | None = None,
) -> Reference:
    """Normalises each group of the channels of (batch, channel, ...)."""

def reference_grouped_gemm(
    a: TensorLike,
    b: TensorLike,
    *,
    row_starts: Sequence[int] | TensorLike,
    rows: Sequence[int] | TensorLike | None = None,
    precision: Precision | None = None,
) -> Reference:
    """Multiplies each group of the rows of `a` by its own matrix of `b`."""

def reference_layer_norm(
    input: TensorLike,
    scale: TensorLike = None,
    shift: TensorLike = None,
    *,
    epsilon: float = 1e-05,
    precision: Precision | None = None,
) -> Reference:
    """Normalises over the last axes, as many as `scale` has, or one."""

def reference_layer_norm_gradients(
    output_gradient: TensorLike,
    input: TensorLike,
    scale: TensorLike = None,
    *,
    epsilon: float = 1e-05,
    precision: Precision | None = None,
) -> list[Reference]:
    """Returns the gradients with respect to the input, the scale and the shift."""

def reference_log_softmax(input: TensorLike, *, axis: int = -1, precision: Precision | None = None) -> Reference:
    """Returns the logarithm of the softmax along one axis."""

def reference_log_softmax_gradient(
    output_gradient: TensorLike, output: TensorLike, *, axis: int = -1, precision: Precision | None = None
) -> Reference:
    """Returns the gradient with respect to the input, from the log-softmax's output."""

def reference_mean(
    input: TensorLike, axes: int | Sequence[int] | None = None, *, precision: Precision | None = None
) -> Reference:
    """Returns the mean along some axes, which the result lacks, or else along all."""

def reference_pooling(
    input: TensorLike,
    *,
    kind: Literal["max", "average", "average_with_padding"] = "max",
    window: int | Sequence[int] | None = None,
    stride: int | Sequence[int] | None = None,
    left_padding: int | Sequence[int] | None = None,
    right_padding: int | Sequence[int] | None = None,
    dilation: int | Sequence[int] | None = None,
    ceil_mode: bool = False,
    precision: Precision | None = None,
) -> Reference:
    """Pools the spatial axes of (batch, channel, spatial...)."""

def reference_prefix_sum(
    input: TensorLike, *, axis: int = -1, exclusive: bool = False, precision: Precision | None = None
) -> Reference:
    """Returns the running sums along one axis."""

@overload
def reference_rms_norm(
    input: TensorLike,
    weight: TensorLike = None,
    *,
    epsilon: float = 1e-05,
    rounds_before_weight: bool | None = None,
    precision: Precision | None = None,
) -> Reference:
    """Divides by the root mean square over the last axes, as many as `weight` has, or one."""

@overload
def reference_rms_norm(
    input: TensorLike,
    residual: TensorLike,
    weight: TensorLike = None,
    *,
    epsilon: float = 1e-05,
    rounds_before_weight: bool | None = None,
    precision: Precision | None = None,
) -> list[Reference]:
    """Returns the norm of the sum of `input` and `residual`, and that sum."""

def reference_rms_norm_gradients(
    output_gradient: TensorLike,
    input: TensorLike,
    weight: TensorLike = None,
    *,
    epsilon: float = 1e-05,
    rounds_before_weight: bool | None = None,
    precision: Precision | None = None,
) -> list[Reference]:
    """Returns the gradients with respect to the input and the weight."""

@overload
def reference_rope(
    input: TensorLike,
    positions: TensorLike,
    *,
    interleaved: bool = False,
    rotated: int = 0,
    base: float = 10000.0,
    precision: Precision | None = None,
) -> Reference:
    """Turns pairs of the features on the last axis, by positions."""

@overload
def reference_rope(
    input: TensorLike,
    cosines: TensorLike,
    sines: TensorLike,
    *,
    interleaved: bool = False,
    rotated: int = 0,
    base: float = 10000.0,
    precision: Precision | None = None,
) -> Reference:
    """Turns pairs of the features on the last axis, by two tables."""

def reference_scatter_add(
    input: TensorLike,
    destinations: TensorLike,
    weights: TensorLike = None,
    *,
    rows: int,
    precision: Precision | None = None,
) -> Reference:
    """Adds `weights[i] * input[i]` to row `destinations[i]` of zeros."""

def reference_softmax(input: TensorLike, *, axis: int = -1, precision: Precision | None = None) -> Reference:
    """Returns the softmax along one axis."""

def reference_softmax_gradient(
    output_gradient: TensorLike, output: TensorLike, *, axis: int = -1, precision: Precision | None = None
) -> Reference:
    """Returns the gradient with respect to the input, from the softmax's output."""

def reference_sum(
    input: TensorLike, axes: int | Sequence[int] | None = None, *, precision: Precision | None = None
) -> Reference:
    """Returns the sum along some axes, which the result lacks, or else along all."""
