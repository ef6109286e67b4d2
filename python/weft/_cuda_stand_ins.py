"""What `torch.cuda` answers while its tensors lie on the CPU. All work is done when its call returns."""

import contextlib
import time
import types
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch

from weft._emulate import Card

_MEMORY_BYTES = 16 << 30
_HIP_VERSION = "6.4.0"  # libraries tell AMD's cards by there being one


def _returning(value: object) -> Callable[..., Any]:
    return lambda *_, **__: value


class _Scope(contextlib.nullcontext[None]):
    def __init__(self, *_: object, **__: object) -> None:
        super().__init__()


class _Event(_Scope):
    wait = synchronize = _returning(None)
    query = _returning(True)

    def record(self, _stream: object = None) -> None:
        self._seconds = time.perf_counter()

    def elapsed_time(self, end: "_Event") -> float:
        return 1000 * (end._seconds - self._seconds)


class _Stream(_Scope):
    cuda_stream = 0
    device = torch.device("cuda", 0)
    wait_stream = wait_event = synchronize = _returning(None)
    query = _returning(True)
    record_event = _returning(_Event())


def _on_cpu(device: Any) -> Any:
    return "cpu" if str(device).startswith("cuda") else device


_Generator = torch.Generator


class _GeneratorType(type(_Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _Generator)


class _CpuGenerator(_Generator, metaclass=_GeneratorType):  # type: ignore[misc, valid-type]
    def __new__(cls, device: object = "cpu") -> Any:
        return _Generator(_on_cpu(device))


def _answers(card: Card) -> dict[str, Any]:
    properties = types.SimpleNamespace(
        name=card.name,
        major=card.capability[0],
        minor=card.capability[1],
        total_memory=_MEMORY_BYTES,
        multi_processor_count=card.multiprocessors,
        max_threads_per_multi_processor=2048,
        max_threads_per_block=1024,
        regs_per_multiprocessor=65536,
        shared_memory_per_block=48 << 10,
        shared_memory_per_block_optin=card.shared_bytes,
        shared_memory_per_multiprocessor=card.shared_bytes_per_multiprocessor,
        L2_cache_size=50 << 20,
        warp_size=card.wave,
        gcnArchName=card.amd_architecture or card.name,
    )
    values = {
        "is_available": True,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "device_count": 1,
        "current_device": 0,
        "get_device_name": card.name,
        "get_device_capability": card.capability,
        "get_device_properties": properties,
        "mem_get_info": (_MEMORY_BYTES, _MEMORY_BYTES),
        "current_stream": _Stream(),
        "default_stream": _Stream(),
    }
    values |= dict.fromkeys(["memory_allocated", "max_memory_allocated", "memory_reserved"], 0)
    values |= dict.fromkeys(["init", "set_device", "set_stream", "synchronize", "empty_cache"])
    values |= dict.fromkeys(["reset_peak_memory_stats", "reset_max_memory_allocated"])
    return {name: _returning(value) for name, value in values.items()} | {
        "device": _Scope,
        "device_of": _Scope,
        "stream": _Scope,
        "Stream": _Stream,
        "Event": _Event,
        "manual_seed": torch.default_generator.manual_seed,
        "manual_seed_all": torch.default_generator.manual_seed,
        "get_rng_state": lambda *_: torch.get_rng_state(),
        "set_rng_state": lambda state, *_: torch.set_rng_state(state),
    }


def _autocast_patches() -> list[Any]:
    """The CPU's autocast takes the place of CUDA's, with CUDA's default type."""
    start, is_enabled, type_of = torch.autocast.__init__, torch.is_autocast_enabled, torch.get_autocast_dtype

    def start_on_cpu(self: object, device_type: str, dtype: object = None, *rest: object, **keywords: object) -> None:
        if device_type == "cuda" and dtype is None:
            dtype = type_of("cpu") if is_enabled("cpu") else torch.float16
        start(self, _on_cpu(device_type), dtype, *rest, **keywords)

    return [
        mock.patch.object(torch.autocast, "__init__", start_on_cpu),
        mock.patch.object(torch, "is_autocast_enabled", lambda device_type="cuda": is_enabled(_on_cpu(device_type))),
        mock.patch.object(torch, "get_autocast_dtype", lambda device_type: type_of(_on_cpu(device_type))),
        mock.patch.object(torch, "get_autocast_gpu_dtype", lambda: type_of("cpu")),
    ]


@contextlib.contextmanager
def installed(card: Card) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(torch.cuda, **_answers(card)))
        if card.amd_architecture:
            stack.enter_context(mock.patch.multiple(torch.version, hip=_HIP_VERSION, cuda=None))
        for patch in [mock.patch.object(torch, "Generator", _CpuGenerator), *_autocast_patches()]:
            stack.enter_context(patch)
        yield
