"""Times the compile of one small kernel test on weft, and of the same test on Thrust with nvcc, both for sm_90."""

import argparse
import pathlib
import statistics
import subprocess
import tempfile
import time

HERE = pathlib.Path(__file__).resolve().parent


def seconds(command: list[str], folder: str) -> float:
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", help="the nvidia preset's build folder, with weft already built")
    parser.add_argument("nvcc")
    arguments = parser.parse_args()

    listing = ["ninja", "-t", "commands", "with_weft"]
    commands = subprocess.run(listing, cwd=arguments.build, check=True, capture_output=True, text=True).stdout
    scan_and_compile = [line for line in commands.splitlines() if str(HERE / "with_weft.cpp") in line]
    with_weft = ["sh", "-ec", "\n".join(scan_and_compile)]
    flags = ["-std=c++20", "-O3", "-arch=sm_90", "--extended-lambda"]
    with_thrust = [arguments.nvcc, *flags, "-c", str(HERE / "with_thrust.cu")]
    with tempfile.TemporaryDirectory() as folder:
        # In turns, so that a change in the machine's load falls on both.
        rounds = [(seconds(with_weft, arguments.build), seconds(with_thrust, folder)) for _ in range(7)]
    weft, thrust = map(statistics.median, zip(*rounds, strict=True))
    print(f"weft {weft:.1f} s, Thrust with nvcc {thrust:.1f} s, ratio {weft / thrust:.2f}")


if __name__ == "__main__":
    main()
