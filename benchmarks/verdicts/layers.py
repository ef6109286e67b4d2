"""Problems for the layers of language models, and for gradients.

A kernel here is one formula, with an adder for its sums. Its options plant the bugs.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import numpy_references
from arithmetic import ORDERS, Adder, by_lanes, rounded
from numpy_references import Array
from problem import Problem, draw, in_type, random
from rows import EPSILON, NARROW_SUMS, TYPES, powers_in_base_two, single

Kernel = Callable[..., Array]


def exactly(terms: Array) -> Array:
    return terms.sum(-1)


def without_last(count: int) -> Adder:
    return lambda terms: terms[..., :-count].sum(-1)


def in_each_order(kernel: Kernel, label: str = "") -> dict[str, Array]:
    return {f"{name}{label}": single(kernel(add)) for name, add in ORDERS.items()}


def with_wrong_sums(kernel: Kernel) -> dict[str, Array]:
    adders = NARROW_SUMS | {"a dropped term": without_last(1), "a dropped tile": without_last(16)}
    return {name: kernel(add) for name, add in adders.items()} | {"a scale 1% off": 1.01 * kernel(exactly)}


def in_float(function: Kernel, **arguments: Any) -> Array:
    singles = {name: x.astype(np.float32) if isinstance(x, np.ndarray) else x for name, x in arguments.items()}
    return function(**singles).astype(np.float64)


def shapes_of_rows(small: bool, longest: int = 16384) -> Iterator[tuple[str, tuple[int, int, int]]]:
    for precision in TYPES:
        for length in [512] if small else [100, 1024, longest]:
            yield precision, (1, 20 if small else 48, length)


def rms_norm(x: Array, scale: Array, add: Adder, count: int = 0, kept: str = "float32") -> Array:
    factor = single(1 / np.sqrt(single(add(single(x * x)) / (count or x.shape[-1])) + EPSILON))
    return rounded(single(x * factor[..., None]), kept) * scale


def rms_norms(inputs: str, small: bool) -> Iterator[Problem]:
    for precision, shape in shapes_of_rows(small):
        x, residual, scale = (
            draw(inputs, precision, *shape),
            draw(inputs, precision, *shape),
            draw("Gaussian", precision, shape[2]),
        )
        variants: list[tuple[dict[str, Any], Array, str]] = [
            ({}, x, "float32"),
            ({"rounds_before_weight": True}, x, precision),
            ({"residual": residual}, single(x + residual), "float32"),
        ]
        for options, summed, kept in variants:
            kernel = functools.partial(rms_norm, summed, scale, kept=kept)
            right = in_each_order(kernel)
            if "residual" in options:
                right |= in_each_order(functools.partial(rms_norm, rounded(summed, precision), scale), ", rounded sum")
            bugs = with_wrong_sums(kernel) | {"N - 1": kernel(exactly, shape[2] - 1)}
            yield Problem(
                "rms_norm", precision, inputs, {"x": x, "scale": scale} | options, in_type(precision), right, bugs
            )


def normalised(x: Array, add: Adder, centred: bool, count: int = 0) -> tuple[Array, Array]:
    x = single(x - single(add(x) / x.shape[-1])[..., None] * centred)
    factor = single(1 / np.sqrt(single(add(single(x * x)) / (count or x.shape[-1])) + EPSILON))[..., None]
    return single(x * factor), factor


def group_norm(x: Array, scale: Array, shift: Array, add: Adder, count: int = 0) -> Array:
    return normalised(x.reshape(1, 4, -1), add, True, count)[0].reshape(x.shape) * scale[:, None] + shift[:, None]


def group_norms(inputs: str, small: bool) -> Iterator[Problem]:
    for precision, shape in shapes_of_rows(small, 4096):
        x = draw(inputs, precision, *shape)
        scale, shift = (draw("Gaussian", precision, shape[1]) for _ in "ab")
        kernel = functools.partial(group_norm, x, scale, shift)
        bugs = with_wrong_sums(kernel) | {"N - 1": kernel(exactly, x.size // 4 - 1)}
        arguments = {"x": x, "scale": scale, "shift": shift, "groups": 4}
        yield Problem("group_norm", precision, inputs, arguments, in_type(precision), in_each_order(kernel), bugs)


def norm_gradient(
    dy: Array, x: Array, scale: Array, centred: bool, part: int, add: Adder, kept: str = "float32"
) -> Array:
    unit, factor = normalised(x, by_lanes, centred)
    if part > 0:
        return add(rounded(dy * rounded(unit, kept) if part == 1 else dy, kept)[0].T)
    weighted = rounded(dy * scale, kept)
    projection, mean = (single(add(terms) / x.shape[-1])[..., None] for terms in (single(weighted * unit), weighted))
    return single(single(weighted - mean * centred) - single(unit * projection)) * factor


def norm_gradients(inputs: str, small: bool) -> Iterator[Problem]:
    for precision, shape in shapes_of_rows(small, 4096):
        dy, x, scale = (
            draw(inputs, precision, *shape),
            draw(inputs, precision, *shape),
            draw("Gaussian", precision, shape[2]),
        )
        for name, parts in {"layer_norm_gradients": 3, "rms_norm_gradients": 2}.items():
            for part in range(parts):
                kernel = functools.partial(norm_gradient, dy, x, scale, parts == 3, part)
                arguments = {"dy": dy, "x": x, "scale": scale, "part": part}
                right = in_each_order(kernel) | ({"as Llama's": kernel(by_lanes, precision)} if parts == 2 else {})
                yield Problem(name, precision, inputs, arguments, in_type(precision), right, with_wrong_sums(kernel))


def log_softmax(x: Array, add: Adder) -> Array:
    return single(x - single(x.max(-1) + single(np.log(add(powers_in_base_two(x)))))[..., None])


def cross_entropy(x: Array, wanted: Array, add: Adder) -> Array:
    return -(wanted * log_softmax(x, add)).sum(-1)


def cross_entropy_gradient(dy: Array, x: Array, wanted: Array, add: Adder) -> Array:
    return single(single(np.exp(log_softmax(x, add))) - wanted) * dy[..., None]


def capped_problems(
    x: Array, dy: Array, classes: dict[str, Any], wanted: Array
) -> dict[str, tuple[dict[str, Any], Kernel]]:
    softcap = 30
    tangents = single(np.tanh(single(x / softcap)))
    capped, slopes = single(softcap * tangents), single(1 - single(tangents**2))
    arguments = classes | {"softcap": softcap}
    return {
        "cross_entropy": (arguments, functools.partial(cross_entropy, capped, wanted)),
        "cross_entropy_gradient": (
            arguments | {"dy": dy},
            lambda add: single(cross_entropy_gradient(dy, capped, wanted, add)) * slopes,
        ),
    }


def softmax_gradient(dy: Array, y: Array, add: Adder, kept: str = "float32") -> Array:
    products = rounded(dy * y, kept)
    return products - single(y * add(products)[..., None])


def log_softmax_gradient(dy: Array, y: Array, add: Adder) -> Array:
    return dy - single(single(np.exp(y)) * add(dy)[..., None])


def logit_layers(inputs: str, small: bool) -> Iterator[Problem]:
    for precision, shape in shapes_of_rows(small, 32768):
        x, dy = draw(inputs, precision, *shape, mean=100), draw(inputs, precision, *shape)
        shares, logarithms = (
            rounded(f(x), precision) for f in (numpy_references.softmax, numpy_references.log_softmax)
        )
        smoothing = 0.1 * (shape[2] > 512)
        classes = {"x": x, "targets": random.integers(0, shape[2], shape[:2]), "label_smoothing": smoothing}
        wanted = numpy_references.wanted_shares(x, classes["targets"], -1, label_smoothing=smoothing)
        kernels: dict[str, tuple[dict[str, Any], Kernel]] = {
            "log_softmax": ({"x": x}, functools.partial(log_softmax, x)),
            "cross_entropy": (classes, functools.partial(cross_entropy, x, wanted)),
            "cross_entropy_gradient": (
                classes | {"dy": dy[..., 0]},
                functools.partial(cross_entropy_gradient, dy[..., 0], x, wanted),
            ),
            "softmax_gradient": ({"dy": dy, "y": shares}, functools.partial(softmax_gradient, dy, shares)),
            "log_softmax_gradient": (
                {"dy": dy, "y": logarithms},
                functools.partial(log_softmax_gradient, dy, logarithms),
            ),
        }
        for name, (arguments, kernel) in [*kernels.items(), *capped_problems(x, dy[..., 0], classes, wanted).items()]:
            right = in_each_order(kernel)
            if name == "softmax_gradient":
                right["rounded products"] = kernel(by_lanes, precision)
            yield Problem(name, precision, inputs, arguments, in_type(precision), right, with_wrong_sums(kernel))


def activations(inputs: str, small: bool) -> Iterator[Problem]:
    kinds = ["silu", "gelu", "gelu_tanh", "relu"]
    for precision in TYPES:
        x, up, dy = (draw(inputs, precision, 1, 4, 100 if small else 2048) for _ in "abc")
        calls: list[tuple[str, dict[str, Any]]] = [
            ("activation", {}),
            ("activation", {"up": up}),
            ("activation_gradients", {"dy": dy}),
            *(("activation_gradients", {"dy": dy, "up": up, "part": part}) for part in (0, 1)),
        ]
        for name, operands in calls:
            function = functools.partial(getattr(numpy_references, name), **operands)
            exact = {kind: function(x=x, kind=kind) for kind in kinds}
            for kind in kinds:
                arguments = operands | {"x": x, "kind": kind}
                with np.errstate(over="ignore"):
                    right = {"in float": in_float(getattr(numpy_references, name), **arguments)}
                if name == "activation" and operands:
                    right["in two kernels"] = rounded(numpy_references.activation(x, kind=kind), precision) * up
                bugs = {f"{other} instead": exact[other] for other in kinds if other != kind}
                bugs |= {"a scale 1% off": 1.01 * exact[kind], "a bfloat16 result": rounded(exact[kind], "bfloat16")}
                yield Problem(name, precision, inputs, arguments, in_type(precision), right, bugs)


def ropes(inputs: str, small: bool) -> Iterator[Problem]:
    for precision in TYPES:
        for last, interleaved, rotated in [(64, False, 64), (4096, True, 32), (131072, False, 64)][: 2 if small else 3]:
            x, positions = draw(inputs, precision, 2, 32, 64), np.floor(np.linspace(0, last, 32))
            options = {"x": x, "interleaved": interleaved, "rotated": rotated}
            turn = functools.partial(numpy_references.rope, **options)
            angles = single(
                positions[:, None] * single(np.exp2(single(np.arange(0, rotated, 2) / -rotated * single(np.log2(1e4)))))
            )
            tables = {"cosines": single(np.cos(angles)), "sines": single(np.sin(angles))}
            narrow = {name: rounded(table, precision) for name, table in tables.items()}
            products = [rounded(turn(**narrow | {name: 0 * angles}), precision) for name in narrow]
            products[0][..., rotated:] = 0
            right = {
                "by powers of 2": turn(**tables),
                "narrow tables": turn(**narrow),
                "narrow products": sum(products),
            }
            bugs = {
                "a position off by one": turn(positions=positions + 1),
                "the other pairing": turn(positions=positions, interleaved=not interleaved),
                "the other direction": turn(positions=-positions),
                "a base 1% off": turn(positions=positions, base=10100),
                "bfloat16 positions": turn(positions=rounded(positions, "bfloat16")),
            }
            from_positions = {"by a power": in_float(numpy_references.rope, positions=positions, **options)}
            yield Problem(
                "rope",
                precision,
                inputs,
                options | {"positions": positions},
                in_type(precision),
                right | from_positions,
                bugs,
            )
            named = in_type(precision) | {f"{name}_type": "float32" for name in tables}
            yield Problem("rope", precision, inputs, options | tables, named, right, bugs)


def scatter_add(terms: Array, destinations: Array, add: Adder) -> Array:
    return np.stack([add(terms[destinations == row].T) for row in range(4)])


def grouped_gemm(a: Array, b: Array, row_starts: list[int], add: Adder) -> Array:
    groups = np.repeat(range(len(b)), np.diff(row_starts))
    return add(a[:, None] * b[groups].swapaxes(1, 2))


def prefix_sum(x: Array, add: Adder) -> Array:
    return add(np.tril(np.broadcast_to(x[..., None, :], (*x.shape, x.shape[-1]))))


def routing_layers(inputs: str, small: bool) -> Iterator[Problem]:
    for precision in TYPES:
        for length in [128] if small else [128, 1024]:
            x, weights = draw(inputs, precision, length, 32), draw("uniform", precision, length)
            destinations = random.permutation(length) % 4
            a, b, line = (draw(inputs, precision, *shape) for shape in [(24, length), (3, length, 16), (1, 2, length)])
            kernels: dict[str, tuple[dict[str, Any], Kernel]] = {
                "scatter_add": (
                    {"x": x, "destinations": destinations, "weights": weights, "rows": 4},
                    functools.partial(scatter_add, single(x * weights[:, None]), destinations),
                ),
                "grouped_gemm": (
                    {"a": a, "b": b, "row_starts": [0, 5, 6, 24]},
                    functools.partial(grouped_gemm, a, b, [0, 5, 6, 24]),
                ),
                "prefix_sum": ({"x": line}, functools.partial(prefix_sum, line)),
            }
            for name, (arguments, kernel) in kernels.items():
                yield Problem(
                    name,
                    precision,
                    inputs,
                    arguments,
                    in_type(precision),
                    in_each_order(kernel),
                    with_wrong_sums(kernel),
                )


def fused_attention(dy: Array, q: Array, k: Array, v: Array, name: str, part: int, add: Adder) -> Array:
    """FlashAttention's gradient, of a causal head. It keeps its output and two matrices of scores in the input type."""

    def product(a: Array, b: Array, adder: Adder = by_lanes) -> Array:
        return adder(a[..., None, :] * b.swapaxes(-1, -2)[..., None, :, :])

    scale = q.shape[-1] ** -0.5
    scores = np.where(np.tri(q.shape[2]), single(product(q, k.mT) * scale), -1e30)
    shares = single(np.exp(log_softmax(scores, by_lanes)))
    output = rounded(product(rounded(shares, name), v), name)
    factors = rounded(shares * single(product(dy, v.mT) - by_lanes(dy * output)[..., None]), name)
    left, right, times = [(factors, k, scale), (factors.mT, q, scale), (rounded(shares, name).mT, dy, 1)][part]
    return product(left, right, add) * times


def attention_gradients(inputs: str, small: bool) -> Iterator[Problem]:
    for precision in TYPES:
        for shape in [(1, 1, 32, 16)] if small else [(1, 2, 64, 64), (1, 1, 256, 32)]:
            given = {name: draw(inputs, precision, *shape) for name in ["dy", "q", "k", "v"]}
            for part in range(3):
                kernel = functools.partial(
                    fused_attention, given["dy"], given["q"], given["k"], given["v"], precision, part
                )
                arguments: dict[str, Any] = given | {"causal": "from_start", "part": part}
                exact = functools.partial(numpy_references.attention, **arguments)
                bugs = with_wrong_sums(kernel) | {
                    "a mask off by one": exact(bias=np.where(np.eye(shape[2]), -np.inf, 0)[None, None]),
                    "a scale 5% off": exact(scale=1.05 * shape[3] ** -0.5),
                }
                yield Problem(
                    "attention_gradients", precision, inputs, arguments, in_type(precision), in_each_order(kernel), bugs
                )


def attention_variants(inputs: str, small: bool) -> Iterator[Problem]:
    """Each has a value that is right, and one that is a little off."""
    variants: dict[str, tuple[Any, Any]] = {
        "window_left": (15, 16),
        "softcap": (2, 2.2),
        "alibi_slopes": ([0.25, 0.0625], [0.0625, 0.25]),
        "sinks": ([1, 3], [3, 1]),
    }
    for precision in TYPES:
        given = {name: draw(inputs, precision, 1, 2, *((32, 16) if small else (128, 64))) for name in "qkv"}
        for option, (value, wrong) in variants.items():
            for part in 0, 1:
                arguments: dict[str, Any] = given | {"causal": "from_end", "part": part}
                attend = functools.partial(numpy_references.attention, **arguments)
                right = {"in float": in_float(numpy_references.attention, **arguments, **{option: value})}
                if part == 0:
                    weights = attend(v=np.eye(given["k"].shape[2])[None, None].repeat(2, 1), **{option: value})
                    right["rounded weights"] = rounded(weights, precision) @ given["v"]
                bugs = {f"no {option}": attend(), f"{option} a little off": attend(**{option: wrong})}
                named = in_type(precision) | ({"actual_type": "float32"} if part else {})
                yield Problem("attention", precision, inputs, arguments | {option: value}, named, right, bugs)


MAKERS = [rms_norms, group_norms, norm_gradients, logit_layers, activations, ropes, routing_layers]
MAKERS += [attention_gradients, attention_variants]
