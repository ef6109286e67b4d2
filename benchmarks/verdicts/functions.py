"""Measures the verdicts of `weft.reference` on eager PyTorch, torch.compile and, if it is installed, Liger-Kernel.

Without a GPU it judges eager PyTorch alone, on small tensors. It exits with 1 if it misses a target.
"""

import argparse
import collections
import concurrent.futures
import functools
import importlib.util
import multiprocessing
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
import weft
from function_cases import Case, Draw, Function, liger_module, tuned_cases
from new_function_cases import new_cases

TYPES = [torch.bfloat16, torch.float16, torch.float32]
SETS = {"tuned": tuned_cases, "new": new_cases}
MOST_FALSE_ALARMS = {"tuned": 0.02, "new": 0.05}
LEAST_CAUGHT = 0.9


class Verdict(NamedTuple):
    kind: str  # eager, compiled, Liger, bug or scale
    name: str
    passed: bool
    report: str


def cases_of(chosen: str, dtype: Any) -> list[Case]:
    draw = Draw(dtype, "cuda", 1024, 512) if torch.cuda.is_available() else Draw(dtype, "cpu", 128, 64)
    return list(SETS[chosen](draw))


def as_list(results: Any) -> list[Any]:
    return list(results) if isinstance(results, tuple | list) else [results]


def results_of(kernel: Function, inputs: Sequence[Any], gradients: Sequence[Any] | None) -> list[Any]:
    """Some kernels write over their inputs, so each gets copies."""
    leaves = [one.clone().requires_grad_(one.is_floating_point() and gradients is not None) for one in inputs]
    results = as_list(kernel(*(one.clone() for one in leaves)))
    kept = [one.detach().clone() for one in results]
    if gradients is None:
        return kept
    upstream = [gradient.to(result.dtype, copy=True) for gradient, result in zip(gradients, results, strict=True)]
    return kept + list(torch.autograd.grad(results, [one for one in leaves if one.requires_grad], upstream))


def verdict_on(kind: str, name: str, results: Sequence[Any], references: Sequence[weft.Reference]) -> Verdict:
    comparisons = [weft.compare(*pair) for pair in zip(results, references, strict=True)]
    failed = [f"result {number}: {one.report}" for number, one in enumerate(comparisons) if not one]
    return Verdict(kind, name, not failed, failed[0] if failed else comparisons[0].report)


def right_kernels(case: Case) -> Iterator[tuple[str, Function]]:
    yield "eager", case.function
    if torch.cuda.is_available():
        torch.compiler.reset()
        yield "compiled", torch.compile(case.function, dynamic=False)
        if case.liger is not None and importlib.util.find_spec("liger_kernel"):
            yield "Liger", functools.partial(case.liger, liger_module())


def judge(chosen: str, seed: int, job: tuple[int, Any]) -> list[Verdict]:
    case = cases_of(chosen, job[1])[job[0]]
    name = f"{case.name} in {str(job[1]).removeprefix('torch.')}"
    torch.manual_seed(seed)
    inputs = case.inputs()
    gradients = [torch.randn_like(one) for one in as_list(case.function(*inputs))] if case.has_gradients else None
    references = as_list(weft.reference(case.function, *inputs, grad_outputs=gradients, seed=seed))
    kernels = [(kind, name, kernel) for kind, kernel in right_kernels(case)]
    kernels += [("bug", f"{name}, {bug}", kernel) for bug, kernel in case.bugs.items()]
    verdicts = [
        verdict_on(kind, own, results_of(kernel, inputs, gradients), references) for kind, own, kernel in kernels
    ]

    for number, (result, reference) in enumerate(
        zip(results_of(case.function, inputs, gradients), references, strict=True)
    ):
        if result.dtype == torch.bfloat16 and result.numel() >= 1000:
            exact = torch.from_dlpack(reference.values)
            unrounded = result.double() + (exact - exact.to(result.dtype))  # or the last rounding would swallow it
            verdicts.append(
                verdict_on("scale", f"{name}, result {number}", [(unrounded * 1.005).to(result.dtype)], [reference])
            )
    return verdicts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", choices=SETS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--only", default="", help="a part of the cases' names")
    options = parser.parse_args()
    names = [case.name for case in cases_of(options.set, TYPES[0])]
    jobs = [(number, dtype) for number, name in enumerate(names) if options.only in name for dtype in TYPES]

    passes: dict[str, list[bool]] = collections.defaultdict(list)
    with concurrent.futures.ProcessPoolExecutor(options.processes, multiprocessing.get_context("spawn")) as pool:
        futures = {pool.submit(judge, options.set, options.seed, job): job for job in jobs}
        for future in concurrent.futures.as_completed(futures):
            if error := future.exception():
                print(f"error: {names[futures[future][0]]} in {futures[future][1]}: {error!r}", flush=True)
                passes["error"].append(False)
                continue
            for kind, name, passed, report in future.result():
                passes[kind].append(passed)
                if kind in ("bug", "scale") and passed:
                    print(f"missed: {kind}: {name}", flush=True)
                elif kind not in ("bug", "scale") and not passed:
                    print(f"false alarm: {kind}: {name}", *report.splitlines()[:6], sep="\n    ", flush=True)

    for kind, own in passes.items():
        print(f"{kind}: {own.count(False)} of {len(own)} fail")
    right = [one for kind, own in passes.items() if kind not in ("bug", "scale") for one in own]
    is_sharp = all(passes[kind].count(False) >= LEAST_CAUGHT * len(passes[kind]) for kind in ("bug", "scale"))
    return 0 if is_sharp and right.count(False) <= MOST_FALSE_ALARMS[options.set] * len(right) else 1


if __name__ == "__main__":
    sys.exit(main())
