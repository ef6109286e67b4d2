"""Measures weft's verdicts on right kernels and planted bugs. Exits with 1 on a false alarm, or if too many bugs pass."""

import argparse
import collections
import dataclasses
import importlib
import itertools
import sys
from concurrent.futures import ProcessPoolExecutor

import layers
import models
import numpy as np
import products
import rows
from arithmetic import in_steps, rounded
from problem import INPUTS, Problem, random
from run_references import Result, run_references

CLEARLY_WRONG = 10  # times the error of the worst right kernel
NOISE = 1e-13  # of the simulation itself, where right kernels happen to be exact
LEAST_CAUGHT = 0.99
SLIGHT_SCALE = "a result 0.5% too small"
MAKERS = [products.gemms, products.convolutions, products.poolings, rows.softmaxes, rows.layer_norms, rows.attentions]
KINDS = [*itertools.product(MAKERS, INPUTS), (rows.softmaxes, "a sink"), (rows.attentions, "a sink")]
KINDS += itertools.product(layers.MAKERS + models.MAKERS, INPUTS)


def is_blind(actual: np.ndarray, values: np.ndarray) -> bool:
    """Returns whether a right kernel is itself over 5% off, in a sixteenth of the stretches, so that no test could tell."""
    errors, sizes = (in_steps(np.abs(side).ravel(), 32).sum(-1) for side in ((actual - values) * (values != 0), values))
    return bool((errors > 0.05 * sizes).sum() * 16 >= np.count_nonzero(sizes))


@dataclasses.dataclass
class Tally:
    real: int = 0
    shares: list[float] = dataclasses.field(default_factory=list)  # of the bound, for each right kernel
    real_share: float = 0
    false_alarms: list[str] = dataclasses.field(default_factory=list)
    blind: list[str] = dataclasses.field(default_factory=list)
    bugs: int = 0
    misses: list[str] = dataclasses.field(default_factory=list)
    # By the inputs, whether each failed on a large bfloat output.
    slight_scales: dict[str, list[bool]] = dataclasses.field(default_factory=lambda: collections.defaultdict(list))

    def add(self, problem: Problem, result: Result) -> None:
        names = [*problem.right, *problem.bugs]
        actuals = stored_results(problem)
        errors = [np.abs(actual - result.values).max() for actual in actuals]
        worst_right = max(errors[: len(problem.right)])
        for name, actual, error, (passed, share) in zip(names, actuals, errors, result.verdicts, strict=True):
            text = f"{problem}: {name} uses {share:.2f} of the bound"
            if name in problem.right:
                self.shares.append(share)
                self.real += name in problem.real
                self.real_share = max(self.real_share, share * (name in problem.real))
                if not passed:
                    (self.blind if share <= 1 and is_blind(actual, result.values) else self.false_alarms).append(text)
            elif name == SLIGHT_SCALE:
                if problem.named["actual_type"] == "bfloat16" and np.count_nonzero(actual) >= 1000:
                    self.slight_scales[f"{problem.inputs} {problem.operand_type}"].append(not passed)
            elif not error <= CLEARLY_WRONG * max(worst_right, NOISE):
                self.bugs += 1
                if passed:
                    self.misses.append(text)

    def __str__(self) -> str:
        passed = len(self.shares) - len(self.false_alarms) - len(self.blind)
        right = f"{passed} of {len(self.shares)} | {self.real} | {len(self.blind)}"
        slight = list(itertools.chain(*self.slight_scales.values()))
        bugs = f"{self.bugs - len(self.misses)} of {self.bugs} | {sum(slight)} of {len(slight)}"
        return f"{right} | {bugs} | {np.median(self.shares):.2f} | {max(self.shares):.2f} | {self.real_share:.2f}"


def make_problems(kind: int, small: bool) -> list[Problem]:
    random.bit_generator.state = np.random.PCG64(kind).state
    make, inputs = KINDS[kind]
    problems = list(make(inputs, small))
    for problem in problems:
        problem.bugs[SLIGHT_SCALE] = 0.995 * next(iter(problem.right.values()))
    return problems


def stored_results(problem: Problem) -> list[np.ndarray]:
    return [
        rounded(result, problem.named["actual_type"]) for result in [*problem.right.values(), *problem.bugs.values()]
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="`references`, from the folder `tests` of a build")
    parser.add_argument("--small", action="store_true", help="only problems that take a moment on a CPU")
    parser.add_argument("--real", action="store_true", help="also run PyTorch's kernels on a CUDA device")
    arguments = parser.parse_args()
    real_kernels = importlib.import_module("real_kernels") if arguments.real else None

    with ProcessPoolExecutor() as pool:
        made = list(pool.map(make_problems, range(len(KINDS)), itertools.repeat(arguments.small)))
    tallies: dict[str, Tally] = collections.defaultdict(Tally)
    total = Tally()
    problems = list(itertools.chain(*made))
    if real_kernels:
        problems = [each for problem in problems for each in real_kernels.with_real_results(problem)]
    for batch in itertools.batched(problems, 60):
        cases = [(one.reference, one.arguments | one.named | {"actuals": stored_results(one)}) for one in batch]
        for problem, result in zip(batch, run_references(arguments.program, cases), strict=True):
            for tally in tallies[problem.reference], total:
                tally.add(problem, result)

    print(
        "| Reference | Right kernels passed | real ones | refused as blind | Bugs caught | 0.5% on bfloat | Median share | largest | of a real one |"
    )
    print("|---" * 9 + "|")
    for name, tally in (tallies | {"all": total}).items():
        print(f"| {name} | {tally} |")
    for title, lines in [
        ("False alarms", total.false_alarms),
        ("Refused as blind", total.blind),
        ("Missed bugs", total.misses),
    ]:
        print(f"\n{title}: {len(lines)}", *lines, sep="\n")
    if real_kernels:
        print("\nJudged by a coarser precision:", *(one for one in problems if not one.bugs), sep="\n")
        print(f"\n{real_kernels.describe_fp8_units()}")
    print(f"\nHow often {SLIGHT_SCALE} fails, by the inputs:")
    for inputs, failed in total.slight_scales.items():
        print(f"{inputs}: {sum(failed)} of {len(failed)}")
    return int(bool(total.false_alarms) or len(total.misses) > (1 - LEAST_CAUGHT) * total.bugs)


if __name__ == "__main__":
    sys.exit(main())
