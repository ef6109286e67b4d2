"""Runs misbehaving.cpp, whose path is the argument, and checks what weft's runner reports."""

import json
import os
import pathlib
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from xml.etree import ElementTree

import numpy as np

PROGRAM = os.path.abspath(sys.argv[1])
PLATFORM = sys.argv[2]
FAILED = 42  # Catch2's exit status
FAULT = "FAILED" if PLATFORM == "amd" else "a kernel faulted"  # AMD's runtime may abort instead


def expect(arguments, status, *texts, variables=None, **options):
    options = {"stderr": subprocess.STDOUT, "env": os.environ | (variables or {})} | options
    run = subprocess.run([PROGRAM, *arguments], check=False, errors="replace", stdout=subprocess.PIPE, **options)
    output = " ".join(run.stdout.split())  # Catch2 wraps its lines
    if PLATFORM != "host" and "no usable GPU: this program was built" in output:
        sys.exit(4)
    assert run.returncode == status and all(text in output for text in texts), (
        arguments,
        run.returncode,
        run.stdout[-5000:],
    )
    return run.stdout


expect(["leak"], FAILED, "123 bytes allocated at", "misbehaving.cpp")
expect(["kept"], 0)
expect(["[unwritten]"], FAILED, "assertions: 4 | 1 passed | 3 failed", "nothing has written them")
expect(["[unchecked]", "--guards"], FAILED, "forgotten")
expect(["[crash]", "--order", "decl"], FAILED, "SIGSEGV", "SIGFPE", "SIGABRT", FAULT, "1 passed, 4 failed")
expect(["hang", "--time-limit", "0.5"], FAILED, "hang: it ran past the time limit of 0.5 s")
expect(["overrun"], 0)
expect(["overrun", "--guards"], FAILED, "a stray write 1 bytes after the end")
expect(["measured"], 4, "it is in the category benchmark")
expect(["measured", "--category", "benchmark"], 0, "1 passed")
expect(["own tag"], 0, "1 passed")
expect(["unpooled"], FAILED, "reserved_bytes == 0")
expect(["unpooled"], 0, variables={"WEFT_POOLING": "0"})
expect(["kept", "--waves", "16"], 1, "--waves takes 32, 64 or both")
expect(["kept", "--sanitizer", "valgrind"], 1, "--sanitizer takes memcheck")
if PLATFORM == "host":
    for isolation in ([], ["--no-isolation"]):
        expect(
            ["narrow waves", "--waves", "32,64", *isolation],
            FAILED,
            "narrow waves, with waves of 64",
            "1 passed, 1 failed",
        )
    expect(["kept", "--sanitizer", "memcheck"], 1, "is for the nvidia platform")
if PLATFORM == "nvidia" and shutil.which("compute-sanitizer"):
    expect(["far overrun"], 0)
    expect(
        ["far overrun,unpooled", "--sanitizer", "memcheck"], FAILED, "Invalid __global__ write", "1 passed, 1 failed"
    )
expect(["many devices"], 4, "needs 99 devices")
expect(["[choice]"], 0, "1 passed, 0 failed, 2 skipped", "buggy: it is in the category known_bug", "only on gfx000")
expect(["[choice]", "--category", "KNOWN_BUG"], 0, "slow: it is in the category nightly", "1 passed")
expect(["--category", "weekly"], 1, '"weekly" is no category', "known_bug and benchmark")
expect(["[several]"], 0, "1 passed, 0 failed, 2 skipped", "its predicate rules this platform out")
for category in ["nightly", "multi_gpu"]:
    expect(["[several]", "--category", category], 0, "1 passed, 0 failed")
expect(["[several]", "--category", "known_bug"], FAILED, "FAILED: nightly bug")
expect(["late category"], FAILED, "tag this one [nightly]")
for shard in "012":
    sharded = ["slow,kept,two categories", "--shard-count", "3", "--shard-index", shard]
    expect(sharded, 0, "1 passed, 0 failed")
    expect([*sharded, "--no-isolation"], 0, "test case")
expect(["-#", "[#misbehaving][choice]"], 0, "1 passed, 0 failed, 2 skipped")
expect(["[crash]", "--order", "decl", "--abort"], FAILED, "0 passed, 1 failed")
expect(["slow,missing", "-w", "UnmatchedTestSpec"], 3, "No test cases matched", "1 passed")
expect(["--list-for-ctest"], 0, "[=[buggy]=] PROPERTIES LABELS [=[known_bug]=]", "LABELS [=[multi_gpu;nightly]=]")
expect(["--list-for-ctest"], 0, "([=[leak]=] PROPERTIES LABELS [=[quick]=]")

with tempfile.TemporaryDirectory() as folder:
    expect(
        ["mismatch", "--rng-seed", "77", "--save-failures", folder], FAILED, "only columns 64 to 66", "--rng-seed 77"
    )
    saved = pathlib.Path(folder)
    assert (np.load(saved / "mismatch.expected.npy") - np.load(saved / "mismatch.actual.npy")).sum() == 12
    assert (saved / "mismatch.svg").read_text().startswith("<svg")

# A case passes only if its process says so at the end.
expect(
    ["[exit]"], FAILED, "0 passed, 4 failed, 0 skipped", "1 == 2", "ended before the case did", "exited with status 4"
)
for name in ["fails and exits", "exits like a skip"]:
    expect([name, "--no-isolation"], FAILED, "it ended the process", "0 passed, 1 failed")
expect(["abort", "--no-isolation"], -6, "0 passed, 1 failed")
expect(["fault on a stream that is gone"], FAILED, FAULT)
expect(["[stale]"], FAILED, "0 passed, 3 failed", "assertions: 6 | 3 passed | 3 failed", "the wrong values are all NaN")
expect(["expected to fail"], 0, "1 passed")
expect(["timed", "--benchmark-samples", "2", "--benchmark-warmup-time", "1"], 0, "nothing much", "1 passed")
if "launch fails" in expect(["--list-tests"], 0):
    expect(["launch fails"], FAILED, "cudaErrorInvalid")

expect(["inconclusive"], 0, "warning:", "not conclusive", "1 passed, 0 failed, 0 skipped, 1 inconclusive")
expect(["inconclusive", "--strict"], FAILED, "0 passed, 1 failed, 0 skipped, 1 inconclusive")
lines = expect(["generated"], FAILED, "inner", "a note", "shape := (9,9)", "got 1.2345678e-20", "(allowed: 1.23e-05)")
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
        [",".join([*FAILING, "slow", "elsewhere"]), "--time-limit", "4", *reporters],
        FAILED,
        "1 passed, 6 failed, 1 skipped",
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


def check(function):
    """Runs it at once. Its name says what must hold."""
    function()


@check
def each_failure_has_its_own_files():
    def count_saved(folder):
        counts = {len(list(pathlib.Path(folder).glob(f"*.{end}"))) for end in ["svg", "actual.npy", "expected.npy"]}
        assert len(counts) == 1
        return counts.pop()

    widths = 2 if PLATFORM == "host" else 1
    for isolation in ([], ["--no-isolation"]):
        with tempfile.TemporaryDirectory() as folder:
            expect(["[alike]", "--waves", "32,64", "--save-failures", folder, *isolation], FAILED)
            assert count_saved(folder) == 10 * widths
            expect(["[alike]", "--save-failures", folder, *isolation], FAILED)  # as another program would
            assert count_saved(folder) == 10 * widths + 10 and pathlib.Path(folder, "加法.svg").exists()


@check
def failures_are_saved_where_the_command_line_meant():
    with tempfile.TemporaryDirectory() as folder:
        pathlib.Path(folder, "elsewhere").mkdir()
        expect(["moves away", "--save-failures", "saved"], FAILED, cwd=folder)
        assert pathlib.Path(folder, "saved", "moves_away.svg").exists()


@check
def last_words_are_kept():
    for arguments in (["speaks and hangs", "--time-limit", "3"], ["speaks and crashes"]):
        expect(arguments, FAILED, "by cout, by cerrby printf")
        report = ElementTree.fromstring(expect([*arguments, "-r", "junit"], FAILED, stderr=subprocess.DEVNULL))
        assert report.findtext(".//testcase/system-out").strip() == "by cout, by printf"
        assert report.findtext(".//testcase/system-err").strip() == "by cerr"
    expect(["speaks and crashes", "-r", "junit", "--no-isolation"], -signal.SIGABRT, "by cout", "by cerr")


@check
def output_goes_to_its_own_pass():
    for isolation in ([], ["--no-isolation"]):
        report = json.loads(expect(["speaks in passes", "-r", "json", *isolation], 0, stderr=subprocess.DEVNULL))
        (case,) = report["test-run"]["test-cases"]
        assert [run["captured-stdout"] for run in case["runs"]] == ["first", "second", "third"]
        expect(["speaks in passes", "-r", "console", "-r", "xml::out=/dev/null", *isolation], 0, "firstsecondthird")


@check
def a_case_leaves_later_input_to_the_next():
    expect(["[input]"], 0, "2 passed", input="one\ntwo\n")


@check
def no_process_outlives_its_case():
    def assert_gone(output, patience):
        process = pathlib.Path("/proc", re.search(r"daemon (\d+)", output)[1])
        deadline = time.monotonic() + patience
        while process.exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        assert not process.exists()

    for name, status in [("pass", 0), ("crash", FAILED), ("hang", FAILED)]:
        assert_gone(expect([f"daemon and {name}", "--time-limit", "3"], status, timeout=30), patience=0)
    for send, number in [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM), (os.kill, signal.SIGKILL)]:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a program inherits it if it is ignored
        with subprocess.Popen([PROGRAM, "daemon and hang"], text=True, stdout=subprocess.PIPE, process_group=0) as run:
            line = next(line for line in run.stdout if re.search(r"daemon \d", line))
            send(run.pid, number)
            assert run.wait(timeout=30) == -number
        assert_gone(line, patience=30)


@check
def reports_are_valid_whatever_the_bytes():
    for isolation in ([], ["--no-isolation"]):
        with tempfile.TemporaryDirectory() as folder:
            names = ["json", "junit", "sonarqube", "xml"]
            expect(["[bytes]", *(f"--reporter={name}::out={folder}/{name}" for name in names), *isolation], FAILED)
            (case,) = json.loads(pathlib.Path(folder, "json").read_text("utf-8"))["test-run"]["test-cases"]
            printed = case["runs"][0]["captured-stdout"]
            assert printed.startswith(r"\xFF") and printed.endswith(r"é矩😀 \xE7\x9F")
            for name in names[1:]:
                assert "é矩😀" in "".join(ElementTree.parse(f"{folder}/{name}").getroot().itertext())


@check
def floods_are_capped():
    for arguments in ([], ["-r", "junit"], ["-r", "junit", "--no-isolation"]):
        output = expect(["floods its output", *arguments], 0, "the start", "bytes of output are left out", "the end")
        assert 9 << 20 < len(output) < 20 << 20  # JUnit has it twice
    output = expect(["floods its assertions", "-r", "xml"], FAILED, 'failures="12000"', "4000 more assertions")
    assert output.count("<Expression") == output.count("<Warning") == 10_000
    output = expect(["floods for ever", "-r", "xml", "--time-limit", "3"], FAILED, stderr=subprocess.DEVNULL)
    assert "time limit" in ElementTree.fromstring(output).findall(".//Failure")[-1].text and len(output) < 30 << 20


@check
def switches_are_understood_or_refused():
    for word in ["1", "true", "ON", "Yes"]:
        expect(["inconclusive"], FAILED, variables={"WEFT_STRICT": word})
    for word in ["", "0", "False", "off", "NO"]:
        expect(["inconclusive"], 0, variables={"WEFT_STRICT": word})
    expect(["overrun"], FAILED, "a stray write", variables={"WEFT_GUARDS": "true"})
    expect(["unpooled"], 0, variables={"WEFT_POOLING": "off"})
    switches = {"WEFT_STRICT": 1, "WEFT_GUARDS": 1, "WEFT_POOLING": FAILED}
    if PLATFORM == "host":
        switches |= {"WEFT_EMULATED_GPU_KERNELS": 1, "WEFT_EMULATED_AMD_STREAMS": 1}
    for name, status in switches.items():
        expect(["kept"], 0, variables={name: "on"})
        expect(["kept"], status, f'{name} is "2"; it takes 1 or 0', variables={name: "2"})
    if PLATFORM == "host":
        expect(["many devices"], 1, "not a whole number", variables={"WEFT_EMULATED_DEVICES": "two"})
    expect(["kept", "--time-limit=-1"], 1, "--time-limit takes seconds")


@check
def selections_end_as_in_catch2():
    expect(["missing"], 2, "No test cases matched", "No tests ran")
    expect(["missing", "-w", "UnmatchedTestSpec"], 3, "No test cases matched")
    expect(["kept,missing"], 0, "No test cases matched", "1 passed")
    for name in ["missing", "elsewhere", "many devices"]:
        expect([name, "--allow-running-no-tests"], 0)
    expect(["kept", "--shard-count", "2", "--shard-index", "1"], 2, "No tests ran")
    expect(["kept", "--shard-count", "2", "--shard-index", "2"], 1, "must be greater than the shard index")


@check
def a_shard_lists_what_it_runs():
    for order in ["decl", "lex", "rand"]:
        for index in "012":
            shard = ["[names]", "--order", order, "--shard-count", "3", "--shard-index", index]
            listed = expect([*shard, "--list-tests", "-v", "quiet"], 0).splitlines()
            report = ElementTree.fromstring(expect([*shard, "-r", "xml"], 0, stderr=subprocess.DEVNULL))
            assert sorted(listed) == sorted(case.get("name") for case in report.iter("TestCase"))


@check
def aborting_counts_assertions_across_cases():
    for isolation in ([], ["--no-isolation"]):
        cases = ["[abort]", "--order", "decl", *isolation]
        for limit in [1, 2, 3, 4]:
            assert expect([*cases, "-x", str(limit)], FAILED, "0 passed").count("CHECK(") == limit
        expect([*cases, "-x", "5"], FAILED, "1 passed, 2 failed")
        expect([*cases, "--abort", "-r", "automake"], FAILED, "SKIP fails twice more", "SKIP comes last")


@check
def a_misspelt_platform_fails_its_case():
    words = ['"sm90" is no arch', '"gfx90" is no arch', '"sm_90a" is no', '"linx" is no operating', '"hopper" is no']
    expect(["[misspelt]"], FAILED, "0 passed, 5 failed, 0 skipped", *words)
    expect(["[spelt]"], 4, "0 passed, 0 failed, 2 skipped")


@check
def an_inconclusive_comparison_counts_outside_assertions():
    for isolation in ([], ["--no-isolation"]):
        cases = ["[unasserted]", "--order", "decl", *isolation]
        expect(cases, 0, "3 passed, 0 failed, 1 skipped, 4 inconclusive")
        expect([*cases, "--strict"], FAILED, "0 passed, 4 failed, 0 skipped, 4 inconclusive")
        report = ElementTree.fromstring(expect([*cases, "--strict", "-r", "junit"], FAILED, stderr=subprocess.DEVNULL))
        assert len(report.findall(".//testcase[failure]")) == 4
