"""The plain values that calls take. Each has the fields of its namesake in C++."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

# Anything with DLPack. Most calls also take a QuantizedTensor or a Reference.
type TensorLike = Any
# A name such as "bfloat16", or a type of PyTorch, NumPy, JAX or CuPy.
type DataType = Any


@dataclass(frozen=True)
class Layout:
    """A shape with strides and an offset, both in elements."""

    shape: Sequence[int]
    strides: Sequence[int]
    offset: int = 0


@dataclass(frozen=True)
class Shard:
    """Says that a tensor is the part of a larger one that starts at `origin`."""

    whole: Sequence[int]
    origin: Sequence[int] | None = None


@dataclass(frozen=True)
class Seed:
    """Names a sequence of random values. Each `sequence` of one `value` is independent of the others."""

    value: int = 0
    sequence: int = 0

    def __call__(self, sequence: int) -> "Seed":
        """Returns another sequence of the same value."""
        return Seed(self.value, sequence)


@dataclass(frozen=True)
class Uniform:
    """Uniform from `low` to below `high`, also after rounding to the element type."""

    low: float = 0
    high: float = 1


@dataclass(frozen=True)
class Normal:
    """An integer element takes the nearest value that it has."""

    mean: float = 0
    deviation: float = 1


@dataclass(frozen=True)
class UniformInteger:
    """Each integer from `min` to `max`, both included, equally often."""

    min: int = 0
    max: int = 1


@dataclass(frozen=True)
class Bernoulli:
    """1 with the given probability, else 0."""

    probability: float = 0.5


@dataclass(frozen=True)
class EdgeValues:
    """Ordinary values, with a share replaced by zeros, subnormals, the extremes, infinities and NaN."""

    share: float = 0.25
    non_finite: bool = True


@dataclass(frozen=True)
class NumberFormat:
    """A data type, perhaps with fewer digits or another rounding."""

    type: DataType
    digits: int = 0
    rounding: Literal["unspecified", "nearest", "toward_zero"] = "unspecified"
    terms_per_step: int = 1


@dataclass(frozen=True)
class Precision:
    """The arithmetic of the kernel under test. What is left out follows from the tensors' types."""

    input: DataType | NumberFormat = None
    accumulator: DataType | NumberFormat = None
    output: DataType | NumberFormat = None
    block: int = 0


@dataclass(frozen=True)
class Tolerance:
    """An element passes if it is within `absolute + relative * abs(expected)`, or within `ulps` steps."""

    absolute: float = 0
    relative: float = 0
    ulps: int = 0
    matching_nans: bool = False


@dataclass(frozen=True)
class Bitwise:
    """An element passes if it has the bits of the expected one."""


@dataclass(frozen=True)
class Bounds:
    """An element passes if its error is at most its element of `tensor`, which broadcasts."""

    tensor: TensorLike
    matching_nans: bool = False


@dataclass(frozen=True)
class Mask:
    """Only elements where `tensor`, which broadcasts, is not zero are compared."""

    tensor: TensorLike


@dataclass(frozen=True)
class NoWorseThan:
    """An element passes if its error is at most `factor` times the largest error of `baseline`."""

    baseline: TensorLike
    factor: float = 2


@dataclass(frozen=True)
class WholeTensor:
    """Judges a tensor as a whole, by each field that is given. A wrong NaN or infinity always fails."""

    relative_norm_error: float | None = None
    cosine: float | None = None
    mismatch_share: float | None = None


@dataclass(init=False)
class AxisNames:
    """What a report calls each axis, in the singular."""

    names: Sequence[str]

    def __init__(self, *names: str) -> None:
        self.names = names


@dataclass(frozen=True)
class EitherTie:
    """Where one of the values that were quantized lies halfway between two codes, both pass."""

    values: TensorLike


class Mismatch(NamedTuple):
    """An element that did not pass."""

    index: tuple[int, ...]  # type: ignore[assignment]
    actual: float
    expected: float
    error: float


@dataclass(frozen=True)
class QuantFormat:
    """A block-scaled format. Make one from a named format with `dataclasses.replace`."""

    scale: DataType
    element: DataType
    block: tuple[int, int]
    rule: Literal["floor", "round_up", "ceil", "even", "two_level", "amax", "symmetric", "min_max"]
    packing: Literal["bytes", "low_first", "high_first", "gptq", "awq"] = "low_first"
    scale_layout: Literal["plain", "cublas", "amd"] = "plain"
    ties: Literal["to_even", "toward_zero", "away_from_zero"] = "to_even"
    fraction_bits: int = 0
    least_range: float = 0
    least_scale: float = 0
    infinity_saturates: bool = False
