"""Runs misbehaving.cpp, whose path is the argument, and checks what weft's runner reports."""

import pathlib
import subprocess
import sys
import tempfile

import numpy as np


def expect(arguments, status, *texts):
    run = subprocess.run(
        [sys.argv[1], *arguments], check=False, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    output = " ".join(run.stdout.split())  # Catch2 wraps its lines
    if "no usable GPU: this program was built" in output:
        sys.exit(4)
    assert run.returncode == status and all(text in output for text in texts), (arguments, run.returncode, run.stdout)


expect(["leak"], 1, "123 bytes allocated at", "misbehaving.cpp")
expect(["kept"], 0)
expect(["[crash]", "--order", "decl"], 1, "SIGSEGV", "SIGFPE", "SIGABRT", "a kernel faulted", "1 passed, 4 failed")
expect(["hang", "--time-limit", "0.5"], 1, "hang: it ran past the time limit of 0.5 s")
expect(["overrun"], 0)
expect(["overrun", "--guards"], 1, "a stray write 1 bytes after the end")
expect(["many devices"], 4, "needs 99 devices")
expect(["[choice]"], 0, "1 passed, 0 failed, 2 skipped", "buggy: it is in the category known_bug", "only on gfx000")
expect(["[choice]", "--category", "KNOWN_BUG"], 0, "slow: it is in the category nightly", "1 passed")
expect(["--category", "weekly"], 1, '"weekly" is no category')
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
