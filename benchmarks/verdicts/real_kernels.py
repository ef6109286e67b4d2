"""PyTorch's kernels on a CUDA device: cuBLAS, cuDNN, FlashAttention and its own norms."""

import dataclasses
import functools
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import torch_references
from problem import Problem
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.profiler import ProfilerActivity, profile

TYPES = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}
TYPES |= {"float8_e4m3": torch.float8_e4m3fn, "int8": torch.int8}

# cuDNN's kernels that keep fewer digits than their types suggest, by a part of their names, and what a caller must say.
COARSER = {"winograd": {"input_type": "tf32"}, "dgrad2d_alg1_1<__half": {"accumulator_type": "float16"}}


def fp8_product(a: Any, b: Any, fast: bool) -> Any:
    one = torch.ones((), device="cuda")
    return torch._scaled_mm(a.contiguous(), b.T.contiguous().T, one, one, out_dtype=torch.float32, use_fast_accum=fast)


def gemm(precision: str, a: Any, b: Any) -> dict[str, Any]:
    if precision == "E4M3 on Hopper":
        return {f"cuBLAS, fast accumulation {fast}": fp8_product(a[0], b[0], fast)[None] for fast in (False, True)}
    if precision == "int8":
        return {"cuBLAS": torch._int_mm(a[0].contiguous(), b[0].T.contiguous().T)[None]}
    return {} if precision == "float32, in blocks" else {"cuBLAS": (a[0] @ b[0])[None]}


def convolution(reference: str, given: dict[str, Any]) -> dict[str, Any]:
    results = {}
    for layout, order in {"NCHW": torch.contiguous_format, "NHWC": torch.channels_last}.items():
        x, w, dy = (given[name].contiguous(memory_format=order) if name in given else None for name in ["x", "w", "dy"])
        with profile(activities=[ProfilerActivity.CUDA], acc_events=True) as trace:
            if reference == "convolution":
                result = F.conv2d(x, w, padding=1)
            elif reference == "input_gradient":
                result = torch.nn.grad.conv2d_input(given["shape"], w, dy, padding=1)
            else:
                result = torch.nn.grad.conv2d_weight(x, given["shape"], dy, padding=1)
            torch.cuda.synchronize()
        coarser = [part for part in COARSER if any(part in event.key for event in trace.key_averages())]
        results[" ".join(["cuDNN", layout, *coarser])] = result
    return results


def attention(q: Any, k: Any, v: Any, causal: str, dy: Any = None, part: int = 0) -> dict[str, Any]:
    if q.dtype == torch.float8_e4m3fn:
        q, k, v = (x.bfloat16() for x in (q, k, v))
    backends = {"memory-efficient": SDPBackend.EFFICIENT_ATTENTION, "unfused": SDPBackend.MATH}
    if q.dtype != torch.float32:
        backends |= {"FlashAttention": SDPBackend.FLASH_ATTENTION, "cuDNN": SDPBackend.CUDNN_ATTENTION}
    attend = functools.partial(F.scaled_dot_product_attention, is_causal=causal != "none")
    results = {}
    for name, backend in backends.items():
        with sdpa_kernel(backend):
            results[name] = attend(q, k, v) if dy is None else torch_references.gradient(attend, dy, part, q, k, v)
    return results


def attention_variant(q: Any, k: Any, v: Any, part: int, **options: Any) -> dict[str, Any]:
    results = {"unfused": torch_references.attention(q.float(), k.float(), v.float(), part=part, **options)}
    if "window_left" in options and q.dtype != torch.float32:
        output, logarithms, *_ = torch.ops.aten._flash_attention_forward(
            *(x.transpose(1, 2) for x in (q, k, v)), None, None, q.shape[2], k.shape[2], 0.0, True, False,
            window_size_left=options["window_left"], window_size_right=0,
        )  # fmt: skip
        results["FlashAttention"] = logarithms if part else output.transpose(1, 2)
    return results


def on_device(problem: Problem, name: str, value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    tensor = torch.from_numpy(value).cuda()
    own_type = "float32" if name == "positions" else problem.named.get(f"{name}_type", problem.operand_type)
    return tensor.float().to(TYPES[own_type]) if tensor.is_floating_point() else tensor


def with_real_results(problem: Problem) -> list[Problem]:
    """Adds the result of each kernel that PyTorch has for the problem. A coarser kernel gets a problem of its own."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = problem.precision == "TF32"
    torch.backends.cuda.matmul.allow_fp16_accumulation = problem.precision == "float16 accumulator"
    given = {name: on_device(problem, name, value) for name, value in problem.arguments.items()}
    match problem.reference:
        case "gemm":
            results = gemm(problem.precision, **given)
        case "attention" if "part" in given:
            results = attention_variant(**given)
        case "attention" | "attention_gradients":
            results = attention(**given)
        case "softmax":
            results = {"PyTorch": given["x"].softmax(-1)}
        case "layer_norm":
            results = {"PyTorch": F.layer_norm(given["x"], given["scale"].shape, given["scale"], given["shift"])}
        case "pooling":
            results = {"PyTorch": F.avg_pool2d(given["x"], given["window"])}
        case "convolution" | "input_gradient" | "weight_gradient":
            results = convolution(problem.reference, given)
        case _:
            results = {"PyTorch": getattr(torch_references, problem.reference)(**given)}
    results = {name: result.double().cpu().numpy() for name, result in results.items()}
    coarser = []
    for part, named in COARSER.items():
        if own := {name: results.pop(name) for name in list(results) if part in name}:
            precision = f"{problem.precision} by {part}"
            changes: dict[str, Any] = {"named": problem.named | named, "right": own, "bugs": {}, "real": frozenset(own)}
            coarser.append(dataclasses.replace(problem, precision=precision, **changes))
    return [dataclasses.replace(problem, right=problem.right | results, real=frozenset(results)), *coarser]


def describe_fp8_units() -> str:
    """Adds small products to one of 2^16, in the same step and in later ones, to see what is kept of them."""

    def first_of_product(a: Any, b: Any) -> float:
        fp8 = torch.float8_e4m3fn
        return float(fp8_product(a.cuda().to(fp8), b.cuda().to(fp8), fast=True)[0, 0])

    def kept(place: int, left: float, right: float) -> float:
        a, b = torch.zeros(16, 128), torch.zeros(128, 16)
        a[0, 0] = b[0, 0] = 256
        a[0, place], b[place, 0] = left, right
        return first_of_product(a, b) - 2**16

    digits = 1 + max(bits for bits in range(8, 24) if kept(1, 2.0 ** (16 - bits), 1) != 0)
    last = 2.0 ** (17 - digits)
    shares = [kept(place, sign * 1.75, last) / last for place in (1, 64) for sign in (1, -1)]

    # Terms of one step are aligned to its largest, so a small one survives only in a later step.
    def shares_a_step_with_first(place: int) -> bool:
        a, b = torch.zeros(16, 128), torch.zeros(128, 16)
        a[0, :2], b[:2, 0] = torch.tensor([256, -256]), 256
        a[0, place], b[place, 0] = 1, last / 4
        return first_of_product(a, b) == 0

    step = next(place for place in range(2, 128) if not shares_a_step_with_first(place))
    return f"fp8 units keep {digits} digits and add {step} terms a step; 1.75 and -1.75 last places become {shares}"
