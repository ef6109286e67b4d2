import numpy as np
import pytest
import weft


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    """Without a real GPU, "gpu" is the emulated one."""
    try:
        weft.Tensor([1], device=request.param)
    except RuntimeError as error:
        pytest.skip(str(error))
    return request.param


@pytest.fixture
def put(device):
    return lambda array: array if device == "cpu" else weft.to_device(array)


@pytest.fixture
def random():
    return np.random.default_rng(1)
