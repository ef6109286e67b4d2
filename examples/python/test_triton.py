"""A Triton kernel under test. Its last argument plants the bug that docs/guides/pytest.md shows."""

import pytest
import weft

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")
tl = triton.language


@triton.jit
def softmax(x, y, length, stored):
    column = tl.arange(0, 1024)
    place = tl.program_id(0) * length + column
    row = tl.load(x + place, column < length, -float("inf")).to(tl.float32)
    powers = tl.exp(row - tl.max(row))
    tl.store(y + place, powers / tl.sum(powers), column < stored)


def test_softmax(weft_seed, stored=520):
    x, y = torch.zeros(2, 64, 520, dtype=torch.bfloat16, device="cuda")
    weft.fill_random(x, weft.Normal(), weft_seed)
    softmax[(64,)](x, y, 520, stored)
    weft.assert_close(y, weft.reference_softmax(x))


def test_the_report_locates_a_bug(weft_seed):
    with pytest.raises(AssertionError, match="only columns 512 to 519") as failure:
        test_softmax(weft_seed, stored=512)
    print(failure.value)
