"""weft's references against NumPy, on seeded random operands and options. The argument is the program `references`."""

import collections
import sys

import numpy as np
import numpy_references
from reference_cases import MAKERS, length, pick, some_of
from run_references import run_references

CASES = 40  # of each reference
WITH_EPILOGUE = {
    "gemm",
    "convolution",
    "input_gradient",
    "weight_gradient",
    "pooling",
    "softmax",
    "log_softmax",
    "layer_norm",
    "layer_norm_2d",
    "attention",
}
ROUNDED_BY_KERNEL = {"a", "b", "x", "y", "w", "q", "k", "v", "dy", "up", "residual", "cosines", "sines", "weights"}


def in_numpy(name, case, element_type):
    arguments = {key: x.astype(element_type) if isinstance(x, np.ndarray) else x for key, x in case.items()}
    arguments = {
        key: x
        for key, x in arguments.items()
        if key not in {"epilogue", "reference_cells"} and not key.endswith("_type")
    }
    result = getattr(numpy_references, name)(**arguments)
    return numpy_references.with_epilogue(result) if "epilogue" in case else result


def rounded_to_half(case):
    return {key: x.astype(np.float16) if key in ROUNDED_BY_KERNEL else x for key, x in case.items()}


def draw(name, make):
    case = make()
    if name in WITH_EPILOGUE and "part" not in case:
        case |= some_of(epilogue=1)
    # With few cells, small cases are cut into pieces too.
    return case | some_of(
        input_type="float16",
        output_type="float16",
        accumulator_type=pick("float32", "float16"),
        reference_cells=2 ** length(8, 16),
    )


cases = [
    (name, draw(name, make)) for name, make in MAKERS.items() for _ in range(CASES * (1 + name.startswith("attention")))
]

most_used = collections.defaultdict(float)
for (name, case), (values, bounds, _) in zip(cases, run_references(sys.argv[1], cases), strict=True):
    label = f"{name}: { ({key: getattr(value, 'shape', value) for key, value in case.items()}) }"
    np.testing.assert_allclose(values, in_numpy(name, case, np.float64), 1e-11, 1e-12, err_msg=label, strict=True)

    # A kernel of the named precision lies within the bounds, and they are not far wider than its errors.
    operands = rounded_to_half(case) if "input_type" in case else case
    result = in_numpy(name, operands, np.float32)
    if (name, case.get("part")) != ("attention", 1):  # the log-sum-exp stays a float
        result = result.astype(case.get("output_type", "float32"))
    finite = np.isfinite(values)
    used = (np.abs(result[finite] - values[finite]) / bounds[finite]).max(initial=0)
    assert used <= 1, (used, label)
    kind = (name, case.get("input_type") or case.get("output_type", "float32"))
    if case.get("accumulator_type", "float32") == "float32":
        most_used[kind] = max(most_used[kind], used)

for kind, used in most_used.items():
    print(*kind, f"uses up to {used:.3f} of the bound")
    assert used > 0.01, kind
