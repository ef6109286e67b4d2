"""weft's types of one byte against ml_dtypes, and its safetensors files against the real package."""

import pathlib
import subprocess
import sys
import tempfile

import numpy as np

try:
    import ml_dtypes
    import safetensors
except ImportError:
    print("skipped: needs ml_dtypes and safetensors")
    sys.exit(4)

BITS = {"float8_e4m3fn": 8, "float8_e5m2": 8, "float8_e4m3fnuz": 8, "float8_e5m2fnuz": 8, "float8_e8m0fnu": 8}
BITS |= {"float6_e2m3fn": 6, "float6_e3m2fn": 6, "float4_e2m1fn": 4, "int4": 4, "uint4": 4}
SIZES = {"bool": 1, "float8_e4m3fn": 1, "float8_e5m2": 1, "float8_e8m0fnu": 1, "float4_e2m1fn_x2": 1, "bfloat16": 2}
SIZES |= {name: np.dtype(name).itemsize for name in ["float16", "float32", "float64", "complex64"]}
SIZES |= {f"{sign}int{bits}": bits // 8 for sign in ("", "u") for bits in (8, 16, 32, 64)}

# Every float with 16 low zeros, which covers all ties, and its neighbours.
values = ((np.arange(1 << 16, dtype=np.uint32) << 16)[:, None] + np.array([-1, 0, 1]).astype(np.uint32)).ravel()
values = values.view(np.float32)
random = np.random.default_rng(1)


def agreed(name):
    """Returns where both libraries mean to round alike."""
    if "int" in name:  # outside the range, weft clamps and ml_dtypes wraps
        limits = ml_dtypes.iinfo(getattr(ml_dtypes, name))
        return (values > limits.min - 1) & (values < limits.max + 1)
    if name == "float8_e8m0fnu":  # ml_dtypes takes all between the two least powers to the higher
        return ~((values > 2.0**-127) & (values < 1.5 * 2.0**-127))
    return ~np.isnan(values) | (BITS[name] == 8)  # with no NaN, weft takes CUDA's code


with tempfile.TemporaryDirectory() as name, np.errstate(all="ignore"):
    folder = pathlib.Path(name)
    np.save(folder / "values.npy", values)
    codes = {name: np.arange(1 << bits).astype(np.uint8).view(getattr(ml_dtypes, name)) for name, bits in BITS.items()}
    for name, array in codes.items():
        np.save(folder / f"{name}.codes.npy", array)
    contents = {name: random.integers(0, 2 if name == "bool" else 256, 12 * size, "u1") for name, size in SIZES.items()}
    tensors = {
        name: safetensors.TensorSpec(dtype=name, shape=[3, 4], data_ptr=data.ctypes.data, data_len=data.nbytes)
        for name, data in contents.items()
    }
    tensors["empty"] = safetensors.TensorSpec(dtype="float32", shape=[0, 4], data_ptr=values.ctypes.data, data_len=0)
    given = safetensors.serialize(tensors, {"format": "pt"})
    (folder / "in.safetensors").write_bytes(given)

    subprocess.run([sys.argv[1], folder], check=True)

    for name, array in codes.items():
        np.testing.assert_array_equal(np.load(folder / f"{name}.floats.npy"), array.astype(np.float32), name)
        ours = np.load(folder / f"{name}.npy")[name].view(array.dtype).astype(np.float32)[agreed(name)]
        theirs = values.astype(array.dtype).astype(np.float32)[agreed(name)]
        np.testing.assert_array_equal(ours, theirs, name)
        assert np.array_equal(np.signbit(ours) & ~np.isnan(ours), np.signbit(theirs) & ~np.isnan(theirs)), name
    assert dict(safetensors.deserialize((folder / "out.safetensors").read_bytes())) == dict(
        safetensors.deserialize(given)
    )
    with safetensors.safe_open(folder / "out.safetensors", "numpy") as file:
        assert file.metadata() == {"format": "pt"}
