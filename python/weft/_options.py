"""The keyword arguments of the references: the fields of their options in C++, whose defaults they keep."""

from collections.abc import Sequence
from typing import Literal, Required, TypedDict

from weft._values import Precision

# One integer stands for every spatial axis.
type PerAxis = int | Sequence[int]


class Options(TypedDict, total=False):
    precision: Precision


class GemmOptions(Options, total=False):
    alpha: float
    beta: float


class GroupedGemmOptions(Options, total=False):
    row_starts: Required[Sequence[int]]
    rows: Sequence[int]


class WindowOptions(Options, total=False):
    stride: PerAxis
    left_padding: PerAxis
    right_padding: PerAxis
    dilation: PerAxis


class ConvolutionOptions(WindowOptions, total=False):
    groups: int


class PoolingOptions(WindowOptions, total=False):
    kind: Literal["max", "average", "average_with_padding"]
    window: PerAxis
    ceil_mode: bool


class SoftmaxOptions(Options, total=False):
    axis: int


class CrossEntropyOptions(Options, total=False):
    axis: int
    ignore_index: int
    label_smoothing: float


class LayerNormOptions(Options, total=False):
    epsilon: float


class GroupNormOptions(Options, total=False):
    groups: int
    epsilon: float


class RmsNormOptions(Options, total=False):
    epsilon: float
    rounds_before_weight: bool


class ActivationOptions(Options, total=False):
    kind: Literal["silu", "gelu", "gelu_tanh", "relu"]


class RopeOptions(Options, total=False):
    interleaved: bool
    rotated: int
    base: float


class ScatterAddOptions(Options, total=False):
    rows: Required[int]


class PrefixSumOptions(Options, total=False):
    axis: int
    exclusive: bool


class TransformOptions(Options, total=False):
    roundings: float


class AttentionOptions(Options, total=False):
    scale: float
    causal: Literal["none", "from_start", "from_end"]
    query_lengths: Sequence[int]
    key_lengths: Sequence[int]
    window_left: int
    window_right: int
    softcap: float
    alibi_slopes: Sequence[float]
    sinks: Sequence[float]
    query_starts: Sequence[int]
    key_starts: Sequence[int]
    pages: Sequence[Sequence[int]]
