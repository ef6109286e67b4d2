"""Times Triton kernels on the PTX machine, under the checker, beside TRITON_INTERPRET=1. Each is the best of three runs."""

import contextlib
import json
import os
import subprocess
import sys
import timeit
from collections.abc import Callable, Iterator
from typing import Any

import torch
import triton
import triton.language as tl
import weft

jit: Callable[[Callable[..., None]], Any] = triton.jit


@jit
def softmax(x: tl.tensor, y: tl.tensor, length: tl.tensor, BLOCK: tl.constexpr) -> None:
    column = tl.arange(0, BLOCK)
    place = tl.program_id(0) * length + column
    row = tl.load(x + place, column < length, -float("inf"))
    powers = tl.exp(row - tl.max(row))
    tl.store(y + place, powers / tl.sum(powers), column < length)


@jit
def matmul(a: tl.tensor, b: tl.tensor, c: tl.tensor, side: tl.constexpr, TILE: tl.constexpr) -> None:
    row = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    column = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    step = tl.arange(0, 32)
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, side, 32):
        total = tl.dot(
            tl.load(a + row * side + start + step[None, :]), tl.load(b + (start + step[:, None]) * side + column), total
        )
    tl.store(c + row * side + column, total)


@jit
def attention(q: tl.tensor, k: tl.tensor, v: tl.tensor, y: tl.tensor, length: tl.constexpr) -> None:
    tile = tl.program_id(1) * length * 64 + tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    queries = tl.load(q + tl.program_id(0) * 4096 + tile)
    largest, total, values = (
        tl.full((64,), -float("inf"), tl.float32),
        tl.zeros((64,), tl.float32),
        tl.zeros((64, 64), tl.float32),
    )
    for start in range(0, length * 64, 4096):
        scores = tl.dot(queries, tl.trans(tl.load(k + start + tile))) * 0.125
        next_largest = tl.maximum(largest, tl.max(scores, 1))
        weights, decay = tl.exp(scores - next_largest[:, None]), tl.exp(largest - next_largest)
        values = tl.dot(weights.to(tl.float16), tl.load(v + start + tile), values * decay[:, None])
        largest, total = next_largest, total * decay + tl.sum(weights, 1)
    tl.store(y + tl.program_id(0) * 4096 + tile, values / total[:, None])


def launches() -> Iterator[tuple[str, Callable[[], object]]]:
    def rows(count: int, length: int) -> Callable[[], object]:
        x, y = torch.randn(2, count, length)
        return lambda: softmax[(count,)](x, y, length, triton.next_power_of_2(length))

    for count, length in [(1024, 1000), (4, 100), (4096, 77), (32, 30000)]:
        yield f"softmax, {count} x {length}", rows(count, length)
    a, b, c = torch.randn(3, 512, 512).half()
    yield "matmul, 512 cubed, tiles of 64", lambda: matmul[8, 8](a, b, c, 512, 64)
    yield "matmul, 512 cubed, tiles of 128", lambda: matmul[4, 4](a, b, c, 512, 128)
    q, k, v, y = torch.randn(4, 4, 512, 64).half()
    yield "attention, 4 heads of 512 x 64", lambda: attention[8, 4](q, k, v, y, 512)


def times(context: contextlib.AbstractContextManager[None]) -> dict[str, float]:
    with context:
        return {name: min(timeit.repeat(launch, repeat=3, number=1)) for name, launch in launches()}


if __name__ == "__main__" and "TRITON_INTERPRET" in os.environ:
    print(json.dumps(times(contextlib.nullcontext())))
elif __name__ == "__main__":
    peer = json.loads(subprocess.check_output([sys.executable, __file__], env=os.environ | {"TRITON_INTERPRET": "1"}))
    own = {architecture: times(weft.emulate(architecture)) for architecture in ("sm_80", "sm_90")}  # type: ignore[arg-type]
    for name, seconds in peer.items():
        columns = [
            f"{key} {one[name] * 1e3:7.1f} ms, {seconds / one[name]:5.1f} times as fast" for key, one in own.items()
        ]
        print(f"{name:32} interpreter {seconds * 1e3:7.1f} ms; {'; '.join(columns)}")
