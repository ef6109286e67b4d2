"""Stands in for Triton's autotuner. Times mean nothing on the machine, and a card may pick any configuration."""

import contextlib
import weakref
from collections.abc import Hashable, Iterator
from typing import Any
from unittest import mock

from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import OutOfResources

from weft import _emulate
from weft._triton_driver import Purpose, purpose


class _Call:
    """One call of an autotuned kernel."""

    def __init__(self, tuner: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self._tuner, self._arguments, self._keywords = tuner, arguments, keywords
        tuner.nargs = dict(zip(tuner.arg_names, arguments, strict=False))
        self.named = tuner.nargs | keywords
        self.configs = list(tuner.prune_configs(keywords) if len(tuner.configs) > 1 else tuner.configs)

    def launch(self, config: Any, *, runs: bool = True, keeps_results: bool = True) -> Any:
        __tracebackhide__ = True
        if config.pre_hook is not None:
            config.pre_hook(self.named | config.all_kwargs())
        token = purpose.set(Purpose(runs, keeps_results, f"\n  with the configuration {config}"))
        try:
            return self._tuner.fn.run(*self._arguments, **self._keywords, **config.all_kwargs())
        finally:
            purpose.reset(token)

    def rehearse(self, config: Any) -> None:
        """Triton times a kernel on the caller's tensors, which spoils those that it is not told to restore or reset."""
        __tracebackhide__ = True
        named = self.named | config.all_kwargs()
        self._tuner.pre_hook(named)
        self.launch(config)
        self._tuner.post_hook(named, exception=None)
        self._tuner.pre_hook(named, reset_only=True)

    def fits(self, config: Any) -> bool:
        """Triton passes over the others."""
        try:
            self.launch(config, runs=False)
        except (OutOfResources, CompileTimeAssertionFailure):
            return False
        return True

    def first_that_fits(self, start: int) -> Any:
        """If none does, the launch of the one that is returned says why."""
        order = self.configs[start:] + self.configs[:start]
        return next((config for config in order if len(order) == 1 or self.fits(config)), order[0])

    def shape(self) -> object:
        return tuple(_shape_of(value) for value in self.named.values())


def _shape_of(value: Any) -> object:
    if isinstance(value, tuple):
        return tuple(map(_shape_of, value))
    if hasattr(value, "shape"):
        return tuple(value.shape), str(getattr(value, "dtype", ""))
    return value if isinstance(value, int | str | None) else type(value)


@contextlib.contextmanager
def installed(checks_all: bool) -> Iterator[None]:
    seen: weakref.WeakKeyDictionary[Any, set[Hashable]] = weakref.WeakKeyDictionary()

    def run(tuner: Any, *arguments: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        call = _Call(tuner, arguments, keywords)
        sweep = _emulate.sweeps[-1] if _emulate.sweeps else None
        tuner.best_config = chosen = call.first_that_fits(sweep.index % len(call.configs) if sweep else 0)
        if sweep is not None:
            sweep.most_configs = max(sweep.most_configs, len(call.configs))
            if sweep.chosen.get(name := tuner.base_fn.__name__) != str(chosen):
                sweep.chosen[name] = str(chosen)
                print(f"weft: {name} runs with {chosen}")
        if len(tuner.configs) > 1 and call.shape() not in seen.setdefault(tuner, set()):
            tuner.pre_hook(call.named | chosen.all_kwargs(), reset_only=True)
            for config in call.configs if checks_all and sweep is None else []:
                if config is not chosen and call.fits(config):
                    call.launch(config, keeps_results=False)
            if checks_all:
                call.rehearse(chosen)
            result = call.launch(chosen)
            seen[tuner].add(call.shape())
        else:
            result = call.launch(chosen)
        tuner.nargs = None
        return result

    with mock.patch.object(Autotuner, "run", run):
        yield
