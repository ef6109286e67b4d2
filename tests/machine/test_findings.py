"""The emulator's corpus and this folder's cases, as nvcc builds them: right ones are quiet, and each bug is found."""

import concurrent.futures
import os
import pathlib
import re
import subprocess
import sys

DIGESTS = pathlib.Path(__file__).resolve().parents[1] / "emulator/corpus/digests.txt"
# What `findings NAME right` printed on an H100.
PIPELINE_DIGESTS = dict(
    map(str.split, pathlib.Path(__file__).with_name("pipeline_digests.txt").read_text().splitlines())
)

# The compiler leaves nothing wrong in the PTX of these. It merges the two barriers of the first, and threads that
# skip the last statement of the others simply exit.
COMPILED_AWAY = {"barrier_on_both_sides", "tail_skips_a_barrier", "full_mask_for_the_tail"}


def run(*arguments, checks=""):
    environment = os.environ | {"WEFT_EMULATED_CHECKS": checks}
    return subprocess.run(
        [sys.argv[1], "run", *arguments], capture_output=True, text=True, check=False, env=environment
    )


def listing(program, checks=""):
    result = run(program, checks=checks)
    assert result.returncode == 0 and not result.stderr, result
    return result.stdout.splitlines()


def check_bug(program, name, finding, advice=""):
    result = run(program, name, "buggy")
    if name in COMPILED_AWAY:
        assert result.returncode == 0, result
        return
    assert result.returncode != 0 and f"weft: {finding}" in result.stderr, (name, finding, result)
    assert advice in result.stderr, (name, advice, result)
    reports = result.stderr.split("weft: ")[1:]
    assert len(reports) == len(set(reports)) <= 6, result
    for report in reports:
        threads = [line for line in report.splitlines() if line.startswith("  thread ")]
        assert all(re.search(r" at /\S+\.(cu|hpp):\d+", line) for line in threads), (name, report)
    if finding != "deadlock":
        assert run(program, name, "buggy").stderr == result.stderr, name


def check_right(name):
    for checks in ("", "none"):
        result = run("./findings", name, "right", checks=checks)
        assert result.returncode == 0 and not result.stderr, (name, result)
        assert result.stdout.strip() == PIPELINE_DIGESTS.get(name, ""), (name, result)


for checks in ("", "none"):
    entries = [line.split(" ", 3) for line in listing("./corpus", checks)]
    assert sorted(f"{name} {digest}" for name, digest, _, _ in entries) == DIGESTS.read_text().splitlines()
cases = [line.split("\t") for line in listing("./findings")]

with concurrent.futures.ThreadPoolExecutor(4) as pool:
    jobs = [pool.submit(check_bug, "./corpus", name, bug) for name, _, wave, bug in entries if bug and wave != "64"]
    jobs += [pool.submit(check_bug, "./findings", *case) for case in cases]
    jobs += [pool.submit(check_right, name) for name, *_ in cases]
failures = [str(job.exception()) for job in jobs if job.exception()]
assert not failures, "\n\n".join(failures)

assert run("./findings", "equal_by_luck", "buggy", checks="-races").returncode == 0
assert "race in global memory" in run("./findings", "equal_by_luck", "right", checks="Strict").stderr
assert "race in shared memory" in run("./findings", "warpgroup_meets_at_its_fence", "right", checks="strict").stderr
assert "a fence.proxy.async" in run("./findings", "count_is_too_low", "right", checks="strict").stderr
assert 'has "racs"' in run("./findings", checks="racs").stderr
print(f"{len(jobs) - len(cases) - len(COMPILED_AWAY)} bugs were found")
