"""weft loads a big-endian file of more than 4 GiB and saves it again. Marks on both sides of each limit must survive."""

import pathlib
import subprocess
import sys
import tempfile

import numpy as np

SHAPE = (2**15 + 1, 2**16 + 1)
MARKS = [0, 2**30 - 1, 2**30, 2**31 - 1, 2**31, SHAPE[0] * SHAPE[1] - 1]

with tempfile.TemporaryDirectory(dir=".") as folder:  # the system's folder may be a small one in memory
    path = pathlib.Path(folder, "large.npy")
    sparse = np.lib.format.open_memmap(path, "w+", ">u2", SHAPE)
    sparse.flat[MARKS] = range(1, 7)
    del sparse
    subprocess.run([sys.argv[1], path], check=True)
    back = np.load(path, mmap_mode="r")
    assert back.shape == SHAPE and back.dtype == "<u2"
    assert list(back.flat[MARKS]) == list(range(1, 7)) and np.count_nonzero(back) == 6
