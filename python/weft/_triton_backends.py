"""Triton's own compilers, with PTX in the place of a card's binary."""

import dataclasses
import functools
import os
import re
import subprocess
import sys
from typing import Any
from unittest import mock

from triton.backends import backends
from triton.backends.amd.compiler import HIPBackend
from triton.backends.nvidia.compiler import CUDABackend

from weft import _machine

_PTX_VERSION = 87  # Triton would ask ptxas for it

# It runs in a process of its own, since LLVM ends the process on an error, and its options stay set.
_WRITE_PTX = """
import sys
from triton._C.libtriton import llvm
llvm.init_targets()
target = "nvptx64-nvidia-cuda", "sm_90a", "+ptx86", ["nvptx-short-ptr"]
sys.stdout.buffer.write(llvm.translate_to_asm(sys.stdin.buffer.read().decode(), *target, sys.argv[1] == "True", False).encode())
"""


@functools.cache
def _build() -> str:
    """Keeps these results apart in Triton's cache: from real ones, and from those of another build of weft."""
    return f"weft-{os.path.getmtime(_machine.__file__)}"


class _NvidiaBackend(CUDABackend):  # type: ignore[misc]
    def hash(self) -> str:
        return f"{_build()}-{self.target.arch}"

    def parse_options(self, options: dict[str, Any]) -> Any:
        return super().parse_options(options | {"ptx_version": options.get("ptx_version") or _PTX_VERSION})

    def make_cubin(self, ptx: str, *_: object) -> bytes:
        return _with_callers(ptx).encode()


class _AmdBackend(HIPBackend):  # type: ignore[misc]
    def hash(self) -> str:
        return f"{_build()}-{self.target.arch}"

    def make_hsaco(self, _assembly: str, metadata: dict[str, Any], options: Any) -> bytes:
        command = [sys.executable, "-P", "-c", _WRITE_PTX, str(options.enable_fp_fusion)]
        result = subprocess.run(
            command,
            input=_machine.retarget_to_ptx(metadata.pop("weft_ir"), options.arch).encode(),
            capture_output=True,
            check=False,
        )
        if result.returncode != 0:
            raise NotImplementedError(
                f"weft cannot emulate {metadata['name']} for gfx942: {result.stderr.decode(errors='replace')[:1000]}"
            )
        return _with_callers(result.stdout.decode()).encode()

    def make_amdgcn(self, ir: str, metadata: dict[str, Any], options: Any) -> Any:
        """The machine does not run this assembly, but a test may read it."""
        metadata["weft_ir"] = ir
        return super().make_amdgcn(ir, metadata, options)


def _with_callers(ptx: str) -> str:
    """Triton names the callers of an inlined function only in a comment, as in `a.py:5:17 @[ b.py:9:3 ]`."""
    files = {
        path.rpartition("/")[2]: number
        for number, path in re.findall(r'^\s*\.file\s+(\d+)\s+"([^"]*)"', ptx, re.MULTILINE)
    }
    added: list[str] = []

    def position_of(text: str) -> str:
        name, line, column = re.findall(r"^(.*?)(?::(\d+))?(?::(\d+))?[ \]]*$", text)[0]
        if name not in files:
            files[name] = str(1_000_000 + len(added))
            added.append(f'\n.file {files[name]} "{name}"')
        return f"{files[name]} {line or 0} {column or 0}"

    def directives(match: re.Match[str]) -> str:
        inner_first = [match[1], *map(position_of, match[2].split(" @[ "))]
        pairs = zip(inner_first[-2::-1], inner_first[:0:-1], strict=True)
        return " ".join([f".loc {inner_first[-1]}", *(f".loc {inner}, inlined_at {outer}" for inner, outer in pairs)])

    return re.sub(r"\.loc\s+(\d+ [1-9]\d* \d+)[ \t]*//.*? @\[ (.*)", directives, ptx) + "".join(added)


def installed() -> Any:
    own = {"nvidia": _NvidiaBackend, "amd": _AmdBackend}
    return mock.patch.dict(backends, {name: dataclasses.replace(backends[name], compiler=own[name]) for name in own})
