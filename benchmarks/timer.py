"""Prints the timer's medians beside CUPTI's and Nsight Compute's durations, for kernels of 2 us to 10 ms."""

import argparse
import csv
import json
import math
import statistics
import subprocess

KERNELS = [(1 << 18, 1), (1 << 20, 1), (1 << 21, 1), (1 << 22, 64), (1 << 25, 1), (1 << 28, 1), (1 << 26, 4096)]


def output_of(command: list[str]) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def profiled_microseconds(command: list[str], cache_control: str) -> float:
    options = ["--csv", "--metrics", "gpu__time_duration.sum", "--print-units", "base", "--launch-skip", "10"]
    options += ["--clock-control", "none", "--cache-control", cache_control]
    lines = output_of(["ncu", *options, *command, "--profiled"]).splitlines()
    rows = csv.DictReader(line for line in lines if line.startswith('"'))
    return statistics.median(float(row["Metric Value"].replace(",", "")) for row in rows) / 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the benchmark `timer`")
    program = parser.parse_args().program
    columns = ["cupti", "ncu", "stream", "graph", "ncu cold", "cold"]
    print(f"{'elements':>10} {'rounds':>6}", *(f"{name:>9}" for name in columns))
    for elements, rounds in KERNELS:
        command = [program, "--elements", str(elements), "--rounds", str(rounds)]
        times = {row["name"]: 1e6 * row["median_seconds"] for row in json.loads(output_of(command))}
        times |= {"ncu": profiled_microseconds(command, "none"), "ncu cold": profiled_microseconds(command, "all")}
        print(f"{elements:10} {rounds:6}", *(f"{times.get(name, math.nan):9.2f}" for name in columns), flush=True)


if __name__ == "__main__":
    main()
