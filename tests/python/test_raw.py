"""CUDA sources and PTX, launched from Python."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import weft

SOURCE = """
__constant__ float offset;
struct Pair { int first; float second; };
extern "C" __global__ void saxpy(float a, const float* x, float* y, int count) {
  if (const int at = blockIdx.x * blockDim.x + threadIdx.x; at < count)
    y[at] += a * x[at] + offset;
}
namespace inner {
__global__ void reverse(int* data, bool waits) {
  extern __shared__ int staged[];
  staged[threadIdx.x] = data[threadIdx.x];
  if (waits) __syncthreads();
  data[threadIdx.x] = staged[blockDim.x - 1 - threadIdx.x];
}
}
template <class T, unsigned Factor> __global__ void fill(T* out, Pair pair, const T* absent) {
  *out = Factor * pair.first + pair.second + (absent == nullptr);
}
"""
PTX = """.version 8.0
.target sm_80
.address_size 64
.visible .entry put(.param .u64 base, .param .u64 offset) {
  .reg .b64 %rd<3>;
  ld.param.u64 %rd0, [base];
  ld.param.u64 %rd1, [offset];
  add.s64 %rd2, %rd0, %rd1;
  st.global.u16 [%rd2], 7;
  ret;
}
"""
needs_nvcc = pytest.mark.skipif(not shutil.which(os.environ.get("WEFT_NVCC", "nvcc")), reason="needs nvcc")


@pytest.fixture(scope="module")
def module():
    return weft.RawModule(code=SOURCE, name_expressions=["fill<double, 3>"])


@needs_nvcc
def test_a_source_runs_on_arrays_and_numbers(module):
    x, y = np.arange(100, dtype=np.float32), np.ones(100, np.float32)
    np.frombuffer(module.get_global("offset"), np.float32)[0] = 10
    module.get_function("saxpy")((4,), (32,), (2, x, y, np.int32(100)))
    assert (y == 2 * x + 11).all()
    out, pair = np.zeros(1), np.array((5, 0.5), "i4, f4")[()]
    module.get_function("fill<double, 3>")(1, 1, (out, pair, None))
    assert out == 16.5


@needs_nvcc
def test_findings_name_the_source_line(module):
    data, reverse = np.arange(64, dtype=np.int32), module.get_function("inner::reverse")
    reverse(1, 64, (data, True), shared_mem=256)
    assert data[0] == 63
    with pytest.raises(AssertionError, match=r"(?s)race in shared memory.* at source.cu:13"):
        reverse(1, 64, (data, False), shared_mem=256)
    data.flags.writeable = False
    with pytest.raises(AssertionError, match=r"write to a read-only tensor: element \d+ of args\[0\]"):
        reverse(1, 64, (data, True), shared_mem=256)


@needs_nvcc
def test_mistakes_are_named(module):
    x, saxpy = np.ones(4, np.float32), module.get_function("saxpy")
    for arguments in [
        (1, x, x),
        (1, x, x, 4.0),
        (np.float64(1), x, x, 4),
        (np.int32(1), x, x, 4),
        (1, x, x, 2**32),
        (x, x, x, 4),
    ]:
        with pytest.raises(TypeError, match="the kernel takes"):
            saxpy(1, 4, arguments)
    with pytest.raises(ValueError, match="more than 1024 threads"):
        saxpy(1, 2000, (1, x, x, 4))
    with pytest.raises(ValueError, match="no kernels are named 'axpy'.*saxpy"):
        module.get_function("axpy")
    with pytest.raises(ValueError, match=r"source.cu\(1\).*missing"):
        weft.RawKernel("__global__ void k() { missing(); }", "k")


def test_damaged_ptx_is_refused(tmp_path):
    with pytest.raises(ValueError, match="line"):
        weft.RawKernel(PTX.replace("offset) {", "offset {"), "put")
    path = tmp_path / "saved.ptx"
    path.write_bytes(PTX.replace("st.global", "st.globl").replace("\n", "\r\n").encode("utf-8-sig"))
    with pytest.raises(AssertionError, match="unknown to weft: st.globl"):
        weft.RawModule(path=path).get_function("put")(1, 1, (np.zeros(1), 0))


@pytest.mark.parametrize("seed", range(30))
def test_exactly_the_elements_of_a_view_are_in_bounds(seed):
    random, put = np.random.default_rng(seed), weft.RawKernel(PTX, "put")
    whole = np.zeros(random.integers(1, [5, 6, 900]), np.int16)
    cuts = tuple(slice(random.integers(length), None, random.choice([1, 1, 2, -1, -3])) for length in whole.shape)
    order = random.permutation(3)
    view, numbers = (one[cuts].transpose(order) for one in (whole, np.arange(whole.size).reshape(whole.shape)))
    for number in [*random.integers(-3, whole.size + 3, 20), *random.choice(numbers.ravel(), 5)]:
        whole[...] = 0
        try:
            put(1, 1, (view, 2 * int(number - numbers[0, 0, 0])))
            assert whole.flat[number] == 7
        except AssertionError as finding:
            assert "out of bounds" in str(finding) and number not in numbers and not whole.any()
        else:
            assert number in numbers


@needs_nvcc
def test_the_package_has_the_weft_command(tmp_path):
    source = tmp_path / "racy.cu"
    source.write_text(
        "__device__ int word; __global__ void mark() { word = threadIdx.x; }\n"
        "int main() { mark<<<1, 2>>>(); return cudaDeviceSynchronize(); }"
    )
    result = subprocess.run([sys.executable, "-m", "weft", "run", source], capture_output=True, text=True, check=False)
    assert result.returncode == 1 and "race in global memory" in result.stderr, result
