from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final, Literal

from weft._values import (
    Bernoulli,
    DataType,
    EdgeValues,
    Layout,
    Mismatch,
    Normal,
    Precision,
    QuantFormat,
    Seed,
    Shard,
    TensorLike,
    Uniform,
    UniformInteger,
)

platform: Literal["host", "nvidia", "amd"]
"""The GPU that this build is for. `host` emulates one on the CPU."""

can_run_machine: bool
version: tuple[int, int, int]
formats: dict[str, dict[str, Any]]
number_formats: dict[str, tuple[Any, ...]]
references: Any

class Tensor:
    """weft's own memory, with undefined elements at first. Any library takes it with its `from_dlpack`."""

    def __init__(self, shape: Sequence[int] | Layout, dtype: DataType = "float32", device: object = "cpu") -> None: ...
    shape: Final[tuple[int, ...]]
    _value_shape: Final[tuple[int, ...]]
    _element_bytes: Final[int]
    _is_read_only: Final[bool]
    strides: Final[tuple[int, ...]]
    dtype: Final[str]
    device: Final[str]
    def _repeated(self, shape: Sequence[int], /) -> Tensor: ...
    def data_ptr(self) -> int:
        """Returns the address of index zero."""
    def __array__(self, dtype: object = None, copy: bool | None = None) -> Any: ...
    def __dlpack__(
        self, *, stream: object = None, max_version: object = None, dl_device: object = None, copy: bool | None = None
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

class _Verdict:
    passed: Final[bool]
    report: Final[str]
    def __bool__(self) -> bool: ...

class GuardResult(_Verdict):
    """What a kernel did to a guarded tensor that it should not have."""

    writes_before: Final[int]
    writes_after: Final[int]
    writes_to_padding: Final[int]
    never_written: Final[int]
    modified_inputs: Final[int]

class GuardedTensor(Tensor):
    """A tensor between red zones, with its padding and its fresh elements poisoned."""

    def __init__(
        self,
        name: str,
        shape: Sequence[int] | Layout,
        dtype: DataType = "float32",
        device: object = "cpu",
        *,
        zone_bytes: int = 65536,
    ) -> None: ...
    def rearm(self) -> None:
        """Makes it an output with everything poisoned, as when it was new."""
    def seal(self) -> None:
        """Makes it an input, whose elements must keep their bits."""
    def check_guards(self) -> GuardResult:
        """Waits for the whole device, and looks for stray writes and unwritten elements."""

class QuantizedTensor:
    """The codes and the scales of a tensor in a block-scaled format."""

    shape: Final[tuple[int, ...]]
    axis: Final[int]
    global_scale: Final[float]
    format: Final[QuantFormat]
    codes: Final[Tensor]
    scales: Final[Tensor]
    zero_points: Final[Tensor | None]
    def transpose(self) -> QuantizedTensor:
        """Returns a view with the last two axes swapped."""

class Reference:
    """Exact values, and how far a right kernel may be from each."""

    def __init__(self, values: TensorLike, bounds: TensorLike, output: DataType = "float32") -> None:
        """Copies your own. The bounds broadcast, and include the rounding to `output`. `compare` adds a coarser type's."""
    values: Final[Tensor]
    bounds: Final[Tensor]
    shape: Final[tuple[int, ...]]
    output: Final[str]
    T: Final[Reference]
    mT: Final[Reference]
    def __getitem__(self, index: Any) -> Reference:
        """Indexes as its operands' library does, and keeps the bounds. So do the other ways to move its elements."""
    def reshape(self, *shape: int | Sequence[int]) -> Reference: ...
    def permute(self, *axes: int | Sequence[int]) -> Reference: ...

noisy_runs: int
loud_runs: int

class Place:
    def __init__(self, address: int, count: int, device: int, stream: int, /) -> None: ...

class NoisyOperation:
    def __init__(self, dtype: DataType, summing: str, terms: float, factors: str = ..., /) -> None: ...

class NoisyRun:
    def __init__(self, seed: Seed | int, run: int, narrowest: DataType, precision: Precision | None) -> None: ...
    def constant(self, value: float, /) -> float: ...
    def spreads_per_sum(self, operation: NoisyOperation, /) -> int: ...
    def find_spreads(
        self, operation: NoisyOperation, sums: Place, squares: int, terms: int, spreads: int, /
    ) -> None: ...
    def round(self, key: int, operation: NoisyOperation, values: Place, spreads: int, /) -> None: ...
    def disturb(self, key: int, like: NoisyOperation, values: Place, /) -> None: ...

class FunctionResult:
    def __init__(self, exact: TensorLike, type: DataType, precision: Precision | None) -> None: ...
    def add_run(self, run: int, values: TensorLike, /) -> None: ...
    def finish(self, note: str, /) -> Reference: ...

def noisy_values(reference: Reference, run: int, /) -> Tensor: ...

class ErrorStatistics:
    """What `compare` measures over all compared elements."""

    compared: Final[int]
    mismatches: Final[int]
    actual_nans: Final[int]
    expected_nans: Final[int]
    actual_infinities: Final[int]
    expected_infinities: Final[int]
    largest_absolute_error: Final[float]
    largest_relative_error: Final[float]
    largest_expected: Final[float]
    relative_norm_error: Final[float]
    ulp_histogram: Final[tuple[int, ...]]

class Comparison(_Verdict):
    """Whether two tensors agree, and if not, where. A notebook shows its picture."""

    conclusive: Final[bool]
    picture: Final[str]
    statistics: Final[ErrorStatistics]
    compared: Final[int]
    mismatches: Final[int]
    share_of_allowance: Final[float]
    least_failing_scale: Final[float]
    worst_mismatch: Final[Mismatch | None]
    first_mismatches: Final[list[Mismatch]]
    bounding_box: Final[tuple[tuple[int, ...], tuple[int, ...]] | None]
    def merge(self, other: Comparison) -> None:
        """Adds the result of another shard of the same whole."""

class QuantizedComparison(_Verdict):
    """Whether two quantized tensors agree, and if not, in which blocks."""

    scale_mismatches: Final[int]
    code_mismatches: Final[int]
    accepted_ties: Final[int]
    first_blocks: Final[list[list[int]]]

class TopKComparison(_Verdict):
    """Whether each line of indices is a right choice."""

    lines: Final[int]
    wrong_lines: Final[int]

class RunComparison(_Verdict):
    """Whether a kernel gave the same bits in every run."""

    runs: Final[int]
    varying_runs: Final[int]
    elements: Final[Comparison]

class Timing:
    """How long one call takes, in seconds."""

    median: Final[float]
    spread: Final[float]
    repeats: Final[int]
    bytes: Final[int]
    flops: Final[float]
    beats_hardware: Final[bool]
    samples: Final[list[float]]
    warnings: Final[list[str]]
    gigabytes_per_second: Final[float]
    flops_per_second: Final[float]
    def quantile(self, share: float) -> float:
        """Returns the time below which that share of the samples lies."""
    def is_limited_by_compute(self, ceiling: Timing) -> bool:
        """Returns whether the arithmetic's ceiling is nearer than that of the memory."""
    def share_of(self, ceiling: Timing) -> float:
        """Returns its share of the nearer ceiling."""

class TimingTable:
    """Named timings, each beside its ceiling."""

    def add(self, name: str | dict[str, object], timing: Timing, ceiling: Timing | None = None) -> None:
        """Measures the ceiling unless it is given. A dict names the point of a sweep, and takes no ceiling."""
    text: Final[str]
    json: Final[str]
    csv: Final[str]
    picture: Final[str]

def fill_random(
    tensor: TensorLike,
    distribution: Uniform | Normal | UniformInteger | Bernoulli | EdgeValues,
    seed: Seed | int,
    shard: Shard | None = None,
) -> None:
    """Fills a tensor with the values that C++ gives for the seed, on any device and in any layout."""

def copy_tensor(source: TensorLike, destination: TensorLike) -> None:
    """Copies between any layouts, types and devices. The source may be quantized."""

def keep_idle_memory(bytes: int) -> int:
    """Sets how much of each card's memory weft may keep between calls, and returns the old limit, at first 224 MiB.

    Taking memory and giving it back costs about half a millisecond for each GiB, but no other library can use what is kept.
    Calls on PyTorch's tensors take their large blocks from its allocator instead.
    """

def to_host(tensor: TensorLike) -> Tensor:
    """Returns a packed copy on the CPU."""

def to_device(tensor: TensorLike, device: object = "gpu") -> Tensor:
    """Returns a packed copy on a GPU."""

def save_npy(path: object, tensor: TensorLike) -> None:
    """Saves a tensor of any type, from any device."""

def quantize(
    tensor: TensorLike, format: QuantFormat, *, axis: int = -1, global_scale: float | None = None
) -> QuantizedTensor:
    """Returns a tensor's values in a format, on the same device."""

def quantized_view(
    format: QuantFormat,
    shape: Sequence[int],
    codes: TensorLike,
    scales: TensorLike,
    zero_points: TensorLike = None,
    *,
    axis: int = -1,
    global_scale: float | None = None,
) -> QuantizedTensor:
    """Views your own codes and scales as values of a shape."""

def compare_top_k(
    indices: TensorLike,
    scores: TensorLike,
    *,
    axis: int = -1,
    largest: bool = True,
    sorted: bool = False,
    tolerance: float = 0,
) -> TopKComparison:
    """Takes any choice and order among ties, and refuses an index that repeats."""

def compare_runs(output: TensorLike, run: Callable[[], object], runs: int = 10) -> RunComparison:
    """Calls `run` so many times, each on `output` as it was before the first, and finds where the bits vary."""

def awkward_shapes(
    tile: Sequence[int], seed: Seed | int, *, count: int = 20, max_elements: int = 1048576, allow_empty: bool = True
) -> list[tuple[int, ...]]:
    """Returns shapes with lengths of 0, 1, primes, and multiples of the tile plus and minus one."""

def awkward_layouts(shape: Sequence[int], seed: Seed | int) -> list[Layout]:
    """Returns six layouts: packed, permuted, padded, misaligned, reversed, and all of those at once."""

def shrink_shape(
    shape: Sequence[int], fails: Callable[[tuple[int, ...]], object], least: Sequence[int] | None = None
) -> tuple[int, ...]:
    """Shrinks a shape for which `fails` is true until no single axis can be made shorter."""

def option_defaults() -> dict[str, dict[str, object]]: ...
def enumerations() -> list[str]: ...
def unwritten_pattern(tensor: Tensor) -> bytes: ...
def borrow(tensor: TensorLike, name: str) -> Tensor: ...
def compare(actual: TensorLike, expected: TensorLike, *options: object) -> Comparison | QuantizedComparison: ...
def transform(function: Callable[..., object], *operands: object, **options: object) -> Reference: ...
def rearranged(reference: Reference, view_of: Callable[[Tensor, str], object]) -> Reference: ...
def measure(call: Callable[[], object], device: object, stream: int, options: Mapping[str, object]) -> Timing: ...
def measure_ceiling(bytes: int, cold_cache: bool, device: object) -> Timing: ...
