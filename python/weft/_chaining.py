"""Steps of the user's own in a chain of references."""

from collections.abc import Callable
from typing import Any

from weft import _exchange, _native
from weft._native import Reference
from weft._values import Precision, TensorLike


def reference_transform(
    function: Callable[..., TensorLike],
    *operands: TensorLike,
    roundings: float | None = None,
    precision: Precision | None = None,
) -> Reference:
    """Applies an elementwise function, and carries the bounds through.

    It gets tensors of float64 in the operands' library, broadcast to one shape, with one more axis in front.
    """
    if not operands:
        raise TypeError("reference_transform needs operands")
    if not callable(function):
        raise TypeError(f"function must be callable, not {type(function).__name__}")
    return _native.transform(function, *operands, roundings=roundings, precision=precision)


def applied(function: Callable[..., TensorLike], arguments: list[Any], library: str) -> TensorLike:
    return function(*(_exchange.to_library(argument, library) for argument in arguments))


def reference_rearranged(reference: Reference, view_of: Callable[[Any], TensorLike]) -> Reference:
    """Slices, permutes or gathers a reference with its bounds.

    `view_of` is called on two tensors of its shape, in the library of its operands, and must only move elements,
    or pad with zeros.
    """
    if not isinstance(reference, Reference):
        raise TypeError(f"reference must be a Reference, not {type(reference).__name__}")
    return _native.rearranged(reference, lambda tensor, library: view_of(_exchange.to_library(tensor, library)))


def indexed(reference: Reference, index: Any) -> Reference:
    return reference_rearranged(reference, lambda tensor: tensor[index])


def reshaped(reference: Reference, *shape: Any) -> Reference:
    return reference_rearranged(reference, lambda tensor: tensor.reshape(*shape))


def permuted(reference: Reference, *axes: Any) -> Reference:
    order = tuple(axes[0]) if len(axes) == 1 and not isinstance(axes[0], int) else axes
    return reference_rearranged(reference, lambda one: (getattr(one, "permute", None) or one.transpose)(order))


def reversed_axes(reference: Reference) -> Reference:
    return permuted(reference, range(len(reference.shape))[::-1])


def swapped_last_axes(reference: Reference) -> Reference:
    return reference_rearranged(reference, lambda tensor: tensor.swapaxes(-1, -2))
