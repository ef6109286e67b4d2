from collections.abc import Callable, Sequence

kilohertz: int

class CodeError(ValueError): ...

class View:
    def __init__(
        self,
        name: str,
        address: int,
        element_bytes: int,
        shape: Sequence[int],
        strides: Sequence[int],
        is_read_only: bool,
        unwritten: bytes,
        /,
    ) -> None: ...

class Program:
    def __init__(self, ptx: str, /) -> None: ...
    def kernel_names(self) -> dict[str, str]: ...
    def parameters_of(self, symbol: str, /) -> list[tuple[str, int]]: ...
    def target_of(self, variable: str, /) -> str: ...
    def bytes_of(self, variable: str, /) -> memoryview: ...

class Launch:
    def __init__(
        self,
        program: Program,
        kernel: str,
        arguments: Sequence[tuple[bytes, View | None]],
        buffer_around: Callable[[int], View | None],
        *,
        grid: Sequence[int],
        block: Sequence[int],
        cluster: Sequence[int] | None,
        shared_bytes: int,
        is_cooperative: bool,
        keeps_results: bool,
        is_triton: bool,
        capacity: tuple[int, int] | None,
    ) -> None: ...
    def run(self) -> list[str]: ...
    def stop(self) -> None: ...
    def share_done(self) -> float: ...

def retarget_to_ptx(amd_ir: str, processor: str, /) -> str: ...
def encode_tensor_map(
    address: int,
    element: int,
    shape: Sequence[int],
    strides: Sequence[int],
    box: Sequence[int],
    swizzle: int,
    fills_with_nan: bool,
    /,
) -> bytes: ...
