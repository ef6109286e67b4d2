"""Problems for softmax, layer norm and attention."""

import functools
from collections.abc import Iterator

import numpy as np
import numpy_references
from arithmetic import ORDERS, Adder, by_lanes, in_turn, rounded
from numpy_references import Array
from problem import Problem, draw, in_type, random

TYPES = ["float32", "float16", "bfloat16"]
NARROW_SUMS: dict[str, Adder] = {f"a {name} accumulator": functools.partial(by_lanes, name=name) for name in TYPES[1:]}
EPSILON = 1e-5


def single(x: Array) -> Array:
    return rounded(x, "float32")


def powers_in_base_two(scores: Array) -> Array:
    """As fast kernels take them: each score is scaled, and rounded, before the largest is subtracted."""
    scaled = single(scores * np.float32(np.log2(np.e)))
    return single(np.exp2(single(scaled - scaled.max(-1, keepdims=True))))


def softmaxes(inputs: str, small: bool) -> Iterator[Problem]:
    for precision in TYPES:
        for length in [100, 4096] if small else [100, 4096, 131072]:
            x = draw("constant" if inputs == "a sink" else inputs, precision, 1, 4 if small else 8, length, mean=100)
            if inputs == "a sink":
                x[..., 0] = rounded(random.uniform(8, 20, x.shape[:2]), precision)
            powers = np.exp(x - x.max(-1, keepdims=True))
            exact = powers / powers.sum(-1, keepdims=True)
            right = {}
            for name, add in ORDERS.items():
                for base, each in [("e", single(powers)), ("2", powers_in_base_two(x))]:
                    right[f"{name}, base {base}"] = each / add(each)[..., None]
            bugs = {name: powers / add(powers)[..., None] for name, add in NARROW_SUMS.items()} | {
                "a dropped term": powers / powers[..., :-1].sum(-1, keepdims=True),
                "a dropped tile": powers / powers[..., : -min(256, length // 4)].sum(-1, keepdims=True),
                "a scale 1% off": exact * 1.01,
                "a temperature 1% off": numpy_references.softmax(x * 1.01),
            }
            yield Problem("softmax", precision, inputs, {"x": x}, in_type(precision), right, bugs)


def two_pass_moments(x: Array, add: Adder) -> tuple[Array, Array]:
    mean = single(add(x) / x.shape[-1])
    return mean, add(single(single(x - mean[..., None]) ** 2)) / x.shape[-1]


def welford_moments(x: Array) -> tuple[Array, Array]:
    mean, squares = np.zeros((2, *x.shape[:-1]), np.float32)
    for count, value in enumerate(np.moveaxis(x.astype(np.float32), -1, 0), 1):
        step = value - mean
        mean = mean + step / np.float32(count)
        squares = squares + step * (value - mean)
    return mean, squares / x.shape[-1]


def layer_norms(inputs: str, small: bool) -> Iterator[Problem]:
    for precision in TYPES:
        for length in [100, 1024] if small else [100, 1024, 4096, 16384]:
            x = draw(inputs, precision, 1, 8 if small else 32, length, mean=200)
            scale, shift = (draw("Gaussian", precision, length) for _ in "ab")
            mean, variance = x.mean(-1), x.var(-1)
            right = {name: two_pass_moments(x, add) for name, add in ORDERS.items()} | {"Welford": welford_moments(x)}
            for name, add in ORDERS.items():
                own_mean = single(add(x) / length)
                from_squares = single(single(add(single(x * x)) / length) - single(own_mean**2))
                # The formula counts as right where it keeps three digits.
                if (np.abs(from_squares - variance) < 1e-3 * (variance + EPSILON)).all():
                    right[f"mean square {name}"] = own_mean, from_squares
            bugs = {name: two_pass_moments(x, add) for name, add in NARROW_SUMS.items()} | {
                "a dropped term": (x[..., :-1].sum(-1) / length, variance),
                "a dropped tile": (mean, ((x - mean[..., None]) ** 2)[..., :-32].sum(-1) / length),
                "N - 1": (mean, variance * length / (length - 1)),
                "a scale 1% off": (mean, variance * 1.02),
                "a doubled variance": (mean, variance * 2),
            }
            right_results, wrong_results = [
                {
                    name: single(x - centre[..., None]) / np.sqrt(spread[..., None] + EPSILON) * scale + shift
                    for name, (centre, spread) in kernels.items()
                }
                for kernels in (right, bugs)
            ]
            arguments = {"x": x, "scale": scale, "shift": shift}
            yield Problem("layer_norm", precision, inputs, arguments, in_type(precision), right_results, wrong_results)


def simulated_attention(q: Array, k: Array, v: Array, seen: Array, name: str) -> dict[str, Array]:
    scores = single(in_turn(q[..., None, :] * k[..., None, :, :]) * q.shape[-1] ** -0.5)
    powers = powers_in_base_two(np.where(seen, scores, -1e30))

    def weighted(weights: Array, add: Adder) -> Array:
        return add(rounded(weights, name)[..., None, :] * v.swapaxes(-1, -2)[..., None, :, :])

    results = {f"fused, {order}": weighted(powers, add) / add(powers)[..., None] for order, add in ORDERS.items()}
    return results | {"normalised first": weighted(powers / by_lanes(powers)[..., None], by_lanes)}


def attentions(inputs: str, small: bool) -> Iterator[Problem]:
    heads, features = (1, 16) if small else (2, 64)
    for precision in TYPES:
        for queries, keys in [(32, 32), (4, 1024)] if small else [(128, 128), (16, 4096)]:
            kind = "constant" if inputs == "a sink" else inputs
            q, k, v = (draw(kind, precision, 1, heads, length, features) for length in (queries, keys, keys))
            if inputs == "a sink":  # the first key scores 10 to 20 higher than the others, and has no value
                q = rounded(np.ones_like(q) * np.linspace(0.5, 1, queries)[:, None], precision)
                k[:, :, 0], v[:, :, 0] = rounded(k[:, :, 0] + 20 * features**-0.5, precision), 0
            causal = "from_start" if queries == keys else "none"
            distance = (
                np.arange(queries)[:, None]
                - np.arange(keys)
                + (0 if queries == keys else keys - 1 - np.arange(queries)[:, None])
            )
            attend = functools.partial(numpy_references.attention, q, k, v)
            hiding = {
                "a mask off by one": distance < 1,
                "a dropped tile": (distance < 0) | (np.arange(keys) >= keys - 16),
            }
            bugs = {name: attend(np.where(hidden, -np.inf, 0)[None, None]) for name, hidden in hiding.items()}
            bugs["a scale 5% off"] = attend(scale=1.05 * features**-0.5, causal=causal)
            weights = numpy_references.softmax(np.where(distance >= 0, q @ k.swapaxes(2, 3) * features**-0.5, -np.inf))
            for name, add in NARROW_SUMS.items():
                bugs[name] = add(weights[..., None, :] * v.swapaxes(-1, -2)[..., None, :, :])
            right = simulated_attention(q, k, v, distance >= 0, precision)
            arguments = {"q": q, "k": k, "v": v, "causal": causal}
            yield Problem("attention", precision, inputs, arguments, in_type(precision), right, bugs)
