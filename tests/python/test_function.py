"""`weft.reference`."""

import functools
import sys

import numpy as np
import pytest
import weft
from arithmetic import on_matrix_unit

torch = pytest.importorskip("torch")
F = torch.nn.functional
DEVICE = "cuda" if weft.platform != "host" and torch.cuda.is_available() else "cpu"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(1)


def draw(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, device=DEVICE).to(dtype)


def bounds_of(reference):
    return torch.from_dlpack(reference.bounds)


def layer(x, weight):
    return F.silu(F.rms_norm(x, x.shape[-1:], eps=1e-6) @ weight)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_results_and_gradients_pass_and_a_small_scale_fails(dtype):
    x, weight, dy = draw(48, 64, dtype=dtype), draw(64, 32, dtype=dtype) / 8, draw(48, 32, dtype=dtype)
    references = weft.reference(layer, x, weight, grad_outputs=dy)
    y = layer(x.requires_grad_(), weight.requires_grad_())
    weft.assert_close([y, *torch.autograd.grad(y, [x, weight], dy)], references)
    for reference in references:
        error = 1e-9 if dtype == torch.float64 else 0.005
        assert not weft.compare((torch.from_dlpack(reference.values) * (1 + error)).to(dtype), reference)


def test_the_function_states_the_precision():
    x = draw(64, 64, dtype=torch.float32)
    rounded = x.bfloat16().exp().float()
    assert weft.compare(rounded, weft.reference(lambda x: x.bfloat16().exp().float(), x))
    assert not weft.compare(rounded, weft.reference(torch.exp, x))
    with_tf32 = (x.view(torch.int32) & -(2**13)).view(torch.float32) @ x
    assert weft.compare(with_tf32, weft.reference(torch.mm, x, x))
    assert not weft.compare(with_tf32, weft.reference(torch.mm, x, x, precision=weft.Precision(input="float32")))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_plain_product_may_be_split_but_not_accumulate_in_its_type(dtype):
    a, b = torch.randn(256, 256).to(dtype), torch.randn(256, 256).to(dtype)
    parts = [left.float() @ right.float() for left, right in zip(a.split(16, 1), b.split(16), strict=True)]
    expected = weft.reference(torch.mm, a, b)
    weft.assert_close(sum(part.to(dtype).float() for part in parts).to(dtype), expected)
    assert not weft.compare(functools.reduce(lambda total, part: (total + part).to(dtype), parts), expected)
    plain, scaled = (bounds_of(one).mean() for one in (expected, weft.reference(lambda a, b: a @ b * 1.0, a, b)))
    assert scaled > 1.3 * plain


@pytest.mark.parametrize(("depth", "slices"), [(2050, 4), (20001, 28)])
def test_a_linear_layer_may_add_up_slices_in_its_type_as_cublas_does(depth, slices):
    x, weight, bias = (
        torch.randn(100, depth).bfloat16(),
        torch.randn(200, depth).bfloat16(),
        torch.randn(200).bfloat16(),
    )
    total = bias
    for left, right in zip(x.chunk(slices, 1), weight.chunk(slices, 1), strict=True):
        total = (total + left.float() @ right.float().T).bfloat16()
    weft.assert_close(total, weft.reference(F.linear, x, weight, bias))


def test_a_product_in_float_tells_an_accumulator_of_bfloat():
    a, b = torch.randn(64, 512).bfloat16(), torch.randn(512, 64).bfloat16()
    expected = weft.reference(lambda a, b: (a.float() @ b.float()).bfloat16(), a, b)
    weft.assert_close(a @ b, expected)
    assert not weft.compare(a[:, :256] @ b[:256] + a[:, 256:] @ b[256:], expected)


@pytest.mark.parametrize("depth", [128, 512, 2048])
@pytest.mark.parametrize("mean", [0, 0.5, 3])
def test_the_fp8_units_may_drift_as_far_as_the_terms_have_one_sign(depth, mean):
    a, b = ((torch.randn(32, depth) + mean).to(torch.float8_e4m3fn) for _ in range(2))
    terms = (a.double()[:, None] * b.double()).numpy()
    fast = torch.tensor(on_matrix_unit(terms, 32, 14, 14)).float()
    in_blocks = torch.tensor(on_matrix_unit(terms.reshape(32, 32, -1, 128), 32, 14, 14).sum(-1)).float()

    def scaled(is_fast):
        one = torch.ones(())
        return lambda a, b: torch._scaled_mm(a, b.T, one, one, out_dtype=torch.float32, use_fast_accum=is_fast)

    plain = weft.reference(lambda a, b: a.float() @ b.float().T, a, b)
    weft.assert_close([fast, fast, in_blocks], [plain, *(weft.reference(scaled(one), a, b) for one in (True, False))])
    assert not weft.compare(in_blocks * 0.99, weft.reference(scaled(False), a, b))
    assert not weft.compare(in_blocks * (0.99 if mean == 0 else 0.9), plain)


def test_a_kernel_may_work_out_its_constants_in_float():
    def adam(weight, first, second, gradient, slow=0.999):
        second = (slow * second + (1 - slow) * gradient * gradient) / (1 - 0.999**2)
        return weight - 1e-3 * (0.9 * first + 0.1 * gradient) / (1 - 0.9**2) / (second**0.5 + 1e-8)

    weight, first, gradient = (torch.randn(100_000) * scale for scale in (0.02, 1e-4, 1e-3))
    inputs = weight, first, first * first / 10, gradient
    expected = weft.reference(adam, *inputs)
    weft.assert_close(adam(*(one.numpy() for one in inputs), slow=np.float32(0.999)), expected)
    assert not weft.compare(adam(*inputs, slow=0.99901), expected)


def test_a_convolution_may_round_before_its_bias():
    x, filters, bias = torch.randn(2, 64, 2000).half(), torch.randn(64, 1, 4).half(), torch.randn(64).half()
    expected = weft.reference(lambda *operands: torch.conv1d(*operands, groups=64), x, filters, bias)
    weft.assert_close(torch.conv1d(x, filters, groups=64) + bias[:, None], expected)


def test_a_seed_gives_its_own_bounds():
    x, weight = draw(16, 32), draw(32, 8)
    first, again, other = (bounds_of(weft.reference(layer, x, weight, seed=seed)) for seed in (3, 3, weft.Seed(3, 1)))
    assert torch.equal(first, again) and not torch.equal(first, other)


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "TransformerEncoderLayer", "BatchNorm1d"])
def test_a_module_gives_its_parameters_gradients_and_stays_as_it_was(kind):
    arguments = {"TransformerEncoderLayer": (16, 2, 32, 0.0, "gelu"), "BatchNorm1d": (4,)}.get(kind, (16, 16))
    module, x = getattr(torch.nn, kind)(*arguments).to(DEVICE), draw(6, 4, 16, dtype=torch.float32)
    before = {name: value.clone() for name, value in module.state_dict().items()}
    dy = [draw(6, 4, 16, dtype=torch.float32), *[None] * {"LSTM": 2, "GRU": 1}.get(kind, 0)]
    references = weft.reference(module, x, grad_outputs=dy)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    y = module(x.requires_grad_())
    y = y[0] if isinstance(y, tuple) else y
    y.backward(dy[0])
    weft.assert_close([y, x.grad], [references[0], references[-1]])
    weft.assert_close({name: one.grad for name, one in module.named_parameters()}, references.parameter_gradients)


def test_autocast_counts_as_written():
    module, x = torch.nn.Linear(64, 64, device=DEVICE), draw(32, 64, dtype=torch.float32)
    with torch.autocast(DEVICE, torch.bfloat16):
        y, reference = module(x), weft.reference(module, x)
        assert type(module(x)) is torch.Tensor
    assert reference.output == "bfloat16"
    weft.assert_close(y, reference)


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(context, gradient):
        return gradient * context.saved_tensors[0]  # not the derivative, so that it shows which one ran


def test_custom_autograd_and_unused_inputs():
    x, dy = draw(100), draw(100)
    _, dx, unused = weft.reference(lambda x, _: Cube.apply(x), x, x, grad_outputs=dy)
    weft.assert_close([dy * x, torch.zeros_like(x)], [dx, unused])


def in_place(x, weight, counts):
    x[:, ::2].mul_(weight[::2]).add_(1.5)
    x.t_()[0].zero_()
    counts += 1
    torch._foreach_mul_([x, counts], 3)
    return {"x": torch.clamp(x, -2.1, 2.1, out=torch.empty_like(x)), "counts": counts.cumsum(0), "label": "kept"}


def test_views_writes_and_integers():
    inputs = draw(12, 8), draw(8), torch.arange(5, device=DEVICE)
    copies = [one.clone() for one in inputs]
    references = weft.reference(in_place, *inputs)
    torch.testing.assert_close(inputs, copies, rtol=0, atol=0)
    results = in_place(*copies)
    assert references.pop("label") == results.pop("label")
    weft.assert_close(results, references)
    assert not weft.compare(results["counts"] + 1, references["counts"])


def test_noise_follows_a_value_through_python():
    def function(x):
        return torch.full((64,), (x * x).sum().item(), device=x.device)

    x = draw(3)
    reference = weft.reference(function, x)
    assert weft.compare(function(x), reference) and not weft.compare(function(x) * 1.06, reference)


def test_a_branch_that_flips_is_named():
    def routed(x, router):
        return x @ router, (x @ router).topk(2).indices

    x, router = draw(256, 32), draw(32, 16)
    scores, chosen = weft.reference(routed, x, router)
    report = weft.compare(routed(x, router)[1], chosen[:]).report
    assert "agree" in report
    assert "rounding can flip topk in test_function.py:" in report and "as an input" in report
    assert "can flip" not in weft.compare(x @ router, scores).report
    distinct = torch.randperm(64, device=DEVICE).float()
    assert bounds_of(weft.reference(lambda x: x.topk(5).indices, distinct)).max() < 1
    assert weft.compare(torch.tensor([2]), weft.reference(lambda x: x.topk(1).indices, torch.tensor([3.0, 1, 3])))


def test_it_chains_both_ways():
    a, b = draw(32, 64), draw(64, 48)
    product = weft.reference_gemm(a, b, precision=weft.Precision(output="bfloat16"))
    weft.assert_close((a @ b / 8).sin(), weft.reference(lambda x: (x / 8).sin(), product))
    expected = weft.reference_softmax(weft.reference(lambda a, b: a @ b / 8, a, b))
    assert weft.compare((a @ b / 8).softmax(-1), expected) and not weft.compare((a @ b / 7).softmax(-1), expected)
    weft.assert_close(np.float32([2, 3]), weft.reference(torch.sqrt, np.float32([4, 9])))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: torch.view_as_complex(x.view(-1, 2)).abs(), "view_as_complex.*complex numbers"),
        (lambda x: (x * 1j).abs(), "complex numbers"),
        (lambda x: F.dropout(x), "random numbers"),
        (lambda x: torch.linalg.svdvals(x), "_linalg_svd.*no rule"),
        (lambda x: torch.from_numpy(x.numpy()), "NumPy"),
    ],
)
def test_what_has_no_rule_is_refused_by_name(function, message):
    with pytest.raises(NotImplementedError, match=message):
        weft.reference(function, torch.ones(4, 4))


def test_a_tensor_that_the_function_keeps_stays_usable():
    cache = {}

    def function(x):
        return x * cache.setdefault("table", torch.arange(4.0).cos())

    x = torch.ones(4)
    first = weft.reference(function, x)
    weft.assert_close([function(x)] * 2, [first, weft.reference(function, x)])


def test_other_private_interfaces_name_the_version(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("weft._function.")]:
        monkeypatch.delitem(sys.modules, name)
        monkeypatch.delattr(sys.modules["weft._function"], name.rpartition(".")[2])
    monkeypatch.delattr(torch._C, "_DisableTorchDispatch")
    with pytest.raises(RuntimeError, match=f"PyTorch {torch.__version__.partition('+')[0]}.*_DisableTorchDispatch"):
        weft.reference(torch.exp, torch.ones(1))
