"""The timer."""

import contextvars
import secrets
from collections.abc import Callable, Sequence
from typing import Any, TypedDict, Unpack

from weft import _exchange, _native
from weft._compare import failures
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


class _ResultCheck:
    """Calls a user's check, and returns None or the report of its failure."""

    def __init__(self, check: Callable[[], object], refresh: Callable[[Seed], object]) -> None:
        self._check, self._refresh, self._can_fail = check, refresh, False

    def __call__(self) -> str | None:
        if (result := self._check()) is not None:
            return _failure_of(result)
        self._can_fail = self._can_fail or contextvars.copy_context().run(self._raises_on_stale_results)
        if not self._can_fail:
            raise TypeError("check returns None, and raises nothing even on stale results: return its verdict")
        return None

    def _raises_on_stale_results(self) -> bool:
        failures.set(None)
        self._refresh(Seed(secrets.randbits(64)))
        try:
            self._check()
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException:  # noqa: BLE001, since pytest.fail raises no Exception
            return True
        return False


def _failure_of(verdict: Any) -> str | None:
    if isinstance(verdict, list | tuple) and verdict:
        return next((failure for one in verdict if (failure := _failure_of(one)) is not None), None)
    is_bool = _exchange.type_name(getattr(verdict, "dtype", type(verdict))) == "bool"
    if not is_bool and not isinstance(getattr(verdict, "passed", None), bool):
        raise TypeError(f"check must return a verdict, a bool or a list of them, not {verdict!r:.80}")
    is_proof = bool(verdict if is_bool else verdict.passed) and getattr(verdict, "conclusive", True)
    return None if is_proof else str(getattr(verdict, "report", ""))


def measure(call: Callable[[], object], *, device: object = _USUAL_DEVICE, **options: Unpack[TimerOptions]) -> Timing:
    """Times what `call()` queues on the current stream of PyTorch or CuPy, or else on the default stream.

    On the device "cpu" it times the call itself. A `check` returns a verdict or a list of them, or asserts and returns None.
    """
    stream = (
        0
        if str(device) == "cpu" or _native.platform == "host"
        else _exchange.current_stream(_exchange.device_number(device))
    )
    if callable(check := options.get("check")) and (refresh := options.get("refresh")):
        options["check"] = _ResultCheck(check, refresh)
    return _native.measure(call, device, stream, options)


def measure_ceiling(bytes: int, *, cold_cache: bool = False, device: object = _USUAL_DEVICE) -> Timing:
    """Times a plain copy that reads and writes so many bytes in all."""
    return _native.measure_ceiling(bytes, cold_cache, device)
