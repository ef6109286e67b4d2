"""`compare`, and `assert_close` on top of it."""

import contextvars
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Never

from weft import _exchange, _native, _options
from weft._native import Comparison, QuantizedTensor, Reference, Tensor
from weft._values import Bitwise, Bounds, NoWorseThan, TensorLike, Tolerance, WholeTensor

# PyTorch's relative and absolute tolerances. Its other types must be equal.
_DEFAULTS = {"float16": (1e-3, 1e-5), "bfloat16": (1.6e-2, 1e-5), "float32": (1.3e-6, 1e-5), "float64": (1e-7, 1e-7)}
_DEFAULTS |= {"complex64": _DEFAULTS["float32"], "complex128": _DEFAULTS["float64"]}
_NUMBERS = (bool, int, float)
_COLLECTIONS = (Mapping, Sequence)
_COMPOSITES = (Reference, QuantizedTensor)
_CRITERIA = (Bitwise, Bounds, NoWorseThan, Tolerance, WholeTensor)


class InconclusiveWarning(UserWarning):
    """A comparison passed, but under a named tolerance that zeros would have passed for all or many of the values."""


class UsualTolerance(Tolerance):
    """Takes the place of the types' default. Like that, and unlike one that the caller names, it excuses no large error."""


class MatchingNans:
    """NaN passes where NaN is expected, and any other criterion stays as it is."""


class Failure(NamedTuple):
    actual: Any
    expected: Any
    comparison: Comparison


# The pytest plugin puts a list here, to save a test's failures.
failures: contextvars.ContextVar[list[Failure] | None] = contextvars.ContextVar("failures", default=None)


def compare(actual: TensorLike, expected: TensorLike, *options: object) -> Any:
    """Compares two tensors of one shape. The result is true if they agree, and its `report` says where they do not.

    The options are `Tolerance`, `Bitwise`, `Bounds`, `Mask`, `NoWorseThan`, `WholeTensor`, `AxisNames` and `Shard`.
    It returns a `Comparison` or, for the codes of two quantized tensors, a `QuantizedComparison`.
    """
    result = _native.compare(actual, expected, *options)
    if isinstance(result, Comparison):
        if not result.conclusive:
            _warn(result)
        if not result.passed and (noted := failures.get()) is not None:
            noted.append(Failure(actual, expected, result))
    return result


def _warn(result: Comparison) -> None:
    warnings.warn(result.report, InconclusiveWarning, skip_file_prefixes=(__file__.rpartition("/")[0],))


def assert_close(
    actual: TensorLike,
    expected: TensorLike,
    *options: object,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
    **unknown: Never,
) -> None:
    """Takes the arguments of `torch.testing.assert_close`, and raises an `AssertionError` with weft's report.

    `expected` may also be a `Reference`. Its bounds then take the place of the default tolerances. Either side may be a
    number, which stands for a tensor full of it. The options are those of `compare`, such as `AxisNames`.
    """
    __tracebackhide__ = True
    if unknown:
        _options.refuse_unknown(unknown, list(assert_close.__kwdefaults__ or ()))
    if (rtol is None) != (atol is None):
        raise ValueError(f"{'rtol' if rtol is None else 'atol'} is missing: give both rtol and atol, or neither")
    for name, value in [("rtol", rtol), ("atol", atol)]:
        if value is not None and not hasattr(value, "__float__"):
            raise TypeError(f"{name} must be a number, not {type(value).__name__}")
        if value is not None and not value >= 0:
            raise ValueError(f"{name} must not be negative or NaN, but is {value}")
    checks = {"device": check_device, "dtype": check_dtype, "strides": check_stride}

    named: list[object] = [] if rtol is None or atol is None else [Tolerance(atol, rtol)]
    others = [*options, *([MatchingNans()] if equal_nan else [])]
    has_criterion = bool(named) or any(isinstance(option, _CRITERIA) for option in options)

    def fault_of(a: Any, e: Any) -> "str | None":  # or each call would build that type
        if isinstance(a, _COLLECTIONS) and not isinstance(a, str):
            return _fault_among(a, e, fault_of)
        has_number = type(a) in _NUMBERS or type(e) in _NUMBERS
        a, e = _like(a, e, "actual"), _like(e, a, "expected")
        if isinstance(a, QuantizedTensor) or isinstance(e, _COMPOSITES):
            a, e = _borrowed(a, "actual"), _borrowed(e, "expected")
            shapes = [x._value_shape if isinstance(x, Tensor) else x.shape for x in (a, e)]
            if shapes[0] != shapes[1]:
                return _differs("shape", *shapes)
            return _report_if_failed(compare(a, e, *named, *others))
        if not allow_subclasses and not has_number and type(a) is not type(e):
            raise TypeError(
                f"actual is a {type(a).__name__} and expected a {type(e).__name__}, and allow_subclasses is off"
            )
        if _exchange.library_of(a) == _exchange.library_of(e) == "torch":
            if check_layout and a.layout != e.layout:
                return _differs("layout", a.layout, e.layout)
            a, e = a.to_dense(), e.to_dense()
        a, e = _native.borrow(a, "actual"), _native.borrow(e, "expected")
        if a._value_shape != e._value_shape:
            return _differs("shape", a._value_shape, e._value_shape)
        for name, is_checked in checks.items():
            if is_checked and not has_number and getattr(a, name) != getattr(e, name):
                return _differs(name, getattr(a, name), getattr(e, name))
        return _report_if_failed(compare(a, e, *(named if has_criterion else [_usual_tolerance(a, e)]), *others))

    if (fault := fault_of(actual, expected)) is not None:
        raise AssertionError(fault if msg is None else msg(fault) if callable(msg) else msg)


def _like(value: Any, other: Any, name: str) -> Any:
    """Repeats a number to the other side's shape."""
    return _native.borrow(value, name)._repeated(getattr(other, "shape", ())) if type(value) in _NUMBERS else value


def _borrowed(value: Any, name: str) -> Any:
    return value if isinstance(value, _COMPOSITES) else _native.borrow(value, name)


def _usual_tolerance(*tensors: Tensor) -> UsualTolerance:
    relative, absolute = zip(*(_DEFAULTS.get(tensor.dtype, (0, 0)) for tensor in tensors), strict=True)
    return UsualTolerance(max(absolute), max(relative))


def _differs(name: str, actual: object, expected: object) -> str:
    return f"actual has the {name} {actual}, but expected has {expected}"


def _report_if_failed(result: Any) -> str | None:
    return None if result.passed else str(result.report)


def _fault_among(actual: Any, expected: Any, fault_of: Callable[[Any, Any], str | None]) -> str | None:
    """Compares two mappings or two sequences, item by item."""
    is_mapping = isinstance(actual, Mapping)
    if not isinstance(expected, Mapping if is_mapping else Sequence):
        raise TypeError(f"actual is a {type(actual).__name__}, but expected is a {type(expected).__name__}")
    own, wanted = (list(side) if is_mapping else list(range(len(side))) for side in (actual, expected))
    if set(own) != set(wanted):
        return _differs("keys", own, wanted) if is_mapping else _differs("length", len(own), len(wanted))
    return next((f"item {key!r}: {fault}" for key in own if (fault := fault_of(actual[key], expected[key]))), None)
