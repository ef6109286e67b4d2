import re

import numpy as np

TESTS = """
import numpy as np, pytest, weft

@pytest.mark.parametrize("name", ["../odd name"])
def test_wrong(weft_seed, name):
    x = np.zeros(4, np.float32)
    weft.fill_random(x, weft.Normal(), weft_seed)
    weft.assert_close(x + 1, x)

def test_right(weft_seed):
    assert not weft.compare(np.ones(1), np.zeros(1))
"""


def test_a_failure_prints_its_seed_and_is_saved(pytester):
    pytester.makepyfile(TESTS)
    first = pytester.runpytest_subprocess("--weft-save-failures", "first")
    first.assert_outcomes(passed=1, failed=1)
    (seed,) = re.findall(r"replay with --weft-seed (\d+)", first.stdout.str())
    pytester.runpytest_subprocess("--weft-save-failures", "again", "--weft-seed", seed)
    pytester.runpytest_subprocess("--weft-save-failures", "other", "--weft-seed", str(int(seed) + 1))

    def saved(folder):
        assert [path.suffix for path in sorted((pytester.path / folder).iterdir())] == [".npy", ".npy", ".svg"]
        return np.load(next((pytester.path / folder).glob("*.expected.npy")))

    assert np.array_equal(saved("first"), saved("again"))
    assert not np.array_equal(saved("first"), saved("other"))
