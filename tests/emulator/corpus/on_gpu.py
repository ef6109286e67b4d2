"""Builds the corpus with nvcc and runs it on a GPU. It writes digests.txt, which the tests hold the emulator to,
and prints which tools of compute-sanitizer find each bug, and whether any complains of a right kernel."""

import argparse
import collections
import concurrent.futures
import pathlib
import subprocess

HERE = pathlib.Path(__file__).resolve().parent
TOOLS = ["memcheck", "racecheck", "initcheck", "synccheck"]
FOUND = 99


def tools_that_complain(program, name, variant):
    def complains(tool):
        command = ["timeout", "-s", "KILL", "20", "compute-sanitizer", "--tool", tool, "--error-exitcode", str(FOUND)]
        run = subprocess.run([*command, program, name, variant], capture_output=True, text=True, check=False)
        return run.returncode == FOUND or (tool == "racecheck" and "Race reported" in run.stdout)

    return [tool for tool in TOOLS if complains(tool)]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("program", type=pathlib.Path, help="it is built if it does not exist")
parser.add_argument("--digests", type=pathlib.Path, default=HERE / "digests.txt")
parser.add_argument("--sanitizer", action="store_true")
arguments = parser.parse_args()
program = arguments.program.resolve()
if not program.exists():
    sources = sorted(HERE.glob("*.cu"))
    subprocess.run(["nvcc", "-std=c++20", "-arch=sm_90", "-lineinfo", *sources, "-o", program], check=True)

listing = subprocess.run([program], capture_output=True, text=True, check=True).stdout
entries = sorted(line.split(" ", 3) for line in listing.splitlines())
arguments.digests.write_text("".join(f"{name} {digest}\n" for name, digest, _, _ in entries))

if arguments.sanitizer:
    # A deadlock would hang the GPU, and a bug of wide waves is none there.
    bugs = [(name, finding) for name, _, wave, finding in entries if finding not in ("", "deadlock") and wave != "64"]
    counts = collections.defaultdict(lambda: [0, 0])
    with concurrent.futures.ThreadPoolExecutor(12) as pool:
        both = pool.map(lambda bug: [tools_that_complain(program, bug[0], v) for v in ("buggy", "right")], bugs)
        for (name, finding), (found_by, false_alarms) in zip(bugs, both, strict=True):
            print(f"{name:32} {finding:30} found by {found_by}, false alarms {false_alarms}", flush=True)
            counts[finding][0] += bool(found_by)
            counts[finding][1] += 1
    for finding, (found, planted) in counts.items():
        print(f"{finding}: {found} of {planted}")
