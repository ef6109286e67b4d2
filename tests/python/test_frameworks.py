"""PyTorch and JAX, where they are installed."""

import concurrent.futures
import subprocess
import sys

import numpy as np
import pytest
import weft

torch = pytest.importorskip("torch")
ON_GPU = weft.platform != "host" and torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
needs_gpu = pytest.mark.skipif(not ON_GPU, reason="needs a GPU")


@pytest.mark.parametrize("imports", ["weft, torch", "torch, weft"])
def test_it_loads_before_and_after_pytorch(imports):
    code = f"import {imports}; x = torch.ones(3, device='{DEVICE}'); assert not weft.compare(x, -x)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("function", "trials"),
    [
        (lambda x, y: x * torch.nn.functional.softplus(y).tanh() - x**3 / 4, 3),
        (lambda x, y: (1 - 4 * x).relu() + y, 5),
        (lambda x, y: x.mul_(2).relu_() + y, 5),
        (lambda x, y: torch.div(x, 0.25, rounding_mode="floor") * y, 5),
        (lambda x, y: torch.nn.functional.softplus(x, 1, 0.25) + y, 5),
        (lambda x, y: x * float(np.zeros(1)[0] + 2) + y, 6),
        (lambda x, y: x - y.as_strided(y.shape, y.stride(), 0), 6),
        (lambda x, y: x.flip(-1).flip(-1) * y, 6),
    ],
)
def test_a_large_transform_has_the_bounds_of_a_small_one_in_fewer_trials(function, trials):
    x, y = torch.randn(2, 600, 512, device=DEVICE).bfloat16()
    counts = []
    large = weft.reference_transform(lambda a, b: counts.append(len(a)) or function(a, b), x, y)
    small = weft.reference_transform(function, x[:40], y[:40])
    assert sum(counts) == trials
    torch.testing.assert_close(torch.from_dlpack(large.values)[:40], torch.from_dlpack(small.values))
    torch.testing.assert_close(
        torch.from_dlpack(large.bounds)[:40], torch.from_dlpack(small.bounds), rtol=1e-3, atol=1e-12
    )


@pytest.mark.parametrize(("taken", "step"), [("float32", 2**-23), ("bfloat16", 2**-15)])
def test_a_large_transform_allows_for_errors_beside_a_turning_point(taken, step):
    precision = weft.Precision(input=taken)
    x = (1 + torch.arange(-256, 256, device=DEVICE) * step).repeat(600, 1)
    large, small = (weft.reference_transform(lambda a: (a - 1) ** 2, rows, precision=precision) for rows in (x, x[:1]))
    assert torch.equal(torch.from_dlpack(large.bounds)[:1], torch.from_dlpack(small.bounds))


class ByAddress:
    """As Triton takes a tensor."""

    def __init__(self, tensor):
        self.__array_interface__ = {"shape": tuple(tensor.shape), "typestr": "<f8", "data": (tensor.data_ptr(), False)}


def unseen(tensor):
    """Takes a tensor so that neither a mode of PyTorch's nor a profiler learns of it."""
    with concurrent.futures.ThreadPoolExecutor() as other:
        return other.submit(tensor.numpy).result()


def accumulated_in_place(tensor, lend):
    array = lend(tensor)
    array[:] = array.cumsum(-1)
    return tensor


@pytest.mark.parametrize(
    "function",
    [
        lambda x: accumulated_in_place(2 * x, np.from_dlpack),
        lambda x: accumulated_in_place(2 * x, np.asarray) + 1,
        lambda x: accumulated_in_place(2 * x, lambda y: np.asarray(ByAddress(y))),
        lambda x: accumulated_in_place(2 * x, unseen) + 1,
        lambda x: 2 * accumulated_in_place(x, unseen),
        lambda x: x - unseen(2 * x).mean(),
        lambda x: x * x - x.mean(-1, keepdim=True),
        lambda x: torch.from_dlpack(np.from_dlpack(x).cumsum(-1)),
        lambda x: 2 * torch.from_dlpack(np.from_dlpack(x).cumsum(-1)),
    ],
)
def test_a_large_transform_must_be_elementwise_too(function):
    with pytest.raises(ValueError, match="not elementwise"):
        weft.reference_transform(function, torch.randn(600, 512).bfloat16())


def test_a_large_transform_that_fails_under_watch_is_called_again_on_fresh_operands():
    x = torch.randn(600, 512, device=DEVICE).bfloat16()
    failures = [RuntimeError("only once")]

    def doubled(a):
        a *= 2
        if failures:
            raise failures.pop()
        return a

    assert torch.equal(torch.from_dlpack(weft.reference_transform(doubled, x).values), 2 * x.double())
    with pytest.raises(RuntimeError, match="must match"):
        weft.reference_transform(lambda a: a + torch.ones(7, device=DEVICE), x)


def outcome(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except (AssertionError, TypeError, ValueError) as error:
        return type(error)
    return None


@pytest.mark.filterwarnings("ignore::weft.InconclusiveWarning")
def test_assert_close_agrees_with_pytorch(random):
    types = [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64, torch.int32, torch.bool]
    outcomes = []
    for _ in range(1500):
        dtype, device = random.choice(types), random.choice(["cpu", DEVICE])
        expected = torch.tensor(random.normal(0, 10, random.integers(0, 4, random.integers(0, 4))), device=device)
        if dtype.is_floating_point and expected.numel() and random.random() < 0.3:
            expected.view(-1)[0] = random.choice([np.nan, np.inf, 0])
        actual = (expected * (1 + random.choice([0, 0, 1e-9, 1e-4, 0.04, 0.2]))).to(dtype)
        expected = expected.to(dtype)
        if random.random() < 0.3:
            changes = [lambda x: x.cpu(), lambda x: x[None], lambda x: x.to(torch.complex128), lambda x: x.conj()]
            changes += [
                lambda x: x.transpose(0, -1).contiguous().transpose(0, -1) if min(x.shape, default=0) > 1 else x
            ]
            actual = random.choice(changes)(actual)
        options = {name: random.random() < 0.5 for name in ["equal_nan", "check_device", "check_dtype", "check_stride"]}
        options |= random.choice([{}, {}, {}, {"rtol": 0, "atol": 0}, {"rtol": 0.06, "atol": 1e-3}, {"rtol": 1}])
        outcomes.append(outcome(torch.testing.assert_close, actual, expected, **options))
        assert outcome(weft.assert_close, actual, expected, **options) == outcomes[-1], (actual, expected, options)
    assert min(outcomes.count(kind) for kind in [None, AssertionError, ValueError]) > 100


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu", "bool"])
def test_each_type_goes_in_and_out_without_a_copy(name):
    own = weft.Tensor((4, 6), getattr(torch, name), DEVICE)
    lent = torch.from_dlpack(own)
    assert (lent.dtype, lent.data_ptr()) == (getattr(torch, name), own.data_ptr())
    weft.fill_random(lent.T, weft.UniformInteger(1, 1), 1)
    assert lent.float().sum() == 24


def test_packed_fp4_is_read_and_written_as_its_values():
    packed = torch.empty(2, 16, dtype=torch.float4_e2m1fn_x2, device=DEVICE)
    weft.copy_tensor(torch.tensor([0.5, -6.0]).repeat(2, 16), packed)
    assert (packed.view(torch.uint8) == 0xF1).all()
    values = torch.tensor([0.5, -6.0], device=DEVICE).repeat(2, 16)
    weft.assert_close(packed, values, check_dtype=False)
    weft.assert_close(packed, weft.reference_transform(torch.clone, values))
    with pytest.raises(AssertionError, match="shape"):
        weft.assert_close(packed, values[:, :16], check_dtype=False)
    scales = torch.full((2, 1), 2.0, device=DEVICE).to(torch.float8_e8m0fnu)
    assert weft.compare(weft.quantized_view(weft.mxfp4, (2, 32), packed, scales), torch.tensor([1, -12]).repeat(2, 16))


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_a_gradient_from_the_output_equals_that_of_autograd(random, name, axis):
    x, dy = torch.tensor(random.normal(0, 3, (2, 5, 33, 70)), device=DEVICE)
    y = getattr(torch, name)(x.requires_grad_(), axis)
    gradient = getattr(weft, f"reference_{name}_gradient")(dy, y.detach(), axis=axis)
    torch.testing.assert_close(torch.from_dlpack(gradient.values), *torch.autograd.grad(y, x, dy), rtol=0, atol=1e-11)


def test_a_gradient_is_judged_through_a_chain():
    x = torch.randn(8, 64, device=DEVICE, dtype=torch.bfloat16, requires_grad=True)
    upstream = torch.randn_like(x)
    torch.nn.functional.silu(x).backward(upstream)
    expected = weft.reference_activation_gradient(upstream, x, kind="silu")
    weft.assert_close(x.grad, expected)
    weft.assert_close(x.tanh().T, weft.reference_rearranged(weft.reference_transform(torch.tanh, x), torch.t))


@needs_gpu
def test_calls_come_in_the_order_of_the_callers_stream():
    x, ones = torch.zeros(1 << 20, device="cuda"), torch.ones(1 << 20, device="cuda")
    weft.assert_close(ones, ones)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        x += 1
        weft.assert_close(x, ones)
        torch.cuda._sleep(100_000_000)
        x += 1
        weft.fill_random(x, weft.UniformInteger(5, 5), 1)
        assert (x == 5).all()
        timing = weft.measure(lambda: torch.cuda._sleep(1_000_000), time_limit=0.05)
    assert timing.repeats >= 7 and not any("nothing" in warning for warning in timing.warnings)


def test_jax_arrays_go_in_and_out():
    jnp = pytest.importorskip("jax.numpy")
    for dtype in jnp.float32, jnp.bfloat16, jnp.float8_e4m3fn, jnp.float4_e2m1fn:
        x = jnp.array([[1, 2, 3, -4]], dtype)
        assert weft.compare(x, np.float32([[1, 2, 3, -4]]))
    own = weft.Tensor((4, 64), "bfloat16", DEVICE)
    weft.fill_random(own, weft.Normal(), 1)
    weft.assert_close(jnp.from_dlpack(own), own)
    with pytest.raises(ValueError, match="read-only"):
        weft.fill_random(x, weft.Normal(), 1)
