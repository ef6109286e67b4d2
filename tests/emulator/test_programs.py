"""`cmake/workflow run` on whole HIP programs: its exit status, its messages, and the lines of its compile errors."""

import os
import pathlib
import subprocess
import tempfile

WORKFLOW = pathlib.Path(__file__).resolve().parents[2] / "cmake/workflow"

RACY = """#include <cstdio>
__global__ void kernel(int* data) {
  *data = threadIdx.x;
  assert(warpSize == 32);
  printf("thread %d\\n", threadIdx.x);
}
int main(int argc, char** argv) {
  int* data;
  hipMalloc(&data, 4);
  kernel<<<1, atoi(argv[1])>>>(data);
  if (argc > 2)
    hipDeviceSynchronize();
  return atoi(argv[1]) == 3 ? 7 : 0;
}
"""

UNSUPPORTED = """void elsewhere(int*);
__device__ void again(int n) { if (n > 0) { __syncthreads(); again(n - 1); } }
__global__ void kernel(int* data, void (*function)()) {
  asm volatile("bar.sync 0;");
  elsewhere(data);
  function();
  again(*data);
}
"""

MISTYPED = """__global__ void kernel(int* data) {}
int main() {
  kernel<<<1,
           1>>>(nullptr);
  kernel<<<1, 1>>>(1.5);
  __builtin_amdgcn_mfma_f32_16x16x4f32();
}
"""

ADDS_TO_HEADER = """#include "status.h"
int main() { return status + %d; }
"""

with tempfile.TemporaryDirectory() as folder:

    def run(name, text, *arguments, **environment):
        path = pathlib.Path(folder, name)
        if not path.exists():
            path.write_text(text)
        command = [WORKFLOW, "run", path, *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=False, env=os.environ | environment)

    def expect(result, status, *texts):
        output = result.stdout + result.stderr
        assert result.returncode == status and all(text in output for text in texts), result

    def move_older_file_to(name, text):
        older = pathlib.Path(folder, "older")
        older.write_text(text)
        os.utime(older, (1e9, 1e9))
        older.replace(pathlib.Path(folder, name))

    move_older_file_to("status.h", "constexpr int status = 10;")
    expect(run("replaced.hip", ADDS_TO_HEADER % 1), 11)
    move_older_file_to("replaced.hip", ADDS_TO_HEADER % 2)
    expect(run("replaced.hip", None), 12)
    move_older_file_to("status.h", "constexpr int status = 20;")
    expect(run("replaced.hip", None), 22)

    expect(run("a program.hip", RACY, "1"), 0, "thread 0")
    for waits in ([], ["and ignores the error"]):
        expect(run("a program.hip", RACY, "2", *waits), 1, "race in global memory", "a program.hip:3", "thread 1\n")
    expect(run("a program.hip", RACY, "3", WEFT_EMULATED_CHECKS="-Races, strict"), 7)
    expect(run("a program.hip", RACY, "1", WEFT_EMULATED_WAVE="64"), 1, "failed assertion: warpSize == 32", "hip:4")

    expect(run("a program.hip", RACY, "2048"), 1, "kernel(int*) was not launched")

    reasons = ["hip:2: error: weft cannot emulate a barrier", "hip:4: error: weft cannot emulate inline assembly"]
    reasons += ["hip:5: error: weft cannot emulate a kernel's call of 'elsewhere(int*)'", "hip:6: error: weft cannot"]
    expect(run("unsupported.hip", UNSUPPORTED), 1, *reasons)
    expect(run("mistyped.hip", MISTYPED), 1, "mistyped.hip:5:", "no matching function", "mistyped.hip:6:")
    expect(run("library.hip", "#include <cub/cub.cuh>\n"), 1, "library.hip:1:")
