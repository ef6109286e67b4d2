"""Tells from the operations of a PyTorch function which trials `reference_transform` can do without."""

import enum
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


def _shown_by(operation: Any, arguments: Any, keywords: dict[str, Any]) -> Shown:
    name = operation.overloadpacket.__name__
    if torch.Tag.pointwise not in operation.tags and name != "scalar_tensor":
        return Shown.NOTHING
    last = arguments[-1]
    is_smooth = (
        name in _SMOOTH
        or (name == "softplus" and (len(arguments) < 3 or last >= _SOFTPLUS_THRESHOLD))
        or (name == "div" and isinstance(last, int | float) and keywords.get("rounding_mode") is None)
        or (name == "pow" and isinstance(last, int) and last >= 0)
    )
    return Shown.SMOOTH if is_smooth else Shown.ELEMENTWISE


class Watcher(private.TorchDispatchMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.shown = Shown.SMOOTH

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operation would import the compiler, which takes seconds

    def __torch_dispatch__(self, operation: Any, _types: object, arguments: Any = (), keywords: Any = None) -> Any:
        self.shown = min(self.shown, _shown_by(operation, arguments, keywords or {}))
        return operation(*arguments, **keywords or {})
