"""Calls that are written as other libraries take them."""

import numpy as np
import pytest
import weft


def same(a, b):
    """For two references from one device, where the bounds too have the same bits."""
    return a.shape == b.shape and all(
        np.array_equal(getattr(a, part), getattr(b, part)) for part in ("values", "bounds")
    )


@pytest.fixture
def draw(random):
    return lambda *shape: random.standard_normal(shape, np.float32)


def test_a_gemm_broadcasts_missing_axes(draw, put):
    a, b, c = draw(2, 5, 7), draw(7, 3), draw(3)
    assert same(weft.reference_gemm(put(a), put(b), put(c)), weft.reference_gemm(put(a), b[None], c[None, None]))
    assert same(weft.reference_gemm(a[0].T, a), weft.reference_gemm(a[:1].swapaxes(1, 2), a))
    assert weft.compare(a @ b + 2, weft.reference_gemm(put(a), put(b), 2.0))
    with pytest.raises(ValueError, match="cannot multiply"):
        weft.reference_gemm(a, b[:, 0])


def test_attention_takes_a_mask_of_two_axes_and_lengths_in_tensors(draw, put):
    q, k, v, mask = draw(2, 2, 4, 8), draw(2, 2, 6, 8), draw(2, 2, 6, 8), draw(4, 6) > -1
    q = put(q)
    assert same(weft.reference_attention(q, k, v, put(mask)), weft.reference_attention(q, k, v, mask[None, None]))
    lists = {"key_lengths": [9, 4], "pages": [[1, 0], [0, -1]], "sinks": [0.5, 2.0]}
    tensors = {name: put(np.array(values)) for name, values in lists.items()}
    assert same(weft.reference_attention(q, k, v, **tensors), weft.reference_attention(q, k, v, **lists))
    for lengths, message in [(np.array([1.5, 2]), "1.5 is no index"), (np.ones((2, 1), int), "must have rank 1")]:
        with pytest.raises(ValueError, match=message):
            weft.reference_attention(q, k, v, key_lengths=lengths)


def test_weights_may_be_none_or_a_number(draw, put):
    x, dy, ones = draw(3, 4, 4), draw(3, 4, 4), np.ones(4, np.float32)
    assert same(weft.reference_rms_norm(put(x), weight=None), weft.reference_rms_norm(put(x), ones))
    assert same(weft.reference_rms_norm(x, dy, None)[0], weft.reference_rms_norm(x, dy, ones)[0])
    assert same(weft.reference_layer_norm(x, None, ones), weft.reference_layer_norm(x, ones, ones))
    assert same(weft.reference_group_norm(x, groups=2), weft.reference_group_norm(x, ones, 0 * ones, groups=2))
    assert same(weft.reference_rms_norm_gradients(dy, x, None)[0], weft.reference_rms_norm_gradients(dy, x, ones)[0])
    assert np.array_equal(weft.reference_rms_norm(x, 2.0).values, weft.reference_rms_norm(x, 2 * ones).values)


def test_numbers_stand_for_tensors(draw, put):
    x = draw(50)
    weft.assert_close(x * 3, weft.reference_transform(lambda a, b: a * b, x, 3))
    weft.assert_close(float(x.sum()), weft.reference_sum(put(x)))
    weft.assert_close(put(np.full(4, 0.1, np.float32)), 0.1)
    weft.assert_close([2, True, 0.5], [2, True, 0.5])
    for actual, expected in [(1.001, 1.0), (np.arange(3), 0), (float(x.sum()) + 0.01, weft.reference_sum(x))]:
        with pytest.raises(AssertionError):
            weft.assert_close(actual, expected)


def test_a_reference_moves_as_a_tensor_does(draw):
    reference = weft.reference_softmax(draw(2, 3, 4))
    bounds = np.asarray(reference.bounds)
    for move in [
        lambda x: x[0],
        lambda x: x.T,
        lambda x: x.mT,
        lambda x: x[1, ::2, -1],
        lambda x: x.reshape(6, 4),
        lambda x: x[0, 0, 0],
    ]:
        assert np.array_equal(move(reference).bounds, move(bounds))
    assert reference.permute(1, 0, 2).shape == (3, 2, 4)
    with pytest.raises(TypeError):
        _, _ = reference


def test_a_reference_of_ones_own(draw, put):
    x = draw(40)
    reference = weft.Reference(put(x), 0.001)
    assert weft.compare(x + 0.0009, reference) and not weft.compare(x + 0.0011, reference)
    assert weft.compare(np.maximum(x + 0.0005, 0), weft.reference_activation(reference, kind="relu"))
    with pytest.raises(ValueError, match="negative or NaN"):
        weft.Reference(x, -abs(x))


def test_assert_close_takes_the_options_of_compare(draw):
    x = draw(4, 8)
    y = x + (np.arange(4) == 2)[:, None].astype(np.float32)
    with pytest.raises(AssertionError, match="only token 2"):
        weft.assert_close(y, x, weft.AxisNames("token", "feature"))
    weft.assert_close(y, x, weft.Mask(x == y))
    weft.assert_close(x * 1.01, x, weft.Tolerance(relative=0.02))


def test_an_unknown_option_suggests_the_nearest(draw):
    x = draw(1, 1, 2, 2)
    for call, name in [
        (lambda: weft.reference_attention(x, x, x, is_causal=True), "causal"),
        (lambda: weft.reference_rms_norm(x, None, eps=1e-6), "epsilon"),
        (lambda: weft.assert_close(x, x, equal_nans=True), "equal_nan"),
        (lambda: weft.reference(abs, x, grad_output=x), "grad_outputs"),
    ]:
        with pytest.raises(TypeError, match=f"Did you mean {name}"):
            call()
