"""Problems for what models do end to end: chains of layers, losses, and attention on 8-bit floats."""

import functools
from collections.abc import Iterator

import numpy as np
import numpy_references
from arithmetic import ORDERS, rounded
from layers import exactly, in_each_order, with_wrong_sums
from numpy_references import Array
from problem import Problem, draw, in_type, random
from rows import EPSILON, TYPES, powers_in_base_two, single


def swiglu_blocks(x: Array, weights: dict[str, Array], kept: str, inner: str, bug: str = "") -> Array:
    """Each block adds a gated MLP of its normalised input. A fused kernel keeps the inner results in a finer type."""
    blocks = len(weights["gate"])
    for block, (gate, up, down) in enumerate(zip(*weights.values(), strict=True)):
        fault = bug if block == blocks // 2 else ""
        normalised = rounded(x / np.sqrt((x * x).mean(-1, keepdims=True) + EPSILON), kept)
        gated, lifted = (rounded(normalised @ matrix, inner) for matrix in (gate, up))
        if fault == "swapped projections":
            gated, lifted = lifted, gated
        sigmoid = 1 / (1 + np.exp(-gated * (1.702 if fault == "GELU for SiLU" else 1)))
        hidden = rounded(gated * sigmoid * lifted, kept)
        if fault == "a dropped tile":
            hidden[..., -32:] = 0
        x = rounded(x * (fault != "no residual") + rounded(hidden @ down, inner), kept)
    return x


def chains(inputs: str, small: bool) -> Iterator[Problem]:
    rows, width, hidden = (16, 64, 128) if small else (32, 256, 704)
    for precision in TYPES:
        for blocks in [3] if small else [1, 3, 12]:
            x = draw(inputs, precision, rows, width)
            weights = {
                name: rounded(random.normal(0, shape[0] ** -0.5, (blocks, *shape)), precision)
                for name, shape in {"gate": (width, hidden), "up": (width, hidden), "down": (hidden, width)}.items()
            }
            run = functools.partial(swiglu_blocks, x, weights, precision)
            right = {"layer by layer": run(precision), "fused": run("float32")}
            faults = ["swapped projections", "GELU for SiLU", "a dropped tile", "no residual"]
            bugs = {fault: run(precision, fault) for fault in faults} | {"a scale 5% off": 1.05 * run(precision)}
            yield Problem("swiglu_blocks", precision, inputs, {"x": x} | weights, in_type(precision), right, bugs)


def losses(inputs: str, small: bool) -> Iterator[Problem]:
    shape = (1, 16, 512) if small else (1, 128, 32000)
    for precision in TYPES:
        named = {"operand_type": precision, "actual_type": "float32", "output_type": "float32"}
        x, teacher = draw(inputs, precision, *shape, mean=100), 2 * draw("Gaussian", precision, *shape)
        targets = np.where(random.uniform(0, 1, shape[:2]) < 0.1, -100, random.integers(0, shape[2], shape[:2]))
        each = single(numpy_references.cross_entropy(x, targets))[None]
        mean = functools.partial(lambda terms, count, add: add(terms) / count, each, (targets >= 0).sum())
        bugs = {"the ignored targets count": each.mean(-1), "a scale 1% off": 1.01 * mean(exactly)}
        arguments = {"x": x, "targets": targets, "reduction": "mean"}
        yield Problem("cross_entropy", precision, inputs, arguments, named, in_each_order(mean), bugs)

        log_p, log_q = (single(numpy_references.log_softmax(side)) for side in (teacher, x))
        terms = single(np.exp(log_p) * (log_p - log_q))
        total = functools.partial(lambda rows, add: add(add(rows)), terms)
        # Swapping the two sides would be no test: between independent normal logits the divergence is symmetric.
        bugs = with_wrong_sums(total) | {"weighted by the student": (np.exp(log_q) * (log_p - log_q)).sum((1, 2))}
        yield Problem("divergence", precision, inputs, {"x": x, "teacher": teacher}, named, in_each_order(total), bugs)


def fp8_attentions(inputs: str, small: bool) -> Iterator[Problem]:
    named = {"operand_type": "float8_e4m3", "actual_type": "bfloat16"}
    for queries, keys in [(64, 64), (16, 4096)] if small else [(512, 512), (64, 4096), (16, 16384)]:
        q, k, v = (draw(inputs, "float8_e4m3", 1, 1, length, 64) for length in (queries, keys, keys))
        causal = "from_end" if queries == keys else "none"
        seen = np.tril(np.ones((queries, keys), bool)) if queries == keys else True
        powers = powers_in_base_two(np.where(seen, single(q @ k.swapaxes(2, 3) / 8), -1e30))
        total = ORDERS["by lanes"](powers)[..., None]
        right = {
            "bfloat16 weights": rounded(powers, "bfloat16") @ v / total,
            "E4M3 weights": rounded(powers, "float8_e4m3") @ v / total,
            "E4M3 weights times 256": rounded(256 * powers, "float8_e4m3") @ v / (256 * total),
        }
        attend = functools.partial(numpy_references.attention, q, k, causal=causal)
        bugs = {
            "a scale 10% off": 1.1 * attend(v),
            "a temperature 20% off": attend(v, scale=0.15),
            "a dropped quarter of the keys": attend(v * (np.arange(keys) < keys * 3 // 4)[:, None]),
            "zeros in the last rows": attend(v) * (np.arange(queries) < queries * 3 // 4)[:, None],
        }
        yield Problem("attention", "E4M3", inputs, {"q": q, "k": k, "v": v, "causal": causal}, named, right, bugs)


MAKERS = [chains, losses, fp8_attentions]
