"""Triton's kernels on the CPU, under the checker: the examples of the README and of docs/guides/triton.md."""

import pytest
import weft

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")
tl = triton.language


@triton.jit
def swiglu(gate, up, y, count):
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    value = tl.load(gate + at, at < count).to(tl.float32)
    tl.store(y + at, value * tl.sigmoid(value) * tl.load(up + at, at < count), at <= count)  # one too many


def test_swiglu():
    gate, up, y = (torch.randn(1000, dtype=torch.bfloat16) for _ in range(3))
    with weft.emulate("sm_90"):
        swiglu[(4,)](gate, up, y, 1000)
    weft.assert_close(y, weft.reference(lambda a, b: torch.nn.functional.silu(a) * b, gate, up))


test_swiglu.__test__ = False  # it fails, as the README shows


def test_the_finding_names_the_element():
    with pytest.raises(AssertionError, match="out of bounds: element 1000 of y") as failure:
        test_swiglu()
    print(failure.value)


@triton.autotune([triton.Config({"BLOCK": 64}), triton.Config({"BLOCK": 512}, num_warps=8)], key=["count"])
@triton.jit
def square(x, y, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + at, at < count)
    tl.store(y + at, value * value, at < count)


def test_each_configuration():
    x = torch.randn(1000)
    with weft.emulate("gfx942"):
        for _ in weft.each_config():
            y = torch.from_dlpack(weft.GuardedTensor("y", x.shape, x.dtype))
            square[lambda meta: (triton.cdiv(1000, meta["BLOCK"]),)](x, y, 1000)
            weft.assert_close(y, x * x)
