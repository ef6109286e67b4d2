"""Removes or loosens each wait, commit, fence and barrier in the PTX of two of CUTLASS's GEMMs, one at a time, and
says what `weft run` finds."""

import argparse
import collections
import concurrent.futures
import os
import pathlib
import re
import subprocess
import tempfile
from collections.abc import Iterator
from typing import NamedTuple

SIZES = ["504", "376", "456"]
KERNELS = {"multistage": b"MmaMultistage", "specialised": b"WarpSpecialized"}
STATEMENT = re.compile(
    rb"(?<![\w.])(bar\.|barrier\.|fence\.|membar|mbarrier\.(arrive|try_wait|test_wait)|wgmma\.(fence|commit|wait)"
    rb"|cp\.async(\.bulk)?\.(commit|wait))[^;]*;"
)


class Mutation(NamedTuple):
    gemm: str
    line: int
    change: str
    place: int
    text: bytes


def changes_of(statement: bytes) -> Iterator[tuple[str, bytes]]:
    opcode = statement.split()[0].rstrip(b";").decode()
    if wait := re.match(rb"mbarrier\.\w+_wait\S+\s+(\w+)", statement):
        yield f"{opcode} passes at once", b"setp.eq.u32 " + wait[1] + b", 0, 0;"
    else:
        yield f"{opcode} is removed", b""
    if count := re.match(rb"(\S+wait_group\S*)\s+(\d);", statement):
        yield f"{opcode} keeps one more group", b"%s %d;" % (count[1], int(count[2]) + 1)


def mutations_of(program: bytes) -> Iterator[Mutation]:
    for entry in re.finditer(rb"\.entry (\w+)\(.*?(?=\.entry |\0)", program, re.DOTALL):
        for gemm in (name for name, mark in KERNELS.items() if mark in entry[1]):
            for statement in STATEMENT.finditer(program, *entry.span()):
                line = program.count(b"\n", entry.start(), statement.start())
                for change, text in changes_of(statement[0]):
                    yield Mutation(gemm, line, change, statement.start(), text.ljust(len(statement[0])))


def finding_of(weft: pathlib.Path, program: bytes, mutation: Mutation, checks: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        path = pathlib.Path(folder, "mutant")
        path.write_bytes(program[: mutation.place] + mutation.text + program[mutation.place + len(mutation.text) :])
        path.chmod(0o700)
        command = [str(weft), "run", str(path), mutation.gemm, *SIZES]
        environment = os.environ | {"WEFT_EMULATED_CHECKS": checks}
        result = subprocess.run(command, capture_output=True, text=True, check=False, env=environment)
    finding = re.search(r"weft: ([a-z ]+)", result.stderr)
    return finding[1] if finding else "no finding" if result.returncode == 0 else "no finding, and a wrong result"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=pathlib.Path, help="the folder of the host preset")
    parser.add_argument("--checks", default="", help="as WEFT_EMULATED_CHECKS has them")
    arguments = parser.parse_args()
    program = (arguments.build / "tests/machine/cutlass_gemms").read_bytes()
    mutations = list(mutations_of(program))
    lines = collections.defaultdict(list)
    with concurrent.futures.ProcessPoolExecutor() as pool:
        jobs = [
            pool.submit(finding_of, arguments.build / "bin/weft", program, one, arguments.checks) for one in mutations
        ]
        for mutation, job in zip(mutations, jobs, strict=True):
            lines[mutation.gemm, mutation.change, job.result()].append(mutation.line)
    for (gemm, change, finding), own in sorted(lines.items()):
        print(f"{gemm}: {change}: {len(own)} x {finding}, on the kernel's lines {own}")


if __name__ == "__main__":
    main()
