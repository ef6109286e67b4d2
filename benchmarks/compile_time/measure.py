"""Times the compile of one small kernel test on weft, and of the same test on Thrust with nvcc, both for sm_90."""

import argparse
import pathlib
import statistics
import subprocess
import tempfile
import time

HERE = pathlib.Path(__file__).resolve().parent


def median_seconds(command: list[str], folder: str) -> float:
    times = []
    for _ in range(5):
        start = time.perf_counter()
        subprocess.run(command, cwd=folder, check=True)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", help="the nvidia preset's build folder, with weft already built")
    parser.add_argument("nvcc")
    arguments = parser.parse_args()

    listing = ["ninja", "-t", "commands", "with_weft"]
    commands = subprocess.run(listing, cwd=arguments.build, check=True, capture_output=True, text=True).stdout
    scan_and_compile = [line for line in commands.splitlines() if str(HERE / "with_weft.cpp") in line]
    weft = median_seconds(["sh", "-ec", "\n".join(scan_and_compile)], arguments.build)
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-std=c++20", "-O3", "-arch=sm_90", "--extended-lambda"]
        thrust = median_seconds([arguments.nvcc, *flags, "-c", str(HERE / "with_thrust.cu")], folder)
    print(f"weft {weft:.1f} s, Thrust with nvcc {thrust:.1f} s, ratio {weft / thrust:.2f}")


if __name__ == "__main__":
    main()
