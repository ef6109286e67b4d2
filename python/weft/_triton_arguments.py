"""Lays out a Triton kernel's arguments as its own launcher does."""

import struct
from collections.abc import Iterator, Sequence
from typing import Any

from weft import _machine, _native
from weft._launching import Argument, pointer_to

_INTEGER_BYTES = {"1": 1, "8": 1, "16": 2, "32": 4, "64": 8}
_FLOAT_TYPES = ("fp16", "bf16", "fp32", "f32", "fp64")


def is_out_of_reach(_tensor: object) -> bool:
    """`emulate` replaces this while PyTorch has a GPU."""
    return False


def convert(source: Any, metadata: Any, values: Sequence[object], blocks: int) -> list[Argument]:
    names = getattr(getattr(source, "fn", None), "arg_names", None) or [f"argument {key}" for key in source.signature]
    descriptors = iter(getattr(metadata, "tensordesc_meta", None) or ())
    arguments = [
        argument
        for name, kind, value in zip(names, source.signature.values(), values, strict=True)
        for argument in _convert(name, kind, value, descriptors)
    ]
    arguments.append(_scratch(getattr(metadata, "global_scratch_size", 0) * blocks))
    if hasattr(metadata, "profile_scratch_size"):  # since 3.5
        arguments.append(_scratch(metadata.profile_scratch_size * blocks))
    return arguments


def _scratch(size: int) -> Argument:
    return pointer_to(_native.Tensor([size], "uint8"), "the scratch memory") if size else Argument(bytes(8))


def _convert(name: str, kind: Any, value: Any, descriptors: Iterator[Any]) -> Iterator[Argument]:
    if isinstance(kind, tuple):
        labels = [f".{field}" for field in getattr(value, "_fields", ())] or [f"[{i}]" for i in range(len(kind))]
        for label, part_kind, part in zip(labels, kind, value, strict=True):
            yield from _convert(name + label, part_kind, part, descriptors)
    elif kind.startswith("tensordesc"):
        yield from _descriptor(name, value, next(descriptors, None))
    elif kind.startswith("*"):
        yield _pointer(name, value)
    elif kind != "constexpr":
        yield _number(kind, value)


def _pointer(name: str, value: Any) -> Argument:
    if value is None or isinstance(value, int):
        return _number("u64", value or 0)
    if not hasattr(value, "__dlpack__") and hasattr(value, "base"):  # from `triton.reinterpret`
        return _pointer(name, value.base)
    if is_out_of_reach(value):
        raise ValueError(f"{name} is on the CPU, where a card could not read it")
    return pointer_to(value, name)


def _number(kind: str, value: Any) -> Argument:
    if kind not in _FLOAT_TYPES:
        size = _INTEGER_BYTES[kind[1:]]
        return Argument((int(value) % 256**size).to_bytes(size, "little"))
    if kind == "fp64":
        return Argument(struct.pack("d", value))
    single = struct.pack("f", value)  # past its range, this gives an infinity
    return Argument(struct.pack("e", value) if kind == "fp16" else single[2:] if kind == "bf16" else single)


def _descriptor(name: str, descriptor: Any, layout: dict[str, Any] | None) -> Iterator[Argument]:
    """Before Hopper there is no layout, and the kernel works out the addresses itself."""
    base = _pointer(name, descriptor.base)
    shape, strides = list(descriptor.shape), list(descriptor.strides)
    padding = getattr(descriptor, "padding", None)
    if layout is None:
        yield base
        yield from (_number("i64", value) for value in shape + strides)
        yield from [] if padding is None else [_number("i1", padding == "nan")]
    else:
        address, element, box = descriptor.base.data_ptr(), layout["elem_type"], layout["block_size"]
        encoded = _machine.encode_tensor_map(address, element, shape, strides, box, layout["swizzle"], padding == "nan")
        yield base._replace(value=encoded)
    yield from (_number("i32", length) for length in shape)
    yield from (_number("i64", stride) for stride in strides)
