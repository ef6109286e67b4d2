"""Gives PyTorch one GPU, whose tensors lie on the CPU.

A tensor is "on the GPU" if its storage has a mark. What is made for "cuda" gets it, and so does what is computed from
a marked tensor. So a move between the two copies, and `device` and `is_cuda` answer, as they would with a card.
"""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _device, _pytree

from weft import _cuda_stand_ins, _exchange
from weft._emulate import Card

_MARK = "_weft_is_on_gpu"
_PINNED_MARK = "_weft_is_pinned"
_GPU = torch.device("cuda", 0)
_ANSWERS: dict[object, object] = {
    torch.Tensor.device.__get__: _GPU,
    torch.Tensor.is_cuda.__get__: True,
    torch.Tensor.is_cpu.__get__: False,
    torch.Tensor.get_device: 0,
}
_UNINITIALISED = {
    torch.empty,
    torch.empty_like,
    torch.empty_strided,
    torch.Tensor.new_empty,
    torch.Tensor.new_empty_strided,
}
# On the CPU, these or their gradients add up 16-bit values in 16 bits. On a GPU they take `float`.
_WIDENED = {
    getattr(module, name)
    for module in (torch, torch.nn.functional)
    for name in ("layer_norm", "group_norm", "interpolate", "nll_loss", "cross_entropy")
    if hasattr(module, name)
}


def _storages(values: object) -> list[Any]:
    tensors = [one for one in _pytree.tree_leaves(values) if isinstance(one, torch.Tensor)]
    return [tensor.untyped_storage() for tensor in tensors if torch._C._has_storage(tensor)]


def _is_marked(values: object) -> bool:
    return any(hasattr(storage, _MARK) for storage in _storages(values))


def _mark(values: object, but_not: object = ()) -> None:
    kept = {id(storage) for storage in _storages(but_not)}
    for storage in _storages(values):
        if id(storage) not in kept:
            setattr(storage, _MARK, True)


def _pinned(tensor: Any) -> Any:
    for storage in _storages(tensor):
        setattr(storage, _PINNED_MARK, True)
    return tensor


def is_out_of_reach(value: object) -> bool:
    """Returns whether a card could not read it. Borrowed memory has no mark, nor has what is made while the mode is off."""
    return any(isinstance(mode, _Redirection) for mode in torch.overrides._get_current_function_mode_stack()) and any(
        storage.resizable()
        and storage.nbytes() > 0
        and not hasattr(storage, _MARK)
        and not hasattr(storage, _PINNED_MARK)
        for storage in _storages(value)
    )


def _is_gpu(device: Any) -> bool:
    return isinstance(device, int) or torch.device(device).type == "cuda"


def _move(tensor: Any, *arguments: Any, **keywords: Any) -> Any:
    """`Tensor.to`."""
    copies = keywords.pop("copy", False)
    target = keywords.get("device", arguments[0] if arguments else None)
    if isinstance(target, torch.Tensor):
        to_gpu = _is_marked(target)
    elif isinstance(target, str | int | torch.device):
        if (to_gpu := _is_gpu(target)) and keywords.pop("device", None) is None:
            arguments = arguments[1:]
        arguments = ("cpu", *arguments) if to_gpu else arguments
    else:
        to_gpu = _is_marked(tensor)
    result = tensor.to(*arguments, **keywords, copy=copies or to_gpu != _is_marked(tensor))
    _mark(result if to_gpu else ())
    return result


def _call(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    __tracebackhide__ = True
    dtype = getattr(arguments[0], "dtype", None) if arguments and function in _WIDENED else None
    if dtype not in (torch.float16, torch.bfloat16):
        return function(*arguments, **keywords)
    arguments, keywords = _pytree.tree_map_only(
        torch.Tensor, lambda one: one.float() if one.dtype == dtype else one, (arguments, keywords)
    )
    result = function(*arguments, **keywords)
    return result if torch.is_autocast_enabled("cpu") else result.to(dtype)


class _Redirection(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self, function: Any, _types: object, arguments: tuple[Any, ...] = (), keywords: dict[str, Any] | None = None
    ) -> Any:
        __tracebackhide__ = True
        keywords = dict(keywords or {})
        if function in _ANSWERS and _is_marked(arguments):
            return _ANSWERS[function]
        if function is torch.Tensor.to:
            return _move(*arguments, **keywords)
        if function in (torch.Tensor.cuda, torch.Tensor.cpu):
            return _move(arguments[0], _GPU if function is torch.Tensor.cuda else "cpu")
        if function is torch.Tensor.pin_memory:
            return _pinned(arguments[0])
        if function is torch.Tensor.record_stream:
            return arguments[0]
        if function is torch._C._nn._parse_to or function is torch.device:
            return function(*arguments, **keywords)

        is_pinned = keywords.pop("pin_memory", False)
        device = keywords.get("device")
        if device is None and function in _device._device_constructors():
            device = _device.CURRENT_DEVICE
        is_for_gpu = _is_marked((arguments, keywords)) if device is None else _is_gpu(device)
        if device is not None and is_for_gpu:
            keywords["device"] = "cpu"
        result = _call(function, arguments, keywords) if is_for_gpu else function(*arguments, **keywords)
        if is_for_gpu and function in (torch.as_tensor, torch.asarray) and not _is_marked(result):
            return _move(result, _GPU)
        if is_for_gpu:
            _mark(result, but_not=(arguments, keywords))
        if is_for_gpu and function in _UNINITIALISED and result.is_floating_point() and "out" not in keywords:
            result.untyped_storage().fill_(0xFF)  # NaN, so that a result which rests on it is wrong in every run
        return _pinned(result) if is_pinned else result


def _in_backward(apply: Callable[..., Any]) -> Callable[..., Any]:
    """A mode is off while it handles a call, and so for all that `Tensor.backward` calls."""

    def redirected_apply(context: Any, *gradients: Any) -> Any:
        __tracebackhide__ = True
        with torch._C.DisableTorchFunction():
            _mark(gradients)
        with _Redirection():
            return apply(context, *gradients)

    return redirected_apply


@contextlib.contextmanager
def redirected(card: Card) -> Iterator[None]:
    backward = torch.autograd.function.BackwardCFunction
    with (
        _cuda_stand_ins.installed(card),
        mock.patch.object(_exchange, "is_cuda_on_cpu", True),
        mock.patch.object(backward, "apply", _in_backward(backward.apply)),
        _variable_set("TORCHDYNAMO_DISABLE", "1"),  # it would compile for the CPU
        _Redirection(),
    ):
        yield


@contextlib.contextmanager
def _variable_set(name: str, value: str) -> Iterator[None]:
    is_added = name not in os.environ
    os.environ.setdefault(name, value)
    try:
        yield
    finally:
        if is_added:
            os.environ.pop(name, None)
