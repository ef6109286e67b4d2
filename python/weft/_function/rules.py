"""How each of ATen's basic operations errs. Any other is decomposed into these, or refused."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import torch

from weft._function.held import is_float


class Call(NamedTuple):
    """An operation on float64, with its results."""

    operation: Callable[..., Any]
    arguments: Sequence[Any]
    keywords: dict[str, Any]
    results: Sequence[Any]

    def on(self, change: Callable[[torch.Tensor], torch.Tensor]) -> Sequence[Any]:
        """Returns its results for other floating operands."""
        return as_list(
            self.operation(*[change(one) if is_float(one) else one for one in self.arguments], **self.keywords)
        )

    def argument(self, number: int, default: object) -> Any:
        return self.arguments[number] if number < len(self.arguments) else default


def as_list(result: Any) -> Sequence[Any]:
    return result if isinstance(result, tuple | list) else [result]


def _on_squares(call: Call) -> Sequence[Any]:
    return call.on(torch.square)


@dataclasses.dataclass(frozen=True)
class Rule:
    rounds: bool = False  # if not, each floating result is one of its operands, or as exact
    jumps: bool = False  # a floating result may jump. Any other always may
    summing: Literal["none", "terms", "products", "atomics"] = "none"
    # These two give something for each result: the sum of its terms' squares, and their count.
    squares: Callable[[Call], Sequence[Any]] = _on_squares
    terms: Callable[[Call], Sequence[Any]] = lambda call: [1] * len(call.results)
    # What else a kernel's errors amount to: a rounding of the argument, many of each operand, or any order among ties.
    disturbs: Literal["nothing", "argument", "operands", "ties"] = "nothing"


def _reduced_terms(call: Call) -> Sequence[float]:
    return [call.arguments[0].numel() / max(call.results[0].numel(), 1)]


def _scanned_terms(call: Call) -> Sequence[float]:
    return [call.arguments[0].shape[call.arguments[1]] if call.arguments[0].dim() else 1]


def _convolution_terms(call: Call) -> Sequence[float]:
    weights, is_transposed, groups = call.arguments[1], call.arguments[6], call.arguments[8]
    channels = weights.shape[0] // groups if is_transposed else weights.shape[1]
    return [channels * math.prod(weights.shape[2:])]


def _convolution_gradient_terms(call: Call) -> Sequence[float]:
    gradient, _, weights, *_, groups, _ = call.arguments
    places = gradient.numel() / max(gradient.shape[1], 1)
    return [gradient.shape[1] // groups * math.prod(weights.shape[2:]), places, places]


def _window(call: Call) -> float:
    """Returns about how many elements a pooling or a resizing makes into one, or of one."""
    sizes = max(call.arguments[0].numel(), 1), max(call.results[0].numel(), 1)
    return float(max(sizes) / min(sizes))


def _product_of(terms: Callable[[Call], Sequence[float]]) -> Rule:
    return Rule(True, summing="terms", squares=lambda call: [call.results[0].square() * terms(call)[0]])


MOVE = Rule()
ROUND = Rule(rounds=True)
JUMP = Rule(jumps=True)
ACCUMULATE = Rule(True, summing="atomics", terms=lambda call: call.on(torch.ones_like))
# Unless it is to be fast, cuBLAS adds its fp8 units' sum to one in float after each 128 terms.
BLOCKS = Rule(True, summing="products", terms=lambda call: [min(call.arguments[0].shape[-1], 128)])
BLUR = Rule(True, summing="products", squares=lambda call: [call.arguments[1]], terms=lambda _: [8])

_NAMES_BY_RULE = {
    MOVE: """_assert_async _assert_scalar _assert_tensor_metadata _is_all_true _is_any_true _linalg_check_errors
        _local_scalar_dense _new_zeros_with_same_feature_meta _pack_padded_sequence _to_copy _unique _unique2
        _unsafe_index _unsafe_view _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d abs
        adaptive_max_pool2d adaptive_max_pool3d all allclose amax amin aminmax any argmax argmin as_strided_scatter
        bucketize cat clamp clamp_max clamp_min clone constant_pad_nd copy cummax cummin diag_embed diagonal_backward
        diagonal_scatter embedding eq equal eye flip fmax fmin gather ge gt im2col index index_copy index_fill
        index_select is_same_size isin isinf isnan isneginf isposinf le lift_fresh_copy logical_and logical_not
        logical_or logical_xor lt masked_fill masked_scatter masked_scatter_backward masked_select max
        max_pool2d_with_indices max_pool3d_with_indices max_unpool2d max_unpool3d maximum min minimum ne neg new_ones
        new_zeros nonzero nonzero_static ones ones_like reflection_pad1d reflection_pad2d reflection_pad3d relu repeat
        replication_pad1d replication_pad2d replication_pad3d roll searchsorted select_backward select_scatter signbit
        slice_backward slice_scatter stack take tril triu unique_consecutive unique_dim unsafe_split
        unsafe_split_with_sizes upsample_nearest1d upsample_nearest2d upsample_nearest3d where zeros zeros_like""",
    JUMP: "ceil floor histc round sgn sign trunc",
    ROUND: "add arange div fill full full_like mul new_full reciprocal rsqrt scalar_tensor sqrt sub",
    Rule(True, disturbs="argument"): """acos acosh asin asinh atan atan2 atanh cos cosh digamma erf erfc erfinv exp exp2
        expm1 hypot i0 lgamma log log10 log1p log2 pow sigmoid sin sinh special_erfcx special_i0e special_i1 special_i1e
        special_ndtri tan tanh""",
    Rule(disturbs="ties"): "kthvalue median mode nanmedian sort topk",
    Rule(True, disturbs="operands"): """_linalg_solve_ex cholesky cholesky_solve linalg_cholesky_ex linalg_inv_ex
        linalg_solve_triangular triangular_solve""",
    Rule(True, summing="terms", terms=_reduced_terms): "sum",
    Rule(True, summing="terms", terms=_scanned_terms): "cumsum",
    Rule(
        True, summing="terms", terms=_scanned_terms, squares=lambda call: [torch.ones_like(call.results[0])]
    ): "logcumsumexp",
    _product_of(_reduced_terms): "prod",
    _product_of(_scanned_terms): "cumprod",
    Rule(True, summing="products", terms=lambda call: [call.arguments[0].shape[-1]]): "bmm dot mm mv vdot",
    Rule(True, summing="products", terms=_convolution_terms): "convolution",
    Rule(True, summing="products", terms=_convolution_gradient_terms): "convolution_backward",
    Rule(
        True,
        summing="terms",
        terms=lambda call: [_window(call)],
        squares=lambda call: [_on_squares(call)[0] / _window(call)],
    ): """
        _adaptive_avg_pool2d _adaptive_avg_pool2d_backward _adaptive_avg_pool3d _adaptive_avg_pool3d_backward avg_pool2d
        avg_pool2d_backward avg_pool3d avg_pool3d_backward""",
    ACCUMULATE: """_upsample_nearest_exact1d_backward _upsample_nearest_exact2d_backward _upsample_nearest_exact3d_backward
        adaptive_max_pool2d_backward adaptive_max_pool3d_backward bincount col2im max_pool2d_with_indices_backward
        max_pool3d_with_indices_backward reflection_pad1d_backward reflection_pad2d_backward reflection_pad3d_backward
        replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward scatter_add unfold_backward
        upsample_nearest1d_backward upsample_nearest2d_backward upsample_nearest3d_backward""",
}
_RULES = {name: rule for rule, names in _NAMES_BY_RULE.items() for name in names.split()}
_REDUCTIONS = {None: MOVE, "amax": MOVE, "amin": MOVE, "add": ACCUMULATE, "sum": ACCUMULATE, "mean": ACCUMULATE}


def rule_for(name: str, arguments: Sequence[Any], keywords: dict[str, Any]) -> Rule | None:
    if name in ("index_put", "_unsafe_index_put", "put"):
        return ACCUMULATE if any(one is True for one in arguments[3:]) else MOVE
    if name in ("scatter", "scatter_reduce", "index_reduce"):
        return _REDUCTIONS.get(arguments[4] if len(arguments) > 4 else keywords.get("reduce"))
    return _RULES.get(name)
