"""The timer."""

from collections.abc import Callable, Sequence
from typing import TypedDict, Unpack

from weft import _exchange, _native
from weft._native import Timing
from weft._values import DataType, NumberFormat, Seed, TensorLike

_USUAL_DEVICE = "cpu" if _native.platform == "host" else "gpu"


class TimerOptions(TypedDict, total=False):
    """The fields of `TimerOptions` and `TimerSteps` in C++. Times are in seconds."""

    bytes: int
    cold_cache: bool
    warm_up: int
    min_repeats: int
    stable_within: float
    time_limit: float
    flops: float
    arithmetic: DataType | NumberFormat
    peak_flops: float
    set_up: Callable[[], object]
    inputs: Sequence[TensorLike]
    refresh: Callable[[Seed], object]
    check: Callable[[], object]


def measure(call: Callable[[], object], *, device: object = _USUAL_DEVICE, **options: Unpack[TimerOptions]) -> Timing:
    """Times what `call()` queues on the current stream of PyTorch or CuPy, or else on the default stream.

    On the device "cpu" it times the call itself. A `check` returns a verdict, or asserts and returns None.
    """
    stream = 0 if str(device) == "cpu" or _native.platform == "host" else _exchange.current_stream(device)
    return _native.measure(call, device, stream, options)


def measure_ceiling(bytes: int, *, cold_cache: bool = False, device: object = _USUAL_DEVICE) -> Timing:
    """Times a plain copy that reads and writes so many bytes in all."""
    return _native.measure_ceiling(bytes, cold_cache, device)
