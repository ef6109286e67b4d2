"""CuPy, where it is installed."""

import numpy as np
import pytest
import weft

cupy = pytest.importorskip("cupy")
pytestmark = pytest.mark.skipif(weft.platform == "host", reason="needs a GPU")

STORE_LATE = """extern "C" __global__ void store_late(float* x, float value) {
  for (long long start = clock64(); clock64() - start < 50000000;) {}
  x[threadIdx.x] = value;
}"""


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64", "int8", "int64", "bool"])
def test_each_type_goes_in_and_out_without_a_copy(dtype):
    own = weft.Tensor((4, 6), getattr(cupy, dtype.replace("bool", "bool_")), "cuda")
    lent = cupy.from_dlpack(own)
    assert (lent.dtype, lent.data.ptr) == (dtype, own.data_ptr())
    values = np.arange(24).reshape(6, 4).astype(dtype)
    weft.copy_tensor(values, lent.T)
    assert (lent.get().T == values).all()
    weft.assert_close(lent, own)


def test_a_result_is_judged_by_a_reference(random):
    x = cupy.asarray(random.normal(size=(8, 64)).astype("float32"))
    weft.assert_close(cupy.maximum(x, 0), weft.reference_activation(x, kind="relu"))
    assert not weft.compare(x, weft.reference_activation(x, kind="relu"))


def test_calls_come_in_the_order_of_the_callers_stream():
    store_late = cupy.RawKernel(STORE_LATE, "store_late")
    x, ones = cupy.zeros(32, "float32"), cupy.asarray(np.ones(32, "float32"))
    weft.assert_close(ones, ones)
    with cupy.cuda.Stream(non_blocking=True):
        store_late((1,), (32,), (x, np.float32(1)))
        weft.assert_close(x, ones)
        timing = weft.measure(lambda: store_late((1,), (32,), (x, np.float32(1))), time_limit=0.3)
    assert not any("nothing" in warning for warning in timing.warnings)
