"""Runs weft's references through the program `references`."""

import pathlib
import subprocess
import tempfile

import numpy as np

# The values of weft's enumerators.
NAMES = {"float16": 9, "bfloat16": 10, "float32": 11, "float64": 12}
NAMES |= {"max": 0, "average": 1, "average_with_padding": 2, "none": 0, "from_start": 1, "from_end": 2}


def run_references(program, cases):
    """Takes pairs of a reference's name and its operands and options. Returns the values and the bounds of each."""
    with tempfile.TemporaryDirectory() as root:
        folders = [pathlib.Path(root, str(number), name) for number, (name, _) in enumerate(cases)]
        for folder, (_, arguments) in zip(folders, cases, strict=True):
            folder.mkdir(parents=True)
            for name, value in arguments.items():
                numbers = NAMES[value] if isinstance(value, str) else value
                np.save(folder / name, np.atleast_1d(np.asarray(numbers, dtype=np.float64)))
        subprocess.run([program, *folders], check=True)
        return [(np.load(folder / "values.npy"), np.load(folder / "bounds.npy")) for folder in folders]
