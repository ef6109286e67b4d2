import numpy as np
import pytest
import weft


def full(value, *shape):
    return np.full(shape, value, np.float32)


def is_all(reference, value):
    return isinstance(reference, weft.Reference) and np.allclose(reference.values, value, atol=1e-4)


def test_tensors(tmp_path):
    assert weft.platform in {"host", "nvidia", "amd"} and weft.__version__ >= "0.2"
    tensor = weft.Tensor(weft.Layout((2, 3), (4, 1), offset=1), dtype="float32", device="cpu")
    assert (tensor.shape, tensor.strides, tensor.dtype, tensor.device) == ((2, 3), (4, 1), "float32", "cpu")
    for distribution in (
        weft.Uniform(low=0, high=1),
        weft.Normal(mean=0, deviation=1),
        weft.EdgeValues(share=0.5, non_finite=False),
        weft.Bernoulli(probability=0.5),
        weft.UniformInteger(min=3, max=3),
    ):
        weft.fill_random(
            tensor, distribution, seed=weft.Seed(value=1, sequence=2)(3), shard=weft.Shard(whole=(2, 3), origin=(0, 0))
        )
    weft.save_npy(tmp_path / "x.npy", weft.to_host(tensor))
    assert (np.load(tmp_path / "x.npy") == 3).all() and callable(weft.to_device)

    guarded = weft.GuardedTensor("x", weft.awkward_layouts((2, 3), 1)[2], zone_bytes=1024)
    weft.copy_tensor(tensor, guarded)
    assert isinstance(guarded.check_guards(), weft.GuardResult) and guarded.check_guards().passed
    assert weft.awkward_shapes((4,), 1, count=2, max_elements=9, allow_empty=False) == [(1,), (4,)]
    assert weft.shrink_shape((9,), lambda shape: True, least=(2,)) == (2,)


def test_quantized_formats():
    x = np.tile(np.float32([0, 2, 4, 6]), (2, 32))
    formats = [weft.mxfp8, weft.mxfp8_e5m2, weft.mxfp6, weft.mxfp6_e3m2, weft.mxfp4, weft.mxint8, weft.nvfp4]
    formats += [
        weft.fp8_per_tensor,
        weft.fp8_per_row,
        weft.fp8_1x128,
        weft.fp8_128x128,
        weft.int4_asymmetric,
        weft.int4_symmetric,
    ]
    assert all(weft.compare(weft.quantize(x, format), x, weft.Tolerance(absolute=0.5)) for format in formats)
    own = weft.QuantFormat(scale="float8_e4m3fn", element="float4_e2m1fn", block=(1, 16), rule="two_level")
    made = weft.quantize(x, own, axis=-1, global_scale=448)
    view = weft.quantized_view(own, x.shape, made.codes, made.scales, made.zero_points, global_scale=448)
    result = weft.compare(view, made, weft.EitherTie(x))
    assert isinstance(made, weft.QuantizedTensor) and isinstance(result, weft.QuantizedComparison) and result.passed


def test_references():
    x, weight, zeros, image = full(1, 2, 4), full(2, 4), full(0, 2), full(1, 1, 1, 2, 4)
    precision = weft.Precision(
        weft.tf32, weft.hopper_fp8_accumulator, weft.NumberFormat("float16", rounding="nearest"), block=2
    )
    assert is_all(weft.reference_gemm(x, x.T, full(1, 1, 1), alpha=2, beta=1, precision=precision), 9)
    assert is_all(weft.reference_grouped_gemm(x, full(1, 1, 4, 3), row_starts=[0, 1], rows=[1]), 4)
    assert is_all(weft.reference_convolution(image, image, stride=1, groups=1), 8)
    assert is_all(weft.reference_convolution_input_gradient(full(3, 1, 1, 1, 1), image, image.shape), 3)
    assert is_all(weft.reference_convolution_weight_gradient(full(3, 1, 1, 1, 1), image, image.shape), 3)
    assert is_all(weft.reference_pooling(image, kind="average", window=(2, 2), ceil_mode=True), 1)
    assert is_all(weft.reference_softmax_gradient(x, weft.reference_softmax(x, axis=1)), 0)
    assert is_all(weft.reference_log_softmax_gradient(x, weft.reference_log_softmax(x)), 0)
    assert is_all(weft.reference_cross_entropy(x, zeros, ignore_index=-1), np.log(4))
    assert is_all(weft.reference_cross_entropy_gradient(full(1, 1), x, zeros, label_smoothing=1), 0)
    assert is_all(weft.reference_layer_norm(x, weight, weight, epsilon=1), 2)
    assert is_all(weft.reference_layer_norm_gradients(x, x, weight)[2], 2)
    assert is_all(weft.reference_group_norm(x, weight, weight, groups=2), 2)
    assert is_all(weft.reference_rms_norm(x, weight, rounds_before_weight=True), 2)
    assert is_all(weft.reference_rms_norm(x, x, weight)[1], 2)
    assert is_all(weft.reference_rms_norm_gradients(x, x, weight)[1], 2)
    assert is_all(weft.reference_activation(x, kind="silu"), 0.731059)
    assert is_all(weft.reference_gated_activation(x, x, kind="gelu"), 0.841345)
    assert is_all(weft.reference_activation_gradient(x, x, kind="relu"), 1)
    assert is_all(weft.reference_gated_activation_gradients(x, x, x, kind="gelu_tanh")[1], 0.841192)
    assert is_all(weft.reference_rope(x, zeros, interleaved=True, rotated=2, base=10), 1)
    assert is_all(weft.reference_scatter_add(x, zeros, full(2, 2), rows=1), 4)
    assert is_all(weft.reference_rearranged(weft.reference_prefix_sum(x, exclusive=True), lambda sums: sums[:, 3]), 3)
    assert is_all(weft.reference_transform(np.negative, x, roundings=1), -1)
    assert is_all(
        weft.reference_attention(image, image, image, scale=0, causal="from_end", window_left=0, sinks=[0]), 0.5
    )
    assert is_all(weft.reference_attention_with_log_sum_exp(image, image, image, scale=0)[1], np.log(2))
    assert is_all(weft.reference_attention_gradients(image, image, image, image)[2], 1)


def test_comparisons():
    one, two = full(1, 4), full(2, 4)
    result = weft.compare(two, one, weft.Bitwise(), weft.Mask(one), weft.AxisNames("token"))
    assert isinstance(result, weft.Comparison) and isinstance(result.statistics, weft.ErrorStatistics)
    assert result.worst_mismatch == weft.Mismatch(index=(0,), actual=2, expected=1, error=1)
    assert weft.compare(two, one, weft.WholeTensor(cosine=0.99)).passed
    with pytest.warns(weft.InconclusiveWarning):
        assert weft.compare(two, one, weft.NoWorseThan(two, factor=1)) and weft.compare(two, one, weft.Bounds(one))
    weft.assert_close(two, two, rtol=0, atol=0)
    top, runs = weft.compare_top_k(full(0, 1), one, sorted=True), weft.compare_runs(one, lambda: None, runs=2)
    assert isinstance(top, weft.TopKComparison) and isinstance(runs, weft.RunComparison) and top and runs


def test_the_timer_and_the_plugin(weft_seed, pytestconfig):
    timing = weft.measure(full(1, 256).sum, device="cpu", bytes=1024, time_limit=0.01)
    table = weft.TimingTable()
    table.add("sum", timing, weft.measure_ceiling(1024, device="cpu"))
    assert isinstance(timing, weft.Timing) and "sum" in table.text
    assert isinstance(weft_seed, weft.Seed) and {"weft_seed", "weft_save_failures"} <= set(vars(pytestconfig.option))
