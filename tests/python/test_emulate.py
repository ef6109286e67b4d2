"""Triton's kernels on the PTX machine."""

import pathlib
import re
import signal
import subprocess
import sys
import threading

import pytest
import weft

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")

import triton.language as tl
import triton_kernels
from triton.language.extra import libdevice
from triton.tools.tensor_descriptor import TensorDescriptor

DIGESTS = dict(map(str.split, pathlib.Path(__file__).with_name("triton_digests.txt").read_text().splitlines()))


on_both_vendors = pytest.mark.parametrize("architecture", ["sm_90", "gfx942"])


@pytest.fixture
def architecture():
    return "sm_90"


@pytest.fixture(autouse=True)
def machine(architecture):
    with weft.emulate(architecture):
        yield


def line_of(text):
    lines = pathlib.Path(__file__).read_text().splitlines()
    return f"test_emulate.py:{next(number for number, line in enumerate(lines, 1) if line.strip().startswith(text))}"


def finding_of(launch):
    with pytest.raises(AssertionError) as caught:
        launch()
    return str(caught.value)


@pytest.mark.parametrize("name", triton_kernels.CASES)
def test_a_kernel_gives_the_bits_of_an_h100(name):
    assert triton_kernels.digest(name, "cpu") == DIGESTS[name]


@pytest.mark.parametrize("name", ["product_int8", "rows_sort", "norm_bfloat", "descriptors_of_the_host"])
def test_ampere_runs_its_own_code(name):
    with weft.emulate("sm_80"):
        assert triton.runtime.driver.active.get_current_target().arch == 80
        assert triton_kernels.digest(name, "cpu") == DIGESTS[name]


@pytest.mark.parametrize("name", sorted(triton_kernels.CASES.keys() - {"product_tf32x3", "product_two_blocks"}))
def test_amds_code_gives_the_same_values_but_for_rounding(name):
    expected = triton_kernels.results(name, "cpu")
    with weft.emulate("gfx942"):
        got = triton_kernels.results(name, "cpu")
    for own, other in zip(got, expected, strict=True):
        is_coarse = own.itemsize == 2 or name in ("product_e4m3", "product_e5m2", "product_tf32")
        assert (own - other).abs().max() <= (1e-2 if is_coarse else 1e-6) * other.abs().max()


@triton.jit
def number_programs(y):
    at = (tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)) * tl.num_programs(0) + tl.program_id(0)
    tl.store(y + at, at * tl.num_programs(2))


@on_both_vendors
def test_a_program_knows_its_grid():
    y = torch.zeros(30)
    number_programs[2, 3, 5](y)
    assert torch.equal(y, torch.arange(30.0) * 5)


@triton.jit
def put(pointer, value, mask):
    tl.store(pointer, value, mask)


@triton.jit
def double_rows(x, y, stride, loaded, stored):
    column = tl.arange(0, 128)
    place = tl.program_id(0) * stride + column
    row = tl.load(x + place, column < loaded)
    put(y + place, row * 2, column < stored)


@on_both_vendors
def test_a_missing_mask_names_the_lines_the_program_and_the_element():
    x, y = torch.ones(2, 3, 100)
    double_rows[(3,)](x, y, 100, 100, 100)
    assert (y == 2).all()
    text = finding_of(lambda: double_rows[(3,)](x, y, 100, 128, 100))
    assert "out of bounds: element (3, 0) of x, whose shape is (3, 100)" in text and "of program 2 reads" in text
    assert line_of("row = tl.load(x + place, column < loaded)") in text


@on_both_vendors
def test_a_store_past_a_slice_is_found_and_not_made():
    x, whole = torch.ones(3, 128), torch.zeros(3, 128)
    text = finding_of(lambda: double_rows[(3,)](x, whole[:, :100], 128, 128, 101))
    assert "element (0, 100) of y" in text and (whole[:, 100:] == 0).all()
    assert line_of("tl.store(pointer, value, mask)") in text and line_of("put(y + place") in text
    first, second = torch.zeros(200).chunk(2)
    assert "element 100 of y" in finding_of(lambda: double_rows[(1,)](second, first, 0, 100, 101))
    assert "the gap 1 past element 0 of y" in finding_of(lambda: double_rows[(1,)](x, first[::2], 0, 2, 2))


@on_both_vendors
def test_an_overlap_between_programs_is_a_race():
    x = torch.randn(3, 128)
    text = finding_of(lambda: double_rows[(3,)](x, x[:], 100, 128, 128))
    assert "race in global memory: element (0, 100) of x" in text and "program 0" in text and "program 1" in text
    text = finding_of(lambda: double_rows[(3,)](x, torch.zeros(3, 128), 100, 100, 128))
    assert "race in global memory: element (0, 100) of y" in text


@triton.jit
def add_under_lock(x, total, lock, ORDER: tl.constexpr, WAITS: tl.constexpr):
    column = tl.arange(0, 256)
    while tl.atomic_cas(lock, 0, 1, sem=ORDER) == 1:
        pass
    tl.store(total + column, tl.load(total + column) + tl.load(x + tl.program_id(0) * 256 + column))
    if WAITS:
        tl.debug_barrier()
    tl.atomic_xchg(lock, 0, sem=ORDER)


@on_both_vendors
def test_a_lock_needs_its_order_and_its_barrier():
    x, total, lock = torch.ones(6, 256), torch.zeros(256), torch.zeros(1, dtype=torch.int32)
    add_under_lock[(6,)](x, total, lock, "acq_rel", True)
    assert (total == 6).all()
    for order, waits in [("relaxed", True), ("acq_rel", False)]:
        assert "of total" in finding_of(lambda: add_under_lock[(6,)](x, total, lock, order, waits))  # noqa: B023
    assert "deadlock" in finding_of(lambda: add_under_lock[(6,)](x, total, lock + 1, "acq_rel", True))


@triton.jit
def count_up(counter, out, USES: tl.constexpr):
    count = tl.load(counter)
    tl.store(counter, count + 1)
    if USES:
        tl.store(out + tl.arange(0, 128), count)


@on_both_vendors
def test_a_load_that_every_wave_repeats_races_only_if_they_use_it():
    counter, out = torch.zeros(1), torch.zeros(128)
    count_up[(1,)](counter, out, False)
    assert counter == 1
    count_up[(1,)](counter, out, True, num_warps=1)
    assert "missing: a tl.debug_barrier()" in finding_of(lambda: count_up[(1,)](counter, out, True))


@triton.jit
def squash_in_place(x, count):
    for start in range(0, count, 8):
        at = x + start + tl.arange(0, 8)
        tl.store(at, libdevice.tanh(tl.load(at)))


@on_both_vendors
def test_a_library_may_branch_on_what_the_spare_waves_have_loaded():
    x = torch.linspace(-3, 3, 24)
    expected = x.tanh()
    squash_in_place[(1,)](x, 24)
    torch.testing.assert_close(x, expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8])
@on_both_vendors
def test_a_fresh_guarded_tensor_is_unwritten(dtype):
    guarded, y = weft.GuardedTensor("x", (2, 64), dtype), torch.zeros(2, 64, dtype=dtype)
    x = torch.from_dlpack(guarded)
    assert "uninitialised read: element (0, 0) of x" in finding_of(lambda: double_rows[(2,)](x, y, 64, 64, 64))
    double_rows[(2,)](torch.ones_like(y), x, 64, 64, 64)
    double_rows[(2,)](x, y, 64, 64, 64)
    assert (y == 4).all() and guarded.check_guards()


@pytest.mark.parametrize(("made_as", "used_as"), [(torch.uint8, torch.float32), (torch.float32, torch.float16)])
def test_a_workspace_is_unwritten_in_any_type(made_as, used_as):
    x = torch.from_dlpack(weft.GuardedTensor("x", (256,), made_as)).view(used_as)
    x[:8] = 1
    assert "uninitialised read: element 8 of x" in finding_of(lambda: double_rows[(1,)](x, x.clone(), 0, 64, 64))


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_an_unwritten_element_is_named_after_an_asynchronous_copy():
    x, y = torch.ones(2, 64, 256, dtype=torch.float16)
    unwritten = torch.from_dlpack(weft.GuardedTensor("b", x.shape, x.dtype))
    described = [TensorDescriptor.from_tensor(one, [64, 64]) for one in (x, unwritten, y)]
    assert re.search(
        r"uninitialised read: element \(\d+, \d+\) of",
        finding_of(lambda: triton_kernels.multiply_tiles[1, 1](*described, 256)),
    )


@triton.jit
def meet(counter):
    tl.atomic_add(counter, 1)
    while tl.atomic_add(counter, 0) < tl.num_programs(0):
        pass


@pytest.mark.parametrize("architecture", ["sm_80"])
def test_a_card_holds_its_own_number_of_programs():
    counter = torch.zeros(1, dtype=torch.int32)
    assert "holds 216 of the 217 blocks" in finding_of(lambda: meet[(217,)](counter, num_warps=32))


@triton.jit(debug=True)
def insist(x):
    tl.device_assert(tl.load(x + tl.arange(0, 64)) > 0, "not positive")


@on_both_vendors
def test_an_assertion_counts_only_if_it_fails():
    insist[(1,)](torch.ones(64))
    assert "assertion" in finding_of(lambda: insist[(1,)](torch.arange(64.0)))


@triton.jit
def copy_through_table(table, y):
    source = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    tl.store(y + tl.program_id(0) * 32 + tl.arange(0, 32), tl.load(source + tl.arange(0, 32)))


@on_both_vendors
def test_a_table_of_pointers_leads_to_live_tensors():
    parts, y = [torch.randn(32), torch.randn(32), torch.randn(31)], torch.zeros(3, 32)
    table = torch.tensor([part.data_ptr() for part in parts])
    copy_through_table[(2,)](table, y)
    assert torch.equal(y[:2], torch.stack(parts[:2]))
    assert "out of bounds" in finding_of(lambda: copy_through_table[(3,)](table, y))


@triton.autotune([triton.Config({"BLOCK": block}) for block in (32, 64, 128)], key=["count"], restore_value=["x"])
@triton.heuristics({"IS_EVEN": lambda arguments: arguments["count"] % 64 == 0})
@triton.jit
def add_block_size(x, count, BLOCK: tl.constexpr, IS_EVEN: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = None if IS_EVEN else at < count
    tl.store(x + at, tl.load(x + at, mask) + BLOCK, mask)


def tuned(count):
    x = torch.zeros(count)
    add_block_size[lambda meta: (triton.cdiv(count, meta["BLOCK"]),)](x, count)
    return x.unique().tolist()


@on_both_vendors
def test_every_configuration_is_checked_and_the_first_gives_the_results():
    assert tuned(100) == [32] and not add_block_size.cache
    for _ in range(2):
        assert "with the configuration BLOCK: 128" in finding_of(lambda: tuned(192))
    with weft.emulate("sm_90", autotune="first"):
        assert tuned(192) == [32]
    assert [tuned(100) for _ in weft.each_config()] == [[32], [64], [128]]


def test_tuning_spoils_a_tensor_that_is_not_restored():
    forgetful, x = triton.autotune(add_block_size.configs, key=[])(add_block_size.fn), torch.zeros(32)
    forgetful[(1,)](x, 32)
    assert (x != 32).all()
    forgetful[(1,)](x.zero_(), 32)
    assert (x == 32).all()


def test_a_function_on_fp8_allows_for_the_short_accumulator():
    a, b, c = *torch.randn(2, 64, 4096).to(torch.float8_e4m3fn), torch.zeros(64, 64)
    triton_kernels.product_kernel[1, 1](a, b, c, 64, 64, 4096, 64, None)
    expected = weft.reference(lambda a, b: a.float() @ b.float().T, a, b)
    weft.assert_close(c, expected)
    assert not weft.compare(c * 1.03, expected)


def test_a_tensor_that_was_never_moved_to_the_gpu_is_refused():
    with weft.emulate("sm_90", cuda_on_cpu=True):
        y = torch.from_dlpack(weft.GuardedTensor("y", (8,), torch.float32, "cuda"))
        for x in (torch.ones(8).cuda(), torch.ones(8).pin_memory(), torch.ones(8, pin_memory=True)):
            double_rows[(1,)](x, y, 0, 8, 8)
        with pytest.raises(ValueError, match="x is on the CPU"):
            double_rows[(1,)](torch.ones(8), y, 0, 8, 8)


def test_what_cannot_be_emulated_is_named(monkeypatch):
    with pytest.raises(ValueError, match="sm_80, sm_90, gfx942"), weft.emulate("sm_120"):
        pass
    monkeypatch.setattr(triton, "__version__", "4.1.0")
    with pytest.raises(RuntimeError, match="Triton 4.1.0"), weft.emulate("sm_90"):
        pass
    with pytest.raises(ValueError, match="grid"):
        double_rows[1, 70000](torch.ones(1), torch.ones(1), 0, 1, 1)


@triton.jit
def spin(x, turns):
    value = tl.load(x)
    for _ in range(turns):
        value = value * 0.5 + 1
    tl.store(x, value)


def test_a_long_launch_shows_progress_and_stops_on_ctrl_c(monkeypatch, capsys, request):
    from weft import _launching

    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    x = torch.zeros(1)
    spin[(1,)](x, 3)
    spin.warmup(x, 2**40 + 1, grid=(1,))
    monkeypatch.setattr(_launching, "_QUIET_SECONDS", 0)
    timer = threading.Timer(
        0.5, signal.pthread_kill, [threading.main_thread().ident, signal.SIGINT]
    )  # it needs the GIL
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        spin[(1,)](x, 2**40 + 1)
    assert "weft: spin is at" in capsys.readouterr().err
    spin[(1,)](x, 99)
    assert x == 2


SUITE = """
import torch, triton, triton.language as tl

@triton.autotune([triton.Config({"BLOCK": 64}), triton.Config({"BLOCK": 128})], key=[])
@triton.jit
def square(x, y, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at, at < count) * tl.load(x + at, at < count), at < min(count, 6400 // BLOCK))

class Square(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        y = torch.empty_like(x)
        with torch.cuda.device(x.device):
            square[(2,)](x, y, x.numel())
        return y

    @staticmethod
    def backward(context, gradient):
        assert gradient.is_cuda
        return gradient * context.saved_tensors[0] * torch.full((1,), 2, device=gradient.device)

def test_values():
    x = torch.randn(100, device="cuda", generator=torch.Generator("cuda"), requires_grad=True)
    y = Square.apply(x.to("cuda"))
    y.sum().backward()
    torch.testing.assert_close([y, x.grad], [x * x, 2 * x])

def test_moves_copy_as_on_a_card():
    host = torch.ones(3)
    on_gpu = host.cuda().mul_(2)
    assert host.sum() == 3 and not host.is_cuda and on_gpu.device == torch.device("cuda:0") and on_gpu.cuda() is on_gpu
    assert on_gpu.cpu().device.type == "cpu" and torch.nn.Linear(3, 3).to("cuda")(on_gpu).is_cuda
    with torch.autocast("cuda"):
        assert (on_gpu[None] @ on_gpu[:, None]).dtype == torch.float16
"""


def test_the_plugin_emulates_a_suite_that_was_written_for_a_card(tmp_path):
    (tmp_path / "conftest.py").write_text("import torch\nassert torch.cuda.get_device_capability() == (8, 0)")
    (tmp_path / "test_suite.py").write_text(SUITE)

    def run(*options):
        command = [sys.executable, "-m", "pytest", "--weft-emulate", "sm_80", *options]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False).stdout

    assert " 2 passed" in run()
    output = run("--weft-autotune", "each")
    assert "1 failed, 1 passed" in output and "square runs with BLOCK: 128" in output
