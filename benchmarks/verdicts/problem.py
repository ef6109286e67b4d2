"""What is judged: one call of a reference, with the results of right kernels and of planted bugs."""

import dataclasses
from typing import Any

import numpy as np
from arithmetic import rounded
from numpy_references import Array

INPUTS = ["Gaussian", "uniform", "constant", "large mean", "outliers"]
random = np.random.default_rng(1)


@dataclasses.dataclass
class Problem:
    reference: str
    precision: str
    inputs: str
    arguments: dict[str, Any]  # the operands and the options that decide the values
    named: dict[str, Any]  # the types, and what the caller says of the kernel
    right: dict[str, Array]
    bugs: dict[str, Array]
    real: frozenset[str] = frozenset()  # those of the right kernels that are not simulated

    @property
    def operand_type(self) -> str:
        return str(self.named["operand_type"])

    def __str__(self) -> str:
        shapes = " ".join(str(value.shape) for value in self.arguments.values() if isinstance(value, np.ndarray))
        return f"{self.reference}, {self.precision}, {self.inputs}, {shapes}"


def draw(inputs: str, operand_type: str, *shape: int, mean: float = 2) -> Array:
    if operand_type == "int8":
        return np.full(shape, -128.0) if inputs == "constant" else random.integers(-128, 128, shape).astype(np.float64)
    values = {
        "Gaussian": random.normal(0, 1, shape),
        "uniform": random.uniform(0, 1, shape),
        "constant": np.full(shape, random.uniform(0.1, 0.9)),
        "large mean": random.normal(mean, mean / 100, shape),
        "outliers": random.normal(0, 1, shape) * np.where(random.uniform(0, 1, shape) < 0.003, 20, 1),
    }[inputs]
    return rounded(values, operand_type)


def in_type(name: str) -> dict[str, Any]:
    return {"operand_type": name, "actual_type": name}
