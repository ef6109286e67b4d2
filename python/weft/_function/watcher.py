"""Tells from the operations of a PyTorch function which trials `reference_transform` can do without."""

import enum
import sys
import weakref
from collections.abc import Callable, Sequence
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
_OWN_PACKAGES = sys.stdlib_module_names | {"torch"}
_SOFTPLUS_THRESHOLD = 20  # from which on its jump is lost in the rounding of `float`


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


class _Watcher(private.DispatchModeWithoutCompiler):
    """A tensor with an axis of trials must come from the operands by what this has seen, and by nothing else.

    NumPy, Triton or a C++ extension may change one unseen, but must first ask PyTorch for its address.
    """

    def __init__(self, operands: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self._shown = Shown.SMOOTH
        self._rank = operands[0].dim()
        # By identity. An alias tells whether a tensor was lent, even when that is gone.
        self._made: dict[int, tuple[weakref.ref[torch.Tensor], torch.Tensor]] = {}
        for operand in operands:
            self._follow(operand)

    def shown_by(self, result: object) -> Shown:
        self._check_made()
        return self._shown if id(result) in self._made else Shown.NOTHING

    def __torch_dispatch__(self, operation: Any, _types: object, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        self._check_made()
        is_foreign = any(self._has_trials(argument) and id(argument) not in self._made for argument in arguments)
        self._shown = Shown.NOTHING if is_foreign else min(self._shown, _shown_by(operation, arguments, keywords))
        if self._shown == Shown.NOTHING:
            self._give_up()
        result = operation(*arguments, **keywords)
        if self._shown != Shown.NOTHING and self._has_trials(result):
            self._follow(result)
        return result

    def notice_extensions(self, _frame: object, event: str, called: Any) -> None:
        """A profile function, for the calls that go around PyTorch's dispatcher."""
        if event == "c_call" and (called.__module__ or "torch").partition(".")[0] not in _OWN_PACKAGES:
            self._give_up()

    def _give_up(self) -> None:
        """Clears the marks, which several threads of a kernel on the CPU must not do at once."""
        self._shown = Shown.NOTHING
        for _, alias in self._made.values():
            alias.data_ptr()
        self._made.clear()

    def _has_trials(self, argument: object) -> bool:
        return isinstance(argument, torch.Tensor) and argument.dim() >= self._rank

    def _follow(self, tensor: torch.Tensor) -> None:
        private.forget_loans(tensor)
        self._made[id(tensor)] = weakref.ref(tensor), tensor.detach()

    def _check_made(self) -> None:
        for key, (reference, alias) in list(self._made.items()):
            tensor = reference()
            if private.was_lent(alias if tensor is None else tensor):
                self._shown = Shown.NOTHING
            if tensor is None:
                del self._made[key]


def empty_arguments(shape: list[int], device: int) -> torch.Tensor:
    return torch.empty(shape, dtype=torch.float64, device="cpu" if device < 0 else device)


def watch(function: Callable[..., object], stacked: torch.Tensor) -> tuple[object, Shown] | None:
    """Returns None if the function must be called again without: under a profiler, or if PyTorch raises an error.

    It refuses to clear a mark inside its own parallel loops.
    """
    if sys.getprofile() is not None:
        return None
    operands = [stacked[0], *(later.clone() for later in stacked[1:])]  # each starts its own storage, as if unwatched
    try:
        with _Watcher(operands) as watcher:
            sys.setprofile(watcher.notice_extensions)
            result = function(*operands)
    except RuntimeError:
        return None
    finally:
        sys.setprofile(None)
    return result, watcher.shown_by(result)
