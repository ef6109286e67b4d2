"""Runs fuzz_readers from kernels with every instruction of the tests, and from fat binaries with each compression."""

import os
import pathlib
import subprocess
import sys
import tempfile

import spellings

FUZZER, NVCC, *OPTIONS = sys.argv[1:]

START = """.version 8.5
.target sm_90a
.address_size 64
.global .align 8 .u64 table[2] = {generic(table)+8, 0xFF(table)};
.func (.param .b32 r) f(.param .align 4 .b8 a[8]) { .local .b32 l[4]; ld.param.b32 %r, [a+4]; ret; }
.entry k(.param .u64 data) .maxntid 32, 1 {
.reg .pred %p<8>; .reg .b16 %h<8>; .reg .b32 %r<8>, %shared; .reg .b64 %d<8>, %global; .shared .b8 s[64];
.loc 1 2 3, function_name $L, inlined_at 1 4 5
top: { .param .b32 r; .param .b8 a[8]; call.uni (r), f, (a); } @!%p0 bra top; mov.u32 %shared, s+(1<<2);
"""

with tempfile.TemporaryDirectory() as name:
    folder = pathlib.Path(name)
    all_spellings = [*spellings.exact(), *spellings.approximate()]
    for first in range(0, len(all_spellings), 8):
        (folder / f"{first}.ptx").write_text(START + ";\n".join(all_spellings[first : first + 8]) + ";\n}")
    (folder / "k.cu").write_text("__global__ void k(int* p) { atomicAdd(p, *p); }")
    environment = os.environ | {"PATH": f"{pathlib.Path(NVCC).parent}:{os.environ['PATH']}"}
    for mode in ("none", "speed", "size"):
        flags = [
            "-fatbin",
            "-gencode=arch=compute_90,code=compute_90",
            f"--compress-mode={mode}",
            "-Xfatbin=-compress-all",
        ]
        subprocess.run([NVCC, *flags, "k.cu", "-o", f"{mode}.fatbin"], cwd=folder, env=environment, check=True)
    subprocess.run([FUZZER, "-seed=1", "-runs=10000", "-timeout=10", *OPTIONS, folder], check=True)
