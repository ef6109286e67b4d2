"""Runs the operations that have a rule, finds what noise each needs, and writes them on the tape."""

import functools
import math
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch

from weft._function import private
from weft._function.held import Held, facts_of, is_float, widened
from weft._function.rules import JUMP, Rule, as_list
from weft._function.step import Branch, Run, Step, coarsened
from weft._function.tape import Entry, Slot, Tape, each_argument

aten = torch.ops.aten
_NOT_USERS = (os.path.dirname(torch.__file__) + os.sep, os.path.dirname(os.path.dirname(__file__)) + os.sep)
_ESCAPING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_COPIES = (aten._to_copy.default, aten.clone.default)


def _fits(source: Any, dtype: Any) -> bool:
    """Returns whether each value of one floating type is a value of another."""
    own, other = torch.finfo(source), torch.finfo(dtype)
    return bool(own.eps >= other.eps and own.tiny * own.eps >= other.tiny * other.eps)


def _finest(types: Sequence[Any]) -> Any:
    return functools.reduce(lambda a, b: a if _fits(b, a) else b if _fits(a, b) else torch.float32, types)


def _quantized(wide: torch.Tensor, dtype: Any) -> torch.Tensor:
    """Kernels saturate where PyTorch would give NaN."""
    return wide.clamp(torch.finfo(dtype).min, torch.finfo(dtype).max).to(dtype).double()


def _users_line() -> str:
    frame: Any = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith(_NOT_USERS):
        if frame.f_code.co_name == "_differentiate":
            return "the backward pass"
        if frame.f_code.co_name == "_record":
            return "the forward pass"
        frame = frame.f_back
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}" if frame else "the function"


class Primitives:
    """With a run, the results have its noise, and `known` has the branches of the exact evaluation."""

    def __init__(self, tape: Tape, run: Run | None = None, known: Sequence[Branch] = ()) -> None:
        self._tape, self._run, self._known = tape, run, known
        self._captured: dict[int, tuple[torch.Tensor, Held]] = {}
        self.outermost = ""  # the operation that the function has called

    def load(self, values: Callable[[Run | None], torch.Tensor], dtype: Any, is_noisy: bool = False) -> Held:
        with private.outside_modes():
            wide = values(self._run)
        facts_of(wide).kept_in, facts_of(wide).is_noisy = dtype if dtype.is_floating_point else None, is_noisy
        held = self._hold(wide, dtype)
        self._tape.loads[held.slot] = values
        return held

    def held(self, tensor: torch.Tensor) -> Held:
        """A tensor that the function has captured, such as a parameter, gets a copy, which also takes any writes."""
        if isinstance(tensor, Held) and tensor.tape is self._tape:
            return tensor
        if id(tensor) not in self._captured:
            plain = tensor.plain() if isinstance(tensor, Held) else tensor
            self._captured[id(tensor)] = tensor, self.load(lambda _: widened(plain), tensor.dtype)
        return self._captured[id(tensor)][1]

    def _hold(self, wide: torch.Tensor, dtype: Any) -> Held:
        if wide.is_floating_point():
            self._tape.types.add(dtype)
        return Held(wide, dtype if wide.is_floating_point() else wide.dtype, self._tape.new_slot(), self._tape)

    def write(self, target: torch.Tensor, source: torch.Tensor) -> None:
        target, source = self.held(target), self.held(source)
        target.wide.copy_(source.wide)
        own, other = facts_of(target.wide), facts_of(source.wide)
        own.is_noisy |= other.is_noisy
        own.branches |= other.branches
        own.kept_in = own.kept_in and _finest([own.kept_in, other.kept_in])
        slots = [target.slot, source.slot]
        step = Step(len(self._tape.entries), aten.copy_.default)
        self._tape.entries.append(Entry(step, list(map(Slot, slots)), {}, slots, [None], writes=True))

    def reinterpret(self, tensor: torch.Tensor, dtype: Any) -> Held:
        source = self.held(tensor)
        own_type = source.dtype

        def view(wide: torch.Tensor) -> torch.Tensor:
            return widened(wide.to(own_type).view(dtype))

        result: Held = self.apply(view, JUMP, [source], {}, dtype)
        facts_of(source.wide).is_reinterpreted = facts_of(result.wide).is_reinterpreted = True
        return result

    def apply(
        self, operation: Any, rule: Rule, arguments: Sequence[Any], keywords: dict[str, Any], dtype: Any = None
    ) -> Any:
        """`dtype` is that of its floating results, if it does not follow from the arguments."""
        operands: list[Held] = []

        def take(tensor: torch.Tensor) -> Slot:
            operands.append(self.held(tensor))
            return Slot(operands[-1].slot)

        arguments = each_argument(arguments, torch.Tensor, take)
        keywords = {name: each_argument(value, torch.Tensor, take) for name, value in keywords.items()}
        keywords.pop("pin_memory", None)
        dtype = dtype or _floating_type(operands, keywords)
        if getattr(keywords.get("dtype"), "is_floating_point", False):
            keywords["dtype"] = torch.float64
        if operation is aten._to_copy.default and dtype.itemsize == 1 and keywords.get("dtype") == torch.float64:
            return self.apply(
                _quantized,
                JUMP,
                [
                    self.apply(
                        operation,
                        rule,
                        operands,
                        keywords,
                        torch.float64 if operands[0].dtype == torch.float64 else torch.float32,
                    ),
                    dtype,
                ],
                {},
                dtype,
            )

        wides = {one.slot: one.wide for one in operands}
        step = Step(len(self._tape.entries), operation, rule)

        def filled() -> tuple[Any, dict[str, Any]]:
            named = {name: each_argument(value, Slot, wides.__getitem__) for name, value in keywords.items()}
            return each_argument(arguments, Slot, wides.__getitem__), named

        returned = step.exact(*filled())
        if any(is_float(one) and one.dtype != torch.float64 for one in as_list(returned)):  # floats from none
            step.operation = _in_float64(operation)
            returned = step.exact(*filled())
        results = as_list(returned)
        self._note_escapes(operation, operands)
        self._find_noise(step, operands, filled(), results, dtype)
        facts = [facts_of(one) if isinstance(one, torch.Tensor) else None for one in results]
        if self._run is not None and (step.is_noisy or step.branches):
            results = step.run(*filled(), self._run)
            for one, own in zip(results, facts, strict=True):
                if own is not None:
                    vars(facts_of(one)).update(vars(own))

        outputs = [self._hold(one, dtype) if isinstance(one, torch.Tensor) else one for one in results]
        slots = [one.slot if isinstance(one, Held) else None for one in outputs]
        only_copies = operation in _COPIES and not step.is_noisy and _is_laid_out_alike(results[0], operands[0].wide)
        self._tape.entries.append(Entry(step, arguments, keywords, list(wides), slots, only_copies=only_copies))
        return type(returned)(outputs) if isinstance(returned, tuple | list) else outputs[0]

    def _note_escapes(self, operation: Any, operands: Sequence[Held]) -> None:
        if _ESCAPING_TAGS.isdisjoint(getattr(operation, "tags", ())):
            return
        if operation.overloadpacket in (aten.index, aten.masked_select):
            operands = [one for one in operands[1:] if one.dtype in (torch.bool, torch.uint8)]
        for operand in operands:
            self._tape.note_escape(facts_of(operand.wide))

    def _find_noise(
        self, step: Step, operands: Sequence[Held], call: tuple[Any, dict[str, Any]], results: Sequence[Any], dtype: Any
    ) -> None:
        """Fills in the step, and the facts of its results."""
        given = [facts_of(one.wide) for one in operands]
        fresh = {
            index: one
            for index, one in enumerate(results)
            if isinstance(one, torch.Tensor) and not any(facts_of(one) is facts for facts in given)
        }
        if not fresh:
            return
        is_noisy = any(facts.is_noisy for facts in given)
        step.has_exact_operands = not is_noisy
        kept_in = _finest([facts.kept_in for facts in given if facts.kept_in] or [dtype])
        if step.rule.summing == "products" and dtype == torch.float32 and kept_in.itemsize <= 2:
            step.factors = "of_8_bits" if kept_in.itemsize == 1 else "any" if is_noisy else "exact_in_16_bits"
        is_from_integers = (
            step.operation is aten._to_copy.default
            and not operands[0].is_floating_point()
            and operands[0].element_size() > 1
        )
        rounds = step.rule.rounds or is_from_integers or not (step.rule.jumps or _fits(kept_in, dtype))
        step.roundings = [
            dtype
            if rounds and index in fresh and is_float(one) and (is_noisy or not _is_exact(one, dtype, step.rule))
            else None
            for index, one in enumerate(results)
        ]
        if any(step.roundings) and dtype.itemsize == 1:
            raise NotImplementedError(f"weft.reference cannot bound {step.operation} in {dtype}: convert it first")
        if not step.rule.rounds and any(map(is_float, operands)):
            _find_choices(step, call, results, _floating_type(operands, {}), is_noisy)

        may_flip = (
            step.is_noisy or any(facts.is_noisy and facts.kept_in for facts in given)
        ) and not _is_about_infinity(step.operation, call[0])
        branches = frozenset().union(*(facts.branches for facts in given))
        for index, result in fresh.items():
            facts = facts_of(result)
            facts.kept_in = None if not is_float(result) else dtype if rounds or step.rule.jumps else kept_in
            facts.is_noisy = is_noisy or (step.is_noisy and not (step.breaks_ties and index == 0))
            facts.branches = branches
            if may_flip and (step.rule.jumps or not is_float(result)):
                facts.branches |= self._add_branch(step, index, result)

    def _add_branch(self, step: Step, index: int, result: torch.Tensor) -> set[int]:
        number = len(self._tape.branches)
        is_known = number < len(self._known)
        branch = (
            self._known[number]
            if is_known
            else Branch(f"{self.outermost} in {_users_line()}", Branch.fingerprint(result))
        )
        self._tape.branches.append(branch)
        step.branches[index] = branch
        return {number}


def _floating_type(operands: Sequence[Held], keywords: dict[str, Any]) -> Any:
    """PyTorch's promotion: a tensor of no axes counts only if no other is floating."""
    if getattr(keywords.get("dtype"), "is_floating_point", False):
        return keywords["dtype"]
    floats = [one for one in operands if one.is_floating_point()]
    types = {one.dtype for one in floats if one.dim()} or {one.dtype for one in floats}
    return functools.reduce(torch.promote_types, types) if types else torch.get_default_dtype()


def _in_float64(operation: Any) -> Callable[..., Any]:
    if any(one.name == "dtype" for one in private.parameters_of(operation)):
        return lambda *arguments, **keywords: operation(*arguments, **(keywords | {"dtype": torch.float64}))
    return lambda *arguments, **keywords: operation(
        *each_argument(arguments, torch.Tensor, torch.Tensor.double), **keywords
    )


def _is_exact(result: torch.Tensor, dtype: Any, rule: Rule) -> bool:
    """For a result of exact operands. A sum that fits its type may have partial sums that do not."""
    if dtype == torch.float64:
        dtype = torch.float32  # its own roundings cannot be seen

    def fits(values: torch.Tensor) -> bool:
        rounded = values.to(dtype) if rule.summing == "none" else values.to(dtype).round()
        return bool(((rounded == values) | values.isnan()).all())

    first = result[(0,) * (result.dim() - 1)][:64] if result.dim() and result.numel() else result  # it mostly decides
    return rule.disturbs != "operands" and fits(first) and fits(result)


def _find_choices(
    step: Step, call: tuple[Any, dict[str, Any]], results: Sequence[Any], dtype: Any, is_noisy: bool
) -> None:
    """A kernel may round a constant to its tensor's type or not, and take equal values in any order."""
    arguments, keywords = call

    def differs(other: Sequence[Any]) -> bool:
        changed = as_list(step.operation(*other, **keywords))
        return is_noisy or not all(torch.equal(a, b) for a, b in zip(changed[-1:], results[-1:], strict=True))

    constants = [one for one in arguments if type(one) is float and math.isfinite(one)]
    if isinstance(results[0], torch.Tensor) and any(coarsened(one, dtype) != one for one in constants):
        step.coarse_constants = dtype if differs([coarsened(one, dtype) for one in arguments]) else None
    if step.rule.disturbs == "ties" and len(results) > 1 and not keywords.get("stable") and not is_noisy:
        values = arguments[0]
        slope = torch.arange(values.numel(), dtype=values.dtype, device=values.device).view(values.shape)
        slope *= 2**-30 / max(values.numel(), 1)
        step.breaks_ties = any(differs([values * (1 + sign * slope), *arguments[1:]]) for sign in (1, -1))


def _is_about_infinity(operation: Any, arguments: Sequence[Any]) -> bool:
    """Noise takes no value there."""
    is_test = getattr(operation, "overloadpacket", None) in (aten.isnan, aten.isinf, aten.isposinf, aten.isneginf)
    return is_test or any(type(one) is float and math.isinf(one) for one in arguments)


def _is_laid_out_alike(a: torch.Tensor, b: torch.Tensor) -> bool:
    return (a.dtype, a.device, a.stride(), a.storage_offset()) == (b.dtype, b.device, b.stride(), b.storage_offset())
