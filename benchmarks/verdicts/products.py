"""Problems for the GEMM, the convolutions and pooling."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import numpy_references
from arithmetic import ORDERS, by_lanes, in_blocks, in_turn, on_matrix_unit, pairwise, rounded
from numpy_references import Array
from problem import Problem, draw, in_type

COMMON: dict[str, dict[str, Any]] = {name: in_type(name) for name in ["float32", "float16", "bfloat16"]}
COMMON["TF32"] = in_type("float32") | {"input_type": "tf32"}
GEMM: dict[str, dict[str, Any]] = COMMON | {
    "float32, to nearest": in_type("float32") | {"accumulator_type": "float32", "rounding": "nearest"},
    "float32, in blocks": in_type("float32") | {"block": 128},
    "float16 accumulator": in_type("float16") | {"accumulator_type": "float16"},
    "E4M3 on Hopper": {"operand_type": "float8_e4m3", "accumulator_type": "hopper_fp8", "actual_type": "float32"},
    "int8": {"operand_type": "int8", "actual_type": "int32"},
}


def right_sums(precision: str, a: Array, b: Array) -> dict[str, Array]:
    """The sums of `a * b` along the last axis, as right kernels of a precision give them."""
    terms = a * b
    match precision:
        case "int8":
            return {"exact": terms.sum(-1)}
        case "TF32":
            cuts = {"rounded": np.rint, "truncated": np.trunc}
            return {
                name: on_matrix_unit(rounded(a, "tf32", cut) * rounded(b, "tf32", cut)) for name, cut in cuts.items()
            }
        case "E4M3 on Hopper":
            return {"simulated unit": on_matrix_unit(terms, 32, 14, 14)}
        case "float16 accumulator":
            return {add.__name__: add(terms, "float16") for add in [in_turn, pairwise, by_lanes]}
        case "float32, in blocks":
            return {"in blocks": in_blocks(terms)}
        case "float32, to nearest":
            return {name: add(terms) for name, add in ORDERS.items()}
    return {name: add(terms) for name, add in (ORDERS | {"matrix unit": on_matrix_unit}).items()}


def wrong_sums(terms: Array) -> dict[str, Array]:
    count, exact = terms.shape[-1], terms.sum(-1)
    return {
        "a dropped term": terms[..., :-1].sum(-1),
        "a dropped tile": terms[..., : -min(32, count // 2)].sum(-1),
        "a scale 1% off": exact * 1.01,
        "a scale of (N - 1) / N": exact * (count - 1) / count,
        "a bfloat16 accumulator": by_lanes(terms, "bfloat16"),
        "a float16 accumulator": by_lanes(terms, "float16"),
    }


def gemms(inputs: str, small: bool) -> Iterator[Problem]:
    side = 16 if small else 64
    for precision, named in GEMM.items():
        for depth in [64, 1024] if small else [32, 128, 1024, 4096]:
            a, b = (draw(inputs, named["operand_type"], 1, side, depth) for _ in "ab")
            rows, columns = a[:, :, None], b[:, None]
            right, bugs = right_sums(precision, rows, columns), wrong_sums(rows * columns)
            yield Problem("gemm", precision, inputs, {"a": a, "b": b.swapaxes(1, 2)}, named, right, bugs)


def convolutions(inputs: str, small: bool) -> Iterator[Problem]:
    window: dict[str, Any] = {"left_padding": [1, 1], "right_padding": [1, 1]}
    for precision, named in COMMON.items():
        for batch, channels, side in [(2, 8, 6)] if small else [(2, 8, 12), (4, 32, 14)]:
            x, dy = (draw(inputs, named["operand_type"], batch, channels, side, side) for _ in "xy")
            w = draw(inputs, named["operand_type"], channels, channels, 3, 3)
            x_taps, dy_taps = (numpy_references.windows(each, (3, 3), **window) for each in (x, dy))

            def by_place(taps: Array) -> Array:
                return np.moveaxis(taps, 1, 3).reshape(len(taps), 1, *taps.shape[2:4], -1)

            forward = w.reshape(1, channels, 1, 1, -1)
            backward = w[:, :, ::-1, ::-1].swapaxes(0, 1).reshape(forward.shape)
            by_tap = x_taps.transpose(1, 4, 5, 0, 2, 3).reshape(1, channels, 3, 3, -1)
            by_channel = dy.swapaxes(0, 1).reshape(channels, 1, 1, 1, -1)
            for reference, arguments, a, b in [
                ("convolution", {"x": x, "w": w}, by_place(x_taps), forward),
                ("input_gradient", {"dy": dy, "w": w, "shape": x.shape}, by_place(dy_taps), backward),
                ("weight_gradient", {"dy": dy, "x": x, "shape": w.shape}, by_tap, by_channel),
            ]:
                right = right_sums(precision, a, b)
                yield Problem(reference, precision, inputs, arguments | window, named, right, wrong_sums(a * b))


def poolings(inputs: str, small: bool) -> Iterator[Problem]:
    for precision in ["float32", "float16", "bfloat16"]:
        for side in [3, 28]:
            x = draw(inputs, precision, 2, 4 if small else 32, 2 * side, 2 * side)
            terms = numpy_references.windows(x, (side, side), stride=(side, side)).reshape(*x.shape[:2], 2, 2, -1)
            right = {name: add(terms) / side**2 for name, add in ORDERS.items()}
            bugs = {name: total / side**2 for name, total in wrong_sums(terms).items()}
            arguments = {"x": x, "window": [side, side], "kind": "average"}
            yield Problem("pooling", precision, inputs, arguments, in_type(precision), right, bugs)
