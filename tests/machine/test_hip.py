"""`weft run` on HIP sources: right programs pass at both widths, and each fault has its status and its message."""

import concurrent.futures
import os
import pathlib
import subprocess
import sys
import tempfile

HERE = pathlib.Path(__file__).resolve().parent
CORPUS = HERE.parent / "emulator/corpus"

RACY = """#include <cassert>
__global__ void kernel(int* data) {
  *data = threadIdx.x;
  assert(warpSize == 64);
  printf("thread %d\\n", threadIdx.x);
}
int main(int argc, char** argv) {
  int* data;
  hipMalloc(&data, 4);
  kernel<<<1, std::atoi(argv[1])>>>(data);
  if (argc > 2)
    hipDeviceSynchronize();
  return std::atoi(argv[1]) == 3 ? 7 : 0;
}
"""

MISTYPED = """__global__ void kernel(int* data) {}
int main() { kernel<<<1, 1>>>(1.5); }
"""


def run(source, *arguments, wave="", flags="", **variables):
    environment = os.environ | {"WEFT_EMULATED_WAVE": wave, "CXXFLAGS": f"-w -DLANES={wave or 64} {flags}"} | variables
    command = [sys.argv[1], "run", source, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False, env=environment)


def expect(result, status, *texts):
    output = result.stdout + result.stderr
    assert result.returncode == status and all(text in output for text in texts), result
    assert status != 0 or not result.stderr, result


def check_right(name, wave):
    expect(run(HERE / name, wave=wave), 0)


def check_bug(name, argument, status, *texts):
    expect(run(HERE / name, argument, flags=f"-ffile-prefix-map={HERE}=/elsewhere"), status, *texts)


def check_corpus_on_rdna(folder):
    """The corpus as HIP for gfx1100 gives the H100's bits. tests/emulator runs it for gfx942, with its bugs."""
    (folder / "corpus.hip").write_text(f'#include <hip/hip_runtime.h>\n#include "{CORPUS}/main.cu"\n')
    sources = " ".join(str(CORPUS / f"{name}.cu") for name in ("memory", "shared", "waves"))
    result = run(folder / "corpus.hip", wave="32", flags=f"-std=c++20 {sources}")
    expect(result, 0)
    digests = {" ".join(line.split()[:2]) for line in result.stdout.splitlines()}
    assert len(digests) > 50 and digests <= set((CORPUS / "digests.txt").read_text().splitlines()), result


def check_messages(folder):
    racy = folder / "a program.hip"
    racy.write_text(RACY)
    expect(run(racy, "1"), 0, "thread 0")
    expect(run(racy, "2"), 1, "race in global memory", "a program.hip:3", "from hipMalloc", "thread 1\n")
    expect(run(racy, "3", WEFT_EMULATED_CHECKS="-Races, strict"), 7)
    expect(run(racy, "1", wave="32"), 1, "failed assertion: warpSize == 64", "hip:4")
    expect(run(racy, "2048"), 1, "kernel(int*) was not launched")
    (folder / "mistyped.hip").write_text(MISTYPED)
    expect(run(folder / "mistyped.hip"), 1, "mistyped.hip:2:", "of type 'int *'")


RIGHT = ["amd_language.hip", "amd_matrix.hip", "rocprim.hip"]
BUGS = [
    ("rocprim.hip", "no barrier", 1, "race in shared memory", "rocprim.hip:"),
    ("amd_language.hip", "no wait", 1, "race in shared memory: staged[", "s_waitcnt"),
    ("amd_language.hip", "assembly", 3, "unknown to weft", "s_icache_inv"),
    ("amd_language.hip", "row", 1, "out of bounds: element 16 of an array of 16"),
    ("amd_language.hip", "vector", 1, "out of bounds: element 16 of an array of 16"),
    ("amd_language.hip", "atomic", 1, "out of bounds: element 16 of an array of 16"),
    ("amd_language.hip", "update", 1, "race in global memory"),
    ("amd_language.hip", "unset", 1, "uninitialised read: a variable that was never set"),
    ("amd_language.hip", "call", 1, "unknown to weft: the call hipIpcCloseMemHandle"),
]

with tempfile.TemporaryDirectory() as name, concurrent.futures.ThreadPoolExecutor(2) as pool:
    jobs = [pool.submit(check_right, source, wave) for source in RIGHT for wave in ("64", "32")]
    jobs += [pool.submit(check_bug, *bug) for bug in BUGS]
    jobs += [pool.submit(check, pathlib.Path(name)) for check in (check_corpus_on_rdna, check_messages)]
    failures = [str(job.exception()) for job in jobs if job.exception()]
assert not failures, "\n\n".join(failures)
