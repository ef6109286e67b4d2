"""Triton kernels whose bits on the machine are held to an H100's. Run on that card, this prints triton_digests.txt.

None uses an approximate instruction, nor atomics whose order shows.
"""

import hashlib

import numpy as np
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.tools.tensor_descriptor import TensorDescriptor

CASES = {}


def case(**variants):
    """Registers a function of `draw` and one variant's arguments."""

    def register(function):
        for name, arguments in (variants or {"": ()}).items():
            CASES[f"{function.__name__} {name}".strip().replace(" ", "_")] = function, arguments

    return register


def results(name, device):
    random = np.random.default_rng(1)

    def draw(*shape, dtype=torch.float32):
        return torch.from_numpy(random.integers(-(2**20), 2**20, shape) / 2**19).float().to(dtype).to(device)

    function, arguments = CASES[name]
    return function(draw, *arguments)


def digest(name, device):
    whole = b"".join(one.cpu().contiguous().view(torch.uint8).numpy().tobytes() for one in results(name, device))
    return hashlib.sha256(whole).hexdigest()[:16]


TYPES = {"float": (torch.float32,), "half": (torch.float16,), "bfloat": (torch.bfloat16,)}


@triton.jit
def polynomial_kernel(x, y, factor, count):
    at = tl.program_id(0) * 512 + tl.arange(0, 512)
    value = tl.load(x + at, at < count)
    tl.store(y + at, (value * value + value) * factor - 0.3, at < count)


@case(**TYPES, double=(torch.float64,))
def polynomial(draw, dtype):
    x, y = draw(1999, dtype=dtype), draw(1999, dtype=dtype)
    polynomial_kernel[(4,)](x, y, 1.7, 1999)
    return [y]


@triton.jit
def norm_kernel(x, weight, y, length):
    column = tl.arange(0, 1024)
    place = tl.program_id(0) * length + column
    row = tl.load(x + place, column < length, 0.0).to(tl.float32)
    centred = tl.where(column < length, row - tl.div_rn(tl.sum(row), length.to(tl.float32)), 0.0)
    deviation = tl.sqrt_rn(tl.div_rn(tl.sum(centred * centred), length.to(tl.float32)) + 1e-5)
    tl.store(y + place, tl.div_rn(centred, deviation) * tl.load(weight + column, column < length), column < length)


@case(**TYPES)
def norm(draw, dtype):
    x, y = draw(9, 781, dtype=dtype), draw(9, 781, dtype=dtype)
    norm_kernel[(9,)](x, draw(781, dtype=dtype), y, 781)
    return [y]


@triton.jit
def product_kernel(a, b, c, rows, columns, depth, SIDE: tl.constexpr, PRECISION: tl.constexpr):
    row = tl.program_id(0) * SIDE + tl.arange(0, SIDE)[:, None]
    column = tl.program_id(1) * SIDE + tl.arange(0, SIDE)[None, :]
    step = tl.arange(0, 32)
    total = tl.zeros((SIDE, SIDE), c.dtype.element_ty)
    for start in range(0, depth, 32):
        left = tl.load(a + row * depth + start + step[None, :], row < rows)
        right = tl.load(b + column * depth + start + step[:, None], column < columns)
        total = tl.dot(left, right, total, input_precision=PRECISION, out_dtype=c.dtype.element_ty)
    tl.store(c + row * columns + column, total, (row < rows) & (column < columns))


@case(
    half=(torch.float16, 64),
    bfloat=(torch.bfloat16, 64),
    small_tiles=(torch.bfloat16, 16),
    e4m3=(torch.float8_e4m3fn, 64),
    e5m2=(torch.float8_e5m2, 64),
    tf32=(torch.float32, 64),
    tf32x3=(torch.float32, 64, "tf32x3"),
    ieee=(torch.float32, 32, "ieee"),
    int8=(torch.int8, 64),
    two_blocks=(torch.float16, 128, None, 2),
)
def product(draw, dtype, side, precision=None, blocks=1):
    c = draw(100, 72, dtype=torch.int32 if dtype == torch.int8 else torch.float32)
    a, b, grid = draw(100, 160, dtype=dtype), draw(72, 160, dtype=dtype), (-(-100 // side), -(-72 // side))
    product_kernel[grid](a, b, c, 100, 72, 160, side, precision, num_ctas=blocks)
    return [c]


@triton.jit
def multiply_tiles(a, b, c, depth):
    row, column = tl.program_id(0) * 64, tl.program_id(1) * 64
    total = tl.zeros((64, 64), tl.float32)
    for start in range(0, depth, 64):
        total = tl.dot(a.load([row, start]), b.load([column, start]).T, total)
    c.store([row, column], total.to(tl.float16))


@triton.jit
def own_descriptors_kernel(a, b, c, rows, columns, depth):
    left = tl.make_tensor_descriptor(a, [rows, depth], [depth, 1], [64, 64])
    right = tl.make_tensor_descriptor(b, [columns, depth], [depth, 1], [64, 64])
    multiply_tiles(left, right, tl.make_tensor_descriptor(c, [rows, columns], [columns, 1], [64, 64]), depth)


@case(of_the_host=(True,), of_the_kernel=(False,))
def descriptors(draw, is_on_host):
    a, b, c = (draw(*shape, dtype=torch.float16) for shape in [(100, 200), (72, 200), (100, 72)])
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.uint8, device=a.device))
    if is_on_host:
        multiply_tiles[2, 2](*(TensorDescriptor.from_tensor(one, [64, 64]) for one in (a, b, c)), 200)
    else:
        own_descriptors_kernel[2, 2](a, b, c, 100, 72, 200)
    return [c]


@triton.jit
def linear_attention_kernel(q, k, v, y, length):
    place = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    queries = tl.load(q + tl.program_id(0) * 4096 + place)
    total = tl.zeros((64, 64), tl.float32)
    for start in range(0, length * 64, 4096):
        weights = tl.maximum(tl.dot(queries, tl.load(k + start + place).T), 0)
        total = tl.dot(weights.to(queries.dtype), tl.load(v + start + place), total)
    tl.store(y + tl.program_id(0) * 4096 + place, total)


@case()
def linear_attention(draw):
    q, k, v, y = (draw(192, 64, dtype=torch.bfloat16) for _ in range(4))
    linear_attention_kernel[(3,)](q, k, v, y, 192)
    return [y]


@triton.jit
def row_kernel(x, y, KIND: tl.constexpr):
    column = tl.arange(0, 256)
    place = tl.program_id(0) * 256 + column
    row = tl.load(x + place)
    if KIND == "scan":
        row = tl.cumsum(row)
    elif KIND == "sort":
        row = tl.sort(row) + tl.argmax(row, 0)
    elif KIND == "random":
        row *= tl.rand(7, place)
    elif KIND == "transpose":
        row = tl.reshape(tl.reshape(row, (8, 32)).T, (256,))
    elif KIND == "library":
        row = libdevice.sin(row * 40) + libdevice.log(row * row + 1)
    elif KIND == "narrow":
        row = (row * 300).to(tl.float8e4nv).to(tl.float32) + row.to(tl.float8e5).to(tl.float32)
    tl.store(y + place, row)


@case(**{kind: (kind,) for kind in ("scan", "sort", "random", "transpose", "library", "narrow")})
def rows(draw, kind):
    x, y = draw(5, 256), draw(5, 256)
    row_kernel[(5,)](x, y, kind)
    return [y]


@triton.jit
def atomics_kernel(x, counts, largest):
    value = tl.load(x + tl.program_id(0) * 128 + tl.arange(0, 128))
    bucket = (value * 8).to(tl.int32) & 15
    tl.atomic_add(counts + bucket, 1, sem="relaxed")
    tl.atomic_max(largest + bucket, value)


@case()
def atomics(draw):
    counts, largest = draw(16, dtype=torch.int32), draw(16)
    atomics_kernel[(7,)](draw(7, 128), counts, largest)
    return [counts, largest]


if __name__ == "__main__":
    for name in CASES:
        print(name, digest(name, "cuda"))
