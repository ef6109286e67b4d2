"""Launches a kernel on the PTX machine, and raises its findings. Importing this loads the machine."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import gc
import os
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from weft import _native

if not _native.can_run_machine:
    raise RuntimeError("weft's PTX machine needs a processor with AVX2 and FMA")

from weft import _machine

_QUIET_SECONDS = 5  # before a launch shows its progress
_SECONDS_BETWEEN_LINES = 30  # where the output is no terminal

# One thread at a time may use the machine.
lock = threading.RLock()
os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)

# The pytest plugin puts a copy of the real standard error here, since it captures the process's own.
progress_file: Any = None


class Argument(NamedTuple):
    """If it has a view, that one's address takes the place of the first eight bytes."""

    value: bytes
    view: _machine.View | None = None
    owner: object = None


@dataclasses.dataclass
class Configuration:
    grid: Sequence[int]
    block: Sequence[int]
    cluster: Sequence[int] | None = None
    shared_bytes: int = 0
    is_cooperative: bool = False
    keeps_results: bool = True
    is_triton: bool = False
    capacity: tuple[int, int] | None = None  # the multiprocessors and the shared bytes of each, if not an H100's


def load(ptx: str) -> _machine.Program:
    with lock:
        return _machine.Program(ptx)


def pointer_to(tensor: object, name: str) -> Argument:
    if isinstance(tensor, int | float):
        raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
    borrowed = _native.borrow(tensor, name)
    if borrowed.device != "cpu":
        raise ValueError(f"{name} is on {borrowed.device}, and the PTX machine takes tensors on the CPU")
    view = _machine.View(
        name,
        borrowed.data_ptr(),
        borrowed._element_bytes,
        borrowed.shape,
        borrowed.strides,
        borrowed._is_read_only,
        _native.unwritten_pattern(borrowed),
    )
    return Argument(bytes(8), view, borrowed)


class _LiveBuffers:
    """Finds the tensor behind an address that a kernel has read from memory, or got as an integer."""

    @functools.cached_property
    def _storages(self) -> list[Any]:
        if (torch := sys.modules.get("torch")) is None:
            return []
        plain = (torch.Tensor, torch.nn.Parameter)
        tensors = [one for one in gc.get_objects() if type(one) in plain and one.is_cpu and torch._C._has_storage(one)]
        return [tensor.untyped_storage() for tensor in tensors]

    def around(self, address: int) -> _machine.View | None:
        for storage in self._storages:
            if 0 <= address - storage.data_ptr() < storage.nbytes():
                name = f"the bytes of the tensor at {storage.data_ptr():#x}"
                return _machine.View(name, storage.data_ptr(), 1, [storage.nbytes()], [1], False, b"")
        return None


def launch(
    program: _machine.Program, symbol: str, arguments: Sequence[Argument], configuration: Configuration, note: str = ""
) -> None:
    """The machine works on another thread, so that this one can take Ctrl-C. The note ends any report."""
    __tracebackhide__ = True
    with lock, concurrent.futures.ThreadPoolExecutor(1) as worker:
        name = program.kernel_names()[symbol]
        pairs = [(argument.value, argument.view) for argument in arguments]
        try:
            running = _machine.Launch(program, symbol, pairs, _LiveBuffers().around, **vars(configuration))
        except ValueError as error:
            raise ValueError(f"{name} cannot be launched: {error}") from None
        try:
            findings = _wait_with_progress(worker.submit(running.run), running, name)
        finally:
            running.stop()
    if findings:
        raise AssertionError("\n\n".join(findings) + note)


def _wait_with_progress(result: concurrent.futures.Future[list[str]], running: _machine.Launch, name: str) -> list[str]:
    start = time.monotonic()
    if concurrent.futures.wait([result], _QUIET_SECONDS).done:
        return result.result()
    file = progress_file or sys.stderr
    with _erased_afterwards(file):
        while not result.done():
            line = f"weft: {name} is at {running.share_done():.0%} after {time.monotonic() - start:.0f} s"
            print(f"\0338{line}\033[K" if file.isatty() else f"{line}\n", end="", file=file, flush=True)
            concurrent.futures.wait([result], 1 if file.isatty() else _SECONDS_BETWEEN_LINES)
    return result.result()


@contextlib.contextmanager
def _erased_afterwards(file: Any) -> Iterator[None]:
    """Saves a terminal's cursor, and in the end clears the line from there."""
    print("\0337" if file.isatty() else "", end="", file=file)
    try:
        yield
    finally:
        print("\0338\033[K" if file.isatty() else "", end="", file=file, flush=True)
