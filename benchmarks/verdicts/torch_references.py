"""The references for language models in PyTorch, with gradients from autograd. They run in their operands' type."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from numpy_references import sequence_places

Tensor = Any


def gradient(function: Callable[..., Tensor], dy: Tensor, part: int, *operands: Tensor) -> Tensor:
    leaves = [operand.detach().requires_grad_() for operand in operands]
    result = function(*leaves)
    return torch.autograd.grad(result, leaves, dy.expand_as(result), materialize_grads=True)[part]


def grouped_gemm(a: Tensor, b: Tensor, row_starts: Sequence[int], rows: Sequence[int] | None = None) -> Tensor:
    a = a if rows is None else a[rows]
    products = [a[first:end] @ matrix for matrix, first, end in zip(b, row_starts, row_starts[1:], strict=False)]
    return F.pad(torch.cat(products), (0, 0, row_starts[0], len(a) - row_starts[-1]))


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    return x.log_softmax(axis)


def softmax_gradient(dy: Tensor, y: Tensor, axis: int = -1) -> Tensor:
    return torch._softmax_backward_data(dy, y, axis, y.dtype)


def log_softmax_gradient(dy: Tensor, y: Tensor, axis: int = -1) -> Tensor:
    return torch._log_softmax_backward_data(dy, y, axis, y.dtype)


def widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def cross_entropy(
    x: Tensor, targets: Tensor, axis: int = -1, reduction: str = "none", softcap: float = 0, **options: Any
) -> Tensor:
    logits = widened(x).movedim(axis, -1).flatten(0, -2)  # as models do, or its log-softmax would be rounded
    logits = softcap * torch.tanh(logits / softcap) if softcap else logits
    loss = F.cross_entropy(logits, targets.flatten(), reduction=reduction, **options)
    return loss.view(targets.shape).to(x.dtype) if reduction == "none" else loss.view([1] * targets.ndim)


def divergence(x: Tensor, teacher: Tensor) -> Tensor:
    logarithms = (widened(side).log_softmax(-1) for side in (x, teacher))
    return F.kl_div(*logarithms, reduction="sum", log_target=True)[None]


def swiglu_blocks(x: Tensor, gate: Tensor, up: Tensor, down: Tensor) -> Tensor:
    for block in range(len(gate)):
        normalised = F.rms_norm(x, x.shape[-1:], eps=1e-5)
        x = x + (F.silu(normalised @ gate[block]) * (normalised @ up[block])) @ down[block]
    return x


def cross_entropy_gradient(dy: Tensor, x: Tensor, **options: Any) -> Tensor:
    return gradient(functools.partial(cross_entropy, **options), dy, 0, x)


def group_norm(x: Tensor, scale: Tensor, shift: Tensor, groups: int = 1, epsilon: float = 1e-5) -> Tensor:
    return F.group_norm(widened(x), groups, widened(scale), widened(shift), epsilon).to(
        x.dtype
    )  # or it rounds the mean


def rms_norm(
    x: Tensor,
    scale: Tensor,
    residual: Tensor = 0,
    epsilon: float = 1e-5,
    part: int = 0,
    rounds_before_weight: bool = False,
) -> Tensor:
    x = x + residual
    if rounds_before_weight:
        return F.rms_norm(x, scale.shape, eps=epsilon) * scale
    return [F.rms_norm(x, scale.shape, scale, epsilon), x][part]


def rms_norm_gradients(dy: Tensor, x: Tensor, scale: Tensor, epsilon: float = 1e-5, part: int = 0) -> Tensor:
    return gradient(functools.partial(rms_norm, epsilon=epsilon), dy, part, x, scale)


def layer_norm_gradients(dy: Tensor, x: Tensor, scale: Tensor, epsilon: float = 1e-5, part: int = 0) -> Tensor:
    return gradient(lambda a, *own: F.layer_norm(a, scale.shape, own[0], own[1], epsilon), dy, part, x, scale, scale)


def activation(x: Tensor, up: Tensor = 1, kind: str = "silu") -> Tensor:
    return up * (F.gelu(x, approximate="tanh") if kind == "gelu_tanh" else getattr(F, kind)(x))


def activation_gradients(dy: Tensor, x: Tensor, up: Tensor = None, kind: str = "silu", part: int = 0) -> Tensor:
    return gradient(functools.partial(activation, kind=kind), dy, part, x, *([] if up is None else [up]))


def rope(
    x: Tensor,
    positions: Tensor = None,
    cosines: Tensor = None,
    sines: Tensor = None,
    interleaved: bool = False,
    rotated: int = 0,
    base: float = 10000,
) -> Tensor:
    rotated = rotated or x.shape[-1]
    if positions is not None:
        angles = positions[:, None] * (1 / base ** (torch.arange(0, rotated, 2).to(positions) / rotated))
        cosines, sines = angles.cos(), angles.sin()
    if cosines.shape[-1] < rotated:
        cosines, sines = (
            table.repeat_interleave(2, 1) if interleaved else table.repeat(1, 2) for table in (cosines, sines)
        )
    axis = -1 if interleaved else -2
    first, second = x[..., :rotated].unflatten(-1, (-1, 2) if interleaved else (2, -1)).unbind(axis)
    across = torch.stack([-second, first], axis).flatten(-2)
    return torch.cat([x[..., :rotated] * cosines.to(x) + across * sines.to(x), x[..., rotated:]], -1)


def scatter_add(x: Tensor, destinations: Tensor, rows: int, weights: Tensor = None) -> Tensor:
    terms = widened(x) * (1 if weights is None else weights[:, None])
    return terms.new_zeros(rows + 1, x.shape[1]).index_add_(0, destinations % (rows + 1), terms)[:rows].to(x.dtype)


def prefix_sum(x: Tensor, axis: int = -1, exclusive: bool = False) -> Tensor:
    if exclusive:
        x = x.roll(1, axis).index_fill(axis, torch.tensor(0, device=x.device), 0)
    return widened(x).cumsum(axis).to(x.dtype)


def attention_of_one(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor, scale: float | None = None, causal: str = "none", **options: Any
) -> list[Tensor]:
    k, v = (x.repeat_interleave(len(q) // len(x), 0) for x in (k, v))
    scores = q @ k.mT * (q.shape[2] ** -0.5 if scale is None else scale)
    if cap := options.get("softcap"):
        scores = cap * (scores / cap).tanh()
    queries, keys = (torch.arange(x.shape[1], device=q.device) for x in (q, k))
    behind = queries[:, None] - keys + (0 if causal == "from_start" else len(keys) - len(queries))
    scores = scores + bias - q.new_tensor(options.get("alibi_slopes", [0]))[:, None, None] * behind.abs()
    ahead = options.get("window_right", torch.inf) if causal == "none" else 0
    scores = scores.masked_fill((behind > options.get("window_left", torch.inf)) | (-behind > ahead), -torch.inf)
    sinks = q.new_tensor(options.get("sinks", [-1e30]))[:, None, None].expand(*q.shape[:2], 1)
    scores = torch.cat([scores, sinks], 2)
    logarithms = scores.logsumexp(2)
    return [scores.softmax(2)[..., :-1] @ v, logarithms.masked_fill(logarithms < -1e29, -torch.inf)]


def attention(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor = None, pages: Tensor = None, part: int = 0, **options: Any
) -> Tensor:
    if pages is not None:
        k, v = (x[pages].transpose(1, 2).flatten(2, 3) for x in (k, v))
    result = q.new_full(q.shape[:3], -torch.inf) if part else q.new_zeros(*q.shape[:3], v.shape[3])
    places = (
        sequence_places(x, options.get(f"{side}_starts"), options.get(f"{side}_lengths"))
        for x, side in [(q, "query"), (k, "key")]
    )
    for number, (queries, keys) in enumerate(zip(*places, strict=True)):
        added = 0 if bias is None else bias[number % len(bias), :, : q[queries].shape[1], : k[keys].shape[1]]
        result[queries] = attention_of_one(q[queries], k[keys], v[keys], added, **options)[part]
    return result


def attention_gradients(dy: Tensor, q: Tensor, k: Tensor, v: Tensor, part: int, **options: Any) -> Tensor:
    return gradient(functools.partial(attention, **options), dy, part, q, k, v)
