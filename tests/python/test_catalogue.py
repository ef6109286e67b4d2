"""`weft.reference` over PyTorch's own catalogue of operations: its kernels pass, or the operation is refused by name."""

import importlib.util
import os
import sys
import types
import unittest.mock
import warnings

import pytest
import weft

torch = pytest.importorskip("torch")
if not importlib.util.find_spec("expecttest"):  # the catalogue wants only this class of it
    sys.modules["expecttest"] = types.SimpleNamespace(TestCase=unittest.TestCase)
with unittest.mock.patch("torch.backends.disable_global_flags"):
    from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

SAMPLES = int(os.environ.get("WEFT_CATALOGUE_SAMPLES", "2"))  # of each operation and type
# Their results are undefined, lie outside their inputs, are sparse, or need a GPU.
LEFT_OUT = ("empty", "new_empty", "resize", "as_strided.partial_views", "to_sparse", "jiterator")
# On the CPU these keep a weight, a quotient or an exponent in bfloat, where a GPU's kernel takes float.
COARSE = (
    "nn.functional.interpolate.linear",
    "nn.functional.interpolate.trilinear",
    "special.xlog1py",
    "remainder",
    "__rpow__",
)


def is_float(value):
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def check(operation, sample, with_gradients):
    leaves, structure = tree_flatten((sample.input, sample.args, sample.kwargs))
    places = [at for at, one in enumerate(leaves) if is_float(one) and (one.requires_grad or not with_gradients)]
    inputs = [leaves[at] for at in places]

    def function(*tensors):
        own = [one.clone() if isinstance(one, torch.Tensor) else one for one in leaves]
        for at, tensor in zip(places, tensors, strict=True):
            own[at] = tensor
        first, arguments, keywords = tree_unflatten(own, structure)
        return [one for one in tree_leaves(operation(first, *arguments, **keywords)) if isinstance(one, torch.Tensor)]

    results = function(*(one.clone() for one in inputs))
    gradients = None
    if with_gradients and (outputs := [one for one in results if is_float(one) and one.requires_grad]):
        gradients = [torch.randn_like(one) if one.requires_grad else None for one in results if is_float(one)]
        upstream = [one for one in gradients if one is not None]
        results += torch.autograd.grad(outputs, inputs, upstream, allow_unused=True, materialize_grads=True)
    if not results or any(one.layout != torch.strided for one in results):
        return
    for result, reference in zip(results, weft.reference(function, *inputs, grad_outputs=gradients), strict=True):
        assert reference.output == str(result.dtype).removeprefix("torch.")
        try:
            weft.assert_close(result, reference, equal_nan=True)
        except AssertionError as error:  # some samples cancel so far that no test could tell
            assert "too wide to tell" in str(error) and "are wrong" not in str(error), sample.summary()


@pytest.mark.parametrize("operation", op_db, ids=lambda one: one.full_name)
def test_an_operation_is_bounded_or_refused(operation):
    if operation.full_name.startswith(LEFT_OUT):
        pytest.skip("it has no results to compare")
    types = [torch.float32] if operation.full_name in COARSE else [torch.float32, torch.bfloat16]
    for dtype in [one for one in types if one in operation.supported_dtypes("cpu")]:
        with_gradients = operation.supports_autograd and dtype in operation.supported_backward_dtypes("cpu")
        torch.manual_seed(0)
        samples = list(operation.sample_inputs("cpu", dtype, requires_grad=with_gradients))
        for sample in samples[:: -max(len(samples) // SAMPLES, 1)][:SAMPLES]:
            try:
                with warnings.catch_warnings(action="ignore"):
                    check(operation, sample, with_gradients)
            except NotImplementedError as error:
                assert "weft.reference cannot" in str(error)
                pytest.skip(str(error).partition(":")[0])
