"""One operation of a function, and how it runs with noise."""

import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from weft import _native
from weft._function import private
from weft._function.held import is_float
from weft._function.rules import MOVE, Call, Rule, as_list


@dataclasses.dataclass(frozen=True)
class Run:
    number: int
    noise: _native.NoisyRun


@dataclasses.dataclass
class Branch:
    """An operation whose result noise may flip."""

    description: str
    exact: torch.Tensor  # a byte for each element
    has_flipped: Any = False  # it stays on the device until it is asked for

    @staticmethod
    def fingerprint(result: torch.Tensor) -> torch.Tensor:
        if result.element_size() == 1:
            return result.to(torch.uint8, copy=True)
        plain = result + 0 if result.is_floating_point() else result  # without the sign of zero
        return plain.contiguous()[..., None].view(torch.uint8).sum(-1, dtype=torch.uint8)

    def observe(self, result: torch.Tensor) -> None:
        self.has_flipped = (
            result.shape != self.exact.shape or (self.fingerprint(result) != self.exact).any() | self.has_flipped
        )


@dataclasses.dataclass
class Step:
    number: int
    operation: Callable[..., Any]
    rule: Rule = MOVE
    # The type to which each result is rounded, if any.
    roundings: Sequence[Any] = ()
    branches: dict[int, Branch] = dataclasses.field(default_factory=dict)  # by result
    coarse_constants: Any = None  # the type in which every other run has them
    breaks_ties: bool = False
    has_exact_operands: bool = False
    factors: str = "any"

    # The first noisy run finds these.
    _operations: list[_native.NoisyOperation | None] | None = None
    _spreads: list[torch.Tensor | None] = dataclasses.field(default_factory=list)
    _sums: Sequence[Any] | None = None

    @property
    def is_noisy(self) -> bool:
        return any(self.roundings) or self.coarse_constants is not None or self.breaks_ties

    @property
    def needs_operands(self) -> bool:
        return self._sums is None

    def run(self, arguments: Sequence[Any], keywords: dict[str, Any], run: Run) -> Sequence[Any]:
        if self._sums is not None:
            results: Sequence[Any] = [None if one is None else one.to(torch.float64, copy=True) for one in self._sums]
        else:
            results = self._unrounded(arguments, keywords, run)
        if self._operations is None:
            self._study(Call(self.operation, arguments, keywords, results), run)
        for index, operation in enumerate(self._operations or ()):
            if operation is not None:
                spreads = self._spreads[index]
                packed = results[index].contiguous()
                run.noise.round(
                    self._key(index), operation, place_of(packed), 0 if spreads is None else spreads.data_ptr()
                )
                if packed is not results[index]:
                    results[index].copy_(packed)
        for index, branch in self.branches.items():
            branch.observe(results[index])
        return results

    def _unrounded(self, arguments: Sequence[Any], keywords: dict[str, Any], run: Run) -> Sequence[Any]:
        if not self.is_noisy:
            return self._evaluate(arguments, keywords)
        if self.coarse_constants is not None and run.number % 2 == 1:
            arguments = [coarsened(one, self.coarse_constants) for one in arguments]
        elif self.rule.rounds and any(isinstance(one, torch.Tensor) for one in arguments):  # or it might change a shape
            arguments = [run.noise.constant(one) if type(one) is float else one for one in arguments]
        if self.breaks_ties:  # the values stay as they are, since the function may look for them
            indices = self._evaluate(
                [self._disturbed(arguments[0], 0, torch.float64, 1, run), *arguments[1:]], keywords
            )
            return [self._evaluate(arguments, keywords)[0], *indices[1:]]
        dtype = next(filter(None, self.roundings), None)
        if self.rule.disturbs == "operands":
            count = 4 * arguments[0].shape[-1] ** 0.5
            arguments = [self._disturbed(one, at, dtype, count, run) for at, one in enumerate(arguments)]
        elif self.rule.disturbs == "argument" and dtype in (torch.float32, torch.float64):  # 16 bits would hide it
            arguments = [self._disturbed(arguments[0], 0, dtype, 1, run), *arguments[1:]]
        return self._evaluate(arguments, keywords)

    def exact(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        if self.rule.summing != "atomics":
            return self.operation(*arguments, **keywords)
        with _in_fixed_order():
            return self.operation(*arguments, **keywords)

    def _evaluate(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> Sequence[Any]:
        return as_list(self.exact(arguments, keywords))

    def _key(self, index: int) -> int:
        return self.number << 20 | index

    def _disturbed(self, value: Any, position: int, dtype: Any, roundings: float, run: Run) -> Any:
        if not is_float(value):
            return value
        copy = value.clone(memory_format=torch.contiguous_format)
        run.noise.disturb(self._key(2**19 + position), _native.NoisyOperation(dtype, "none", roundings), place_of(copy))
        return copy

    def _study(self, call: Call, run: Run) -> None:
        self._spreads = [None] * len(self.roundings)
        if self.rule.summing == "none" or not any(self.roundings):
            self._operations = [dtype and _native.NoisyOperation(dtype, "none", 1) for dtype in self.roundings]
            return
        self._operations = [None] * len(self.roundings)
        all_terms, all_squares = self.rule.terms(call), self.rule.squares(call)
        for index, dtype in enumerate(self.roundings):
            if dtype is None:
                continue
            sums, squares, terms = call.results[index].contiguous(), all_squares[index].contiguous(), all_terms[index]
            counts = terms.contiguous() if isinstance(terms, torch.Tensor) else None
            operation = _native.NoisyOperation(dtype, self.rule.summing, terms if counts is None else 1, self.factors)
            spreads = sums.new_empty((run.noise.spreads_per_sum(operation), sums.numel()), dtype=torch.int16)
            addresses = squares.data_ptr(), 0 if counts is None else counts.data_ptr(), spreads.data_ptr()
            run.noise.find_spreads(operation, place_of(sums), *addresses)
            self._operations[index], self._spreads[index] = operation, spreads
        del all_terms, all_squares, squares, counts
        if self.has_exact_operands:  # then each run has the same sums
            is_narrow = all(dtype and dtype.itemsize < 4 for dtype in self.roundings)
            kept = torch.float32 if is_narrow else torch.float64  # their noise hides the digits that go
            self._sums = [None if one is None else one.to(kept, copy=True) for one in call.results]


def coarsened(value: Any, dtype: Any) -> Any:
    return torch.tensor(value, dtype=torch.float64).to(dtype).item() if type(value) is float else value


def place_of(packed: torch.Tensor) -> _native.Place:
    if packed.dtype != torch.float64 or not (packed.is_cpu or (packed.is_cuda and _native.platform != "host")):
        raise ValueError(f"this build of weft cannot work on {packed.dtype} on {packed.device}")
    device = -1 if packed.is_cpu else packed.device.index
    stream = 0 if packed.is_cpu or private.raw_stream is None else private.raw_stream(device)
    return _native.Place(packed.data_ptr(), packed.numel(), device, stream)


@contextlib.contextmanager
def _in_fixed_order() -> Iterator[None]:
    """Atomics would give a seed other bounds on each call."""
    was_on, only_warned = (
        torch.are_deterministic_algorithms_enabled(),
        torch.is_deterministic_algorithms_warn_only_enabled(),
    )
    private.set_deterministic(True, warn_only=True)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        private.set_deterministic(was_on, warn_only=only_warned)
