import importlib.util
import re
import textwrap
from xml.etree import ElementTree

import numpy as np
import pytest
import weft
import weft.pytest_plugin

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


HEADER = """
import unittest
import numpy as np, pytest, weft
ones, twos = np.ones(9, np.float32), np.full(9, 2, np.float32)
"""

HAS_SUBTESTS = hasattr(pytest, "Subtests") or importlib.util.find_spec("pytest_subtests") is not None

# Each has so many failures, which all use the seed.
WAYS_TO_FAIL = {
    "pytest.fail": (1, """
        def test(weft_seed):
            if not weft.compare(ones, twos):
                pytest.fail("no", pytrace=False)
        """),
    "another exception": (1, """
        def test(weft_seed):
            raise RuntimeError(weft.compare(ones, twos).report)
        """),
    "subtests": (2, """
        def test(subtests, weft_seed):
            for expected in [twos, ones, twos]:
                with subtests.test():
                    weft.assert_close(ones, expected)
        """),
    "unittest subtests": (2, """
        @pytest.mark.usefixtures("weft_seed")
        class Case(unittest.TestCase):
            def test(self):
                for number in range(2):
                    with self.subTest(number):
                        weft.assert_close(ones, twos)
        """),
    "unittest": (2, """
        @pytest.mark.usefixtures("weft_seed")
        class Plain(unittest.TestCase):
            def test(self):
                self.assertTrue(weft.compare(ones, twos))
        @pytest.mark.usefixtures("weft_seed")
        class Asynchronous(unittest.IsolatedAsyncioTestCase):
            async def test(self):
                weft.assert_close(ones, twos)
        """),
    "getfixturevalue": (1, """
        def test(request):
            request.getfixturevalue("weft_seed")
            weft.assert_close(ones, twos)
        """),
    "shared fixtures": (4, """
        @pytest.fixture(scope="module")
        def named(weft_seed): ...
        @pytest.fixture(scope="module")
        def fetched(request):
            request.getfixturevalue("weft_seed")
        @pytest.mark.parametrize("again", [0, 1])
        def test_named(named, again):
            weft.assert_close(ones, twos)
        @pytest.mark.parametrize("again", [0, 1])
        def test_fetched(fetched, again):
            weft.assert_close(ones, twos)
        """),
    "in a fixture": (2, """
        @pytest.fixture
        def before(weft_seed):
            weft.assert_close(ones, twos)
        @pytest.fixture
        def after(weft_seed):
            yield
            weft.assert_close(ones, twos)
        def test_before(before): ...
        def test_after(after): ...
        """),
}  # fmt: skip


def run(pytester, source, *options):
    pytester.makepyfile(HEADER + textwrap.dedent(source))
    return pytester.runpytest_subprocess("-W", "error", "-rN", *options)


@pytest.mark.parametrize("way", WAYS_TO_FAIL)
def test_every_way_to_fail_is_saved_with_its_seed(pytester, way):
    if "subtests" in way and not HAS_SUBTESTS:
        pytest.skip("this pytest has no subtests")
    count, source = WAYS_TO_FAIL[way]
    output = run(pytester, source, "--weft-save-failures", "saved", "--weft-seed", "7").stdout.str()
    assert output.count("replay with --weft-seed 7") == output.count("saved as") == count
    assert len(list(pytester.path.glob("saved/*"))) == 3 * count


def test_the_workers_of_xdist_share_a_seed(pytester):
    pytest.importorskip("xdist")
    source = "def test(weft_seed): assert weft.compare(ones, twos)"
    output = run(
        pytester, source, "-p", "no:benchmark", "-n", "2", "--dist", "each", "--weft-save-failures", "saved"
    ).stdout.str()
    seeds = re.findall(r"replay with --weft-seed (\d+)", output)
    assert len(seeds) == 2 and len(set(seeds)) == 1 and output.count("saved as") == 2


def test_the_plugin_asks_nothing_new_of_pluggy():
    hooks = [getattr(value, "pytest_impl", {}) for value in vars(weft.pytest_plugin).values()]
    assert not any(hook.get("wrapper") for hook in hooks)


VERDICTS = """
    def unwritten():
        return weft.GuardedTensor("out", (9,), "float32", "cpu").check_guards()
    def top_k():
        return weft.compare_top_k(np.zeros((5, 1), np.int64), np.tile(np.arange(9, dtype=np.float32), (5, 1)))
    def quantized():
        return weft.compare(*(weft.quantize(np.full((4, 64), x, np.float32), weft.mxfp4) for x in (1, 3)))
    def runs():
        out, counter = np.zeros(9, np.float32), iter(range(99))
        return weft.compare_runs(out, lambda: out.fill(next(counter)))
    def plain():
        return weft.compare(ones, twos)

    @pytest.fixture(params=[unwritten, top_k, quantized, runs, plain])
    def judge(request):
        with open(request.node.name, "w") as file:
            file.write(request.param().report)
        return request.param

    def test_call(judge):
        assert judge()
    def test_name(judge):
        result = judge()
        assert result, "a message"
    def test_property(judge):
        result = judge()
        assert (
            judge is not None
            and result.passed
        )
    """


def test_an_assert_shows_the_whole_report_of_any_verdict(pytester):
    result = run(pytester, VERDICTS, "--junit-xml", "report.xml")
    result.assert_outcomes(failed=15)
    for case in ElementTree.parse(pytester.path / "report.xml").iter("testcase"):
        report = (pytester.path / case.get("name")).read_text().rstrip()
        assert report and f"\n{report}" in case.findtext("failure") and f"\n{report}" in result.stdout.str()


def test_an_assert_that_is_not_rewritten_shows_its_comparison(pytester):
    output = run(pytester, "def test(): assert weft.compare(ones, twos)", "--assert", "plain").stdout.str()
    assert weft.compare(np.ones(9, np.float32), np.full(9, 2, np.float32)).report.rstrip() in output


def test_the_comparison_that_was_asserted_is_the_one_saved(pytester):
    source = """
        def test():
            first, second = weft.compare(ones, twos), weft.compare(ones, 3 * twos)
            assert first
        """
    run(pytester, source, "--weft-save-failures", "saved")
    (expected,) = pytester.path.glob("saved/*.expected.npy")
    assert np.load(expected)[0] == 2


def test_other_tests_are_left_alone(pytester):
    source = """
        import weakref
        def test_keeps_no_tensor(weft_seed):
            actual = ones.copy()
            alive = weakref.ref(actual)
            assert not weft.compare(actual, twos)
            del actual
            assert alive() is None
        def test_unrelated():
            assert 1 == 2
        """
    result = run(pytester, source)
    result.assert_outcomes(passed=1, failed=1)
    assert "- weft -" not in result.stdout.str()
