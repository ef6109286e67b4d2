"""The tensors on which a function runs, and what is known of their values."""

import dataclasses
from typing import Any

import torch

from weft._function import private


@dataclasses.dataclass
class Facts:
    """They belong to a storage, so that a view shares them."""

    kept_in: Any = None  # the floating type in which a kernel would have these values, and so all finer ones
    is_noisy: bool = False  # a kernel's may differ from the exact ones
    branches: frozenset[int] = frozenset()  # those on which they depend
    is_reinterpreted: bool = False  # there is a view of another type, which is a copy here


def facts_of(wide: torch.Tensor) -> Facts:
    facts: Facts = vars(wide.untyped_storage()).setdefault("weft_facts", Facts())
    return facts


def is_float(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().to(torch.float64 if tensor.is_floating_point() else tensor.dtype, copy=True)


class Held(torch.Tensor):  # type: ignore[misc]
    """It tells the function and autograd that it has its own type. If that is a floating one, `wide` is float64."""

    __torch_function__ = private.no_torch_function
    wide: torch.Tensor
    slot: int
    tape: Any

    def __new__(cls, wide: torch.Tensor, dtype: torch.dtype, slot: int, tape: object) -> Any:
        self = private.make_wrapper(
            cls, wide.shape, wide.stride(), wide.storage_offset(), dtype=dtype, device=wide.device
        )
        self.wide, self.slot, self.tape = wide, slot, tape
        return self

    @classmethod
    def __torch_dispatch__(cls, operation: Any, _types: object, arguments: Any = (), keywords: Any = None) -> Any:
        """One that the function has kept, as in a cache, then serves as a plain tensor."""
        arguments, keywords = private.tree_map_only(Held, Held.plain, (arguments, keywords or {}))
        return operation(*arguments, **keywords)

    def plain(self) -> torch.Tensor:
        with private.outside_modes():
            return self.wide.to(self.dtype)

    def tolist(self) -> Any:
        self.tape.note_escape(facts_of(self.wide))
        with private.outside_modes():
            return self.wide.tolist()

    def numpy(self, **_: object) -> Any:
        if self.is_floating_point():
            raise NotImplementedError("weft.reference cannot follow floats through NumPy: keep to PyTorch")
        self.tape.note_escape(facts_of(self.wide))
        with private.outside_modes():
            return self.wide.cpu().numpy().copy()

    def data_ptr(self) -> int:
        raise NotImplementedError(
            "weft.reference takes a function of PyTorch's operations, which launches no kernel itself"
        )

    def __repr__(self, **_: object) -> str:
        with private.outside_modes():
            return repr(self.plain())
