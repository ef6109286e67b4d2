"""Times the references and comparisons that have the most to do beside PyTorch's, and the largest test that fits."""

import time
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
import weft
from whole_tests import milliseconds

GIB = 2**30


def normal(*shape: int, dtype: Any = torch.bfloat16) -> Any:
    return torch.randn(shape, device="cuda", dtype=dtype)


def report(title: str, own: Callable[[], object], peer: Callable[[], object]) -> None:
    ratio = milliseconds(own, "cuda") / milliseconds(peer, "cuda")
    torch.cuda.reset_peak_memory_stats()
    result = own()
    beyond = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    del result
    print(f"| {title} | {ratio:.2f} | {beyond / GIB:.1f} |", flush=True)


def gemm(title: str, a: Any, b: Any, accumulator: Any) -> None:
    left, right, precision = a.double(), b.double(), weft.Precision(accumulator=accumulator)
    shape = f"{len(a)} x {len(b)} x {b.shape[1]}"
    report(f"GEMM of {shape}, {title}", lambda: weft.reference_gemm(a, b, precision=precision), lambda: left @ right)


def top_k(rows: int, length: int, k: int) -> None:
    scores = normal(rows, length, dtype=torch.float32)
    chosen = scores.topk(k).indices
    report(f"Top {k} of {rows} x {length}", lambda: weft.compare_top_k(chosen, scores), lambda: scores.topk(k))


def short_sums() -> None:
    logits, image, weights = normal(1 << 22, 8), normal(32, 256, 56, 56), normal(256, 1, 3, 3)
    wide_logits, wide_image, wide_weights = logits.double(), image.double(), weights.double()
    report("Softmax of rows of 8", lambda: weft.reference_softmax(logits), lambda: wide_logits.softmax(-1))
    report(
        "Depthwise convolution",
        lambda: weft.reference_convolution(image, weights, left_padding=1, right_padding=1, groups=256),
        lambda: F.conv2d(wide_image, wide_weights, padding=1, groups=256),
    )


def softcap_gradient(rows: int = 16384, classes: int = 128256, cap: float = 30) -> None:
    logits, targets, upstream = normal(rows, classes), torch.randint(classes, (rows,), device="cuda"), normal(rows)
    actual = torch.empty_like(logits)
    for first in range(0, rows, 1024):
        part = slice(first, first + 1024)
        wide = logits[part].float().requires_grad_()
        losses = F.cross_entropy(cap * (wide / cap).tanh(), targets[part], reduction="none")
        actual[part] = torch.autograd.grad(losses, wide, upstream[part].float())[0]
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    start = time.perf_counter()
    weft.assert_close(actual, weft.reference_cross_entropy_gradient(upstream, logits, targets, softcap=cap))
    seconds, peak = time.perf_counter() - start, torch.cuda.max_memory_allocated() / GIB
    print(f"A softcap's gradient over {rows} x {classes} logits is judged in {seconds:.2f} s and {peak:.0f} GiB")


def main() -> None:
    print("| Work | Multiple of PyTorch's time | GiB beyond the result |\n|---|---|---|")
    for rows, depth, columns in [(4096, 4096, 4096), (32000, 1024, 1024)]:
        a, b = normal(rows, depth), normal(depth, columns)
        gemm("fp8 units", a.to(torch.float8_e4m3fn), b.to(torch.float8_e4m3fn), weft.hopper_fp8_accumulator)
        gemm("summed in bfloat", a, b, "bfloat16")
    gemm("of one sign, summed in half", normal(2048, 1024).abs().half(), normal(1024, 2048).abs().half(), "float16")
    top_k(65536, 256, 8)
    top_k(1024, 128256, 50)
    short_sums()
    softcap_gradient()


if __name__ == "__main__":
    main()
