"""All that is used of PyTorch's private interfaces, so that a version which lacks one fails here."""

from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._python_dispatch import _get_current_dispatch_mode as current_mode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_map_only, tree_unflatten

__all__ = [
    "TorchDispatchMode",
    "current_mode",
    "decomposition_table",
    "tree_flatten",
    "tree_leaves",
    "tree_map",
    "tree_map_only",
    "tree_unflatten",
]

make_wrapper = torch.Tensor._make_wrapper_subclass
no_torch_function = torch._C._disabled_torch_function_impl
outside_modes = torch._C._DisableTorchDispatch
outside_function_modes = torch._C.DisableTorchFunction
set_deterministic = torch._C._set_deterministic_algorithms  # the public one imports the compiler
raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)  # a build for the CPU has none

_lazy_clone, _is_copy_on_write = torch._lazy_clone, torch._C._is_cow_tensor
_has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_ = torch.ops.aten.add.Tensor._op_dk, torch.ops.aten.add.Tensor._schema, torch.ops.prims.add.default.impl_aten


class DispatchModeWithoutCompiler(TorchDispatchMode):  # type: ignore[misc]
    """The first operation under any other would import the compiler, which takes seconds."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


def forget_loans(tensor: torch.Tensor) -> None:
    """Marks its memory as copy-on-write. With no other owner, a request for its address clears that and copies nothing."""
    _lazy_clone(tensor)


def was_lent(tensor: torch.Tensor) -> bool:
    """Returns whether anything has asked for the right to write to it since `forget_loans`."""
    return not _is_copy_on_write(tensor)


def is_composite(operation: Any) -> bool:
    return bool(_has_kernel(operation.name(), _COMPOSITE))


def run_composite(operation: Any, *arguments: Any, **keywords: Any) -> Any:
    return operation._op_dk(_COMPOSITE, *arguments, **keywords)


def writes(operation: Any) -> bool:
    return bool(operation._schema.is_mutable)


def parameters_of(operation: Any) -> list[Any]:
    return list(operation._schema.arguments)


def take_shape(wrapper: Any, wide: torch.Tensor) -> None:
    """Changes a wrapper's own shape and strides. It never reads the storage that it is given, which is large enough."""
    with outside_modes():
        storage = wide.untyped_storage()
        torch.ops.aten.set_.source_Storage_storage_offset(
            wrapper, storage, wide.storage_offset(), wide.shape, wide.stride()
        )
