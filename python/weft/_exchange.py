"""What the extension needs to know about other libraries' tensors. It imports none that is not loaded already."""

import functools
import importlib
import re
import sys
from typing import Any

_ON_HOST = {1, 3, 11}  # DLPack's numbers for the CPU and for pinned memory
_ROCM = 10
_NO_WAIT = -1  # in place of a stream
_NOT_IN_NUMPY = re.compile(r"bfloat16|float[468]_.*|u?int4")

is_cuda_on_cpu = False  # `emulate` sets it


def library_of(tensor: object) -> str:
    """Returns the module that takes DLPack for a tensor's library."""
    kind: type = type(tensor)
    return _library_of_class(kind)


@functools.cache
def _library_of_class(kind: type) -> str:
    packages = {base.__module__.partition(".")[0] for base in kind.__mro__}
    known = {"torch": "torch", "cupy": "cupy", "jax": "jax.numpy", "jaxlib": "jax.numpy", "numpy": "numpy"}
    return next((module for package, module in known.items() if package in packages), "")


def type_name(dtype: object) -> str:
    """Takes a name, or the type of PyTorch, NumPy, JAX or CuPy."""
    name = dtype.__name__ if isinstance(dtype, type) else str(dtype)
    return name.removeprefix("torch.")


def device_number(device: object) -> int | None:
    """Returns -1 for the CPU, and None for the current GPU."""
    if str(device) == "cpu":
        return -1
    if not (match := re.fullmatch(r"(?:gpu|cuda)(?::(\d{1,4}))?", str(device))):
        raise ValueError(f"device must be cpu, gpu or cuda, or one of these two with a number, not {device!r}")
    return -1 if is_cuda_on_cpu else int(match[1]) if match[1] else None


def lend(tensor: Any, name: str, is_written: bool) -> tuple[object, str, str | None]:
    """Returns a DLPack capsule, the tensor's library, and its type if the capsule holds only its bits."""
    library = library_of(tensor)
    own_type = None
    if library == "torch":
        tensor = tensor.detach()
        if not is_written and (tensor.is_conj() or tensor.is_neg()):
            tensor = tensor.resolve_conj().resolve_neg()
        tensor = tensor.clone() if tensor._is_zerotensor() and not is_written else tensor  # autograd's, with no memory
    elif library == "jax.numpy" and is_written:
        raise ValueError(f"{name} is read-only, as every array of JAX is")
    elif library == "numpy":
        if (masked := sys.modules.get("numpy.ma")) and masked.is_masked(tensor):
            raise ValueError(f"{name} has masked elements, which have no value: fill them, and pass a weft.Mask")
        tensor = tensor if hasattr(tensor, "__dlpack__") else tensor.__array__()  # a scalar
        if _NOT_IN_NUMPY.fullmatch(tensor.dtype.name):
            own_type, tensor = tensor.dtype.name, tensor.view(f"u{tensor.itemsize}")
    if not hasattr(tensor, "__dlpack__"):
        raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
    try:
        if library == "torch" and not is_cuda_on_cpu and tensor.is_cuda:
            return _capsule_of_pytorch(sys.modules["torch"], tensor), library, own_type
        return _capsule(tensor), library, own_type
    except (BufferError, RuntimeError) as error:
        raise ValueError(f"{name} cannot be lent through DLPack: {error}") from error


def _capsule_of_pytorch(torch: Any, tensor: Any) -> object:
    device = tensor.get_device()
    if device != torch._C._cuda_getDevice():
        with torch.cuda.device(device):
            return _capsule(tensor)
    # Finding out that its stream is the default one would take PyTorch longer than all the rest.
    if torch._C._cuda_getCurrentRawStream(device) != 0:
        return _capsule(tensor)
    is_plain = type(tensor) is torch.Tensor and tensor.layout is torch.strided
    return torch.utils.dlpack.to_dlpack(tensor) if is_plain and not tensor.is_conj() else _capsule_for(tensor, _NO_WAIT)


def _capsule(tensor: Any) -> object:
    """The lender makes the default stream wait for its own."""
    device_type = tensor.__dlpack_device__()[0]
    return _capsule_for(tensor, None if device_type in _ON_HOST else 0 if device_type == _ROCM else 1)


def _capsule_for(tensor: Any, stream: int | None) -> object:
    try:
        return tensor.__dlpack__(stream=stream, max_version=(1, 1))
    except TypeError:  # DLPack before 1.0
        return tensor.__dlpack__(stream=stream)


def exchange_api(library: str) -> object:
    """Returns the capsule of DLPack's table of C functions for a library that is loaded, or None if it has none."""
    return getattr(getattr(sys.modules.get(library), "Tensor", None), "__dlpack_c_exchange_api__", None)


def to_library(tensor: Any, library: str) -> Any:
    """Lends one of weft's tensors to a library, or to NumPy if none is named."""
    return importlib.import_module(library or "numpy").from_dlpack(tensor)


def to_numpy(tensor: Any, dtype: object = None, copy: bool | None = None) -> Any:
    """What `numpy.asarray` calls. A tensor on a GPU is copied."""
    if tensor.device != "cpu":
        if copy is False:
            raise ValueError("a tensor on a GPU cannot be an array of NumPy without a copy")
        tensor = sys.modules["weft"].to_host(tensor)
    is_narrow = bool(_NOT_IN_NUMPY.fullmatch(tensor.dtype))
    array = to_library(tensor._for_numpy(is_narrow), "numpy")
    if is_narrow:
        array = array.view(getattr(importlib.import_module("ml_dtypes"), tensor.dtype))
    return sys.modules["numpy"].array(array, dtype, copy=copy)


def current_stream(number: int | None) -> int:
    """Returns the handle of the stream on which PyTorch or CuPy would launch on a GPU, or 0 for the default stream."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and torch.cuda.is_initialized() and (stream := torch.cuda.current_stream(number).cuda_stream):
        return int(stream)
    return int(cupy.cuda.get_current_stream(-1 if number is None else number).ptr) if cupy else 0
