"""A CUDA kernel on NumPy's arrays, as docs/guides/triton.md shows it."""

import os
import shutil

import numpy as np
import pytest
import weft

SOURCE = """
__global__ void scale(float* x, float factor, int count) {
  if (const int at = blockIdx.x * blockDim.x + threadIdx.x; at < count)
    x[at] *= factor;
}
"""


@pytest.mark.skipif(not shutil.which(os.environ.get("WEFT_NVCC", "nvcc")), reason="needs nvcc")
def test_scale():
    x = np.ones(100, np.float32)
    weft.RawKernel(SOURCE, "scale")((4,), (32,), (x, 2.5, len(x)))
    weft.assert_close(x, 2.5)
