"""Exchange with NumPy, random values, quantization, guards and awkward cases."""

import dataclasses
import gc
import weakref

import ml_dtypes
import numpy as np
import pytest
import weft

NARROW = ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float6_e2m3fn", "float4_e2m1fn", "int4"]


def test_a_seed_gives_the_values_of_cpp(device):
    """tests/compat/0.1/tensors.cpp has the same."""
    tensor, found = weft.Tensor([2], device=device), []
    for distribution in weft.Uniform(-1, 1), weft.Normal(1, 2), weft.UniformInteger(0, 999), weft.Bernoulli(0.5):
        weft.fill_random(tensor, distribution, weft.Seed(1, 2), weft.Shard([9], [3]))
        found += list(np.asarray(tensor))
    assert found == list(np.float32([-0.92153966, 0.43520367, 4.3422, -0.58756375, 54, 353, 1, 0]))


@pytest.mark.parametrize("name", ["float16", "float64", "int8", "complex64", *NARROW])
def test_an_array_is_filled_where_it_lies(name, device):
    dtype = getattr(ml_dtypes, name) if name in NARROW else np.dtype(name)
    array = np.zeros((5, 14), dtype)
    weft.fill_random(array[::-1, ::2].T, weft.Normal(0, 3), 7)
    own = weft.Tensor((7, 5), dtype, device)
    weft.fill_random(own, weft.Normal(0, 3), 7)
    assert np.asarray(own).dtype == dtype
    assert np.array_equal(np.asarray(own), array[::-1, ::2].T)
    assert array[:, ::2].any() and not array[:, 1::2].any()


def test_memory_lives_as_long_as_either_side_needs_it():
    tensor = weft.Tensor([3], "int32")
    address, array = tensor.data_ptr(), np.from_dlpack(tensor)
    del tensor
    array[:] = 5
    assert array.ctypes.data == address

    codes, scales = np.zeros((1, 32), np.uint8), np.full((1, 1), 127, np.uint8)
    view, watch = weft.quantized_view(weft.mxfp8, (1, 32), codes, scales), weakref.ref(codes)
    del codes
    assert watch() is not None
    del view
    gc.collect()
    assert watch() is None


def test_quantized_values_come_back_and_are_operands(put, random):
    values = random.choice([0, 0.5, 1, -1.5, 3, -4], (4, 64)).astype(np.float32)
    values[:, ::32] = 6
    quantized = weft.quantize(put(values), weft.mxfp4)
    assert (quantized.format, quantized.codes.shape, quantized.scales.dtype) == (weft.mxfp4, (4, 32), "float8_e8m0fnu")
    restored = np.empty_like(values)
    weft.copy_tensor(quantized, restored)
    assert np.array_equal(restored, values)
    weft.assert_close(values @ values.T, weft.reference_gemm(quantized, quantized.transpose()))

    codes = np.array(quantized.codes)
    codes[2, 17] ^= 1
    result = weft.compare(weft.quantized_view(weft.mxfp4, (4, 64), put(codes), quantized.scales), quantized)
    assert (result.passed, result.code_mismatches, result.first_blocks) == (False, 1, [[2, 1]])


@pytest.mark.parametrize("name", ["nvfp4", "fp8_1x128", "int4_asymmetric", "mxint8"])
def test_each_kind_of_format_stays_near_its_values(name, put, random):
    values = random.normal(size=(128, 8)).astype(np.float32)
    format = dataclasses.replace(getattr(weft, name), ties="toward_zero")
    quantized = weft.quantize(put(values), format, axis=0)
    assert weft.compare(quantized, values, weft.WholeTensor(relative_norm_error=0.15))
    assert not weft.compare(quantized, values)


def test_guards_find_stray_writes_and_unwritten_elements():
    for layout in weft.awkward_layouts((3, 4), 1):
        guarded = weft.GuardedTensor("out", layout, np.float32)
        array = np.asarray(guarded)
        assert guarded.check_guards().never_written == 12
        array[:] = 1
        assert guarded.check_guards()
        np.lib.stride_tricks.as_strided(array, [2], [400])[1] = 1
        assert guarded.check_guards().writes_after == 1
        assert "out" in guarded.check_guards().report


def test_a_sealed_input_must_keep_its_bits(device):
    guarded = weft.GuardedTensor("in", (8,), "bfloat16", device)
    weft.fill_random(guarded, weft.Normal(), 1)
    guarded.seal()
    weft.fill_random(guarded, weft.Normal(), 2)
    assert guarded.check_guards().modified_inputs == 8
    guarded.rearm()
    assert guarded.check_guards().never_written == 8


def test_awkward_shapes_lie_around_the_tile_and_shrink():
    shapes = weft.awkward_shapes((16, 8), 1, count=10, allow_empty=False)
    assert shapes[:4] == [(1, 1), (16, 8), (17, 9), (15, 7)] and len(set(shapes)) == 10
    assert weft.shrink_shape((100, 37), lambda shape: shape[0] > 16) == (17, 1)
