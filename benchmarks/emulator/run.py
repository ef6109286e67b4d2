"""Times kernels.cu on the PTX machine, as nvcc and as the host platform build it, and shows how the cost grows."""

import argparse
import os
import pathlib
import subprocess
from typing import NamedTuple

RACED = {"gemm": 512, "sum": 1 << 22, "transpose": 1024, "softmax": 2048, "floats": 1 << 22, "histogram": 1 << 20}
GROWN = {
    "sum": 1 << 20,
    "floats": 1 << 20,
    "shorts": 1 << 21,
    "bytes": 1 << 22,
    "lone_threads": 50_000,
    "histogram": 1 << 19,
    "last_block": 10_000,
    "one_lock": 10_000,
    "many_locks": 10_240,
    "relay": 10_000,
    "backward_relay": 10_000,
    "grid_barrier": 400,
    "malloc": 20_000,
    "allocations": 10_000,
    "launches": 10_000,
}


class Figures(NamedTuple):
    seconds: float
    touched_bytes: float
    peak_bytes: float


def measure(
    command: list[pathlib.Path | str], name: str, size: int, rounds: int, checks: str, cores: set[int], wave: int = 32
) -> Figures:
    os.sched_setaffinity(0, cores)
    environment = os.environ | {"WEFT_EMULATED_CHECKS": checks, "WEFT_EMULATED_WAVE": str(wave)}
    output = subprocess.check_output([*command, name, str(size), str(rounds)], env=environment, text=True)
    return Figures(*map(float, output.split()))


def cutlass_speed(build: pathlib.Path, name: str, checks: str, cores: set[int], size: int = 1024) -> float:
    os.sched_setaffinity(0, cores)
    command = [str(build / "bin/weft"), "run", str(build / "tests/machine/cutlass_gemms"), name, *3 * [str(size)]]
    environment = os.environ | {"WEFT_EMULATED_CHECKS": checks}
    seconds = min(float(subprocess.check_output(command, env=environment).split()[1]) for _ in range(5))
    return 2e-9 * size**3 / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=pathlib.Path, help="the folder of the host preset")
    build = parser.parse_args().build
    machine: list[pathlib.Path | str] = [build / "bin/weft", "run", build / "benchmarks/emulator_kernels_by_nvcc"]
    by_clang: list[pathlib.Path | str] = [build / "benchmarks/emulator_kernels"]
    all_cores = os.sched_getaffinity(0)
    one_core = {min(all_cores)}

    titles = ["nvcc", "host, 32", "host, 64", "unchecked", f"{len(all_cores)} cores"]
    print(f"{'seconds':24}", *(f"{title:>9}" for title in titles))
    for name, size in RACED.items():
        runs = [measure(machine, name, size, 5, "", one_core)]
        runs += [measure(by_clang, name, size, 5, "", one_core, wave) for wave in (32, 64)]
        runs += [measure(machine, name, size, 5, "none", cores) for cores in (one_core, all_cores)]
        print(f"{f'{name} {size}':24}", *(f"{run.seconds:9.3f}" for run in runs), flush=True)

    print(f"\n{'GFLOP/s at 1,024^3':24} {'checked':>9} {'unchecked':>9}")
    for name in ("multistage", "specialised"):
        print(f"{name:24}", *(f"{cutlass_speed(build, name, checks, one_core):9.1f}" for checks in ("", "none")))

    print(
        f"\n{'at ten times the size':24} {'seconds':>9} {'growth':>7} {'checker MB':>11} {'growth':>7} {'/ touched':>10}"
    )
    for name, size in GROWN.items():
        small, large = (measure(machine, name, scaled, 1, "", one_core) for scaled in (size, 10 * size))
        before, after = (
            checked.peak_bytes - measure(machine, name, scaled, 1, "none", one_core).peak_bytes
            for checked, scaled in ((small, size), (large, 10 * size))
        )
        print(
            f"{f'{name} {10 * size}':24} {large.seconds:9.3f} {large.seconds / small.seconds:7.1f} {after / 1e6:11.1f}"
            f" {after / max(before, 1e6):7.1f} {after / large.touched_bytes:10.1f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
