"""Operations in terms of others, where PyTorch's own decomposition is missing, circular, or not as a kernel works.

Each returns NotImplemented for a call that it leaves to the rules.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from weft._function import private, rules

aten = torch.ops.aten
OWN: dict[str, Callable[..., Any]] = {}


def _for(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        OWN.update(dict.fromkeys(names, function))
        return function

    return register


def _working(tensor: Any) -> Any:
    """Returns it in the type in which a kernel computes."""
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def _sum_with_factor(sign: int, left: Any, right: Any, factor: Any = 1, *, alpha: Any = 1) -> Any:
    dtype = torch.result_type(left, right)
    if factor * alpha == 1 or not dtype.is_floating_point:
        return NotImplemented
    left, right = (_working(one) if isinstance(one, torch.Tensor) else one for one in (left, right))
    return (left + sign * factor * alpha * right).to(dtype)


OWN["add"] = functools.partial(_sum_with_factor, 1)
OWN["sub"] = functools.partial(_sum_with_factor, -1)
OWN["rsub"] = lambda left, right, factor=1, *, alpha=1: torch.add(
    -left * (factor * alpha) if factor * alpha != 1 else -left, right
)
OWN["convert_element_type"] = lambda tensor, dtype: tensor.to(dtype, copy=True)
OWN["_efficientzerotensor"] = OWN["empty"] = lambda size, memory_format=None, **options: torch.zeros(size, **options)
OWN["empty_like"] = torch.zeros_like
OWN["new_empty"] = torch.Tensor.new_zeros
OWN["_lazy_clone"] = torch.clone
OWN["softshrink_backward"] = OWN["hardshrink_backward"] = lambda gradient, x, limit: gradient * (x.abs() > limit)


@_for("empty_strided")
def _empty_strided(size: Sequence[int], strides: Sequence[int], **options: Any) -> Any:
    span = 1 + sum((length - 1) * stride for length, stride in zip(size, strides, strict=True)) if all(size) else 0
    return torch.zeros(span, **options).as_strided(size, strides)


@_for("new_empty_strided")
def _new_empty_strided(like: Any, size: Sequence[int], strides: Sequence[int], **options: Any) -> Any:
    return _empty_strided(
        size, strides, dtype=options.get("dtype") or like.dtype, device=options.get("device") or like.device
    )


@_for("div")
def _divide(left: Any, right: Any, *, rounding_mode: str | None = None) -> Any:
    dtype = torch.result_type(left, right)
    if rounding_mode is None or not dtype.is_floating_point:
        return NotImplemented
    return getattr(torch.true_divide(left, right), rounding_mode)()


def _remainder(rounding_mode: str, left: Any, right: Any) -> Any:
    dtype = torch.result_type(left, right)
    if not dtype.is_floating_point:
        return NotImplemented
    left, right = (_working(one) if isinstance(one, torch.Tensor) else one for one in (left, right))
    return (left - _divide(left, right, rounding_mode=rounding_mode) * right).to(dtype)


OWN["floor_divide"] = functools.partial(_divide, rounding_mode="floor")
OWN["remainder"] = functools.partial(_remainder, "floor")
OWN["fmod"] = functools.partial(_remainder, "trunc")


@_for("round")
def _round(tensor: Any, *, decimals: int = 0) -> Any:
    return (
        ((_working(tensor) * 10.0**decimals).round() / 10.0**decimals).to(tensor.dtype) if decimals else NotImplemented
    )


@_for("mean")
def _mean(tensor: Any, axes: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    total = tensor.sum(axes, keepdim, dtype=torch.float64 if torch.float64 in (dtype, tensor.dtype) else torch.float32)
    return (total / (tensor.numel() / max(total.numel(), 1))).to(dtype or tensor.dtype)


@_for("var_mean")
def _variance_and_mean(tensor: Any, axes: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    wide = _working(tensor)
    mean = wide.mean(axes, keepdim=True)
    squares = (wide - mean).square().sum(axes, keepdim)
    count = tensor.numel() / max(squares.numel(), 1) - (1 if correction is None else correction)
    return (squares / max(count, 0)).to(tensor.dtype), mean.reshape(squares.shape).to(tensor.dtype)


OWN["var"] = lambda *arguments, **keywords: _variance_and_mean(*arguments, **keywords)[0]


@_for("native_group_norm")
def _group_norm(
    x: Any, weight: Any, bias: Any, batch: int, channels: int, places: int, groups: int, epsilon: float
) -> Any:
    """Kernels keep its moments in the input's type, and normalise with those."""
    grouped = _working(x).reshape(batch, groups, channels // groups * places)
    variance, mean = torch.var_mean(grouped, -1, correction=0, keepdim=True)
    mean, factor = mean.to(x.dtype), (variance + epsilon).rsqrt().to(x.dtype)
    result = ((grouped - mean) * factor).view(batch, channels, places)
    result = result if weight is None else result * weight[:, None]
    result = result if bias is None else result + bias[:, None]
    return result.view(x.shape).to(x.dtype), mean[..., 0], factor[..., 0]


@_for("nansum")
def _sum_of_numbers(tensor: Any, axes: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    return tensor.masked_fill(tensor.isnan(), 0).sum(axes, keepdim, dtype=dtype)


def _with_output_type(product: Any, left: Any, right: Any, dtype: Any = None) -> Any:
    return NotImplemented if dtype is None else product(left.to(dtype), right.to(dtype))


OWN["mm"] = functools.partial(_with_output_type, torch.mm)
OWN["bmm"] = functools.partial(_with_output_type, torch.bmm)


@_for("addr")
def _add_outer_product(addend: Any, left: Any, right: Any, *, beta: Any = 1, alpha: Any = 1) -> Any:
    if not addend.is_floating_point():
        return NotImplemented
    product = alpha * left[:, None] * right
    return product + beta * addend if beta else product


@_for("convolution")
def _convolution_then_bias(x: Any, filters: Any, bias: Any, *options: Any) -> Any:
    """cuDNN rounds the sums, and another kernel adds the bias."""
    if bias is None:
        return NotImplemented
    return aten.convolution(x, filters, None, *options) + bias.reshape(-1, *[1] * (x.dim() - 2))


@_for("_cdist_forward")
def _distances(left: Any, right: Any, power: float, _mode: object) -> Any:
    return torch.linalg.vector_norm(left[..., None, :] - right[..., None, :, :], power, -1)


def _add_product(product: Any, addend: Any, left: Any, right: Any, *dtype: Any, beta: Any = 1, alpha: Any = 1) -> Any:
    """In 16 bits, cuBLAS may round the sums before it adds, and so does torch.compile."""
    if dtype or left.dtype not in (torch.float16, torch.bfloat16):
        return NotImplemented
    sums = product(left, right).float()
    sums = sums if alpha == 1 else alpha * sums
    return (sums + beta * addend.float() if beta else sums).to(left.dtype)


OWN["addmm"] = functools.partial(_add_product, torch.mm)
OWN["addmv"] = functools.partial(_add_product, torch.mv)
OWN["baddbmm"] = functools.partial(_add_product, torch.bmm)


@_for("addbmm")
def _add_summed_products(addend: Any, left: Any, right: Any, **factors: Any) -> Any:
    return torch.addmm(addend, left.transpose(0, 1).flatten(1), right.flatten(0, 1), **factors)


@_for("_scaled_mm")
def _scaled_product(
    left: Any, right: Any, left_scale: Any, right_scale: Any, bias: Any = None, result_scale: Any = None,
    dtype: Any = None, is_fast: bool = False,
) -> Any:  # fmt: skip
    if (
        left_scale.numel() not in (1, left.shape[0])
        or right_scale.numel() not in (1, right.shape[1])
        or result_scale is not None
    ):
        return NotImplemented
    factors = left.float(), right.float()
    sums = torch.mm(*factors) if is_fast else private.current_mode().apply(aten.mm.default, rules.BLOCKS, factors, {})
    product = sums * left_scale.reshape(-1, 1) * right_scale.reshape(1, -1)
    return (product if bias is None else product + bias).to(dtype or left.dtype)


def _blurred(values: Any, _squares: Any) -> Any:
    return values.clone()


@_for("_softmax_backward_data")
def _softmax_gradient(gradient: Any, output: Any, axis: int, dtype: Any) -> Any:
    """FlashAttention takes the sum from its rounded output, so it errs as a product of matrices does."""
    gradient, output = _working(gradient), _working(output)
    squares = gradient.square().mean(axis, keepdim=True) * output.square().sum(axis, keepdim=True)
    total = private.current_mode().apply(
        _blurred, rules.BLUR, ((gradient * output).sum(axis, keepdim=True), squares), {}
    )
    return (output * (gradient - total)).to(dtype)


def _resizing_gradient(forward: Any, gradient: Any, size: Sequence[int], shape: Sequence[int], *options: Any) -> Any:
    """A resizing is a matrix for each axis, which is what it makes of an identity."""
    align_corners, *scales = options
    result = _working(gradient)
    for axis, (length, scale) in enumerate(zip(size, [*scales, None, None, None], strict=False), start=2):
        identity = torch.eye(shape[axis], dtype=result.dtype, device=result.device)[None]
        if forward is aten.upsample_linear1d:
            matrix = forward(identity, [length], align_corners, scale)[0]
        else:
            matrix = forward(identity[..., None], [length, 1], align_corners, scale, None)[0, ..., 0]
        result = (result.movedim(axis, -1)[..., None, :] * matrix).sum(-1).movedim(-1, axis)
    return result.to(gradient.dtype).contiguous()


OWN["upsample_bicubic2d_backward"] = functools.partial(_resizing_gradient, aten.upsample_bicubic2d)
for _name in ("linear1d", "bilinear2d", "trilinear3d"):
    OWN[f"upsample_{_name}_backward"] = functools.partial(_resizing_gradient, aten.upsample_linear1d)


def each_of_list(name: str, *arguments: Any, **keywords: Any) -> Any:
    """An operation such as `_foreach_add`, from the name after that prefix."""
    if not hasattr(torch.Tensor, name) or not isinstance(arguments[0], list | tuple):
        return NotImplemented
    results = []
    for index in range(len(arguments[0])):
        own = [one[index] if isinstance(one, list | tuple) else one for one in arguments]
        more = {"value": own.pop()} if name.startswith("addc") and len(own) == 4 else {}
        if isinstance(more.get("value"), torch.Tensor):
            more["value"] = more["value"][index].item()
        results.append(getattr(own[0], name)(*own[1:], **more, **keywords))
    return results


def _gates(x: Any, hidden: Any, weights: Any, hidden_weights: Any, bias: Any = None, hidden_bias: Any = None) -> Any:
    return torch.nn.functional.linear(x, weights, bias), torch.nn.functional.linear(hidden, hidden_weights, hidden_bias)


def _lstm_cell(x: Any, state: Sequence[Any], *weights: Any) -> Any:
    entering, forgetting, candidate, leaving = torch.add(*_gates(x, state[0], *weights)).chunk(4, -1)
    cell = forgetting.sigmoid() * state[1] + entering.sigmoid() * candidate.tanh()
    return leaving.sigmoid() * cell.tanh(), cell


def _gru_cell(x: Any, hidden: Any, *weights: Any) -> Any:
    own, earlier = (gates.chunk(3, -1) for gates in _gates(x, hidden, *weights))
    candidate = (own[2] + (own[0] + earlier[0]).sigmoid() * earlier[2]).tanh()
    return candidate + (own[1] + earlier[1]).sigmoid() * (hidden - candidate)


class UnfusedLayers(TorchFunctionMode):  # type: ignore[misc]
    """Autograd would choose a library's fused kernel for these, before any dispatch mode sees them."""

    def __torch_function__(self, function: Any, _types: object, arguments: Any = (), keywords: Any = None) -> Any:
        __tracebackhide__ = True
        if function in (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu):
            layer = getattr(aten, function.__name__)
            is_packed = isinstance(arguments[1], torch.Tensor) and not arguments[1].is_floating_point()
            function = private.decomposition_table[layer.data if is_packed else layer.input]
        elif function in (torch.lstm_cell, torch.gru_cell):
            function = _lstm_cell if function is torch.lstm_cell else _gru_cell
        return function(*arguments, **(keywords or {}))
