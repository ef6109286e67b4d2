"""Each of weft's references in NumPy, with the same options and defaults. They compute in their operands' type."""

import numpy as np


def gemm(a, b, c=0, alpha=1.0, beta=0.0):
    return alpha * (a @ b) + beta * c


def windows(x, window, fill=0, stride=None, left_padding=None, right_padding=None, dilation=None):
    """Returns an array indexed as (batch, channel, output place..., tap...)."""
    ones, zeros = [1] * len(window), [0] * len(window)
    stride, dilation = stride or ones, dilation or ones
    padding = [(0, 0), (0, 0), *zip(left_padding or zeros, right_padding or zeros, strict=True)]
    spans = [(taps - 1) * apart + 1 for taps, apart in zip(window, dilation, strict=True)]
    every = np.lib.stride_tricks.sliding_window_view(np.pad(x, padding, constant_values=fill), spans, range(2, x.ndim))
    return every[(..., *(slice(None, None, step) for step in [*stride, *dilation]))]


def grouped(x, axis, groups):
    return x.reshape(*x.shape[:axis], groups, -1, *x.shape[axis + 1 :])


def convolution(x, w, groups=1, **window):
    y = np.einsum("ngchwij,gocij->ngohw", grouped(windows(x, w.shape[2:], **window), 1, groups), grouped(w, 0, groups))
    return y.reshape(len(x), -1, *y.shape[3:])


def convolution_1d(x, w, groups=1, **window):
    y = np.einsum("ngcwj,gocj->ngow", grouped(windows(x, w.shape[2:], **window), 1, groups), grouped(w, 0, groups))
    return y.reshape(len(x), -1, y.shape[3])


def weight_gradient(dy, x, shape, groups=1, **window):
    taps = grouped(windows(x, shape[2:], **window), 1, groups)
    return np.einsum("ngchwij,ngohw->gocij", taps, grouped(dy, 1, groups)).reshape(shape)


def input_gradient(dy, w, shape, groups=1, **window):
    """Adds each tap's share to the element that it read. Padding reads a spare element."""
    size = int(np.prod(shape))
    read = windows(np.arange(size).reshape(shape), w.shape[2:], size, **window)
    shares = np.einsum("ngohw,gocij->ngchwij", grouped(dy, 1, groups), grouped(w, 0, groups))
    gradient = np.zeros(size + 1, dy.dtype)
    np.add.at(gradient, read.ravel(), shares.ravel())
    return gradient[:size].reshape(shape)


def pooling(x, window, kind="max", **rest):
    rest = {"stride": window} | rest
    if kind == "max":
        return windows(x, window, -np.inf, **rest).max((-2, -1))
    counts = windows(np.ones_like(x), window, kind == "average_with_padding", **rest).sum((-2, -1))
    return windows(x, window, **rest).sum((-2, -1)) / np.maximum(counts, 1)


def softmax(x, axis=-1):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def layer_norm(x, scale, shift, epsilon=1e-5):
    axes = tuple(range(-scale.ndim, 0))
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon) * scale + shift


layer_norm_2d = layer_norm


def attention(q, k, v, bias=0, scale=None, causal="none", query_lengths=None, key_lengths=None):
    k, v = (np.repeat(x, q.shape[1] // k.shape[1], 1) for x in (k, v))
    scores = (q.shape[3] ** -0.5 if scale is None else scale) * (q @ k.swapaxes(2, 3)) + bias
    query, key = np.arange(q.shape[2])[:, None], np.arange(k.shape[2])
    queries = np.reshape(query_lengths or q.shape[2], (-1, 1, 1, 1))
    keys = np.reshape(key_lengths or k.shape[2], (-1, 1, 1, 1))
    last_seen = {"none": keys, "from_start": query, "from_end": query + keys - queries}[causal]
    scores = np.where((query < queries) & (key < keys) & (key <= last_seen), scores, -np.inf)
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(softmax(scores)) @ v  # a query that sees no key gives 0


def with_epilogue(y):
    """The one that `references.cpp` passes."""
    return np.where(y > 0, 3 * y, y) + np.arange(y.shape[1], dtype=y.dtype).reshape(-1, *[1] * (y.ndim - 2))
