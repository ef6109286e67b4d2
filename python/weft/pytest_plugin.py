"""Adds to a failed test its seed and the whole reports of its verdicts, and saves its tensors on request.
With `--weft-emulate`, it runs the whole suite's Triton kernels on the PTX machine.

pytest loads this into every run, so it keeps to what pytest 7 and pluggy 1.0 have: `hookwrapper`, and not `wrapper`.
"""

import contextlib
import dis
import hashlib
import os
import pathlib
import re
import secrets
import traceback
from collections.abc import Generator, Iterator
from types import FrameType
from typing import Any

import pytest

import weft
from weft import _emulate
from weft._compare import Failure, failures

_VERDICTS = (weft.Comparison, weft.GuardResult, weft.QuantizedComparison, weft.RunComparison, weft.TopKComparison)


class _FailureLog(list[Failure]):
    """The failed comparisons of the running test. Unless they are to be saved, it keeps no tensor alive."""

    def __init__(self, keeps_tensors: bool) -> None:
        super().__init__()
        self._keeps_tensors = keeps_tensors
        self._latest: Failure | None = None

    def append(self, failure: Failure) -> None:
        if self._keeps_tensors:
            super().append(failure)
        self._latest = failure if self._keeps_tensors else failure._replace(actual=None, expected=None)

    def clear(self) -> None:
        super().clear()
        self._latest = None

    def take_latest(self) -> Failure | None:
        """Returns the last one since the last call, so that a subtest is not blamed for an earlier one's."""
        latest, self._latest = self._latest, None
        return latest


_SEED = pytest.StashKey[int]()
_SEEDED_FIXTURES = pytest.StashKey[set[str]]()
_LOG = pytest.StashKey[_FailureLog]()
_SAVES = pytest.StashKey[int]()
_IS_EMULATING = pytest.StashKey[bool]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("weft")
    group.addoption("--weft-seed", type=int, metavar="N", help="the value of the fixture weft_seed (default: random)")
    group.addoption(
        "--weft-save-failures", metavar="FOLDER", help="save the tensors and picture of a failed comparison"
    )
    group.addoption(
        "--weft-emulate",
        choices=list(_emulate.CARDS),
        help="run Triton's kernels on the CPU under the checker, and put tensors for cuda there",
    )
    group.addoption(
        "--weft-autotune",
        choices=["check", "first", "each"],
        default="check",
        help="with --weft-emulate: check every configuration (the default), run only the first, or repeat each test in each",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """A conftest.py may ask for the GPU as it is imported."""
    _start_emulation(early_config, early_config.known_args_namespace)


def _start_emulation(config: pytest.Config, options: Any) -> None:
    if options.weft_emulate is None or _IS_EMULATING in config.stash:
        return
    config.stash[_IS_EMULATING] = True
    stack = contextlib.ExitStack()
    config.add_cleanup(stack.close)
    autotune: Any = "first" if options.weft_autotune == "first" else "check"
    try:
        stack.enter_context(weft.emulate(options.weft_emulate, autotune=autotune, cuda_on_cpu=True))
    except (ImportError, RuntimeError) as error:
        raise pytest.UsageError(f"--weft-emulate: {error}") from error


def _show_progress(config: pytest.Config) -> None:
    """Nothing is captured while pytest is configured, so this copy leads to the real standard error."""
    from weft import _launching

    file = _launching.progress_file = os.fdopen(os.dup(2), "w")

    def restore() -> None:
        _launching.progress_file = None
        file.close()

    config.add_cleanup(restore)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Iterator[None]:
    if _IS_EMULATING in item.config.stash and item.config.getoption("weft_autotune") == "each":
        run_once = item.runtest

        def run_in_each() -> None:
            __tracebackhide__ = True
            with contextlib.closing(weft.each_config()) as turns:
                for _ in turns:
                    run_once()

        vars(item)["runtest"] = run_in_each
    yield
    vars(item).pop("runtest", None)


def pytest_configure(config: pytest.Config) -> None:
    _start_emulation(config, config.option)
    if _IS_EMULATING in config.stash:
        _show_progress(config)
    given = config.getoption("weft_seed")
    if given is not None and not 0 <= given < 2**64:
        raise pytest.UsageError(f"--weft-seed must be from 0 to 2**64 - 1, not {given}")
    seed = secrets.randbits(32) if given is None else given
    config.stash[_SEED] = int(getattr(config, "workerinput", {}).get("weft_seed", seed))
    config.stash[_SEEDED_FIXTURES] = {"weft_seed"}

    # One log serves the whole run, because an asynchronous unittest case copies the context when it is collected.
    config.stash[_LOG] = _FailureLog(keeps_tensors=bool(config.getoption("weft_save_failures")))
    outer = failures.get()
    failures.set(config.stash[_LOG])

    def restore() -> None:
        failures.set(outer)

    config.add_cleanup(restore)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    """Gives each of xdist's workers the same seed."""
    node.workerinput["weft_seed"] = str(node.config.stash[_SEED])


@pytest.fixture(scope="session")
def weft_seed(request: pytest.FixtureRequest) -> weft.Seed:
    """A seed that follows --weft-seed. `weft_seed(1)` is another, independent one."""
    return weft.Seed(request.config.stash[_SEED])


@pytest.hookimpl(hookwrapper=True)
def pytest_fixture_setup(fixturedef: Any, request: pytest.FixtureRequest) -> Iterator[None]:
    """A shared fixture may take the seed by `getfixturevalue`, of which its later users show no trace."""
    yield
    seeded = request.config.stash[_SEEDED_FIXTURES]
    if fixturedef.scope != "function" and "request" in fixturedef.argnames and seeded & set(request.fixturenames):
        seeded.add(fixturedef.argname)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_setup(item: pytest.Item) -> Iterator[None]:
    item.config.stash[_LOG].clear()
    yield


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_teardown(item: pytest.Item) -> Iterator[None]:
    item.config.stash[_LOG].clear()  # a fixture may check that the test's tensors are gone
    yield


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
    """Every way to fail ends here: in a fixture, a subtest or a unittest case, and by any exception."""
    outcome = yield
    latest = item.config.stash[_LOG].take_latest()
    if outcome.excinfo is not None or not (report := outcome.get_result()).failed:
        return
    lines = [] if call.excinfo is None else _explain(item, call.excinfo.value, latest)
    if _uses_seed(item):
        lines.append(f"replay with --weft-seed {item.config.stash[_SEED]}")
    if lines and hasattr(report.longrepr, "addsection"):
        report.longrepr.addsection("weft", "\n".join(lines))  # unlike a report's own sections, this reaches JUnit
    elif lines:
        report.sections.append(("weft", "\n".join(lines)))


def _uses_seed(item: pytest.Item) -> bool:
    # Only the request knows of fixtures that were taken by `getfixturevalue`.
    names = getattr(getattr(item, "_request", None) or item, "fixturenames", ())
    return not item.config.stash[_SEEDED_FIXTURES].isdisjoint(names)


def _explain(item: pytest.Item, error: BaseException, latest: Failure | None) -> list[str]:
    """Returns the reports that the error does not hold in full, and where the failure was saved."""
    verdicts = _failed_verdicts_behind(error)
    message = "".join(traceback.format_exception_only(error))
    lines = [verdict.report.rstrip() for verdict in verdicts if verdict.report.rstrip() not in message]
    if not verdicts and latest is not None and latest.comparison.report.rstrip() not in message:
        lines.append(f"the last comparison that failed:\n{latest.comparison.report.rstrip()}")

    if folder := item.config.getoption("weft_save_failures"):
        named = [one for one in item.config.stash[_LOG] if any(one.comparison is verdict for verdict in verdicts)]
        for failure in named or ([] if latest is None else [latest]):
            lines.append(_save(failure, item.config.invocation_params.dir / folder / _next_file_name(item)))
            item.user_properties.append(("weft_saved", lines[-1]))
    return lines


def _failed_verdicts_behind(error: BaseException) -> list[Any]:
    """Returns those that the statements in the traceback name.

    pytest rewrites an `assert` so that each value in it gets a name, which is still bound once it has failed.
    """
    found: dict[int, Any] = {}
    link = error.__traceback__
    while link is not None:
        for value in _values_named_at(link.tb_frame, link.tb_lasti):
            if issubclass(type(value), _VERDICTS) and not value:  # `isinstance` would wake a lazy proxy
                found[id(value)] = value
        link = link.tb_next
    return list(found.values())


def _values_named_at(frame: FrameType, offset: int) -> Iterator[object]:
    """Yields the variables that are read on the lines of the instruction at this offset."""
    instructions = list(dis.get_instructions(frame.f_code))
    place = next((one.positions for one in instructions if one.offset == offset), None)
    if place is None or place.lineno is None or place.end_lineno is None:
        return
    lines = range(place.lineno, place.end_lineno + 1)
    variables = {**frame.f_globals, **frame.f_locals}
    for one in instructions:
        is_read = any(kind in one.opname for kind in ("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_NAME"))
        if is_read and one.positions is not None and one.positions.lineno in lines:
            names = one.argval if isinstance(one.argval, tuple) else (one.argval,)  # some instructions take two
            yield from (variables[name] for name in names if name in variables)


def _next_file_name(item: pytest.Item) -> str:
    item.stash[_SAVES] = number = item.stash.get(_SAVES, 0) + 1
    digest = hashlib.sha256(item.nodeid.encode(errors="backslashreplace")).hexdigest()[:8]
    return f"{re.sub(r'[^A-Za-z0-9_-]+', '_', item.nodeid)[-100:]}-{digest}{'' if number == 1 else f'-{number}'}"


def _save(failure: Failure, stem: pathlib.Path) -> str:
    """Returns what to tell the user. A failure to save must not hide that of the test."""
    try:
        stem.parent.mkdir(parents=True, exist_ok=True)
        stem.with_suffix(".svg").write_text(failure.comparison.picture, encoding="utf-8")
        for name, side in [("actual", failure.actual), ("expected", failure.expected)]:
            weft.save_npy(stem.with_suffix(f".{name}.npy"), _values_of(side))
    except (OSError, MemoryError, RuntimeError, TypeError, ValueError, BufferError) as error:
        return f"the failure could not be saved: {error}"
    return f"saved as {stem}.svg, .actual.npy and .expected.npy"


def _values_of(side: object) -> object:
    if isinstance(side, weft.QuantizedTensor):
        values = weft.Tensor(side.shape, device=side.codes.device)
        weft.copy_tensor(side, values)
        return values
    return side.values if isinstance(side, weft.Reference) else side
