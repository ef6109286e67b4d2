"""Operands that are the same on every machine."""

import hashlib

import numpy as np

FORMATS = {"f16": (5, 10), "bf16": (8, 7), "f32": (8, 23), "tf32": (8, 23), "f64": (11, 52)}


def random_bits(spelling, count):
    """The same with any NumPy."""
    return np.frombuffer(hashlib.shake_128(spelling.encode()).digest(8 * count), np.uint64)


def drawn_floats(bits, choice, exponent_bits, fraction_bits, are_tame):
    """Values of any size, near 1 with few bits so that ties occur, near the limits of integers, and special ones."""
    bias, top = 2 ** (exponent_bits - 1) - 1, 2**exponent_bits - 1
    kind = np.where(are_tame, 0, choice % 8)
    spread = (choice >> 8).astype(np.int64)
    exponents = np.select(
        [kind < 4, kind == 4, kind == 5, kind == 6],
        [bias - 4 + spread % 9, bias - 28 + spread % 95, spread % 3 * top // 2 * (spread % 5 > 0), spread % 4],
        spread % (top + 1),
    )
    fractions = bits % 2**fraction_bits
    dropped = (choice >> 40) % (fraction_bits + 1) * ((choice >> 50) % 2)
    fractions = np.where((kind == 5) & ((choice >> 52) % 2 == 0), 0, fractions >> dropped << dropped).astype(np.uint64)
    return (bits >> 63 << exponent_bits | np.clip(exponents, 0, top).astype(np.uint64)) << fraction_bits | fractions
