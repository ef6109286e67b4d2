"""PyTorch, eager and compiled, on the cases of narrow.cpp, as shares of a memcpy of as many bytes."""

import functools
from collections.abc import Callable

import torch
from triton.testing import do_bench

Parts = tuple[torch.Tensor, torch.Tensor]
FP8 = torch.float8_e4m3fn


def as_fp4(values: torch.Tensor) -> torch.Tensor:
    size = values.abs().clamp(max=6)
    steps = torch.where(size < 2, (2 * size).round(), torch.where(size < 4, size.round() + 2, (size / 2).round() + 4))
    codes = steps.to(torch.uint8) | values.signbit().to(torch.uint8) << 3
    return codes[..., ::2] | codes[..., 1::2] << 4


def as_fp8(values: torch.Tensor) -> torch.Tensor:
    return values.clamp(-448, 448).to(FP8)


def to_mx(x: torch.Tensor, top: int, encode: Callable[[torch.Tensor], torch.Tensor]) -> Parts:
    blocks = x.unflatten(1, (-1, 32)).float()
    exponents = (blocks.abs().amax(2, True).view(torch.int32) >> 23).sub(top).clamp(min=0)
    return encode(blocks * (254 - exponents << 23).view(torch.float32)), exponents.to(torch.uint8)


def to_fp8_in_128(x: torch.Tensor) -> Parts:
    blocks = x.unflatten(1, (-1, 128)).float()
    scales = blocks.abs().amax(2, True).clamp(min=1e-4) / 448
    return (blocks * scales.reciprocal()).to(FP8), scales


def to_nvfp4(x: torch.Tensor, global_scale: float = 448) -> Parts:
    blocks = x.unflatten(1, (-1, 16)).float()
    scales = as_fp8(blocks.abs().amax(2, True) * (global_scale / 6))
    return as_fp4(blocks * (global_scale / scales.float())), scales


def main() -> None:
    x = torch.randn(32768, 16384, dtype=torch.bfloat16, device="cuda")
    y = x.clone()
    bytes_per_millisecond = 2 * x.nbytes / do_bench(lambda: y.copy_(x), return_mode="median")

    def share(moved: int, call: Callable[..., object], *arguments: torch.Tensor) -> str:
        return f"{moved / do_bench(lambda: call(*arguments), return_mode='median') / bytes_per_millisecond:.2f}"

    formats: dict[str, Callable[[torch.Tensor], Parts]] = {
        "MXFP8": functools.partial(to_mx, top=8, encode=as_fp8),
        "fp8 in 1 x 128": to_fp8_in_128,
        "MXFP4": functools.partial(to_mx, top=2, encode=as_fp4),
        "NVFP4": to_nvfp4,
    }
    print(f"PyTorch {torch.__version__}, eager / compiled")
    for name, quantize in formats.items():
        moved = x.nbytes + sum(part.nbytes for part in quantize(x))
        compiled = torch.compile(quantize, dynamic=False)
        print(f"bfloat16 to {name}: {share(moved, quantize, x)} / {share(moved, compiled, x)}")
    print("compare bfloat16:", share(2 * x.nbytes, torch.testing.assert_close, x, y))


if __name__ == "__main__":
    main()
