"""The dispatch mode. It takes each operation apart until it has a rule, and refuses one that has none."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch

from weft._function import decompositions, private, rules
from weft._function.held import Held, facts_of, is_float
from weft._function.primitives import Primitives

aten = torch.ops.aten
_DEEPEST = 40  # decompositions within each other


def refuse(operation: object, reason: str) -> NoReturn:
    __tracebackhide__ = True
    raise NotImplementedError(f"weft.reference cannot bound {operation}: {reason}")


@functools.cache
def _name_of(operation: Any) -> str:
    return str(operation.overloadpacket.__name__)


@functools.cache
def _is_composite(operation: Any) -> bool:
    """A few gradients also have a fused kernel, which their decomposition follows."""
    is_fused = _name_of(operation).endswith("_backward") and operation in private.decomposition_table
    return private.is_composite(operation) and not is_fused


class Recorder(private.TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, primitives: Primitives) -> None:
        super().__init__()
        self._primitives = primitives
        self._within: list[Any] = []

    def __torch_dispatch__(self, operation: Any, _types: object, arguments: Any = (), keywords: Any = None) -> Any:
        __tracebackhide__ = True
        self._within.append(operation)
        try:
            self._primitives.outermost = _name_of(self._within[0])
            return self._dispatch(operation, arguments, keywords or {})
        finally:
            self._within.pop()

    def apply(self, operation: Any, rule: rules.Rule, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        with private.outside_modes():
            return self._primitives.apply(operation, rule, arguments, keywords)

    def _refuse(self, reason: str) -> NoReturn:
        __tracebackhide__ = True
        outermost, operation = self._within[0], self._within[-1]
        refuse(operation if operation is outermost else f"{operation}, which {outermost} needs", reason)

    def _dispatch(self, operation: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        name = _name_of(operation)
        if operation.namespace == "profiler":
            return operation(*arguments, **keywords)
        if _is_composite(operation):
            return self._through(functools.partial(private.run_composite, operation), arguments, keywords)
        tensors = [one for one in private.tree_leaves((arguments, keywords)) if isinstance(one, torch.Tensor)]
        self._check(operation, tensors, keywords)

        if operation.namespace == "prims":
            own = decompositions.OWN[name] if name == "convert_element_type" else operation.impl_aten
            return self._through(own, arguments, keywords)
        if operation is aten.view.dtype:
            return self._reinterpret(*arguments)
        if name == "lift_fresh":  # a constant that the function has just made
            return self.apply(aten.clone.default, rules.MOVE, arguments, {})
        if operation.is_view and not private.writes(operation):
            return self.apply(operation, rules.MOVE, arguments, keywords)
        if name.startswith("_foreach_"):
            result = self._through(decompositions.each_of_list, [name.removeprefix("_foreach_"), *arguments], keywords)
            if result is not NotImplemented:
                return None if private.writes(operation) else result
        elif (
            private.writes(operation) and (result := self._write(operation, arguments, keywords)) is not NotImplemented
        ):
            return result

        if (
            name in decompositions.OWN
            and (result := self._apart(decompositions.OWN[name], arguments, keywords, tensors)) is not NotImplemented
        ):
            return result
        if rule := rules.rule_for(name, arguments, keywords):
            return self.apply(operation, rule, arguments, keywords)
        is_on_integers = tensors and not any(map(is_float, tensors)) and not private.writes(operation)
        if is_on_integers and self._gives_integers(operation, arguments, keywords):
            return self.apply(operation, rules.MOVE, arguments, keywords)
        decomposition = private.decomposition_table.get(operation)
        if decomposition and (result := self._apart(decomposition, arguments, keywords, tensors)) is not NotImplemented:
            return result
        if name.endswith("_copy") and hasattr(aten, view := name.removesuffix("_copy")):
            return self._apart(getattr(aten, view), arguments, keywords, tensors)
        if name in ("tril_indices", "triu_indices"):
            return self.apply(operation, rules.MOVE, arguments, keywords)
        self._refuse("it has no rule. Write it with simpler operations, or pass its result as an input")

    def _check(self, operation: Any, tensors: Sequence[Any], keywords: dict[str, Any]) -> None:
        __tracebackhide__ = True
        if operation.namespace not in ("aten", "prims"):
            self._refuse("it is none of ATen's operations. Write it with those")
        if torch.Tag.nondeterministic_seeded in operation.tags:
            self._refuse("it draws random numbers. Draw them outside the function, and pass them as an input")
        if (
            _name_of(operation) in ("complex", "polar", "view_as_complex")
            or any(one.is_complex() for one in tensors)
            or getattr(keywords.get("dtype"), "is_complex", False)
        ):
            self._refuse("complex numbers have no bounds. Write the real and the imaginary part apart")
        if any(one.layout != torch.strided or one.is_nested or one.is_quantized or one.is_meta for one in tensors):
            self._refuse("it takes a tensor that is not dense")
        if len(self._within) > _DEEPEST or self._within.count(operation) > 3:
            self._refuse("it has no rule, and its decomposition leads back to it")

    def _through(self, function: Callable[..., Any], arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        with self:
            return function(*arguments, **keywords)

    def _apart(
        self, function: Callable[..., Any], arguments: Sequence[Any], keywords: dict[str, Any], inputs: Sequence[Any]
    ) -> Any:
        """A decomposition may return a view of its input where the operation makes a copy."""
        __tracebackhide__ = True
        result = self._through(function, arguments, keywords)
        taken = [facts_of(one.wide) for one in inputs if isinstance(one, Held)]

        def own(output: Any) -> Any:
            is_shared = not isinstance(output, Held) or any(facts_of(output.wide) is facts for facts in taken)
            return self.apply(aten.clone.default, rules.MOVE, [output], {}) if is_shared else output

        return private.tree_map_only(torch.Tensor, own, result)

    def _gives_integers(self, operation: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> bool:
        arguments, keywords = private.tree_map_only(Held, lambda one: one.wide, (arguments, keywords))
        results = rules.as_list(operation(*arguments, **keywords))
        return not any(
            isinstance(one, torch.Tensor) and (one.is_floating_point() or one.is_complex()) for one in results
        )

    def _write(self, operation: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """Each write becomes a copy, of what the operation's functional form returns."""
        __tracebackhide__ = True
        name = _name_of(operation)
        if name == "copy_":
            target, source = arguments[:2]
            if facts_of(self._primitives.held(target).wide).is_reinterpreted:
                self._refuse("it writes a tensor that has a view of another type")
            self._primitives.write(target, self._through(source.to, [target.dtype], {}))
            return target
        if torch.Tag.inplace_view in operation.tags:
            return self._change_view(operation, arguments, keywords)

        outs = [one.name for one in private.parameters_of(operation) if one.is_out]
        functional = name if outs else name.removesuffix("_") if not name.startswith("__i") else f"__{name[3:]}"
        if (functional == name and not outs) or not hasattr(aten, functional):
            return NotImplemented
        targets = [keywords[out] for out in outs] or [arguments[0]]
        rest = {key: value for key, value in keywords.items() if key not in outs}
        results = rules.as_list(self._through(getattr(aten, functional), arguments, rest))
        for target, result in zip(targets, results, strict=True):
            if target.shape != result.shape:
                self._change_view(aten.set_.source_Tensor, [target, self._through(result.to, [target.dtype], {})], {})
            else:
                self._through(target.copy_, [result], {})
        return targets[0] if len(targets) == 1 else tuple(targets)

    def _change_view(self, operation: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        target, name = arguments[0], _name_of(operation).removesuffix("_")
        if (
            not isinstance(target, Held)
            or name.startswith("resize")
            or (name == "set" and operation is not aten.set_.source_Tensor)
        ):
            self._refuse("it changes a tensor's storage, or the shape of one that is no input")
        view = arguments[1] if name == "set" else self._through(getattr(aten, name), arguments, keywords)
        view = self._primitives.held(view)
        target.wide, target.slot = view.wide, view.slot
        private.take_shape(target, view.wide)
        return target

    def _reinterpret(self, tensor: Any, dtype: Any) -> Any:
        __tracebackhide__ = True
        if dtype.is_complex:
            self._refuse("complex numbers have no bounds")
        return self._primitives.reinterpret(tensor, dtype)
