"""`weft.assert_close` beside PyTorch's, on equal tensors of bfloat on a CUDA device."""

import functools

import torch
import weft
from references import milliseconds


def main() -> None:
    for count in 1000, 1 << 29:
        x = torch.randn(count, dtype=torch.bfloat16, device="cuda")
        y = x.clone()
        own, peer = (
            min(milliseconds(functools.partial(function, x, y)) for _ in range(5))
            for function in (weft.assert_close, torch.testing.assert_close)
        )
        print(f"{count} elements: weft {own:.3f} ms, PyTorch {peer:.3f} ms, {peer / own:.1f} times as fast")


if __name__ == "__main__":
    main()
