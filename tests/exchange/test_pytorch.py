"""weft's references, residual network and DLPack against PyTorch. Arguments: both programs, the library."""

import ctypes
import pathlib
import subprocess
import sys
import tempfile

import numpy as np
from reference_cases import MAKERS
from run_references import run_references

try:
    import torch
    import torch.nn.functional as F
    import torch_references
except ImportError:
    print("skipped: needs PyTorch")
    sys.exit(4)


WINDOW = {"stride": [2, 1], "left_padding": [1, 2], "right_padding": [0, 3], "dilation": [1, 2], "groups": 2}
POOL = {"window": [3, 2], "stride": [2, 2], "left_padding": [1, 1], "right_padding": [1, 1]}


def references(x, w, dy, q, k, v, bias, c):
    """Returns triples of the name of a reference, its arguments, and PyTorch's result."""
    x_leaf, w_leaf = x.clone().requires_grad_(), w.clone().requires_grad_()
    y = F.conv2d(F.pad(x_leaf, (2, 3, 1, 0)), w_leaf, stride=(2, 1), dilation=(1, 2), groups=2)
    dx, dw = torch.autograd.grad(y, (x_leaf, w_leaf), dy)
    causal = bias.masked_fill(~torch.ones(5, 11, dtype=torch.bool).tril(), -torch.inf)
    ragged = torch.zeros(2, 4, 5, 8, dtype=x.dtype)
    for n, (queries, keys) in enumerate([(5, 11), (2, 4)]):
        seen = torch.ones(queries, keys, dtype=torch.bool).tril(keys - queries)
        mask = bias[0, :, :queries, :keys].masked_fill(~seen, -torch.inf)
        ragged[n, :, :queries] = F.scaled_dot_product_attention(
            q[n, :, :queries], k[n, :, :keys], v[n, :, :keys], mask, scale=0.3, enable_gqa=True
        )
    attention = {"q": q, "k": k, "v": v, "bias": bias}
    lengths = {"scale": 0.3, "causal": "from_end", "query_lengths": [5, 2], "key_lengths": [11, 4]}
    norm = {"x": x[0], "scale": x[0, 0], "shift": x[0, 1], "epsilon": 1e-3}
    return [
        ("gemm", {"a": k[0], "b": v[0].mT, "c": c, "alpha": 0.5, "beta": -2}, 0.5 * k[0] @ v[0].mT - 2 * c),
        ("convolution", {"x": x, "w": w} | WINDOW, y.detach()),
        ("input_gradient", {"dy": dy, "w": w, "shape": x.shape} | WINDOW, dx),
        ("weight_gradient", {"dy": dy, "x": x, "shape": w.shape} | WINDOW, dw),
        ("convolution_1d", {"x": x[:, :, 0], "w": w[:, :, 0], "groups": 2}, F.conv1d(x[:, :, 0], w[:, :, 0], groups=2)),
        ("pooling", {"x": x} | POOL, F.max_pool2d(x, (3, 2), 2, 1)),
        ("pooling", {"x": x, "kind": "average"} | POOL, F.avg_pool2d(x, (3, 2), 2, 1, count_include_pad=False)),
        ("pooling", {"x": x, "kind": "average_with_padding"} | POOL, F.avg_pool2d(x, (3, 2), 2, 1)),
        (
            "pooling",
            {"x": x, "kind": "average_with_padding", "ceil_mode": True} | POOL | {"window": [4, 3]},
            F.avg_pool2d(x, (4, 3), 2, 1, True),
        ),
        ("softmax", {"x": x[0], "axis": 1}, x[0].softmax(1)),
        ("layer_norm_2d", norm, F.layer_norm(x[0], (7, 6), x[0, 0], x[0, 1], 1e-3)),
        (
            "attention",
            attention | {"causal": "from_start"},
            F.scaled_dot_product_attention(q, k, v, causal, enable_gqa=True),
        ),
        ("attention", attention | lengths, ragged),
    ]


def check_references():
    shapes = {"x": (2, 4, 7, 6), "w": (6, 2, 3, 2), "dy": (2, 6, 3, 9), "q": (2, 4, 5, 8), "k": (2, 2, 11, 8)}
    shapes |= {"v": (2, 2, 11, 8), "bias": (1, 4, 5, 11), "c": (2, 1, 11)}
    inputs = {name: torch.randn(shape, dtype=torch.float64) for name, shape in shapes.items()}
    cases = references(**inputs)
    results = run_references(sys.argv[1], [(name, arguments) for name, arguments, _ in cases])
    in_float = references(**{name: tensor.float() for name, tensor in inputs.items()})
    for (name, _, expected), (_, _, rounded), (values, bounds, _) in zip(cases, in_float, results, strict=True):
        np.testing.assert_allclose(values, expected.numpy(), rtol=1e-12, atol=1e-13, err_msg=name)
        used = (np.abs(rounded.numpy() - values) / bounds).max()
        print(f"{name}: equal in float64; float32 uses {used:.3f} of the bound")
        assert 0.002 < used <= 1, name


def check_random_cases():
    cases = [(name, make()) for name, make in MAKERS.items() if hasattr(torch_references, name) for _ in range(20)]
    for (name, case), (values, _, _) in zip(cases, run_references(sys.argv[1], cases), strict=True):
        given = {key: torch.from_numpy(x) if isinstance(x, np.ndarray) else x for key, x in case.items()}
        np.testing.assert_allclose(values, getattr(torch_references, name)(**given), 1e-11, 1e-12, err_msg=name)
    print(f"{len(cases)} random cases: equal in float64")


def check_network(folder):
    subprocess.run([sys.argv[2], folder], check=True)
    saved = {path.stem: torch.from_numpy(np.load(path)) for path in folder.glob("net_*.npy")}
    x = F.max_pool2d(F.conv2d(saved["net_image"], saved["net_stem"], stride=2, padding=1).relu(), 2)
    for block in "01":
        inner = F.conv2d(x, saved[f"net_first{block}"], padding=1).relu()
        x = (F.conv2d(inner, saved[f"net_second{block}"], padding=1) + x).relu()
    expected = (x.mean((2, 3)) @ saved["net_classes"]).softmax(1)
    torch.testing.assert_close(saved["net_output"], expected, rtol=1e-11, atol=0)


def check_dlpack():
    library, api = ctypes.CDLL(sys.argv[3]), ctypes.pythonapi
    library.doubled.restype = api.PyCapsule_GetPointer.restype = library.last_address.restype = ctypes.c_void_p
    api.PyCapsule_New.restype = ctypes.py_object
    given = torch.arange(12.0, device="cuda").reshape(3, 4).T
    capsule = ctypes.py_object(given.__dlpack__(max_version=(1, 0)))
    pointer = ctypes.c_void_p(api.PyCapsule_GetPointer(capsule, b"dltensor_versioned"))
    api.PyCapsule_SetName(capsule, b"used_dltensor_versioned")
    back = torch.from_dlpack(api.PyCapsule_New(ctypes.c_void_p(library.doubled(pointer)), b"dltensor_versioned", None))
    assert torch.equal(back, 2 * torch.arange(12.0, device="cuda").reshape(3, 4).T) and torch.equal(given, -back / 2)
    assert back.data_ptr() == library.last_address() and library.live_bytes() == 48
    del back, given, capsule
    assert library.live_bytes() == 0
    print("DLPack: a round trip with no copy")


torch.manual_seed(1)
check_references()
check_random_cases()
with tempfile.TemporaryDirectory() as name:
    check_network(pathlib.Path(name))
if len(sys.argv) > 3:
    check_dlpack()
