"""The extension beside Python's threads, forks and signals, other users of memory, and other readers of DLPack."""

import subprocess
import sys
import textwrap

import ml_dtypes
import numpy as np
import pytest
import weft

BUSY_THREADS = """
import os, signal, threading, time, numpy, weft
x = numpy.ones((96, 96), "f")
def work():
    while True:
        weft.compare(x, weft.reference_gemm(x, x))
for _ in range(3):
    threading.Thread(target=work, daemon=True).start()
time.sleep(0.1)
"""


def run(*parts):
    script = "".join(map(textwrap.dedent, parts))
    finished = subprocess.run([sys.executable, "-c", script], timeout=120, check=False, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr


def test_python_exits_while_daemon_threads_are_in_weft():
    for _ in range(3):
        run(BUSY_THREADS)


def test_a_child_works_whatever_other_threads_did_at_the_fork():
    run(
        BUSY_THREADS,
        """
        for _ in range(100):
            if (child := os.fork()) == 0:
                signal.alarm(20)
                os._exit(weft.reference_gemm(x, x).shape != x.shape)
            assert os.waitpid(child, 0)[1] == 0
        """,
    )


def test_a_signal_stops_a_reference_before_its_end():
    run("""
        import signal, numpy, weft
        calls = []
        def count(*_):
            calls.append(None)
            if len(calls) == 2:  # the first might have waited for the call's end
                raise KeyboardInterrupt
            signal.setitimer(signal.ITIMER_REAL, 0.01)
        signal.signal(signal.SIGALRM, count)
        x = numpy.ones((3000, 3000), "f")
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.02)
            weft.reference_gemm(x, x)
        except KeyboardInterrupt:
            pass
        else:
            raise AssertionError
        """)


def test_a_subclass_that_skips_the_guards_is_refused():
    class Unguarded(weft.GuardedTensor):
        def __init__(self):
            weft.Tensor.__init__(self, [4])

    with pytest.raises(TypeError, match="no guards"):
        Unguarded().check_guards()


class Unversioned:
    def __init__(self, tensor):
        self.tensor, self.__dlpack_device__ = tensor, tensor.__dlpack_device__

    def __dlpack__(self, stream=None):
        return self.tensor.__dlpack__(stream=stream)


def test_what_a_capsule_cannot_say_is_not_lent():
    codes = np.zeros((1, 16), np.uint8)
    codes.flags.writeable = False
    lent = weft.quantized_view(weft.mxfp4, (1, 32), codes, np.zeros((1, 1), np.uint8)).codes
    assert not np.from_dlpack(lent).flags.writeable
    for tensor in lent, weft.to_host(np.ones(4, ml_dtypes.float4_e2m1fn)):
        with pytest.raises(ValueError, match="DLPack before 1.0"):
            weft.to_host(Unversioned(tensor))


def test_a_consumer_can_ask_for_a_copy(device):
    tensor = weft.Tensor([3], device=device)
    weft.copy_tensor(np.ones(3), tensor)
    np.from_dlpack(tensor, device="cpu", copy=True)[:] = 2
    assert (np.asarray(tensor) == 1).all()


def test_a_copy_is_not_written_in_place_of_the_tensor():
    class Copying(Unversioned):
        def __dlpack__(self, **options):
            return self.tensor.__dlpack__(**options, copy=True)

    with pytest.raises(ValueError, match="only a copy"):
        weft.fill_random(Copying(np.zeros(4)), weft.Normal(), 1)


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if weft.platform == "host" or not torch.cuda.is_available():
        pytest.skip("it needs a real GPU")
    return torch


def memory_beside_pytorch(torch):
    """What is free, or is idle in PyTorch's cache."""
    return torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()


@pytest.mark.parametrize("on_default_stream", [True, False])
def test_the_card_gets_its_memory_back(torch, on_default_stream):
    x = torch.ones(2**15, 8, device="cuda")
    weft.reference_gemm(x[:8], x[:8].T)
    free = memory_beside_pytorch(torch)
    with torch.cuda.stream(None if on_default_stream else torch.cuda.Stream()):
        weft.reference_gemm(x, x[: 2**12].T)
        assert free - memory_beside_pytorch(torch) <= 256 << 20
        with pytest.raises(MemoryError):
            weft.reference_gemm(x, x[:1].expand(free // 2**15 // 12, 8).T)
    assert free - memory_beside_pytorch(torch) <= 256 << 20
    torch.cuda.empty_cache()
    assert free - torch.cuda.mem_get_info()[0] <= 256 << 20


def test_large_blocks_come_from_pytorch_on_its_default_stream_alone(torch):
    if not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
        pytest.skip("this PyTorch does not lend its allocator")
    x = torch.ones(2**12, 8, device="cuda")
    before = torch.cuda.memory_allocated()
    expected = weft.reference_gemm(x, x.T)
    assert torch.cuda.memory_allocated() - before >= 20 << 24
    filler = torch.zeros(20 << 24, dtype=torch.uint8, device="cuda")  # must not take what the reference holds
    weft.assert_close(x @ x.T, expected)
    del expected, filler
    assert torch.cuda.memory_allocated() - before < 64 << 20  # cuBLAS keeps a workspace
    before = torch.cuda.memory_allocated()
    with torch.cuda.stream(torch.cuda.Stream()):
        expected = weft.reference_gemm(x, x.T)
    assert (torch.cuda.memory_allocated(), expected.shape) == (before, (2**12, 2**12))


def test_a_reference_fits_where_pytorch_caches_the_whole_card(torch):
    if not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
        pytest.skip("this PyTorch does not lend its allocator")
    x = torch.ones(2**14, 8, device="cuda")
    weft.reference_gemm(x[:8], x[:8].T)
    torch.empty(torch.cuda.mem_get_info()[0] - (1 << 30), dtype=torch.uint8, device="cuda")
    assert weft.reference_gemm(x, x.T).shape == (2**14, 2**14)
    torch.cuda.empty_cache()


def test_the_limit_of_idle_memory_can_be_set():
    usual = weft.keep_idle_memory(1 << 30)
    assert (usual, weft.keep_idle_memory(usual)) == (224 << 20, 1 << 30)
    with pytest.raises(ValueError, match="-1 bytes"):
        weft.keep_idle_memory(-1)


def test_memory_is_kept_up_to_that_limit(torch):
    weft.Tensor((1,), "float32", "cuda")
    free = torch.cuda.mem_get_info()[0]
    usual = weft.keep_idle_memory(4 << 30)
    weft.Tensor((2**29,), "float32", "cuda")
    assert free - torch.cuda.mem_get_info()[0] > 1 << 30
    weft.keep_idle_memory(usual)
    assert free - torch.cuda.mem_get_info()[0] <= 256 << 20


@pytest.mark.parametrize("written", ["actual", "reference"])
def test_a_call_on_wefts_own_tensors_waits_for_the_callers_stream(torch, written):
    expected = weft.reference_softmax(torch.ones(8, 8, device="cuda"))
    actual = weft.GuardedTensor("actual", (8, 8), "float32", "cuda")
    weft.copy_tensor(expected.values, actual)
    view = torch.from_dlpack(actual if written == "actual" else expected.values)
    view.add_(0)  # loading a kernel would wait for the device
    assert weft.compare(actual, expected)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        view.add_(1)
        assert not weft.compare(actual, expected)
