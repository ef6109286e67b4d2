"""Tells from the operations of a PyTorch function which trials `reference_transform` can do without."""

import enum
import weakref
from collections.abc import Sequence
from typing import Any

import torch

from weft._function import private


class Shown(enum.IntEnum):
    """As `BulkTransform::Shown` has them."""

    NOTHING = 0
    ELEMENTWISE = 1
    SMOOTH = 2


# These have no kink, jump, pole or end.
_SMOOTH_NAMES = (
    "add addcmul asinh atan cos cosh erf erfc exp exp2 expm1 gelu mish mul neg rsub sigmoid silu sin sinh sub tanh"
)
_SMOOTH = frozenset(_SMOOTH_NAMES.split())
_SOFTPLUS_THRESHOLD = 20  # from which on its jump is lost in the rounding of `float`
# Through these, a kernel that is not PyTorch's reaches a tensor's memory.
_LENDERS = frozenset({"__array__", "__cuda_array_interface__", "__dlpack__", "data_ptr", "numpy", "untyped_storage"})


def _shown_by(operation: Any, arguments: Any, keywords: dict[str, Any]) -> Shown:
    name = operation.overloadpacket.__name__
    is_elementwise = (
        torch.Tag.pointwise in operation.tags and name not in ("clone", "equal")
    ) or name == "scalar_tensor"
    if not is_elementwise or "out" in keywords:
        return Shown.NOTHING
    last = arguments[-1]
    is_smooth = (
        name in _SMOOTH
        or (name == "softplus" and (len(arguments) < 3 or last >= _SOFTPLUS_THRESHOLD))
        or (name == "div" and isinstance(last, int | float) and keywords.get("rounding_mode") is None)
        or (name == "pow" and isinstance(last, int) and last >= 0)
    )
    return Shown.SMOOTH if is_smooth else Shown.ELEMENTWISE


class LoanWatcher(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Notices a tensor lent to another library, which may change it in place where `Watcher` cannot see."""

    has_lent = False

    def __torch_function__(self, function: Any, _types: object, arguments: Any = (), keywords: Any = None) -> Any:
        is_property = isinstance(getattr(function, "__self__", None), property)
        self.has_lent |= getattr(function.__self__.fget if is_property else function, "__name__", "") in _LENDERS
        return function(*arguments, **(keywords or {}))


class Watcher(private.TorchDispatchMode):  # type: ignore[misc]
    """A tensor with an axis of trials must come from the operands by what it has seen, and not from another library."""

    def __init__(self, operands: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self._shown = Shown.SMOOTH
        self._operands = operands
        self._made: weakref.WeakValueDictionary[int, torch.Tensor] = weakref.WeakValueDictionary()

    def shown_by(self, result: object) -> Shown:
        return self._shown if id(result) in self._made else Shown.NOTHING

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operation would import the compiler, which takes seconds

    def __torch_dispatch__(self, operation: Any, _types: object, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        is_foreign = any(self._is_foreign(argument) for argument in arguments)
        self._shown = Shown.NOTHING if is_foreign else min(self._shown, _shown_by(operation, arguments, keywords))
        result = operation(*arguments, **keywords)
        if isinstance(result, torch.Tensor):
            self._made[id(result)] = result
        return result

    def _is_foreign(self, argument: object) -> bool:
        has_trials = isinstance(argument, torch.Tensor) and argument.dim() >= self._operands[0].dim()
        return has_trials and id(argument) not in self._made and all(argument is not own for own in self._operands)
