"""The time and the memory of `weft.reference` on a GPU, as multiples of one evaluation of the function in float64."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any

import torch
import torch.nn.functional as F
import weft


def draw(*shape: int, scale: float = 1) -> Any:
    return (torch.randn(shape, device="cuda") * scale).bfloat16()


def recurrence(x: Any, weight: Any) -> Any:
    state = torch.zeros_like(x[0])
    for step in x:
        state = (step + state @ weight).tanh()
    return state


def problems() -> Iterator[tuple[str, Callable[..., Any], Sequence[Any]]]:
    """The first four have 10^8 results."""
    yield "GEMM", torch.mm, [draw(10000, 4096), draw(4096, 10000)]
    yield "softmax", lambda x: x.softmax(-1), [draw(25000, 4000)]
    yield (
        "norm and SwiGLU",
        lambda x, a, b: F.silu((h := F.rms_norm(x, (1024,))) @ a) * (h @ b),
        [draw(25000, 1024), draw(1024, 4000, scale=1 / 32), draw(1024, 4000, scale=1 / 32)],
    )
    yield (
        "attention",
        lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True),
        [draw(96, 32, 256, 128) for _ in range(3)],
    )
    yield "small layer norm", lambda x: F.layer_norm(x, (100,)), [draw(30, 100)]
    yield "recurrence of 256 steps", recurrence, [draw(256, 8, 64), draw(64, 64, scale=0.1)]


def beside_pytorch() -> int:
    free, total = torch.cuda.mem_get_info()
    return int(total - free - torch.cuda.memory_reserved())


def seconds_of(work: Callable[[], object]) -> float:
    work()
    torch.cuda.synchronize()
    start = time.perf_counter()
    work()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def bytes_of(work: Callable[[], object]) -> int:
    """Adds what lies beside PyTorch's allocator to that one's peak, between any two steps that weft allocates in."""
    torch.cuda.reset_peak_memory_stats()
    before, samples = torch.cuda.memory_allocated() + beside_pytorch(), []

    def sample() -> None:
        samples.append(torch.cuda.max_memory_allocated() + beside_pytorch() - before)
        torch.cuda.reset_peak_memory_stats()

    def at_each_line(frame: FrameType, *_: object) -> Any:
        if not frame.f_code.co_filename.endswith("evaluation.py"):
            return None
        sample()
        return at_each_line

    sys.settrace(at_each_line)
    work()
    sys.settrace(None)
    sample()
    return int(max(samples))


def measure(name: str, function: Callable[..., Any], inputs: Sequence[Any]) -> None:
    def plain() -> object:
        return function(*(one.double() for one in inputs))

    def bounded() -> Any:
        return weft.reference(function, *inputs)

    seconds, plain_seconds = seconds_of(bounded), seconds_of(plain)
    memory = bytes_of(bounded) / max(bytes_of(plain), 1)
    comparison = weft.compare(function(*inputs), bounded())
    print(
        f"{name}: {seconds:.3f} s, {seconds / plain_seconds:.0f} times the time and {memory:.1f} times the memory; "
        f"{comparison.mismatches} of {comparison.compared} fail, at {comparison.share_of_allowance:.2f} of the bound",
        "" if comparison else comparison.report[:300],
        flush=True,
    )


if __name__ == "__main__":
    for problem in problems():
        measure(*problem)
