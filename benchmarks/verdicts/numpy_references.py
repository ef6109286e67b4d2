"""Each of weft's references in NumPy, with the same options and defaults. They compute in their operands' type."""

from collections.abc import Sequence
from typing import Any

import numpy as np

# NumPy's own annotations lose an array's type in most operations.
Array = Any
Lengths = Sequence[int] | None


def gemm(a: Array, b: Array, c: Array = 0, alpha: float = 1.0, beta: float = 0.0) -> Array:
    return alpha * (a @ b) + beta * c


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
    counts = windows(counted, window, **options | {"left_padding": None, "right_padding": list(beyond)}).sum((-2, -1))
    return windows(x, window, **options).sum((-2, -1)) / np.maximum(counts, 1)


def softmax(x: Array, axis: int = -1) -> Array:
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def layer_norm(x: Array, scale: Array, shift: Array, epsilon: float = 1e-5) -> Array:
    axes = tuple(range(-scale.ndim, 0))
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon) * scale + shift


layer_norm_2d = layer_norm


def attention(
    q: Array,
    k: Array,
    v: Array,
    bias: Array = 0,
    scale: float | None = None,
    causal: str = "none",
    query_lengths: Lengths = None,
    key_lengths: Lengths = None,
) -> Array:
    k, v = (np.repeat(x, q.shape[1] // k.shape[1], 1) for x in (k, v))
    scores = (q.shape[3] ** -0.5 if scale is None else scale) * (q @ k.swapaxes(2, 3)) + bias
    query, key = np.arange(q.shape[2])[:, None], np.arange(k.shape[2])
    queries = np.reshape(query_lengths or q.shape[2], (-1, 1, 1, 1))
    keys = np.reshape(key_lengths or k.shape[2], (-1, 1, 1, 1))
    last_seen = {"none": keys, "from_start": query, "from_end": query + keys - queries}[causal]
    scores = np.where((query < queries) & (key < keys) & (key <= last_seen), scores, -np.inf)
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(softmax(scores)) @ v  # a query that sees no key gives 0


def with_epilogue(y: Array) -> Array:
    """The one that `references.cpp` passes."""
    return np.where(y > 0, 3 * y, y) + np.arange(y.shape[1], dtype=y.dtype).reshape(-1, *[1] * (y.ndim - 2))
