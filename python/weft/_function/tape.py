"""The steps of one evaluation. Playing them takes a tenth of the time that the function does, and less memory."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch

from weft._function.held import Facts
from weft._function.rules import MOVE
from weft._function.step import Branch, Run, Step

_PRODUCTS = (torch.ops.aten.mm.default, torch.ops.aten.bmm.default)


class Slot(int):
    """Stands for a tensor among a step's arguments."""


def each_argument(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, kind):
        return change(value)
    return [each_argument(one, kind, change) for one in value] if type(value) in (list, tuple) else value


@dataclasses.dataclass
class Entry:
    step: Step
    arguments: Sequence[Any]
    keywords: dict[str, Any]
    inputs: Sequence[int]
    outputs: Sequence[int | None]
    writes: bool = False
    only_copies: bool = False  # and keeps the strides


class Tape:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.loads: dict[int, Callable[[Run | None], torch.Tensor]] = {}  # by slot
        self.slots = 0
        self.types: set[Any] = set()  # the floating ones of its tensors
        self.branches: list[Branch] = []
        # A noisy value has reached Python or a shape, so that another run may take other steps.
        self.has_escape = False
        self.escaped_branches: frozenset[int] = frozenset()

    def new_slot(self) -> int:
        self.slots += 1
        return self.slots

    def note_escape(self, facts: Facts) -> None:
        self.has_escape |= facts.is_noisy
        self.escaped_branches |= facts.branches

    def clear(self) -> None:
        """A tensor that the function has kept still refers to the tape."""
        self.entries, self.loads, self.branches = [], {}, []

    def mark_unscaled_products(self) -> None:
        """A kernel rounds exact factors only to fold in what scales their product later."""
        if self.has_escape or any(entry.writes for entry in self.entries):
            return
        scaled: set[int | None] = set()
        for entry in reversed(self.entries):
            step, is_scaled = entry.step, not scaled.isdisjoint(entry.outputs)
            is_exact_product = step.operation in _PRODUCTS and step.has_exact_operands
            if is_exact_product and not is_scaled and step.roundings[0] in (torch.float16, torch.bfloat16):
                step.factors = "never_scaled"
            if is_scaled or not (step.rule is MOVE or step.operation is torch.ops.aten.add.Tensor):
                scaled.update(entry.inputs)

    def play(self, run: Run, wanted: Sequence[int]) -> list[torch.Tensor]:
        memory: dict[int, Any] = {}

        def fetch(slot: int) -> Any:
            if slot not in memory:
                memory[slot] = self.loads[slot](run)
            return memory[slot]

        may_share = not any(entry.writes for entry in self.entries)
        for entry, last_read in self._plan(wanted):
            if entry.only_copies and may_share:
                results = [fetch(entry.inputs[0])]
            elif entry.step.needs_operands:
                keywords = {name: each_argument(value, Slot, fetch) for name, value in entry.keywords.items()}
                results = list(entry.step.run(each_argument(entry.arguments, Slot, fetch), keywords, run))
                del keywords
            else:
                results = list(entry.step.run((), {}, run))
            memory.update((slot, one) for slot, one in zip(entry.outputs, results, strict=True) if slot is not None)
            del results
            for slot in last_read:
                memory.pop(slot, None)
        return [fetch(slot) for slot in wanted]

    def _plan(self, wanted: Sequence[int]) -> list[tuple[Entry, list[int]]]:
        """Returns the entries that matter, each with the slots that no later one reads."""
        live, plan = set(wanted), []
        for entry in reversed(self.entries):
            if entry.writes or not live.isdisjoint(entry.outputs):
                inputs = entry.inputs if entry.step.needs_operands else ()
                plan.append(
                    (entry, [slot for slot in [*inputs, *entry.outputs] if slot is not None and slot not in live])
                )
                live.update(inputs)
        return plan[::-1]
