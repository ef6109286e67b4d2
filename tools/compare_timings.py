"""Compares two runs of a TimingTable's JSON.

It exits with 1 if a row is slower, is missing, beats the hardware, or is too noisy to tell.
"""

import argparse
import collections
import dataclasses
import io
import json
import math
import pathlib
import sys

NEWEST_VERSION = 1
MOST_BYTES = 1 << 30


@dataclasses.dataclass
class Row:
    median: float
    error: float  # the standard error of the median, in seconds
    beats_hardware: bool


@dataclasses.dataclass
class Limits:
    ignored_share: float  # a smaller change does not count, however sure it is
    ignored_seconds: float
    hidden_share: float  # the largest slowdown that may hide in the noise of a row that passes


def number(entry: dict[str, object], key: str) -> float:
    value = entry.get(key)
    if not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise ValueError(f"the row {entry['name']!r} has {value!r} as its {key}, which must be a number from 0 up")
    return value


def read(path: pathlib.Path) -> dict[str, Row]:
    if path.stat().st_size > MOST_BYTES:
        raise ValueError("it is larger than 1 GiB")
    entries = json.loads(path.read_bytes())
    if not isinstance(entries, list) or not entries:
        raise ValueError("it is not a list of timings, or has none")
    rows: dict[str, Row] = {}
    for entry in entries:
        if not isinstance(entry, dict) or not isinstance(name := entry.get("name"), str):
            raise TypeError(f"row {len(rows) + 1} has no name")
        if "version" in entry and number(entry, "version") > NEWEST_VERSION:
            raise ValueError(f"it has version {entry['version']}, and this weft reads up to {NEWEST_VERSION}")
        median, spread, repeats = (number(entry, key) for key in ("median_seconds", "spread", "repeats"))
        if name in rows or median == 0 or repeats == 0:
            raise ValueError(f"the row {name!r} is there twice, or has no time")
        error = 1.86 * spread * median / math.sqrt(repeats)
        rows[name] = Row(median, error, entry.get("beats_hardware", False))
    return rows


def verdict(old: Row, new: Row, limits: Limits) -> str:
    """Returns a word for the row, in capitals if it fails.

    The true change lies within three standard errors of the measured one. Failing to show a change does not show that
    there is none, so "same" also needs the slow end of that range to be near the old time.
    """
    if new.beats_hardware:
        return "IMPOSSIBLE"
    change = new.median - old.median
    noise = 3 * math.hypot(old.error, new.error)
    ignored = max(limits.ignored_share * old.median, limits.ignored_seconds)
    if abs(change) > max(noise, ignored):
        return "SLOWER" if change > 0 else "faster"
    # A gain within the noise earns no credit: a noisy old run may only look slow.
    largest_slowdown = max(change, 0) + noise
    return "NOISY" if largest_slowdown > max(limits.hidden_share * old.median, ignored) else "same"


def main() -> int:
    parser = argparse.ArgumentParser(prog="cmake/workflow compare", description=__doc__)
    parser.add_argument("old", type=pathlib.Path)
    parser.add_argument("new", type=pathlib.Path)
    parser.add_argument("--percent", type=float, default=3, help="a smaller change is noise (default: 3)")
    parser.add_argument("--microseconds", type=float, default=0.3, help="and so is a shorter one (default: 0.3)")
    parser.add_argument(
        "--hidden-percent", type=float, default=33, help="fail if the noise could hide a larger slowdown (default: 33)"
    )
    arguments = parser.parse_args()
    limits = Limits(arguments.percent / 100, arguments.microseconds * 1e-6, arguments.hidden_percent / 100)
    runs = []
    for path in (arguments.old, arguments.new):
        try:
            runs.append(read(path))
        except (OSError, TypeError, ValueError) as error:
            parser.exit(2, f"{path} cannot be read as timings: {error}\n")
    old, new = runs

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the locale may lack a letter of a name
    failures: collections.Counter[str] = collections.Counter()
    width = max(map(len, old | new))
    print(f"{'name':{width}} {'old us':>12} {'new us':>12} {'change':>8}")
    for name in old | new:
        if name in old and name in new:
            before, after = old[name].median, new[name].median
            word = verdict(old[name], new[name], limits)
            print(f"{name:{width}} {1e6 * before:12.2f} {1e6 * after:12.2f} {after / before - 1:+8.1%}  {word}")
        else:
            word = "MISSING" if name in old else "new"
            print(f"{name:{width}} {'':35} {word}")
        if word.isupper():
            failures[word] += 1
    print(f"{failures.total() - failures['NOISY']} of {len(old)} rows regressed")
    if failures["NOISY"]:
        print(
            f"The runs are too noisy to tell for {failures['NOISY']} of {len(old)} rows: a slowdown of over "
            f"{arguments.hidden_percent:g}% could hide there. Measure again on an idle machine, or with more repeats."
        )
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
