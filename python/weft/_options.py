"""The error for an option that does not exist."""

import difflib
from collections.abc import Iterable, Sequence

# What other libraries call them.
_SYNONYMS = {"dim": "axis", "dims": "axes", "eps": "epsilon", "softmax_scale": "scale", "sm_scale": "scale"}


def refuse_unknown(given: Iterable[str], known: Sequence[str]) -> None:
    __tracebackhide__ = True
    for name in given:
        nearest = difflib.get_close_matches(_SYNONYMS.get(name, name), known, n=1, cutoff=0.5)
        advice = f"Did you mean {nearest[0]}?" if nearest else f"The options are: {', '.join(known)}"
        raise TypeError(f"there is no option {name}. {advice}")
