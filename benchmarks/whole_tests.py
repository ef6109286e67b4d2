"""Times whole tests of drawn shapes and types: weft's reference and verdict, beside float64 and PyTorch's `assert_close`."""

import argparse
import math
import random
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
import weft


class Case(NamedTuple):
    function: Callable[..., Any]
    reference: Callable[..., Any]
    inputs: list[Any]


class Drawing:
    """Makes operands of about so many elements. Half of the lengths are round, as in a network."""

    def __init__(self, seed: int, elements: int, device: str) -> None:
        self.random, self.elements, self.device = random.Random(seed), elements, device
        self.dtype = torch.bfloat16
        torch.manual_seed(seed)

    def near(self, length: float) -> int:
        drawn = max(round(length * 2 ** self.random.uniform(-0.5, 0.5)), 2)
        return drawn if self.random.random() < 0.5 else 2 ** round(math.log2(drawn))

    def between(self, least: float, most: float) -> int:
        return self.near(math.exp(self.random.uniform(math.log(least), math.log(max(least, most)))))

    def normal(self, *shape: int) -> Any:
        return torch.randn(shape, device=self.device).to(self.dtype)

    def rows(self, least: int = 64, most: int = 1 << 17) -> Any:
        length = self.between(least, min(most, self.elements // 16))
        return self.normal(self.near(self.elements / length), length)

    def side(self) -> int:
        return self.between(self.elements**0.5 / 3, self.elements**0.5)


def gemm(draw: Drawing) -> Case:
    rows, depth, columns = draw.side(), draw.side(), draw.side()
    b = draw.normal(depth, columns) if draw.random.random() < 0.5 else draw.normal(columns, depth).T
    return Case(torch.matmul, weft.reference_gemm, [draw.normal(rows, depth), b])


def batched_gemm(draw: Drawing) -> Case:
    rows, depth, columns = (draw.between(8, min(512, draw.elements**0.4)) for _ in range(3))
    batch = max(draw.elements // (rows * columns + (rows + columns) * depth), 1)
    return Case(
        torch.matmul, weft.reference_gemm, [draw.normal(batch, rows, depth), draw.normal(batch, depth, columns)]
    )


def convolution(draw: Drawing, is_depthwise: bool = False) -> Case:
    channels, side = draw.between(4, min(256, draw.elements**0.3)), draw.between(7, min(64, draw.elements**0.25))
    x = draw.normal(max(draw.elements // (4 * channels * side**2), 1), channels, side, side)
    groups = channels if is_depthwise else 1
    return Case(
        lambda x, w: F.conv2d(x, w, padding=1, groups=groups),
        lambda x, w: weft.reference_convolution(x, w, left_padding=(1, 1), right_padding=(1, 1), groups=groups),
        [x, draw.normal(channels, channels // groups, 3, 3)],
    )


def attention(draw: Drawing) -> Case:
    features = draw.random.choice([64, 128]) if draw.elements > 1 << 16 else 16
    length = draw.between(draw.elements**0.33, draw.elements**0.46)
    heads = max(4 * draw.elements // (length * max(length, 16 * features)), 1)
    is_causal = draw.random.random() < 0.5
    return Case(
        lambda *operands: F.scaled_dot_product_attention(*operands, is_causal=is_causal),
        lambda *operands: weft.reference_attention(*operands, causal="from_start" if is_causal else "none"),
        [draw.normal(1, heads, length, features) for _ in range(3)],
    )


def cross_entropy_gradient(draw: Drawing) -> Case:
    x = draw.rows(least=32)
    targets = torch.randint(x.shape[1], x.shape[:1], device=x.device)

    def gradient(dy: Any, logits: Any) -> Any:
        logits = logits.detach().requires_grad_()
        return torch.autograd.grad(F.cross_entropy(logits, targets, reduction="none"), logits, dy)[0]

    return Case(gradient, lambda dy, x: weft.reference_cross_entropy_gradient(dy, x, targets), [draw.normal(len(x)), x])


def norm(draw: Drawing, function: Callable[..., Any], reference: Callable[..., Any], weights: int) -> Case:
    x = draw.rows(most=16384)
    return Case(
        lambda x, *own: function(x, x.shape[1:], *own, eps=1e-5),
        lambda *operands: reference(*operands, epsilon=1e-5),
        [x, *(draw.normal(x.shape[1]) for _ in range(weights))],
    )


def gated(draw: Drawing) -> Case:
    gate = draw.rows()
    return Case(
        lambda gate, up: F.silu(gate) * up,
        lambda gate, up: weft.reference_gated_activation(gate, up, kind="silu"),
        [gate, torch.randn_like(gate)],
    )


def mish(x: Any) -> Any:
    return x * F.softplus(x).tanh()


CASES: dict[str, Callable[[Drawing], Case]] = {
    "GEMM": gemm,
    "batched GEMM": batched_gemm,
    "convolution": convolution,
    "depthwise convolution": lambda draw: convolution(draw, is_depthwise=True),
    "attention": attention,
    "softmax": lambda draw: Case(lambda x: x.softmax(-1), weft.reference_softmax, [draw.rows()]),
    "softmax of short rows": lambda draw: Case(lambda x: x.softmax(-1), weft.reference_softmax, [draw.rows(6, 24)]),
    "cross-entropy's gradient": cross_entropy_gradient,
    "layer norm": lambda draw: norm(draw, F.layer_norm, weft.reference_layer_norm, 2),
    "RMS norm": lambda draw: norm(draw, F.rms_norm, weft.reference_rms_norm, 1),
    "GELU": lambda draw: Case(F.gelu, lambda x: weft.reference_activation(x, kind="gelu"), [draw.rows()]),
    "gated SiLU": gated,
    "prefix sum": lambda draw: Case(lambda x: x.cumsum(-1), weft.reference_prefix_sum, [draw.rows()]),
    "sum of rows": lambda draw: Case(lambda x: x.sum(-1), lambda x: weft.reference_sum(x, axes=[1]), [draw.rows()]),
    "transform": lambda draw: Case(mish, lambda x: weft.reference_transform(mish, x), [draw.rows()]),
}


def milliseconds(call: Callable[[], object], device: str) -> float:
    """The median of at least five calls, each until its work is done."""
    times: list[float] = []
    while len(times) < 6 or (sum(times[1:]) < 0.02):
        start = time.perf_counter()
        call()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[1:])


def measure(case: Case, device: str) -> list[float]:
    """Returns the times of weft's test and PyTorch's, and then of their references alone."""
    dtype = case.inputs[0].dtype
    actual = case.function(*(operand.float() for operand in case.inputs)).to(dtype)
    doubles = [operand.double() for operand in case.inputs]
    tolerance = 0.01 * actual.abs().max().item()

    def by_pytorch() -> None:
        expected = case.function(*(operand.double() for operand in case.inputs))
        torch.testing.assert_close(actual, expected.to(dtype), atol=tolerance, rtol=0.01)

    calls: list[Callable[[], object]] = [
        lambda: weft.assert_close(actual, case.reference(*case.inputs)),
        by_pytorch,
        lambda: case.reference(*case.inputs),
        lambda: case.function(*doubles),
    ]
    return [milliseconds(call, device) for call in calls]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=2, help="how many cases of each operation")
    parser.add_argument("--elements", type=int, default=1 << 26, help="of an operand, about")
    parser.add_argument("--device", default="cuda")
    given = parser.parse_args()
    torch.backends.cudnn.allow_tf32 = False
    draw = Drawing(given.seed, given.elements, given.device)
    ratios = []
    print("| Test | weft, ms | PyTorch, ms | Ratio | The references alone |\n|---|---|---|---|---|")
    for name, make in CASES.items():
        for _ in range(given.rounds):
            draw.dtype = draw.random.choice([torch.bfloat16, torch.float16, torch.float32])
            case = make(draw)
            own, peer, own_reference, peer_reference = measure(case, given.device)
            ratios.append(own / peer)
            shapes = " by ".join("x".join(map(str, operand.shape)) for operand in case.inputs[:2])
            title = f"{name}, {str(draw.dtype).removeprefix('torch.')} {shapes}"
            print(f"| {title} | {own:.3g} | {peer:.3g} | {own / peer:.2f} | {own_reference / peer_reference:.1f} |")
    print(f"{len(ratios)} tests: geometric mean {statistics.geometric_mean(ratios):.2f}, worst {max(ratios):.2f}")


if __name__ == "__main__":
    main()
