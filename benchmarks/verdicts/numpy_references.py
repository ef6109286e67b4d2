"""Each of weft's references in NumPy, with the same options and defaults. They compute in their operands' type."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

# NumPy's own annotations lose an array's type in most operations.
Array = Any
Lengths = Sequence[int] | None


def gemm(a: Array, b: Array, c: Array = 0, alpha: float = 1.0, beta: float = 1.0) -> Array:
    return alpha * (a @ b) + beta * c


def grouped_gemm(a: Array, b: Array, row_starts: Sequence[int], rows: Lengths = None) -> Array:
    a = a if rows is None else a[rows]
    y = np.zeros((len(a), b.shape[2]), a.dtype)
    for matrix, first, end in zip(b, row_starts, row_starts[1:], strict=False):
        y[first:end] = a[first:end] @ matrix
    return y


def windows(
    x: Array,
    window: Sequence[int],
    fill: float = 0,
    stride: Lengths = None,
    left_padding: Lengths = None,
    right_padding: Lengths = None,
    dilation: Lengths = None,
) -> Array:
    """Returns an array indexed as (batch, channel, output place..., tap...)."""
    ones, zeros = [1] * len(window), [0] * len(window)
    stride, dilation = stride or ones, dilation or ones
    padding = [(0, 0), (0, 0), *zip(left_padding or zeros, right_padding or zeros, strict=True)]
    spans = [(taps - 1) * apart + 1 for taps, apart in zip(window, dilation, strict=True)]
    every: Array = np.lib.stride_tricks.sliding_window_view(
        np.pad(x, padding, constant_values=fill), spans, tuple(range(2, x.ndim))
    )
    return every[(..., *(slice(None, None, step) for step in [*stride, *dilation]))]


def grouped(x: Array, axis: int, groups: int) -> Array:
    return x.reshape(*x.shape[:axis], groups, -1, *x.shape[axis + 1 :])


def convolution(x: Array, w: Array, groups: int = 1, **window: Any) -> Array:
    y = np.einsum("ngchwij,gocij->ngohw", grouped(windows(x, w.shape[2:], **window), 1, groups), grouped(w, 0, groups))
    return y.reshape(len(x), -1, *y.shape[3:])


def convolution_1d(x: Array, w: Array, groups: int = 1, **window: Any) -> Array:
    y = np.einsum("ngcwj,gocj->ngow", grouped(windows(x, w.shape[2:], **window), 1, groups), grouped(w, 0, groups))
    return y.reshape(len(x), -1, y.shape[3])


def weight_gradient(dy: Array, x: Array, shape: Sequence[int], groups: int = 1, **window: Any) -> Array:
    taps = grouped(windows(x, shape[2:], **window), 1, groups)
    return np.einsum("ngchwij,ngohw->gocij", taps, grouped(dy, 1, groups)).reshape(shape)


def input_gradient(dy: Array, w: Array, shape: Sequence[int], groups: int = 1, **window: Any) -> Array:
    """Adds each tap's share to the element that it read. Padding reads a spare element."""
    size = int(np.prod(shape))
    read = windows(np.arange(size).reshape(shape), w.shape[2:], size, **window)
    shares = np.einsum("ngohw,gocij->ngchwij", grouped(dy, 1, groups), grouped(w, 0, groups))
    gradient = np.zeros(size + 1, dy.dtype)
    np.add.at(gradient, read.ravel(), shares.ravel())
    return gradient[:size].reshape(shape)


def pooling(x: Array, window: Sequence[int], kind: str = "max", ceil_mode: bool = False, **options: Any) -> Array:
    options = {"stride": window, "left_padding": [0, 0], "right_padding": [0, 0], "dilation": [1, 1]} | options
    stride, left, right = (np.array(options[name]) for name in ["stride", "left_padding", "right_padding"])
    counted = np.pad(
        np.ones_like(x), [(0, 0), (0, 0), *zip(left, right, strict=True)], constant_values=kind != "average"
    )
    room = counted.shape[2:] - (np.array(window) - 1) * options["dilation"] - 1
    # In ceil mode, a last window may reach past the padding, where nothing counts.
    has_last = ceil_mode & (room % stride > 0) & ((room // stride + 1) * stride < x.shape[2:] + left)
    beyond = np.where(has_last, stride, 0)
    options["right_padding"] = list(right + beyond)
    if kind == "max":
        return windows(x, window, -np.inf, **options).max((-2, -1))
    counts = windows(counted, window, 0, **options | {"left_padding": None, "right_padding": list(beyond)}).sum(
        (-2, -1)
    )
    return windows(x, window, **options).sum((-2, -1)) / np.maximum(counts, 1)


def softmax(x: Array, axis: int = -1) -> Array:
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def log_softmax(x: Array, axis: int = -1) -> Array:
    shifted = x - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def softmax_gradient(dy: Array, y: Array, axis: int = -1) -> Array:
    return y * (dy - (dy * y).sum(axis, keepdims=True))


def log_softmax_gradient(dy: Array, y: Array, axis: int = -1) -> Array:
    return dy - np.exp(y) * dy.sum(axis, keepdims=True)


def wanted_shares(x: Array, targets: Array, axis: int, ignore_index: int = -100, label_smoothing: float = 0) -> Array:
    is_target = np.expand_dims(targets, axis) == np.indices(x.shape)[axis]
    shares = is_target * (1 - label_smoothing) + label_smoothing / x.shape[axis]
    return (shares * np.expand_dims(targets != ignore_index, axis)).astype(x.dtype)


def cross_entropy(x: Array, targets: Array, axis: int = -1, softcap: float = 0, **options: Any) -> Array:
    capped = softcap * np.tanh(x / softcap) if softcap else x
    return -(wanted_shares(x, targets, axis, **options) * log_softmax(capped, axis)).sum(axis)


def cross_entropy_gradient(
    dy: Array, x: Array, targets: Array, axis: int = -1, softcap: float = 0, **options: Any
) -> Array:
    if softcap:
        capped = softcap * np.tanh(x / softcap)
        return cross_entropy_gradient(dy, capped, targets, axis, **options) * (1 - (capped / softcap) ** 2)
    wanted = wanted_shares(x, targets, axis, **options)
    counts = np.expand_dims(targets != options.get("ignore_index", -100), axis)
    return np.expand_dims(dy, axis) * (softmax(x, axis) * counts - wanted)


def layer_norm(x: Array, scale: Array, shift: Array, epsilon: float = 1e-5) -> Array:
    axes = tuple(range(-scale.ndim, 0))
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon) * scale + shift


layer_norm_2d = layer_norm


def group_norm(x: Array, scale: Array, shift: Array, groups: int = 1, epsilon: float = 1e-5) -> Array:
    normalised = layer_norm(x.reshape(len(x), groups, -1), np.ones(1, x.dtype), 0, epsilon)
    return normalised.reshape(x.shape) * scale[:, None] + shift[:, None]


def rms_norm(x: Array, scale: Array, residual: Array = 0, epsilon: float = 1e-5, part: int = 0) -> Array:
    x = x + residual
    return [x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon) * scale, x][part]


def rms_norm_gradients(dy: Array, x: Array, scale: Array, epsilon: float = 1e-5, part: int = 0) -> Array:
    root = np.sqrt((x * x).mean(-1, keepdims=True) + epsilon)
    weighted, normalised = dy * scale, x / root
    dx = (weighted - normalised * (weighted * normalised).mean(-1, keepdims=True)) / root
    return [dx, (dy * normalised).sum((0, 1))][part]


def layer_norm_gradients(dy: Array, x: Array, scale: Array, epsilon: float = 1e-5, part: int = 0) -> Array:
    if part == 2:
        return dy.sum((0, 1))
    gradient = rms_norm_gradients(dy, x - x.mean(-1, keepdims=True), scale, epsilon, part)
    return gradient - gradient.mean(-1, keepdims=True) if part == 0 else gradient


def gate_and_slope(x: Array, kind: str) -> tuple[Array, Array]:
    """Each activation is x times a gate."""
    if kind == "silu":
        gate = 1 / (1 + np.exp(-x))
        return gate, gate * (1 - gate)
    if kind == "gelu":
        erf = np.vectorize(math.erf, otypes=[x.dtype])
        return (1 + erf(x * 0.5**0.5)) / 2, np.exp(-x * x / 2) / math.sqrt(2 * math.pi)
    if kind == "gelu_tanh":
        tangent = np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))
        return (1 + tangent) / 2, (1 - tangent**2) * (1 + 3 * 0.044715 * x * x) / math.sqrt(2 * math.pi)
    return (x > 0).astype(x.dtype), 0


def activation(x: Array, up: Array = 1, kind: str = "silu") -> Array:
    return x * gate_and_slope(x, kind)[0] * up


def activation_gradients(dy: Array, x: Array, up: Array = 1, kind: str = "silu", part: int = 0) -> Array:
    gate, slope = gate_and_slope(x, kind)
    return [dy * up * (gate + x * slope), dy * x * gate][part]


def rope(
    x: Array,
    positions: Array = None,
    cosines: Array = None,
    sines: Array = None,
    interleaved: bool = False,
    rotated: int = 0,
    base: float = 10000,
) -> Array:
    rotated = rotated or x.shape[-1]
    if positions is not None:
        angles = positions[:, None] * (1 / base ** (np.arange(0, rotated, 2, dtype=x.dtype) / rotated))
        cosines, sines = np.cos(angles), np.sin(angles)
    first, second = np.arange(rotated).reshape(-1, 2).T if interleaved else np.arange(rotated).reshape(2, -1)
    entries = [first, second] if cosines.shape[-1] == rotated else [slice(None)] * 2
    y = x.copy()
    y[..., first] = x[..., first] * cosines[:, entries[0]] - x[..., second] * sines[:, entries[0]]
    y[..., second] = x[..., second] * cosines[:, entries[1]] + x[..., first] * sines[:, entries[1]]
    return y


def scatter_add(x: Array, destinations: Array, rows: int, weights: Array = None) -> Array:
    y = np.zeros((rows + 1, x.shape[1]), x.dtype)  # -1 is the spare row
    np.add.at(y, destinations.astype(int), x if weights is None else x * weights[:, None])
    return y[:rows]


def prefix_sum(x: Array, axis: int = -1, exclusive: bool = False) -> Array:
    if exclusive:
        x = np.delete(np.insert(x, 0, 0, axis), -1, axis)
    return np.cumsum(x, axis)


def attention_of_one(
    q: Array,
    k: Array,
    v: Array,
    bias: Array = 0,
    dy: Array = None,
    scale: float | None = None,
    causal: str = "none",
    window_left: float = np.inf,
    window_right: float = np.inf,
    softcap: float = 0,
    alibi_slopes: Array = 0,
    sinks: Array = -np.inf,
) -> list[Array]:
    """Takes one sequence. Returns its output and log-sum-exp or, with `dy`, its three gradients."""
    sharing = len(q) // len(k)
    k, v = (np.repeat(x, sharing, 0) for x in (k, v))
    slopes, sinks = (np.broadcast_to(np.asarray(x, q.dtype), len(q))[:, None, None] for x in (alibi_slopes, sinks))
    scale = q.shape[2] ** -0.5 if scale is None else scale
    scores = scale * (q @ k.swapaxes(1, 2))
    tangents = np.tanh(scores / softcap) if softcap else 0
    own_key = np.arange(q.shape[1])[:, None] + (0 if causal == "from_start" else k.shape[1] - q.shape[1])
    ahead = (np.arange(k.shape[1]) - own_key).astype(q.dtype)
    scores = (softcap * tangents if softcap else scores) + bias - slopes * np.abs(ahead)
    is_seen = (ahead >= -window_left) & (ahead <= (window_right if causal == "none" else 0))
    scores = np.concatenate([np.where(is_seen, scores, -np.inf), np.repeat(sinks, q.shape[1], 1)], 2)
    with np.errstate(invalid="ignore"):
        weights = np.nan_to_num(softmax(scores))[..., :-1]  # a query that sees no key gives 0
    if dy is None:
        return [weights @ v, np.logaddexp.reduce(scores.astype(np.float64), 2).astype(q.dtype)]
    factors = softmax_gradient(dy @ v.swapaxes(1, 2), weights) * (1 - tangents**2) * scale
    per_head = [factors.swapaxes(1, 2) @ q, weights.swapaxes(1, 2) @ dy]
    return [factors @ k, *(x.reshape(len(q) // sharing, sharing, *x.shape[1:]).sum(1) for x in per_head)]


def sequence_places(x: Array, starts: Lengths, lengths: Lengths) -> list[tuple[int, slice, slice]]:
    spans = (
        [(0, first, end) for first, end in itertools.pairwise(starts)]
        if starts
        else [(batch, 0, x.shape[2]) for batch in range(len(x))]
    )
    return [
        (batch, slice(None), slice(first, first + lengths[number] if lengths else end))
        for number, (batch, first, end) in enumerate(spans)
    ]


def attention(
    q: Array,
    k: Array,
    v: Array,
    bias: Array = None,
    dy: Array = None,
    query_lengths: Lengths = None,
    key_lengths: Lengths = None,
    query_starts: Lengths = None,
    key_starts: Lengths = None,
    pages: Array = None,
    part: int = 0,
    **options: Any,
) -> Array:
    if pages is not None:
        k, v = (x[pages.astype(int)].swapaxes(1, 2).reshape(len(pages), x.shape[1], -1, x.shape[3]) for x in (k, v))
    if dy is not None:
        result = np.zeros_like([q, k, v][part])
    else:
        result = np.full(q.shape[:3], -np.inf, q.dtype) if part else np.zeros((*q.shape[:3], v.shape[3]), q.dtype)
    places = zip(
        sequence_places(q, query_starts, query_lengths), sequence_places(k, key_starts, key_lengths), strict=True
    )
    for number, (queries, keys) in enumerate(places):
        added = 0 if bias is None else bias[number % len(bias), :, : q[queries].shape[1], : k[keys].shape[1]]
        found = attention_of_one(q[queries], k[keys], v[keys], added, None if dy is None else dy[queries], **options)
        result[keys if dy is not None and part else queries] = found[part]
    return result


attention_gradients = attention


def with_epilogue(y: Array) -> Array:
    """The one that `references.cpp` passes."""
    return np.where(y > 0, 3 * y, y) + np.arange(y.shape[1], dtype=y.dtype).reshape(-1, *[1] * (y.ndim - 2))
