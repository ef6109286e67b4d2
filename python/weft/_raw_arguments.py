"""Fits Python's values to the parameters of a kernel in PTX, which says only their types and sizes."""

import struct
import sys
from collections.abc import Sequence
from typing import Any

from weft._launching import Argument, pointer_to

_FLOAT_CODES = {4: "f", 8: "d"}


def convert(values: Sequence[object], parameters: Sequence[tuple[str, int]]) -> list[Argument]:
    if not isinstance(values, tuple | list):
        raise TypeError(f"args must be a tuple or a list, not {type(values).__name__}")
    if len(values) != len(parameters):
        raise TypeError(f"the kernel takes {len(parameters)} arguments, not {len(values)}")
    return [_convert(value, f"args[{index}]", *parameters[index]) for index, value in enumerate(values)]


def _convert(value: Any, name: str, kind: str, size: int) -> Argument:
    """A kind such as b32 may be an integer or a float, and b8 may be a structure."""
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.generic):
        is_mistaken = (kind[0], value.dtype.kind) in [("f", "i"), ("f", "u"), ("u", "f"), ("s", "f")]
        argument = None if is_mistaken else Argument(value.tobytes())
    elif isinstance(value, bytes):
        argument = Argument(value)
    elif isinstance(value, float) or (isinstance(value, int) and kind[0] == "f"):
        takes_float = kind[0] in "fb" and kind != "b8" and size in _FLOAT_CODES
        argument = Argument(struct.pack(_FLOAT_CODES[size], value)) if takes_float else None
    elif isinstance(value, int):
        fits = -(2 ** (8 * size - 1)) <= value < 2 ** (8 * size) and (kind != "b8" or size == 1)
        argument = Argument(value.to_bytes(size, "little", signed=value < 0)) if fits else None
    elif kind[0] == "f":
        argument = None
    else:
        argument = Argument(bytes(8)) if value is None else pointer_to(value, name)
    if argument is None or len(argument.value) != size:
        given = repr(value) if isinstance(value, int | float) else f"a {type(value).__name__}"
        raise TypeError(f"{name} is {given}, and the kernel takes {size} bytes of the type {kind} there")
    return argument
