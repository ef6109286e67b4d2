"""Gives each test a seed that a failure prints, and saves the tensors of failed comparisons on request."""

import hashlib
import pathlib
import re
import secrets
from collections.abc import Generator

import pytest

import weft
from weft._compare import Failure, failures

_SEED = pytest.StashKey[int]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("weft")
    group.addoption("--weft-seed", type=int, metavar="N", help="the value of the fixture weft_seed (default: random)")
    group.addoption(
        "--weft-save-failures", metavar="FOLDER", help="save the tensors and picture of a failed comparison"
    )


def pytest_configure(config: pytest.Config) -> None:
    given = config.getoption("weft_seed")
    if given is not None and not 0 <= given < 2**64:
        raise pytest.UsageError(f"--weft-seed must be from 0 to 2**64 - 1, not {given}")
    config.stash[_SEED] = secrets.randbits(32) if given is None else given


@pytest.fixture
def weft_seed(pytestconfig: pytest.Config) -> weft.Seed:
    """A seed that follows --weft-seed. `weft_seed(1)` is another, independent one."""
    return weft.Seed(pytestconfig.stash[_SEED])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    noted: list[Failure] = []
    folder = item.config.getoption("weft_save_failures")
    token = failures.set(noted if folder else None)
    try:
        return (yield)
    except AssertionError:
        if noted:  # the last is the one that failed the test
            item.user_properties.append(
                ("weft_saved", _save(noted[-1], item.config.invocation_params.dir / folder, item.nodeid))
            )
        raise
    finally:
        failures.reset(token)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    lines = [str(value) for name, value in item.user_properties if name == "weft_saved"]
    if "weft_seed" in getattr(item, "fixturenames", ()):
        lines.append(f"replay with --weft-seed {item.config.stash[_SEED]}")
    if report.failed and lines:
        report.sections.append(("weft", "\n".join(lines)))
    return report


def _save(failure: Failure, folder: pathlib.Path, test: str) -> str:
    """Returns what to tell the user. A failure to save must not hide that of the test."""
    digest = hashlib.sha256(test.encode()).hexdigest()[:8]
    stem = folder / f"{re.sub(r'[^A-Za-z0-9_-]+', '_', test)[-100:]}-{digest}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        stem.with_suffix(".svg").write_text(failure.comparison.picture, encoding="utf-8")
        for name, side in [("actual", failure.actual), ("expected", failure.expected)]:
            weft.save_npy(stem.with_suffix(f".{name}.npy"), _values_of(side))
    except (OSError, MemoryError, RuntimeError) as error:
        return f"the failure could not be saved: {error}"
    return f"saved as {stem}.svg, .actual.npy and .expected.npy"


def _values_of(side: object) -> object:
    if isinstance(side, weft.QuantizedTensor):
        values = weft.Tensor(side.shape, device=side.codes.device)
        weft.copy_tensor(side, values)
        return values
    return side.values if isinstance(side, weft.Reference) else side
