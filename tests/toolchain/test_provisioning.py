"""A run of `cmake/workflow` waits for another that is installing the toolchain, and then uses what that installed."""

import os
import pathlib
import subprocess
import tempfile
import time

WORKFLOW = pathlib.Path(__file__).resolve().parents[2] / "cmake/workflow"

# It logs each step, and stops in the middle of the one named by $PAUSED_STEP for as long as the file `pause` exists.
PACKAGE_MANAGER = """#!/usr/bin/env bash
set -eu
here=$(dirname "$0")
if [[ $1 == env ]]; then step=toolchain; else step=headers; fi
until [[ $1 == --prefix ]]; do shift; done
mkdir -p "$2/include/llvm-c" "$2/include/llvm/Config"
echo "$step" >"$2/include/llvm-c/$step.h"
echo "$step" >>"$here/steps"
while [[ $step == "$PAUSED_STEP" && -e $here/pause ]]; do sleep 0.02; done
[[ $step != "${FAILING_STEP:-}" ]]
"""


def start(folder, **variables):
    """Starts a run that prints what each step installed."""
    manager = folder / "micromamba"
    if not manager.exists():
        manager.write_text(PACKAGE_MANAGER)
        manager.chmod(0o755)
        (folder / "steps").touch()
    variables |= {"PATH": f"{folder}:{os.environ['PATH']}", "WEFT_CACHE": str(folder / "cache"), "WEFT_NVCC": "nvcc"}
    variables |= {"WEFT_ROCM": "none"}
    command = [WORKFLOW, "exec", "bash", "-c", 'cat "${CXX%/bin/*}"/include/llvm-c/{toolchain,headers}.h']
    return subprocess.Popen(
        command, env=os.environ | variables, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def steps_in(folder):
    return (folder / "steps").read_text().split()


def overlap(folder, step, **first_variables):
    """Starts a second run while the first is in the middle of `step`, and returns what each of them printed."""
    (folder / "pause").touch()
    try:
        first = start(folder, PAUSED_STEP=step, **first_variables)
        while step not in steps_in(folder):
            assert first.poll() is None, first.communicate()
            time.sleep(0.02)
        second = start(folder, PAUSED_STEP="")
        message = second.stderr.readline()
    finally:
        (folder / "pause").unlink()
    outputs = [run.communicate(timeout=60)[0].split() for run in (first, second)]
    assert "waiting for another run" in message, (step, message)
    return outputs


BOTH = ["toolchain", "headers"]

for step in BOTH:
    with tempfile.TemporaryDirectory() as name:
        folder = pathlib.Path(name)
        assert overlap(folder, step) == [BOTH, BOTH]
        assert steps_in(folder) == BOTH

# If the first fails, the second starts afresh.
with tempfile.TemporaryDirectory() as name:
    folder = pathlib.Path(name)
    assert overlap(folder, "toolchain", FAILING_STEP="toolchain") == [[], BOTH]
    assert steps_in(folder) == ["toolchain", *BOTH]
