"""Runs the benchmark `references`, and then times the same work in float64: in PyTorch, or in NumPy on the CPU."""

import argparse
import statistics
import subprocess
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

Peers = dict[str, Callable[[], object]]


def normal(*shape: int) -> Any:
    return torch.randn(shape, dtype=torch.float64, device="cuda")


def gradients(function: Callable[..., Any], upstream: Any, *operands: Any) -> object:
    """Includes the forward pass, which a reference makes too."""
    leaves = [operand.detach().requires_grad_() for operand in operands]
    return torch.autograd.grad(function(*leaves), leaves, upstream)


def products() -> Peers:
    a, b, wide, tall = normal(4096, 4096), normal(4096, 4096), normal(64, 1 << 20), normal(1 << 20, 64)
    tokens, experts = normal(16384, 2048).split([(2 * group + 1) * 64 for group in range(16)]), normal(16, 2048, 1024)
    x, last, w, image = normal(32, 64, 56, 56), normal(32, 56, 56, 64), normal(64, 64, 3, 3), normal(32, 64, 112, 112)
    square = np.random.default_rng(1).normal(size=(1024, 1024))
    return {
        "GEMM of 1,024 cubed on the Cpu": lambda: square @ square,
        "GEMM of 4,096 cubed": lambda: a @ b,
        "GEMM, B transposed": lambda: a @ b.T,
        "GEMM, A transposed": lambda: a.T @ b,
        "GEMM of 1 x 4,096 x 4,096": lambda: a[:1] @ b,
        "GEMM of 64 x 64, K = 2^20": lambda: wide @ tall,
        "Grouped GEMM": lambda: [rows @ matrix for rows, matrix in zip(tokens, experts, strict=True)],
        "Convolution": lambda: F.conv2d(x, w, padding=1),
        "Convolution, NHWC": lambda: F.conv2d(last.permute(0, 3, 1, 2), w, padding=1),
        "Convolution's input gradient": lambda: torch.nn.grad.conv2d_input(x.shape, w, x, padding=1),
        "Convolution's weight gradient": lambda: torch.nn.grad.conv2d_weight(x, w.shape, x, padding=1),
        "Pooling": lambda: F.max_pool2d(image, 3, 2, 1),
    }


def attention() -> Peers:
    q, k, one, cache = (
        normal(1, heads, length, 128) for heads, length in [(32, 4096), (32, 4096), (1, 32768), (32, 32768)]
    )

    def causal(*operands: Any) -> Any:
        return F.scaled_dot_product_attention(*operands, is_causal=True)

    return {
        "Causal attention, 32 heads of 4,096": lambda: causal(q, k, k),
        "Causal attention in Half": lambda: causal(q, k, k),
        "Attention's gradients": lambda: gradients(causal, q, q, k, k),
        "Causal attention, one head of 32,768": lambda: causal(one, one, one),
        "Decoding, 32,768 keys": lambda: F.scaled_dot_product_attention(q[:, :, :1], cache, cache),
    }


def rope(x: Any, positions: Any) -> Any:
    angles = positions[:, None] * 10000 ** (torch.arange(0, 128, 2, dtype=x.dtype, device=x.device) / -128)
    first, second = x.chunk(2, -1)
    cosines, sines = angles.cos(), angles.sin()
    return torch.cat([first * cosines - second * sines, second * cosines + first * sines], -1)


def rows() -> Peers:
    logits, x, y, weight, per_row = (
        normal(64, 131072),
        normal(8192, 4096),
        normal(8192, 4096),
        normal(4096),
        normal(8192),
    )
    targets = torch.arange(8192, device="cuda") * 7919 % 4096
    return {
        "Softmax of 64 x 131,072": lambda: logits.softmax(1),
        "Softmax": lambda: x.softmax(1),
        "Softmax along axis 0": lambda: x.softmax(0),
        "Softmax's gradient": lambda: torch._softmax_backward_data(x, y, 1, x.dtype),
        "Log-softmax": lambda: x.log_softmax(1),
        "Cross-entropy": lambda: F.cross_entropy(x, targets, reduction="none"),
        "Cross-entropy's gradient": lambda: gradients(
            lambda a: F.cross_entropy(a, targets, reduction="none"), per_row, x
        ),
        "Layer norm": lambda: F.layer_norm(x, [4096], weight, weight),
        "Layer norm, transposed": lambda: F.layer_norm(x.T, [8192], per_row, per_row),
        "Layer norm's gradients": lambda: gradients(
            lambda a, *own: F.layer_norm(a, [4096], *own), y, x, weight, weight
        ),
        "Group norm": lambda: F.group_norm(x.view(2, 4096, 4096), 32, weight, weight),
        "RMS norm": lambda: F.rms_norm(x, [4096], weight),
        "RMS norm with a residual": lambda: F.rms_norm(x + y, [4096], weight),
        "RMS norm's gradients": lambda: gradients(lambda a, own: F.rms_norm(a, [4096], own), y, x, weight),
        "ReLU": x.relu,
        "GELU": lambda: F.gelu(x),
        "GELU's gradient, by tanh": lambda: gradients(lambda a: F.gelu(a, approximate="tanh"), y, x),
        "Gated SiLU": lambda: F.silu(x) * y,
        "Gated SiLU's gradients": lambda: gradients(lambda a, b: F.silu(a) * b, x, x, y),
        "RoPE": lambda: rope(x.view(32, 8192, 128), targets),
        "Scatter-add": lambda: x.new_zeros(4096, 4096).index_add_(0, targets, x * per_row[:, None]),
        "Prefix sum": lambda: x.cumsum(1),
    }


def milliseconds(call: Callable[[], object]) -> float:
    times = []
    for _ in range(6):
        torch.cuda.synchronize()
        start = time.perf_counter()
        call()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="`references`, from the folder `benchmarks` of a build")
    lines = subprocess.check_output([parser.parse_args().program], text=True).splitlines()
    own = {name: float(taken) for name, taken in (line.split("\t") for line in lines)}
    print(f"| Work | weft, ms | PyTorch {torch.__version__}, ms | Ratio |\n|---|---|---|---|")
    for peers in products, attention, rows:
        for name, call in peers().items():
            peer = milliseconds(call)
            print(f"| {name} | {own[name]:.3g} | {peer:.3g} | {own[name] / peer:.1f} |", flush=True)


if __name__ == "__main__":
    main()
