"""Narrow formats and orders of summation, simulated in float64. Each sum runs along the last axis."""

from collections.abc import Callable

import numpy as np
from numpy_references import Array

Adder = Callable[[Array], Array]

# The digits, and the exponent of the least normal value.
FORMATS = {"float32": (24, -126), "tf32": (11, -126), "float16": (11, -14), "bfloat16": (8, -126)}
FORMATS |= {"float8_e4m3": (4, -6), "int8": (53, 52), "int32": (53, 52)}


def rounded(x: Array, name: str, rounding: Callable[[Array], Array] = np.rint) -> Array:
    digits, least = FORMATS[name]
    step = np.maximum(np.frexp(x)[1], least + 1) - digits
    return np.ldexp(rounding(np.ldexp(x, -step)), step)


def in_steps(terms: Array, size: int) -> Array:
    """Splits the last axis into steps of that size, with zeros at the end."""
    padded = np.pad(terms, [(0, 0)] * (terms.ndim - 1) + [(0, -terms.shape[-1] % size)])
    return padded.reshape(*terms.shape[:-1], -1, size)


def in_turn(terms: Array, name: str = "float32") -> Array:
    if name == "float32":
        return np.cumsum(terms.astype(np.float32), -1)[..., -1].astype(np.float64)
    total = np.zeros(terms.shape[:-1])
    for term in np.moveaxis(terms, -1, 0):
        total = rounded(total + term, name)
    return total


def pairwise(terms: Array, name: str = "float32") -> Array:
    while terms.shape[-1] > 1:
        terms = rounded(in_steps(terms, 2).sum(-1), name)
    return terms[..., 0]


def by_lanes(terms: Array, name: str = "float32") -> Array:
    return pairwise(in_turn(in_steps(terms, 32).swapaxes(-1, -2), name), name)


def in_blocks(terms: Array, name: str = "float32") -> Array:
    return in_turn(in_turn(in_steps(terms, 128), name), name)


def on_matrix_unit(terms: Array, step: int = 8, aligned_digits: int = 26, kept_digits: int = 24) -> Array:
    """Each step cuts the sum and its new terms below the largest of them, adds them, and cuts the result."""
    total = np.zeros(terms.shape[:-1])
    for block in np.moveaxis(in_steps(terms, step), -2, 0):
        parts = np.concatenate([total[..., None], block], -1)
        grid = np.ldexp(1.0, np.frexp(np.abs(parts).max(-1, keepdims=True))[1] - aligned_digits)
        mantissa, exponent = np.frexp((np.trunc(parts / grid) * grid).sum(-1))
        total = np.ldexp(np.trunc(np.ldexp(mantissa, kept_digits)), exponent - kept_digits)
    return total


ORDERS: dict[str, Adder] = {"in turn": in_turn, "pairwise": pairwise, "by lanes": by_lanes, "in blocks": in_blocks}
