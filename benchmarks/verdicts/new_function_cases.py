"""Twenty functions that were written after the rules were fixed. Do not tune to them: write others after a change."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from function_cases import Case, Draw, Function, bugs


def normalised(x: Any, epsilon: float = 1e-6) -> Any:
    return x * (x.square().mean(-1, keepdim=True) + epsilon).rsqrt()


def polynomial_norm(x: Any, weights: Any, bias: Any, highest: int = 3) -> Any:
    powers = (x.float() ** power for power in (highest, 2, 1))
    return (sum(weight * normalised(power) for weight, power in zip(weights, powers, strict=True)) + bias).to(x.dtype)


def squared_relu(x: Any, threshold: float = 0) -> Any:
    return (x - threshold).relu().square()


def conditioned_norm(x: Any, weight: Any, scale: Any, shift: Any, epsilon: float = 1e-6) -> Any:
    return normalised(x.float(), epsilon).to(x.dtype) * weight * (1 + scale[:, None]) + shift[:, None]


def attention_over_depth(layers: Any, query: Any, gains: Any, sharpness: float = 1) -> Any:
    keys = normalised(layers.float()).to(layers.dtype) * gains
    shares = (sharpness * (keys.float() * query.float()).sum(-1)).softmax(0)
    return (shares[..., None] * layers.float()).sum(0).to(layers.dtype)


def convolved_scores(scores: Any, filters: Any, bias: Any, diagonal: int = 0) -> Any:
    hidden = ~torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).tril(diagonal)
    return F.conv2d(scores.masked_fill(hidden, -torch.inf).softmax(-1), filters, bias, padding=1).masked_fill(hidden, 0)


def differential_attention(q: Any, k: Any, v: Any, share: float = 0.3) -> Any:
    first, second = F.scaled_dot_product_attention(q, k, v.repeat(1, 2, 1, 1), is_causal=True).chunk(2, 1)
    return F.rms_norm(first - share * second, v.shape[-1:], eps=1e-5)


def sigmoid_attention(q: Any, k: Any, v: Any, offset: float = -4) -> Any:
    return (q @ k.mT / 8 + offset).sigmoid() @ v


def latent_attention(x: Any, down: Any, up: Any, scale: float = 0.125) -> Any:
    q, k, v = (F.rms_norm(x @ down, (64,), eps=1e-6) @ up).view(len(x), 3, -1, 64).permute(1, 2, 0, 3)
    return F.scaled_dot_product_attention(q[None], k[None], v[None], scale=scale)


def biased_layers(x: Any, up: Any, up_bias: Any, down: Any, down_bias: Any, kept: float = 1) -> Any:
    return F.linear(F.gelu(F.linear(x, up, up_bias), approximate="tanh"), down, kept * down_bias)


def clamped_swiglu(gate: Any, up: Any, slope: float = 1.702) -> Any:
    gate = gate.clamp(max=2)
    return gate * (slope * gate).sigmoid() * (up.clamp(-2, 2) + 1)


def gated_unit(x: Any, state: Any, weight: Any, bias: float = 0) -> Any:
    for step in x:
        update, candidate = (torch.cat([step, state], -1) @ weight).chunk(2, -1)
        state = torch.lerp(state, candidate.tanh(), (update + bias).sigmoid())
    return state


def chunked_decay(q: Any, k: Any, v: Any, gates: Any, strength: float = 16) -> Any:
    decays = (F.logsigmoid(gates.float()) / strength).cumsum(-1)
    weights = (decays[..., :, None] - decays[..., None, :]).clamp(max=0).exp().tril()
    return ((q.float() @ k.float().mT) * weights).to(v.dtype) @ v


def sinkhorn(scores: Any, rounds: int = 4) -> Any:
    plan = scores.float().exp()
    for _ in range(rounds):
        plan = plan / plan.sum(-1, keepdim=True)
        plan = plan / plan.sum(-2, keepdim=True)
    return plan.to(scores.dtype)


def policy_loss(logits: Any, old: Any, labels: Any, penalty: float = 0.1) -> Any:
    change = logits.float().log_softmax(-1).gather(1, labels[:, None])[:, 0] - (old.float() - 7)
    return -(change.exp() - penalty * ((-change).exp() + change - 1))


def distillation_loss(student: Any, teacher: Any, temperature: float = 2) -> Any:
    logarithms = [(one.float() / temperature).log_softmax(-1) for one in (student, teacher)]
    return F.kl_div(*logarithms, log_target=True, reduction="none").sum(-1) * temperature**2


def robust_loss(predicted: Any, target: Any, weights: Any, knee: float = 1) -> Any:
    return (F.huber_loss(predicted, target, reduction="none", delta=knee) * weights).mean(-1)


def cosine_scores(a: Any, b: Any, temperature: float = 0.5) -> Any:
    return (F.cosine_similarity(a[:, None], b[None], dim=-1) / temperature).softmax(-1)


def squeeze_and_excite(x: Any, down: Any, up: Any, floor: float = 0) -> Any:
    return x * ((F.silu(x.mean((2, 3)) @ down) @ up).sigmoid() + floor)[..., None, None]


def inverted_block(x: Any, spatial: Any, pointwise: Any, dilation: int = 1) -> Any:
    mixed = F.conv2d(x, spatial, padding=2 * dilation, dilation=dilation, groups=x.shape[1])
    return x + F.conv2d(F.hardswish(F.instance_norm(mixed)), pointwise)


def factored_moments(weight: Any, gradient: Any, rows: Any, columns: Any, decay: float = 0.8) -> Any:
    squares = gradient.float().square() + 1e-30
    rows, columns = (decay * old + (1 - decay) * squares.mean(axis) for old, axis in [(rows, 1), (columns, 0)])
    return (weight - 0.1 * gradient * (rows[:, None] / rows.mean() * columns).rsqrt()).to(weight.dtype)


def new_cases(draw: Draw) -> Iterator[Case]:
    rows, width, matrix = draw.rows, draw.width, draw.matrix

    def heads(*counts: int) -> list[Any]:
        return [draw(2, count, rows // 4, 64) for count in counts]

    table: list[tuple[Function, Function, dict[str, float], Function | None]] = [
        (
            polynomial_norm,
            lambda: [draw(), draw.gains(3), draw(1)[0]],
            {"highest": 4},
            lambda liger, *inputs: liger.liger_poly_norm(*inputs, 1e-6, False),
        ),
        (squared_relu, lambda: [draw()], {"threshold": 0.01}, lambda liger, x: liger.liger_relu_squared(x)),
        (
            conditioned_norm,
            lambda: [draw(8, rows // 8, width, scale=0.1), draw.gains(), draw(8, width, scale=0.3), draw(8, width)],
            {"epsilon": 3e-4},
            lambda liger, *inputs: liger.liger_modulated_rms_norm(*inputs, in_place=False),
        ),
        (
            attention_over_depth,
            lambda: [draw(4, 2, rows // 8, width), draw(width, scale=0.04), draw.gains()],
            {"sharpness": 1.05},
            lambda liger, *inputs: liger.liger_attn_res(*inputs),
        ),
        (
            convolved_scores,
            lambda: [draw(2, 4, width // 4, width // 4), draw(4, 4, 3, 3, scale=0.3), draw(4, scale=0.01)],
            {"diagonal": 1},
            lambda liger, *inputs: liger.liger_multi_token_attention(*inputs, padding=1),
        ),
        (differential_attention, lambda: heads(4, 4, 2), {"share": 0.33}, None),
        (sigmoid_attention, lambda: heads(4, 4, 4), {"offset": -3.97}, None),
        (latent_attention, lambda: [draw(), matrix(width, 64), matrix(64, 768)], {"scale": 0.12}, None),
        (
            biased_layers,
            lambda: [draw(100, 2050), draw(201, 2050, scale=0.02), draw(201), draw(77, 201, scale=0.07), draw(77)],
            {"kept": 0.9},
            None,
        ),
        (clamped_swiglu, lambda: [draw(), draw()], {"slope": 1.6}, None),
        (
            gated_unit,
            lambda: [draw(6, 32, width), draw(32, width), matrix(2 * width, 2 * width)],
            {"bias": 0.05},
            None,
        ),
        (chunked_decay, lambda: [*heads(4, 4, 4), draw(2, 4, rows // 4)], {"strength": 15}, None),
        (sinkhorn, lambda: [draw(rows, 8, 8)], {"rounds": 2}, None),
        (policy_loss, lambda: [draw(), draw(rows, scale=0.2), draw.labels(width)], {"penalty": 0.11}, None),
        (distillation_loss, lambda: [draw(scale=2), draw(scale=2)], {"temperature": 2.1}, None),
        (robust_loss, lambda: [draw(), draw(), draw.gains()], {"knee": 0.95}, None),
        (cosine_scores, lambda: [draw(rows // 8, 64), draw(96, 64)], {"temperature": 0.48}, None),
        (
            squeeze_and_excite,
            lambda: [draw(8, 64, 14, 14, mean=0.5), matrix(64, 16), matrix(16, 64)],
            {"floor": 0.01},
            None,
        ),
        (
            inverted_block,
            lambda: [draw(4, 32, 20, 20), draw(32, 1, 5, 5, scale=0.2), draw(32, 32, 1, 1, scale=0.2)],
            {"dilation": 2},
            None,
        ),
        (factored_moments, lambda: [draw(), draw(), draw.gains(rows), draw.gains()], {"decay": 0.7}, None),
    ]
    for function, inputs, changes, liger in table:
        yield Case(function.__name__, function, inputs, bugs(function, **changes), liger)
