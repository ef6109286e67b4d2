"""Twenty functions that were written after the rules were fixed. Do not tune to them: write others after a change."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from function_cases import Case, Draw, Function, bugs


def add_and_norm(x: Any, residual: Any, weight: Any, offset: float = 0) -> Any:
    total = x + residual
    wide = total.float()
    return (wide * (wide.square().mean(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype) * (weight + offset), total


def sparsemax(x: Any, mass: float = 1) -> Any:
    ordered = x.float().sort(-1, descending=True).values
    thresholds = (ordered.cumsum(-1) - mass) / torch.arange(1, x.shape[-1] + 1, device=x.device)
    return (x.float() - thresholds.amax(-1, keepdim=True)).relu().to(x.dtype)


def jensen_shannon(student: Any, teacher: Any, share: float = 0.5) -> Any:
    p, q = teacher.float().log_softmax(-1), student.float().log_softmax(-1)
    middle = (share * p.exp() + (1 - share) * q.exp()).log()
    return (share * p.exp() * (p - middle) + (1 - share) * q.exp() * (q - middle)).sum() / len(p)


def total_variation(a: Any, b: Any, half: float = 0.5) -> Any:
    return half * (a.float() - b.float()).abs().sum() / len(a)


def capped_loss(logits: Any, labels: Any, cap: float = 8, z_loss: float = 1e-2) -> Any:
    capped = cap * (logits.float() / cap).tanh()
    return F.cross_entropy(capped, labels, reduction="none") + z_loss * capped.logsumexp(-1).square()


def focal_loss(logits: Any, targets: Any, power: float = 2) -> Any:
    chance = logits.sigmoid()
    miss = chance + targets - 2 * chance * targets
    return (F.binary_cross_entropy_with_logits(logits, targets, reduction="none") * miss**power).mean(-1)


def contrastive_loss(images: Any, texts: Any, temperature: float = 0.2) -> Any:
    scores = F.normalize(images, dim=-1) @ F.normalize(texts, dim=-1).T / temperature
    return (scores.float().logsumexp(0) + scores.float().logsumexp(1)) / 2 - scores.diagonal()


def preference_loss(chosen: Any, rejected: Any, labels: Any, beta: float = 0.1) -> Any:
    margins = [
        one.float().log_softmax(-1).gather(1, labels[:, None]).view(-1, 16).sum(-1) for one in (chosen, rejected)
    ]
    return -F.logsigmoid(beta * (margins[0] - margins[1]))


def linear_attention(q: Any, k: Any, v: Any, decay: float = 0.98) -> Any:
    at = torch.arange(q.shape[-2], device=q.device)
    return ((q @ k.mT) * (decay ** (at[:, None] - at).clamp(min=0)).tril().to(q.dtype)) @ v


def delta_rule(q: Any, k: Any, v: Any, rate: float = 0.5) -> Any:
    keys = F.normalize(k.float(), dim=-1)
    system = (rate * keys @ keys.mT).tril(-1)
    written = torch.linalg.solve_triangular(system, rate * v.float(), upper=False, unitriangular=True)
    return ((q.float() @ keys.mT).tril() @ written).to(q.dtype)


def selective_scan(x: Any, step: Any, rates: Any, b: Any, c: Any, bias: float = 0) -> Any:
    steps, state, outputs = F.softplus(step.float() + bias), 0, []
    for at in range(len(x)):
        state = (-steps[at, :, None] * rates.float().exp()).exp() * state + (steps[at] * x[at])[:, None] * b[at]
        outputs.append((state * c[at]).sum(-1))
    return torch.stack(outputs).to(x.dtype)


def short_convolution(x: Any, filters: Any, bias: Any, delay: int = 3) -> Any:
    return F.silu(F.conv1d(F.pad(x, (delay, 3 - delay)), filters, bias, groups=len(bias)))


def windowed_attention(q: Any, k: Any, v: Any, window: int = 48) -> Any:
    distance = torch.arange(q.shape[-2], device=q.device)[:, None] - torch.arange(q.shape[-2], device=q.device)
    scores = (q @ k.repeat_interleave(2, 1).mT).float() / 8 - distance / 64
    weights = scores.masked_fill((distance < 0) | (distance > window), -torch.inf).softmax(-1)
    return weights.to(q.dtype) @ v.repeat_interleave(2, 1)


def low_rank_layer(x: Any, weight: Any, down: Any, up: Any, alpha: float = 0.25) -> Any:
    return torch.addmm(x @ weight, x @ down, up, alpha=alpha)


def modulated_norm(x: Any, condition: Any, one: float = 1) -> Any:
    scale, shift = F.mish(condition)[:, None].chunk(2, -1)
    return F.layer_norm(x, x.shape[-1:]) * (one + scale) + shift


def batch_norm_block(x: Any, weight: Any, bias: Any, epsilon: float = 1e-5) -> Any:
    return F.adaptive_avg_pool2d(F.elu(F.batch_norm(x, None, None, weight, bias, True, eps=epsilon)), 5)


def decoder_block(x: Any, filters: Any, stride: int = 2) -> Any:
    return F.pixel_shuffle(F.conv_transpose2d(x, filters, stride=2, padding=1).softmax(1) * stride, 2)


def pooled_embedding(table: Any, tokens: Any, count: int = 8) -> Any:
    return F.embedding(tokens.view(-1, 8), table)[:, :count].mean(1)


def dequantized_product(x: Any, codes: Any, scales: Any, zero: int = 8) -> Any:
    return x @ ((codes - zero).to(x.dtype).view(len(scales), -1, codes.shape[1]) * scales[:, None]).view(codes.shape)


def orthogonalised(x: Any, steps: int = 2) -> Any:
    x = x / x.norm()
    for _ in range(steps):
        gram = x @ x.T
        x = 3.4445 * x + (-4.775 * gram + 2.0315 * gram @ gram) @ x
    return x


def new_cases(draw: Draw) -> Iterator[Case]:
    rows, width, matrix = draw.rows, draw.width, draw.matrix

    def heads(*counts: int) -> list[Any]:
        return [draw(2, count, rows // 4, 64) for count in counts]

    table: list[tuple[Function, Function, dict[str, float], Function | None]] = [
        (
            add_and_norm,
            lambda: [draw(), draw(), draw.gains()],
            {"offset": 0.02},
            lambda liger, *inputs: liger.liger_fused_add_rms_norm(*inputs, 1e-6, in_place=False),
        ),
        (sparsemax, lambda: [draw()], {"mass": 0.97}, lambda liger, x: liger.liger_sparsemax(x)),
        (jensen_shannon, lambda: [draw(), draw()], {"share": 0.45}, None),
        (total_variation, lambda: [draw(), draw()], {"half": 0.51}, None),
        (
            capped_loss,
            lambda: [draw(rows, 2 * width, scale=3), draw.labels(2 * width)],
            {"cap": 9, "z_loss": 0},
            lambda liger, x, labels: liger.liger_cross_entropy(
                x, labels, reduction="none", softcap=8.0, lse_square_scale=1e-2
            ),
        ),
        (focal_loss, lambda: [draw(), draw().sigmoid()], {"power": 1.9}, None),
        (contrastive_loss, lambda: [draw(), draw()], {"temperature": 0.21}, None),
        (preference_loss, lambda: [draw(), draw(), draw.labels(width)], {"beta": 0.11}, None),
        (linear_attention, lambda: heads(4, 4, 4), {"decay": 0.975}, None),
        (delta_rule, lambda: heads(4, 4, 4), {"rate": 0.48}, None),
        (
            selective_scan,
            lambda: [draw(8, width), draw(8, width), draw(width, 16), draw(8, 16), draw(8, 16)],
            {"bias": 0.05},
            None,
        ),
        (
            short_convolution,
            lambda: [draw(4, width, rows // 4), draw(width, 1, 4, scale=0.5), draw(width)],
            {"delay": 2},
            None,
        ),
        (windowed_attention, lambda: heads(4, 2, 2), {"window": 23}, None),
        (
            low_rank_layer,
            lambda: [draw(), matrix(width, width), matrix(width, 16), matrix(16, width)],
            {"alpha": 0.27},
            None,
        ),
        (modulated_norm, lambda: [draw(8, rows // 8, width), draw(8, 2 * width)], {"one": 0.98}, None),
        (batch_norm_block, lambda: [draw(8, 16, 24, 24, scale=0.1), draw.gains(16), draw(16)], {"epsilon": 1e-3}, None),
        (decoder_block, lambda: [draw(2, 16, 16, 16), draw(16, 16, 4, 4, scale=0.1)], {"stride": 1}, None),
        (pooled_embedding, lambda: [draw(), draw.labels(rows, 2 * rows)], {"count": 7}, None),
        (
            dequantized_product,
            lambda: [draw(), draw.labels(16, width * width).view(width, width), draw(width // 32, width, scale=0.02)],
            {"zero": 7},
            None,
        ),
        (orthogonalised, lambda: [draw(width // 2, width)], {"steps": 1}, None),
    ]
    for function, inputs, changes, liger in table:
        yield Case(function.__name__, function, inputs, bugs(function, **changes), liger)
