"""A pass needs evidence, a right kernel passes, and a hint does not mislead: on the outputs of whole layers."""

import ml_dtypes
import numpy as np
import pytest
import weft
from arithmetic import rounded
from models import swiglu_blocks

BFLOAT, E4M3, E2M1 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn


@pytest.fixture
def normal(random):
    return lambda *shape, dtype=np.float32, scale=1: random.normal(0, scale, shape).astype(dtype)


def values(reference):
    return np.array(reference.values)


def softmax(x, extra=0):
    powers = np.exp(x.astype(np.float64))
    return powers / (powers.sum(-1, keepdims=True) + extra)


@pytest.mark.parametrize("dtype", [E4M3, E2M1])
def test_narrow_attention_tells_a_tenth_and_lost_rows(normal, dtype):
    q, k, v = (normal(1, 1, length, 32, dtype=dtype) for length in (64, 4096, 4096))
    expected = weft.reference_attention(q, k, v, causal="from_end")
    right = values(expected)
    assert weft.compare(right.astype(BFLOAT), expected)
    assert not weft.compare((1.1 * right).astype(BFLOAT), expected)
    assert not weft.compare((0.9 * right).astype(BFLOAT), expected)
    right[:, :, 56:] = 0
    assert not weft.compare(right.astype(BFLOAT), expected)


@pytest.mark.parametrize("queries", ["Gaussian", "zero", "the same in each head"])
def test_attention_may_round_its_weights_alike(normal, queries):
    for keys in range(2, 40):
        q, k, v = (normal(1, 16, length, 32, dtype=BFLOAT) for length in (2, keys, keys))
        if queries == "the same in each head":
            q[:], k[:] = q[:, :1], k[:, :1]
        q = q * (queries != "zero")
        weights = rounded(softmax(q.astype(float) @ k.astype(float).mT / 32**0.5), "bfloat16")
        assert weft.compare((weights @ v.astype(float)).astype(BFLOAT), weft.reference_attention(q, k, v))


def test_half_a_percent_fails_on_attention_in_bfloat(normal):
    expected = weft.reference_attention(*(normal(1, 2, 64, 32, dtype=BFLOAT) for _ in "qkv"), causal="from_start")
    assert "about 0.995 times" in weft.compare((0.995 * values(expected)).astype(BFLOAT), expected).report


def test_a_long_softmax_cannot_lose_its_small_values(normal):
    expected = softmax(normal(2, 131072)).astype(np.float32)
    weft.assert_close(np.nextafter(expected, 1), expected)
    with pytest.raises(AssertionError, match="too wide to tell"):
        weft.assert_close(expected * (expected > 1e-5), expected)


def test_zeros_and_the_worst_indices_fail_against_a_loose_reference(normal):
    loose = weft.reference_gemm(normal(2, 8192), normal(8192, 64), precision=weft.Precision(accumulator="bfloat16"))
    order = values(loose).argsort()
    assert "all zeros" in weft.compare(np.zeros((2, 64), np.float32), loose).report
    assert weft.compare_top_k(order[:, -5:], loose)
    assert not weft.compare_top_k(order[:, :5], loose)


def test_a_loss_over_16_million_terms_tells_a_percent(normal):
    terms = np.abs(normal(512, 32000))
    for expected, right in [(weft.reference_sum(terms), terms.sum()), (weft.reference_mean(terms), terms.mean())]:
        assert weft.compare(right, expected)
        assert not weft.compare(right * np.float32(1.01), expected)


@pytest.mark.parametrize("axes", [None, 1, (0, -1), ()])
def test_sums_and_means_take_axes_as_numpy_does(normal, put, axes):
    x = normal(3, 4, 5, dtype=float)
    weft.assert_close(x.sum(axes), weft.reference_sum(put(x), axes))
    weft.assert_close(x.mean(axes), weft.reference_mean(put(x), axes=axes))


def test_the_bounds_of_a_chain_stay_near_its_errors(normal):
    kept = {"precision": weft.Precision(output="bfloat16")}
    shapes = {"gate": (64, 128), "up": (64, 128), "down": (128, 64)}
    weights = {name: normal(12, *shape, dtype=BFLOAT, scale=shape[0] ** -0.5) for name, shape in shapes.items()}
    expected = x = normal(8, 64, dtype=BFLOAT)
    for block, (gate, up, down) in enumerate(zip(*weights.values(), strict=True), 1):
        normalised = weft.reference_rms_norm(expected, np.ones(64, BFLOAT), **kept)
        gated, lifted = (weft.reference_gemm(normalised, matrix, **kept) for matrix in (gate, up))
        update = weft.reference_gemm(weft.reference_gated_activation(gated, lifted, **kept), down, **kept)
        expected = weft.reference_transform(np.add, expected, update, **kept)
        if limit := {3: 0.06, 12: 0.15}.get(block):
            assert np.median(np.asarray(expected.bounds)) <= limit * values(expected).std()
    right = swiglu_blocks(
        x.astype(float), {name: w.astype(float) for name, w in weights.items()}, "bfloat16", "bfloat16"
    )
    assert weft.compare(right.astype(BFLOAT), expected)
    assert not weft.compare((1.02 * right).astype(BFLOAT), expected)


def test_a_chain_keeps_the_precision_of_integers_and_doubles(normal, random):
    a, b = random.integers(-128, 128, (2, 32, 32), np.int8)
    right = np.abs(a.astype(np.int32) @ b)
    expected = weft.reference_transform(np.abs, weft.reference_gemm(a, b))
    assert weft.compare(right, expected)
    assert not weft.compare(right + 1, expected)

    a, b = normal(2, 32, 32, dtype=float)
    expected = weft.reference_softmax(weft.reference_gemm(a, b))
    assert weft.compare(softmax(a @ b), expected)
    assert not weft.compare(softmax(a.astype(np.float32) @ b.astype(np.float32)), expected)


def test_a_named_output_type_is_held_to(normal):
    x = normal(8, 64)
    result = weft.compare(
        softmax(x).astype(BFLOAT), weft.reference_softmax(x, precision=weft.Precision(output="float32"))
    )
    assert not result
    assert 'Precision(output="bfloat16")' in result.report


def test_right_kernels_at_the_ends_of_their_types_pass(normal, random):
    a, b = random.integers(-128, 128, (2, 16, 16), np.int8)
    assert weft.compare(np.rint((a.astype(np.int32) @ b) / 2).astype(np.int32), weft.reference_gemm(a, b, alpha=0.5))
    a, b = normal(2, 16, 16, dtype=float, scale=1e80)
    assert weft.compare(a @ b, weft.reference_gemm(a, b))
    assert weft.compare(np.float16([0, -np.inf]), weft.reference_log_softmax(np.float16([30, -65504])))


def test_a_hint_names_tf32_and_then_holds(normal):
    a, b = normal(2, 128, 128)
    truncated = (rounded(a, "tf32", np.trunc) @ rounded(b, "tf32", np.trunc)).astype(np.float32)
    assert "precision=weft.Precision(input=weft.tf32)" in weft.compare(truncated, weft.reference_gemm(a, b)).report
    assert weft.compare(truncated, weft.reference_gemm(a, b, precision=weft.Precision(input=weft.tf32)))


def test_a_wrong_scale_gets_no_hint(normal):
    x = normal(16, 4000, dtype=BFLOAT)
    padded = weft.compare(softmax(x, extra=96).astype(BFLOAT), weft.reference_softmax(x))
    x = normal(16, 256)
    unbiased = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True, ddof=1) + 1e-5)
    norm = weft.compare(unbiased, weft.reference_layer_norm(x, np.ones(256, np.float32), np.zeros(256, np.float32)))
    for result in padded, norm:
        assert "scaled alike" in result.report
        assert "precision" not in result.report
        assert "truncation" not in result.report


def test_a_quantizer_may_multiply_by_the_reciprocal(normal):
    x = normal(64, 128)

    def quantized(scales):
        codes = np.clip(x / scales, -448, 448).astype(E4M3)
        return weft.quantized_view(weft.fp8_1x128, x.shape, codes, scales)

    scales, expected = np.abs(x).max(-1, keepdims=True) * np.float32(1 / 448), weft.quantize(x, weft.fp8_1x128)
    assert weft.compare(quantized(scales), expected)
    assert not weft.compare(quantized(scales), expected, weft.Bitwise())
    assert not weft.compare(quantized(scales * np.float32(1.0001)), expected)


def test_a_zero_point_is_that_of_vllm():
    block = np.linspace(0.25, 1, 128, dtype=np.float32)[None]
    assert np.asarray(weft.quantize(block, weft.int4_asymmetric).zero_points).item() == 5


def test_a_thin_gemm_has_the_same_bits_in_either_order(normal):
    a, b = normal(70, 70), normal(70, 3)
    assert values(weft.reference_gemm(a, b)).tobytes() == values(weft.reference_gemm(np.asfortranarray(a), b)).tobytes()


def test_bytes_that_nothing_wrote_are_reported(device):
    assert weft.GuardedTensor("out", [64], "uint8", device).check_guards().never_written == 64


ONES = np.ones((1, 1, 4, 4), np.float32)
RAMP = np.arange(16, dtype=np.float32).reshape(4, 4)


def merged_with_itself():
    half = weft.compare(RAMP, RAMP, weft.Shard((8, 4)))
    half.merge(weft.compare(RAMP, RAMP, weft.Shard((8, 4))))


@pytest.mark.parametrize(
    ("cause", "call"),
    [
        ("not elementwise", lambda: weft.reference_transform(lambda x: x / x.sum(-1, keepdims=True), RAMP + 1)),
        ("only move", lambda: weft.reference_rearranged(weft.reference_softmax(RAMP), lambda x: 2 * x)),
        ("overlap", merged_with_itself),
        ("1e-150", lambda: weft.compare(np.array([1e-160]), np.array([2e-160]), weft.WholeTensor(1e-3))),
        ("zero", lambda: weft.assert_close(RAMP, weft.reference_gemm(RAMP, RAMP), rtol=0, atol=0, equal_nan=True)),
        ("2\\^53", lambda: weft.compare(np.array(2**53 + 3), weft.reference_sum(np.array([2**53, 3])))),
        ("masked", lambda: weft.assert_close(np.ma.array([1.0], mask=True), np.array([1.0]))),
        ("bool", lambda: weft.reference_attention(ONES, ONES, ONES, ONES.astype(np.int64))),
        ("dilation", lambda: weft.reference_convolution(ONES, ONES, dilation=2**63 - 1)),
        ("position", lambda: weft.reference_rope(RAMP, np.full(4, 2**60))),
        ("NUL", lambda: weft.save_npy("no\0file", RAMP)),
    ],
)
def test_what_cannot_be_judged_is_refused(cause, call):
    with pytest.raises(ValueError, match=cause):
        call()


def test_half_a_percent_fails_on_the_gradients_of_queries_and_values(normal):
    dq, _, dv = weft.reference_attention_gradients(*(normal(1, 2, 96, 32, dtype=BFLOAT) for _ in range(4)))
    for expected in dq, dv:
        assert weft.compare(values(expected).astype(BFLOAT), expected)
        assert not weft.compare((0.995 * values(expected)).astype(BFLOAT), expected)
