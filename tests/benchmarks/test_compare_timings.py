"""Two runs are compared with their noise, and a file that is not a run is refused."""

import json
import pathlib
import subprocess
import sys
import tempfile

SCRIPT = pathlib.Path(__file__).resolve().parents[2] / "tools/compare_timings.py"


def run_of(microseconds, spread=0.001, **more):
    return json.dumps([{"name": "k", "median_seconds": microseconds * 1e-6, "spread": spread, "repeats": 9, **more}])


with tempfile.TemporaryDirectory() as folder:

    def expect(status, text, old, new, encoding="utf-8"):
        paths = [pathlib.Path(folder, name) for name in ("old.json", "new.json")]
        for path, contents in zip(paths, (old, new), strict=True):
            path.write_text(contents, encoding)
        run = subprocess.run([sys.executable, SCRIPT, *paths], capture_output=True, text=True, check=False)
        assert run.returncode == status and text in run.stdout + run.stderr, run

    expect(1, "+5.0%  SLOWER", run_of(100), run_of(105))
    expect(0, "faster", run_of(105), run_of(100, version=1))
    expect(0, "same", run_of(100), run_of(102))
    expect(0, "same", run_of(100), run_of(110, spread=0.1))
    expect(0, "same", run_of(2), run_of(2.2))
    expect(1, "MISSING", run_of(1), run_of(1, name="other"))
    expect(1, "IMPOSSIBLE", run_of(100), run_of(1, beats_hardware=True))
    for encoding in ("utf-8-sig", "utf-16"):
        expect(0, "same", run_of(1), run_of(1), encoding)
    expect(2, "version 2", run_of(1), run_of(1, version=2))
    for text in ("", "[]", "{}", "[1]", '[{"name": "k"}]', run_of(1)[:-3]):
        expect(2, "new.json cannot be read", run_of(1), text)
    expect(2, "row 1 has no name", run_of(1), run_of(1, name=None))
    for spread in (float("nan"), float("inf"), -1, "n/a", None):
        expect(2, f"the row 'k' has {spread!r} as its spread", run_of(1), run_of(100, spread))
