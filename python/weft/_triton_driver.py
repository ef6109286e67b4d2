"""Stands in for Triton's driver."""

import contextlib
import contextvars
import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple
from unittest import mock

import triton
from triton.backends.compiler import GPUTarget

from weft import _exchange, _launching, _machine, _triton_arguments, _triton_backends
from weft._emulate import Card


class Purpose(NamedTuple):
    """What the autotuner wants of a launch."""

    runs: bool = True
    keeps_results: bool = True
    note: str = ""


purpose = contextvars.ContextVar("purpose", default=Purpose())  # noqa: B039 (it is immutable)


class _Function(NamedTuple):
    program: _machine.Program
    symbol: str
    card: Card


class _Launcher:
    def __init__(self, source: Any, metadata: Any) -> None:
        self._source, self._metadata = source, metadata

    def __call__(
        self, x: int, y: int, z: int, _stream: object, function: _Function, _packed: object, description: object,
        enter_hook: Any, exit_hook: Any, *values: object,
    ) -> None:  # fmt: skip
        __tracebackhide__ = True
        wanted, metadata = purpose.get(), self._metadata
        programs = [int(x), int(y), int(z)]
        if not all(0 <= length < 2**31 for length in programs):
            raise ValueError(f"{function.symbol} cannot be launched: its grid is {tuple(programs)}")
        if not wanted.runs or 0 in programs:
            return
        cluster = list(getattr(metadata, "cluster_dims", (metadata.num_ctas, 1, 1)))
        grid = [length * blocks for length, blocks in zip(programs, cluster, strict=True)]
        configuration = _launching.Configuration(
            grid,
            [metadata.num_warps * metadata.target.warp_size, 1, 1],
            cluster if metadata.num_ctas > 1 else None,
            metadata.shared,
            bool(metadata.launch_cooperative_grid),
            wanted.keeps_results,
            is_triton=True,
            capacity=(function.card.multiprocessors, function.card.shared_bytes_per_multiprocessor),
        )
        arguments = _triton_arguments.convert(self._source, metadata, values, math.prod(grid))
        if enter_hook is not None:
            enter_hook(description)
        _launching.launch(function.program, function.symbol, arguments, configuration, wanted.note)
        if exit_hook is not None:
            exit_hook(description)


class _Device(int):
    """Device 0, with a hash of its own: Triton caches by device, and must not mix two architectures or a real GPU."""

    card: Card

    def __hash__(self) -> int:
        return hash(self.card)


class _Driver:
    launcher_cls = _Launcher

    def __init__(self, card: Card) -> None:
        self._device = _Device(0)
        self._device.card = self._card = card
        self.utils = self

    def get_current_device(self) -> int:
        return self._device

    def set_current_device(self, _device: object) -> None:
        pass

    def get_current_stream(self, _device: object = None) -> int:
        return 0

    def get_device_capability(self, _device: object = None) -> tuple[int, int]:
        return self._card.capability

    def get_current_target(self) -> Any:
        major, minor = self._card.capability
        kind = ("hip", self._card.amd_architecture) if self._card.amd_architecture else ("cuda", 10 * major + minor)
        return GPUTarget(*kind, self._card.wave)

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cuda:0" if _exchange.is_cuda_on_cpu else "cpu")

    def get_device_properties(self, _device: object) -> dict[str, int | str]:
        return {
            "max_shared_mem": self._card.shared_bytes,
            "max_num_regs": 65536,
            "multiprocessor_count": self._card.multiprocessors,
            "warpSize": self._card.wave,
            "arch": self._card.amd_architecture,
            "max_threads_per_sm": 2048,
            "sm_clock_rate": _machine.kilohertz,
        }

    def load_binary(self, symbol: str, ptx: bytes, *_: object) -> tuple[object, _Function, int, int, int]:
        """PTX does not say how many registers a kernel takes. Programs divide by that count, so it is a plausible one."""
        program = _launching.load(ptx.decode())
        registers, spills, most_threads = 32, 0, 1024
        return program, _Function(program, symbol, self._card), registers, spills, most_threads

    def get_device_interface(self) -> None:
        raise RuntimeError("a kernel cannot be timed while weft emulates the GPU")

    get_benchmarker = get_empty_cache_for_benchmark = get_device_interface


@functools.cache
def _driver_for(card: Card) -> _Driver:
    return _Driver(card)


@contextlib.contextmanager
def installed(card: Card) -> Iterator[None]:
    if triton.knobs.runtime.interpret:
        raise RuntimeError("TRITON_INTERPRET is set, so Triton would compile no kernel for weft to run")
    configuration = triton.runtime.driver
    slot = "_active" if hasattr(configuration, "_active") else "active"  # the latter before 3.5
    with _triton_backends.installed(), mock.patch.dict(vars(configuration), {slot: _driver_for(card)}):
        yield
