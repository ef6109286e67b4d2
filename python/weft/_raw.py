"""CUDA sources and PTX, whose kernels run on the CPU under the checker. The calls follow CuPy's."""

import numbers
import os
import pathlib
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence

_SOURCE_NAME = "source.cu"


class RawModule:
    """The kernels of a CUDA source or of PTX, given as text or as a path. A source needs nvcc: `WEFT_NVCC`, or the PATH's.

    `options` go to nvcc. Each of `name_expressions`, such as `"scale<float>"`, instantiates a template.
    """

    def __init__(
        self,
        *,
        code: str | None = None,
        path: str | os.PathLike[str] | None = None,
        options: Sequence[str] = (),
        name_expressions: Sequence[str] = (),
    ) -> None:
        from weft import _launching

        if (code is None) == (path is None):
            raise TypeError("RawModule takes either code or path")
        if isinstance(options, str) or isinstance(name_expressions, str):
            raise TypeError("options and name_expressions are sequences of strings, not one string")
        text = pathlib.Path(path).read_text("utf-8-sig", "replace") if path is not None else code or ""
        is_ptx = re.search(r"^\s*\.target\s+sm_", text, re.MULTILINE) and "__global__" not in text
        self._program = _launching.load(text if is_ptx else _compiled(text, path, options, name_expressions))
        self._instances = {} if is_ptx else {one: _handle(number) for number, one in enumerate(name_expressions)}

    def get_function(self, name: str) -> "RawKernel":
        """Takes a kernel's name in the source, its symbol, or one of `name_expressions`."""
        kernel = RawKernel.__new__(RawKernel)
        kernel._module, kernel._symbol = self, self._symbol_of(name)
        return kernel

    def get_global(self, name: str) -> memoryview:
        """Returns the bytes of a `__device__` or `__constant__` variable, for `numpy.frombuffer` to read and write."""
        from weft import _launching

        with _launching.lock:
            return self._program.bytes_of(name)

    def _symbol_of(self, name: str) -> str:
        if name in self._instances:
            return self._program.target_of(self._instances[name])
        names = self._program.kernel_names()
        found = [symbol for symbol, full in names.items() if name in (symbol, full) or _is_named(full, name)]
        if len(found) != 1:
            raise ValueError(
                f"{len(found) or 'no'} kernels are named {name!r}. The module has: {'; '.join(names.values()) or 'none'}"
            )
        return found[0]


class RawKernel:
    """One kernel of a CUDA source or of PTX. See `RawModule`."""

    def __init__(self, code: str, name: str, options: Sequence[str] = ()) -> None:
        self._module = RawModule(code=code, options=options, name_expressions=[name] if "<" in name else [])
        self._symbol = self._module._symbol_of(name)

    def __call__(
        self,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        args: Sequence[object],
        *,
        shared_mem: int = 0,
        cluster: int | Sequence[int] | None = None,
        cooperative: bool = False,
    ) -> None:
        """Runs it to its end, and raises an `AssertionError` with any findings.

        A tensor on the CPU stands for its address, and None for null. A Python number takes its parameter's type.
        A NumPy scalar or record, or `bytes`, is passed as it is.
        """
        __tracebackhide__ = True
        from weft import _launching, _raw_arguments

        program = self._module._program
        with _launching.lock:
            parameters = program.parameters_of(self._symbol)
        configuration = _launching.Configuration(
            _triple(grid, "grid"),
            _triple(block, "block"),
            None if cluster is None else _triple(cluster, "cluster"),
            _count(shared_mem, "shared_mem"),
            cooperative,
        )
        _launching.launch(program, self._symbol, _raw_arguments.convert(args, parameters), configuration)


def _count(value: object, name: str) -> int:
    if not isinstance(value, numbers.Integral) or not 0 <= int(value) < 2**32:
        raise ValueError(f"{name} takes whole numbers from 0 to 2**32 - 1, not {value!r}")
    return int(value)


def _triple(lengths: int | Sequence[int], name: str) -> list[int]:
    given = list(lengths) if isinstance(lengths, Sequence) else [lengths]
    if not 1 <= len(given) <= 3:
        raise ValueError(f"{name} must have 1 to 3 lengths, not {lengths!r}")
    return [_count(length, name) for length in given] + [1] * (3 - len(given))


def _is_named(signature: str, name: str) -> bool:
    return (
        signature.replace(" ", "").removeprefix("void" if "<" in name else "").startswith(name.replace(" ", "") + "(")
    )


def _handle(number: int) -> str:
    return f"weft_instance_{number}"


def _compiled(text: str, path: str | os.PathLike[str] | None, options: Sequence[str], instances: Sequence[str]) -> str:
    nvcc = shutil.which(os.environ.get("WEFT_NVCC") or "nvcc")
    if nvcc is None:
        raise RuntimeError(
            "a CUDA source needs nvcc: put it on the PATH or in WEFT_NVCC, or load PTX, which needs none"
        )
    flags = ["-ptx", "-lineinfo", *options]
    if not any(option.startswith(("-arch", "--gpu-architecture", "-gencode")) for option in options):
        flags.append("-arch=compute_90a")
    handles = [f"__device__ void* {_handle(number)} = (void*){one};" for number, one in enumerate(instances)]
    # nvcc's own GCC may lie beside it.
    environment = os.environ | {"PATH": os.pathsep.join([os.path.dirname(nvcc), os.environ.get("PATH", os.defpath)])}
    with tempfile.TemporaryDirectory() as folder:
        source, ptx = pathlib.Path(folder, _SOURCE_NAME), pathlib.Path(folder, "code.ptx")
        if path is not None:
            flags += ["--pre-include", os.path.abspath(path)]
        source.write_text("\n".join([text if path is None else "", *handles, ""]), "utf-8")
        result = subprocess.run(
            [nvcc, *flags, source, "-o", ptx], env=environment, capture_output=True, errors="replace", check=False
        )
        if result.returncode != 0:
            raise ValueError(f"nvcc failed:\n{(result.stdout + result.stderr).replace(str(source), _SOURCE_NAME)}")
        return ptx.read_text("utf-8", "replace").replace(str(source), _SOURCE_NAME)
