"""One call of `reference`: the exact evaluation, the noisy runs, and the references that they give."""

import contextlib
import dataclasses
import numbers
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from weft import _native
from weft._function import References, private
from weft._function.decompositions import UnfusedLayers
from weft._function.held import Held, facts_of, is_float, widened
from weft._function.primitives import Primitives
from weft._function.recorder import Recorder, refuse
from weft._function.step import Branch, Run
from weft._function.tape import Tape
from weft._values import Precision, Seed

_MOST_BRANCHES_NAMED = 3


@dataclasses.dataclass
class _Recording:
    tape: Tape
    leaves: list[Any]  # of what the function has returned, and then the gradients
    structure: Any
    parameters: list[str]  # whose gradients are the last leaves

    def tensors(self) -> list[Held]:
        return [one for one in self.leaves if isinstance(one, Held)]


@contextlib.contextmanager
def _on_plain_operations() -> Iterator[None]:
    """Autocast's cache must hold no cast of the caller's, and keep none of these."""
    torch.clear_autocast_cache()
    with (
        torch.inference_mode(False) if torch.is_inference_mode_enabled() else contextlib.nullcontext(),
        torch.autograd.set_multithreading_enabled(False),
        _disabled(torch.backends.cudnn),
        _disabled(torch.backends.mkldnn),
        sdpa_kernel(SDPBackend.MATH),
        UnfusedLayers(),
    ):
        try:
            yield
        finally:
            torch.clear_autocast_cache()


@contextlib.contextmanager
def _disabled(backend: Any) -> Iterator[None]:
    was_enabled, backend.enabled = backend.enabled, False
    try:
        yield
    finally:
        backend.enabled = was_enabled


def _load(primitives: Primitives, value: Any) -> Any:
    if isinstance(value, _native.Reference):

        def values(run: Run | None) -> torch.Tensor:
            tensor = torch.from_dlpack(value.values if run is None else _native.noisy_values(value, run.number))
            return tensor.clone() if dtype.is_floating_point else tensor.round().to(dtype)

        dtype = getattr(torch, value.output)
        return primitives.load(values, dtype, is_noisy=True)
    tensor = _as_torch(value)
    if not isinstance(tensor, torch.Tensor):
        return value
    if tensor.is_complex() or tensor.layout != torch.strided or tensor.is_nested:
        refuse(f"an input of {tensor.dtype} and {tensor.layout}", "it takes dense tensors of real numbers")
    return primitives.load(lambda _: widened(tensor), tensor.dtype).requires_grad_(tensor.requires_grad)


def _as_torch(value: Any) -> Any:
    if isinstance(value, _native.QuantizedTensor):
        restored = _native.Tensor(value.shape, "float32", value.codes.device)
        _native.copy_tensor(value, restored)
        return torch.from_dlpack(restored)
    if isinstance(value, Held):
        return value.plain()
    if isinstance(value, torch.Tensor) or not hasattr(value, "__dlpack__"):
        return value
    borrowed = _native.borrow(value, "an input")
    return torch.from_dlpack(_native.to_device(borrowed, borrowed.device))


class Evaluation:
    def __init__(
        self,
        function: Callable[..., Any],
        inputs: Sequence[object],
        grad_outputs: object,
        precision: Precision | None,
        seed: Seed | int,
    ) -> None:
        self._function, self._inputs, self._grad_outputs = function, inputs, grad_outputs
        self._precision, self._seed = precision, seed

    def references(self) -> Any:
        __tracebackhide__ = True
        _native.NoisyRun(self._seed, 0, "float32", self._precision)  # it checks both
        recording = self._record(None, ())
        tape, tensors = recording.tape, recording.tensors()
        if not tensors:
            raise TypeError("the function has returned no tensor")
        with private.outside_function_modes():
            results = [_native.FunctionResult(one.wide, one.dtype, self._precision) for one in tensors]
            slots, shapes = [one.slot for one in tensors], [one.shape for one in tensors]
            facts = [dataclasses.replace(facts_of(one.wide)) for one in tensors]
        recording.leaves = [Held if isinstance(one, Held) else one for one in recording.leaves]
        del tensors
        tape.mark_unscaled_products()

        branches = [sorted(own.branches | tape.escaped_branches) for own in facts]
        narrowest = max(
            (one for one in tape.types if one.itemsize > 1), key=lambda one: torch.finfo(one).eps, default=torch.float32
        )
        for number in range(_native.noisy_runs + (_native.loud_runs if any(branches) else 0)):
            run = Run(number, _native.NoisyRun(self._seed, number, narrowest, self._precision))
            if tape.has_escape:
                values = [one.wide for one in self._record(run, tape.branches).tensors()]
            else:
                with private.outside_function_modes():
                    values = tape.play(run, slots)
            if [one.shape for one in values] != shapes:
                raise ValueError(f"the shapes of the function's results depend on rounding\n{_note_on(tape.branches)}")
            for result, own in zip(results, values, strict=True):
                result.add_run(number, own.double().contiguous())
            del values, own

        notes = [_note_on([tape.branches[number] for number in own]) for own in branches]
        tape.clear()
        finished = (result.finish(note) for result, note in zip(results, notes, strict=True))
        return self._arranged(recording, [next(finished) if one is Held else one for one in recording.leaves])

    def _arranged(self, recording: _Recording, leaves: list[Any]) -> Any:
        if self._grad_outputs is None:
            return private.tree_unflatten(leaves, recording.structure)
        count = len(leaves) - len(recording.parameters)
        references = References(leaves[:count])
        references.parameter_gradients = dict(zip(recording.parameters, leaves[count:], strict=True))
        return references

    def _record(self, run: Run | None, known: Sequence[Branch]) -> _Recording:
        __tracebackhide__ = True
        tape = Tape()
        primitives = Primitives(tape, run, known)
        differentiates = self._grad_outputs is not None
        with private.outside_function_modes():
            given = private.tree_map(lambda one: _load(primitives, one), (self._inputs, self._grad_outputs))
        floats = [one for one in private.tree_leaves(given[0]) if is_float(one)]
        for one in floats:
            one.requires_grad_(differentiates or one.requires_grad)
        parameters = _trained_parameters(self._function) if differentiates else {}

        with (
            _on_plain_operations(),
            torch.set_grad_enabled(differentiates or torch.is_grad_enabled()),
            Recorder(primitives),
        ):
            # Autograd lets no leaf be written, nor a view of one that it knows of.
            inputs = private.tree_map_only(
                Held, lambda one: torch.ops.aten._unsafe_view(one, one.shape) if one.requires_grad else one, given[0]
            )
            leaves, structure = private.tree_flatten(self._function(*inputs))
            if differentiates:
                leaves += _differentiate(leaves, [*floats, *parameters.values()], private.tree_leaves(given[1]))
        leaves = [primitives.held(one) if isinstance(one, torch.Tensor) else one for one in leaves]
        return _Recording(tape, leaves, structure, list(parameters))


def _trained_parameters(function: Any) -> dict[str, Any]:
    named = function.named_parameters() if isinstance(function, torch.nn.Module) else ()
    return {name: one for name, one in named if one.requires_grad}


def _differentiate(results: Sequence[Any], inputs: Sequence[Any], gradients: Sequence[Any]) -> Sequence[Any]:
    __tracebackhide__ = True
    outputs = [one for one in results if is_float(one)]
    if len(gradients) != len(outputs):
        raise ValueError(f"the function has {len(outputs)} floating results, and grad_outputs has {len(gradients)}")
    pairs = [
        (output, torch.full_like(output, gradient) if isinstance(gradient, numbers.Real) else gradient)
        for output, gradient in zip(outputs, gradients, strict=True)
        if gradient is not None and output.requires_grad
    ]
    if not pairs or not inputs:
        raise ValueError("no result that has one of grad_outputs depends on a floating input")
    wanted, upstream = zip(*pairs, strict=True)
    found = torch.autograd.grad(wanted, inputs, upstream, allow_unused=True)
    return [
        torch.zeros_like(own) if gradient is None else gradient for gradient, own in zip(found, inputs, strict=True)
    ]


def _note_on(branches: Sequence[Branch]) -> str:
    names = list(dict.fromkeys(branch.description for branch in branches if branch.has_flipped))
    if not names:
        return ""
    more = f", and {len(names) - _MOST_BRANCHES_NAMED} more" if len(names) > _MOST_BRANCHES_NAMED else ""
    return (
        f"branches: rounding can flip {', '.join(names[:_MOST_BRANCHES_NAMED])}{more}, which widens the bounds\n"
        "  to sharpen the test, pass the indices, mask or codes that the kernel has chosen there as an input\n"
    )
