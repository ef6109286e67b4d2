"""Prints python/weft/_references.pyi, from the signatures of the extension that is installed."""

from weft._native import references

HEAD = """\
# Written by tools/reference_stubs.py.
from collections.abc import Sequence
from typing import Literal, overload

from weft._native import Reference
from weft._values import Precision, TensorLike
"""


def stubs() -> str:
    names = sorted(name for name in vars(references) if name.startswith("reference_"))
    text = f"{HEAD}\n__all__ = {names}\n"
    for name in names:
        overloads = getattr(references, name).__nb_signature__
        for signature, docstring, _ in overloads:
            text += f'\n{"@overload\n" * (len(overloads) > 1)}{signature}:\n    """{docstring}"""\n'
    return text


if __name__ == "__main__":
    print(stubs(), end="")
