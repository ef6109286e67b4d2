"""What the timer takes as a check, and the inputs on which it times."""

import numpy as np
import pytest
import weft


class Copy:
    def __init__(self):
        self.x, self.y, self.seen = np.ones(64), np.zeros(64), []

    def run(self):
        self.y[:] = self.x
        self.seen.append(self.x[0])

    def compare(self):
        return weft.compare(self.y, self.x)

    def measure(self, call, check):
        def refresh(seed):
            weft.fill_random(self.x, weft.Normal(), seed)

        return weft.measure(call, device="cpu", inputs=[self.x], refresh=refresh, check=check, time_limit=0)


@pytest.mark.parametrize(
    "check",
    [
        Copy.compare,
        lambda copy: [True, copy.compare()],
        lambda copy: (copy.x == copy.y).all(),
        lambda copy: np.testing.assert_equal(copy.x, copy.y),
    ],
)
def test_each_form_of_check_passes_a_right_call_only(check):
    copy = Copy()
    timing = copy.measure(copy.run, lambda: check(copy))
    assert len(set(copy.seen)) > timing.repeats
    assert copy.compare()
    with pytest.raises(AssertionError):
        copy.measure(lambda: None, lambda: check(copy))


@pytest.mark.parametrize("result", [None, [], "passed", 1.0, {"y": True}])
def test_a_check_that_says_nothing_is_refused(result):
    copy = Copy()
    with pytest.raises(TypeError, match="check"):
        copy.measure(copy.run, lambda: result)
