"""Seeded random operands and options for each reference."""

import numpy as np
import numpy_references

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
    batch, m, n, k = length(), length(1, pick(9, 80)), length(1, pick(9, 80)), length(1, pick(40, 600))
    case = {"a": tensor(pick(batch, 1), m, k), "b": tensor(pick(batch, 1), k, n)} | some_of(alpha=random.normal())
    if pick(True, True, False):
        case |= {"c": broadcasting(max(len(case["a"]), len(case["b"])), m, n)} | some_of(beta=random.normal())
    return case


def starts(count, most):
    return sorted(lengths(count + 1, 0, most))


def grouped_gemm():
    groups, m, n, k = length(), length(1, 40), length(1, 20), length(1, 40)
    case = {"a": tensor(m, k), "b": tensor(groups, k, n)} | some_of(rows=lengths(length(1, 60), 0, m - 1))
    return case | {"row_starts": starts(groups, len(case.get("rows", case["a"])))}


def convolution(axes=2):
    options = window_options(axes) | some_of(groups=length(1, 3))
    groups, inputs, outputs = options.get("groups", 1), length(1, 5), length(1, 5)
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


def rows():
    """Now and then with one axis so long that threads share it."""
    shape = lengths(3, 3, 9)
    shape[length(0, 2)] *= pick(1, 1, 70)
    return tensor(*shape)


def softmax():
    return {"x": rows()} | some_of(axis=length(-3, 2))


def softmax_gradient(function):
    case = softmax()
    y = function(**case).astype(np.float32).astype(np.float64)
    del case["x"]
    return case | {"y": y, "dy": tensor(*y.shape)}


def cross_entropy():
    case = softmax() | some_of(ignore_index=pick(-1, 0), label_smoothing=random.uniform(), softcap=1.5)
    shape = list(case["x"].shape)
    targets = random.integers(0, shape.pop(case.get("axis", -1)), shape)
    return case | {"targets": np.where(random.uniform(size=shape) < 0.2, case.get("ignore_index", -100), targets)}


def cross_entropy_gradient():
    case = cross_entropy()
    return case | {"dy": broadcasting(*case["targets"].shape)}


def norm(axes=1):
    x = rows()
    return {"x": x, "scale": tensor(*x.shape[-axes:])} | some_of(epsilon=0.01)


def layer_norm(axes=1):
    case = norm(axes)
    return case | {"shift": tensor(*case["scale"].shape)}


def group_norm():
    groups = length(1, 3)
    x = tensor(length(), groups * length(), length(3, 30))
    return {"x": x, "scale": tensor(x.shape[1]), "shift": tensor(x.shape[1]), "groups": groups} | some_of(epsilon=0.01)


def rms_norm():
    case = norm()
    return case | pick({}, {"residual": tensor(*case["x"].shape), "part": length(0, 1)})


def with_gradients(case, parts):
    return case | {"dy": tensor(*case["x"].shape), "part": length(0, parts - 1)}


def activation():
    x = tensor(*lengths(3)) * pick(1, 4)
    return {"x": x} | some_of(up=tensor(*x.shape), kind=pick("silu", "gelu", "gelu_tanh", "relu"))


def activation_gradients():
    case = activation()
    return with_gradients(case, 1 + ("up" in case))


def rope():
    x = tensor(length(), length(), 2 * length(1, 20))
    case = {"x": x} | some_of(interleaved=True, rotated=2 * length(1, x.shape[2] // 2))
    if pick(True, False):
        return case | {"positions": random.integers(0, pick(10, 2000), x.shape[1]).astype(float)} | some_of(base=5e5)
    shape = pick(x.shape[1], 1), case.get("rotated", x.shape[2]) // pick(1, 2)
    return case | {"cosines": tensor(*shape), "sines": tensor(*shape)}


def scatter_add():
    x, count = tensor(length(1, pick(9, 300)), length()), length()
    return {"x": x, "destinations": random.integers(-1, count, len(x)), "rows": count} | some_of(weights=tensor(len(x)))


def prefix_sum():
    return softmax() | some_of(exclusive=True)


def attention(may_page=True):
    sequences, shared_heads, features, value_features = length(1, 4), length(1, 3), length(1, 9), length(1, 9)
    heads, queries, keys = shared_heads * length(1, 3), length(1, pick(5, 40)), length(1, pick(5, 80))
    case, query_batches, key_batches = {}, sequences, sequences
    most_queries, most_keys = [queries] * sequences, [keys] * sequences
    if pick(True, False, False):
        case["query_starts"], query_batches = starts(sequences, queries), 1
        most_queries = np.diff(case["query_starts"])
    match pick("padded", "padded", "packed", "paged" if may_page else "packed"):
        case "packed":
            case["key_starts"], key_batches = starts(sequences, keys), 1
            most_keys = np.diff(case["key_starts"])
        case "paged":
            key_batches = length()
            case["pages"] = random.integers(0, key_batches, (sequences, length(1, 3)))
            most_keys = [case["pages"].shape[1] * keys] * sequences
    case["q"] = tensor(query_batches, heads, queries, features)
    case["k"], case["v"] = (tensor(key_batches, shared_heads, keys, size) for size in (features, value_features))
    rare = {
        "query_lengths": [length(0, most) for most in most_queries],
        "key_lengths": [length(0, most) for most in most_keys],
        "window_left": length(0, 20),
        "window_right": length(0, 20),
        "softcap": random.uniform(1, 10),
        "alibi_slopes": list(tensor(heads) / 8),
        "sinks": list(tensor(heads)),
    }
    return (
        case
        | some_of(**some_of(**rare))
        | some_of(
            bias=broadcasting(sequences, heads, max(1, *most_queries), max(1, *most_keys)),
            scale=random.normal(),
            causal=pick("none", "from_start", "from_end"),
        )
    )


def attention_gradients():
    case = attention(may_page=False)
    return case | {"dy": tensor(*case["q"].shape[:3], case["v"].shape[3]), "part": length(0, 2)}


MAKERS = {
    "gemm": gemm,
    "grouped_gemm": grouped_gemm,
    "convolution": convolution,
    "convolution_1d": lambda: convolution(1),
    "input_gradient": lambda: gradient("x"),
    "weight_gradient": lambda: gradient("w"),
    "pooling": pooling,
    "softmax": softmax,
    "log_softmax": softmax,
    "softmax_gradient": lambda: softmax_gradient(numpy_references.softmax),
    "log_softmax_gradient": lambda: softmax_gradient(numpy_references.log_softmax),
    "cross_entropy": cross_entropy,
    "cross_entropy_gradient": cross_entropy_gradient,
    "layer_norm": layer_norm,
    "layer_norm_2d": lambda: layer_norm(2),
    "layer_norm_gradients": lambda: with_gradients(norm(), 3),
    "group_norm": group_norm,
    "rms_norm": rms_norm,
    "rms_norm_gradients": lambda: with_gradients(norm(), 2),
    "activation": activation,
    "activation_gradients": activation_gradients,
    "rope": rope,
    "scatter_add": scatter_add,
    "prefix_sum": prefix_sum,
    "attention": lambda: attention() | pick({}, {}, {"part": 0}, {"part": 1}),
    "attention_gradients": attention_gradients,
}
