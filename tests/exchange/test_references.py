"""weft's references against NumPy, on seeded random operands and options. The argument is the program `references`."""

import collections
import sys

import numpy as np
import numpy_references
from run_references import run_references

CASES = 40  # of each reference
random = np.random.default_rng(1)


def length(least=1, most=6):
    return int(random.integers(least, most + 1))


def lengths(count, least=1, most=6):
    return [length(least, most) for _ in range(count)]


def pick(*choices):
    return choices[length(0, len(choices) - 1)]


def tensor(*shape):
    """Values that a float holds, around a mean that is not always zero."""
    return random.normal(pick(0, 1), pick(0.5, 2), shape).astype(np.float32).astype(np.float64)


def broadcasting(*shape):
    return tensor(*(pick(size, size, 1) for size in shape))


def some_of(**options):
    """Leaves a third of the options at their defaults."""
    return {name: value for name, value in options.items() if length(1, 3) > 1}


def window_options(axes):
    padding = {"left_padding": lengths(axes, 0, 3), "right_padding": lengths(axes, 0, 3)}
    return some_of(stride=lengths(axes, 1, 3), dilation=lengths(axes, 1, 2), **padding)


def gemm():
    batch, m, n, k = length(), length(1, 9), length(1, 9), length(1, 40)
    case = {"a": tensor(pick(batch, 1), m, k), "b": tensor(pick(batch, 1), k, n)} | some_of(alpha=random.normal())
    if pick(True, True, False):
        case |= {"c": broadcasting(max(len(case["a"]), len(case["b"])), m, n)} | some_of(beta=random.normal())
    return case


def convolution(axes=2):
    options = window_options(axes) | some_of(groups=length(1, 3))
    groups, inputs, outputs = options.get("groups", 1), length(1, 3), length(1, 3)
    x = tensor(length(1, 2), groups * inputs, *lengths(axes, 5, 9))
    return {"x": x, "w": tensor(groups * outputs, inputs, *lengths(axes, 1, 3))} | options


def gradient(of):
    case = convolution()
    dy = tensor(*numpy_references.convolution(**case).shape)
    shape = list(case.pop(of).shape)
    return case | {"dy": dy, "shape": shape}


def pooling():
    case = {"x": tensor(length(1, 2), length(1, 3), *lengths(2, 5, 9)), "window": lengths(2, 1, 3)}
    return case | window_options(2) | some_of(kind=pick("max", "average", "average_with_padding"), ceil_mode=True)


def softmax():
    return {"x": tensor(*lengths(3, 2, 9))} | some_of(axis=length(-3, 2))


def layer_norm(axes=1):
    x = tensor(*lengths(3, 3, 9))
    return {"x": x, "scale": tensor(*x.shape[-axes:]), "shift": tensor(*x.shape[-axes:])} | some_of(epsilon=0.01)


def attention():
    sequences, shared_heads, queries, keys, features = lengths(5, 1, 5)
    heads = shared_heads * length(1, 3)
    return {
        "q": tensor(sequences, heads, queries, features),
        "k": tensor(sequences, shared_heads, keys, features),
        "v": tensor(sequences, shared_heads, keys, length()),
    } | some_of(
        bias=broadcasting(sequences, heads, queries, keys),
        scale=random.normal(),
        causal=pick("none", "from_start", "from_end"),
        query_lengths=lengths(sequences, 0, queries),
        key_lengths=lengths(sequences, 0, keys),
    )


def in_numpy(name, case, element_type):
    arguments = {key: x.astype(element_type) if isinstance(x, np.ndarray) else x for key, x in case.items()}
    arguments = {key: x for key, x in arguments.items() if key != "epilogue" and not key.endswith("_type")}
    result = getattr(numpy_references, name)(**arguments)
    return numpy_references.with_epilogue(result) if "epilogue" in case else result


def rounded_to_half(case):
    return {key: x.astype(np.float16) if key in "abxwqkv" or key == "dy" else x for key, x in case.items()}


def draw(name, make):
    case = make()
    # The program has no epilogue for the short forms, to save on compiling.
    if name != "convolution_1d" and {"gemm": "c", "attention": "bias"}.get(name, "") in [*case, ""]:
        case |= some_of(epilogue=1)
    return case | some_of(input_type="float16", output_type="float16", accumulator_type=pick("float32", "float16"))


makers = {"gemm": gemm, "convolution": convolution, "convolution_1d": lambda: convolution(1), "pooling": pooling}
makers |= {"input_gradient": lambda: gradient("x"), "weight_gradient": lambda: gradient("w"), "softmax": softmax}
makers |= {"layer_norm": layer_norm, "layer_norm_2d": lambda: layer_norm(2), "attention": attention}
cases = [(name, draw(name, make)) for name, make in makers.items() for _ in range(CASES)]

most_used = collections.defaultdict(float)
for (name, case), (values, bounds, _) in zip(cases, run_references(sys.argv[1], cases), strict=True):
    label = f"{name}: { ({key: getattr(value, 'shape', value) for key, value in case.items()}) }"
    np.testing.assert_allclose(values, in_numpy(name, case, np.float64), 1e-11, 1e-12, err_msg=label, strict=True)

    # A kernel of the named precision lies within the bounds, and they are not far wider than its errors.
    operands = rounded_to_half(case) if "input_type" in case else case
    result = in_numpy(name, operands, np.float32).astype(case.get("output_type", "float32"))
    finite = np.isfinite(values)
    used = (np.abs(result[finite] - values[finite]) / bounds[finite]).max(initial=0)
    assert used <= 1, (used, label)
    kind = (name, case.get("input_type") or case.get("output_type", "float32"))
    if case.get("accumulator_type", "float32") == "float32":
        most_used[kind] = max(most_used[kind], used)

for kind, used in most_used.items():
    print(*kind, f"uses up to {used:.3f} of the bound")
    assert used > 0.01, kind
