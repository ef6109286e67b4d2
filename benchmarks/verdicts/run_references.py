"""Runs weft's references through the program `references`."""

import pathlib
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy_references import Array

# The values of weft's enumerators, and the program's own codes for the formats that have a name.
NAMES = {"int8": 1, "int32": 3, "float16": 9, "bfloat16": 10, "float32": 11, "float64": 12, "float8_e4m3": 15}
NAMES |= {"max": 0, "average": 1, "average_with_padding": 2, "none": 0, "from_start": 1, "from_end": 2}
NAMES |= {"bool": 0, "silu": 0, "gelu": 1, "gelu_tanh": 2, "relu": 3}
NAMES |= {"sum": 1, "mean": 2}
NAMES |= {"nearest": 1, "toward_zero": 2, "tf32": -1, "hopper_fp8": -2}


class Result(NamedTuple):
    values: Array
    bounds: Array
    verdicts: Array  # for each of the argument `actuals`: whether it passed, and the share of the bound


def run_references(program: str, cases: Sequence[tuple[str, Mapping[str, Any]]]) -> list[Result]:
    """Takes pairs of a reference's name and its operands and options."""
    with tempfile.TemporaryDirectory() as root:
        folders = [pathlib.Path(root, str(number), name) for number, (name, _) in enumerate(cases)]
        for folder, (_, arguments) in zip(folders, cases, strict=True):
            folder.mkdir(parents=True)
            np.save(folder / "verdicts", np.zeros((0, 2)))
            for name, value in arguments.items():
                numbers = NAMES[value] if isinstance(value, str) else value
                np.save(folder / name, np.atleast_1d(np.asarray(numbers, dtype=np.float64)))
        subprocess.run([program, *folders], check=True)
        return [Result(*(np.load(folder / f"{part}.npy") for part in Result._fields)) for folder in folders]
