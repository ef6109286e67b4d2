"""Comparisons, references and the timer."""

import contextlib
import json
import sys
import threading
import time

import ml_dtypes
import numpy as np
import numpy_references
import pytest
import weft
from reference_cases import MAKERS

OPERANDS = ["dy", "a", "b", "c", "q", "k", "v", "bias", "x", "y", "w", "residual", "up", "targets", "destinations"]
OPERANDS += ["weights", "positions", "cosines", "sines", "scale", "shift"]


def function_for(name, case):
    gated = "gated_" * ("up" in case)
    renamed = {"convolution_1d": "convolution", "layer_norm_2d": "layer_norm", "activation": f"{gated}activation"}
    renamed |= {kind: f"convolution_{kind}" for kind in ["input_gradient", "weight_gradient"]}
    renamed["activation_gradients"] = "gated_activation_gradients" if gated else "activation_gradient"
    renamed["attention"] = "attention_with_log_sum_exp" if "part" in case else "attention"
    return getattr(weft, f"reference_{renamed.get(name, name)}")


@pytest.mark.parametrize("name", MAKERS)
def test_each_reference_takes_each_option(name, put):
    for _ in range(8):
        case = MAKERS[name]()
        options = dict(case)
        operands = [put(options.pop(key)) for key in OPERANDS if isinstance(case.get(key), np.ndarray)]
        operands += [options.pop("shape")] if "shape" in options else []
        part = options.pop("part", 0)
        result = function_for(name, case)(*operands, **options)
        values = (result[part] if isinstance(result, list) else result).values
        np.testing.assert_allclose(np.asarray(values), getattr(numpy_references, name)(**case), 1e-11, 1e-12)


def test_a_chain_keeps_its_bounds(random):
    x = random.normal(size=(6, 32)).astype(ml_dtypes.bfloat16)
    kept = (x.astype(np.float32) @ x.T.astype(np.float32)).astype(ml_dtypes.bfloat16).astype(np.float32)

    def expected(output):
        product = weft.reference_gemm(x, x.T, precision=weft.Precision(output=output))
        half = weft.reference_rearranged(product, lambda tensor: tensor[:, ::2])
        return weft.reference_transform(lambda a, b: np.tanh(a / 9) * b, half, np.float32([1, 2, 3]))

    actual = np.tanh(kept[:, ::2] / 9) * np.float32([1, 2, 3])
    weft.assert_close(actual, expected("bfloat16"))
    assert not weft.compare(actual, expected("float32"))


def test_a_comparison_tells_where(put):
    expected = np.ones((2, 5, 4), np.float32)
    actual = expected.copy()
    actual[1, 1::2, 2] = 3
    result = weft.compare(put(actual), expected, weft.AxisNames("batch", "head", "<query>"))
    assert not result and "only heads 1 and 3" in result.report
    assert result.bounding_box == ((1, 1, 2), (1, 3, 2))
    assert result.first_mismatches[0] == result.worst_mismatch == ((1, 1, 2), 3, 1, 2)
    assert result._repr_svg_().startswith("<svg") and "<query>" not in result.picture

    assert weft.compare(put(actual), expected, weft.Mask(np.arange(4) != 2))
    with pytest.warns(weft.InconclusiveWarning):
        assert weft.compare(put(actual), expected, weft.Bounds(np.float32([0, 0, 2, 0])))
    assert weft.compare(put(actual), expected, weft.WholeTensor(mismatch_share=0.05))
    assert not weft.compare(put(actual), expected, weft.NoWorseThan(expected + 0.5))
    assert not weft.compare(put(0 * expected), 0 * -expected, weft.Bitwise())
    halves = [weft.compare(actual[n : n + 1], expected[:1], weft.Shard((2, 5, 4), (n, 0, 0))) for n in (0, 1)]
    halves[0].merge(halves[1])
    assert halves[0].bounding_box == result.bounding_box


def test_a_pass_that_proves_nothing_warns():
    with pytest.warns(weft.InconclusiveWarning, match="zeros would have passed") as caught:
        weft.assert_close(np.float32([1e-7]), np.float32([2e-7]), rtol=0, atol=1e-5)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("dtype", "relative"), [(np.float16, 1e-3), (ml_dtypes.bfloat16, 1.6e-2), (np.float32, 1.3e-6), (np.float64, 1e-7)]
)
def test_assert_close_has_the_defaults_of_pytorch(dtype, relative):
    expected = np.array([1024], dtype)
    weft.assert_close(np.array([1024 * (1 + 0.9 * relative)], dtype), expected)
    with pytest.raises(AssertionError, match="1 of 1 compared elements"):
        weft.assert_close(np.array([1024 * (1 + 1.6 * relative)], dtype), expected)


def test_assert_close_checks_what_it_is_asked_to():
    x = np.float32([[1, 2], [np.nan, 4]])
    for other, options, cause in [
        (x, {"equal_nan": False}, "NaN"),
        (x[0], {}, r"shape \(2, 2\)"),
        (x.astype(np.float64), {}, "dtype float32"),
        (np.asfortranarray(x), {"check_stride": True}, "strides"),
        (x + 1, {"msg": lambda report: f"mine: {report}"}, "mine: 3 of 4"),
    ]:
        with pytest.raises(AssertionError, match=cause):
            weft.assert_close(x, other, **{"equal_nan": True} | options)
    weft.assert_close(x, x.astype(np.float16), equal_nan=True, check_dtype=False)
    with pytest.raises(AssertionError, match="item 'a': item 1"):
        weft.assert_close({"a": [x[0], x[0]]}, {"a": [x[0], -x[0]]})


def test_top_k_and_repeated_runs(put, device):
    scores = put(np.float32([[3, 1, 3, 2]]))
    assert weft.compare_top_k(put(np.int64([[2, 0]])), scores, sorted=True)
    assert "comes again" in weft.compare_top_k(np.int64([[2, 2]]), scores).report

    output, seeds = weft.Tensor([4], device=device), iter([1, 1, 2])
    result = weft.compare_runs(output, lambda: weft.fill_random(output, weft.Normal(), next(seeds)), 3)
    assert (result.varying_runs, result.elements.mismatches) == (1, 4)


def test_the_timer_checks_what_it_times():
    x, y = np.ones(1000, np.float32), np.zeros(1000, np.float32)
    steps = {
        "inputs": [x],
        "refresh": lambda seed: weft.fill_random(x, weft.Normal(), seed),
        "check": lambda: weft.compare(y, x),
    }
    options = steps | {"device": "cpu", "bytes": 8000, "time_limit": 0.02}
    timing = weft.measure(lambda: np.copyto(y, x), **options)
    table = weft.TimingTable()
    table.add("copy", timing, timing)
    assert json.loads(table.json)[0]["name"] == "copy" and len(timing.samples) >= 7
    with pytest.raises(AssertionError, match="are wrong"):
        weft.measure(lambda: None, **options)
    with pytest.raises(ZeroDivisionError):
        weft.measure(lambda: 1 / 0, **options)


def test_a_long_call_lets_other_threads_run():
    x, ticks = np.ones((600, 600)), []
    worker = threading.Thread(target=lambda: (ticks.append("start"), weft.reference_gemm(x, x), ticks.append("end")))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # so that the worker keeps the GIL unless it lets go
    try:
        worker.start()
        while "end" not in ticks:
            ticks.append("tick")
            time.sleep(0.0001)
    finally:
        sys.setswitchinterval(interval)
    assert "tick" in ticks[ticks.index("start") :]


X = np.ones((2, 3), np.float32)
BAD_CALLS = [
    (TypeError, "expected must be a tensor", lambda: weft.compare(X, None)),
    (TypeError, "option of compare cannot be 0.1", lambda: weft.compare(X, X, 0.1)),
    (TypeError, "absolute cannot be 'a'", lambda: weft.compare(X, X, weft.Tolerance("a"))),
    (TypeError, "Bitwise alone", lambda: weft.compare(X, X, weft.Bitwise(), weft.Tolerance())),
    (ValueError, "Mask", lambda: weft.compare(X, X, weft.Mask(np.ones(2)))),
    (ValueError, "AxisNames", lambda: weft.compare(X, X, weft.AxisNames("a", "b", "c"))),
    (ValueError, "Shard", lambda: weft.compare(X, X, weft.Shard([2]))),
    (ValueError, "actual cannot be lent", lambda: weft.compare(X.astype(">f4"), X)),
    (ValueError, "actual is not aligned", lambda: weft.compare(np.zeros(9, np.uint8)[1:].view(np.float32), X)),
    (ValueError, "atol is missing", lambda: weft.assert_close(X, X, rtol=1)),
    (TypeError, "no option axes", lambda: weft.reference_softmax(X, axes=1)),
    (TypeError, "precision cannot be", lambda: weft.reference_softmax(X, precision="float16")),
    (TypeError, "input must be real", lambda: weft.reference_softmax(X.astype(complex))),
    (ValueError, "causal must be one of none, from_start", lambda: weft.reference_attention(X, X, X, causal=True)),
    (ValueError, "do not fit together", lambda: weft.reference_attention(X, X, X)),
    (ValueError, "cannot multiply", lambda: weft.reference_gemm(X[0], X[0])),
    (ValueError, "stride", lambda: weft.reference_convolution(X[None], X[None], stride=[1, 1])),
    (ValueError, "float64", lambda: weft.reference_transform(np.float32, X)),
    (ValueError, "tensor is read-only", lambda: weft.fill_random(np.broadcast_to(X, (2, 3)), weft.Normal(), 1)),
    (TypeError, "seed must be", lambda: weft.fill_random(X.copy(), weft.Normal(), -1)),
    (TypeError, "distribution must be", lambda: weft.fill_random(X.copy(), "normal", 1)),
    (BufferError, "negative stride", lambda: np.from_dlpack(weft.Tensor(weft.Layout([2], [-1], 1)))),
    (ValueError, "negative length", lambda: weft.Tensor([-1])),
    (ValueError, "no data type half", lambda: weft.Tensor([1], "half")),
    (ValueError, "device must be", lambda: weft.Tensor([1], device="tpu")),
    (ValueError, "global_scale", lambda: weft.quantized_view(weft.nvfp4, [16], X, X)),
]


@pytest.mark.parametrize(("error", "cause", "call"), BAD_CALLS, ids=[cause for _, cause, _ in BAD_CALLS])
def test_a_bad_argument_is_named(error, cause, call):
    with pytest.raises(error, match=cause):
        call()


def test_no_shape_crashes_a_call(random):
    """Each call gets tensors of any rank and shape, and either works or says why not."""
    calls = [getattr(weft, name) for name in weft.__all__ if name.startswith("reference_")]
    calls += [weft.compare_top_k, weft.copy_tensor, lambda x: weft.quantize(x, weft.mxfp4).transpose()]
    calls += [
        lambda x, y: weft.reference_scatter_add(x, y, rows=2),
        lambda x, y: weft.quantized_view(weft.mxfp8, x.shape, x.astype(np.uint8), y.astype(np.uint8)),
    ]
    calls += [
        lambda x, y: weft.reference_grouped_gemm(x, y, row_starts=[0, 1]),
        lambda x, y: weft.reference_convolution_input_gradient(x, y, x.shape),
        lambda x, y: weft.reference_convolution_weight_gradient(x, y, y.shape),
    ]
    worked = 0
    for call in calls * 150:
        shape = random.integers(0, 3, random.integers(0, 5))
        for count in range(1, 6):
            operands = [
                np.zeros(shape if random.random() < 0.8 else random.integers(0, 3, random.integers(0, 5)))
                for _ in range(count)
            ]
            with contextlib.suppress(TypeError, ValueError):
                call(*operands)
                worked += 1
    assert worked > 500
