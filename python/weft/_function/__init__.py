"""`reference`, which bounds any PyTorch function. PyTorch is imported only when it is called.

The function runs once, on tensors that claim their own types and hold float64 (`held`). A dispatch mode (`recorder`)
takes each operation apart (`decompositions`) until it has a rule (`rules`), and writes it on a tape (`tape`). The tape
is then played many times with rounding noise, and `evaluation` gives the runs to the extension, which makes the bounds.
"""

import importlib
from collections.abc import Callable
from typing import Any, Never

from weft import _options
from weft._native import Reference
from weft._values import Precision, Seed

_TRIED_VERSIONS = "2.10 and 2.11"


class References(list[Reference]):
    """The results of a function, and then the gradient of each floating input."""

    parameter_gradients: dict[str, Reference]
    """By name, if the function is a `torch.nn.Module`."""


def reference(
    function: Callable[..., Any],
    *inputs: object,
    grad_outputs: object = None,
    precision: Precision | None = None,
    seed: Seed | int = 0,
    **unknown: Never,
) -> Any:
    """Returns what a PyTorch function returns, with a `Reference` for each tensor. The function's types state the precision.

    With `grad_outputs`, one for each floating result, it returns `References`. An input may be a `Reference` too.
    Nothing that the function writes reaches the caller's tensors. An operation without a rule is a `NotImplementedError`.
    """
    __tracebackhide__ = True
    _options.refuse_unknown(unknown, ["grad_outputs", "precision", "seed"])
    if not callable(function):
        raise TypeError(f"reference takes a function and then its inputs, not a {type(function).__name__} first")
    version = importlib.import_module("torch").__version__
    try:
        from weft._function import evaluation
    except (ImportError, AttributeError) as error:
        raise RuntimeError(
            f"weft.reference cannot work with PyTorch {version}, whose private interfaces differ from those of "
            f"{_TRIED_VERSIONS}: {error}"
        ) from error
    return evaluation.Evaluation(function, inputs, grad_outputs, precision, seed).references()
