"""Two runs are compared with their noise, and a file that is not a run is refused."""

import json
import pathlib
import subprocess
import sys
import tempfile

COMMAND = [sys.argv[1], "compare"]


def run_of(microseconds, spread=0.001, **more):
    return json.dumps([{"name": "k", "median_seconds": microseconds * 1e-6, "spread": spread, "repeats": 9, **more}])


with tempfile.TemporaryDirectory() as folder:

    def expect(status, text, old, new, encoding="utf-8", options=()):
        paths = [pathlib.Path(folder, name) for name in ("old.json", "new.json")]
        for path, contents in zip(paths, (old, new), strict=True):
            path.write_text(contents, encoding)
        run = subprocess.run([*COMMAND, *paths, *options], capture_output=True, text=True, check=False)
        assert run.returncode == status and text in run.stdout + run.stderr, run

    expect(1, "+5.0%  SLOWER", run_of(100), run_of(105))
    expect(0, "faster", run_of(105), run_of(100, version=1))
    expect(0, "same", run_of(100), run_of(102))
    expect(0, "same", run_of(100), run_of(110, spread=0.1))
    expect(0, "same", run_of(2), run_of(2.2))

    # A slowdown could hide in the noise of either run, whichever median is the larger.
    expect(1, "too noisy to tell for 1 of 1", run_of(1000, 0.005, repeats=50), run_of(3000, 0.35, repeats=7))
    expect(1, "NOISY\n0 of 1 rows regressed", run_of(100), run_of(120, 0.1))
    expect(1, "NOISY", run_of(100, 0.35), run_of(150))
    expect(1, "NOISY", run_of(100, 0.35), run_of(100, 0.35))
    expect(1, "NOISY", run_of(300, 0.45), run_of(100))
    expect(1, "NOISY", run_of(100), run_of(110, 0.1), options=["--hidden-percent", "20"])
    # Noise is no fault if it is ordinary, if repeats make up for it, or if it hides only what is ignored anyway.
    for microseconds in (90, 100, 110):
        expect(0, "same", run_of(100, 0.05, repeats=7), run_of(microseconds, 0.05, repeats=7))
    expect(0, "same", run_of(100, 0.35, repeats=1000), run_of(100, 0.35, repeats=1000))
    expect(0, "same", run_of(0.2, 0.35), run_of(0.2, 0.35))
    expect(0, "same", run_of(100), run_of(120, 0.1), options=["--percent", "50"])
    # Nor does it excuse a change that stands out from it.
    expect(1, "SLOWER", run_of(100, 0.35), run_of(300))
    expect(0, "faster", run_of(300), run_of(100, 0.35))

    expect(1, "MISSING", run_of(1), run_of(1, name="other"))
    expect(1, "IMPOSSIBLE", run_of(100), run_of(1, beats_hardware=True))
    for encoding in ("utf-8-sig", "utf-16"):
        expect(0, "same", run_of(1), run_of(1), encoding)
    expect(2, "version 2", run_of(1), run_of(1, version=2))
    for text in ("", "[]", "{}", "[1]", '[{"name": "k"}]', run_of(1)[:-3]):
        expect(2, "new.json cannot be read", run_of(1), text)
    expect(2, "row 1 has no name", run_of(1), run_of(1, name=None))
    for spread in (-1, "n/a", None):
        expect(2, f'the row "k" has {json.dumps(spread)} as its spread', run_of(1), run_of(100, spread))
    for spread in (float("nan"), float("inf")):
        expect(2, "new.json cannot be read", run_of(1), run_of(100, spread))

    expect(0, "10 µs", run_of(1, name="10 µs"), run_of(1, name="10 µs"))
