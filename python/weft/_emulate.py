"""`emulate`, which runs Triton's kernels on the PTX machine."""

import contextlib
import dataclasses
import importlib
from collections.abc import Generator, Iterator
from typing import Literal

TRITON_VERSIONS = ("3.4", "3.5", "3.6")


@dataclasses.dataclass(frozen=True)
class Card:
    name: str
    capability: tuple[int, int]
    shared_bytes: int  # the most for one block
    multiprocessors: int
    amd_architecture: str = ""

    @property
    def shared_bytes_per_multiprocessor(self) -> int:
        return self.shared_bytes + 1024  # the machine keeps that much in front of each block's

    @property
    def wave(self) -> int:
        return 64 if self.amd_architecture else 32


CARDS = {
    "sm_80": Card("NVIDIA A100", (8, 0), 163 << 10, 108),
    "sm_90": Card("NVIDIA H100", (9, 0), 227 << 10, 132),
    "gfx942": Card("AMD Instinct MI300X", (9, 4), 64 << 10, 304, "gfx942"),
}


@dataclasses.dataclass(eq=False)
class Sweep:
    """The state of a loop over `each_config`."""

    index: int = 0
    most_configs: int = 1
    chosen: dict[str, str] = dataclasses.field(default_factory=dict)  # by kernel


sweeps: list[Sweep] = []


@contextlib.contextmanager
def emulate(
    architecture: Literal["sm_80", "sm_90", "gfx942"],
    *,
    autotune: Literal["check", "first"] = "check",
    cuda_on_cpu: bool = False,
) -> Iterator[None]:
    """Within it, Triton's kernels run on CPU tensors, under the checker. A finding is an `AssertionError`.

    An autotuned kernel gives the results of its first configuration that fits. With `"check"`, all the others run under
    the checker too, once for each shape. With `cuda_on_cpu`, PyTorch has one GPU, whose tensors lie on the CPU.
    """
    if architecture not in CARDS:
        raise ValueError(f"weft emulates {', '.join(CARDS)}, not {architecture!r}")
    if autotune not in ("check", "first"):
        raise ValueError(f"autotune must be 'check' or 'first', not {autotune!r}")
    version = importlib.import_module("triton").__version__
    if ".".join(version.split(".")[:2]) not in TRITON_VERSIONS:
        raise RuntimeError(f"weft does not know Triton {version}. It emulates {', '.join(TRITON_VERSIONS)}")

    from unittest import mock

    from weft import _triton_arguments, _triton_autotuning, _triton_driver

    with contextlib.ExitStack() as stack:
        if cuda_on_cpu:
            from weft import _cuda_on_cpu

            stack.enter_context(_cuda_on_cpu.redirected(CARDS[architecture]))
        check = _cuda_on_cpu.is_out_of_reach if cuda_on_cpu else lambda _: False
        stack.enter_context(mock.patch.object(_triton_arguments, "is_out_of_reach", check))
        stack.enter_context(_triton_driver.installed(CARDS[architecture]))
        stack.enter_context(_triton_autotuning.installed(checks_all=autotune == "check"))
        yield


def each_config() -> Generator[int, None, None]:
    """Within `emulate`, repeats a loop's body until each autotuned kernel in it has given its results in each
    configuration. Each turn prints those that it takes.
    """
    sweep = Sweep()
    sweeps.append(sweep)
    try:
        while sweep.index < sweep.most_configs:
            yield sweep.index
            sweep.index += 1
    finally:
        sweeps.remove(sweep)
