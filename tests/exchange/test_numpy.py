"""NumPy writes each file, weft loads it and saves it again, and NumPy must read the same values."""

import itertools
import pathlib
import subprocess
import sys
import tempfile

import numpy as np

TYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
random = np.random.default_rng(1)

with tempfile.TemporaryDirectory() as folder:
    arrays = []
    for code, byte_order, order, shape in itertools.product(TYPES, "<>", "CF", [(), (0, 3), (5, 7)]):
        values = random.uniform(0, 100, shape) * (random.integers(0, 2, shape) if code == "?" else 1)
        arrays.append(np.array(values * (1 - 2j) if code[0] == "c" else values, dtype=byte_order + code, order=order))
    for field in [("bfloat16", "<u2"), ("float8_e4m3fn", "u1"), ("float8_e5m2fnuz", "u1")]:
        arrays.append(np.arange(6, dtype=field[1]).reshape(2, 3).view([field]))

    paths = [pathlib.Path(folder, f"{number}.npy") for number in range(len(arrays))]
    for path, array, version in zip(paths, arrays, itertools.cycle([1, 2, 3, 2, 1])):
        with path.open("wb") as file:
            np.lib.format.write_array(file, array, version=(version, 0))
    subprocess.run([sys.argv[1], *paths], check=True)
    for path, array in zip(paths, arrays, strict=True):
        back = np.load(path)
        assert back.dtype == array.dtype.newbyteorder("=") and back.flags.c_contiguous, (array.dtype, back.dtype)
        assert np.array_equal(back, array), array.dtype
