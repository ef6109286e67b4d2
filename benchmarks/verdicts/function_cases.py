"""The PyTorch functions on which `weft.reference` was tuned, with other right kernels and planted bugs."""

import dataclasses
import functools
import importlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F

Function = Callable[..., Any]


@dataclasses.dataclass
class Case:
    name: str
    function: Function
    inputs: Callable[[], Sequence[Any]]
    bugs: dict[str, Function] = dataclasses.field(default_factory=dict)
    liger: Function | None = None  # it gets Liger-Kernel's functional module first
    has_gradients: bool = True


@dataclasses.dataclass
class Draw:
    dtype: Any
    device: str
    rows: int
    width: int

    def __call__(self, *shape: int, scale: float = 1, mean: float = 0) -> Any:
        return (torch.randn(shape or (self.rows, self.width), device=self.device) * scale + mean).to(self.dtype)

    def matrix(self, *shape: int) -> Any:
        return self(*shape, scale=shape[-2] ** -0.5)

    def gains(self, count: int = 0) -> Any:
        return self(count or self.width, scale=0.2, mean=1)

    def labels(self, classes: int, count: int = 0) -> Any:
        return torch.randint(classes, (count or self.rows,), device=self.device)


def bugs(function: Function, **changes: object) -> dict[str, Function]:
    return {f"{name}={value}": functools.partial(function, **{name: value}) for name, value in changes.items()}


def liger_module() -> Any:
    return importlib.import_module("liger_kernel.transformers.functional")


def rms_norm(x: Any, weight: Any, epsilon: float = 1e-6, dropped: int = 0, centres: bool = False) -> Any:
    wide = x.float() - x.float().mean(-1, keepdim=True) * centres
    squares = wide[..., dropped:].square().sum(-1, keepdim=True) / x.shape[-1]
    return weight * (x.float() * (squares + epsilon).rsqrt()).to(x.dtype)


def layer_norm(x: Any, weight: Any, bias: Any, epsilon: float = 1e-5, keeps_bias: bool = True) -> Any:
    return F.layer_norm(x, x.shape[-1:], weight, bias * keeps_bias, epsilon)


def gated(gate: Any, up: Any, slope: float = 1, detaches: bool = False) -> Any:
    if slope == 1 and not detaches:
        return F.silu(gate) * up
    return gate * (gate.detach() if detaches else gate * slope).sigmoid() * up


def rope(q: Any, k: Any, angles: Any, shift: int = 0, sign: int = 1) -> Any:
    cos, sin = (table.to(q.dtype)[:, None] for table in (angles.roll(shift, 1).cos(), angles.roll(shift, 1).sin()))
    return [x * cos + sign * torch.cat([-x.chunk(2, -1)[1], x.chunk(2, -1)[0]], -1) * sin for x in (q, k)]


def cross_entropy(logits: Any, labels: Any, smoothing: float = 0.1, counts_ignored: bool = False) -> Any:
    labels = labels.masked_fill(labels % 16 == 0, -100)
    loss = F.cross_entropy(logits.float(), labels, label_smoothing=smoothing, reduction="sum")
    return (loss / (len(labels) if counts_ignored else (labels >= 0).sum())).to(logits.dtype)


def softmax(x: Any, base: float = math.e, padding: int = 0) -> Any:
    return (
        F.pad(x if base == math.e else (x.float() * math.log(base)), (0, padding))
        .softmax(-1)[..., : x.shape[-1]]
        .to(x.dtype)
    )


def product(a: Any, b: Any, dropped: int = 0, pieces: int = 1) -> Any:
    if pieces > 1:  # it adds them up in bfloat
        return sum((x @ y).bfloat16() for x, y in zip(a.chunk(pieces, -1), b.chunk(pieces), strict=True)).to(a.dtype)
    return a[:, dropped:] @ b[dropped:]


def attention(q: Any, k: Any, v: Any, extra_width: int = 0, diagonal: int = 0) -> Any:
    if diagonal:
        return F.scaled_dot_product_attention(q, k, v, q.new_ones(q.shape[2], q.shape[2]).tril(diagonal).bool())
    return F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=(q.shape[-1] + extra_width) ** -0.5)


def swiglu_blocks(x: Any, gate: Any, up: Any, down: Any, count: int = 3, decay: float = 1) -> Any:
    for _ in range(count):
        hidden = F.rms_norm(x, x.shape[-1:], eps=1e-5)
        x = (x if decay == 1 else x * decay) + (F.silu(hidden @ gate) * (hidden @ up)) @ down
    return x


def transformer(x: Any, qkv: Any, up: Any, down: Any, is_causal: bool = True) -> Any:
    q, k, v = (F.layer_norm(x, x.shape[-1:]) @ qkv).view(2, len(x) // 2, 3, -1, 32).permute(2, 0, 3, 1, 4)
    x = x + F.scaled_dot_product_attention(q, k, v, is_causal=is_causal).transpose(1, 2).reshape(x.shape)
    return x + F.gelu(F.layer_norm(x, x.shape[-1:]) @ up) @ down


def relu_layers(x: Any, a: Any, b: Any, leak: float = 0) -> Any:
    return (F.leaky_relu(x @ a, leak) if leak else (x @ a).relu()) @ b


def convolution(x: Any, filters: Any, edge: str = "constant") -> Any:
    return F.avg_pool2d(F.silu(F.conv2d(F.pad(x, (1, 1, 1, 1), edge), filters)), 2)


def experts(x: Any, scores: Any, weights: Any, normalises: bool = True) -> Any:
    best, chosen = scores.float().topk(2)
    shares = best.softmax(-1) if normalises else scores.float().softmax(-1).gather(1, chosen)
    gates = torch.zeros_like(scores, dtype=torch.float32).scatter(1, chosen, shares)
    return (gates.T[..., None].to(x.dtype) * (x @ weights)).sum(0)


def int8_codes(x: Any, weight: Any, largest: int = 127) -> Any:
    wide = x.float() * weight.float()
    return (wide / (wide.abs().amax(-1, keepdim=True) / largest)).round().to(torch.int8)


def recurrence(x: Any, decay: Any, forgets_at: int = -1) -> Any:
    state, states = torch.zeros_like(x[0], dtype=torch.float32), []
    for step, (value, gate) in enumerate(zip(x.float(), decay.float().sigmoid(), strict=True)):
        states.append(state := gate * state * (step != forgets_at) + value)
    return torch.stack(states).to(x.dtype)


def adam(weight: Any, gradient: Any, first: Any, second: Any, beta: float = 0.9) -> Any:
    first, second = beta * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient * gradient
    return weight - 0.01 / (1 - 0.9**10) * first / ((second / (1 - 0.999**10)).sqrt() + 1e-8), first, second


def tuned_cases(draw: Draw) -> Iterator[Case]:
    rows, width, matrix = draw.rows, draw.width, draw.matrix
    angles = torch.arange(rows // 4, device=draw.device)[None, :, None] * 1e4 ** -(
        torch.arange(64, device=draw.device) % 32 / 32
    )
    turned = functools.partial(rope, angles=angles)
    cos, sin = angles.cos().to(draw.dtype), angles.sin().to(draw.dtype)

    def ignoring(labels: Any) -> Any:
        return labels.masked_fill(labels % 16 == 0, -100)

    yield Case(
        "rms_norm",
        rms_norm,
        lambda: [draw(rows, 256, scale=0.05), draw.gains(256)],
        bugs(rms_norm, epsilon=1e-4, dropped=1, centres=True),
        lambda liger, x, weight: liger.liger_rms_norm(x, weight, 1e-6, in_place=False),
    )
    yield Case(
        "layer_norm",
        layer_norm,
        lambda: [draw(scale=0.1), draw.gains(), draw(width, scale=0.1)],
        bugs(layer_norm, epsilon=1e-3, keeps_bias=False),
        lambda liger, *inputs: liger.liger_layer_norm(*inputs, 1e-5),
    )
    yield Case(
        "group_norm",
        lambda x, w, b: F.group_norm(x, 8, w, b),
        lambda: [draw(8, 32, width), draw.gains(32), draw(32)],
        {"groups=4": lambda x, w, b: F.group_norm(x, 4, w, b)},
        lambda liger, *inputs: liger.liger_group_norm(*inputs, 32, 8, 1e-5),
    )
    yield Case(
        "swiglu",
        gated,
        lambda: [draw(), draw()],
        bugs(gated, slope=1.05, detaches=True),
        lambda liger, *inputs: liger.liger_swiglu(*inputs),
    )
    yield Case(
        "geglu",
        lambda a, b: F.gelu(a, approximate="tanh") * b,
        lambda: [draw(), draw()],
        {"quick": lambda a, b: gated(a, b, 1.702)},
        lambda liger, *inputs: liger.liger_geglu(*inputs),
    )
    yield Case(
        "rope",
        turned,
        lambda: [draw(2, 4, rows // 4, 64), draw(2, 2, rows // 4, 64)],
        bugs(turned, shift=1, sign=-1),
        lambda liger, q, k: liger.liger_rope(q, k, cos, sin),
    )
    yield Case(
        "cross_entropy",
        cross_entropy,
        lambda: [draw(rows, 4 * width, scale=2), draw.labels(4 * width)],
        bugs(cross_entropy, smoothing=0.08, counts_ignored=True),
        lambda liger, x, labels: liger.liger_cross_entropy(x, ignoring(labels), label_smoothing=0.1),
    )
    yield Case(
        "linear_loss",
        lambda x, w, labels: F.cross_entropy((x @ w.T).float(), labels),
        lambda: [draw(), matrix(width, 2 * width).T.contiguous(), draw.labels(2 * width)],
        {"shifted": lambda x, w, labels: F.cross_entropy((x @ w.T).float(), labels.roll(1))},
        lambda liger, *inputs: liger.liger_fused_linear_cross_entropy(*inputs, accum_dtype=torch.float32),
    )
    yield Case(
        "softmax",
        softmax,
        lambda: [draw(rows, 1000)],
        bugs(softmax, base=2.65, padding=24),
        lambda liger, x: liger.liger_softmax(x),
    )
    yield Case(
        "dynamic_tanh",
        lambda x, a, w, b: w * (a * x).tanh() + b,
        lambda: [draw(), draw.gains(1), draw.gains(), draw(width)],
        {"clamped": lambda x, a, w, b: w * (a * x).clamp(-2, 2).tanh() + b},
        lambda liger, *inputs: liger.liger_dyt(*inputs),
    )
    yield Case(
        "divergence",
        lambda x, t: F.kl_div(x.log_softmax(-1), t.softmax(-1), reduction="batchmean"),
        lambda: [draw(), draw()],
    )
    yield Case(
        "product", product, lambda: [draw(rows, 4 * width), draw(4 * width, width)], bugs(product, dropped=1, pieces=64)
    )
    yield Case(
        "attention",
        attention,
        lambda: [draw(2, 4, rows, 64, scale=1.5) for _ in range(3)],
        bugs(attention, extra_width=4, diagonal=1),
    )
    yield Case(
        "swiglu_blocks",
        swiglu_blocks,
        lambda: [draw(), matrix(width, 2 * width), matrix(width, 2 * width), matrix(2 * width, width)],
        bugs(swiglu_blocks, decay=0.99),
    )
    yield Case(
        "transformer",
        transformer,
        lambda: [draw(), matrix(width, 3 * width), matrix(width, width), matrix(width, width)],
        bugs(transformer, is_causal=False),
    )
    yield Case(
        "relu_layers",
        relu_layers,
        lambda: [draw(), matrix(width, width), matrix(width, width)],
        bugs(relu_layers, leak=0.01),
    )
    yield Case(
        "convolution",
        convolution,
        lambda: [draw(4, 16, 32, 32), draw(32, 16, 3, 3, scale=0.08)],
        bugs(convolution, edge="replicate"),
    )
    yield Case(
        "experts",
        experts,
        lambda: [draw(), draw(rows, 8) + torch.arange(8, device=draw.device) / 4096, matrix(8, width, width)],
        bugs(experts, normalises=False),
    )
    yield Case(
        "int8_codes", int8_codes, lambda: [draw(), draw.gains()], bugs(int8_codes, largest=126), has_gradients=False
    )
    yield Case(
        "recurrence", recurrence, lambda: [draw(12, 8, width), draw(12, 8, width)], bugs(recurrence, forgets_at=8)
    )
    yield Case(
        "adam",
        adam,
        lambda: [draw(), draw(), draw(), draw().square() + 0.01],
        bugs(adam, beta=0.89),
        has_gradients=False,
    )
    yield Case(
        "positive_sums", lambda x: (x.float().cumsum(-1).to(x.dtype), x.mean(0)), lambda: [draw(rows, 8 * width).abs()]
    )
    yield Case(
        "equal_terms",
        lambda a, b: (a @ b).softmax(-1) @ b.T,
        lambda: [draw(scale=0, mean=0.013), draw(width, width, scale=0, mean=0.7)],
        has_gradients=False,
    )
    yield Case(
        "index_add",
        lambda x, at: x.new_zeros(rows // 4, width).index_add(0, at, x),
        lambda: [draw(), draw.labels(rows // 4)],
    )
    yield Case(
        "variance",
        lambda x: (F.avg_pool2d(x, 4), x.var(-1)),
        lambda: [draw(2, 8, 64, 64)],
        {"biased": lambda x: (F.avg_pool2d(x, 4), x.var(-1, correction=0))},
    )
    yield Case(
        "resize",
        lambda x: F.interpolate(x, scale_factor=1.5, mode="bilinear"),
        lambda: [draw(2, 8, 32, 32)],
        {"corners": lambda x: F.interpolate(x, scale_factor=1.5, mode="bilinear", align_corners=True)},
    )
