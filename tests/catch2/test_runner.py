"""Runs misbehaving.cpp, whose path is the argument, and checks what weft's runner reports."""

import json
import os
import pathlib
import re
import shutil
import subprocess
import sys
import tempfile
from xml.etree import ElementTree

import numpy as np

PLATFORM = sys.argv[2]
FAULT = "FAILED" if PLATFORM == "amd" else "a kernel faulted"  # AMD's runtime may abort instead


def expect(arguments, status, *texts):
    run = subprocess.run(
        [sys.argv[1], *arguments], check=False, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    output = " ".join(run.stdout.split())  # Catch2 wraps its lines
    if "no usable GPU: this program was built" in output:
        sys.exit(4)
    assert run.returncode == status and all(text in output for text in texts), (arguments, run.returncode, run.stdout)
    return run.stdout


expect(["leak"], 1, "123 bytes allocated at", "misbehaving.cpp")
expect(["kept"], 0)
expect(["[crash]", "--order", "decl"], 1, "SIGSEGV", "SIGFPE", "SIGABRT", FAULT, "1 passed, 4 failed")
expect(["hang", "--time-limit", "0.5"], 1, "hang: it ran past the time limit of 0.5 s")
expect(["overrun"], 0)
expect(["overrun", "--guards"], 1, "a stray write 1 bytes after the end")
expect(["measured"], 4, "it is in the category benchmark")
expect(["measured", "--category", "benchmark"], 0, "1 passed")
expect(["own tag"], 0, "1 passed")
expect(["unpooled"], 1, "reserved_bytes == 0")
os.environ["WEFT_POOLING"] = "0"
expect(["unpooled"], 0)
del os.environ["WEFT_POOLING"]
expect(["kept", "--waves", "16"], 1, "--waves takes 32, 64 or both")
expect(["kept", "--sanitizer", "valgrind"], 1, "--sanitizer takes memcheck")
if PLATFORM == "host":
    for isolation in ([], ["--no-isolation"]):
        expect(
            ["narrow waves", "--waves", "32,64", *isolation], 1, "narrow waves, with waves of 64", "1 passed, 1 failed"
        )
    expect(["kept", "--sanitizer", "memcheck"], 1, "is for the nvidia platform")
if PLATFORM == "nvidia" and shutil.which("compute-sanitizer"):
    expect(["far overrun"], 0)
    expect(["far overrun,unpooled", "--sanitizer", "memcheck"], 1, "Invalid __global__ write", "1 passed, 1 failed")
expect(["many devices"], 4, "needs 99 devices")
expect(["[choice]"], 0, "1 passed, 0 failed, 2 skipped", "buggy: it is in the category known_bug", "only on gfx000")
expect(["[choice]", "--category", "KNOWN_BUG"], 0, "slow: it is in the category nightly", "1 passed")
expect(["--category", "weekly"], 1, '"weekly" is no category', "known_bug and benchmark")
expect(["[several]"], 0, "1 passed, 0 failed, 2 skipped", "its predicate rules this platform out")
for category in ["nightly", "multi_gpu"]:
    expect(["[several]", "--category", category], 0, "1 passed, 0 failed")
expect(["[several]", "--category", "known_bug"], 1, "FAILED: nightly bug")
expect(["late category"], 1, "tag this one [nightly]")
for shard in "012":
    sharded = ["slow,kept,two categories", "--shard-count", "3", "--shard-index", shard]
    expect(sharded, 0, "1 passed, 0 failed")
    expect([*sharded, "--no-isolation"], 0, "test case")
expect(["-#", "[#misbehaving][choice]"], 0, "1 passed, 0 failed, 2 skipped")
expect(["[crash]", "--order", "decl", "--abort"], 1, "0 passed, 1 failed")
expect(["slow,missing", "-w", "UnmatchedTestSpec"], 1, "no case matches")
expect(["--list-for-ctest"], 0, "[=[buggy]=] PROPERTIES LABELS [=[known_bug]=]", "LABELS [=[multi_gpu;nightly]=]")
expect(["--list-for-ctest"], 0, "([=[leak]=] PROPERTIES LABELS [=[quick]=]")

with tempfile.TemporaryDirectory() as folder:
    expect(["mismatch", "--rng-seed", "77", "--save-failures", folder], 1, "only columns 64 to 66", "--rng-seed 77")
    saved = pathlib.Path(folder)
    assert (np.load(saved / "mismatch.expected.npy") - np.load(saved / "mismatch.actual.npy")).sum() == 12
    assert (saved / "mismatch.svg").read_text().startswith("<svg")

# A case passes only if its process says so at the end.
expect(["[exit]"], 1, "0 passed, 4 failed, 0 skipped", "1 == 2", "ended before the case did", "exited with status 4")
for name in ["fails and exits", "exits like a skip"]:
    expect([name, "--no-isolation"], 1, "it ended the process", "0 passed, 1 failed")
expect(["abort", "--no-isolation"], -6, "0 passed, 1 failed")
expect(["fault on a stream that is gone"], 1, FAULT)
expect(["[stale]"], 1, "0 passed, 3 failed", "assertions: 6 | 3 passed | 3 failed", "the wrong values are all NaN")
expect(["expected to fail"], 0, "1 passed")
expect(["timed", "--benchmark-samples", "2", "--benchmark-warmup-time", "1"], 0, "nothing much", "1 passed")
if "launch fails" in expect(["--list-tests"], 0):
    expect(["launch fails"], 1, "cudaErrorInvalid")

expect(["inconclusive"], 0, "warning:", "not conclusive", "1 passed, 0 failed, 0 skipped, 1 inconclusive")
expect(["inconclusive", "--strict"], 1, "0 passed, 1 failed, 0 skipped, 1 inconclusive")
lines = expect(["generated"], 1, "inner", "a note", "shape := (9,9)", "got 1.2345678e-20", "(allowed: 1.23e-05)")
assert lines.count("shape :=") == 1

# Each case runs once, alone, whatever its name, and is in one shard.
NAMES = ["exclude", "lower", "star", "star b", "twin one", "twin two", "upper"]


def cases_run(*arguments):
    return sorted(re.findall("^ran (.*)", expect(arguments, 0), re.MULTILINE))


assert cases_run("[names]") == cases_run("[names]", "--no-isolation") == NAMES
assert sorted(name for at in "012" for name in cases_run("[names]", "--shard-count", "3", "--shard-index", at)) == NAMES
listed = re.findall(r"add_test\((.*?]=]) .* (--case-number) (\d+)", expect(["[names]", "--list-for-ctest"], 0))
assert len({name for name, _, _ in listed}) == len(NAMES)
assert sorted(name for _, *number in listed for name in cases_run(*number)) == NAMES

# Each reporter gets one whole report.
FAILING = {"segfault", "hang", "leak", "mismatch", "fails and exits", "exits at once"}
with tempfile.TemporaryDirectory() as folder:
    reporters = [f"--reporter={name}::out={folder}/{name}" for name in ["junit", "xml", "json"]]
    expect(
        [",".join([*FAILING, "slow", "elsewhere"]), "--time-limit", "4", *reporters], 1, "1 passed, 6 failed, 1 skipped"
    )

    cases = {case.get("name"): case for case in ElementTree.parse(f"{folder}/junit").iter("testcase")}
    assert {name for name, case in cases.items() if {"failure", "error"} & {part.tag for part in case}} == FAILING
    assert cases.keys() == FAILING | {"slow", "elsewhere"}
    assert cases["elsewhere"].find("skipped") is not None
    assert "time limit" in cases["hang"].find("failure").text

    cases = {
        case.get("name"): case.find("OverallResult") for case in ElementTree.parse(f"{folder}/xml").iter("TestCase")
    }
    assert {name for name, result in cases.items() if result.get("success") == "false"} == FAILING
    assert len(cases) == 8

    run = json.loads(pathlib.Path(folder, "json").read_text())["test-run"]
    assert {
        case["test-info"]["name"] for case in run["test-cases"] if case["totals"]["assertions"]["failed"]
    } == FAILING
    assert run["totals"]["test-cases"] == {"passed": 1, "failed": 6, "fail-but-ok": 0, "skipped": 1}
